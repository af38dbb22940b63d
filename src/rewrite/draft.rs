//! A symbol as a list of nodes that can be edited freely.

use mxide_graph::{Attrs, Op, Registry, Symbol, Topology};
use mxide_tensor::{Result, ensure, error, fallible};

/// A generous share of what a rewrite allocates, in many small pieces that cannot fail by themselves.
const BYTES_PER_NODE: usize = 8 << 10;

/// One output of a [`Node`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Port {
    pub node: usize,
    pub index: usize,
}

#[derive(Clone)]
pub struct Node {
    pub name: String,
    /// `None` for a variable.
    pub op: Option<Op>,
    attrs: Attrs,
    pub inputs: Vec<Port>,
}

impl Node {
    pub fn variable(name: String) -> Self {
        Self { name, op: None, attrs: Attrs::new(), inputs: Vec::new() }
    }

    pub fn new(op_name: &str, name: String, attrs: Attrs, subgraphs: Vec<Symbol>, inputs: Vec<Port>) -> Result<Self> {
        let op = Op::with_subgraphs(Registry::global().find(op_name)?, attrs.clone(), subgraphs)?;
        let (wanted, count) = (op.input_names(), inputs.len());
        ensure!(count == wanted.len(), "operator {op_name} ({name}) takes the inputs {wanted}, but would get {count}");
        Ok(Self { name, op: Some(op), attrs, inputs })
    }

    /// A node without subgraphs.
    pub fn plain(op_name: &str, name: String, params: &[(&str, &dyn ToString)], inputs: &[Port]) -> Result<Self> {
        let attrs = params.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        Self::new(op_name, name, attrs, Vec::new(), inputs.to_vec())
    }

    /// Empty for a variable.
    pub fn op_name(&self) -> &'static str {
        self.op.as_ref().map_or("", Op::name)
    }

    pub fn subgraphs(&self) -> &[Symbol] {
        self.op.as_ref().map_or(&[], Op::subgraphs)
    }

    pub fn output_count(&self) -> usize {
        self.op.as_ref().map_or(1, Op::output_count)
    }

    pub fn attrs(&self) -> &Attrs {
        &self.attrs
    }

    pub fn attr(&self, key: &str) -> Option<&str> {
        self.attrs.get(key).map(|text| text.trim())
    }

    /// A parameter, if it is given.
    pub fn param<T: mxide_graph::params::Param>(&self, key: &str) -> Option<T> {
        T::parse(self.attr(key)?).ok()
    }

    pub fn set_attrs(&mut self, attrs: &[(&str, &dyn ToString)]) -> Result<()> {
        self.attrs.extend(attrs.iter().map(|(key, value)| (key.to_string(), value.to_string())));
        if let Some(op) = &self.op {
            let (def, _) = op.source().ok_or_else(|| error!("the node {:?} cannot have attributes", self.name))?;
            self.op = Some(Op::with_subgraphs(def, self.attrs.clone(), op.subgraphs().to_vec())?);
        }
        Ok(())
    }
}

/// When it is made or [sorted](Self::sort), its nodes are in the order of the symbol's JSON.
#[derive(Clone, Default)]
pub struct Draft {
    pub nodes: Vec<Node>,
    pub outputs: Vec<Port>,
}

impl Draft {
    pub fn of(symbol: &Symbol) -> Result<Self> {
        let topology = Topology::new(symbol)?;
        topology.check_composed()?;
        fallible::ensure_room(topology.nodes.len() * BYTES_PER_NODE)?;
        let port = |&value: &usize| Port { node: topology.producers[value], index: topology.origin(value).1 };
        let nodes = topology.nodes.iter().map(|node| {
            ensure!(
                node.control_deps.is_empty(),
                "{:?} has control dependencies, so it cannot be rewritten",
                node.name
            );
            let inputs = node.inputs.iter().map(port).collect();
            Ok(Node { name: node.name.to_string(), op: node.op.clone(), attrs: node.attrs(), inputs })
        });
        Ok(Self { nodes: nodes.collect::<Result<_>>()?, outputs: topology.outputs.iter().map(port).collect() })
    }

    pub fn to_symbol(&self) -> Result<Symbol> {
        let mut made = vec![Symbol::default(); self.nodes.len()];
        let select = |ports: &[Port], made: &[Symbol]| {
            ports.iter().map(|port| made[port.node].output(port.index)).collect::<Result<Vec<_>>>()
        };
        for index in self.order() {
            let node = &self.nodes[index];
            made[index] = match &node.op {
                Some(op) => Symbol::applying(op, &node.name, &select(&node.inputs, &made)?),
                None => Symbol::variable_with(&node.name, node.attrs.clone()),
            };
        }
        Ok(Symbol::group(&select(&self.outputs, &made)?))
    }

    /// Returns the node's first output.
    pub fn add(&mut self, node: Node) -> Port {
        self.nodes.push(node);
        Port { node: self.nodes.len() - 1, index: 0 }
    }

    pub fn output_name(&self, port: Port) -> String {
        let node = &self.nodes[port.node];
        match node.op.as_ref().map(|op| op.output_names().get(port.index)) {
            None => node.name.clone(),
            Some(output) if node.name.is_empty() => output.into(),
            Some(output) => format!("{}_{output}", node.name),
        }
    }

    /// The nodes that the outputs depend on, depth first.
    fn order(&self) -> Vec<usize> {
        let (mut order, mut is_seen) = (Vec::new(), vec![false; self.nodes.len()]);
        let mut stack: Vec<_> = self.outputs.iter().rev().map(|output| (output.node, false)).collect();
        while let Some((node, has_inputs_placed)) = stack.pop() {
            if has_inputs_placed {
                order.push(node);
            } else if !std::mem::replace(&mut is_seen[node], true) {
                stack.push((node, true));
                stack.extend(self.nodes[node].inputs.iter().rev().map(|input| (input.node, false)));
            }
        }
        order
    }

    /// Drops unused nodes and orders the rest. Returns where each was.
    pub fn sort(&mut self) -> Vec<usize> {
        let (order, mut moved_to) = (self.order(), vec![0; self.nodes.len()]);
        order.iter().enumerate().for_each(|(new, &old)| moved_to[old] = new);
        let mut old: Vec<_> = std::mem::take(&mut self.nodes).into_iter().map(Some).collect();
        self.nodes = order.iter().filter_map(|&node| old[node].take()).collect();
        self.redirect(|port| Port { node: moved_to[port.node], ..port });
        order
    }

    /// Changes every input of a node, and every output.
    pub fn redirect(&mut self, change: impl Fn(Port) -> Port) {
        let inputs = self.nodes.iter_mut().flat_map(|node| &mut node.inputs);
        inputs.chain(&mut self.outputs).for_each(|port| *port = change(*port));
    }

    /// For each node, the reader of each use of it; `None` where that is as an output of the draft.
    pub fn readers(&self) -> Vec<Vec<Option<usize>>> {
        let mut readers = vec![Vec::new(); self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            node.inputs.iter().for_each(|input| readers[input.node].push(Some(index)));
        }
        self.outputs.iter().for_each(|output| readers[output.node].push(None));
        readers
    }
}
