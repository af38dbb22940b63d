//! Inserting slices across an axis.

use mxide_graph::prelude::*;
use mxide_ops_tensor::rules::{derive, product, typed_as_first};

use crate::building::{along, concat, flattened, positions, stretched, take, with_rank};
use crate::delete::{resolve_index, slice_of};
use crate::recipe::{Composed, Recipe, shapes_by_building};

params! {
    struct Insertion {
        /// The value to insert, in place of the input values.
        val: Option<f64> = None,
        /// The start of the slice of places.
        start: Option<i32> = None,
        /// The end of the slice of places.
        stop: Option<i32> = None,
        /// The step of the slice of places.
        step: Option<i32> = None,
        /// The one place.
        int_ind: Option<i32> = None,
        /// The axis to insert along. By default the input is flattened.
        axis: Option<i32> = None,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Places {
    One,
    Slice,
    Input,
}

/// For old slices followed by new ones, the order that puts each new one before the old one that its input names.
struct Interleave;

impl GivenOutputs for Interleave {}

impl Operator for Interleave {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for Interleave {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (places, order) = (inputs[0].cast::<i64>()?, outputs[0].data::<i64>());
        let len = order.len() - places.len();
        let located = places.iter().zip(len..).map(|(&place, new)| Ok((resolve_index(place, len, len + 1)?, new)));
        let mut located = located.try_values()?;
        located.sort_unstable();
        let (mut located, mut old) = (located.into_iter().peekable(), 0..len);
        for source in order {
            let new = located.next_if(|&(place, _)| place == old.start).map(|(_, new)| new);
            *source = new.or_else(|| old.next()).unwrap_or(0) as i64;
        }
        Ok(())
    }
}

struct Insert(Insertion, Places);

impl Insert {
    /// How many slices it inserts, as far as the shapes tell. `places` is that of the last input.
    fn count(&self, shape: &Shape, axis: usize, values: Option<Shape>, places: Option<Shape>) -> Result<usize> {
        let place_count = match self.1 {
            Places::One => 1,
            Places::Slice if shape[axis] == UNKNOWN => UNKNOWN,
            Places::Slice => slice_of(shape[axis], self.0.start, self.0.stop, self.0.step)?.1,
            Places::Input => places.map_or(UNKNOWN, |places| product(&places)),
        };
        let values_axis = if self.1 == Places::One { 0 } else { axis };
        let value_count = values.map_or(UNKNOWN, |values| with_rank(&values, shape.len())[values_axis]);
        Ok(if place_count == 1 { value_count } else { place_count })
    }

    fn one_place(&self, len: usize) -> Result<usize> {
        let index = self.0.int_ind.ok_or_else(|| error!("int_ind must be given"))?;
        resolve_index(index.into(), len, len + 1)
    }

    /// A vector of the places, along an axis of some length.
    fn places(&self, graph: &mut Graph, inputs: &[Value], len: usize) -> Result<Value> {
        let Insertion { start, stop, step, .. } = self.0;
        let (first, count, step) = match self.1 {
            Places::Slice => slice_of(len, start, stop, step)?,
            Places::One => (self.one_place(len)?, 1, 1),
            Places::Input => {
                let places = inputs[inputs.len() - 1];
                let shape = graph.shape(places);
                ensure!(shape.len() <= 1, "obj must be a scalar or a vector, but has shape {shape}");
                return flattened(graph, places);
            }
        };
        let at = positions(graph, count, DType::I64)?;
        graph.expression([at], |[at]| at * step as f64 + first as f64)
    }
}

impl Recipe for Insert {
    fn inputs(&self, declared: Names) -> Names {
        declared.iter().filter(|name| self.0.val.is_none() || name != "values").map(String::from).collect()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let values = if self.0.val.is_some() { Some(Shape::default()) } else { shapes.partial_input(1) };
        let places = shapes.partial_input(shapes.input_count() - 1);
        derive(shapes, |input| {
            let (shape, axis) = match self.0.axis {
                None => ([product(input)].into(), 0),
                Some(_) if input.is_empty() => return Ok(input.clone()),
                Some(axis) => (input.clone(), input.axis(axis)?),
            };
            let count = self.count(&shape, axis, values, places)?;
            Ok(shape.with(axis, shape[axis].saturating_add(count)))
        })?;
        shapes_by_building(shapes, |graph, inputs| self.build(graph, inputs))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        let last = dtypes.input_count() - 1;
        if self.1 == Places::Input {
            dtypes.suggest_input(last, Some(DType::I64));
            let places = dtypes.input(last).unwrap_or(DType::I64);
            ensure!(!places.is_float(), "obj must hold integers, not {places}");
        }
        typed_as_first(dtypes)
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let dtype = graph.dtype(inputs[0]);
        let mut values = self.0.val.map_or_else(|| inputs[1], |value| graph.constant(value, Spec::new([], dtype)));
        if self.0.axis.is_some() && graph.shape(inputs[0]).is_empty() {
            return Ok(stretched(graph, values, Spec::new([], dtype))?.alone());
        }
        let (old, axis) = along(graph, inputs[0], self.0.axis)?;
        let (shape, given) = (graph.shape(old), graph.shape(values));
        let (places, lined_up) = (self.places(graph, inputs, shape[axis])?, with_rank(&given, shape.len()));
        ensure!(lined_up.size() == given.size(), "values of shape {given} have more axes than shape {shape}");
        values = graph.reshape(values, lined_up)?;
        if self.1 == Places::One {
            // As in NumPy, the first axis of the values then runs along the axis of insertion.
            values = graph.permute(values, &Vec::from_iter((1..=axis).chain([0]).chain(axis + 1..shape.len())));
        }
        let count = match graph.shape(places)[0] {
            1 => graph.shape(values)[axis],
            count => count,
        };
        let new = stretched(graph, values, Spec::new(shape.with(axis, count), dtype))?;
        if self.1 == Places::One {
            let place = self.one_place(shape[axis])?;
            let parts = [graph.slice(old, axis, 0, place), new, graph.slice(old, axis, place, shape[axis] - place)];
            return Ok(concat(graph, &parts, axis)?.alone());
        }
        let (all, places) =
            (concat(graph, &[old, new], axis)?, graph.broadcast(places, Spec::new([count], DType::I64)));
        let order = graph.add_one("_interleave", Interleave, &[places], Spec::new([shape[axis] + count], DType::I64));
        Ok(take(graph, all, order, axis)?.alone())
    }
}

pub fn operators() -> Vec<OpDef> {
    let insert = |name, inputs, places| {
        let about = "An array with values inserted before some places along an axis.";
        OpDef::new(name, about, inputs, move |params| Composed(Insert(params, places)))
    };
    vec![
        insert("_npi_insert_scalar", &["arr", "values"], Places::One),
        insert("_npi_insert_slice", &["arr", "values"], Places::Slice),
        insert("_npi_insert_tensor", &["arr", "values", "obj"], Places::Input),
    ]
}
