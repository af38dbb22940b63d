//! Matrix products, by cuBLAS.

use std::ffi::c_void;

use cudarc::cublas::sys::{
    self, cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasOperation_t, cudaDataType,
};
use mxide_tensor::{DType, Result};

use crate::driver::{call, fetch};
use crate::libraries::CUBLAS;
use crate::session::allows_tf32;
use crate::{GpuBuffer, Session, View, unsupported};

/// What NVIDIA recommends from Hopper on. With its own, cuBLAS need not allocate during a capture.
const WORKSPACE: usize = 32 << 20;

pub struct Blas {
    handle: cublasHandle_t,
    _workspace: GpuBuffer,
}

fn int(value: usize) -> Result<i32> {
    i32::try_from(value).or_else(|_| unsupported())
}

/// How cuBLAS, whose matrices are column-major, gets a view's transpose: an operation, a leading dimension, and the
/// distance to the next matrix.
fn transpose_of(view: &View) -> Result<(cublasOperation_t, i32, i64)> {
    let Some((batch, [rows, columns])) = view.window.axes.split_last_chunk() else { return unsupported() };
    let distance = batch.iter().rfind(|axis| axis.len > 1).map_or(0, |axis| axis.stride as i64);
    if columns.stride == 1 && (rows.len == 1 || rows.stride >= columns.len as isize) {
        Ok((cublasOperation_t::CUBLAS_OP_N, int(columns.len.max(rows.stride as usize))?, distance))
    } else if rows.stride == 1 {
        Ok((cublasOperation_t::CUBLAS_OP_T, int(rows.len.max(columns.stride as usize))?, distance))
    } else {
        unsupported()
    }
}

/// The address of 0 or 1 in the type that scales a product of `dtype`.
pub fn factor(dtype: DType, is_one: bool) -> *const c_void {
    static DOUBLES: [f64; 2] = [0.0, 1.0];
    static FLOATS: [f32; 2] = [0.0, 1.0];
    let at = usize::from(is_one);
    if dtype == DType::F64 { (&raw const DOUBLES[at]).cast() } else { (&raw const FLOATS[at]).cast() }
}

impl Session<'_> {
    fn blas(&self) -> Result<cublasHandle_t> {
        if let Some(blas) = &self.resources.borrow().blas {
            return Ok(blas.handle);
        }
        CUBLAS.require(self.gpu.driver_version)?;
        let workspace = self.allocate(WORKSPACE)?;
        // SAFETY: the workspace lives as long as the handle. Setting a stream would reset it, so that comes first.
        let handle = unsafe {
            let handle = fetch(|out| call!(sys::cublasCreate_v2(out)))?;
            call!(sys::cublasSetStream_v2(handle, self.gpu.stream.cast()))?;
            call!(sys::cublasSetWorkspace_v2(handle, workspace.address as *mut c_void, WORKSPACE)).map(|()| handle)?
        };
        Ok(self.resources.borrow_mut().blas.insert(Blas { handle, _workspace: workspace }).handle)
    }

    /// Sets the dense `output` to the products of the matrices in the last two axes, or adds them to it.
    pub fn matmul(&self, a: &View, b: &View, output: &View, accumulate: bool) -> Result<()> {
        let (dtype, rank) = (output.dtype, a.shape.len());
        let (rows, depth, columns) = (a.shape[rank - 2], a.shape[rank - 1], b.shape[rank - 1]);
        let count = a.shape.size_of(..rank - 2);
        assert!(b.shape[rank - 2] == depth && output.shape.size() == count * rows * columns && output.is_dense());
        let (kind, compute) = match dtype {
            _ if a.dtype != dtype || b.dtype != dtype => return unsupported(),
            _ if depth == 0 || output.shape.size() == 0 => return if accumulate { Ok(()) } else { self.clear(output) },
            DType::F32 if allows_tf32() => {
                (cudaDataType::CUDA_R_32F, cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32)
            }
            DType::F32 => (cudaDataType::CUDA_R_32F, cublasComputeType_t::CUBLAS_COMPUTE_32F),
            DType::F64 => (cudaDataType::CUDA_R_64F, cublasComputeType_t::CUBLAS_COMPUTE_64F),
            DType::F16 => (cudaDataType::CUDA_R_16F, cublasComputeType_t::CUBLAS_COMPUTE_32F),
            DType::BF16 if self.gpu.architecture >= 80 => {
                (cudaDataType::CUDA_R_16BF, cublasComputeType_t::CUBLAS_COMPUTE_32F)
            }
            _ => return unsupported(),
        };
        // A row-major product is the column-major product of the transposes, in the other order.
        let ((first, first_lead, first_step), (second, second_lead, second_step)) =
            (transpose_of(b)?, transpose_of(a)?);
        let [m, n, k, batch] = [int(columns)?, int(rows)?, int(depth)?, int(count)?];
        let [a, b, c] = [a, b, output].map(|view| view.address() as *mut c_void);
        let (handle, one, keep, step) =
            (self.blas()?, factor(dtype, true), factor(dtype, accumulate), (rows * columns) as i64);
        // SAFETY: the dimensions and strides are those of the views.
        unsafe {
            call!(sys::cublasGemmStridedBatchedEx(
                handle,
                first,
                second,
                m,
                n,
                k,
                one,
                b,
                kind,
                first_lead,
                first_step,
                a,
                kind,
                second_lead,
                second_step,
                keep,
                c,
                kind,
                m,
                step,
                batch,
                compute,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            ))
        }
    }
}
