//! The formula that follows a layer goes into its epilogue: a bias, a residual sum, and any function of one value.

use mxide_graph::fusion::{Found, Fusion, Stage, Target, formula, op};
use mxide_graph::prelude::*;
use mxide_kernels::formula::{Binary, Step};
use mxide_kernels::gemm::{Activation, Gate};

use super::layer::Layer;
use crate::activation::leaky;

/// An [`Activation`] that owns what it can.
#[derive(Clone, PartialEq)]
pub enum Finish {
    None,
    Clamp(f32, f32),
    /// The layer's last input holds them.
    Slopes,
    Gated(Gate<f32>),
    Formula(Program),
}

impl Finish {
    pub const RELU: Self = Self::Clamp(0.0, f32::INFINITY);

    pub fn activation<'a>(&'a self, slopes: impl FnOnce() -> &'a [f32]) -> Activation<'a, f32> {
        match self {
            Self::None => Activation::None,
            &Self::Clamp(low, high) => Activation::Clamp(low, high),
            Self::Slopes => Activation::Slopes(slopes()),
            &Self::Gated(gate) => Activation::Gated(gate),
            Self::Formula(program) => Activation::Formula(program),
        }
    }

    /// The quickest form of a function of one value.
    fn of(program: Program) -> Option<Self> {
        if program.steps().len() == 1 && program.reads(0) {
            return Some(Self::None);
        }
        Some(match Gate::of(&program) {
            Some(gate) => gate.as_clamp().map_or(Self::Gated(gate), |(low, high)| Self::Clamp(low, high)),
            None if program.can_map_in_place() => Self::Formula(program),
            None => return None,
        })
    }
}

/// The formula of `product + other`, if that is all that a program of those two reads.
fn of_sum(program: &Program) -> Option<Program> {
    let steps = program.steps();
    let is_input = |step: usize| matches!(steps[step], Step::Input(_));
    let adds_them = |step: &Step| matches!(*step, Step::Binary(Binary::Add, a, b) if steps[a] != steps[b] && is_input(a) && is_input(b));
    program.of_step(steps.iter().position(adds_them)?)
}

/// The factor of a leaky ReLU.
fn constant_slope(program: &Program) -> Option<f64> {
    let constant = |step: &Step| if let Step::Constant(value) = *step { Some(value) } else { None };
    let mut constants = program.steps().iter().filter_map(constant);
    constants.find(|&slope| program.is_like(&Program::new(|[x]| leaky(x, slope)))).map(|slope| slope.get())
}

/// The layer with its tail, and the inputs that it gains by that.
fn with_tail(graph: &mut Graph, found: &Found) -> Result<Option<(Layer, Vec<Value>)>> {
    let mut layer: Layer = found.operator(graph, "layer");
    let product = found.value("layer");
    let tail = found.node(graph, "tail");
    let spec = graph.spec(product).clone();
    let Some(program) = tail.op.as_ref().and_then(Op::formula) else { return Ok(None) };
    let is_uniform = tail.inputs.iter().all(|&input| graph.dtype(input) == spec.dtype);
    if layer.finish != Finish::None || tail.outputs[0] != spec || !is_uniform {
        return Ok(None);
    }
    let for_each_channel = Spec::new([layer.channels()], spec.dtype);
    let mut more_inputs = Vec::new();
    let others: Vec<_> = tail.inputs.iter().copied().filter(|&input| input != product).collect();
    let function = match others[..] {
        [] => program.clone(),
        [other] => {
            let shape = graph.shape(other);
            let is_per_channel = shape.size() == 1 || shape.last() == Some(&shape.size());
            let in_order = if tail.inputs[0] == product { [0, 1] } else { [1, 0] };
            let ordered = Program::trace(2, |inputs| program.apply(&in_order.map(|input| inputs[input])));
            if is_per_channel && ordered.is_like(&Program::new(|[x, slope]| leaky(x, slope))) {
                let slopes = graph.reshape(other, [shape.size()])?;
                let slopes = graph.broadcast(slopes, for_each_channel);
                return Ok(Some((Layer { finish: Finish::Slopes, ..layer }, vec![slopes])));
            }
            let Some(function) = of_sum(program) else { return Ok(None) };
            // The epilogue adds one array, and does not broadcast it. A bias comes before any other input.
            let can_be_bias = !layer.has_bias && layer.norm.is_none() && !layer.has_residual;
            if *graph.spec(other) == spec && !layer.has_residual {
                layer.has_residual = true;
            } else if *graph.spec(other) == for_each_channel && can_be_bias {
                layer.has_bias = true;
            } else {
                return Ok(None);
            }
            more_inputs.push(other);
            function
        }
        _ => return Ok(None),
    };
    if let Some(slope) = constant_slope(&function) {
        layer.finish = Finish::Slopes;
        more_inputs.push(graph.constant(slope, for_each_channel));
    } else {
        let Some(finish) = Finish::of(function) else { return Ok(None) };
        layer.finish = finish;
    }
    Ok(Some((layer, more_inputs)))
}

fn take_in_any(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    Ok(with_tail(graph, found)?.map(|(layer, more_inputs)| layer.grown(graph, found, &more_inputs)))
}

/// The only activation that cuDNN fuses is ReLU.
fn take_in_relu(graph: &mut Graph, found: &Found) -> Result<Option<Value>> {
    let suits_cudnn = |(layer, _): &(Layer, _)| [Finish::None, Finish::RELU].contains(&layer.finish);
    Ok(with_tail(graph, found)?.filter(suits_cudnn).map(|(layer, more_inputs)| layer.grown(graph, found, &more_inputs)))
}

pub fn fusions() -> Vec<Fusion> {
    let pattern = formula(op::<Layer>([]).named("layer")).named("tail");
    let fusion = |serves, replace| Fusion { stage: Stage::Arranged, serves, pattern: pattern.clone(), replace };
    vec![fusion(Target::is_cpu_inference, take_in_any), fusion(Target::is_gpu_inference, take_in_relu)]
}
