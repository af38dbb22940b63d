//! Depth-first tiling: a chain of layers takes a few slices of an image through all of them, so that the large images
//! between them never leave the cache.

use std::ops::Range;

use mxide_engine::thread_count;
use mxide_tensor::{DType, Result, Scratch};

use super::{ConvPlan, PreparedConv};
use crate::epilogue::{Epilogue, Output};
use crate::parallel;
use crate::pooling::{Pool, Pooling};
use crate::sliding::Sliding;

/// The elements of a depthwise layer's input that stay in the cache without help.
const CACHED: usize = 1 << 16;
/// As many for any other image, whose layers do more with each element.
const CACHED_FOR_OTHERS: usize = 1 << 19;
/// The elements of the largest image between two layers that one step adds.
const STEP: usize = 1 << 16;
/// The elements that one step may hand to the next, where their windows overlap. They are moved, and must stay cached.
const MOST_KEPT: usize = 3 << 15;
/// The fewest output slices of a task, which computes the slices on its borders again.
const LEAST_SLICES: usize = 7;
/// The weights of a whole chain, which must stay in the cache beside its images.
const MOST_WEIGHTS: usize = 3 << 16;

/// One layer of a chain.
pub enum Stage<'a> {
    Convolution(PreparedConv<'a, f32>, Epilogue<'a, f32>),
    Pooling(Pooling),
}

/// What the tiling needs to know of a layer.
#[derive(Clone, Copy)]
pub struct StageShape {
    sliding: Sliding,
    inputs: usize,
    outputs: usize,
    weights: usize,
    is_depthwise: bool,
}

impl StageShape {
    /// `None` for a layer that wants whole images: a transposed one, and Winograd's, whose tiles share its transforms.
    pub fn of_convolution(plan: &ConvPlan) -> Option<Self> {
        let is_winograd = plan.algorithm_name::<f32>().starts_with("Winograd");
        let conv = plan.as_forward().filter(|_| !is_winograd && plan.packs::<f32>())?;
        let (inputs, outputs) = (conv.inputs, conv.outputs);
        Some(Self {
            sliding: conv.sliding,
            inputs,
            outputs,
            weights: conv.weights_len(),
            is_depthwise: conv.is_depthwise(),
        })
    }

    /// `None` for a mean that counts the padding, which would take a band's border for that.
    pub fn of_pooling(pooling: &Pooling) -> Option<Self> {
        let Pooling { pool, channels, sliding } = *pooling;
        let shape = Self { sliding, inputs: channels, outputs: channels, weights: 0, is_depthwise: false };
        (pool != Pool::Mean { counts_padding: true }).then_some(shape)
    }

    fn outer(&self) -> &crate::sliding::Slide {
        &self.sliding.axes[self.sliding.outer_axis()]
    }

    /// The elements in a slice of its input, and in one of its output.
    fn slice_lens(&self) -> (usize, usize) {
        let (input_pixels, output_pixels) = self.sliding.slice_pixels();
        (input_pixels * self.inputs, output_pixels * self.outputs)
    }

    /// Whether the next layer reads its output slice by slice.
    fn feeds(&self, next: &Self) -> bool {
        let has_same_pixels = self.sliding.axes.map(|axis| axis.output) == next.sliding.axes.map(|axis| axis.input);
        let is_cut_alike = self.sliding.outer_axis() == next.sliding.outer_axis();
        has_same_pixels && is_cut_alike && (self.sliding.batch, self.outputs) == (next.sliding.batch, next.inputs)
    }
}

/// Whether a chain gains from its last layer. All that come before that are worth tiling.
pub fn is_worth_tiling(chain: &[StageShape]) -> bool {
    let [.., before, last] = chain else { return false };
    let between = last.sliding.product(|axis| axis.input) * last.inputs;
    let is_around_depthwise =
        |stage: &StageShape| stage.is_depthwise && stage.sliding.product(|axis| axis.input) * stage.inputs >= CACHED;
    let is_large = between >= CACHED_FOR_OTHERS || is_around_depthwise(before) || is_around_depthwise(last);
    // Each window but the first layer's makes the tasks overlap, and the layers before it compute that twice.
    let windows = chain[1..].iter().filter(|stage| stage.outer().span() > stage.outer().stride).count();
    let is_shared_well =
        last.sliding.batch * last.outer().output >= LEAST_SLICES * thread_count() * windows.max(1).pow(2);
    let is_narrow = |stage: &StageShape| {
        let span = stage.outer().span();
        span <= LEAST_SLICES && span.saturating_sub(stage.outer().stride) * stage.slice_lens().0 <= MOST_KEPT
    };
    let has_narrow_windows = chain[1..].iter().all(is_narrow);
    let is_light = chain.iter().map(|stage| stage.weights).sum::<usize>() <= MOST_WEIGHTS;
    before.feeds(last) && is_large && is_shared_well && has_narrow_windows && is_light
}

impl Stage<'_> {
    fn shape(&self) -> StageShape {
        let shape = match self {
            Self::Convolution(prepared, _) => StageShape::of_convolution(prepared.plan()),
            Self::Pooling(pooling) => StageShape::of_pooling(pooling),
        };
        shape.expect("a chain has only layers that can be tiled")
    }

    /// Computes some slices of one image. `input` starts at the first slice that they read.
    fn run(
        &self,
        shape: &StageShape,
        image: usize,
        slices: Range<usize>,
        input: &[f32],
        output: &mut [f32],
    ) -> Result<()> {
        let band = shape.sliding.band(image, slices);
        let input = &input[..band.sliding.input_len(shape.inputs)];
        match self {
            Self::Convolution(prepared, epilogue) => {
                let origin = band.first_output * shape.outputs;
                let output =
                    Output::of_bytes(bytemuck::cast_slice_mut(output), DType::F32, shape.outputs, epilogue, origin);
                prepared.run_on(band.sliding, input, output)
            }
            Self::Pooling(pooling) => Pooling { sliding: band.sliding, ..*pooling }.forward(input, output),
        }
    }
}

/// Runs layers each of which feeds the next.
pub fn depth_first(stages: &[Stage], input: &[f32], output: &mut [f32]) -> Result<()> {
    let shapes: Vec<_> = stages.iter().map(Stage::shape).collect();
    assert!(shapes.is_sorted_by(|earlier, later| earlier.feeds(later)));
    let (first, last) = (shapes[0], shapes[shapes.len() - 1]);
    assert_eq!(
        (input.len(), output.len()),
        (first.sliding.input_len(first.inputs), last.sliding.output_len(last.outputs))
    );
    let (batch, slices) = (last.sliding.batch, last.outer().output);
    let threads = parallel::available_threads();
    let wanted = if threads > 1 { (2 * threads).div_ceil(batch) } else { 1 };
    let most = (slices / LEAST_SLICES).max(1);
    let band_slices = slices.div_ceil(if wanted <= most { wanted } else { threads.min(most) });
    let slice_len = last.slice_lens().1;
    let images = input.chunks(input.len() / batch).zip(output.chunks_mut(slices * slice_len)).enumerate();
    let bands = images.flat_map(|(image, (input, output))| {
        let parts = (0..).step_by(band_slices).zip(output.chunks_mut(band_slices * slice_len));
        parts.map(move |(first, part)| (image, input, first, part))
    });
    let step = slices_per_step(&shapes);
    parallel::try_for_each(bands, |(image, input, first, output)| {
        let mut band =
            Band { stages, shapes: &shapes, image, input, buffers: buffers_for(&shapes, step.min(band_slices))? };
        for (first, output) in (first..).step_by(step).zip(output.chunks_mut(step * slice_len)) {
            band.compute(stages.len() - 1, first..first + output.len() / slice_len, output)?;
        }
        Ok(())
    })
}

/// How many slices of the last layer's output make a [`STEP`] of the largest image between two layers.
fn slices_per_step(shapes: &[StageShape]) -> usize {
    let mut slices = 1;
    let mut largest = 1;
    for shape in shapes[1..].iter().rev() {
        slices *= shape.outer().stride;
        largest = largest.max(slices * shape.slice_lens().0);
    }
    STEP.div_ceil(largest)
}

/// The slices of one layer's output that the next is reading.
struct Buffer {
    values: Scratch<f32>,
    held: Range<usize>,
}

/// One for each layer but the last, which computes at most `step` slices at a time.
fn buffers_for(shapes: &[StageShape], step: usize) -> Result<Vec<Buffer>> {
    let mut buffers = Vec::new();
    let mut slices = step;
    for reader in shapes[1..].iter().rev() {
        let axis = reader.outer();
        slices = ((slices.max(1) - 1) * axis.stride + axis.span()).min(axis.input);
        buffers.push(Buffer { values: Scratch::new(slices * reader.slice_lens().0)?, held: 0..0 });
    }
    buffers.reverse();
    Ok(buffers)
}

/// One task's way down one image.
struct Band<'a> {
    stages: &'a [Stage<'a>],
    shapes: &'a [StageShape],
    image: usize,
    input: &'a [f32],
    /// Of the layers before the one that is being computed.
    buffers: Vec<Buffer>,
}

impl Band<'_> {
    /// Computes some slices of a layer, which come after those of the call before, and first what they read.
    fn compute(&mut self, stage: usize, slices: Range<usize>, output: &mut [f32]) -> Result<()> {
        let shape = &self.shapes[stage];
        let needed = shape.outer().reach(&slices);
        let slice_len = shape.slice_lens().0;
        let Some(mut buffer) = self.buffers.pop() else {
            return self.stages[stage].run(shape, self.image, slices, &self.input[needed.start * slice_len..], output);
        };
        // Windows overlap, so the last slices of one step are the first of the next.
        let kept = buffer.held.end.saturating_sub(needed.start).min(needed.len());
        if kept > 0 {
            let first_kept = needed.start - buffer.held.start;
            buffer.values.copy_within(first_kept * slice_len..(first_kept + kept) * slice_len, 0);
        }
        if kept < needed.len() {
            self.compute(
                stage - 1,
                needed.start + kept..needed.end,
                &mut buffer.values[kept * slice_len..needed.len() * slice_len],
            )?;
        }
        buffer.held = needed;
        self.stages[stage].run(shape, self.image, slices, &buffer.values, output)?;
        self.buffers.push(buffer);
        Ok(())
    }
}
