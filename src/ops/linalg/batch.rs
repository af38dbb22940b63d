//! What operators on batches of matrices share.

use faer::{ColRef, MatRef};
use mxide_graph::prelude::*;

use crate::small::{Item, SMALL};

/// The batch dimensions, the rows and the columns.
pub fn split(shape: &Shape) -> Result<(&[usize], usize, usize)> {
    let Some((batch, &[rows, columns])) = shape.split_last_chunk() else { bail!("shape {shape} holds no matrices") };
    Ok((batch, rows, columns))
}

/// The batch dimensions and the side of square matrices.
pub fn split_square(shape: &Shape) -> Result<(&[usize], usize)> {
    let (batch, rows, columns) = split(shape)?;
    ensure!(rows == columns || rows.max(columns) == UNKNOWN, "the matrices of shape {shape} are not square");
    Ok((batch, rows.min(columns)))
}

pub fn joined(batch: &[usize], last: &[usize]) -> Shape {
    batch.iter().chain(last).copied().collect()
}

/// The shape rule of an operator from square matrices to the like.
pub fn same_squares(shapes: &mut Shapes) -> Result<()> {
    shapes.all_same()?;
    shapes.partial_input(0).map_or(Ok(()), |shape| split_square(&shape).map(drop))
}

/// NumPy's type rule for the first `count` inputs: the outputs are f32 if they all are, and otherwise f64.
pub fn promoted(dtypes: &mut DTypes, count: usize) -> Result<()> {
    let Some(inputs) = (0..count).map(|input| dtypes.input(input)).collect::<Option<Vec<_>>>() else { return Ok(()) };
    ensure!(!inputs.contains(&DType::F16), "the matrices cannot be float16");
    let dtype = if inputs.iter().all(|&dtype| dtype == DType::F32) { DType::F32 } else { DType::F64 };
    (0..dtypes.output_count()).try_for_each(|output| dtypes.set_output(output, dtype))
}

/// Iterative methods would not converge otherwise.
pub fn check_finite(matrix: MatRef<f64>) -> Result<()> {
    ensure!(matrix.is_all_finite(), "it has elements that are not finite");
    Ok(())
}

/// The sign of the largest element, by which a vector of arbitrary sign is given one. Rounding must not break ties.
pub fn leading_sign(vector: ColRef<f64>) -> f64 {
    vector.iter().fold(0.0, |best: f64, &next| if next.abs() > best.abs() + 1e-12 { next } else { best }).signum()
}

pub fn transposed(graph: &mut Graph, matrices: Value) -> Value {
    let rank = graph.shape(matrices).len();
    graph.permute(matrices, &(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())
}

pub fn transposed_if(graph: &mut Graph, matrices: Value, is_transposed: bool) -> Value {
    if is_transposed { transposed(graph, matrices) } else { matrices }
}

pub fn scaled(graph: &mut Graph, value: Value, factor: f64) -> Result<Value> {
    graph.expression([value], |[x]| x * factor)
}

/// An operator with one output that is written in simpler ones.
pub trait Definition: Send + Sync + 'static {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()>;

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_floats()
    }

    fn outputs(&self) -> Names {
        Names::outputs(1)
    }

    /// The output, in any shape of its size.
    fn build(&self, graph: &mut Graph, inputs: &[Value], output: &Spec) -> Result<Value>;
}

pub struct Defined<D>(pub D);

impl<D: Definition> Signature for Defined<D> {
    fn outputs(&self) -> Names {
        self.0.outputs()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.0.dtypes(dtypes)
    }
}

impl<D: Definition> Operator for Defined<D> {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl<D: Definition> Expand for Defined<D> {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let output = self.0.build(graph, inputs, &outputs[0])?;
        Ok(graph.reshape(output, &outputs[0].shape)?.alone())
    }
}

/// What `faer` allocates as it works. It cannot fail for lack of memory, so the room is made sure of first.
#[derive(Clone, Copy)]
pub enum Work {
    /// A factorisation, or a solution by one.
    Factors,
    /// Eigenvalues or singular values.
    Spectrum,
}

impl Work {
    /// For one item of a batch.
    fn bytes(self, inputs: &[Tensor]) -> Result<usize> {
        /// `faer` pads each column to whole cache lines, and may transpose a matrix.
        const LINE: usize = 8;
        /// Its products keep a buffer for each thread, whose size follows the processor's caches.
        const PACKING_BYTES: usize = 32 << 20;
        /// For smaller matrices, asking the system for that much would show in the time.
        const PACKED_FROM: usize = 64 * 64;
        let copies = match self {
            Self::Factors => 8,
            Self::Spectrum => 16,
        };
        let mut elements = 0;
        for input in inputs {
            let (_, rows, columns) = split(input.shape)?;
            elements += rows.next_multiple_of(LINE) * columns.next_multiple_of(LINE);
        }
        let packing = if elements >= PACKED_FROM { PACKING_BYTES } else { 0 };
        Ok(elements.saturating_mul(copies * size_of::<f64>()).saturating_add(packing))
    }
}

/// Computes each output's part for each item of a batch. It works in f64, so that `faer` is compiled only once.
pub fn map_matrices<M: Item, const N: usize>(
    work: Work,
    inputs: &[Tensor],
    outputs: &mut [TensorMut],
    compute: impl Fn(&[MatRef<f64>]) -> Result<[M; N]> + Sync,
) -> Result<()> {
    let (batch, rows, _) = split(inputs[0].shape)?;
    let count: usize = batch.iter().product();
    let sources = inputs.iter().map(|input| Ok((input.cast::<f64>()?, split(input.shape)?)));
    let sources: Vec<_> = sources.collect::<Result<_>>()?;
    let sizes: Vec<_> = outputs.iter().map(|output| output.shape.size() / count).collect();
    let mut results: Vec<_> = sizes.iter().map(|size| Scratch::<f64>::new(count * size)).collect::<Result<_>>()?;

    let elements: usize = inputs.iter().map(|input| input.shape.size()).sum();
    let step = parallel::units_per_task(count, elements / count * rows + 256);
    let at_once = count.div_ceil(step).min(parallel::thread_count());
    fallible::ensure_room(work.bytes(inputs)?.saturating_mul(at_once))?;
    let mut chunks: Vec<_> = results.iter_mut().zip(&sizes).map(|(all, size)| all.chunks_mut(step * size)).collect();
    let tasks = std::iter::from_fn(|| chunks.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>());
    parallel::try_for_each((0..count).step_by(step).zip(tasks), |(first, mut parts)| {
        let mut matrices = Vec::new();
        for index in first..count.min(first + step) {
            matrices.clear();
            matrices.extend(sources.iter().map(|&(ref data, (_, rows, columns))| {
                MatRef::from_row_major_slice(&data[index * rows * columns..][..rows * columns], rows, columns)
            }));
            let targets = parts.iter_mut().zip(&sizes).map(|(part, &size)| &mut part[(index - first) * size..][..size]);
            match compute(&matrices) {
                Ok(computed) => targets.zip(&computed).for_each(|(target, item)| store(item.view(), target)),
                // One diverged matrix gives NaN, and leaves the rest of its batch unharmed.
                Err(_) if !matrices[0].is_all_finite() => targets.for_each(|target| target.fill(f64::NAN)),
                Err(error) => return Err(error.within(format_args!("matrix {index}"))),
            }
        }
        Ok(())
    })?;
    outputs.iter_mut().zip(&results).for_each(|(output, result)| output.store(result));
    Ok(())
}

/// Row by row.
fn store(matrix: MatRef<f64>, target: &mut [f64]) {
    for (target, row) in target.chunks_mut(matrix.ncols().max(1)).zip(matrix.row_iter()) {
        target.iter_mut().zip(row.iter()).for_each(|(slot, value)| *slot = *value);
    }
}

/// Whether all the matrices are [small](crate::small).
pub fn are_small(inputs: &[Tensor]) -> bool {
    inputs.iter().all(|input| input.shape.iter().rev().take(2).all(|&side| side <= SMALL))
}
