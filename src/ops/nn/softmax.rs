use mxide_graph::prelude::*;
use mxide_kernels::softmax as kernels;
use mxide_kernels::strided::copy;

use crate::softmax_gradient::SoftmaxGradient;

params! {
    struct SoftmaxParams {
        /// The axis along which the probabilities add up to 1.
        axis: i32 = -1,
        /// What the inputs are divided by first.
        temperature: Option<f64> = None,
        /// The result's type, if not the input's.
        dtype: Option<TypeIn<{ types::FLOATS }>> = None,
        /// Take a second input that says how many positions of each row count. The others become 0.
        use_length: Option<bool> = Some(false),
    }
}

#[derive(Clone)]
pub struct Softmax {
    params: SoftmaxParams,
    sign: f64,
    is_log: bool,
}

pub fn check_lengths(lengths: &[f64], len: usize) -> Result<()> {
    match lengths.iter().find(|&&length| !(0.0..=len as f64).contains(&length)) {
        Some(length) => bail!("the length {length} is out of range for an axis of {len}"),
        None => Ok(()),
    }
}

impl Softmax {
    /// What it multiplies the scores by, if it gives probabilities along the last axis of this shape.
    pub fn scale_along_last_axis(&self, shape: &Shape) -> Option<f32> {
        (!self.is_log && shape.axis(self.params.axis).ok()? + 1 == shape.len()).then(|| self.scale() as f32)
    }

    fn has_length(&self) -> bool {
        self.params.use_length == Some(true)
    }

    fn scale(&self) -> f64 {
        self.sign / self.params.temperature.unwrap_or(1.0)
    }

    fn run<T: Float>(&self, inputs: &[Tensor], output: &mut [T]) -> Result<()> {
        let (_, len, inner) = inputs[0].shape.around(inputs[0].shape.axis(self.params.axis)?);
        let kernel = kernels::Softmax { len, inner, scale: T::of_f64(self.scale()), is_log: self.is_log };
        let Some(lengths) = inputs.get(1).map(Tensor::cast::<f64>).transpose()? else {
            kernel.run(inputs[0].data(), output);
            return Ok(());
        };
        check_lengths(&lengths, len)?;
        if inner == 1 && kernel.scale.is_normal() {
            kernel.run_on_prefixes(inputs[0].data(), &lengths, output);
            return Ok(());
        }
        let mask = |values: &mut [T], masked: T| {
            parallel::for_each_row(values, inner, inner, |row, values| {
                let pairs = values.iter_mut().zip(&lengths[row / len * inner..]);
                pairs.filter(|pair| row % len >= *pair.1 as usize).for_each(|pair| *pair.0 = masked);
            });
        };
        let mut scores = Scratch::new(output.len())?;
        scores.copy_from_slice(inputs[0].data());
        mask(&mut scores, T::LOWEST * kernel.scale);
        kernel.run(&scores, output);
        mask(output, T::ZERO);
        Ok(())
    }
}

impl Signature for Softmax {
    fn check(&self) -> Result<()> {
        ensure!(!self.has_length() || (self.sign > 0.0 && !self.is_log), "use_length is only for softmax itself");
        Ok(())
    }

    fn inputs(&self, declared: Names) -> Names {
        declared.first(1 + usize::from(self.has_length()))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        let Some(mut rows) = shapes.partial_input(0) else { return Ok(()) };
        let axis = rows.axis(self.params.axis)?;
        rows.remove(axis);
        if self.has_length() { shapes.set_input(1, if rows.is_empty() { [1].into() } else { rows }) } else { Ok(()) }
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        match self.params.dtype {
            Some(TypeIn(dtype)) => dtypes.set_output(0, dtype)?,
            None => dtypes.same([0], [0])?,
        }
        (0..dtypes.input_count()).for_each(|input| dtypes.suggest_input(input, dtypes.output(0)));
        dtypes.ensure_float_output()
    }
}

impl Operator for Softmax {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn batch_twin(&self, inputs: &[Spec], _: &[Spec], _: usize) -> Option<BatchTwin> {
        BatchTwin::unless_along(inputs[0].shape.axis(self.params.axis).ok()?, inputs.len())
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (y, dy) = (g.output(0), g.grad(0));
        let axis = g.shape(y).axis(self.params.axis)?;
        g.set(0, |g| SoftmaxGradient { axis, scale: self.scale(), is_log: self.is_log }.add_to(g, dy, y))
    }
}

impl Kernel for Softmax {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        if inputs[0].dtype == outputs[0].dtype {
            return with_float!(inputs[0].dtype, T => self.run::<T>(inputs, outputs[0].data()));
        }
        let (scores, mut wide) =
            (OwnedTensor::converted(inputs[0], DType::F64)?, Scratch::new(inputs[0].shape.size())?);
        self.run::<f64>(&[&[scores.view()], &inputs[1..]].concat(), &mut wide)?;
        copy(Tensor::of(inputs[0].shape, &wide), &mut outputs[0]);
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (outer, len, inner) = inputs[0].shape.around(inputs[0].shape.axis(self.params.axis)?);
        let lengths = inputs.get(1);
        if let Some(lengths) = lengths {
            gpu.check_lengths("softmax", lengths, 0..=len)?;
        }
        gpu.softmax(&inputs[0].reshaped([outer, len, inner]), lengths, self.scale(), self.is_log, &outputs[0])
    }
}

choice! {
    enum Mode { Instance = "instance", Channel = "channel" }
}

operator! {
    /// The older form of softmax.
    "SoftmaxActivation" ("data") => struct SoftmaxActivation {
        /// Whether the probabilities add up to 1 over each whole sample, or over the channels of each position.
        mode: Mode = Mode::Instance,
    }
}

impl Signature for SoftmaxActivation {
    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_floats()
    }
}

impl Operator for SoftmaxActivation {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for SoftmaxActivation {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let shape = &outputs[0].shape;
        // A vector is one sample.
        let samples = if shape.len() > 1 { shape[0] } else { 1 };
        let scores = if self.mode == Mode::Channel {
            inputs[0]
        } else {
            graph.reshape(inputs[0], [samples, shape.size() / samples.max(1)])?
        };
        Ok(graph.call("softmax", &[("axis", &1)], &[scores])?.alone())
    }
}

pub fn operators() -> Vec<OpDef> {
    let softmax = |sign, is_log| move |params| Softmax { params, sign, is_log };
    vec![
        OpDef::new(
            "softmax _npx_softmax",
            "Turns scores into probabilities along an axis.",
            &["data", "length"],
            softmax(1.0, false),
        ),
        OpDef::new("softmin", "The softmax of the negated scores.", &["data"], softmax(-1.0, false)),
        OpDef::new(
            "log_softmax _npx_log_softmax",
            "The logarithm of the softmax, without its underflow.",
            &["data"],
            softmax(1.0, true),
        ),
        SoftmaxActivation::def().monitored_by_position(),
    ]
}
