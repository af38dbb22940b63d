//! Graphs of operators.

use std::path::Path;

use mxide_graph::Topology;
use mxide_runtime::{CachedOp, Mode, files};
use mxide_tensor::Result;

use crate::{Array, registry};

/// A graph of operators over named variables.
///
/// ```
/// use mxide::{Array, Symbol, op};
///
/// let dense = op("FullyConnected").param("num_hidden", 1).symbol("dense", &[&Symbol::variable("data")])?;
/// let network = op("relu").symbol("out", &[&dense])?;
/// assert_eq!(network.inputs()?, ["data", "dense_weight", "dense_bias"]);
///
/// let data = Array::from_slice(&[2, 1], &[1f32, -5.0])?;
/// let (weight, bias) = (Array::from_slice(&[1, 1], &[2f32])?, Array::from_slice(&[1], &[1f32])?);
/// let outputs = network.compile()?.call(&[&data, &weight, &bias])?;
/// assert_eq!(outputs[0].to_vec::<f32>()?, [3.0, 0.0]);
/// # Ok::<(), mxide::Error>(())
/// ```
#[derive(Clone)]
pub struct Symbol(pub(crate) mxide_graph::Symbol);

impl Symbol {
    /// An input of a graph.
    pub fn variable(name: &str) -> Self {
        Self(mxide_graph::Symbol::variable(name))
    }

    /// The outputs of several symbols as those of one.
    pub fn group(symbols: &[&Self]) -> Self {
        Self(mxide_graph::Symbol::group(&Vec::from_iter(symbols.iter().map(|symbol| symbol.0.clone()))))
    }

    /// Reads MXNet's JSON.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        registry();
        let symbol = mxide_graph::Symbol::from_json(&files::read(path.as_ref())?, Mode::current().numpy);
        symbol.map(Self).map_err(|error| error.within(format_args!("cannot load {}", path.as_ref().display())))
    }

    /// Writes MXNet's JSON.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let json = self.0.to_json(Mode::current().numpy)?;
        files::save(path.as_ref(), |file| Ok(file.write_all(json.as_bytes())?))
    }

    /// The names of its variables, in the order in which a [`Block`] takes them.
    pub fn inputs(&self) -> Result<Vec<String>> {
        Ok(Topology::new(&self.0)?.variables.iter().map(|variable| variable.name.to_string()).collect())
    }

    /// The names of its outputs.
    pub fn outputs(&self) -> Vec<String> {
        self.0.output_names()
    }

    /// One of its outputs.
    pub fn output(&self, index: usize) -> Result<Self> {
        self.0.output(index).map(Self)
    }

    /// Makes it callable.
    pub fn compile(&self) -> Result<Block> {
        registry();
        CachedOp::new(&self.0, 0).map(Block)
    }
}

/// A symbol that is compiled for each set of shapes that it meets, as Gluon's hybridized blocks are.
pub struct Block(CachedOp);

impl Block {
    /// Takes an array for each of the symbol's [inputs](Symbol::inputs). Autograd records it like any other call.
    pub fn call(&self, inputs: &[&Array]) -> Result<Vec<Array>> {
        let inputs = Vec::from_iter(inputs.iter().map(|input| &input.0));
        Ok(self.0.invoke(Mode::current(), &inputs, &[])?.into_iter().map(Array).collect())
    }
}
