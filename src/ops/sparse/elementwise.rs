//! Elementwise operators and optimizers: the dense kernel runs on the cells that matter, packed together.

use mxide_graph::prelude::*;
use mxide_graph::{Operand, Outcome, SparseCall, SparseKernel, Stored, run};
use mxide_tensor::Format::{self, Csr, Dense, RowSparse};
use mxide_tensor::SparseTensor;
use mxide_tensor::sparse::{cell_shape, put_cells, union_of};

use crate::settings::setting;

/// These keep their inputs' common format, where they turn zeros into zero.
const SPARSE_IF_ZERO_STAYS: &str = "_formula abs arcsin arcsinh arctan arctanh cbrt ceil clip degrees expm1 fix floor
    log1p negative radians relu rint round sign sin sinh sqrt square tan tanh trunc _plus_scalar _minus_scalar
    _equal_scalar _not_equal_scalar _greater_scalar _greater_equal_scalar _lesser_scalar _lesser_equal_scalar
    elemwise_add elemwise_sub _grad_add _hypot _maximum _minimum";

/// The optimizers whose result is as sparse as the weight.
const SPARSE_UPDATES: [&str; 6] = [
    "sgd_update",
    "sgd_mom_update",
    "adam_update",
    "ftrl_update",
    "_sparse_adagrad_update",
    "_contrib_group_adagrad_update",
];

pub fn kernel(op: &Op, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
    let formats: Vec<_> = inputs.iter().map(|input| input.0).collect();
    let common = inputs
        .first()
        .filter(|first| inputs.iter().all(|input| (input.0, &input.1.shape) == (first.0, &first.1.shape)));
    let common = common.map(|first| first.0).filter(|format| format.is_sparse());
    let is_listed = || SPARSE_IF_ZERO_STAYS.split_ascii_whitespace().any(|name| name == op.name());
    Ok(match (op.name(), &formats[..]) {
        ("_copy" | "_copyto" | "_CrossDeviceCopy" | "BlockGrad" | "make_loss", &[format]) => Some(copy(format)),
        ("_identity_with_attr_like_rhs", &[_, format]) => Some(copy(format)),
        ("zeros_like", &[format]) if format.is_sparse() => Some(zeros(format)),
        ("_zeros" | "_zeros_without_dtype", []) => Some(zeros(RowSparse)),
        ("_formula", []) if keeps_zeros(op)? => Some(zeros(RowSparse)),
        (
            "_mul_scalar"
            | "_div_scalar"
            | "_scatter_plus_scalar"
            | "_scatter_minus_scalar"
            | "_contrib_round_ste"
            | "_contrib_sign_ste"
            | "_contrib_gradientmultiplier",
            &[format @ (Csr | RowSparse)],
        )
        | ("_scatter_elemwise_div", &[format @ RowSparse, _])
        | ("elemwise_mul", &[format @ (Csr | RowSparse), Dense]) => Some(on_cells(format, Cells::Of(0))),
        ("elemwise_mul", &[Dense, format @ (Csr | RowSparse)]) => Some(on_cells(format, Cells::Of(1))),
        ("elemwise_mul", _) => common.map(|format| on_cells(format, Cells::InAll)),
        ("broadcast_mul" | "broadcast_div", [Csr, Dense]) => {
            Some(match inputs[0].1.shape.broadcast(&inputs[1].1.shape)? {
                shape if shape == inputs[0].1.shape => on_cells(Csr, Cells::Of(0)),
                _ => SparseKernel::through_dense(Dense),
            })
        }
        ("elemwise_add" | "elemwise_sub", [Dense, RowSparse]) => Some(on_rows_of(1, Dense, 0)),
        ("elemwise_add", [RowSparse, Dense]) => Some(on_rows_of(0, Dense, 1)),
        ("add_n", _) => common.filter(|&format| format == RowSparse).map(|_| SparseKernel::new(RowSparse, sum)),
        ("_contrib_quadratic", [Csr]) if keeps_zeros(op)? => Some(on_cells(Csr, Cells::Of(0))),
        (name, [RowSparse]) if name.starts_with("_random_") && name.ends_with("_like") => {
            Some(SparseKernel::through_dense(RowSparse))
        }
        (name, [weight @ (Dense | RowSparse), gradient, states @ ..]) if name.ends_with("_update") => {
            let is_lazy = *gradient == RowSparse && !states.contains(&Csr) && skips_rows(op, *weight, states)?;
            let keeps_format = *gradient != Dense && SPARSE_UPDATES.contains(&name);
            let format = if keeps_format { *weight } else { Dense };
            Some(if is_lazy { on_rows_of(1, *weight, 0) } else { SparseKernel::through_dense(format) })
        }
        _ => match common {
            Some(format) if is_listed() && keeps_zeros(op)? => Some(on_cells(format, Cells::InAny)),
            _ => None,
        },
    })
}

/// Whether an optimizer leaves alone the rows that the gradient lacks.
fn skips_rows(op: &Op, weight: Format, states: &[Format]) -> Result<bool> {
    let are_alike = states.iter().all(|&state| state == weight);
    Ok(match op.name() {
        "sgd_update" | "sgd_mom_update" | "adam_update" => are_alike && setting(op, "lazy_update", true)?,
        "ftrl_update" => are_alike && weight == RowSparse,
        "_sparse_adagrad_update" => setting(op, "wd", 0f32)? == 0.0,
        name => name == "_contrib_group_adagrad_update",
    })
}

fn keeps_zeros(op: &Op) -> Result<bool> {
    let Some(program) = op.formula().filter(|program| program.result_count() == 1) else { return Ok(false) };
    let (shape, mut result) = (Shape::default(), [0f64]);
    let zeros = vec![Tensor::of(&shape, &[0f64]); program.input_count()];
    program.evaluate(&zeros, &mut [TensorMut::of(&shape, &mut result)])?;
    Ok(result == [0.0])
}

pub fn copy(format: Format) -> SparseKernel {
    SparseKernel::new(format, |call| match call.inputs[0] {
        Operand::Dense(dense) => OwnedTensor::converted(dense, call.outputs[0].dtype).map(Outcome::Dense),
        Operand::Sparse(sparse) => sparse.converted(call.outputs[0].dtype).map(Outcome::Sparse),
    })
}

/// Any array can take empty rows at no cost. Without inputs, only an array that is given for the output is sparse.
fn zeros(format: Format) -> SparseKernel {
    SparseKernel::new(format, |call| SparseTensor::zeros(RowSparse, call.outputs[0].clone()).map(Outcome::Sparse))
}

/// The cells that a result stores.
#[derive(Clone, Copy)]
enum Cells {
    Of(usize),
    InAny,
    InAll,
}

impl Cells {
    fn list(self, inputs: &[Operand]) -> Result<Vec<i64>> {
        match (self, inputs) {
            (Self::Of(input), _) => union_of(&inputs[input].sparse()?.cells()?, &[]),
            (_, [_]) => Self::Of(0).list(inputs),
            (Self::InAny, _) => {
                // By halves, no cell is merged more than a few times.
                let (first, second) = inputs.split_at(inputs.len() / 2);
                union_of(&self.list(first)?, &self.list(second)?)
            }
            (Self::InAll, _) => {
                let mut cells = Self::Of(0).list(inputs)?;
                for other in &inputs[1..] {
                    let find = other.sparse()?.finder()?;
                    cells.retain(|&cell| find(cell).is_some());
                }
                Ok(cells)
            }
        }
    }
}

/// Runs the dense kernel on packed inputs.
fn compute(call: &SparseCall, packed: &[OwnedTensor], format: Format, count: usize) -> Result<Vec<OwnedTensor>> {
    let result = |whole: &Spec| OwnedTensor::new(Spec::new(cell_shape(format, &whole.shape, count), whole.dtype));
    let mut results: Vec<_> = call.outputs.iter().map(result).collect::<Result<_>>()?;
    let inputs: Vec<_> = packed.iter().map(OwnedTensor::view).collect();
    run(call.op, call.context, &inputs, &mut results.iter_mut().map(OwnedTensor::view_mut).collect::<Vec<_>>())?;
    Ok(results)
}

/// The first input, if all are sparse and store the same cells.
fn with_shared_indices<'a>(inputs: &[Operand<'a>]) -> Option<&'a SparseTensor> {
    let Operand::Sparse(first) = inputs[0] else { return None };
    let is_alike = |other: &SparseTensor| other.starts() == first.starts() && other.indices() == first.indices();
    inputs[1..].iter().all(|other| other.sparse().is_ok_and(is_alike)).then_some(first)
}

/// The union of two ascending lists, and the place in it of each of their items.
fn merge([a, b]: [&[i64]; 2]) -> Result<(Vec<i64>, [Vec<usize>; 2])> {
    let mut union = fallible::with_capacity(a.len() + b.len())?;
    let mut places = [fallible::filled(0, a.len())?, fallible::filled(0, b.len())?];
    let (mut i, mut j) = (0, 0);
    while let (Some(&x), Some(&y)) = (a.get(i), b.get(j)) {
        (places[0][i], places[1][j]) = (union.len(), union.len());
        union.push(x.min(y));
        (i, j) = (i + usize::from(x <= y), j + usize::from(y <= x));
    }
    for (places, (list, done)) in places.iter_mut().zip([(a, i), (b, j)]) {
        places[done..].iter_mut().zip(union.len()..).for_each(|(place, at)| *place = at);
        union.extend(&list[done..]);
    }
    Ok((union, places))
}

fn on_cells(format: Format, cells: Cells) -> SparseKernel {
    SparseKernel::new(format, move |call| {
        let output = &call.outputs[0];
        if let Some(first) = with_shared_indices(call.inputs) {
            let mut values = OwnedTensor::new(Spec::new(first.values().shape, output.dtype))?;
            let inputs: Vec<_> = call.inputs.iter().copied().map(Operand::values).collect();
            run(call.op, call.context, &inputs, &mut [values.view_mut()])?;
            return first.with_values(values).map(Outcome::Sparse);
        }
        if let (Cells::InAny, [Operand::Sparse(a), Operand::Sparse(b)]) = (cells, call.inputs)
            && a.check()?
            && b.check()?
        {
            let (cells, places) = merge([&a.cells()?, &b.cells()?])?;
            let spread = |(input, places): (&Operand, Vec<usize>)| {
                let shape = cell_shape(format, &output.shape, cells.len());
                let mut packed = OwnedTensor::zeroed(Spec::new(shape, input.values().dtype))?;
                put_cells(input.values(), places.into_iter(), &mut packed.buffer);
                Ok(packed)
            };
            let packed = call.inputs.iter().zip(places).map(spread).collect::<Result<Vec<_>>>()?;
            let values = compute(call, &packed, format, cells.len())?.remove(0);
            return SparseTensor::from_cells(format, output.clone(), &cells, values).map(Outcome::Sparse);
        }
        let cells = cells.list(call.inputs)?;
        let packed = call.inputs.iter().map(|input| input.at(format, &output.shape, &cells));
        let values = compute(call, &packed.collect::<Result<Vec<_>>>()?, format, cells.len())?.remove(0);
        SparseTensor::from_cells(format, output.clone(), &cells, values).map(Outcome::Sparse)
    })
}

/// Each term touches only its own rows, so the cost does not grow with the square of their number.
fn sum(call: &SparseCall) -> Result<Outcome> {
    let (rows, output) = (Cells::InAny.list(call.inputs)?, &call.outputs[0]);
    let mut sums = OwnedTensor::zeroed(Spec::new(output.shape.with(0, rows.len()), output.dtype.as_number()))?;
    let width = output.shape.size_of(1..).max(1);
    for term in call.inputs {
        with_number!(sums.spec.dtype, T => {
            let (mut sums, values) = (sums.view_mut(), term.values().cast::<T>()?);
            for (row, values) in term.sparse()?.indices().iter().zip(values.chunks(width)) {
                let sum = &mut sums.data::<T>()[rows.partition_point(|earlier| earlier < row) * width..];
                sum.iter_mut().zip(values).for_each(|(sum, &x)| *sum += x);
            }
        });
    }
    SparseTensor::from_cells(RowSparse, Spec::new(&output.shape, sums.spec.dtype), &rows, sums).map(Outcome::Sparse)
}

/// The result is the input `base`, but for the rows that the input `chooser` stores. So it is with mutated inputs.
fn on_rows_of(chooser: usize, format: Format, base: usize) -> SparseKernel {
    SparseKernel::with_many(vec![format], move |call| {
        let rows = Cells::Of(chooser).list(call.inputs)?;
        let packed: Vec<_> = call.inputs.iter().map(|input| input.rows(&rows)).collect::<Result<_>>()?;
        let bases = [base].into_iter().chain(call.op.mutated().iter().copied());
        let results = compute(call, &packed, RowSparse, rows.len())?.into_iter().zip(bases);
        results.map(|(values, base)| Ok(Outcome::Patched { base, rows: fallible::to_vec(&rows)?, values })).collect()
    })
}
