use mxide_graph::prelude::*;
use mxide_kernels::strided::Window;

use crate::images::{self};

operator! {
    /// Compares patches of two images, with an output channel for each displacement of the second patch.
    "Correlation" ("data1", "data2") => pub struct Correlation {
        /// The side of a patch, which is odd.
        kernel_size: u32 = 1,
        /// The greatest displacement along each axis.
        max_displacement: u32 = 1,
        /// The distance between patches of the first image.
        stride1: u32 = 1,
        /// The distance between displacements.
        stride2: u32 = 1,
        /// The number of zeros around the images.
        pad_size: u32 = 0,
        /// Average products, instead of absolute differences.
        is_multiply: bool = true,
    }
}

impl Correlation {
    /// The number of displacements along an axis.
    fn shifts(&self) -> usize {
        2 * (self.max_displacement / self.stride2) as usize + 1
    }

    fn output_len(&self, len: usize) -> Result<usize> {
        let padded = len.saturating_add(2 * self.pad_size as usize);
        let needed = 2 * self.max_displacement as usize + self.kernel_size as usize;
        ensure!(padded >= needed, "a displaced patch spans {needed} pixels, but a padded side has {padded}");
        Ok(if len == UNKNOWN { UNKNOWN } else { (padded - needed) / self.stride1 as usize + 1 })
    }
}

impl Signature for Correlation {
    fn check(&self) -> Result<()> {
        ensure!(self.kernel_size % 2 == 1, "kernel_size must be odd, but is {}", self.kernel_size);
        ensure!(self.stride1 > 0 && self.stride2 > 0, "stride1 and stride2 must be positive");
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0, 1], [])?;
        let Some(data) = images::input(shapes, 0)? else { return Ok(()) };
        let channels = self.shifts().saturating_pow(2);
        shapes.set_output(0, [data[0], channels, self.output_len(data[2])?, self.output_len(data[3])?])
    }
}

impl Operator for Correlation {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Correlation {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let (shape, pad) = (graph.shape(inputs[0]), self.pad_size as usize);
        let padded = images::resized(&shape, [shape[2] + 2 * pad, shape[3] + 2 * pad]);
        Spec::new(&padded, outputs[0].dtype).check()?;
        let inner = Window::whole(&padded).slice(2, pad, shape[2], 1).slice(3, pad, shape[3], 1);
        let inputs = [0, 1].map(|input| graph.scatter(inputs[input], inner.clone(), &padded));
        Ok(Value::alone(graph.add_one("Correlation", OfPadded(self.clone()), &inputs, outputs[0].clone())))
    }
}

/// The comparison of images that already have their padding.
struct OfPadded(Correlation);

impl OfPadded {
    /// Calls `visit(output, [first, second])` with the places of each pair of pixels that one displacement compares.
    #[inline(always)]
    fn for_each_pair(&self, shift: usize, data: &Shape, output: &Shape, mut visit: impl FnMut(usize, [usize; 2])) {
        let Correlation { kernel_size, max_displacement, stride1, stride2, .. } = self.0;
        let [kernel, reach, stride, spacing] = [kernel_size, max_displacement, stride1, stride2].map(|n| n as usize);
        let (shifts, width, columns) = (self.0.shifts(), data[3], output[3]);
        let displaced = |index: usize| reach % spacing + index * spacing;
        let corners = [reach * width + reach, displaced(shift / shifts) * width + displaced(shift % shifts)];
        for tap in 0..kernel * kernel {
            for row in 0..output[2] {
                let starts = corners.map(|corner| corner + (row * stride + tap / kernel) * width + tap % kernel);
                (0..columns).for_each(|column| visit(row * columns + column, starts.map(|at| at + column * stride)));
            }
        }
    }

    /// The number of pairs of values that an output is the mean of.
    fn term_count(&self, data: &Shape) -> usize {
        data[1] * (self.0.kernel_size as usize).pow(2)
    }

    fn forward<T: Float>(&self, inputs: &[Tensor], output: &mut TensorMut) {
        let (data, shape) = (inputs[0].shape, output.shape);
        let (area, terms) = (shape.size_of(2..), self.term_count(data));
        parallel::for_each_row(output.data::<T>(), area, area * terms, |index, sums| {
            sums.fill(T::ZERO);
            for channel in 0..data[1] {
                let [a, b] = planes::<T>(inputs, index / shape[1] * data[1] + channel);
                self.for_each_pair(index % shape[1], data, shape, |at, [i, j]| {
                    sums[at] += if self.0.is_multiply { a[i] * b[j] } else { (a[i] - b[j]).abs() };
                });
            }
            sums.iter_mut().for_each(|sum| *sum /= T::of_i64(terms as i64));
        });
    }

    fn input_gradient<T: Float>(&self, inputs: &[Tensor], dy: Tensor, input: usize, gradient: &mut [T]) {
        let (data, shape) = (inputs[0].shape, dy.shape);
        let share = T::of_f64(1.0 / self.term_count(data) as f64);
        parallel::for_each_row(gradient, data.size_of(2..), shape.size_of(1..), |index, sums| {
            sums.fill(T::ZERO);
            let [a, b] = planes::<T>(inputs, index);
            for shift in 0..shape[1] {
                let dy = &dy.data::<T>()[(index / data[1] * shape[1] + shift) * shape.size_of(2..)..];
                self.for_each_pair(shift, data, shape, |at, [i, j]| {
                    let sign = if (a[i] >= b[j]) == (input == 0) { T::ONE } else { -T::ONE };
                    let slope = if self.0.is_multiply { [b[j], a[i]][input] } else { sign };
                    sums[[i, j][input]] += dy[at] * share * slope;
                });
            }
        });
    }
}

fn planes<'a, T: Float>(inputs: &[Tensor<'a>], index: usize) -> [&'a [T]; 2] {
    [0, 1].map(|input| &inputs[input].data()[index * inputs[input].shape.size_of(2..)..])
}

impl GivenOutputs for OfPadded {}

impl Operator for OfPadded {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_kernel(self, &[0, 1], &[0, 1], &[])
    }
}

impl Kernel for OfPadded {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.forward::<T>(inputs, &mut outputs[0]));
        Ok(())
    }
}

impl BackwardKernel for OfPadded {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let dy = saved.grads[0];
        for (input, gradient) in gradients.iter_mut().enumerate() {
            let Some(gradient) = gradient else { continue };
            with_float!(dy.dtype, T => self.input_gradient::<T>(&saved.inputs, dy, input, gradient.data()));
        }
        Ok(())
    }
}
