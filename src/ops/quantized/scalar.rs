//! Arithmetic on ranges and scales. What follows from calibration alone is worked out while the graph is built.

use mxide_graph::prelude::*;
use mxide_kernels::int8::extremes;

fn one_float() -> Spec {
    Spec::new([1], DType::F32)
}

struct Constant(f32);

impl GivenOutputs for Constant {}

impl Operator for Constant {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for Constant {
    fn cpu(&self, _: &Context, _: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        outputs[0].data()[0] = self.0;
        Ok(())
    }
}

pub fn constant(graph: &mut Graph, value: f32) -> Value {
    graph.add_one("_range", Constant(value), &[], one_float())
}

pub fn known(graph: &Graph, value: Value) -> Option<f32> {
    Some(graph.nodes[value.node].op.as_ref()?.downcast::<Constant>()?.0)
}

type Function = dyn Fn(&[Tensor]) -> f32 + Send + Sync;

struct Computed(Box<Function>);

impl GivenOutputs for Computed {}

impl Operator for Computed {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for Computed {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        outputs[0].data()[0] = self.0(inputs);
        Ok(())
    }
}

pub fn first(tensor: &Tensor) -> f32 {
    tensor.data()[0]
}

/// A function of each input's first element.
pub fn scalar<const N: usize>(
    graph: &mut Graph,
    inputs: [Value; N],
    function: impl Fn([f32; N]) -> f32 + Send + Sync + 'static,
) -> Value {
    let arguments = inputs.map(|input| known(graph, input));
    if arguments.iter().all(Option::is_some) {
        return constant(graph, function(arguments.map(Option::unwrap_or_default)));
    }
    computed(graph, &inputs, move |inputs| function(std::array::from_fn(|index| first(&inputs[index]))))
}

/// A function of whole inputs.
pub fn computed(
    graph: &mut Graph,
    inputs: &[Value],
    function: impl Fn(&[Tensor]) -> f32 + Send + Sync + 'static,
) -> Value {
    graph.add_one("_range", Computed(Box::new(function)), inputs, one_float())
}

/// A quotient that is 0 where a range is empty, and finite where it is tiny.
pub fn ratio(dividend: f32, divisor: f32) -> f32 {
    if divisor == 0.0 { 0.0 } else { (dividend / divisor).clamp(f32::MIN, f32::MAX) }
}

struct Extremes;

impl GivenOutputs for Extremes {}

impl Operator for Extremes {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for Extremes {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        outputs.iter_mut().zip(extremes(inputs[0])).for_each(|(output, extreme)| output.data()[0] = extreme);
        Ok(())
    }
}

/// The least and the greatest element.
pub fn measure(graph: &mut Graph, data: Value) -> [Value; 2] {
    // Their order does not matter, so images that are NHWC can stay so.
    let producer = &graph.nodes[data.node];
    let is_permuted = producer.op.as_ref().is_some_and(|op| op.downcast::<mxide_graph::builtin::Permute>().is_some());
    let data = if is_permuted { producer.inputs[0] } else { data };
    let ends = graph.add(Op::internal("_extremes", Extremes), &[data], [one_float(), one_float()]);
    [ends[0], ends[1]]
}
