//! Operators that write to an array at indices.

use mxide_graph::params::Field;
use mxide_graph::prelude::*;

use crate::lookup::{Indexing, Rules};
use crate::rows::Overflow;
use crate::rules::{derive, joined, typed_but_for_indices};
use crate::take::shape_at_coordinates;

/// Its first input, with the values in one of the others written at the indices in the third.
#[derive(Clone)]
struct Put<R>(Indexing, R);

impl<R: Rules> Put<R> {
    const VALUES: usize = 3 - R::INDICES;
}

impl<R: Rules + Clone> Signature for Put<R> {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        self.1.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.1.dtypes(dtypes)
    }
}

impl<R: Rules + Clone> Operator for Put<R> {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (mut operands, whole, values) = (g.inputs(), g.input_spec(0), g.input_spec(Self::VALUES));
        (operands[0], operands[Self::VALUES]) = (g.grad(0), g.constant(0.0, values));
        g.set(0, |g| Ok(g.add_one("_put", self.clone(), &operands, whole)))?;
        self.0.set_part_gradient(g, Self::VALUES, operands[R::INDICES])
    }
}

impl<R: Rules + Clone> Kernel for Put<R> {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn seed(&self, _: usize) -> Option<usize> {
        Some(0)
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.0.write(inputs[Self::VALUES], inputs[R::INDICES], &mut outputs[0])
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (whole, positions) = self.0.on_gpu(gpu, &outputs[0], &inputs[R::INDICES])?;
        gpu.put_rows(&inputs[Self::VALUES], &positions, &whole)
    }
}

operator! {
    /// Zeros, with data at the coordinates that run along the first axis of indices.
    "scatter_nd" ("data", "indices") => struct ScatterNd {
        /// The result's shape.
        shape: Dims,
    }
}

impl ScatterNd {
    fn shapes_of(&self, shapes: &mut Shapes, values: usize, indices: usize) -> Result<()> {
        shapes.set_output(0, self.shape.sizes("shape", 0)?)?;
        let (Some(whole), Some(indices)) = (shapes.output(0), shapes.partial_input(indices)) else { return Ok(()) };
        shape_at_coordinates(&whole, &indices)?.map_or(Ok(()), |part| shapes.set_input(values, part))
    }
}

impl Signature for ScatterNd {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.shapes_of(shapes, 0, 1)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_but_for_indices(dtypes, 1)
    }
}

impl Operator for ScatterNd {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        Indexing::Coordinates.set_part_gradient(g, 0, g.input(1))
    }
}

impl Kernel for ScatterNd {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        parallel::for_rows(outputs[0].bytes, 1, 1, |_, bytes| bytes.fill(0));
        Indexing::Coordinates.write(inputs[0], inputs[1], &mut outputs[0])
    }
}

/// The rules of `_scatter_set_nd`, which has the same parameters.
impl Rules for ScatterNd {
    const INDICES: usize = 2;

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.shapes_of(shapes, 1, 2)
    }
}

#[derive(Clone)]
struct IndexCopy;

impl Rules for IndexCopy {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (Some(whole), Some(indices)) = (shapes.partial_input(0), shapes.partial_input(1)) else { return Ok(()) };
        ensure!(indices.len() == 1, "index_vector must be a vector, but has shape {indices}");
        shapes.set_input(2, whole.with(whole.axis(0)?, indices[0]))
    }
}

/// The number of rows of an input that must be a matrix.
fn row_count(shapes: &Shapes, input: usize) -> Result<usize> {
    let matrix = shapes.partial_input(input).unwrap_or(Shape::unknown(2));
    ensure!(matrix.len() == 2, "shape {matrix} must have 2 dimensions");
    Ok(matrix[0])
}

/// An index outside its row changes nothing.
struct FillElement;

impl Signature for FillElement {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        shapes.set_input(1, [row_count(shapes, 0)?])?;
        shapes.same([1, 2], [])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_but_for_indices(dtypes, 2)
    }
}

impl Operator for FillElement {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for FillElement {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let Spec { shape, dtype } = &outputs[0];
        let is_named = graph.call("one_hot", &[("depth", &shape[1]), ("dtype", dtype)], &[inputs[2]])?;
        let values = graph.reshape(inputs[1], [shape[0], 1])?;
        Ok(graph.expression([is_named, values, inputs[0]], |[is_named, new, old]| select(is_named, new, old))?.alone())
    }
}

/// Fills each row of the output with `off`, except for `on` at its index, if that lies inside the row.
fn encode(indices: Tensor, [off, on]: [Scalar; 2], output: &mut TensorMut) -> Result<()> {
    let depth = output.shape[output.shape.len() - 1];
    let mut pair = OwnedTensor::new(Spec::new([2], output.dtype))?;
    with_number!(output.dtype, T => pair.view_mut().store::<T>(&[off.get(), on.get()]));
    with_bits!(output.dtype, T => parallel::try_for_rows(output.bits::<T>(), depth, depth, |first, rows| {
        let (pair, shape) = (pair.view().bits::<T>(), [rows.len() / depth].into());
        rows.fill(pair[0]);
        for (row, &index) in rows.chunks_exact_mut(depth).zip(&*indices.part(first, &shape).cast::<f64>()?) {
            if index > -1.0 && index < depth as f64 {
                row[index as usize] = pair[1];
            }
        }
        Ok(())
    }))
}

operator! {
    /// Turns each index into a row that has on_value there, and off_value elsewhere.
    "one_hot" | "_npx_one_hot" ("indices") => struct OneHot {
        /// The length of the rows. An index outside them gives only off_value.
        depth: i32,
        /// The value at each index.
        on_value: Scalar = Scalar::Integer(1),
        /// The value elsewhere.
        off_value: Scalar = Scalar::Integer(0),
        /// The result's type.
        dtype: TypeIn<{ types::NUMBERS }> = TypeIn(DType::F32),
    }
}

impl Signature for OneHot {
    fn check(&self) -> Result<()> {
        ensure!(self.depth >= 0, "depth must not be negative, but is {}", self.depth);
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |indices| Ok(joined(&[indices, &[self.depth as usize]])))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, self.dtype.0)
    }
}

impl Operator for OneHot {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for OneHot {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        encode(inputs[0], [self.off_value, self.on_value], &mut outputs[0])
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (indices, classes) =
            (inputs[0].reshaped([inputs[0].shape.size(), 1]), View::positions([self.depth as usize]));
        let rows = outputs[0].reshaped([indices.shape[0], classes.shape[0]]);
        gpu.set(&rows, [&indices, &classes], |[index, class]| {
            select(index.trunc().eq(class), self.on_value, self.off_value)
        })
    }
}

struct OneHotLike;

impl Signature for OneHotLike {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([1], [0])?;
        shapes.set_input(0, [row_count(shapes, 1)?])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.suggest_input(1, dtypes.output(0).or(dtypes.input(0)));
        typed_but_for_indices(dtypes, 0)
    }
}

impl Operator for OneHotLike {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for OneHotLike {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        encode(inputs[0], [0, 1].map(Scalar::Integer), &mut outputs[0])
    }
}

pub fn operators() -> Vec<OpDef> {
    let as_arrays = |fields: &mut Vec<Field>| fields.iter_mut().for_each(|field| field.type_text = "NDArray".into());
    vec![
        ScatterNd::def(),
        OpDef::new(
            "_scatter_set_nd _npi_scatter_set_nd",
            "lhs, with rhs at the coordinates that run along the first axis of indices.",
            &["lhs", "rhs", "indices"],
            |rules: ScatterNd| Put(Indexing::Coordinates, rules),
        ),
        OpDef::new(
            "_contrib_index_copy",
            "old_tensor, with the rows that index_vector names replaced by those of new_tensor.",
            &["old_tensor", "index_vector", "new_tensor"],
            |()| Put(Indexing::Slices(0, Overflow::FromEnd), IndexCopy),
        ),
        OpDef::new(
            "fill_element_0index",
            "The matrix lhs, with an element of mhs in each row, in the column that rhs names.",
            &["lhs", "mhs", "rhs"],
            |()| FillElement,
        )
        .listed_as(as_arrays),
        OneHot::def(),
        OpDef::new("_onehot_encode", "one_hot of lhs, in the shape of rhs.", &["lhs", "rhs"], |()| OneHotLike)
            .listed_as(as_arrays),
    ]
}
