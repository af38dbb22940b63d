//! A depthwise convolution and the pointwise ones around it, a few rows at a time, so that the wide images between
//! them never leave the cache.

use std::ops::Range;

use mxide_engine::thread_count;
use mxide_tensor::{Float, Result, Scratch};

use super::Convolution;
use crate::gemm::Epilogue;
use crate::parallel;
use crate::sliding::{Slide, Sliding};

/// The elements of a depthwise input that stay in the cache without help.
const CACHED: usize = 1 << 16;
/// The elements of a depthwise input that one step adds.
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

/// Only the last of these layers may have a residual.
pub struct Separable<'a, T> {
    pub expand: Option<Layer<'a, T>>,
    pub depthwise: Layer<'a, T>,
    pub project: Option<Layer<'a, T>>,
}

impl Convolution {
    pub fn is_pointwise(&self) -> bool {
        let is_plain = |axis: &Slide| axis.kernel == 1 && axis.stride == 1 && axis.input == axis.output;
        self.groups == 1 && self.sliding.axes.iter().all(is_plain)
    }

    /// Whether it can be the middle of a [`Separable`], and is large enough to gain from that.
    pub fn is_worth_separating(&self) -> bool {
        let [depth, height, width] = self.sliding.axes;
        let is_every_row_fed = height.pad <= (height.kernel - 1) * height.dilate;
        let is_large = height.input * width.input * self.inputs >= CACHED;
        let is_shared_well = self.sliding.output_rows() >= LEAST_ROWS * thread_count();
        self.is_depthwise() && depth == Slide::UNIT && is_every_row_fed && is_large && is_shared_well
    }
}

impl<T: Float> Layer<'_, T> {
    /// Computes the part of its output that starts at `offset`.
    fn run(&self, sliding: Sliding, input: &[T], output: &mut [T], offset: usize) -> Result<()> {
        let epilogue = Epilogue { residual: self.epilogue.residual.map(|all| &all[offset..]), ..self.epilogue };
        Convolution { sliding, ..self.convolution }.forward_packed(input, self.packed, output, &epilogue)
    }

    fn run_pointwise(&self, input: &[T], output: &mut [T], offset: usize) -> Result<()> {
        self.run(Sliding::new(output.len() / self.convolution.outputs, &[]), input, output, offset)
    }
}

/// The inputs that some outputs read.
fn reach(axis: &Slide, outputs: &Range<usize>) -> Range<usize> {
    let end = (outputs.end - 1) * axis.stride + (axis.kernel - 1) * axis.dilate + 1 - axis.pad;
    (outputs.start * axis.stride).saturating_sub(axis.pad)..end.min(axis.input)
}

impl<T: Float> Separable<'_, T> {
    pub fn forward(&self, input: &[T], output: &mut [T]) -> Result<()> {
        let Sliding { batch, axes: [_, height, _] } = self.depthwise.convolution.sliding;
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
        let Convolution { inputs: channels, sliding: Sliding { axes: [_, height, width], .. }, .. } =
            self.depthwise.convolution;
        let (input_row, output_row) = (image.len() / height.input, output.len() / rows.len());
        let (wide_row, filtered_row) = (width.input * channels, width.output * channels);
        let step = STEP.div_ceil(wide_row * height.stride);
        let most_held = ((step - 1) * height.stride + (height.kernel - 1) * height.dilate + 1).min(height.input);
        let mut wide = Scratch::new(self.expand.map_or(0, |_| most_held * wide_row))?;
        let mut filtered = Scratch::new(self.project.map_or(0, |_| step * filtered_row))?;
        let mut held = 0..0usize;
        for (first, output) in rows.clone().step_by(step).zip(output.chunks_mut(step * output_row)) {
            let (count, offset) = (output.len() / output_row, offset + (first - rows.start) * output_row);
            let needed = reach(&height, &(first..first + count));
            if let Some(expand) = &self.expand {
                let kept = held.end.saturating_sub(needed.start);
                wide.copy_within((held.len() - kept) * wide_row..held.len() * wide_row, 0);
                let fresh = &mut wide[kept * wide_row..needed.len() * wide_row];
                expand.run_pointwise(&image[(needed.start + kept) * input_row..], fresh, 0)?;
            }
            held = needed;
            let source = if self.expand.is_some() { &wide[..] } else { &image[held.start * input_row..] };
            let pad = held.start + height.pad - first * height.stride;
            let sliding = Sliding::new(1, &[Slide { input: held.len(), output: count, pad, ..height }, width]);
            if let Some(project) = &self.project {
                self.depthwise.run(sliding, source, &mut filtered[..count * filtered_row], 0)?;
                project.run_pointwise(&filtered, output, offset)?;
            } else {
                self.depthwise.run(sliding, source, output, offset)?;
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
            (expands, projects) in any::<(bool, bool)>(),
        ) {
            prop_assume!(height.pad <= (height.kernel - 1) * height.dilate);
            let height =
                Slide { input: height.input + more_rows * height.stride, output: height.output + more_rows, ..height };
            let sliding = Sliding::new(2, &[height, width]);
            let pixels = [sliding.product(|axis| axis.input), sliding.product(|axis| axis.output)].map(|each| 2 * each);
            let pointwise =
                |inputs, outputs, pixels| Convolution { inputs, outputs, groups: 1, sliding: Sliding::new(pixels, &[]) };
            let (packed, residual) = (noise::<f32>(100 * WIDE, 1), noise::<f32>(pixels[1] * WIDE, 2));
            let layer = |convolution, is_last: bool| {
                let epilogue = Epilogue { residual: is_last.then_some(&residual[..]), ..Epilogue::default() };
                Layer { convolution, packed: &packed, epilogue }
            };
            let block = Separable {
                expand: expands.then(|| layer(pointwise(3, WIDE, pixels[0]), false)),
                depthwise: layer(Convolution { inputs: WIDE, outputs: WIDE, groups: WIDE, sliding }, !projects),
                project: projects.then(|| layer(pointwise(WIDE, 5, pixels[1]), true)),
            };
            let input = noise::<f32>(pixels[0] * if expands { 3 } else { WIDE }, 3);
            let layers = [block.expand, Some(block.depthwise), block.project].into_iter().flatten();
            let expected = layers.fold(input.clone(), |input, layer| {
                let Convolution { outputs, sliding, .. } = layer.convolution;
                let mut output = vec![0.0; sliding.batch * sliding.product(|axis| axis.output) * outputs];
                layer.run(sliding, &input, &mut output, 0).unwrap();
                output
            });
            let mut got = vec![f32::NAN; expected.len()];
            block.forward(&input, &mut got).unwrap();
            prop_assert_eq!(got, expected);
        }
    }
}
