//! The forms in which a product of two quantized factors is delivered.

use mxide_graph::prelude::*;

use crate::rules::with_range;
use crate::scalar::{ratio, scalar};
use crate::values::{Quantized, Range, scaled, steps_of, whole_steps_of};

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Real,
    /// Bytes of a type, in a calibrated range.
    Narrow([f32; 2], DType),
    /// 32-bit multiples of the [`Unit`].
    Wide,
}

/// The real value of a product of two levels of 1, and the types of those.
#[derive(Clone, Copy)]
pub struct Unit(pub Value, pub [DType; 2]);

/// A unit, made coarser if 32 bits could not count up to a term beside the products, such as a bias.
///
/// The unit of a blank or tiny factor is 0 or nearly so. The term gets half the range, and the products the rest.
pub fn coarsened(unit: f32, term_extent: f32) -> f32 {
    let least = term_extent / (steps_of(DType::I32) / 2.0);
    if least > unit { least.max(f32::MIN_POSITIVE) } else { unit }
}

impl Unit {
    /// See [`coarsened`].
    pub fn holding(self, graph: &mut Graph, term_extent: Value) -> Self {
        Self(scalar(graph, [self.0, term_extent], |[unit, extent]| coarsened(unit, extent)), self.1)
    }

    pub fn of(graph: &mut Graph, factors: [Quantized; 2]) -> Self {
        let steps = factors.map(|factor| factor.step(graph));
        Self(scalar(graph, steps, |[a, b]| a * b), factors.map(|factor| graph.dtype(factor.data)))
    }

    /// The range that goes with 32-bit sums. As in MXNet, it counts only the factors' whole steps.
    pub fn range(self, graph: &mut Graph) -> Range {
        let excess: f32 = self.1.iter().map(|&dtype| steps_of(dtype) / whole_steps_of(dtype)).product();
        let extent = scalar(graph, [self.0], move |[unit]| unit * excess * steps_of(DType::I32));
        Range::around_zero(graph, extent)
    }
}

impl Outcome {
    pub fn new(is_real: bool, calibrated: Option<[f32; 2]>, bytes: DType) -> Self {
        if is_real { Self::Real } else { calibrated.map_or(Self::Wide, |ends| Self::Narrow(ends, bytes)) }
    }

    pub fn names(self) -> Names {
        with_range().first(if self == Self::Real { 1 } else { 3 })
    }

    pub fn dtype(self) -> DType {
        match self {
            Self::Real => DType::F32,
            Self::Narrow(_, dtype) => dtype,
            Self::Wide => DType::I32,
        }
    }

    pub fn deliver(self, graph: &mut Graph, real: Value, unit: Unit) -> Values {
        match self {
            Self::Real => real.alone(),
            Self::Narrow(ends, dtype) => {
                Range::known(graph, ends).quantize(graph, real, dtype, steps_of(dtype)).outputs()
            }
            Self::Wide => {
                let factor = scalar(graph, [unit.0], |[unit]| ratio(1.0, unit));
                Quantized { data: scaled(graph, real, factor, DType::I32), range: unit.range(graph) }.outputs()
            }
        }
    }
}
