//! The Python module `mxide._calls`: the hot calls of MXNet's front end, without ctypes.
//!
//! Arrays stay the front end's own objects, with a `ctypes.c_void_p` for a handle, so all else works on them as before.

mod front_end;
mod object;

use std::ffi::{CStr, c_int};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use pyo3_ffi::*;

use front_end::{FrontEnd, Handle, Library, Outputs};
use object::{Object, Result, Texts, raise};

static FRONT_END: OnceLock<FrontEnd> = OnceLock::new();

fn front_end() -> Result<&'static FrontEnd> {
    FRONT_END.get().ok_or_else(|| raise(unsafe { PyExc_RuntimeError }, c"connect has not been called"))
}

/// Takes the front end's parts, once in a process, and gives a `__del__` for its arrays.
fn connect(parts: &Object) -> Result<Object> {
    if FRONT_END.set(unsafe { FrontEnd::new(parts) }?).is_err() {
        return Err(raise(unsafe { PyExc_ImportError }, c"another front end is connected"));
    }
    unsafe { Object::new(PyDescr_NewMethod(front_end()?.array_base.raw().cast(), &raw mut FINALIZER)) }
}

fn unpack<const N: usize>(arguments: &Object) -> Result<[Object; N]> {
    if unsafe { PyTuple_Size(arguments.raw()) } != N as Py_ssize_t {
        return Err(raise(unsafe { PyExc_TypeError }, c"wrong number of arguments"));
    }
    let item = |index| unsafe { Object::borrowed(PyTuple_GetItem(arguments.raw(), index as Py_ssize_t)) };
    Ok(std::array::from_fn(|index| item(index).ok().expect("a tuple has its items")))
}

/// Gives `out`, or if that is `None` the new arrays.
fn run(
    inputs: &Object,
    out: Object,
    is_numpy: bool,
    is_list: bool,
    call: impl FnOnce(&Library, &[Handle], &mut Outputs) -> c_int,
) -> Result<Object> {
    let front_end = front_end()?;
    let mut given = if out.is_none() {
        None
    } else if out.is_instance(&front_end.array_base)? {
        Some(vec![front_end.handle(&out)?])
    } else {
        Some(front_end.handles(&out.to_list()?)?)
    };
    let inputs = front_end.handles(inputs)?;
    let mut outputs = Outputs::new(given.as_deref_mut());
    front_end.call(|library| call(library, &inputs, &mut outputs))?;
    if given.is_some() { Ok(out) } else { unsafe { front_end.results(&outputs, is_numpy, is_list) } }
}

/// The front end's `_imperative_invoke`.
fn invoke(arguments: &Object) -> Result<Object> {
    let [operator, inputs, keys, values, out, is_numpy, is_list] = unpack(arguments)?;
    let operator = operator.to_address()?;
    let keys = Texts::of(&keys)?;
    let values = Texts::of(&values)?;
    if keys.pointers.len() != values.pointers.len() {
        return Err(raise(unsafe { PyExc_ValueError }, c"each parameter needs one value"));
    }
    run(&inputs, out, is_numpy.is_true()?, is_list.is_true()?, |library, inputs, outputs| unsafe {
        (library.invoke)(
            operator,
            inputs.len() as c_int,
            inputs.as_ptr(),
            &mut outputs.count,
            &mut outputs.handles,
            keys.pointers.len() as c_int,
            keys.pointers.as_ptr(),
            values.pointers.as_ptr(),
            &mut outputs.storage_types,
        )
    })
}

fn invoke_cached(arguments: &Object) -> Result<Object> {
    let [graph, inputs, out, is_numpy] = unpack(arguments)?;
    let graph = front_end()?.handle(&graph)?;
    run(&inputs, out, is_numpy.is_true()?, false, |library, inputs, outputs| unsafe {
        let Outputs { count, handles, storage_types } = outputs;
        (library.invoke_cached)(graph, inputs.len() as c_int, inputs.as_ptr(), count, handles, storage_types)
    })
}

fn free(array: &Object) -> Result<Object> {
    let front_end = front_end()?;
    let handle = front_end.handle(array)?;
    front_end.call(|library| unsafe { (library.free)(handle) })?;
    Object::none()
}

/// A tuple, or `None` while the rank is unknown.
fn shape(array: &Object) -> Result<Object> {
    let front_end = front_end()?;
    let handle = front_end.handle(array)?;
    let mut rank = 0;
    let mut first = null();
    front_end.call(|library| unsafe { (library.shape)(handle, &mut rank, &mut first) })?;
    let Ok(rank) = usize::try_from(rank) else { return Object::none() };
    // Making the tuple can run a finalizer, whose calls would overwrite the library's list.
    let lengths: Vec<i64> = (0..rank).map(|axis| unsafe { *first.add(axis) }).collect();
    Object::tuple(lengths.into_iter().map(Object::integer))
}

fn dtype_code(array: &Object) -> Result<Object> {
    let front_end = front_end()?;
    let handle = front_end.handle(array)?;
    let mut code = 0;
    front_end.call(|library| unsafe { (library.dtype)(handle, &mut code) })?;
    Object::integer(code.into())
}

/// The front end's `_storage_type`, which takes a handle.
fn storage_type(handle: &Object) -> Result<Object> {
    let front_end = front_end()?;
    let handle = front_end.address(handle)?;
    let mut code = 0;
    front_end.call(|library| unsafe { (library.storage_type)(handle, &mut code) })?;
    Object::integer(code.into())
}

/// The code of its kind, and its number.
fn device(array: &Object) -> Result<Object> {
    let front_end = front_end()?;
    let handle = front_end.handle(array)?;
    let mut kind = 0;
    let mut number = 0;
    front_end.call(|library| unsafe { (library.device)(handle, &mut kind, &mut number) })?;
    Object::tuple([kind, number].into_iter().map(|code| Object::integer(code.into())))
}

unsafe fn answer(function: impl FnOnce(&Object) -> Result<Object>, argument: *mut PyObject) -> *mut PyObject {
    unsafe { Object::borrowed(argument) }.and_then(|argument| function(&argument)).map_or(null_mut(), Object::into_raw)
}

const fn method(name: &'static CStr, function: PyCFunction, flags: c_int) -> PyMethodDef {
    let ml_meth = PyMethodDefPointer { PyCFunction: function };
    PyMethodDef { ml_name: name.as_ptr(), ml_meth, ml_flags: flags, ml_doc: null() }
}

/// An entry for a function of one argument (`METH_O`) or of their tuple (`METH_VARARGS`).
macro_rules! export {
    ($name:literal, $function:ident, $flags:ident) => {{
        unsafe extern "C" fn entry(_module: *mut PyObject, argument: *mut PyObject) -> *mut PyObject {
            unsafe { answer($function, argument) }
        }
        method($name, entry, $flags)
    }};
}

unsafe extern "C" fn finalize(array: *mut PyObject, _: *mut PyObject) -> *mut PyObject {
    unsafe { answer(free, array) }
}

static mut FINALIZER: PyMethodDef = method(c"__del__", finalize, METH_NOARGS);

static mut FUNCTIONS: [PyMethodDef; 8] = [
    export!(c"connect", connect, METH_O),
    export!(c"invoke", invoke, METH_VARARGS),
    export!(c"invoke_cached", invoke_cached, METH_VARARGS),
    export!(c"shape", shape, METH_O),
    export!(c"dtype_code", dtype_code, METH_O),
    export!(c"storage_type", storage_type, METH_O),
    export!(c"device", device, METH_O),
    PyMethodDef::zeroed(),
];

static mut MODULE: PyModuleDef = PyModuleDef {
    m_base: PyModuleDef_HEAD_INIT,
    m_name: c"mxide._calls".as_ptr(),
    m_doc: null(),
    m_size: 0,
    m_methods: (&raw mut FUNCTIONS).cast(),
    m_slots: null_mut(),
    m_traverse: None,
    m_clear: None,
    m_free: None,
};

#[unsafe(no_mangle)]
unsafe extern "C" fn PyInit__calls() -> *mut PyObject {
    unsafe { PyModuleDef_Init(&raw mut MODULE) }
}
