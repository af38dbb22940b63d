//! What all operators that index share: the ways that indices name rows, and a read whose gradient is a sum of rows.

use mxide_graph::prelude::*;

use crate::rows::{Overflow, Rows, true_positions};
use crate::rules::around;

/// How an array of indices names parts of another array.
#[derive(Clone, Copy, Debug)]
pub enum Indexing {
    /// Each index names a whole slice across an axis.
    Slices(i32, Overflow),
    /// The indices line up with the array except along an axis, and each names one element. `None` flattens.
    Elements(Option<i32>, Overflow),
    /// Along their first axis, the indices are coordinates in the array's first axes.
    Coordinates,
    /// The slices across an axis where the indices are not 0.
    Mask(i32),
}

impl Indexing {
    pub fn rows(self, whole: &Shape, indices: Tensor) -> Result<Rows> {
        match self {
            Self::Slices(axis, overflow) => {
                let (_, len, width) = around(whole, Some(axis))?;
                let mut positions = fallible::filled(0, indices.shape.size())?;
                parallel::try_for_rows(&mut positions, 1, 1, |first, positions| {
                    overflow.for_each_tile(indices, first..first + positions.len(), |done, tile| {
                        let mut pairs = positions[done..].iter_mut().zip(tile);
                        pairs.try_for_each(|(position, index)| overflow.resolve(*index, len).map(|at| *position = at))
                    })
                })?;
                Ok(Rows { len, width, positions })
            }
            Self::Elements(axis, overflow) => {
                let ((outer, len, inner), indices) = (around(whole, axis)?, overflow.read(indices)?);
                let mut positions = fallible::filled(0, indices.len())?;
                let per_block = indices.len() / outer.max(1);
                parallel::try_for_rows(&mut positions, per_block, 4 * per_block, |first, positions| {
                    let blocks = positions.chunks_mut(per_block).zip(indices[first * per_block..].chunks(per_block));
                    for (block, (positions, indices)) in (first..).zip(blocks) {
                        for ((position, &index), column) in positions.iter_mut().zip(indices).zip((0..inner).cycle()) {
                            *position = (block * len + overflow.resolve(index, len)?) * inner + column;
                        }
                    }
                    Ok(())
                })?;
                Ok(Rows { len: whole.size(), width: 1, positions })
            }
            Self::Coordinates => {
                let (rank, count) = (indices.shape[0], indices.shape.size_of(1..));
                let coordinates = Overflow::FromEnd.read(indices)?;
                let mut positions = fallible::filled(0, count)?;
                for (axis, &len) in whole[..rank].iter().enumerate() {
                    for (position, &index) in positions.iter_mut().zip(&coordinates[axis * count..]) {
                        let outside =
                            |_| error!(Index: "index {index} is out of bounds for axis {axis} with size {len}");
                        *position = *position * len + Overflow::FromEnd.resolve(index, len).map_err(outside)?;
                    }
                }
                Ok(Rows { len: whole.size_of(..rank), width: whole.size_of(rank..), positions })
            }
            Self::Mask(axis) => {
                let (_, len, width) = around(whole, Some(axis))?;
                Ok(Rows { len, width, positions: true_positions(indices)? })
            }
        }
    }

    /// As [`rows`](Self::rows): the array as blocks of rows, and the position of each index's row.
    pub fn on_gpu(self, gpu: &Session, whole: &View, indices: &View) -> Result<(View, View)> {
        let (shape, count) = (&whole.shape, indices.shape.size());
        match self {
            _ if shape.size() == 0 || count == 0 => unsupported(),
            Self::Slices(axis, overflow) => {
                let (blocks, len, width) = around(shape, Some(axis))?;
                Ok((whole.reshaped([blocks, len, width]), overflow.resolve_on(gpu, indices, len)?))
            }
            Self::Elements(axis, overflow) => {
                let (outer, len, inner) = around(shape, axis)?;
                let places = overflow.resolve_on(gpu, indices, len)?.reshaped([outer, count / outer / inner, inner]);
                let firsts = View::positions([outer, len, inner]).slice(1, 0, 1);
                gpu.set(&places, [&firsts, &places], |[first, place]| first + place * inner as f64)?;
                Ok((whole.reshaped([1, shape.size(), 1]), places))
            }
            Self::Coordinates => {
                let (rank, each) = (indices.shape[0], indices.shape.size_of(1..));
                let along =
                    |axis: usize| Overflow::FromEnd.resolve_on(gpu, &indices.part(axis * each, [each]), shape[axis]);
                let positions = along(0)?;
                for axis in 1..rank {
                    gpu.set(&positions, [&positions, &along(axis)?], |[outer, at]| outer * shape[axis] as f64 + at)?;
                }
                Ok((whole.reshaped([1, shape.size_of(..rank), shape.size_of(rank..)]), positions))
            }
            Self::Mask(axis) => {
                let (blocks, len, width) = around(shape, Some(axis))?;
                Ok((whole.reshaped([blocks, len, width]), gpu.true_positions(indices)?))
            }
        }
    }

    pub fn read(self, whole: Tensor, indices: Tensor, part: &mut TensorMut) -> Result<()> {
        let rows = self.rows(whole.shape, indices)?;
        with_bits!(whole.dtype, T => rows.read::<T>(whole.bits(), part.bits()));
        Ok(())
    }

    pub fn write(self, part: Tensor, indices: Tensor, whole: &mut TensorMut) -> Result<()> {
        let rows = self.rows(whole.shape, indices)?;
        with_bits!(whole.dtype, T => rows.write::<T>(part.bits(), whole.bits()));
        Ok(())
    }

    /// Sets the gradient of an input that was read at these indices to make the first output.
    pub fn set_whole_gradient(self, g: &mut Backward, input: usize, indices: Value) -> Result<()> {
        let (dy, whole) = (g.grad(0), g.input_spec(input));
        g.set(input, |g| {
            Ok(g.add_one("_accumulate", Accumulate { indexing: self, start: Start::Zeros }, &[dy, indices], whole))
        })
    }

    /// Sets the gradient of an input that was put at these indices of the first output.
    pub fn set_part_gradient(self, g: &mut Backward, input: usize, indices: Value) -> Result<()> {
        let (dy, part) = (g.grad(0), g.input_spec(input));
        g.set(input, |g| Ok(g.add_one("_lookup", Lookup::new(self, ()), &[dy, indices], part)))
    }
}

/// The shape and type rules of an operator that indexes.
pub trait Rules: Send + Sync + 'static {
    /// The input that holds the indices.
    const INDICES: usize = 1;
    const HAS_GRADIENT: bool = true;

    fn shapes(&self, shapes: &mut Shapes) -> Result<()>;

    /// Whether the gradient stores only the rows that were read.
    fn has_sparse_gradient(&self) -> bool {
        false
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        crate::rules::typed_but_for_indices(dtypes, Self::INDICES)
    }

    /// See [`Operator::sparse`].
    fn sparse(&self, _inputs: &[Stored]) -> Option<SparseKernel> {
        None
    }
}

/// For the nodes of gradients, whose outputs are given.
impl Rules for () {
    fn shapes(&self, _: &mut Shapes) -> Result<()> {
        Ok(())
    }
}

/// Reads one of its two inputs at the indices in the other.
pub struct Lookup<R> {
    indexing: Indexing,
    rules: R,
}

impl<R> Lookup<R> {
    pub fn new(indexing: Indexing, rules: R) -> Self {
        Self { indexing, rules }
    }
}

impl<R: Rules> Signature for Lookup<R> {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.rules.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.rules.dtypes(dtypes)
    }
}

impl<R: Rules> Operator for Lookup<R> {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits { has_sparse_gradient: self.rules.has_sparse_gradient(), ..Traits::default() }
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        ensure!(R::HAS_GRADIENT, "it has no gradient");
        let (input, indices) = (1 - R::INDICES, g.input(R::INDICES));
        if !self.rules.has_sparse_gradient() {
            return self.indexing.set_whole_gradient(g, input, indices);
        }
        let (dy, whole, sum) =
            (g.grad(0), g.input_spec(input), Accumulate { indexing: self.indexing, start: Start::NoRows });
        g.set(input, |g| Ok(g.add_one("_accumulate_rows", sum, &[dy, indices], whole)))
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        Ok(self.rules.sparse(inputs))
    }
}

impl<R: Rules> Kernel for Lookup<R> {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.indexing.read(inputs[1 - R::INDICES], inputs[R::INDICES], &mut outputs[0])
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (whole, positions) = self.indexing.on_gpu(gpu, &inputs[1 - R::INDICES], &inputs[R::INDICES])?;
        gpu.take_rows(&whole, &positions, &outputs[0])
    }
}

/// Adds its first input at the indices in its second.
struct Accumulate {
    indexing: Indexing,
    start: Start,
}

/// What it adds to.
#[derive(PartialEq)]
enum Start {
    Zeros,
    /// Of a row-sparse array.
    NoRows,
    ThirdInput,
}

impl GivenOutputs for Accumulate {}

impl Operator for Accumulate {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits { makes_sparse: self.start == Start::NoRows, ..Traits::default() }
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        self.indexing.set_part_gradient(g, 0, g.input(1))?;
        if self.start == Start::ThirdInput { g.set(2, |g| Ok(g.grad(0))) } else { Ok(()) }
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        Ok((self.start == Start::NoRows).then(|| crate::sparse::embedding_gradient(inputs)))
    }
}

impl Kernel for Accumulate {
    fn operands(&self) -> Operands {
        Operands::Numbers
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let rows = self.indexing.rows(outputs[0].shape, inputs[1])?;
        with_number!(inputs[0].dtype, T => match self.start {
            Start::ThirdInput => rows.add::<T>(inputs[0].data(), outputs[0].data()),
            _ => rows.accumulate::<T>(inputs[0].data(), outputs[0].data()),
        });
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let output = &outputs[0];
        let adds = self.start == Start::ThirdInput;
        let term = &if adds { gpu.temporary(&output.shape, output.dtype)? } else { output.clone() };
        let (whole, positions) = self.indexing.on_gpu(gpu, term, &inputs[1])?;
        gpu.sum_rows(&inputs[0], &positions, &whole)?;
        if adds { gpu.set(output, [output, term], |[sum, term]| sum + term) } else { Ok(()) }
    }

    fn seed(&self, _: usize) -> Option<usize> {
        (self.start == Start::ThirdInput).then_some(2)
    }

    fn can_add(&self, _: usize) -> bool {
        self.start == Start::Zeros
    }

    fn adding(&self, _: &[bool]) -> Result<Op> {
        Ok(Op::internal("_accumulate", Self { start: Start::ThirdInput, ..*self }))
    }
}
