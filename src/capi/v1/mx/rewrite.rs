//! Rewrites of symbols, and libraries that extend this one.

use mxide_capi_core::extension;
use mxide_capi_core::rewrite::{self, name_set, precision, quantize};
use mxide_capi_core::symbols::derive;

use crate::prelude::*;

/// Loads a library that was built with `lib_api.h`, and adds its operators, partitioners and passes. If `verbose` is
/// not 0, their names go to standard error. The library is never unloaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXLoadLib(path: *const c_char, verbose: c_uint) -> c_int {
    guard(|| extension::load(self::path(path)?, verbose != 0))
}

/// Makes a symbol's layers 8-bit, and lists the outputs of the float symbol whose ranges would calibrate them.
/// `quantized_dtype` is int8, uint8 or auto, `quantize_mode` full or smart, and `quantize_granularity` tensor-wise or
/// channel-wise. An offline parameter `w` gives way to `w_quantize`, `w_quantize_min` and `w_quantize_max`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXQuantizeSymbol(
    sym_handle: SymbolHandle,
    ret_sym_handle: *mut SymbolHandle,
    dev_type: *const c_int,
    num_excluded_sym_names: u32,
    excluded_sym_names: *mut *const c_char,
    num_excluded_op_names: u32,
    excluded_op_names: *mut *const c_char,
    num_offline: u32,
    offline_params: *mut *const c_char,
    quantized_dtype: *const c_char,
    _calib_quantize: bool,
    quantize_mode: *const c_char,
    quantize_granularity: *const c_char,
    out_num_calib_names: *mut u32,
    out_calib_names: *mut *mut *const c_char,
) -> c_int {
    let out = HandleOut::new(ret_sym_handle);
    let names_out = ListOut::new(out_num_calib_names, out_calib_names);
    guard(|| {
        let settings = quantize::Settings {
            excluded_nodes: name_set(excluded_sym_names, num_excluded_sym_names)?,
            excluded_operators: name_set(excluded_op_names, num_excluded_op_names)?,
            offline: name_set(offline_params, num_offline)?,
            dtype: text(quantized_dtype)?,
            is_smart: rewrite::is_smart(text(quantize_mode)?)?,
            is_channel_wise: text(quantize_granularity)? == "channel-wise",
            is_for_gpu: item(dev_type)? == Device::GPU.kind(),
        };
        let (quantized, names) = quantize::quantize(&symbol(sym_handle)?, &settings)?;
        names_out.set_texts(&names)?;
        out.set(register_symbol(quantized))
    })
}

/// Gives a quantized symbol the ranges of the outputs that `MXQuantizeSymbol` listed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetCalibTableToQuantizedSymbol(
    qsym_handle: SymbolHandle,
    num_layers: u32,
    layer_names: *mut *const c_char,
    low_quantiles: *const f32,
    high_quantiles: *const f32,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    let out = HandleOut::new(ret_sym_handle);
    guard(|| {
        let names = texts(layer_names, num_layers)?;
        let lows = items(low_quantiles, num_layers)?;
        let highs = items(high_quantiles, num_layers)?;
        derive(qsym_handle, out, |symbol| rewrite::calibrate(symbol, &names, lows, highs))
    })
}

/// Adds the casts for mixed precision. Conditional operator `i` stays in float32 if its parameter `i` has one of the
/// values from `ind_ptr[i]` to `ind_ptr[i + 1]`. `arg_names` and `arg_type_data` are the data inputs and their types.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXReducePrecisionSymbol(
    sym_handle: SymbolHandle,
    ret_sym_handle: *mut SymbolHandle,
    num_args: u32,
    arg_type_data: *const c_int,
    num_ind_ptr: u32,
    ind_ptr: *const c_int,
    target_dtype: *const c_int,
    cast_optional_params: c_int,
    num_target_dtype_op_names: u32,
    num_fp32_op_names: u32,
    num_widest_dtype_op_names: u32,
    num_conditional_fp32_op_names: u32,
    num_excluded_symbols: u32,
    num_model_params: u32,
    target_dtype_op_names: *mut *const c_char,
    fp32_op_names: *mut *const c_char,
    widest_dtype_op_names: *mut *const c_char,
    conditional_fp32_op_names: *mut *const c_char,
    excluded_symbols: *mut *const c_char,
    conditional_param_names: *mut *const c_char,
    conditional_param_vals: *mut *const c_char,
    model_param_names: *mut *const c_char,
    arg_names: *mut *const c_char,
) -> c_int {
    let out = HandleOut::new(ret_sym_handle);
    guard(|| {
        let conditions = rewrite::conditions(
            &texts(conditional_fp32_op_names, num_conditional_fp32_op_names)?,
            &texts(conditional_param_names, num_conditional_fp32_op_names)?,
            items(ind_ptr, num_ind_ptr)?,
            conditional_param_vals,
        )?;
        let settings = precision::Settings {
            target: DType::from_code(item(target_dtype)?)?,
            in_target: name_set(target_dtype_op_names, num_target_dtype_op_names)?,
            in_f32: name_set(fp32_op_names, num_fp32_op_names)?,
            in_widest: name_set(widest_dtype_op_names, num_widest_dtype_op_names)?,
            conditions: conditions.into_iter().collect(),
            excluded: name_set(excluded_symbols, num_excluded_symbols)?,
            data: named_dtypes(num_args, arg_names, arg_type_data)?.into_iter().collect(),
            parameters: name_set(model_param_names, num_model_params)?,
            casts_parameters: cast_optional_params != 0,
        };
        derive(sym_handle, out, |symbol| precision::reduce_precision(symbol, &settings))
    })
}
