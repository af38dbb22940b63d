//! Folds what follows a convolution or a dense layer into it: BatchNorm into its weights, which are packed once, and a
//! residual sum and an activation into its epilogue.

use mxide_graph::prelude::*;
use mxide_kernels::convolution::{Convolution, Layer};
use mxide_kernels::formula::{Binary, Step, Unary};
use mxide_kernels::gemm::{Activation, Epilogue};
use mxide_kernels::sliding::Sliding;

use crate::activation::leaky;
use crate::batch_norm::{BatchNorm, Frozen};
use crate::convolution::Direction;
use crate::fully_connected::FullyConnected;

/// An [`Activation`] without its data.
#[derive(Clone, Copy, PartialEq)]
enum Finish {
    None,
    Clamp(f32, f32),
    /// The last input holds them.
    Slopes,
    Function(Unary),
}

/// A product, and what it has taken in so far.
struct Chain {
    geometry: Convolution,
    /// The last value of the chain.
    end: Value,
    /// The weights, then the bias if there is one, then the inputs of `norm`.
    parameters: Vec<Value>,
    norm: Option<BatchNorm>,
    residual: Option<Value>,
    finish: Finish,
    slopes: Option<Value>,
}

pub fn fuse_into_products(graph: &mut Graph) -> Result<()> {
    let mut readers = graph.sole_readers();
    for node in 0..readers.len() {
        let Some(mut chain) = Chain::starting_at(graph, node) else { continue };
        graph.layer = graph.nodes[node].name.clone();
        // A value that something else reads too must still be computed.
        while let Some(reader) = readers[chain.end.node] {
            if chain.finish != Finish::None || !chain.take_in(graph, reader)? {
                break;
            }
            chain.end = Value { node: reader, index: 0 };
        }
        // The sum is taken, so a product that gives its other term must end before it.
        chain.residual.iter().for_each(|residual| readers[residual.node] = None);
        chain.replace_end(graph, node);
    }
    Ok(())
}

impl Chain {
    fn starting_at(graph: &Graph, index: usize) -> Option<Self> {
        let node = &graph.nodes[index];
        let (op, data) = (node.op.as_ref()?, graph.spec(*node.inputs.first()?));
        let geometry = match (op.downcast::<Direction>(), op.downcast::<FullyConnected>()) {
            (Some(&Direction::Forward(geometry)), _) => geometry,
            // Packing only pays for a dense layer's weights if they stay the same.
            (_, Some(dense)) if graph.nodes[node.inputs[1].node].op.is_none() => {
                let [rows, inputs] = dense.as_matrix(&data.shape);
                Convolution { inputs, outputs: dense.num_hidden as usize, groups: 1, sliding: Sliding::new(rows, &[]) }
            }
            _ => return None,
        };
        let (end, parameters) = (Value { node: index, index: 0 }, node.inputs[1..].to_vec());
        let chain = Self { geometry, end, parameters, norm: None, residual: None, finish: Finish::None, slopes: None };
        (data.dtype == DType::F32 && data.shape.size() > 0).then_some(chain)
    }

    /// Returns whether the node that reads the chain's end has become part of it.
    fn take_in(&mut self, graph: &mut Graph, reader: usize) -> Result<bool> {
        let (node, spec) = (graph.nodes[reader].clone(), graph.spec(self.end).clone());
        let Some(op) = node.op.filter(|_| node.outputs[..] == [spec.clone()]) else { return Ok(false) };
        if let Some(Frozen(norm)) = op.downcast() {
            let is_per_channel = spec.shape.axis(norm.axis)? + 1 == spec.shape.len() && node.inputs[0] == self.end;
            let fits = is_per_channel && self.norm.is_none() && self.residual.is_none();
            if fits {
                self.norm = Some(norm.clone());
                self.parameters.extend(&node.inputs[1..]);
            }
            return Ok(fits);
        }
        let Some(program) = op.formula() else { return Ok(false) };
        let (other, channels) = (
            node.inputs.iter().copied().find(|&input| input != self.end),
            Spec::new([self.geometry.outputs], DType::F32),
        );
        self.finish = match (program.steps(), other) {
            ([Step::Input(_), Step::Input(_), Step::Binary(Binary::Add, 0, 1)], Some(other)) => {
                return Ok(self.residual.is_none()
                    && *graph.spec(other) == spec
                    && self.residual.replace(other).is_none());
            }
            ([Step::Input(_), Step::Unary(Unary::Relu, 0)], None) => Finish::Clamp(0.0, f32::INFINITY),
            (&[Step::Input(_), Step::Unary(function, 0)], None) => Finish::Function(function),
            (
                [
                    Step::Input(_),
                    Step::Constant(low),
                    Step::Binary(Binary::Max, 0, 1),
                    Step::Constant(high),
                    Step::Binary(Binary::Min, 2, 3),
                ],
                None,
            ) => Finish::Clamp(low.get(), high.get()),
            (steps, None) => {
                let constants =
                    steps.iter().filter_map(|step| if let Step::Constant(value) = *step { Some(value) } else { None });
                let Some(slope) = constants.into_iter().find(|&slope| *program == Program::new(|[x]| leaky(x, slope)))
                else {
                    return Ok(false);
                };
                self.slopes = Some(graph.constant(slope.get(), channels));
                Finish::Slopes
            }
            (_, Some(slopes)) => {
                let shape = graph.shape(slopes);
                let is_per_channel = node.inputs[0] == self.end && shape.last() == Some(&shape.size());
                if !is_per_channel || *program != Program::new(|[x, slope]| leaky(x, slope)) {
                    return Ok(false);
                }
                let flat = graph.reshape(slopes, [shape.size()])?;
                self.slopes = Some(graph.broadcast(flat, channels));
                Finish::Slopes
            }
        };
        Ok(true)
    }

    fn replace_end(self, graph: &mut Graph, product: usize) {
        let Self { geometry, end, parameters, norm, residual, finish, slopes } = self;
        let packed = Spec::new([geometry.packed_len::<f32>() + geometry.outputs], DType::F32);
        let packed = graph.add_one("_pack", Pack { geometry, norm }, &parameters, packed);
        let (data, name) = (graph.nodes[product].inputs[0], graph.nodes[product].op.as_ref().map_or("", Op::name));
        let node = &mut graph.nodes[end.node];
        node.op = Some(Op::internal(name, Fused { geometry, has_residual: residual.is_some(), finish }));
        node.inputs = [data, packed].into_iter().chain(residual).chain(slopes).collect();
        node.name = graph.layer.clone();
    }
}

/// Gives the packed weights, followed by the bias.
struct Pack {
    geometry: Convolution,
    norm: Option<BatchNorm>,
}

impl Signature for Pack {}

impl Operator for Pack {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Pack {
    fn cache_key(&self) -> Option<String> {
        Some(format!("pack {} {:?}", self.geometry.groups, self.norm))
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (packed, bias) = outputs[0].data::<f32>().split_at_mut(self.geometry.packed_len::<f32>());
        let (own, statistics) = inputs.split_at(inputs.len() - if self.norm.is_some() { 4 } else { 0 });
        match own.get(1) {
            Some(given) => bias.copy_from_slice(given.data()),
            None => bias.fill(0.0),
        }
        let Some(norm) = &self.norm else {
            self.geometry.pack(own[0].data(), packed);
            return Ok(());
        };
        let [gamma, beta, means, variances] = [0, 1, 2, 3].map(|input| statistics[input].data::<f32>());
        let scales = norm.scales(gamma, variances.iter().map(|&variance| norm.inverse_deviation(variance)));
        let (weights, len) = (own[0].data::<f32>(), self.geometry.filter_len());
        let mut scaled = Scratch::new(weights.len())?;
        parallel::for_each_row(&mut scaled, len, len, |channel, filter| {
            filter
                .iter_mut()
                .zip(&weights[channel * len..])
                .for_each(|(scaled, weight)| *scaled = weight * scales[channel]);
        });
        self.geometry.pack(&scaled, packed);
        (0..bias.len())
            .for_each(|channel| bias[channel] = (bias[channel] - means[channel]) * scales[channel] + beta[channel]);
        Ok(())
    }
}

/// Reads the data, what [`Pack`] made, and then the residual and the slopes if it has them.
#[derive(Clone, Copy)]
pub struct Fused {
    pub geometry: Convolution,
    pub has_residual: bool,
    finish: Finish,
}

impl Fused {
    /// Takes its inputs other than the data from the front of `parameters`.
    pub fn take_layer<'a>(&self, parameters: &mut &[Tensor<'a>]) -> Layer<'a, f32> {
        let mut take = || parameters.split_off_first().expect("the pass gave it these inputs").data::<f32>();
        let (packed, bias) = take().split_at(self.geometry.packed_len::<f32>());
        let residual = self.has_residual.then(&mut take);
        let activation = match self.finish {
            Finish::None => Activation::None,
            Finish::Clamp(low, high) => Activation::Clamp(low, high),
            Finish::Slopes => Activation::Slopes(take()),
            Finish::Function(function) => Activation::Function(function),
        };
        let epilogue = Epilogue { accumulate: false, bias: Some(bias), residual, activation };
        Layer { convolution: self.geometry, packed, epilogue }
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
        let Layer { convolution, packed, epilogue } = self.take_layer(&mut &inputs[1..]);
        convolution.forward_packed(inputs[0].data(), packed, outputs[0].data(), &epilogue)
    }
}
