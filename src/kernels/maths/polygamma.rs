//! The derivatives of `ln Γ`, one number at a time. Only the gradients of the gamma function need them.

use std::f64::consts::PI;

/// The even Bernoulli numbers, from the second on.
const BERNOULLI: [f64; 7] = [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0];
/// From here on the asymptotic series are exact to rounding.
const LARGE: f64 = 15.0;

fn factorial(n: u32) -> f64 {
    (1..=n).map(f64::from).product()
}

/// The `order`-th derivative of the digamma function.
pub fn polygamma(order: u32, x: f64) -> f64 {
    let sign = if order.is_multiple_of(2) { -1.0 } else { 1.0 };
    if x <= 0.0 && x == x.floor() {
        return f64::INFINITY;
    }
    if x < 0.0 {
        return -sign * polygamma(order, 1.0 - x) - PI.powi(order as i32 + 1) * cotangent_derivative(order, PI * x);
    }
    let (mut x, mut steps, power) = (x, 0.0, order as i32);
    let to_order = |inverse: f64| if order == 0 { 1.0 } else { inverse.powi(power) };
    while x < LARGE {
        steps += to_order(x.recip()) / x;
        x += 1.0;
    }
    let (inverse, scale) = (x.recip(), factorial(order));
    // Each term of the series has `(k + order - 1)! / (k! xᵏ⁺ᵒʳᵈᵉʳ)`, which follows from the one before.
    let mut factor = scale * f64::from(order + 1) / 2.0 * to_order(inverse) * inverse * inverse;
    let mut sum = scale * (steps + to_order(inverse) * inverse / 2.0);
    sum += if order == 0 { -x.ln() } else { scale / f64::from(order) * to_order(inverse) };
    for (k, bernoulli) in (2..).step_by(2).zip(BERNOULLI) {
        sum += bernoulli * factor;
        factor *= f64::from(k + order) * f64::from(k + order + 1) / f64::from((k + 1) * (k + 2)) * inverse * inverse;
    }
    sign * sum
}

/// Each derivative of the cotangent is a polynomial in it, since `cot' = -(1 + cot²)`.
fn cotangent_derivative(order: u32, x: f64) -> f64 {
    let mut coefficients = vec![0.0, 1.0];
    for _ in 0..order {
        let mut next = vec![0.0; coefficients.len() + 1];
        for (power, coefficient) in coefficients.iter().enumerate().skip(1) {
            next[power - 1] -= power as f64 * coefficient;
            next[power + 1] -= power as f64 * coefficient;
        }
        coefficients = next;
    }
    coefficients.iter().rev().fold(0.0, |sum, coefficient| sum / x.tan() + coefficient)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_close;

    #[test]
    fn polygamma_has_its_known_values() {
        let euler = 0.577_215_664_901_532_9;
        let at_minus_half = 2.0 - euler - 2.0 * 2f64.ln();
        let got = [polygamma(0, 1.0), polygamma(0, -0.5), polygamma(1, 1.0), polygamma(1, -0.5)];
        assert_close(&got, &[-euler, at_minus_half, PI * PI / 6.0, PI * PI / 2.0 + 4.0], 1e-13);
    }
}
