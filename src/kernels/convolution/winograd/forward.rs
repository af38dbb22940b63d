//! The outputs, a block of tiles and a panel of filters at a time.

use std::ops::Range;

use mxide_tensor::{Float, Result};

use super::points::{self, both_axes};
use super::{FilterFacts, Filters, Images, POINTS, Places, Planes, Tiling, Winograd, few_tiles, share};
use crate::convolution::Convolution;
use crate::convolution::algorithm::{ConvAlgorithm, ConvIo, Cost};
use crate::convolution::direct::{Direct, PackedFilters};
use crate::epilogue::{Block, Output};
use crate::gemm::{Packed, PanelLayout, SmallProduct};
use crate::parallel;
use crate::vector::{Vector, VectorKernel, dispatch};

/// The most tiles that share a transform of the filters.
const TILES: usize = 54;
/// The most input channels whose filters are transformed at once.
const DEPTH: usize = 128;
/// The elements of the input and the output that stay in a cache.
const CACHED: usize = 2 << 20;

impl ConvAlgorithm<f32> for Winograd {
    type Weights = PackedFilters<f32, 1>;

    fn cost(conv: &Convolution) -> Option<Cost> {
        let tiling = Tiling::of(conv)?;
        // Each tile's outputs are scattered over several rows of the image.
        let rows = conv.sliding.axes[1].tile_outputs() as f64;
        let arithmetic = tiling.cost(32.0 * rows) + 50.0 * rows * (conv.groups * tiling.count()) as f64;
        // The transforms wait for images that have left the cache, where a direct product would have work to do meanwhile.
        let elements = conv.sliding.input_len(conv.inputs).saturating_add(conv.sliding.output_len(conv.outputs));
        Some(arithmetic + if elements > CACHED { 0.7 * elements as f64 } else { 0.0 })
    }

    /// Computes directly where the data or the filters call for that.
    fn run(filters: &Self::Weights, io: &ConvIo<f32>) -> Result<()> {
        let tiling = Tiling::of(io.conv()).expect("the algorithm has a cost");
        let facts = filters.facts.get_or_init(|| FilterFacts::of(io.conv(), &filters.groups));
        if facts.is_any_selective {
            return Direct::<1>::run(filters, io);
        }
        let division = tiling.divide(io.input(), facts)?;
        let input = Images::new(io.input(), io.conv().inputs);
        for (group, filters) in filters.groups.iter().enumerate() {
            Job { tiling, input: &input, group, filters, output: io.output() }.run(&division.even_tiles)?;
        }
        filters.run_pixels(io, &division.direct_pixels)
    }
}

/// One group.
struct Job<'a, T> {
    tiling: Tiling,
    input: &'a Images<'a, T>,
    group: usize,
    filters: &'a Packed<T>,
    output: &'a Output<'a, T>,
}

impl Job<'_, f32> {
    /// `tiles` are in ascending order.
    fn run(&self, tiles: &[usize]) -> Result<()> {
        // Few tiles are shared among the threads by their filters, so that each weight is still transformed once.
        let threads = parallel::available_threads();
        let panels = self.filters.columns().div_ceil(PanelLayout::of::<f32>().width);
        let blocks = tiles.len().div_ceil(TILES);
        let parts = if blocks.is_multiple_of(threads) || blocks >= 4 * threads { 1 } else { panels.min(threads) };
        let blocks = blocks.next_multiple_of(threads.div_ceil(parts)).min(tiles.len());
        parallel::try_for_each(0..blocks * parts, |task| {
            let tiles = &tiles[share(&(0..tiles.len()), task / parts, blocks)];
            dispatch(Task { job: self, tiles, panels: share(&(0..panels), task % parts, parts) })
        })
    }
}

struct Task<'a, T> {
    job: &'a Job<'a, T>,
    tiles: &'a [usize],
    panels: Range<usize>,
}

impl<T: Float> VectorKernel<T> for Task<'_, T> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<V: Vector<T>>(self) -> Result<()> {
        let job = self.job;
        let width = V::LANES * V::PER_ROW;
        let (channels, outputs) = job.tiling.conv.group_size();
        let own_channels = job.group * channels..(job.group + 1) * channels;
        let (side, depth_taps) = (job.tiling.side(), job.tiling.depth_taps());
        let group = few_tiles::GROUP;
        let are_few = const { few_tiles::has_registers::<T, V>() }
            && self.tiles.len() <= few_tiles::most()
            && (side, depth_taps) == (3, 1);
        let rows = self.tiles.len().next_multiple_of(if are_few { group } else { 1 });
        let tap_width = channels.next_multiple_of(16);
        let mut inputs = Planes::new(POINTS, rows, ((depth_taps * tap_width / 16) | 1) * 16)?;
        let mut sums = Planes::new(POINTS, rows, width.min(outputs.next_multiple_of(V::LANES)))?;
        let mut transformed = Planes::new(if are_few { 0 } else { 6 }, DEPTH.min(channels), sums.width)?;
        if rows > self.tiles.len() {
            inputs.memory.fill(T::ZERO);
        }
        let step = if are_few { group } else { rows };
        let (memory, row_len) = (inputs.at(0), POINTS * inputs.width);
        let group_at = |row: usize| few_tiles::places::<T, V>(memory.wrapping_add(row * row_len), channels);
        // SAFETY: `io` has checked the images' lengths, the planes were made for these tiles, and no other task has these
        // tiles of these panels.
        unsafe {
            for (row, tiles) in (0..rows).step_by(step).zip(self.tiles.chunks(step)) {
                for tap in 0..depth_taps {
                    let places = if are_few { group_at(row) } else { inputs.places::<V>() };
                    let places = Places { start: places.start.add(tap * tap_width), ..places };
                    job.tiling.transform_inputs::<T, V>(
                        job.input,
                        tiles.iter().copied(),
                        (tap, own_channels.clone()),
                        &places,
                    );
                }
            }
            for first in self.panels.clone().map(|panel| panel * width) {
                let columns = first..outputs.min(first + width);
                sums.width = columns.len().next_multiple_of(V::LANES);
                let tap_stride = channels * sums.width;
                for tap in 0..depth_taps {
                    for depth in (0..channels).step_by(DEPTH).map(|start| start..channels.min(start + DEPTH)) {
                        let len = depth.len() * sums.width;
                        let filters = Filters {
                            start: job
                                .filters
                                .panel(first)
                                .as_ptr()
                                .add(side * side * tap * tap_stride + depth.start * sums.width),
                            side,
                            tap_stride,
                            upcoming: if depth.end < channels { len } else { len + (side * side - 1) * tap_stride },
                        };
                        if are_few {
                            for row in (0..rows).step_by(group) {
                                few_tiles::multiply(&group_at(row), &filters, &depth, (&mut sums, row));
                            }
                        } else {
                            let depth = tap * tap_width + depth.start..tap * tap_width + depth.end;
                            multiply::<T, V>(&mut inputs, rows, (&filters, &mut transformed), depth, &mut sums);
                        }
                    }
                }
                match side {
                    3 => self.finish::<V, 4, 16>(&mut sums, columns),
                    _ => self.finish::<V, 2, 4>(&mut sums, columns),
                }
            }
        }
        Ok(())
    }
}

/// Adds some channels' products to the sums, or starts those if the channels start at 0.
///
/// # Safety
/// The filters and the inputs have these channels, and `transformed` has room for six points of them.
#[inline(always)]
unsafe fn multiply<T: Float, V: Vector<T>>(
    inputs: &mut Planes<T>,
    rows: usize,
    (filters, transformed): (&Filters<T>, &mut Planes<T>),
    channels: Range<usize>,
    sums: &mut Planes<T>,
) {
    #[inline(always)]
    unsafe fn transform<T: Float, V: Vector<T>, const ROW: usize>(
        filters: &Filters<T>,
        len: usize,
        target: &mut Planes<T>,
    ) {
        let (first, plane) = (target.at(0), target.plane);
        for at in (0..len).step_by(V::LANES) {
            // SAFETY: `len` is a whole number of vectors of each tap, and of each plane.
            unsafe {
                let line = match filters.side {
                    3 => points::row_of_filter::<T, V, 3, ROW>(filters.start.add(at), filters.tap_stride),
                    _ => points::row_of_filter::<T, V, 5, ROW>(filters.start.add(at), filters.tap_stride),
                };
                for x in 0..6 {
                    line[x].store(first.add(x * plane + at));
                }
            }
        }
    }
    let len = channels.len() * sums.width;
    for point in 0..POINTS {
        // SAFETY: the inputs and the sums have `rows` rows at each point, and its filters have just been transformed.
        unsafe {
            match point {
                0 => transform::<T, V, 0>(filters, len, transformed),
                6 => transform::<T, V, 1>(filters, len, transformed),
                12 => transform::<T, V, 2>(filters, len, transformed),
                18 => transform::<T, V, 3>(filters, len, transformed),
                24 => transform::<T, V, 4>(filters, len, transformed),
                30 => transform::<T, V, 5>(filters, len, transformed),
                _ => {}
            }
            let left = (inputs.at(point).add(channels.start).cast_const(), (inputs.width, 1));
            let size = [rows, channels.len(), sums.width / V::LANES];
            let mut product = SmallProduct::new(left, transformed.at(point % 6), sums.at(point), size);
            product.accumulate = channels.start > 0;
            // Each product fetches a quarter of one of the first nine taps of the next filters.
            let next =
                filters.start.wrapping_add(filters.upcoming + point / 4 * filters.tap_stride + point % 4 * len / 4);
            product.upcoming = (next.cast(), len / 4 * size_of::<T>());
            product.multiply();
        }
    }
}

impl<T: Float> Task<'_, T> {
    /// Turns the sums into some of its group's columns of the output, for tiles of `N × N = PIXELS` outputs.
    ///
    /// # Safety
    /// The sums are those of these columns, and nothing else uses these tiles of them.
    #[inline(always)]
    unsafe fn finish<V: Vector<T>, const N: usize, const PIXELS: usize>(
        &self,
        sums: &mut Planes<T>,
        columns: Range<usize>,
    ) {
        let Job { tiling, output, group, .. } = self.job;
        let first_of_group = group * tiling.conv.group_size().1;
        for (index, &tile) in self.tiles.iter().enumerate() {
            let pixels = tiling.output_pixels(tile);
            let corner = pixels[0][0].expect("every tile has its first output");
            let mut rows = [0; PIXELS];
            for at in 0..PIXELS {
                rows[at] = pixels[at / N][at % N].unwrap_or(corner) * tiling.conv.outputs;
            }
            for column in columns.clone().step_by(V::LANES) {
                let mut results = [[V::splat(T::ZERO)]; PIXELS];
                let block =
                    Block { rows, column: first_of_group + column, last_lanes: V::LANES.min(columns.end - column) };
                // SAFETY: each plane has a row of whole vectors for this tile, and the block has its pixels.
                unsafe {
                    let first = sums.row(index).add(column - columns.start);
                    both_axes!(6 => N, points::to_outputs,
                        |y, x| V::load(first.add((y * 6 + x) * sums.plane)),
                        |y, x, sum| results[y * N + x][0] = sum);
                    output.store(results, &block);
                }
            }
        }
    }
}
