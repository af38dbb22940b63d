-- | A small binding to the 2017 interface, which c2hs checks against the headers.
module MXNet
  ( Array, Symbol, Executor
  , array, elements, invoke, variable, layer, json, bind, forward, backward, profiled, operatorArguments
  ) where

import Control.Monad (when)
import Foreign
import Foreign.C

#include <mxnet/c_api.h>
#include <nnvm/c_api.h>

{#pointer NDArrayHandle as Array#}
{#pointer SymbolHandle as Symbol#}
{#pointer ExecutorHandle as Executor#}

check :: IO CInt -> IO ()
check call = do
  code <- call
  when (code /= 0) $ {#call MXGetLastError as ^#} >>= peekCString >>= fail

-- | Calls a function whose last parameter is its result.
result :: Storable a => (Ptr a -> IO CInt) -> IO a
result call = alloca $ \out -> check (call out) >> peek out

withList :: (Storable a, Num count) => [a] -> (count -> Ptr a -> IO b) -> IO b
withList items use = withArrayLen items (use . fromIntegral)

withParameters :: Num count => [(String, String)] -> (count -> Ptr CString -> Ptr CString -> IO a) -> IO a
withParameters pairs use =
  withMany withCString (map fst pairs) $ \keys -> withMany withCString (map snd pairs) $ \values ->
    withList keys $ \count keyList -> withArray values (use count keyList)

operator :: String -> IO (Ptr ())
operator name = withCString name $ result . {#call NNGetOpHandle as ^#}

-- | The name and the type text of each of an operator's arguments.
operatorArguments :: String -> IO [(String, String)]
operatorArguments name = do
  handle <- operator name
  alloca $ \text -> alloca $ \count -> alloca $ \names -> alloca $ \types -> alloca $ \descriptions -> do
    check $ {#call MXSymbolGetAtomicSymbolInfo as ^#} handle text text count names types descriptions text text
    len <- fromIntegral <$> peek count
    let column list = peek list >>= peekArray len >>= mapM peekCString
    zip <$> column names <*> column types

array :: [CUInt] -> [Float] -> IO Array
array shape values = do
  handle <- withList shape $ \rank dims -> result $ {#call MXNDArrayCreate as ^#} dims rank 1 0 0
  withList values $ \count start -> check $ {#call MXNDArraySyncCopyFromCPU as ^#} handle (castPtr start) count
  return handle

elements :: Array -> IO [Float]
elements handle = alloca $ \rank -> do
  dims <- result $ {#call MXNDArrayGetShape as ^#} handle rank
  count <- peek rank >>= \len -> fromIntegral . product <$> peekArray (fromIntegral len) dims
  allocaArray count $ \start -> do
    check $ {#call MXNDArraySyncCopyToCPU as ^#} handle (castPtr start) (fromIntegral count)
    peekArray count start

-- | Calls an operator, and gives its first output. That is the given array, if there is one.
invoke :: String -> [Array] -> [(String, String)] -> Maybe Array -> IO Array
invoke name inputs parameters output = do
  handle <- operator name
  withList inputs $ \inputCount inputList -> withParameters parameters $ \count keys values ->
    maybeWith with output $ \given -> with 1 $ \outputCount -> with given $ \outputs -> do
      check $ {#call MXImperativeInvoke as ^#} handle inputCount inputList outputCount outputs count keys values
      peek outputs >>= peek

variable :: String -> IO Symbol
variable name = withCString name $ result . {#call MXSymbolCreateVariable as ^#}

-- | A layer without a name, whose inputs are given by position.
layer :: String -> [Symbol] -> [(String, String)] -> IO Symbol
layer name inputs parameters = do
  handle <- operator name
  symbol <- withParameters parameters $ \count keys -> result . {#call MXSymbolCreateAtomicSymbol as ^#} handle count keys
  withList inputs $ \count list -> check $ {#call MXSymbolCompose as ^#} symbol nullPtr count nullPtr list
  return symbol

json :: Symbol -> IO String
json symbol = do
  graph <- result $ {#call NNGraphCreate as ^#} symbol
  saved <- withCString "SaveJSON" $ \pass -> with pass $ result . {#call NNGraphApplyPasses as ^#} graph 1
  withCString "json" $ \key -> alloca $ \text ->
    result ({#call NNGraphGetJSONAttr as ^#} saved key text) >> peek text >>= peekCString

-- | Takes each argument, and the array for its gradient if it has one.
bind :: Symbol -> [(Array, Maybe Array)] -> IO Executor
bind symbol arguments =
  withList (map fst arguments) $ \count values -> withArray (map (maybe nullPtr id . snd) arguments) $ \gradients ->
    withArray (1 <$ arguments) $ \requests ->
      result $ {#call MXExecutorBind as ^#} symbol 1 0 count values gradients requests 0 nullPtr

forward :: Executor -> IO Array
forward executor = alloca $ \count -> do
  check $ {#call MXExecutorForward as ^#} executor 1
  result ({#call MXExecutorOutputs as ^#} executor count) >>= peek

backward :: Executor -> IO ()
backward executor = check $ {#call MXExecutorBackward as ^#} executor 0 nullPtr

-- | Runs an action, and writes a trace of its operators to a file.
profiled :: FilePath -> IO a -> IO a
profiled path action = do
  check $ withCString path $ {#call MXSetProfilerConfig as ^#} 1
  check $ {#call MXSetProfilerState as ^#} 1
  action <* check {#call MXNDArrayWaitAll as ^#} <* check {#call MXDumpProfile as ^#}
