//! Operators by name.

use std::sync::OnceLock;

use mxide_graph::{Attrs, Op};
use mxide_runtime::{Mode, invoke};
use mxide_tensor::{Result, error};

use crate::{Array, Symbol, registry};

/// An operator's name with its parameters. One that is kept for many calls also keeps what was compiled for them.
pub struct Operator {
    name: String,
    params: Attrs,
    parsed: OnceLock<Result<Op>>,
}

/// Names one of MXNet's operators, such as `Convolution` or `_npi_matmul`. A wrong name is an error when it is used.
///
/// ```
/// let error = mxide::op("Convulsion").call(&[]).err().unwrap();
/// assert!(error.to_string().contains("Convulsion"));
/// ```
pub fn op(name: &str) -> Operator {
    Operator { name: name.into(), params: Attrs::new(), parsed: OnceLock::new() }
}

impl Operator {
    /// Sets a parameter to the text of a value, such as `3`, `true` or `"(1, 1)"`.
    #[must_use]
    pub fn param(mut self, key: &str, value: impl ToString) -> Self {
        self.params.insert(key.into(), value.to_string());
        Self { parsed: OnceLock::new(), ..self }
    }

    /// Returns the first output.
    pub fn call(&self, inputs: &[&Array]) -> Result<Array> {
        self.call_for_all(inputs)?.into_iter().next().ok_or_else(|| error!("operator {} has no output", self.name))
    }

    /// Returns all outputs.
    pub fn call_for_all(&self, inputs: &[&Array]) -> Result<Vec<Array>> {
        self.invoke(inputs, &[])
    }

    /// Writes to existing arrays, which may be among the inputs, as an optimizer's weight is.
    pub fn call_into(&self, inputs: &[&Array], outputs: &[&Array]) -> Result<()> {
        self.invoke(inputs, outputs).map(drop)
    }

    fn invoke(&self, inputs: &[&Array], outputs: &[&Array]) -> Result<Vec<Array>> {
        let parsed = self.parsed.get_or_init(|| Op::parse(registry().find(&self.name)?, self.params.clone()));
        let [inputs, outputs] = [inputs, outputs].map(|arrays| Vec::from_iter(arrays.iter().map(|array| &array.0)));
        let results = invoke(parsed.as_ref().map_err(Clone::clone)?, Mode::current(), &inputs, &outputs)?;
        Ok(results.into_iter().map(Array).collect())
    }

    /// A node that applies it to other symbols. Inputs that are left out become variables, such as `{name}_weight`.
    pub fn symbol(&self, name: &str, inputs: &[&Symbol]) -> Result<Symbol> {
        let mut node = mxide_graph::Symbol::atomic(registry().find(&self.name)?, self.params.clone())?;
        node.compose(name, &Vec::from_iter(inputs.iter().map(|input| input.0.clone())), &[])?;
        Ok(Symbol(node))
    }
}
