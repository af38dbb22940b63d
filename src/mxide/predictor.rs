//! A checkpoint, ready for inference.

use std::path::Path;

use mxide_runtime::files;
use mxide_tensor::{Device, Element, Result, Shape, ensure};

use crate::{Array, registry};

/// A saved model, bound to inputs of fixed shapes. `examples/serve.rs` shows one at work.
pub struct Predictor(mxide_runtime::Predictor);

impl Predictor {
    /// From a symbol's JSON file and a `.params` file. The inputs are of f32.
    pub fn load(
        symbol: impl AsRef<Path>,
        params: impl AsRef<Path>,
        inputs: &[(&str, &[usize])],
        device: Device,
    ) -> Result<Self> {
        registry();
        let (json, params) = (files::read(symbol.as_ref())?, files::read(params.as_ref())?);
        let shapes = inputs.iter().map(|&(name, shape)| (name, Shape::of(shape))).collect();
        mxide_runtime::Predictor::load(&json, &params, device, &[], shapes, Default::default()).map(Self)
    }

    /// Another predictor with the same weights, for other shapes or for another thread.
    pub fn with_shapes(&self, inputs: &[(&str, &[usize])]) -> Result<Self> {
        self.0.with_shapes(inputs.iter().map(|&(name, shape)| (name, Shape::of(shape))).collect()).map(Self)
    }

    /// Copies row-major elements to an input.
    pub fn set_input<T: Element>(&mut self, name: &str, elements: &[T]) -> Result<()> {
        let input = self.0.input(name)?;
        ensure!(
            input.shape().size() == elements.len(),
            "input {name} is {}, but got {} elements",
            input.spec(),
            elements.len()
        );
        input.overwrite(|mut input| {
            input.store(elements);
            Ok(())
        })
    }

    /// Runs the model. The next run writes over the outputs.
    pub fn forward(&mut self) -> Result<Vec<Array>> {
        let executor = self.0.executor();
        executor.forward(false)?;
        Ok(executor.outputs().iter().map(|output| Array(output.detach())).collect())
    }
}
