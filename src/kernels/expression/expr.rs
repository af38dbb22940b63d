//! The values that an expression computes with while it is being traced.

use std::cell::RefCell;

use mxide_tensor::Scalar;

use super::{Binary, Step, Unary};

thread_local! {
    static STEPS: RefCell<Vec<Step>> = const { RefCell::new(Vec::new()) };
}

/// One element of an operand or of an intermediate result. It means nothing outside the trace that made it.
#[derive(Clone, Copy, Debug)]
pub struct Expr(pub(super) usize);

/// Runs `expression`, and returns what it computed and the steps that it took.
pub(super) fn record<R>(expression: impl FnOnce() -> R) -> (R, Vec<Step>) {
    let outer = STEPS.take();
    let result = expression();
    (result, STEPS.replace(outer))
}

impl Expr {
    pub(super) fn new(step: Step) -> Self {
        // Looking a short way back finds the repeats that differentiating makes, and keeps tracing linear.
        const MEMORY: usize = 256;
        STEPS.with_borrow_mut(|steps| {
            let age = steps.iter().rev().take(MEMORY).position(|earlier| *earlier == step).unwrap_or_else(|| {
                steps.push(step);
                0
            });
            Self(steps.len() - 1 - age)
        })
    }

    fn step(self) -> Step {
        STEPS.with_borrow(|steps| steps[self.0])
    }

    fn constant(self) -> Option<Scalar> {
        if let Step::Constant(value) = self.step() { Some(value) } else { None }
    }

    fn is_sigmoid_of(self, other: Self) -> bool {
        self.step() == Step::Unary(Unary::Sigmoid, other.0)
    }

    pub(super) fn is(self, value: i64) -> bool {
        self.constant() == Some(Scalar::Integer(value))
    }

    pub fn unary(self, function: Unary) -> Self {
        Self::new(Step::Unary(function, self.0))
    }

    pub fn binary(self, function: Binary, other: Self) -> Self {
        match (function, self.constant(), other.constant()) {
            (Binary::Mul | Binary::Div | Binary::Pow, _, Some(Scalar::Integer(1))) => self,
            (Binary::Mul, Some(Scalar::Integer(1)), _) => other,
            (Binary::Mul, ..) if other.is_sigmoid_of(self) => self.swish(),
            (Binary::Mul, ..) if self.is_sigmoid_of(other) => other.swish(),
            (Binary::Pow, _, Some(Scalar::Integer(2))) => self * self,
            (Binary::Sub, Some(Scalar::Integer(a)), Some(Scalar::Integer(b))) => {
                Scalar::Integer(a.wrapping_sub(b)).into()
            }
            _ => Self::new(Step::Binary(function, self.0, other.0)),
        }
    }

    /// Limits it to a range. The gradient passes at the bounds too.
    pub fn clamp(self, low: impl Into<Self>, high: impl Into<Self>) -> Self {
        self.max(low).min(high)
    }
}

/// `yes` where the condition is not 0, and `no` elsewhere. A NaN in the side not taken stays out of the gradient too.
pub fn select(condition: Expr, yes: impl Into<Expr>, no: impl Into<Expr>) -> Expr {
    let (yes, no) = (yes.into(), no.into());
    if yes.0 == no.0 { yes } else { Expr::new(Step::Select(condition.0, yes.0, no.0)) }
}

impl From<Scalar> for Expr {
    fn from(value: Scalar) -> Self {
        Self::new(Step::Constant(value))
    }
}

impl From<f64> for Expr {
    fn from(value: f64) -> Self {
        Scalar::from(value).into()
    }
}

impl std::ops::Neg for Expr {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident),+) => {$(
        impl<R: Into<Expr>> std::ops::$trait<R> for Expr {
            type Output = Expr;

            fn $method(self, other: R) -> Expr {
                self.binary(Binary::$trait, other.into())
            }
        }

        impl std::ops::$trait<Expr> for f64 {
            type Output = Expr;

            fn $method(self, other: Expr) -> Expr {
                Expr::from(self).binary(Binary::$trait, other)
            }
        }
    )+};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);
