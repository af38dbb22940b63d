//! Moves data between dense arrays and strided windows: the kernel of transposing, slicing, flipping and broadcasting.

use mxide_tensor::{Element, Shape, Tensor, TensorMut, with_bits};
use smallvec::SmallVec;

use crate::transpose::transpose;
use crate::vector::Disjoint;
use crate::{parallel, vectorized};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axis {
    pub len: usize,
    /// In elements. It is 0 to repeat and negative to run backwards.
    pub stride: isize,
}

/// Some elements of a dense array, in row-major order of `axes`.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub offset: usize,
    pub axes: SmallVec<[Axis; 5]>,
}

impl Window {
    /// All of an array.
    pub fn whole(shape: &Shape) -> Self {
        let axis = |axis: usize| Axis { len: shape[axis], stride: shape.size_of(axis + 1..) as isize };
        Self { offset: 0, axes: (0..shape.len()).map(axis).collect() }
    }

    /// An array as it appears when broadcast to the shape `to`.
    pub fn broadcast(shape: &Shape, to: &Shape) -> Self {
        let mut window = Self::whole(shape);
        window.axes.insert_many(0, std::iter::repeat_n(Axis { len: 1, stride: 0 }, to.len() - shape.len()));
        for (axis, &len) in window.axes.iter_mut().zip(to.iter()) {
            *axis = Axis { len, stride: if axis.len == 1 { 0 } else { axis.stride } };
        }
        window
    }

    /// Keeps `len` positions of an axis, `step` apart, from `start` on.
    pub fn slice(mut self, axis: usize, start: usize, len: usize, step: isize) -> Self {
        let stride = self.axes[axis].stride;
        self.offset = self.offset.wrapping_add_signed(stride.wrapping_mul(start as isize));
        self.axes[axis] = Axis { len, stride: stride.wrapping_mul(step) };
        self
    }

    pub fn permute(self, order: &[usize]) -> Self {
        Self { offset: self.offset, axes: order.iter().map(|&axis| self.axes[axis]).collect() }
    }

    /// The same elements, with their axes in another order, in an array whose axes are in that order too. `None` unless
    /// it is a box in an array of this shape.
    pub fn in_permuted_array(&self, array: &Shape, order: &[usize]) -> Option<Self> {
        let whole = Self::whole(array);
        if self.axes.len() != array.len() || array.size() == 0 {
            return None;
        }
        let mut permuted = Self::whole(&array.permuted(order));
        for (place, &axis) in order.iter().enumerate() {
            let (own, stride) = (self.axes[axis], whole.axes[axis].stride);
            let start = self.offset / stride as usize % array[axis];
            let fits = (own.stride == stride || own.len == 1) && start + own.len <= array[axis];
            permuted = fits.then(|| permuted.slice(place, start, own.len, 1))?;
        }
        Some(permuted)
    }

    pub fn shape(&self) -> Shape {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    /// The same elements in as few axes as possible, and at least one.
    pub fn simplified(&self) -> Self {
        let mut axes = SmallVec::<[Axis; 5]>::new();
        for &axis in self.axes.iter().filter(|axis| axis.len != 1) {
            match axes.last_mut() {
                Some(outer) if outer.stride == axis.stride.wrapping_mul(axis.len as isize) => {
                    *outer = Axis { len: outer.len * axis.len, stride: axis.stride };
                }
                _ => axes.push(axis),
            }
        }
        if axes.is_empty() {
            axes.push(Axis { len: 1, stride: 1 });
        }
        Self { offset: self.offset, axes }
    }

    /// Where the element with a row-major index lies in the array.
    pub fn locate(&self, mut index: usize) -> usize {
        self.axes.iter().rev().fold(self.offset, |offset, axis| {
            let position = index % axis.len;
            index /= axis.len;
            offset.wrapping_add_signed(position as isize * axis.stride)
        })
    }

    /// Calls `visit(index, offset, run)` for the runs along the last axis that make up `count` elements from `first`.
    /// `index` counts from `first`. The window must have an axis.
    #[inline]
    pub fn for_each_run(&self, first: usize, count: usize, mut visit: impl FnMut(usize, usize, Axis)) {
        let (inner, outer) = self.axes.split_last().expect("a simplified window has an axis");
        let mut done = 0;
        while done < count {
            // Divisions are only needed when the second-last axis wraps around.
            let (mut offset, mut column) = (self.locate(first + done), (first + done) % inner.len);
            let rows = outer.last().copied().unwrap_or(Axis { len: 1, stride: 0 });
            for _ in (first + done) / inner.len % rows.len..rows.len {
                let len = (inner.len - column).min(count - done);
                visit(done, offset, Axis { len, stride: inner.stride });
                done += len;
                if done == count {
                    return;
                }
                offset = offset.wrapping_add_signed(rows.stride - column as isize * inner.stride);
                column = 0;
            }
        }
    }

    /// Fills `target` with this window's elements from the `first` on, on this thread. The window must have an axis.
    pub fn read<T: Copy>(&self, source: &[T], first: usize, target: &mut [T]) {
        // A short row that repeats, such as a value for each channel, is read once and then doubled.
        let [.., Axis { stride: 0, len: repeats }, Axis { len: period, .. }] = self.axes[..] else {
            return self.read_runs(source, first, target);
        };
        if period == 0 || target.len() < 4 * period || repeats < 4 {
            return self.read_runs(source, first, target);
        }
        let mut start = 0;
        while start < target.len() {
            let len = (repeats * period - (first + start) % (repeats * period)).min(target.len() - start);
            let stretch = &mut target[start..][..len];
            let mut done = period.min(len);
            self.read_runs(source, first + start, &mut stretch[..done]);
            while done < len {
                let count = done.min(len - done);
                stretch.copy_within(..count, done);
                done += count;
            }
            start += len;
        }
    }

    fn read_runs<T: Copy>(&self, source: &[T], first: usize, target: &mut [T]) {
        self.for_each_run(first, target.len(), |index, offset, run| {
            let target = &mut target[index..][..run.len];
            match run.stride {
                0 => target.fill(source[offset]),
                1 => copy_run(&source[offset..][..run.len], target),
                stride => {
                    for (i, target) in target.iter_mut().enumerate() {
                        *target = source[offset.wrapping_add_signed(i as isize * stride)];
                    }
                }
            }
        });
    }
}

/// Copies between two equally long slices. The channels of one pixel are often not worth a call.
#[inline(always)]
pub fn copy_run<T: Copy>(source: &[T], target: &mut [T]) {
    /// For from `N` to `2 * N` elements.
    #[inline(always)]
    fn from_both_ends<T: Copy, const N: usize>(source: &[T], target: &mut [T]) {
        let last = source.len() - N;
        target[..N].copy_from_slice(&source[..N]);
        target[last..][..N].copy_from_slice(&source[last..][..N]);
    }
    match source.len() {
        1 => target[0] = source[0],
        2..4 => from_both_ends::<T, 2>(source, target),
        4..8 => from_both_ends::<T, 4>(source, target),
        8..=16 => from_both_ends::<T, 8>(source, target),
        17..=32 if size_of::<T>() <= 4 => from_both_ends::<T, 16>(source, target),
        _ => target.copy_from_slice(source),
    }
}

/// Copies a window of `source` to all of `target`.
pub fn gather<T: Element>(source: &[T], window: &Window, target: &mut [T]) {
    assert_eq!(window.shape().size(), target.len());
    if target.is_empty() {
        return;
    }
    let window = window.simplified();
    let last = window.axes.len() - 1;
    match (window.axes[..last].iter().position(|axis| axis.stride == 1), window.axes[last]) {
        (Some(dense), Axis { len: 2, .. }) if dense + 1 == last => interleave::<T, 2>(source, &window, target),
        (Some(dense), Axis { len: 3, .. }) if dense + 1 == last => interleave::<T, 3>(source, &window, target),
        (Some(dense), Axis { len: 4, .. }) if dense + 1 == last => interleave::<T, 4>(source, &window, target),
        (Some(dense), Axis { stride: 2.., .. }) => gather_transposed(source, &window, dense, target),
        _ => parallel::for_rows(target, 1, 1, |first, target| window.read(source, first, target)),
    }
}

/// Puts the colours of images side by side, where they are too few for the blocks of a transpose.
fn interleave<T: Element, const COLOURS: usize>(source: &[T], window: &Window, target: &mut [T]) {
    let mut pixels = window.clone();
    let colours = pixels.axes.pop().map_or(0, |axis| axis.stride);
    parallel::for_rows(target.as_chunks_mut::<COLOURS>().0, 1, COLOURS, |first, target| {
        pixels.for_each_run(first, target.len(), |index, offset, run| {
            let plane = |colour: usize| &source[offset.wrapping_add_signed(colour as isize * colours)..][..run.len];
            vectorized!(T, |_| {
                // If they were captured, a store to the target might change them, and the loop would not vectorise.
                let planes: [&[T]; COLOURS] = std::array::from_fn(plane);
                for (i, pixel) in target[index..][..run.len].iter_mut().enumerate() {
                    // SAFETY: each plane is as long as the run. A check would keep the loop from vectorising too.
                    *pixel = planes.map(|plane| unsafe { *plane.get_unchecked(i) });
                }
            });
        });
    });
}

/// Gathers in blocks that span both the source's `dense` axis and the target's.
fn gather_transposed<T: Element>(source: &[T], window: &Window, dense: usize, target: &mut [T]) {
    const TILE: usize = 64;
    let last = window.axes.len() - 1;
    let (rows, columns) = (window.axes[last], window.axes[dense].len);
    // A thin matrix is cut into longer pieces.
    let tile_rows = TILE * (TILE / columns).max(1);
    let tile_columns = TILE * (TILE / rows.len).max(1);
    let corners = |whole: Window| {
        whole.slice(dense, 0, columns.div_ceil(tile_columns), tile_columns as isize).slice(
            last,
            0,
            rows.len.div_ceil(tile_rows),
            tile_rows as isize,
        )
    };
    let whole_target = Window::whole(&window.shape());
    let target_stride = whole_target.axes[dense].stride as usize;
    let (from, to) = (corners(window.clone()), corners(whole_target));
    let target = Disjoint::new(target);
    parallel::for_each(parallel::ranges(to.shape().size(), TILE * TILE), |tiles| {
        for tile in tiles {
            let corner = to.locate(tile);
            let (row, column) = (corner % rows.len, corner / target_stride % columns);
            let size = (tile_rows.min(rows.len - row), tile_columns.min(columns - column));
            let target_row = |column| target.at(corner + column * target_stride);
            // SAFETY: the tiles partition the target.
            unsafe { transpose(&source[from.locate(tile)..], rows.stride as usize, size, target_row) };
        }
    });
}

/// Copies all of `source` to a window of `target`.
pub fn scatter<T: Element>(source: &[T], window: &Window, target: &mut [T]) {
    assert_eq!(window.shape().size(), source.len());
    if source.is_empty() {
        return;
    }
    let window = window.simplified();
    let write = |window: &Window, source: &[T], target: &mut [T]| {
        window.for_each_run(0, source.len(), |index, offset, run| {
            let source = &source[index..][..run.len];
            if run.stride == 1 {
                copy_run(source, &mut target[offset..][..run.len]);
            } else {
                for (i, &value) in source.iter().enumerate() {
                    target[offset.wrapping_add_signed(i as isize * run.stride)] = value;
                }
            }
        });
    };
    // Threads can split the first axis if each of its steps stays clear of the next.
    let (outer, inner) = (window.axes[0], &window.axes[1..]);
    let reach: isize = inner.iter().map(|axis| axis.stride * (axis.len as isize - 1)).sum();
    if window.axes.iter().any(|axis| axis.stride <= 0) || reach >= outer.stride {
        return write(&window, source, target);
    }
    let per_step = source.len() / outer.len;
    let steps = parallel::units_per_task(outer.len, per_step);
    let parts = source.chunks(steps * per_step).zip(target[window.offset..].chunks_mut(steps * outer.stride as usize));
    let part_window = Window { offset: 0, axes: window.axes.clone() };
    parallel::for_each(parts, |(source, target)| write(&part_window, source, target));
}

/// [`gather`] for tensors of any one type.
pub fn gather_tensor(source: Tensor, window: &Window, target: &mut TensorMut) {
    with_bits!(source.dtype, T => gather::<T>(source.bits(), window, target.bits()));
}

/// [`scatter`] for tensors of any one type.
pub fn scatter_tensor(source: Tensor, window: &Window, target: &mut TensorMut) {
    with_bits!(source.dtype, T => scatter::<T>(source.bits(), window, target.bits()));
}

/// Copies every element, converting it to the target's type.
pub fn copy(source: Tensor, target: &mut TensorMut) {
    let (from, to) = (source.dtype, target.dtype);
    parallel::for_rows(target.bytes, to.size(), 1, |first, target| {
        let source = &source.bytes[first * from.size()..][..target.len() / to.size() * from.size()];
        mxide_tensor::convert(from, source, to, target);
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(200))]
        #[test]
        fn gather_and_scatter_follow_the_window(
            dims in (1..70usize, 1..5usize, 1..140usize),
            order in Just(vec![0, 1, 2]).prop_shuffle(),
            axis in 0..3usize,
            step in prop::sample::select(vec![1isize, 1, 2, -1]),
        ) {
            let shape = Shape::from([dims.0, dims.1, dims.2]);
            let source: Vec<f32> = (0..shape.size()).map(|index| index as f32).collect();
            let start = if step < 0 { shape[axis] - 1 } else { 0 };
            let len = shape[axis].div_ceil(step.unsigned_abs());
            let window = Window::whole(&shape).slice(axis, start, len, step).permute(&order);
            let mut gathered = vec![-1.0; window.shape().size()];
            gather(&source, &window, &mut gathered);
            assert!(gathered.iter().enumerate().all(|(index, &value)| value == window.locate(index) as f32));
            let mut restored = vec![-1.0; source.len()];
            scatter(&gathered, &window, &mut restored);
            assert_eq!(restored.iter().zip(&source).filter(|(a, b)| a == b).count(), gathered.len());
        }
    }
}
