//! `mxnet/c_predict_api.h`: running a saved model.

use std::ffi::CString;

use mxide_runtime::Predictor;
use mxide_runtime::params_file::{self, Semantics};
use rustc_hash::FxHashMap;

use crate::boundary::prelude::*;
use crate::mx::executor::monitor;
use crate::mx::ndarray::{copy_in, copy_out};
use crate::mx::simple_bind::{named_dtypes, named_shapes};

pub type PredictorHandle = *mut c_void;
pub type NDListHandle = *mut c_void;
/// Takes a value's name, an array that the callback must free, and the caller's context.
pub type PredMonitorCallback = Option<unsafe extern "C" fn(*const c_char, NDArrayHandle, *mut c_void)>;

/// A predictor, and the output shapes that it has handed out, which last as long as it does.
struct Served {
    predictor: Predictor,
    shapes: std::sync::Mutex<Vec<Box<[u32]>>>,
}

impl Handle for Served {
    const KIND: &str = "Predictor";
}

fn serve(predictor: Predictor) -> PredictorHandle {
    register(Served { predictor, shapes: Default::default() })
}

/// The arguments that every way of making a predictor has.
struct Model {
    json: *const c_char,
    params: (*const c_void, c_int),
    device: (c_int, c_int),
    inputs: (u32, *mut *const c_char, *const u32, *const u32),
}

impl Model {
    /// # Safety
    /// The header's contract.
    unsafe fn load(&self, outputs: &[&str], dtypes: FxHashMap<&str, DType>) -> Result<Predictor> {
        let (count, names, starts, dims) = self.inputs;
        // SAFETY: the caller's.
        let (json, params, shapes) = unsafe {
            (text(self.json)?, items(self.params.0.cast(), self.params.1)?, named_shapes(count, names, starts, dims)?)
        };
        Predictor::load(json.as_bytes(), params, Device::new(self.device.0, self.device.1)?, outputs, shapes, dtypes)
    }
}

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
    // SAFETY: the header's contract.
    unsafe {
        MXPredCreatePartialOut(
            symbol_json_str,
            param_bytes,
            param_size,
            dev_type,
            dev_id,
            num_input_nodes,
            input_keys,
            input_shape_indptr,
            input_shape_data,
            0,
            std::ptr::null_mut(),
            out,
        )
    }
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
    let inputs = (num_input_nodes, input_keys, input_shape_indptr, input_shape_data);
    let model = Model { json: symbol_json_str, params: (param_bytes, param_size), device: (dev_type, dev_id), inputs };
    // SAFETY: the header's contract.
    guard(|| unsafe {
        Out::new(out).set(serve(
            model.load(&[], named_dtypes(num_provided_arg_dtypes, provided_arg_dtype_names, provided_arg_dtypes)?)?,
        ))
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
    let inputs = (num_input_nodes, input_keys, input_shape_indptr, input_shape_data);
    let model = Model { json: symbol_json_str, params: (param_bytes, param_size), device: (dev_type, dev_id), inputs };
    // SAFETY: the header's contract.
    guard(|| unsafe {
        Out::new(out).set(serve(model.load(&texts(output_keys, num_output_nodes)?, FxHashMap::default())?))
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
    let inputs = (num_input_nodes, input_keys, input_shape_indptr, input_shape_data);
    let model = Model { json: symbol_json_str, params: (param_bytes, param_size), device: (dev_type, dev_id), inputs };
    guard(|| {
        ensure!(num_threads > 0, "the number of threads must be positive, but is {num_threads}");
        // SAFETY: the header's contract.
        let out = unsafe { items_mut(out, num_threads) }?;
        out.fill(std::ptr::null_mut());
        // SAFETY: the header's contract.
        let (first, shapes) =
            unsafe { (model.load(&[], FxHashMap::default())?, named_shapes(inputs.0, inputs.1, inputs.2, inputs.3)?) };
        let others: Vec<_> = (1..num_threads).map(|_| first.with_shapes(shapes.clone())).collect::<Result<_>>()?;
        out.iter_mut().zip([first].into_iter().chain(others)).for_each(|(out, predictor)| *out = serve(predictor));
        Ok(())
    })
}

/// Makes a predictor for other input shapes, which shares the parameters. The old one stays usable, and must be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredReshape(
    num_input_nodes: u32,
    input_keys: *mut *const c_char,
    input_shape_indptr: *const u32,
    input_shape_data: *const u32,
    handle: PredictorHandle,
    out: *mut PredictorHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let (shapes, out) =
        unsafe { (named_shapes(num_input_nodes, input_keys, input_shape_indptr, input_shape_data), Out::new(out)) };
    guard(|| out.set(serve(lookup::<Served>(handle)?.predictor.with_shapes(shapes?)?)))
}

/// Gets an output's shape, which stays valid as long as the predictor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutputShape(
    handle: PredictorHandle,
    index: u32,
    shape_data: *mut *mut u32,
    shape_ndim: *mut u32,
) -> c_int {
    // SAFETY: the header's contract.
    let (out_dims, out_rank) = unsafe { (Out::new(shape_data), Out::new(shape_ndim)) };
    guard(|| {
        let served = lookup::<Served>(handle)?;
        let (rank, dims) = dims_of::<u32, u32>(Some(served.predictor.output(index as usize)?.shape()))?;
        let mut shapes = mxide_tensor::lock(&served.shapes);
        let at = shapes.iter().position(|shape| **shape == *dims).unwrap_or_else(|| {
            shapes.push(dims.into());
            shapes.len() - 1
        });
        out_dims.set(shapes[at].as_mut_ptr()).and(out_rank.set(rank))
    })
}

/// Gets an output's element type, as `MXNDArrayCreateEx` numbers them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutputType(handle: PredictorHandle, out_index: u32, out_dtype: *mut c_int) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(out_dtype) };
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
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let key = text(key)?;
        copy_in(&lookup::<Served>(handle)?.predictor.input(key)?, data.cast(), size as usize)
            .map_err(|error| error.within(key))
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
    // SAFETY: the header's contract.
    let left = unsafe { Out::new(step_left) };
    guard(|| {
        ensure!(step >= 0, "the step {step} is negative");
        left.set_len(lookup::<Served>(handle)?.predictor.executor().partial_forward(step as usize)?)
    })
}

/// Waits for an output, and copies its `size` elements out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutput(handle: PredictorHandle, index: u32, data: *mut f32, size: u32) -> c_int {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        copy_out(&lookup::<Served>(handle)?.predictor.output(index as usize)?, data.cast(), size as usize)
    })
}

/// Has the predictor show each operator's outputs to a callback, and with `monitor_all` its inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredSetMonitorCallback(
    handle: PredictorHandle,
    callback: PredMonitorCallback,
    callback_handle: *mut c_void,
    monitor_all: bool,
) -> c_int {
    // SAFETY: the header's contract.
    let monitor = unsafe { monitor(callback, callback_handle, monitor_all) };
    guard(|| lookup::<Served>(handle).map(|served| served.predictor.executor().set_monitor(monitor)))
}

/// Frees a predictor.
#[unsafe(no_mangle)]
pub extern "C" fn MXPredFree(handle: PredictorHandle) -> c_int {
    guard(|| free::<Served>(handle))
}

/// Each array's name, elements and shape.
struct NDList(Vec<(CString, Vec<f32>, Vec<u32>)>);

impl Handle for NDList {
    const KIND: &str = "NDList";
}

/// Reads the bytes of a `.params` file, such as a mean image, as float32 arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDListCreate(
    nd_file_bytes: *const c_char,
    nd_file_size: c_int,
    out: *mut NDListHandle,
    out_length: *mut u32,
) -> c_int {
    // SAFETY: the header's contract.
    let (bytes, out, length) =
        unsafe { (items(nd_file_bytes.cast(), nd_file_size), Out::new(out), Out::new(out_length)) };
    guard(|| {
        let (arrays, names) = params_file::from_bytes(bytes?, Semantics::Either)?;
        let entry = |(index, array): (usize, &Option<mxide_runtime::Array>)| {
            let elements = array.as_ref().map(|array| array.read(|tensor| Ok(tensor.cast()?.into_owned())));
            let (_, dims) = dims_of::<i32, _>(array.as_ref().map(|array| array.shape()))?;
            Ok((c_string(names.get(index).map_or("", |name| name)), elements.transpose()?.unwrap_or_default(), dims))
        };
        let entries = arrays.iter().enumerate().map(entry).collect::<Result<_>>()?;
        length.set_len(arrays.len())?;
        out.set(register(NDList(entries)))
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
    // SAFETY: the header's contract.
    let (key, data, shape, rank) =
        unsafe { (Out::new(out_key), Out::new(out_data), Out::new(out_shape), Out::new(out_ndim)) };
    guard(|| {
        let list = lookup::<NDList>(handle)?;
        let out_of_range = || error!("array {index} is out of range: the list has {}", list.0.len());
        let (name, elements, dims) = list.0.get(index as usize).ok_or_else(out_of_range)?;
        key.set(name.as_ptr())?;
        data.set(elements.as_ptr())?;
        shape.set(dims.as_ptr())?;
        rank.set_len(dims.len())
    })
}

/// Frees a list.
#[unsafe(no_mangle)]
pub extern "C" fn MXNDListFree(handle: NDListHandle) -> c_int {
    guard(|| free::<NDList>(handle))
}
