//! Finds the data and the filters for which Winograd's method would not be right to rounding.
//!
//! The transforms mix all 36 pixels of a tile, so each output's rounding error follows the whole tile and not just its
//! own window. That is harmless while every window holds a fair share of the tile's energy, the sum of its squares.
//! Holes in masks, no-data values, NaN and infinity all break that, and those tiles are computed directly.
//!
//! So are those whose plain sums would be exact, since the data and the weights have few digits, as small integers do.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use mxide_tensor::{Result, Scratch, TryGrow};

use super::{TilePlace, Tiling};
use crate::convolution::Convolution;
use crate::gemm::{Packed, PanelLayout};
use crate::{parallel, vectorized};

/// How many times a window's energy its tile may hold. Even data has 4 for 3 × 3, so errors are at most 16 times the usual.
const MOST_IMBALANCE: f64 = 1024.0;
/// The transforms of larger values might overflow.
const MOST_ENERGY: f64 = 1e60;
/// Products of more significant bits leave a sum of hundreds no room to be exact.
const MOST_EXACT_BITS: u32 = 20;
/// What judging one tile costs, in the units of [`parallel`].
const TILE_COST: usize = 256;

/// What the method must know of some filters.
pub struct FilterFacts {
    /// Whether one reads only a part of its window, as a causal one does. What it skips would leak in.
    pub is_any_selective: bool,
    /// No filter has fewer significant bits.
    least_bits: u32,
}

impl FilterFacts {
    pub fn of(conv: &Convolution, groups: &[Packed<f32>]) -> Self {
        let PanelLayout { lanes, width, .. } = PanelLayout::of::<f32>();
        let (channels, outputs) = conv.group_size();
        let is_any_selective = AtomicBool::new(false);
        let least_bits = AtomicU32::new(f32::MANTISSA_DIGITS);
        let panels = outputs.div_ceil(width);
        let taps = conv.sliding.axes[1].kernel * conv.sliding.axes[2].kernel;
        parallel::for_each_unit(0..groups.len() * panels, channels * width, |index| {
            let first = index % panels * width;
            let filters = width.min(outputs - first);
            let row_len = filters.next_multiple_of(lanes);
            // The taps along the depth are summed apart, so each is judged as a filter of its own.
            for weights in groups[index / panels].panel(first).chunks(taps * channels * row_len) {
                let panel = Panel { weights, taps, channels, filters, row_len };
                is_any_selective.fetch_or(panel.may_be_selective() && panel.is_selective(), Relaxed);
                least_bits.fetch_min(panel.least_bits(), Relaxed);
            }
        });
        Self { is_any_selective: is_any_selective.into_inner(), least_bits: least_bits.into_inner() }
    }

    /// Data of no more significant bits might have exact sums with these filters.
    pub fn exact_bits(&self) -> u32 {
        MOST_EXACT_BITS.saturating_sub(self.least_bits)
    }
}

/// The most significant bits that any of some numbers has, from the union of all their bits.
#[inline(always)]
fn significant_bits(union: u32) -> u32 {
    f32::MANTISSA_DIGITS - (union | 1 << (f32::MANTISSA_DIGITS - 1)).trailing_zeros()
}

#[inline(always)]
fn union_of(values: &[f32]) -> u32 {
    values.iter().fold(0, |union, value| union | value.to_bits())
}

/// As [`significant_bits`], but it stops looking once there are too many.
fn bits_up_to_inexact(values: &[f32]) -> u32 {
    let mut union = 0;
    for part in values.chunks(1024) {
        union |= union_of(part);
        if significant_bits(union) > MOST_EXACT_BITS {
            break;
        }
    }
    significant_bits(union)
}

/// The work of one convolution, by method.
#[derive(Default)]
pub struct Division {
    pub even_tiles: Vec<usize>,
    /// The output pixels of all other tiles.
    pub direct_pixels: Vec<usize>,
}

impl Division {
    pub fn new<P: Iterator<Item = usize>>(are_even: Vec<bool>, pixels_of: impl Fn(usize) -> P) -> Result<Self> {
        let mut division = Self::default();
        for (tile, is_even) in are_even.into_iter().enumerate() {
            if is_even {
                division.even_tiles.try_push(tile)?;
            } else {
                division.direct_pixels.try_extend(pixels_of(tile))?;
            }
        }
        division.direct_pixels.sort_unstable();
        Ok(division)
    }
}

/// The energies around one tile.
struct Balance {
    tile: f64,
    /// Of each output's window, row by row.
    windows: [[f64; 4]; 4],
    /// How many of those rows, and of the columns, are inside the image.
    rows: usize,
    columns: usize,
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
    pub fn divide(&self, input: &[f32], facts: &FilterFacts) -> Result<Division> {
        let (channels, groups) = (self.conv.group_size().0, self.conv.groups);
        let energies = pixel_energies(input, channels, facts.exact_bits())?;
        let are_even =
            self.judge_tiles(|place| (0..groups).all(|group| self.balance(place, &energies, group).is_even()));
        Division::new(are_even, |tile| self.output_pixels(tile).into_iter().flatten().flatten())
    }

    /// Whether the weights' gradient is right to rounding. It sums over all tiles, so they are judged together.
    pub fn suits_weight_gradient(&self, input: &[f32], output_gradient: &[f32]) -> Result<bool> {
        let input_bits = bits_up_to_inexact(input);
        if input_bits < MOST_EXACT_BITS && input_bits + bits_up_to_inexact(output_gradient) <= MOST_EXACT_BITS {
            return Ok(false);
        }
        let ((inputs, outputs), groups) = (self.conv.group_size(), self.conv.groups);
        let input_energies = pixel_energies(input, inputs, 0)?;
        let gradient_energies = pixel_energies(output_gradient, outputs, 0)?;
        let is_balanced_in = |group: usize| {
            // The squares of the products that a tile's transforms form, and of those that the gradient is made of.
            let products = self.judge_tiles(|place| {
                let balance = self.balance(place, &input_energies, group);
                let pixels = self.pixels::<4>(Some(place.plane), place);
                let (mut formed, mut needed) = (0.0, 0.0);
                for (pixel, window) in pixels.as_flattened().iter().zip(balance.windows.as_flattened()) {
                    let gradient = pixel.map_or(0.0, |pixel| gradient_energies[pixel * groups + group]);
                    formed += gradient * balance.tile;
                    needed += gradient * window;
                }
                [formed, needed]
            });
            is_balanced(
                products.iter().map(|products| products[0]).sum(),
                products.iter().map(|products| products[1]).sum(),
            )
        };
        Ok((0..groups).all(is_balanced_in))
    }

    fn judge_tiles<R: Clone + Default + Send>(&self, judge: impl Fn(TilePlace) -> R + Sync) -> Vec<R> {
        let mut verdicts = vec![R::default(); self.count()];
        parallel::for_each_row(&mut verdicts, self.across, self.across * TILE_COST, |band, verdicts| {
            let (plane, row) = (band / self.down, band % self.down);
            for (column, verdict) in verdicts.iter_mut().enumerate() {
                *verdict = judge(TilePlace { plane, row, column });
            }
        });
        verdicts
    }

    /// `energies` has one for each group of each pixel.
    #[inline]
    fn balance(&self, place: TilePlace, energies: &[f64], group: usize) -> Balance {
        match self.side() {
            3 => self.balance_for::<3>(place, energies, group),
            _ => self.balance_for::<5>(place, energies, group),
        }
    }

    #[inline(always)]
    fn balance_for<const SIDE: usize>(&self, place: TilePlace, energies: &[f64], group: usize) -> Balance {
        let [_, height, width] = self.conv.sliding.axes;
        let groups = self.conv.groups;
        let (rows, columns) = (height.tile_places::<6>(place.row), width.tile_places::<6>(place.column));
        let outputs = 7 - SIDE;
        let mut tile = 0.0;
        // The sums of a window's width in each of the six rows.
        let mut across = [[0.0; 4]; 6];
        for plane in (0..self.depth_taps()).filter_map(|tap| self.source_plane(place.plane, tap)) {
            for y in (0..6).filter(|&y| rows[y] < height.input) {
                let row = &energies[(plane * height.input + rows[y]) * width.input * groups + group..];
                let mut pixels = [0.0; 6];
                for x in 0..6 {
                    if columns[x] < width.input {
                        pixels[x] = row[columns[x] * groups];
                    }
                }
                for x in 0..outputs {
                    across[y][x] += pixels[x..x + SIDE].iter().sum::<f64>();
                }
                tile += pixels.iter().sum::<f64>();
            }
        }
        let mut windows = [[0.0; 4]; 4];
        for y in 0..outputs {
            for x in 0..outputs {
                windows[y][x] = across[y..y + SIDE].iter().map(|row| row[x]).sum();
            }
        }
        Balance {
            tile,
            windows,
            rows: height.tile_places::<4>(place.row).iter().filter(|&&row| row < height.output).count(),
            columns: width.tile_places::<4>(place.column).iter().filter(|&&column| column < width.output).count(),
        }
    }
}

/// False for NaN.
pub fn is_balanced(mixed: f64, own: f64) -> bool {
    mixed <= MOST_IMBALANCE * own && mixed <= MOST_ENERGY
}

/// In f64, where the square of an f32 neither overflows nor vanishes. A pixel that is not 0 and has at most `exact_bits`
/// significant bits gets NaN, which no tile tolerates.
pub fn pixel_energies(images: &[f32], channels: usize, exact_bits: u32) -> Result<Scratch<f64>> {
    let mut energies = Scratch::new(images.len() / channels)?;
    parallel::for_rows(&mut energies, 1, channels, |first, energies| {
        let pixels = images[first * channels..].chunks_exact(channels);
        vectorized!(f32, |maths| for (energy, pixel) in energies.iter_mut().zip(pixels) {
            let (groups, rest) = pixel.as_chunks::<8>();
            let mut lanes = [0.0; 8];
            for group in groups {
                for lane in 0..8 {
                    lanes[lane] = maths.mul_add(f64::from(group[lane]), f64::from(group[lane]), lanes[lane]);
                }
            }
            let halves: [f64; 4] = std::array::from_fn(|lane| lanes[lane] + lanes[lane + 4]);
            let rest: f64 = rest.iter().map(|&value| f64::from(value).powi(2)).sum();
            *energy = (halves[0] + halves[2]) + (halves[1] + halves[3]) + rest;
            if exact_bits > 0 && *energy > 0.0 && significant_bits(union_of(pixel)) <= exact_bits {
                *energy = f64::NAN;
            }
        });
    });
    Ok(energies)
}

/// Some packed filters: a row for each tap of each channel, with a weight for each filter.
struct Panel<'a> {
    weights: &'a [f32],
    taps: usize,
    channels: usize,
    filters: usize,
    row_len: usize,
}

impl Panel<'_> {
    #[inline(always)]
    fn row(&self, tap: usize, channel: usize) -> &[f32] {
        &self.weights[(tap * self.channels + channel) * self.row_len..][..self.filters]
    }

    /// A lower bound, from the middle tap of the first channels.
    fn least_bits(&self) -> u32 {
        let mut unions = vec![0; self.filters];
        for channel in 0..self.channels.min(16) {
            unions
                .iter_mut()
                .zip(self.row(self.taps / 2, channel))
                .for_each(|(union, weight)| *union |= weight.to_bits());
        }
        unions.into_iter().map(significant_bits).min().unwrap_or(0)
    }

    /// Reads few of the weights: an unread tap is 0 in the first channel, and an unread channel in the first tap.
    fn may_be_selective(&self) -> bool {
        vectorized!(f32, |_| {
            let zeros = |row: &[f32]| row.iter().map(|&weight| u32::from(weight == 0.0)).sum::<u32>();
            let mut count = 0;
            if self.filters == self.row_len {
                count += zeros(&self.weights[..self.channels * self.row_len]);
            } else {
                for channel in 0..self.channels {
                    count += zeros(self.row(0, channel));
                }
            }
            for tap in 1..self.taps {
                count += zeros(self.row(tap, 0));
            }
            count > 0
        })
    }

    fn is_selective(&self) -> bool {
        let all_taps: u32 = (1 << self.taps) - 1;
        // For each filter, a bit for each tap that it reads: in any channel, and in the present one.
        let mut taps = vec![0; self.filters];
        let mut taps_here = vec![0; self.filters];
        let mut skips_a_channel = vec![false; self.filters];
        vectorized!(f32, |_| for channel in 0..self.channels {
            taps_here.fill(0);
            for tap in 0..self.taps {
                for (bits, &weight) in taps_here.iter_mut().zip(self.row(tap, channel)) {
                    *bits |= u32::from(weight != 0.0) << tap;
                }
            }
            for ((taps, skips), &here) in taps.iter_mut().zip(&mut skips_a_channel).zip(&taps_here) {
                *taps |= here;
                *skips |= here == 0;
            }
        });
        // A filter of nothing but zeros gives exact zeros either way.
        taps.iter().zip(skips_a_channel).any(|(&taps, skips)| taps != 0 && (taps != all_taps || skips))
    }
}
