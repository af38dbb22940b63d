//! Reduces an array of a narrow type in parts, since a wide copy of all of it could be eight times its size.

use mxide_graph::prelude::*;
use mxide_kernels::reduce::{Reduction, reduce, reduce_middle};
use mxide_kernels::strided::copy;

/// The most elements that are widened at once.
const PART: usize = 1 << 20;

/// As [`reduce`], for an input of any type. `kept` has the input's rank.
pub fn reduce_as<T: Number>(how: Reduction, input: Tensor, kept: &Shape, output: &mut [T]) -> Result<()> {
    let shape = input.shape;
    if input.dtype == T::DTYPE {
        return reduce(how, input.data(), shape, kept, output);
    }
    let Some(axis) = shape.iter().position(|&len| len > 1).filter(|_| shape.size() > PART) else {
        let mut wide = OwnedTensor::new(Spec::new(shape, T::DTYPE))?;
        copy(input, &mut wide.view_mut());
        return reduce(how, wide.view().data(), shape, kept, output);
    };
    let (len, is_kept, count) = (shape[axis], kept[axis] > 1, output.len());
    let mut partial = Scratch::new(if is_kept { 0 } else { 2 * count })?;
    let results = if is_kept { output.split_at_mut(count / len * (len / 2)) } else { partial.split_at_mut(count) };
    let bytes = input.bytes.split_at(input.bytes.len() / len * (len / 2));
    for (len, bytes, results) in [(len / 2, bytes.0, results.0), (len - len / 2, bytes.1, results.1)] {
        let half = Tensor { shape: &shape.with(axis, len), bytes, ..input };
        reduce_as(how, half, &kept.with(axis, if is_kept { len } else { 1 }), results)?;
    }
    if is_kept { Ok(()) } else { reduce_middle(how, &partial, 2, count, output) }
}
