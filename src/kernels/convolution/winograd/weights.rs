//! The gradient of the weights: at each point, a sum over the tiles.

use std::ops::Range;

use mxide_tensor::{Float, Result, Scratch};

use super::points::{self, both_axes};
use super::{POINTS, Padded, Planes, Tiling, share};
use crate::gemm::{Panels, SmallProduct};
use crate::parallel;
use crate::reduce::{Reduction, reduce_middle};
use crate::vector::{Disjoint, Vector, VectorKernel, dispatch_f32};

/// The tiles and the input channels of a block, whose transforms and sums fit in the second-level cache.
const TILES: usize = 48;
const CHANNELS: usize = 64;
/// Narrow layers are also split by their tiles, to make this many tasks, or one for each thread. Up to that many
/// threads, the result does not depend on their number.
const LEAST_TASKS: usize = 8;

struct Job<'a, T> {
    tiling: Tiling,
    input: Padded<'a, T>,
    gradient: Padded<'a, T>,
}

impl Tiling {
    /// Sets `transposed`, which is laid out as `(input channel, tap, output channel)`.
    pub fn backward_weights<T: Float>(self, input: &[T], output_gradient: &[T], transposed: &mut [T]) -> Result<()> {
        let (sliding, inputs, outputs) = (self.convolution.sliding, self.convolution.inputs, self.convolution.outputs);
        assert_eq!(transposed.len(), inputs * 9 * outputs);
        let input = Padded::new(input, sliding.batch * sliding.product(|axis| axis.input), inputs);
        let gradient = Padded::new(output_gradient, sliding.batch * sliding.product(|axis| axis.output), outputs);
        let (job, width, len) = (Job { tiling: self, input, gradient }, Panels::of::<T>().width, transposed.len());
        let (bands, panels) = (inputs.div_ceil(CHANNELS), outputs.div_ceil(width));
        let parts =
            LEAST_TASKS.max(parallel::thread_count()).div_ceil(bands * panels).min(self.count().div_ceil(TILES));
        let mut partial = (parts > 1).then(|| Scratch::new(parts * len)).transpose()?;
        let targets = Disjoint::new(partial.as_deref_mut().unwrap_or(transposed));
        parallel::try_for_each(0..parts * bands * panels, |task| {
            let (part, channel, column) =
                (task / panels / bands, task / panels % bands * CHANNELS, task % panels * width);
            dispatch_f32!(Task<'_> -> Result<()>, Task {
                job: &job,
                tiles: share(&(0..self.count()), part, parts),
                channels: channel..inputs.min(channel + CHANNELS),
                columns: column..outputs.min(column + width),
                target: targets.at(part * len),
            })
        })?;
        partial.map_or(Ok(()), |partial| reduce_middle(Reduction::Sum, &partial, parts, len, transposed))
    }
}

struct Task<'a, T> {
    job: &'a Job<'a, T>,
    tiles: Range<usize>,
    channels: Range<usize>,
    columns: Range<usize>,
    target: *mut T,
}

impl<T: Float> VectorKernel<T> for Task<'_, T> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<V: Vector<T>>(self) -> Result<()> {
        let (Job { tiling, input, gradient }, columns) = (self.job, &self.columns);
        let (rows, vectors, blocks) =
            (self.channels.len(), columns.len().div_ceil(V::LANES), self.tiles.len().div_ceil(TILES));
        let (most_tiles, width) = (self.tiles.len().div_ceil(blocks), vectors * V::LANES);
        let (mut inputs, mut gradients) =
            (Planes::new(POINTS, most_tiles, CHANNELS)?, Planes::<T>::new(POINTS, most_tiles, width)?);
        let mut sums = Planes::<T>::new(POINTS, rows, width)?;
        // SAFETY: `backward_weights` checked the lengths, and no other task has these channels and columns of `target`.
        unsafe {
            for tiles in (0..blocks).map(|block| share(&self.tiles, block, blocks)) {
                tiling.transform_inputs::<T, V>(input, tiles.clone(), self.channels.clone(), &inputs.places::<V>());
                for (index, tile) in tiles.clone().enumerate() {
                    let sources = gradient.addresses(tiling.pixels::<4>(tile));
                    for column in columns.clone().step_by(V::LANES) {
                        let (lanes, first) =
                            (V::LANES.min(columns.end - column), gradients.row(index).add(column - columns.start));
                        both_axes!(4 => 6, points::of_outputs,
                            |y, x| V::load_first(sources[y][x].add(column), lanes),
                            |y, x, value| value.store_first(first.add((y * 6 + x) * gradients.plane), V::LANES));
                    }
                }
                for point in 0..POINTS {
                    let left = (inputs.at(point).cast_const(), (1, CHANNELS));
                    let mut product =
                        SmallProduct::new(left, gradients.at(point), sums.at(point), [rows, tiles.len(), vectors]);
                    product.accumulate = tiles.start > self.tiles.start;
                    product.multiply();
                }
            }
            let outputs = tiling.convolution.outputs;
            for (index, channel) in self.channels.clone().enumerate() {
                for column in columns.clone().step_by(V::LANES) {
                    let (lanes, first) =
                        (V::LANES.min(columns.end - column), sums.row(index).add(column - columns.start));
                    let target = self.target.add(channel * 9 * outputs + column);
                    both_axes!(6 => 3, points::to_taps,
                        |y, x| V::load(first.add((y * 6 + x) * sums.plane)),
                        |y, x, value| value.store_first(target.add((y * 3 + x) * outputs), lanes));
                }
            }
        }
        Ok(())
    }
}
