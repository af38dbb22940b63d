//! Convolutions of NHWC images, by cuDNN.
//!
//! Where cuDNN says that it does not support a case, the next way is tried: another algorithm, then copies with their
//! channels first, and at last the CPU. Any other failure is an error, and is not remembered.

mod descriptors;
mod plan;

use std::collections::VecDeque;
use std::ffi::c_void;
use std::rc::Rc;

use descriptors::{Descriptors, Layout, REFUSALS, attempt};
use mxide_kernels::convolution::Convolution;
use mxide_kernels::expression::Expr;
use mxide_tensor::{DType, ErrorKind, Result, Shape, ensure};
use plan::{Algorithm, Plan, Problem, Way};

use crate::api::cudnn::{self, cudnnConvolutionFwdAlgo_t, cudnnHandle_t};
use crate::api::{call, fetch, status};
use crate::blas::factor;
use crate::kernel::are_large;
use crate::libraries::{OLD_GPUS_NEED, cudnn_version};
use crate::{Session, View, unsupported};

const MOST_PLANS: usize = 1024;
/// What cuDNN's kernels for tensor cores need of an address.
const ALIGNMENT: u64 = 16;

/// Which of the three arrays is computed from the other two.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Input,
    Weights,
    Output,
}

/// What is done to a convolution's sums, in this order.
pub struct GpuEpilogue<'a> {
    /// One for each output channel.
    pub bias: &'a View,
    pub residual: Option<&'a View>,
    pub rectifies: bool,
}

pub struct Dnn {
    handle: cudnnHandle_t,
    /// The latest come first. There is no plan for what cuDNN cannot even describe.
    plans: VecDeque<(Problem, Option<Rc<Plan>>)>,
}

fn if_supported<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotImplemented => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Those of the input, the filters and the output, each as (image or filter, pixel or tap, channel).
fn shapes(geometry: &Convolution) -> [Shape; 3] {
    let Convolution { inputs, outputs, groups, sliding } = *geometry;
    let area = |sides: [usize; 3]| sides.into_iter().fold(1, usize::saturating_mul);
    [
        [sliding.batch, area(sliding.axes.map(|axis| axis.input)), inputs].into(),
        [outputs, area(sliding.axes.map(|axis| axis.kernel)), inputs / groups].into(),
        [sliding.batch, area(sliding.axes.map(|axis| axis.output)), outputs].into(),
    ]
}

fn can_be_described(arrays: &[&View]) -> bool {
    !are_large(arrays.iter().copied())
        && arrays.iter().all(|view| view.shape.size() > 0 && view.dtype == arrays[0].dtype)
}

fn is_ready(view: &View) -> bool {
    view.is_dense() && view.address().is_multiple_of(ALIGNMENT)
}

impl Session {
    /// Computes one of the input, the weights and the output. The weights have the axes (output channel, input channel,
    /// taps).
    pub fn convolve(&self, geometry: &Convolution, wanted: Wanted, [input, weights, output]: [&View; 3]) -> Result<()> {
        let [images, filters, results] = shapes(geometry);
        let filters = weights.reshaped(filters.permuted(&[0, 2, 1])).permuted(&[0, 2, 1]);
        self.convolve_somehow(geometry, wanted, [input.reshaped(images), filters, output.reshaped(results)])
    }

    /// Computes and finishes the output, in one launch if cuDNN can. The filters have the axes (output channel, taps,
    /// input channel).
    pub fn convolve_and_finish(
        &self,
        geometry: &Convolution,
        arrays: [&View; 3],
        finish: Option<&GpuEpilogue>,
    ) -> Result<()> {
        let shapes = shapes(geometry);
        let arrays = [0, 1, 2].map(|array| arrays[array].reshaped(&shapes[array]));
        let Some(finish) = finish else { return self.convolve_somehow(geometry, Wanted::Output, arrays) };
        let bias = &finish.bias.reshaped([geometry.outputs]);
        let residual = finish.residual.map(|residual| residual.reshaped(&shapes[2]));
        let finish = GpuEpilogue { bias, residual: residual.as_ref(), rectifies: finish.rectifies };
        if if_supported(self.finish_in_one_launch(geometry, &arrays, &finish))?.is_some() {
            return Ok(());
        }
        self.convolve_somehow(geometry, Wanted::Output, arrays.clone())?;
        let output = &arrays[2];
        let activate = |sum: Expr| if finish.rectifies { sum.relu() } else { sum };
        match finish.residual {
            Some(residual) => {
                self.set(output, [output, bias, residual], |[sum, bias, other]| activate(sum + bias + other))
            }
            None => self.set(output, [output, bias], |[sum, bias]| activate(sum + bias)),
        }
    }

    /// The arrays have the [`shapes`] of the geometry.
    fn convolve_somehow(&self, geometry: &Convolution, wanted: Wanted, arrays: [View; 3]) -> Result<()> {
        if !can_be_described(&arrays.each_ref()) {
            return unsupported();
        }
        let dtype = arrays[0].dtype;
        let result = wanted as usize;
        // cuDNN's fast kernels take channels last, but it has none for f64, and few for three axes.
        for (layout, order) in [(Layout::NhwcTwin, [0, 1, 2]), (Layout::ChannelsFirst, [0, 2, 1])] {
            let Some(plan) = self.plan(Problem { geometry: *geometry, dtype, wanted, layout })? else { continue };
            let arranged = arrays.each_ref().map(|array| array.permuted(&order));
            let mut staged = arranged.clone();
            for (index, array) in arranged.iter().enumerate().filter(|(_, array)| !is_ready(array)) {
                staged[index] = self.temporary(&array.shape, dtype)?;
                if index != result {
                    self.copy(array, &staged[index])?;
                }
            }
            for way in &plan.ways {
                if if_supported(self.launch_convolution(&plan.descriptors, way, &staged))?.is_some() {
                    return self.copy(&staged[result], &arranged[result]);
                }
            }
        }
        unsupported()
    }

    fn start_dnn(&self) -> Result<Dnn> {
        // Such a cuDNN may fail with any status, or only when a kernel is launched.
        let [major, minor] = cudnn_version()?;
        let architecture = self.gpu.architecture;
        let has_kernels = architecture >= 75 || [major, minor] < [9, 11];
        ensure!(has_kernels, "cuDNN {major}.{minor} has no kernels for sm_{architecture}. {OLD_GPUS_NEED}");
        // SAFETY: it writes a handle through its only pointer, within the GPU's context.
        let handle = unsafe { fetch(|out| call!(cudnn::cudnnCreate(out))) }?;
        Ok(Dnn { handle, plans: VecDeque::new() })
    }

    /// The handle, set to this session's stream.
    fn dnn(&self) -> Result<cudnnHandle_t> {
        let mut resources = self.resources.borrow_mut();
        let dnn = match &mut resources.dnn {
            Some(dnn) => dnn,
            none => none.insert(self.start_dnn()?),
        };
        // SAFETY: neither the handle nor the stream is ever destroyed.
        unsafe { call!(cudnn::cudnnSetStream(dnn.handle, self.stream().cast())) }.map(|()| dnn.handle)
    }

    /// One with at least one way.
    fn plan(&self, problem: Problem) -> Result<Option<Rc<Plan>>> {
        // cuDNN would say that the architecture is wrong, as it does when it is the wrong cuDNN.
        if problem.dtype == DType::BF16 && self.gpu.architecture < 80 {
            return Ok(None);
        }
        let handle = self.dnn()?;
        let mut resources = self.resources.borrow_mut();
        let plans = &mut resources.dnn.as_mut().expect("it has just been started").plans;
        if let Some((_, plan)) = plans.iter().find(|(known, _)| *known == problem) {
            return Ok(plan.clone());
        }
        let plan = if_supported(Plan::new(handle, &problem, self.is_capturing()))?
            .filter(|plan| !plan.ways.is_empty())
            .map(Rc::new);
        plans.push_front((problem, plan.clone()));
        plans.truncate(MOST_PLANS);
        Ok(plan)
    }

    fn pointer(&self, view: &View) -> *mut c_void {
        self.address(view) as *mut c_void
    }

    /// The arrays are dense, and are what the descriptors were made for.
    fn launch_convolution(&self, descriptors: &Descriptors, way: &Way, arrays: &[View; 3]) -> Result<()> {
        let Descriptors { input: x, filters: w, convolution: how, output: y, .. } = *descriptors;
        descriptors.set_math(way.math)?;
        let workspace = self.temporary([way.workspace], DType::U8)?;
        let room = self.pointer(&workspace);
        let bytes = way.workspace;
        let [input, filters, output] = arrays.each_ref().map(|array| self.pointer(array));
        let [one, zero] = [true, false].map(|is_one| factor(arrays[0].dtype, is_one));
        let handle = self.dnn()?;
        // SAFETY: the descriptors describe the views, and the workspace has the size that cuDNN asked for.
        unsafe {
            match way.algorithm {
                Algorithm::Output(way) => attempt!(cudnn::cudnnConvolutionForward(
                    handle, one, x, input, w, filters, how, way, room, bytes, zero, y, output
                )),
                Algorithm::Input(way) => attempt!(cudnn::cudnnConvolutionBackwardData(
                    handle, one, w, filters, y, output, how, way, room, bytes, zero, x, input
                )),
                Algorithm::Weights(way) => attempt!(cudnn::cudnnConvolutionBackwardFilter(
                    handle, one, x, input, y, output, how, way, room, bytes, zero, w, filters
                )),
            }
        }
    }

    /// The arrays have the [`shapes`] of the geometry, the residual the output's, and the bias one for each channel.
    fn finish_in_one_launch(&self, geometry: &Convolution, arrays: &[View; 3], finish: &GpuEpilogue) -> Result<()> {
        // Without a residual, the output stands in for it, with a factor of 0.
        let views = [&arrays[0], &arrays[1], &arrays[2], finish.residual.unwrap_or(&arrays[2]), finish.bias];
        if !can_be_described(&views) || !views.into_iter().all(is_ready) {
            return unsupported();
        }
        let dtype = arrays[0].dtype;
        let problem = Problem { geometry: *geometry, dtype, wanted: Wanted::Output, layout: Layout::NhwcTwin };
        let Some(plan) = self.plan(problem)? else { return unsupported() };
        let refuses = &plan.refuses_to_finish[usize::from(finish.rectifies)];
        // Only this algorithm can leave out the activation.
        let precomputed =
            Algorithm::Output(cudnnConvolutionFwdAlgo_t::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM);
        let way = plan.ways.iter().find(|way| !refuses.get() && (finish.rectifies || way.algorithm == precomputed));
        let Some(&Way { algorithm: Algorithm::Output(algorithm), math, workspace: bytes }) = way else {
            return unsupported();
        };

        let descriptors = &plan.descriptors;
        descriptors.set_math(math)?;
        descriptors.set_activation(finish.rectifies)?;
        let workspace = self.temporary([bytes], DType::U8)?;
        let [input, filters, output, residual, bias] = views.map(|view| self.pointer(view));
        let handle = self.dnn()?;
        // SAFETY: the descriptors describe the views, and the workspace has the size that cuDNN asked for.
        let status = unsafe {
            status!(cudnn::cudnnConvolutionBiasActivationForward(
                handle,
                factor(dtype, true),
                descriptors.input,
                input,
                descriptors.filters,
                filters,
                descriptors.convolution,
                algorithm,
                self.pointer(&workspace),
                bytes,
                factor(dtype, finish.residual.is_some()),
                descriptors.output,
                residual,
                descriptors.bias,
                bias,
                descriptors.activation,
                descriptors.output,
                output,
            ))
        }?;
        // If the installation is at fault, the plain convolution that follows says so.
        refuses.set(REFUSALS.contains(&status));
        if refuses.get() {
            unsupported()
        } else {
            cudnn::LIBRARY.check("cudnnConvolutionBiasActivationForward", status)
        }
    }
}
