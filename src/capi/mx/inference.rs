//! Inferring a symbol's shapes and types.

use mxide_graph::{InputKind, Topology};
use mxide_tensor::Shape;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::boundary::prelude::*;

/// The given facts by value. Without names, they are the arguments' in order.
fn by_value<F: Clone>(topology: &Topology, names: &[&str], facts: Vec<Option<F>>) -> Result<FxHashMap<usize, F>> {
    let arguments = || topology.variables_of(InputKind::Argument);
    if names.is_empty() {
        ensure!(
            facts.len() <= arguments().count(),
            "{} values were given for {} arguments",
            facts.len(),
            arguments().count()
        );
        return Ok(arguments().zip(facts).filter_map(|(argument, fact)| Some((argument.value, fact?))).collect());
    }
    let known: FxHashSet<_> = topology.variables.iter().map(|variable| &*variable.name).collect();
    if let Some(name) = names.iter().find(|&name| !known.contains(name)) {
        let candidates: Vec<_> = arguments().take(20).map(|argument| &*argument.name).collect();
        bail!("the symbol has no argument {name:?}; its first are {}", candidates.join(", "));
    }
    let named: FxHashMap<_, _> = names.iter().copied().zip(facts).collect();
    Ok(topology
        .variables
        .iter()
        .filter_map(|variable| Some((variable.value, named.get(&*variable.name)?.clone()?)))
        .collect())
}

/// The values of the arguments, of the outputs and of the auxiliary states.
fn reported_values(topology: &Topology) -> [Vec<usize>; 3] {
    let of = |kind| topology.variables_of(kind).map(|variable| variable.value).collect();
    [of(InputKind::Argument), topology.outputs.clone(), of(InputKind::Auxiliary)]
}

/// Where a list of shapes goes: its length, the ranks and the dimensions.
type ShapesOut<N, R, D> = (*mut N, *mut *const R, *mut *mut *const D);

/// # Safety
/// The header's contract.
#[track_caller]
unsafe fn infer_shapes<S: Integer, N: Default + TryFrom<usize>, R: Integer, D: Integer>(
    handle: SymbolHandle,
    (count, keys, starts, dims): (u32, *mut *const c_char, *const S, *const D),
    lists: [ShapesOut<N, R, D>; 3],
    (complete, is_partial): (*mut c_int, bool),
) -> c_int {
    // SAFETY: the caller's.
    let (names, given, lists, complete) = unsafe {
        let lists = lists.map(|(len, ranks, dims)| (ListOut::new(len, dims), Out::new(ranks)));
        (
            texts(keys, if keys.is_null() { 0 } else { count }),
            shape_list(count, starts, dims),
            lists,
            Out::new(complete),
        )
    };
    guard(|| {
        let topology = Topology::new(&symbol(handle)?)?;
        let given = by_value(&topology, &names?, given?)?;
        let shapes = topology.infer_shapes(|variable| given.get(&variable.value).cloned(), Mode::current().numpy)?;
        for ((out_dims, out_ranks), values) in lists.into_iter().zip(reported_values(&topology)) {
            let (ranks, dims): (Vec<R>, Vec<Vec<D>>) =
                values.iter().map(|&value| dims_of::<R, D>(shapes[value].as_ref())).collect::<Result<_>>()?;
            out_ranks.set(keep(ranks))?;
            out_dims.set(dims.into_iter().map(|dims| keep(dims).cast_const()))?;
        }
        complete.set((is_partial || shapes.iter().all(|shape| shape.as_ref().is_some_and(Shape::is_known))).into())
    })
}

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
        (in_shape_size, in_shape_ndim, in_shape_data),
        (out_shape_size, out_shape_ndim, out_shape_data),
        (aux_shape_size, aux_shape_ndim, aux_shape_data),
    ];
    // SAFETY: the header's contract.
    unsafe { infer_shapes(sym, (num_args, keys, arg_ind_ptr, arg_shape_data), lists, (complete, false)) }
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
        (in_shape_size, in_shape_ndim, in_shape_data),
        (out_shape_size, out_shape_ndim, out_shape_data),
        (aux_shape_size, aux_shape_ndim, aux_shape_data),
    ];
    // SAFETY: the header's contract.
    unsafe { infer_shapes(sym, (num_args, keys, arg_ind_ptr, arg_shape_data), lists, (complete, false)) }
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
        (in_shape_size, in_shape_ndim, in_shape_data),
        (out_shape_size, out_shape_ndim, out_shape_data),
        (aux_shape_size, aux_shape_ndim, aux_shape_data),
    ];
    // SAFETY: the header's contract.
    unsafe { infer_shapes(sym, (num_args, keys, arg_ind_ptr, arg_shape_data), lists, (complete, false)) }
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
        (in_shape_size, in_shape_ndim, in_shape_data),
        (out_shape_size, out_shape_ndim, out_shape_data),
        (aux_shape_size, aux_shape_ndim, aux_shape_data),
    ];
    // SAFETY: the header's contract.
    unsafe { infer_shapes(sym, (num_args, keys, arg_ind_ptr, arg_shape_data), lists, (complete, true)) }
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
        (in_shape_size, in_shape_ndim, in_shape_data),
        (out_shape_size, out_shape_ndim, out_shape_data),
        (aux_shape_size, aux_shape_ndim, aux_shape_data),
    ];
    // SAFETY: the header's contract.
    unsafe { infer_shapes(sym, (num_args, keys, arg_ind_ptr, arg_shape_data), lists, (complete, true)) }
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
        (in_shape_size, in_shape_ndim, in_shape_data),
        (out_shape_size, out_shape_ndim, out_shape_data),
        (aux_shape_size, aux_shape_ndim, aux_shape_data),
    ];
    // SAFETY: the header's contract.
    unsafe { infer_shapes(sym, (num_args, keys, arg_ind_ptr, arg_shape_data), lists, (complete, true)) }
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
    let lists = [(in_type_size, in_type_data), (out_type_size, out_type_data), (aux_type_size, aux_type_data)];
    // SAFETY: the header's contract.
    let (names, codes, lists, complete) = unsafe {
        let lists = lists.map(|(len, codes)| ListOut::new(len, codes.cast::<*mut c_int>()));
        (
            texts(keys, if keys.is_null() { 0 } else { num_args }),
            items(arg_type_data, num_args),
            lists,
            Out::new(complete),
        )
    };
    guard(|| {
        let topology = Topology::new(&symbol(sym)?)?;
        let given = codes?.iter().map(|&code| (code != -1).then(|| DType::from_code(code)).transpose());
        let given = by_value(&topology, &names?, given.collect::<Result<_>>()?)?;
        let dtypes = topology.infer_dtypes(|variable| given.get(&variable.value).copied())?;
        for (out, values) in lists.into_iter().zip(reported_values(&topology)) {
            out.set(values.iter().map(|&value| dtypes[value].map_or(-1, DType::code)))?;
        }
        complete.set(dtypes.iter().all(Option::is_some).into())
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
    // SAFETY: the header's contract.
    unsafe {
        let status = MXSymbolInferType(
            sym,
            num_args,
            keys,
            arg_type_data,
            in_type_size,
            in_type_data,
            out_type_size,
            out_type_data,
            aux_type_size,
            aux_type_data,
            complete,
        );
        Out::new(complete).offer((status == 0).into());
        status
    }
}
