//! Sums, products, extremes and truth along axes.

use mxide_graph::prelude::*;
use mxide_ops_tensor::rules::{derive, reduced};
use mxide_ops_tensor::{Along, ArgExtreme, Axes, Kind};

use crate::building::{named_axes, reduce, without};
use crate::promotion::{float_or_default, summed, typed_by};
use crate::recipe::{Composed, Recipe};

/// The types that a reduction can be asked for.
pub const RESULT_TYPES: u32 = types::FLOATS | types::of(&[DType::I8, DType::I32, DType::I64]);

params! {
    pub struct Over {
        /// The axes to reduce. None means all of them, and () none.
        axis: Option<Dims> = None,
        /// Keep each reduced axis, with length 1.
        keepdims: bool = false,
    }
}

impl Over {
    pub fn axes(&self, input: &Shape) -> Result<Vec<usize>> {
        named_axes(self.axis.as_ref(), input)
    }

    pub fn shape(&self, input: &Shape) -> Result<Shape> {
        let axes = self.axes(input)?;
        Ok(if self.keepdims { reduced(input, &axes, true) } else { without(input, &axes) })
    }

    /// How many elements make one result.
    pub fn count(&self, input: &Shape) -> Result<usize> {
        Ok(input.permuted(&self.axes(input)?).size())
    }

    /// Adds a reduction that keeps its axes.
    pub fn apply(&self, graph: &mut Graph, kind: Kind, value: Value) -> Result<Value> {
        reduce(graph, kind, value, &self.axes(&graph.shape(value))?)
    }
}

params! {
    struct Accumulating {
        /// The axes to reduce. None means all of them, and () none.
        axis: Option<Dims> = None,
        /// The result's type. By default it follows the input's.
        dtype: Option<TypeIn<{ RESULT_TYPES | types::of(&[DType::Bool]) }>> = None,
        /// Keep each reduced axis, with length 1.
        keepdims: bool = false,
        /// One more term or factor.
        initial: Option<Scalar> = None,
    }
}

params! {
    struct Comparing {
        /// The axes to reduce. None means all of them, and () none.
        axis: Option<Dims> = None,
        /// Keep each reduced axis, with length 1.
        keepdims: bool = false,
        /// One more candidate, which allows empty axes.
        initial: Option<Scalar> = None,
    }
}

struct Reduce {
    kind: Kind,
    over: Over,
    dtype: Option<DType>,
    initial: Option<Scalar>,
}

impl Reduce {
    fn natural_dtype(&self) -> fn(DType) -> DType {
        match self.kind {
            Kind::Sum | Kind::Product => summed,
            Kind::Mean => float_or_default,
            Kind::Max | Kind::Min => |dtype| dtype,
        }
    }
}

impl Recipe for Reduce {
    fn check(&self) -> Result<()> {
        ensure!(self.kind != Kind::Mean || self.initial.is_none(), "a mean has no initial value");
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| {
            let needs_element = matches!(self.kind, Kind::Max | Kind::Min) && self.initial.is_none();
            let is_defined = !needs_element || self.over.count(input)? > 0;
            ensure!(is_defined, "an empty axis of shape {input} has no greatest or least element");
            self.over.shape(input)
        })
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_by(dtypes, self.dtype, self.natural_dtype())
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let from = graph.dtype(inputs[0]);
        let to = self.dtype.unwrap_or(self.natural_dtype()(from));
        let working = if from.as_number() == to.as_number() { to.as_number() } else { DType::F64 };
        // Integers are widened bit by bit as they are reduced.
        let terms = if working == DType::I64 { inputs[0] } else { graph.cast(inputs[0], working) };
        let axes = Axes::exactly(&self.over.axes(&graph.shape(terms))?, graph.shape(terms).len());
        if self.kind == Kind::Mean && working == DType::I64 {
            // As in NumPy, the sum wraps around in the result's type before it is divided.
            let (count, sum) =
                (self.over.count(&graph.shape(terms))?, axes.apply_as(graph, Kind::Sum, terms, working)?);
            ensure!(count > 0, "an empty axis of shape {} has no mean that is an integer", graph.shape(terms));
            let sum = graph.cast(sum, to);
            return Ok(graph.expression([sum], |[sum]| sum / count as f64)?.alone());
        }
        let result = axes.apply_as(graph, self.kind, terms, working)?;
        let Some(initial) = self.initial else { return Ok(result.alone()) };
        let result = graph.expression([result], |[x]| match self.kind {
            Kind::Sum | Kind::Mean => x + initial,
            Kind::Product => x * initial,
            Kind::Max => x.max(initial),
            Kind::Min => x.min(initial),
        })?;
        Ok(result.alone())
    }
}

struct Truth<const IS_ALL: bool>(Over);

impl<const IS_ALL: bool> Recipe for Truth<IS_ALL> {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| self.0.shape(input))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, DType::Bool)
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        // All hold if no element is a counterexample, and any holds if some element is an example.
        let test = |[x]: [Expr; 1]| if IS_ALL { x.eq(0.0) } else { x.ne(0.0) };
        let witnesses = graph.program(Program::new(test), inputs, Spec::new(graph.shape(inputs[0]), DType::F32));
        let count = self.0.apply(graph, Kind::Sum, witnesses)?;
        Ok(graph.expression([count], test)?.alone())
    }
}

struct Search<const IS_MAX: bool>(Along);

impl<const IS_MAX: bool> Signature for Search<IS_MAX> {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let over = Over { axis: self.0.axis.map(|axis| Dims(vec![axis.into()])), keepdims: self.0.keepdims };
        derive(shapes, |input| {
            ensure!(over.count(input)? > 0, "an empty axis of shape {input} cannot be searched");
            over.shape(input)
        })
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, DType::I64)
    }
}

impl<const IS_MAX: bool> Operator for Search<IS_MAX> {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl<const IS_MAX: bool> Kernel for Search<IS_MAX> {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let axis = self.0.axis.filter(|_| !inputs[0].shape.is_empty());
        ArgExtreme::<IS_MAX>(Along { axis, ..self.0 }).cpu(context, inputs, outputs)
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let axis = self.0.axis.filter(|_| !inputs[0].shape.is_empty());
        ArgExtreme::<IS_MAX>(Along { axis, ..self.0 }).gpu(gpu, context, inputs, outputs)
    }
}

pub fn operators() -> Vec<OpDef> {
    let accumulating = |names, about, kind| {
        OpDef::new(names, about, &["a"], move |Accumulating { axis, dtype, keepdims, initial }| {
            Composed(Reduce { kind, over: Over { axis, keepdims }, dtype: dtype.map(|dtype| dtype.0), initial })
        })
    };
    let comparing = |names, about, kind| {
        OpDef::new(names, about, &["a"], move |Comparing { axis, keepdims, initial }| {
            Composed(Reduce { kind, over: Over { axis, keepdims }, dtype: None, initial })
        })
    };
    vec![
        accumulating("_np_sum", "The sum along axes. Booleans give int64.", Kind::Sum),
        accumulating("_np_prod _np_product", "The product along axes. Booleans give int64.", Kind::Product)
            .listed_as(|arguments| arguments.rotate_left(1)),
        accumulating("_npi_mean", "The mean along axes. Integers give float32.", Kind::Mean),
        comparing("_np_max _np_amax", "The greatest element along axes, or NaN if there is one.", Kind::Max),
        comparing("_np_min _np_amin", "The least element along axes, or NaN if there is one.", Kind::Min),
        OpDef::new("_np_all", "Whether no element along axes is 0.", &["data"], |over| Composed(Truth::<true>(over))),
        OpDef::new("_np_any _np_sometrue", "Whether some element along axes is not 0.", &["data"], |over| {
            Composed(Truth::<false>(over))
        }),
        OpDef::new("_npi_argmax", "The index of the greatest element along an axis.", &["data"], Search::<true>),
        OpDef::new("_npi_argmin", "The index of the least element along an axis.", &["data"], Search::<false>),
    ]
}
