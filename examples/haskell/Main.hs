-- | Fits a line to four points. `make haskell-demo` builds and runs it.
module Main (main) where

import Control.Exception (IOException, try)
import Control.Monad (replicateM_, unless)
import Data.List (isInfixOf)
import System.Exit (die)

import MXNet

expect :: String -> Bool -> IO ()
expect claim holds = unless holds (die ("it is not so that " ++ claim)) >> putStrLn claim

main :: IO ()
main = do
  inputs <- mapM variable ["data", "weight", "bias", "label"]
  line <- layer "FullyConnected" (take 3 inputs) [("num_hidden", "1"), ("no_bias", "False")]
  loss <- layer "LinearRegressionOutput" [line, last inputs] []
  expect "the symbol can be saved" . isInfixOf "FullyConnected" =<< json loss

  [x, y] <- mapM (array [4, 1]) [[0, 1, 2, 3], [1, 3, 5, 7]]
  [weight, weightGradient, bias, biasGradient] <- mapM (`array` [0]) [[1, 1], [1, 1], [1], [1]]
  executor <- bind loss [(x, Nothing), (weight, Just weightGradient), (bias, Just biasGradient), (y, Nothing)]
  let settings = [("lr", show (0.04 :: Float)), ("clip_gradient", show (1 / 0 :: Float))]
      descend value gradient = invoke "sgd_update" [value, gradient] settings (Just value)
  profiled "trace.json" . replicateM_ 300 $
    forward executor >> backward executor >> descend weight weightGradient >> descend bias biasGradient
  fitted <- (++) <$> elements weight <*> elements bias
  expect "the line is y = 2x + 1" $ all ((< 1.0e-3) . abs) (zipWith (-) fitted [2, 1])
  expect "the trace shows the updates" . isInfixOf "sgd_update" =<< readFile "trace.json"

  mistake <- try (invoke "dot" [x, y] [] Nothing) :: IO (Either IOException Array)
  expect "a wrong shape is an error" $ either (isInfixOf "cannot be multiplied" . show) (const False) mistake
  expect "the registry is that of 2017" . (== [("data", "NDArray-or-Symbol"), ("scalar", "float")])
    =<< operatorArguments "_plus_scalar"
