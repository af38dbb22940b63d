//! What `mxide.compiled` hands over: the library's functions, and the front end's classes.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute_copy;
use std::ptr::null_mut;
use std::slice;

use pyo3_ffi::{PyLong_FromVoidPtr, PyType_GenericAlloc};

use crate::object::{Object, Result, without_gil};

pub type Handle = *mut c_void;
type Strings = *const *const c_char;
type StorageTypes = *mut *const c_int;

const DENSE: c_int = 0;

pub struct Library {
    pub invoke: unsafe extern "C" fn(
        Handle,
        c_int,
        *const Handle,
        *mut c_int,
        *mut *mut Handle,
        c_int,
        Strings,
        Strings,
        StorageTypes,
    ) -> c_int,
    pub invoke_cached:
        unsafe extern "C" fn(Handle, c_int, *const Handle, *mut c_int, *mut *mut Handle, StorageTypes) -> c_int,
    pub free: unsafe extern "C" fn(Handle) -> c_int,
    pub shape: unsafe extern "C" fn(Handle, *mut c_int, *mut *const i64) -> c_int,
    pub dtype: unsafe extern "C" fn(Handle, *mut c_int) -> c_int,
    pub storage_type: unsafe extern "C" fn(Handle, *mut c_int) -> c_int,
    pub device: unsafe extern "C" fn(Handle, *mut c_int, *mut c_int) -> c_int,
}

fn field(owner: &Object, name: &CStr) -> Result<Object> {
    owner.get(&Object::name(name)?)
}

/// `F` must be the prototype of the function whose address the attribute holds.
unsafe fn function<F>(addresses: &Object, name: &CStr) -> Result<F> {
    let address = field(addresses, name)?.to_address()?;
    Ok(unsafe { transmute_copy(&address) })
}

impl Library {
    unsafe fn at(addresses: &Object) -> Result<Self> {
        unsafe {
            Ok(Self {
                invoke: function(addresses, c"MXImperativeInvokeEx")?,
                invoke_cached: function(addresses, c"MXInvokeCachedOpEx")?,
                free: function(addresses, c"MXNDArrayFree")?,
                shape: function(addresses, c"MXNDArrayGetShapeEx64")?,
                dtype: function(addresses, c"MXNDArrayGetDType")?,
                storage_type: function(addresses, c"MXNDArrayGetStorageType")?,
                device: function(addresses, c"MXNDArrayGetContext")?,
            })
        }
    }
}

/// One of the two kinds of array, `mx.nd`'s or `mx.np`'s, as the front end defines it.
struct Kind {
    class: Object,
    initializer: Object,
    factory_name: Object,
    factory: Object,
}

impl Kind {
    fn new(class: Object, factories: &Object, factory_name: &CStr) -> Result<Self> {
        Ok(Self {
            initializer: field(&class, c"__init__")?,
            class,
            factory_name: Object::name(factory_name)?,
            factory: field(factories, factory_name)?,
        })
    }
}

struct Names {
    handle: Object,
    value: Object,
    writable: Object,
    stype: Object,
    init: Object,
}

pub struct FrontEnd {
    pub library: Library,
    pub array_base: Object,
    handle_class: Object,
    check_call: Object,
    factories: Object,
    legacy: Kind,
    numpy: Kind,
    names: Names,
}

/// The out-parameters of a call that runs operators.
pub struct Outputs {
    pub count: c_int,
    pub handles: *mut Handle,
    pub storage_types: *const c_int,
}

impl Outputs {
    /// The library writes into the arrays that are given, or else makes its own.
    pub fn new(given: Option<&mut [Handle]>) -> Self {
        let (count, handles) = given.map_or((0, null_mut()), |given| (given.len() as c_int, given.as_mut_ptr()));
        Self { count, handles, storage_types: null_mut() }
    }
}

impl FrontEnd {
    pub unsafe fn new(parts: &Object) -> Result<Self> {
        let factories = field(parts, c"factories")?;
        Ok(Self {
            library: unsafe { Library::at(&field(parts, c"addresses")?) }?,
            array_base: field(parts, c"array_base")?,
            handle_class: field(parts, c"handle_class")?,
            check_call: field(parts, c"check_call")?,
            legacy: Kind::new(field(parts, c"legacy_class")?, &factories, c"_ndarray_cls")?,
            numpy: Kind::new(field(parts, c"numpy_class")?, &factories, c"_np_ndarray_cls")?,
            factories,
            names: Names {
                handle: Object::name(c"handle")?,
                value: Object::name(c"value")?,
                writable: Object::name(c"writable")?,
                stype: Object::name(c"stype")?,
                init: Object::name(c"__init__")?,
            },
        })
    }

    /// Calls the library, and has the front end raise its error. Any call may block or call back: freeing an array
    /// can run a DLPack deleter, and a shape can wait for the operator that finds it.
    pub fn call(&self, call: impl FnOnce(&Library) -> c_int) -> Result<()> {
        match without_gil(|| call(&self.library)) {
            0 => Ok(()),
            status => self.check_call.call(&Object::integer(status.into())?).map(drop),
        }
    }

    /// What a `ctypes.c_void_p` holds, or null for `None`.
    pub fn address(&self, handle: &Object) -> Result<Handle> {
        if handle.is_instance(&self.handle_class)? {
            handle.get(&self.names.value)?.to_address()
        } else {
            handle.to_address()
        }
    }

    pub fn handle(&self, owner: &Object) -> Result<Handle> {
        self.address(&owner.get(&self.names.handle)?)
    }

    pub fn handles(&self, arrays: &Object) -> Result<Vec<Handle>> {
        arrays.items()?.map(|array| self.handle(&array?)).collect()
    }

    /// The arrays that the library has just made. A single one stands alone, unless `is_list`.
    pub unsafe fn results(&self, outputs: &Outputs, is_numpy: bool, is_list: bool) -> Result<Object> {
        let kind = if is_numpy { &self.numpy } else { &self.legacy };
        let made: Vec<(Handle, c_int)> = match outputs.count as usize {
            0 => Vec::new(),
            1 if !is_list => return unsafe { self.array(kind, *outputs.handles, *outputs.storage_types) },
            // Making an object can run a finalizer, whose calls would overwrite the library's lists.
            count => unsafe {
                let handles = slice::from_raw_parts(outputs.handles, count).iter().copied();
                handles.zip(slice::from_raw_parts(outputs.storage_types, count).iter().copied()).collect()
            },
        };
        Object::tuple(made.into_iter().map(|(handle, storage)| self.array(kind, handle, storage)))?.to_list()
    }

    fn array(&self, kind: &Kind, address: Handle, storage_type: c_int) -> Result<Object> {
        let handle = self.handle_class.call(&unsafe { Object::new(PyLong_FromVoidPtr(address)) }?)?;
        // A program may have replaced the factory or the initializer, and then they must run.
        let factory = self.factories.get(&kind.factory_name)?;
        let is_stock = factory.is(&kind.factory) && kind.class.get(&self.names.init)?.is(&kind.initializer);
        if storage_type != DENSE || !is_stock {
            return factory.call_with(handle, &self.names.stype, &Object::integer(storage_type.into())?);
        }
        let array = unsafe { Object::new(PyType_GenericAlloc(kind.class.raw().cast(), 0)) }?;
        array.set(&self.names.handle, &handle)?;
        array.set(&self.names.writable, &Object::boolean(true)?)?;
        Ok(array)
    }
}
