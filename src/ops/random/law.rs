//! The families of distributions: the parameters that each allows, and how to draw from it.

use mxide_graph::prelude::*;
use mxide_kernels::random::Mt;

use crate::source::{Precision, normal, normal_of, uniform};

#[derive(Clone, Copy)]
pub enum Law {
    Uniform,
    Normal,
    Gamma,
    Exponential,
    Poisson,
    NegativeBinomial,
    GeneralizedNegativeBinomial,
}

/// A family with one parameter has it twice.
pub type Parameters = [f64; 2];

impl Law {
    /// `names` are what the operator calls the parameters.
    pub fn check(self, names: &[&str], values: Parameters) -> Result<()> {
        for (name, value) in names.iter().zip(values) {
            // Front ends turn an exponential's scale of 0 into this rate.
            let is_instant = matches!(self, Self::Exponential) && value == f64::INFINITY;
            ensure!(value.is_finite() || is_instant, "{name} must be finite, not {value}");
        }
        let require = |index: usize, is_met: bool, condition: &str| {
            ensure!(is_met, "{} must be {condition}, not {}", names[index], values[index]);
            Ok(())
        };
        let not_negative = |index| require(index, values[index] >= 0.0, "at least 0");
        let [first, second] = values;
        match self {
            Self::Uniform if first > second => bail!("low ({first}) must not exceed high ({second})"),
            Self::Uniform => Ok(()),
            Self::Normal => not_negative(1),
            Self::Exponential => require(0, first > 0.0, "positive"),
            Self::Poisson => not_negative(0),
            Self::NegativeBinomial => not_negative(0).and(require(1, second > 0.0 && second <= 1.0, "in (0, 1]")),
            Self::Gamma | Self::GeneralizedNegativeBinomial => not_negative(0).and(not_negative(1)),
        }
    }

    /// Fills an array on a GPU, for parameters that have passed [`check`](Self::check) and broadcast to it.
    pub fn fill_on(self, gpu: &Session, context: &Context, [first, second]: [&View; 2], output: &View) -> Result<()> {
        let chance = || context.uniform_on(gpu, &output.shape, output.dtype);
        match self {
            Self::Uniform => gpu.set(output, [first, second, &chance()], |[low, high, x]| low + (high - low) * x),
            Self::Normal => gpu.set(output, [first, second, &chance(), &chance()], |[mean, spread, x, y]| {
                mean + spread * normal_of(x, y)
            }),
            Self::Exponential => gpu.set(output, [first, &chance()], |[rate, x]| -(-x).ln_1p() / rate),
            Self::Gamma => {
                let samples = gpu.gamma_samples(context.random_key(), first, &output.shape)?;
                gpu.set(output, [&samples, second], |[sample, scale]| sample * scale)
            }
            _ => unsupported(),
        }
    }

    /// One sample, for parameters that have passed [`check`](Self::check).
    pub fn draw(self, stream: &mut Mt, precision: Precision, [first, second]: Parameters) -> f64 {
        let mut mixture = |shape, scale: f64| {
            let rate = gamma(stream, shape) * scale;
            poisson(stream, rate)
        };
        match self {
            Self::Uniform => first + precision.product(precision.difference(second, first), precision.uniform(stream)),
            Self::Normal => first + precision.product(second, precision.normal(stream)),
            Self::Gamma => gamma(stream, first) * second,
            Self::Exponential => -(-precision.uniform(stream)).ln_1p() / first,
            Self::Poisson => poisson(stream, first),
            Self::NegativeBinomial => mixture(first, (1.0 - second) / second),
            Self::GeneralizedNegativeBinomial if second.recip().is_finite() => mixture(second.recip(), second * first),
            Self::GeneralizedNegativeBinomial => poisson(stream, first),
        }
    }
}

/// Marsaglia and Tsang, "A simple method for generating gamma variables" (2000).
pub fn gamma(stream: &mut Mt, shape: f64) -> f64 {
    if shape < 1.0 {
        return gamma(stream, shape + 1.0) * uniform::<f64>(stream).powf(shape.abs().recip());
    }
    let centre = shape - 1.0 / 3.0;
    let spread = (9.0 * centre).sqrt().recip();
    loop {
        let deviate = normal::<f64>(stream);
        let cube = (1.0 + spread * deviate).powi(3);
        if cube > 0.0 && uniform::<f64>(stream).ln() < 0.5 * deviate * deviate + centre * (1.0 - cube + cube.ln()) {
            return centre * cube;
        }
    }
}

fn poisson(stream: &mut Mt, rate: f64) -> f64 {
    if rate < 10.0 {
        let (least, mut product) = ((-rate).exp(), 1.0);
        let arrives = |_: &u32| {
            product *= uniform::<f64>(stream);
            product > least
        };
        (0..).take_while(arrives).count() as f64
    } else if rate < 1e12 {
        poisson_by_rejection(stream, rate)
    } else {
        // Rounding would swamp the rejection test, and the law is as good as normal.
        (rate + rate.min(f64::MAX).sqrt() * normal::<f64>(stream)).round()
    }
}

/// Hörmann, "The transformed rejection method for generating Poisson random variables" (1993), with its names.
fn poisson_by_rejection(stream: &mut Mt, rate: f64) -> f64 {
    let b = 0.931 + 2.53 * rate.sqrt();
    let a = 0.02483 * b - 0.059;
    let (hat_area, squeeze) = (1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2.0));
    loop {
        let (u, v) = (uniform::<f64>(stream) - 0.5, uniform::<f64>(stream));
        let margin = 0.5 - u.abs();
        let count = ((2.0 * a / margin + b) * u + rate + 0.43).floor();
        let is_under_density = || {
            (v * hat_area / (a / (margin * margin) + b)).ln() <= count * rate.ln() - rate - libm::lgamma(count + 1.0)
        };
        if (margin >= 0.07 && v <= squeeze) || (count >= 0.0 && is_under_density()) {
            return count;
        }
    }
}
