//! A symbol's gradient as a symbol: one node that holds it, and is worked out when shapes are known.

use mxide_tensor::{Result, error};

use super::{Symbol, Topology};
use crate::{Op, Registry};

/// The control-flow family defines it.
pub const GRADIENT_OPERATOR: &str = "_symbol_gradient";

impl Symbol {
    /// The gradients of the sum of all outputs by the named inputs. `weights` has a factor for each output, or is empty.
    pub fn gradient(&self, name: &str, wrt: &[&str], weights: &[Self]) -> Result<Self> {
        let topology = Topology::new(self)?;
        let mut inputs: Vec<_> = topology.variables.iter().map(|variable| topology.symbol_of(variable)).collect();
        let mut body = self.deep_copy()?;
        let mut names: Vec<_> = topology.variables.iter().map(|variable| variable.name.to_string()).collect();
        if !weights.is_empty() {
            // The weights are inputs of the body in their own right, so the gradient does not pass through them.
            let product = Op::named("elemwise_mul", &[])?;
            let mut terms = Vec::new();
            for (output, weight) in weights.iter().enumerate() {
                let stand_in = format!("{name}_weight{output}");
                let factors = [body.output(output)?, Self::variable(&stand_in)];
                terms.push(Self::applying(&product, &format!("{name}_term{output}"), &factors));
                names.push(stand_in);
                inputs.push(weight.clone());
            }
            body = Self::group(&terms);
            // The body meets each weight right after the inputs of its output.
            let position = |name: &str| names.iter().position(|known| known == name).expect("the body has no others");
            let order: Vec<_> = Topology::new(&body)?.variables.iter().map(|input| position(&input.name)).collect();
            inputs = order.iter().map(|&at| inputs[at].clone()).collect();
            names = order.iter().map(|&at| names[at].clone()).collect();
        }
        let position = |wanted: &&str| {
            names.iter().position(|name| name == wanted).ok_or_else(|| error!("the symbol has no argument {wanted:?}"))
        };
        let wrt: Vec<_> = wrt.iter().map(position).collect::<Result<_>>()?;
        let arguments: Vec<_> = [body].into_iter().chain(inputs).collect();
        let attrs = [("num_args".into(), arguments.len().to_string()), ("wrt".into(), format!("{wrt:?}"))];
        let mut gradient = Self::atomic(Registry::global().find(GRADIENT_OPERATOR)?, attrs.into())?;
        gradient.compose(name, &arguments, &[])?;
        Ok(gradient)
    }
}
