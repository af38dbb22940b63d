//! Convolutions and dense layers on bytes.

use mxide_graph::builtin::Permute;
use mxide_graph::prelude::*;
use mxide_kernels::convolution::Convolution as Geometry;
use mxide_kernels::int8::{Epilogue, Filters, Term, convolve, rescale};
use mxide_kernels::sliding::Sliding;
use mxide_ops_nn::{BatchNorm, Convolution, FullyConnected};

use crate::levels::Levels;
use crate::outcome::{Unit, coarsened};
use crate::pack::{Pack, Source};
use crate::scalar::{computed, constant, first, ratio, scalar};

pub const UNBOUNDED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

/// A product that is still to be added to a graph.
pub struct Layer {
    pub data: Levels,
    pub parameters: Vec<Value>,
    pub source: Source,
    pub residual: Option<Levels>,
    pub bounds: [f32; 2],
}

impl Layer {
    /// `float` is the Convolution or FullyConnected that it stands for. An `output` of i32 gets the exact sums, and
    /// one of f32 the real values.
    pub fn add_to(mut self, graph: &mut Graph, float: &Op, output: Spec) -> Result<(Value, Unit)> {
        let data = graph.shape(self.data.data);
        if let Some(dense) = float.downcast::<FullyConnected>() {
            let ([rows, inputs], outputs) = (dense.as_matrix(&data), dense.num_hidden as usize);
            let geometry = Geometry { inputs, outputs, groups: 1, sliding: Sliding::new(rows, &[]) };
            let packed = self.pack(graph, geometry);
            return Ok((
                self.multiply(graph, float.name(), geometry, packed, output),
                self.unit(graph, geometry, packed),
            ));
        }
        let convolution = float.downcast::<Convolution>();
        let convolution = convolution.ok_or_else(|| error!("{} has no 8-bit product", float.name()))?;
        let (layout, geometry) = (convolution.image_layout()?, convolution.forward_geometry(&data, &output.shape)?);
        self.parameters[0] = layout.filters(graph, self.parameters[0]);
        let packed = self.pack(graph, geometry);
        if let Some(residual) = &mut self.residual {
            residual.data = graph.permute(residual.data, &layout.order_for_last());
        }
        let result = layout.channels_last(graph, self.data.data, &output, |graph, images, output| {
            self.data.data = images;
            Ok(self.multiply(graph, float.name(), geometry, packed, output))
        })?;
        Ok((result[0], self.unit(graph, geometry, packed)))
    }

    fn pack(&self, graph: &mut Graph, geometry: Geometry) -> Value {
        let packed = Spec::new([Filters::packed_len(&geometry)], DType::F32);
        graph.add_one("_pack", Pack { geometry, source: self.source.clone() }, &self.parameters, packed)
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
        let product = Product { geometry, counts_units: output.dtype == DType::I32, bounds: self.bounds };
        graph.add_one(name, product, &inputs, output)
    }

    /// That of the first channel, with room for the bias and the residual.
    fn unit(&self, graph: &mut Graph, geometry: Geometry, packed: Value) -> Unit {
        let steps = [self.data.step(graph), packed];
        let unit = Unit(scalar(graph, steps, |[a, b]| a * b), [graph.dtype(self.data.data), DType::I8]);
        let mut extent =
            computed(graph, &[packed], move |inputs| bias_extent(&Filters::new(&geometry, inputs[0].data())));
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
pub fn normalized(graph: &mut Graph, norm: &BatchNorm, mut data: Levels, statistics: &[Value]) -> Result<Value> {
    let shape = graph.shape(data.data);
    let axis = shape.axis(norm.axis)?;
    let (order, (outer, channels, inner)) =
        ((0..shape.len()).filter(|&at| at != axis).chain([axis]), shape.around(axis));
    let (order, sliding): (Vec<_>, _) = (order.collect(), Sliding::new(outer * inner, &[]));
    ensure!(channels > 0, "the data of shape {shape} has no channels");
    data.data = graph.permute(data.data, &order);
    let geometry = Geometry { inputs: channels, outputs: channels, groups: channels, sliding };
    let (parameters, source) = (statistics.to_vec(), Source::Norm(norm.clone()));
    let layer = Layer { data, parameters, source, residual: None, bounds: UNBOUNDED };
    let packed = layer.pack(graph, geometry);
    let real = layer.multiply(graph, "BatchNorm", geometry, packed, Spec::new(shape.permuted(&order), DType::F32));
    Ok(graph.permute(real, &Permute::inverse(&order)))
}

/// Reads channels-last data, what [`Pack`] made, the data's step, a factor for the result, and perhaps a residual with
/// its step.
#[derive(Clone, Copy)]
pub struct Product {
    geometry: Geometry,
    /// The result, before the factor, is in [`Unit`]s and not real.
    counts_units: bool,
    /// These too apply before the factor.
    pub bounds: [f32; 2],
}

impl Product {
    pub const FACTOR: usize = 3;
}

impl Signature for Product {}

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
        let (filters, count) = (Filters::new(&self.geometry, inputs[1].data()), self.geometry.outputs);
        let (step, factor) = (first(&inputs[2]), first(&inputs[Self::FACTOR]));
        let own_unit = filters.steps.first().map_or(0.0, |own| own * step);
        let unit = if self.counts_units { coarsened(own_unit, bias_extent(&filters)) } else { 1.0 };
        let is_exact = self.counts_units && unit == own_unit;
        let (offsets, scales, bias) = if is_exact {
            let in_units = filters.bias.iter().map(|&bias| ratio(bias, unit) as i32);
            (in_units.collect(), vec![factor; count], vec![0.0; count])
        } else {
            let factor = factor / unit;
            let times = |values: &[f32], factor: f32| values.iter().map(|value| value * factor).collect();
            (vec![0; count], times(filters.steps, step * factor), times(filters.bias, factor))
        };
        let residual = inputs.get(4).map(|&residual| Term::new(residual, first(&inputs[5]) * factor));
        let bounds = self.bounds.map(|bound| if bound.is_finite() { bound * factor } else { bound });
        let epilogue = Epilogue { offsets: &offsets, scales: &scales, bias: &bias, residual, bounds };
        if is_exact || outputs[0].dtype != DType::I32 {
            return convolve(&self.geometry, inputs[0], filters, &epilogue, &mut outputs[0]);
        }
        // The kernel scales no sums that it stores as they are.
        let mut scaled = OwnedTensor::new(Spec::new(outputs[0].shape, DType::F32))?;
        convolve(&self.geometry, inputs[0], filters, &epilogue, &mut scaled.view_mut())?;
        rescale(&[Term::new(scaled.view(), 1.0)], UNBOUNDED, &mut outputs[0]);
        Ok(())
    }
}
