//! Convolution of 8-bit images with 8-bit weights. A dense layer is one without spatial axes.

use std::ops::ControlFlow;

use mxide_tensor::{DType, Keep, Result, Scratch, Tensor, TensorMut, TryCollect, fallible};

use super::operand::{Operand, QUAD};
use crate::convolution::{ConvPlan, Convolution, Direction, OwnedConv, PaddedInput, Reuse, WeightsKey};
use crate::epilogue::{Epilogue, Output};
use crate::gemm::{Domain, Int8Kernel, IntegerHooks, Offsets, Packed, Patches, Product, TileSums, int8_kernels};
use crate::{Precision, parallel, vectorized};

/// The most products of bytes whose sum f32 holds exactly.
const MOST_EXACT_PRODUCTS: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 128);

/// A convolution of bytes, with the way that was chosen for it.
#[derive(Clone, Copy)]
pub struct Int8Plan {
    conv: Convolution,
    method: Method,
}

#[derive(Clone, Copy)]
enum Method {
    /// By the first of these kernels that suits the data. All that are tried have the first one's layout.
    Bytes(&'static [Int8Kernel]),
    /// Layers that would leave the lanes of a product of bytes empty, such as depthwise ones, are quicker by an algorithm
    /// for floats. Their sums are short enough to be exact there.
    Floats(ConvPlan),
}

/// Plans whose keys are equal can share [`Int8Weights`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Int8WeightsKey {
    floats: Option<WeightsKey>,
    shape: [usize; 5],
}

pub struct Int8Weights(PackedBytes);

enum PackedBytes {
    /// For each group, its filters and the sum of each one's weights, with zeros up to a whole panel.
    Bytes(Vec<(Packed<i8>, Vec<i32>)>),
    Floats(OwnedConv<f32>),
}

/// The bytes of a run of taps. Weights of zero fill up its last quad.
fn run_len(conv: &Convolution) -> usize {
    (conv.run_taps() * conv.group_size().0).next_multiple_of(QUAD)
}

impl Int8Plan {
    pub fn new(conv: Convolution) -> Self {
        let candidates = Self::candidates(conv);
        candidates.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).expect("bytes do every case").0
    }

    /// Each way that can do the case, with its cost. Later kernels of bytes serve only the tests.
    pub(super) fn candidates(conv: Convolution) -> Vec<(Self, f64)> {
        let runs = conv.sliding.tap_count() / conv.run_taps();
        let outputs = conv.group_size().1;
        let rows = (conv.sliding.output_len(1) * conv.groups) as f64;
        let of_bytes = |first: usize| {
            let kernels = &int8_kernels()[first..];
            let steps = kernels[0].cycles(outputs) * (runs * run_len(&conv)) as f64;
            (Self { conv, method: Method::Bytes(kernels) }, rows * (steps + runs as f64 + 8.0))
        };
        let mut candidates: Vec<_> = (0..int8_kernels().len()).map(of_bytes).collect();
        if conv.filter_len() <= MOST_EXACT_PRODUCTS {
            let converting = 0.1 * conv.sliding.input_len(conv.inputs) as f64;
            let plans =
                ConvPlan::candidates::<f32>(conv, Direction::Forward, Reuse::Many(Precision::Highest)).into_iter();
            let exact = plans.filter(|(plan, _)| plan.packs::<f32>() && plan.algorithm_name::<f32>() != "Winograd");
            candidates
                .extend(exact.map(|(plan, cost)| (Self { conv, method: Method::Floats(plan) }, cost + converting)));
        }
        candidates
    }

    pub fn weights_key(&self) -> Int8WeightsKey {
        let conv = &self.conv;
        let floats = if let Method::Floats(plan) = self.method { Some(plan.weights_key::<f32>()) } else { None };
        Int8WeightsKey {
            floats,
            shape: [conv.inputs, conv.outputs, conv.groups, conv.sliding.tap_count(), conv.run_taps()],
        }
    }

    /// `weights` are laid out as `(output channel, input channel, taps)`.
    pub fn pack(&self, weights: &[i8]) -> Result<Int8Weights> {
        let conv = &self.conv;
        assert_eq!(weights.len(), conv.weights_len());
        Ok(Int8Weights(match self.method {
            Method::Bytes(kernels) => {
                let groups =
                    weights.chunks(weights.len() / conv.groups).map(|filters| pack_group(conv, &kernels[0], filters));
                PackedBytes::Bytes(groups.collect::<Result<_>>()?)
            }
            Method::Floats(plan) => {
                let shape = [weights.len()].into();
                PackedBytes::Floats(plan.prepare(Tensor::of(&shape, weights), Keep::AtOnce)?.into_owned())
            }
        }))
    }

    /// The sums of an input of u8 or i8, finished by the epilogue.
    pub fn run(
        &self,
        weights: &Int8Weights,
        input: Tensor,
        epilogue: &Epilogue<f32>,
        output: &mut TensorMut,
    ) -> Result<()> {
        self.run_into(weights, input, Output::converting(output, self.conv.outputs, epilogue), None)
    }

    /// The exact sums, plus an offset for each channel.
    pub fn sums(&self, weights: &Int8Weights, input: Tensor, offsets: &[i32], output: &mut TensorMut) -> Result<()> {
        assert_eq!((output.dtype, offsets.len()), (DType::I32, self.conv.outputs));
        let plain = Epilogue::default();
        self.run_into(weights, input, Output::converting(output, self.conv.outputs, &plain), Some(offsets))?;
        if let Method::Floats(_) = self.method {
            parallel::for_each_row(output.data::<i32>(), offsets.len(), offsets.len(), |_, sums| {
                sums.iter_mut().zip(offsets).for_each(|(sum, offset)| *sum = sum.wrapping_add(*offset));
            });
        }
        Ok(())
    }

    /// With `exact_offsets`, kernels of bytes store their sums as they are, with those added.
    fn run_into(
        &self,
        weights: &Int8Weights,
        input: Tensor,
        output: Output<f32>,
        exact_offsets: Option<&[i32]>,
    ) -> Result<()> {
        let conv = &self.conv;
        let (kernels, groups) = match (&self.method, &weights.0) {
            (Method::Floats(plan), PackedBytes::Floats(packed)) => {
                return packed.with(plan).run_converting(input, output);
            }
            (Method::Bytes(kernels), PackedBytes::Bytes(groups)) => (kernels, groups),
            _ => unreachable!("the weights were packed by a plan with another key"),
        };
        assert_eq!(
            (input.bytes.len(), output.len()),
            (conv.sliding.input_len(conv.inputs), conv.sliding.output_len(conv.outputs))
        );
        let (inputs, outputs) = conv.group_size();
        let padded = PaddedInput::for_taps(input.bytes, &conv.sliding, conv.inputs)?;
        let runs = padded.runs(&conv.sliding, conv.run_taps())?;
        let windows = padded.windows(&conv.sliding)?;
        let (Some(last_window), Some(last_run)) = (windows.last(), runs.last()) else { return Ok(()) };
        // Kernels multiply unsigned data, a whole quad at a time, so they may read a little past the images.
        let reach = last_window + last_run + conv.inputs - inputs + run_len(conv);
        let (kernel, operand) = choose(kernels, padded.data(), input.dtype == DType::I8, reach)?;

        for (group, (filters, totals)) in groups.iter().enumerate() {
            let first_column = group * outputs;
            let raised_by = operand.raised_by - kernel.lowers_by;
            let mut start: Vec<_> = totals.iter().map(|total| total.wrapping_mul(-raised_by)).try_vec()?;
            for (start, offset) in
                start.iter_mut().zip(exact_offsets.map_or(&[][..], |all| &all[first_column..][..outputs]))
            {
                *start = start.wrapping_add(*offset);
            }
            let data = &operand.bytes()[group * inputs..];
            let lhs = Patches {
                data,
                count: windows.len(),
                rows: Offsets::Listed(&windows),
                runs: &runs,
                run_len: run_len(conv),
                stride: 1,
            };
            let visit = |tile: &mut TileSums| {
                add_losses(tile, &operand, &lhs, group * inputs, filters);
                if exact_offsets.is_none() {
                    return ControlFlow::Continue(());
                }
                for (row, sums) in tile.rows.clone().zip(&tile.sums) {
                    let target = output.address(row * conv.outputs + first_column + tile.columns.start);
                    // SAFETY: the output is of i32, and these columns of this row are the tile's alone.
                    unsafe { target.cast::<i32>().copy_from_nonoverlapping(sums.as_ptr(), tile.columns.len()) };
                }
                ControlFlow::Break(())
            };
            let needs_visit = operand.has_losses() || exact_offsets.is_some();
            let hooks = IntegerHooks { start: &start, visit: if needs_visit { Some(&visit) } else { None } };
            // SAFETY: the rows are dense, and the output is borrowed here alone.
            unsafe { Product { first_column, hooks: Some(hooks), ..Product::new(lhs, filters, &output) }.run(kernel) };
        }
        Ok(())
    }
}

fn pack_group(conv: &Convolution, kernel: &Int8Kernel, filters: &[i8]) -> Result<(Packed<i8>, Vec<i32>)> {
    let (inputs, outputs) = conv.group_size();
    let (taps, run_taps) = (conv.sliding.tap_count(), conv.run_taps());
    let depth = taps / run_taps * run_len(conv);
    let tap_starts: Vec<_> = (0..taps).map(|tap| tap / run_taps * run_len(conv) + tap % run_taps * inputs).collect();
    let mut columns = Scratch::<i8>::zeroed(outputs * depth)?;
    parallel::for_each_row(&mut columns, depth, depth, |filter, column| {
        for (input, weights) in filters[filter * conv.filter_len()..][..conv.filter_len()].chunks(taps).enumerate() {
            tap_starts.iter().zip(weights).for_each(|(start, &weight)| column[start + input] = weight);
        }
    });
    let mut totals = fallible::filled(0, outputs.next_multiple_of(kernel.layout.width))?;
    for (total, column) in totals.iter_mut().zip(columns.chunks(depth)) {
        *total = column.iter().fold(0i32, |total, &weight| total.wrapping_add(weight.into()));
    }
    Ok((Packed::from_columns(kernel.layout, &columns, depth, outputs)?, totals))
}

fn choose<'a>(
    kernels: &'static [Int8Kernel],
    data: &'a [u8],
    is_signed: bool,
    reach: usize,
) -> Result<(&'static Int8Kernel, Operand<'a>)> {
    if kernels[0].domain == Domain::SmallBytes
        && let Some(operand) = Operand::small(data, is_signed)?
    {
        return Ok((&kernels[0], operand));
    }
    let takes_any = |kernel: &&Int8Kernel| kernel.domain == Domain::Any && kernel.layout == kernels[0].layout;
    let kernel = kernels.iter().find(takes_any).expect("each kernel for small bytes has a twin for all");
    Ok((kernel, Operand::unsigned(data, is_signed, reach)?))
}

/// Adds to a tile's sums what its bytes lost by being clamped. `lhs` starts at `origin` in the operand.
fn add_losses(tile: &mut TileSums, operand: &Operand, lhs: &Patches<u8>, origin: usize, filters: &Packed<i8>) {
    if !operand.has_losses() {
        return;
    }
    let quads: &[i32] = bytemuck::cast_slice(filters.panel(tile.columns.start));
    let width = quads.len() / (filters.depth() / QUAD);
    vectorized!(f32, |_| for (row, sums) in tile.rows.clone().zip(&mut tile.sums) {
        for (index, run) in lhs.runs.iter().enumerate() {
            let first = origin + lhs.rows.of(row) + run;
            operand.for_each_loss(
                first..first + lhs.run_len,
                #[inline(always)]
                |place, loss| {
                    let depth = index * lhs.run_len + place - first;
                    // The byte moves to the top of its quad, and back down with its sign.
                    let shift = 8 * (QUAD - 1 - depth % QUAD);
                    for (sum, quad) in sums.iter_mut().zip(&quads[depth / QUAD * width..][..width]) {
                        *sum = sum.wrapping_add(loss * (quad << shift >> 24));
                    }
                },
            );
        }
    });
}
