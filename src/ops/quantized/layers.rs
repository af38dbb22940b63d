//! The quantized versions of float layers, whose parameters and shape rules they share.

use mxide_graph::prelude::*;
use mxide_graph::{Attrs, Registry};
use mxide_ops_nn::BatchNorm;

use crate::pack::Parameters;
use crate::product::{PendingProduct, UNBOUNDED, normalized};
use crate::rules::{
    attr, byte_input, calibration, common_bytes, fields_of, range_shapes, remaining_dtypes, shapes_of, with_range,
};
use crate::scalar::{constant, scalar};
use crate::values::{Quantized, Range, Rescale, scaled, steps_of};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Product,
    Relu,
    Pooling,
    Flatten,
    Embedding,
    Norm,
    Concat,
}

struct QuantizedLayer {
    kind: Kind,
    float: Op,
}

impl QuantizedLayer {
    fn build(kind: Kind, float: &str, attrs: &Attrs) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Self { kind, float: Op::parse(Registry::global().find(float)?, attrs.clone())? }))
    }

    fn multiply(&self, graph: &mut Graph, inputs: &[Value], output: &Spec) -> Result<Quantized> {
        let tensors = self.float.input_count();
        let (data, parameters) =
            (Quantized::among(inputs, 0, tensors), [&inputs[1..tensors], &inputs[tensors + 2..]].concat());
        let layer =
            PendingProduct { data, parameters, source: Parameters::Quantized, residual: None, bounds: UNBOUNDED };
        let (data, unit) = layer.add_to(graph, &self.float, output.clone())?;
        Ok(Quantized { data, range: unit.range(graph) })
    }

    fn average(&self, graph: &mut Graph, data: Value) -> Result<Value> {
        let one = constant(graph, 1.0);
        let floats = scaled(graph, data, one, DType::F32);
        let means = graph.apply(&self.float, &[floats])?[0];
        Ok(scaled(graph, means, one, graph.dtype(data)))
    }

    fn normalize(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Quantized> {
        let norm = self.float.downcast::<BatchNorm>().ok_or_else(|| error!("BatchNorm has been replaced"))?;
        let real = normalized(graph, norm, Quantized::among(inputs, 0, 5), &inputs[1..5])?;
        let range = Range::of(graph, calibration(norm.min_calib_range, norm.max_calib_range), real);
        Ok(range.quantize(graph, real, DType::I8, steps_of(DType::I8)))
    }

    fn join(&self, graph: &mut Graph, inputs: &[Value], dtype: DType) -> Result<Quantized> {
        let count = self.float.input_count();
        let parts = (0..count).map(|part| Quantized::among(inputs, part, count + 2 * part));
        let mut range = Range::known(graph, [0.0; 2]);
        for Range([low, high]) in parts.clone().map(|part| part.range) {
            let low = scalar(graph, [range.0[0], low], |[a, b]| a.min(b));
            range = Range([low, scalar(graph, [range.0[1], high], |[a, b]| a.max(b))]);
        }
        let parts: Vec<_> = parts.map(|part| part.convert(graph, range, dtype).data).collect();
        Ok(Quantized { data: graph.apply(&self.float, &parts)?[0], range })
    }
}

impl Signature for QuantizedLayer {
    fn check(&self) -> Result<()> {
        let (key, allowed): (_, &[_]) = match self.kind {
            Kind::Relu => ("act_type", &["relu"]),
            Kind::Pooling => ("pool_type", &["max", "avg"]),
            _ => return Ok(()),
        };
        match attr(&self.float, key).filter(|chosen| !allowed.contains(chosen)) {
            Some(chosen) => bail!("{key} must be {}, but is {chosen}", allowed.join(" or ")),
            None => Ok(()),
        }
    }

    fn inputs(&self, declared: Names) -> Names {
        let count = self.float.input_count();
        match self.kind {
            Kind::Product => {
                declared.iter().filter(|name| count > 2 || !name.ends_with("bias")).map(String::from).collect()
            }
            Kind::Concat => {
                let ranges = (0..count).flat_map(|part| [format!("arg{part}_min"), format!("arg{part}_max")]);
                (0..count).map(|part| format!("arg{part}")).chain(ranges).collect()
            }
            _ => declared,
        }
    }

    fn outputs(&self) -> Names {
        with_range()
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.float.mutated().to_vec()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes_of(&self.float, shapes, 1)?;
        range_shapes(shapes, self.float.input_count())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        let tensors = self.float.input_count();
        let (first_float, output) = match self.kind {
            Kind::Product => (tensors, byte_input(dtypes, 0).and(Ok(DType::I32))?),
            Kind::Embedding => (tensors, DType::I8),
            Kind::Flatten => {
                dtypes.suggest_input(0, Some(DType::I8));
                (tensors, dtypes.input(0).unwrap_or(DType::I8))
            }
            Kind::Norm => (1, byte_input(dtypes, 0).and(Ok(DType::I8))?),
            _ => (tensors, common_bytes(dtypes, tensors)?),
        };
        if matches!(self.kind, Kind::Product | Kind::Embedding) {
            (1..tensors).try_for_each(|parameter| dtypes.set_input(parameter, DType::I8))?;
        }
        remaining_dtypes(dtypes, first_float, output)
    }
}

impl Operator for QuantizedLayer {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for QuantizedLayer {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let tensors = self.float.input_count();
        let data = match self.kind {
            Kind::Product => return self.multiply(graph, inputs, &outputs[0]).map(Quantized::outputs),
            Kind::Norm => return self.normalize(graph, inputs).map(Quantized::outputs),
            Kind::Concat => return self.join(graph, inputs, outputs[0].dtype).map(Quantized::outputs),
            Kind::Relu if outputs[0].dtype == DType::U8 => inputs[0],
            Kind::Relu => {
                let one = constant(graph, 1.0);
                Rescale { is_rectified: true }.add_to(graph, &[inputs[0], one], DType::I8)
            }
            Kind::Pooling if attr(&self.float, "pool_type") == Some("avg") => self.average(graph, inputs[0])?,
            _ => graph.add_expanded(&self.float, &inputs[..tensors], &outputs[..1])?[0],
        };
        Ok(Quantized { data, ..Quantized::among(inputs, 0, tensors) }.outputs())
    }
}

pub fn operators() -> Vec<OpDef> {
    const RANGED: &[&str] = &["data", "min_data", "max_data"];
    const PRODUCT: &[&str] =
        &["data", "weight", "bias", "min_data", "max_data", "min_weight", "max_weight", "min_bias", "max_bias"];
    const NORM: &[&str] = &["data", "gamma", "beta", "moving_mean", "moving_var", "min_data", "max_data"];
    macro_rules! layers {
        ($($name:literal, $float:literal, $kind:ident, $inputs:expr, $summary:literal;)+) => {
            vec![$(OpDef::from_attrs(
                concat!("_contrib_quantized_", $name),
                concat!($float, " on bytes, with their ranges. ", $summary),
                $inputs,
                || fields_of($float),
                |attrs| QuantizedLayer::build(Kind::$kind, $float, attrs),
            )),+]
        };
    }
    layers! {
        "conv", "Convolution", Product, PRODUCT, "It outputs exact sums of int32.";
        "fully_connected", "FullyConnected", Product, PRODUCT, "It outputs exact sums of int32.";
        "act", "Activation", Relu, RANGED, "The function must be relu.";
        "pooling", "Pooling", Pooling, RANGED, "The reduction must be max or avg.";
        "flatten", "Flatten", Flatten, RANGED, "The range stays the same.";
        "embedding", "Embedding", Embedding, &["data", "weight", "min_weight", "max_weight"], "The table is of int8.";
        "batch_norm", "BatchNorm", Norm, NORM, "It always uses the moving statistics, and outputs int8.";
        "concat", "Concat", Concat, &["data[]"], "The ranges follow all the parts, and the output's covers them.";
    }
}
