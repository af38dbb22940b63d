use mxide_graph::prelude::*;
use mxide_kernels::reduce::Reduction;
use mxide_kernels::softmax::Softmax;

use crate::{Normalization, labels};

operator! {
    /// Computes a softmax, and as its gradient that of the cross entropy with the label.
    "SoftmaxOutput" | "Softmax" ("data", "label") => pub struct SoftmaxOutput {
        /// A factor for the gradient.
        grad_scale: f32 = 1.0,
        /// The label that marks samples to leave out.
        ignore_label: f32 = -1.0,
        /// Take the classes from axis 1, with a label for each position along the later axes.
        multi_output: bool = false,
        /// Give samples with ignore_label no gradient.
        use_ignore: bool = false,
        /// Take the classes from the last axis, instead of from all axes but the first.
        preserve_shape: bool = false,
        /// Divide the gradient by nothing, by the batch size, or by the number of labels other than ignore_label.
        normalization: Normalization = Normalization::Null,
        /// Multiply the gradient by the one that arrives at the output.
        out_grad: bool = false,
        /// The share of each label's probability that is spread over the other classes, unless multi_output is set.
        smooth_alpha: f32 = 0.0,
    }
}

impl SoftmaxOutput {
    /// The data's shape as `[samples, classes, positions]`.
    fn layout(&self, data: &Shape) -> [usize; 3] {
        let rank = data.len();
        let (first, end) = match (self.multi_output, self.preserve_shape) {
            (true, _) => (1, 2),
            (false, true) => (rank.saturating_sub(1), rank),
            (false, false) => (rank.min(1), rank),
        };
        [data.size_of(..first), data.size_of(first..end), data.size_of(end..)]
    }

    fn label_shape_by_position(&self, shapes: &mut Shapes, data: &Shape) -> Result<()> {
        ensure!(data.len() >= 2, "multi_output needs data of at least 2 dimensions, but it has shape {data}");
        let Some(data) = shapes.input(0) else { return Ok(()) };
        let (flat, mut squeezed) = (Shape::from([data[0], data.size_of(2..)]), data.clone());
        squeezed.remove(1);
        let label = shapes.partial_input(1).unwrap_or_else(|| flat.clone());
        match [&flat, &squeezed, &data.with(1, 1)].into_iter().find(|shape| shape.merge(&label).is_some()) {
            Some(shape) => shapes.set_input(1, shape),
            None => bail!("for data of shape {data}, the label must have shape {flat} or {squeezed}, not {label}"),
        }
    }
}

impl Signature for SoftmaxOutput {
    fn check(&self) -> Result<()> {
        let alpha = self.smooth_alpha;
        ensure!((0.0..=1.0).contains(&alpha), "smooth_alpha must be between 0 and 1, but is {alpha}");
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let has_probabilities = shapes.partial_input(1).is_some_and(|label| label.merge(&data).is_some());
        if self.multi_output && (data.len() < 2 || !has_probabilities) {
            self.label_shape_by_position(shapes, &data)
        } else if has_probabilities {
            Ok(())
        } else {
            labels::one_for_each_row(shapes, &data)
        }
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        labels::dtypes(dtypes)
    }
}

impl Operator for SoftmaxOutput {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits::LOSS
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.set(0, |g| {
            let (output, label) = (g.output(0), g.input(1));
            let error = if g.shape(output) == g.shape(label) {
                g.expression([output, label], |[output, label]| (output - label) * f64::from(self.grad_scale))?
            } else {
                LabelError(self.clone()).add(g, output, label)?
            };
            let dy = if self.out_grad { g.grad(0) } else { return Ok(error) };
            g.expression([error, dy], |[error, dy]| error * dy)
        })
    }

    fn for_inference(&self) -> Option<Op> {
        Some(Op::internal("SoftmaxOutput", WithoutLabel(self.clone())))
    }
}

impl Kernel for SoftmaxOutput {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (data, [_, classes, positions]) = (inputs[0], self.layout(inputs[0].shape));
        with_float!(data.dtype, T => Softmax::<T>::new(classes, positions).run(data.data(), outputs[0].data()));
        Ok(())
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let layout = self.layout(&inputs[0].shape);
        Op::named("softmax", &[("axis", &1)])?.require_kernel()?.gpu(
            gpu,
            context,
            &[inputs[0].reshaped(layout)],
            &[outputs[0].reshaped(layout)],
        )
    }
}

/// Leaves the label unread, so that a plan need not be given one.
struct WithoutLabel(SoftmaxOutput);

impl Signature for WithoutLabel {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        labels::dtypes(dtypes)
    }
}

impl Operator for WithoutLabel {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for WithoutLabel {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let data = graph.reshape(inputs[0], self.0.layout(&outputs[0].shape))?;
        let probabilities = graph.call("softmax", &[("axis", &1)], &[data])?;
        Ok(graph.reshape(probabilities, &outputs[0].shape)?.alone())
    }
}

/// The probabilities less those that the labels stand for, which is the cross entropy's slope.
pub struct LabelError(SoftmaxOutput);

impl LabelError {
    pub fn plain() -> Self {
        Self(SoftmaxOutput {
            grad_scale: 1.0,
            ignore_label: -1.0,
            multi_output: false,
            use_ignore: false,
            preserve_shape: false,
            normalization: Normalization::Null,
            out_grad: false,
            smooth_alpha: 0.0,
        })
    }

    pub fn add(self, graph: &mut Graph, probabilities: Value, label: Value) -> Result<Value> {
        let (spec, labels) = (graph.spec(probabilities).clone(), graph.shape(label));
        let [samples, _, positions] = self.0.layout(&spec.shape);
        // Data of over two axes has more labels than samples without preserve_shape. As in MXNet, the first are used.
        let has_enough = labels.size() >= samples.saturating_mul(positions);
        ensure!(has_enough, "data of shape {} is {samples} samples, but the label has shape {labels}", spec.shape);
        Ok(graph.add_one("SoftmaxOutput", self, &[probabilities, label], spec))
    }

    /// MXNet smooths no labels by position.
    fn smoothing(&self) -> f64 {
        if self.0.multi_output { 0.0 } else { self.0.smooth_alpha.into() }
    }

    fn is_ignore_label(&self, label: f64) -> bool {
        label.trunc() == f64::from(self.0.ignore_label.trunc())
    }

    fn scale(&self, labels: &[f64], positions: usize) -> f64 {
        let divisor = match self.0.normalization {
            Normalization::Null => positions,
            Normalization::Batch => labels.len(),
            Normalization::Valid => labels.iter().filter(|&&label| !self.is_ignore_label(label)).count(),
        };
        f64::from(self.0.grad_scale) / divisor.max(1) as f64
    }

    fn compute<T: Float>(&self, probabilities: Tensor, labels: &[f64], errors: &mut [T]) -> Result<()> {
        let [_, count, positions] = self.0.layout(probabilities.shape);
        // A label out of range names no class. Programs pad with such labels, and MXNet's own tests train on them.
        let classes = labels.iter().map(|&label| labels::class(label, count)).try_vec()?;
        let alpha = self.smoothing();
        let [scale, named, others] =
            [self.scale(labels, positions), 1.0 - alpha, alpha / (count.max(2) - 1) as f64].map(T::of_f64);
        parallel::for_each_row(errors, count * positions, count * positions, |sample, errors| {
            let given = &probabilities.data::<T>()[sample * errors.len()..];
            vectorized!(T, |_| errors.iter_mut().zip(given).for_each(|(error, &p)| *error = (p - others) * scale));
            for (position, class) in classes[sample * positions..][..positions].iter().enumerate() {
                if self.0.use_ignore && self.is_ignore_label(labels[sample * positions + position]) {
                    errors[position..].iter_mut().step_by(positions).for_each(|error| *error = T::ZERO);
                } else if let Some(at) = class.map(|class| class * positions + position) {
                    errors[at] = (given[at] - named) * scale;
                }
            }
        });
        Ok(())
    }
}

impl GivenOutputs for LabelError {}

impl Operator for LabelError {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for LabelError {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.compute::<T>(inputs[0], &inputs[1].cast()?, outputs[0].data()))
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let [samples, count, positions] = self.0.layout(&inputs[0].shape);
        if inputs[1].shape.size() != samples * positions {
            return unsupported();
        }
        let labels = inputs[1].reshaped([samples, 1, positions]);
        let [given, errors] = [&inputs[0], &outputs[0]].map(|view| view.reshaped([samples, count, positions]));
        let ignored = f64::from(self.0.ignore_label.trunc());
        let (share, divisor) = match self.0.normalization {
            Normalization::Null => (View::number(1.0), positions),
            Normalization::Batch => (View::number(1.0), samples * positions),
            // They are counted on the GPU, so that the host need not wait for the labels.
            Normalization::Valid => {
                let valid = gpu.temporary([1], DType::F64)?;
                gpu.reduce(Reduction::Sum, &valid, [&labels], |[label]| 1.0 - label.trunc().eq(ignored))?;
                (gpu.compute([1], DType::F64, [&valid], |[valid]| 1.0 / valid.max(1.0))?, 1)
            }
        };
        let scale = f64::from(self.0.grad_scale) / divisor.max(1) as f64;
        let alpha = self.smoothing();
        let others = alpha / (count.max(2) - 1) as f64;
        gpu.set(&errors, [&given, &labels, &View::positions([count, 1]), &share], |[p, label, class, share]| {
            let error = (p - select(label.trunc().eq(class), 1.0 - alpha, others)) * (scale * share);
            if self.0.use_ignore { select(label.trunc().eq(ignored), 0.0, error) } else { error }
        })
    }
}
