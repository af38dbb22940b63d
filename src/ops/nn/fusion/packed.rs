//! A [`Layer`] on the CPU: its weights are packed once, and one kernel does the rest.

use mxide_graph::fusion::{Found, Fusion, Stage, Target, op};
use mxide_graph::prelude::*;
use mxide_kernels::convolution as kernels;
use mxide_kernels::gemm::Epilogue;

use super::layer::Layer;
use crate::subnormals;

impl Expand for Layer {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let (parameters, rest) = inputs[1..].split_at(self.parameter_count());
        let spec = Spec::new([self.packed_len() + self.channels()], DType::F32);
        let packed = graph.add_one("_pack", Pack(self.clone()), parameters, spec);
        let operands = [&[inputs[0], packed], rest].concat();
        Ok(graph.add_one(self.name, Fused(self.clone()), &operands, outputs[0].clone()).alone())
    }
}

impl Layer {
    fn packed_len(&self) -> usize {
        if self.is_transposed { self.geometry.packed_phases_len::<f32>() } else { self.geometry.packed_len::<f32>() }
    }

    fn pack(&self, weights: &[f32], packed: &mut [f32]) -> Result<()> {
        if self.is_transposed {
            return self.geometry.pack_phases(weights, packed);
        }
        self.geometry.pack(weights, packed);
        Ok(())
    }

    /// The output channel that a weight serves.
    fn channel_of(&self, index: usize) -> usize {
        let kernels::Convolution { inputs, outputs, groups, sliding } = self.geometry;
        let filter = index / self.geometry.filter_len();
        if !self.is_transposed {
            return filter;
        }
        let group = filter / (outputs / groups);
        group * (inputs / groups) + index / sliding.tap_count() % (inputs / groups)
    }

    /// How many weights in a row serve one output channel.
    fn run_len(&self) -> usize {
        if self.is_transposed { self.geometry.sliding.tap_count() } else { self.geometry.filter_len() }
    }
}

/// From a layer's parameters, gives the packed weights, followed by the bias.
struct Pack(Layer);

impl Signature for Pack {}

impl Operator for Pack {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Pack {
    fn cache_key(&self) -> Option<String> {
        let Layer { geometry, is_transposed, norm, .. } = &self.0;
        // Only a deconvolution's layout depends on how it slides.
        let sliding = is_transposed.then_some(geometry.sliding.axes);
        Some(format!("pack {} {sliding:?} {norm:?}", geometry.groups))
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let layer = &self.0;
        let (packed, bias) = outputs[0].data::<f32>().split_at_mut(layer.packed_len());
        if layer.has_bias {
            bias.copy_from_slice(inputs[1].data());
        } else {
            bias.fill(0.0);
        }
        let weights = inputs[0].data::<f32>();
        let Some(norm) = &layer.norm else { return layer.pack(weights, packed) };

        let statistics = &inputs[inputs.len() - 4..];
        let [gamma, beta, means, variances] = [0, 1, 2, 3].map(|input| statistics[input].data::<f32>());
        let scales = norm.scales(gamma, variances.iter().map(|&variance| norm.inverse_deviation(variance)));
        for (channel, bias) in bias.iter_mut().enumerate() {
            *bias = (*bias - means[channel]) * scales[channel] + beta[channel];
        }
        let len = layer.run_len();
        let mut scaled = Scratch::new(weights.len())?;
        parallel::for_each_row(&mut scaled, len, len, |run, scaled| {
            let scale = scales[layer.channel_of(run * len)];
            scaled.iter_mut().zip(&weights[run * len..]).for_each(|(scaled, weight)| *scaled = weight * scale);
        });
        layer.pack(&scaled, packed)
    }
}

/// Reads the data, what [`Pack`] made, and then the residual and the slopes if it has them.
#[derive(Clone)]
pub struct Fused(pub Layer);

impl Fused {
    /// Takes its inputs other than the data from the front of `parameters`.
    pub fn take_layer<'a>(&'a self, parameters: &mut &[Tensor<'a>]) -> kernels::Layer<'a, f32> {
        let mut take = || parameters.split_off_first().expect("the expansion gave it these inputs").data::<f32>();
        let (packed, bias) = take().split_at(self.0.packed_len());
        let residual = self.0.has_residual.then(&mut take);
        let activation = self.0.finish.activation(take);
        let epilogue = Epilogue { accumulate: false, bias: Some(bias), residual, activation };
        kernels::Layer { convolution: self.0.geometry, packed, epilogue }
    }
}

impl Signature for Fused {}

impl Operator for Fused {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Fused {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let _flushed = subnormals::flushed(inputs[0].dtype);
        let kernels::Layer { convolution, packed, epilogue } = self.take_layer(&mut &inputs[1..]);
        let run =
            if self.0.is_transposed { kernels::Convolution::spread } else { kernels::Convolution::forward_packed };
        run(&convolution, inputs[0].data(), packed, outputs[0].data(), &epilogue)
    }
}

fn lower(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let layer: Layer = found.operator(graph, "layer");
    let node = found.node(graph, "layer");
    Ok(Some(layer.expand(graph, &node.inputs, &node.outputs)?[0]))
}

pub fn fusions() -> Vec<Fusion> {
    let pattern = op::<Layer>([]).named("layer");
    vec![Fusion { stage: Stage::Lowered, serves: Target::is_cpu_inference, pattern, replace: lower }]
}
