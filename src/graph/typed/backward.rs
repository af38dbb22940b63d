//! What an operator's gradient rule works with.

use std::ops::{Deref, DerefMut};

use mxide_kernels::expression::{Binary, Program, Step};
use mxide_tensor::{Result, Spec, bail};
use rustc_hash::FxHashMap;

use super::builtin::Reshape;
use super::{Graph, Value, Values};
use crate::Op;
use crate::passes::differentiate_by;

/// One node during differentiation, and the [`Graph`] that the rule adds to.
pub struct Backward<'a> {
    pub(crate) graph: &'a mut Graph,
    pub(crate) op: Op,
    pub(crate) node: usize,
    pub(crate) output_gradients: Vec<Option<Value>>,
    pub(crate) is_wanted: Vec<bool>,
    pub(crate) input_gradients: Vec<Option<Value>>,
}

impl Backward<'_> {
    pub fn input_count(&self) -> usize {
        self.is_wanted.len()
    }

    pub fn output_count(&self) -> usize {
        self.output_gradients.len()
    }

    pub fn input(&self, index: usize) -> Value {
        self.graph.nodes[self.node].inputs[index]
    }

    pub fn inputs(&self) -> Values {
        self.graph.nodes[self.node].inputs.clone()
    }

    pub fn input_spec(&self, index: usize) -> Spec {
        self.spec(self.input(index)).clone()
    }

    pub fn output(&self, index: usize) -> Value {
        Value { node: self.node, index }
    }

    pub fn has_grad(&self, output: usize) -> bool {
        self.output_gradients[output].is_some()
    }

    /// The gradient that arrives at an output; zeros if none does.
    pub fn grad(&mut self, output: usize) -> Value {
        self.output_gradients[output]
            .unwrap_or_else(|| self.graph.constant(0.0, self.spec(self.output(output)).clone()))
    }

    pub fn wants(&self, input: usize) -> bool {
        self.is_wanted[input]
    }

    /// Sets an input's gradient, if it is wanted. The value is summed over broadcast axes, reshaped and cast to fit.
    pub fn set(&mut self, input: usize, gradient: impl FnOnce(&mut Self) -> Result<Value>) -> Result<()> {
        if self.wants(input) {
            let (gradient, spec) = (gradient(self)?, self.input_spec(input));
            let gradient = self.sum_to(gradient, &spec.shape)?;
            self.input_gradients[input] = Some(self.cast(gradient, spec.dtype));
        }
        Ok(())
    }

    /// The gradient that follows from being a view, an expression or a composite.
    pub fn by_definition(&mut self) -> Result<()> {
        let op = self.op.clone();
        match self.nodes[self.node].outputs.first().and_then(|output| op.expression_for(output.dtype)) {
            Some(program) if op.mutated().is_empty() => self.by_expression(program),
            _ if op.is_view() => self.set(0, |g| Ok(g.grad(0))),
            _ if op.is_composite() => {
                self.by_expansion(|graph, inputs, outputs| graph.add_expanded(&op, inputs, outputs))
            }
            _ => bail!("it has no gradient"),
        }
    }

    fn by_expression(&mut self, program: &Program) -> Result<()> {
        // MXNet's tests require that a remainder of integers has a gradient of zero.
        let is_remainder = matches!(program.steps().last(), Some(Step::Binary(Binary::Mod, ..)));
        if is_remainder && !self.dtype(self.output(0)).is_float() {
            return Ok(());
        }
        let mut operands = self.inputs();
        operands.extend(self.values_of(self.node));
        operands.extend((0..self.output_count()).map(|output| self.grad(output)));
        for input in 0..self.input_count() {
            if let Some(gradient) = self.wants(input).then(|| program.gradient(input)).flatten() {
                let spec = Spec::new(self.shape(self.output(0)), self.dtype(self.input(input)));
                self.set(input, |g| Ok(g.program(gradient, &operands, spec)))?;
            }
        }
        Ok(())
    }

    /// Differentiates a definition in simpler operators, of which those that the gradient needs run again.
    pub fn by_expansion(&mut self, expand: impl FnOnce(&mut Graph, &[Value], &[Spec]) -> Result<Values>) -> Result<()> {
        let (first, specs) = (self.nodes.len(), self.nodes[self.node].outputs.clone());
        // A value that is two of the inputs needs a gradient for each.
        let mut inputs = self.inputs();
        for input in &mut inputs {
            let spec = self.spec(*input).clone();
            *input = self.add_one("_reshape", Reshape, &[*input], spec);
        }
        let outputs = expand(self.graph, &inputs, &specs)?;
        let seeds: Vec<_> =
            outputs.iter().zip(&self.output_gradients).filter_map(|(&output, &grad)| Some((output, grad?))).collect();
        let wanted: Vec<_> = (0..inputs.len()).filter(|&input| self.wants(input)).collect();
        let values: Values = wanted.iter().map(|&input| inputs[input]).collect();
        let gradients = differentiate_by(|op, backward| op.gradient(backward), self.graph, first, &seeds, &values)?;
        for (input, gradient) in wanted.into_iter().zip(gradients) {
            self.input_gradients[input] = gradient;
        }
        // What the node already gave need not be computed again, and must not be if it was random.
        let given: FxHashMap<_, _> = outputs.iter().enumerate().rev().map(|(index, &output)| (output, index)).collect();
        for input in self.graph.nodes[first..].iter_mut().flat_map(|node| &mut node.inputs) {
            if let Some(&index) = given.get(input) {
                *input = Value { node: self.node, index };
            }
        }
        Ok(())
    }
}

impl Deref for Backward<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        self.graph
    }
}

impl DerefMut for Backward<'_> {
    fn deref_mut(&mut self) -> &mut Graph {
        self.graph
    }
}
