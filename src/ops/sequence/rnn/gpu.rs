//! Recurrent layers on a GPU: a product and one expression for each step, and that expression's own derivative going back.
//!
//! The tape has the CPU's layout, but its gates are only the input's product, and the rest is computed again.
//! In an f16 layer, the factors of each product are in f16, for the tensor cores, and all else is in f32.

use mxide_graph::prelude::*;
use mxide_kernels::reduce::Reduction;

use super::layout::Layout;
use super::{Mode, Rnn};

/// One direction of one layer.
struct Run {
    input_weight: View,
    recurrent_weight: View,
    biases: [View; 2],
    /// These three have the axes (steps, batch, width).
    gates: View,
    states: View,
    memories: View,
}

fn at(steps: &View, step: usize) -> View {
    steps.slice(0, step, 1)
}

fn as_matrix(view: &View) -> View {
    view.reshaped([view.shape.size_of(..2), view.shape[2]])
}

/// The type of the factors of a layer's products.
fn factor_type(dtype: DType) -> DType {
    if dtype == DType::F16 { dtype } else { dtype.as_float() }
}

impl Run {
    fn new(layout: &Layout, run: usize, parameters: &View, tape: &View) -> Self {
        let (weights, parts) = (layout.weights(run), layout.run_tape(run % layout.directions));
        let Layout { steps, batch, gates, units, memory, .. } = *layout;
        Self {
            input_weight: parameters.part(weights.input.start, [gates, layout.input_width(run / layout.directions)]),
            recurrent_weight: parameters.part(weights.recurrent.start, [gates, units]),
            biases: [weights.input_bias, weights.recurrent_bias].map(|bias| parameters.part(bias.start, [1, 1, gates])),
            gates: tape.part(parts.gates.start, [steps, batch, gates]),
            states: tape.part(parts.states.start, [steps + 1, batch, units]),
            memories: tape.part(parts.memory.start, [steps + 1, batch, memory]),
        }
    }

    fn carried(&self, rnn: &Rnn, place: usize) -> Vec<View> {
        [&self.states, &self.memories][..rnn.state_count()].iter().map(|all| at(all, place)).collect()
    }

    /// The inputs of [`Rnn::cell`].
    fn operands(&self, rnn: &Rnn, step: usize, recurrent: &View, before: usize, active: Option<&View>) -> Vec<View> {
        let terms = [&at(&self.gates, step), recurrent, &self.biases[0], &self.biases[1]];
        let gates = terms.into_iter().flat_map(|term| rnn.each_gate(term));
        gates.chain(self.carried(rnn, before)).chain(active.map(|active| at(active, step))).collect()
    }
}

impl Rnn {
    fn gate_count(&self) -> usize {
        match self.mode {
            Mode::Lstm => 4,
            Mode::Gru => 3,
            Mode::Relu | Mode::Tanh => 1,
        }
    }

    fn each_gate(&self, gates: &View) -> Vec<View> {
        let units = self.state_size as usize;
        (0..self.gate_count()).map(|gate| gates.slice(2, gate * units, units)).collect()
    }

    /// For a layer with lengths: 1 where a step is within its sequence, and 0 in the padding. The axes are (steps,
    /// batch, 1).
    fn active_steps(&self, gpu: &Session, inputs: &[View], layout: &Layout) -> Result<Option<View>> {
        let Some(lengths) = inputs.get(2 + self.state_count()) else { return Ok(None) };
        let Layout { steps, batch, .. } = *layout;
        let operands = [&View::positions([steps, 1, 1]), &lengths.reshaped([batch, 1])];
        gpu.compute([steps, batch, 1], DType::F32, operands, |[step, length]| step.lt(length.trunc())).map(Some)
    }

    /// From the gates' two products and two biases, the states and, with lengths, whether the step is active, to the
    /// next states.
    fn cell(&self) -> Result<Program> {
        if self.projection_size.is_some() || self.clip::<f64>().is_some() {
            return unsupported();
        }
        let count = self.gate_count();
        let input_count = 4 * count + self.state_count() + usize::from(self.use_sequence_length);
        Ok(Program::trace(input_count, |inputs| {
            let term = |which: usize, gate: usize| inputs[which * count + gate] + inputs[(which + 2) * count + gate];
            let gate = |gate| term(0, gate) + term(1, gate);
            let (before, active) = inputs[4 * count..].split_at(self.state_count());
            let after = match self.mode {
                Mode::Relu => vec![gate(0).relu()],
                Mode::Tanh => vec![gate(0).tanh()],
                Mode::Lstm => {
                    let memory = gate(1).sigmoid() * before[1] + gate(0).sigmoid() * gate(2).tanh();
                    vec![gate(3).sigmoid() * memory.tanh(), memory]
                }
                Mode::Gru => {
                    let candidate = (term(0, 2) + gate(0).sigmoid() * term(1, 2)).tanh();
                    vec![candidate + gate(1).sigmoid() * (before[0] - candidate)]
                }
            };
            // Padding hands the states on.
            let &[active] = active else { return after };
            after.into_iter().zip(before).map(|(after, &before)| select(active, after, before)).collect()
        }))
    }

    /// From the cell's inputs and results, its results' derivatives and the output's, to those of its products and states.
    fn cell_slopes(&self, cell: &Program) -> Program {
        let count = cell.input_count();
        let states = self.state_count();
        let first_state = 4 * self.gate_count();
        let wanted = (0..2 * self.gate_count()).chain(first_state..first_state + states);
        let gradients: Vec<_> = wanted.map(|input| cell.gradient(input)).collect();
        Program::trace(count + 2 * states + 1, |inputs| {
            let mut operands = inputs[..inputs.len() - 1].to_vec();
            let dy = inputs[inputs.len() - 1];
            // The output is a constant in the padding.
            let dy = if self.use_sequence_length { select(inputs[count - 1], dy, 0.0) } else { dy };
            operands[count + states] = operands[count + states] + dy;
            gradients.iter().map(|it| it.as_ref().map_or(0.0.into(), |it| it.apply(&operands)[0])).collect()
        })
    }

    /// Takes one run through all steps, from its first states and its input's product.
    fn recur_on_gpu(
        &self,
        gpu: &Session,
        cell: &Program,
        run: &Run,
        schedule: impl Iterator<Item = [usize; 3]>,
        active: Option<&View>,
    ) -> Result<()> {
        let recurrent = gpu.temporary(run.gates.shape.with(0, 1), run.gates.dtype)?;
        let factor_type = run.recurrent_weight.dtype;
        // Where the factor has another type than the state, the cell writes it too, which spares a launch.
        let writes_factor = factor_type != run.states.dtype;
        let cell = Program::trace(cell.input_count(), |inputs| {
            let states = cell.apply(inputs);
            states.iter().copied().chain(writes_factor.then_some(states[0])).collect()
        });
        let mut written: Option<View> = None;
        for [step, before, after] in schedule {
            let factor = match written.take() {
                Some(factor) => factor,
                None => gpu.dense(&at(&run.states, before), factor_type)?,
            };
            gpu.matmul(&as_matrix(&factor), &run.recurrent_weight.transposed_if(true), &recurrent, false)?;
            written = writes_factor.then_some(factor);
            let mut results = run.carried(self, after);
            results.extend(written.clone());
            gpu.evaluate(&cell, &run.operands(self, step, &recurrent, before, active), &results)?;
        }
        Ok(())
    }

    pub(super) fn forward_on_gpu(
        &self,
        gpu: &Session,
        context: &Context,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let cell = self.cell()?;
        let layout = &Layout::new(self, &inputs[0].shape);
        let wide = inputs[0].dtype.as_float();
        let narrow = factor_type(inputs[0].dtype);
        if let Some(lengths) = inputs.get(2 + self.state_count()) {
            gpu.check_lengths("RNN", lengths, 0..=layout.steps)?;
        }
        let active = self.active_steps(gpu, inputs, layout)?;
        let parameters = gpu.dense(&inputs[1], narrow)?;
        let tape_len = layout.layer_tape_len();
        let visible = self.visible_outputs();
        let reused = gpu.temporary([if outputs.len() > visible { 0 } else { tape_len }], wide)?;
        let output = &outputs[0];
        for layer in 0..layout.layers {
            let tape = outputs.get(visible).map_or(reused.clone(), |tapes| tapes.part(layer * tape_len, [tape_len]));
            let input = if layer == 0 { inputs[0].clone() } else { tape.reshaped(&output.shape) };
            if layer > 0 && self.has_dropout() {
                let (factors, p) = (tape.part(output.shape.size(), &output.shape), f64::from(self.p));
                let (chance, p) = if context.is_train {
                    (context.uniform_on(gpu, &output.shape, wide), p)
                } else {
                    (View::number(0.0), 0.0)
                };
                gpu.set(&factors, [&chance], |[chance]| select(chance.lt(p), 0.0, 1.0 / (1.0 - p)))?;
                gpu.set(&input, [output, &factors], |[x, factor]| x * factor)?;
            } else if layer > 0 {
                gpu.copy(output, &input)?;
            }
            let input = as_matrix(&gpu.dense(&input, narrow)?);
            for direction in 0..layout.directions {
                let index = layer * layout.directions + direction;
                let run = Run::new(layout, index, &parameters, &tape);
                let [first, last] = [direction, 1 - direction].map(|end| end * layout.steps);
                for (all, own) in inputs[2..].iter().zip(run.carried(self, first)) {
                    gpu.copy(&at(all, index), &own)?;
                }
                gpu.matmul(&input, &run.input_weight.transposed_if(true), &run.gates, false)?;
                self.recur_on_gpu(gpu, &cell, &run, layout.schedule(direction), active.as_ref())?;

                let states = run.states.slice(0, 1 - direction, layout.steps);
                let own_half = output.slice(2, direction * layout.units, layout.units);
                match &active {
                    Some(active) => {
                        gpu.set(&own_half, [&states, active], |[state, active]| select(active, state, 0.0))?
                    }
                    None => gpu.copy(&states, &own_half)?,
                }
                for (all, own) in outputs[1..visible].iter().zip(run.carried(self, last)) {
                    gpu.copy(&own, &at(all, index))?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn backward_on_gpu(&self, gpu: &Session, saved: &Saved<View>, gradients: &[Option<View>]) -> Result<()> {
        let derivatives = self.cell_slopes(&self.cell()?);
        let data = &saved.inputs[0];
        let layout = &Layout::new(self, &data.shape);
        let wide = data.dtype.as_float();
        let narrow = factor_type(data.dtype);
        let active = self.active_steps(gpu, &saved.inputs, layout)?;
        let parameters = gpu.dense(&saved.inputs[1], narrow)?;
        let tape_len = layout.layer_tape_len();
        let d_parameters = gpu.temporary(&parameters.shape, wide)?;
        let like_gates = |dtype| gpu.temporary([layout.steps, layout.batch, layout.gates], dtype);
        let recurrent = like_gates(wide)?;
        let d_products = [like_gates(narrow)?, like_gates(narrow)?];
        let like_state = |_| gpu.temporary([1, layout.batch, layout.units], wide);
        let carried: Vec<_> = (0..self.state_count()).map(like_state).collect::<Result<_>>()?;
        let mut dy = saved.grads[0].clone();
        for layer in (0..layout.layers).rev() {
            let tape = saved.outputs[self.visible_outputs()].part(layer * tape_len, [tape_len]);
            let input = gpu.dense(&if layer == 0 { data.clone() } else { tape.reshaped(&dy.shape) }, narrow)?;
            let dx = gpu.temporary(&input.shape, wide)?;
            for direction in 0..layout.directions {
                let index = layer * layout.directions + direction;
                let (run, d_run) =
                    (Run::new(layout, index, &parameters, &tape), Run::new(layout, index, &d_parameters, &tape));
                for (state, derivative) in carried.iter().enumerate() {
                    saved
                        .grads
                        .get(1 + state)
                        .map_or_else(|| gpu.clear(derivative), |all| gpu.copy(&at(all, index), derivative))?;
                }
                let states_before = as_matrix(&gpu.dense(&run.states.slice(0, direction, layout.steps), narrow)?);
                gpu.matmul(&states_before, &run.recurrent_weight.transposed_if(true), &recurrent, false)?;
                for [step, before, after] in layout.schedule(direction).rev() {
                    let own_dy = at(&dy, step).slice(2, direction * layout.units, layout.units);
                    let operands = [
                        run.operands(self, step, &at(&recurrent, step), before, active.as_ref()),
                        run.carried(self, after),
                        carried.clone(),
                        vec![own_dy],
                    ];
                    let results =
                        d_products.iter().flat_map(|all| self.each_gate(&at(all, step))).chain(carried.clone());
                    gpu.evaluate(&derivatives, &operands.concat(), &results.collect::<Vec<_>>())?;
                    gpu.matmul(&as_matrix(&at(&d_products[1], step)), &run.recurrent_weight, &carried[0], true)?;
                }
                for (all, derivative) in gradients[2..].iter().zip(&carried) {
                    all.iter().try_for_each(|all| gpu.copy(derivative, &at(all, index)))?;
                }
                let factors = [(as_matrix(&input), &d_run.input_weight), (states_before, &d_run.recurrent_weight)];
                for (((values, d_weight), derivatives), d_bias) in factors.iter().zip(&d_products).zip(&d_run.biases) {
                    gpu.matmul(&as_matrix(derivatives).transposed_if(true), values, d_weight, false)?;
                    gpu.reduce(Reduction::Sum, d_bias, [derivatives], |[derivative]| derivative)?;
                }
                gpu.matmul(&as_matrix(&d_products[0]), &run.input_weight, &dx, direction > 0)?;
            }
            if layer > 0 && self.has_dropout() {
                gpu.set(&dx, [&dx, &tape.part(dx.shape.size(), &dx.shape)], |[derivative, factor]| {
                    derivative * factor
                })?;
            }
            dy = dx;
        }
        gradients
            .iter()
            .zip([dy, d_parameters])
            .try_for_each(|(to, from)| to.iter().try_for_each(|to| gpu.copy(&from, to)))
    }
}
