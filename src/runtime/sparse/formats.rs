//! Infers which of a symbol's values and gradients are sparse.

use mxide_graph::builtin::Reshape;
use mxide_graph::passes::differentiate;
use mxide_graph::prelude::*;
use mxide_graph::{Inferred, Topology};
use mxide_tensor::Format;

use crate::Procedural;

/// The format of every value, from those of the variables. One whose inputs have unknown shapes counts as dense.
pub fn value_formats(topology: &Topology, inferred: &Inferred, variables: &[Format]) -> Result<Vec<Format>> {
    let mut formats = vec![Format::Dense; topology.value_count()];
    topology.variables.iter().zip(variables).for_each(|(variable, &format)| formats[variable.value] = format);
    for node in &topology.nodes {
        let reads_sparse = node.inputs.iter().any(|&input| formats[input].is_sparse());
        if !reads_sparse && !node.op.as_ref().is_some_and(|op| op.traits().makes_sparse) {
            continue;
        }
        let specs: Option<Vec<_>> = node.inputs.iter().map(|&input| inferred.spec(input)).collect();
        let (Some(op), Some(specs)) = (&node.op, specs) else { continue };
        let inputs = node.inputs.iter().map(|&input| formats[input]).zip(&specs);
        let outputs = op.formats(inputs, node.outputs.len()).map_err(|error| op.blame(error, &node.name))?;
        formats[node.outputs.clone()].copy_from_slice(&outputs);
    }
    Ok(formats)
}

/// Stands for a node that cannot be differentiated before it has run: a procedure, or one with an unknown shape.
struct Opaque {
    formats: Vec<Format>,
    gradient_formats: Vec<Format>,
}

impl Signature for Opaque {}

impl Operator for Opaque {
    fn compute(&self) -> Compute<'_> {
        Compute::Sparse
    }

    /// It may be a loss.
    fn traits(&self) -> Traits {
        Traits::LOSS
    }

    fn sparse(&self, _: &[Stored]) -> Result<Option<SparseKernel>> {
        Ok(Some(SparseKernel { formats: self.formats.clone(), run: None }))
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        for input in 0..g.input_count() {
            let format = self.gradient_formats.get(input).copied().unwrap_or_default();
            let gradient = Self { formats: vec![format], gradient_formats: Vec::new() };
            let spec = g.input_spec(input);
            g.set(input, |g| Ok(g.add_one("", gradient, &[], spec)))?;
        }
        Ok(())
    }
}

/// A symbol's expanded graph, with an input for each variable. Only its formats mean anything.
fn graph_for_formats(topology: &Topology, inferred: &Inferred, formats: &[Format], numpy: bool) -> Result<Graph> {
    let mut graph = Graph::new(numpy);
    let mut values = Vec::new();
    let spec = |value: usize| inferred.spec(value).unwrap_or_else(|| Spec::new([0], DType::F32));
    for node in &topology.nodes {
        let Some(op) = &node.op else {
            values.push(graph.add_input(spec(node.outputs.start)));
            continue;
        };
        let inputs: Values = node.inputs.iter().map(|&input| values[input]).collect();
        let specs: Vec<_> = node.outputs.clone().map(spec).collect();
        let is_known = node.inputs.iter().copied().chain(node.outputs.clone()).all(|end| inferred.spec(end).is_some());
        if is_known && !op.is_opaque() {
            values.extend(graph.add_expanded(op, &inputs, &specs)?);
            continue;
        }
        let input_formats: Vec<_> = node.inputs.iter().map(|&input| formats[input]).collect();
        let output_formats = formats[node.outputs.clone()].to_vec();
        let gradient_formats = match Procedural::of(op) {
            Some(procedure) => procedure.gradient_formats(&input_formats, &output_formats)?,
            None => Vec::new(),
        };
        values.extend(graph.add(
            Op::internal("", Opaque { formats: output_formats, gradient_formats }),
            &inputs,
            specs,
        ));
    }
    graph.outputs = topology.outputs.iter().map(|&output| values[output]).collect();
    Ok(graph)
}

/// The format of each variable's gradient, given the variables' own. Those that are not `wanted` are dense.
pub fn gradient_formats(
    topology: &Topology,
    inferred: &Inferred,
    inputs: &[Format],
    wanted: &[bool],
    numpy: bool,
) -> Result<Vec<Format>> {
    let mut graph = graph_for_formats(topology, inferred, &value_formats(topology, inferred, inputs)?, numpy)?;
    let variables: Vec<_> = graph.inputs.iter().zip(wanted).filter(|pair| *pair.1).map(|pair| *pair.0).collect();
    let outputs = graph.outputs.clone();
    let seeds: Vec<_> = outputs.iter().map(|&output| (output, graph.add_input(graph.spec(output).clone()))).collect();
    let mut gradients = differentiate(&mut graph, &seeds, &variables)?.into_iter();

    let mut formats: Vec<_> = graph.nodes.iter().map(|node| vec![Format::Dense; node.outputs.len()]).collect();
    graph.inputs.iter().zip(inputs).for_each(|(input, &format)| formats[input.node][0] = format);
    for (index, node) in graph.nodes.iter().enumerate() {
        let stored = |input: &Value| (formats[input.node][input.index], graph.spec(*input));
        formats[index] = match &node.op {
            Some(op) if op.downcast::<Reshape>().is_some() && *graph.spec(node.inputs[0]) == node.outputs[0] => {
                vec![stored(&node.inputs[0]).0]
            }
            Some(op) => op.formats(node.inputs.iter().map(stored), node.outputs.len())?.to_vec(),
            None => continue,
        };
    }
    let gradient = |&is_wanted: &bool| is_wanted.then(|| gradients.next()).flatten().flatten();
    Ok(wanted.iter().map(gradient).map(|value| value.map_or(Format::Dense, |at| formats[at.node][at.index])).collect())
}
