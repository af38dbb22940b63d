//! Elementwise operators and optimizers: the dense kernel runs on the cells that matter, packed together.

use mxide_tensor::Format::{self, RowSparse};
use mxide_tensor::SparseTensor;
use mxide_tensor::sparse::{cell_shape, union_of};

use super::union::Union;
use crate::prelude::*;
use crate::{Operand, Outcome, SparseCall, run};

/// The format of the inputs, if they are sparse and agree in format and shape.
pub fn common_format(inputs: &[Stored]) -> Option<Format> {
    let &(format, first) = inputs.first()?;
    let are_alike = inputs.iter().all(|&(own, spec)| own == format && spec.shape == first.shape);
    (are_alike && format.is_sparse()).then_some(format)
}

/// The kernel of an expression that keeps its inputs' common format, where it turns zeros into zero.
pub fn if_zero_stays(program: &Program, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
    let kernel = match common_format(inputs) {
        Some(format) => on_cells(format, Cells::InAny),
        None if inputs.is_empty() => zeros(RowSparse),
        None => return Ok(None),
    };
    Ok(keeps_zeros(program)?.then_some(kernel))
}

/// The kernel of an operator that computes only the cells that one input stores, whatever it would make of zeros.
pub fn on_stored_cells(inputs: &[Stored], input: usize) -> Option<SparseKernel> {
    let format = inputs[input].0;
    format.is_sparse().then(|| on_cells(format, Cells::Of(input)))
}

/// Whether the expression gives zero where all its inputs are zero.
pub fn keeps_zeros(program: &Program) -> Result<bool> {
    if program.result_count() != 1 {
        return Ok(false);
    }
    let shape = Shape::default();
    let mut result = [0f64];
    let zeros = vec![Tensor::of(&shape, &[0f64]); program.input_count()];
    program.evaluate(&zeros, &mut [TensorMut::of(&shape, &mut result)])?;
    Ok(result == [0.0])
}

/// Copies the first input to a format.
pub fn copy(format: Format) -> SparseKernel {
    SparseKernel::new(format, |call| match call.inputs[0] {
        Operand::Dense(dense) => OwnedTensor::converted(dense, call.outputs[0].dtype).map(Outcome::Dense),
        Operand::Sparse(sparse) => sparse.converted(call.outputs[0].dtype).map(Outcome::Sparse),
    })
}

/// Any array can take empty rows at no cost. Without inputs, only an array that is given for the output is sparse.
pub fn zeros(format: Format) -> SparseKernel {
    SparseKernel::new(format, |call| SparseTensor::zeros(RowSparse, call.outputs[0].clone()).map(Outcome::Sparse))
}

/// The cells that a result stores.
#[derive(Clone, Copy)]
pub enum Cells {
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

/// Runs the operator's dense kernel on those cells.
pub fn on_cells(format: Format, cells: Cells) -> SparseKernel {
    SparseKernel::new(format, move |call| {
        let output = &call.outputs[0];
        if let Some(first) = with_shared_indices(call.inputs) {
            let mut values = OwnedTensor::new(Spec::new(first.values().shape, output.dtype))?;
            let inputs: Vec<_> = call.inputs.iter().copied().map(Operand::values).collect();
            run(call.op, call.context, &inputs, &mut [values.view_mut()])?;
            return first.with_values(values).map(Outcome::Sparse);
        }
        if let (Cells::InAny, [Operand::Sparse(a), Operand::Sparse(b)]) = (cells, call.inputs)
            && (a.format(), a.spec()) == (b.format(), b.spec())
            && a.check()?
            && b.check()?
        {
            let Union { index_arrays, values } = Union::of([a, b])?;
            let values = compute(call, &values, format, values[0].spec.shape[0])?.remove(0);
            return SparseTensor::new(format, output.clone(), values, index_arrays).map(Outcome::Sparse);
        }
        let cells = cells.list(call.inputs)?;
        let packed = call.inputs.iter().map(|input| input.at(format, &output.shape, &cells));
        let values = compute(call, &packed.collect::<Result<Vec<_>>>()?, format, cells.len())?.remove(0);
        SparseTensor::from_cells(format, output.clone(), &cells, values).map(Outcome::Sparse)
    })
}

/// Adds row-sparse arrays. Each term touches only its own rows, so the cost is linear in their number.
pub fn sum_of_rows(call: &SparseCall) -> Result<Outcome> {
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
pub fn on_rows_of(chooser: usize, format: Format, base: usize) -> SparseKernel {
    SparseKernel::with_many(vec![format], move |call| {
        let rows = Cells::Of(chooser).list(call.inputs)?;
        let packed: Vec<_> = call.inputs.iter().map(|input| input.rows(&rows)).collect::<Result<_>>()?;
        let bases = [base].into_iter().chain(call.op.mutated().iter().copied());
        let results = compute(call, &packed, RowSparse, rows.len())?.into_iter().zip(bases);
        results.map(|(values, base)| Ok(Outcome::Patched { base, rows: fallible::to_vec(&rows)?, values })).collect()
    })
}
