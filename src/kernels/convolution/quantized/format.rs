//! The integers that stand for floats, and how a block of floats finds its scale.

use bytemuck::Pod;

use crate::Precision;
use crate::epilogue::ROUNDER;
use crate::gemm::{Domain, Kernel, int8_kernels, int16_kernels};
use crate::vector::{Vector, fold_lanes};

/// Blocks are whole numbers of these.
pub const LANES: usize = 16;
/// The sizes of a block whose squares and whose scale are normal numbers.
const USUAL: std::ops::Range<f32> = 1e-15..1e15;

pub trait Format: 'static {
    /// Of a patch, and of a filter.
    type Level: Pod + Send + Sync;
    type Weight: Pod + Send + Sync;

    const PRECISION: Precision;
    /// The most elements that share a scale.
    const BLOCK: usize;
    /// What a layer must save, in cycles and as a factor on its time, to be worth the loss of accuracy.
    const LEAST_SAVING: f64;
    const MARGIN: f64;

    fn kernel() -> &'static Kernel<Self::Level, Self::Weight, f32>;

    fn greatest_level() -> f32;

    /// Of one block of a patch. It must be `#[inline(always)]`, to get the vector's instructions.
    fn scaling<V: Vector<f32>>(values: &[f32], greatest_level: f32) -> Option<Scaling>;

    fn level(bits: u32) -> Self::Level;

    /// The level that the kernel takes for 0.
    fn kernel_zero() -> f32 {
        Self::kernel().lowers_by as f32
    }

    /// Returns the real value of one step, and the sum of the real values that the levels stand for.
    fn quantize_weights(values: &[f32], levels: &mut [Self::Weight]) -> Option<[f32; 2]>;
}

/// A value's level is `value * factor + zero`, rounded.
#[derive(Clone, Copy, Default)]
pub struct Scaling {
    factor: f32,
    zero: f32,
}

impl Scaling {
    /// The real values of one step, and of the level that the kernel takes for 0.
    #[inline(always)]
    pub fn inverse(self, kernel_zero: f32) -> [f32; 2] {
        let step = if self.factor == 0.0 { 0.0 } else { self.factor.recip() };
        [step, (kernel_zero - self.zero) * step]
    }

    /// Leaves each value's level in its low bits, for [`Format::level`].
    #[inline(always)]
    pub fn apply<V: Vector<f32>>(self, values: &mut [f32]) {
        let [factor, shift] = [V::splat(self.factor), V::splat(ROUNDER + self.zero)];
        for values in values.chunks_exact_mut(V::LANES) {
            // SAFETY: the chunk has a whole vector.
            unsafe { vector_of::<V>(values).mul_add(factor, shift).store(values.as_mut_ptr()) };
        }
    }
}

#[inline(always)]
fn vector_of<V: Vector<f32>>(values: &[f32]) -> V {
    // SAFETY: the slice has a whole vector.
    unsafe { V::load(values[..V::LANES].as_ptr()) }
}

/// The bits of the largest magnitude. Those of a NaN are larger than any number's.
#[inline(always)]
fn largest_bits(values: &[f32]) -> u32 {
    values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest))
}

/// What takes a block of some size to so many levels. It is 0 for a block of zeros.
#[inline(always)]
fn factor_for(size: f32, levels: f32, values: &[f32]) -> Option<f32> {
    if USUAL.contains(&size) { Some(levels / size) } else { (largest_bits(values) == 0).then_some(0.0) }
}

/// As [`Format::quantize_weights`], where no level is over `greatest` and the levels' norm is not over `norm`.
fn quantize_filter<W>(
    values: &[f32],
    [greatest, norm]: [f64; 2],
    levels: &mut [W],
    cast: fn(f64) -> W,
) -> Option<[f32; 2]> {
    let values = || values.iter().map(|&value| f64::from(value));
    let largest = values().fold(0.0, |largest, value| value.abs().max(largest));
    let own_norm = values().map(|value| value * value).sum::<f64>().sqrt();
    let step = (largest / greatest).max(own_norm / norm);
    let mut sum = 0.0;
    for (level, value) in levels.iter_mut().zip(values()) {
        let rounded = if step == 0.0 { 0.0 } else { (value / step).round_ties_even() };
        sum += rounded;
        *level = cast(rounded);
    }
    // A filter too small for this is nothing beside any other, and next to nothing beside a bias.
    (own_norm < f64::from(USUAL.end)).then_some([step as f32, (sum * step) as f32])
}

/// 16-bit integers. No sum overflows, since none is over the product of its factors' norms.
pub struct Words;

impl Format for Words {
    type Level = i16;
    type Weight = i16;

    const PRECISION: Precision = Precision::High;
    const BLOCK: usize = 256;
    const LEAST_SAVING: f64 = 20_000.0;
    const MARGIN: f64 = 1.15;

    fn kernel() -> &'static Kernel<i16, i16, f32> {
        &int16_kernels()[0]
    }

    /// It bounds the norm too, with room for what rounding adds to that.
    fn greatest_level() -> f32 {
        32_700.0
    }

    #[inline(always)]
    fn scaling<V: Vector<f32>>(values: &[f32], greatest_level: f32) -> Option<Scaling> {
        let mut squares = V::splat(0.0);
        for values in values.chunks_exact(V::LANES) {
            let values = vector_of::<V>(values);
            squares = values.mul_add(values, squares);
        }
        let norm = fold_lanes(squares, |a, b| a + b).sqrt();
        Some(Scaling { factor: factor_for(norm, greatest_level, values)?, zero: 0.0 })
    }

    #[inline(always)]
    fn level(bits: u32) -> i16 {
        bits as i16
    }

    fn quantize_weights(values: &[f32], levels: &mut [i16]) -> Option<[f32; 2]> {
        quantize_filter(values, [32_767.0, 65_500.0], levels, |level| level as i16)
    }
}

/// Unsigned bytes that span a patch's range, by signed bytes.
pub struct Bytes;

impl Format for Bytes {
    type Level = u8;
    type Weight = i8;

    const PRECISION: Precision = Precision::Medium;
    const BLOCK: usize = 512;
    const LEAST_SAVING: f64 = 70_000.0;
    const MARGIN: f64 = 1.3;

    fn kernel() -> &'static Kernel<u8, i8, f32> {
        &int8_kernels()[0]
    }

    fn greatest_level() -> f32 {
        if Self::kernel().domain == Domain::SmallBytes { 128.0 } else { 255.0 }
    }

    #[inline(always)]
    fn scaling<V: Vector<f32>>(values: &[f32], greatest_level: f32) -> Option<Scaling> {
        let [mut lows, mut highs, mut sums] = [V::splat(0.0); 3];
        for values in values.chunks_exact(V::LANES) {
            let values = vector_of::<V>(values);
            lows = values.clamp(V::splat(f32::NEG_INFINITY), lows);
            highs = values.clamp(highs, V::splat(f32::INFINITY));
            sums = sums.add(values);
        }
        let low = fold_lanes(lows, |a, b| if a < b { a } else { b });
        let high = fold_lanes(highs, |a, b| if a > b { a } else { b });
        // The bounds forget a NaN, and the sum does not.
        let range = high - low + 0.0 * fold_lanes(sums, |a, b| a + b);
        // One level is spare, since zero must fall on a level.
        let factor = factor_for(range, greatest_level - 1.0, values)?;
        Some(Scaling { factor, zero: (0.5 - low * factor + ROUNDER) - ROUNDER })
    }

    #[inline(always)]
    fn level(bits: u32) -> u8 {
        bits as u8
    }

    fn quantize_weights(values: &[f32], levels: &mut [i8]) -> Option<[f32; 2]> {
        quantize_filter(values, [127.0, f64::INFINITY], levels, |level| level as i8)
    }
}
