//! Chooses among cuDNN's algorithms.

use std::cell::Cell;

use mxide_kernels::convolution::Convolution;
use mxide_tensor::{DType, Result};

use super::descriptors::{Descriptors, Layout, attempt, is_unsupported};
use super::{Wanted, if_supported};
use crate::api::Status;
use crate::api::cudnn::{self, *};
use crate::settings::{ALLOWS_TF32, AUTOTUNE_LEVEL, IS_DETERMINISTIC};

const MOST_WORKSPACE: usize = 1 << 30;
/// Each of eight algorithms may come with and without tensor cores.
const MOST_RANKED: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub struct Problem {
    pub geometry: Convolution,
    pub dtype: DType,
    pub wanted: Wanted,
    pub layout: Layout,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Algorithm {
    Output(cudnnConvolutionFwdAlgo_t),
    Input(cudnnConvolutionBwdDataAlgo_t),
    Weights(cudnnConvolutionBwdFilterAlgo_t),
}

pub struct Way {
    pub algorithm: Algorithm,
    pub math: cudnnMathType_t,
    pub workspace: usize,
}

pub struct Plan {
    pub descriptors: Descriptors,
    /// Those that cuDNN ranks and that we may use, best first.
    pub ways: Vec<Way>,
    /// Whether cuDNN has refused to add a bias in the same launch, without ReLU and with it.
    pub refuses_to_finish: [Cell<bool>; 2],
}

/// The layout of cuDNN's three `AlgoPerf` structs, with numbers for enums, since a newer cuDNN may write any.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Ranked {
    algorithm: u32,
    status: Status,
    time: f32,
    memory: usize,
    determinism: u32,
    math: u32,
    reserved: [i32; 3],
}

const _: () = assert!(size_of::<Ranked>() == size_of::<cudnnConvolutionFwdAlgoPerf_t>());

impl Ranked {
    fn algorithm(&self, wanted: Wanted) -> Option<Algorithm> {
        let number = self.algorithm;
        // SAFETY: each of these enums has 32 bits, and a variant for every number below its count.
        unsafe {
            match wanted {
                Wanted::Output => (number < cudnnConvolutionFwdAlgo_t::CUDNN_CONVOLUTION_FWD_ALGO_COUNT as u32)
                    .then(|| Algorithm::Output(std::mem::transmute::<u32, cudnnConvolutionFwdAlgo_t>(number))),
                Wanted::Input => (number < cudnnConvolutionBwdDataAlgo_t::CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT as u32)
                    .then(|| Algorithm::Input(std::mem::transmute::<u32, cudnnConvolutionBwdDataAlgo_t>(number))),
                Wanted::Weights => (number
                    < cudnnConvolutionBwdFilterAlgo_t::CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT as u32)
                    .then(|| Algorithm::Weights(std::mem::transmute::<u32, cudnnConvolutionBwdFilterAlgo_t>(number))),
            }
        }
    }

    /// The math that it was ranked with, unless that rounds more than we may.
    fn math(&self, allowed: cudnnMathType_t) -> cudnnMathType_t {
        if allowed == cudnnMathType_t::CUDNN_FMA_MATH {
            return allowed;
        }
        // The fourth kind would convert f32 to f16.
        let harmless = [
            cudnnMathType_t::CUDNN_DEFAULT_MATH,
            cudnnMathType_t::CUDNN_TENSOR_OP_MATH,
            cudnnMathType_t::CUDNN_FMA_MATH,
        ];
        harmless.into_iter().find(|&math| math as u32 == self.math).unwrap_or(allowed)
    }
}

#[derive(Clone, Copy)]
enum Ranking {
    Heuristic,
    /// cuDNN runs each algorithm, in memory of its own, and waits for the GPU.
    Timed,
}

fn rank(handle: cudnnHandle_t, descriptors: &Descriptors, wanted: Wanted, ranking: Ranking) -> Result<Vec<Ranked>> {
    let Descriptors { input: x, filters: w, convolution: how, output: y, .. } = *descriptors;
    let mut ranked = vec![Ranked::default(); MOST_RANKED];
    let list = ranked.as_mut_ptr();
    let room = MOST_RANKED as i32;
    let mut count = 0;
    macro_rules! ask {
        ($function:ident($first:ident, $second:ident, $result:ident)) => {
            attempt!(cudnn::$function(handle, $first, $second, how, $result, room, &mut count, list.cast()))
        };
    }
    // SAFETY: the descriptors are set, and the list has that much room for structs of cuDNN's layout.
    unsafe {
        match (ranking, wanted) {
            (Ranking::Heuristic, Wanted::Output) => ask!(cudnnGetConvolutionForwardAlgorithm_v7(x, w, y)),
            (Ranking::Heuristic, Wanted::Input) => ask!(cudnnGetConvolutionBackwardDataAlgorithm_v7(w, y, x)),
            (Ranking::Heuristic, Wanted::Weights) => ask!(cudnnGetConvolutionBackwardFilterAlgorithm_v7(x, y, w)),
            (Ranking::Timed, Wanted::Output) => ask!(cudnnFindConvolutionForwardAlgorithm(x, w, y)),
            (Ranking::Timed, Wanted::Input) => ask!(cudnnFindConvolutionBackwardDataAlgorithm(w, y, x)),
            (Ranking::Timed, Wanted::Weights) => ask!(cudnnFindConvolutionBackwardFilterAlgorithm(x, y, w)),
        }
    }?;
    ranked.truncate(count as usize);
    Ok(ranked)
}

fn workspace(handle: cudnnHandle_t, descriptors: &Descriptors, algorithm: Algorithm) -> Result<usize> {
    let Descriptors { input: x, filters: w, convolution: how, output: y, .. } = *descriptors;
    let mut bytes = 0;
    // SAFETY: the descriptors are set, and the size is writable.
    unsafe {
        match algorithm {
            Algorithm::Output(way) => {
                attempt!(cudnn::cudnnGetConvolutionForwardWorkspaceSize(handle, x, w, how, y, way, &mut bytes))
            }
            Algorithm::Input(way) => {
                attempt!(cudnn::cudnnGetConvolutionBackwardDataWorkspaceSize(handle, w, y, how, x, way, &mut bytes))
            }
            Algorithm::Weights(way) => {
                attempt!(cudnn::cudnnGetConvolutionBackwardFilterWorkspaceSize(handle, x, y, how, w, way, &mut bytes))
            }
        }
    }?;
    Ok(bytes)
}

impl Plan {
    /// It may have no ways. Nothing can be timed during a capture.
    pub fn new(handle: cudnnHandle_t, problem: &Problem, is_capturing: bool) -> Result<Self> {
        // The fastest algorithm differs from run to run, and the bits of its results with it.
        let is_timed = *AUTOTUNE_LEVEL > 0 && !*IS_DETERMINISTIC && !is_capturing;
        // Timing can fail for lack of memory alone. Any other cause comes up again below.
        if is_timed
            && let Ok(plan) = Self::ranked(handle, problem, Ranking::Timed)
            && !plan.ways.is_empty()
        {
            return Ok(plan);
        }
        Self::ranked(handle, problem, Ranking::Heuristic)
    }

    fn ranked(handle: cudnnHandle_t, problem: &Problem, ranking: Ranking) -> Result<Self> {
        let descriptors = Descriptors::new(&problem.geometry, problem.dtype, problem.layout)?;
        let allowed = match problem.dtype {
            DType::F16 | DType::BF16 => cudnnMathType_t::CUDNN_TENSOR_OP_MATH,
            DType::F32 if !*ALLOWS_TF32 => cudnnMathType_t::CUDNN_FMA_MATH,
            _ => cudnnMathType_t::CUDNN_DEFAULT_MATH,
        };
        descriptors.set_math(allowed)?;
        let ranked = rank(handle, &descriptors, problem.wanted, ranking)?;

        let mut ways = Vec::new();
        let is_usable = |found: &&Ranked| {
            let is_deterministic = found.determinism == cudnnDeterminism_t::CUDNN_DETERMINISTIC as u32;
            found.status == 0 && (is_deterministic || !*IS_DETERMINISTIC)
        };
        for found in ranked.iter().filter(is_usable) {
            let Some(algorithm) = found.algorithm(problem.wanted) else { continue };
            let math = found.math(allowed);
            // The workspace depends on the math.
            let measured = descriptors.set_math(math).and_then(|()| workspace(handle, &descriptors, algorithm));
            let workspace = if_supported(measured)?.filter(|&bytes| bytes <= MOST_WORKSPACE || *AUTOTUNE_LEVEL >= 2);
            ways.extend(workspace.map(|workspace| Way { algorithm, math, workspace }));
        }
        if ways.is_empty() {
            let mut statuses = ranked.iter().map(|found| found.status).filter(|&status| !is_unsupported(status));
            statuses.try_for_each(|status| cudnn::LIBRARY.check("cuDNN's choice of an algorithm", status))?;
        }
        Ok(Self { descriptors, ways, refuses_to_finish: Default::default() })
    }
}
