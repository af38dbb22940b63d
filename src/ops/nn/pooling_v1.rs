//! MXNet's first pooling, which old models hold.
//!
//! Unlike its successor, it pads with real zeros, divides an average by the whole kernel even where that hangs over the
//! edge, and gives the gradient of a maximum to every element that equals it.

use std::iter::repeat_n;

use mxide_graph::prelude::*;
use mxide_kernels::sliding::Slide;

use crate::pooling::{self, Pooling};

choice! {
    pub enum Kind { Max = "max", Avg = "avg", Sum = "sum" }
}

choice! {
    pub enum Convention { Valid = "valid", Full = "full" }
}

operator! {
    /// Pads images with zeros, and reduces each window of each channel to one value.
    "Pooling_v1" ("data") => pub struct FirstPooling {
        /// The window's size along each spatial axis.
        kernel: Dims = Dims::default(),
        /// The reduction.
        pool_type: Kind = Kind::Max,
        /// Use one window that covers the whole image.
        global_pool: bool = false,
        /// Which windows count: those inside the padded image (valid), or also a last partial one (full).
        pooling_convention: Convention = Convention::Valid,
        /// The step between windows; 1 by default.
        stride: Dims = Dims::default(),
        /// The zeros on each side of the images; none by default.
        pad: Dims = Dims::default(),
    }
}

impl FirstPooling {
    /// The successor with the same windows, which sums in place of averaging.
    fn successor(&self, pad: Dims) -> Pooling {
        Pooling {
            kernel: self.kernel.clone(),
            pool_type: if self.pool_type == Kind::Max { pooling::Kind::Max } else { pooling::Kind::Sum },
            global_pool: self.global_pool,
            cudnn_off: false,
            pooling_convention: match self.pooling_convention {
                Convention::Valid => pooling::Convention::Valid,
                Convention::Full => pooling::Convention::Full,
            },
            stride: self.stride.clone(),
            pad,
            p_value: None,
            count_include_pad: None,
            layout: None,
        }
    }
}

fn padded(graph: &mut Graph, images: Value, slides: &[Slide]) -> Result<Value> {
    if slides.iter().all(|slide| slide.pad == 0) {
        return Ok(images);
    }
    let widths = Dims(repeat_n(0, 4).chain(slides.iter().flat_map(|slide| [slide.pad as i64; 2])).collect());
    graph.call("Pad", &[("mode", &"constant"), ("pad_width", &widths)], &[images])
}

impl Signature for FirstPooling {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.successor(self.pad.clone()).shapes(shapes)
    }
}

impl Operator for FirstPooling {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for FirstPooling {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let slides = self.successor(self.pad.clone()).slides(&Shape::of(&graph.shape(inputs[0])[2..]))?;
        let wide = Spec::new(&outputs[0].shape, outputs[0].dtype.as_float());
        let images = graph.cast(inputs[0], wide.dtype);
        let images = padded(graph, images, &slides)?;
        let pooled = self.successor(Dims::default()).expand(graph, &[images], std::slice::from_ref(&wide))?[0];
        let area: f64 = slides.iter().map(|slide| slide.kernel as f64).product();
        let result = match self.pool_type {
            Kind::Sum => pooled,
            Kind::Avg => graph.expression([pooled], |[sum]| sum / area)?,
            Kind::Max => graph.add_one("Pooling_v1", SharedPeaks(slides), &[pooled, images], wide),
        };
        Ok(result.alone())
    }
}

/// Passes maxima on, and their gradient back to all that equal them in its second input, the padded images.
struct SharedPeaks(Vec<Slide>);

impl SharedPeaks {
    /// The places in one channel of an image that a window covers.
    fn window(&self, size: &[usize], output: usize) -> Result<Vec<usize>> {
        let mut later_outputs: usize = self.0.iter().map(|slide| slide.output).product();
        let mut places = vec![0];
        for (slide, &len) in self.0.iter().zip(size) {
            later_outputs /= slide.output;
            let start = output / later_outputs % slide.output * slide.stride;
            let covered = start..len.min(start + slide.kernel);
            places = places.iter().flat_map(|outer| covered.clone().map(move |at| outer * len + at)).try_vec()?;
        }
        Ok(places)
    }

    fn spread<T: Float>(&self, saved: &Saved<Tensor>, gradient: &mut TensorMut) -> Result<()> {
        let [peaks, images, dy] = [saved.inputs[0], saved.inputs[1], saved.grads[0]].map(|tensor| tensor.data::<T>());
        let shape = gradient.shape;
        let area = shape.size_of(2..);
        let windows = (0..saved.grads[0].shape.size_of(2..)).map(|at| self.window(&shape[2..], at)).try_values()?;
        parallel::for_each_row(gradient.data::<T>(), area, 4 * area, |plane, gradient| {
            gradient.fill(T::ZERO);
            for (output, window) in (plane * windows.len()..).zip(&windows) {
                let winners = window.iter().filter(|&&place| images[plane * area + place] == peaks[output]);
                winners.for_each(|&place| gradient[place] += dy[output]);
            }
        });
        Ok(())
    }
}

impl GivenOutputs for SharedPeaks {}

impl Operator for SharedPeaks {
    fn compute(&self) -> Compute<'_> {
        Compute::View
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_kernel(self, &[1], &[0, 1], &[])
    }
}

impl BackwardKernel for SharedPeaks {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let Some(gradient) = &mut gradients[1] else { return Ok(()) };
        with_float!(gradient.dtype, T => self.spread::<T>(saved, gradient))
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![FirstPooling::def()]
}
