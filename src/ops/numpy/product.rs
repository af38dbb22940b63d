//! Products of arrays. Each operator only says which axes run together.

use mxide_graph::prelude::*;

use crate::contraction::Contraction;
use crate::einsum;
use crate::promotion::{Typing, promoted};
use crate::recipe::{Composed, Recipe};

/// NumPy's limit. Choosing an order takes time that grows with a power of the number.
const MOST_FACTORS: i32 = 32;

params! {
    struct SummedAxes {
        /// The axes of a to sum over.
        a_axes_summed: Dims,
        /// The axes of b that run with them.
        b_axes_summed: Dims,
    }
}

params! {
    struct SummedCount {
        /// How many of the last axes of a run with the first of b.
        axes: i32,
    }
}

params! {
    struct Einsum {
        /// The number of inputs.
        num_args: i32,
        /// A letter for each axis of each input, and then optionally of the output: ij,jk->ik.
        subscripts: String = String::new(),
        /// Whether to choose the order of the products, which is always done.
        #[ignored = "the order of the products is always chosen"]
        optimize: i32 = 0,
    }
}

enum Product {
    Dot,
    MatMul,
    Axes(SummedAxes),
    Count(SummedCount),
    Einsum(Einsum),
}

/// Sums over pairs of axes. The result has the other axes of `a`, and then those of `b`.
fn over_pairs(a: &Shape, b: &Shape, a_axes: &[usize], b_axes: &[usize]) -> Contraction {
    let label = |axis| b_axes.iter().position(|&summed| summed == axis).map_or(a.len() + axis, |pair| a_axes[pair]);
    let inputs = vec![Vec::from_iter(0..a.len()), (0..b.len()).map(label).collect()];
    let output = inputs.concat().into_iter().filter(|label| !a_axes.contains(label)).collect();
    Contraction { inputs, output, strict: a_axes.to_vec() }
}

fn matrix_product(a: &Shape, b: &Shape) -> Result<Contraction> {
    ensure!(!a.is_empty() && !b.is_empty(), "shapes {a} and {b} must both have at least one dimension");
    let [rows, depth, columns, batch] = [0, 1, 2, 3];
    let with_batch = |rank: usize, last: &[usize]| {
        Vec::from_iter((batch..batch + rank.saturating_sub(2)).rev().chain(last.iter().copied()))
    };
    let (rows, columns) = (&[rows][..usize::from(a.len() > 1)], &[columns][..usize::from(b.len() > 1)]);
    let inputs =
        vec![with_batch(a.len(), &[rows, &[depth]].concat()), with_batch(b.len(), &[&[depth], columns].concat())];
    Ok(Contraction { inputs, output: with_batch(a.len().max(b.len()), &[rows, columns].concat()), strict: vec![depth] })
}

impl Product {
    fn contraction(&self, shapes: &[Shape]) -> Result<Contraction> {
        let (a, b) = (&shapes[0], &shapes[shapes.len() - 1]);
        match self {
            Self::Einsum(params) => einsum::parse(&params.subscripts, shapes),
            Self::MatMul => matrix_product(a, b),
            _ if a.is_empty() || b.is_empty() => Ok(over_pairs(a, b, &[], &[])),
            Self::Dot => Ok(over_pairs(a, b, &[a.len() - 1], &[b.len().saturating_sub(2)])),
            Self::Axes(SummedAxes { a_axes_summed: left, b_axes_summed: right }) => {
                ensure!(left.len() == right.len(), "the axes {left} and {right} must be equally many");
                Ok(over_pairs(a, b, &left.axes(a)?, &right.axes(b)?))
            }
            Self::Count(SummedCount { axes }) => {
                let count = usize::try_from(*axes).ok().filter(|&count| count <= a.len().min(b.len()));
                let count = count.ok_or_else(|| error!("shapes {a} and {b} do not both have {axes} axes"))?;
                Ok(over_pairs(a, b, &Vec::from_iter(a.len() - count..a.len()), &Vec::from_iter(0..count)))
            }
        }
    }
}

impl Recipe for Product {
    fn check(&self) -> Result<()> {
        if let Self::Einsum(Einsum { num_args, .. }) = self {
            ensure!((1..=MOST_FACTORS).contains(num_args), "it takes 1 to {MOST_FACTORS} inputs, not {num_args}");
        }
        Ok(())
    }

    fn inputs(&self, declared: Names) -> Names {
        if let Self::Einsum(params) = self { Names::numbered("arg", params.num_args as usize) } else { declared }
    }

    fn outputs(&self) -> Names {
        Names::of(&[if matches!(self, Self::MatMul) { "out" } else { "output" }])
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let inputs: Option<Vec<_>> = (0..shapes.input_count()).map(|input| shapes.partial_input(input)).collect();
        inputs.map_or(Ok(()), |inputs| self.contraction(&inputs)?.shapes(&inputs, shapes))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        Typing::Promoted.apply(dtypes)
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let shapes: Vec<_> = inputs.iter().map(|&input| graph.shape(input)).collect();
        let common = inputs.iter().map(|&input| graph.dtype(input)).fold(DType::Bool, promoted);
        let factors: Values = inputs.iter().map(|&input| graph.cast(input, common.as_number())).collect();
        Ok(self.contraction(&shapes)?.build(graph, &factors)?.alone())
    }
}

pub fn operators() -> Vec<OpDef> {
    let (factors, over_axes) = (&["a", "b"], "Sums products over pairs of axes.");
    vec![
        OpDef::new("_np_dot", "Sums products over the last axis of a and the second last of b.", factors, |()| {
            Composed(Product::Dot)
        }),
        OpDef::new("_npi_matmul", "Multiplies the matrices in the last two axes.", factors, |()| {
            Composed(Product::MatMul)
        }),
        OpDef::new("_npi_tensordot", over_axes, factors, |axes| Composed(Product::Axes(axes))),
        OpDef::new("_npi_tensordot_int_axes", over_axes, factors, |count| Composed(Product::Count(count))),
        OpDef::new("_npi_einsum", "Sums products in Einstein's notation.", &["data[]"], |params| {
            Composed(Product::Einsum(params))
        }),
    ]
}
