//! Matrix products, by cuBLAS.

use std::ffi::c_void;

use mxide_kernels::strided::Window;
use mxide_tensor::{DType, Result};

use crate::api::cublas::{
    self, cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t, cublasOperation_t, cudaDataType,
};
use crate::api::cuda::CUstream;
use crate::api::{call, fetch};
use crate::settings::ALLOWS_TF32;
use crate::{Session, View, unsupported};

/// What NVIDIA recommends from Hopper on. With its own, cuBLAS need not allocate during a capture.
const WORKSPACE: usize = 32 << 20;

pub struct Blas {
    handle: cublasHandle_t,
    /// The one that the handle is set to; null at first.
    stream: CUstream,
    workspace: View,
}

fn int(value: usize) -> Result<i32> {
    i32::try_from(value).or_else(|_| unsupported())
}

/// How cuBLAS, whose matrices are column-major, gets a view's transpose: an operation, a leading dimension, and the
/// distance to the next matrix.
fn transpose_of(view: &View) -> Result<(cublasOperation_t, i32, i64)> {
    let Some((batch, [rows, columns])) = view.window().axes.split_last_chunk() else { return unsupported() };
    let [matrices] = Window { offset: 0, axes: batch.into() }.simplified().axes[..] else { return unsupported() };
    let distance = if matrices.len > 1 { matrices.stride as i64 } else { 0 };
    if columns.stride == 1 && (rows.len == 1 || rows.stride >= columns.len as isize) {
        Ok((cublasOperation_t::CUBLAS_OP_N, int(columns.len.max(rows.stride as usize))?, distance))
    } else if rows.stride == 1 && (columns.len == 1 || columns.stride >= rows.len as isize) {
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

impl Session {
    fn start_blas(&self) -> Result<Blas> {
        // SAFETY: it writes a handle through its only pointer, within the GPU's context.
        let handle = unsafe { fetch(|out| call!(cublas::cublasCreate_v2(out))) }?;
        // Otherwise the parts of a sum that is split among blocks may be added in the output's type, which may be f16.
        let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle is never destroyed.
        unsafe { call!(cublas::cublasSetMathMode(handle, mode)) }?;
        Ok(Blas { handle, stream: std::ptr::null_mut(), workspace: self.temporary([WORKSPACE], DType::U8)? })
    }

    /// The handle, set to this session's stream.
    fn blas(&self) -> Result<cublasHandle_t> {
        let mut resources = self.resources.borrow_mut();
        let blas = match &mut resources.blas {
            Some(blas) => blas,
            none => none.insert(self.start_blas()?),
        };
        if blas.stream != self.stream() {
            // SAFETY: the stream and the workspace, which has that size, last as long as the handle.
            unsafe {
                call!(cublas::cublasSetStream_v2(blas.handle, self.stream().cast()))?;
                // Setting a stream resets the workspace.
                call!(cublas::cublasSetWorkspace_v2(blas.handle, blas.workspace.address() as *mut c_void, WORKSPACE))?;
            }
            blas.stream = self.stream();
        }
        Ok(blas.handle)
    }

    /// Sets the dense `output` to the products of the matrices in the last two axes, or adds them to it. Factors in f32
    /// may be rounded to TF32, as in MXNet's layers. The product of f16 factors may have an f32 output.
    pub fn matmul(&self, a: &View, b: &View, output: &View, accumulate: bool) -> Result<()> {
        self.gemm([a, b], output, accumulate, *ALLOWS_TF32)
    }

    /// As [`matmul`](Self::matmul), but with every bit of the factors, as in MXNet's `dot`.
    pub fn matmul_without_tf32(&self, a: &View, b: &View, output: &View) -> Result<()> {
        self.gemm([a, b], output, false, false)
    }

    fn gemm(&self, [a, b]: [&View; 2], output: &View, accumulate: bool, uses_tf32: bool) -> Result<()> {
        let dtype = a.dtype;
        let is_widened = (dtype, output.dtype) == (DType::F16, DType::F32);
        let rank = a.shape.len();
        let [rows, depth, columns] = [a.shape[rank - 2], a.shape[rank - 1], b.shape[rank - 1]];
        let count = a.shape.size_of(..rank - 2);
        assert!(b.shape.len() == rank && [1, count].contains(&b.shape.size_of(..rank - 2)));
        assert!(b.shape[rank - 2] == depth && output.shape.size() == count * rows * columns && output.is_dense());
        let (kind, compute) = match dtype {
            _ if b.dtype != dtype || (output.dtype != dtype && !is_widened) => return unsupported(),
            _ if depth == 0 || output.shape.size() == 0 => return if accumulate { Ok(()) } else { self.clear(output) },
            DType::F32 if uses_tf32 => (cudaDataType::CUDA_R_32F, cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32),
            DType::F32 => (cudaDataType::CUDA_R_32F, cublasComputeType_t::CUBLAS_COMPUTE_32F),
            DType::F64 => (cudaDataType::CUDA_R_64F, cublasComputeType_t::CUBLAS_COMPUTE_64F),
            DType::F16 => (cudaDataType::CUDA_R_16F, cublasComputeType_t::CUBLAS_COMPUTE_32F),
            DType::BF16 if self.gpu.architecture >= 80 => {
                (cudaDataType::CUDA_R_16BF, cublasComputeType_t::CUBLAS_COMPUTE_32F)
            }
            _ => return unsupported(),
        };
        let output_kind = if is_widened { cudaDataType::CUDA_R_32F } else { kind };
        // A row-major product is the column-major product of the transposes, in the other order.
        let (first, first_lead, first_step) = transpose_of(b)?;
        let (second, second_lead, second_step) = transpose_of(a)?;
        let [m, n, k, batch] = [int(columns)?, int(rows)?, int(depth)?, int(count)?];
        let [a, b, c] = [a, b, output].map(|view| self.address(view) as *mut c_void);
        let [one, keep] = [true, accumulate].map(|is_one| factor(dtype, is_one));
        let step = (rows * columns) as i64;
        let handle = self.blas()?;
        // SAFETY: the dimensions and strides are those of the views' windows, which lie within live blocks.
        unsafe {
            call!(cublas::cublasGemmStridedBatchedEx(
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
                output_kind,
                m,
                step,
                batch,
                compute,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            ))
        }
    }
}
