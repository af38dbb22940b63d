//! A symbol that stands for the leading inputs and outputs of one operator.

use mxide_tensor::{Result, error};

use super::{InputKind, Symbol, Topology};
use crate::{Fact, Facts, Graph, Names, Value, Values};

/// Has `rule` complete the facts of the first few inputs and outputs of a node.
pub fn infer_leading<F: Fact>(
    facts: &mut Facts<F>,
    (input_count, output_count): (usize, usize),
    rule: impl FnOnce(&mut [Option<F>], &mut [Option<F>], bool) -> Result<()>,
) -> Result<()> {
    let mut inputs: Vec<_> = (0..input_count).map(|index| facts.partial_input(index)).collect();
    let mut outputs: Vec<_> = (0..output_count).map(|index| facts.partial_output(index)).collect();
    rule(&mut inputs, &mut outputs, facts.numpy)?;
    let known = |facts: Vec<Option<F>>| facts.into_iter().enumerate().filter_map(|(index, fact)| Some((index, fact?)));
    known(inputs).try_for_each(|(index, fact)| facts.set_input(index, fact))?;
    known(outputs).try_for_each(|(index, fact)| facts.set_output(index, fact))
}

/// Its variables, in order, are the operator's first inputs.
pub struct Subgraph(Topology);

impl Subgraph {
    pub fn new(symbol: &Symbol) -> Result<Self> {
        let topology = Topology::new(symbol)?;
        topology.check_composed().map(|()| Self(topology))
    }

    pub fn topology(&self) -> &Topology {
        &self.0
    }

    pub fn input_names(&self) -> Names {
        self.0.variables.iter().map(|variable| variable.name.to_string()).collect()
    }

    pub fn mutated_inputs(&self) -> Vec<usize> {
        (0..self.0.variables.len()).filter(|&index| self.0.variables[index].kind == InputKind::Auxiliary).collect()
    }

    pub fn infer<F: Fact>(&self, facts: &mut Facts<F>) -> Result<()> {
        let topology = &self.0;
        infer_leading(facts, (topology.variables.len(), topology.outputs.len()), |inputs, outputs, numpy| {
            let ends = || topology.outputs.iter().copied().chain(topology.variables.iter().map(|input| input.value));
            let mut known = vec![None; topology.value_count()];
            for (value, fact) in ends().zip(outputs.iter().chain(&*inputs)).filter(|(_, fact)| fact.is_some()) {
                known[value] = fact.clone();
            }
            let known = topology.infer(known, numpy)?;
            ends().zip(outputs.iter_mut().chain(inputs)).for_each(|(value, fact)| *fact = known[value].clone());
            Ok(())
        })
    }

    /// Adds its nodes to a graph.
    pub fn expand(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let inferred = self.0.infer_specs(&graph.specs(inputs), graph.numpy)?;
        let own = Graph::from_topology(&self.0, &inferred, graph.numpy)?;
        graph.inline(&own.ok_or_else(|| error!("its subgraph has control flow or shapes that depend on data"))?, inputs)
    }
}
