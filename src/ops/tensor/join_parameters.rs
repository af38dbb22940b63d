//! Joins the weights and the biases of a recurrent layer into its one vector of parameters.

use mxide_graph::builtin::Kept;
use mxide_graph::prelude::*;

use crate::join::Concat;

/// A [`Concat`] that shares what its output's length leaves over among the one or two inputs of unknown length: the
/// input weights of a recurrent layer's directions.
struct ParameterConcat(Concat);

impl Signature for ParameterConcat {
    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn inputs(&self, declared: Names) -> Names {
        self.0.inputs(declared)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.shapes(shapes)?;
        let Some(output) = shapes.output(0) else { return Ok(()) };
        let (axis, inputs) = (output.axis(self.0.dim)?, 0..shapes.input_count());
        let unknown: Vec<_> = inputs.clone().filter(|&input| shapes.input(input).is_none()).collect();
        if !matches!(unknown.len(), 1 | 2) {
            return Ok(());
        }
        let known = inputs.filter_map(|input| Some(shapes.input(input)?[axis])).fold(0, usize::saturating_add);
        let rest = output[axis].checked_sub(known).filter(|rest| rest % unknown.len() == 0);
        let rest = rest.ok_or_else(|| error!("inputs with a length of {known} so far cannot make shape {output}"))?;
        unknown.iter().try_for_each(|&input| shapes.set_input(input, output.with(axis, rest / unknown.len())))
    }
}

impl Operator for ParameterConcat {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for ParameterConcat {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        // Joining takes longer than a few steps of the layer do.
        let joined = Kept { kernel: self.0.clone(), key: format!("join along {}", self.0.dim) };
        Ok(graph.add(Op::internal("Concat", joined), inputs, outputs.to_vec()))
    }
}

pub fn def() -> OpDef {
    let (names, about) = ("_rnn_param_concat _npi_rnn_param_concat", "Joins the parameters of a recurrent layer.");
    OpDef::new(names, about, &["data[]"], ParameterConcat)
}
