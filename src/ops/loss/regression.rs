use mxide_graph::params::Params;
use mxide_graph::prelude::*;

use crate::labels;

params! {
    struct Scale {
        /// A factor for the gradient.
        grad_scale: f32 = 1.0,
    }
}

struct Regression {
    grad_scale: f64,
    prediction: Program,
    /// The loss's slope, from the prediction less the label.
    slope: fn(Expr) -> Expr,
}

impl Signature for Regression {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        let Some(data) = shapes.input(0) else { return Ok(()) };
        let is_column = data.len() == 2 && data[1] == 1;
        match shapes.partial_input(1) {
            Some(label) if label.is_known() => {
                let fits = label.first() == data.first() && label.size() == data.size();
                ensure!(fits, "a label of shape {label} does not fit data of shape {data}");
                Ok(())
            }
            label if is_column && label.as_ref().is_none_or(|label| label.len() == 1) => shapes.set_input(1, [data[0]]),
            _ => shapes.set_input(1, data),
        }
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        labels::dtypes(dtypes)
    }
}

impl Operator for Regression {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits::LOSS
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.set(0, |g| {
            let (output, label, shape) = (g.output(0), g.input(1), g.input_spec(0).shape);
            let scale = self.grad_scale / shape.size_of(shape.len().min(1)..).max(1) as f64;
            let label = g.reshape(label, shape)?;
            g.expression([output, label], |[output, label]| (self.slope)(output - label) * scale)
        })
    }
}

impl Kernel for Regression {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.prediction.evaluate(&inputs[..1], outputs)
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        gpu.evaluate(&self.prediction, &inputs[..1], outputs)
    }
}

pub fn operators() -> Vec<OpDef> {
    let def = |names, description, predict: fn(Expr) -> Expr, slope: fn(Expr) -> Expr| {
        OpDef::from_attrs(names, description, &["data", "label"], Scale::fields, move |attrs| {
            // MXNet's forward pass reads no attribute, so a model that only predicts may carry any.
            let known = attrs.clone().into_iter().filter(|(key, _)| key == "grad_scale").collect();
            let grad_scale = Scale::parse(&known)?.grad_scale.into();
            Ok(Box::new(Regression { grad_scale, prediction: Program::new(|[x]| predict(x)), slope }))
        })
    };
    vec![
        def(
            "LinearRegressionOutput _sparse_LinearRegressionOutput",
            "Passes data on, with the gradient of half its mean squared distance from the label.",
            |x| x,
            |error| error,
        ),
        def(
            "LogisticRegressionOutput _sparse_LogisticRegressionOutput",
            "Computes a sigmoid, with the gradient of its mean cross entropy with the label.",
            Expr::sigmoid,
            |error| error,
        ),
        def(
            "MAERegressionOutput _sparse_MAERegressionOutput",
            "Passes data on, with the gradient of its mean absolute distance from the label.",
            |x| x,
            |error| select(error.gt(0.0), 1.0, -1.0),
        ),
    ]
}
