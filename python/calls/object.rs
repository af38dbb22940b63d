//! Python's objects. Everything here needs the GIL.

use std::ffi::{CStr, c_char, c_long, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null_mut};

use pyo3_ffi::*;

/// Python's error indicator is set.
pub struct Raised;

pub type Result<T> = std::result::Result<T, Raised>;

pub fn raise(kind: *mut PyObject, message: &CStr) -> Raised {
    unsafe { PyErr_SetString(kind, message.as_ptr()) };
    Raised
}

/// A counted reference.
pub struct Object(NonNull<PyObject>);

// SAFETY: objects are touched only by the thread that holds the GIL.
unsafe impl Send for Object {}
unsafe impl Sync for Object {}

impl Drop for Object {
    fn drop(&mut self) {
        unsafe { Py_DecRef(self.raw()) }
    }
}

impl Clone for Object {
    fn clone(&self) -> Self {
        unsafe { Py_IncRef(self.raw()) };
        Self(self.0)
    }
}

impl Object {
    /// Takes a function's new reference, or its null for an error.
    pub unsafe fn new(raw: *mut PyObject) -> Result<Self> {
        NonNull::new(raw).map(Self).ok_or(Raised)
    }

    pub unsafe fn borrowed(raw: *mut PyObject) -> Result<Self> {
        unsafe {
            Py_IncRef(raw);
            Self::new(raw)
        }
    }

    pub fn none() -> Result<Self> {
        unsafe { Self::borrowed(Py_None()) }
    }

    pub fn name(text: &CStr) -> Result<Self> {
        unsafe { Self::new(PyUnicode_InternFromString(text.as_ptr())) }
    }

    pub fn integer(value: i64) -> Result<Self> {
        unsafe { Self::new(PyLong_FromLongLong(value)) }
    }

    pub fn boolean(value: bool) -> Result<Self> {
        unsafe { Self::new(PyBool_FromLong(c_long::from(value))) }
    }

    pub fn tuple(items: impl ExactSizeIterator<Item = Result<Self>>) -> Result<Self> {
        let tuple = unsafe { Self::new(PyTuple_New(items.len() as Py_ssize_t)) }?;
        for (index, item) in items.enumerate() {
            unsafe { PyTuple_SetItem(tuple.raw(), index as Py_ssize_t, item?.into_raw()) };
        }
        Ok(tuple)
    }

    pub fn raw(&self) -> *mut PyObject {
        self.0.as_ptr()
    }

    pub fn into_raw(self) -> *mut PyObject {
        ManuallyDrop::new(self).raw()
    }

    pub fn is(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    pub fn is_none(&self) -> bool {
        self.raw() == unsafe { Py_None() }
    }

    pub fn is_true(&self) -> Result<bool> {
        truth(unsafe { PyObject_IsTrue(self.raw()) })
    }

    pub fn is_instance(&self, class: &Self) -> Result<bool> {
        truth(unsafe { PyObject_IsInstance(self.raw(), class.raw()) })
    }

    pub fn get(&self, name: &Self) -> Result<Self> {
        unsafe { Self::new(PyObject_GetAttr(self.raw(), name.raw())) }
    }

    pub fn set(&self, name: &Self, value: &Self) -> Result<()> {
        truth(unsafe { PyObject_SetAttr(self.raw(), name.raw(), value.raw()) }).map(drop)
    }

    pub fn call(&self, argument: &Self) -> Result<Self> {
        unsafe { Self::new(PyObject_CallFunctionObjArgs(self.raw(), argument.raw(), null_mut::<PyObject>())) }
    }

    /// `self(argument, name=value)`
    pub fn call_with(&self, argument: Self, name: &Self, value: &Self) -> Result<Self> {
        let arguments = Self::tuple([Ok(argument)].into_iter())?;
        unsafe {
            let options = Self::new(PyDict_New())?;
            truth(PyDict_SetItem(options.raw(), name.raw(), value.raw()))?;
            Self::new(PyObject_Call(self.raw(), arguments.raw(), options.raw()))
        }
    }

    /// The items of a sequence.
    pub fn items(&self) -> Result<impl ExactSizeIterator<Item = Result<Self>>> {
        let count = unsafe { PyObject_Size(self.raw()) };
        if count < 0 {
            return Err(Raised);
        }
        Ok((0..count).map(|index| unsafe { Self::new(PySequence_GetItem(self.raw(), index)) }))
    }

    pub fn to_list(&self) -> Result<Self> {
        unsafe { Self::new(PySequence_List(self.raw())) }
    }

    /// That of an integer, or null for `None`.
    pub fn to_address(&self) -> Result<*mut c_void> {
        if self.is_none() {
            return Ok(null_mut());
        }
        let address = unsafe { PyLong_AsVoidPtr(self.raw()) };
        if address.is_null() && !unsafe { PyErr_Occurred() }.is_null() {
            return Err(Raised);
        }
        Ok(address)
    }
}

fn truth(answer: i32) -> Result<bool> {
    if answer < 0 { Err(Raised) } else { Ok(answer > 0) }
}

/// `str` of each item of a sequence, as C strings in UTF-8.
pub struct Texts {
    pub pointers: Vec<*const c_char>,
    _owners: Vec<Object>,
}

impl Texts {
    pub fn of(sequence: &Object) -> Result<Self> {
        let encode = |item: Result<Object>| unsafe {
            let text = Object::new(PyObject_Str(item?.raw()))?;
            Object::new(PyUnicode_AsUTF8String(text.raw()))
        };
        let owners = sequence.items()?.map(encode).collect::<Result<Vec<_>>>()?;
        let pointers = owners.iter().map(|bytes| unsafe { PyBytes_AsString(bytes.raw()) }.cast_const()).collect();
        Ok(Self { pointers, _owners: owners })
    }
}

unsafe extern "C" {
    // The crate's wrapper of this catches the unwinding that ends a daemon thread, which aborts here.
    fn PyEval_RestoreThread(state: *mut PyThreadState);
}

/// Lets other threads run meanwhile, and the library call back. `work` must touch no object.
pub fn without_gil<T>(work: impl FnOnce() -> T) -> T {
    let state = unsafe { PyEval_SaveThread() };
    let result = work();
    unsafe { PyEval_RestoreThread(state) };
    result
}
