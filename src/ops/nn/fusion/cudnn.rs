//! A [`FusedLayer`] on a GPU: its filters are arranged once, and one launch of cuDNN does the rest.

use mxide_graph::fusion::{Found, Fusion, Link, Stage, Target, op};
use mxide_graph::prelude::*;
use mxide_kernels::convolution::{ConvPlan, Convolution, Direction, Reuse};
use mxide_kernels::epilogue::{self, Epilogue, Output};

use super::layer::{FusedLayer, PostOp, Slot};
use crate::batch_norm::BatchNorm;

/// The bias starts at a multiple of this many elements, which aligns it for cuDNN.
const BIAS_ALIGNMENT: usize = 8;

/// `relu(norm(product + bias) + residual)`, where each part is optional. That is all that cuDNN can fuse.
#[derive(Clone)]
struct CudnnLayer {
    geometry: Convolution,
    bias: Option<Slot>,
    norm: Option<(BatchNorm, [Slot; 4])>,
    residual: Option<Slot>,
    rectifies: bool,
}

pub fn suits_cudnn(layer: &FusedLayer) -> bool {
    CudnnLayer::of(layer).is_some()
}

impl CudnnLayer {
    fn of(fused: &FusedLayer) -> Option<Self> {
        let mut layer = Self { geometry: fused.geometry, bias: None, norm: None, residual: None, rectifies: false };
        let mut end = Link::Product;
        for post_op in &fused.post_ops {
            let link;
            match *post_op {
                PostOp::Bias(slot) => (link, layer.bias) = (Link::Bias, Some(slot)),
                PostOp::Normalize(ref norm, slots) => (link, layer.norm) = (Link::Norm, Some((norm.clone(), slots))),
                PostOp::Add(slot) => (link, layer.residual) = (Link::Sum, Some(slot)),
                PostOp::Clamp(0.0, f32::INFINITY) => (link, layer.rectifies) = (Link::Activation, true),
                _ => return None,
            }
            if !end.advance(link) {
                return None;
            }
        }
        Some(layer)
    }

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
        [arranged.part(0, self.filters_shape()), arranged.part(self.bias_start(), [self.geometry.outputs])]
    }
}

/// From a layer's parameters, gives its filters and its bias, with its norm folded into both.
struct Arrange(CudnnLayer);

impl GivenOutputs for Arrange {}

impl Operator for Arrange {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Arrange {
    fn cache_key(&self) -> Option<String> {
        Some(format!("arrange {:?}", self.0.norm.as_ref().map(|norm| &norm.0)))
    }

    fn cpu(&self, _: &Context, _: &[Tensor], _: &mut [TensorMut]) -> Result<()> {
        bail!("a plan for a GPU cannot run on the CPU")
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let layer = &self.0;
        let [channels, taps, depth] = layer.filters_shape();
        let [filters, bias] = &layer.parts_of(&outputs[0]);
        let weights = &inputs[0].reshaped([channels, depth, taps]).permuted(&[0, 2, 1]);
        let given_bias = &if layer.bias.is_some() { inputs[1].clone() } else { View::number(0.0) };
        let Some((norm, _)) = &layer.norm else {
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
struct Fused(CudnnLayer);

impl GivenOutputs for Fused {}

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
        let mut epilogue = Epilogue::with_bias(Some(bias));
        epilogue.post_ops.extend(inputs.get(2).map(|residual| epilogue::PostOp::Add(residual.data())));
        epilogue.post_ops.extend(layer.rectifies.then_some(epilogue::PostOp::Clamp(0.0, f32::INFINITY)));
        let shape = [weights.len()].into();
        let plan = ConvPlan::new(layer.geometry, Direction::Forward, DType::F32, Reuse::Once);
        let output = Output::new(outputs[0].data(), channels, &epilogue);
        plan.prepare(Tensor::of(&shape, &weights), Keep::OnSecondUse)?.run(inputs[0].data(), output)
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let layer = &self.0;
        let [filters, bias] = &layer.parts_of(&inputs[1]);
        let finish = GpuEpilogue { bias, residual: inputs.get(2), rectifies: layer.rectifies };
        let is_bare = layer.bias.or(layer.residual).is_none() && layer.norm.is_none() && !layer.rectifies;
        gpu.convolve_and_finish(&layer.geometry, [&inputs[0], filters, &outputs[0]], (!is_bare).then_some(&finish))
    }
}

fn lower(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let fused: FusedLayer = found.operator(graph, "layer");
    let layer = CudnnLayer::of(&fused).expect("it has taken in only what suits cuDNN");
    let node = found.node(graph, "layer");
    let output = node.outputs[0].clone();
    let slots = [1].into_iter().chain(layer.bias).chain(layer.norm.iter().flat_map(|norm| norm.1));
    let parameters = Vec::from_iter(slots.map(|slot| node.inputs[slot]));
    let spec = Spec::new([layer.bias_start() + layer.geometry.outputs], output.dtype);
    let arranged = graph.add_one("_pack", Arrange(layer.clone()), &parameters, spec);
    let mut operands = vec![node.inputs[0], arranged];
    operands.extend(layer.residual.map(|slot| node.inputs[slot]));
    Ok(Some(graph.add_one(fused.name, Fused(layer), &operands, output)))
}

pub fn fusions() -> Vec<Fusion> {
    let pattern = op::<FusedLayer>([]).named("layer");
    vec![Fusion { stage: Stage::Lowered, serves: Target::is_gpu_inference, pattern, replace: lower }]
}
