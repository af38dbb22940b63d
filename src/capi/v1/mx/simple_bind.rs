//! Binding a symbol to arrays that the library allocates.

use mxide_capi_core::executor::{self, Placement};
use mxide_capi_core::simple_bind::{Buffers, ExecutorOut, Given, Requests};

use crate::prelude::*;

/// The body of the three functions that differ only in the type of a dimension. Each list is one call's arguments.
macro_rules! simple_bind {
    (
        $symbol:ident, $lender:ident, [$($device:ident),+], [$($groups:ident),+], [$($requests:ident),+],
        [$($shapes:ident),+], [$($dtypes:ident),+], [$($formats:ident),+], [$($parameters:ident),+],
        [$($buffers:ident),+], [$($out:ident),+],
    ) => {{
        let out = ExecutorOut::new($($out),+);
        guard(|| {
            let given = Given {
                device: Device::new($($device),+)?,
                groups: executor::groups($($groups),+)?,
                requests: Requests::read($($requests),+)?,
                shapes: named_shapes($($shapes),+)?,
                dtypes: named_dtypes($($dtypes),+)?,
                formats: named_formats($($formats),+)?,
                lender: $lender,
                parameters: texts($($parameters),+)?,
                buffers: Buffers::read($($buffers),+)?,
            };
            out.set(given.bind($symbol)?)
        })
    }};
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
    simple_bind! {
        symbol_handle, shared_exec_handle, [dev_type, dev_id], [num_g2c_keys, g2c_keys, g2c_dev_types, g2c_dev_ids],
        [provided_grad_req_list_len, provided_grad_req_names, provided_grad_req_types],
        [num_provided_arg_shapes, provided_arg_shape_names, provided_arg_shape_idx, provided_arg_shape_data],
        [num_provided_arg_dtypes, provided_arg_dtype_names, provided_arg_dtypes],
        [num_provided_arg_stypes, provided_arg_stype_names, provided_arg_stypes],
        [shared_arg_name_list, num_shared_arg_names],
        [shared_buffer_len, shared_buffer_name_list, shared_buffer_handle_list, updated_shared_buffer_name_list,
            updated_shared_buffer_handle_list],
        [num_in_args, in_args, arg_grads, num_aux_states, aux_states, out],
    }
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
    simple_bind! {
        symbol_handle, shared_exec_handle, [dev_type, dev_id], [num_g2c_keys, g2c_keys, g2c_dev_types, g2c_dev_ids],
        [provided_grad_req_list_len, provided_grad_req_names, provided_grad_req_types],
        [num_provided_arg_shapes, provided_arg_shape_names, provided_arg_shape_idx, provided_arg_shape_data],
        [num_provided_arg_dtypes, provided_arg_dtype_names, provided_arg_dtypes],
        [num_provided_arg_stypes, provided_arg_stype_names, provided_arg_stypes],
        [shared_arg_name_list, num_shared_arg_names],
        [shared_buffer_len, shared_buffer_name_list, shared_buffer_handle_list, updated_shared_buffer_name_list,
            updated_shared_buffer_handle_list],
        [num_in_args, in_args, arg_grads, num_aux_states, aux_states, out],
    }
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
    simple_bind! {
        symbol_handle, shared_exec_handle, [dev_type, dev_id], [num_g2c_keys, g2c_keys, g2c_dev_types, g2c_dev_ids],
        [provided_grad_req_list_len, provided_grad_req_names, provided_grad_req_types],
        [num_provided_arg_shapes, provided_arg_shape_names, provided_arg_shape_idx, provided_arg_shape_data],
        [num_provided_arg_dtypes, provided_arg_dtype_names, provided_arg_dtypes],
        [num_provided_arg_stypes, provided_arg_stype_names, provided_arg_stypes],
        [shared_arg_name_list, num_shared_arg_names],
        [shared_buffer_len, shared_buffer_name_list, shared_buffer_handle_list, updated_shared_buffer_name_list,
            updated_shared_buffer_handle_list],
        [num_in_args, in_args, arg_grads, num_aux_states, aux_states, out],
    }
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
    let out = ExecutorOut::new(num_in_args, in_args, arg_grads, num_aux_states, aux_states, out);
    guard(|| {
        let shapes = named_shapes(
            num_provided_arg_shapes,
            provided_arg_shape_names,
            provided_arg_shape_idx,
            provided_arg_shape_data,
        )?;
        let groups = executor::groups(num_map_keys, map_keys, map_dev_types, map_dev_ids)?;
        let placement = Placement::with_groups(Device::new(dev_type, dev_id)?, &groups);
        out.set(lookup::<Executor>(shared_exec)?.reshape(
            shapes,
            placement,
            partial_shaping != 0,
            allow_up_sizing != 0,
        )?)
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
    let out = ExecutorOut::new(num_in_args, in_args, arg_grads, num_aux_states, aux_states, out);
    guard(|| {
        let shapes = named_shapes(
            num_provided_arg_shapes,
            provided_arg_shape_names,
            provided_arg_shape_idx,
            provided_arg_shape_data,
        )?;
        let groups = executor::groups(num_map_keys, map_keys, map_dev_types, map_dev_ids)?;
        let placement = Placement::with_groups(Device::new(dev_type, dev_id)?, &groups);
        out.set(lookup::<Executor>(shared_exec)?.reshape(
            shapes,
            placement,
            partial_shaping != 0,
            allow_up_sizing != 0,
        )?)
    })
}
