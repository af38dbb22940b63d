//! What follows a layer goes into its epilogue: a BatchNorm by its moving statistics, and elementwise expressions that
//! add or multiply by other arrays between functions of one value.

use mxide_graph::Node;
use mxide_graph::fusion::{Found, Fusion, Pattern, Stage, Target, expression, op};
use mxide_graph::prelude::*;
use mxide_kernels::epilogue::Gate;
use mxide_kernels::expression::{Binary, Step};

use super::cudnn::suits_cudnn;
use super::layer::{FusedLayer, PostOp, Slot};
use crate::activation::leaky;
use crate::batch_norm::Frozen;

const MOST_POST_OPS: usize = 12;

/// A layer's node while it grows.
struct Growing {
    layer: FusedLayer,
    node: Node,
}

impl Growing {
    fn of(graph: &Graph, found: &Found) -> Self {
        Self { layer: found.operator(graph, "layer"), node: found.node(graph, "layer") }
    }

    fn slot_for(&mut self, input: Value) -> Slot {
        self.node.inputs.push(input);
        self.node.inputs.len() - 1
    }

    /// Takes the place of the last node that was found.
    fn finish(self, graph: &mut Graph, found: &Found) -> Option<Value> {
        let output = graph.spec(found.last).clone();
        let fits = self.layer.post_ops.len() <= MOST_POST_OPS && output.shape == self.node.outputs[0].shape;
        graph.layer = self.node.name;
        fits.then(|| graph.add_one(self.layer.name, self.layer, &self.node.inputs, output))
    }

    /// A value that is the same for all pixels, as one for each channel.
    fn per_channel(&self, graph: &mut Graph, value: Value) -> Option<Value> {
        let Spec { shape, dtype } = graph.spec(value).clone();
        let channels = self.layer.channels();
        let is_per_channel = shape.size() == 1 || (shape.size() == channels && shape.last() == Some(&channels));
        let flat = graph.reshape(value, [shape.size()]).ok().filter(|_| is_per_channel)?;
        Some(graph.broadcast(flat, Spec::new([channels], dtype)))
    }

    /// Appends the quickest form of a function of one value.
    fn apply(&mut self, function: Program) -> Option<()> {
        if function.is_identity() {
            return Some(());
        }
        let post_op = match (Gate::of(&function), constant_slope(&function)) {
            (Some(gate), _) => gate.as_clamp().map_or(PostOp::Gate(gate), |(low, high)| PostOp::Clamp(low, high)),
            (_, Some(slope)) => PostOp::FixedLeakyRelu(vec![slope; self.layer.channels()]),
            _ => function.can_map_tiles().then_some(PostOp::Map(function))?,
        };
        self.layer.post_ops.push(post_op);
        Some(())
    }

    /// Appends a sum or a product with another array.
    fn combine(&mut self, graph: &mut Graph, function: Binary, other: Value) -> Option<()> {
        let is_whole = graph.shape(other) == self.node.outputs[0].shape;
        let post_op = match function {
            Binary::Add if is_whole => PostOp::Add(self.slot_for(other)),
            Binary::Mul if is_whole && graph.dtype(other) == DType::F32 => PostOp::Multiply(self.slot_for(other)),
            Binary::Add => PostOp::Bias(self.slot_for(self.per_channel(graph, other)?)),
            Binary::Mul => PostOp::Scale(self.slot_for(self.per_channel(graph, other)?)),
            _ => return None,
        };
        self.layer.post_ops.push(post_op);
        Some(())
    }

    /// Appends an expression, of whose inputs the layer gives the one at `own`.
    fn evaluate(&mut self, graph: &mut Graph, program: &Program, inputs: &[Value], own: usize) -> Option<()> {
        if let [_, _] = inputs {
            let ordered = Program::trace(2, |operands| program.apply(&[operands[own], operands[1 - own]]));
            if ordered.is_like(&Program::new(|[x, slope]| leaky(x, slope))) {
                let slopes = self.slot_for(self.per_channel(graph, inputs[1 - own])?);
                self.layer.post_ops.push(PostOp::LeakyRelu(slopes));
                return Some(());
            }
        }
        let steps = program.steps();
        let other_input = |step: usize| match steps[step] {
            Step::Input(input) if input != own => Some(inputs[input]),
            _ => None,
        };
        // The step whose value the post-ops so far compute.
        let mut reached = steps.iter().position(|&step| step == Step::Input(own))?;
        for (index, &step) in steps.iter().enumerate() {
            let Step::Binary(function, left, right) = step else { continue };
            let (operand, other) = match (other_input(left), other_input(right)) {
                (None, Some(other)) => (left, other),
                (Some(other), None) => (right, other),
                _ => continue,
            };
            self.apply(program.between(reached, operand)?)?;
            self.combine(graph, function, other)?;
            reached = index;
        }
        self.apply(program.between(reached, steps.len() - 1)?)
    }
}

/// The factor of a leaky ReLU.
fn constant_slope(program: &Program) -> Option<f32> {
    let constant = |step: &Step| if let Step::Constant(value) = *step { Some(value) } else { None };
    let mut constants = program.steps().iter().filter_map(constant);
    constants.find(|&slope| program.is_like(&Program::new(|[x]| leaky(x, slope)))).map(|slope| slope.get())
}

fn with_expression(graph: &mut Graph, found: &Found) -> Option<Growing> {
    let mut growing = Growing::of(graph, found);
    let follower = found.node(graph, "follower");
    let program = follower.op.as_ref()?.expression()?;
    let own = follower.inputs.iter().position(|&input| input == found.value("layer"))?;
    // An epilogue computes in f32. A cast to a narrower type that is followed by one to a wider must still round.
    let is_computed_alike = |dtype: DType| matches!(dtype, DType::F32 | DType::F16 | DType::BF16);
    let mut dtypes = follower.inputs.iter().map(|&input| graph.dtype(input)).chain([follower.outputs[0].dtype]);
    let (given, data) = (growing.node.outputs[0].dtype, graph.dtype(growing.node.inputs[0]));
    let was_narrowed = given != data && given != DType::F32;
    if !dtypes.all(is_computed_alike) || was_narrowed {
        return None;
    }
    growing.evaluate(graph, program, &follower.inputs, own)?;
    Some(growing)
}

fn with_norm(graph: &mut Graph, found: &Found) -> Option<Growing> {
    let mut growing = Growing::of(graph, found);
    let Frozen(norm) = found.operator(graph, "follower");
    let shape = graph.shape(found.last);
    let is_per_channel = shape.axis(norm.axis).ok()? + 1 == shape.len();
    let statistics = found.node(graph, "follower").inputs;
    let slots = [1, 2, 3, 4].map(|input| growing.slot_for(statistics[input]));
    growing.layer.post_ops.push(PostOp::Normalize(norm, slots));
    is_per_channel.then_some(growing)
}

fn grown(graph: &mut Graph, found: &Found) -> Option<Growing> {
    let is_norm = graph.nodes[found.last.node].op.as_ref()?.downcast::<Frozen>().is_some();
    if is_norm { with_norm(graph, found) } else { with_expression(graph, found) }
}

fn take_in_any(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    Ok(grown(graph, found).and_then(|growing| growing.finish(graph, found)))
}

fn take_in_for_cudnn(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let growing = grown(graph, found);
    let dtype = graph.dtype(found.last);
    let suits = |growing: &Growing| {
        // In f16, weights that a BatchNorm has scaled could leave the narrow range that keeps their digits.
        let is_uniform = growing.node.inputs.iter().all(|&input| graph.dtype(input) == dtype);
        is_uniform && suits_cudnn(&growing.layer)
    };
    Ok(growing.filter(suits).and_then(|growing| growing.finish(graph, found)))
}

pub fn fusions() -> Vec<Fusion> {
    let layer = op::<FusedLayer>([]).named("layer");
    let pattern: Pattern = op::<Frozen>([layer.clone()]).or(expression(layer)).named("follower");
    let fusion = |serves, replace| Fusion { stage: Stage::Arranged, serves, pattern: pattern.clone(), replace };
    vec![fusion(Target::is_cpu_inference, take_in_any), fusion(Target::is_gpu_inference, take_in_for_cudnn)]
}
