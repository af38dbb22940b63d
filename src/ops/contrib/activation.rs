//! A family of activations with up to two parameters.

use mxide_graph::builtin::DenseExpression;
use mxide_graph::prelude::*;

choice! {
    enum Kind {
        None = "none", Relu = "relu", Linear = "linear", Sigmoid = "sigmoid", HardSigmoid = "hard_sigmoid",
        Tanh = "tanh", Absolute = "absolute", SoftPlus = "soft_plus", SoftSign = "soft_sign", Elu = "elu",
        ReluN = "relun", LogSigmoid = "log_sigmoid", Selu = "selu", Celu = "celu", HardShrink = "hard_shrink",
        SoftShrink = "soft_shrink", TanhShrink = "tanh_shrink", Threshold = "threshold", Gelu = "gelu",
        HardSwish = "hard_swish", Clamp = "clamp",
    }
}

params! {
    struct Activation {
        /// The function; docs/mlcompute.md has the formulas.
        act_type: Kind,
        /// The formula's first parameter, if it is not the usual one.
        a: Option<f64> = None,
        /// The formula's second parameter, if it is not the usual one.
        b: Option<f64> = None,
    }
}

const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

impl Activation {
    fn apply(&self, x: Expr) -> Expr {
        let (a, b) = (|usual| self.a.unwrap_or(usual), |usual| self.b.unwrap_or(usual));
        let leaky = || select(x.ge(0.0), x, a(0.0) * x);
        // The exponential of a large x would overflow, in the side not taken.
        let elu = |alpha: f64| select(x.ge(0.0), x, alpha * x.min(0.0).exp_m1());
        match self.act_type {
            Kind::None => x,
            Kind::Relu => leaky(),
            Kind::Linear => a(1.0) * x + b(0.0),
            Kind::Sigmoid => x.sigmoid(),
            Kind::HardSigmoid => (a(0.2) * x + b(0.5)).clamp(0.0, 1.0),
            Kind::Tanh => a(1.0) * (b(1.0) * x).tanh(),
            Kind::Absolute => x.abs(),
            Kind::SoftPlus => a(1.0) * (b(1.0) * x).softplus(),
            Kind::SoftSign => x / (1.0 + x.abs()),
            Kind::Elu => elu(a(1.0)),
            Kind::ReluN => leaky().min(b(6.0)),
            Kind::LogSigmoid => -(-x).softplus(),
            Kind::Selu => SELU_SCALE * elu(SELU_ALPHA),
            Kind::Celu => select(x.ge(0.0), x, a(1.0) * (x.min(0.0) / a(1.0)).exp_m1()),
            Kind::HardShrink => select(x.abs().le(a(0.5)), 0.0, x),
            Kind::SoftShrink => select(x.gt(a(0.5)), x - a(0.5), select(x.ge(-a(0.5)), 0.0, x + a(0.5))),
            Kind::TanhShrink => x - x.tanh(),
            Kind::Threshold => select(x.le(a(0.0)), b(0.0), x),
            Kind::Gelu => x.gelu(),
            Kind::HardSwish => select(x.le(-3.0), 0.0, select(x.ge(3.0), x, x * (x + 3.0) / 6.0)),
            Kind::Clamp => x.clamp(a(0.0), b(1.0)),
        }
    }
}

pub fn operator() -> OpDef {
    let build = |activation: Activation| DenseExpression(Program::new(|[x]| activation.apply(x)));
    OpDef::new("_contrib_activation", "Applies an activation function with the parameters a and b.", &["data"], build)
}
