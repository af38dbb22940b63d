//! `mxnet/c_predict_api.h`: running a saved model.

use mxide_capi_core::arrays::{copy_in, copy_out};
use mxide_capi_core::executor;
use mxide_capi_core::predict::{Model, NDList, Served};

use crate::prelude::*;

pub type PredictorHandle = *mut c_void;
pub type NDListHandle = *mut c_void;
/// Takes a value's name, an array that the callback must free, and the caller's context.
pub type PredMonitorCallback = Option<unsafe extern "C-unwind" fn(*const c_char, NDArrayHandle, *mut c_void)>;

/// Makes a predictor from the text of a symbol file and the bytes of a `.params` file. `dev_type` 1 is the CPU. The
/// shape of input `i` is `input_shape_data[input_shape_indptr[i]..input_shape_indptr[i + 1]]`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredCreate(
    symbol_json_str: *const c_char,
    param_bytes: *const c_void,
    param_size: c_int,
    dev_type: c_int,
    dev_id: c_int,
    num_input_nodes: u32,
    input_keys: *mut *const c_char,
    input_shape_indptr: *const u32,
    input_shape_data: *const u32,
    out: *mut PredictorHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let model = Model {
            json: text(symbol_json_str)?,
            params: items(param_bytes.cast(), param_size)?,
            device: Device::new(dev_type, dev_id)?,
            shapes: named_shapes(num_input_nodes, input_keys, input_shape_indptr, input_shape_data)?,
        };
        out.set(register(model.load(&[], Named::default())?))
    })
}

/// As `MXPredCreate`, with types for the inputs that are not float32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredCreateEx(
    symbol_json_str: *const c_char,
    param_bytes: *const c_void,
    param_size: c_int,
    dev_type: c_int,
    dev_id: c_int,
    num_input_nodes: u32,
    input_keys: *mut *const c_char,
    input_shape_indptr: *const u32,
    input_shape_data: *const u32,
    num_provided_arg_dtypes: u32,
    provided_arg_dtype_names: *mut *const c_char,
    provided_arg_dtypes: *const c_int,
    out: *mut PredictorHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let model = Model {
            json: text(symbol_json_str)?,
            params: items(param_bytes.cast(), param_size)?,
            device: Device::new(dev_type, dev_id)?,
            shapes: named_shapes(num_input_nodes, input_keys, input_shape_indptr, input_shape_data)?,
        };
        let dtypes = named_dtypes(num_provided_arg_dtypes, provided_arg_dtype_names, provided_arg_dtypes)?;
        out.set(register(model.load(&[], dtypes)?))
    })
}

/// As `MXPredCreate`, with the named layers as its outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredCreatePartialOut(
    symbol_json_str: *const c_char,
    param_bytes: *const c_void,
    param_size: c_int,
    dev_type: c_int,
    dev_id: c_int,
    num_input_nodes: u32,
    input_keys: *mut *const c_char,
    input_shape_indptr: *const u32,
    input_shape_data: *const u32,
    num_output_nodes: u32,
    output_keys: *mut *const c_char,
    out: *mut PredictorHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let model = Model {
            json: text(symbol_json_str)?,
            params: items(param_bytes.cast(), param_size)?,
            device: Device::new(dev_type, dev_id)?,
            shapes: named_shapes(num_input_nodes, input_keys, input_shape_indptr, input_shape_data)?,
        };
        out.set(register(model.load(&texts(output_keys, num_output_nodes)?, Named::default())?))
    })
}

/// As `MXPredCreate`, but fills `out` with `num_threads` predictors that share their parameters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredCreateMultiThread(
    symbol_json_str: *const c_char,
    param_bytes: *const c_void,
    param_size: c_int,
    dev_type: c_int,
    dev_id: c_int,
    num_input_nodes: u32,
    input_keys: *mut *const c_char,
    input_shape_indptr: *const u32,
    input_shape_data: *const u32,
    num_threads: c_int,
    out: *mut PredictorHandle,
) -> c_int {
    guard(|| {
        let outs = HandleOut::list(out, num_threads)?;
        let model = Model {
            json: text(symbol_json_str)?,
            params: items(param_bytes.cast(), param_size)?,
            device: Device::new(dev_type, dev_id)?,
            shapes: named_shapes(num_input_nodes, input_keys, input_shape_indptr, input_shape_data)?,
        };
        let predictors = model.load_several(outs.len())?;
        outs.into_iter().zip(predictors).try_for_each(|(out, predictor)| out.set(register(predictor)))
    })
}

/// Makes a predictor for other input shapes, which shares the parameters and keeps what has been set. The old one stays
/// usable, and must be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredReshape(
    num_input_nodes: u32,
    input_keys: *mut *const c_char,
    input_shape_indptr: *const u32,
    input_shape_data: *const u32,
    handle: PredictorHandle,
    out: *mut PredictorHandle,
) -> c_int {
    let out = HandleOut::new(out);
    guard(|| {
        let shapes = named_shapes(num_input_nodes, input_keys, input_shape_indptr, input_shape_data)?;
        out.set(register(lookup::<Served>(handle)?.with_shapes(shapes)?))
    })
}

/// Gets an output's shape, which stays valid as long as the predictor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutputShape(
    handle: PredictorHandle,
    index: u32,
    shape_data: *mut *mut u32,
    shape_ndim: *mut u32,
) -> c_int {
    let out = ListOut::new(shape_ndim, shape_data);
    guard(|| lookup::<Served>(handle)?.hand_out_shape(index as usize, out))
}

/// Gets an output's element type, as `MXNDArrayCreateEx` numbers them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutputType(handle: PredictorHandle, out_index: u32, out_dtype: *mut c_int) -> c_int {
    let out = Out::new(out_dtype);
    guard(|| out.set(lookup::<Served>(handle)?.predictor.output(out_index as usize)?.spec().dtype.code()))
}

/// Sets an input from `size` elements of that input's type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredSetInput(
    handle: PredictorHandle,
    key: *const c_char,
    data: *const f32,
    size: u32,
) -> c_int {
    guard(|| {
        let key = text(key)?;
        let input = lookup::<Served>(handle)?.predictor.input(key)?;
        copy_in(&input, data.cast(), size as usize).map_err(|error| error.within(key))
    })
}

/// Runs the model.
#[unsafe(no_mangle)]
pub extern "C" fn MXPredForward(handle: PredictorHandle) -> c_int {
    guard(|| lookup::<Served>(handle)?.predictor.executor().forward(false))
}

/// Runs the model up to its node `step`, unfused. Count `step` up from 0 until `*step_left` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredPartialForward(handle: PredictorHandle, step: c_int, step_left: *mut c_int) -> c_int {
    let left = Out::new(step_left);
    // As in MXNet, a negative step lies past the end.
    let step = step as u32 as usize;
    guard(|| left.set_len(lookup::<Served>(handle)?.predictor.executor().partial_forward(step)?))
}

/// Waits for an output, and copies its `size` elements out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutput(handle: PredictorHandle, index: u32, data: *mut f32, size: u32) -> c_int {
    guard(|| copy_out(&lookup::<Served>(handle)?.predictor.output(index as usize)?, data.cast(), size as usize))
}

/// Has the predictor show each operator's outputs to a callback, and with `monitor_all` its inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredSetMonitorCallback(
    handle: PredictorHandle,
    callback: PredMonitorCallback,
    callback_handle: *mut c_void,
    monitor_all: bool,
) -> c_int {
    let monitor = executor::monitor(callback, callback_handle, monitor_all);
    guard(|| lookup::<Served>(handle).map(|served| served.predictor.executor().set_monitor(monitor)))
}

/// Frees a predictor.
#[unsafe(no_mangle)]
pub extern "C" fn MXPredFree(handle: PredictorHandle) -> c_int {
    guard(|| free::<Served>(handle))
}

/// Reads the bytes of a `.params` file, such as a mean image, as float32 arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDListCreate(
    nd_file_bytes: *const c_char,
    nd_file_size: c_int,
    out: *mut NDListHandle,
    out_length: *mut u32,
) -> c_int {
    let out = HandleOut::new(out);
    let length = Out::new(out_length);
    guard(|| {
        let list = NDList::from_bytes(items(nd_file_bytes.cast(), nd_file_size)?)?;
        length.set_len(list.0.len())?;
        out.set(register(list))
    })
}

/// Gets one array of a list. The results stay valid as long as the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDListGet(
    handle: NDListHandle,
    index: u32,
    out_key: *mut *const c_char,
    out_data: *mut *const f32,
    out_shape: *mut *const u32,
    out_ndim: *mut u32,
) -> c_int {
    let key = Out::new(out_key);
    let data = Out::new(out_data);
    let shape = ListOut::new(out_ndim, out_shape.cast());
    guard(|| {
        let list = lookup::<NDList>(handle)?;
        let entry = list.get(index as usize)?;
        key.set(entry.name.as_ptr())?;
        data.set(entry.elements.as_ptr())?;
        shape.set_address(entry.dims.as_ptr(), entry.dims.len())
    })
}

/// Frees a list.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDListFree(handle: NDListHandle) -> c_int {
    guard(|| free::<NDList>(handle))
}
