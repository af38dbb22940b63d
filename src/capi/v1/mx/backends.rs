//! Rewrites that are asked for by name.

use mxide_capi_core::backends::{self, MadeOut, Optimization};
use mxide_capi_core::symbols::derive;

use crate::prelude::*;

/// Applies a back end, such as MKLDNN or MKLDNN_QUANTIZE, without arrays or options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGenBackendSubgraph(
    sym_handle: SymbolHandle,
    backend: *const c_char,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    let out = HandleOut::new(ret_sym_handle);
    guard(|| derive(sym_handle, out, |symbol| backends::apply(symbol, text(backend)?, None)))
}

/// Applies a back end, or a library's pass. The arrays are in the order of the symbol's arguments and auxiliary states,
/// and may be null; shapes and types can be given for those by name. The caller owns the arrays that a pass makes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXOptimizeForBackend(
    sym_handle: SymbolHandle,
    backend_name: *const c_char,
    _dev_type: c_int,
    ret_sym_handle: *mut SymbolHandle,
    args_len: mx_uint,
    in_args_handle: *mut NDArrayHandle,
    aux_len: mx_uint,
    in_aux_handle: *mut NDArrayHandle,
    num_options: mx_uint,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    num_input_shapes: u32,
    input_shape_names: *mut *const c_char,
    input_shape_data: *const i64,
    input_shape_idx: *const u32,
    num_input_dtypes: u32,
    input_dtype_names: *mut *const c_char,
    input_dtypes: *const c_int,
    _num_input_stypes: u32,
    _input_stype_names: *mut *const c_char,
    _input_stypes: *const c_int,
    skip_infer: bool,
    new_args_cnt: *mut c_int,
    new_args_handle: *mut *mut NDArrayHandle,
    new_arg_names_handle: *mut *mut *mut c_char,
    new_aux_cnt: *mut c_int,
    new_aux_handle: *mut *mut NDArrayHandle,
    new_aux_names_handle: *mut *mut *mut c_char,
) -> c_int {
    let out = HandleOut::new(ret_sym_handle);
    let new_arguments = MadeOut::new(new_args_cnt, new_args_handle, new_arg_names_handle);
    let new_auxiliary = MadeOut::new(new_aux_cnt, new_aux_handle, new_aux_names_handle);
    guard(|| {
        let optimization = Optimization {
            backend: text(backend_name)?,
            options: attrs(keys, vals, num_options)?,
            arguments: items(in_args_handle, args_len)?,
            auxiliary: items(in_aux_handle, aux_len)?,
            shapes: named_shapes(num_input_shapes, input_shape_names, input_shape_idx, input_shape_data)?,
            dtypes: named_dtypes(num_input_dtypes, input_dtype_names, input_dtypes)?,
            skips_inference: skip_infer,
        };
        derive(sym_handle, out, |symbol| optimization.apply(symbol, new_arguments, new_auxiliary))
    })
}

/// Has a back end such as `default` group the connected operators of these names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXBuildSubgraphByOpNames(
    sym_handle: SymbolHandle,
    prop_name: *const c_char,
    num_ops: u32,
    op_names: *mut *const c_char,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    let out = HandleOut::new(ret_sym_handle);
    guard(|| {
        derive(sym_handle, out, |symbol| backends::apply(symbol, text(prop_name)?, Some(texts(op_names, num_ops)?)))
    })
}

/// Chooses the operators that a back end such as `default` groups from now on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetSubgraphPropertyOpNames(
    prop_name: *const c_char,
    num_ops: u32,
    op_names: *mut *const c_char,
) -> c_int {
    guard(|| backends::choose_operators(text(prop_name)?, Some(texts(op_names, num_ops)?)))
}

/// The same as `MXSetSubgraphPropertyOpNames`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetSubgraphPropertyOpNamesV2(
    prop_name: *const c_char,
    num_ops: u32,
    op_names: *mut *const c_char,
) -> c_int {
    guard(|| backends::choose_operators(text(prop_name)?, Some(texts(op_names, num_ops)?)))
}

/// Forgets the operators that were chosen for a back end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRemoveSubgraphPropertyOpNames(prop_name: *const c_char) -> c_int {
    guard(|| backends::choose_operators(text(prop_name)?, None))
}

/// The same as `MXRemoveSubgraphPropertyOpNames`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRemoveSubgraphPropertyOpNamesV2(prop_name: *const c_char) -> c_int {
    guard(|| backends::choose_operators(text(prop_name)?, None))
}
