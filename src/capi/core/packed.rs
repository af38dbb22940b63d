//! Packed functions, which take tagged values rather than text. `mx.np.zeros` and `mx.np.tensordot` are two.

use std::sync::{Arc, LazyLock};

use crate::boundary::prelude::*;
use crate::imperative::{Parameters, parse};
use crate::registry;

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
pub enum Object {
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

pub enum Argument<'a> {
    Object(Object),
    Text(&'a str),
    Array(Arc<NDArray>),
    /// A value of a type that no function takes.
    Other,
}

impl Argument<'_> {
    /// # Safety
    /// The value is what its code says.
    pub unsafe fn read(value: MXNetValue, code: c_int) -> Result<Self> {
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
pub type Returned = (c_int, *mut c_void);

#[derive(Clone, Copy)]
pub struct Function(&'static str, fn(&[Argument]) -> Result<Returned>);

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
    let mut parameters = Parameters::default();
    params.iter().for_each(|(key, value)| parameters.push(key.as_bytes(), value.as_bytes()));
    let op = parse(registry::find(name)?, inputs.len(), &parameters)?;
    Ok((ARRAY, register(mxide_runtime::invoke(&op, Mode::current(), inputs, &[])?.remove(0))))
}

pub fn names() -> Forever<*const c_char> {
    static LIST: LazyLock<Forever<*const c_char>> =
        LazyLock::new(|| Forever::texts(FUNCTIONS.map(|function| function.0)));
    *LIST
}

/// A new handle, or null if no function has that name.
pub fn find(name: &str) -> *mut c_void {
    FUNCTIONS.into_iter().find(|function| function.0 == name).map(register).unwrap_or_default()
}

impl Function {
    pub fn call(&self, arguments: Result<Vec<Argument>>, value: Out<MXNetValue>, code: Out<c_int>) -> Result<()> {
        let Self(name, call) = *self;
        ensure!(value.is_wanted() && code.is_wanted(), "an output pointer is null");
        let (kind, v_handle) = arguments.and_then(|arguments| call(&arguments)).map_err(|error| error.within(name))?;
        value.set(MXNetValue { v_handle })?;
        code.set(kind)
    }
}
