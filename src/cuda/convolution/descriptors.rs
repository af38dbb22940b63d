//! Tells cuDNN about a convolution's arrays.

use std::ops::Range;
use std::ptr::null_mut;

use mxide_kernels::convolution::Convolution;
use mxide_kernels::sliding::Slide;
use mxide_tensor::{DType, Result};

use crate::api::cudnn::{self, *};
use crate::api::{Status, call, status};
use crate::unsupported;

/// Where the images and the filters have their channel axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    NhwcTwin,
    ChannelsFirst,
}

/// cuDNN's numbers for "not supported".
pub const REFUSALS: Range<Status> = 3000..4000;

/// Whether cuDNN says that it lacks a kernel for the case. Its numbers for that include some for a broken installation.
pub fn is_unsupported(status: Status) -> bool {
    let broken = [
        cudnnStatus_t::CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH,
        cudnnStatus_t::CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER,
        cudnnStatus_t::CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART,
        cudnnStatus_t::CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE,
    ];
    REFUSALS.contains(&status) && !broken.map(|known| known as Status).contains(&status)
}

/// As `call!`, but what cuDNN does not support is [`unsupported`].
macro_rules! attempt {
    (cudnn::$function:ident($($argument:expr),* $(,)?)) => {
        $crate::api::status!(cudnn::$function($($argument),*)).and_then(|status| {
            if $crate::convolution::descriptors::is_unsupported(status) {
                return $crate::unsupported();
            }
            cudnn::LIBRARY.check(stringify!($function), status)
        })
    };
}

pub(crate) use attempt;

pub struct Descriptors {
    pub input: cudnnTensorDescriptor_t,
    pub filters: cudnnFilterDescriptor_t,
    pub convolution: cudnnConvolutionDescriptor_t,
    pub output: cudnnTensorDescriptor_t,
    pub bias: cudnnTensorDescriptor_t,
    pub activation: cudnnActivationDescriptor_t,
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: each is ours or null, and queued work does not read them.
        unsafe {
            for tensor in [self.input, self.output, self.bias] {
                let _ = status!(cudnn::cudnnDestroyTensorDescriptor(tensor));
            }
            let _ = status!(cudnn::cudnnDestroyFilterDescriptor(self.filters));
            let _ = status!(cudnn::cudnnDestroyConvolutionDescriptor(self.convolution));
            let _ = status!(cudnn::cudnnDestroyActivationDescriptor(self.activation));
        }
    }
}

fn ints(values: impl IntoIterator<Item = usize>) -> Result<Vec<i32>> {
    values.into_iter().map(|value| i32::try_from(value).or_else(|_| unsupported())).collect()
}

/// The strides of a dense array whose axes are (batch, channel, and those of space).
fn strides(dims: &[i32], layout: Layout) -> Vec<i32> {
    let after = |axis: usize| dims[axis + 1..].iter().product::<i32>();
    let stride = |axis| match (layout, axis) {
        (Layout::ChannelsFirst, _) | (_, 0) => after(axis),
        (Layout::NhwcTwin, 1) => 1,
        (Layout::NhwcTwin, _) => dims[1] * after(axis),
    };
    (0..dims.len()).map(stride).collect()
}

impl Descriptors {
    fn unset() -> Result<Self> {
        let mut made = Self {
            input: null_mut(),
            filters: null_mut(),
            convolution: null_mut(),
            output: null_mut(),
            bias: null_mut(),
            activation: null_mut(),
        };
        // SAFETY: each call writes a handle through its only pointer.
        unsafe {
            for tensor in [&mut made.input, &mut made.output, &mut made.bias] {
                call!(cudnn::cudnnCreateTensorDescriptor(tensor))?;
            }
            call!(cudnn::cudnnCreateFilterDescriptor(&mut made.filters))?;
            call!(cudnn::cudnnCreateConvolutionDescriptor(&mut made.convolution))?;
            call!(cudnn::cudnnCreateActivationDescriptor(&mut made.activation))?;
        }
        Ok(made)
    }

    /// Each of the arrays has fewer than 2³¹ elements.
    pub fn new(geometry: &Convolution, dtype: DType, layout: Layout) -> Result<Self> {
        let kind = match dtype {
            DType::F32 => cudnnDataType_t::CUDNN_DATA_FLOAT,
            DType::F64 => cudnnDataType_t::CUDNN_DATA_DOUBLE,
            DType::F16 => cudnnDataType_t::CUDNN_DATA_HALF,
            DType::BF16 => cudnnDataType_t::CUDNN_DATA_BFLOAT16,
            _ => return unsupported(),
        };
        let summed_in = if dtype == DType::F64 { kind } else { cudnnDataType_t::CUDNN_DATA_FLOAT };
        let format = match layout {
            Layout::NhwcTwin => cudnnTensorFormat_t::CUDNN_TENSOR_NHWC,
            Layout::ChannelsFirst => cudnnTensorFormat_t::CUDNN_TENSOR_NCHW,
        };
        let Convolution { inputs, outputs, groups, sliding } = *geometry;
        // cuDNN takes two axes of space, or three.
        let axes = &sliding.axes[usize::from(sliding.axes[0] == Slide::UNIT)..];
        let along = |of: fn(&Slide) -> usize| axes.iter().map(of);
        let dims = |front: [usize; 2], of| ints(front.into_iter().chain(along(of)));

        let made = Self::unset()?;
        let tensors = [
            (made.input, dims([sliding.batch, inputs], |axis| axis.input)?),
            (made.output, dims([sliding.batch, outputs], |axis| axis.output)?),
            (made.bias, dims([1, outputs], |_| 1)?),
        ];
        let filters = dims([outputs, inputs / groups], |axis| axis.kernel)?;
        let rank = filters.len() as i32;
        let pads = ints(along(|axis| axis.pad))?;
        let steps = ints(along(|axis| axis.stride))?;
        let dilations = ints(along(|axis| axis.dilate))?;
        // SAFETY: each list has the length that is passed with it.
        unsafe {
            for (tensor, dims) in tensors {
                let strides = strides(&dims, layout);
                attempt!(cudnn::cudnnSetTensorNdDescriptor(tensor, kind, rank, dims.as_ptr(), strides.as_ptr()))?;
            }
            attempt!(cudnn::cudnnSetFilterNdDescriptor(made.filters, kind, format, rank, filters.as_ptr()))?;
            attempt!(cudnn::cudnnSetConvolutionNdDescriptor(
                made.convolution,
                rank - 2,
                pads.as_ptr(),
                steps.as_ptr(),
                dilations.as_ptr(),
                cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION,
                summed_in,
            ))?;
            attempt!(cudnn::cudnnSetConvolutionGroupCount(made.convolution, groups as i32))?;
        }
        Ok(made)
    }

    pub fn set_math(&self, math: cudnnMathType_t) -> Result<()> {
        // SAFETY: the descriptor lives as long as `self`.
        unsafe { attempt!(cudnn::cudnnSetConvolutionMathType(self.convolution, math)) }
    }

    pub fn set_activation(&self, rectifies: bool) -> Result<()> {
        let mode = if rectifies {
            cudnnActivationMode_t::CUDNN_ACTIVATION_RELU
        } else {
            cudnnActivationMode_t::CUDNN_ACTIVATION_IDENTITY
        };
        // MXNet asks the same of cuDNN's ReLU.
        let nan = cudnnNanPropagation_t::CUDNN_NOT_PROPAGATE_NAN;
        // SAFETY: the descriptor lives as long as `self`.
        unsafe { attempt!(cudnn::cudnnSetActivationDescriptor(self.activation, mode, nan, 0.0)) }
    }
}
