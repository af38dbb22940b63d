//! The products of a few tiles with 3 × 3 filters. Storing transformed filters would cost more than using them, so they
//! stay in registers.

use std::ops::Range;

use mxide_tensor::Float;

use super::points;
use super::{Filters, Places, Planes};
use crate::vector::{Vector, VectorKernel, dispatch, prefetch};

/// The tiles whose sums for one row of points fill three quarters of 32 registers.
pub const GROUP: usize = 4;

/// The most tiles that gain from this. Each group reads the filters again, which Intel's processors hide less well.
pub fn most() -> usize {
    GROUP * if crate::isa::is_intel() { 2 } else { 4 }
}

/// Sixteen registers have no room for a row of filters beside the sums.
pub const fn has_registers<T, V: Vector<T>>() -> bool {
    V::PER_ROW > 2
}

/// Where the transformed inputs of one group of tiles go: by row of points, vector of channels, point and tile.
pub fn places<T, V: Vector<T>>(start: *mut T, channels: usize) -> Places<T> {
    let point = GROUP * V::LANES;
    Places { start, tile: V::LANES, vector: 6 * point, points: [channels.div_ceil(V::LANES) * 6 * point, point] }
}

/// Adds some channels' products to the sums of one group of tiles, or starts those if the channels start at 0.
///
/// # Safety
/// The filters and the inputs have these channels, which start at a whole vector, and `sums` has the group's rows.
// Apart from its caller, the loop keeps all its sums in registers.
#[inline(never)]
pub unsafe fn multiply<T: Float>(
    inputs: &Places<T>,
    filters: &Filters<T>,
    channels: &Range<usize>,
    (sums, first_row): (&mut Planes<T>, usize),
) {
    let strides = [sums.plane, sums.width];
    dispatch(FilterVector { inputs, filters, channels, column: 0, sums: sums.row(first_row), strides });
}

impl<T: Float> VectorKernel<T> for FilterVector<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(mut self) {
        while const { has_registers::<T, V>() } && self.column < self.strides[1] {
            // SAFETY: the filters and the sums have whole vectors up to this width.
            unsafe {
                self.row::<V, 0>();
                self.row::<V, 1>();
                self.row::<V, 2>();
                self.row::<V, 3>();
                self.row::<V, 4>();
                self.row::<V, 5>();
            }
            self.column += V::LANES;
        }
    }
}

/// One vector of filters.
struct FilterVector<'a, T> {
    inputs: &'a Places<T>,
    filters: &'a Filters<T>,
    channels: &'a Range<usize>,
    column: usize,
    sums: *mut T,
    /// Between points and between tiles.
    strides: [usize; 2],
}

impl<T: Float> FilterVector<'_, T> {
    #[inline(always)]
    unsafe fn row<V: Vector<T>, const ROW: usize>(&self) {
        let Filters { tap_stride, upcoming, .. } = *self.filters;
        let [plane, width] = self.strides;
        let place = |x: usize, tile: usize| self.sums.wrapping_add((ROW * 6 + x) * plane + tile * width + self.column);
        let mut sums = [[V::splat(T::ZERO); GROUP]; 6];
        // SAFETY: only the part's channels are read, and only its vector of the group's rows is written.
        unsafe {
            let mut taps = self.filters.start.add(self.column);
            for first in self.channels.clone().step_by(V::LANES) {
                let inputs = self.inputs.start.add(ROW * self.inputs.points[0] + first * 6 * GROUP);
                for lane in 0..V::LANES.min(self.channels.end - first) {
                    // Between them, the six rows fetch the nine taps of the next filters.
                    for tap in (ROW..9).step_by(6) {
                        prefetch(taps.wrapping_add(upcoming + tap * tap_stride));
                    }
                    let filters = points::row_of_filter::<T, V, 3, ROW>(taps, tap_stride);
                    for x in 0..6 {
                        for tile in 0..GROUP {
                            let input = V::splat(*inputs.add((x * GROUP + tile) * V::LANES + lane));
                            sums[x][tile] = input.mul_add(filters[x], sums[x][tile]);
                        }
                    }
                    taps = taps.add(width);
                }
            }
            for x in 0..6 {
                for tile in 0..GROUP {
                    let earlier = if self.channels.start > 0 { V::load(place(x, tile)) } else { V::splat(T::ZERO) };
                    sums[x][tile].add(earlier).store(place(x, tile));
                }
            }
        }
    }
}
