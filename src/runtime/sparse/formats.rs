//! Infers which of a symbol's values and gradients are sparse.

use mxide_graph::builtin::Reshape;
use mxide_graph::passes::differentiate;
use mxide_graph::{Graph, Inferred, Topology, Value};
use mxide_tensor::{Format, Result};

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

/// The format of the gradient of each of a graph's inputs, given their own. Those that are not `wanted` are dense.
pub fn gradient_formats(mut graph: Graph, inputs: &[Format], wanted: &[bool]) -> Result<Vec<Format>> {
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
