//! The gradient of the weights: at each point, a sum over the tiles.

use std::ops::Range;

use mxide_tensor::{Float, Result, Scratch};

use super::points::{self, both_axes};
use super::{Images, POINTS, Planes, Tiling, Winograd, share};
use crate::convolution::Convolution;
use crate::convolution::algorithm::Cost;
use crate::convolution::weight_gradient::{
    ByFilters, GradientIo, LEAST_PARTS, WeightGradientAlgorithm, transpose_groups,
};
use crate::gemm::{PanelLayout, SmallProduct};
use crate::parallel;
use crate::reduce::{Reduction, reduce_middle};
use crate::vector::{Disjoint, Vector, VectorKernel, dispatch};

/// The tiles and the input channels of a block, whose transforms and sums fit in the second-level cache.
const TILES: usize = 48;
const CHANNELS: usize = 64;

struct Job<'a, T> {
    tiling: Tiling,
    input: Images<'a, T>,
    gradient: Images<'a, T>,
}

impl WeightGradientAlgorithm<f32> for Winograd {
    fn cost(conv: &Convolution) -> Option<Cost> {
        let tiling = Tiling::of(conv)?;
        // Each block of the weights transforms its gradients again.
        let blocks = tiling.depth_taps() * conv.group_size().0.div_ceil(CHANNELS);
        // And each weight's 36 sums are stored, read again and transformed, however few the tiles.
        let (inputs, outputs) = conv.group_size();
        let pairs = conv.groups * tiling.depth_taps() * inputs * outputs;
        Some(tiling.cost(150.0 * blocks as f64 + 50.0) + 15.0 * pairs as f64)
    }

    fn run(io: &GradientIo<f32>, weight_gradient: &mut [f32]) -> Result<()> {
        let conv = io.conv;
        let tiling = Tiling::of(conv).expect("the algorithm has a cost");
        if !tiling.suits_weight_gradient(io.input, io.output_gradient)? {
            return ByFilters::run(io, weight_gradient);
        }
        let job = Job {
            tiling,
            input: Images::new(io.input, conv.inputs),
            gradient: Images::new(io.output_gradient, conv.outputs),
        };
        let (inputs, outputs) = conv.group_size();
        let width = PanelLayout::of::<f32>().width;
        let mut blocks = Vec::new();
        for (group, depth_tap) in
            (0..conv.groups).flat_map(|group| (0..tiling.depth_taps()).map(move |tap| (group, tap)))
        {
            for channel in (0..inputs).step_by(CHANNELS) {
                blocks.extend((0..outputs).step_by(width).map(|column| WeightBlock {
                    group,
                    depth_tap,
                    channels: channel..inputs.min(channel + CHANNELS),
                    columns: column..outputs.min(column + width),
                }));
            }
        }
        // A narrow layer is also split by its tiles.
        let parts =
            LEAST_PARTS.max(parallel::thread_count()).div_ceil(blocks.len()).min(tiling.count().div_ceil(TILES));
        let len = weight_gradient.len();
        let mut partial = Scratch::new(parts * len)?;
        let targets = Disjoint::new(&mut partial);
        parallel::try_for_each(0..parts * blocks.len(), |task| {
            let part = task / blocks.len();
            let tiles = share(&(0..tiling.count()), part, parts);
            dispatch(Task { job: &job, tiles, block: &blocks[task % blocks.len()], target: targets.at(part * len) })
        })?;
        if parts > 1 {
            let mut total = Scratch::new(len)?;
            reduce_middle(Reduction::Sum, &partial, parts, len, &mut total)?;
            partial = total;
        }
        transpose_groups(conv, &partial, weight_gradient);
        Ok(())
    }
}

/// Some of one group's weights.
struct WeightBlock {
    group: usize,
    depth_tap: usize,
    channels: Range<usize>,
    columns: Range<usize>,
}

struct Task<'a, T> {
    job: &'a Job<'a, T>,
    tiles: Range<usize>,
    block: &'a WeightBlock,
    /// All the weights, as `[group][input channel][tap][filter]`.
    target: *mut T,
}

impl<T: Float> VectorKernel<T> for Task<'_, T> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<V: Vector<T>>(self) -> Result<()> {
        match self.job.tiling.side() {
            3 => self.run_with::<V, 3, 4>(),
            _ => self.run_with::<V, 5, 2>(),
        }
    }
}

impl<T: Float> Task<'_, T> {
    /// For filters of `SIDE × SIDE` taps, and tiles of `N × N` outputs.
    #[inline(always)]
    fn run_with<V: Vector<T>, const SIDE: usize, const N: usize>(self) -> Result<()> {
        let Job { tiling, input, gradient } = self.job;
        let WeightBlock { group, depth_tap, ref channels, ref columns } = *self.block;
        let (group_inputs, group_outputs) = tiling.conv.group_size();
        let own_channels = group * group_inputs + channels.start..group * group_inputs + channels.end;
        let rows = channels.len();
        let vectors = columns.len().div_ceil(V::LANES);
        let blocks = self.tiles.len().div_ceil(TILES);
        let most_tiles = self.tiles.len().div_ceil(blocks);
        let mut inputs = Planes::new(POINTS, most_tiles, rows.next_multiple_of(16))?;
        let mut gradients = Planes::<T>::new(POINTS, most_tiles, vectors * V::LANES)?;
        let mut sums = Planes::<T>::new(POINTS, rows, vectors * V::LANES)?;
        // SAFETY: the plan has checked the images' lengths, the planes were made for this block, and no other task has
        // this block of `target`.
        unsafe {
            for tiles in (0..blocks).map(|block| share(&self.tiles, block, blocks)) {
                tiling.transform_inputs::<T, V>(
                    input,
                    tiles.clone(),
                    (depth_tap, own_channels.clone()),
                    &inputs.places::<V>(),
                );
                for (index, tile) in tiles.clone().enumerate() {
                    let sources = gradient.addresses(tiling.output_pixels(tile));
                    for column in columns.clone().step_by(V::LANES) {
                        let lanes = V::LANES.min(columns.end - column);
                        let first = gradients.row(index).add(column - columns.start);
                        both_axes!(N => 6, points::of_outputs,
                            |y, x| V::load_first(sources[y][x].add(group * group_outputs + column), lanes),
                            |y, x, value| value.store(first.add((y * 6 + x) * gradients.plane)));
                    }
                }
                for point in 0..POINTS {
                    let left = (inputs.at(point).cast_const(), (1, inputs.width));
                    let mut product =
                        SmallProduct::new(left, gradients.at(point), sums.at(point), [rows, tiles.len(), vectors]);
                    product.accumulate = tiles.start > self.tiles.start;
                    product.multiply();
                }
            }
            for (index, channel) in own_channels.enumerate() {
                let first_tap = (channel * tiling.depth_taps() + depth_tap) * SIDE * SIDE;
                for column in columns.clone().step_by(V::LANES) {
                    let lanes = V::LANES.min(columns.end - column);
                    let first = sums.row(index).add(column - columns.start);
                    let target = self.target.add(first_tap * group_outputs + column);
                    both_axes!(6 => SIDE, points::to_taps,
                        |y, x| V::load(first.add((y * 6 + x) * sums.plane)),
                        |y, x, value| value.store_first(target.add((y * SIDE + x) * group_outputs), lanes));
                }
            }
        }
        Ok(())
    }
}
