//! DLPack's structs and numbers.

use mxide_tensor::Spec;

use crate::boundary::prelude::*;

pub const DL_CPU: c_int = 1;
pub const DL_GPU: c_int = 2;
const DL_CPU_PINNED: c_int = 3;

/// The major and the minor version that we write. Versions with one major number have the same layout.
const VERSION: [u32; 2] = [1, 0];
const FLAG_READ_ONLY: u64 = 1;

/// How MXNet spelled booleans before DLPack had a code for them. Its front ends still do, in `from_numpy`.
const ONE_BIT_UNSIGNED: [u8; 2] = [1, 1];

pub fn code_and_bits(dtype: DType) -> [u8; 2] {
    match dtype {
        DType::Bool => [6, 8],
        DType::U8 => [1, 8],
        DType::BF16 => [4, 16],
        _ => [if dtype.is_float() { 2 } else { 0 }, 8 * dtype.size() as u8],
    }
}

/// `DLTensor`, with its nested structs laid flat.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DlTensor {
    pub data: *mut u8,
    pub device: [c_int; 2],
    pub ndim: c_int,
    pub code_and_bits: [u8; 2],
    pub lanes: u16,
    pub shape: *mut i64,
    /// In elements. Null means row-major.
    pub strides: *mut i64,
    pub byte_offset: u64,
}

impl DlTensor {
    fn dtype(&self) -> Result<DType> {
        let is_old_bool = self.code_and_bits == ONE_BIT_UNSIGNED;
        let wanted = if is_old_bool { code_and_bits(DType::Bool) } else { self.code_and_bits };
        let dtype = DType::ALL.into_iter().find(|&dtype| code_and_bits(dtype) == wanted && self.lanes == 1);
        dtype.ok_or_else(|| error!("no dtype has the DLPack code and bits {:?}", self.code_and_bits))
    }

    /// # Safety
    /// The shape has `ndim` items.
    pub unsafe fn spec(&self) -> Result<Spec> {
        let dtype = self.dtype()?;
        // SAFETY: the caller vouches for the list's length, and `items` refuses null or a negative length.
        let dims = unsafe { items(self.shape, self.ndim) }?;
        let spec = Spec::new(shape_of(dims)?, dtype);
        spec.check()?;
        Ok(spec)
    }

    pub fn device(&self) -> Result<Device> {
        match self.device {
            [DL_CPU | DL_CPU_PINNED, _] => Ok(Device::CPU),
            [DL_GPU, id] => Device::new(Device::GPU.kind(), id),
            [kind, _] => bail!("DLPack device type {kind} is neither the CPU nor CUDA"),
        }
    }
}

pub type Deleter<M> = unsafe extern "C-unwind" fn(*mut M);

/// A tensor with its owner, in one of DLPack's two layouts.
pub trait Managed: Copy + 'static {
    fn new(tensor: DlTensor, manager: *mut c_void, deleter: Deleter<Self>) -> Self;

    fn tensor(&self) -> Result<DlTensor>;

    fn manager(&self) -> *mut c_void;

    fn deleter(&self) -> Option<Deleter<Self>>;

    fn is_read_only(&self) -> bool;
}

/// `DLManagedTensor`, which is all that MXNet knows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Unversioned {
    tensor: DlTensor,
    manager: *mut c_void,
    deleter: Option<Deleter<Self>>,
}

impl Managed for Unversioned {
    fn new(tensor: DlTensor, manager: *mut c_void, deleter: Deleter<Self>) -> Self {
        Self { tensor, manager, deleter: Some(deleter) }
    }

    fn tensor(&self) -> Result<DlTensor> {
        Ok(self.tensor)
    }

    fn manager(&self) -> *mut c_void {
        self.manager
    }

    fn deleter(&self) -> Option<Deleter<Self>> {
        self.deleter
    }

    fn is_read_only(&self) -> bool {
        false
    }
}

/// `DLManagedTensorVersioned`, of DLPack 1.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Versioned {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: Option<Deleter<Self>>,
    flags: u64,
    tensor: DlTensor,
}

impl Managed for Versioned {
    fn new(tensor: DlTensor, manager: *mut c_void, deleter: Deleter<Self>) -> Self {
        Self { version: VERSION, manager, deleter: Some(deleter), flags: 0, tensor }
    }

    fn tensor(&self) -> Result<DlTensor> {
        let [major, minor] = self.version;
        ensure!(major == VERSION[0], "the tensor is of DLPack {major}.{minor}, and only {}.x is known", VERSION[0]);
        Ok(self.tensor)
    }

    fn manager(&self) -> *mut c_void {
        self.manager
    }

    fn deleter(&self) -> Option<Deleter<Self>> {
        self.deleter
    }

    fn is_read_only(&self) -> bool {
        self.flags & FLAG_READ_ONLY != 0
    }
}
