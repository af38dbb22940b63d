//! The vocabulary that gradients and composite operators are written in.

use std::sync::LazyLock;

use mxide_kernels::expression::{Expr, Program};
use mxide_kernels::strided::Window;
use mxide_tensor::{DType, Result, Shape, Spec, ensure};

use super::builtin::{Expression, Gather, MatMul, Permute, Reshape, Scatter, SumTo};
use super::{Graph, Value, Values};
use crate::{Op, Operator};

impl Graph {
    /// Adds an operator whose rules give its outputs.
    pub fn apply(&mut self, op: &Op, inputs: &[Value]) -> Result<Values> {
        let specs = op.infer_outputs(inputs.iter().map(|&input| self.spec(input)), |_| None, true);
        self.add_expanded(op, inputs, &specs.map_err(|error| op.blame(error, ""))?)
    }

    /// Adds a registered operator, which may be another family's, and returns its first output.
    pub fn call(&mut self, name: &str, params: &[(&str, &dyn ToString)], inputs: &[Value]) -> Result<Value> {
        Ok(self.apply(&Op::named(name, params)?, inputs)?[0])
    }

    /// Adds an internal operator with one output.
    pub fn add_one(&mut self, name: &'static str, operator: impl Operator, inputs: &[Value], output: Spec) -> Value {
        self.add(Op::internal(name, operator), inputs, [output])[0]
    }

    /// An elementwise expression of broadcast inputs, with the first one's type.
    pub fn expression<const N: usize>(
        &mut self,
        inputs: [Value; N],
        expression: impl FnOnce([Expr; N]) -> Expr,
    ) -> Result<Value> {
        let shape =
            inputs.iter().try_fold(Shape::default(), |shape, &input| shape.broadcast(&self.spec(input).shape))?;
        Ok(self.program(Program::new(expression), &inputs, Spec::new(shape, self.dtype(inputs[0]))))
    }

    /// A program with one result, of any spec that the inputs broadcast to.
    pub fn program(&mut self, program: Program, inputs: &[Value], output: Spec) -> Value {
        let (program, kept) = program.without_unread_inputs();
        let inputs: Values = kept.iter().map(|&index| inputs[index]).collect();
        if inputs.len() == 1 && program.steps().len() == 1 && *self.spec(inputs[0]) == output {
            return inputs[0];
        }
        self.add_one("_elementwise", Expression(program), &inputs, output)
    }

    /// Of two values of one spec. Every such node has the same operator, and so finds the plans that were made for that.
    pub fn sum(&mut self, a: Value, b: Value, output: Spec) -> Value {
        static SUM: LazyLock<Op> =
            LazyLock::new(|| Op::internal("_elementwise", Expression(Program::new(|[a, b]| a + b))));
        self.add(SUM.clone(), &[a, b], [output])[0]
    }

    pub fn constant(&mut self, value: f64, spec: Spec) -> Value {
        self.program(Program::new(|[]| value.into()), &[], spec)
    }

    pub fn cast(&mut self, value: Value, dtype: DType) -> Value {
        self.broadcast(value, Spec::new(self.shape(value), dtype))
    }

    /// Repeats a value along the axes where it has length 1, or that it lacks, and converts it.
    pub fn broadcast(&mut self, value: Value, to: Spec) -> Value {
        if *self.spec(value) == to { value } else { self.program(Program::new(|[x]| x), &[value], to) }
    }

    /// Sums over the axes that broadcasting from `shape` would have repeated.
    pub fn sum_to(&mut self, value: Value, shape: impl Into<Shape>) -> Result<Value> {
        let (from, to) = (self.shape(value), shape.into());
        if from.size() == to.size() {
            return self.reshape(value, to);
        }
        ensure!(to.broadcast(&from)? == from, "shape {from} cannot be summed to {to}");
        Ok(self.add_one("_sum_to", SumTo, &[value], Spec::new(to, self.dtype(value))))
    }

    pub fn reshape(&mut self, value: Value, shape: impl Into<Shape>) -> Result<Value> {
        let (from, to) = (self.shape(value), shape.into());
        ensure!(from.size() == to.size(), "shape {from} cannot be reshaped to {to}");
        Ok(if from == to {
            value
        } else {
            self.add_one("_reshape", Reshape, &[value], Spec::new(to, self.dtype(value)))
        })
    }

    /// Axis `i` of the result is axis `order[i]` of the value.
    pub fn permute(&mut self, value: Value, order: &[usize]) -> Value {
        let node = &self.nodes[value.node];
        let (value, order): (_, Vec<_>) = match node.op.as_ref().and_then(Op::downcast::<Permute>) {
            Some(earlier) => (node.inputs[0], order.iter().map(|&axis| earlier.order[axis]).collect()),
            None => (value, order.to_vec()),
        };
        if order.is_sorted() {
            return value;
        }
        let shape = self.shape(value);
        let output = Spec::new(shape.permuted(&order), self.dtype(value));
        self.add_one("_permute", Permute::new(order, &shape), &[value], output)
    }

    /// The elements in a window, which may not hold one twice.
    pub fn gather(&mut self, value: Value, window: Window) -> Value {
        let output = Spec::new(window.shape(), self.dtype(value));
        self.add_one("_gather", Gather(window), &[value], output)
    }

    /// `len` positions of one axis, from `start` on.
    pub fn slice(&mut self, value: Value, axis: usize, start: usize, len: usize) -> Value {
        self.gather(value, Window::whole(&self.shape(value)).slice(axis, start, len, 1))
    }

    /// Zeros of a shape, with a value's elements in a window of it.
    pub fn scatter(&mut self, value: Value, window: Window, shape: impl Into<Shape>) -> Value {
        self.add_one("_scatter", Scatter { window, adds: false }, &[value], Spec::new(shape, self.dtype(value)))
    }

    /// The products of the matrices in the last two axes, each transposed first if its flag says so.
    pub fn matmul(&mut self, (a, transpose_a): (Value, bool), (b, transpose_b): (Value, bool)) -> Result<Value> {
        self.add_matmul(MatMul { transpose_a, transpose_b, allows_tf32: false }, a, b)
    }

    /// As [`matmul`](Self::matmul), for the operators that MXNet computes in TF32 on a GPU.
    pub fn matmul_allowing_tf32(
        &mut self,
        (a, transpose_a): (Value, bool),
        (b, transpose_b): (Value, bool),
    ) -> Result<Value> {
        self.add_matmul(MatMul { transpose_a, transpose_b, allows_tf32: true }, a, b)
    }

    fn add_matmul(&mut self, product: MatMul, a: Value, b: Value) -> Result<Value> {
        let shape = product.shape(&self.shape(a), &self.shape(b))?;
        Ok(self.add_one("_matmul", product, &[a, b], Spec::new(shape, self.dtype(a))))
    }
}
