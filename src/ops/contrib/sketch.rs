//! Count sketches.

use mxide_graph::prelude::*;

operator! {
    /// Shortens the last axis by adding each element, times its sign in s, at the place that h gives it.
    "_contrib_count_sketch" ("data", "h", "s") => pub struct Sketch {
        /// The length of the result's last axis.
        out_dim: i32,
        /// Without effect.
        #[ignored = "it bounds the working memory of MXNet's GPU kernel"]
        processing_batch_size: i32 = 32,
    }
}

impl Sketch {
    /// Each element's place and sign.
    fn hashes<T: Float>(&self, inputs: &[Tensor]) -> Result<Vec<(usize, T)>> {
        let hash = |(&place, &sign): (&f64, &T)| {
            let len = self.out_dim;
            ensure!(
                (0.0..len.into()).contains(&place),
                Index: "the place {place} in h is out of range for out_dim {len}"
            );
            Ok((place as usize, sign))
        };
        inputs[1].cast()?.iter().zip(inputs[2].cast()?.iter()).map(hash).try_values()
    }
}

impl Signature for Sketch {
    fn check(&self) -> Result<()> {
        ensure!(self.out_dim > 0, "out_dim must be positive, not {}", self.out_dim);
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let last = data.axis(-1)?;
        for input in 1..3 {
            let is_vector = shapes.partial_input(input).is_some_and(|shape| shape.len() == 1);
            shapes.set_input(input, Shape::of(&[1, data[last]][usize::from(is_vector)..]))?;
        }
        shapes.set_output(0, data.with(last, self.out_dim as usize))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        (1..3).for_each(|input| dtypes.suggest_input(input, dtypes.input(0)));
        dtypes.same([0], [0])
    }
}

impl Operator for Sketch {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_adjoint(self)
    }
}

impl Kernel for Sketch {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let len = self.out_dim as usize;
        with_float!(inputs[0].dtype, T => {
            let (hashes, data) = (self.hashes::<T>(inputs)?, inputs[0].data::<T>());
            parallel::for_each_row(outputs[0].data::<T>(), len, len + hashes.len(), |row, sums| {
                sums.fill(T::ZERO);
                hashes.iter().zip(&data[row * hashes.len()..]).for_each(|(&(place, sign), &x)| sums[place] += sign * x);
            });
        });
        Ok(())
    }
}

impl BackwardKernel for Sketch {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let Some(gradient) = &mut gradients[0] else { return Ok(()) };
        with_float!(gradient.dtype, T => {
            let hashes = self.hashes::<T>(&saved.inputs)?;
            parallel::for_each_row(gradient.data::<T>(), hashes.len(), hashes.len(), |row, slopes| {
                let dy = &saved.grads[0].data::<T>()[row * self.out_dim as usize..];
                slopes.iter_mut().zip(&hashes).for_each(|(slope, &(place, sign))| *slope = sign * dy[place]);
            });
        });
        Ok(())
    }
}
