//! Standardises groups of channels by their own statistics. No node reshapes an image, so it can stay NHWC.

use mxide_graph::prelude::*;
use mxide_kernels::normalize::Channels;
use mxide_kernels::reduce::Reduction;

use crate::images::widened;

/// With fewer pixels, statistics for each channel would be nearly as many as the elements.
const LEAST_PIXELS: usize = 16;

/// Standardises each group of each sample, then scales and shifts it. The means and deviations follow the result.
pub fn standardize(graph: &mut Graph, inputs: &[Value], groups: usize, eps: f32) -> Result<Values> {
    let [mut data, gamma, beta] = [0, 1, 2].map(|input| widened(graph, inputs[input]));
    let given = graph.shape(data);
    let batch = given[0];
    if given.size_of(2..) < LEAST_PIXELS {
        data = graph.reshape(data, [batch, groups, given.size_of(1..) / groups.max(1)])?;
    }
    let Spec { shape, dtype } = graph.spec(data).clone();
    let pixels = shape.size_of(2..).max(1) as f64;
    let of_channels: Shape = shape.iter().enumerate().map(|(axis, &len)| if axis < 2 { len } else { 1 }).collect();
    let sums = graph.sum_to(data, &of_channels)?;
    let channel_means = graph.expression([sums], |[sum]| sum / pixels)?;
    let squares = CentredSum::add_to(graph, &[data, channel_means]);

    // A group's variance is that within its channels, and that between them.
    let members = shape[1] / groups.max(1);
    let (by_group, of_groups) = ([batch, groups, members], [batch, groups, 1]);
    let (channel_means, squares) = (graph.reshape(channel_means, by_group)?, graph.reshape(squares, by_group)?);
    let share = 1.0 / members.max(1) as f64;
    let sums = graph.sum_to(channel_means, of_groups)?;
    let mean = graph.expression([sums], |[sum]| sum * share)?;
    let variances = graph.expression([squares, channel_means, mean], |[squares, own, mean]| {
        squares / pixels + (own - mean) * (own - mean)
    })?;
    let variances = graph.sum_to(variances, of_groups)?;
    let deviation = graph.expression([variances], |[sum]| (sum * share + f64::from(eps)).sqrt())?;

    let (gamma, beta) = (graph.reshape(gamma, [groups, 1])?, graph.reshape(beta, [groups, 1])?);
    let factor = graph.expression([gamma, deviation], |[gamma, deviation]| gamma / deviation)?;
    let mut operands = vec![data];
    for of_group in [mean, factor, beta] {
        let of_members = graph.broadcast(of_group, Spec::new(by_group, dtype));
        operands.push(graph.reshape(of_members, &of_channels)?);
    }
    let affine = Affine(Program::new(|[x, mean, factor, shift]| (x - mean) * factor + shift));
    let output = graph.add_one("_elementwise", affine, &operands, Spec::new(shape, dtype));
    Ok([output, mean, deviation].into_iter().collect())
}

/// `(x - mean) * factor + shift`, with a gradient that writes no image but that of `x`.
struct Affine(Program);

impl GivenOutputs for Affine {}

impl Operator for Affine {
    fn compute(&self) -> Compute<'_> {
        Compute::Expression(&self.0)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (x, mean, factor, dy) = (g.input(0), g.input(1), g.input(2), g.grad(0));
        let of_channels = g.shape(mean);
        let total = g.sum_to(dy, of_channels)?;
        g.set(0, |g| g.expression([dy, factor], |[dy, factor]| dy * factor))?;
        g.set(1, |g| g.expression([total, factor], |[total, factor]| -(total * factor)))?;
        g.set(2, |g| Ok(CentredSum::add_to(g, &[x, mean, dy])))?;
        g.set(3, |_| Ok(total))
    }
}

/// For each channel of each sample, the sum of `x - mean` times a third input. Without one, `mean` is the mean of `x`, and
/// the differences are squared.
struct CentredSum;

impl CentredSum {
    fn add_to(graph: &mut Graph, inputs: &[Value]) -> Value {
        graph.add_one("_centred_sum", Self, inputs, graph.spec(inputs[1]).clone())
    }

    fn run<T: Float>(inputs: &[Tensor], output: &mut [T]) {
        let (shape, of_channels) = (inputs[0].shape, inputs[1].shape);
        let (x, means) = (inputs[0].data::<T>(), inputs[1].data::<T>());
        if x.is_empty() {
            return output.fill(T::ZERO);
        }
        let (count, len) = (output.len() / shape[0], x.len() / shape[0]);
        let is_nhwc = of_channels[1] != count;
        let channels = Channels { count, inner: if is_nhwc { 1 } else { len / count } };
        parallel::for_each_row(output, count, len, |sample, output| {
            let (x, means) = (&x[sample * len..][..len], &means[sample * count..][..count]);
            let sums = match inputs.get(2) {
                Some(weights) => channels.weighted_sums(x, means, &weights.data()[sample * len..][..len]),
                None => channels.squared_deviations(x, means),
            };
            output.iter_mut().zip(sums).for_each(|(output, sums)| *output = T::of_f64(sums.products));
        });
    }
}

impl GivenOutputs for CentredSum {}

impl Operator for CentredSum {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn batch_twin(&self, inputs: &[Spec], _: &[Spec], _: usize) -> Option<BatchTwin> {
        Some(BatchTwin::same(inputs.len()))
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (x, mean, dy) = (g.input(0), g.input(1), g.grad(0));
        if g.input_count() == 2 {
            // The differences add up to zero, and so does what reaches the mean.
            return g.set(0, |g| g.expression([x, mean, dy], |[x, mean, dy]| (x - mean) * dy * 2.0));
        }
        let weights = g.input(2);
        g.set(0, |g| g.expression([weights, dy], |[weight, dy]| weight * dy))?;
        g.set(1, |g| g.expression([weights, dy], |[weight, dy]| -(weight * dy)))?;
        g.set(2, |g| g.expression([x, mean, dy], |[x, mean, dy]| (x - mean) * dy))
    }

    fn nhwc_twin(&self, inputs: &[Spec]) -> Option<NhwcTwin> {
        Some(NhwcTwin { op: Op::internal("_centred_sum", Self), images: inputs.len() })
    }
}

impl Kernel for CentredSum {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => Self::run::<T>(inputs, outputs[0].data()));
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        match inputs {
            [x, mean, weights] => {
                gpu.reduce(Reduction::Sum, &outputs[0], [x, mean, weights], |[x, mean, weight]| (x - mean) * weight)
            }
            _ => gpu.reduce(Reduction::Sum, &outputs[0], [&inputs[0], &inputs[1]], |[x, mean]| (x - mean) * (x - mean)),
        }
    }
}
