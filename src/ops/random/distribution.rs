//! The families of distributions: the parameters that each allows, and how to draw from it.

use mxide_graph::prelude::*;
use mxide_kernels::random::Mt;

use crate::source::{Precision, normal, normal_of, uniform};

#[derive(Clone, Copy)]
pub enum Distribution {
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

impl Distribution {
    /// Refuses what MXNet refuses of parameters that are numbers. `names` are what the operator calls them.
    ///
    /// Those in arrays are often a network's raw outputs, and are drawn from as they are.
    pub fn check(self, names: &[&str], values: Parameters) -> Result<()> {
        let not_negative = |index: usize| {
            ensure!(values[index] >= 0.0, "{} must be at least 0, not {}", names[index], values[index]);
            Ok(())
        };
        let [first, second] = values;
        match self {
            Self::Uniform => ensure!(first <= second, "low ({first}) must not exceed high ({second})"),
            Self::Normal => not_negative(1)?,
            Self::Exponential => ensure!(first > 0.0, "{} must be positive, not {first}", names[0]),
            Self::Poisson => not_negative(0)?,
            Self::Gamma | Self::NegativeBinomial | Self::GeneralizedNegativeBinomial => {
                not_negative(0).and(not_negative(1))?
            }
        }
        Ok(())
    }

    /// Fills an array on a GPU, for parameters that broadcast to it.
    pub fn fill_on(self, gpu: &Session, context: &Context, [first, second]: [&View; 2], output: &View) -> Result<()> {
        let chance = || context.uniform_on(gpu, &output.shape, output.dtype);
        match self {
            Self::Uniform => gpu.set(output, [first, second, &chance()], |[low, high, x]| low + (high - low) * x),
            Self::Normal => gpu.set(output, [first, second, &chance(), &chance()], |[mean, spread, x, y]| {
                mean + spread * normal_of(x, y)
            }),
            Self::Exponential => gpu.set(output, [first, &chance()], |[rate, x]| -(-x).ln_1p() / rate),
            Self::Gamma => {
                // The GPU's loop ends only for a proper shape.
                gpu.require(first, |shape| shape.ge(0.0) * shape.lt(f64::INFINITY))?;
                let samples = gpu.gamma_samples(context.random_key(), first, &output.shape)?;
                gpu.set(output, [&samples, second], |[sample, scale]| sample * scale)
            }
            _ => unsupported(),
        }
    }

    /// One sample, which is NaN where the parameters describe no distribution at all.
    ///
    /// Each distribution takes as many words from the stream as MXNet's does, so a seed gives the same samples.
    pub fn draw(self, stream: &mut Mt, precision: Precision, [first, second]: Parameters) -> f64 {
        let mut mixture = |shape, scale: f64| {
            let rate = gamma::<f32>(stream, shape) * scale;
            poisson(stream, rate)
        };
        match self {
            Self::Uniform => first + precision.product(precision.difference(second, first), precision.uniform(stream)),
            Self::Normal => first + precision.product(second, precision.normal(stream)),
            Self::Gamma if precision.output == DType::F64 => gamma::<f64>(stream, first) * second,
            Self::Gamma => gamma::<f32>(stream, first) * second,
            Self::Exponential => -(-precision.uniform(stream)).ln_1p() / first,
            Self::Poisson => poisson(stream, first),
            Self::NegativeBinomial => mixture(first, (1.0 - second) / second),
            Self::GeneralizedNegativeBinomial if (second as f32).recip().is_infinite() => poisson(stream, first),
            Self::GeneralizedNegativeBinomial => mixture(second.recip(), second * first),
        }
    }
}

/// The proposals of Marsaglia and Tsang, "A simple method for generating gamma variables" (2000).
#[derive(Clone, Copy)]
pub struct GammaProposals {
    shape: f64,
    centre: f64,
}

impl GammaProposals {
    /// `None` for a shape at which none would ever be accepted.
    pub fn new(shape: f64) -> Option<Self> {
        // A shape below 1 is drawn as one that is 1 greater, and then shrunk.
        let centre = shape + f64::from(shape < 1.0) - 1.0 / 3.0;
        (centre > 0.0 && centre.is_finite()).then_some(Self { shape, centre })
    }

    /// The proposal that a standard normal number stands for.
    pub fn at(self, deviate: f64) -> Option<f64> {
        let cube = (1.0 + deviate / (9.0 * self.centre).sqrt()).powi(3);
        (cube > 0.0).then_some(self.centre * cube)
    }

    /// Whether a uniform number accepts it. The squeeze settles most without a logarithm.
    pub fn accepts(self, deviate: f64, proposal: f64, uniform: f64) -> bool {
        let square = deviate * deviate;
        let is_squeezed = self.shape >= 0.0 && uniform < 1.0 - 0.0331 * square * square;
        let cube = proposal / self.centre;
        is_squeezed || uniform.ln() < 0.5 * square + self.centre * (1.0 - cube + cube.ln())
    }

    /// The sample that an accepted proposal gives. Only a shape below 1 takes a uniform number.
    pub fn finish(self, proposal: f64, uniform: impl FnOnce() -> f64) -> f64 {
        if self.shape < 1.0 { proposal * uniform().powf(self.shape.recip()) } else { proposal }
    }
}

/// A sample of scale 1, from draws of type `T`.
pub fn gamma<T: Float>(stream: &mut Mt, shape: f64) -> f64 {
    let Some(proposals) = GammaProposals::new(shape) else { return f64::NAN };
    loop {
        let deviate = normal::<T>(stream).as_f64();
        let Some(proposal) = proposals.at(deviate) else { continue };
        if proposals.accepts(deviate, proposal, 1.0 - uniform::<T>(stream).as_f64()) {
            return proposals.finish(proposal, || uniform::<T>(stream).as_f64());
        }
    }
}

fn poisson(stream: &mut Mt, rate: f64) -> f64 {
    match rate {
        ..12.0 => poisson_by_products(stream, rate as f32),
        // From here on, rounding to f32 visibly bends the distribution that MXNet's method gives.
        1e5..1e12 => poisson_by_rejection(stream, rate),
        // Rounding would swamp any rejection test, and the distribution is as good as normal.
        1e12.. => (rate + rate.min(f64::MAX).sqrt() * normal::<f64>(stream)).round(),
        _ => poisson_under_lorentzian(stream, rate as f32),
    }
}

/// Knuth's method: how many uniform numbers can be multiplied before the product falls to `exp(-rate)`.
fn poisson_by_products(stream: &mut Mt, rate: f32) -> f64 {
    let least = (-rate).exp();

    let mut count = 0.0;
    let mut product = uniform::<f32>(stream);
    while product > least {
        product *= uniform::<f32>(stream);
        count += 1.0;
    }
    count
}

/// Rejection under a Lorentzian curve of the same centre. A rate of NaN gives NaN.
fn poisson_under_lorentzian(stream: &mut Mt, rate: f32) -> f64 {
    // MXNet's value of pi lies one step below f32's own.
    let half_turn = std::f32::consts::PI.next_down();
    let width = (2.0 * rate).sqrt();
    let log_rate = rate.ln();
    let log_mass = |count: f32| count * log_rate - libm::lgammaf(count + 1.0);
    let log_peak = log_mass(rate);
    loop {
        let slope = (half_turn * uniform::<f32>(stream)).tan();
        let count = (width * slope + rate).floor();
        if count < 0.0 {
            continue;
        }
        let chance = 0.9 * (1.0 + slope * slope) * (log_mass(count) - log_peak).exp();
        if uniform::<f32>(stream) <= chance || chance.is_nan() {
            return count.into();
        }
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
