//! The input of a convolution as the left factor of a product, which reads each patch where it lies.

use mxide_tensor::{Element, Result, Scratch, Shape};

use super::{Convolution, PaddedInput};
use crate::gemm::{Offsets, Packed, PanelLayout, Patches};
use crate::strided::{Window, gather};

pub struct InputPatches<'a, T> {
    conv: &'a Convolution,
    input: PaddedInput<'a, T>,
    /// Where each window starts, unless they are simply the pixels.
    windows: Option<Vec<usize>>,
    runs: Vec<usize>,
    run_taps: usize,
}

impl<'a, T: Element> InputPatches<'a, T> {
    pub fn new(conv: &'a Convolution, images: &'a [T]) -> Result<Self> {
        Self::in_runs_of(conv.run_taps(), conv, images)
    }

    pub fn in_runs_of(run_taps: usize, conv: &'a Convolution, images: &'a [T]) -> Result<Self> {
        let input = PaddedInput::for_taps(images, &conv.sliding, conv.inputs)?;
        let windows = (!conv.sliding.is_pointwise()).then(|| input.windows(&conv.sliding)).transpose()?;
        let runs = input.runs(&conv.sliding, run_taps)?;
        Ok(Self { conv, input, windows, runs, run_taps })
    }

    /// With a row for each output pixel.
    pub fn of_group(&self, group: usize) -> Patches<'_, T> {
        let channels = self.conv.group_size().0;
        Patches {
            data: &self.input.data()[group * channels..],
            count: self.conv.sliding.output_len(1),
            rows: self.windows.as_deref().map_or(Offsets::Every(self.conv.inputs), Offsets::Listed),
            runs: &self.runs,
            run_len: self.run_taps * channels,
            stride: 1,
        }
    }
}

/// One group's filters as the right factor for those patches.
pub fn pack_filters<T: Element>(conv: &Convolution, filters: &[T], layout: PanelLayout) -> Result<Packed<T>> {
    let (inputs, outputs) = conv.group_size();
    let given = Window::whole(&Shape::from([outputs, inputs, conv.sliding.tap_count()]));
    let mut by_tap = Scratch::new(filters.len())?;
    gather(filters, &given.permute(&[0, 2, 1]), &mut by_tap);

    let run_len = conv.run_taps() * inputs;
    let rest = run_len % layout.k_step;
    if rest > 0 {
        // A run's last step starts early, so it has zeros for what it reads again.
        let padded_len = run_len.next_multiple_of(layout.k_step);
        let mut padded = Scratch::zeroed(by_tap.len() / run_len * padded_len)?;
        for (run, padded) in by_tap.chunks(run_len).zip(padded.chunks_mut(padded_len)) {
            let (whole_steps, last_step) = run.split_at(run_len - rest);
            padded[..whole_steps.len()].copy_from_slice(whole_steps);
            padded[padded_len - rest..].copy_from_slice(last_step);
        }
        by_tap = padded;
    }
    Packed::from_columns(layout, &by_tap, by_tap.len() / outputs, outputs)
}
