//! The layout of a right factor: panels of columns, each with one step of all its columns after another. The last panel is
//! padded with zeros to whole registers.

use bytemuck::{Pod, cast_slice};
use mxide_tensor::{Float, Result, Scratch};

use super::Matrix;
use super::kernels::float_kernels;
use crate::transpose::transpose;
use crate::vector::Disjoint;
use crate::{parallel, vectorized};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PanelLayout {
    /// The columns in a register, and in a panel.
    pub lanes: usize,
    pub width: usize,
    /// The neighbouring elements of one column that lie together.
    pub k_step: usize,
}

impl PanelLayout {
    /// That of the main kernel of floats, in which a panel is row-major.
    pub fn of<T: Float>() -> Self {
        float_kernels::<T>()[0].layout
    }

    /// The columns of the panel that starts at `first`: those that it has, and those that it takes room for.
    #[inline(always)]
    fn panel_columns(self, first: usize, columns: usize) -> (usize, usize) {
        let used = self.width.min(columns - first);
        // The lanes are a power of two, and a division would show in kernels that ask for each tile.
        (used, (used + self.lanes - 1) & !(self.lanes - 1))
    }
}

/// A right factor in the order in which a kernel reads it.
pub struct Packed<R> {
    data: Scratch<R>,
    depth: usize,
    columns: usize,
    layout: PanelLayout,
}

impl<R: Pod + Send + Sync> Packed<R> {
    /// With arbitrary contents.
    fn with_room(layout: PanelLayout, depth: usize, columns: usize) -> Result<Self> {
        assert!(depth.is_multiple_of(layout.k_step));
        let data = Scratch::new(depth.saturating_mul(columns.next_multiple_of(layout.lanes)))?;
        Ok(Self { data, depth, columns, layout })
    }

    /// From the transpose of the factor, which is dense: each column after the one before.
    pub(crate) fn from_columns(layout: PanelLayout, source: &[R], depth: usize, columns: usize) -> Result<Self> {
        let mut packed = Self::with_room(layout, depth, columns)?;
        let step = layout.k_step;
        if step * size_of::<R>() == size_of::<f32>() && source.as_ptr().cast::<f32>().is_aligned() && !source.is_empty()
        {
            let words = Matrix::new(cast_slice::<R, f32>(source), columns, depth / step);
            transpose_into(words, 1, layout, bytemuck::cast_slice_mut(&mut packed.data));
            return Ok(packed);
        }
        let panels = packed.data.chunks_mut((depth * layout.width).max(1));
        parallel::for_each_unit(panels.enumerate(), depth * layout.width, |(panel, target)| {
            let first = panel * layout.width;
            let (used, padded) = layout.panel_columns(first, columns);
            for (index, target) in target.chunks_exact_mut(step).enumerate() {
                let (row, column) = (index / padded * step, index % padded);
                match column < used {
                    true => target.copy_from_slice(&source[(first + column) * depth + row..][..step]),
                    false => target.fill(R::zeroed()),
                }
            }
        });
        Ok(packed)
    }
}

impl<R: Pod> Packed<R> {
    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub(crate) fn layout(&self) -> PanelLayout {
        self.layout
    }

    /// The panel that starts at a column.
    #[inline]
    pub(crate) fn panel(&self, first: usize) -> &[R] {
        &self.data[first * self.depth..][..self.depth * self.layout.panel_columns(first, self.columns).1]
    }
}

/// These make the main kernel's layout.
impl<T: Float> Packed<T> {
    pub fn new(matrix: Matrix<T>) -> Result<Self> {
        let mut packed = Self::with_room(PanelLayout::of::<T>(), matrix.rows, matrix.columns)?;
        if matrix.row_stride == 1 && matrix.column_stride != 1 {
            transpose_into(matrix.t(), 1, packed.layout, &mut packed.data);
        } else {
            packed.copy_rows(matrix);
        }
        Ok(packed)
    }

    /// From dense filters, each of which is `[channel][tap]`, in the order of an NHWC patch: `[tap][channel]`.
    pub(crate) fn of_filters(filters: Matrix<T>, taps: usize) -> Result<Self> {
        let mut packed = Self::with_room(PanelLayout::of::<T>(), filters.columns, filters.rows)?;
        transpose_into(filters, taps, packed.layout, &mut packed.data);
        Ok(packed)
    }

    /// As [`of_filters`](Self::of_filters) for the transposed convolution: channels and filters change places, and the
    /// taps are reversed.
    pub(crate) fn of_mirrored_filters(filters: Matrix<T>, taps: usize) -> Result<Self> {
        if taps == 1 {
            return Self::new(filters);
        }
        let layout = PanelLayout::of::<T>();
        let (depth, channels) = (taps * filters.rows, filters.columns / taps);
        let mut packed = Self::with_room(layout, depth, channels)?;
        let target = Disjoint::new(&mut packed.data);
        parallel::for_each(parallel::ranges(filters.rows, filters.columns), |task| {
            for filter in task {
                for first in (0..channels).step_by(layout.width) {
                    let (used, padded) = layout.panel_columns(first, channels);
                    let row =
                        |tap: usize| target.at(first * depth + ((taps - 1 - tap) * filters.rows + filter) * padded);
                    let source = &filters.data[filter * filters.row_stride + first * taps..];
                    // SAFETY: these are rows of this panel, and each filter has its own.
                    unsafe {
                        transpose(source, taps, (used, taps), row);
                        (0..taps).for_each(|tap| row(tap).add(used).write_bytes(0, padded - used));
                    }
                }
            }
        });
        Ok(packed)
    }

    fn copy_rows(&mut self, matrix: Matrix<T>) {
        /// Rows that are copied together, so that both sides are walked in long runs.
        const BAND: usize = 8;
        let Matrix { data, rows, columns, row_stride, column_stride } = matrix;
        let layout = self.layout;
        let target = Disjoint::new(&mut self.data);
        parallel::for_each(parallel::ranges(rows, columns), |task| {
            vectorized!(T, |_| for band in task.clone().step_by(BAND) {
                for first in (0..columns).step_by(layout.width) {
                    let (used, padded) = layout.panel_columns(first, columns);
                    for row in band..task.end.min(band + BAND) {
                        // SAFETY: this is a row of this panel, and each task has its own rows.
                        let target =
                            unsafe { std::slice::from_raw_parts_mut(target.at(first * rows + row * padded), padded) };
                        let source = &data[row * row_stride + first * column_stride..];
                        copy_row(source, column_stride, used, target);
                    }
                }
            });
        });
    }
}

/// Copies `used` elements that are `stride` apart, and fills the rest of `target` with zeros.
#[inline(always)]
fn copy_row<T: Float>(source: &[T], stride: usize, used: usize, target: &mut [T]) {
    // A copy of a known length needs no call.
    match (stride, used) {
        (1, 64) => return target[..64].copy_from_slice(&source[..64]),
        (1, 32) => return target[..32].copy_from_slice(&source[..32]),
        (1, 16) => return target[..16].copy_from_slice(&source[..16]),
        (1, _) => target[..used].copy_from_slice(&source[..used]),
        _ => (0..used).for_each(|column| target[column] = source[column * stride]),
    }
    target[used..].fill(T::ZERO);
}

/// Packs the transpose of a matrix with dense rows, each of which is read as `[channel][tap]` and packed as
/// `[tap][channel]`.
fn transpose_into<T: Float>(matrix: Matrix<T>, taps: usize, layout: PanelLayout, packed: &mut [T]) {
    const DEPTH: usize = 512;
    let (depth, columns) = (matrix.columns, matrix.rows);
    assert!(depth.is_multiple_of(taps) && (matrix.column_stride == 1 || depth <= 1));
    assert_eq!(packed.len(), depth * columns.next_multiple_of(layout.lanes));
    let target = Disjoint::new(packed);
    let channels = depth / taps;
    let pieces = depth.div_ceil(DEPTH);
    let task_count = columns.div_ceil(layout.width) * pieces;
    parallel::for_each(parallel::ranges(task_count, layout.width * depth.min(DEPTH)), |tasks| {
        let mut packed_rows = [0; DEPTH];
        for task in tasks {
            let first = task / pieces * layout.width;
            let start = task % pieces * DEPTH;
            let (used, padded) = layout.panel_columns(first, columns);
            let len = DEPTH.min(depth - start);
            let (mut channel, mut tap) = (start / taps, start % taps);
            for row in &mut packed_rows[..len] {
                *row = tap * channels + channel;
                (channel, tap) = if tap + 1 == taps { (channel + 1, 0) } else { (channel, tap + 1) };
            }
            let target_row = |row: usize| target.at(first * depth + packed_rows[row] * padded);
            // SAFETY: the order of the rows is a permutation, so each task has its own rows of a panel.
            unsafe {
                transpose(
                    &matrix.data[first * matrix.row_stride + start..],
                    matrix.row_stride,
                    (used, len),
                    target_row,
                );
                if padded > used {
                    (0..len).for_each(|row| target_row(row).add(used).write_bytes(0, padded - used));
                }
            }
        }
    });
}
