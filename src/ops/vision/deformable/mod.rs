//! Layers that sample images at places that the network moves.

mod convolution;
mod patches;
mod pooling;

use mxide_graph::prelude::*;

pub fn operators() -> Vec<OpDef> {
    convolution::operators().into_iter().chain([pooling::def().listed_as(crate::images::list_as_symbols)]).collect()
}

/// One pixel's part in a sample along an axis.
#[derive(Clone, Copy)]
struct Tap<T> {
    pixel: usize,
    weight: T,
    /// How the weight changes as the sample moves.
    slope: T,
}

impl<T: Float> Tap<T> {
    /// The pixels on both sides of a place above -1 and below `len`. Beyond the ends there are zeros.
    #[inline(always)]
    fn around(place: T, len: usize) -> [Option<Self>; 2] {
        let next = (place + T::ONE).as_i64() as usize;
        let share = place + T::ONE - T::of_i64(next as i64);
        [
            (1..=len).contains(&next).then(|| Self { pixel: next - 1, weight: T::ONE - share, slope: -T::ONE }),
            (next < len).then_some(Self { pixel: next, weight: share, slope: T::ONE }),
        ]
    }

    /// As [`around`](Self::around), but a place beyond an end counts as that end.
    #[inline(always)]
    fn within(place: T, len: usize) -> [Option<Self>; 2] {
        let end = |pixel| [Some(Self { pixel, weight: T::ONE, slope: T::ZERO }), None];
        match place {
            _ if place >= T::of_i64(len as i64 - 1) => end(len - 1),
            _ if place < T::ZERO => end(0),
            _ => Self::around(place, len),
        }
    }
}
