//! The integers that stand for floats, and how a block of floats finds its scale.

use bytemuck::Pod;

use crate::Precision;
use crate::gemm::{Domain, Kernel, int8_kernels, int16_kernels};

/// Blocks are whole numbers of these.
pub const LANES: usize = 16;
/// Adding this leaves the rounded number in the low bits, which vectorises where a cast does not.
const ROUNDER: f32 = (3 << 22) as f32;
/// The sizes of a block whose squares and whose scale are normal numbers.
const USUAL: std::ops::Range<f32> = 1e-15..1e15;

pub trait Format: 'static {
    /// Of a patch, and of a filter.
    type Level: Pod + Send + Sync;
    type Weight: Pod + Send + Sync;

    const PRECISION: Precision;
    /// The most elements that share a scale.
    const BLOCK: usize;

    fn kernel() -> &'static Kernel<Self::Level, Self::Weight, f32>;

    fn greatest_level() -> f32;

    /// Returns the real values of one step and of the level 0. It must be `#[inline(always)]`, to be vectorised.
    fn quantize_patch(values: &[f32], greatest_level: f32, levels: &mut [Self::Level]) -> Option<[f32; 2]>;

    /// Returns the real value of one step, and the sum of the real values that the levels stand for.
    fn quantize_weights(values: &[f32], levels: &mut [Self::Weight]) -> Option<[f32; 2]>;
}

/// Lane by lane, and then the lanes: the compiler may not reorder a sum of floats itself.
#[inline(always)]
fn sum_of_squares(values: &[f32]) -> f32 {
    let mut lanes = [0.0; LANES];
    for vector in values.as_chunks::<LANES>().0 {
        for (lane, &value) in lanes.iter_mut().zip(vector) {
            *lane += value * value;
        }
    }
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] += lanes[lane + half];
        }
    }
    lanes[0]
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

#[inline(always)]
fn step_of(factor: f32) -> f32 {
    if factor == 0.0 { 0.0 } else { factor.recip() }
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

    fn kernel() -> &'static Kernel<i16, i16, f32> {
        &int16_kernels()[0]
    }

    /// It bounds the norm too, with room for what rounding adds to that.
    fn greatest_level() -> f32 {
        32_700.0
    }

    #[inline(always)]
    fn quantize_patch(values: &[f32], greatest_level: f32, levels: &mut [i16]) -> Option<[f32; 2]> {
        let norm = sum_of_squares(values).sqrt();
        let factor = factor_for(norm, greatest_level, values)?;
        levels.iter_mut().zip(values).for_each(|(level, value)| *level = (value * factor + ROUNDER).to_bits() as i16);
        Some([step_of(factor), 0.0])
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

    fn kernel() -> &'static Kernel<u8, i8, f32> {
        &int8_kernels()[0]
    }

    fn greatest_level() -> f32 {
        if Self::kernel().domain == Domain::SmallBytes { 128.0 } else { 255.0 }
    }

    #[inline(always)]
    fn quantize_patch(values: &[f32], greatest_level: f32, levels: &mut [u8]) -> Option<[f32; 2]> {
        // As integers, the bits of positive numbers ascend; without a sign, so do those of negative ones. Either has NaN
        // at its end.
        let mut high = 0;
        let mut low = (-0f32).to_bits();
        for value in values {
            high = high.max(value.to_bits() as i32);
            low = low.max(value.to_bits());
        }
        let [high, low] = [f32::from_bits(high as u32), f32::from_bits(low)];
        // One level is spare, since zero must fall on a level.
        let factor = factor_for(high - low, greatest_level - 1.0, values)?;
        let zero = (0.5 - low * factor + ROUNDER) - ROUNDER;
        let shift = ROUNDER + zero;
        levels.iter_mut().zip(values).for_each(|(level, value)| *level = (value * factor + shift).to_bits() as u8);
        let step = step_of(factor);
        Some([step, (Self::kernel().lowers_by as f32 - zero) * step])
    }

    fn quantize_weights(values: &[f32], levels: &mut [i8]) -> Option<[f32; 2]> {
        quantize_filter(values, [127.0, f64::INFINITY], levels, |level| level as i8)
    }
}
