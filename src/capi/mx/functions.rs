//! The interface from before operators, as a view of the operators that took its functions' names.

use mxide_graph::Op;

use crate::boundary::prelude::*;
use crate::registry::{DescriptionOut, describe, handle_of, registry};

/// Arrays come before scalars in a binding's arguments, and the output may be an empty array.
const ARRAYS_FIRST_AND_MAY_ALLOCATE: c_int = 5;

struct Function {
    name: &'static str,
    inputs: u32,
    /// The parameters that the scalars are.
    scalars: &'static [&'static str],
    type_mask: c_int,
}

static FUNCTIONS: [Function; 4] = [
    Function {
        name: "_imdecode",
        inputs: 1,
        scalars: &["index", "x0", "y0", "x1", "y1", "c", "size"],
        type_mask: ARRAYS_FIRST_AND_MAY_ALLOCATE,
    },
    Function { name: "_set_value", inputs: 0, scalars: &["src"], type_mask: 0 },
    Function { name: "_onehot_encode", inputs: 2, scalars: &[], type_mask: ARRAYS_FIRST_AND_MAY_ALLOCATE },
    Function { name: "fill_element_0index", inputs: 3, scalars: &[], type_mask: ARRAYS_FIRST_AND_MAY_ALLOCATE },
];

fn handle(function: &Function) -> FunctionHandle {
    std::ptr::from_ref(function).cast()
}

fn function(fun: FunctionHandle) -> Result<&'static Function> {
    FUNCTIONS.iter().find(|function| handle(function) == fun).ok_or_else(|| error!("{fun:?} is not a function handle"))
}

/// Lists the functions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXListFunctions(out_size: *mut u32, out_array: *mut *mut FunctionHandle) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_array) };
    guard(|| out.set(FUNCTIONS.iter().map(handle)))
}

/// Finds a function by its name, or gets null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetFunction(name: *const c_char, out: *mut FunctionHandle) -> c_int {
    // SAFETY: the header's contract.
    let (name, out) = unsafe { (text(name), Out::new(out)) };
    guard(|| {
        name.and_then(|name| {
            out.set(FUNCTIONS.iter().find(|function| function.name == name).map(handle).unwrap_or_default())
        })
    })
}

/// Describes a function and its arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncGetInfo(
    fun: FunctionHandle,
    name: *mut *const c_char,
    description: *mut *const c_char,
    num_args: *mut u32,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
    return_type: *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    let (out, return_type) = unsafe {
        (
            DescriptionOut::new(name, description, num_args, [arg_names, arg_type_infos, arg_descriptions]),
            Out::new(return_type),
        )
    };
    guard(|| {
        return_type.offer(c"".as_ptr());
        out.set(describe(handle_of(registry().find(function(fun)?.name)?))?)
    })
}

/// Gets how many arrays a function reads, how many scalars it takes, and how many arrays it writes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncDescribe(
    fun: FunctionHandle,
    num_use_vars: *mut u32,
    num_scalars: *mut u32,
    num_mutate_vars: *mut u32,
    type_mask: *mut c_int,
) -> c_int {
    // SAFETY: the header's contract.
    let (inputs, scalars, outputs, mask) =
        unsafe { (Out::new(num_use_vars), Out::new(num_scalars), Out::new(num_mutate_vars), Out::new(type_mask)) };
    guard(|| {
        let function = function(fun)?;
        inputs
            .set(function.inputs)
            .and(scalars.set_len(function.scalars.len()))
            .and(outputs.set(1))
            .and(mask.set(function.type_mask))
    })
}

/// Calls a function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncInvoke(
    fun: FunctionHandle,
    use_vars: *mut NDArrayHandle,
    scalar_args: *mut f32,
    mutate_vars: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXFuncInvokeEx(fun, use_vars, scalar_args, mutate_vars, 0, std::ptr::null_mut(), std::ptr::null_mut()) }
}

/// As `MXFuncInvoke`, with named parameters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncInvokeEx(
    fun: FunctionHandle,
    use_vars: *mut NDArrayHandle,
    scalar_args: *mut f32,
    mutate_vars: *mut NDArrayHandle,
    num_params: c_int,
    param_keys: *mut *mut c_char,
    param_vals: *mut *mut c_char,
) -> c_int {
    guard(|| {
        let function = function(fun)?;
        // SAFETY: the header's contract.
        let (inputs, scalars, output, mut attrs) = unsafe {
            let (inputs, scalars) = (items(use_vars, function.inputs)?, items(scalar_args, function.scalars.len())?);
            let attrs = match (function.name, scalars, items(param_vals, num_params)?) {
                // Its one parameter is not text, but as many bytes as the last scalar says.
                ("_imdecode", &[.., size], &[file]) => {
                    [("str_img".into(), format!("b'{}'", items(file.cast::<u8>(), size as i64)?.escape_ascii()))].into()
                }
                _ => attrs(param_keys.cast(), param_vals.cast(), num_params)?,
            };
            (inputs, scalars, items(mutate_vars, 1)?[0], attrs)
        };
        attrs.extend(function.scalars.iter().zip(scalars).map(|(&name, value)| (name.into(), value.to_string())));
        let mut inputs = lookup_all::<NDArray>(inputs)?;
        if function.name == "_imdecode" && inputs[0].try_array().is_none() {
            inputs.clear();
            attrs.insert("no_mean".into(), "1".into());
        }
        let op = Op::parse(registry().find(function.name)?, attrs)?;
        let (mode, inputs): (_, Vec<_>) =
            (Mode { is_recording: false, ..Mode::current() }, inputs.iter().map(|input| &**input).collect());
        mxide_runtime::invoke(&op, mode, &inputs, &[&*lookup(output)?]).map(drop)
    })
}
