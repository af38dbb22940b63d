//! The method along the width alone, for one-dimensional filters. It halves the multiplications of three taps.

use std::ops::Range;

use mxide_tensor::{Result, fallible};

use super::balance::{Division, is_balanced, pixel_energies};
use super::{FilterFacts, Images, Planes, is_allowed, points, share};
use crate::convolution::Convolution;
use crate::convolution::algorithm::{ConvAlgorithm, ConvIo, Cost};
use crate::convolution::direct::{Direct, PackedFilters};
use crate::epilogue::{Block, Output};
use crate::gemm::{Packed, PanelLayout, SmallProduct};
use crate::parallel;
use crate::sliding::{Slide, Sliding};
use crate::vector::{Vector, VectorKernel, dispatch, unrolled};

/// The most tiles that share a transform of the filters, and the most channels whose filters are transformed at once.
const TILES: usize = 96;
const DEPTH: usize = 128;
/// The outputs that go through the epilogue together.
const PIXELS: usize = 16;

pub struct Winograd1d;

/// Rows of pixels, each of which is cut into tiles.
#[derive(Clone, Copy)]
struct Lines {
    width: Slide,
    across: usize,
    count: usize,
}

impl Lines {
    fn of(conv: &Convolution) -> Option<Self> {
        let [depth, height, width] = conv.sliding.axes;
        let is_one_dimensional = Sliding::new(1, &[depth, height]).is_pointwise() && conv.groups == 1;
        let fits = is_one_dimensional && matches!(width.kernel, 3 | 5) && width.stride == 1 && is_allowed(conv);
        let across = fits.then(|| width.tile_count())?;
        Some(Self { width, across, count: conv.sliding.output_rows() * across })
    }

    /// The index of each pixel that a tile reads (6) or writes (4), if there is one.
    #[inline(always)]
    fn pixels<const N: usize>(&self, tile: usize) -> [Option<usize>; N] {
        let len = if N == 6 { self.width.input } else { self.width.output };
        let first = tile / self.across * len;
        self.width.tile_places::<N>(tile % self.across).map(|place| (place < len).then(|| first + place))
    }

    fn divide(&self, input: &[f32], channels: usize, facts: &FilterFacts) -> Result<Division> {
        let energies = pixel_energies(input, channels, facts.exact_bits())?;
        let energies = &energies[..];
        let mut are_even = fallible::filled(false, self.count)?;
        parallel::for_each_row(&mut are_even, 1, 32, |tile, is_even| {
            let energies = self.pixels::<6>(tile).map(|pixel| pixel.map_or(0.0, |pixel| energies[pixel]));
            let whole = energies.iter().sum();
            let windows = energies.windows(self.width.kernel).zip(self.pixels::<4>(tile));
            is_even[0] = windows.filter(|pair| pair.1.is_some()).all(|(own, _)| is_balanced(whole, own.iter().sum()));
        });
        Division::new(are_even, |tile| self.pixels::<4>(tile).into_iter().flatten())
    }
}

impl ConvAlgorithm<f32> for Winograd1d {
    type Weights = PackedFilters<f32, 1>;

    fn cost(conv: &Convolution) -> Option<Cost> {
        let tiles = Lines::of(conv)?.count as f64;
        let lanes = PanelLayout::of::<f32>().lanes;
        let [input_vectors, output_vectors] = [conv.inputs, conv.outputs].map(|count| count.div_ceil(lanes) as f64);
        let per_product = if output_vectors < 2.0 { 0.8 } else { 0.56 };
        // Transforming a filter takes about as long as using it on three tiles.
        let products = (tiles + 3.0) * (6 * conv.inputs) as f64 * output_vectors * per_product;
        let transforms = tiles * (24.0 * input_vectors + 28.0 * output_vectors + 160.0);
        let check = conv.sliding.input_len(1) as f64 * (3.0 * input_vectors + 8.0);
        Some(products + transforms + check)
    }

    /// Computes directly where the data or the filters call for that.
    fn run(filters: &Self::Weights, io: &ConvIo<f32>) -> Result<()> {
        let conv = io.conv();
        let lines = Lines::of(conv).expect("the algorithm has a cost");
        let facts = filters.facts.get_or_init(|| FilterFacts::of(conv, &filters.groups));
        if facts.is_any_selective {
            return Direct::<1>::run(filters, io);
        }
        let Division { even_tiles, direct_pixels } = lines.divide(io.input(), conv.inputs, facts)?;
        let input = &Images::new(io.input(), conv.inputs);
        let blocks = even_tiles.len().div_ceil(TILES).next_multiple_of(parallel::available_threads());
        let blocks = blocks.min(even_tiles.len());
        parallel::try_for_each(0..blocks, |block| {
            let tiles = &even_tiles[share(&(0..even_tiles.len()), block, blocks)];
            dispatch(Task { lines, tiles, input, filters: &filters.groups[0], output: io.output() })
        })?;
        filters.run_pixels(io, &direct_pixels)
    }
}

struct Task<'a> {
    lines: Lines,
    /// In ascending order.
    tiles: &'a [usize],
    input: &'a Images<'a, f32>,
    filters: &'a Packed<f32>,
    output: &'a Output<'a, f32>,
}

impl VectorKernel<f32> for Task<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<V: Vector<f32>>(self) -> Result<()> {
        match self.lines.width.kernel {
            3 => self.run_with::<V, 3, 4>(),
            _ => self.run_with::<V, 5, 2>(),
        }
    }
}

impl Task<'_> {
    /// For tiles of `N` outputs.
    #[inline(always)]
    fn run_with<V: Vector<f32>, const TAPS: usize, const N: usize>(&self) -> Result<()> {
        let (rows, channels, outputs) = (self.tiles.len(), self.filters.depth() / TAPS, self.filters.columns());
        let width = V::LANES * V::PER_ROW;
        let mut inputs = Planes::new(6, rows, (channels.div_ceil(16) | 1) * 16)?;
        let mut sums = Planes::new(6, rows, width)?;
        let mut transformed = Planes::<f32>::new(6, DEPTH.min(channels), width)?;
        // SAFETY: `io` has checked the images' lengths, the planes were made for these tiles, and no other task has them.
        unsafe {
            self.transform_inputs::<V>(channels, &mut inputs);
            for first in (0..outputs).step_by(width) {
                let columns = first..outputs.min(first + width);
                sums.width = columns.len().next_multiple_of(V::LANES);
                for depth in (0..channels).step_by(DEPTH).map(|start| start..channels.min(start + DEPTH)) {
                    let (filters, target) = (self.filters.panel(first).as_ptr(), transformed.at(0));
                    for at in (0..depth.len() * sums.width).step_by(V::LANES) {
                        let taps = filters.add(depth.start * sums.width + at);
                        let line = points::of_taps::<f32, V, TAPS>(taps, channels * sums.width);
                        for point in 0..6 {
                            line[point].store(target.add(point * transformed.plane + at));
                        }
                    }
                    for point in 0..6 {
                        let left = (inputs.at(point).add(depth.start).cast_const(), (inputs.width, 1));
                        let size = [rows, depth.len(), sums.width / V::LANES];
                        let mut product = SmallProduct::new(left, transformed.at(point), sums.at(point), size);
                        product.accumulate = depth.start > 0;
                        product.multiply();
                    }
                }
                self.finish::<V, N>(&mut sums, columns);
            }
        }
        Ok(())
    }

    /// # Safety
    /// The images have the tiles, and `target` has a row of whole vectors for each.
    #[inline(always)]
    unsafe fn transform_inputs<V: Vector<f32>>(&self, channels: usize, target: &mut Planes<f32>) {
        for (index, &tile) in self.tiles.iter().enumerate() {
            let (sources, row) =
                (self.lines.pixels::<6>(tile).map(|pixel| self.input.address(pixel)), target.row(index));
            for channel in (0..channels).step_by(V::LANES) {
                let mut line = [V::splat(0.0); 6];
                // SAFETY: each source is a pixel of the images or of zeros.
                unsafe {
                    for x in 0..6 {
                        line[x] = V::load_first(sources[x].add(channel), V::LANES.min(channels - channel));
                    }
                    let line = points::of_inputs(line);
                    for point in 0..6 {
                        line[point].store(row.add(point * target.plane + channel));
                    }
                }
            }
        }
    }

    /// # Safety
    /// The sums are those of these columns, and nothing else uses these tiles of them.
    #[inline(always)]
    unsafe fn finish<V: Vector<f32>, const N: usize>(&self, sums: &mut Planes<f32>, columns: Range<usize>) {
        let (start, group) = (sums.at(0), PIXELS / N);
        for (first, tiles) in (0..).step_by(group).zip(self.tiles.chunks(group)) {
            let first_pixel = self.lines.pixels::<4>(tiles[0])[0].expect("every tile has its first output");
            let mut rows = [first_pixel * self.output.columns(); PIXELS];
            for (rows, &tile) in rows.chunks_mut(N).zip(tiles) {
                for (row, pixel) in rows.iter_mut().zip(self.lines.pixels::<4>(tile)) {
                    *row = pixel.unwrap_or(first_pixel) * self.output.columns();
                }
            }
            for column in columns.clone().step_by(V::LANES) {
                let mut results = [[V::splat(0.0)]; PIXELS];
                // SAFETY: each plane has a row of whole vectors for each tile, and the block has their pixels.
                unsafe {
                    unrolled!(tile in 0..PIXELS / N => {
                        let own = start.add((first + tile.min(tiles.len() - 1)) * sums.width + column - columns.start);
                        let mut line = [V::splat(0.0); 6];
                        for point in 0..6 {
                            line[point] = V::load(own.add(point * sums.plane));
                        }
                        let line: [V; N] = points::to_outputs(line);
                        for x in 0..N {
                            results[tile * N + x][0] = line[x];
                        }
                    });
                    self.output.store(results, &Block { rows, column, last_lanes: V::LANES.min(columns.end - column) });
                }
            }
        }
    }
}
