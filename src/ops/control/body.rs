//! A subgraph, and how its variables are fed from an operator's inputs.

use mxide_graph::params::Field;
use mxide_graph::prelude::*;
use mxide_graph::{Fact, Facts, InputKind, Symbol, Topology};
use mxide_runtime::{Array, CachedOp, Mode, NDArray, invoke};
use mxide_tensor::Device;

pub struct Body {
    function: CachedOp,
    /// For each variable, the operator's input that it starts as.
    sources: Vec<usize>,
}

/// Checks positions that come from a parameter.
pub fn positions(values: &[i64], name: &str, count: usize) -> Result<Vec<usize>> {
    ensure!(
        values.iter().all(|value| (0..count as i64).contains(value)),
        "{name} {values:?} is out of range for {count}"
    );
    Ok(values.iter().map(|&value| value as usize).collect())
}

/// Lists an operator's subgraphs before its inputs.
pub fn list_subgraphs(arguments: &mut Vec<Field>, names: &[&'static str]) {
    arguments
        .splice(..0, names.iter().map(|&name| Field { name, type_text: "Symbol".into(), description: "A subgraph." }));
}

/// The subgraphs of an operator, which has none until it is composed.
pub fn composed<T>(bodies: &Option<T>) -> Result<&T> {
    bodies.as_ref().ok_or_else(|| error!("it has no subgraphs, so it can only be part of a symbol"))
}

impl Body {
    pub fn new(symbol: &Symbol, sources: Vec<usize>, outputs: usize) -> Result<Self> {
        let function = CachedOp::for_body(symbol)?;
        let found = (function.topology().variables.len(), symbol.output_count());
        ensure!(
            found == (sources.len(), outputs),
            "a subgraph has {found:?} inputs and outputs, not {:?}",
            (sources.len(), outputs)
        );
        Ok(Self { function, sources })
    }

    pub fn topology(&self) -> &Topology {
        self.function.topology()
    }

    /// The operator's inputs that the subgraph writes to.
    pub fn mutated_inputs(&self) -> impl Iterator<Item = usize> {
        let variables = self.function.topology().variables.iter().zip(&self.sources);
        variables.filter(|(variable, _)| variable.kind == InputKind::Auxiliary).map(|(_, &source)| source)
    }

    /// `inputs` are the operator's, as they are in this step.
    pub fn run(&self, mode: Mode, inputs: &[NDArray]) -> Result<Vec<NDArray>> {
        let inputs: Vec<_> = self.sources.iter().map(|&source| &inputs[source]).collect();
        Ok(self.function.invoke(mode, &inputs, &[])?.into_vec())
    }

    /// Runs a subgraph whose output is one number, and waits for whether that is other than 0.
    pub fn holds(&self, mode: Mode, inputs: &[NDArray]) -> Result<bool> {
        let condition = self.run(Mode { is_recording: false, ..mode }, inputs)?[0].array()?;
        ensure!(condition.shape().size() == 1, "the condition must be one number, but has shape {}", condition.shape());
        condition.read(|tensor| Ok(tensor.cast::<f64>()?[0] != 0.0))
    }

    /// Infers through the subgraph, adding to what is known of the operator's inputs and of the subgraph's outputs.
    pub fn infer<F: Fact>(&self, inputs: &mut [Option<F>], outputs: &mut [Option<F>], numpy: bool) -> Result<()> {
        let topology = self.function.topology();
        let mut facts = vec![None; topology.value_count()];
        topology.outputs.iter().zip(&*outputs).for_each(|(&value, fact)| facts[value] = fact.clone());
        for (variable, &source) in topology.variables.iter().zip(&self.sources) {
            facts[variable.value] = inputs[source].clone().or(facts[variable.value].take());
        }
        let facts = topology.infer(facts, numpy)?;
        for (variable, &source) in topology.variables.iter().zip(&self.sources) {
            inputs[source] = facts[variable.value].clone().or(inputs[source].take());
        }
        topology.outputs.iter().zip(outputs).for_each(|(&value, fact)| *fact = facts[value].clone());
        Ok(())
    }
}

/// Has `rule` edit copies of all of a node's facts, and stores what it found.
pub fn infer_with<F: Fact>(
    facts: &mut Facts<F>,
    rule: impl FnOnce(&mut [Option<F>], &mut [Option<F>], bool) -> Result<()>,
) -> Result<()> {
    mxide_graph::infer_leading(facts, (facts.input_count(), facts.output_count()), rule)
}

/// The shape of `steps` values of one shape.
pub fn stacked(steps: usize, shape: &Shape) -> Shape {
    [steps].into_iter().chain(shape.iter().copied()).collect()
}

/// Stacks one output of each step, followed by zeros up to `len`.
pub fn stack(mode: Mode, steps: &[Vec<NDArray>], output: usize, len: usize, spec: Option<&Spec>) -> Result<NDArray> {
    let call = |name, params: &[(&str, &dyn ToString)], inputs: &[&NDArray]| {
        Ok(invoke(&Op::named(name, params)?, mode, inputs, &[])?.remove(0))
    };
    let zeros = |spec: &Spec| Array::new(Spec::new(spec.shape.with(0, len - steps.len()), spec.dtype), Device::CPU);
    if steps.is_empty() {
        // Where only a step could tell the shape, MXNet gives one element.
        let placeholder = || Array::new(Spec::new([1], DType::F32), Device::CPU);
        return Ok(spec.map_or_else(placeholder, zeros)?.into());
    }
    let taken: Result<NDArray> =
        call("stack", &[("num_args", &steps.len())], &steps.iter().map(|step| &step[output]).collect::<Vec<_>>());
    let taken = taken?;
    if steps.len() == len {
        return Ok(taken);
    }
    call("Concat", &[("num_args", &2), ("dim", &0)], &[&taken, &zeros(taken.array()?.spec())?.into()])
}
