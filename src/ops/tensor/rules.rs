//! Shape and type rules that several operators share.

use mxide_graph::prelude::*;
use mxide_tensor::Format;

/// The size of some dimensions, which is unknown if one of them is.
pub fn product(dims: &[usize]) -> usize {
    if dims.contains(&UNKNOWN) { UNKNOWN } else { Shape::of(dims).size().min(UNKNOWN - 1) }
}

pub fn joined(parts: &[&[usize]]) -> Shape {
    parts.iter().flat_map(|part| part.iter().copied()).collect()
}

/// These operators give `(1,)` for a scalar even under NumPy's semantics.
pub fn at_least_1d(shape: Shape) -> Shape {
    if shape.is_empty() { [1].into() } else { shape }
}

/// A shape without some axes, or with length 1 along them.
pub fn reduced(shape: &Shape, axes: &[usize], keepdims: bool) -> Shape {
    let dim = |axis: usize| if axes.contains(&axis) { keepdims.then_some(1) } else { Some(shape[axis]) };
    let dims = (0..shape.len()).filter_map(dim).collect();
    if keepdims { dims } else { at_least_1d(dims) }
}

/// A shape as `(before, along, after)` an axis, or without one, as a single run.
pub fn around(shape: &Shape, axis: Option<i32>) -> Result<(usize, usize, usize)> {
    axis.map_or(Ok((1, shape.size(), 1)), |axis| Ok(shape.around(shape.axis(axis)?)))
}

/// Sets the output's shape from the first input's, once its rank is known.
pub fn derive(shapes: &mut Shapes, rule: impl FnOnce(&Shape) -> Result<Shape>) -> Result<()> {
    shapes.partial_input(0).map_or(Ok(()), |input| shapes.set_output(0, rule(&input)?))
}

/// The output has the first input's type. The other inputs only lend their shapes, and may have any.
pub fn typed_as_first(dtypes: &mut DTypes) -> Result<()> {
    dtypes.same([0], [0])?;
    (1..dtypes.input_count()).for_each(|input| dtypes.suggest_input(input, dtypes.input(0)));
    Ok(())
}

/// One input holds indices of any type, and all else has one type.
pub fn typed_but_for_indices(dtypes: &mut DTypes, indices: usize) -> Result<()> {
    dtypes.same((0..dtypes.input_count()).filter(|&input| input != indices), [0])?;
    dtypes.suggest_input(indices, dtypes.output(0).and(Some(DType::F32)));
    Ok(())
}

/// The output has the type that a parameter names, or else the input's.
pub fn typed_as(dtypes: &mut DTypes, dtype: Option<DType>) -> Result<()> {
    match dtype {
        Some(dtype) => dtypes.set_output(0, dtype),
        None => dtypes.all_same(),
    }
}

choice! {
    pub enum Storage { Csr = "csr", Dense = "default", RowSparse = "row_sparse" }
}

impl Storage {
    pub fn is_sparse(self) -> bool {
        self != Self::Dense
    }

    pub fn format(self) -> Format {
        match self {
            Self::Csr => Format::Csr,
            Self::Dense => Format::Dense,
            Self::RowSparse => Format::RowSparse,
        }
    }
}
