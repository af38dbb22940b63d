//! Convolutions and dense layers on bytes.

use mxide_graph::builtin::Permute;
use mxide_graph::prelude::*;
use mxide_kernels::convolution::Convolution as Geometry;
use mxide_kernels::epilogue::{Epilogue, PostOp, Term};
use mxide_kernels::int8::Int8Plan;
use mxide_kernels::sliding::Sliding;
use mxide_ops_nn::{BatchNorm, Convolution, FullyConnected};

use crate::outcome::{Unit, coarsened};
use crate::pack::{Filters, Pack, Parameters};
use crate::scalar::{computed, constant, first, ratio, scalar};
use crate::values::Quantized;

pub const UNBOUNDED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

/// A product that is still to be added to a graph.
pub struct PendingProduct {
    pub data: Quantized,
    pub parameters: Vec<Value>,
    pub source: Parameters,
    pub residual: Option<Quantized>,
    pub bounds: [f32; 2],
}

impl PendingProduct {
    /// `float` is the Convolution or FullyConnected that it stands for. An `output` of i32 gets the exact sums, and
    /// one of f32 the real values.
    pub fn add_to(mut self, graph: &mut Graph, float: &Op, output: Spec) -> Result<(Value, Unit)> {
        let data = graph.shape(self.data.data);
        if let Some(dense) = float.downcast::<FullyConnected>() {
            let geometry = dense.geometry(&data);
            let packed = self.pack(graph, geometry);
            return Ok((self.multiply(graph, float.name(), geometry, packed, output), self.unit(graph, packed)));
        }
        let convolution = float.downcast::<Convolution>();
        let convolution = convolution.ok_or_else(|| error!("{} has no 8-bit product", float.name()))?;
        let (layout, geometry) = (convolution.image_layout()?, convolution.forward_geometry(&data, &output.shape)?);
        self.parameters[0] = layout.filters(graph, self.parameters[0]);
        let packed = self.pack(graph, geometry);
        if let Some(residual) = &mut self.residual {
            residual.data = graph.permute(residual.data, &layout.order_for_last());
        }
        let result = layout.in_nhwc(graph, self.data.data, &output, |graph, images, output| {
            self.data.data = images;
            Ok(self.multiply(graph, float.name(), geometry, packed, output))
        })?;
        Ok((result[0], self.unit(graph, packed)))
    }

    fn pack(&self, graph: &mut Graph, geometry: Geometry) -> Value {
        let pack = Pack::new(geometry, self.source.clone());
        let output = pack.output();
        graph.add_one("_pack", pack, &self.parameters, output)
    }

    fn multiply(
        &self,
        graph: &mut Graph,
        name: &'static str,
        geometry: Geometry,
        packed: Value,
        output: Spec,
    ) -> Value {
        let mut inputs = vec![self.data.data, packed, self.data.step(graph), constant(graph, 1.0)];
        inputs.extend(self.residual.iter().flat_map(|residual| [residual.data, residual.step(graph)]));
        let first_parameter = inputs.len();
        inputs.extend(&self.parameters);
        let product = Product {
            plan: Int8Plan::new(geometry),
            pack: Pack::new(geometry, self.source.clone()),
            residual: self.residual.map(|_| Product::FACTOR + 1),
            first_parameter,
            counts_units: output.dtype == DType::I32,
            bounds: self.bounds,
        };
        graph.add_one(name, product, &inputs, output)
    }

    /// That of the first channel, with room for the bias and the residual.
    fn unit(&self, graph: &mut Graph, packed: Value) -> Unit {
        let steps = [self.data.step(graph), packed];
        let unit = Unit(scalar(graph, steps, |[a, b]| a * b), [graph.dtype(self.data.data), DType::I8]);
        let mut extent = computed(graph, &[packed], |inputs| bias_extent(&Filters::new(&inputs[0])));
        if let Some(residual) = self.residual {
            let terms = [extent, residual.range.extent(graph)];
            extent = scalar(graph, terms, |[bias, residual]| bias + residual);
        }
        unit.holding(graph, extent)
    }
}

fn bias_extent(filters: &Filters) -> f32 {
    filters.bias.iter().fold(0.0, |extent, bias| extent.max(bias.abs()))
}

/// The real values after a BatchNorm. It is a depthwise product with one tap, so that rounding can join its epilogue.
pub fn normalized(graph: &mut Graph, norm: &BatchNorm, mut data: Quantized, statistics: &[Value]) -> Result<Value> {
    let shape = graph.shape(data.data);
    let axis = shape.axis(norm.axis)?;
    let (order, (outer, channels, inner)) =
        ((0..shape.len()).filter(|&at| at != axis).chain([axis]), shape.around(axis));
    let (order, sliding): (Vec<_>, _) = (order.collect(), Sliding::new(outer * inner, &[]));
    ensure!(channels > 0, "the data of shape {shape} has no channels");
    data.data = graph.permute(data.data, &order);
    let geometry = Geometry { inputs: channels, outputs: channels, groups: channels, sliding };
    let (parameters, source) = (statistics.to_vec(), Parameters::Norm(norm.clone()));
    let layer = PendingProduct { data, parameters, source, residual: None, bounds: UNBOUNDED };
    let packed = layer.pack(graph, geometry);
    let real = layer.multiply(graph, "BatchNorm", geometry, packed, Spec::new(shape.permuted(&order), DType::F32));
    Ok(graph.permute(real, &Permute::inverse(&order)))
}

/// Reads NHWC data, what [`Pack`] made, the data's step, a factor for the result, perhaps a residual with its
/// step, and the parameters.
#[derive(Clone)]
pub struct Product {
    plan: Int8Plan,
    pack: Pack,
    /// Places among its inputs.
    residual: Option<usize>,
    first_parameter: usize,
    /// The result, before the factor, is in [`Unit`]s and not real.
    counts_units: bool,
    /// These too apply before the factor.
    pub bounds: [f32; 2],
}

impl Product {
    pub const FACTOR: usize = 3;
}

impl GivenOutputs for Product {}

impl Operator for Product {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for Product {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let filters = Filters::new(&inputs[1]);
        let weights = self.pack.weights(&self.plan, &inputs[self.first_parameter..], &filters)?;
        let (step, factor) = (first(&inputs[2]), first(&inputs[Self::FACTOR]));
        let own_unit = filters.steps.first().map_or(0.0, |own| own * step);
        let unit = if self.counts_units { coarsened(own_unit, bias_extent(&filters)) } else { 1.0 };
        let in_units = |bias: &f32| ratio(*bias, unit) as i32;
        let is_exact = self.counts_units && unit == own_unit;
        if is_exact && outputs[0].dtype == DType::I32 {
            let offsets = Vec::from_iter(filters.bias.iter().map(in_units));
            return self.plan.sums(&weights, inputs[0], &offsets, &mut outputs[0]);
        }
        let (scales, bias): (Vec<_>, Vec<_>) = if is_exact {
            filters.bias.iter().map(|bias| (factor, in_units(bias) as f32 * factor)).unzip()
        } else {
            let factor = factor / unit;
            filters.steps.iter().zip(filters.bias).map(|(own, bias)| (own * (step * factor), bias * factor)).unzip()
        };
        let mut epilogue = Epilogue::from_iter([PostOp::ScaleAndBias(&scales, &bias)]);
        let residual = self.residual.map(|slot| Term::new(inputs[slot], first(&inputs[slot + 1]) * factor));
        epilogue.post_ops.extend(residual.map(PostOp::AddConverted));
        if self.bounds != UNBOUNDED {
            let [low, high] = self.bounds.map(|bound| if bound.is_finite() { bound * factor } else { bound });
            epilogue.post_ops.push(PostOp::Clamp(low, high));
        }
        self.plan.run(&weights, inputs[0], &epilogue, &mut outputs[0])
    }
}
