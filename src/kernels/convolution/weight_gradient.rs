//! The gradient of a convolution's weights, from its input and the gradient of its output.

use std::ops::Range;

use mxide_tensor::{DType, Float, Result, Scratch, Shape, TryCollect};

use super::algorithm::Cost;
use super::direct::row_cost;
use super::winograd::Winograd;
use super::{Convolution, PaddedInput};
use crate::epilogue::{Epilogue, Output};
use crate::gemm::{Matrix, Offsets, Packed, PanelLayout, Patches, Product, float_kernels};
use crate::parallel;
use crate::reduce::{Reduction, reduce_middle};
use crate::sliding::Piece;
use crate::strided::{Window, gather};
use crate::vector::{Vector, VectorKernel, dispatch, for_type};

/// A layer with few weights is split by its pixels, into this many parts or one for each thread. Up to that many threads,
/// the result does not depend on their number.
pub const LEAST_PARTS: usize = 8;

/// The arrays of one run, whose lengths have been checked.
pub struct GradientIo<'a, T> {
    pub conv: &'a Convolution,
    pub input: &'a [T],
    pub output_gradient: &'a [T],
}

pub trait WeightGradientAlgorithm<T>: 'static {
    /// `None` if it cannot do this case.
    fn cost(conv: &Convolution) -> Option<Cost>;

    fn run(io: &GradientIo<T>, weight_gradient: &mut [T]) -> Result<()>;
}

struct Algorithm<T> {
    name: fn() -> &'static str,
    cost: fn(&Convolution) -> Option<Cost>,
    run: fn(&GradientIo<T>, &mut [T]) -> Result<()>,
}

impl<T: Float> Algorithm<T> {
    const fn of<A: WeightGradientAlgorithm<T>>() -> Self {
        Self { name: std::any::type_name::<A>, cost: A::cost, run: A::run }
    }

    fn all() -> &'static [Self] {
        static SINGLE: &[Algorithm<f32>] =
            &[Algorithm::of::<ByFilters>(), Algorithm::of::<ByTaps>(), Algorithm::of::<Winograd>()];
        static DOUBLE: &[Algorithm<f64>] = &[Algorithm::of::<ByFilters>(), Algorithm::of::<ByTaps>()];
        for_type::<&[Self]>(&SINGLE, &DOUBLE)
    }
}

/// A convolution, with the algorithm that was chosen for its weights' gradient.
#[derive(Clone, Copy, Debug)]
pub struct WeightGradientPlan {
    conv: Convolution,
    dtype: DType,
    algorithm: usize,
}

impl WeightGradientPlan {
    /// For arithmetic in `dtype`, which is f32 or f64.
    pub fn new(conv: Convolution, dtype: DType) -> Self {
        let candidates =
            if dtype == DType::F64 { Self::candidates::<f64>(conv) } else { Self::candidates::<f32>(conv) };
        candidates.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).expect("one algorithm does every case").0
    }

    /// A plan for each algorithm that can do the case, with its cost.
    pub fn candidates<T: Float>(conv: Convolution) -> Vec<(Self, Cost)> {
        let candidate = |(index, algorithm): (usize, &Algorithm<T>)| {
            Some((Self { conv, dtype: T::DTYPE, algorithm: index }, (algorithm.cost)(&conv)?))
        };
        Algorithm::all().iter().enumerate().filter_map(candidate).collect()
    }

    pub fn algorithm_name<T: Float>(&self) -> &'static str {
        let path = (Algorithm::<T>::all()[self.algorithm].name)();
        path.rsplit("::").next().unwrap_or(path)
    }

    pub fn run<T: Float>(&self, input: &[T], output_gradient: &[T], weight_gradient: &mut [T]) -> Result<()> {
        let conv = &self.conv;
        assert_eq!(self.dtype, T::DTYPE);
        assert_eq!(
            (input.len(), output_gradient.len()),
            (conv.sliding.input_len(conv.inputs), conv.sliding.output_len(conv.outputs))
        );
        assert_eq!(weight_gradient.len(), conv.weights_len());
        (Algorithm::all()[self.algorithm].run)(&GradientIo { conv, input, output_gradient }, weight_gradient)
    }
}

impl<T: Float> GradientIo<'_, T> {
    /// Sums what `add` makes of each piece of the images, into `len` values. Its flag says whether they hold a sum yet.
    fn sum_over_pieces(
        &self,
        piece_pixels: usize,
        len: usize,
        add: impl Fn(&GradientIo<T>, &mut [T], bool) -> Result<()> + Sync,
    ) -> Result<Scratch<T>> {
        let conv = self.conv;
        let add_piece = |piece: &Piece, sums: &mut [T], is_started: bool| {
            let part = GradientIo {
                conv: &Convolution { sliding: piece.sliding, ..*conv },
                input: &self.input[piece.inputs(conv.inputs)],
                output_gradient: &self.output_gradient[piece.outputs(conv.outputs)],
            };
            add(&part, sums, is_started)
        };
        let pieces = conv.sliding.pieces(conv.sliding.output_len(1).div_ceil(piece_pixels));
        let most_parts = LEAST_PARTS.max(parallel::thread_count());
        let parts = if conv.is_light() && pieces.len() >= LEAST_PARTS / 2 { most_parts.min(pieces.len()) } else { 1 };
        let mut partial = Scratch::new(parts * len)?;
        parallel::try_for_each(partial.chunks_mut(len).enumerate(), |(part, sums)| {
            let own = &pieces[pieces.len() * part / parts..pieces.len() * (part + 1) / parts];
            own.iter().enumerate().try_for_each(|(index, piece)| add_piece(piece, sums, index > 0))
        })?;
        if parts == 1 {
            return Ok(partial);
        }
        let mut total = Scratch::new(len)?;
        reduce_middle(Reduction::Sum, &partial, parts, len, &mut total)?;
        Ok(total)
    }
}

/// From each group's `[input channel][tap][filter]` to the weights' own order.
pub fn transpose_groups<T: Float>(conv: &Convolution, transposed: &[T], weight_gradient: &mut [T]) {
    let shape = Shape::from([conv.groups, conv.filter_len(), conv.group_size().1]);
    gather(transposed, &Window::whole(&shape).permute(&[0, 2, 1]), weight_gradient);
}

/// A product whose rows are the channels of each tap, whose depth is the pixels, and whose columns are the filters.
pub struct ByFilters;

impl<T: Float> WeightGradientAlgorithm<T> for ByFilters {
    fn cost(conv: &Convolution) -> Option<Cost> {
        let (pixels, filters) = (conv.sliding.output_len(1), conv.group_size().1);
        let product = conv.filter_len() as f64
            * row_cost(&float_kernels::<T>()[0], conv.sliding.output_rows(), conv.sliding.axes[2].output, filters);
        Some(conv.groups as f64 * (product + pixels as f64 * (0.2 * filters as f64 + 4.0)))
    }

    fn run(io: &GradientIo<T>, weight_gradient: &mut [T]) -> Result<()> {
        let piece_pixels =
            if io.conv.is_light() { 512 } else { ((1 << 20) / io.conv.inputs.max(io.conv.outputs)).max(512) };
        let transposed = io.sum_over_pieces(piece_pixels, weight_gradient.len(), add_by_filters)?;
        transpose_groups(io.conv, &transposed, weight_gradient);
        Ok(())
    }
}

fn add_by_filters<T: Float>(io: &GradientIo<T>, transposed: &mut [T], accumulate: bool) -> Result<()> {
    let conv = io.conv;
    let [depth, height, width] = conv.sliding.axes;
    let (inputs, outputs) = conv.group_size();
    let len = conv.filter_len();
    let pixels = conv.sliding.output_len(1);
    let input = PaddedInput::for_taps(io.input, &conv.sliding, conv.inputs)?;
    let taps = input.runs(&conv.sliding, 1)?;
    let rows: Vec<_> = taps.iter().flat_map(|&tap| tap..tap + inputs).try_vec()?;
    let target_rows: Vec<_> =
        (0..taps.len()).flat_map(|tap| (tap * outputs..len * outputs).step_by(taps.len() * outputs)).try_vec()?;
    // A run is a row of output pixels, or all of them if they lie evenly.
    let (runs, run_len) = match conv.sliding.is_pointwise() {
        true => (vec![0], pixels),
        false => {
            let row_starts = [(0, depth.output, depth.stride), (0, height.output, height.stride), (0, 1, 1)];
            (input.grid(conv.sliding.batch, row_starts)?, width.output)
        }
    };
    let epilogue = Epilogue::accumulating(accumulate);
    for (group, sums) in transposed.chunks_mut(len * outputs).enumerate() {
        let gradients =
            Packed::new(Matrix::strided(&io.output_gradient[group * outputs..], pixels, outputs, conv.outputs))?;
        let data = &input.data()[group * inputs..];
        let stride = width.stride * conv.inputs;
        let lhs = Patches { data, count: len, rows: Offsets::Listed(&rows), runs: &runs, run_len, stride };
        let output = Output::new(sums, outputs, &epilogue);
        let product = Product { output_rows: Offsets::Listed(&target_rows), ..Product::new(lhs, &gradients, &output) };
        // SAFETY: the target rows are a permutation of the dense ones, which are borrowed here alone.
        unsafe { product.run(&float_kernels()[0]) };
    }
    Ok(())
}

/// For depthwise filters: each tap is a dot product over the pixels, with vectors across the channels.
struct ByTaps;

impl<T: Float> WeightGradientAlgorithm<T> for ByTaps {
    fn cost(conv: &Convolution) -> Option<Cost> {
        let vectors = conv.outputs.div_ceil(PanelLayout::of::<T>().lanes);
        conv.is_depthwise().then(|| conv.pixels() * (vectors * conv.sliding.tap_count()) as f64)
    }

    fn run(io: &GradientIo<T>, weight_gradient: &mut [T]) -> Result<()> {
        let (channels, taps) = (io.conv.outputs, io.conv.sliding.tap_count());
        let by_tap = io.sum_over_pieces((1 << 15) / channels + 1, weight_gradient.len(), |io, sums, accumulate| {
            if !accumulate {
                sums.fill(T::ZERO);
            }
            dispatch(TapSums { io, sums });
            Ok(())
        })?;
        gather(&by_tap, &Window::whole(&[taps, channels].into()).permute(&[1, 0]), weight_gradient);
        Ok(())
    }
}

struct TapSums<'a, T> {
    io: &'a GradientIo<'a, T>,
    /// As `[tap][channel]`.
    sums: &'a mut [T],
}

impl<T: Float> VectorKernel<T> for TapSums<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(mut self) {
        let Convolution { sliding, outputs: channels, .. } = *self.io.conv;
        let width = sliding.axes[2];
        // The outputs for which each tap is inside the row.
        let first_inside = |padded: usize, tap: usize| {
            padded.saturating_sub(tap * width.dilate).div_ceil(width.stride).min(width.output)
        };
        let spans: Vec<_> = (0..width.kernel)
            .map(|tap| first_inside(width.pad, tap)..first_inside(width.pad + width.input, tap))
            .collect();
        for row in 0..sliding.output_rows() {
            for (first_tap, first_pixel) in sliding.source_rows(row) {
                for (tap, span) in spans.iter().enumerate().filter(|(_, span)| !span.is_empty()) {
                    let inputs = first_pixel + width.source(span.start, tap);
                    let gradients = row * width.output + span.start..row * width.output + span.end;
                    let mut channel = 0;
                    while channel < channels {
                        channel += match channels - channel >= 4 * V::LANES {
                            true => self.add::<V, 4>(first_tap + tap, inputs, &gradients, channel),
                            false => self.add::<V, 1>(first_tap + tap, inputs, &gradients, channel),
                        };
                    }
                }
            }
        }
    }
}

impl<T: Float> TapSums<'_, T> {
    /// Adds the products of some output pixels with the inputs from `first_input` on, for up to `C` vectors of channels.
    /// Returns how many channels those are.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
    fn add<V: Vector<T>, const C: usize>(
        &mut self,
        tap: usize,
        first_input: usize,
        pixels: &Range<usize>,
        channel: usize,
    ) -> usize {
        let channels = self.io.conv.outputs;
        let step = self.io.conv.sliding.axes[2].stride * channels;
        let lanes = if C == 1 { V::LANES.min(channels - channel) } else { V::LANES };
        let count = (C - 1) * V::LANES + lanes;
        let inputs = self.io.input[first_input * channels + channel..][..(pixels.len() - 1) * step + count].as_ptr();
        let gradients = self.io.output_gradient[pixels.start * channels + channel..]
            [..(pixels.len() - 1) * channels + count]
            .as_ptr();
        let totals = self.sums[tap * channels + channel..][..count].as_mut_ptr();
        let mut sums = [V::splat(T::ZERO); C];
        // SAFETY: all three were sliced to the last lane that is used.
        unsafe {
            for pixel in 0..pixels.len() {
                for vector in 0..C {
                    let input = V::load_first(inputs.add(pixel * step + vector * V::LANES), lanes);
                    sums[vector] = input.mul_add(
                        V::load_first(gradients.add(pixel * channels + vector * V::LANES), lanes),
                        sums[vector],
                    );
                }
            }
            for vector in 0..C {
                let total = totals.add(vector * V::LANES);
                V::load_first(total, lanes).add(sums[vector]).store_first(total, lanes);
            }
        }
        count
    }
}
