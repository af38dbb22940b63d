//! 3 × 3 convolution with a quarter of the multiplications, on tiles of 4 × 4 outputs, and 5 × 5 with 36%, on 2 × 2.
//!
//! Each of a tile's 36 points is a product of its own. Filters are transformed as they are needed, from the same packed
//! form that a direct convolution reads: kept, they would take four times the memory and the bandwidth.

#![allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]

mod balance;
mod few_tiles;
mod forward;
mod lines;
mod points;
mod weights;

use std::ops::Range;
use std::sync::LazyLock;

pub use balance::FilterFacts;
pub use lines::Winograd1d;
use mxide_tensor::{Float, Result, Scratch};
use points::both_axes;

use super::Convolution;
use super::algorithm::Cost;
use crate::gemm::PanelLayout;
use crate::sliding::Slide;
use crate::vector::Vector;

const POINTS: usize = 36;

pub struct Winograd;

/// A convolution that is cut into tiles along its height and its width. A dilated one has interleaved tiles, whose
/// pixels are a dilation apart. The taps along the depth count as more input channels.
#[derive(Clone, Copy)]
struct Tiling {
    conv: Convolution,
    /// Tiles down and across one plane of the output.
    down: usize,
    across: usize,
}

impl Slide {
    /// The outputs whose windows lie within six inputs.
    #[inline(always)]
    fn tile_outputs(&self) -> usize {
        7 - self.kernel
    }

    fn tile_count(&self) -> usize {
        let extent = self.tile_outputs() * self.dilate;
        self.output / extent * self.dilate + (self.output % extent).min(self.dilate)
    }

    /// The places of a tile's outputs (4), or of its inputs (6). One that the image or the tile lacks is past the end.
    #[inline(always)]
    fn tile_places<const N: usize>(&self, tile: usize) -> [usize; N] {
        let (outputs, dilate) = (self.tile_outputs(), self.dilate);
        let first = if dilate == 1 { outputs * tile } else { tile / dilate * outputs * dilate + tile % dilate };
        let first = first.wrapping_sub(if N == 6 { self.pad } else { 0 });
        let mut places = [first; N];
        for index in 1..N {
            places[index] = if N == 6 || index < outputs { first.wrapping_add(index * dilate) } else { usize::MAX };
        }
        places
    }
}

fn is_allowed(conv: &Convolution) -> bool {
    static IS_ALLOWED: LazyLock<bool> = LazyLock::new(|| std::env::var("MXIDE_WINOGRAD").as_deref() != Ok("0"));
    let (inputs, outputs) = conv.group_size();
    // The check of the data needs several channels to tell rounded numbers from integers.
    inputs.min(outputs) >= 8 && *IS_ALLOWED
}

/// Where a tile is.
#[derive(Clone, Copy)]
struct TilePlace {
    /// Among the output's planes, of all images.
    plane: usize,
    row: usize,
    column: usize,
}

impl Tiling {
    fn of(conv: &Convolution) -> Option<Self> {
        let [_, height, width] = conv.sliding.axes;
        let fits = matches!((height.kernel, width.kernel), (3, 3) | (5, 5)) && (height.stride, width.stride) == (1, 1);
        (fits && is_allowed(conv)).then(|| Self { conv: *conv, down: height.tile_count(), across: width.tile_count() })
    }

    fn count(&self) -> usize {
        self.conv.sliding.batch * self.conv.sliding.axes[0].output * self.down * self.across
    }

    /// Of a filter.
    #[inline(always)]
    fn side(&self) -> usize {
        self.conv.sliding.axes[2].kernel
    }

    fn depth_taps(&self) -> usize {
        self.conv.sliding.axes[0].kernel
    }

    /// The multiplications, the transforms of the data, and the check of the data. `other_side` is what the output's
    /// side costs for each vector of a tile.
    fn cost(&self, other_side: Cost) -> Cost {
        let lanes = PanelLayout::of::<f32>().lanes;
        let (inputs, outputs) = self.conv.group_size();
        let [input_vectors, output_vectors] = [inputs, outputs].map(|channels| channels.div_ceil(lanes) as f64);
        let (tiles, taps) = (self.count() as f64, self.depth_taps() as f64);
        let per_product = if output_vectors < 2.0 { 0.9 } else { 0.56 };
        // Transforming three taps of a filter takes about as long as using it on one tile.
        let filter_transforms = self.side().pow(2) as f64 / 3.0;
        // A few tiles go in groups.
        let rows = if self.count() < 16 { self.count().next_multiple_of(4) as f64 } else { tiles };
        let products = (rows + filter_transforms) * (POINTS * inputs) as f64 * taps * output_vectors * per_product;
        let transforms = tiles * (taps * (input_vectors * 200.0 + 100.0) + output_vectors * other_side + 450.0);
        let check = self.conv.sliding.input_len(1) as f64 * (3.0 * input_vectors + 8.0);
        self.conv.groups as f64 * (products + transforms + check)
    }

    #[inline(always)]
    fn place(&self, tile: usize) -> TilePlace {
        TilePlace {
            plane: tile / self.across / self.down,
            row: tile / self.across % self.down,
            column: tile % self.across,
        }
    }

    /// The plane of the input that a tap along the depth reads for a plane of the output, unless that is padding.
    #[inline(always)]
    fn source_plane(&self, plane: usize, tap: usize) -> Option<usize> {
        let depth = self.conv.sliding.axes[0];
        if depth == Slide::UNIT {
            return Some(plane);
        }
        let own = (plane % depth.output * depth.stride + tap * depth.dilate).wrapping_sub(depth.pad);
        (own < depth.input).then(|| plane / depth.output * depth.input + own)
    }

    /// The index of each of the `N × N` pixels that a tile reads (6) or writes (4) in a plane, if it is inside that.
    #[inline(always)]
    fn pixels<const N: usize>(&self, plane: Option<usize>, place: TilePlace) -> [[Option<usize>; N]; N] {
        let [_, height, width] = self.conv.sliding.axes;
        let (rows, columns) = (height.tile_places::<N>(place.row), width.tile_places::<N>(place.column));
        let (height, width) = if N == 6 { (height.input, width.input) } else { (height.output, width.output) };
        let mut pixels = [[None; N]; N];
        let Some(plane) = plane else { return pixels };
        for y in 0..N {
            for x in 0..N {
                if rows[y] < height && columns[x] < width {
                    pixels[y][x] = Some((plane * height + rows[y]) * width + columns[x]);
                }
            }
        }
        pixels
    }

    #[inline(always)]
    fn output_pixels(&self, tile: usize) -> [[Option<usize>; 4]; 4] {
        let place = self.place(tile);
        self.pixels(Some(place.plane), place)
    }

    /// Transforms some channels of what one tap along the depth reads for some tiles.
    ///
    /// # Safety
    /// The tiles and the channels exist, and `target` has room for them.
    #[inline(always)]
    unsafe fn transform_inputs<T: Float, V: Vector<T>>(
        &self,
        input: &Images<T>,
        tiles: impl Iterator<Item = usize>,
        (tap, channels): (usize, Range<usize>),
        target: &Places<T>,
    ) {
        for (index, tile) in tiles.enumerate() {
            let place = self.place(tile);
            let sources = input.addresses(self.pixels::<6>(self.source_plane(place.plane, tap), place));
            for channel in channels.clone().step_by(V::LANES) {
                let lanes = V::LANES.min(channels.end - channel);
                let vector = (channel - channels.start) / V::LANES;
                let first = target.start.wrapping_add(index * target.tile + vector * target.vector);
                // SAFETY: each source is a pixel of the images or of zeros, and the caller vouches for the target.
                unsafe {
                    both_axes!(6 => 6, points::of_inputs,
                        |y, x| V::load_first(sources[y][x].add(channel), lanes),
                        |y, x, value| value.store(first.add(y * target.points[0] + x * target.points[1])));
                }
            }
        }
    }
}

/// NHWC images, and a pixel of zeros for what lies outside them.
struct Images<'a, T> {
    values: &'a [T],
    zeros: Vec<T>,
}

impl<'a, T: Float> Images<'a, T> {
    fn new(values: &'a [T], channels: usize) -> Self {
        Self { values, zeros: vec![T::ZERO; channels] }
    }

    #[inline(always)]
    fn address(&self, pixel: Option<usize>) -> *const T {
        pixel.map_or(self.zeros.as_ptr(), |pixel| self.values.as_ptr().wrapping_add(pixel * self.zeros.len()))
    }

    #[inline(always)]
    fn addresses<const N: usize>(&self, pixels: [[Option<usize>; N]; N]) -> [[*const T; N]; N] {
        let mut addresses = [[self.zeros.as_ptr(); N]; N];
        for y in 0..N {
            for x in 0..N {
                addresses[y][x] = self.address(pixels[y][x]);
            }
        }
        addresses
    }
}

/// Where transformed inputs go: the distances between tiles, vectors of channels, and rows and columns of points.
struct Places<T> {
    start: *mut T,
    tile: usize,
    vector: usize,
    points: [usize; 2],
}

/// Some input channels of a panel of packed filters.
struct Filters<T> {
    start: *const T,
    side: usize,
    tap_stride: usize,
    /// The distance to those that come next.
    upcoming: usize,
}

/// A matrix for each of some points.
struct Planes<T> {
    memory: Scratch<T>,
    /// The distances between rows and between matrices.
    width: usize,
    plane: usize,
}

impl<T: Float> Planes<T> {
    fn new(count: usize, rows: usize, width: usize) -> Result<Self> {
        // An odd number of cache lines apart, the matrices do not compete for the same sets of the cache.
        let plane = ((rows * width).div_ceil(16) | 1) * 16;
        Ok(Self { memory: Scratch::new(count * plane)?, width, plane })
    }

    fn places<V: Vector<T>>(&mut self) -> Places<T> {
        Places { start: self.at(0), tile: self.width, vector: V::LANES, points: [6 * self.plane, self.plane] }
    }

    /// In the first matrix.
    #[inline(always)]
    fn row(&mut self, row: usize) -> *mut T {
        self.memory.as_mut_ptr().wrapping_add(row * self.width)
    }

    #[inline(always)]
    fn at(&mut self, point: usize) -> *mut T {
        self.memory.as_mut_ptr().wrapping_add(point * self.plane)
    }
}

/// One of `count` nearly equal parts of a range.
fn share(whole: &Range<usize>, index: usize, count: usize) -> Range<usize> {
    whole.start + whole.len() * index / count..whole.start + whole.len() * (index + 1) / count
}
