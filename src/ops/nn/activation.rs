use mxide_graph::builtin::Formula;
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

pub fn operators() -> Vec<OpDef> {
    let activation = |Activation { act_type }| {
        Formula(Program::new(|[x]| match act_type {
            Function::Relu => x.relu(),
            Function::Sigmoid => x.sigmoid(),
            Function::Softrelu => x.softplus(),
            Function::Softsign => x / (1.0 + x.abs()),
            Function::Tanh => x.tanh(),
        }))
    };
    vec![OpDef::new(
        "Activation _npx_activation",
        "Applies an activation function to each element.",
        &["data"],
        activation,
    )]
}
