//! The handles, callbacks, structs and enums of the header.

use std::ffi::{c_char, c_int, c_uint, c_void};

pub type mx_uint = u32;
pub type mx_float = f32;
/// A dimension.
pub type dim_t = i64;

pub type NDArrayHandle = *mut c_void;
pub type FunctionHandle = *const c_void;
/// An operator.
pub type AtomicSymbolCreator = *mut c_void;
pub type CachedOpHandle = *mut c_void;
pub type SymbolHandle = *mut c_void;
pub type AtomicSymbolHandle = *mut c_void;
pub type ExecutorHandle = *mut c_void;
pub type DataIterCreator = *mut c_void;
pub type DataIterHandle = *mut c_void;
pub type KVStoreHandle = *mut c_void;
pub type RecordIOHandle = *mut c_void;
pub type RtcHandle = *mut c_void;
pub type CudaModuleHandle = *mut c_void;
pub type CudaKernelHandle = *mut c_void;
pub type ProfileHandle = *mut c_void;
pub type DLManagedTensorHandle = *mut c_void;
pub type ContextHandle = *const c_void;
pub type EngineFnPropertyHandle = *const c_void;
pub type EngineVarHandle = *mut c_void;

/// Takes a run context, a completion callback and the caller's parameter.
pub type EngineAsyncFunc = Option<unsafe extern "C-unwind" fn(*mut c_void, *mut c_void, *mut c_void)>;
/// Takes a run context and the caller's parameter.
pub type EngineSyncFunc = Option<unsafe extern "C-unwind" fn(*mut c_void, *mut c_void)>;
pub type EngineFuncParamDeleter = Option<unsafe extern "C-unwind" fn(*mut c_void)>;
/// Takes a value's name, an array that the callback must free, and the caller's context.
pub type ExecutorMonitorCallback = Option<unsafe extern "C-unwind" fn(*const c_char, NDArrayHandle, *mut c_void)>;
/// Takes a value's name, its operator's name, and an array that the callback must free.
pub type CachedOpMonitorCallback = Option<unsafe extern "C-unwind" fn(*const c_char, *const c_char, NDArrayHandle)>;

pub type MXKVStoreUpdater = Option<unsafe extern "C-unwind" fn(c_int, NDArrayHandle, NDArrayHandle, *mut c_void)>;
pub type MXKVStoreServerController =
    Option<unsafe extern "C-unwind" fn(head: c_int, body: *const c_char, controller_handle: *mut c_void)>;
pub type MXKVStoreStrUpdater =
    Option<unsafe extern "C-unwind" fn(*const c_char, NDArrayHandle, NDArrayHandle, *mut c_void)>;

/// The callbacks of a `_Native` operator, and the context of each.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NativeOpInfo {
    pub forward: Option<
        unsafe extern "C-unwind" fn(c_int, *mut *mut f32, *mut c_int, *mut *mut c_uint, *mut c_int, *mut c_void),
    >,
    pub backward: Option<
        unsafe extern "C-unwind" fn(c_int, *mut *mut f32, *mut c_int, *mut *mut c_uint, *mut c_int, *mut c_void),
    >,
    pub infer_shape: Option<unsafe extern "C-unwind" fn(c_int, *mut c_int, *mut *mut c_uint, *mut c_void)>,
    pub list_outputs: Option<unsafe extern "C-unwind" fn(*mut *mut *mut c_char, *mut c_void)>,
    pub list_arguments: Option<unsafe extern "C-unwind" fn(*mut *mut *mut c_char, *mut c_void)>,
    pub p_forward: *mut c_void,
    pub p_backward: *mut c_void,
    pub p_infer_shape: *mut c_void,
    pub p_list_outputs: *mut c_void,
    pub p_list_arguments: *mut c_void,
}

/// The callbacks of an `_NDArray` operator, and the context of each.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NDArrayOpInfo {
    pub forward: Option<unsafe extern "C-unwind" fn(c_int, *mut *mut c_void, *mut c_int, *mut c_void) -> bool>,
    pub backward: Option<unsafe extern "C-unwind" fn(c_int, *mut *mut c_void, *mut c_int, *mut c_void) -> bool>,
    pub infer_shape: Option<unsafe extern "C-unwind" fn(c_int, *mut c_int, *mut *mut c_uint, *mut c_void) -> bool>,
    pub list_outputs: Option<unsafe extern "C-unwind" fn(*mut *mut *mut c_char, *mut c_void) -> bool>,
    pub list_arguments: Option<unsafe extern "C-unwind" fn(*mut *mut *mut c_char, *mut c_void) -> bool>,
    #[allow(clippy::type_complexity)]
    pub declare_backward_dependency: Option<
        unsafe extern "C-unwind" fn(
            *const c_int,
            *const c_int,
            *const c_int,
            *mut c_int,
            *mut *mut c_int,
            *mut c_void,
        ) -> bool,
    >,
    pub p_forward: *mut c_void,
    pub p_backward: *mut c_void,
    pub p_infer_shape: *mut c_void,
    pub p_list_outputs: *mut c_void,
    pub p_list_arguments: *mut c_void,
    pub p_declare_backward_dependency: *mut c_void,
}

pub type MXGenericCallback = Option<unsafe extern "C-unwind" fn() -> c_int>;

/// Callbacks and their contexts, in the order of one of the enums below.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct MXCallbackList {
    pub num_callbacks: c_int,
    pub callbacks: *mut MXGenericCallback,
    pub contexts: *mut *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct LibFeature {
    pub name: *const c_char,
    pub enabled: bool,
}

#[repr(C)]
pub enum CustomOpCallbacks {
    kCustomOpDelete,
    kCustomOpForward,
    kCustomOpBackward,
}

#[repr(C)]
pub enum CustomOpPropCallbacks {
    kCustomOpPropDelete,
    kCustomOpPropListArguments,
    kCustomOpPropListOutputs,
    kCustomOpPropListAuxiliaryStates,
    kCustomOpPropInferShape,
    kCustomOpPropDeclareBackwardDependency,
    kCustomOpPropCreateOperator,
    kCustomOpPropInferType,
    kCustomOpPropInferStorageType,
    kCustomOpPropBackwardInferStorageType,
}

#[repr(C)]
pub enum CustomFunctionCallbacks {
    kCustomFunctionBackward,
    kCustomFunctionDelete,
}

pub type CustomOpFBFunc = Option<
    unsafe extern "C-unwind" fn(
        size: c_int,
        ptrs: *mut *mut c_void,
        tags: *mut c_int,
        reqs: *const c_int,
        is_train: c_int,
        state: *mut c_void,
    ) -> c_int,
>;
pub type CustomOpDelFunc = Option<unsafe extern "C-unwind" fn(state: *mut c_void) -> c_int>;
pub type CustomOpListFunc =
    Option<unsafe extern "C-unwind" fn(names: *mut *mut *mut c_char, state: *mut c_void) -> c_int>;
pub type CustomOpInferShapeFunc = Option<
    unsafe extern "C-unwind" fn(count: c_int, ndims: *mut c_int, shapes: *mut *mut c_int, state: *mut c_void) -> c_int,
>;
pub type CustomOpInferStorageTypeFunc =
    Option<unsafe extern "C-unwind" fn(count: c_int, stypes: *mut c_int, state: *mut c_void) -> c_int>;
pub type CustomOpBackwardInferStorageTypeFunc = Option<
    unsafe extern "C-unwind" fn(count: c_int, stypes: *mut c_int, tags: *mut c_int, state: *mut c_void) -> c_int,
>;
pub type CustomOpInferTypeFunc =
    Option<unsafe extern "C-unwind" fn(count: c_int, types: *mut c_int, state: *mut c_void) -> c_int>;
pub type CustomOpBwdDepFunc = Option<
    unsafe extern "C-unwind" fn(
        out_grad: *const c_int,
        in_data: *const c_int,
        out_data: *const c_int,
        num_deps: *mut c_int,
        deps: *mut *mut c_int,
        state: *mut c_void,
    ) -> c_int,
>;
pub type CustomOpCreateFunc = Option<
    unsafe extern "C-unwind" fn(
        ctx: *const c_char,
        num_inputs: c_int,
        shapes: *mut *mut c_uint,
        ndims: *const c_int,
        dtypes: *const c_int,
        ret: *mut MXCallbackList,
        state: *mut c_void,
    ) -> c_int,
>;
pub type CustomOpPropCreator = Option<
    unsafe extern "C-unwind" fn(
        op_type: *const c_char,
        num_kwargs: c_int,
        keys: *mut *const c_char,
        values: *mut *const c_char,
        ret: *mut MXCallbackList,
    ) -> c_int,
>;
pub type CustomFunctionBwdFunc = Option<
    unsafe extern "C-unwind" fn(
        num_ograds: c_int,
        num_igrads: c_int,
        ptrs: *mut *mut c_void,
        reqs: *const c_int,
        is_train: c_int,
        state: *mut c_void,
    ) -> c_int,
>;
pub type CustomFunctionDelFunc = Option<unsafe extern "C-unwind" fn(state: *mut c_void) -> c_int>;
