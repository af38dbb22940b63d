//! Gradient descent, with or without momentum.

use mxide_graph::prelude::*;

use crate::laziness::Laziness;
use crate::multi::{Multi, Numbers};
use crate::rule::{InputNames, Rule, clipped, decayed, number, running_mean, sparse_update, update};
use crate::settings::{define, settings};

settings! {
    struct Sgd {
        lr: f32, wd: f32 = 0.0, rescale_grad: f32 = 1.0, clip_gradient: f32 = -1.0,
        lazy_update: bool = true,
    }
    struct SgdMomentum {
        lr: f32, momentum: f32 = 0.0, wd: f32 = 0.0, rescale_grad: f32 = 1.0, clip_gradient: f32 = -1.0,
        lazy_update: bool = true,
    }
    struct Nesterov { lr: f32, momentum: f32 = 0.0, wd: f32 = 0.0, rescale_grad: f32 = 1.0, clip_gradient: f32 = -1.0 }
    struct SignSgd {
        lr: f32, wd: f32 = 0.0,
        #[ignored = "MXNet takes the sign of the gradient as it is"] rescale_grad: f32 = 1.0,
        #[ignored = "a limit changes no sign"] clip_gradient: f32 = -1.0,
    }
    struct Signum {
        lr: f32, momentum: f32 = 0.0, wd: f32 = 0.0, rescale_grad: f32 = 1.0, clip_gradient: f32 = -1.0,
        wd_lh: f32 = 0.0,
    }
    struct Listed {
        lrs: Tuple<f32>, wds: Tuple<f32>, rescale_grad: f32 = 1.0, clip_gradient: f32 = -1.0, num_weights: i32 = 1,
    }
    struct ListedMomentum {
        lrs: Tuple<f32>, wds: Tuple<f32>, momentum: f32 = 0.0, rescale_grad: f32 = 1.0, clip_gradient: f32 = -1.0,
        num_weights: i32 = 1,
    }
    struct Loaded { rescale_grad: f32 = 1.0, clip_gradient: f32 = -1.0, num_weights: i32 = 1 }
    struct LoadedMomentum {
        momentum: f32 = 0.0, rescale_grad: f32 = 1.0, clip_gradient: f32 = -1.0, num_weights: i32 = 1,
    }
}

/// The factor on a gradient, and the limit that applies after it.
struct Scaling(f32, f32);

impl Scaling {
    fn apply(self, grad: Expr) -> Expr {
        clipped(grad * number(self.0), self.1)
    }

    /// What descent takes off a weight.
    fn step(self, [weight, grad, lr, wd]: [Expr; 4]) -> Expr {
        lr * (self.apply(grad) + wd * weight)
    }

    fn descend(self, operands: [Expr; 4]) -> [Expr; 1] {
        [operands[0] - self.step(operands)]
    }

    fn coast(self, momentum: f32, [weight, grad, velocity, lr, wd]: [Expr; 5]) -> [Expr; 2] {
        let velocity = velocity * number(momentum) - self.step([weight, grad, lr, wd]);
        [weight + velocity, velocity]
    }
}

fn sgd(s: &Sgd, [weight, grad]: [Expr; 2]) -> [Expr; 1] {
    Scaling(s.rescale_grad, s.clip_gradient).descend([weight, grad, number(s.lr), number(s.wd)])
}

fn sgd_momentum(s: &SgdMomentum, [weight, grad, velocity]: [Expr; 3]) -> [Expr; 2] {
    Scaling(s.rescale_grad, s.clip_gradient).coast(s.momentum, [weight, grad, velocity, number(s.lr), number(s.wd)])
}

fn nesterov(s: &Nesterov, [weight, grad, velocity]: [Expr; 3]) -> [Expr; 2] {
    let step = Scaling(s.rescale_grad, s.clip_gradient).step([weight, grad, number(s.lr), number(s.wd)]);
    let velocity = velocity * number(s.momentum) - step;
    [weight + (velocity * number(s.momentum) - step), velocity]
}

fn sign_sgd(s: &SignSgd, [weight, grad]: [Expr; 2]) -> [Expr; 1] {
    [weight - decayed(grad.sign(), weight, s.wd) * number(s.lr)]
}

fn signum(s: &Signum, [weight, grad, velocity]: [Expr; 3]) -> [Expr; 2] {
    let grad = decayed(Scaling(s.rescale_grad, s.clip_gradient).apply(grad), weight, s.wd);
    let velocity = running_mean(velocity, -grad, s.momentum);
    [weight - decayed(-velocity.sign(), weight, s.wd_lh) * number(s.lr), velocity]
}

/// The operators for several weights, without momentum, with rates in parameters and with rates in arrays.
fn several(listed: &'static str, loaded: &'static str, inputs: InputNames) -> [OpDef; 2] {
    let rule = move |scaling: Scaling| Rule::new(inputs, |operands| scaling.descend(operands));
    [
        define(listed, "Gradient descent on several weights.", &["data[]"], move |s: Listed| {
            let rates = [s.lrs, s.wds].map(Numbers::Listed);
            Multi::new(rule(Scaling(s.rescale_grad, s.clip_gradient)), s.num_weights, rates)
        }),
        define(loaded, "Gradient descent on several weights, with rates in arrays.", &["data[]"], move |s: Loaded| {
            Multi::new(rule(Scaling(s.rescale_grad, s.clip_gradient)), s.num_weights, LOADED_RATES)
        }),
    ]
}

const LOADED_RATES: [Numbers; 2] = [Numbers::Loaded, Numbers::Loaded];

/// As [`several`], with momentum.
fn several_with_momentum(listed: &'static str, loaded: &'static str, inputs: InputNames) -> [OpDef; 2] {
    let rule = move |scaling: Scaling, momentum| Rule::new(inputs, |operands| scaling.coast(momentum, operands));
    let from_lists = move |s: ListedMomentum| {
        let rule = rule(Scaling(s.rescale_grad, s.clip_gradient), s.momentum);
        Multi::new(rule, s.num_weights, [s.lrs, s.wds].map(Numbers::Listed))
    };
    let from_arrays = move |s: LoadedMomentum| {
        Multi::new(rule(Scaling(s.rescale_grad, s.clip_gradient), s.momentum), s.num_weights, LOADED_RATES)
    };
    [
        define(listed, "Descent with momentum on several weights.", &["data[]"], from_lists),
        define(loaded, "Descent with momentum on several weights, with rates in arrays.", &["data[]"], from_arrays),
    ]
}

pub fn operators() -> Vec<OpDef> {
    let (plain, mixed): (InputNames, InputNames) = (&["weight", "grad", "mom"], &["weight", "grad", "mom", "weight32"]);
    let mut defs = vec![
        sparse_update("sgd_update _sparse_sgd_update", "Gradient descent.", &["weight", "grad"], sgd, |s| {
            Laziness::on_request(s.lazy_update)
        }),
        update("mp_sgd_update", "Gradient descent on a float32 copy.", &["weight", "grad", "weight32"], sgd),
        sparse_update("sgd_mom_update _sparse_sgd_mom_update", "Descent with momentum.", plain, sgd_momentum, |s| {
            Laziness::on_request(s.lazy_update)
        }),
        update("mp_sgd_mom_update", "Descent with momentum on a float32 copy.", mixed, sgd_momentum),
        update("nag_mom_update", "Descent with Nesterov's momentum.", plain, nesterov),
        update("mp_nag_mom_update", "Descent with Nesterov's momentum on a float32 copy.", mixed, nesterov),
        update("signsgd_update", "Descent by the gradient's sign.", &["weight", "grad"], sign_sgd),
        update("signum_update", "Descent by the sign of the gradient's running mean.", plain, signum),
    ];
    let multi = [
        several("multi_sgd_update", "preloaded_multi_sgd_update", &["weight", "grad", "lrs", "wds"]),
        several("multi_mp_sgd_update", "preloaded_multi_mp_sgd_update", &["weight", "grad", "weight32", "lrs", "wds"]),
        several_with_momentum(
            "multi_sgd_mom_update",
            "preloaded_multi_sgd_mom_update",
            &["weight", "grad", "mom", "lrs", "wds"],
        ),
        several_with_momentum(
            "multi_mp_sgd_mom_update",
            "preloaded_multi_mp_sgd_mom_update",
            &["weight", "grad", "mom", "weight32", "lrs", "wds"],
        ),
    ];
    defs.extend(multi.into_iter().flatten());
    defs
}
