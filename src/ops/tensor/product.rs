//! Products of vectors and matrices.

use mxide_graph::builtin::MatMul;
use mxide_graph::params::UNLISTED;
use mxide_graph::prelude::*;
use mxide_graph::sparse;
use mxide_tensor::Format::{Csr, Dense, RowSparse};

use crate::rules::{self, Storage, at_least_1d, joined};
use crate::sums::sum_of_terms;

params! {
    struct Factors {
        /// Transpose lhs first.
        transpose_a: bool = false,
        /// Transpose rhs first.
        transpose_b: bool = false,
        /// The result's storage.
        forward_stype: Option<Storage> = None,
    }
}

impl Factors {
    fn matmul(&self) -> MatMul {
        MatMul { transpose_a: self.transpose_a, transpose_b: self.transpose_b, allows_tf32: false }
    }
}

/// The length of the axis that a product sums over, which is the first or the last, and the other dimensions.
fn split_factor(shape: &Shape, is_first: bool) -> Result<(usize, &[usize])> {
    let split = if is_first { shape.split_first() } else { shape.split_last() };
    split.map(|(&depth, rest)| (depth, rest)).ok_or_else(|| error!("a factor must have at least one dimension"))
}

fn check_depths(a: &Shape, b: &Shape, (columns, rows): (usize, usize)) -> Result<()> {
    let agree = columns == rows || columns.max(rows) == UNKNOWN;
    ensure!(agree, "shapes {a} and {b} cannot be multiplied: {columns} columns meet {rows} rows");
    Ok(())
}

struct Dot(Factors);

impl Dot {
    /// The factors as they are stored, and the product, as matrices.
    fn matrices(&self, a: &Shape, b: &Shape) -> Result<[Shape; 3]> {
        let Factors { transpose_a, transpose_b, .. } = self.0;
        let ((depth, rows), (_, columns)) = (split_factor(a, transpose_a)?, split_factor(b, !transpose_b)?);
        let (rows, columns) = (rules::product(rows), rules::product(columns));
        let a = if transpose_a { [depth, rows] } else { [rows, depth] };
        let b = if transpose_b { [columns, depth] } else { [depth, columns] };
        Ok([a, b, [rows, columns]].map(Shape::from))
    }
}

impl Signature for Dot {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (Some(a), Some(b)) = (shapes.partial_input(0), shapes.partial_input(1)) else { return Ok(()) };
        let (left, right) = (split_factor(&a, self.0.transpose_a)?, split_factor(&b, !self.0.transpose_b)?);
        check_depths(&a, &b, (left.0, right.0))?;
        shapes.set_output(0, at_least_1d(joined(&[left.1, right.1])))
    }
}

impl Operator for Dot {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits { makes_sparse: self.0.forward_stype.is_some_and(Storage::is_sparse), ..Traits::default() }
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let [a, b, _] = self.matrices(&g.input_spec(0).shape, &g.input_spec(1).shape)?;
        g.by_expansion(|graph, inputs, outputs| {
            let (a, b) = (graph.reshape(inputs[0], a)?, graph.reshape(inputs[1], b)?);
            let product = graph.matmul((a, self.0.transpose_a), (b, self.0.transpose_b))?;
            Ok(Values::from_slice(&[graph.conform(product, &outputs[0])?]))
        })
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        let Factors { transpose_a, transpose_b, forward_stype } = self.0;
        let usual = match (inputs[0].0, inputs[1].0) {
            (Csr, Dense | RowSparse) if transpose_a && !transpose_b => RowSparse,
            (Dense, Csr) if !transpose_a && inputs[0].1.shape.len() == 2 => Csr,
            _ => Dense,
        };
        let format = forward_stype.map_or(usual, Storage::format);
        Ok(sparse::product(format, &self.0.matmul(), inputs).or_else(|| Some(SparseKernel::through_dense(format))))
    }
}

impl Kernel for Dot {
    fn operands(&self) -> Operands {
        Operands::Numbers
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        if outputs[0].shape.size() == 1 && outputs[0].dtype.is_float() {
            let sum = with_float!(inputs[0].dtype, T => {
                sum_of_terms::<T>(inputs[0].data(), inputs[1].data(), |a, b| a * b)
            });
            outputs[0].store(&[sum]);
            return Ok(());
        }
        let [a, b, product] = self.matrices(inputs[0].shape, inputs[1].shape)?;
        let output = TensorMut { shape: &product, ..outputs[0].reborrow() };
        self.0.matmul().cpu(context, &[inputs[0].reshaped(&a), inputs[1].reshaped(&b)], &mut [output])
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let [a, b, _] = self.matrices(&inputs[0].shape, &inputs[1].shape)?;
        self.0.matmul().gpu(gpu, context, &[inputs[0].reshaped(a), inputs[1].reshaped(b)], outputs)
    }
}

struct BatchDot(Factors);

impl Signature for BatchDot {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (Some(a), Some(b)) = (shapes.partial_input(0), shapes.partial_input(1)) else { return Ok(()) };
        ensure!(a.len() >= 3 && a.len() == b.len(), "shapes {a} and {b} must have one rank, of at least 3");
        let at = a.len() - 2;
        // MXNet's tests require that nothing is said while the depth is unknown.
        if (a[at + 1] == UNKNOWN && !self.0.transpose_a) || (b[at] == UNKNOWN && !self.0.transpose_b) {
            return Ok(());
        }
        let batch = Shape::of(&a[..at]).merge(&Shape::of(&b[..at]));
        let batch = batch.ok_or_else(|| error!("shapes {a} and {b} differ in their batch dimensions"))?;
        let (rows, columns) = (usize::from(self.0.transpose_a), usize::from(!self.0.transpose_b));
        check_depths(&a, &b, (a[at + 1 - rows], b[at + 1 - columns]))?;
        shapes.set_output(0, joined(&[&batch, &[a[at + rows], b[at + columns]]]))
    }
}

impl Operator for BatchDot {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for BatchDot {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        Ok(graph.matmul((inputs[0], self.0.transpose_a), (inputs[1], self.0.transpose_b))?.alone())
    }
}

operator! {
    /// The Kronecker products of the matching columns of matrices.
    "khatri_rao" ("args[]") => struct KhatriRao {
        /// The number of inputs.
        num_args: u32 => UNLISTED,
    }
}

impl Signature for KhatriRao {
    fn check(&self) -> Result<()> {
        ensure!(self.num_args > 0, "it needs at least one input");
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("arg", self.num_args as usize)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let mut output = [1, UNKNOWN];
        for input in 0..shapes.input_count() {
            shapes.set_input(input, [UNKNOWN, output[1]])?;
            let matrix = shapes.partial_input(input).unwrap_or(Shape::unknown(2));
            output = [rules::product(&[output[0], matrix[0]]), matrix[1]];
        }
        shapes.set_output(0, output)
    }
}

impl Operator for KhatriRao {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for KhatriRao {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let product = inputs[1..].iter().try_fold(inputs[0], |product, &factor| {
            let (rows, columns) = (graph.shape(product)[0], outputs[0].shape[1]);
            let product = graph.reshape(product, [rows, 1, columns])?;
            let product = graph.expression([product, factor], |[a, b]| a * b)?;
            graph.reshape(product, [rows.saturating_mul(graph.shape(factor)[0]), columns])
        })?;
        Ok(product.alone())
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![
        OpDef::new(
            "dot _sparse_dot",
            "Sums products over the last axis of lhs and the first of rhs.",
            &["lhs", "rhs"],
            Dot,
        ),
        OpDef::new(
            "batch_dot _npx_batch_dot",
            "Multiplies the matrices in the last two axes.",
            &["lhs", "rhs"],
            BatchDot,
        ),
        KhatriRao::def(),
    ]
}
