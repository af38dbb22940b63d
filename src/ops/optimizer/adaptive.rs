//! Rules that give each element a learning rate of its own.

use mxide_graph::prelude::*;

use crate::laziness::Laziness;
use crate::multi::{Multi, Numbers};
use crate::rule::{InputNames, Rule, clipped, decayed, number, running_mean, sparse_update, update, warmth};
use crate::settings::{define, settings};

settings! {
    struct Adam {
        lr: f32, beta1: f32 = 0.9, beta2: f32 = 0.999, epsilon: f32 = 1e-8, wd: f32 = 0.0, rescale_grad: f32 = 1.0,
        clip_gradient: f32 = -1.0, lazy_update: bool = true,
    }
    struct AdamW {
        lr: f32, beta1: f32 = 0.9, beta2: f32 = 0.999, epsilon: f32 = 1e-8, wd: f32 = 0.0, eta: f32,
        clip_gradient: f32 = -1.0,
    }
    struct MultiAdamW {
        lrs: Tuple<f32>, beta1: f32 = 0.9, beta2: f32 = 0.999, epsilon: f32 = 1e-8, wds: Tuple<f32>, etas: Tuple<f32>,
        clip_gradient: f32 = -1.0, num_weights: i32 = 1,
    }
    struct AdaGrad { lr: f32, epsilon: f32 = 1e-7, wd: f32 = 0.0, rescale_grad: f32 = 1.0, clip_gradient: f32 = -1.0 }
    struct RmsProp {
        lr: f32, gamma1: f32 = 0.95, epsilon: f32 = 1e-8, wd: f32 = 0.0, rescale_grad: f32 = 1.0,
        clip_gradient: f32 = -1.0, clip_weights: f32 = -1.0,
    }
    struct CentredRmsProp {
        lr: f32, gamma1: f32 = 0.95, gamma2: f32 = 0.9, epsilon: f32 = 1e-8, wd: f32 = 0.0, rescale_grad: f32 = 1.0,
        clip_gradient: f32 = -1.0, clip_weights: f32 = -1.0,
    }
    struct Ftml {
        lr: f32, beta1: f32 = 0.6, beta2: f32 = 0.999, epsilon: f64 = 1e-8f32.into(), t: i32, wd: f32 = 0.0,
        rescale_grad: f32 = 1.0, clip_grad: f32 = -1.0,
    }
    struct Ftrl {
        lr: f32, lamda1: f32 = 0.01, beta: f32 = 1.0, wd: f32 = 0.0, rescale_grad: f32 = 1.0,
        clip_gradient: f32 = -1.0,
    }
}

/// The settings of the running means that Adam and its relatives keep.
#[derive(Clone, Copy)]
pub struct Moments {
    pub beta1: f32,
    pub beta2: f32,
    pub epsilon: f32,
    pub clip_gradient: f32,
}

impl Moments {
    /// The new running means of the gradient and of its square.
    pub fn advance(self, grad: Expr, mean: Expr, var: Expr) -> [Expr; 2] {
        let grad = clipped(grad, self.clip_gradient);
        [running_mean(mean, grad, self.beta1), running_mean(var, grad * grad, self.beta2)]
    }

    pub fn direction(self, mean: Expr, var: Expr) -> Expr {
        mean / (var.sqrt() + number(self.epsilon))
    }

    fn adamw(self, [weight, grad, mean, var, lr, wd, eta, scale]: [Expr; 8]) -> [Expr; 3] {
        let [mean, var] = self.advance(grad * scale, mean, var);
        [weight - eta * (lr * self.direction(mean, var) + wd * weight), mean, var]
    }
}

fn adam(s: &Adam, [weight, grad, mean, var]: [Expr; 4]) -> [Expr; 3] {
    let Adam { beta1, beta2, epsilon, clip_gradient, .. } = *s;
    let moments = Moments { beta1, beta2, epsilon, clip_gradient };
    let [mean, var] = moments.advance(decayed(grad * number(s.rescale_grad), weight, s.wd), mean, var);
    [weight - moments.direction(mean, var) * number(s.lr), mean, var]
}

fn adamw(name: &'static str, inputs: InputNames) -> OpDef {
    let summary = "Adam with decoupled weight decay. Nothing changes if rescale_grad is 0 or not finite.";
    define(name, summary, inputs, move |AdamW { lr, beta1, beta2, epsilon, wd, eta, clip_gradient }| {
        let moments = Moments { beta1, beta2, epsilon, clip_gradient };
        let step = |[weight, grad, mean, var, scale]: [Expr; 5]| {
            moments.adamw([weight, grad, mean, var, number(lr), number(wd), number(eta), scale])
        };
        Rule::new(inputs, step).unless_overflowed()
    })
}

fn multi_adamw(name: &'static str, inputs: InputNames) -> OpDef {
    let summary = "AdamW on several weights. Nothing changes if the last input, a scale, is 0 or not finite.";
    define(name, summary, &["data[]"], move |s: MultiAdamW| {
        let MultiAdamW { lrs, beta1, beta2, epsilon, wds, etas, clip_gradient, num_weights } = s;
        let rule = Rule::new(inputs, |operands| Moments { beta1, beta2, epsilon, clip_gradient }.adamw(operands));
        let scalars = [Numbers::Listed(lrs), Numbers::Listed(wds), Numbers::Listed(etas), Numbers::Shared];
        Multi::new(rule.unless_overflowed(), num_weights, scalars)
    })
}

fn adagrad(s: &AdaGrad, [weight, grad, history]: [Expr; 3]) -> [Expr; 2] {
    let grad = clipped(grad * number(s.rescale_grad), s.clip_gradient);
    let history = history + grad * grad;
    [weight - decayed(grad / (history + number(s.epsilon)).sqrt(), weight, s.wd) * number(s.lr), history]
}

fn rmsprop(s: &RmsProp, [weight, grad, square]: [Expr; 3]) -> [Expr; 2] {
    let grad = clipped(decayed(grad * number(s.rescale_grad), weight, s.wd), s.clip_gradient);
    let square = running_mean(square, grad * grad, s.gamma1);
    [clipped(weight - grad / (square + number(s.epsilon)).sqrt() * number(s.lr), s.clip_weights), square]
}

fn centred_rmsprop(s: &CentredRmsProp, [weight, grad, square, mean, step]: [Expr; 5]) -> [Expr; 4] {
    let grad = clipped(decayed(grad * number(s.rescale_grad), weight, s.wd), s.clip_gradient);
    let (square, mean) = (running_mean(square, grad * grad, s.gamma1), running_mean(mean, grad, s.gamma1));
    // Rounding can make a steady gradient's variance negative.
    let deviation = ((square - mean * mean).max(0.0) + number(s.epsilon)).sqrt();
    let step = step * number(s.gamma2) - grad * number(s.lr) / deviation;
    [clipped(weight + step, s.clip_weights), square, mean, step]
}

fn ftml(s: &Ftml, [weight, grad, old_divisor, var, z]: [Expr; 5]) -> [Expr; 4] {
    let grad = clipped(decayed(grad * number(s.rescale_grad), weight, s.wd), s.clip_grad);
    let var = running_mean(var, grad * grad, s.beta2);
    let deviation = (var / warmth(s.beta2, s.t.into())).sqrt() + s.epsilon;
    let divisor = deviation * (warmth(s.beta1, s.t.into()) / f64::from(s.lr));
    let z = running_mean(z, grad, s.beta1) - (divisor - old_divisor * number(s.beta1)) * weight;
    [-z / divisor, divisor, var, z]
}

fn ftrl(s: &Ftrl, [weight, grad, z, old_squares]: [Expr; 4]) -> [Expr; 3] {
    let (grad, lr, l1) = (clipped(grad * number(s.rescale_grad), s.clip_gradient), number(s.lr), number(s.lamda1));
    let squares = old_squares + grad * grad;
    let z = z + (grad - (squares.sqrt() - old_squares.sqrt()) * weight / lr);
    let shrunk = (z.sign() * l1 - z) / ((number(s.beta) + squares.sqrt()) / lr + number(s.wd));
    [select(z.abs().le(l1), 0.0, shrunk), z, squares]
}

pub fn operators() -> Vec<OpDef> {
    vec![
        sparse_update(
            "adam_update _sparse_adam_update",
            "A step of Adam.",
            &["weight", "grad", "mean", "var"],
            adam,
            |s| Laziness::on_request(s.lazy_update),
        ),
        adamw("_adamw_update", &["weight", "grad", "mean", "var", "rescale_grad"]),
        adamw("_mp_adamw_update", &["weight", "grad", "mean", "var", "weight32", "rescale_grad"]),
        multi_adamw("_multi_adamw_update", &["weight", "grad", "mean", "var", "lrs", "wds", "etas", "rescale_grad"]),
        multi_adamw(
            "_multi_mp_adamw_update",
            &["weight", "grad", "mean", "var", "weight32", "lrs", "wds", "etas", "rescale_grad"],
        ),
        sparse_update("_sparse_adagrad_update", "A step of AdaGrad.", &["weight", "grad", "history"], adagrad, |s| {
            // Decay changes every row.
            if s.wd == 0.0 { Laziness::Always } else { Laziness::Never }
        }),
        update("rmsprop_update", "A step of RMSProp.", &["weight", "grad", "n"], rmsprop),
        update(
            "rmspropalex_update",
            "A step of centred RMSProp with momentum.",
            &["weight", "grad", "n", "g", "delta"],
            centred_rmsprop,
        ),
        update("ftml_update", "A step of Follow the Moving Leader.", &["weight", "grad", "d", "v", "z"], ftml),
        sparse_update(
            "ftrl_update _sparse_ftrl_update",
            "A step of Follow the Regularised Leader.",
            &["weight", "grad", "z", "n"],
            ftrl,
            |_| Laziness::IfAllRowSparse,
        ),
    ]
}
