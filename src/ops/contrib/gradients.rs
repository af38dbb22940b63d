//! What is done to gradients before an optimiser uses them.

use mxide_graph::builtin::DenseExpression;
use mxide_graph::prelude::*;

operator! {
    /// Scales arrays down so that their L2 norm is at most max_norm.
    "_contrib_clip_by_norm" ("data[]") => struct ClipByNorm {
        /// The number of arrays.
        num_args: u32,
        /// The greatest norm.
        max_norm: f64,
        /// Scale all by one factor, from the norm of all their elements together.
        is_global: bool = false,
        /// With is_global, a norm to use instead of measuring it.
        global_norm: Option<f64> = None,
    }
}

/// The sum of the squares of the elements of some arrays, in f64.
fn sum_of_squares(graph: &mut Graph, arrays: &[Value]) -> Result<Value> {
    let zero = graph.constant(0.0, Spec::new([], DType::F64));
    arrays.iter().try_fold(zero, |total, &array| {
        let flat = graph.reshape(array, [graph.shape(array).size()])?;
        let norm =
            graph.call("norm", &[("out_dtype", &graph.dtype(array).as_float()), ("keepdims", &true)], &[flat])?;
        let norm = graph.reshape(norm, [])?;
        graph.expression([total, norm], |[total, norm]| total + norm * norm)
    })
}

impl Signature for ClipByNorm {
    fn check(&self) -> Result<()> {
        ensure!(self.num_args > 0, "it needs at least one input");
        ensure!(self.max_norm > 0.0, "max_norm must be positive, not {}", self.max_norm);
        if let Some(norm) = self.global_norm {
            ensure!(self.is_global && norm >= 0.0, "global_norm ({norm}) must be at least 0, and needs is_global");
        }
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("arg", self.num_args as usize)
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.num_args as usize)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        (0..shapes.input_count()).try_for_each(|array| shapes.same([array], [array]))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        (0..dtypes.input_count()).try_for_each(|array| dtypes.same([array], [array]))
    }
}

impl Operator for ClipByNorm {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for ClipByNorm {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        let mut outputs = Values::new();
        for arrays in inputs.chunks(if self.is_global { inputs.len() } else { 1 }) {
            let square = match self.global_norm {
                Some(norm) => graph.constant(norm * norm, Spec::new([], DType::F64)),
                None => sum_of_squares(graph, arrays)?,
            };
            let most = self.max_norm;
            let factor =
                graph.expression([square], |[square]| select(square.le(most * most), 1.0, most / square.sqrt()))?;
            for &array in arrays {
                let factor = graph.cast(factor, graph.dtype(array).as_float());
                outputs.push(graph.expression([array, factor], |[x, factor]| x * factor)?);
            }
        }
        Ok(outputs)
    }
}

choice! {
    enum Penalty { None = "none", L1 = "l1", L2 = "l2" }
}

params! {
    struct Regularize {
        /// The penalty: nothing, abs(weight), or half the square of weight.
        reg_type: Penalty,
        /// A factor on the penalty.
        scale: f64,
    }
}

pub fn operators() -> Vec<OpDef> {
    let regularize = |Regularize { reg_type, scale }| {
        DenseExpression(Program::new(|[gradient, weight]| match reg_type {
            Penalty::None => gradient,
            Penalty::L1 => gradient + scale * weight.sign(),
            Penalty::L2 => gradient + scale * weight,
        }))
    };
    let summary = "Adds the slope of a penalty on weight to grad.";
    vec![ClipByNorm::def(), OpDef::new("_contrib_regularize", summary, &["grad", "weight"], regularize)]
}
