//! Convolution as one product for each group, whose left factor is the input's patches, read where they lie.

use std::sync::OnceLock;

use mxide_tensor::{Float, Result, TryCollect};

use super::Convolution;
use super::algorithm::{ConvAlgorithm, ConvIo, Cost, Packing, mirror};
use super::borders::Borders;
use super::patches::{InputPatches, pack_filters};
use super::winograd::FilterFacts;
use crate::epilogue::Output;
use crate::gemm::{Kernel, Matrix, Offsets, Packed, PanelLayout, Patches, Product, float_kernels};
use crate::sliding::Piece;
use crate::{Isa, parallel};

/// The elements of a padded copy that one thread makes and uses, and of one that all threads share.
const PRIVATE_PIECE: usize = 1 << 15;
const SHARED_PIECE: usize = 1 << 20;
/// The fewest pixels that are worth a task of their own.
const LEAST_PIXELS: usize = 96;

/// With the micro-kernel that has this step.
pub struct Direct<const K_STEP: usize>;

/// Each group's filters as a right factor, with a row for each tap of each channel.
pub struct PackedFilters<T, const K_STEP: usize> {
    pub groups: Vec<Packed<T>>,
    /// Found when Winograd's method first uses them.
    pub facts: OnceLock<FilterFacts>,
    /// Found when the data first has zeros to skip, which times infinity would be NaN.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    are_finite: OnceLock<bool>,
}

fn kernel<T: Float>(k_step: usize) -> Option<&'static Kernel<T, T, T>> {
    float_kernels().iter().find(|kernel| kernel.layout.k_step == k_step)
}

/// What one row of a product costs: its steps, the start of each run, and the epilogue.
pub fn row_cost<T: Float>(kernel: &Kernel<T, T, T>, runs: usize, run_len: usize, columns: usize) -> Cost {
    let PanelLayout { lanes, width, k_step } = kernel.layout;
    // AVX2 has no shuffle of two registers, so each halving of the lanes takes it several.
    let per_register = if Isa::current() == Isa::Avx2 { 1.5 + 0.9 * k_step as f64 } else { 1.5 };
    let folding = if k_step > 1 { per_register * columns.div_ceil(lanes) as f64 } else { 0.0 };
    let per_panel = 0.5 * runs as f64 + 6.0;
    let vectors = columns.div_ceil(lanes * k_step) as f64;
    kernel.cycles(columns) * (runs * run_len.next_multiple_of(k_step)) as f64
        + per_panel * columns.div_ceil(width) as f64
        + folding
        + 1.5 * vectors
}

/// What a padded copy of the input costs, if there is one.
pub fn padding_cost(conv: &Convolution) -> Cost {
    let is_padded = conv.sliding.axes.iter().any(|axis| axis.pad > 0);
    if is_padded { 0.15 * conv.sliding.input_len(conv.inputs) as f64 } else { 0.0 }
}

impl<T: Float, const K_STEP: usize> Packing<T> for PackedFilters<T, K_STEP> {
    fn pack(conv: &Convolution, weights: &[T]) -> Result<Self> {
        let layout = kernel::<T>(K_STEP).expect("the algorithm has a cost").layout;
        Self::of_groups(conv, weights, |filters| {
            if K_STEP > 1 {
                return pack_filters(conv, filters, layout);
            }
            Packed::of_filters(Matrix::new(filters, conv.group_size().1, conv.filter_len()), conv.sliding.tap_count())
        })
    }

    fn pack_mirrored(conv: &Convolution, weights: &[T]) -> Result<Self> {
        if K_STEP > 1 {
            return Self::pack(conv, &mirror(conv, weights)?);
        }
        let (filters, channels) = conv.group_size();
        let taps = conv.sliding.tap_count();
        Self::of_groups(conv, weights, |given| {
            Packed::of_mirrored_filters(Matrix::new(given, filters, channels * taps), taps)
        })
    }
}

impl<T: Float, const K_STEP: usize> PackedFilters<T, K_STEP> {
    fn of_groups(conv: &Convolution, weights: &[T], pack: impl Fn(&[T]) -> Result<Packed<T>>) -> Result<Self> {
        let len = weights.len() / conv.groups;
        let groups = (0..conv.groups).map(|group| pack(&weights[group * len..][..len])).collect::<Result<_>>()?;
        Ok(Self { groups, facts: OnceLock::new(), are_finite: OnceLock::new() })
    }

    /// Computes all pixels, or those that are listed.
    ///
    /// # Safety
    /// No pixel is listed twice, and nothing else uses the output meanwhile.
    unsafe fn multiply(
        &self,
        conv: &Convolution,
        input: &InputPatches<T>,
        listed: Option<&ListedPixels>,
        output: &Output<T>,
    ) -> Result<()> {
        let kernel = kernel(K_STEP).expect("the algorithm has a cost");
        let outputs = conv.group_size().1;
        let count = listed.map_or(conv.sliding.output_len(1), |listed| listed.windows.len());
        let product_of = |group: usize| {
            let mut product = Product::new(input.of_group(group), &self.groups[group], output);
            product.first_column = group * outputs;
            if let Some(ListedPixels { windows, targets, zero_runs }) = listed {
                product.lhs = Patches { count, rows: Offsets::Listed(windows), ..product.lhs };
                product.output_rows = Offsets::Listed(targets);
                product.zero_runs = zero_runs.as_deref();
            }
            product
        };
        #[cfg(target_arch = "x86_64")]
        if K_STEP == 1
            && conv.groups == 1
            && let Some(product) = product_of(0).of_f32()
            && product.has_many_zeros()
            && *self.are_finite.get_or_init(|| self.groups[0].is_finite())
        {
            // SAFETY: the caller vouches for the rows.
            return unsafe { product.run_skipping_zeros() };
        }
        // SAFETY: the caller vouches for the rows, and each group has its own columns.
        let multiply_group = |group: usize| unsafe { product_of(group).run(kernel) };
        if conv.groups >= 4 * parallel::available_threads() {
            parallel::for_each_unit(0..conv.groups, count * conv.filter_len() * outputs / 16, multiply_group);
        } else {
            (0..conv.groups).for_each(multiply_group);
        }
        Ok(())
    }

    /// # Safety
    /// Nothing else uses the output meanwhile.
    unsafe fn run_whole(&self, conv: &Convolution, input: &[T], output: &Output<T>) -> Result<()> {
        let Some(borders) = Borders::of(conv, K_STEP) else {
            // SAFETY: the caller has the output.
            return unsafe { self.multiply(conv, &InputPatches::new(conv, input)?, None, output) };
        };
        let input = InputPatches::in_runs_of(borders.run_taps, conv, input)?;
        let (pixels, zero_runs) = borders.list()?;
        let listed = ListedPixels { zero_runs: Some(zero_runs), ..ListedPixels::new(conv, &input, &pixels)? };
        // SAFETY: the caller has the output, and each pixel is in one zone.
        unsafe { self.multiply(conv, &input, Some(&listed), output) }
    }

    /// Computes just some output pixels, which ascend.
    pub fn run_pixels(&self, io: &ConvIo<T>, pixels: &[usize]) -> Result<()> {
        if pixels.is_empty() {
            return Ok(());
        }
        assert!(pixels.is_sorted_by(|earlier, later| earlier < later));
        let input = InputPatches::new(io.conv(), io.input())?;
        let listed = ListedPixels::new(io.conv(), &input, pixels)?;
        // SAFETY: no pixel is there twice, and `io` alone has the output.
        unsafe { self.multiply(io.conv(), &input, Some(&listed), io.output()) }
    }
}

/// Some output pixels, in any order.
struct ListedPixels {
    /// Where each one's window is in the padded input, and where its results go.
    windows: Vec<usize>,
    targets: Vec<usize>,
    /// See [`Product::zero_runs`].
    zero_runs: Option<Vec<u64>>,
}

impl ListedPixels {
    fn new<T: Float>(conv: &Convolution, input: &InputPatches<T>, pixels: &[usize]) -> Result<Self> {
        let windows = input.of_group(0).rows;
        Ok(Self {
            windows: pixels.iter().map(|&pixel| windows.of(pixel)).try_vec()?,
            targets: pixels.iter().map(|&pixel| pixel * conv.outputs).try_vec()?,
            zero_runs: None,
        })
    }
}

impl<T: Float, const K_STEP: usize> ConvAlgorithm<T> for Direct<K_STEP> {
    type Weights = PackedFilters<T, K_STEP>;

    fn cost(conv: &Convolution) -> Option<Cost> {
        let (inputs, outputs) = conv.group_size();
        let run_len = conv.run_taps() * inputs;
        let kernel = kernel::<T>(K_STEP).filter(|kernel| kernel.takes_runs_of(run_len))?;
        let runs = conv.sliding.tap_count() / conv.run_taps();
        // A short tile takes nearly as long as a whole one.
        let pixels = if K_STEP > 1 { conv.pixels().max(kernel.rows as f64) } else { conv.pixels() };
        let share = Borders::of(conv, K_STEP).map_or(1.0, |borders| borders.share_computed);
        Some(share * pixels * conv.groups as f64 * row_cost(kernel, runs, run_len, outputs) + padding_cost(conv))
    }

    fn run(filters: &Self::Weights, io: &ConvIo<T>) -> Result<()> {
        // SAFETY: the output is borrowed by `io` alone, and each piece has its own part of that.
        unsafe {
            if io.conv().is_pointwise() {
                return filters.run_whole(io.conv(), io.input(), io.output());
            }
            for_each_piece(io, |conv, input, output| filters.run_whole(conv, input, &output))
        }
    }
}

/// Cuts the images into pieces, for an algorithm that copies its input.
pub fn for_each_piece<T: Float>(
    io: &ConvIo<T>,
    compute: impl Fn(&Convolution, &[T], Output<T>) -> Result<()> + Sync,
) -> Result<()> {
    let conv = io.conv();
    let run_piece = |piece: Piece| {
        let input = &io.input()[piece.inputs(conv.inputs)];
        compute(&Convolution { sliding: piece.sliding, ..*conv }, input, io.output().part(piece.outputs(conv.outputs)))
    };
    // A thread that copies its own piece finds that in its cache, and all groups take turns at it there.
    let threads = parallel::available_threads();
    let wanted = io.input().len().div_ceil(PRIVATE_PIECE).max(if threads > 1 { 4 * threads } else { 1 });
    let pieces = conv.sliding.pieces(wanted.min(conv.sliding.output_len(1) / LEAST_PIXELS));
    if conv.is_light() && pieces.len() >= 4 * threads {
        return parallel::try_for_each(pieces, run_piece);
    }
    conv.sliding.pieces(io.input().len().div_ceil(SHARED_PIECE)).into_iter().try_for_each(run_piece)
}
