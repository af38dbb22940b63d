//! The elementwise part of one sample's step, forward and backward.
//!
//! Each loop touches few arrays, since the compiler only vectorises one if it can cheaply rule out their overlap.

use mxide_graph::prelude::*;
use mxide_kernels::Maths;

use super::{Mode, Rnn};

/// What a step leaves on the tape.
pub struct Step<'a, T> {
    pub gates: &'a [T],
    pub state_before: &'a [T],
    pub memory_before: &'a [T],
    pub memory: &'a [T],
}

/// What a step's backward pass writes.
pub struct StepGradients<'a, T> {
    /// Of the gates before their activation functions, as the input's product sees them.
    pub gates: &'a mut [T],
    /// As the recurrent product sees them. Only a GRU has these apart.
    pub recurrent_gates: &'a mut [T],
    /// Of the state before the step, other than through the gates.
    pub state: &'a mut [T],
    /// Of an LSTM's cell state: after the step on entry, and before it on return.
    pub memory: &'a mut [T],
}

fn parts<T, const N: usize>(row: &[T]) -> [&[T]; N] {
    std::array::from_fn(|index| &row[index * row.len() / N..][..row.len() / N])
}

fn parts_mut<T, const N: usize>(row: &mut [T]) -> [&mut [T]; N] {
    let mut parts = row.chunks_mut(row.len() / N);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

/// Sets each element of `target` to a function of itself and of the sources' elements.
#[inline(always)]
fn update<T: Float, const N: usize>(target: &mut [T], sources: [&[T]; N], function: impl Fn(Maths, T, [T; N]) -> T) {
    vectorized!(T, |maths| {
        let mut sources = sources;
        sources.iter_mut().for_each(|source| *source = &source[..target.len()]);
        for index in 0..target.len() {
            let mut values = [T::ZERO; N];
            for (value, source) in values.iter_mut().zip(&sources) {
                *value = source[index];
            }
            target[index] = function(maths, target[index], values);
        }
    });
}

/// `each!(target = |maths, old| expression; sources)` names each source's element as the source is named.
macro_rules! each {
    ($target:ident = |$maths:pat_param, $old:pat_param| $value:expr $(; $($source:ident),+)?) => {
        update($target, [$($(&$source[..]),+)?], #[inline(always)] |$maths, $old, [$($($source),+)?]| $value)
    };
}

impl Rnn {
    /// The bounds of the cell state, which only an LSTM has.
    pub(super) fn clip<T: Float>(&self) -> Option<(T, T)> {
        let is_bounded = self.mode == Mode::Lstm && self.lstm_state_clip_min.or(self.lstm_state_clip_max).is_some();
        let low = self.lstm_state_clip_min.unwrap_or(f64::NEG_INFINITY);
        let high = self.lstm_state_clip_max.unwrap_or(f64::INFINITY);
        is_bounded.then(|| (low.cast(), high.cast()))
    }

    /// Activates `gates` in place, and writes the step's memory and output. `before` is the state and the memory.
    ///
    /// A GRU gets the recurrent product apart; other cells find it already added to the gates.
    pub(super) fn step<T: Float>(&self, gates: &mut [T], recurrent: &[T], before: [&[T]; 2], after: [&mut [T]; 2]) {
        let ([state_before, cell_before], [output, memory]) = (before, after);
        match self.mode {
            Mode::Relu | Mode::Tanh => {
                if self.mode == Mode::Relu {
                    each!(gates = |maths, x| maths.max(x, T::ZERO));
                } else {
                    each!(gates = |maths, x| maths.tanh(x));
                }
                output.copy_from_slice(gates);
            }
            Mode::Lstm => {
                let [input, forget, candidate, exposure] = parts_mut(gates);
                for gate in [&mut *input, &mut *forget, &mut *exposure] {
                    each!(gate = |maths, x| maths.sigmoid(x));
                }
                each!(candidate = |maths, x| maths.tanh(x));
                each!(memory = |_, _| forget * cell_before + input * candidate; forget, cell_before, input, candidate);
                match self.clip::<T>() {
                    Some((low, high)) if self.lstm_state_clip_nan => each!(memory = |_, x| x.max(low).min(high)),
                    Some((low, high)) => each!(memory = |maths, x| maths.min(maths.max(x, low), high)),
                    None => {}
                }
                each!(output = |maths, _| exposure * maths.tanh(memory); exposure, memory);
            }
            Mode::Gru => {
                let sigmoids = &mut gates[..2 * memory.len()];
                each!(sigmoids = |maths, x| maths.sigmoid(x + recurrent); recurrent);
                memory.copy_from_slice(parts::<T, 3>(recurrent)[2]);
                let [reset, keep, candidate] = parts_mut(gates);
                each!(candidate = |maths, x| maths.tanh(x + reset * memory); reset, memory);
                each!(output = |_, _| candidate + keep * (state_before - candidate); candidate, keep, state_before);
            }
        }
    }

    /// Takes `dy`, the derivative of the step's output, back through [`step`](Self::step).
    pub(super) fn step_back<T: Float>(&self, step: &Step<T>, dy: &[T], derivatives: StepGradients<T>) {
        let Step { gates, state_before, memory_before, memory } = *step;
        let StepGradients { gates: d_gates, recurrent_gates, state: d_state, memory: d_cell } = derivatives;
        let (sigmoid_slope, tanh_slope) = (|y: T| y * (T::ONE - y), |y: T| T::ONE - y * y);
        d_state.fill(T::ZERO);
        match self.mode {
            Mode::Relu => each!(d_gates = |_, _| if gates > T::ZERO { dy } else { T::ZERO }; gates, dy),
            Mode::Tanh => each!(d_gates = |_, _| dy * tanh_slope(gates); gates, dy),
            Mode::Lstm => {
                let [input, forget, candidate, exposure] = parts(gates);
                let [d_input, d_forget, d_candidate, d_exposure] = parts_mut(d_gates);
                // The exposure's derivative is worked out in place, from the squashed cell state.
                each!(d_exposure = |maths, _| maths.tanh(memory); memory);
                each!(d_cell = |_, later| later + dy * exposure * tanh_slope(d_exposure); dy, exposure, d_exposure);
                each!(d_exposure = |_, squashed| dy * squashed * sigmoid_slope(exposure); dy, exposure);
                if let Some((low, high)) = self.clip::<T>() {
                    each!(d_cell = |_, derivative| if memory <= low || memory >= high { T::ZERO } else { derivative }; memory);
                }
                each!(d_input = |_, _| d_cell * candidate * sigmoid_slope(input); d_cell, candidate, input);
                each!(d_forget = |_, _| d_cell * memory_before * sigmoid_slope(forget); d_cell, memory_before, forget);
                each!(d_candidate = |_, _| d_cell * input * tanh_slope(candidate); d_cell, input, candidate);
                each!(d_cell = |_, derivative| derivative * forget; forget);
            }
            Mode::Gru => {
                let ([reset, keep, new], [d_reset, d_keep, d_new]) = (parts(gates), parts_mut(d_gates));
                each!(d_new = |_, _| dy * (T::ONE - keep) * tanh_slope(new); dy, keep, new);
                each!(d_keep = |_, _| dy * (state_before - new) * sigmoid_slope(keep); dy, state_before, new, keep);
                each!(d_reset = |_, _| d_new * memory * sigmoid_slope(reset); d_new, memory, reset);
                each!(d_state = |_, _| dy * keep; dy, keep);
                recurrent_gates.copy_from_slice(d_gates);
                let [_, _, d_memory] = parts_mut(recurrent_gates);
                each!(d_memory = |_, derivative| derivative * reset; reset);
            }
        }
    }
}
