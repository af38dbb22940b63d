//! Convolution of floats in integer arithmetic, with scales that are found at run time.
//!
//! The depth is cut into blocks. In each, every patch and every filter has a scale of its own, so one sample's outlier
//! or one filter's size costs no other its accuracy. First each input channel is multiplied by the size of its weights,
//! and those are divided by it, so that a channel of large values and small weights does not drown the rest.

mod format;

use std::marker::PhantomData;
use std::ops::Range;

pub use format::{Bytes, Words};
use format::{Format, LANES, Scaling};
use mxide_tensor::{Result, Scratch, TryCollect, fallible};

use super::Convolution;
use super::algorithm::{ConvAlgorithm, ConvIo, Cost, Packing};
use super::patches::InputPatches;
use crate::epilogue::Output;
use crate::gemm::{Matrix, Offsets, Packed, Patches, Product, Scales, matmul_into};
use crate::vector::{Vector, VectorKernel, dispatch};
use crate::{Precision, parallel};

/// With less depth, quantizing a patch takes longer than it saves, and its errors do not average out.
const LEAST_DEPTH: usize = 32;
/// The bytes of the quantized patches that one task takes through all filters.
const BAND_BYTES: usize = 192 << 10;
/// The fewest patches that repay a task's own pass over the filters, and the most that gain from sharing one.
const BAND_ROWS: Range<usize> = 48..192;
/// The most patches, and elements, that go through each step of quantizing together. Their waits then overlap.
const GROUP_ROWS: usize = 8;
const GROUP_LEN: usize = 4096;

pub struct Quantized<F>(PhantomData<F>);

pub struct QuantizedFilters<F: Format> {
    /// What each element of a patch is multiplied by, with zeros up to a whole vector.
    equalizer: Vec<f32>,
    /// For each panel of filters, its blocks. `None` if some filter cannot be quantized, as one with a NaN cannot.
    panels: Option<Vec<Vec<Block<F>>>>,
}

/// One block of the depth of one panel.
struct Block<F: Format> {
    levels: Packed<F::Weight>,
    /// See [`Scales`].
    steps: Vec<f32>,
    sums: Vec<f32>,
}

/// Blocks of nearly equal length, each a whole number of vectors.
fn blocks<F: Format>(depth: usize) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    let vectors = depth.div_ceil(LANES);
    let count = (vectors * LANES).div_ceil(F::BLOCK);
    (0..count).map(move |block| vectors * block / count * LANES..vectors * (block + 1) / count * LANES)
}

/// The part of a block that the kernel must go through.
fn steps_len<F: Format>(block: &Range<usize>, depth: usize) -> usize {
    (block.end.min(depth) - block.start).next_multiple_of(F::kernel().layout.k_step)
}

fn root_mean_square(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let count = values.len() as f64;
    (values.map(|value| f64::from(value).powi(2)).sum::<f64>() / count).sqrt() as f32
}

/// The size of each input channel's weights, with every filter scaled to one size.
fn channel_sizes(conv: &Convolution, weights: &[f32]) -> Result<Vec<f32>> {
    let taps = conv.sliding.tap_count();
    let mut squares = fallible::filled(0f32, conv.filter_len())?;
    for filter in weights.chunks(conv.filter_len()) {
        let size = root_mean_square(filter.iter().copied());
        let factor = if size.is_normal() { size.recip() } else { 0.0 };
        squares.iter_mut().zip(filter).for_each(|(square, weight)| *square += (weight * factor).powi(2));
    }
    squares.chunks(taps).map(|squares| (squares.iter().sum::<f32>() / (taps * conv.outputs) as f32).sqrt()).try_vec()
}

impl<F: Format> Packing<f32> for QuantizedFilters<F> {
    fn pack(conv: &Convolution, weights: &[f32]) -> Result<Self> {
        let (depth, taps) = (conv.filter_len(), conv.sliding.tap_count());
        let sizes = channel_sizes(conv, weights)?;
        let mut equalizer = fallible::filled(0.0, depth.next_multiple_of(LANES))?;
        equalizer[..depth].chunks_mut(conv.inputs).for_each(|tap| tap.copy_from_slice(&sizes));

        let layout = F::kernel().layout;
        let pack_panel = |filters: &[f32]| {
            let count = filters.len() / depth;
            let mut equalized = Scratch::<f32>::zeroed(count * equalizer.len())?;
            for (filter, equalized) in filters.chunks(depth).zip(equalized.chunks_mut(equalizer.len())) {
                for (channel, (weights, &size)) in filter.chunks(taps).zip(&sizes).enumerate() {
                    for (tap, &weight) in weights.iter().enumerate() {
                        equalized[tap * conv.inputs + channel] = if weight == 0.0 { 0.0 } else { weight / size };
                    }
                }
            }
            let pack_block = |block: Range<usize>| {
                let len = steps_len::<F>(&block, depth);
                let mut levels = Scratch::new(count * len)?;
                let [mut steps, mut sums] = [(); 2].map(|()| vec![0.0; layout.width]);
                for (filter, levels) in levels.chunks_mut(len).enumerate() {
                    let values = &equalized[filter * equalizer.len() + block.start..][..len];
                    let Some(scales) = F::quantize_weights(values, levels) else { return Ok(None) };
                    [steps[filter], sums[filter]] = scales;
                }
                Ok(Some(Block { levels: Packed::from_columns(layout, &levels, len, count)?, steps, sums }))
            };
            blocks::<F>(depth).map(pack_block).collect::<Result<Option<Vec<_>>>>()
        };
        let mut panels: Vec<_> = weights.chunks(layout.width * depth).map(|_| None).collect();
        parallel::try_for_each(weights.chunks(layout.width * depth).zip(&mut panels), |(filters, panel)| {
            pack_panel(filters).map(|blocks| *panel = blocks)
        })?;
        Ok(Self { equalizer, panels: panels.into_iter().collect() })
    }
}

type Input<'a> = Patches<'a, f32>;

/// Some patches, quantized.
struct Band<F: Format> {
    rows: usize,
    levels: Scratch<F::Level>,
    /// For each block, the [scales](Scales::rows) of all rows.
    scales: Scratch<[f32; 2]>,
}

impl Input<'_> {
    /// Writes one patch, times the equalizer and as long as that.
    #[inline(always)]
    fn gather<V: Vector<f32>>(&self, row: usize, equalizer: &[f32], patch: &mut [f32]) {
        let window = &self.data[self.rows.of(row)..];
        patch[self.runs.len() * self.run_len..equalizer.len()].fill(0.0);
        for (index, &run) in self.runs.iter().enumerate() {
            let own = index * self.run_len..(index + 1) * self.run_len;
            let (values, factors, part) = (&window[run..][..self.run_len], &equalizer[own.clone()], &mut patch[own]);
            for at in (0..self.run_len).step_by(V::LANES) {
                let lanes = V::LANES.min(self.run_len - at);
                // SAFETY: all three slices have the length of a run.
                unsafe {
                    let value = V::load_first(values.as_ptr().add(at), lanes);
                    let factor = V::load_first(factors.as_ptr().add(at), lanes);
                    value.mul(factor).store_first(part.as_mut_ptr().add(at), lanes);
                }
            }
        }
    }
}

struct Quantizing<'a, F> {
    input: &'a Input<'a>,
    rows: Range<usize>,
    equalizer: &'a [f32],
    format: PhantomData<F>,
}

impl<F: Format> VectorKernel<f32> for Quantizing<'_, F> {
    type Output = Result<Option<Band<F>>>;

    #[inline(always)]
    fn run<V: Vector<f32>>(self) -> Self::Output {
        let Self { input, rows, equalizer, .. } = self;
        let row_len = equalizer.len();
        let blocks = Vec::from_iter(blocks::<F>(row_len));
        let mut levels = Scratch::<F::Level>::new(rows.len() * row_len)?;
        let mut scales = Scratch::<[f32; 2]>::new(rows.len() * blocks.len())?;
        let group = (GROUP_LEN / row_len).clamp(1, GROUP_ROWS);
        let mut patches = Scratch::<f32>::new(group * row_len)?;
        let (patches, all_levels, all_scales) = (&mut patches[..], &mut levels[..], &mut scales[..]);
        let [greatest, kernel_zero] = [F::greatest_level(), F::kernel_zero()];
        for first in (0..rows.len()).step_by(group) {
            let count = group.min(rows.len() - first);
            for row in 0..count {
                input.gather::<V>(rows.start + first + row, equalizer, &mut patches[row * row_len..]);
            }
            for (number, block) in blocks.iter().enumerate() {
                let of_row = |row: usize| row * row_len + block.start..row * row_len + block.end;
                let mut scalings = [Scaling::default(); GROUP_ROWS];
                for (row, scaling) in scalings[..count].iter_mut().enumerate() {
                    let Some(found) = F::scaling::<V>(&patches[of_row(row)], greatest) else { return Ok(None) };
                    *scaling = found;
                }
                for (row, scaling) in scalings[..count].iter().enumerate() {
                    scaling.apply::<V>(&mut patches[of_row(row)]);
                    all_scales[number * rows.len() + first + row] = scaling.inverse(kernel_zero);
                }
            }
            for (level, value) in all_levels[first * row_len..][..count * row_len].iter_mut().zip(&*patches) {
                *level = F::level(value.to_bits());
            }
        }
        Ok(Some(Band { rows: rows.len(), levels, scales }))
    }
}

impl<F: Format> Band<F> {
    /// `None` if some patch has values that its format cannot stand for.
    fn quantize(input: &Input, rows: Range<usize>, equalizer: &[f32]) -> Result<Option<Self>> {
        dispatch(Quantizing { input, rows, equalizer, format: PhantomData })
    }

    /// # Safety
    /// Nothing else uses the panel's columns of the output meanwhile.
    unsafe fn multiply(&self, panels: &[Vec<Block<F>>], panel: usize, output: &Output<f32>) {
        let kernel = F::kernel();
        let row_len = self.levels.len() / self.rows;
        let mut later_blocks = panels[panel..].iter().flatten().skip(1);
        for (number, (block, filters)) in blocks::<F>(row_len).zip(&panels[panel]).enumerate() {
            let data = &self.levels[block.start..];
            let run_len = filters.levels.depth();
            let lhs = Patches { data, count: self.rows, rows: Offsets::Every(row_len), runs: &[0], run_len, stride: 1 };
            let rows = &self.scales[number * self.rows..];
            let scales = Some(Scales { rows, column_steps: &filters.steps, column_sums: &filters.sums });
            let output = output.for_pass(number == 0, block.end == row_len);
            let first_column = panel * kernel.layout.width;
            let next_rhs = later_blocks.next().map(|next| &next.levels);
            let product = Product { first_column, scales, next_rhs, ..Product::new(lhs, &filters.levels, &output) };
            // SAFETY: the rows are dense, and the caller has these columns of them.
            unsafe { product.run(kernel) };
        }
    }
}

/// The same product in f32.
fn multiply_exactly(io: &ConvIo<f32>, input: &Input, rows: Range<usize>, output: Output<f32>) -> Result<()> {
    let conv = io.conv();
    let (depth, taps) = (conv.filter_len(), conv.sliding.tap_count());
    let mut patches = Scratch::<f32>::new(rows.len() * depth)?;
    for (row, patch) in rows.clone().zip(patches.chunks_mut(depth)) {
        let values = input.runs.iter().flat_map(|run| &input.data[input.rows.of(row) + run..][..input.run_len]);
        values.enumerate().for_each(|(at, &value)| patch[at % conv.inputs * taps + at / conv.inputs] = value);
    }
    let weights = io.weights().cast()?;
    matmul_into(Matrix::new(&patches, rows.len(), depth), Matrix::new(&weights, conv.outputs, depth).t(), output)
}

impl<F: Format> ConvAlgorithm<f32> for Quantized<F> {
    type Weights = QuantizedFilters<F>;

    const PRECISION: Precision = F::PRECISION;

    fn cost(conv: &Convolution) -> Option<Cost> {
        let depth = conv.filter_len();
        if conv.groups > 1 || depth < LEAST_DEPTH {
            return None;
        }
        let kernel = F::kernel();
        let block_count = blocks::<F>(depth).len() as f64;
        let runs = conv.sliding.tap_count() / conv.run_taps();
        let quantizing = 5.0 * depth.div_ceil(kernel.layout.lanes) as f64 + 8.0 * runs as f64 + 30.0 * block_count;
        let vectors = conv.outputs.div_ceil(kernel.layout.lanes) as f64;
        let finishing = block_count * (4.0 * vectors + 6.0 * conv.outputs.div_ceil(kernel.layout.width) as f64);
        let cycles = conv.pixels() * (kernel.cycles(conv.outputs) * depth as f64 + quantizing + finishing);
        Some(cycles * F::MARGIN + F::LEAST_SAVING - conv.fetching_saved(size_of::<F::Weight>()))
    }

    fn run(filters: &Self::Weights, io: &ConvIo<f32>) -> Result<()> {
        let conv = io.conv();
        let patches = InputPatches::new(conv, io.input())?;
        let input = patches.of_group(0);
        let multiply = |rows: Range<usize>, output: Output<f32>| {
            let Some(panels) = &filters.panels else { return multiply_exactly(io, &input, rows, output) };
            let Some(band) = Band::<F>::quantize(&input, rows.clone(), &filters.equalizer)? else {
                return multiply_exactly(io, &input, rows, output);
            };
            let work = rows.len() * conv.filter_len() * F::kernel().layout.width / 16;
            // SAFETY: each panel has its own columns, and each band its own rows.
            parallel::for_each_unit(0..panels.len(), work, |panel| unsafe { band.multiply(panels, panel, &output) });
            Ok(())
        };
        let run_band = |rows: Range<usize>| {
            let output = io.output().part(rows.start * conv.outputs..rows.end * conv.outputs);
            if output.holds_partial_sums() || conv.filter_len() <= F::BLOCK {
                return multiply(rows, output);
            }
            output.through_floats(|sums| multiply(rows, sums))
        };

        let pixels = conv.sliding.output_len(1);
        let threads = parallel::available_threads();
        let most_rows =
            (BAND_BYTES / (filters.equalizer.len() * size_of::<F::Level>())).clamp(BAND_ROWS.start, BAND_ROWS.end);
        // With too few bands to go round, the threads share each one's panels instead.
        let is_by_bands = pixels >= threads * BAND_ROWS.start;
        let count = pixels.div_ceil(most_rows).next_multiple_of(if is_by_bands { threads } else { 1 });
        let mut bands = (0..count).map(|band| pixels * band / count..pixels * (band + 1) / count);
        if is_by_bands { parallel::try_for_each(bands, run_band) } else { bands.try_for_each(run_band) }
    }
}
