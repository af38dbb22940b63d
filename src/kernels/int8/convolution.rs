//! Convolution of channels-last 8-bit images, cut into tasks. A dense layer is one without spatial axes.

use std::ops::Range;

use mxide_engine::thread_count;
use mxide_tensor::{DType, Result, Scratch, Tensor, TensorMut};

use super::block::{self, Block, LANES, QUAD};
use super::pack::{Filters, Runs};
use super::rescale::{Target, Term};
use super::tile::{MOST_ROWS, Sums, Tile, WIDTH};
use crate::convolution::{Convolution, Frame};
use crate::vector::Disjoint;
use crate::{Isa, parallel};

/// Bands of output pixels are cut at multiples of this, which every tile's height divides.
const BAND_UNIT: usize = 12;
/// The most units in a band, whose data should stay in a cache from panel to panel.
const BAND_UNITS: usize = 22;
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
    convolve_on(Isa::current(), convolution, input, filters, epilogue, output)
}

/// `isa` may not be above the processor's.
pub(super) fn convolve_on(
    isa: Isa,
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
    let needs_copy = is_signed || reach > frame.data().len();
    let copy = needs_copy.then(|| unsigned_copy(frame.data(), is_signed)).transpose()?;
    let data = copy.as_deref().unwrap_or(frame.data());
    // The tasks trust these checks.
    assert!(reach <= data.len() && isa <= Isa::current());
    assert_eq!(output.bytes.len(), rows.len() * outputs * output.dtype.size());

    let (target, output) = (Target::new(output.dtype, epilogue.bounds), Disjoint::new(output.bytes));
    let job = Job { convolution, data, is_signed, runs, run_starts, rows, filters, epilogue, target, output };
    let group_len = if is_depthwise { outputs } else { outputs / groups };
    let (per_group, units) = (group_len.div_ceil(WIDTH), job.rows.len().div_ceil(BAND_UNIT));
    let panels = outputs / group_len * per_group;
    let is_small = job.rows.len() * outputs * (convolution.filter_len() + 32) < SMALL;
    let wanted_tasks = if is_small || thread_count() == 1 { 1 } else { 4 * thread_count() };
    let bands = units.div_ceil(BAND_UNITS).max(wanted_tasks.div_ceil(panels).min(units));
    let run = |task: usize| {
        let (band, group, first) = (task / panels, task % panels / per_group, task % per_group * WIDTH);
        let edge = |band: usize| job.rows.len().min(units * band / bands * BAND_UNIT);
        job.dispatch(
            isa,
            Task { rows: edge(band)..edge(band + 1), group, columns: first..group_len.min(first + WIDTH) },
        );
    };
    if is_small {
        (0..bands * panels).for_each(run);
    } else {
        parallel::for_each_index(bands * panels, run);
    }
    Ok(())
}

/// The bytes, raised by 128 if they are signed, and then a spare quad.
fn unsigned_copy(bytes: &[u8], is_signed: bool) -> Result<Scratch<u8>> {
    let (mut copy, flip) = (Scratch::<u8>::new(bytes.len() + QUAD)?, if is_signed { 0x80 } else { 0 });
    parallel::for_rows(&mut copy[..bytes.len()], 1, 1, |first, copy| {
        copy.iter_mut().zip(&bytes[first..]).for_each(|(copy, byte)| *copy = byte ^ flip);
    });
    Ok(copy)
}

struct Job<'a> {
    convolution: &'a Convolution,
    data: &'a [u8],
    is_signed: bool,
    runs: Runs,
    run_starts: Vec<usize>,
    /// Where each output pixel's window starts in `data`.
    rows: Vec<usize>,
    filters: Filters<'a>,
    epilogue: &'a Epilogue<'a>,
    target: Target,
    output: Disjoint<u8>,
}

/// Some output pixels of one panel of a group. Depthwise filters count as one group.
struct Task {
    rows: Range<usize>,
    group: usize,
    columns: Range<usize>,
}

impl Job<'_> {
    fn dispatch(&self, isa: Isa, task: Task) {
        // SAFETY: the processor has the features, `convolve_on` checked the bounds, and its tasks do not overlap.
        unsafe {
            match isa {
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512 if is_x86_feature_detected!("avx512vnni") && is_x86_feature_detected!("avx512bw") => {
                    self.run_vnni(task);
                }
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512 | Isa::Avx2 => self.run_avx2(task),
                _ => self.run::<block::Portable>(task),
            }
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512dq,avx512vl,avx512bw,avx512vnni")]
    unsafe fn run_vnni(&self, task: Task) {
        // SAFETY: the caller's.
        unsafe { self.run::<block::Vnni>(task) }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    unsafe fn run_avx2(&self, task: Task) {
        // SAFETY: the caller's.
        unsafe { self.run::<block::Avx2>(task) }
    }

    /// # Safety
    /// The processor runs `B`, `data` holds every window, and nothing else uses the task's part of the output.
    #[inline(always)]
    unsafe fn run<B: Block>(&self, task: Task) {
        let (inputs, outputs) = self.convolution.group_size();
        let (channel, columns) = (task.group * outputs + task.columns.start, task.columns.len());
        let is_depthwise = self.convolution.is_depthwise();
        let (data, weights, stride) = if is_depthwise {
            (&self.data[channel..], &self.filters.weights[channel..], self.convolution.outputs)
        } else {
            let (block, len) =
                (task.group * outputs.div_ceil(LANES) + task.columns.start / LANES, self.runs.block_len());
            (
                &self.data[task.group * inputs..],
                &self.filters.weights[block * len..][..columns.div_ceil(LANES) * len],
                len,
            )
        };
        let (mut start, raised_by) = ([0; WIDTH], if self.is_signed { 128 } else { 0 });
        for (start, channel) in start[..columns].iter_mut().zip(channel..) {
            *start = self.epilogue.offsets[channel].wrapping_sub(self.filters.totals[channel].wrapping_mul(raised_by));
        }
        let tile = Tile { data, runs: &self.run_starts, quads: self.runs.quads, weights, stride, columns, start };
        let mut sums = [[0; WIDTH]; MOST_ROWS];
        for (first, rows) in task.rows.clone().step_by(B::ROWS).zip(self.rows[task.rows].chunks(B::ROWS)) {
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
                unsafe { tile.run::<B>(rows, &mut sums) };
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
