//! Batch normalisation. As in MXNet, it is the backward pass that updates the moving statistics, but on a GPU the
//! forward pass, as cuDNN does.

mod first_version;
mod frozen;
mod gradient;
mod rectified;

pub use frozen::Frozen;
use gradient::Gradient;
use mxide_graph::prelude::*;
use mxide_kernels::normalize::{Channels, Moments, Then};
use mxide_kernels::reduce::Reduction;
use rectified::Normalize;
pub use rectified::Rectified;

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
        pub axis: i32 = 1,
        /// On a GPU, update the moving statistics as the CPU does: in the backward pass, by the biased variance.
        cudnn_off: bool = false,
        /// Without effect.
        pub min_calib_range: Option<f32> = None,
        /// Without effect.
        pub max_calib_range: Option<f32> = None,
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

    /// Moves its shift into a bias that comes before it, and returns each channel's scale. `statistics` are its inputs
    /// after the data, in f32.
    pub fn fold_into(&self, statistics: &[Tensor], bias: &mut [f32]) -> Vec<f32> {
        let [gamma, beta, means, variances] = [0, 1, 2, 3].map(|input| statistics[input].data::<f32>());
        let scales = self.scales(gamma, variances.iter().map(|&variance| self.inverse_deviation(variance)));
        for (channel, bias) in bias.iter_mut().enumerate() {
            *bias = (*bias - means[channel]) * scales[channel] + beta[channel];
        }
        scales
    }

    /// Writes the output, the means and the reciprocal deviations, and returns the statistics that it went by.
    fn forward<T: Float>(
        &self,
        context: &Context,
        inputs: &[Tensor],
        outputs: &mut [TensorMut],
        then: Then<T>,
    ) -> Result<Vec<Moments>> {
        let [output, means, .., inverse_deviations, moving_means, moving_variances] = outputs else { unreachable!() };
        let x = inputs[0].data::<T>();
        let channels = self.channels(inputs[0].shape)?;
        let moments = if self.uses_batch(context) && !x.is_empty() {
            channels.moments(x)
        } else {
            let moving = moving_means.data::<T>().iter().zip(moving_variances.data::<T>());
            moving.map(|(mean, variance)| Moments { mean: mean.as_f64(), variance: variance.as_f64() }).collect()
        };
        let (means, inverse_deviations) = (means.data::<T>(), inverse_deviations.data::<T>());
        for (channel, moments) in moments.iter().enumerate() {
            means[channel] = T::of_f64(moments.mean);
            inverse_deviations[channel] = T::of_f64(self.inverse_deviation(moments.variance));
        }
        let scales = self.scales(inputs[1].data(), inverse_deviations.iter().copied());
        // The shift makes up for rounding the mean, which shows in data that lies far from 0.
        let mut shifts = inputs[2].data::<T>().to_vec();
        for (channel, shift) in shifts.iter_mut().enumerate().filter(|&(channel, _)| scales[channel].is_finite()) {
            let rounding = means[channel].as_f64() - moments[channel].mean;
            *shift += T::of_f64(if rounding.is_finite() { rounding } else { 0.0 }) * scales[channel];
        }
        channels.affine(x, [means, &scales, &shifts], then, output.data());
        Ok(moments)
    }

    /// Sets the inputs' gradients from that of the normalised data. The last output has the reciprocal deviations.
    pub fn gradient_from(&self, g: &mut Backward, dy: Value) -> Result<()> {
        let inverse_deviations = g.output(g.output_count() - 1);
        let operands = [dy, g.input(0), g.input(1), g.output(1), inverse_deviations, g.input(3), g.input(4)];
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

/// The same arithmetic as expressions, for a GPU.
impl BatchNorm {
    pub fn inverse_of(&self, variance: Expr) -> Expr {
        select((variance + self.eps).eq(0.0), 0.0, 1.0 / (variance + self.eps).sqrt())
    }

    pub fn scale_of(&self, gamma: Expr, inverse_deviation: Expr) -> Expr {
        if self.fix_gamma { inverse_deviation } else { gamma * inverse_deviation }
    }

    fn update_average(&self, gpu: &Session, average: &View, given: &View, latest: impl Fn(Expr) -> Expr) -> Result<()> {
        let momentum = f64::from(self.momentum);
        gpu.set(average, [average, given], |[old, given]| old * momentum + latest(given) * (1.0 - momentum))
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

/// Averages over the axes that `mean` lacks. It sums in f64, since data far from 0 needs every digit of its mean.
fn mean_on_gpu(gpu: &Session, x: &View, mean: &View) -> Result<()> {
    let size = (x.shape.size() / mean.shape.size()) as f64;
    let sum = gpu.temporary(&mean.shape, DType::F64)?;
    gpu.reduce(Reduction::Sum, &sum, [x], |[x]| x)?;
    gpu.set(mean, [&sum], |[sum]| sum / size)
}

impl Signature for BatchNorm {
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
}

impl Operator for BatchNorm {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits { has_stateful_gradient: !self.use_global_stats, ..Traits::default() }
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let dy = g.grad(0);
        self.gradient_from(g, dy)
    }

    fn for_inference(&self) -> Option<Op> {
        (!self.output_mean_var).then(|| Frozen(self.clone()).into_op())
    }

    /// By the statistics that the forward pass went by.
    fn recompute(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Value]) -> Result<Option<Value>> {
        let shape = graph.shape(inputs[0]);
        let axis = shape.axis(self.axis)?;
        let lined_up: Shape = (axis..shape.len()).map(|at| if at == axis { shape[at] } else { 1 }).collect();
        let scales = graph.expression([outputs[2], inputs[1]], |[inverse, gamma]| self.scale_of(gamma, inverse))?;
        let [means, scales, shifts] = [outputs[1], scales, inputs[2]].map(|value| graph.reshape(value, &lined_up));
        let operands = [inputs[0], means?, scales?, shifts?];
        graph.expression(operands, |[x, mean, scale, shift]| (x - mean) * scale + shift).map(Some)
    }

    fn nhwc_twin(&self, inputs: &[Spec]) -> Option<NhwcTwin> {
        Some(NhwcTwin { op: Op::internal("BatchNorm", self.moved_last(&inputs[0].shape)?), images: 1 })
    }

    fn sparse(&self, _: &[Stored]) -> Result<Option<SparseKernel>> {
        ensure!(!self.fix_gamma, "fix_gamma=True does not work with sparse arrays");
        Ok(None)
    }
}

impl Kernel for BatchNorm {
    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.on_cpu::<T>(context, inputs, outputs, Then::Nothing))
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        self.on_gpu(gpu, context, inputs, outputs, |y| y)
    }
}

impl Normalize for BatchNorm {
    fn on_cpu<T: Float>(
        &self,
        context: &Context,
        inputs: &[Tensor],
        outputs: &mut [TensorMut],
        then: Then<T>,
    ) -> Result<()> {
        self.forward(context, inputs, outputs, then).map(drop)
    }

    fn on_gpu(
        &self,
        gpu: &Session,
        context: &Context,
        inputs: &[View],
        outputs: &[View],
        then: fn(Expr) -> Expr,
    ) -> Result<()> {
        let lined = self.lined_up(&inputs[0].shape, &[&inputs[..3], outputs].concat())?;
        let [x, gamma, beta, y, mean, inverse, moving_mean, moving_variance] = &lined[..] else { unreachable!() };
        if self.uses_batch(context) {
            let size = (x.shape[0] * x.shape[2]) as f64;
            mean_on_gpu(gpu, x, mean)?;
            gpu.reduce(Reduction::Sum, inverse, [x, mean], |[x, mean]| (x - mean) * (x - mean) / size)?;
            if !self.cudnn_off {
                self.update_average(gpu, moving_mean, mean, |mean| mean)?;
                // cuDNN's average is of the unbiased variance. `inverse` still holds the biased one.
                self.update_average(gpu, moving_variance, inverse, |biased| biased * (size / (size - 1.0).max(1.0)))?;
            }
        } else {
            gpu.copy(moving_mean, mean).and(gpu.copy(moving_variance, inverse))?;
        }
        gpu.set(inverse, [inverse], |[variance]| self.inverse_of(variance))?;
        gpu.set(y, [x, mean, gamma, inverse, beta], |[x, mean, gamma, inverse, beta]| {
            then((x - mean) * self.scale_of(gamma, inverse) + beta)
        })
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![BatchNorm::def(), first_version::def(), rectified::def()]
}
