//! Sums, products, extremes and moments along axes.

use mxide_graph::prelude::*;
use mxide_kernels::reduce::Reduction;

use crate::narrow::reduce_as;
use crate::rules::{derive, reduced};
use crate::sparse::Total;

params! {
    pub struct Axes {
        /// The axes to reduce. None or () means all of them.
        axis: Option<Dims> = None,
        /// Keep each reduced axis, with length 1.
        keepdims: bool = false,
        /// Reduce the axes that axis does not name.
        exclude: bool = false,
    }
}

impl Axes {
    pub fn new(axis: &Option<Dims>, keepdims: bool) -> Self {
        Self { axis: axis.clone(), keepdims, exclude: false }
    }

    /// Just these axes of `rank`, which may be none.
    pub fn exactly(axes: &[usize], rank: usize) -> Self {
        let others = (0..rank).filter(|axis| !axes.contains(axis)).map(|axis| axis as i64);
        Self { axis: Some(Dims(others.collect())), keepdims: true, exclude: true }
    }

    pub fn keeps_dims(&self) -> bool {
        self.keepdims
    }

    pub fn resolve(&self, shape: &Shape) -> Result<Vec<usize>> {
        let named = self.axis.as_ref().map_or(Ok(Vec::new()), |axis| axis.axes(shape))?;
        Ok((0..shape.len()).filter(|axis| named.is_empty() || named.contains(axis) != self.exclude).collect())
    }

    /// The result's shape as it lines up with the input's.
    pub fn kept(&self, shape: &Shape) -> Result<Shape> {
        Ok(reduced(shape, &self.resolve(shape)?, true))
    }

    /// How many elements make one result.
    pub fn count(&self, shape: &Shape) -> Result<usize> {
        Ok(shape.permuted(&self.resolve(shape)?).size())
    }

    pub fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| Ok(reduced(input, &self.resolve(input)?, self.keepdims)))
    }

    /// The input, the output and the output's gradient, which broadcast together.
    pub fn lined_up(&self, g: &mut Backward) -> Result<[Value; 3]> {
        let (x, y, dy) = (g.input(0), g.output(0), g.grad(0));
        let kept = self.kept(&g.shape(x))?;
        Ok([x, g.reshape(y, &kept)?, g.reshape(dy, kept)?])
    }

    /// Adds a reduction that keeps its axes.
    pub fn apply(&self, graph: &mut Graph, kind: Kind, value: Value) -> Result<Value> {
        self.apply_as(graph, kind, value, graph.dtype(value))
    }

    /// As [`apply`](Self::apply), with a result of the value's type or of the one that this is computed in.
    pub fn apply_as(&self, graph: &mut Graph, kind: Kind, value: Value, dtype: DType) -> Result<Value> {
        let output = Spec::new(self.kept(&graph.shape(value))?, dtype);
        Ok(graph.add_one("_reduce", Reduce(kind, self.clone()), &[value], output))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Sum,
    Mean,
    Product,
    Max,
    Min,
}

impl Kind {
    fn fold(self) -> Reduction {
        match self {
            Self::Sum | Self::Mean => Reduction::Sum,
            Self::Product => Reduction::Product,
            Self::Max => Reduction::Max,
            Self::Min => Reduction::Min,
        }
    }
}

struct Reduce(Kind, Axes);

impl Signature for Reduce {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if let (Kind::Max | Kind::Min, Some(input)) = (self.0, shapes.input(0)) {
            ensure!(self.1.count(&input)? > 0, "an empty axis of shape {input} has no greatest or least element");
        }
        self.1.shapes(shapes)
    }
}

impl Operator for Reduce {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (Self(kind, axes), spec) = (self, g.input_spec(0));
        let [x, y, dy] = axes.lined_up(g)?;
        g.set(0, |g| match kind {
            Kind::Sum => Ok(g.broadcast(dy, spec)),
            Kind::Mean => {
                let count = axes.count(&spec.shape)? as f64;
                Ok(g.program(Program::new(|[dy]| dy / count), &[dy], spec))
            }
            // Dividing the product by a factor cannot bring back what a zero took away.
            Kind::Product => {
                let (is_zero, factors) =
                    (g.expression([x], |[x]| x.eq(0.0))?, g.expression([x], |[x]| select(x.eq(0.0), 1.0, x))?);
                let (zeros, rest) = (axes.apply(g, Kind::Sum, is_zero)?, axes.apply(g, Kind::Product, factors)?);
                g.expression([dy, is_zero, factors, zeros, rest], |[dy, is_zero, factor, zeros, rest]| {
                    select(zeros.eq(is_zero), dy * (rest / factor), 0.0)
                })
            }
            Kind::Max | Kind::Min => g.expression([dy, x, y], |[dy, x, y]| select(x.eq(y), dy, 0.0)),
        })
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        match self.0 {
            Kind::Sum => Total::Sum.kernel(&self.1, inputs),
            Kind::Mean => Total::Mean.kernel(&self.1, inputs),
            Kind::Product | Kind::Max | Kind::Min => Ok(None),
        }
    }
}

impl Kernel for Reduce {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (Self(kind, axes), input) = (self, inputs[0]);
        let is_undefined = *kind == Kind::Mean && input.bytes.is_empty() && !input.dtype.is_float();
        ensure!(!is_undefined, "an empty axis of shape {} has no mean that is an integer", input.shape);
        with_number!(input.dtype, T => {
            let is_narrow = outputs[0].dtype != T::DTYPE;
            let mut wide = Scratch::<T>::new(if is_narrow { outputs[0].shape.size() } else { 0 })?;
            let output = if is_narrow { &mut wide[..] } else { outputs[0].data::<T>() };
            reduce_as(kind.fold(), input, &axes.kept(input.shape)?, output)?;
            if *kind == Kind::Mean {
                let count = T::of_i64((input.shape.size() / output.len()) as i64);
                parallel::for_rows(output, 1, 1, |_, sums| sums.iter_mut().for_each(|sum| *sum /= count));
            }
            if is_narrow {
                outputs[0].store(&wide);
            }
        });
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (x, output) = (&inputs[0], outputs[0].reshaped(self.1.kept(&inputs[0].shape)?));
        match (self.0, x.shape.size() / output.shape.size()) {
            (Kind::Mean, 0) => unsupported(),
            (Kind::Mean, count) => {
                gpu.set(&output, [&gpu.reduced(Reduction::Sum, &output.shape, [x], |[x]| x)?], |[sum]| {
                    sum / Scalar::Integer(count as i64)
                })
            }
            (kind, _) => gpu.reduce(kind.fold(), &output, [x], |[x]| x),
        }
    }
}

/// Reduces a function of each element.
struct ReduceTerms {
    kind: Kind,
    axes: Axes,
    term: fn(Expr) -> Expr,
    /// The same result from the stored values of a sparse array, if that gives it.
    sparse_total: Option<Total>,
}

impl Signature for ReduceTerms {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.axes.shapes(shapes)
    }
}

impl Operator for ReduceTerms {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        self.sparse_total.map_or(Ok(None), |total| total.kernel(&self.axes, inputs))
    }
}

impl Expand for ReduceTerms {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        let wide = graph.cast(inputs[0], graph.dtype(inputs[0]).as_number());
        let terms = graph.expression([wide], |[x]| (self.term)(x))?;
        Ok(self.axes.apply(graph, self.kind, terms)?.alone())
    }
}

operator! {
    /// The mean and the variance along axes.
    "moments" ("data") => struct Moments {
        /// The axes to reduce. None or () means all of them.
        axes: Option<Dims> = None,
        /// Keep each reduced axis, with length 1.
        keepdims: bool = false,
    }
}

impl Signature for Moments {
    fn outputs(&self) -> Names {
        Names::outputs(2)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        Axes::new(&self.axes, self.keepdims).shapes(shapes)?;
        shapes.same([], [0, 1])
    }
}

impl Operator for Moments {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Moments {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        let axes = Axes::new(&self.axes, true);
        let data = graph.cast(inputs[0], graph.dtype(inputs[0]).as_float());
        let mean = axes.apply(graph, Kind::Mean, data)?;
        let squares = graph.expression([data, mean], |[x, mean]| (x - mean) * (x - mean))?;
        Ok(Values::from_slice(&[mean, axes.apply(graph, Kind::Mean, squares)?]))
    }
}

pub fn operators() -> Vec<OpDef> {
    let plain = |names, about, kind| OpDef::new(names, about, &["data"], move |axes| Reduce(kind, axes));
    let of_terms = |names, about, kind, sparse_total, term: fn(Expr) -> Expr| {
        OpDef::new(names, about, &["data"], move |axes| ReduceTerms { kind, axes, term, sparse_total })
    };
    vec![
        plain("sum sum_axis _sparse_sum", "The sum along axes.", Kind::Sum),
        plain("mean _sparse_mean", "The mean along axes.", Kind::Mean),
        plain("prod", "The product along axes.", Kind::Product),
        plain("max max_axis", "The greatest element along axes, or NaN if there is one.", Kind::Max),
        plain("min min_axis", "The least element along axes, or NaN if there is one.", Kind::Min),
        of_terms("nansum", "The sum along axes, skipping NaN.", Kind::Sum, None, |x| select(x.eq(x), x, 0.0)),
        of_terms("nanprod", "The product along axes, skipping NaN.", Kind::Product, None, |x| select(x.eq(x), x, 1.0)),
        of_terms("_square_sum", "The sum of squares along axes.", Kind::Sum, Some(Total::Squares), |x| x * x),
        Moments::def(),
    ]
}
