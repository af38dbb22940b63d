//! Integers that stand for real numbers. Zero stands for zero, and the end of a range that lies further from it
//! fixes the step between levels.

use mxide_graph::prelude::*;
use mxide_kernels::epilogue::Term;
use mxide_kernels::int8::rescale;

use crate::scalar::{constant, first, known, measure, ratio, scalar};

/// How many steps of a type reach from zero to the end of a range.
pub fn steps_of(dtype: DType) -> f32 {
    match dtype {
        DType::U8 => 255.5,
        DType::I8 => 127.5,
        _ => i32::MAX as f32,
    }
}

/// As [`steps_of`], for the operators that leave out the last half step.
pub fn whole_steps_of(dtype: DType) -> f32 {
    steps_of(dtype).floor()
}

pub fn extent([low, high]: [f32; 2]) -> f32 {
    low.abs().max(high.abs())
}

/// The least and the greatest real value.
#[derive(Clone, Copy)]
pub struct Range(pub [Value; 2]);

impl Range {
    pub fn known(graph: &mut Graph, ends: [f32; 2]) -> Self {
        Self(ends.map(|end| constant(graph, end)))
    }

    /// The range that calibration found, or else that of the data.
    pub fn of(graph: &mut Graph, calibrated: Option<[f32; 2]>, data: Value) -> Self {
        match calibrated {
            Some(ends) => Self::known(graph, ends),
            None => Self(measure(graph, data)),
        }
    }

    pub fn around_zero(graph: &mut Graph, extent: Value) -> Self {
        Self([scalar(graph, [extent], |[extent]| -extent), extent])
    }

    pub fn extent(self, graph: &mut Graph) -> Value {
        scalar(graph, self.0, extent)
    }

    /// What a type that holds this range covers.
    pub fn covered_by(self, graph: &mut Graph, dtype: DType) -> Self {
        let extent = self.extent(graph);
        if dtype == DType::U8 { self } else { Self::around_zero(graph, extent) }
    }

    /// Rounds real data to a type in which `steps` steps reach this range's end.
    pub fn quantize(self, graph: &mut Graph, real: Value, dtype: DType, steps: f32) -> Quantized {
        let factor = scalar(graph, self.0, move |ends| ratio(steps, extent(ends)));
        Quantized { data: scaled(graph, real, factor, dtype), range: self }
    }
}

#[derive(Clone, Copy)]
pub struct Quantized {
    pub data: Value,
    pub range: Range,
}

impl Quantized {
    /// One of an operator's inputs, whose range is the two from `range` on.
    pub fn among(inputs: &[Value], data: usize, range: usize) -> Self {
        Self { data: inputs[data], range: Range([inputs[range], inputs[range + 1]]) }
    }

    /// The real value of the level 1.
    pub fn step(self, graph: &mut Graph) -> Value {
        let steps = steps_of(graph.dtype(self.data));
        scalar(graph, self.range.0, move |ends| extent(ends) / steps)
    }

    pub fn real(self, graph: &mut Graph) -> Value {
        let step = self.step(graph);
        scaled(graph, self.data, step, DType::F32)
    }

    /// The same real values in another range and type.
    pub fn convert(self, graph: &mut Graph, range: Range, dtype: DType) -> Self {
        let finer = steps_of(dtype) / steps_of(graph.dtype(self.data));
        let extents = [self.range.extent(graph), range.extent(graph)];
        let factor = scalar(graph, extents, move |[old, new]| ratio(old, new) * finer);
        Self { data: scaled(graph, self.data, factor, dtype), range }
    }

    pub fn outputs(self) -> Values {
        [self.data].into_iter().chain(self.range.0).collect()
    }
}

/// Multiplies by a scalar, and rounds to a type.
pub fn scaled(graph: &mut Graph, data: Value, factor: Value, dtype: DType) -> Value {
    if graph.dtype(data) == dtype && known(graph, factor) == Some(1.0) {
        return data;
    }
    Rescale { is_rectified: false }.add_to(graph, &[data, factor], dtype)
}

/// Sums tensors of one shape, each times a scalar. The scalars come after all the tensors.
#[derive(Clone, Copy)]
pub struct Rescale {
    /// Negative sums become 0.
    pub is_rectified: bool,
}

impl Rescale {
    pub fn add_to(self, graph: &mut Graph, inputs: &[Value], dtype: DType) -> Value {
        graph.add_one("_rescale", self, inputs, Spec::new(graph.shape(inputs[0]), dtype))
    }

    pub fn least(self) -> f32 {
        if self.is_rectified { 0.0 } else { f32::NEG_INFINITY }
    }
}

impl GivenOutputs for Rescale {}

impl Operator for Rescale {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }

    fn nhwc_twin(&self, inputs: &[Spec]) -> Option<NhwcTwin> {
        Some(NhwcTwin { op: Op::internal("_rescale", *self), images: inputs.len() / 2 })
    }
}

impl Kernel for Rescale {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (tensors, factors) = inputs.split_at(inputs.len() / 2);
        let terms: Vec<_> = tensors.iter().zip(factors).map(|(&data, factor)| Term::new(data, first(factor))).collect();
        rescale(&terms, [self.least(), f32::INFINITY], &mut outputs[0]);
        Ok(())
    }
}
