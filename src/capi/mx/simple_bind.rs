//! Binding a symbol to arrays that the library allocates.

use mxide_graph::{InputKind, Symbol, Topology};
use mxide_runtime::{Executor, Request, SimpleBind};
use mxide_tensor::{Format, Shape};
use rustc_hash::FxHashMap;

use super::executor::groups;
use crate::boundary::prelude::*;

/// # Safety
/// The header's contract.
pub(crate) unsafe fn named_shapes<'a>(
    count: u32,
    names: *mut *const c_char,
    starts: *const u32,
    dims: *const impl Integer,
) -> Result<FxHashMap<&'a str, Shape>> {
    // SAFETY: the caller's.
    let (names, shapes) = unsafe { (texts(names, count)?, shape_list(count, starts, dims)?) };
    Ok(names.into_iter().zip(shapes).filter_map(|(name, shape)| Some((name, shape?))).collect())
}

/// # Safety
/// The header's contract.
pub(crate) unsafe fn named_dtypes<'a>(
    count: u32,
    names: *mut *const c_char,
    codes: *const c_int,
) -> Result<FxHashMap<&'a str, DType>> {
    // SAFETY: the caller's.
    unsafe { named_codes((count, names, codes), DType::from_code) }
}

/// Leaves out the names whose code is -1.
///
/// # Safety
/// The header's contract.
unsafe fn named_codes<'a, T>(
    (count, names, codes): (u32, *mut *const c_char, *const c_int),
    decode: fn(c_int) -> Result<T>,
) -> Result<FxHashMap<&'a str, T>> {
    // SAFETY: the caller's.
    let (names, codes) = unsafe { (texts(names, count)?, items(codes, count)?) };
    names.into_iter().zip(codes).filter(|pair| *pair.1 != -1).map(|(name, &code)| Ok((name, decode(code)?))).collect()
}

/// Requests come as one for all arguments (a count of 0), as one for each in order (no names), or by name.
///
/// # Safety
/// The header's contract.
unsafe fn requests(
    symbol: &Symbol,
    count: u32,
    names: *mut *const c_char,
    kinds: *mut *const c_char,
) -> Result<FxHashMap<String, Request>> {
    let arguments: Vec<_> =
        Topology::new(symbol)?.variables_of(InputKind::Argument).map(|argument| argument.name.clone()).collect();
    let kind_count = if kinds.is_null() { 0 } else { count.max(names.is_null().into()) };
    // SAFETY: the caller's.
    let (names, mut kinds) = unsafe {
        let names = if names.is_null() { arguments.iter().map(|name| &**name).collect() } else { texts(names, count)? };
        (names, texts(kinds, kind_count)?)
    };
    if count == 0 {
        kinds = kinds.repeat(names.len());
    }
    ensure!(
        kinds.is_empty() || kinds.len() == names.len(),
        "grad_req has {} entries for {} arguments",
        kinds.len(),
        names.len()
    );
    let request =
        |(name, kind): (&str, _)| Request::from_name(kind).map(|request| Some((name.into(), request?))).transpose();
    names.into_iter().zip(kinds).filter_map(request).collect()
}

/// Where a new executor and new handles for its arrays go.
struct ExecutorOut<'a> {
    arguments: ListOut<'a, u32, NDArrayHandle>,
    gradients: Out<'a, *mut NDArrayHandle>,
    auxiliary: ListOut<'a, u32, NDArrayHandle>,
    executor: Out<'a, ExecutorHandle>,
}

type Arrays = (*mut u32, *mut *mut NDArrayHandle);

impl ExecutorOut<'_> {
    /// # Safety
    /// As for [`Out::new`].
    unsafe fn new(
        arguments: Arrays,
        gradients: *mut *mut NDArrayHandle,
        auxiliary: Arrays,
        executor: *mut ExecutorHandle,
    ) -> Self {
        // SAFETY: the caller's.
        unsafe {
            let [arguments, auxiliary] = [arguments, auxiliary].map(|(len, handles)| ListOut::new(len, handles));
            Self { arguments, gradients: Out::new(gradients), auxiliary, executor: Out::new(executor) }
        }
    }

    fn set(self, executor: Executor) -> Result<()> {
        let bindings = |kind| executor.bindings(kind).map(|(_, binding)| binding.clone());
        let handle = |array| register(NDArray::from(array));
        let gradients = bindings(InputKind::Argument)
            .map(|binding| binding.gradient.map(|gradient| handle(gradient.0)).unwrap_or_default());
        self.gradients.set(keep(gradients.collect()))?;
        self.arguments.set(bindings(InputKind::Argument).map(|binding| handle(binding.value)))?;
        self.auxiliary.set(bindings(InputKind::Auxiliary).map(|binding| handle(binding.value)))?;
        self.executor.set(register(executor))
    }
}

/// The arguments that the three forms of `MXExecutorSimpleBind` have in common.
struct Call {
    symbol: SymbolHandle,
    device: (c_int, c_int),
    groups: (u32, *mut *const c_char, *const c_int, *const c_int),
    requests: (u32, *mut *const c_char, *mut *const c_char),
    dtypes: (u32, *mut *const c_char, *const c_int),
    storage_types: (u32, *mut *const c_char, *const c_int),
    shared: (ExecutorHandle, u32, *mut *const c_char),
    buffers: (*mut c_int, *mut *const c_char, *mut NDArrayHandle),
    new_buffers: (*mut *mut *const c_char, *mut *mut NDArrayHandle),
}

impl Call {
    /// # Safety
    /// The header's contract.
    unsafe fn bind(self, shapes: Result<FxHashMap<&str, Shape>>, out: ExecutorOut) -> Result<()> {
        let (symbol, lender) = (symbol(self.symbol)?, lookup_optional::<Executor>(self.shared.0)?);
        let (buffer_count, buffer_names, buffer_handles) = self.buffers;
        // SAFETY: the caller's.
        unsafe {
            let shared_names = texts(self.shared.2, self.shared.1)?.into_iter().collect();
            let buffers = buffer_count.as_ref().filter(|&&count| count >= 0).map(|&count| {
                let pairs =
                    texts(buffer_names, count)?.into_iter().zip(lookup_all::<NDArray>(items(buffer_handles, count)?)?);
                pairs.map(|(name, array)| Ok((name.into(), array.array()?))).collect::<Result<_>>()
            });
            let mut given = SimpleBind {
                shapes: shapes?,
                dtypes: named_dtypes(self.dtypes.0, self.dtypes.1, self.dtypes.2)?,
                formats: named_codes(self.storage_types, Format::from_code)?,
                requests: requests(&symbol, self.requests.0, self.requests.1, self.requests.2)?,
                groups: groups(self.groups.0, self.groups.1, self.groups.2, self.groups.3)?,
                parameters: shared_names,
                lender: lender.as_deref(),
                buffers: buffers.transpose()?,
            };
            let executor = given.bind(&symbol, Device::new(self.device.0, self.device.1)?)?;
            if let Some(buffers) = given.buffers {
                Out::new(self.new_buffers.0).set(keep(keep_texts(buffers.keys())))?;
                ListOut::new(buffer_count, self.new_buffers.1)
                    .set(buffers.into_values().map(|array| register(NDArray::from(array))))?;
            }
            out.set(executor)
        }
    }
}

/// Infers what is not given, allocates the arrays and binds the symbol to them. The arguments named in
/// `shared_arg_name_list` are those of `shared_exec_handle`. Unless `*shared_buffer_len` is negative, the others reuse
/// the shared buffers, of which the updated list is returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSimpleBind(
    symbol_handle: SymbolHandle,
    dev_type: c_int,
    dev_id: c_int,
    num_g2c_keys: u32,
    g2c_keys: *mut *const c_char,
    g2c_dev_types: *const c_int,
    g2c_dev_ids: *const c_int,
    provided_grad_req_list_len: u32,
    provided_grad_req_names: *mut *const c_char,
    provided_grad_req_types: *mut *const c_char,
    num_provided_arg_shapes: u32,
    provided_arg_shape_names: *mut *const c_char,
    provided_arg_shape_data: *const u32,
    provided_arg_shape_idx: *const u32,
    num_provided_arg_dtypes: u32,
    provided_arg_dtype_names: *mut *const c_char,
    provided_arg_dtypes: *const c_int,
    num_provided_arg_stypes: u32,
    provided_arg_stype_names: *mut *const c_char,
    provided_arg_stypes: *const c_int,
    num_shared_arg_names: u32,
    shared_arg_name_list: *mut *const c_char,
    shared_buffer_len: *mut c_int,
    shared_buffer_name_list: *mut *const c_char,
    shared_buffer_handle_list: *mut NDArrayHandle,
    updated_shared_buffer_name_list: *mut *mut *const c_char,
    updated_shared_buffer_handle_list: *mut *mut NDArrayHandle,
    num_in_args: *mut u32,
    in_args: *mut *mut NDArrayHandle,
    arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32,
    aux_states: *mut *mut NDArrayHandle,
    shared_exec_handle: ExecutorHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    let call = Call {
        symbol: symbol_handle,
        device: (dev_type, dev_id),
        groups: (num_g2c_keys, g2c_keys, g2c_dev_types, g2c_dev_ids),
        requests: (provided_grad_req_list_len, provided_grad_req_names, provided_grad_req_types),
        dtypes: (num_provided_arg_dtypes, provided_arg_dtype_names, provided_arg_dtypes),
        storage_types: (num_provided_arg_stypes, provided_arg_stype_names, provided_arg_stypes),
        shared: (shared_exec_handle, num_shared_arg_names, shared_arg_name_list),
        buffers: (shared_buffer_len, shared_buffer_name_list, shared_buffer_handle_list),
        new_buffers: (updated_shared_buffer_name_list, updated_shared_buffer_handle_list),
    };
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let shapes = named_shapes(
            num_provided_arg_shapes,
            provided_arg_shape_names,
            provided_arg_shape_idx,
            provided_arg_shape_data,
        );
        call.bind(shapes, ExecutorOut::new((num_in_args, in_args), arg_grads, (num_aux_states, aux_states), out))
    })
}

/// As `MXExecutorSimpleBind`, with -1 for an unknown dimension under NumPy's semantics.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSimpleBindEx(
    symbol_handle: SymbolHandle,
    dev_type: c_int,
    dev_id: c_int,
    num_g2c_keys: u32,
    g2c_keys: *mut *const c_char,
    g2c_dev_types: *const c_int,
    g2c_dev_ids: *const c_int,
    provided_grad_req_list_len: u32,
    provided_grad_req_names: *mut *const c_char,
    provided_grad_req_types: *mut *const c_char,
    num_provided_arg_shapes: u32,
    provided_arg_shape_names: *mut *const c_char,
    provided_arg_shape_data: *const c_int,
    provided_arg_shape_idx: *const u32,
    num_provided_arg_dtypes: u32,
    provided_arg_dtype_names: *mut *const c_char,
    provided_arg_dtypes: *const c_int,
    num_provided_arg_stypes: u32,
    provided_arg_stype_names: *mut *const c_char,
    provided_arg_stypes: *const c_int,
    num_shared_arg_names: u32,
    shared_arg_name_list: *mut *const c_char,
    shared_buffer_len: *mut c_int,
    shared_buffer_name_list: *mut *const c_char,
    shared_buffer_handle_list: *mut NDArrayHandle,
    updated_shared_buffer_name_list: *mut *mut *const c_char,
    updated_shared_buffer_handle_list: *mut *mut NDArrayHandle,
    num_in_args: *mut u32,
    in_args: *mut *mut NDArrayHandle,
    arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32,
    aux_states: *mut *mut NDArrayHandle,
    shared_exec_handle: ExecutorHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    let call = Call {
        symbol: symbol_handle,
        device: (dev_type, dev_id),
        groups: (num_g2c_keys, g2c_keys, g2c_dev_types, g2c_dev_ids),
        requests: (provided_grad_req_list_len, provided_grad_req_names, provided_grad_req_types),
        dtypes: (num_provided_arg_dtypes, provided_arg_dtype_names, provided_arg_dtypes),
        storage_types: (num_provided_arg_stypes, provided_arg_stype_names, provided_arg_stypes),
        shared: (shared_exec_handle, num_shared_arg_names, shared_arg_name_list),
        buffers: (shared_buffer_len, shared_buffer_name_list, shared_buffer_handle_list),
        new_buffers: (updated_shared_buffer_name_list, updated_shared_buffer_handle_list),
    };
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let shapes = named_shapes(
            num_provided_arg_shapes,
            provided_arg_shape_names,
            provided_arg_shape_idx,
            provided_arg_shape_data,
        );
        call.bind(shapes, ExecutorOut::new((num_in_args, in_args), arg_grads, (num_aux_states, aux_states), out))
    })
}

/// As `MXExecutorSimpleBindEx`, with 64-bit dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSimpleBindEx64(
    symbol_handle: SymbolHandle,
    dev_type: c_int,
    dev_id: c_int,
    num_g2c_keys: u32,
    g2c_keys: *mut *const c_char,
    g2c_dev_types: *const c_int,
    g2c_dev_ids: *const c_int,
    provided_grad_req_list_len: u32,
    provided_grad_req_names: *mut *const c_char,
    provided_grad_req_types: *mut *const c_char,
    num_provided_arg_shapes: u32,
    provided_arg_shape_names: *mut *const c_char,
    provided_arg_shape_data: *const i64,
    provided_arg_shape_idx: *const u32,
    num_provided_arg_dtypes: u32,
    provided_arg_dtype_names: *mut *const c_char,
    provided_arg_dtypes: *const c_int,
    num_provided_arg_stypes: u32,
    provided_arg_stype_names: *mut *const c_char,
    provided_arg_stypes: *const c_int,
    num_shared_arg_names: u32,
    shared_arg_name_list: *mut *const c_char,
    shared_buffer_len: *mut c_int,
    shared_buffer_name_list: *mut *const c_char,
    shared_buffer_handle_list: *mut NDArrayHandle,
    updated_shared_buffer_name_list: *mut *mut *const c_char,
    updated_shared_buffer_handle_list: *mut *mut NDArrayHandle,
    num_in_args: *mut u32,
    in_args: *mut *mut NDArrayHandle,
    arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32,
    aux_states: *mut *mut NDArrayHandle,
    shared_exec_handle: ExecutorHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    let call = Call {
        symbol: symbol_handle,
        device: (dev_type, dev_id),
        groups: (num_g2c_keys, g2c_keys, g2c_dev_types, g2c_dev_ids),
        requests: (provided_grad_req_list_len, provided_grad_req_names, provided_grad_req_types),
        dtypes: (num_provided_arg_dtypes, provided_arg_dtype_names, provided_arg_dtypes),
        storage_types: (num_provided_arg_stypes, provided_arg_stype_names, provided_arg_stypes),
        shared: (shared_exec_handle, num_shared_arg_names, shared_arg_name_list),
        buffers: (shared_buffer_len, shared_buffer_name_list, shared_buffer_handle_list),
        new_buffers: (updated_shared_buffer_name_list, updated_shared_buffer_handle_list),
    };
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let shapes = named_shapes(
            num_provided_arg_shapes,
            provided_arg_shape_names,
            provided_arg_shape_idx,
            provided_arg_shape_data,
        );
        call.bind(shapes, ExecutorOut::new((num_in_args, in_args), arg_grads, (num_aux_states, aux_states), out))
    })
}

/// Makes an executor for other input shapes, which shares the arrays of `shared_exec` that are large enough.
/// `partial_shaping` lets other arguments change shape too, and `allow_up_sizing` lets arrays grow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorReshape(
    partial_shaping: c_int,
    allow_up_sizing: c_int,
    dev_type: c_int,
    dev_id: c_int,
    num_map_keys: u32,
    map_keys: *mut *const c_char,
    map_dev_types: *const c_int,
    map_dev_ids: *const c_int,
    num_provided_arg_shapes: u32,
    provided_arg_shape_names: *mut *const c_char,
    provided_arg_shape_data: *const u32,
    provided_arg_shape_idx: *const u32,
    num_in_args: *mut u32,
    in_args: *mut *mut NDArrayHandle,
    arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32,
    aux_states: *mut *mut NDArrayHandle,
    shared_exec: ExecutorHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let out = ExecutorOut::new((num_in_args, in_args), arg_grads, (num_aux_states, aux_states), out);
        groups(num_map_keys, map_keys, map_dev_types, map_dev_ids)?;
        let shapes = named_shapes(
            num_provided_arg_shapes,
            provided_arg_shape_names,
            provided_arg_shape_idx,
            provided_arg_shape_data,
        )?;
        let (old, device) = (lookup::<Executor>(shared_exec)?, Device::new(dev_type, dev_id)?);
        out.set(old.reshape(shapes, device, partial_shaping != 0, allow_up_sizing != 0)?)
    })
}

/// As `MXExecutorReshape`, with -1 for an unknown dimension under NumPy's semantics.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorReshapeEx(
    partial_shaping: c_int,
    allow_up_sizing: c_int,
    dev_type: c_int,
    dev_id: c_int,
    num_map_keys: u32,
    map_keys: *mut *const c_char,
    map_dev_types: *const c_int,
    map_dev_ids: *const c_int,
    num_provided_arg_shapes: u32,
    provided_arg_shape_names: *mut *const c_char,
    provided_arg_shape_data: *const c_int,
    provided_arg_shape_idx: *const u32,
    num_in_args: *mut u32,
    in_args: *mut *mut NDArrayHandle,
    arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32,
    aux_states: *mut *mut NDArrayHandle,
    shared_exec: ExecutorHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let out = ExecutorOut::new((num_in_args, in_args), arg_grads, (num_aux_states, aux_states), out);
        groups(num_map_keys, map_keys, map_dev_types, map_dev_ids)?;
        let shapes = named_shapes(
            num_provided_arg_shapes,
            provided_arg_shape_names,
            provided_arg_shape_idx,
            provided_arg_shape_data,
        )?;
        let (old, device) = (lookup::<Executor>(shared_exec)?, Device::new(dev_type, dev_id)?);
        out.set(old.reshape(shapes, device, partial_shaping != 0, allow_up_sizing != 0)?)
    })
}
