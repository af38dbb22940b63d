//! The backward pass, which also updates the moving statistics, unless a GPU's forward pass has.
//!
//! As in MXNet, the mode of this pass chooses the statistics, whichever the forward pass went by.

use mxide_graph::prelude::*;
use mxide_kernels::normalize::Then;
use mxide_kernels::reduce::Reduction;

use super::BatchNorm;

/// From the output's gradient, the data, gamma, the two hidden outputs and the moving statistics.
pub struct Gradient {
    pub norm: BatchNorm,
    /// Whether it sets a fixed gamma to 1, as training does in MXNet, so that a saved model holds what was used.
    pub resets_gamma: bool,
}

impl Gradient {
    fn run<T: Float>(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let [dy, x, gamma, batch_means, batch_inverses] = [0, 1, 2, 3, 4].map(|input| inputs[input].data::<T>());
        let [dx, dgamma, dbeta, moving_means, moving_variances, fixed_gamma @ ..] = outputs else { unreachable!() };
        fixed_gamma.iter_mut().for_each(|gamma| gamma.data().fill(T::ONE));
        let (moving_means, moving_variances) = (moving_means.data::<T>(), moving_variances.data::<T>());
        let norm = &self.norm;
        let uses_batch = norm.uses_batch(context) && !x.is_empty();
        let (means, inverses) = if uses_batch {
            (batch_means.to_vec(), batch_inverses.to_vec())
        } else {
            (moving_means.to_vec(), moving_variances.iter().map(|&variance| norm.inverse_deviation(variance)).collect())
        };

        let channels = norm.channels(inputs[1].shape)?;
        let size = (x.len() / channels.count) as f64;
        let momentum = f64::from(norm.momentum);
        let blend = |moving: T, latest: f64| T::of_f64(moving.as_f64() * momentum + latest * (1.0 - momentum));
        let scales = norm.scales(gamma, inverses.iter().copied());
        // What reaches the data through the batch's variance, and through its mean.
        let mut slopes = vec![T::ZERO; channels.count];
        let mut shifts = vec![T::ZERO; channels.count];
        for (channel, sums) in channels.weighted_sums(x, &means, dy).into_iter().enumerate() {
            let (inverse, scale) = (inverses[channel].as_f64(), scales[channel].as_f64());
            dgamma.data()[channel] = T::of_f64(if norm.fix_gamma { 0.0 } else { sums.products * inverse });
            dbeta.data()[channel] = T::of_f64(sums.weights);
            if uses_batch {
                slopes[channel] = T::of_f64(-scale * sums.products * inverse * inverse / size);
                shifts[channel] = T::of_f64(-scale * sums.weights / size);
                let variance = if inverse == 0.0 { 0.0 } else { inverse.powi(-2) - norm.eps };
                moving_means[channel] = blend(moving_means[channel], means[channel].as_f64());
                moving_variances[channel] = blend(moving_variances[channel], variance);
            }
        }
        channels.affine(x, [&means, &slopes, &shifts], Then::Add { other: dy, factors: &scales }, dx.data());
        Ok(())
    }
}

impl Signature for Gradient {
    fn mutated_inputs(&self) -> Vec<usize> {
        if self.resets_gamma { vec![5, 6, 2] } else { vec![5, 6] }
    }
}

impl Operator for Gradient {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn nhwc_twin(&self, inputs: &[Spec]) -> Option<NhwcTwin> {
        let moved = Self { norm: self.norm.moved_last(&inputs[0].shape)?, ..*self };
        Some(NhwcTwin { op: Op::internal("BatchNorm", moved), images: 2 })
    }
}

impl Kernel for Gradient {
    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.run::<T>(context, inputs, outputs))
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (norm, lined) = (&self.norm, self.norm.lined_up(&inputs[1].shape, &[&inputs[..5], outputs].concat())?);
        let [dy, x, gamma, mean, inverse, dx, dgamma, dbeta, moving_mean, moving_variance, fixed_gamma @ ..] =
            &lined[..]
        else {
            unreachable!()
        };
        let (mut mean, mut inverse) = (mean, inverse.clone());
        if !norm.uses_batch(context) {
            mean = moving_mean;
            inverse =
                gpu.compute(&mean.shape, mean.dtype, [moving_variance], |[variance]| norm.inverse_of(variance))?;
        }
        let inverse = &inverse;
        let size = (x.shape[0] * x.shape[2]) as f64;
        gpu.reduce_together(Reduction::Sum, [dbeta, dgamma], [dy, x, mean, inverse], |[dy, x, mean, inverse]| {
            [dy, dy * (x - mean) * inverse]
        })?;
        gpu.set(dx, [dy, x, mean, inverse, gamma, dgamma, dbeta], |[dy, x, mean, inverse, gamma, dgamma, dbeta]| {
            let centred =
                if norm.uses_batch(context) { dy - (dbeta + (x - mean) * inverse * dgamma) / size } else { dy };
            centred * norm.scale_of(gamma, inverse)
        })?;
        if norm.uses_batch(context) && norm.cudnn_off {
            let variance = |inverse: Expr| select(inverse, 1.0 / (inverse * inverse) - norm.eps, 0.0);
            norm.update_average(gpu, moving_mean, mean, |mean| mean)?;
            norm.update_average(gpu, moving_variance, inverse, variance)?;
        }
        fixed_gamma.iter().try_for_each(|gamma| gpu.copy(&View::number(1.0), gamma))?;
        if norm.fix_gamma { gpu.clear(dgamma) } else { Ok(()) }
    }
}
