//! Inferring a symbol's shapes and types.

use mxide_capi_core::inference::{self, Extent, ShapesOut};

use crate::prelude::*;

/// Infers shapes from those of some arguments, which go by position if `keys` is null. Shape `i` is
/// `arg_shape_data[arg_ind_ptr[i]..arg_ind_ptr[i + 1]]`. `*complete` says whether every shape was found.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShape(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const u32,
    arg_shape_data: *const u32,
    in_shape_size: *mut u32,
    in_shape_ndim: *mut *const u32,
    in_shape_data: *mut *mut *const u32,
    out_shape_size: *mut u32,
    out_shape_ndim: *mut *const u32,
    out_shape_data: *mut *mut *const u32,
    aux_shape_size: *mut u32,
    aux_shape_ndim: *mut *const u32,
    aux_shape_data: *mut *mut *const u32,
    complete: *mut c_int,
) -> c_int {
    let lists = [
        ShapesOut::new(in_shape_size, in_shape_ndim, in_shape_data),
        ShapesOut::new(out_shape_size, out_shape_ndim, out_shape_data),
        ShapesOut::new(aux_shape_size, aux_shape_ndim, aux_shape_data),
    ];
    let complete = Out::new(complete);
    guard(|| {
        let given = shape_list(num_args, arg_ind_ptr, arg_shape_data)?;
        inference::shapes(sym, &optional_texts(keys, num_args)?, given, Extent::Whole)?.hand_out(lists, complete)
    })
}

/// As `MXSymbolInferShape`, with -1 for what is unknown under NumPy's semantics.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapeEx(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const u32,
    arg_shape_data: *const c_int,
    in_shape_size: *mut u32,
    in_shape_ndim: *mut *const c_int,
    in_shape_data: *mut *mut *const c_int,
    out_shape_size: *mut u32,
    out_shape_ndim: *mut *const c_int,
    out_shape_data: *mut *mut *const c_int,
    aux_shape_size: *mut u32,
    aux_shape_ndim: *mut *const c_int,
    aux_shape_data: *mut *mut *const c_int,
    complete: *mut c_int,
) -> c_int {
    let lists = [
        ShapesOut::new(in_shape_size, in_shape_ndim, in_shape_data),
        ShapesOut::new(out_shape_size, out_shape_ndim, out_shape_data),
        ShapesOut::new(aux_shape_size, aux_shape_ndim, aux_shape_data),
    ];
    let complete = Out::new(complete);
    guard(|| {
        let given = shape_list(num_args, arg_ind_ptr, arg_shape_data)?;
        inference::shapes(sym, &optional_texts(keys, num_args)?, given, Extent::Whole)?.hand_out(lists, complete)
    })
}

/// As `MXSymbolInferShapeEx`, with 64-bit dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapeEx64(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const i64,
    arg_shape_data: *const i64,
    in_shape_size: *mut usize,
    in_shape_ndim: *mut *const c_int,
    in_shape_data: *mut *mut *const i64,
    out_shape_size: *mut usize,
    out_shape_ndim: *mut *const c_int,
    out_shape_data: *mut *mut *const i64,
    aux_shape_size: *mut usize,
    aux_shape_ndim: *mut *const c_int,
    aux_shape_data: *mut *mut *const i64,
    complete: *mut c_int,
) -> c_int {
    let lists = [
        ShapesOut::new(in_shape_size, in_shape_ndim, in_shape_data),
        ShapesOut::new(out_shape_size, out_shape_ndim, out_shape_data),
        ShapesOut::new(aux_shape_size, aux_shape_ndim, aux_shape_data),
    ];
    let complete = Out::new(complete);
    guard(|| {
        let given = shape_list(num_args, arg_ind_ptr, arg_shape_data)?;
        inference::shapes(sym, &optional_texts(keys, num_args)?, given, Extent::Whole)?.hand_out(lists, complete)
    })
}

/// The same as `MXSymbolInferShapeEx64`. MXNet 1.6 declares this name too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShape64(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const i64,
    arg_shape_data: *const i64,
    in_shape_size: *mut usize,
    in_shape_ndim: *mut *const c_int,
    in_shape_data: *mut *mut *const i64,
    out_shape_size: *mut usize,
    out_shape_ndim: *mut *const c_int,
    out_shape_data: *mut *mut *const i64,
    aux_shape_size: *mut usize,
    aux_shape_ndim: *mut *const c_int,
    aux_shape_data: *mut *mut *const i64,
    complete: *mut c_int,
) -> c_int {
    let lists = [
        ShapesOut::new(in_shape_size, in_shape_ndim, in_shape_data),
        ShapesOut::new(out_shape_size, out_shape_ndim, out_shape_data),
        ShapesOut::new(aux_shape_size, aux_shape_ndim, aux_shape_data),
    ];
    let complete = Out::new(complete);
    guard(|| {
        let given = shape_list(num_args, arg_ind_ptr, arg_shape_data)?;
        inference::shapes(sym, &optional_texts(keys, num_args)?, given, Extent::Whole)?.hand_out(lists, complete)
    })
}

/// As `MXSymbolInferShape`, but `*complete` is 1 however much stays unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapePartial(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const u32,
    arg_shape_data: *const u32,
    in_shape_size: *mut u32,
    in_shape_ndim: *mut *const u32,
    in_shape_data: *mut *mut *const u32,
    out_shape_size: *mut u32,
    out_shape_ndim: *mut *const u32,
    out_shape_data: *mut *mut *const u32,
    aux_shape_size: *mut u32,
    aux_shape_ndim: *mut *const u32,
    aux_shape_data: *mut *mut *const u32,
    complete: *mut c_int,
) -> c_int {
    let lists = [
        ShapesOut::new(in_shape_size, in_shape_ndim, in_shape_data),
        ShapesOut::new(out_shape_size, out_shape_ndim, out_shape_data),
        ShapesOut::new(aux_shape_size, aux_shape_ndim, aux_shape_data),
    ];
    let complete = Out::new(complete);
    guard(|| {
        let given = shape_list(num_args, arg_ind_ptr, arg_shape_data)?;
        inference::shapes(sym, &optional_texts(keys, num_args)?, given, Extent::Partial)?.hand_out(lists, complete)
    })
}

/// As `MXSymbolInferShapeEx`, but `*complete` is 1 however much stays unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapePartialEx(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const u32,
    arg_shape_data: *const c_int,
    in_shape_size: *mut u32,
    in_shape_ndim: *mut *const c_int,
    in_shape_data: *mut *mut *const c_int,
    out_shape_size: *mut u32,
    out_shape_ndim: *mut *const c_int,
    out_shape_data: *mut *mut *const c_int,
    aux_shape_size: *mut u32,
    aux_shape_ndim: *mut *const c_int,
    aux_shape_data: *mut *mut *const c_int,
    complete: *mut c_int,
) -> c_int {
    let lists = [
        ShapesOut::new(in_shape_size, in_shape_ndim, in_shape_data),
        ShapesOut::new(out_shape_size, out_shape_ndim, out_shape_data),
        ShapesOut::new(aux_shape_size, aux_shape_ndim, aux_shape_data),
    ];
    let complete = Out::new(complete);
    guard(|| {
        let given = shape_list(num_args, arg_ind_ptr, arg_shape_data)?;
        inference::shapes(sym, &optional_texts(keys, num_args)?, given, Extent::Partial)?.hand_out(lists, complete)
    })
}

/// As `MXSymbolInferShapeEx64`, but `*complete` is 1 however much stays unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapePartialEx64(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const i64,
    arg_shape_data: *const i64,
    in_shape_size: *mut usize,
    in_shape_ndim: *mut *const c_int,
    in_shape_data: *mut *mut *const i64,
    out_shape_size: *mut usize,
    out_shape_ndim: *mut *const c_int,
    out_shape_data: *mut *mut *const i64,
    aux_shape_size: *mut usize,
    aux_shape_ndim: *mut *const c_int,
    aux_shape_data: *mut *mut *const i64,
    complete: *mut c_int,
) -> c_int {
    let lists = [
        ShapesOut::new(in_shape_size, in_shape_ndim, in_shape_data),
        ShapesOut::new(out_shape_size, out_shape_ndim, out_shape_data),
        ShapesOut::new(aux_shape_size, aux_shape_ndim, aux_shape_data),
    ];
    let complete = Out::new(complete);
    guard(|| {
        let given = shape_list(num_args, arg_ind_ptr, arg_shape_data)?;
        inference::shapes(sym, &optional_texts(keys, num_args)?, given, Extent::Partial)?.hand_out(lists, complete)
    })
}

/// The same as `MXSymbolInferShapePartialEx64`. MXNet 1.6 declares this name too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapePartial64(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_ind_ptr: *const i64,
    arg_shape_data: *const i64,
    in_shape_size: *mut usize,
    in_shape_ndim: *mut *const c_int,
    in_shape_data: *mut *mut *const i64,
    out_shape_size: *mut usize,
    out_shape_ndim: *mut *const c_int,
    out_shape_data: *mut *mut *const i64,
    aux_shape_size: *mut usize,
    aux_shape_ndim: *mut *const c_int,
    aux_shape_data: *mut *mut *const i64,
    complete: *mut c_int,
) -> c_int {
    let lists = [
        ShapesOut::new(in_shape_size, in_shape_ndim, in_shape_data),
        ShapesOut::new(out_shape_size, out_shape_ndim, out_shape_data),
        ShapesOut::new(aux_shape_size, aux_shape_ndim, aux_shape_data),
    ];
    let complete = Out::new(complete);
    guard(|| {
        let given = shape_list(num_args, arg_ind_ptr, arg_shape_data)?;
        inference::shapes(sym, &optional_texts(keys, num_args)?, given, Extent::Partial)?.hand_out(lists, complete)
    })
}

/// Infers types from those of some arguments, which go by position if `keys` is null. An unknown type is -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferType(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_type_data: *const c_int,
    in_type_size: *mut u32,
    in_type_data: *mut *const c_int,
    out_type_size: *mut u32,
    out_type_data: *mut *const c_int,
    aux_type_size: *mut u32,
    aux_type_data: *mut *const c_int,
    complete: *mut c_int,
) -> c_int {
    let lists = [
        ListOut::new(in_type_size, in_type_data.cast()),
        ListOut::new(out_type_size, out_type_data.cast()),
        ListOut::new(aux_type_size, aux_type_data.cast()),
    ];
    let complete = Out::new(complete);
    guard(|| {
        let given = items(arg_type_data, num_args)?;
        inference::dtypes(sym, &optional_texts(keys, num_args)?, given, Extent::Whole)?.hand_out(lists, complete)
    })
}

/// As `MXSymbolInferType`, but `*complete` is 1 however much stays unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferTypePartial(
    sym: SymbolHandle,
    num_args: u32,
    keys: *mut *const c_char,
    arg_type_data: *const c_int,
    in_type_size: *mut u32,
    in_type_data: *mut *const c_int,
    out_type_size: *mut u32,
    out_type_data: *mut *const c_int,
    aux_type_size: *mut u32,
    aux_type_data: *mut *const c_int,
    complete: *mut c_int,
) -> c_int {
    let lists = [
        ListOut::new(in_type_size, in_type_data.cast()),
        ListOut::new(out_type_size, out_type_data.cast()),
        ListOut::new(aux_type_size, aux_type_data.cast()),
    ];
    let complete = Out::new(complete);
    guard(|| {
        let given = items(arg_type_data, num_args)?;
        inference::dtypes(sym, &optional_texts(keys, num_args)?, given, Extent::Partial)?.hand_out(lists, complete)
    })
}
