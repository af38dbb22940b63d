//! A convolution's gradients, as products over the same tiles as its forward pass.

use mxide_tensor::{Float, Result, Scratch, TryCollect};

use super::{Convolution, Frame, Tiling, depthwise};
use crate::gemm::{Epilogue, Matrix, Offsets, Packed, Panels, Patches, matmul, multiply, pack, packed_len};
use crate::parallel;
use crate::sliding::Slide;
use crate::strided::{Window, gather};
use crate::transpose::transpose;
use crate::vector::Disjoint;

/// The values that a scatter holds at once.
const MOST_SHARES: usize = 1 << 22;

impl Convolution {
    pub fn backward_input<T: Float>(
        &self,
        output_gradient: &[T],
        weights: &[T],
        input_gradient: &mut [T],
    ) -> Result<()> {
        if self.is_depthwise() {
            return depthwise::backward_input(self, output_gradient, weights, input_gradient);
        }
        if let Some(tiling) = self.mirrored().as_ref().and_then(Tiling::of::<T>) {
            let mut packed = Scratch::new(packed_len::<T>(9 * self.outputs, self.inputs))?;
            self.pack_mirrored(weights, &mut packed);
            return tiling.forward(output_gradient, &packed, input_gradient, &Epilogue::default());
        }
        if !self.spreads_by_phases() {
            return self.scatter_to_input(output_gradient, weights, input_gradient);
        }
        let mut packed = Scratch::new(self.packed_phases_len::<T>())?;
        self.pack_phases(weights, &mut packed)?;
        self.spread(output_gradient, &packed, input_gradient, &Epilogue::default())
    }

    /// The convolution that gives the input's gradient from the output's, if there is no stride.
    fn mirrored(&self) -> Option<Self> {
        let mut sliding = self.sliding;
        for axis in &mut sliding.axes {
            let pad = ((axis.kernel - 1) * axis.dilate).checked_sub(axis.pad).filter(|_| axis.stride == 1)?;
            *axis = Slide { input: axis.output, output: axis.input, pad, ..*axis };
        }
        Some(Self { inputs: self.outputs, outputs: self.inputs, groups: self.groups, sliding })
    }

    /// Packs the weights of [`mirrored`](Self::mirrored), for one group.
    fn pack_mirrored<T: Float>(&self, weights: &[T], packed: &mut [T]) {
        let (Panels { lanes, width }, taps) = (Panels::of::<T>(), self.sliding.tap_count());
        let (depth, target) =
            (taps * self.outputs, Disjoint::new(&mut packed[..packed_len::<T>(taps * self.outputs, self.inputs)]));
        parallel::for_each(parallel::ranges(self.outputs, self.filter_len()), |filters| {
            for (filter, first) in
                filters.flat_map(|filter| (0..self.inputs).step_by(width).map(move |first| (filter, first)))
            {
                let used = width.min(self.inputs - first);
                let padded = used.next_multiple_of(lanes);
                let row = |tap: usize| target.at(first * depth + ((taps - 1 - tap) * self.outputs + filter) * padded);
                // SAFETY: within the packed length, and each task has its own rows.
                unsafe {
                    transpose(&weights[(filter * self.inputs + first) * taps..], taps, (used, taps), row);
                    (0..taps)
                        .filter(|_| padded > used)
                        .for_each(|tap| row(tap).add(used).write_bytes(0, padded - used));
                }
            }
        });
    }

    /// Adds each output pixel's share to its sources, for kernels so large that most taps of a gather would read zeros.
    fn scatter_to_input<T: Float>(&self, output_gradient: &[T], weights: &[T], input_gradient: &mut [T]) -> Result<()> {
        let (sliding, (inputs, outputs), len) = (&self.sliding, self.group_size(), self.filter_len());
        let (width, taps, pixels) = (sliding.axes[2].output, sliding.tap_count(), output_gradient.len() / self.outputs);
        let block = (MOST_SHARES / len).clamp(1, pixels.max(1));
        let mut shares = Scratch::new(block * len)?;
        input_gradient.fill(T::ZERO);
        for (group, filters) in weights.chunks(outputs * len).enumerate() {
            for first in (0..pixels).step_by(block) {
                let (count, gradient) = (block.min(pixels - first), &output_gradient[first * self.outputs..]);
                let gradient = Matrix::strided(&gradient[group * outputs..], count, outputs, self.outputs);
                let shares = &mut shares[..count * len];
                matmul(gradient, Matrix::new(filters, outputs, len), shares, &Epilogue::default())?;
                for (pixel, shares) in (first..).zip(shares.chunks(len)) {
                    sliding.for_each_source(&sliding.source_rows(pixel / width), pixel % width, |tap, source| {
                        let sums = &mut input_gradient[source * self.inputs + group * inputs..][..inputs];
                        sums.iter_mut().zip(shares[tap..].iter().step_by(taps)).for_each(|(sum, &share)| *sum += share);
                    });
                }
            }
        }
        Ok(())
    }

    pub fn backward_weights<T: Float>(
        &self,
        input: &[T],
        output_gradient: &[T],
        weight_gradient: &mut [T],
    ) -> Result<()> {
        if self.is_depthwise() {
            return depthwise::backward_weights(self, input, output_gradient, weight_gradient);
        }
        let (axes, (inputs, outputs), len) = (&self.sliding.axes, self.group_size(), self.filter_len());
        let (mut transposed, filters) =
            (Scratch::new(len * outputs)?, Window::whole(&[len, outputs].into()).permute(&[1, 0]));
        if let Some(tiling) = Tiling::of::<T>(self)
            && tiling.suits_weight_gradient(input, output_gradient)?
        {
            tiling.backward_weights(input, output_gradient, &mut transposed)?;
            gather(&transposed, &filters, weight_gradient);
            return Ok(());
        }
        let frame = Frame::for_taps(input, &self.sliding, self.inputs)?;
        // A row of the product is one channel of one tap, and a run is a row of output pixels.
        let taps = frame.grid(1, axes.map(|axis| (0, axis.kernel, axis.dilate)))?;
        let rows: Vec<_> = taps.iter().flat_map(|&tap| tap..tap + inputs).try_vec()?;
        let target_rows: Vec<_> =
            (0..taps.len()).flat_map(|tap| (tap * outputs..len * outputs).step_by(taps.len() * outputs)).try_vec()?;
        let runs = frame.grid(
            self.sliding.batch,
            [0, 1, 2].map(|at| (0, if at < 2 { axes[at].output } else { 1 }, axes[at].stride)),
        )?;
        let (pixels, step) = (runs.len() * axes[2].output, axes[2].stride * self.inputs);
        let mut packed = Scratch::new(packed_len::<T>(pixels, outputs))?;
        for (group, gradient) in weight_gradient.chunks_mut(len * outputs).enumerate() {
            pack(Matrix::strided(&output_gradient[group * outputs..], pixels, outputs, self.outputs), &mut packed);
            let data = &frame.data()[group * inputs..];
            let patches =
                Patches { data, count: len, rows: Offsets::Listed(&rows), runs: &runs, run_len: axes[2].output, step };
            multiply(
                &patches,
                Packed::new(&packed, pixels, outputs),
                &mut transposed,
                Offsets::Listed(&target_rows),
                &Epilogue::default(),
            );
            gather(&transposed, &filters, gradient);
        }
        Ok(())
    }
}
