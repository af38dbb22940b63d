//! Whether the parts of a sparse tensor fit together.

use super::{Format, SparseTensor, cell_shape};
use crate::{Result, ensure};

impl SparseTensor {
    /// Fails unless every index is in range. It need not ascend, and this returns whether it does, without repeats.
    pub fn check(&self) -> Result<bool> {
        let examine = || self.check_sizes().and_then(|()| self.check_indices());
        self.order.get_or_init(|| examine().map_err(|error| error.within(self.describe()))).clone()
    }

    /// The check that users ask for: of the sizes, and if it is `full`, of the indices and their order too.
    pub fn check_format(&self, full: bool) -> Result<()> {
        self.check_sizes().map_err(|error| error.within(self.describe()))?;
        ensure!(!full || self.check()?, "{}: its indices must ascend, without repeats", self.describe());
        Ok(())
    }

    fn describe(&self) -> String {
        format!("invalid {} array of shape {}", self.format, self.spec.shape)
    }

    fn check_sizes(&self) -> Result<()> {
        let (count, values) = (self.indices().len(), self.values().shape);
        ensure!(self.index_arrays.iter().all(|part| part.spec.shape.len() == 1), "its indices must be vectors");
        let expected = cell_shape(self.format, &self.spec.shape, count);
        let fits = *values == expected || (count == 0 && values.size() == 0);
        ensure!(fits, "{count} indices need values of shape {expected}, not {values}");
        let (starts, rows) = (self.starts().len(), self.spec.shape[0]);
        ensure!(self.format != Format::Csr || starts == rows + 1, "indptr has {starts} items for {rows} rows");
        Ok(())
    }

    fn check_indices(&self) -> Result<bool> {
        let (indices, shape) = (self.indices(), &self.spec.shape);
        let bound = shape[usize::from(self.format == Format::Csr)];
        let outside = indices.iter().find(|&&index| index as usize >= bound);
        ensure!(outside.is_none(), "the index {} is outside 0..{bound}", outside.unwrap_or(&0));
        let ascends = |indices: &[i64]| indices.is_sorted_by(|a, b| a < b);
        if self.format == Format::RowSparse {
            return Ok(ascends(indices));
        }
        let (starts, count) = (self.starts(), indices.len() as i64);
        let is_partition = starts[0] == 0 && starts[shape[0]] == count && starts.is_sorted();
        ensure!(is_partition, "indptr must rise from 0 to {count}, the number of values");
        Ok((0..shape[0]).all(|row| ascends(&indices[self.row(row)])))
    }
}
