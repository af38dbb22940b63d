//! A symbol's gradient as a symbol: one node that holds it, and is worked out when shapes are known.

use mxide_tensor::{Result, error};

use super::{Symbol, Topology};
use crate::Registry;

/// The control-flow family defines it.
pub const GRADIENT_OPERATOR: &str = "_symbol_gradient";

impl Symbol {
    /// A symbol with the same inputs, whose outputs are the gradients of the sum of all outputs by the named inputs.
    pub fn gradient(&self, name: &str, wrt: &[&str]) -> Result<Self> {
        let topology = Topology::new(self)?;
        let position = |wanted: &&str| {
            let found = topology.variables.iter().position(|variable| &*variable.name == *wanted);
            found.ok_or_else(|| error!("the symbol has no argument {wanted:?}"))
        };
        let wrt: Vec<_> = wrt.iter().map(position).collect::<Result<_>>()?;
        let variables = topology.variables.iter().map(|variable| topology.symbol_of(variable));
        let arguments: Vec<_> = [self.deep_copy()?].into_iter().chain(variables).collect();
        let attrs = [("num_args".into(), arguments.len().to_string()), ("wrt".into(), format!("{wrt:?}"))];
        let mut gradient = Self::atomic(Registry::global().find(GRADIENT_OPERATOR)?, attrs.into())?;
        gradient.compose(name, &arguments, &[])?;
        Ok(gradient)
    }
}
