//! Lists of records as the parallel C arrays that a library takes.

use std::ffi::{CString, c_int, c_uint, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use mxide_graph::Attrs;
use mxide_runtime::Array;
use mxide_tensor::{Format, OwnedTensor, Result, Shape, SparseTensor, Tensor, UNKNOWN, error};

use super::abi::{Text, Texts};
use crate::boundary::c_string;

pub const CPU: Text = c"cpu".as_ptr();

pub struct Strings {
    _owned: Vec<CString>,
    addresses: Vec<Text>,
}

impl Strings {
    fn new<'a>(texts: impl Iterator<Item = &'a String>) -> Self {
        let owned: Vec<_> = texts.map(|text| c_string(text)).collect();
        Self { addresses: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned }
    }

    pub fn start(&self) -> Texts {
        self.addresses.as_ptr()
    }
}

/// Has `call` read the keys, the values and their count.
pub fn with_pairs<R>(attrs: &Attrs, call: impl FnOnce(Texts, Texts, c_int) -> R) -> R {
    call(Strings::new(attrs.keys()).start(), Strings::new(attrs.values()).start(), attrs.len() as c_int)
}

/// Shapes in 32 bits, in which what is unknown is 0 or empty.
pub struct NarrowShapes {
    _owned: Vec<Vec<c_uint>>,
    pub dims: Vec<*const c_uint>,
    pub ranks: Vec<c_int>,
}

impl NarrowShapes {
    pub fn new(shapes: impl Iterator<Item = Shape>) -> Result<Self> {
        let dim = |&dim: &usize| match dim {
            UNKNOWN => Ok(0),
            _ => dim.try_into().map_err(|_| error!("the dimension {dim} is too large for a library's 32 bits")),
        };
        let owned: Vec<Vec<_>> = shapes.map(|shape| shape.iter().map(dim).collect()).collect::<Result<_>>()?;
        let (dims, ranks) = owned.iter().map(|dims| (dims.as_ptr(), dims.len() as c_int)).unzip();
        Ok(Self { _owned: owned, dims, ranks })
    }
}

#[derive(Default)]
pub struct Tensors {
    owned_dims: Vec<Vec<i64>>,
    pub dims: Vec<*const i64>,
    pub ranks: Vec<c_int>,
    pub data: Vec<*mut c_void>,
    pub dtypes: Vec<c_int>,
    /// Equal versions at one address mean equal contents.
    pub versions: Vec<usize>,
    pub devices: Vec<Text>,
    pub device_ids: Vec<c_int>,
    pub formats: Vec<c_int>,
    /// A sparse tensor's indices and a csr's row starts, and how many there are of each.
    pub indices: Vec<*mut c_void>,
    pub starts: Vec<*mut c_void>,
    pub index_counts: Vec<i64>,
    pub start_counts: Vec<i64>,
}

impl Tensors {
    pub fn push(&mut self, tensor: Tensor, data: *mut u8, device_id: c_int) {
        // Counting down keeps clear of the arrays' own versions.
        static UNSEEN: AtomicUsize = AtomicUsize::new(usize::MAX);
        let dims: Vec<_> = tensor.shape.iter().map(|&dim| dim as i64).collect();
        self.dims.push(dims.as_ptr());
        self.ranks.push(dims.len() as c_int);
        self.owned_dims.push(dims);
        self.data.push(data.cast());
        self.dtypes.push(tensor.dtype.code());
        self.versions.push(tensor.stamp.map_or_else(|| UNSEEN.fetch_sub(1, Relaxed), |stamp| stamp.version as usize));
        self.devices.push(CPU);
        self.device_ids.push(device_id);
        self.formats.push(Format::Dense as c_int);
        [&mut self.indices, &mut self.starts].into_iter().for_each(|column| column.push(std::ptr::null_mut()));
        [&mut self.index_counts, &mut self.start_counts].into_iter().for_each(|column| column.push(0));
    }

    pub fn push_sparse(&mut self, tensor: &SparseTensor, device_id: c_int) {
        let ([values, starts, indices], at) = (tensor.addresses(), self.data.len());
        self.push(Tensor::new(tensor.spec(), &[]), values, device_id);
        self.formats[at] = tensor.format() as c_int;
        (self.indices[at], self.index_counts[at]) = (indices.cast(), tensor.indices().len() as i64);
        if tensor.format() == Format::Csr {
            (self.starts[at], self.start_counts[at]) = (starts.cast(), tensor.starts().len() as i64);
        }
    }

    pub fn count(&self) -> c_int {
        self.data.len() as c_int
    }
}

/// Named arrays whose memory a library may read and change, while they are otherwise unused.
pub struct LentArrays {
    pub names: Strings,
    pub tensors: Tensors,
    /// The arrays that are sparse or on a GPU, each with the dense copy that the library sees.
    copies: Vec<(Array, OwnedTensor)>,
}

impl LentArrays {
    /// The arrays must outlive it.
    pub fn new(arrays: &[(String, Array)]) -> Result<Self> {
        let mut tensors = Tensors::default();
        let mut copies = Vec::new();
        for (_, array) in arrays {
            if array.format().is_sparse() || array.device().is_gpu() {
                let copy = array.read(|tensor| OwnedTensor::converted(tensor, tensor.dtype))?;
                tensors.push(copy.view(), copy.buffer.address(), 0);
                copies.push((array.clone(), copy));
                continue;
            }
            // Reading fills memory that was never written. A write then gets that same memory, and outdates what was
            // cached from it.
            array.read(|_| Ok(()))?;
            array.overwrite(|tensor| {
                let data = tensor.bytes.as_mut_ptr();
                tensors.push(tensor.view(), data, array.device().id());
                Ok(())
            })?;
        }
        Ok(Self { names: Strings::new(arrays.iter().map(|pair| &pair.0)), tensors, copies })
    }

    /// Stores what the library wrote to copies. The other arrays stay as they are, with any zeros that they store.
    pub fn take_back(self) -> Result<()> {
        for (array, copy) in &self.copies {
            let bytes = copy.view().bytes;
            if array.read(|tensor| Ok(tensor.bytes != bytes))? {
                array.overwrite(|tensor| {
                    tensor.bytes.copy_from_slice(bytes);
                    Ok(())
                })?;
            }
        }
        Ok(())
    }
}

/// Calls a function of the form `with_parameters!`, given two [`LentArrays`].
macro_rules! call_with_parameters {
    ($function:expr, [$($leading:expr),+], $($list:expr),+; [$($trailing:expr),*]) => {
        $function(
            $($leading,)+
            $(
                $list.names.start(), $list.tensors.count(), $list.tensors.data.as_ptr(), $list.tensors.dims.as_ptr(),
                $list.tensors.ranks.as_ptr(), $list.tensors.dtypes.as_ptr(), $list.tensors.versions.as_ptr(),
                $list.tensors.devices.as_ptr(), $list.tensors.device_ids.as_ptr(),
            )+
            $($trailing),*
        )
    };
}

pub(super) use call_with_parameters;
