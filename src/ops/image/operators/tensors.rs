//! Prepares images for a network.

use mxide_graph::prelude::*;

use super::{check_channels, images};

operator! {
    /// Moves the channels of an image or a batch before its height, and divides by 255 to give float32.
    "_image_to_tensor" | "_npx__image_to_tensor" ("data") => pub struct ToTensor {}
}

fn channels_first(rank: usize) -> &'static [usize] {
    if rank == 3 { &[2, 0, 1] } else { &[0, 3, 1, 2] }
}

impl Signature for ToTensor {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        images(shapes, true)?.map_or(Ok(()), |shape| shapes.set_output(0, shape.permuted(channels_first(shape.len()))))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, DType::F32)
    }
}

impl Operator for ToTensor {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for ToTensor {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let planes = graph.permute(inputs[0], channels_first(outputs[0].shape.len()));
        let planes = graph.cast(planes, DType::F32);
        Ok([graph.expression([planes], |[value]| value / 255.0)?].into_iter().collect())
    }
}

operator! {
    /// Subtracts a mean from each channel and divides by a deviation. Channels come before the height.
    "_image_normalize" | "_npx__image_normalize" ("data") => pub struct Normalize {
        /// The mean of each channel, or one for all.
        mean: Tuple<f32> = Tuple(vec![0.0; 4]),
        /// The standard deviation of each channel, or one for all.
        std: Tuple<f32> = Tuple(vec![1.0; 4]),
    }
}

impl Normalize {
    /// Sets each element to `change(input, mean, deviation)`.
    fn map<T: Float>(&self, input: Tensor, output: &mut TensorMut, change: impl Fn(T, T, T) -> T + Sync) {
        let (axis, source) = (input.shape.len() - 3, input.data::<T>());
        let (_, channels, len) = input.shape.around(axis);
        parallel::for_each_row(output.data::<T>(), len, len, |plane, target| {
            let [mean, std] = [&self.mean.0, &self.std.0].map(|values| values[plane % channels % values.len()].cast());
            let pairs = target.iter_mut().zip(&source[plane * len..]);
            vectorized!(T, |_| pairs.for_each(|(target, &value)| *target = change(value, mean, std)));
        });
    }
}

impl Signature for Normalize {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.all_same()?;
        let Some(shape) = images(shapes, true)? else { return Ok(()) };
        let axis = shape.len() - 3;
        for (name, values) in [("mean", &self.mean.0), ("std", &self.std.0)] {
            let is_uniform = values.first().is_some_and(|first| values.iter().all(|value| value == first));
            let fits = is_uniform || [values.len(), UNKNOWN].contains(&shape[axis]);
            ensure!(fits, "{name} must have 1 or {} values for shape {shape}, but is {values:?}", shape[axis]);
        }
        check_channels(&shape, axis)
    }
}

impl Operator for Normalize {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, backward: &mut Backward) -> Result<()> {
        backward.set(0, |backward| {
            let (head, scaling) = (backward.grad(0), Self { mean: Tuple(vec![0.0]), std: self.std.clone() });
            let spec = backward.input_spec(0);
            Ok(backward.add_one("_backward_image_normalize", scaling, &[head], spec))
        })
    }
}

impl Kernel for Normalize {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.map::<T>(inputs[0], &mut outputs[0], |x, mean, std| (x - mean) / std));
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let axis = inputs[0].shape.len() - 3;
        (0..inputs[0].shape[axis]).try_for_each(|channel| {
            let [mean, std] = [&self.mean.0, &self.std.0].map(|values| f64::from(values[channel % values.len()]));
            gpu.set(&outputs[0].slice(axis, channel, 1), [&inputs[0].slice(axis, channel, 1)], |[x]| (x - mean) / std)
        })
    }
}
