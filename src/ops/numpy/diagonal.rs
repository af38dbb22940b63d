//! Diagonals and triangles of matrices.

use mxide_graph::prelude::*;
use mxide_ops_tensor::rules::{derive, product};
use mxide_ops_tensor::{Kind, diagonal_shape, diagonal_window};

use crate::building::{flattened, positions, reduce, without};
use crate::promotion::{summed, typed_by};
use crate::recipe::{Composed, Recipe, shapes_by_building};

params! {
    struct Offset {
        /// How far above the main diagonal it lies.
        k: i32 = 0,
    }
}

params! {
    struct Diagonal {
        /// How far above the main diagonal it lies.
        offset: i32 = 0,
        /// The axis of the rows.
        axis1: i32 = 0,
        /// The axis of the columns.
        axis2: i32 = 1,
    }
}

impl Diagonal {
    fn shape(&self, input: &Shape) -> Result<Shape> {
        diagonal_shape(input, [self.axis1, self.axis2], self.offset.into())
    }
}

impl Recipe for Diagonal {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| self.shape(input))
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let window = diagonal_window(&graph.shape(inputs[0]), [self.axis1, self.axis2], self.offset.into())?;
        Ok(graph.gather(inputs[0], window).alone())
    }
}

struct Trace(Diagonal);

impl Recipe for Trace {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| self.0.shape(input).map(|diagonals| without(&diagonals, &[diagonals.len() - 1])))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_by(dtypes, None, summed)
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let diagonal = self.0.build(graph, inputs)?[0];
        let diagonal = graph.cast(diagonal, summed(graph.dtype(diagonal)));
        let shape = graph.shape(diagonal);
        let last = [shape.len() - 1];
        let sum = reduce(graph, Kind::Sum, diagonal, &last)?;
        Ok(graph.reshape(sum, without(&shape, &last))?.alone())
    }
}

/// A square matrix with the input's elements on a diagonal.
struct Spread(Offset);

impl Recipe for Spread {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| Ok([product(input).saturating_add(self.0.k.unsigned_abs() as usize); 2].into()))
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let line = flattened(graph, inputs[0])?;
        let shape = Shape::from([graph.shape(line)[0] + self.0.k.unsigned_abs() as usize; 2]);
        Ok(graph.scatter(line, diagonal_window(&shape, [0, 1], self.0.k.into())?, shape).alone())
    }
}

struct SpreadOrRead(Spread);

impl Recipe for SpreadOrRead {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        match shapes.partial_input(0) {
            Some(matrix) if matrix.len() == 2 => {
                shapes.set_output(0, diagonal_shape(&matrix, [0, 1], self.0.0.k.into())?)
            }
            Some(shape) if shape.len() != 1 => bail!("shape {shape} is neither a vector's nor a matrix's"),
            _ => self.0.shapes(shapes),
        }
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        match graph.shape(inputs[0]).len() {
            1 => self.0.build(graph, inputs),
            _ => Diagonal { offset: self.0.0.k, axis1: 0, axis2: 1 }.build(graph, inputs),
        }
    }
}

/// A vector stands for the square matrix that has it in every row.
struct LowerTriangle(Offset);

impl Signature for LowerTriangle {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| match input[..] {
            [] => bail!("a scalar has no triangle"),
            [len] => Ok([len, len].into()),
            _ => Ok(input.clone()),
        })
    }
}

impl Operator for LowerTriangle {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let dy = g.grad(0);
        let spec = g.spec(dy).clone();
        g.set(0, |g| Ok(g.add_one("_npi_tril", Self(self.0.clone()), &[dy], spec)))
    }
}

impl Kernel for LowerTriangle {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (source, shape, size) = (inputs[0].bytes, outputs[0].shape, inputs[0].dtype.size());
        let (rows, columns) = (shape[shape.len() - 2], shape[shape.len() - 1]);
        parallel::for_each_row(outputs[0].bytes, columns * size, columns, |at, row| {
            let count = (at % rows + 1).saturating_add_signed(self.0.k as isize).min(columns);
            let (kept, cleared) = row.split_at_mut(count * size);
            kept.copy_from_slice(&source[at * columns * size % source.len()..][..kept.len()]);
            cleared.fill(0);
        });
        Ok(())
    }
}

struct DiagonalIndices;

impl Recipe for DiagonalIndices {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        // All sides are equal, so any that is known tells the others.
        derive(shapes, |input| Ok([input.len(), input.iter().copied().min().unwrap_or(UNKNOWN)].into()))?;
        shapes_by_building(shapes, |graph, inputs| self.build(graph, inputs))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, DType::I64)
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let shape = graph.shape(inputs[0]);
        let is_cube = shape.len() >= 2 && shape.iter().all(|&dim| dim == shape[0]);
        ensure!(is_cube, Value: "shape {shape} must have at least 2 dimensions, all equal");
        let line = positions(graph, shape[0], DType::I64)?;
        Ok(graph.broadcast(line, Spec::new([shape.len(), shape[0]], DType::I64)).alone())
    }
}

pub fn operators() -> Vec<OpDef> {
    let data = &["data"];
    vec![
        OpDef::new("_np_diagonal", "A diagonal of two axes, as the last axis.", data, Composed::<Diagonal>),
        OpDef::new("_np_trace", "The sum along a diagonal of two axes.", data, |params| Composed(Trace(params))),
        OpDef::new("_np_diagflat", "A matrix with all the elements on a diagonal.", data, |k| Composed(Spread(k))),
        OpDef::new("_np_diag", "A matrix's diagonal, or the matrix that has a vector as one.", data, |k| {
            Composed(SpreadOrRead(Spread(k)))
        }),
        OpDef::new("_npi_tril", "Clears what lies above a diagonal.", data, LowerTriangle),
        OpDef::new("_npi_diag_indices_from", "The coordinates of the main diagonal.", data, |()| {
            Composed(DiagonalIndices)
        }),
    ]
}
