//! Reading, writing and adding to the rows of an array that indices name.

use std::borrow::Cow;
use std::ops::Range;

use mxide_graph::prelude::*;
use mxide_kernels::strided::copy_run;
use mxide_tensor::Bool;
use mxide_tensor::prefetch::{ROWS_AHEAD, prefetch_row};

use crate::sums::wrapping_add;

const TILE: usize = 512;
/// The bytes of a table whose rows need not be asked for ahead.
const CACHED_BYTES: usize = 256 << 10;

/// What becomes of an index outside its axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overflow {
    Clip,
    Wrap,
    Refuse,
    /// A negative index counts from the end, and what is still outside is refused.
    FromEnd,
}

impl Overflow {
    /// Reads indices of any type.
    pub fn read<'a>(self, indices: Tensor<'a>) -> Result<Cow<'a, [i64]>> {
        self.refuse_nan(indices)?;
        indices.cast()
    }

    /// Gives `visit` some of the indices, a tile at a time, each with how many of those come before it. A list of them all
    /// would leave the cache.
    pub fn for_each_tile(
        self,
        indices: Tensor,
        part: Range<usize>,
        mut visit: impl FnMut(usize, &mut [i64]) -> Result<()>,
    ) -> Result<()> {
        let mut tile = [0; TILE];
        for done in (0..part.len()).step_by(TILE) {
            let shape = [TILE.min(part.len() - done)].into();
            let (source, tile) = (indices.part(part.start + done, &shape), &mut tile[..shape[0]]);
            self.refuse_nan(source)?;
            mxide_tensor::convert(source.dtype, source.bytes, DType::I64, TensorMut::of(&shape, tile).bytes);
            visit(done, tile)?;
        }
        Ok(())
    }

    fn refuse_nan(self, indices: Tensor) -> Result<()> {
        if matches!(self, Self::Refuse | Self::FromEnd) && indices.dtype.is_float() {
            let has_nan = with_float!(indices.dtype, T => {
                indices.cast::<T>()?.iter().fold(false, |has_nan, index| has_nan | index.is_nan())
            });
            ensure!(!has_nan, "an index is NaN");
        }
        Ok(())
    }

    /// As [`resolve`](Self::resolve), for all indices at once.
    pub fn resolve_on(self, gpu: &Session, indices: &View, len: usize) -> Result<View> {
        let end = len as f64;
        if matches!(self, Self::Refuse | Self::FromEnd) {
            let least = if self == Self::Refuse { 0.0 } else { -end };
            gpu.require(indices, |index| index.trunc().ge(least) * index.lt(end))?;
        }
        gpu.compute(&indices.shape, DType::I64, [indices], |[index]| {
            let place = if self == Self::Clip { index.trunc() } else { index.trunc().modulo(end) };
            select(place.gt(0.0), place.min(end - 1.0), 0.0)
        })
    }

    /// The position along an axis of some length.
    #[inline]
    pub fn resolve(self, index: i64, len: usize) -> Result<usize> {
        let end = len as i64;
        Ok(match self {
            _ if (0..end).contains(&index) => index,
            Self::Clip if end > 0 => index.clamp(0, end - 1),
            Self::Wrap if end > 0 => index.rem_euclid(end),
            Self::FromEnd if (-end..0).contains(&index) => index + end,
            _ => bail!("index {index} is out of bounds for an axis of length {len}"),
        } as usize)
    }
}

/// Whether a type holds every position along an axis exactly.
pub fn holds_positions(dtype: DType, len: usize) -> bool {
    len <= match dtype {
        DType::F64 | DType::I64 => 1 << 53,
        DType::I32 => 1 << 31,
        DType::F32 => 1 << 24,
        _ => 1 << 7,
    }
}

/// The same rows of each block of an array, whose blocks have `len` rows of `width` elements.
pub struct Rows {
    pub len: usize,
    pub width: usize,
    /// Each is less than `len`.
    pub positions: Vec<usize>,
}

impl Rows {
    /// Copies these rows of `whole` to `part`.
    pub fn read<T: Element>(&self, whole: &[T], part: &mut [T]) {
        let &Self { len, width, ref positions } = self;
        parallel::for_rows(part, width, width + 2, |first, part| {
            if whole.len() == len * width && size_of_val(whole) <= CACHED_BYTES && width > 1 {
                let pairs = part.chunks_exact_mut(width).zip(&positions[first..]);
                return pairs.for_each(|(row, &at)| copy_run(&whole[at * width..][..width], row));
            }
            if whole.len() == len {
                return part.iter_mut().zip(&positions[first..]).for_each(|(element, &at)| *element = whole[at]);
            }
            let (mut block, mut next) = (first / positions.len(), first % positions.len());
            for row in part.chunks_exact_mut(width) {
                if let Some(upcoming) = positions.get(next + ROWS_AHEAD) {
                    prefetch_row(whole, block * len + upcoming, width);
                }
                let start = (block * len + positions[next]) * width;
                copy_run(&whole[start..][..width], row);
                (block, next) = if next + 1 == positions.len() { (block + 1, 0) } else { (block, next + 1) };
            }
        });
    }

    /// Copies `part` to these rows of `whole`. Of two for one row, the later stays.
    pub fn write<T: Element>(&self, part: &[T], whole: &mut [T]) {
        let cost = (part.len() * self.width).div_ceil(whole.len().max(1));
        self.update(part, whole, cost, |_| {}, |row, values| copy_run(values, row));
    }

    /// Sets `whole` to zeros, with `part` added to these rows.
    pub fn accumulate<T: Number>(&self, part: &[T], whole: &mut [T]) {
        let cost = self.width * (1 + part.len() / whole.len().max(1));
        self.update(part, whole, cost, |rows| rows.fill(T::ZERO), add_row);
    }

    /// Adds `part` to these rows, and touches no other.
    pub fn add<T: Number>(&self, part: &[T], whole: &mut [T]) {
        self.update(part, whole, self.width * part.len() / whole.len().max(1), |_| {}, add_row);
    }

    /// Each task owns a range of rows and looks through all positions, so the order of updates is fixed.
    fn update<T: Element>(
        &self,
        part: &[T],
        whole: &mut [T],
        row_cost: usize,
        prepare: impl Fn(&mut [T]) + Sync,
        combine: impl Fn(&mut [T], &[T]) + Sync,
    ) {
        let &Self { len, width, ref positions } = self;
        if whole.is_empty() {
            return;
        }
        let rows_worth_a_look = positions.len() / row_cost.max(1);
        let step = parallel::units_per_task(whole.len() / width, row_cost).max(rows_worth_a_look);
        parallel::for_each(whole.chunks_mut(step * width).enumerate(), |(task, rows)| {
            prepare(rows);
            let owned = task * step..task * step + rows.len() / width;
            for block in owned.start / len..owned.end.div_ceil(len) {
                let values = part[block * positions.len() * width..].chunks_exact(width);
                for (row, values) in positions.iter().map(|position| block * len + position).zip(values) {
                    if owned.contains(&row) {
                        combine(&mut rows[(row - owned.start) * width..][..width], values);
                    }
                }
            }
        });
    }
}

/// Where a mask of any type is not 0.
pub fn true_positions(mask: Tensor) -> Result<Vec<usize>> {
    let flags = mask.cast::<Bool>()?;
    // Writing every position, and keeping only some, spares a branch that cannot be predicted.
    let mut positions = fallible::filled(0, count_true(&flags) + 1)?;
    let mut count = 0;
    for (at, flag) in flags.iter().enumerate() {
        positions[count] = at;
        count += usize::from(flag.0 != 0);
    }
    positions.truncate(count);
    Ok(positions)
}

pub fn count_true(flags: &[Bool]) -> usize {
    flags.iter().map(|flag| usize::from(flag.0 != 0)).sum()
}

/// Stores positions in an output of any type, unless that would change one.
pub fn store_indices(indices: &[i64], output: &mut TensorMut) -> Result<()> {
    output.store(indices);
    let reach = indices.iter().fold(0, |bits, index| bits | index.cast_unsigned());
    if output.dtype != DType::Bool && holds_positions(output.dtype, (reach as usize).saturating_add(1)) {
        return Ok(());
    }
    let stored = output.view().cast::<i64>()?;
    match indices.iter().zip(stored.iter()).find(|(index, stored)| index != stored) {
        Some((index, _)) => bail!("the index {index} cannot be held exactly in the output's type {}", output.dtype),
        None => Ok(()),
    }
}

fn add_row<T: Number>(row: &mut [T], values: &[T]) {
    row.iter_mut().zip(values).for_each(|(sum, &value)| *sum = wrapping_add(*sum, value));
}
