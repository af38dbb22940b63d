//! Where things lie in the parameter vector, and in the tape that the forward pass leaves for the backward pass.
//!
//! A run is one direction of one layer. Sizes saturate, so one that depends on an unknown dimension is unknown.

use std::ops::Range;

use mxide_graph::prelude::*;

use super::{Mode, Rnn};

pub struct Layout {
    pub steps: usize,
    pub batch: usize,
    features: usize,
    pub layers: usize,
    pub directions: usize,
    pub units: usize,
    /// The width of the state that a run outputs, which is `units` unless it is projected.
    pub state: usize,
    /// The width of all gates together.
    pub gates: usize,
    /// The width of [`RunTape::memory`].
    pub memory: usize,
    /// The width of the state before projection, or 0 if there is none.
    pub unprojected: usize,
    has_dropout: bool,
}

/// One run's parts of the parameter vector.
pub struct Weights {
    pub input: Range<usize>,
    pub recurrent: Range<usize>,
    pub projection: Range<usize>,
    pub input_bias: Range<usize>,
    pub recurrent_bias: Range<usize>,
}

/// One run's parts of its layer's tape, each with a row for each sample of each step.
pub struct RunTape {
    /// The gates, after their activation functions.
    pub gates: Range<usize>,
    /// The states between the steps and at both ends, in the order of time.
    pub states: Range<usize>,
    /// Placed as the states are: an LSTM's cell states, or the recurrent term of a GRU's candidate.
    pub memory: Range<usize>,
    pub unprojected: Range<usize>,
}

fn product<const N: usize>(factors: [usize; N]) -> usize {
    Shape::from(factors).size()
}

fn consecutive<const N: usize>(mut start: usize, lens: [usize; N]) -> [Range<usize>; N] {
    lens.map(|len| {
        let end = start.saturating_add(len);
        std::mem::replace(&mut start, end)..end
    })
}

impl Layout {
    pub fn new(rnn: &Rnn, data: &Shape) -> Self {
        let units = rnn.state_size as usize;
        let (gates, memory) = match rnn.mode {
            Mode::Lstm => (4 * units, units),
            Mode::Gru => (3 * units, units),
            Mode::Relu | Mode::Tanh => (units, 0),
        };
        Self {
            steps: data[0],
            batch: data[1],
            features: data[2],
            layers: rnn.num_layers as usize,
            directions: 1 + usize::from(rnn.bidirectional),
            units,
            state: rnn.projection_size.map_or(units, |size| size as usize),
            gates,
            memory,
            unprojected: rnn.projection_size.map_or(0, |_| units),
            has_dropout: rnn.has_dropout(),
        }
    }

    pub fn rows(&self) -> usize {
        product([self.steps, self.batch])
    }

    pub fn output_width(&self) -> usize {
        self.directions * self.state
    }

    pub fn input_width(&self, layer: usize) -> usize {
        if layer == 0 { self.features } else { self.output_width() }
    }

    fn matrix_lens(&self, layer: usize) -> [usize; 3] {
        [[self.gates, self.input_width(layer)], [self.gates, self.state], [self.state, self.unprojected]].map(product)
    }

    /// The size of the matrices of so many of the first runs.
    fn matrices_of(&self, runs: usize) -> usize {
        let [first, later] = [0, 1].map(|layer| consecutive(0, self.matrix_lens(layer))[2].end);
        let in_first = runs.min(self.directions);
        product([in_first, first]).saturating_add(product([runs - in_first, later]))
    }

    /// The matrices of all runs come first, and then their biases.
    pub fn weights(&self, run: usize) -> Weights {
        let [input, recurrent, projection] =
            consecutive(self.matrices_of(run), self.matrix_lens(run / self.directions));
        let biases = self.matrices_of(self.layers * self.directions).saturating_add(product([run, 2, self.gates]));
        let [input_bias, recurrent_bias] = consecutive(biases, [self.gates; 2]);
        Weights { input, recurrent, projection, input_bias, recurrent_bias }
    }

    pub fn parameter_count(&self) -> usize {
        self.weights(self.layers * self.directions - 1).recurrent_bias.end
    }

    /// Where a layer's tape holds its input and the dropout factors that went into it. The first layer leaves both out.
    pub fn input_tape(&self) -> [Range<usize>; 2] {
        let len = |is_needed: bool| product([self.rows(), self.output_width(), is_needed.into()]);
        consecutive(0, [len(self.layers > 1), len(self.has_dropout)])
    }

    pub fn run_tape(&self, direction: usize) -> RunTape {
        let start = if direction == 0 { self.input_tape()[1].end } else { self.run_tape(0).unprojected.end };
        let (rows, bounds) = (self.rows(), product([self.steps.saturating_add(1), self.batch]));
        let lens = [[rows, self.gates], [bounds, self.state], [bounds, self.memory], [rows, self.unprojected]];
        let [gates, states, memory, unprojected] = consecutive(start, lens.map(product));
        RunTape { gates, states, memory, unprojected }
    }

    pub fn layer_tape_len(&self) -> usize {
        self.run_tape(self.directions - 1).unprojected.end
    }

    /// Each step in a direction's order, with the places of the states that it reads and writes.
    pub fn schedule(&self, direction: usize) -> impl DoubleEndedIterator<Item = [usize; 3]> + use<> {
        let steps = self.steps;
        (0..steps)
            .map(move |at| if direction == 0 { [at, at, at + 1] } else { [steps - 1 - at, steps - at, steps - 1 - at] })
    }

    /// The rows of all samples at one index of an array with rows of that width.
    pub fn block(&self, index: usize, width: usize) -> Range<usize> {
        row(index, self.batch * width)
    }

    /// Where a direction's part of a sample's step lies in a layer's output.
    pub fn output_row(&self, step: usize, sample: usize, direction: usize) -> Range<usize> {
        row((step * self.batch + sample) * self.directions + direction, self.state)
    }
}

pub fn row(index: usize, width: usize) -> Range<usize> {
    index * width..(index + 1) * width
}

/// The rows of a block that has `count` of them, which may be empty.
pub fn rows_mut<T>(mut block: &mut [T], count: usize) -> impl ExactSizeIterator<Item = &mut [T]> {
    let width = block.len() / count.max(1);
    (0..count).map(move |_| block.split_off_mut(..width).unwrap_or_default())
}
