//! Rewrites of symbols, and libraries that extend this one.

pub mod backends;

use mxide_rewrite::{NameSet, precision, quantize};

use crate::boundary::prelude::*;

/// # Safety
/// As for [`texts`].
unsafe fn name_set<'a>(names: *mut *const c_char, count: u32) -> Result<NameSet<'a>> {
    // SAFETY: the caller's.
    Ok(unsafe { texts(names, count) }?.into_iter().collect())
}

/// Whether a setting is the second of its two choices.
fn is_second(what: &str, text: &str, [first, second]: [&str; 2]) -> Result<bool> {
    ensure!(text == first || text == second, "the {what} must be {first} or {second}, but is {text:?}");
    Ok(text == second)
}

/// Loads a library that was built with `lib_api.h`, and adds its operators, partitioners and passes. If `verbose` is
/// not 0, their names go to standard error. The library is never unloaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXLoadLib(path: *const c_char, verbose: c_uint) -> c_int {
    // SAFETY: the header's contract, and the caller vouches for the library.
    guard(|| unsafe { crate::extension::load(crate::boundary::path(path)?, verbose != 0) })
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
    // SAFETY: the header's contract.
    let (out, names_out) = unsafe { (Out::new(ret_sym_handle), ListOut::new(out_num_calib_names, out_calib_names)) };
    guard(|| {
        // SAFETY: the header's contract.
        let settings = unsafe {
            quantize::Settings {
                excluded_nodes: name_set(excluded_sym_names, num_excluded_sym_names)?,
                excluded_operators: name_set(excluded_op_names, num_excluded_op_names)?,
                offline: name_set(offline_params, num_offline)?,
                dtype: text(quantized_dtype)?,
                is_smart: is_second("mode", text(quantize_mode)?, ["full", "smart"])?,
                is_channel_wise: is_second(
                    "granularity",
                    text(quantize_granularity)?,
                    ["tensor-wise", "channel-wise"],
                )?,
                is_for_gpu: items(dev_type, 1)?[0] == GPU,
            }
        };
        let (quantized, names) = quantize::quantize(&symbol(sym_handle)?, &settings)?;
        names_out.set(keep_texts(names))?;
        out.set(register_symbol(quantized))
    })
}

/// The number of that kind of device, which a symbol may be quantized for though there is none.
const GPU: c_int = 2;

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
    // SAFETY: the header's contract.
    let (out, names, lows, highs) = unsafe {
        let (lows, highs) = (items(low_quantiles, num_layers), items(high_quantiles, num_layers));
        (Out::new(ret_sym_handle), texts(layer_names, num_layers), lows, highs)
    };
    guard(|| {
        let table = names?.into_iter().zip(lows?.iter().zip(highs?).map(|(&low, &high)| [low, high])).collect();
        out.set(register_symbol(quantize::calibrate(&symbol(qsym_handle)?, &table)?))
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
    // SAFETY: the header's contract.
    let out = unsafe { Out::new(ret_sym_handle) };
    guard(|| {
        // SAFETY: the header's contract.
        let settings = unsafe {
            let (starts, count) = (items(ind_ptr, num_ind_ptr)?, num_conditional_fp32_op_names as usize);
            let is_valid = starts.is_sorted() && starts.first().is_none_or(|&first| first >= 0);
            ensure!(is_valid && starts.len() <= count + 1, "{starts:?} are not the offsets of {count} lists of values");
            let (operators, keys) = (texts(conditional_fp32_op_names, count)?, texts(conditional_param_names, count)?);
            let values = texts(conditional_param_vals, starts.last().copied().unwrap_or(0))?;
            let conditions =
                starts.windows(2).zip(operators.into_iter().zip(keys)).flat_map(|(ends, (operator, key))| {
                    values[ends[0] as usize..ends[1] as usize].iter().map(move |&value| [operator, key, value])
                });
            precision::Settings {
                target: DType::from_code(items(target_dtype, 1)?[0])?,
                in_target: name_set(target_dtype_op_names, num_target_dtype_op_names)?,
                in_f32: name_set(fp32_op_names, num_fp32_op_names)?,
                in_widest: name_set(widest_dtype_op_names, num_widest_dtype_op_names)?,
                conditions: conditions.collect(),
                excluded: name_set(excluded_symbols, num_excluded_symbols)?,
                data: named_dtypes(arg_names, arg_type_data, num_args)?.into_iter().collect(),
                parameters: name_set(model_param_names, num_model_params)?,
                casts_parameters: cast_optional_params != 0,
            }
        };
        out.set(register_symbol(precision::reduce_precision(&symbol(sym_handle)?, &settings)?))
    })
}

/// Leaves out those whose code is -1, for unknown.
///
/// # Safety
/// As for [`items`].
unsafe fn named_dtypes<'a>(
    names: *mut *const c_char,
    codes: *const c_int,
    count: u32,
) -> Result<Vec<(&'a str, DType)>> {
    // SAFETY: the caller's.
    let pairs = unsafe { texts(names, count)?.into_iter().zip(items(codes, count)?) };
    pairs.filter(|pair| *pair.1 != -1).map(|(name, &code)| Ok((name, DType::from_code(code)?))).collect()
}
