//! The diagonals and triangles of square matrices.

use mxide_graph::prelude::*;
use mxide_kernels::strided::Window;

use crate::batch::{Defined, Definition, joined, split_square, transposed};

/// The length of the diagonal at an offset.
fn diagonal_len(side: usize, offset: i32) -> Result<usize> {
    let distance = offset.unsigned_abs() as usize;
    ensure!(distance < side.max(1), "a matrix of side {side} has no diagonal at offset {offset}");
    Ok(side - distance)
}

fn diagonal_window(matrices: &Shape, offset: i32) -> Result<Window> {
    let (batch, side) = split_square(matrices)?;
    let start = offset.unsigned_abs() as usize * if offset < 0 { side } else { 1 };
    let flat = Window::whole(&joined(batch, &[side.saturating_mul(side)]));
    Ok(flat.slice(batch.len(), start, diagonal_len(side, offset)?, side as isize + 1))
}

/// Matrices of a shape, which are 0 but for vectors on one diagonal.
pub fn on_diagonal(graph: &mut Graph, vectors: Value, matrices: &Shape, offset: i32) -> Result<Value> {
    Ok(graph.scatter(vectors, diagonal_window(matrices, offset)?, matrices))
}

/// Sets the output to vectors of a length that follows from a diagonal's.
fn infer_vectors(shapes: &mut Shapes, offset: i32, len: fn(usize) -> usize) -> Result<()> {
    let Some(input) = shapes.partial_input(0) else { return Ok(()) };
    let (batch, side) = split_square(&input)?;
    let len = if side == UNKNOWN { UNKNOWN } else { len(diagonal_len(side, offset)?) };
    shapes.set_output(0, joined(batch, &[len]))
}

/// Sets the output to matrices with a diagonal whose length follows from the vectors'.
fn infer_matrices(shapes: &mut Shapes, offset: i32, diagonal: fn(usize) -> Result<usize>) -> Result<()> {
    let Some(input) = shapes.partial_input(0) else { return Ok(()) };
    let Some((&len, batch)) = input.split_last() else { bail!("shape {input} holds no vectors") };
    let side = if len == UNKNOWN { UNKNOWN } else { diagonal(len)? + offset.unsigned_abs() as usize };
    shapes.set_output(0, joined(batch, &[side; 2]))
}

params! {
    struct Offset {
        /// The diagonal: 0 for the main one, positive above it and negative below.
        offset: i32 = 0,
    }
}

struct Diagonal {
    offset: i32,
    is_extracted: bool,
}

impl Definition for Diagonal {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if self.is_extracted {
            infer_vectors(shapes, self.offset, |len| len)
        } else {
            infer_matrices(shapes, self.offset, Ok)
        }
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same()
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value], output: &Spec) -> Result<Value> {
        if self.is_extracted {
            Ok(graph.gather(inputs[0], diagonal_window(&graph.shape(inputs[0]), self.offset)?))
        } else {
            on_diagonal(graph, inputs[0], &output.shape, self.offset)
        }
    }
}

struct SumLogDiagonal;

impl Definition for SumLogDiagonal {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(input) = shapes.partial_input(0) else { return Ok(()) };
        let (batch, _) = split_square(&input)?;
        shapes.set_output(0, Shape::of(if batch.is_empty() { &[1] } else { batch }))
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value], _: &Spec) -> Result<Value> {
        let shape = graph.shape(inputs[0]);
        let diagonals = graph.gather(inputs[0], diagonal_window(&shape, 0)?);
        let logarithms = graph.expression([diagonals], |[x]| x.ln())?;
        graph.sum_to(logarithms, joined(split_square(&shape)?.0, &[1]))
    }
}

params! {
    /// The elements from one diagonal to the nearer corner.
    pub struct Triangle {
        /// The diagonal that bounds the triangle: 0 for the main one, positive above it and negative below.
        offset: i32 = 0,
        /// Take the triangle below the main diagonal rather than above, if offset is 0.
        lower: bool = true,
    }
}

impl Triangle {
    /// Where its elements are in a matrix: row by row for a lower triangle, and column by column for an upper one.
    fn places(&self, side: usize) -> impl Iterator<Item = usize> + use<> {
        let is_lower = if self.offset == 0 { self.lower } else { self.offset < 0 };
        let (between, along) = if is_lower { (side, 1) } else { (1, side) };
        let distance = self.offset.unsigned_abs() as usize;
        (distance..side).flat_map(move |line| (0..=line - distance).map(move |at| line * between + at * along))
    }
}

#[derive(Clone, Copy)]
enum Motion {
    /// From matrices to vectors.
    Pack,
    Unpack,
    /// From matrices to matrices.
    Keep,
}

/// Copies a triangle, and leaves zeros everywhere else.
struct Move(Triangle, Motion);

impl Signature for Move {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let side = |len: usize| {
            let side = len.saturating_mul(2).isqrt();
            ensure!(side * (side + 1) / 2 == len, "{len} elements do not make a triangle");
            Ok(side)
        };
        match self.1 {
            Motion::Pack => infer_vectors(shapes, self.0.offset, |side| side.saturating_mul(side + 1) / 2),
            Motion::Unpack => infer_matrices(shapes, self.0.offset, side),
            Motion::Keep => shapes.all_same(),
        }
    }
}

impl Operator for Move {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let back = match self.1 {
            Motion::Pack => Motion::Unpack,
            Motion::Unpack => Motion::Pack,
            Motion::Keep => Motion::Keep,
        };
        let (dy, spec) = (g.grad(0), g.input_spec(0));
        g.set(0, |g| Ok(g.add_one("_triangle", Self(self.0.clone(), back), &[dy], spec)))
    }
}

impl Kernel for Move {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (source, target) = (inputs[0], &mut outputs[0]);
        let (batch, side) = split_square(if matches!(self.1, Motion::Pack) { source.shape } else { target.shape })?;
        let in_matrix = |matrix: usize| self.0.places(side).map(move |place| matrix * side * side + place);
        let places = (0..batch.iter().product()).flat_map(in_matrix).enumerate();
        let moves = places.map(|(packed, spread)| match self.1 {
            Motion::Pack => (spread, packed),
            Motion::Unpack => (packed, spread),
            Motion::Keep => (spread, spread),
        });
        target.bytes.fill(0);
        with_bits!(source.dtype, T => {
            let (source, target) = (source.bits::<T>(), target.bits::<T>());
            moves.for_each(|(from, to)| target[to] = source[from]);
        });
        Ok(())
    }
}

fn keep(graph: &mut Graph, matrices: Value, triangle: Triangle) -> Value {
    graph.add_one("_triangle", Move(triangle, Motion::Keep), &[matrices], graph.spec(matrices).clone())
}

/// The lower or the upper triangle, with zeros in the other.
pub fn triangle(graph: &mut Graph, matrices: Value, lower: bool) -> Value {
    keep(graph, matrices, Triangle { offset: 0, lower })
}

/// The symmetric matrices with the same lower triangles.
pub fn mirrored(graph: &mut Graph, matrices: Value) -> Result<Value> {
    let flipped = transposed(graph, matrices);
    let halves = [triangle(graph, matrices, true), keep(graph, flipped, Triangle { offset: 1, lower: false })];
    graph.expression(halves, |[lower, upper]| lower + upper)
}

pub fn operators() -> Vec<OpDef> {
    let diagonal = |is_extracted| move |Offset { offset }| Defined(Diagonal { offset, is_extracted });
    let moving = |motion| move |triangle| Move(triangle, motion);
    let def = |names, summary, motion| OpDef::new(names, summary, &["A"], moving(motion));
    vec![
        OpDef::new("_linalg_extractdiag linalg_extractdiag", "A diagonal of each matrix.", &["A"], diagonal(true)),
        OpDef::new("_linalg_makediag linalg_makediag", "Matrices with a diagonal from A.", &["A"], diagonal(false)),
        def("_linalg_extracttrian linalg_extracttrian", "A triangle of each matrix, as a vector.", Motion::Pack),
        def("_linalg_maketrian linalg_maketrian", "Matrices with a triangle from the vectors in A.", Motion::Unpack),
        OpDef::new("_linalg_sumlogdiag linalg_sumlogdiag", "The sum of the diagonal's logarithms.", &["A"], |()| {
            Defined(SumLogDiagonal)
        }),
    ]
}
