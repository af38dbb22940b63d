use mxide_graph::prelude::*;
use mxide_kernels::pooling::{self as kernels, Pool};
use mxide_kernels::sliding::{Slide, Sliding};

use crate::window::{ImageLayout, per_axis};

choice! {
    pub enum Kind { Max = "max", Avg = "avg", Sum = "sum", Lp = "lp" }
}

choice! {
    pub enum Convention { Valid = "valid", Full = "full", Same = "same" }
}

choice! {
    pub enum Layout { Ncw = "NCW", Nchw = "NCHW", Ncdhw = "NCDHW", Nwc = "NWC", Nhwc = "NHWC", Ndhwc = "NDHWC" }
}

operator! {
    /// Reduces each window of each channel to one value.
    "Pooling" | "_npx_pooling" ("data") => pub struct Pooling {
        /// The window's size along each spatial axis.
        kernel: Dims = Dims::default(),
        /// The reduction.
        pool_type: Kind = Kind::Max,
        /// Use one window that covers the whole image.
        global_pool: bool = false,
        /// Without effect.
        #[ignored = "it chooses among MXNet's GPU kernels, which give one result"]
        cudnn_off: bool = false,
        /// Which windows count: those inside the padded image (valid), also a last partial one (full), or in one
        /// dimension all that start inside it (same).
        pooling_convention: Convention = Convention::Valid,
        /// The step between windows; 1 by default.
        stride: Dims = Dims::default(),
        /// The padding on each side of the images; none by default.
        pad: Dims = Dims::default(),
        /// The power of lp pooling.
        p_value: Option<i32> = None,
        /// Whether an average divides by the padding too, as it does by default.
        count_include_pad: Option<bool> = None,
        /// The order of the axes; channels come second by default.
        layout: Option<Layout> = None,
    }
}

impl Pooling {
    fn image_layout(&self, data: &Shape) -> Result<ImageLayout> {
        ImageLayout::new(self.layout, if self.global_pool { data.len().saturating_sub(2) } else { self.kernel.len() })
    }

    pub fn slides(&self, size: &Shape) -> Result<Vec<Slide>> {
        if self.global_pool {
            return Ok(size.iter().map(|&len| Slide { input: len, kernel: len, ..Slide::UNIT }).collect());
        }
        // Zeros may come in any number.
        let pad = if self.pad.iter().all(|&pad| pad == 0) { &Dims::default() } else { &self.pad };
        let of = |dims, name, least| per_axis(dims, name, size.len(), least);
        let (kernels, strides, pads) =
            (of(&self.kernel, "kernel", 1)?, of(&self.stride, "stride", 1)?, of(pad, "pad", 0)?);
        let slide = |(axis, &input): (usize, &usize)| {
            let (kernel, stride, pad) = (kernels[axis], strides[axis], pads[axis]);
            let output = match (input.saturating_add(2 * pad).checked_sub(kernel), self.pooling_convention) {
                _ if input == UNKNOWN => UNKNOWN,
                (None, _) => bail!("the kernel {kernels} is larger than the padded images of size {size}"),
                (Some(room), Convention::Valid) => room / stride + 1,
                (Some(_), Convention::Same) if size.len() == 1 => input.div_ceil(stride),
                (Some(room), _) => room.div_ceil(stride) + 1,
            };
            Ok(Slide { input, output, kernel, stride, pad, dilate: 1 })
        };
        size.iter().enumerate().map(slide).collect()
    }
}

impl Signature for Pooling {
    fn check(&self) -> Result<()> {
        ensure!(
            self.pool_type != Kind::Lp || self.p_value.is_some_and(|p| p > 0),
            "lp pooling needs a positive p_value"
        );
        let is_padded = self.pad.iter().any(|&pad| pad != 0);
        ensure!(
            self.pooling_convention != Convention::Same || !is_padded,
            "the same convention takes no pad, but has {}",
            self.pad
        );
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let layout = self.image_layout(&data)?;
        let (batch, channels, size) = layout.split(&data)?;
        shapes.set_output(0, layout.join(batch, channels, self.slides(&size)?.iter().map(|slide| slide.output)))
    }
}

impl Operator for Pooling {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Pooling {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        let data = graph.shape(inputs[0]);
        let layout = self.image_layout(&data)?;
        let (batch, channels, size) = layout.split(&data)?;
        let pool = match self.pool_type {
            Kind::Max => Pool::Max,
            Kind::Avg => Pool::Mean { counts_padding: self.count_include_pad.unwrap_or(true) },
            Kind::Sum | Kind::Lp => Pool::Sum,
        };
        let sliding = Sliding::new(batch, &self.slides(&size)?);
        let kernel = NhwcPooling(kernels::Pooling { pool, channels, sliding }, outputs[0].dtype);
        layout.in_nhwc(graph, inputs[0], &outputs[0], |graph, images, output| {
            let Some(power @ 2..) = self.p_value.filter(|_| self.pool_type == Kind::Lp) else {
                return Ok(graph.add_one("Pooling", kernel, &[images], output));
            };
            let wide = output.dtype.as_float();
            let images = graph.cast(images, wide);
            let powers = graph.expression([images], |[x]| x.pow(f64::from(power)))?;
            let sums = graph.add_one("Pooling", kernel, &[powers], Spec::new(output.shape, wide));
            graph.expression([sums], |[sum]| {
                select(sum.eq(0.0), 0.0, sum.sign() * sum.abs().pow(1.0 / f64::from(power)))
            })
        })
    }
}

/// A maximum of 8-bit images, which need not become floats for it.
struct ByteMaximum(Sliding);

impl GivenOutputs for ByteMaximum {}

impl Operator for ByteMaximum {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }
}

impl Kernel for ByteMaximum {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        mxide_kernels::int8::max_pool(&self.0, inputs[0], &mut outputs[0]);
        Ok(())
    }
}

#[derive(Clone)]
pub struct NhwcPooling(pub kernels::Pooling, DType);

impl GivenOutputs for NhwcPooling {}

impl Operator for NhwcPooling {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn batch_twin(&self, _: &[Spec], _: &[Spec], parts: usize) -> Option<BatchTwin> {
        let twin = Self(kernels::Pooling { sliding: self.0.sliding.part_of_batch(parts)?, ..self.0 }, self.1);
        Some(BatchTwin { op: Some(Op::internal("Pooling", twin)), ..BatchTwin::same(1) })
    }

    fn for_inference(&self) -> Option<Op> {
        let is_byte_maximum = self.0.pool == Pool::Max && matches!(self.1, DType::U8 | DType::I8);
        is_byte_maximum.then(|| Op::internal("Pooling", ByteMaximum(self.0.sliding)))
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        if self.0.pool == Pool::Max { g.by_kernel(self, &[0], &[0], &[0]) } else { g.by_adjoint(self) }
    }
}

impl Kernel for NhwcPooling {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.0.forward::<T>(inputs[0].data(), outputs[0].data()))
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        gpu.pool(&self.0, &inputs[0], &outputs[0])
    }
}

impl BackwardKernel for NhwcPooling {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let Some(dx) = &mut gradients[0] else { return Ok(()) };
        with_float!(dx.dtype, T => {
            self.0.backward::<T>(&saved.inputs[0].cast()?, &saved.outputs[0].cast()?, saved.grads[0].data(), dx.data());
        });
        Ok(())
    }

    fn gpu_backward(&self, gpu: &Session, saved: &Saved<View>, gradients: &[Option<View>]) -> Result<()> {
        let given = [&saved.inputs[0], &saved.outputs[0], &saved.grads[0]];
        gradients[0].iter().try_for_each(|dx| gpu.pool_backward(&self.0, given, dx))
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![Pooling::def()]
}
