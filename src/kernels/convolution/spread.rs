//! The transpose of a convolution, which is both its input's gradient and a deconvolution.
//!
//! Inputs that are a whole number of strides apart are reached by the same taps. Each such *phase* is therefore a
//! convolution without a stride, with some of the weights.

use mxide_tensor::{Float, Result, Scratch, Shape};

use super::{Convolution, Frame};
use crate::gemm::{Epilogue, Matrix, Offsets, Packed, Patches, multiply, pack, packed_len};
use crate::sliding::Slide;
use crate::strided::{Window, gather};

/// How many times the needed products the phases may compute, before a scatter is the faster.
const MOST_WASTE: usize = 4;

/// One axis of a phase. Each field is a start, a count and a step.
#[derive(Clone, Copy)]
struct Phase {
    inputs: (usize, usize, usize),
    taps: (usize, usize, usize),
    /// In the framed output gradient: where the last tap reads for each input, and how far each tap is from there.
    sources: (usize, usize, usize),
    tap_offsets: (usize, usize, usize),
}

/// The zeros that the output gradient needs ahead of it.
fn margin(axis: &Slide) -> usize {
    ((axis.kernel - 1) * axis.dilate).saturating_sub(axis.pad).div_ceil(axis.stride)
}

fn phases(axis: &Slide) -> Vec<Phase> {
    let Slide { input, kernel, stride, dilate, pad, .. } = *axis;
    let tap_step = (1..=stride).find(|step| step * dilate % stride == 0).unwrap_or(stride);
    let phase = |first: usize| {
        let count = (input - first).div_ceil(stride);
        let first_tap = (0..kernel).find(|tap| tap * dilate % stride == (first + pad) % stride);
        let tap_count = first_tap.map_or(0, |tap| (kernel - tap).div_ceil(tap_step));
        let last_tap = first_tap.map_or(0, |tap| tap + (tap_count - 1) * tap_step);
        let source = (first + pad + margin(axis) * stride - last_tap * dilate) / stride;
        Phase {
            inputs: (first, count, stride),
            taps: (last_tap, tap_count, tap_step),
            sources: (source, count, 1),
            tap_offsets: (0, tap_count, tap_step * dilate / stride),
        }
    };
    (0..stride.min(input)).map(phase).collect()
}

impl Convolution {
    /// Whether [`spread`](Self::spread) suits it.
    pub fn spreads_by_phases(&self) -> bool {
        let reached = self.sliding.product(|axis| axis.output * axis.stride);
        !self.is_depthwise() && self.sliding.product(|axis| axis.input) <= reached.saturating_mul(MOST_WASTE)
    }

    fn phases(&self) -> Vec<[Phase; 3]> {
        let [depths, heights, widths] = self.sliding.axes.each_ref().map(phases);
        let planes = depths.iter().flat_map(|&depth| heights.iter().map(move |&height| (depth, height)));
        planes.flat_map(|(depth, height)| widths.iter().map(move |&width| [depth, height, width])).collect()
    }

    /// The rows of one group's weights in a phase.
    fn phase_depth(&self, phase: &[Phase; 3]) -> usize {
        phase.iter().map(|axis| axis.taps.1).product::<usize>() * self.group_size().1
    }

    /// The length of what [`pack_phases`](Self::pack_phases) makes.
    pub fn packed_phases_len<T: Float>(&self) -> usize {
        let depth: usize = self.phases().iter().map(|phase| self.phase_depth(phase)).sum();
        self.groups * packed_len::<T>(depth, self.group_size().0)
    }

    /// Packs a matrix for each phase, and within that for each group.
    pub fn pack_phases<T: Float>(&self, weights: &[T], mut packed: &mut [T]) -> Result<()> {
        let (inputs, outputs) = self.group_size();
        let [depth, height, width] = self.sliding.axes.map(|axis| axis.kernel);
        // With the taps first, each phase takes whole rows.
        let mut by_tap = Scratch::new(weights.len())?;
        let filters = Window::whole(&Shape::from([self.outputs * inputs, self.sliding.tap_count()]));
        gather(weights, &filters.permute(&[1, 0]), &mut by_tap);
        let all_taps = Window::whole(&Shape::from([depth, height, width, self.outputs, inputs]));
        for phase in self.phases() {
            let taps = (0..3).fold(all_taps.clone(), |window, axis| {
                let (last, count, step) = phase[axis].taps;
                window.slice(axis, last - count.saturating_sub(1) * step, count, step as isize)
            });
            let rows = self.phase_depth(&phase);
            let mut matrix = Scratch::new(rows * inputs)?;
            for group in 0..self.groups {
                gather(&by_tap, &taps.clone().slice(3, group * outputs, outputs, 1), &mut matrix);
                let (own, rest) = packed.split_at_mut(packed_len::<T>(rows, inputs));
                pack(Matrix::new(&matrix, rows, inputs), own);
                packed = rest;
            }
        }
        Ok(())
    }

    /// From images shaped as the convolution's output, to `spread` ones shaped as its input.
    pub fn spread<T: Float>(
        &self,
        images: &[T],
        mut packed: &[T],
        spread: &mut [T],
        epilogue: &Epilogue<T>,
    ) -> Result<()> {
        let Self { sliding, groups, .. } = *self;
        let (inputs, outputs) = self.group_size();
        let size = sliding.axes.map(|axis| axis.output);
        let before = sliding.axes.map(|axis| margin(&axis));
        let least = sliding.axes.map(|axis| margin(&axis) + (axis.input + axis.pad).div_ceil(axis.stride));
        let frame = Frame::new(images, sliding.batch, self.outputs, size, before, least)?;
        let targets = Frame::<T>::bare(&[], sliding.axes.map(|axis| axis.input), self.inputs);
        for phase in self.phases() {
            let sources = frame.grid(sliding.batch, phase.map(|axis| axis.sources))?;
            let targets = targets.grid(sliding.batch, phase.map(|axis| axis.inputs))?;
            // The taps run backwards through the images, so they are read forwards and the runs are reversed.
            let mut runs = frame.grid(1, phase.map(|axis| axis.tap_offsets))?;
            runs.reverse();
            let depth = self.phase_depth(&phase);
            for group in 0..groups {
                let data = &frame.data()[group * outputs..];
                let rows = Offsets::Listed(&sources);
                let patches = Patches { data, count: sources.len(), rows, runs: &runs, run_len: outputs, step: 1 };
                let filters = Packed::new(packed, depth, inputs);
                let epilogue = epilogue.skip_columns(group * inputs);
                multiply(&patches, filters, &mut spread[group * inputs..], Offsets::Listed(&targets), &epilogue);
                packed = &packed[packed_len::<T>(depth, inputs)..];
            }
        }
        Ok(())
    }
}
