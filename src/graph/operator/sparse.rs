//! What a kernel on sparse arrays takes and gives. An operator without one works on dense copies.

use mxide_kernels::parallel;
use mxide_kernels::strided::Window;
use mxide_tensor::sparse::{cell_shape, fill_cells};
use mxide_tensor::{Format, OwnedTensor, Result, Shape, SparseTensor, Spec, Tensor, bail};

use super::{Context, Op};

/// An input. A sparse one has been checked.
#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Dense(Tensor<'a>),
    Sparse(&'a SparseTensor),
}

impl<'a> Operand<'a> {
    pub fn shape(self) -> &'a Shape {
        match self {
            Self::Dense(dense) => dense.shape,
            Self::Sparse(sparse) => &sparse.spec().shape,
        }
    }

    /// The elements that are stored.
    pub fn values(self) -> Tensor<'a> {
        match self {
            Self::Dense(dense) => dense,
            Self::Sparse(sparse) => sparse.values(),
        }
    }

    pub fn dense(self) -> Result<Tensor<'a>> {
        let Self::Dense(dense) = self else { bail!("the input of shape {} must be dense", self.shape()) };
        Ok(dense)
    }

    pub fn sparse(self) -> Result<&'a SparseTensor> {
        let Self::Sparse(sparse) = self else { bail!("the input of shape {} must be sparse", self.shape()) };
        Ok(sparse)
    }

    /// Some of its rows, which must be in range.
    pub fn rows(self, rows: &[i64]) -> Result<OwnedTensor> {
        self.at(Format::RowSparse, self.shape(), rows)
    }

    /// Its values in some cells of a tensor of `format` and `shape`. For csr, a dense operand may be broadcast to it.
    pub fn at(self, format: Format, shape: &Shape, cells: &[i64]) -> Result<OwnedTensor> {
        let dense = match self {
            Self::Sparse(sparse) if sparse.format() == format => return sparse.at(cells),
            Self::Sparse(sparse) => return Operand::Dense(sparse.to_dense()?.view()).at(format, shape, cells),
            Self::Dense(dense) => dense,
        };
        let window = (dense.shape != shape).then(|| Window::broadcast(dense.shape, shape));
        let position = |&cell: &i64| Some(window.as_ref().map_or(cell as usize, |window| window.locate(cell as usize)));
        let mut values = OwnedTensor::new(Spec::new(cell_shape(format, shape, cells.len()), dense.dtype))?;
        let width = values.spec.shape.size_of(1..);
        parallel::for_rows(&mut values.buffer, width * dense.dtype.size(), width + 2, |first, values| {
            fill_cells(dense, cells[first..].iter().map(position), width, values);
        });
        Ok(values)
    }
}

/// A result. The driver converts it to its array's format and type.
pub enum Outcome {
    Dense(OwnedTensor),
    Sparse(SparseTensor),
    /// The input `base` with some rows replaced, which in place costs only those rows.
    Patched {
        base: usize,
        rows: Vec<i64>,
        values: OwnedTensor,
    },
}

/// One call of a [`SparseKernel`].
pub struct SparseCall<'a> {
    pub op: &'a Op,
    pub context: &'a Context,
    pub inputs: &'a [Operand<'a>],
    /// The outputs, then the mutated inputs. The kernel gives an [`Outcome`] for each.
    pub outputs: &'a [Spec],
}

type Run = dyn Fn(&SparseCall) -> Result<Vec<Outcome>> + Send + Sync;

/// How an operator works on inputs of certain formats.
pub struct SparseKernel {
    /// The first outputs' formats. The rest are dense.
    pub formats: Vec<Format>,
    /// `None` leaves the work to the dense kernel.
    pub run: Option<Box<Run>>,
}

impl SparseKernel {
    pub fn new(format: Format, run: impl Fn(&SparseCall) -> Result<Outcome> + Send + Sync + 'static) -> Self {
        Self::with_many(vec![format], move |call| Ok(vec![run(call)?]))
    }

    pub fn with_many(
        formats: Vec<Format>,
        run: impl Fn(&SparseCall) -> Result<Vec<Outcome>> + Send + Sync + 'static,
    ) -> Self {
        Self { formats, run: Some(Box::new(run)) }
    }

    /// Works on dense copies, and converts the result.
    pub fn through_dense(format: Format) -> Self {
        Self { formats: vec![format], run: None }
    }

    pub fn format(&self, output: usize) -> Format {
        self.formats.get(output).copied().unwrap_or_default()
    }
}

/// An input, before it is computed.
pub type Stored<'a> = (Format, &'a Spec);

impl Op {
    pub fn sparse_kernel(&self, inputs: &[Stored]) -> Result<SparseKernel> {
        Ok(self.sparse(inputs)?.unwrap_or_else(|| SparseKernel::through_dense(Format::Dense)))
    }

    /// The format of each of `count` outputs.
    pub fn formats<'a>(&self, inputs: impl Iterator<Item = Stored<'a>> + Clone, count: usize) -> Result<Formats> {
        if !self.traits().makes_sparse && !inputs.clone().any(|input| input.0.is_sparse()) {
            return Ok(Formats::from_elem(Format::Dense, count));
        }
        let kernel = self.sparse_kernel(&inputs.collect::<Vec<_>>())?;
        Ok((0..count).map(|output| kernel.format(output)).collect())
    }
}

pub type Formats = smallvec::SmallVec<[Format; 8]>;
