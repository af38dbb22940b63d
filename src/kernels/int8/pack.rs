//! Filters in the order that the tiles read them, which is the same for every instruction set.

use bytemuck::{cast_slice, cast_slice_mut};

use super::micro::{LANES, QUAD};
use crate::convolution::Convolution;
use crate::parallel;

/// Packed filters, with three numbers for each output channel.
#[derive(Clone, Copy)]
pub struct Filters<'a> {
    /// The real value of a weight of 1.
    pub steps: &'a [f32],
    pub bias: &'a [f32],
    /// The sum of the weights.
    pub(super) totals: &'a [i32],
    pub(super) weights: &'a [i8],
}

/// How a filter divides into runs of adjacent input bytes.
pub(super) struct Runs {
    /// The taps along the width that one run spans.
    pub taps: usize,
    pub count: usize,
    /// The length of a run in quads. Zero weights fill up the last.
    pub quads: usize,
}

impl Runs {
    pub fn of(convolution: &Convolution) -> Self {
        let width = convolution.sliding.axes[2];
        let taps = if convolution.groups == 1 && width.dilate == 1 { width.kernel } else { 1 };
        let quads = (taps * convolution.group_size().0).div_ceil(QUAD);
        Self { taps, count: convolution.sliding.tap_count() / taps, quads }
    }

    /// The bytes of one block's filters.
    pub fn block_len(&self) -> usize {
        self.count * self.quads * QUAD * LANES
    }
}

impl<'a> Filters<'a> {
    /// How many f32 hold the packed filters. The first is the first of the [`steps`](Self::steps).
    pub fn packed_len(convolution: &Convolution) -> usize {
        let bytes = match convolution.is_depthwise() {
            true => convolution.outputs * convolution.filter_len(),
            false => {
                convolution.groups * convolution.group_size().1.div_ceil(LANES) * Runs::of(convolution).block_len()
            }
        };
        3 * convolution.outputs + bytes.div_ceil(size_of::<f32>())
    }

    /// Equal for convolutions that pack weights of one shape alike.
    pub fn layout(convolution: &Convolution) -> [usize; 2] {
        [convolution.groups, Runs::of(convolution).taps]
    }

    /// `weights` are laid out as `(output channel, input channel, taps)`.
    pub fn pack(convolution: &Convolution, weights: &[i8], steps: &[f32], bias: &[f32], packed: &mut [f32]) {
        let (count, len, taps) = (convolution.outputs, convolution.filter_len(), convolution.sliding.tap_count());
        let filter = |channel: usize| &weights[channel * len..][..len];
        let (numbers, packed) = packed.split_at_mut(3 * count);
        numbers[..count].copy_from_slice(steps);
        numbers[count..2 * count].copy_from_slice(bias);
        for (channel, total) in cast_slice_mut::<_, i32>(&mut numbers[2 * count..]).iter_mut().enumerate() {
            *total = filter(channel).iter().fold(0, |total, &weight| total.wrapping_add(weight.into()));
        }
        let packed = cast_slice_mut::<_, i8>(packed);
        if convolution.is_depthwise() {
            return weights.iter().enumerate().for_each(|(at, &weight)| packed[at % len * count + at / len] = weight);
        }
        let (runs, (inputs, outputs)) = (Runs::of(convolution), convolution.group_size());
        let tap_start = |tap| tap / runs.taps * runs.quads * QUAD + tap % runs.taps * inputs;
        let (tap_starts, blocks): (Vec<_>, _) = ((0..taps).map(tap_start).collect(), outputs.div_ceil(LANES));
        parallel::for_each_row(packed, runs.block_len(), runs.block_len(), |block, packed| {
            packed.fill(0);
            let (group, first) = (block / blocks, block % blocks * LANES);
            for lane in 0..LANES.min(outputs - first) {
                for (input, weights) in filter(group * outputs + first + lane).chunks(taps).enumerate() {
                    for (start, &weight) in tap_starts.iter().zip(weights) {
                        let at = start + input;
                        packed[(at / QUAD * LANES + lane) * QUAD + at % QUAD] = weight;
                    }
                }
            }
        });
    }

    pub fn new(convolution: &Convolution, packed: &'a [f32]) -> Self {
        assert_eq!(packed.len(), Self::packed_len(convolution));
        let part = |index: usize| &packed[index * convolution.outputs..][..convolution.outputs];
        let weights = cast_slice(&packed[3 * convolution.outputs..]);
        Self { steps: part(0), bias: part(1), totals: cast_slice(part(2)), weights }
    }
}
