//! An LSTM whose input is of bytes. The cells themselves compute in floats.

use mxide_graph::prelude::*;
use mxide_graph::{Attrs, Registry};

use crate::rules::{attr, fields_of, remaining_dtypes, shapes_of};
use crate::scalar::constant;
use crate::values::scaled;

const TENSORS: usize = 4;

struct Lstm(Op);

impl Lstm {
    fn build(attrs: &Attrs) -> Result<Box<dyn Operator>> {
        let mut attrs = attrs.clone();
        attrs.remove("quantized");
        Ok(Box::new(Self(Op::parse(Registry::global().find("RNN")?, attrs)?)))
    }
}

impl Signature for Lstm {
    fn check(&self) -> Result<()> {
        let mode = attr(&self.0, "mode").unwrap_or_default();
        ensure!(mode == "lstm", "mode must be lstm, but is {mode}");
        ensure!(self.0.input_count() == TENSORS, "use_sequence_length must be false");
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        Names::of(&["data", "parameters", "state", "state_cell", "min_data", "max_data"])
    }

    /// The last is spelt as MXNet spells it.
    fn outputs(&self) -> Names {
        Names::of(&["output", "state_output", "statecell_ouput"]).first(self.0.visible_output_count())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes_of(&self.0, shapes, shapes.output_count())?;
        (TENSORS..shapes.input_count()).try_for_each(|input| shapes.set_input(input, [1]))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_input(0, DType::U8).and(remaining_dtypes(dtypes, 1, DType::F32))
    }
}

impl Operator for Lstm {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Lstm {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let one = constant(graph, 1.0);
        let operands = [scaled(graph, inputs[0], one, DType::F32), inputs[TENSORS], inputs[TENSORS + 1]];
        let real = graph.expression(operands, |[x, scale, shift]| select(scale.eq(0.0), 0.0, (x - shift) / scale))?;
        Ok(graph.apply(&self.0, &[&[real], &inputs[1..TENSORS]].concat())?[..outputs.len()].into())
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![OpDef::from_attrs(
        "_contrib_quantized_rnn",
        "An LSTM over what quantize_asym made, with that scale and shift. The rest is of floats.",
        &["data", "parameters", "state", "state_cell", "data_scale", "data_shift"],
        || fields_of("RNN"),
        Lstm::build,
    )]
}
