//! Rewrites that are asked for by name.

use mxide_graph::{InputKind, Symbol, Topology};
use mxide_rewrite::backend::{self, Hints, Parameters, Request};
use mxide_runtime::Array;

use super::named_dtypes;
use crate::boundary::prelude::*;

fn owned(names: Vec<&str>) -> Vec<String> {
    names.into_iter().map(String::from).collect()
}

fn rewritten(handle: SymbolHandle, backend: &str, operators: Option<Vec<String>>) -> Result<SymbolHandle> {
    let mut request = Request { operators, numpy: Mode::current().numpy, ..Request::default() };
    let result = backend::optimize(&symbol(handle)?, backend, &mut request)?;
    let made = request.made.arguments.len() + request.made.auxiliary.len();
    ensure!(made == 0, "{backend} makes {made} arrays, which only MXOptimizeForBackend can return");
    Ok(register_symbol(result))
}

/// Applies a back end, such as MKLDNN or MKLDNN_QUANTIZE, without arrays or options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGenBackendSubgraph(
    sym_handle: SymbolHandle,
    backend: *const c_char,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    // SAFETY: the header's contract.
    let (backend, out) = unsafe { (text(backend), Out::new(ret_sym_handle)) };
    guard(|| out.set(rewritten(sym_handle, backend?, None)?))
}

/// The arrays that are not null, by the names of the variables of a kind.
fn named_arrays(symbol: &Symbol, kind: InputKind, handles: &[NDArrayHandle]) -> Result<Vec<(String, Array)>> {
    let topology = Topology::new(symbol)?;
    let (count, given) = (topology.variables_of(kind).count(), handles.len());
    ensure!(given == 0 || given == count, "{given} arrays were given for {count} inputs of the kind {kind:?}");
    let pairs = topology.variables_of(kind).zip(handles).filter(|(_, handle)| !handle.is_null());
    pairs.map(|(variable, &handle)| Ok((variable.name.to_string(), lookup::<NDArray>(handle)?.array()?))).collect()
}

/// Where the arrays that a pass made go.
struct MadeOut<'a>(ListOut<'a, c_int, NDArrayHandle>, Out<'a, *mut *mut c_char>);

impl MadeOut<'_> {
    /// A caller that expects none may pass null pointers.
    fn set(self, made: Vec<(String, Array)>) -> Result<()> {
        if made.is_empty() {
            return Ok(());
        }
        self.1.set(keep(keep_texts(made.iter().map(|pair| &pair.0))).cast())?;
        self.0.set(made.into_iter().map(|pair| register(NDArray::from(pair.1))))
    }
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
    // SAFETY: the header's contract.
    let (out, arguments_out, auxiliary_out) = unsafe {
        let arguments = MadeOut(ListOut::new(new_args_cnt, new_args_handle), Out::new(new_arg_names_handle));
        let auxiliary = MadeOut(ListOut::new(new_aux_cnt, new_aux_handle), Out::new(new_aux_names_handle));
        (Out::new(ret_sym_handle), arguments, auxiliary)
    };
    guard(|| {
        let (symbol, mut hints) = (symbol(sym_handle)?, Hints::default());
        // SAFETY: the header's contract.
        let (backend, options, given) = unsafe {
            let shapes = shape_list(num_input_shapes, input_shape_idx, input_shape_data)?;
            let shapes = texts(input_shape_names, num_input_shapes)?.into_iter().zip(shapes);
            hints.shapes.extend(shapes.filter_map(|(name, shape)| Some((name.into(), shape?))));
            let dtypes = named_dtypes(input_dtype_names, input_dtypes, num_input_dtypes)?;
            hints.dtypes.extend(dtypes.into_iter().map(|(name, dtype)| (name.into(), dtype)));
            let arguments = named_arrays(&symbol, InputKind::Argument, items(in_args_handle, args_len)?)?;
            let auxiliary = named_arrays(&symbol, InputKind::Auxiliary, items(in_aux_handle, aux_len)?)?;
            (text(backend_name)?, attrs(keys, vals, num_options)?, Parameters { arguments, auxiliary })
        };
        for (name, array) in given.arguments.iter().chain(&given.auxiliary) {
            hints.shapes.insert(name.clone(), array.shape().clone());
            hints.dtypes.insert(name.clone(), array.spec().dtype);
        }
        let hints = (!skip_infer && (args_len > 0 || aux_len > 0)).then_some(hints);
        let mut request = Request { options, given, hints, numpy: Mode::current().numpy, ..Request::default() };
        let result = backend::optimize(&symbol, backend, &mut request)?;
        arguments_out.set(request.made.arguments)?;
        auxiliary_out.set(request.made.auxiliary)?;
        out.set(register_symbol(result))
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
    // SAFETY: the header's contract.
    let (backend, names, out) = unsafe { (text(prop_name), texts(op_names, num_ops), Out::new(ret_sym_handle)) };
    guard(|| out.set(rewritten(sym_handle, backend?, Some(owned(names?)))?))
}

/// Chooses the operators that a back end such as `default` groups from now on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetSubgraphPropertyOpNames(
    prop_name: *const c_char,
    num_ops: u32,
    op_names: *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    let (backend, names) = unsafe { (text(prop_name), texts(op_names, num_ops)) };
    guard(|| backend::choose_operators(backend?, Some(owned(names?))))
}

/// The same as `MXSetSubgraphPropertyOpNames`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetSubgraphPropertyOpNamesV2(
    prop_name: *const c_char,
    num_ops: u32,
    op_names: *mut *const c_char,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXSetSubgraphPropertyOpNames(prop_name, num_ops, op_names) }
}

/// Forgets the operators that were chosen for a back end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRemoveSubgraphPropertyOpNames(prop_name: *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let backend = unsafe { text(prop_name) };
    guard(|| backend::choose_operators(backend?, None))
}

/// The same as `MXRemoveSubgraphPropertyOpNames`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRemoveSubgraphPropertyOpNamesV2(prop_name: *const c_char) -> c_int {
    // SAFETY: the header's contract.
    unsafe { MXRemoveSubgraphPropertyOpNames(prop_name) }
}
