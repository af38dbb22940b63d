//! A [`FusedLayer`] on the CPU: an algorithm is chosen for it, and one kernel does it all.

use mxide_graph::fusion::{Found, Fusion, Stage, Target, op};
use mxide_graph::prelude::*;
use mxide_kernels::Precision;
use mxide_kernels::convolution::{ConvPlan, Direction, PreparedConv, Reuse};
use mxide_kernels::epilogue::{self, Epilogue, Output, Term};

use super::layer::{FusedLayer, PostOp, before_narrowing};
use super::trim;
use crate::batch_norm::BatchNorm;

impl Expand for FusedLayer {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        self.planned(graph, inputs, outputs, Precision::Highest).map(Value::alone)
    }
}

impl FusedLayer {
    fn planned(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec], precision: Precision) -> Result<Value> {
        let weights = before_narrowing(graph, inputs[1]);
        let of_type = if self.dtype == DType::BF16 { Precision::Bfloat16 } else { Precision::Highest };
        let stay_the_same = graph.nodes[weights.node].op.is_none();
        let reuse = if stay_the_same { Reuse::Many(precision.max(of_type)) } else { Reuse::Once };
        let may_trim = stay_the_same && self.direction == Direction::Forward;
        let trimmed = may_trim.then(|| trim::trimmed(graph, self.geometry, weights)).flatten();
        let (geometry, weights) = trimmed.unwrap_or((self.geometry, weights));
        let plan = ConvPlan::new(geometry, self.direction, DType::F32, reuse);

        let mut operands = vec![inputs[0], weights];
        let mut slot_for = |value: Value| {
            operands.push(value);
            operands.len() - 1
        };
        let floats = |graph: &mut Graph, slot: usize| graph.cast(before_narrowing(graph, inputs[slot]), DType::F32);
        let mut post_ops = Vec::new();
        let mut rest = &self.post_ops[..];
        while let [first, later @ ..] = rest {
            rest = later;
            let mut fold = |norm: &BatchNorm, slots: &[usize]| {
                let parameters = Vec::from_iter(slots.iter().map(|&slot| floats(graph, slot)));
                let spec = Spec::new([2, self.channels()], DType::F32);
                PostOp::ScaleAndBias(slot_for(graph.add_one("BatchNorm", FoldNorm(norm.clone()), &parameters, spec)))
            };
            post_ops.push(match (first, later) {
                (&PostOp::Bias(bias), [PostOp::Normalize(norm, statistics), later @ ..]) => {
                    rest = later;
                    fold(norm, &[&statistics[..], &[bias]].concat())
                }
                (PostOp::Normalize(norm, statistics), _) => fold(norm, statistics),
                (&PostOp::Bias(slot), _) => PostOp::Bias(slot_for(floats(graph, slot))),
                (&PostOp::Scale(slot), _) => PostOp::Scale(slot_for(floats(graph, slot))),
                (&PostOp::LeakyRelu(slot), _) => PostOp::LeakyRelu(slot_for(floats(graph, slot))),
                (&PostOp::Add(slot), _) => PostOp::Add(slot_for(inputs[slot])),
                (&PostOp::Multiply(slot), _) => PostOp::Multiply(slot_for(inputs[slot])),
                (other, _) => other.clone(),
            });
        }
        let layer = PlannedLayer { plan, post_ops, input_count: operands.len() };
        Ok(graph.add_one(self.name, layer, &operands, outputs[0].clone()))
    }
}

/// From a BatchNorm's four parameters, and perhaps a bias that comes before it, gives a scale and a bias.
struct FoldNorm(BatchNorm);

impl GivenOutputs for FoldNorm {}

impl Operator for FoldNorm {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for FoldNorm {
    fn cache_key(&self) -> Option<String> {
        Some(format!("fold {:?}", self.0))
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (statistics, earlier_bias) = inputs.split_at(4);
        let (scales, bias) = outputs[0].data::<f32>().split_at_mut(statistics[0].shape.size());
        match earlier_bias {
            [earlier] => bias.copy_from_slice(earlier.data()),
            _ => bias.fill(0.0),
        }
        scales.copy_from_slice(&self.0.fold_into(statistics, bias));
        Ok(())
    }
}

/// Its arrays for each channel are of f32. The others may be of any type of float but f64.
#[derive(Clone)]
pub struct PlannedLayer {
    pub plan: ConvPlan,
    post_ops: Vec<PostOp>,
    pub input_count: usize,
}

impl PlannedLayer {
    pub fn prepare<'a>(&'a self, inputs: &[Tensor<'a>]) -> Result<(PreparedConv<'a, f32>, Epilogue<'a, f32>)> {
        use epilogue::PostOp as Applied;
        let applied = |post_op: &'a PostOp| match *post_op {
            PostOp::Bias(slot) => Applied::Bias(inputs[slot].data()),
            PostOp::Scale(slot) => Applied::Scale(inputs[slot].data()),
            PostOp::ScaleAndBias(slot) => {
                let (scales, bias) = inputs[slot].data().split_at(self.plan.output_channels());
                Applied::ScaleAndBias(scales, bias)
            }
            PostOp::Add(slot) if inputs[slot].dtype == DType::F32 => Applied::Add(inputs[slot].data()),
            PostOp::Add(slot) => Applied::AddConverted(Term::new(inputs[slot], 1.0)),
            PostOp::Multiply(slot) => Applied::Multiply(inputs[slot].data()),
            PostOp::Clamp(low, high) => Applied::Clamp(low, high),
            PostOp::LeakyRelu(slot) => Applied::LeakyRelu(inputs[slot].data()),
            PostOp::FixedLeakyRelu(ref slopes) => Applied::LeakyRelu(slopes),
            PostOp::Gate(gate) => Applied::Gate(gate),
            PostOp::Map(ref program) => Applied::Map(program),
            PostOp::Normalize(..) => unreachable!("the expansion has folded it"),
        };
        Ok((self.plan.prepare(inputs[1], Keep::AtOnce)?, self.post_ops.iter().map(applied).collect()))
    }
}

impl GivenOutputs for PlannedLayer {}

impl Operator for PlannedLayer {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for PlannedLayer {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (layer, epilogue) = self.prepare(inputs)?;
        layer.run_converting(inputs[0], Output::converting(&mut outputs[0], self.plan.output_channels(), &epilogue))
    }
}

fn lower(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let layer: FusedLayer = found.operator(graph, "layer");
    let node = found.node(graph, "layer");
    let precision = found.target.precision_limit.limiting_choice()?;
    layer.planned(graph, &node.inputs, &node.outputs, precision).map(Some)
}

pub fn fusions() -> Vec<Fusion> {
    let pattern = op::<FusedLayer>([]).named("layer");
    vec![Fusion { stage: Stage::Lowered, serves: Target::is_cpu_inference, pattern, replace: lower }]
}
