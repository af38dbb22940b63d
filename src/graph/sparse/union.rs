//! Two sparse arrays, spread over the cells that either of them stores.

use std::ops::Range;

use mxide_tensor::sparse::{cell_shape, index_tensor};
use mxide_tensor::{Format, SparseTensor};

use crate::prelude::*;

pub struct Union {
    pub index_arrays: Vec<OwnedTensor>,
    /// Of each array, with zeros in the cells that it lacks.
    pub values: [OwnedTensor; 2],
}

/// The entries whose indices ascend together: a row of a csr matrix, or all of a row-sparse array.
fn line(array: &SparseTensor, line: usize) -> Range<usize> {
    if array.format() == Format::Csr { array.row(line) } else { 0..array.indices().len() }
}

/// Where an array's entry for an index is, or would be.
#[derive(Clone, Copy)]
struct Entry {
    place: usize,
    is_stored: bool,
}

/// Calls `visit` with each index of a line's union, and its entry in each array.
#[inline(always)]
fn merge([a, b]: [&SparseTensor; 2], at: usize, mut visit: impl FnMut(i64, [Entry; 2])) {
    let (mut first, mut second) = (line(a, at), line(b, at));
    let (a, b) = (&a.indices()[..first.end], &b.indices()[..second.end]);
    while !first.is_empty() || !second.is_empty() {
        let x = a.get(first.start).copied().unwrap_or(i64::MAX);
        let y = b.get(second.start).copied().unwrap_or(i64::MAX);
        visit(
            x.min(y),
            [Entry { place: first.start, is_stored: x <= y }, Entry { place: second.start, is_stored: y <= x }],
        );
        // Without a branch, which the processor could not predict.
        first.start += usize::from(x <= y);
        second.start += usize::from(y <= x);
    }
}

impl Union {
    /// The arrays have one format and spec, and indices that ascend.
    pub fn of(arrays: [&SparseTensor; 2]) -> Result<Self> {
        let (format, spec) = (arrays[0].format(), arrays[0].spec());
        let lines = if format == Format::Csr { spec.shape[0] } else { 1 };
        let cost = 4 * (arrays[0].indices().len() + arrays[1].indices().len()) / lines.max(1) + 1;
        let mut starts = fallible::filled(0, lines + 1)?;
        parallel::for_each_row(&mut starts[1..], 1, cost, |line, start| {
            let mut count = 0;
            merge(arrays, line, |_, _| count += 1);
            start[0] = count;
        });
        (0..lines).for_each(|line| starts[line + 1] += starts[line]);

        let count = starts[lines] as usize;
        let mut indices = OwnedTensor::new(Spec::new([count], DType::I64))?;
        let cells = Spec::new(cell_shape(format, &spec.shape, count), spec.dtype);
        let width = cells.shape.size_of(1..);
        let mut values = [OwnedTensor::new(cells.clone())?, OwnedTensor::new(cells)?];
        with_bits!(spec.dtype, T => {
            let mut indices = indices.view_mut();
            let mut views = values.each_mut().map(OwnedTensor::view_mut);
            let mut rest = Part { indices: indices.data(), values: views.each_mut().map(TensorMut::bits::<T>), width };
            let parts = parallel::ranges(lines, cost).map(|lines| {
                let count = starts[lines.end] - starts[lines.start];
                (lines, rest.take(count as usize))
            });
            parallel::for_each(parts, |(lines, part)| part.fill(arrays, lines));
        });
        let index_arrays = if format == Format::Csr { vec![index_tensor(&starts)?, indices] } else { vec![indices] };
        Ok(Self { index_arrays, values })
    }
}

/// Some cells of the union, of `width` elements each.
struct Part<'a, T> {
    indices: &'a mut [i64],
    values: [&'a mut [T]; 2],
    width: usize,
}

impl<T: Element> Part<'_, T> {
    fn take(&mut self, count: usize) -> Self {
        let width = self.width;
        let indices = self.indices.split_off_mut(..count).expect("the cells were counted");
        let values = self.values.each_mut().map(|values| values.split_off_mut(..count * width).expect("so were these"));
        Self { indices, values, width }
    }

    fn fill(self, arrays: [&SparseTensor; 2], lines: Range<usize>) {
        let Self { indices, mut values, width } = self;
        let sources = arrays.map(|array| array.values().bits::<T>());
        let mut cell = 0;
        for line in lines {
            merge(arrays, line, |index, entries| {
                indices[cell] = index;
                for side in 0..2 {
                    let Entry { place, is_stored } = entries[side];
                    if width == 1 {
                        let value = sources[side].get(place).copied().unwrap_or_default();
                        values[side][cell] = std::hint::select_unpredictable(is_stored, value, T::default());
                    } else if is_stored {
                        values[side][cell * width..][..width].copy_from_slice(&sources[side][place * width..][..width]);
                    } else {
                        values[side][cell * width..][..width].fill(T::default());
                    }
                }
                cell += 1;
            });
        }
    }
}
