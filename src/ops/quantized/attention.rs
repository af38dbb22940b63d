//! The products of self-attention, as the MKLDNN back end writes them. Quantized are multiplied as floats.

use mxide_graph::prelude::*;

use crate::outcome::{Outcome, Unit};
use crate::rules::{calibration, common_bytes, range_shapes, remaining_dtypes, shapes_of};
use crate::values::Quantized;

params! {
    struct Settings {
        /// The number of heads.
        heads: i32,
        /// The inputs are of bytes, and their ranges follow them.
        quantized: bool = false,
        /// Output floats, and no range.
        enable_float_output: bool = false,
        /// The least real value to expect. With both ends, the output is of int8 and not of int32.
        min_calib_range: Option<f32> = None,
        /// The greatest real value to expect.
        max_calib_range: Option<f32> = None,
    }
}

struct Attention {
    settings: Settings,
    float: &'static str,
    ranges: &'static [&'static str],
}

impl Attention {
    fn float(&self) -> Result<Op> {
        Op::named(self.float, &[("heads", &self.settings.heads)])
    }

    fn tensors(&self) -> usize {
        self.ranges.len() / 2
    }

    fn outcome(&self) -> Outcome {
        let Settings { quantized, enable_float_output, min_calib_range, max_calib_range, .. } = self.settings;
        Outcome::new(!quantized || enable_float_output, calibration(min_calib_range, max_calib_range), DType::I8)
    }
}

impl Signature for Attention {
    fn check(&self) -> Result<()> {
        self.float().map(drop)
    }

    /// Files carry the float operator as a subgraph, which says no more than the parameters do.
    fn subgraph_count(&self) -> usize {
        1
    }

    fn inputs(&self, declared: Names) -> Names {
        let ranges = self.ranges.iter().filter(|_| self.settings.quantized);
        declared.iter().map(String::from).chain(ranges.map(|&name| name.into())).collect()
    }

    fn outputs(&self) -> Names {
        self.outcome().names()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes_of(&self.float()?, shapes, 1)?;
        range_shapes(shapes, self.tensors())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        if !self.settings.quantized {
            return dtypes.all_same();
        }
        common_bytes(dtypes, self.tensors()).and(remaining_dtypes(dtypes, self.tensors(), self.outcome().dtype()))
    }
}

impl Operator for Attention {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Attention {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        if !self.settings.quantized {
            return graph.apply(&self.float()?, inputs);
        }
        let (count, factor) = (self.tensors(), |index| Quantized::among(inputs, index, self.tensors() + 2 * index));
        let reals: Vec<_> = (0..count).map(|index| factor(index).real(graph)).collect();
        let (product, unit) =
            (graph.apply(&self.float()?, &reals)?[0], Unit::of(graph, [factor(0), factor(count - 1)]));
        Ok(self.outcome().deliver(graph, product, unit))
    }
}

pub fn operators() -> Vec<OpDef> {
    const RANGES: &[&str] = &["min_qkv", "max_qkv", "min_attention", "max_attention"];
    vec![
        OpDef::new(
            "_sg_mkldnn_selfatt_qk",
            "interleaved_matmul_selfatt_qk, on floats or bytes.",
            &["queries_keys_values"],
            |settings| Attention { settings, float: "_contrib_interleaved_matmul_selfatt_qk", ranges: &RANGES[..2] },
        ),
        OpDef::new(
            "_sg_mkldnn_selfatt_valatt",
            "interleaved_matmul_selfatt_valatt, on floats or bytes.",
            &["queries_keys_values", "attention"],
            |settings| Attention { settings, float: "_contrib_interleaved_matmul_selfatt_valatt", ranges: RANGES },
        ),
    ]
}
