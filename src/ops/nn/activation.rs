use std::iter::repeat_n;

use mxide_graph::builtin::DenseExpression;
use mxide_graph::prelude::*;

choice! {
    enum Function { Relu = "relu", Sigmoid = "sigmoid", Softrelu = "softrelu", Softsign = "softsign", Tanh = "tanh" }
}

params! {
    struct Activation {
        /// The function.
        act_type: Function,
    }
}

/// `x` where it is positive, and `x * slope` elsewhere.
pub fn leaky(x: Expr, slope: impl Into<Expr>) -> Expr {
    select(x.gt(0.0), x, x * slope.into())
}

choice! {
    enum Leak { Leaky = "leaky", Elu = "elu", Selu = "selu", Gelu = "gelu", Prelu = "prelu", Rrelu = "rrelu" }
}

operator! {
    /// Applies one of the relatives of ReLU that do not discard negative values.
    "LeakyReLU" | "_npx_leaky_relu" ("data", "gamma") => struct LeakyRelu {
        /// The function. prelu learns its slopes, gamma; rrelu draws them in training, and otherwise uses their mean.
        act_type: Leak = Leak::Leaky,
        /// The factor for negative values of leaky and elu.
        slope: f32 = 0.25,
        /// The least slope of rrelu.
        lower_bound: f32 = 0.125,
        /// The greatest slope of rrelu.
        upper_bound: f32 = 0.334,
    }
}

impl Signature for LeakyRelu {
    fn inputs(&self, declared: Names) -> Names {
        declared.first(if self.act_type == Leak::Prelu { 2 } else { 1 })
    }

    fn outputs(&self) -> Names {
        Names::of(&["output", "mask"]).first(1 + self.hidden_outputs())
    }

    fn hidden_outputs(&self) -> usize {
        (self.act_type == Leak::Rrelu).into()
    }

    fn initializer(&self, input: usize) -> Option<&'static str> {
        (input == 1).then_some(r#"["Constant", {"value": 0.25}]"#)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], 0..shapes.output_count())?;
        if self.act_type != Leak::Prelu {
            return Ok(());
        }
        let may_be_vector = shapes.partial_input(1).is_none_or(|gamma| gamma.len() == 1 && !gamma.is_known());
        match shapes.partial_input(0) {
            Some(data) if may_be_vector && !data.is_empty() => shapes.set_input(1, [data[1.min(data.len() - 1)]]),
            _ => Ok(()),
        }
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.all_same_or_mixed_precision()
    }
}

impl Operator for LeakyRelu {
    fn compute(&self) -> Compute<'_> {
        if self.act_type == Leak::Rrelu { Compute::Kernel(self) } else { Compute::Composite(self) }
    }

    fn traits(&self) -> Traits {
        Traits { is_random: self.act_type == Leak::Rrelu, ..Traits::default() }
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        if self.act_type != Leak::Rrelu {
            return g.by_definition();
        }
        let operands = [g.grad(0), g.input(0), g.output(1)];
        g.set(0, |g| g.expression(operands, |[dy, x, slope]| select(x.gt(0.0), dy, dy * slope)))
    }
}

impl Expand for LeakyRelu {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
        const SELU_SLOPE: f64 = 1.673_263_242_354_377_2;
        let (data, slope) = (inputs[0], f64::from(self.slope));
        let result = match self.act_type {
            Leak::Leaky | Leak::Rrelu => graph.expression([data], |[x]| leaky(x, slope)),
            Leak::Elu => graph.expression([data], |[x]| x.elu(slope)),
            Leak::Selu => graph.expression([data], |[x]| x.elu(SELU_SLOPE) * SELU_SCALE),
            Leak::Gelu => graph.expression([data], |[x]| x.gelu()),
            Leak::Prelu => {
                // Gamma's axes are the data's first, except that a vector is one slope for each channel.
                let (whole, given) = (&outputs[0].shape, graph.shape(inputs[1]));
                let before = usize::from(given.len() == 1 && whole.len() > 1);
                let after = whole.len().saturating_sub(before + given.len());
                let shape: Shape = repeat_n(1, before).chain(given.iter().copied()).chain(repeat_n(1, after)).collect();
                ensure!(
                    shape.broadcast(whole).as_ref() == Ok(whole),
                    "gamma of shape {shape} does not fit data of shape {whole}"
                );
                let slopes = graph.reshape(inputs[1], shape)?;
                let data = graph.cast(data, outputs[0].dtype);
                graph.expression([data, slopes], |[x, slope]| leaky(x, slope))
            }
        };
        Ok(result?.alone())
    }
}

impl Kernel for LeakyRelu {
    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (low, width) = (f64::from(self.lower_bound), f64::from(self.upper_bound - self.lower_bound));
        let [output, slopes] = outputs else { unreachable!() };
        let mut fractions = OwnedTensor::new(Spec::new(slopes.shape, slopes.dtype))?;
        if context.is_train {
            Op::named("_random_uniform_like", &[])?.require_kernel()?.cpu(
                context,
                inputs,
                &mut [fractions.view_mut()],
            )?;
        }
        let slope = Program::new(|[fraction]| low + width * if context.is_train { fraction } else { 0.5.into() });
        slope.evaluate(&[fractions.view()], &mut [slopes.reborrow()])?;
        Program::new(|[x, slope]| leaky(x, slope)).evaluate(&[inputs[0], slopes.view()], &mut [output.reborrow()])
    }
}

pub fn operators() -> Vec<OpDef> {
    let activation = |Activation { act_type }| {
        DenseExpression(Program::new(|[x]| match act_type {
            Function::Relu => x.relu(),
            Function::Sigmoid => x.sigmoid(),
            Function::Softrelu => x.softplus(),
            Function::Softsign => x / (1.0 + x.abs()),
            Function::Tanh => x.tanh(),
        }))
    };
    vec![
        OpDef::new(
            "Activation _npx_activation",
            "Applies an activation function to each element.",
            &["data"],
            activation,
        )
        .monitored_by_position(),
        LeakyRelu::def(),
    ]
}
