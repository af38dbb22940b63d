use std::ops::Range;

use mxide_graph::prelude::*;
use mxide_kernels::Precision;
use mxide_kernels::convolution::{ConvPlan, Convolution, Direction, PreparedConv, Reuse};
use mxide_kernels::epilogue::{Epilogue, Output};

use super::layout::{Layout, RunTape, row, rows_mut};
use super::{Mode, Rnn};

const FEW_ROWS: usize = 8;

struct Pass<'a, T> {
    rnn: &'a Rnn,
    layout: &'a Layout,
    parameters: &'a [T],
    /// The same, with which their packed forms are kept.
    array: Tensor<'a>,
    /// `None` in training.
    precision: Option<Precision>,
    lengths: Vec<usize>,
}

struct Dense<'a, T> {
    layer: PreparedConv<'a, T>,
    outputs: usize,
}

impl<T: Float> Dense<'_, T> {
    fn multiply(&self, input: &[T], output: &mut [T], epilogue: &Epilogue<T>) -> Result<()> {
        self.layer.run(input, Output::new(output, self.outputs, epilogue))
    }
}

/// Runs all layers. They fill the output after the visible ones with their tapes, if there is one.
pub fn stack<T: Float>(rnn: &Rnn, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
    let layout = &Layout::new(rnn, inputs[0].shape);
    let (visible, kept) = outputs.split_at_mut(rnn.visible_outputs());
    let is_inference = kept.is_empty() && !context.is_train;
    let precision = is_inference.then(|| context.precision_limit.limiting_choice()).transpose()?;
    let lengths = rnn.lengths(inputs, layout)?;
    let pass = Pass { rnn, layout, parameters: inputs[1].data::<T>(), array: inputs[1], precision, lengths };
    let (output, final_states) = visible.split_at_mut(1);
    let (output, tape_len) = (output[0].data::<T>(), layout.layer_tape_len());
    let mut reused = Scratch::new(if kept.is_empty() { tape_len } else { 0 })?;
    for layer in 0..layout.layers {
        let tape = kept.first_mut().map_or(&mut reused[..], |tapes| &mut tapes.data()[row(layer, tape_len)]);
        let [input, factors] = layout.input_tape();
        if layer == 0 {
            tape[..factors.end].fill(T::ZERO);
        } else {
            draw_dropout(context, rnn.p, &mut tape[factors.clone()]);
            output.iter_mut().zip(&tape[factors]).for_each(|(value, &factor)| *value *= factor);
            tape[input.clone()].copy_from_slice(output);
        }
        for direction in 0..layout.directions {
            let (run, parts) = (layer * layout.directions + direction, layout.run_tape(direction));
            let (first, last) = if direction == 0 { (0, layout.steps) } else { (layout.steps, 0) };
            let carried = [(parts.states.clone(), layout.state), (parts.memory.clone(), layout.memory)];
            for (index, (part, width)) in carried.iter().cloned().enumerate() {
                let start = &mut tape[part][layout.block(first, width)];
                if index < rnn.state_count() {
                    start.copy_from_slice(&inputs[2 + index].data()[layout.block(run, width)]);
                } else {
                    start.fill(T::ZERO);
                }
            }
            let (head, gates) = tape[..parts.gates.end].split_at_mut(parts.gates.start);
            pass.project_input(run, if layer == 0 { inputs[0].data() } else { &head[input.clone()] }, gates)?;
            pass.recur(run, &parts, tape, output)?;
            for (state, (part, width)) in final_states.iter_mut().zip(carried) {
                state.data()[layout.block(run, width)].copy_from_slice(&tape[part][layout.block(last, width)]);
            }
        }
    }
    Ok(())
}

fn draw_dropout<T: Float>(context: &Context, probability: f32, factors: &mut [T]) {
    if !context.is_train || factors.is_empty() {
        return factors.fill(T::ONE);
    }
    let threshold = (f64::from(probability) * 2f64.powi(32)) as u64;
    let boost = T::of_f64(1.0 / (1.0 - f64::from(probability)));
    context.with_random(|generator| {
        let stream = &mut generator.streams(1)[0];
        factors.fill_with(|| if u64::from(stream.next_u32()) < threshold { T::ZERO } else { boost });
    });
}

/// The block of an array that a step reads, and the one that it writes.
fn before_and_after<T>(array: &mut [T], len: usize, before: usize, after: usize) -> (&[T], &mut [T]) {
    let (earlier, later) = array[before.min(after) * len..][..2 * len].split_at_mut(len);
    if before < after { (earlier, later) } else { (later, earlier) }
}

impl<T: Float> Pass<'_, T> {
    /// The matrix in some of the parameters, as a dense layer that takes `rows` samples at a time, `uses` times.
    fn dense<'b>(&'b self, part: Range<usize>, shape: &'b Shape, [rows, uses]: [usize; 2]) -> Result<Dense<'b, T>> {
        let (reuse, keep) = match self.precision {
            // A block that is not hybridized joins its parameters anew for each call, and a frame does not repay packing them.
            Some(Precision::Highest) if rows * uses <= FEW_ROWS => (Reuse::Once, Keep::OnSecondUse),
            Some(precision) => (Reuse::Many(precision), Keep::AtOnce),
            None if uses > 1 => (Reuse::Many(Precision::Highest), Keep::OnSecondUse),
            None => (Reuse::Once, Keep::OnSecondUse),
        };
        let plan = ConvPlan::new(Convolution::dense(rows, shape[1], shape[0]), Direction::Forward, T::DTYPE, reuse);
        Ok(Dense { layer: plan.prepare(self.array.part(part.start, shape), keep)?, outputs: shape[0] })
    }

    /// Starts the gates of all steps with one product.
    fn project_input(&self, run: usize, input: &[T], gates: &mut [T]) -> Result<()> {
        let Self { layout, parameters, .. } = *self;
        let (weights, width) = (layout.weights(run), layout.input_width(run / layout.directions));
        let mut bias = fallible::to_vec(&parameters[weights.input_bias])?;
        if self.rnn.mode != Mode::Gru {
            bias.iter_mut().zip(&parameters[weights.recurrent_bias]).for_each(|(bias, &other)| *bias += other);
        }
        let shape = [layout.gates, width].into();
        let input = &input[..layout.rows() * width];
        self.dense(weights.input, &shape, [layout.rows(), 1])?.multiply(input, gates, &Epilogue::with_bias(Some(&bias)))
    }

    fn recur(&self, run: usize, parts: &RunTape, tape: &mut [T], output: &mut [T]) -> Result<()> {
        let Self { rnn, layout, parameters, .. } = *self;
        let Layout { batch, units, state: width, .. } = *layout;
        let (weights, direction) = (layout.weights(run), run % layout.directions);
        let (recurrent_shape, projection_shape) = ([layout.gates, width].into(), [width, units].into());
        let each_step = |part, shape| self.dense(part, shape, [batch, layout.steps]);
        let recurrent = each_step(weights.recurrent, &recurrent_shape)?;
        let projection = rnn.projection_size.map(|_| each_step(weights.projection, &projection_shape)).transpose()?;
        let recurrent_bias = Epilogue::with_bias(Some(&parameters[weights.recurrent_bias]));
        let apart_width = if rnn.mode == Mode::Gru { layout.gates } else { 0 };
        let mut apart = Scratch::new(batch * apart_width)?;

        let (gates, rest) = tape[parts.gates.start..].split_at_mut(parts.gates.len());
        let (states, rest) = rest.split_at_mut(parts.states.len());
        let (memories, unprojected) = rest.split_at_mut(parts.memory.len());
        for [step, before, after] in layout.schedule(direction) {
            let gates = &mut gates[layout.block(step, layout.gates)];
            let unprojected = &mut unprojected[layout.block(step, layout.unprojected)];
            let (state_before, state) = before_and_after(states, batch * width, before, after);
            let (memory_before, memory) = before_and_after(memories, batch * layout.memory, before, after);
            if apart.is_empty() {
                recurrent.multiply(state_before, gates, &Epilogue::accumulating(true))?;
            } else {
                recurrent.multiply(state_before, &mut apart, &recurrent_bias)?;
            }
            let results = if projection.is_some() { &mut *unprojected } else { &mut *state };
            let samples = rows_mut(gates, batch).zip(rows_mut(results, batch)).zip(rows_mut(memory, batch));
            parallel::for_each_unit(samples.enumerate(), 2 * layout.gates, |(sample, ((gates, result), memory))| {
                let before = [&state_before[row(sample, width)], &memory_before[row(sample, layout.memory)]];
                if step < self.lengths[sample] {
                    rnn.step(gates, &apart[row(sample, apart_width)], before, [result, memory]);
                } else {
                    result.fill(T::ZERO);
                    memory.copy_from_slice(before[1]);
                }
            });
            if let Some(projection) = &projection {
                projection.multiply(unprojected, state, &Epilogue::default())?;
            }
            for (sample, state) in state.chunks_mut(width).enumerate() {
                output[layout.output_row(step, sample, direction)].copy_from_slice(state);
                // Padding outputs zeros, and hands the state on.
                if step >= self.lengths[sample] {
                    state.copy_from_slice(&state_before[row(sample, width)]);
                }
            }
        }
        Ok(())
    }
}
