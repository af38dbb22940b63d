//! Finds the data and the filters for which Winograd's method would not be right to rounding.
//!
//! The transforms mix all 36 pixels of a tile, so each output's rounding error follows the whole tile and not just its
//! own window. That is harmless while every window holds a fair share of the tile's energy, the sum of its squares.
//! Holes in masks, no-data values, NaN and infinity all break that, and those tiles are computed directly.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mxide_tensor::{Float, Result, Scratch};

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
}

impl Tiling {
    pub fn divide<T: Float>(&self, input: &[T]) -> Result<Division> {
        let energies = pixel_energies(input, self.convolution.inputs)?;
        let mut are_even = vec![false; self.count()];
        parallel::for_each_row(&mut are_even, 1, TILE_COST, |tile, is_even| is_even[0] = self.is_even(tile, &energies));

        let mut division = Division::default();
        for (tile, is_even) in are_even.into_iter().enumerate() {
            if is_even {
                division.even_tiles.push(tile);
            } else {
                division.direct_pixels.extend(self.pixels::<4>(tile).as_flattened().iter().flatten());
            }
        }
        Ok(division)
    }

    /// Whether the weights' gradient is right to rounding. It sums over all tiles, so they are judged together.
    pub fn suits_weight_gradient<T: Float>(&self, input: &[T], output_gradient: &[T]) -> Result<bool> {
        let input_energies = pixel_energies(input, self.convolution.inputs)?;
        let gradient_energies = pixel_energies(output_gradient, self.convolution.outputs)?;
        // The squares of the products that a tile's transforms form, and of those that the gradient is made of.
        let mut products = vec![[0.0; 2]; self.count()];
        parallel::for_each_row(&mut products, 1, TILE_COST, |tile, products| {
            let [formed, needed] = &mut products[0];
            let balance = self.balance(tile, &input_energies);
            for (pixel, window) in self.pixels::<4>(tile).as_flattened().iter().zip(balance.windows.as_flattened()) {
                let gradient = pixel.map_or(0.0, |pixel| gradient_energies[pixel]);
                *formed += gradient * balance.tile;
                *needed += gradient * window;
            }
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

    fn is_even(&self, tile: usize, energies: &[f64]) -> bool {
        let balance = self.balance(tile, energies);
        let outputs = self.pixels::<4>(tile);
        let mut windows = outputs.as_flattened().iter().zip(balance.windows.as_flattened());
        windows.all(|(pixel, &window)| pixel.is_none() || is_balanced(balance.tile, window))
    }

    fn balance(&self, tile: usize, energies: &[f64]) -> Balance {
        let pixels = self.pixels::<6>(tile).map(|row| row.map(|pixel| pixel.map_or(0.0, |pixel| energies[pixel])));
        let across: [[f64; 4]; 6] = pixels.map(|row| std::array::from_fn(|x| row[x] + row[x + 1] + row[x + 2]));
        let windows: [[f64; 4]; 4] =
            std::array::from_fn(|y| std::array::from_fn(|x| across[y][x] + across[y + 1][x] + across[y + 2][x]));
        // The four corners' windows cover the tile once.
        Balance { tile: windows[0][0] + windows[0][3] + windows[3][0] + windows[3][3], windows }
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
