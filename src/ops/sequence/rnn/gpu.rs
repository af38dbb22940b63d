//! Recurrent layers on a GPU: a product and one formula for each step, and that formula's own derivative going back.
//!
//! The tape has the CPU's layout, but its gates are only the input's product, and the rest is computed again.

use mxide_graph::prelude::*;
use mxide_kernels::reduce::Reduction;

use super::layout::Layout;
use super::{Mode, Rnn};

/// One direction of one layer, in the type that it is computed in.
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
    fn operands(&self, rnn: &Rnn, step: usize, recurrent: &View, before: usize) -> Vec<View> {
        let terms = [&at(&self.gates, step), recurrent, &self.biases[0], &self.biases[1]];
        terms.into_iter().flat_map(|term| rnn.each_gate(term)).chain(self.carried(rnn, before)).collect()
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

    /// From the gates' two products and two biases, and the states, to the next states.
    fn cell(&self) -> Result<Program> {
        if self.use_sequence_length || self.projection_size.is_some() || self.clip::<f64>().is_some() {
            return unsupported();
        }
        let count = self.gate_count();
        Ok(Program::trace(4 * count + self.state_count(), |inputs| {
            let term = |which: usize, gate: usize| inputs[which * count + gate] + inputs[(which + 2) * count + gate];
            let (gate, before) = (|gate| term(0, gate) + term(1, gate), &inputs[4 * count..]);
            match self.mode {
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
            }
        }))
    }

    /// From the cell's inputs and results, its results' slopes and the output's, to those of its products and states.
    fn cell_slopes(&self, cell: &Program) -> Program {
        let (count, states) = (cell.input_count(), self.state_count());
        let wanted = (0..2 * self.gate_count()).chain(count - states..count);
        let gradients: Vec<_> = wanted.map(|input| cell.gradient(input)).collect();
        Program::trace(count + 2 * states + 1, |inputs| {
            let mut operands = inputs[..inputs.len() - 1].to_vec();
            operands[count + states] = operands[count + states] + inputs[inputs.len() - 1];
            gradients.iter().map(|it| it.as_ref().map_or(0.0.into(), |it| it.apply(&operands)[0])).collect()
        })
    }

    pub(super) fn forward_on_gpu(
        &self,
        gpu: &Session,
        context: &Context,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let (cell, layout, wide) = (self.cell()?, &Layout::new(self, &inputs[0].shape), inputs[0].dtype.as_float());
        let (parameters, tape_len, visible) =
            (gpu.dense(&inputs[1], wide)?, layout.layer_tape_len(), self.visible_outputs());
        let reused = gpu.temporary([if outputs.len() > visible { 0 } else { tape_len }], wide)?;
        let (recurrent, output) = (gpu.temporary([1, layout.batch, layout.gates], wide)?, &outputs[0]);
        for layer in 0..layout.layers {
            let tape = outputs.get(visible).map_or(reused.clone(), |tapes| tapes.part(layer * tape_len, [tape_len]));
            let input = if layer == 0 { gpu.dense(&inputs[0], wide)? } else { tape.reshaped(&output.shape) };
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
            for direction in 0..layout.directions {
                let index = layer * layout.directions + direction;
                let (run, [first, last]) = (
                    Run::new(layout, index, &parameters, &tape),
                    [direction, 1 - direction].map(|end| end * layout.steps),
                );
                inputs[2..]
                    .iter()
                    .zip(run.carried(self, first))
                    .try_for_each(|(all, own)| gpu.copy(&at(all, index), &own))?;
                gpu.matmul(&as_matrix(&input), &run.input_weight.transposed_if(true), &run.gates, false)?;
                for [step, before, after] in layout.schedule(direction) {
                    gpu.matmul(
                        &as_matrix(&at(&run.states, before)),
                        &run.recurrent_weight.transposed_if(true),
                        &recurrent,
                        false,
                    )?;
                    gpu.evaluate(&cell, &run.operands(self, step, &recurrent, before), &run.carried(self, after))?;
                }
                let own_half = output.slice(2, direction * layout.units, layout.units);
                gpu.copy(&run.states.slice(0, 1 - direction, layout.steps), &own_half)?;
                outputs[1..visible]
                    .iter()
                    .zip(run.carried(self, last))
                    .try_for_each(|(all, own)| gpu.copy(&own, &at(all, index)))?;
            }
        }
        Ok(())
    }

    pub(super) fn backward_on_gpu(&self, gpu: &Session, saved: &Saved<View>, gradients: &[Option<View>]) -> Result<()> {
        let (slopes, data) = (self.cell_slopes(&self.cell()?), &saved.inputs[0]);
        let (layout, wide) = (&Layout::new(self, &data.shape), data.dtype.as_float());
        let (parameters, tape_len) = (gpu.dense(&saved.inputs[1], wide)?, layout.layer_tape_len());
        let d_parameters = gpu.temporary(&parameters.shape, wide)?;
        let like_gates = || gpu.temporary([layout.steps, layout.batch, layout.gates], wide);
        let (recurrent, d_products) = (like_gates()?, [like_gates()?, like_gates()?]);
        let like_state = |_| gpu.temporary([1, layout.batch, layout.units], wide);
        let carried: Vec<_> = (0..self.state_count()).map(like_state).collect::<Result<_>>()?;
        let mut dy = saved.grads[0].clone();
        for layer in (0..layout.layers).rev() {
            let tape = saved.outputs[self.visible_outputs()].part(layer * tape_len, [tape_len]);
            let input = if layer == 0 { gpu.dense(data, wide)? } else { tape.reshaped(&dy.shape) };
            let dx = gpu.temporary(&input.shape, wide)?;
            for direction in 0..layout.directions {
                let index = layer * layout.directions + direction;
                let (run, d_run) =
                    (Run::new(layout, index, &parameters, &tape), Run::new(layout, index, &d_parameters, &tape));
                for (state, slope) in carried.iter().enumerate() {
                    saved
                        .grads
                        .get(1 + state)
                        .map_or_else(|| gpu.clear(slope), |all| gpu.copy(&at(all, index), slope))?;
                }
                let states_before = as_matrix(&run.states.slice(0, direction, layout.steps));
                gpu.matmul(&states_before, &run.recurrent_weight.transposed_if(true), &recurrent, false)?;
                for [step, before, after] in layout.schedule(direction).rev() {
                    let own_dy = at(&dy, step).slice(2, direction * layout.units, layout.units);
                    let operands = [
                        run.operands(self, step, &at(&recurrent, step), before),
                        run.carried(self, after),
                        carried.clone(),
                        vec![own_dy],
                    ];
                    let results =
                        d_products.iter().flat_map(|all| self.each_gate(&at(all, step))).chain(carried.clone());
                    gpu.evaluate(&slopes, &operands.concat(), &results.collect::<Vec<_>>())?;
                    gpu.matmul(&as_matrix(&at(&d_products[1], step)), &run.recurrent_weight, &carried[0], true)?;
                }
                for (all, slope) in gradients[2..].iter().zip(&carried) {
                    all.iter().try_for_each(|all| gpu.copy(slope, &at(all, index)))?;
                }
                let factors = [(as_matrix(&input), &d_run.input_weight), (states_before, &d_run.recurrent_weight)];
                for (((values, d_weight), slopes), d_bias) in factors.iter().zip(&d_products).zip(&d_run.biases) {
                    gpu.matmul(&as_matrix(slopes).transposed_if(true), values, d_weight, false)?;
                    gpu.reduce(Reduction::Sum, d_bias, [slopes], |[slope]| slope)?;
                }
                gpu.matmul(&as_matrix(&d_products[0]), &run.input_weight, &dx, direction > 0)?;
            }
            if layer > 0 && self.has_dropout() {
                gpu.set(&dx, [&dx, &tape.part(dx.shape.size(), &dx.shape)], |[slope, factor]| slope * factor)?;
            }
            dy = dx;
        }
        gradients
            .iter()
            .zip([dy, d_parameters])
            .try_for_each(|(to, from)| to.iter().try_for_each(|to| gpu.copy(&from, to)))
    }
}
