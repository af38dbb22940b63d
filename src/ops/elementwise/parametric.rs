//! Expressions with parameters of their own, or with any number of inputs.

use mxide_graph::builtin::{DenseExpression, Expression};
use mxide_graph::params::UNLISTED;
use mxide_graph::prelude::*;
use mxide_graph::sparse::{common_format, sum_of_rows};
use mxide_tensor::Format::RowSparse;

params! {
    pub struct Clip {
        /// The least result.
        pub a_min: Scalar => "float, required",
        /// The greatest result.
        pub a_max: Scalar => "float, required",
    }
}

impl Clip {
    pub const DESCRIPTION: &str = "Limits each element to a range.";

    pub fn program(&self) -> Program {
        let Self { a_min, a_max } = *self;
        Program::new(|[x]| {
            if a_min.get::<f64>() > a_max.get() { select(x.gt(a_max), a_max, a_min) } else { x.clamp(a_min, a_max) }
        })
    }
}

params! {
    struct HardSigmoid {
        /// The slope.
        alpha: f32 = 0.2,
        /// The value at 0.
        beta: f32 = 0.5,
    }
}

params! {
    struct SmoothL1 {
        /// The curve is quadratic where abs(x) is less than 1 / scalar squared.
        scalar: f64 = 1.0 => "float",
    }
}

params! {
    struct Terms {
        /// The number of inputs.
        num_args: u32 => UNLISTED,
    }
}

pub fn operators() -> Vec<OpDef> {
    let clip = |clip: Clip| Expression(clip.program());
    let hard_sigmoid = |HardSigmoid { alpha, beta }| {
        DenseExpression(Program::new(|[x]| {
            let line = x * f64::from(alpha) + f64::from(beta);
            select(line.le(0.0), 0.0, select(line.ge(1.0), 1.0, line))
        }))
    };
    let smooth_l1 = |SmoothL1 { scalar }| {
        let knee = 1.0 / (scalar * scalar);
        DenseExpression(Program::new(|[x]| select(x.abs().gt(knee), x.abs() - 0.5 * knee, x * x * (0.5 / knee))))
    };
    vec![
        OpDef::new("clip _sparse_clip", Clip::DESCRIPTION, &["data"], clip),
        OpDef::new("hard_sigmoid", "alpha * x + beta, limited to the range from 0 to 1.", &["data"], hard_sigmoid),
        OpDef::new("smooth_l1 _npx_smooth_l1", "abs(x), with a quadratic curve around 0.", &["data"], smooth_l1),
        OpDef::new(
            "add_n ElementWiseSum _sparse_ElementWiseSum _sparse_add_n",
            "Adds arrays of one shape.",
            &["args[]"],
            AddN,
        ),
    ]
}

struct AddN(Terms);

impl Signature for AddN {
    fn check(&self) -> Result<()> {
        ensure!(self.0.num_args > 0, "it needs at least one input");
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("arg", self.0.num_args as usize)
    }
}

impl Operator for AddN {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        Ok((common_format(inputs) == Some(RowSparse)).then(|| SparseKernel::new(RowSparse, sum_of_rows)))
    }
}

impl Expand for AddN {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        // A few terms at a time keep each program, and the work of differentiating it, small.
        const TERMS: usize = 7;
        let Spec { shape, dtype } = &outputs[0];
        let is_rounded_often = dtype.is_float() && inputs.len() > 1 + TERMS;
        let partial = Spec::new(shape, if is_rounded_often { dtype.as_float() } else { *dtype });
        let total = inputs[1..].chunks(TERMS).fold(inputs[0], |total, terms| {
            let sum = Program::trace(1 + terms.len(), |terms| {
                vec![terms[1..].iter().fold(terms[0], |sum, &term| sum + term)]
            });
            graph.program(sum, &[&[total], terms].concat(), partial.clone())
        });
        Ok(total.alone())
    }
}
