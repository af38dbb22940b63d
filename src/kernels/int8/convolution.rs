//! Convolution of channels-last 8-bit images, cut into tasks. A dense layer is one without spatial axes.

use std::ops::Range;

use mxide_tensor::{DType, Result, Tensor, TensorMut};

use super::micro::{Choice, Data, LANES, MicroKernel, QUAD};
use super::operand::Operand;
use super::pack::{Filters, Runs};
use super::rescale::{Target, Term};
use super::tile::{MOST_ROWS, Sums, Tile, WIDTH};
use crate::convolution::{Convolution, Frame};
use crate::gemm::Blocking;
use crate::vector::Disjoint;

/// Bands of output pixels are cut at multiples of this, which every tile's height divides.
const BAND_UNIT: usize = 12;
const BAND_UNITS: Range<usize> = 1..22;
/// Multiply-adds that are not worth a second thread.
const SMALL: usize = 1 << 20;

/// What becomes of each channel's sums. An output of i32 gets them with their offset, and nothing else.
pub struct Epilogue<'a> {
    pub offsets: &'a [i32],
    /// Other outputs get `sum * scale + bias + residual`, within the bounds.
    pub scales: &'a [f32],
    pub bias: &'a [f32],
    pub residual: Option<Term<'a>>,
    pub bounds: [f32; 2],
}

/// `input` is of u8 or i8, and `output` of those, i32 or f32.
pub fn convolve(
    convolution: &Convolution,
    input: Tensor,
    filters: Filters,
    epilogue: &Epilogue,
    output: &mut TensorMut,
) -> Result<()> {
    convolve_on(Choice::all(), convolution, input, filters, epilogue, output)
}

/// With the first of the `kernels` that suits the data.
pub(super) fn convolve_on(
    kernels: impl Iterator<Item = Choice>,
    convolution: &Convolution,
    input: Tensor,
    filters: Filters,
    epilogue: &Epilogue,
    output: &mut TensorMut,
) -> Result<()> {
    let Convolution { sliding, inputs, outputs, groups } = *convolution;
    let (runs, axes, is_signed) = (Runs::of(convolution), sliding.axes, input.dtype == DType::I8);
    let frame = Frame::for_taps(input.bytes, &sliding, inputs)?;
    let tap_counts = [axes[0].kernel, axes[1].kernel, axes[2].kernel / runs.taps];
    let run_starts = frame.grid(1, [0, 1, 2].map(|axis| (0, tap_counts[axis], axes[axis].dilate)))?;
    let rows = frame.grid(sliding.batch, axes.map(|axis| (0, axis.output, axis.stride)))?;
    let (Some(last_row), Some(last_run)) = (rows.last(), run_starts.last()) else { return Ok(()) };

    // Tiles multiply unsigned data, a whole quad at a time, so they may read a little past the images.
    let (is_depthwise, group_inputs) = (convolution.is_depthwise(), convolution.group_size().0);
    let reach = last_row + last_run + if is_depthwise { inputs } else { inputs - group_inputs + runs.quads * QUAD };
    let (kernel, operand) = choose(kernels, frame.data(), is_signed, is_depthwise, reach)?;
    // The tasks trust these checks.
    assert!(reach <= operand.bytes().len());
    assert_eq!(output.bytes.len(), rows.len() * outputs * output.dtype.size());

    let (target, output) = (Target::new(output.dtype, epilogue.bounds), Disjoint::new(output.bytes));
    let job = Job { convolution, operand, runs, run_starts, rows, filters, epilogue, target, output };
    let group_len = if is_depthwise { outputs } else { outputs / groups };
    let per_group = group_len.div_ceil(WIDTH);
    let blocking = Blocking {
        tiles: job.rows.len().div_ceil(BAND_UNIT),
        panels: outputs / group_len * per_group,
        band_tiles: BAND_UNITS,
        is_small: job.rows.len() * outputs * (convolution.filter_len() + 32) < SMALL,
    };
    blocking.run(|units, panel| {
        let first = panel % per_group * WIDTH;
        let task = Task {
            rows: units.start * BAND_UNIT..job.rows.len().min(units.end * BAND_UNIT),
            group: panel / per_group,
            columns: first..group_len.min(first + WIDTH),
        };
        // SAFETY: a choice is of what the processor runs, the bounds were checked, and the tasks do not overlap.
        unsafe { (kernel.run)(&job, task) }
    });
    Ok(())
}

fn choose(
    kernels: impl Iterator<Item = Choice>,
    data: &[u8],
    is_signed: bool,
    is_depthwise: bool,
    reach: usize,
) -> Result<(Choice, Operand<'_>)> {
    let mut may_be_small = true;
    for kernel in kernels {
        // A depthwise filter borrows just the kernel's processor features.
        if kernel.data == Data::Unsigned || is_depthwise {
            return Ok((kernel, Operand::unsigned(data, is_signed, reach)?));
        }
        if may_be_small && let Some(operand) = Operand::small(data, is_signed)? {
            return Ok((kernel, operand));
        }
        may_be_small = false;
    }
    unreachable!("the last kernel takes any data")
}

pub(super) struct Job<'a> {
    convolution: &'a Convolution,
    operand: Operand<'a>,
    runs: Runs,
    run_starts: Vec<usize>,
    /// Where each output pixel's window starts in the operand.
    rows: Vec<usize>,
    filters: Filters<'a>,
    epilogue: &'a Epilogue<'a>,
    target: Target,
    output: Disjoint<u8>,
}

/// Some output pixels of one panel of a group. Depthwise filters count as one group.
pub(super) struct Task {
    rows: Range<usize>,
    group: usize,
    columns: Range<usize>,
}

impl Job<'_> {
    /// # Safety
    /// The processor runs `K`, the operand holds every window, and nothing else uses the task's part of the output.
    #[inline(always)]
    pub(super) unsafe fn run<K: MicroKernel>(&self, task: Task) {
        let (inputs, outputs) = self.convolution.group_size();
        let (channel, columns) = (task.group * outputs + task.columns.start, task.columns.len());
        let is_depthwise = self.convolution.is_depthwise();
        let first_input = if is_depthwise { channel } else { task.group * inputs };
        let data = &self.operand.bytes()[first_input..];
        let (weights, stride) = if is_depthwise {
            (&self.filters.weights[channel..], self.convolution.outputs)
        } else {
            let (block, len) =
                (task.group * outputs.div_ceil(LANES) + task.columns.start / LANES, self.runs.block_len());
            (&self.filters.weights[block * len..][..columns.div_ceil(LANES) * len], len)
        };
        let raised_by = self.operand.raised_by - if is_depthwise { 0 } else { K::LOWERS_BY };
        let mut start = [0; WIDTH];
        for (start, channel) in start[..columns].iter_mut().zip(channel..) {
            *start = self.epilogue.offsets[channel].wrapping_sub(self.filters.totals[channel].wrapping_mul(raised_by));
        }
        let tile = Tile { data, runs: &self.run_starts, quads: self.runs.quads, weights, stride, columns, start };
        let mut sums = [[0; WIDTH]; MOST_ROWS];
        for (first, rows) in task.rows.clone().step_by(K::ROWS).zip(self.rows[task.rows].chunks(K::ROWS)) {
            if is_depthwise {
                for (sums, &row) in sums.iter_mut().zip(rows) {
                    // A length that the compiler knows gives straight code.
                    *sums = if columns == WIDTH {
                        tile.run_depthwise(row, WIDTH)
                    } else {
                        tile.run_depthwise(row, columns)
                    };
                }
            } else {
                // SAFETY: the caller's.
                unsafe { tile.run::<K>(rows, &mut sums) };
                if K::DATA == Data::Small && self.operand.has_losses() {
                    for (sums, &row) in sums.iter_mut().zip(rows) {
                        // SAFETY: the caller's.
                        unsafe { tile.add_losses::<K>(&self.operand, first_input + row, sums) };
                    }
                }
            }
            for (row, sums) in (first..).zip(&sums[..rows.len()]) {
                // SAFETY: the caller's.
                unsafe {
                    if columns == WIDTH {
                        self.finish(sums, row, channel, WIDTH)
                    } else {
                        self.finish(sums, row, channel, columns)
                    }
                }
            }
        }
    }

    /// # Safety
    /// Nothing else uses these `len` channels of this output pixel.
    #[inline(always)]
    unsafe fn finish(&self, sums: &Sums, row: usize, channel: usize, len: usize) {
        let (at, size) = (row * self.convolution.outputs + channel, self.target.dtype.size());
        // SAFETY: the caller's.
        let output = unsafe { std::slice::from_raw_parts_mut(self.output.at(at * size), len * size) };
        if self.target.dtype == DType::I32 {
            return output.copy_from_slice(bytemuck::cast_slice(&sums[..len]));
        }
        let (scales, bias) = (&self.epilogue.scales[channel..][..len], &self.epilogue.bias[channel..][..len]);
        let values = &mut [0.0; WIDTH][..len];
        for (((value, &sum), scale), bias) in values.iter_mut().zip(sums).zip(scales).zip(bias) {
            *value = sum as f32 * scale + bias;
        }
        if let Some(residual) = &self.epilogue.residual {
            residual.add_to(values, at);
        }
        self.target.store(values, output);
    }
}
