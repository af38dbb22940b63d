//! Operators that tell what a csr matrix stores.

use mxide_graph::Outcome;
use mxide_graph::prelude::*;
use mxide_graph::sparse::checked_indices;
use mxide_tensor::Format::{Csr, Dense};
use mxide_tensor::sparse::index_tensor;

/// Fails unless the first `count` inputs are csr, and the others dense.
pub fn expect_matrices(inputs: &[Stored], count: usize) -> Result<()> {
    for (index, (format, _)) in inputs.iter().enumerate() {
        let expected = if index < count { Csr } else { Dense };
        ensure!(*format == expected, "input {index} must be {expected}, not {format}");
    }
    Ok(())
}

pub fn matrix_shape(shapes: &mut Shapes, input: usize) -> Result<Option<Shape>> {
    shapes.set_input(input, Shape::unknown(2))?;
    Ok(shapes.input(input))
}

operator! {
    /// The number of values that a csr matrix stores, zeros among them.
    "_contrib_getnnz" ("data") => struct CountStored {
        /// Count along this axis, rather than in all.
        axis: Option<i32> = None,
    }
}

impl Signature for CountStored {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(shape) = matrix_shape(shapes, 0)? else { return Ok(()) };
        shapes.set_output(0, [self.axis.map_or(Ok(1), |axis| shape.axis(axis).map(|axis| shape[1 - axis]))?])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, DType::I64)
    }
}

impl Operator for CountStored {
    fn compute(&self) -> Compute<'_> {
        Compute::Sparse
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        expect_matrices(inputs, 1)?;
        let axis = self.axis.map(|axis| inputs[0].1.shape.axis(axis)).transpose()?;
        Ok(Some(SparseKernel::new(Dense, move |call| {
            let (matrix, mut result) = (call.inputs[0].sparse()?, OwnedTensor::zeroed(call.outputs[0].clone())?);
            let mut counts = result.view_mut();
            let counts = counts.data::<i64>();
            match axis {
                None => counts[0] = matrix.indices().len() as i64,
                Some(0) => matrix.indices().iter().for_each(|&column| counts[column as usize] += 1),
                _ => counts.iter_mut().enumerate().for_each(|(row, count)| *count = matrix.row(row).len() as i64),
            }
            Ok(Outcome::Dense(result))
        })))
    }
}

operator! {
    /// The value that a csr matrix stores at each row in u and column in v, or -1 where it stores none.
    "_contrib_edge_id" ("data", "u", "v") => struct EdgeId {}
}

impl Signature for EdgeId {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_input(1, Shape::unknown(1))?;
        shapes.same([1, 2], [0])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.same([0], [0])
    }
}

impl Operator for EdgeId {
    fn compute(&self) -> Compute<'_> {
        Compute::Sparse
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        expect_matrices(inputs, 1)?;
        Ok(Some(SparseKernel::new(Dense, |call| {
            let (matrix, shape) = (call.inputs[0].sparse()?, call.inputs[0].shape());
            let (rows, columns) = (
                checked_indices(call.inputs[1].dense()?, shape[0])?,
                checked_indices(call.inputs[2].dense()?, shape[1])?,
            );
            let cells = rows.iter().zip(columns).map(|(row, column)| row * shape[1] as i64 + column).try_vec()?;
            let (find, mut found) = (matrix.finder()?, matrix.at(&cells)?);
            let absent = OwnedTensor::converted(index_tensor(&[-1])?.view(), found.spec.dtype)?;
            let values = found.buffer.chunks_mut(absent.buffer.len()).zip(cells);
            values
                .filter(|(_, cell)| find(*cell).is_none())
                .for_each(|(value, _)| value.copy_from_slice(&absent.buffer));
            Ok(Outcome::Dense(found))
        })))
    }
}

operator! {
    /// A float32 csr matrix with 1 wherever data stores a value.
    "_contrib_dgl_adjacency" ("data") => struct Adjacency {}
}

impl Signature for Adjacency {
    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.suggest_input(0, Some(DType::I64));
        dtypes.set_output(0, DType::F32)
    }
}

impl Operator for Adjacency {
    fn compute(&self) -> Compute<'_> {
        Compute::Sparse
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        expect_matrices(inputs, 1)?;
        Ok(Some(SparseKernel::new(Csr, |call| {
            let graph = call.inputs[0].sparse()?;
            let mut ones = OwnedTensor::new(Spec::new(graph.values().shape, DType::F32))?;
            ones.view_mut().data::<f32>().fill(1.0);
            graph.with_values(ones).map(Outcome::Sparse)
        })))
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![CountStored::def(), EdgeId::def(), Adjacency::def()]
}
