//! Channels-last convolutions, by cuDNN.

use std::ffi::c_void;

use cudarc::cudnn::sys::{self, *};
use mxide_kernels::convolution::Convolution;
use mxide_tensor::{DType, Result};

use crate::blas::factor;
use crate::driver::{call, fetch};
use crate::libraries::CUDNN;
use crate::session::allows_tf32;
use crate::{Session, View, unsupported};

const MOST_PLANS: usize = 1024;
const MOST_WORKSPACE: usize = 1 << 30;
const CANDIDATES: usize = 8;

/// Which of the three arrays is computed from the other two.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Output,
    Input,
    Weights,
}

type Key = (Convolution, DType, Wanted);

pub struct Dnn {
    handle: cudnnHandle_t,
    plans: Vec<(Key, Option<Plan>)>,
}

#[derive(Clone, Copy)]
enum Algorithm {
    Output(cudnnConvolutionFwdAlgo_t),
    Input(cudnnConvolutionBwdDataAlgo_t),
    Weights(cudnnConvolutionBwdFilterAlgo_t),
}

struct Plan {
    descriptors: Descriptors,
    algorithm: Algorithm,
    workspace: usize,
}

struct Descriptors(
    cudnnTensorDescriptor_t,
    cudnnFilterDescriptor_t,
    cudnnConvolutionDescriptor_t,
    cudnnTensorDescriptor_t,
);

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: they are ours, and queued work does not read them.
        unsafe {
            cudnnDestroyTensorDescriptor(self.0);
            cudnnDestroyFilterDescriptor(self.1);
            cudnnDestroyConvolutionDescriptor(self.2);
            cudnnDestroyTensorDescriptor(self.3);
        }
    }
}

impl Descriptors {
    fn new(geometry: &Convolution, dtype: DType) -> Result<Self> {
        let (kind, compute) = match dtype {
            DType::F32 => (cudnnDataType_t::CUDNN_DATA_FLOAT, cudnnDataType_t::CUDNN_DATA_FLOAT),
            DType::F16 => (cudnnDataType_t::CUDNN_DATA_HALF, cudnnDataType_t::CUDNN_DATA_FLOAT),
            DType::BF16 => (cudnnDataType_t::CUDNN_DATA_BFLOAT16, cudnnDataType_t::CUDNN_DATA_FLOAT),
            DType::F64 => (cudnnDataType_t::CUDNN_DATA_DOUBLE, cudnnDataType_t::CUDNN_DATA_DOUBLE),
            _ => return unsupported(),
        };
        let (Convolution { inputs, outputs, groups, sliding }, unit) = (*geometry, mxide_kernels::sliding::Slide::UNIT);
        let axes = &sliding.axes[usize::from(sliding.axes[0] == unit)..];
        let along = |of: fn(&mxide_kernels::sliding::Slide) -> usize| axes.iter().map(move |axis| of(axis) as i32);
        let dims = |first: usize, second: usize, of| {
            [first as i32, second as i32].into_iter().chain(along(of)).collect::<Vec<_>>()
        };
        let images = |descriptor, channels: usize, of| {
            let dims = dims(sliding.batch, channels, of);
            let stride =
                |axis: usize| if axis == 1 { 1 } else { dims[1] * dims[2.max(axis + 1)..].iter().product::<i32>() };
            let strides: Vec<_> = (0..dims.len()).map(stride).collect();
            // SAFETY: both lists have that length.
            unsafe {
                call!(sys::cudnnSetTensorNdDescriptor(
                    descriptor,
                    kind,
                    dims.len() as i32,
                    dims.as_ptr(),
                    strides.as_ptr()
                ))
            }
        };
        let filters = dims(outputs, inputs / groups, |axis| axis.kernel);
        let [pads, strides, dilations] =
            [along(|axis| axis.pad), along(|axis| axis.stride), along(|axis| axis.dilate)].map(Vec::from_iter);
        let (layout, mode) = (cudnnTensorFormat_t::CUDNN_TENSOR_NHWC, cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION);
        // SAFETY: each list has the length that is passed with it.
        unsafe {
            let made = Self(
                fetch(|out| call!(sys::cudnnCreateTensorDescriptor(out)))?,
                fetch(|out| call!(sys::cudnnCreateFilterDescriptor(out)))?,
                fetch(|out| call!(sys::cudnnCreateConvolutionDescriptor(out)))?,
                fetch(|out| call!(sys::cudnnCreateTensorDescriptor(out)))?,
            );
            images(made.0, inputs, |axis| axis.input)?;
            images(made.3, outputs, |axis| axis.output)?;
            call!(sys::cudnnSetFilterNdDescriptor(made.1, kind, layout, filters.len() as i32, filters.as_ptr()))?;
            call!(sys::cudnnSetConvolutionNdDescriptor(
                made.2,
                axes.len() as i32,
                pads.as_ptr(),
                strides.as_ptr(),
                dilations.as_ptr(),
                mode,
                compute
            ))?;
            call!(sys::cudnnSetConvolutionGroupCount(made.2, groups as i32))?;
            Ok(made)
        }
    }
}

/// The first algorithm that cuDNN's heuristics rank and that works, if there is one.
fn plan(handle: cudnnHandle_t, (geometry, dtype, wanted): &Key) -> Result<Plan> {
    let descriptors = Descriptors::new(geometry, *dtype)?;
    let Descriptors(x, w, convolution, y) = descriptors;
    let math = match dtype {
        DType::F16 | DType::BF16 => cudnnMathType_t::CUDNN_TENSOR_OP_MATH,
        DType::F32 if !allows_tf32() => cudnnMathType_t::CUDNN_FMA_MATH,
        _ => cudnnMathType_t::CUDNN_DEFAULT_MATH,
    };
    macro_rules! choose {
        ($variant:ident, $rank:ident, $measure:ident, $a:expr, $b:expr, $result:expr) => {{
            let mut count = 0;
            let ranked: [_; CANDIDATES] = fetch(|out: *mut [_; CANDIDATES]| {
                call!(sys::$rank(handle, $a, $b, convolution, $result, CANDIDATES as i32, &mut count, out.cast()))
            })?;
            ranked.into_iter().take(count as usize).find_map(|found: $variant| {
                let bytes =
                    fetch(|out| call!(sys::$measure(handle, $a, $b, convolution, $result, found.algo, out))).ok()?;
                (found.status as u32 == 0 && bytes <= MOST_WORKSPACE)
                    .then_some((Algorithm::$variant(found.algo), bytes))
            })
        }};
    }
    type Output = cudnnConvolutionFwdAlgoPerf_t;
    type Input = cudnnConvolutionBwdDataAlgoPerf_t;
    type Weights = cudnnConvolutionBwdFilterAlgoPerf_t;
    // SAFETY: the descriptors are set, and the list of results, for which zeros are valid, has the length given.
    let chosen = unsafe {
        call!(sys::cudnnSetConvolutionMathType(convolution, math))?;
        match wanted {
            Wanted::Output => choose!(
                Output,
                cudnnGetConvolutionForwardAlgorithm_v7,
                cudnnGetConvolutionForwardWorkspaceSize,
                x,
                w,
                y
            ),
            Wanted::Input => choose!(
                Input,
                cudnnGetConvolutionBackwardDataAlgorithm_v7,
                cudnnGetConvolutionBackwardDataWorkspaceSize,
                w,
                y,
                x
            ),
            Wanted::Weights => choose!(
                Weights,
                cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                cudnnGetConvolutionBackwardFilterWorkspaceSize,
                x,
                y,
                w
            ),
        }
    };
    chosen.map_or_else(unsupported, |(algorithm, workspace)| Ok(Plan { descriptors, algorithm, workspace }))
}

impl Session<'_> {
    /// Computes one of the three. The weights have the axes (output channel, input channel, taps).
    pub fn convolve(&self, geometry: &Convolution, wanted: Wanted, [input, weights, output]: [&View; 3]) -> Result<()> {
        let (dtype, taps) = (input.dtype, geometry.sliding.tap_count());
        if crate::kernel::are_large([input, weights, output])
            || [input, weights, output].iter().any(|view| view.shape.size() == 0)
        {
            return unsupported();
        }
        // With channels-last images, cuDNN's fast kernels take channels-last filters.
        let turned = weights.reshaped([geometry.outputs, geometry.inputs / geometry.groups, taps]).permuted(&[0, 2, 1]);
        let filters = if wanted == Wanted::Weights && !turned.is_dense() {
            self.temporary(&turned.shape, dtype)
        } else {
            self.dense(&turned, dtype)
        }?;

        CUDNN.require(self.gpu.driver_version)?;
        let mut resources = self.resources.borrow_mut();
        let dnn = match &mut resources.dnn {
            Some(dnn) => dnn,
            // SAFETY: the handle is made within the GPU's context.
            none => unsafe {
                let handle = fetch(|out| call!(sys::cudnnCreate(out)))?;
                call!(sys::cudnnSetStream(handle, self.gpu.stream.cast()))?;
                none.insert(Dnn { handle, plans: Vec::new() })
            },
        };
        let (key, handle) = ((*geometry, dtype, wanted), dnn.handle);
        let place = dnn.plans.iter().rposition(|known| known.0 == key).unwrap_or_else(|| {
            dnn.plans.drain(..dnn.plans.len().saturating_sub(MOST_PLANS - 1));
            dnn.plans.push((key, plan(handle, &key).ok()));
            dnn.plans.len() - 1
        });
        let Some(Plan { descriptors: Descriptors(x, w, how, y), algorithm, workspace }) = dnn.plans[place].1 else {
            return unsupported();
        };
        let room = self.temporary([workspace], DType::U8)?;
        let [input, kept, output, room] = [input, &filters, output, &room].map(|view| view.address() as *mut c_void);
        let (one, zero) = (factor(dtype, true), factor(dtype, false));
        // SAFETY: the descriptors describe the views, and the workspace has the size that cuDNN asked for.
        let status = unsafe {
            match algorithm {
                Algorithm::Output(way) => {
                    cudnnConvolutionForward(handle, one, x, input, w, kept, how, way, room, workspace, zero, y, output)
                }
                Algorithm::Input(way) => cudnnConvolutionBackwardData(
                    handle, one, w, kept, y, output, how, way, room, workspace, zero, x, input,
                ),
                Algorithm::Weights(way) => cudnnConvolutionBackwardFilter(
                    handle, one, x, input, y, output, how, way, room, workspace, zero, w, kept,
                ),
            }
        };
        drop(resources);
        match status as u32 {
            0 if wanted == Wanted::Weights => self.copy(&filters, &turned),
            0 => Ok(()),
            // cuDNN 9's numbers for what it does not support, such as a misaligned view.
            3000..4000 => unsupported(),
            _ => mxide_tensor::bail!("cuDNN's convolution failed with {status:?}"),
        }
    }
}
