//! Finds the data and the filters for which Winograd's method would not be right to rounding.
//!
//! The transforms mix all 36 pixels of a tile, so each output's rounding error follows the whole tile and not just its
//! own window. That is harmless while every window holds a fair share of the tile's energy, the sum of its squares.
//! Holes in masks, no-data values, NaN and infinity all break that, and those tiles are computed directly.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mxide_tensor::{Float, Result, Scratch, TryGrow};

use super::Tiling;
use crate::gemm::Panels;
use crate::{parallel, vectorized};

/// How many times a window's energy its tile may hold. Even data has 4, so errors are at most 16 times the usual.
const MOST_IMBALANCE: f64 = 1024.0;
/// The transforms of larger values might overflow.
const MOST_ENERGY: f64 = 1e60;
/// What judging one tile costs, in the units of [`parallel`].
const TILE_COST: usize = 256;

/// The work of one convolution, by method.
#[derive(Default)]
pub struct Division {
    pub even_tiles: Vec<usize>,
    /// The output pixels of all other tiles.
    pub direct_pixels: Vec<usize>,
}

/// The energies around one tile.
struct Balance {
    tile: f64,
    /// Of each output's window, row by row.
    windows: [[f64; 4]; 4],
    /// How many of those rows, and of the columns, are inside the image.
    rows: usize,
    columns: usize,
    first_output: usize,
}

impl Balance {
    fn is_even(&self) -> bool {
        let mut least = f64::INFINITY;
        for row in &self.windows[..self.rows] {
            for &window in &row[..self.columns] {
                least = if window < least { window } else { least };
            }
        }
        is_balanced(self.tile, least)
    }
}

impl Tiling {
    pub fn divide<T: Float>(&self, input: &[T]) -> Result<Division> {
        let energies = pixel_energies(input, self.convolution.inputs)?;
        let are_even = self.judge_tiles(&energies, Balance::is_even);

        let mut division = Division::default();
        for (tile, is_even) in are_even.into_iter().enumerate() {
            if is_even {
                division.even_tiles.try_push(tile)?;
            } else {
                division.direct_pixels.try_extend(self.pixels::<4>(tile).as_flattened().iter().flatten().copied())?;
            }
        }
        division.direct_pixels.sort_unstable();
        Ok(division)
    }

    /// Whether the weights' gradient is right to rounding. It sums over all tiles, so they are judged together.
    pub fn suits_weight_gradient<T: Float>(&self, input: &[T], output_gradient: &[T]) -> Result<bool> {
        let input_energies = pixel_energies(input, self.convolution.inputs)?;
        let gradient_energies = pixel_energies(output_gradient, self.convolution.outputs)?;
        let width = self.convolution.sliding.axes[2].output;
        // The squares of the products that a tile's transforms form, and of those that the gradient is made of.
        let products = self.judge_tiles(&input_energies, |balance| {
            let (mut formed, mut needed) = (0.0, 0.0);
            for (row, windows) in balance.windows[..balance.rows].iter().enumerate() {
                let gradients = &gradient_energies[balance.first_output + row * width..][..balance.columns];
                for (gradient, window) in gradients.iter().zip(windows) {
                    formed += gradient * balance.tile;
                    needed += gradient * window;
                }
            }
            [formed, needed]
        });
        let formed: f64 = products.iter().map(|products| products[0]).sum();
        let needed: f64 = products.iter().map(|products| products[1]).sum();
        Ok(is_balanced(formed, needed))
    }

    /// Whether some filter reads only a part of its window, as a causal one does. What it skips would leak in.
    pub fn has_selective_filter<T: Float>(&self, packed: &[T]) -> bool {
        let Panels { lanes, width } = Panels::of::<T>();
        let (channels, filters) = (self.convolution.inputs, self.convolution.outputs);
        let is_found = AtomicBool::new(false);
        parallel::for_each_unit((0..filters).step_by(width), channels * width, |first| {
            let filters = width.min(filters - first);
            let weights = &packed[first * 9 * channels..];
            let panel = Panel { weights, channels, filters, row_len: filters.next_multiple_of(lanes) };
            if panel.may_be_selective() && panel.is_selective() {
                is_found.store(true, Relaxed);
            }
        });
        is_found.into_inner()
    }

    fn judge_tiles<R: Clone + Default + Send>(&self, energies: &[f64], judge: impl Fn(&Balance) -> R + Sync) -> Vec<R> {
        let mut verdicts = vec![R::default(); self.count()];
        parallel::for_each_row(&mut verdicts, self.across, self.across * TILE_COST, |band, verdicts| {
            let (image, top) = (band / self.down, band % self.down * 4);
            for (column, verdict) in verdicts.iter_mut().enumerate() {
                *verdict = judge(&self.balance(image, top, 4 * column, energies));
            }
        });
        verdicts
    }

    /// Of the tile whose outputs start at this row and column.
    #[inline]
    fn balance(&self, image: usize, top: usize, left: usize, energies: &[f64]) -> Balance {
        let [_, height, width] = self.convolution.sliding.axes;
        // The sums of three neighbours in each of the six rows.
        let mut across = [[0.0; 4]; 6];
        for y in 0..6 {
            let row = (top + y).wrapping_sub(height.pad);
            if row >= height.input {
                continue;
            }
            let row = &energies[(image * height.input + row) * width.input..][..width.input];
            let mut pixels = [0.0; 6];
            for x in 0..6 {
                pixels[x] = row.get((left + x).wrapping_sub(width.pad)).copied().unwrap_or(0.0);
            }
            for x in 0..4 {
                across[y][x] = pixels[x] + pixels[x + 1] + pixels[x + 2];
            }
        }
        let mut windows = [[0.0; 4]; 4];
        for y in 0..4 {
            for x in 0..4 {
                windows[y][x] = across[y][x] + across[y + 1][x] + across[y + 2][x];
            }
        }
        Balance {
            // The four corners' windows cover the tile once.
            tile: windows[0][0] + windows[0][3] + windows[3][0] + windows[3][3],
            windows,
            rows: (height.output - top).min(4),
            columns: (width.output - left).min(4),
            first_output: (image * height.output + top) * width.output + left,
        }
    }
}

/// False for NaN.
fn is_balanced(mixed: f64, own: f64) -> bool {
    mixed <= MOST_IMBALANCE * own && mixed <= MOST_ENERGY
}

/// In f64, where the square of an f32 neither overflows nor vanishes.
fn pixel_energies<T: Float>(images: &[T], channels: usize) -> Result<Scratch<f64>> {
    let mut energies = Scratch::new(images.len() / channels)?;
    parallel::for_rows(&mut energies, 1, channels, |first, energies| {
        let pixels = images[first * channels..].chunks_exact(channels);
        vectorized!(T, |maths| for (energy, pixel) in energies.iter_mut().zip(pixels) {
            let (groups, rest) = pixel.as_chunks::<8>();
            let mut lanes = [0.0; 8];
            for group in groups {
                for lane in 0..8 {
                    lanes[lane] = maths.mul_add(group[lane].as_f64(), group[lane].as_f64(), lanes[lane]);
                }
            }
            let halves: [f64; 4] = std::array::from_fn(|lane| lanes[lane] + lanes[lane + 4]);
            let rest: f64 = rest.iter().map(|value| value.as_f64().powi(2)).sum();
            *energy = (halves[0] + halves[2]) + (halves[1] + halves[3]) + rest;
        });
    });
    Ok(energies)
}

/// Some packed filters: a row for each tap of each channel, with a weight for each filter.
struct Panel<'a, T> {
    weights: &'a [T],
    channels: usize,
    filters: usize,
    row_len: usize,
}

impl<T: Float> Panel<'_, T> {
    #[inline(always)]
    fn row(&self, tap: usize, channel: usize) -> &[T] {
        &self.weights[(tap * self.channels + channel) * self.row_len..][..self.filters]
    }

    /// Reads a ninth of the weights: an unread tap is 0 in the first channel, and an unread channel in the first tap.
    fn may_be_selective(&self) -> bool {
        vectorized!(T, |_| {
            let zeros = |row: &[T]| row.iter().map(|&weight| u32::from(weight == T::ZERO)).sum::<u32>();
            let mut count = 0;
            if self.filters == self.row_len {
                count += zeros(&self.weights[..self.channels * self.row_len]);
            } else {
                for channel in 0..self.channels {
                    count += zeros(self.row(0, channel));
                }
            }
            for tap in 1..9 {
                count += zeros(self.row(tap, 0));
            }
            count > 0
        })
    }

    fn is_selective(&self) -> bool {
        const ALL_TAPS: u32 = (1 << 9) - 1;
        // For each filter, a bit for each tap that it reads: in any channel, and in the present one.
        let mut taps = vec![0; self.filters];
        let mut taps_here = vec![0; self.filters];
        let mut skips_a_channel = vec![false; self.filters];
        vectorized!(T, |_| for channel in 0..self.channels {
            taps_here.fill(0);
            for tap in 0..9 {
                for (bits, &weight) in taps_here.iter_mut().zip(self.row(tap, channel)) {
                    *bits |= u32::from(weight != T::ZERO) << tap;
                }
            }
            for ((taps, skips), &here) in taps.iter_mut().zip(&mut skips_a_channel).zip(&taps_here) {
                *taps |= here;
                *skips |= here == 0;
            }
        });
        // A filter of nothing but zeros gives exact zeros either way.
        taps.iter().zip(skips_a_channel).any(|(&taps, skips)| taps != 0 && (taps != ALL_TAPS || skips))
    }
}
