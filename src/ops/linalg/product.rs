//! Matrix products.

use mxide_graph::builtin::MatMul;
use mxide_graph::prelude::*;

use crate::batch::{Defined, Definition, joined, scaled, split};

params! {
    struct Gemm {
        /// Use the transpose of A.
        transpose_a: bool = false,
        /// Use the transpose of B.
        transpose_b: bool = false,
        /// A factor on the product.
        alpha: f64 = 1.0,
        /// A factor on C.
        beta: f64 = 1.0,
        /// The axis of the matrices' rows. That of their columns is the last.
        axis: i32 = -2,
    }
}

params! {
    struct Gemm2 {
        /// Use the transpose of A.
        transpose_a: bool = false,
        /// Use the transpose of B.
        transpose_b: bool = false,
        /// A factor on the product.
        alpha: f64 = 1.0,
        /// The axis of the matrices' rows. That of their columns is the last.
        axis: i32 = -2,
    }
}

impl Gemm {
    /// The order that brings the rows next to the columns, and the one that undoes it.
    fn orders(&self, a: &Shape) -> Result<[Vec<usize>; 2]> {
        let (axis, last) = (a.axis(self.axis)?, a.len() - 1);
        ensure!(axis < last, "axis {} of shape {a} holds the columns, so it cannot hold the rows", self.axis);
        let [mut there, mut back] = [(); 2].map(|()| (0..a.len()).collect::<Vec<_>>());
        there[axis..last].rotate_left(1);
        back[axis..last].rotate_right(1);
        Ok([there, back])
    }

    /// For factors whose rows are next to their columns.
    fn product_shape(&self, a: &Shape, b: &Shape) -> Result<Shape> {
        let Self { transpose_a, transpose_b, .. } = *self;
        if a.is_known() && b.is_known() {
            return MatMul { transpose_a, transpose_b, allows_tf32: true }.shape(a, b);
        }
        let last = a.len() - 1;
        Ok(joined(split(a)?.0, &[a[last - usize::from(!transpose_a)], b[last - usize::from(transpose_b)]]))
    }
}

impl Definition for Gemm {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if let (Some(a), Some(b)) = (shapes.partial_input(0), shapes.partial_input(1)) {
            ensure!(a.len() == b.len(), "shapes {a} and {b} differ in their number of dimensions");
            let [there, back] = self.orders(&a)?;
            shapes.set_output(0, self.product_shape(&a.permuted(&there), &b.permuted(&there))?.permuted(&back))?;
        }
        shapes.same(2..shapes.input_count(), [0])
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value], output: &Spec) -> Result<Value> {
        let [there, back] = self.orders(&output.shape)?;
        let [a, b] = [inputs[0], inputs[1]].map(|input| graph.permute(input, &there));
        let product = graph.matmul_allowing_tf32((a, self.transpose_a), (b, self.transpose_b))?;
        let product = graph.permute(product, &back);
        // As in BLAS, a C without weight may hold anything.
        if self.beta == 0.0 {
            return scaled(graph, product, self.alpha);
        }
        graph.expression([product, inputs[2]], |[product, c]| product * self.alpha + c * self.beta)
    }
}

params! {
    struct Syrk {
        /// Put the transpose first.
        transpose: bool = false,
        /// A factor on the product.
        alpha: f64 = 1.0,
    }
}

impl Definition for Syrk {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(a) = shapes.partial_input(0) else { return Ok(()) };
        let (batch, rows, columns) = split(&a)?;
        shapes.set_output(0, joined(batch, &[if self.transpose { columns } else { rows }; 2]))
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value], _: &Spec) -> Result<Value> {
        let product = graph.matmul((inputs[0], self.transpose), (inputs[0], !self.transpose))?;
        scaled(graph, product, self.alpha)
    }
}

pub fn operators() -> Vec<OpDef> {
    let gemm2 = |Gemm2 { transpose_a, transpose_b, alpha, axis }| {
        Defined(Gemm { transpose_a, transpose_b, alpha, beta: 0.0, axis })
    };
    vec![
        OpDef::new("_linalg_gemm linalg_gemm", "alpha * A B + beta * C.", &["A", "B", "C"], Defined::<Gemm>),
        OpDef::new("_linalg_gemm2 linalg_gemm2", "alpha * A B.", &["A", "B"], gemm2),
        OpDef::new("_linalg_syrk linalg_syrk", "alpha times A times its transpose.", &["A"], Defined::<Syrk>),
    ]
}
