//! Skips the taps that read padding, which on a small image or volume are a good part of all.
//!
//! Output pixels are listed zone by zone, so that the rows of a tile mostly have the same taps inside the image.

use std::ops::Range;

use mxide_tensor::{Result, fallible};

use super::Convolution;
use crate::sliding::Slide;

/// The least share of the products, and the fewest products of a pixel, that repay listing the pixels.
const LEAST_SHARE: f64 = 0.08;
const LEAST_PRODUCTS: f64 = 600.0;
/// The share of the padding that is skipped. The rest is in tiles that span several zones.
const SKIPPED: f64 = 0.8;
/// With fewer channels, one tap is too short to be a run.
const LEAST_RUN: usize = 16;

/// Neighbouring outputs along one axis, and the taps that they have inside the input.
struct Zone {
    outputs: Range<usize>,
    taps: Range<usize>,
}

impl Slide {
    fn zones(self) -> impl Iterator<Item = Zone> {
        let mut first = 0;
        std::iter::from_fn(move || {
            let taps = (first < self.output).then(|| self.taps(first))?;
            // It ends where the tap before these enters the input, or the last of them leaves it.
            let first_reaching =
                |place: usize, tap: usize| place.saturating_sub(tap * self.dilate).div_ceil(self.stride);
            let enters = taps.start.checked_sub(1).map(|tap| first_reaching(self.pad, tap));
            let leaves = taps.end.checked_sub(1).map(|tap| first_reaching(self.pad + self.input, tap));
            let end = enters.into_iter().chain(leaves).fold(self.output, usize::min);
            Some(Zone { outputs: std::mem::replace(&mut first, end)..end, taps })
        })
    }

    fn share_inside(&self) -> f64 {
        let inside: usize = self.zones().map(|zone| zone.outputs.len() * zone.taps.len()).sum();
        inside as f64 / (self.output * self.kernel) as f64
    }
}

pub struct Borders {
    /// The convolution's axes. If a run is a whole row of taps, the width has one tap and no padding.
    axes: [Slide; 3],
    batch: usize,
    pub run_taps: usize,
    /// The share of the products that are left.
    pub share_computed: f64,
}

impl Borders {
    /// `None` unless they are worth skipping, with a kernel of that step.
    pub fn of(conv: &Convolution, k_step: usize) -> Option<Self> {
        let channels = conv.group_size().0;
        let most_runs = u64::BITS as usize;
        let are_taps_runs = channels >= LEAST_RUN && channels.is_multiple_of(k_step);
        let run_taps = if are_taps_runs && conv.sliding.tap_count() <= most_runs { 1 } else { conv.run_taps() };
        if conv.sliding.tap_count() / run_taps > most_runs {
            return None;
        }
        let mut axes = conv.sliding.axes;
        if run_taps > 1 {
            axes[2] = Slide { input: axes[2].output, output: axes[2].output, ..Slide::UNIT };
        }
        let saved = SKIPPED * (1.0 - axes.iter().map(Slide::share_inside).product::<f64>());
        let is_worth_it = saved >= LEAST_SHARE && saved * conv.weights_len() as f64 >= LEAST_PRODUCTS;
        is_worth_it.then_some(Self { axes, batch: conv.sliding.batch, run_taps, share_computed: 1.0 - saved })
    }

    /// Every output pixel once, and for each a bit for every run that lies in the padding.
    pub fn list(&self) -> Result<(Vec<usize>, Vec<u64>)> {
        let [depth, height, width] = self.axes;
        let count = self.batch * depth.output * height.output * width.output;
        let (mut pixels, mut zero_runs) = (fallible::with_capacity(count)?, fallible::with_capacity(count)?);
        for planes in depth.zones() {
            for rows in height.zones() {
                for columns in width.zones() {
                    let zone = [&planes, &rows, &columns];
                    self.list_zone(zone, &mut pixels);
                    zero_runs.resize(pixels.len(), !self.runs_inside(zone));
                }
            }
        }
        Ok((pixels, zero_runs))
    }

    fn list_zone(&self, [planes, rows, columns]: [&Zone; 3], pixels: &mut Vec<usize>) {
        let [depth, height, width] = self.axes;
        for plane in (0..self.batch).flat_map(|image| planes.outputs.clone().map(move |z| image * depth.output + z)) {
            for first in rows.outputs.clone().map(|y| (plane * height.output + y) * width.output) {
                pixels.extend(first + columns.outputs.start..first + columns.outputs.end);
            }
        }
    }

    fn runs_inside(&self, [planes, rows, columns]: [&Zone; 3]) -> u64 {
        let [_, height, width] = self.axes;
        let of_row = columns.taps.clone().fold(0, |bits, x| bits | 1 << x);
        let of_plane = rows.taps.clone().fold(0, |bits, y| bits | of_row << (y * width.kernel));
        planes.taps.clone().fold(0, |bits, z| bits | of_plane << (z * height.kernel * width.kernel))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::convolution::tests::slide;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(500))]
        #[test]
        fn zones_give_each_output_its_own_taps(mut axis in slide(), more_padding in 0..9usize) {
            axis.pad += more_padding;
            axis.output += 2 * more_padding / axis.stride;
            let zones = Vec::from_iter(axis.zones().take(axis.output + 1));
            prop_assert!(zones.iter().all(|zone| !zone.outputs.is_empty()));
            let listed = zones.iter().flat_map(|zone| zone.outputs.clone().map(|output| (output, zone.taps.clone())));
            prop_assert!(listed.eq((0..axis.output).map(|output| (output, axis.taps(output)))));
        }
    }
}
