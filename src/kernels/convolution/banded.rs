//! Two or three layers, a few rows at a time, so that the large images between them never leave the cache.
//!
//! That is a depthwise convolution with the pointwise ones around it, or a convolution with the maximum or the pointwise
//! convolution behind it.

use std::ops::Range;

use mxide_engine::thread_count;
use mxide_tensor::{Float, Result, Scratch};

use super::{Convolution, Tiling};
use crate::gemm::Epilogue;
use crate::parallel;
use crate::pooling::{Pool, Pooling};
use crate::sliding::{Slide, Sliding};

/// The elements of a depthwise input that stay in the cache without help.
const CACHED: usize = 1 << 16;
/// As many for any other image, whose layers do more with each element.
const CACHED_FOR_OTHERS: usize = 1 << 19;
/// The elements of an image between two layers that one step adds.
const STEP: usize = 1 << 16;
/// The fewest output rows of a task, which computes the rows on its borders again.
const LEAST_ROWS: usize = 7;

/// A convolution with its packed weights.
#[derive(Clone, Copy)]
pub struct Layer<'a, T> {
    pub convolution: Convolution,
    pub packed: &'a [T],
    pub epilogue: Epilogue<'a, T>,
}

#[derive(Clone, Copy)]
pub enum Middle<'a, T> {
    Convolution(Layer<'a, T>),
    Maximum(Pooling),
}

/// Only the last of these layers may have a residual, and `after` is pointwise.
pub struct Banded<'a, T> {
    pub before: Option<Layer<'a, T>>,
    pub middle: Middle<'a, T>,
    pub after: Option<Layer<'a, T>>,
}

impl Sliding {
    /// Whether bands of its output rows can be computed from bands of its input, and are enough for the threads.
    fn has_bands(&self) -> bool {
        let [depth, height, _] = self.axes;
        let is_first_row_fed = height.pad <= (height.kernel - 1) * height.dilate;
        let is_last_row_fed = height.output.saturating_sub(1) * height.stride < height.input + height.pad;
        let is_shared_well = self.output_rows() >= LEAST_ROWS * thread_count();
        depth == Slide::UNIT && is_first_row_fed && is_last_row_fed && is_shared_well
    }

    /// The input rows that some output rows read.
    fn reach(&self, rows: &Range<usize>) -> Range<usize> {
        let Slide { input, kernel, stride, dilate, pad, .. } = self.axes[1];
        let end = (rows.end - 1) * stride + (kernel - 1) * dilate + 1 - pad;
        (rows.start * stride).saturating_sub(pad)..end.min(input)
    }

    /// From just the [`reach`](Self::reach) of some rows of one image to those rows.
    fn band(&self, rows: &Range<usize>) -> Self {
        let [_, height, width] = self.axes;
        let reach = self.reach(rows);
        let pad = reach.start + height.pad - rows.start * height.stride;
        Self::new(1, &[Slide { input: reach.len(), output: rows.len(), pad, ..height }, width])
    }
}

impl Convolution {
    pub fn is_pointwise(&self) -> bool {
        let is_plain = |axis: &Slide| axis.kernel == 1 && axis.stride == 1 && axis.input == axis.output;
        self.groups == 1 && self.sliding.axes.iter().all(is_plain)
    }

    /// Whether it is depthwise, and large enough to gain from being the middle of a [`Banded`].
    pub fn is_worth_separating(&self) -> bool {
        let is_large = self.sliding.product(|axis| axis.input) * self.inputs >= CACHED;
        self.is_depthwise() && is_large && self.sliding.has_bands()
    }

    /// Whether the next layer gains from reading its output in bands. Winograd's method wants whole images, and large
    /// filters would push the bands out of the cache.
    pub fn gives_bands(&self) -> bool {
        let is_large = self.sliding.product(|axis| axis.output) * self.outputs >= CACHED_FOR_OTHERS;
        let is_light = self.outputs * self.filter_len() <= STEP && Tiling::of::<f32>(self).is_none();
        is_large && is_light && self.sliding.has_bands()
    }
}

impl Pooling {
    /// A mean would count the border of a band as padding.
    pub fn takes_bands(&self) -> bool {
        self.pool == Pool::Max && self.sliding.has_bands()
    }
}

impl<T: Float> Layer<'_, T> {
    /// Computes the part of its output that starts at `offset`.
    fn run(&self, sliding: Sliding, input: &[T], output: &mut [T], offset: usize) -> Result<()> {
        let epilogue = Epilogue { residual: self.epilogue.residual.map(|all| &all[offset..]), ..self.epilogue };
        Convolution { sliding, ..self.convolution }.forward_packed(input, self.packed, output, &epilogue)
    }

    fn run_on_rows(&self, image: &[T], rows: Range<usize>, output: &mut [T]) -> Result<()> {
        let Convolution { sliding, inputs, .. } = self.convolution;
        if rows.is_empty() {
            return Ok(());
        }
        let source = &image[sliding.reach(&rows).start * sliding.axes[2].input * inputs..];
        self.run(sliding.band(&rows), source, output, 0)
    }
}

impl<T: Float> Middle<'_, T> {
    fn sliding(&self) -> Sliding {
        match self {
            Self::Convolution(layer) => layer.convolution.sliding,
            Self::Maximum(pooling) => pooling.sliding,
        }
    }

    /// The elements in a row of its input, and in one of its output.
    fn row_lens(&self) -> (usize, usize) {
        let (inputs, outputs) = match self {
            Self::Convolution(layer) => (layer.convolution.inputs, layer.convolution.outputs),
            Self::Maximum(pooling) => (pooling.channels, pooling.channels),
        };
        let width = self.sliding().axes[2];
        (width.input * inputs, width.output * outputs)
    }

    fn run(&self, sliding: Sliding, input: &[T], output: &mut [T], offset: usize) -> Result<()> {
        match self {
            Self::Convolution(layer) => layer.run(sliding, input, output, offset)?,
            Self::Maximum(pooling) => Pooling { sliding, ..*pooling }.forward(input, output),
        }
        Ok(())
    }
}

impl<T: Float> Banded<'_, T> {
    pub fn forward(&self, input: &[T], output: &mut [T]) -> Result<()> {
        let Sliding { batch, axes: [_, height, _] } = self.middle.sliding();
        let wanted = (2 * thread_count()).div_ceil(batch);
        let most = (height.output / LEAST_ROWS).max(1);
        let rows = height.output.div_ceil(if wanted <= most { wanted } else { thread_count().min(most) });
        let row_len = output.len() / batch / height.output;
        let images = input.chunks(input.len() / batch).zip(output.chunks_mut(height.output * row_len)).enumerate();
        let bands = images.flat_map(|(image, (input, output))| {
            (0..).step_by(rows).zip(output.chunks_mut(rows * row_len)).map(move |(row, part)| (image, input, row, part))
        });
        parallel::try_for_each(bands, |(image, input, first, output)| {
            self.band(input, first..first + output.len() / row_len, output, (image * height.output + first) * row_len)
        })
    }

    /// Computes some rows of one image, which start at `offset` in the whole output.
    fn band(&self, image: &[T], rows: Range<usize>, output: &mut [T], offset: usize) -> Result<()> {
        let sliding = self.middle.sliding();
        let height = sliding.axes[1];
        let (early_row, late_row) = self.middle.row_lens();
        let output_row = output.len() / rows.len();
        let step = STEP.div_ceil(late_row.max(early_row * height.stride));
        let most_held = ((step - 1) * height.stride + (height.kernel - 1) * height.dilate + 1).min(height.input);
        // The middle layer's input and its output.
        let mut early = Scratch::new(self.before.map_or(0, |_| most_held * early_row))?;
        let mut late = Scratch::new(self.after.map_or(0, |_| step * late_row))?;
        let mut held = 0..0usize;
        for (first, output) in rows.clone().step_by(step).zip(output.chunks_mut(step * output_row)) {
            let part = first..first + output.len() / output_row;
            let offset = offset + (first - rows.start) * output_row;
            let needed = sliding.reach(&part);
            if let Some(before) = &self.before {
                // Windows overlap, so the last rows of one step are the first of the next.
                let kept = held.end.saturating_sub(needed.start);
                early.copy_within((held.len() - kept) * early_row..held.len() * early_row, 0);
                let fresh = needed.start + kept..needed.end;
                let target = &mut early[kept * early_row..needed.len() * early_row];
                before.run_on_rows(image, fresh, target)?;
            }
            held = needed;
            let source = if self.before.is_some() { &early[..] } else { &image[held.start * early_row..] };
            if let Some(after) = &self.after {
                self.middle.run(sliding.band(&part), source, &mut late[..part.len() * late_row], 0)?;
                after.run(Sliding::new(output.len() / after.convolution.outputs, &[]), &late, output, offset)?;
            } else {
                self.middle.run(sliding.band(&part), source, output, offset)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::convolution::tests::slide;
    use crate::testing::{noise, seeded};

    const WIDE: usize = 700;

    proptest! {
        #![proptest_config(seeded(60))]
        #[test]
        fn bands_give_what_whole_layers_do(
            (height, more_rows, width) in (slide(), 0..30usize, slide()),
            (expands, pools, projects) in any::<(bool, bool, bool)>(),
        ) {
            prop_assume!(height.pad <= (height.kernel - 1) * height.dilate);
            let height =
                Slide { input: height.input + more_rows * height.stride, output: height.output + more_rows, ..height };
            let sliding = Sliding::new(2, &[height, width]);
            let pointwise = |inputs, outputs, size: fn(&Slide) -> usize| {
                let axes = [height, width].map(|axis| Slide { input: size(&axis), output: size(&axis), ..Slide::UNIT });
                Convolution { inputs, outputs, groups: 1, sliding: Sliding::new(2, &axes) }
            };
            let packed = noise::<f32>(100 * WIDE, 1);
            let residual = noise::<f32>(2 * sliding.product(|axis| axis.output) * WIDE, 2);
            let layer = |convolution, is_last: bool| {
                let epilogue = Epilogue { residual: is_last.then_some(&residual[..]), ..Epilogue::default() };
                Layer { convolution, packed: &packed, epilogue }
            };
            let mut before = pointwise(3, WIDE, |axis| axis.input);
            if pools {
                before.sliding.axes[1] = Slide { kernel: 3, pad: 1, ..before.sliding.axes[1] };
            }
            let block = Banded {
                before: expands.then(|| layer(before, false)),
                middle: match pools {
                    true => Middle::Maximum(Pooling { pool: Pool::Max, channels: WIDE, sliding }),
                    false => Middle::Convolution(layer(Convolution { inputs: WIDE, outputs: WIDE, groups: WIDE, sliding }, !projects)),
                },
                after: projects.then(|| layer(pointwise(WIDE, 5, |axis| axis.output), true)),
            };
            let input = noise::<f32>(2 * sliding.product(|axis| axis.input) * if expands { 3 } else { WIDE }, 3);
            let layers = [block.before.map(Middle::Convolution), Some(block.middle), block.after.map(Middle::Convolution)];
            let expected = layers.into_iter().flatten().fold(input.clone(), |input, layer| {
                let mut output = vec![0.0; layer.sliding().output_rows() * layer.row_lens().1];
                layer.run(layer.sliding(), &input, &mut output, 0).unwrap();
                output
            });
            let mut got = vec![f32::NAN; expected.len()];
            block.forward(&input, &mut got).unwrap();
            // A window of nothing but padding overflows the projection, and NaN equals nothing.
            prop_assert!(got.iter().zip(expected).all(|(got, expected)| got.to_bits() == expected.to_bits()));
        }
    }
}
