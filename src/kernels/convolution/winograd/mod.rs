//! 3 × 3 convolution with a quarter of the multiplications, on tiles of 4 × 4 outputs.
//!
//! Each of a tile's 36 points is a product of its own. Filters are transformed as they are needed, from the same packed
//! form that a direct convolution reads: kept, they would take four times the memory and the bandwidth.

#![allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]

mod balance;
mod few_tiles;
mod forward;
mod points;
mod weights;

use std::ops::Range;
use std::sync::LazyLock;

use mxide_tensor::{DType, Float, Result, Scratch};
use points::both_axes;

use super::Convolution;
use crate::vector::Vector;

const POINTS: usize = 36;
/// With fewer channels on either side, the transforms cost more than they save.
const LEAST_CHANNELS: usize = 24;

/// A convolution that is cut into tiles.
#[derive(Clone, Copy)]
pub struct Tiling {
    convolution: Convolution,
    /// Tiles down and across one image.
    down: usize,
    across: usize,
}

impl Tiling {
    /// `None` where a direct convolution is the faster, or the only one.
    pub fn of<T: Float>(convolution: &Convolution) -> Option<Self> {
        if const { !matches!(T::DTYPE, DType::F32) } {
            return None;
        }
        static IS_ALLOWED: LazyLock<bool> = LazyLock::new(|| std::env::var("MXIDE_WINOGRAD").as_deref() != Ok("0"));
        let [depth, height, width] = convolution.sliding.axes;
        let is_plain = [height, width].iter().all(|axis| (axis.kernel, axis.stride, axis.dilate) == (3, 1, 1));
        let is_flat = (depth.input, depth.output, depth.kernel) == (1, 1, 1);
        let tiling =
            Self { convolution: *convolution, down: height.output.div_ceil(4), across: width.output.div_ceil(4) };
        // Transforming a weight takes about as long as using it on three tiles.
        let pixels = convolution.sliding.batch * height.output * width.output;
        let pays = (tiling.count() + 3) * POINTS * 5 < pixels * 9 * 4;
        let is_wide = convolution.groups == 1 && convolution.inputs.min(convolution.outputs) >= LEAST_CHANNELS;
        (is_plain && is_flat && is_wide && pays && *IS_ALLOWED).then_some(tiling)
    }

    fn count(&self) -> usize {
        self.convolution.sliding.batch * self.down * self.across
    }

    /// The index of each of the `N × N` pixels that a tile reads (6) or writes (4), if it is inside its image.
    #[inline(always)]
    fn pixels<const N: usize>(&self, tile: usize) -> [[Option<usize>; N]; N] {
        let [_, height, width] = self.convolution.sliding.axes;
        let [(height, top), (width, left)] =
            [height, width].map(|axis| if N == 6 { (axis.input, axis.pad) } else { (axis.output, 0) });
        let (image, row, column) = (tile / self.across / self.down, tile / self.across % self.down, tile % self.across);
        std::array::from_fn(|y| {
            std::array::from_fn(|x| {
                let (y, x) = ((4 * row + y).wrapping_sub(top), (4 * column + x).wrapping_sub(left));
                (y < height && x < width).then(|| (image * height + y) * width + x)
            })
        })
    }

    /// Transforms some channels of the inputs of some tiles.
    ///
    /// # Safety
    /// The tiles and the channels exist, and `target` has room for them.
    #[inline(always)]
    unsafe fn transform_inputs<T: Float, V: Vector<T>>(
        &self,
        input: &Padded<T>,
        tiles: impl Iterator<Item = usize>,
        channels: Range<usize>,
        target: &Places<T>,
    ) {
        for (index, tile) in tiles.enumerate() {
            let sources = input.addresses(self.pixels::<6>(tile));
            for channel in channels.clone().step_by(V::LANES) {
                let (lanes, first) = (
                    V::LANES.min(channels.end - channel),
                    target
                        .start
                        .wrapping_add(index * target.tile + (channel - channels.start) / V::LANES * target.vector),
                );
                // SAFETY: the caller's.
                unsafe {
                    both_axes!(6 => 6, points::of_inputs,
                        |y, x| V::load_first(sources[y][x].add(channel), lanes),
                        |y, x, value| value.store_first(first.add(y * target.points[0] + x * target.points[1]), V::LANES));
                }
            }
        }
    }
}

/// Channels-last images, and a pixel of zeros for what lies outside them.
struct Padded<'a, T> {
    images: &'a [T],
    zeros: Vec<T>,
}

impl<'a, T: Float> Padded<'a, T> {
    fn new(images: &'a [T], pixels: usize, channels: usize) -> Self {
        Self { images: &images[..pixels * channels], zeros: vec![T::ZERO; channels] }
    }

    #[inline(always)]
    fn addresses<const N: usize>(&self, pixels: [[Option<usize>; N]; N]) -> [[*const T; N]; N] {
        let address = |pixel: usize| self.images.as_ptr().wrapping_add(pixel * self.zeros.len());
        pixels.map(|row| row.map(|pixel| pixel.map_or(self.zeros.as_ptr(), address)))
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
