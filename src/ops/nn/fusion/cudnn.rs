//! A [`Layer`] on a GPU: its filters are arranged once, and one launch of cuDNN does the rest.

use mxide_graph::fusion::{Found, Fusion, Stage, Target, op};
use mxide_graph::prelude::*;
use mxide_kernels::gemm::Epilogue;

use super::layer::Layer;
use super::tail::Finish;

/// The bias starts at a multiple of this many elements, which aligns it for cuDNN.
const BIAS_ALIGNMENT: usize = 8;

impl Layer {
    /// The axes are the output channel, the tap and the input channel.
    fn filters_shape(&self) -> [usize; 3] {
        let geometry = &self.geometry;
        [geometry.outputs, geometry.sliding.tap_count(), geometry.inputs / geometry.groups]
    }

    fn bias_start(&self) -> usize {
        self.filters_shape().iter().product::<usize>().next_multiple_of(BIAS_ALIGNMENT)
    }

    /// The filters and the bias in what [`Arrange`] gives.
    fn parts_of(&self, arranged: &View) -> [View; 2] {
        [arranged.part(0, self.filters_shape()), arranged.part(self.bias_start(), [self.channels()])]
    }
}

/// From a layer's parameters, gives its filters and its bias, with its norm folded into both.
struct Arrange(Layer);

impl Signature for Arrange {}

impl Operator for Arrange {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Arrange {
    fn cache_key(&self) -> Option<String> {
        Some(format!("arrange {:?}", self.0.norm))
    }

    fn cpu(&self, _: &Context, _: &[Tensor], _: &mut [TensorMut]) -> Result<()> {
        bail!("a plan for a GPU cannot run on the CPU")
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let layer = &self.0;
        let [channels, taps, depth] = layer.filters_shape();
        let [filters, bias] = &layer.parts_of(&outputs[0]);
        let weights = &inputs[0].reshaped([channels, depth, taps]).permuted(&[0, 2, 1]);
        let given_bias = &if layer.has_bias { inputs[1].clone() } else { View::number(0.0) };
        let Some(norm) = &layer.norm else {
            gpu.copy(weights, filters)?;
            return gpu.copy(given_bias, bias);
        };

        let [gamma, beta, means, variances] = &inputs[inputs.len() - 4..] else { unreachable!() };
        let scale = |[gamma, variance]: [Expr; 2]| norm.scale_of(gamma, norm.inverse_of(variance));
        let scales = &gpu.compute(&gamma.shape, gamma.dtype, [gamma, variances], scale)?;
        gpu.set(filters, [weights, &scales.reshaped([channels, 1, 1])], |[weight, scale]| weight * scale)?;
        gpu.set(bias, [given_bias, means, scales, beta], |[bias, mean, scale, beta]| (bias - mean) * scale + beta)
    }
}

/// Reads the data, what [`Arrange`] made, and then the residual if it has one.
struct Fused(Layer);

impl Signature for Fused {}

impl Operator for Fused {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Fused {
    /// For a convolution that cuDNN does not support.
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let layer = &self.0;
        let [channels, taps, depth] = layer.filters_shape();
        let (filters, bias) = inputs[1].data::<f32>().split_at(layer.bias_start());
        let mut weights = Scratch::new(channels * depth * taps)?;
        for (weights, filter) in weights.chunks_mut(depth * taps).zip(filters.chunks(taps * depth)) {
            for (at, weight) in weights.iter_mut().enumerate() {
                *weight = filter[at % taps * depth + at / taps];
            }
        }
        let residual = inputs.get(2).map(Tensor::data);
        let activation = layer.finish.activation(|| &[]);
        let epilogue = Epilogue { accumulate: false, bias: Some(bias), residual, activation };
        layer.geometry.forward(inputs[0].data(), &weights, outputs[0].data(), &epilogue)
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let layer = &self.0;
        let [filters, bias] = &layer.parts_of(&inputs[1]);
        let finish = GpuFinish { bias, residual: inputs.get(2), rectifies: layer.finish == Finish::RELU };
        let is_bare = layer.is_linear() && !layer.has_bias && layer.norm.is_none();
        gpu.convolve_and_finish(&layer.geometry, [&inputs[0], filters, &outputs[0]], (!is_bare).then_some(&finish))
    }
}

fn lower(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let layer: Layer = found.operator(graph, "layer");
    let node = found.node(graph, "layer");
    let output = node.outputs[0].clone();
    let (parameters, residual) = node.inputs[1..].split_at(layer.parameter_count());
    let spec = Spec::new([layer.bias_start() + layer.channels()], output.dtype);
    let arranged = graph.add_one("_pack", Arrange(layer.clone()), parameters, spec);
    let operands = [&[node.inputs[0], arranged], residual].concat();
    Ok(Some(graph.add_one(layer.name, Fused(layer), &operands, output)))
}

pub fn fusions() -> Vec<Fusion> {
    let pattern = op::<Layer>([]).named("layer");
    vec![Fusion { stage: Stage::Lowered, serves: Target::is_gpu_inference, pattern, replace: lower }]
}
