//! Packed functions, which take tagged values rather than text. `mx.np.zeros` and `mx.np.tensordot` are two.

use std::sync::Arc;

use mxide_graph::Registry;

use super::imperative::parse;
use crate::boundary::prelude::*;
use crate::registry::handle_of;

pub type MXNetFunctionHandle = *mut c_void;
/// An integer or a list, which packed functions make and take.
pub type MXNetObjectHandle = *mut c_void;

/// An argument or a result of a packed function. Its type code says which member is meant: 0 an integer, 2 a float,
/// 4 nothing, 8 an object's handle, 11 a string and 14 an array's handle.
#[repr(C)]
#[derive(Clone, Copy)]
pub union MXNetValue {
    pub v_int64: i64,
    pub v_float64: f64,
    pub v_handle: *mut c_void,
    pub v_str: *const c_char,
}

impl Default for MXNetValue {
    fn default() -> Self {
        Self { v_int64: 0 }
    }
}

const INTEGER: c_int = 0;
const NULL: c_int = 4;
const OBJECT: c_int = 8;
const TEXT: c_int = 11;
const ARRAY: c_int = 14;

/// Lists are dropped recursively, so they may not nest without end.
const MOST_DEPTH: usize = 64;

#[derive(Clone)]
enum Object {
    Null,
    Integer(i64),
    List { items: Arc<[Object]>, depth: usize },
}

impl Handle for Object {
    const KIND: &str = "Object";
}

impl Object {
    /// An integer or a list of them, as a parameter's text.
    fn to_tuple(&self) -> Result<String> {
        let items = if let Self::List { items, .. } = self { items } else { std::slice::from_ref(self) };
        let number = |item: &Self| match item {
            Self::Integer(value) => Ok(value.to_string()),
            _ => bail!("a shape or a list of axes may hold only integers"),
        };
        Ok(format!("({})", items.iter().map(number).collect::<Result<Vec<_>>>()?.join(",")))
    }
}

enum Argument<'a> {
    Object(Object),
    Text(&'a str),
    Array(Arc<NDArray>),
    /// A value of a type that no function takes.
    Other,
}

impl Argument<'_> {
    /// # Safety
    /// The value is what its code says.
    unsafe fn read(value: MXNetValue, code: c_int) -> Result<Self> {
        // SAFETY: the caller's.
        Ok(unsafe {
            match code {
                NULL => Self::Object(Object::Null),
                INTEGER => Self::Object(Object::Integer(value.v_int64)),
                OBJECT => Self::Object(Object::clone(&*lookup(value.v_handle)?)),
                TEXT => Self::Text(text(value.v_str)?),
                ARRAY => Self::Array(lookup(value.v_handle)?),
                _ => Self::Other,
            }
        })
    }
}

/// A type code and a new handle.
type Returned = (c_int, *mut c_void);

#[derive(Clone, Copy)]
struct Function(&'static str, fn(&[Argument]) -> Result<Returned>);

impl Handle for Function {
    const KIND: &str = "Function";
}

const FUNCTIONS: [Function; 5] = [
    Function("_ADT", list),
    Function("_Integer", integer),
    Function("_nop", |_| Ok((NULL, std::ptr::null_mut()))),
    Function("_npi.tensordot", tensordot),
    Function("_npi.zeros", zeros),
];

fn integer(arguments: &[Argument]) -> Result<Returned> {
    let &[Argument::Object(Object::Integer(value))] = arguments else { bail!("it takes one integer") };
    Ok((OBJECT, register(Object::Integer(value))))
}

fn list(arguments: &[Argument]) -> Result<Returned> {
    let item = |(index, argument): (usize, &Argument)| match argument {
        Argument::Object(object) => Ok(object.clone()),
        _ => bail!("argument {index} is neither an object nor null"),
    };
    let items: Arc<[_]> = arguments.iter().enumerate().map(item).collect::<Result<_>>()?;
    let depth_of = |item: &Object| if let Object::List { depth, .. } = item { *depth } else { 0 };
    let depth = 1 + items.iter().map(depth_of).max().unwrap_or(0);
    ensure!(depth <= MOST_DEPTH, "lists may nest only {MOST_DEPTH} deep");
    Ok((OBJECT, register(Object::List { items, depth })))
}

fn zeros(arguments: &[Argument]) -> Result<Returned> {
    let [Argument::Object(shape), dtype, device] = arguments else { bail!("it takes a shape, a type and a device") };
    let text_or = |argument: &Argument, name: &str, default: &str| match argument {
        Argument::Text(text) => Ok(text.to_string()),
        Argument::Object(Object::Null) => Ok(default.into()),
        _ => bail!("the {name} is neither a string nor null"),
    };
    let (dtype, device) = (text_or(dtype, "type", "float32")?, text_or(device, "device", "")?);
    invoke("_npi_zeros", [("shape", shape.to_tuple()?), ("dtype", dtype), ("ctx", device)], &[])
}

fn tensordot(arguments: &[Argument]) -> Result<Returned> {
    let [Argument::Array(a), Argument::Array(b), Argument::Object(axes)] = arguments else {
        bail!("it takes two arrays, and the axes to sum over");
    };
    match axes {
        Object::Integer(count) => invoke("_npi_tensordot_int_axes", [("axes", count.to_string())], &[a, b]),
        Object::List { items, .. } if items.len() == 2 => {
            let params = [("a_axes_summed", items[0].to_tuple()?), ("b_axes_summed", items[1].to_tuple()?)];
            invoke("_npi_tensordot", params, &[a, b])
        }
        _ => bail!("the axes must be a number, or a pair with those of each array"),
    }
}

fn invoke<const N: usize>(name: &str, params: [(&str, String); N], inputs: &[&NDArray]) -> Result<Returned> {
    let texts = params.map(|(key, value)| [c_string(key), c_string(&value)]);
    let [keys, values] = [0, 1].map(|side| texts.each_ref().map(|pair| pair[side].as_ptr()));
    // SAFETY: `texts` holds the strings.
    let op = unsafe { parse(handle_of(Registry::global().find(name)?), inputs.len(), &keys, &values) }?;
    Ok((ARRAY, register(mxide_runtime::invoke(&op, Mode::current(), inputs, &[])?.remove(0))))
}

/// Lists the names of the packed functions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncListGlobalNames(out_size: *mut c_int, out_array: *mut *mut *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_array) };
    guard(|| out.set(keep_texts(FUNCTIONS.map(|function| function.0))))
}

/// Gets a packed function, which the caller frees, or null if none has that name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncGetGlobal(name: *const c_char, out: *mut MXNetFunctionHandle) -> c_int {
    // SAFETY: the header's contract.
    let (name, out) = unsafe { (text(name), Out::new(out)) };
    guard(|| {
        let name = name?;
        out.set(FUNCTIONS.into_iter().find(|function| function.0 == name).map_or(std::ptr::null_mut(), register))
    })
}

/// Calls a packed function. The caller frees an object or an array that it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncCall(
    func: MXNetFunctionHandle,
    arg_values: *mut MXNetValue,
    type_codes: *mut c_int,
    num_args: c_int,
    ret_val: *mut MXNetValue,
    ret_type_code: *mut c_int,
) -> c_int {
    let can_return = !ret_val.is_null() && !ret_type_code.is_null();
    // SAFETY: the header's contract.
    let (ret_val, ret_type_code) = unsafe { (Out::new(ret_val), Out::new(ret_type_code)) };
    guard(|| {
        ensure!(can_return, "an output pointer is null");
        let Function(name, call) = *lookup(func)?;
        // SAFETY: the header's contract.
        let arguments: Result<Vec<_>> = unsafe {
            let tagged = items(arg_values, num_args)?.iter().zip(items(type_codes, num_args)?);
            tagged.map(|(&value, &code)| Argument::read(value, code)).collect()
        };
        let (code, v_handle) = arguments.and_then(|arguments| call(&arguments)).map_err(|error| error.within(name))?;
        ret_val.set(MXNetValue { v_handle })?;
        ret_type_code.set(code)
    })
}

/// Frees a packed function's handle.
#[unsafe(no_mangle)]
pub extern "C" fn MXNetFuncFree(func: MXNetFunctionHandle) -> c_int {
    guard(|| free::<Function>(func))
}

/// Frees an object that a packed function returned. Lists that hold it keep it.
#[unsafe(no_mangle)]
pub extern "C" fn MXNetObjectFree(obj: MXNetObjectHandle) -> c_int {
    guard(|| free::<Object>(obj))
}
