//! The type of an elementwise result.

use mxide_graph::prelude::*;

/// The type of arithmetic on two others. Any float wins over any integer.
pub fn promoted(a: DType, b: DType) -> DType {
    let rank = |dtype: DType| (dtype.is_float(), dtype != DType::Bool, dtype.size());
    match rank(a).cmp(&rank(b)) {
        _ if a == b => a,
        std::cmp::Ordering::Less => b,
        std::cmp::Ordering::Greater => a,
        // Neither of int8 and uint8 holds the other, nor does either of the 16-bit floats.
        std::cmp::Ordering::Equal if a.is_float() => DType::F32,
        std::cmp::Ordering::Equal => DType::I32,
    }
}

pub fn float_or_default(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::F32 }
}

/// The type of a sum or a product of many.
pub fn summed(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::I64 } else { dtype }
}

/// Gives the output a type that follows from the first input's, unless a parameter names one.
pub fn typed_by(dtypes: &mut DTypes, named: Option<DType>, natural: fn(DType) -> DType) -> Result<()> {
    if named.is_none() {
        dtypes.suggest_input(0, dtypes.output(0));
    }
    named.or(dtypes.input(0).map(natural)).map_or(Ok(()), |dtype| dtypes.set_output(0, dtype))
}

/// Whether a scalar is one that no integer type holds.
pub fn has_fraction(scalar: Scalar) -> bool {
    matches!(scalar, Scalar::Real(scalar) if scalar.fract() != 0.0)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Typing {
    Promoted,
    /// Promoted, and int8 for booleans.
    Whole,
    /// Promoted, and float32 for booleans.
    Rounded,
    /// Promoted, and float32 for integers and booleans.
    Float,
    /// As `Float`, but an array that is written in place, as in `sqrt(x, out=x)`, keeps its type. MXNet allows that.
    Real,
    /// Promoted, and floats are refused.
    Integer,
    Boolean,
}

impl Typing {
    pub fn apply(self, dtypes: &mut DTypes) -> Result<()> {
        self.apply_from(0, dtypes)
    }

    /// The inputs before `first` have no part in the result's type.
    pub fn apply_from(self, first: usize, dtypes: &mut DTypes) -> Result<()> {
        let inputs = first..dtypes.input_count();
        let common = inputs.clone().filter_map(|input| dtypes.input(input)).reduce(promoted);
        let Some(common) = common.or(dtypes.output(0).filter(|_| self != Self::Boolean)) else { return Ok(()) };
        inputs.for_each(|input| dtypes.suggest_input(input, Some(common)));
        ensure!(self != Self::Integer || !common.is_float(), "it takes integers or booleans, not {common}");
        if let Some(given) = dtypes.output(0).filter(|_| self == Self::Boolean) {
            ensure!(given == DType::Bool, Type: "the output must be bool, not {given}");
        }
        let output = match (self, common) {
            (Self::Boolean, _) => DType::Bool,
            (Self::Float, _) => float_or_default(common),
            _ if dtypes.output(0) == Some(common) => common,
            (Self::Whole, DType::Bool) => DType::I8,
            (Self::Rounded, DType::Bool) => DType::F32,
            (Self::Real, _) => float_or_default(common),
            _ => common,
        };
        dtypes.set_output(0, output)
    }
}
