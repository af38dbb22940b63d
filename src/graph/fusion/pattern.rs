//! Descriptions of a few nodes that lead up to one value.

use std::sync::Arc;

use mxide_kernels::expression::Program;
use mxide_tensor::DType;
use smallvec::SmallVec;

use super::Target;
use crate::{Graph, Node, Op, Operator, Value};

/// Every node in it but the last must have no other reader, since it is about to go. [`any`] is no node, and is free.
#[derive(Clone)]
pub struct Pattern(Arc<Kind>);

type Test = fn(&Op) -> bool;

enum Kind {
    Any,
    /// The patterns are for its first inputs.
    Op(Test, Vec<Pattern>),
    /// An expression with one result, of which some input matches. Later inputs are tried first.
    Expression(fn(&Program) -> bool, Pattern),
    /// Behind any number of views.
    Reshaped(Pattern),
    Either(Pattern, Pattern),
    Named(&'static str, Pattern),
    Typed(DType, Pattern),
}

/// Any value at all.
pub fn any(name: &'static str) -> Pattern {
    Pattern(Kind::Any.into()).named(name)
}

/// The first output of an operator of some type.
pub fn op<T: Operator>(inputs: impl IntoIterator<Item = Pattern>) -> Pattern {
    op_where(|op| op.downcast::<T>().is_some(), inputs)
}

pub fn op_where(test: Test, inputs: impl IntoIterator<Item = Pattern>) -> Pattern {
    Pattern(Kind::Op(test, inputs.into_iter().collect()).into())
}

/// An elementwise operator that reads this, and perhaps more.
pub fn expression(input: Pattern) -> Pattern {
    expression_where(|_| true, input)
}

pub fn expression_where(test: fn(&Program) -> bool, input: Pattern) -> Pattern {
    Pattern(Kind::Expression(test, input).into())
}

impl Pattern {
    pub fn named(self, name: &'static str) -> Self {
        Self(Kind::Named(name, self).into())
    }

    /// Only where the value has this type, and has elements.
    pub fn of_type(self, dtype: DType) -> Self {
        Self(Kind::Typed(dtype, self).into())
    }

    pub fn reshaped(self) -> Self {
        Self(Kind::Reshaped(self).into())
    }

    pub fn or(self, other: Self) -> Self {
        Self(Kind::Either(self, other).into())
    }

    /// With or without what `follow` puts behind it.
    pub fn maybe(self, follow: impl FnOnce(Self) -> Self) -> Self {
        follow(self.clone()).or(self)
    }
}

/// The values that a match gave names to.
pub struct Found {
    /// The one that is to be replaced.
    pub last: Value,
    pub target: Target,
    names: SmallVec<[(&'static str, Value); 8]>,
    /// Those that are to go, each before its inputs.
    nodes: SmallVec<[usize; 8]>,
}

impl Found {
    /// `None` for a name in a part of the pattern that was left out.
    pub fn get(&self, name: &str) -> Option<Value> {
        self.names.iter().find(|named| named.0 == name).map(|named| named.1)
    }

    pub fn value(&self, name: &str) -> Value {
        self.get(name).unwrap_or_else(|| panic!("the pattern names no value {name:?}"))
    }

    /// A copy, which leaves the graph free to be added to.
    pub fn node(&self, graph: &Graph, name: &str) -> Node {
        graph.nodes[self.value(name).node].clone()
    }

    /// The nodes of the match as a graph of their own, and the values that its inputs stand for.
    pub fn extract(&self, graph: &Graph) -> (Graph, Vec<Value>) {
        graph.extract(self.nodes.iter().rev().copied(), &[self.last])
    }

    pub fn operator<T: Operator + Clone>(&self, graph: &Graph, name: &str) -> T {
        let op = graph.nodes[self.value(name).node].op.as_ref();
        op.and_then(Op::downcast::<T>).unwrap_or_else(|| panic!("{name:?} is another operator")).clone()
    }
}

/// One attempt to match a pattern.
pub(super) struct Search<'a> {
    graph: &'a Graph,
    /// For each node, the readers of all its outputs.
    uses: &'a [usize],
    found: Found,
}

impl<'a> Search<'a> {
    pub fn run(graph: &'a Graph, uses: &'a [usize], pattern: &Pattern, last: Value, target: Target) -> Option<Found> {
        let mut search =
            Self { graph, uses, found: Found { last, target, names: SmallVec::new(), nodes: SmallVec::new() } };
        search.matches(pattern, last).then_some(search.found)
    }

    /// The operator that gives a value, if it may be part of the match.
    fn private_op(&self, value: Value) -> Option<&'a Op> {
        let is_private = value == self.found.last || (value.index == 0 && self.uses[value.node] == 1);
        // What replaces the match runs where its last node did, and a write must not move past another node.
        let keeps_its_turn = |op: &Op| op.mutated().is_empty() || value.node + 1 == self.found.last.node;
        self.graph.nodes[value.node].op.as_ref().filter(|op| is_private && keeps_its_turn(op))
    }

    /// A failure leaves no name and no node behind.
    fn matches(&mut self, pattern: &Pattern, value: Value) -> bool {
        let named_before = self.found.names.len();
        let nodes_before = self.found.nodes.len();
        let inputs = &self.graph.nodes[value.node].inputs;
        let is_match = match &*pattern.0 {
            Kind::Any => true,
            Kind::Op(test, patterns) => {
                let is_it = self.private_op(value).is_some_and(test) && inputs.len() >= patterns.len();
                self.found.nodes.push(value.node);
                is_it && patterns.iter().zip(inputs).all(|(pattern, &input)| self.matches(pattern, input))
            }
            Kind::Expression(test, inner) => {
                let program = self.private_op(value).and_then(Op::expression);
                let is_it = program.is_some_and(|program| program.result_count() == 1 && test(program));
                self.found.nodes.push(value.node);
                is_it && inputs.iter().rev().any(|&input| self.matches(inner, input))
            }
            Kind::Reshaped(inner) => {
                let viewed = self.pass_views(value);
                self.matches(inner, viewed)
            }
            Kind::Either(first, second) => self.matches(first, value) || self.matches(second, value),
            Kind::Named(name, inner) => {
                self.found.names.push((name, value));
                self.matches(inner, value)
            }
            Kind::Typed(dtype, inner) => {
                let spec = self.graph.spec(value);
                spec.dtype == *dtype && spec.shape.size() > 0 && self.matches(inner, value)
            }
        };
        if !is_match {
            self.found.names.truncate(named_before);
            self.found.nodes.truncate(nodes_before);
        }
        is_match
    }

    fn pass_views(&mut self, mut value: Value) -> Value {
        while self.private_op(value).is_some_and(Op::is_view) {
            self.found.nodes.push(value.node);
            value = self.graph.nodes[value.node].inputs[0];
        }
        value
    }
}
