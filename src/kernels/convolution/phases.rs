//! A transposed convolution as several ordinary ones.
//!
//! Results that are a whole number of strides apart are reached by the same taps. Each such *phase* is therefore a
//! convolution without a stride, with some of the weights.

use std::collections::BTreeMap;

use mxide_tensor::{Float, Result, Scratch, Shape};

use super::algorithm::{ConvAlgorithm, ConvIo, Cost, Packing};
use super::direct::row_cost;
use super::{Convolution, PaddedInput};
use crate::gemm::{Kernel, Offsets, Packed, Patches, Product, float_kernels};
use crate::parallel;
use crate::sliding::Slide;
use crate::strided::{Window, gather};

/// The pixels of one phase that a thread takes at a time, so that the other phases find their sources in its cache.
const BAND_PIXELS: usize = 192;

/// One axis of a phase. Each grid is a start, a count and a step.
#[derive(Clone, Copy)]
struct Phase {
    /// The first of its taps, if it has any.
    first_tap: Option<usize>,
    results: (usize, usize, usize),
    /// In the padded images: where the last tap reads for each result, and how far the earlier taps are from there.
    sources: (usize, usize, usize),
    tap_offsets: (usize, usize, usize),
}

impl Slide {
    /// The zeros that the images need ahead of them.
    fn margin(&self) -> usize {
        (self.span() - 1).saturating_sub(self.pad).div_ceil(self.stride)
    }

    /// The distance between the taps of one phase.
    fn tap_step(&self) -> usize {
        (1..=self.stride).find(|step| (step * self.dilate).is_multiple_of(self.stride)).unwrap_or(self.stride)
    }

    fn phases(&self) -> Vec<Phase> {
        let Self { input, kernel, stride, dilate, pad, .. } = *self;
        let tap_step = self.tap_step();
        let phase = |first: usize| {
            let count = (input - first).div_ceil(stride);
            let first_tap = (0..kernel).find(|tap| tap * dilate % stride == (first + pad) % stride);
            let tap_count = first_tap.map_or(0, |tap| (kernel - tap).div_ceil(tap_step));
            let last_tap = first_tap.map_or(0, |tap| tap + (tap_count - 1) * tap_step);
            let source = (first + pad + self.margin() * stride - last_tap * dilate) / stride;
            Phase {
                first_tap,
                results: (first, count, stride),
                sources: (source, count, 1),
                tap_offsets: (0, tap_count, tap_step * dilate / stride),
            }
        };
        (0..stride.min(input)).map(phase).collect()
    }
}

fn all_combinations<P: Copy>([depths, heights, widths]: [Vec<P>; 3]) -> Vec<[P; 3]> {
    let planes = depths.iter().flat_map(|&depth| heights.iter().map(move |&height| (depth, height)));
    planes.flat_map(|(depth, height)| widths.iter().map(move |&width| [depth, height, width])).collect()
}

/// The cheapest for a transposed convolution's channels.
fn kernel<T: Float>(conv: &Convolution) -> &'static Kernel<T, T, T> {
    let (columns, run_len) = conv.group_size();
    let runs = conv.sliding.product(|axis| axis.kernel.div_ceil(axis.tap_step()));
    let suited = float_kernels().iter().filter(|kernel| run_len.is_multiple_of(kernel.layout.k_step));
    let cost = |kernel| row_cost(kernel, runs, run_len, columns);
    suited.min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("a step of 1 suits all")
}

/// A right factor for each group of each phase, by the phase's first taps.
pub struct Phases<T = ()> {
    filters: BTreeMap<[usize; 3], Vec<Packed<T>>>,
    /// For the phases that no tap reaches.
    empty: Packed<T>,
}

impl<T: Float> Packing<T> for Phases<T> {
    fn pack(conv: &Convolution, weights: &[T]) -> Result<Self> {
        let layout = kernel::<T>(conv).layout;
        let (columns, channels) = conv.group_size();
        let axes = conv.sliding.axes;
        let [depth, height, width] = axes.map(|axis| axis.kernel);
        // With the taps before the channels that are summed over, each phase takes whole runs.
        let mut by_tap = Scratch::new(weights.len())?;
        let given = Window::whole(&Shape::from([conv.groups, channels, columns * conv.sliding.tap_count()]));
        gather(weights, &given.permute(&[0, 2, 1]), &mut by_tap);
        let all_taps = Window::whole(&Shape::from([conv.groups, columns, depth, height, width, channels]));

        let mut filters = BTreeMap::new();
        for first_taps in all_combinations(axes.map(|axis| (0..axis.kernel.min(axis.tap_step())).collect())) {
            // The later a tap, the earlier its source, so they are packed from the last.
            let taps = (0..3).fold(all_taps.clone(), |window, axis| {
                let step = axes[axis].tap_step();
                let count = (axes[axis].kernel - first_taps[axis]).div_ceil(step);
                window.slice(2 + axis, first_taps[axis] + (count - 1) * step, count, -(step as isize))
            });
            let mut own = Scratch::new(taps.shape().size())?;
            gather(&by_tap, &taps, &mut own);
            let rows = own.len() / conv.inputs;
            let pack_group = |group: &[T]| Packed::from_columns(layout, group, rows, columns);
            filters.insert(first_taps, own.chunks(rows * columns).map(pack_group).collect::<Result<_>>()?);
        }
        Ok(Self { filters, empty: Packed::from_columns(layout, &[], 0, columns)? })
    }
}

/// Where one phase reads and writes.
struct PhaseTables<'a, T> {
    filters: Option<&'a [Packed<T>]>,
    sources: Vec<usize>,
    targets: Vec<usize>,
    runs: Vec<usize>,
    run_len: usize,
}

impl<T: Float> ConvAlgorithm<T> for Phases {
    type Weights = Phases<T>;

    fn cost(conv: &Convolution) -> Option<Cost> {
        let (columns, run_len) = conv.group_size();
        let runs = conv.sliding.product(|axis| axis.kernel.div_ceil(axis.stride));
        let taps_per_result = conv.sliding.tap_count() as f64 / conv.sliding.product(|axis| axis.stride) as f64;
        let per_result = row_cost(kernel::<T>(conv), runs, run_len, columns) * (taps_per_result / runs as f64).max(0.5);
        // Its tables take time too.
        Some(conv.sliding.input_len(1) as f64 * (conv.groups as f64 * per_result + 4.0))
    }

    fn run(weights: &Phases<T>, io: &ConvIo<T>) -> Result<()> {
        let conv = io.conv();
        let sliding = conv.sliding;
        let (columns, channels) = conv.group_size();
        let size = sliding.axes.map(|axis| axis.output);
        let before = sliding.axes.map(|axis| axis.margin());
        let least = sliding.axes.map(|axis| axis.margin() + (axis.input + axis.pad).div_ceil(axis.stride));
        let images = PaddedInput::new(io.input(), sliding.batch, conv.outputs, size, before, least)?;
        let results = PaddedInput::<T>::bare(&[], sliding.axes.map(|axis| axis.input), conv.inputs);
        let tables_of = |phase: [Phase; 3]| {
            let mut tap_offsets = phase.map(|axis| axis.tap_offsets);
            let (_, width_taps, width_step) = tap_offsets[2];
            let run_taps = if conv.groups == 1 && width_step == 1 { width_taps.max(1) } else { 1 };
            tap_offsets[2].1 /= run_taps;
            let first_taps = || Some([phase[0].first_tap?, phase[1].first_tap?, phase[2].first_tap?]);
            Ok(PhaseTables {
                filters: first_taps().map(|first_taps| &weights.filters[&first_taps][..]),
                sources: images.grid(sliding.batch, phase.map(|axis| axis.sources))?,
                targets: results.grid(sliding.batch, phase.map(|axis| axis.results))?,
                runs: images.grid(1, tap_offsets)?,
                run_len: run_taps * channels,
            })
        };
        let phases = all_combinations(sliding.axes.map(|axis| axis.phases()));
        let phases: Vec<_> = phases.into_iter().map(tables_of).collect::<Result<_>>()?;

        let kernel = kernel::<T>(conv);
        let most_pixels = phases.iter().map(|phase| phase.targets.len()).max().unwrap_or(0);
        let is_banded = conv.is_light() && most_pixels >= 4 * parallel::available_threads() * BAND_PIXELS;
        let bands = if is_banded { most_pixels / BAND_PIXELS } else { 1 };
        parallel::for_each_unit(0..bands, BAND_PIXELS * conv.weights_len() / 16, |band| {
            for PhaseTables { filters, sources, targets, runs, run_len } in &phases {
                let pixels = targets.len() * band / bands..targets.len() * (band + 1) / bands;
                for group in 0..conv.groups {
                    let data = &images.data()[group * channels..];
                    let rows = Offsets::Listed(&sources[pixels.clone()]);
                    let lhs = Patches { data, count: pixels.len(), rows, runs, run_len: *run_len, stride: 1 };
                    let product =
                        Product::new(lhs, filters.map_or(&weights.empty, |filters| &filters[group]), io.output());
                    let output_rows = Offsets::Listed(&targets[pixels.clone()]);
                    // SAFETY: each result is in one band of one phase, and each group has its own columns.
                    unsafe { Product { output_rows, first_column: group * columns, ..product }.run(kernel) };
                }
            }
        });
        Ok(())
    }
}
