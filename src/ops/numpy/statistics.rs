//! Variances and weighted means.

use mxide_graph::prelude::*;
use mxide_ops_tensor::Kind;
use mxide_ops_tensor::rules::derive;

use crate::promotion::{Typing, float_or_default, promoted, typed_by};
use crate::recipe::{Composed, Recipe, shapes_by_building};
use crate::reduce::{Over, RESULT_TYPES};

params! {
    struct Deviations {
        /// The axes to reduce. None means all of them, and () none.
        axis: Option<Dims> = None,
        /// The result's type. By default it is the input's, or float32 for integers.
        dtype: Option<TypeIn<RESULT_TYPES>> = None,
        /// The sum of squares is divided by the number of elements less this.
        ddof: i32 = 0,
        /// Keep each reduced axis, with length 1.
        keepdims: bool = false,
    }
}

struct Spread<const IS_ROOT: bool>(Deviations);

impl<const IS_ROOT: bool> Spread<IS_ROOT> {
    fn over(&self) -> Over {
        Over { axis: self.0.axis.clone(), keepdims: self.0.keepdims }
    }
}

impl<const IS_ROOT: bool> Recipe for Spread<IS_ROOT> {
    fn outputs(&self) -> Names {
        Names::of(&[if IS_ROOT { "std" } else { "var" }, "mean"])
    }

    fn hidden_outputs(&self) -> usize {
        1
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| self.over().shape(input))?;
        shapes.same([], [0, 1])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_by(dtypes, self.0.dtype.map(|dtype| dtype.0), float_or_default)?;
        dtypes.input(0).map_or(Ok(()), |data| dtypes.set_output(1, float_or_default(data)))
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let (over, asked) = (self.over(), self.0.dtype.filter(|dtype| dtype.0 == DType::F64));
        let data = graph.cast(inputs[0], asked.map_or(graph.dtype(inputs[0]).as_float(), |dtype| dtype.0));
        let freedom = (over.count(&graph.shape(data))? as f64 - f64::from(self.0.ddof)).max(0.0);
        let mean = over.apply(graph, Kind::Mean, data)?;
        let squares = graph.expression([data, mean], |[x, mean]| (x - mean) * (x - mean))?;
        let sum = over.apply(graph, Kind::Sum, squares)?;
        let spread = graph.expression([sum], |[sum]| if IS_ROOT { (sum / freedom).sqrt() } else { sum / freedom })?;
        Ok(Values::from_slice(&[spread, mean]))
    }
}

params! {
    struct Average {
        /// The axes to reduce. None means all of them, and () none.
        axis: Option<Dims> = None,
        /// Also give the sum of the weights.
        returned: bool = false,
        /// Whether there are weights.
        weighted: bool = true,
    }
}

impl Recipe for Average {
    fn inputs(&self, declared: Names) -> Names {
        declared.first(1 + usize::from(self.weighted))
    }

    fn outputs(&self) -> Names {
        Names::outputs(2)
    }

    fn hidden_outputs(&self) -> usize {
        usize::from(!self.returned)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| Over { axis: self.axis.clone(), keepdims: false }.shape(input))?;
        // The weights' sum is a scalar, unless they have the data's shape.
        let ranks = [0, shapes.input_count() - 1].map(|input| shapes.partial_input(input).map(|shape| shape.len()));
        match ranks {
            _ if !self.weighted => shapes.set_output(1, Shape::default())?,
            [Some(data), Some(weights)] if data == weights => shapes.same([], [0, 1])?,
            [Some(_), Some(_)] => shapes.set_output(1, Shape::default())?,
            _ => {}
        }
        shapes_by_building(shapes, |graph, inputs| self.build(graph, inputs))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        Typing::Float.apply(dtypes)?;
        dtypes.same([], [0, 1])
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let shape = graph.shape(inputs[0]);
        let dtype = inputs.iter().map(|&input| graph.dtype(input)).fold(DType::Bool, promoted);
        let (over, data) = (Over { axis: self.axis.clone(), keepdims: false }, graph.cast(inputs[0], dtype.as_float()));
        let (result, mut total_shape) = (over.shape(&shape)?, Shape::default());
        let (mean, total) = if self.weighted {
            let (given, mut weights) = (graph.shape(inputs[1]), graph.cast(inputs[1], dtype.as_float()));
            match over.axes(&shape)?[..] {
                _ if given == shape => total_shape = result.clone(),
                [axis] if given[..] == [shape[axis]] => {
                    let lined_up = Shape::from_iter(shape.iter().map(|_| 1)).with(axis, shape[axis]);
                    weights = graph.reshape(weights, lined_up)?;
                }
                _ => bail!("weights of shape {given} fit neither shape {shape} nor the one axis that is averaged"),
            }
            let terms = graph.expression([data, weights], |[x, weight]| x * weight)?;
            let (sum, total) = (over.apply(graph, Kind::Sum, terms)?, over.apply(graph, Kind::Sum, weights)?);
            (graph.expression([sum, total], |[sum, total]| sum / total)?, total)
        } else {
            let count = graph.constant(over.count(&shape)? as f64, Spec::new([], dtype.as_float()));
            (over.apply(graph, Kind::Mean, data)?, count)
        };
        Ok(Values::from_slice(&[graph.reshape(mean, result)?, graph.reshape(total, total_shape)?]))
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![
        OpDef::new("_npi_var", "The variance along axes.", &["a"], |params| Composed(Spread::<false>(params))),
        OpDef::new("_npi_std", "The standard deviation along axes.", &["a"], |params| Composed(Spread::<true>(params))),
        OpDef::new("_npi_average", "The weighted mean along axes.", &["a", "weights"], Composed::<Average>),
    ]
}
