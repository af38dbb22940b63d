//! Stacks of recurrent layers.

mod backward;
mod cell;
mod forward;
mod gpu;
mod layout;

use layout::Layout;
use mxide_graph::prelude::*;

use crate::lengths;

choice! {
    pub enum Mode { Gru = "gru", Lstm = "lstm", Relu = "rnn_relu", Tanh = "rnn_tanh" }
}

operator! {
    /// Runs a stack of recurrent layers over data with the axes (steps, batch, features).
    "RNN" | "_npx_rnn" ("data", "parameters", "state", "state_cell", "sequence_length") => pub struct Rnn {
        /// The number of units in each layer and direction.
        state_size: u32,
        /// The number of layers.
        num_layers: u32,
        /// Also run each layer from the last step to the first.
        bidirectional: bool = false,
        /// The kind of cell.
        mode: Mode,
        /// The probability of dropping each value between two layers, in training.
        p: f32 = 0.0,
        /// Also output the final states.
        state_outputs: bool = false,
        /// The size that an LSTM's state is projected to.
        projection_size: Option<i32> = None,
        /// The least value of an LSTM's cell state.
        lstm_state_clip_min: Option<f64> = None,
        /// The greatest value of an LSTM's cell state.
        lstm_state_clip_max: Option<f64> = None,
        /// When clipping, replace NaN by the least value.
        lstm_state_clip_nan: bool = false,
        /// Take each sequence's length from sequence_length. The output is zero after it.
        use_sequence_length: bool = false,
    }
}

impl Rnn {
    /// The number of arrays that make up the state.
    fn state_count(&self) -> usize {
        1 + usize::from(self.mode == Mode::Lstm)
    }

    fn visible_outputs(&self) -> usize {
        1 + if self.state_outputs { self.state_count() } else { 0 }
    }

    fn has_dropout(&self) -> bool {
        self.p > 0.0 && self.num_layers > 1
    }

    fn lengths(&self, inputs: &[Tensor], layout: &Layout) -> Result<Vec<usize>> {
        lengths::read("sequence_length", inputs.get(2 + self.state_count()), layout.batch, 0..=layout.steps)
    }
}

impl Signature for Rnn {
    fn check(&self) -> Result<()> {
        let Self { state_size, num_layers, p, mode, .. } = *self;
        ensure!(state_size > 0, "state_size must be positive");
        ensure!(num_layers > 0, "num_layers must be positive");
        ensure!((0.0..=1.0).contains(&p), "p must be between 0 and 1, but is {p}");
        if let Some(size) = self.projection_size {
            ensure!(mode == Mode::Lstm, "projection_size is only for mode lstm, not {mode}");
            ensure!(size > 0, "projection_size must be positive, but is {size}");
        }
        if let Some((low, high)) = self.clip::<f64>() {
            ensure!(low <= high, "lstm_state_clip_min {low} is above lstm_state_clip_max {high}");
        }
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        let arrays = ["data", "parameters", "state", "state_cell"].into_iter().take(2 + self.state_count());
        arrays.chain(self.use_sequence_length.then_some("sequence_length")).collect()
    }

    fn outputs(&self) -> Names {
        ["output", "state_output", "statecell_output"]
            .into_iter()
            .take(self.visible_outputs())
            .chain(["tape"])
            .collect()
    }

    fn hidden_outputs(&self) -> usize {
        1
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        ensure!(data.len() == 3, "data must have the axes (steps, batch, features), but has shape {data}");
        let layout = Layout::new(self, &data);
        shapes.set_input(1, [layout.parameter_count()])?;
        shapes.set_output(0, data.with(2, layout.output_width()))?;
        for (index, width) in [layout.state, layout.units].into_iter().take(self.state_count()).enumerate() {
            shapes.set_input(2 + index, [layout.layers * layout.directions, layout.batch, width])?;
            shapes.same([2 + index], self.state_outputs.then_some(1 + index))?;
        }
        if self.use_sequence_length {
            shapes.set_input(2 + self.state_count(), [layout.batch])?;
        }
        let tape = layout.layer_tape_len().saturating_mul(layout.layers);
        (self.visible_outputs()..shapes.output_count()).try_for_each(|output| shapes.set_output(output, [tape]))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        let (arrays, visible) = (2 + self.state_count(), self.visible_outputs());
        dtypes.same(0..arrays, 0..visible)?;
        let Some(dtype) = dtypes.input(0) else { return Ok(()) };
        ensure!(dtype.is_float(), "data must have a floating-point type, not {dtype}");
        (arrays..dtypes.input_count()).for_each(|lengths| dtypes.suggest_input(lengths, Some(dtype)));
        (visible..dtypes.output_count()).try_for_each(|tape| dtypes.set_output(tape, dtype.as_float()))
    }
}

impl Operator for Rnn {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits { is_random: self.has_dropout(), ..Traits::default() }
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let arrays: Vec<_> = (0..2 + self.state_count()).collect();
        g.by_kernel(self, &arrays, &[0, 1, arrays.len()], &[self.visible_outputs()])
    }

    fn for_inference(&self) -> Option<Op> {
        Some(Op::internal("RNN", WithoutTape(self.clone())))
    }
}

impl Kernel for Rnn {
    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => forward::stack::<T>(self, context, inputs, outputs))
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        self.forward_on_gpu(gpu, context, inputs, outputs)
    }
}

impl BackwardKernel for Rnn {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        with_float!(saved.inputs[0].dtype, T => backward::stack::<T>(self, saved, gradients))
    }

    fn gpu_backward(&self, gpu: &Session, saved: &Saved<View>, gradients: &[Option<View>]) -> Result<()> {
        self.backward_on_gpu(gpu, saved, gradients)
    }
}

struct WithoutTape(Rnn);

impl Signature for WithoutTape {
    fn inputs(&self, declared: Names) -> Names {
        self.0.inputs(declared)
    }

    fn outputs(&self) -> Names {
        self.0.outputs().first(self.0.visible_outputs())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.0.dtypes(dtypes)
    }
}

impl Operator for WithoutTape {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        self.0.traits()
    }
}

impl Kernel for WithoutTape {
    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.0.cpu(context, inputs, outputs)
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        self.0.gpu(gpu, context, inputs, outputs)
    }
}
