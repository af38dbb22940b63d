//! Gives a symbol its inputs.

use std::sync::Arc;

use mxide_tensor::{Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::{Entry, NodeData, Symbol, SymbolNode, Topology, joined_name};
use crate::Op;

fn single(symbol: &Symbol, place: impl std::fmt::Display) -> Result<Entry> {
    match &symbol.outputs[..] {
        [entry] => Ok(entry.clone()),
        outputs => bail!("argument {place} has {} outputs, but must have one", outputs.len()),
    }
}

impl NodeData {
    /// Makes variables for the inputs that `inputs` leaves open. They inherit the attributes, such as `__lr_mult__`.
    pub(super) fn connect(&mut self, op: &Op, mut inputs: Vec<Option<Entry>>) {
        inputs.resize(op.input_count(), None);
        let variable = |index| {
            let name = joined_name(&self.name, &op.input_names().get(index)).into();
            Entry { node: SymbolNode::new(Self { name, attrs: self.attrs.clone(), ..Self::default() }), index: 0 }
        };
        self.inputs =
            inputs.into_iter().enumerate().map(|(index, input)| input.unwrap_or_else(|| variable(index))).collect();
    }
}

pub(super) fn set_initializers(op: &Op, inputs: &[Entry]) {
    for (index, input) in inputs.iter().enumerate() {
        if let Some(initializer) = op.signature().initializer(index) {
            let mut input = input.node.data();
            if input.op.is_none() {
                input.attrs.entry("__init__".into()).or_insert_with(|| initializer.into());
            }
        }
    }
}

impl Symbol {
    /// Feeds an atomic symbol its inputs, or replaces variables of any other. An empty name leaves the old one.
    pub fn compose(&mut self, name: &str, positional: &[Self], named: &[(&str, Self)]) -> Result<()> {
        let Some(head) = self.outputs.first().map(|entry| entry.node.clone()) else { bail!("the symbol is empty") };
        let mut data = head.data().clone();
        if !name.is_empty() {
            data.name = name.into();
        }
        match data.op.clone().filter(|_| data.inputs.is_empty() && self.sole_node().is_some()) {
            Some(op) => {
                let op = feed(&mut data, &op, positional, named).map_err(|error| op.blame(error, name))?;
                set_initializers(&op, &data.inputs);
                *head.data() = NodeData { op: Some(op), ..data };
            }
            None => {
                ensure!(data.op.is_some() || self.outputs.len() > 1, "the variable {:?} cannot be composed", data.name);
                self.substitute(positional, named)?;
                head.data().name = data.name;
            }
        }
        Ok(())
    }

    fn substitute(&mut self, positional: &[Self], named: &[(&str, Self)]) -> Result<()> {
        let topology = Topology::new(self)?;
        let variables = &topology.variables;
        ensure!(
            positional.len() <= variables.len(),
            "{} arguments were given for {}",
            positional.len(),
            variables.len()
        );
        let key_of = |node: usize| Arc::as_ptr(&topology.nodes[node].source);
        let mut replacements = FxHashMap::default();
        for (variable, symbol) in variables.iter().zip(positional) {
            replacements.insert(key_of(variable.node), single(symbol, &variable.name)?);
        }
        for (name, symbol) in named {
            let mut matches =
                variables[positional.len()..].iter().filter(|variable| &*variable.name == *name).peekable();
            ensure!(matches.peek().is_some(), "the symbol has no input {name:?}");
            for variable in matches {
                replacements.insert(key_of(variable.node), single(symbol, name)?);
            }
        }
        let replace = |entry: &mut Entry| {
            if let Some(replacement) = replacements.get(&Arc::as_ptr(&entry.node)) {
                *entry = replacement.clone();
            }
        };
        topology.nodes.iter().for_each(|node| node.source.data().inputs.iter_mut().for_each(replace));
        self.outputs.iter_mut().for_each(replace);
        Ok(())
    }
}

fn feed(data: &mut NodeData, op: &Op, positional: &[Symbol], named: &[(&str, Symbol)]) -> Result<Op> {
    let Some((subgraphs, positional)) = positional.split_at_checked(op.signature().subgraph_count()) else {
        bail!("its first {} arguments must be its subgraphs", op.signature().subgraph_count());
    };
    let op = match op.source() {
        Some((def, _)) if !subgraphs.is_empty() => Op::with_subgraphs(def, data.attrs.clone(), subgraphs.to_vec())?,
        _ => op.clone(),
    };
    let names = op.input_names();
    ensure!(positional.len() <= names.len(), "it takes the inputs {names}, but was given {}", positional.len());
    let mut inputs = vec![None; names.len()];
    for (index, symbol) in positional.iter().enumerate() {
        inputs[index] = Some(single(symbol, names.get(index))?);
    }
    // Python passes the parameters of some samplers as symbols, though those have no inputs.
    for (name, symbol) in named.iter().filter(|_| !names.is_empty()) {
        match names.iter().position(|known| known == *name).filter(|&index| inputs[index].is_none()) {
            Some(index) => inputs[index] = Some(single(symbol, name)?),
            None => bail!("it has no free input {name:?}; its inputs are {names}"),
        }
    }
    data.connect(&op, inputs);
    Ok(op)
}
