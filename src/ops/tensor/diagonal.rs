//! Reading diagonals, and making matrices of them.

use mxide_graph::prelude::*;
use mxide_kernels::strided::{Axis, Window};

operator! {
    /// A diagonal of the matrices in two axes, as the last axis; or for a vector, the matrix that has that diagonal.
    "diag" ("data") => pub struct Diagonal {
        /// How far above the main diagonal it lies.
        k: i32 = 0,
        /// The axis of the rows.
        axis1: i32 = 0,
        /// The axis of the columns.
        axis2: i32 = 1,
    }
}

/// The diagonal `k` above the main one of the matrices in two axes, as the last axis. It is empty if it lies outside.
pub fn diagonal_window(shape: &Shape, axes: [i32; 2], k: i64) -> Result<Window> {
    let (rows, columns) = (shape.axis(axes[0])?, shape.axis(axes[1])?);
    ensure!(rows != columns, "axis1 and axis2 are both axis {rows}");
    let shifted = if k > 0 { columns } else { rows };
    let shift = shape[shifted].min(k.unsigned_abs() as usize);
    let whole = Window::whole(shape).slice(shifted, shift, shape[shifted] - shift, 1);
    let (down, across) = (whole.axes[rows], whole.axes[columns]);
    let diagonal = Axis { len: down.len.min(across.len), stride: down.stride.wrapping_add(across.stride) };
    let mut window = whole.permute(&(0..shape.len()).filter(|&at| at != rows && at != columns).collect::<Vec<_>>());
    window.axes.push(diagonal);
    Ok(window)
}

/// The shape of a [`diagonal_window`], for a shape that may have unknown dimensions.
pub fn diagonal_shape(shape: &Shape, axes: [i32; 2], k: i64) -> Result<Shape> {
    let (rows, columns) = (shape.axis(axes[0])?, shape.axis(axes[1])?);
    ensure!(rows != columns, "axis1 and axis2 are both axis {rows}");
    let matrix = shape.permuted(&[rows, columns]);
    let len = if matrix.is_known() { diagonal_window(&matrix, [0, 1], k)?.shape()[0] } else { UNKNOWN };
    Ok((0..shape.len()).filter(|&at| at != rows && at != columns).map(|at| shape[at]).chain([len]).collect())
}

impl Diagonal {
    fn window(&self, shape: &Shape, axes: [i32; 2]) -> Result<Window> {
        let window = diagonal_window(shape, axes, self.k.into())?;
        let shifted = shape.axis(axes[usize::from(self.k > 0)])?;
        let is_inside = self.k.unsigned_abs() as usize <= shape[shifted];
        ensure!(is_inside, "diagonal {} lies outside axis {shifted} of shape {shape}", self.k);
        Ok(window)
    }
}

impl Signature for Diagonal {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(input) = shapes.partial_input(0) else { return Ok(()) };
        if let [len] = input[..] {
            return shapes.set_output(0, [len.saturating_add(self.k.unsigned_abs() as usize); 2]);
        }
        if !input.is_known() {
            return shapes.set_output(0, diagonal_shape(&input, [self.axis1, self.axis2], self.k.into())?);
        }
        shapes.set_output(0, self.window(&input, [self.axis1, self.axis2])?.shape())
    }
}

impl Operator for Diagonal {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Diagonal {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let (input, output) = (graph.shape(inputs[0]), &outputs[0].shape);
        let result = if input.len() == 1 {
            graph.scatter(inputs[0], self.window(output, [0, 1])?, output)
        } else {
            graph.gather(inputs[0], self.window(&input, [self.axis1, self.axis2])?)
        };
        Ok(result.alone())
    }
}
