//! Batch normalisation. As on MXNet's CPU, it is the backward pass that updates the moving statistics.

use mxide_graph::params::Field;
use mxide_graph::prelude::*;
use mxide_kernels::normalize::Channels;
use mxide_kernels::reduce::Reduction;

pub const INPUTS: &[&str] = &["data", "gamma", "beta", "moving_mean", "moving_var"];

operator! {
    /// Normalises each channel by the batch's mean and variance in training, and by their moving averages otherwise.
    "BatchNorm" | "_npx_batch_norm" ("data", "gamma", "beta", "moving_mean", "moving_var") => pub struct BatchNorm {
        /// What is added to the variance.
        eps: f64 = f64::from(1e-3f32),
        /// How much of the moving averages each step keeps.
        momentum: f32 = 0.9,
        /// Take gamma to be 1.
        fix_gamma: bool = true,
        /// Use the moving averages in training too.
        use_global_stats: bool = false,
        /// Also output the mean and the reciprocal of the standard deviation.
        output_mean_var: bool = false,
        /// The channel axis.
        axis: i32 = 1,
        /// Without effect.
        cudnn_off: bool = false,
        /// Without effect.
        min_calib_range: Option<f32> = None,
        /// Without effect.
        max_calib_range: Option<f32> = None,
    }
}

impl BatchNorm {
    fn channels(&self, shape: &Shape) -> Result<Channels> {
        let (_, count, inner) = shape.around(shape.axis(self.axis)?);
        Ok(Channels { count, inner })
    }

    fn uses_batch(&self, context: &Context) -> bool {
        context.is_train && !self.use_global_stats
    }

    pub fn inverse_deviation<T: Float>(&self, variance: T) -> T {
        let total = variance.as_f64() + self.eps;
        T::of_f64(if total == 0.0 { 0.0 } else { total.sqrt().recip() })
    }

    /// What each channel is multiplied by.
    pub fn scales<T: Float>(&self, gamma: &[T], inverse_deviations: impl Iterator<Item = T>) -> Vec<T> {
        if self.fix_gamma {
            return inverse_deviations.collect();
        }
        inverse_deviations.zip(gamma).map(|(scale, &gamma)| scale * gamma).collect()
    }

    fn forward<T: Float>(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let [output, means, inverse_deviations, moving_means, moving_variances] = outputs else { unreachable!() };
        let (x, channels) = (inputs[0].data::<T>(), self.channels(inputs[0].shape)?);
        let (means, inverse_deviations) = (means.data::<T>(), inverse_deviations.data::<T>());
        means.copy_from_slice(moving_means.data());
        inverse_deviations.copy_from_slice(moving_variances.data());
        if self.uses_batch(context) && !x.is_empty() {
            // Measuring from each channel's first element keeps one pass accurate, whatever the mean.
            means.iter_mut().zip(x.iter().step_by(channels.inner)).for_each(|(mean, &first)| *mean = first);
            let size = (x.len() / channels.count) as f64;
            for (channel, [sum, squares]) in channels.sums(x, means, None).into_iter().enumerate() {
                let variance = squares / size - (sum / size).powi(2);
                means[channel] += T::of_f64(sum / size);
                inverse_deviations[channel] = T::of_f64(if variance < 0.0 { 0.0 } else { variance });
            }
        }
        inverse_deviations.iter_mut().for_each(|variance| *variance = self.inverse_deviation(*variance));
        let scales = self.scales(inputs[1].data(), inverse_deviations.iter().copied());
        channels.affine(x, [means, &scales, inputs[2].data()], None, output.data());
        Ok(())
    }

    /// Sets the inputs' gradients from that of the normalised data.
    pub fn gradient_from(&self, g: &mut Backward, dy: Value) -> Result<()> {
        let operands = [dy, g.input(0), g.input(1), g.output(1), g.output(2), g.input(3), g.input(4)];
        let specs = [0, 1, 2].map(|input| g.input_spec(input));
        let resets_gamma = self.fix_gamma && g.nodes[g.input(1).node].op.is_none();
        let gradients =
            g.add(Op::internal("BatchNorm", Gradient { norm: self.clone(), resets_gamma }), &operands, specs);
        (0..3).try_for_each(|input| g.set(input, |_| Ok(gradients[input])))
    }

    fn moved_last(&self, data: &Shape) -> Option<Self> {
        (data.axis(self.axis) == Ok(1)).then(|| Self { axis: -1, ..self.clone() })
    }
}

/// The same arithmetic as formulas, for a GPU.
impl BatchNorm {
    fn inverse_of(&self, variance: Expr) -> Expr {
        select((variance + self.eps).eq(0.0), 0.0, 1.0 / (variance + self.eps).sqrt())
    }

    fn scale_of(&self, gamma: Expr, inverse_deviation: Expr) -> Expr {
        if self.fix_gamma { inverse_deviation } else { gamma * inverse_deviation }
    }

    /// The views, with those that have a value for each channel lined up with the data.
    fn lined_up(&self, data: &Shape, views: &[View]) -> Result<Vec<View>> {
        let (outer, count, inner) = data.around(data.axis(self.axis)?);
        if data.size() == 0 {
            return unsupported();
        }
        Ok(views
            .iter()
            .map(|view| view.reshaped(if view.shape == *data { [outer, count, inner] } else { [1, count, 1] }))
            .collect())
    }
}

impl Operator for BatchNorm {
    fn inputs(&self, _: Names) -> Names {
        Names::of(INPUTS)
    }

    fn outputs(&self) -> Names {
        Names::of(&["output", "mean", "var"])
    }

    fn hidden_outputs(&self) -> usize {
        if self.output_mean_var { 0 } else { 2 }
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        vec![3, 4]
    }

    fn initializer(&self, input: usize) -> Option<&'static str> {
        [None, None, None, Some(r#"["zero", {}]"#), Some(r#"["one", {}]"#)][input]
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        shapes.set_input(1, [data[data.axis(self.axis)?]])?;
        shapes.same(1..5, 1..shapes.output_count())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.same([0], [0])?;
        let Some(data) = dtypes.input(0) else { return Ok(()) };
        ensure!(data.is_float(), Type: "the data must be floating-point, but is {data}");
        dtypes.set_input(1, data.as_float())?;
        dtypes.same(1..5, 1..dtypes.output_count())
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.forward::<T>(context, inputs, outputs))
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let lined = self.lined_up(&inputs[0].shape, &[&inputs[..3], outputs].concat())?;
        let [x, gamma, beta, y, mean, inverse, moving_mean, moving_variance] = &lined[..] else { unreachable!() };
        if self.uses_batch(context) {
            let size = (x.shape[0] * x.shape[2]) as f64;
            gpu.reduce(Reduction::Sum, mean, [x], |[x]| x / size)?;
            gpu.reduce(Reduction::Sum, inverse, [x, mean], |[x, mean]| (x - mean) * (x - mean) / size)?;
        } else {
            gpu.copy(moving_mean, mean).and(gpu.copy(moving_variance, inverse))?;
        }
        gpu.set(inverse, [inverse], |[variance]| self.inverse_of(variance))?;
        gpu.set(y, [x, mean, gamma, inverse, beta], |[x, mean, gamma, inverse, beta]| {
            (x - mean) * self.scale_of(gamma, inverse) + beta
        })
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let dy = g.grad(0);
        self.gradient_from(g, dy)
    }

    fn for_inference(&self) -> Option<Op> {
        (!self.output_mean_var).then(|| Frozen(self.clone()).into_op())
    }

    fn channels_last(&self, inputs: &[Spec]) -> Option<ChannelsLast> {
        Some(ChannelsLast { op: Op::internal("BatchNorm", self.moved_last(&inputs[0].shape)?), images: 1 })
    }
}

/// Normalisation by the moving statistics, which it only reads.
pub struct Frozen(pub BatchNorm);

impl Frozen {
    fn into_op(self) -> Op {
        Op::internal("BatchNorm", self)
    }
}

impl Operator for Frozen {
    fn inputs(&self, declared: Names) -> Names {
        self.0.inputs(declared)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.0.dtypes(dtypes)
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let channels = self.0.channels(inputs[0].shape)?;
        with_float!(inputs[0].dtype, T => {
            let [x, gamma, beta, means, variances] = [0, 1, 2, 3, 4].map(|input| inputs[input].data::<T>());
            let scales = self.0.scales(gamma, variances.iter().map(|&variance| self.0.inverse_deviation(variance)));
            channels.affine(x, [means, &scales, beta], None, outputs[0].data());
        });
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let lined = self.0.lined_up(&inputs[0].shape, &[inputs, outputs].concat())?;
        gpu.set(&lined[5], std::array::from_fn(|input| &lined[input]), |[x, gamma, beta, mean, variance]| {
            (x - mean) * self.0.scale_of(gamma, self.0.inverse_of(variance)) + beta
        })
    }

    fn channels_last(&self, inputs: &[Spec]) -> Option<ChannelsLast> {
        Some(ChannelsLast { op: Self(self.0.moved_last(&inputs[0].shape)?).into_op(), images: 1 })
    }
}

/// From the output's gradient, the data, gamma, the two hidden outputs and the moving statistics.
struct Gradient {
    norm: BatchNorm,
    /// Whether it sets a fixed gamma to 1, as training does in MXNet, so that a saved model holds what was used.
    resets_gamma: bool,
}

impl Gradient {
    fn run<T: Float>(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let [dy, x, gamma, means, inverse_deviations] = [0, 1, 2, 3, 4].map(|input| inputs[input].data::<T>());
        let [dx, dgamma, dbeta, moving_means, moving_variances, fixed_gamma @ ..] = outputs else { unreachable!() };
        fixed_gamma.iter_mut().for_each(|gamma| gamma.data().fill(T::ONE));
        let (norm, channels) = (&self.norm, self.norm.channels(inputs[1].shape)?);
        let (size, momentum) = ((x.len() / channels.count) as f64, f64::from(norm.momentum));
        let scales = norm.scales(gamma, inverse_deviations.iter().copied());
        let (mut slopes, mut shifts) = (vec![T::ZERO; channels.count], vec![T::ZERO; channels.count]);
        for (channel, [sum, moment]) in channels.sums(x, means, Some(dy)).into_iter().enumerate() {
            let (inverse, scale) = (inverse_deviations[channel].as_f64(), scales[channel].as_f64());
            dgamma.data()[channel] = T::of_f64(if norm.fix_gamma { 0.0 } else { moment * inverse });
            dbeta.data()[channel] = T::of_f64(sum);
            if norm.uses_batch(context) && !x.is_empty() {
                slopes[channel] = T::of_f64(-scale * moment * inverse * inverse / size);
                shifts[channel] = T::of_f64(-scale * sum / size);
                let variance = if inverse == 0.0 { 0.0 } else { inverse.powi(-2) - norm.eps };
                for (moving, latest) in
                    [(&mut *moving_means, means[channel].as_f64()), (&mut *moving_variances, variance)]
                {
                    let moving = &mut moving.data::<T>()[channel];
                    *moving = T::of_f64(moving.as_f64() * momentum + latest * (1.0 - momentum));
                }
            }
        }
        channels.affine(x, [means, &slopes, &shifts], Some((dy, &scales)), dx.data());
        Ok(())
    }
}

impl Operator for Gradient {
    fn mutated_inputs(&self) -> Vec<usize> {
        if self.resets_gamma { vec![5, 6, 2] } else { vec![5, 6] }
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.run::<T>(context, inputs, outputs))
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (norm, lined) = (&self.norm, self.norm.lined_up(&inputs[1].shape, &[&inputs[..5], outputs].concat())?);
        let [dy, x, gamma, mean, inverse, dx, dgamma, dbeta, moving_mean, moving_variance, fixed_gamma @ ..] =
            &lined[..]
        else {
            unreachable!()
        };
        let (size, momentum) = ((x.shape[0] * x.shape[2]) as f64, f64::from(norm.momentum));
        gpu.reduce(Reduction::Sum, dbeta, [dy], |[dy]| dy)?;
        gpu.reduce(Reduction::Sum, dgamma, [dy, x, mean, inverse], |[dy, x, mean, inverse]| dy * (x - mean) * inverse)?;
        gpu.set(dx, [dy, x, mean, inverse, gamma, dgamma, dbeta], |[dy, x, mean, inverse, gamma, dgamma, dbeta]| {
            let centred =
                if norm.uses_batch(context) { dy - (dbeta + (x - mean) * inverse * dgamma) / size } else { dy };
            centred * norm.scale_of(gamma, inverse)
        })?;
        if norm.uses_batch(context) {
            gpu.set(moving_mean, [moving_mean, mean], |[old, new]| old * momentum + new * (1.0 - momentum))?;
            gpu.set(moving_variance, [moving_variance, inverse], |[old, inverse]| {
                old * momentum + select(inverse, 1.0 / (inverse * inverse) - norm.eps, 0.0) * (1.0 - momentum)
            })?;
        }
        fixed_gamma.iter().try_for_each(|gamma| gpu.copy(&View::number(1.0), gamma))?;
        if norm.fix_gamma { gpu.clear(dgamma) } else { Ok(()) }
    }
}

fn as_first_version(arguments: &mut Vec<Field>) {
    arguments.retain(|argument| !argument.name.starts_with("moving"));
    arguments.truncate(8);
    arguments[3].type_text = Field::new("eps", "", Some(1e-3f32), None).type_text;
}

pub fn operators() -> Vec<OpDef> {
    let first_version = OpDef::new("BatchNorm_v1", "The same as BatchNorm.", INPUTS, |same: BatchNorm| same);
    vec![BatchNorm::def(), first_version.listed_as(as_first_version)]
}
