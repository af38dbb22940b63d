//! `serve SYMBOL.json FILE.params INPUT DIM...`: answers each line of numbers with a line of the model's first output.

use std::error::Error;
use std::io::stdin;

use mxide::{Device, Predictor};

fn answer(predictor: &mut Predictor, input: &str, line: &str) -> Result<String, Box<dyn Error>> {
    let numbers: Vec<f32> = line.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    predictor.set_input(input, &numbers)?;
    let scores = predictor.forward()?[0].to_vec::<f32>()?;
    Ok(scores.iter().map(f32::to_string).collect::<Vec<_>>().join(" "))
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [symbol, params, input, dims @ ..] = &arguments[..] else {
        return Err("usage: serve SYMBOL.json FILE.params INPUT DIM...".into());
    };
    let shape: Vec<usize> = dims.iter().map(|dim| dim.parse()).collect::<Result<_, _>>()?;
    let mut predictor = Predictor::load(symbol, params, &[(input, &shape)], Device::CPU)?;
    for line in stdin().lines() {
        // A bad request does not end the service.
        match answer(&mut predictor, input, &line?) {
            Ok(scores) => println!("{scores}"),
            Err(error) => println!("error: {error}"),
        }
    }
    Ok(())
}
