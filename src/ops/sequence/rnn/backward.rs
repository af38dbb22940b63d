use mxide_graph::prelude::*;
use mxide_kernels::epilogue::Epilogue;
use mxide_kernels::gemm::{Matrix, Packed, matmul, matmul_packed};

use super::cell::{Step, StepGradients};
use super::layout::{Layout, row, rows_mut};
use super::{Mode, Rnn};

/// The derivatives of one run, which the next run overwrites.
struct Pass<'a, T> {
    rnn: &'a Rnn,
    layout: &'a Layout,
    parameters: &'a [T],
    lengths: Vec<usize>,
    /// Of the gates of all steps; see [`StepGradients`].
    gates: Scratch<T>,
    recurrent_gates: Scratch<T>,
    /// Of the state that each step writes.
    states: Scratch<T>,
    /// Of the state and the cell state, as they travel back through the steps.
    carried: [Scratch<T>; 2],
}

pub fn stack<T: Float>(rnn: &Rnn, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
    let layout = &Layout::new(rnn, saved.inputs[0].shape);
    let (rows, widths) = (layout.rows(), [layout.state, layout.memory]);
    let mut pass = Pass {
        rnn,
        layout,
        parameters: saved.inputs[1].data::<T>(),
        lengths: rnn.lengths(&saved.inputs, layout)?,
        gates: Scratch::new(rows * layout.gates)?,
        recurrent_gates: Scratch::new(if rnn.mode == Mode::Gru { rows * layout.gates } else { 0 })?,
        states: Scratch::new(rows * layout.state)?,
        carried: [Scratch::new(layout.batch * widths[0])?, Scratch::new(layout.batch * widths[1])?],
    };
    let [d_data, d_parameters, d_states @ ..] = gradients else { bail!("an input is missing") };
    let (tapes, [input, factors]) = (saved.outputs[rnn.visible_outputs()].data::<T>(), layout.input_tape());
    let (mut d_output, mut d_input) = (Scratch::<T>::new(input.len())?, Scratch::<T>::new(input.len())?);
    for layer in (0..layout.layers).rev() {
        let tape = &tapes[row(layer, layout.layer_tape_len())];
        let dy = if layer + 1 == layout.layers { saved.grads[0].data() } else { &d_output[..] };
        let x = if layer == 0 { saved.inputs[0].data() } else { &tape[input.clone()] };
        for direction in 0..layout.directions {
            let run = layer * layout.directions + direction;
            for (index, carried) in pass.carried.iter_mut().enumerate() {
                match saved.grads.get(1 + index) {
                    Some(grad) => carried.copy_from_slice(&grad.data()[layout.block(run, widths[index])]),
                    None => carried.fill(T::ZERO),
                }
            }
            pass.recur(run, tape, dy)?;
            for ((gradient, carried), width) in d_states.iter_mut().zip(&pass.carried).zip(widths) {
                if let Some(gradient) = gradient {
                    gradient.data()[layout.block(run, width)].copy_from_slice(carried);
                }
            }
            if let Some(gradient) = d_parameters {
                pass.parameter_gradients(run, tape, x, gradient.data())?;
            }
            if let Some(dx) = if layer == 0 { d_data.as_mut().map(TensorMut::data) } else { Some(&mut d_input[..]) } {
                let weight = &pass.parameters[layout.weights(run).input];
                let weight = Matrix::new(weight, layout.gates, layout.input_width(layer));
                let epilogue = Epilogue::accumulating(direction > 0);
                matmul(Matrix::new(&pass.gates, rows, layout.gates), weight, dx, &epilogue)?;
            }
        }
        if layer > 0 {
            d_input.iter_mut().zip(&tape[factors.clone()]).for_each(|(derivative, &factor)| *derivative *= factor);
            std::mem::swap(&mut d_input, &mut d_output);
        }
    }
    Ok(())
}

fn multiply<T: Float>(left: &[T], right: &Packed<T>, output: &mut [T], epilogue: &Epilogue<T>) -> Result<()> {
    matmul_packed(Matrix::new(left, left.len() / right.depth(), right.depth()), right, output, epilogue)
}

fn add<T: Float>(sums: &mut [T], terms: &[T]) {
    vectorized!(T, |_| sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term));
}

impl<T: Float> Pass<'_, T> {
    fn recur(&mut self, run: usize, tape: &[T], dy: &[T]) -> Result<()> {
        let Self { rnn, layout, parameters, .. } = *self;
        let Layout { batch, units, state: width, .. } = *layout;
        let (weights, direction) = (layout.weights(run), run % layout.directions);
        let recurrent = Packed::new(Matrix::new(&parameters[weights.recurrent], layout.gates, width))?;
        let projection = Matrix::new(&parameters[weights.projection], width, units);
        let projection = rnn.projection_size.map(|_| Packed::new(projection)).transpose()?;
        let mut d_unprojected = Scratch::new(batch * layout.unprojected)?;
        let apart_width = if rnn.mode == Mode::Gru { layout.gates } else { 0 };

        let parts = layout.run_tape(direction);
        let (gates, states, memories) = (&tape[parts.gates], &tape[parts.states], &tape[parts.memory]);
        let [d_state, d_memory] = &mut self.carried;
        for [step, before, after] in layout.schedule(direction).rev() {
            let d_written = &mut self.states[layout.block(step, width)];
            for (sample, derivatives) in d_written.chunks_mut(width).enumerate() {
                if step < self.lengths[sample] {
                    derivatives.copy_from_slice(&d_state[row(sample, width)]);
                    add(derivatives, &dy[layout.output_row(step, sample, direction)]);
                } else {
                    derivatives.fill(T::ZERO);
                }
            }
            if let Some(projection) = &projection {
                multiply(d_written, projection, &mut d_unprojected, &Epilogue::default())?;
            }
            let d_results = if projection.is_some() { &d_unprojected[..] } else { d_written };
            let gate_slopes = rows_mut(&mut self.gates[layout.block(step, layout.gates)], batch)
                .zip(rows_mut(&mut self.recurrent_gates[layout.block(step, apart_width)], batch));
            let derivatives = gate_slopes.zip(rows_mut(d_state, batch).zip(rows_mut(d_memory, batch))).map(
                |((gates, recurrent_gates), (state, memory))| StepGradients { gates, recurrent_gates, state, memory },
            );
            parallel::for_each_unit(derivatives.enumerate(), 2 * layout.gates, |(sample, derivatives)| {
                let at = |index: usize, width| row(index * batch + sample, width);
                let taken = Step {
                    gates: &gates[at(step, layout.gates)],
                    state_before: &states[at(before, width)],
                    memory_before: &memories[at(before, layout.memory)],
                    memory: &memories[at(after, layout.memory)],
                };
                if step < self.lengths[sample] {
                    rnn.step_back(&taken, &d_results[row(sample, units)], derivatives);
                } else {
                    derivatives.gates.fill(T::ZERO);
                    derivatives.recurrent_gates.fill(T::ZERO);
                }
            });
            let d_gates = if rnn.mode == Mode::Gru { &self.recurrent_gates } else { &self.gates };
            multiply(&d_gates[layout.block(step, layout.gates)], &recurrent, d_state, &Epilogue::accumulating(true))?;
        }
        Ok(())
    }

    /// Each matrix's gradient is one product over all steps.
    fn parameter_gradients(&self, run: usize, tape: &[T], input: &[T], gradient: &mut [T]) -> Result<()> {
        let (layout, direction) = (self.layout, run % self.layout.directions);
        let (weights, parts, rows) = (layout.weights(run), layout.run_tape(direction), layout.rows());
        let recurrent_gates = if self.rnn.mode == Mode::Gru { &self.recurrent_gates } else { &self.gates };
        let states_before = &tape[parts.states][direction * layout.batch * layout.state..];
        let products = [
            (weights.input, (&self.gates, layout.gates), (input, layout.input_width(run / layout.directions))),
            (weights.recurrent, (recurrent_gates, layout.gates), (states_before, layout.state)),
            (weights.projection, (&self.states, layout.state), (&tape[parts.unprojected], layout.unprojected)),
        ];
        for (part, (derivatives, height), (values, width)) in products.into_iter().filter(|(part, ..)| !part.is_empty())
        {
            let (derivatives, values) = (Matrix::new(derivatives, rows, height), Matrix::new(values, rows, width));
            matmul(derivatives.t(), values, &mut gradient[part], &Epilogue::default())?;
        }
        for (part, derivatives) in [(weights.input_bias, &self.gates), (weights.recurrent_bias, recurrent_gates)] {
            let sums = &mut gradient[part];
            sums.fill(T::ZERO);
            derivatives.chunks(layout.gates).for_each(|derivatives| add(sums, derivatives));
        }
        Ok(())
    }
}
