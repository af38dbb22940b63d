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

/// Gives the output a type that follows from the first input's, unless a parameter names one.
pub fn typed_by(dtypes: &mut DTypes, named: Option<DType>, natural: fn(DType) -> DType) -> Result<()> {
    if named.is_none() {
        dtypes.suggest_input(0, dtypes.output(0));
    }
    named.or(dtypes.input(0).map(natural)).map_or(Ok(()), |dtype| dtypes.set_output(0, dtype))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Typing {
    Promoted,
    /// Promoted, and float32 for integers.
    Float,
    /// Promoted, and floats are refused.
    Integer,
    Boolean,
}

impl Typing {
    pub fn apply(self, dtypes: &mut DTypes) -> Result<()> {
        let inputs = 0..dtypes.input_count();
        let common = inputs.clone().filter_map(|input| dtypes.input(input)).reduce(promoted);
        let Some(common) = common.or(dtypes.output(0).filter(|_| self != Self::Boolean)) else { return Ok(()) };
        inputs.for_each(|input| dtypes.suggest_input(input, Some(common)));
        ensure!(self != Self::Integer || !common.is_float(), "it takes integers or booleans, not {common}");
        if let Some(given) = dtypes.output(0).filter(|_| self == Self::Boolean) {
            ensure!(given == DType::Bool, Type: "the output must be bool, not {given}");
        }
        let output = match self {
            Self::Promoted | Self::Integer => common,
            Self::Float => float_or_default(common),
            Self::Boolean => DType::Bool,
        };
        dtypes.set_output(0, output)
    }
}
