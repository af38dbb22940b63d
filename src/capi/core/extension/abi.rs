//! The functions that a library exports. Those that return a status return 0 for failure.

use std::ffi::{c_char, c_int, c_uint, c_void};

use mxide_tensor::{Result, error};

pub const VERSION: c_int = 11;

/// The address of one of the library's C++ functions or objects; 0 for none.
pub type Address = usize;
pub type Text = *const c_char;
pub type Texts = *const Text;
type NewTexts = *mut *mut *mut c_char;
type Pointers = *const *mut c_void;

pub type Allocate = unsafe extern "C" fn(*mut c_void, c_int) -> *mut c_void;
pub type AllocateSparse =
    unsafe extern "C" fn(*mut c_void, c_int, c_int, c_int, *mut *mut c_void, *mut *mut i64, *mut *mut i64);
pub type AllocateArray =
    unsafe extern "C" fn(*mut c_void, *const i64, c_int, Text, c_int, c_int, Text, c_int, *mut *mut c_void);

/// After the leading arguments: the inputs, the outputs, the allocators, the sparse parts and the random states.
macro_rules! computation {
    ($($leading:ty),+) => {
        unsafe extern "C" fn(
            $($leading,)+
            *const *const i64, *const c_int, Pointers, *const c_int, *const usize, Texts, *const c_int, c_int,
            *const *const i64, *const c_int, Pointers, *const c_int, *const usize, Texts, *const c_int, c_int,
            Allocate, *mut c_void, Allocate, *mut c_void, *mut c_void, AllocateSparse, *mut c_void,
            *const c_int, *const c_int, Pointers, Pointers, Pointers, Pointers,
            *const i64, *const i64, *const i64, *const i64,
            *mut c_void, *mut c_void,
        ) -> c_int
    };
}

/// Between the other arguments: the symbol's arguments, then its auxiliary states.
macro_rules! with_parameters {
    ([$($leading:ty),+], [$($trailing:ty),*]) => {
        unsafe extern "C" fn(
            $($leading,)+
            Texts, c_int, Pointers, *const *const i64, *const c_int, *const c_int, *const usize, Texts, *const c_int,
            Texts, c_int, Pointers, *const *const i64, *const c_int, *const c_int, *const usize, Texts, *const c_int,
            $($trailing),*
        ) -> c_int
    };
}

/// A callback, and the keys, values and count of a node's attributes, come before these.
macro_rules! with_attrs {
    ($($argument:ty),+) => { unsafe extern "C" fn(Address, Texts, Texts, c_int, $($argument),+) -> c_int };
}

/// Completes the type codes or the storage codes of the inputs and the outputs.
pub type InferCodes = with_attrs!(*mut c_int, c_int, *mut c_int, c_int);
pub type Offer = unsafe extern "C" fn(Address, c_int, c_int, *mut c_int);

pub fn find<T: Copy>(library: &mxide_sys::library::Library, name: &str) -> Result<T> {
    // SAFETY: the library's contract gives each name its type.
    let symbol = unsafe { library.get::<T>(name.as_bytes()) };
    symbol.map(|symbol| *symbol).map_err(|_| error!("it does not export {name}, so it was not built with lib_api.h"))
}

macro_rules! exports {
    ($($field:ident = $name:literal: $type:ty;)+) => {
        pub struct Exports {
            $(pub $field: $type),+
        }

        impl Exports {
            pub fn of(library: &mxide_sys::library::Library) -> Result<Self> {
                Ok(Self { $($field: find(library, $name)?),+ })
            }
        }
    };
}

exports! {
    initialize = "initialize": unsafe extern "C" fn(c_int) -> c_int;
    message_count = "_msgSize": unsafe extern "C" fn() -> c_int;
    message = "_msgGet": unsafe extern "C" fn(c_int, *mut Text);
    free = "_opCallFree": unsafe extern "C" fn(*mut c_void);

    operator_count = "_opRegSize": unsafe extern "C" fn() -> c_int;
    operator = "_opRegGet": unsafe extern "C" fn(
        c_int, *mut Text, *mut c_int,
        *mut Texts, *mut *const Address, *mut c_int,
        *mut Texts, *mut *const Address, *mut c_int,
        *mut Texts, *mut *const Address, *mut c_int,
        *mut Address, *mut Address, *mut Address, *mut Address, *mut Address,
    );
    parse = "_opCallParseAttrs": with_attrs!(*mut c_int, *mut c_int);
    infer_shapes = "_opCallInferShape": with_attrs!(
        *const *const c_uint, *const c_int, c_int,
        *mut *mut *mut c_uint, *mut *mut c_int, *mut *mut *mut c_uint, *mut *mut c_int, c_int
    );
    infer_dtypes = "_opCallInferType": InferCodes;
    infer_storage = "_opCallInferSType": InferCodes;
    mutated_inputs = "_opCallMutateInputs": with_attrs!(*mut *mut c_int, *mut c_int);
    create_state = "_opCallCreateOpState":
        with_attrs!(Text, c_int, *const *const c_uint, *const c_int, c_int, *const c_int, *mut Address);
    destroy_state = "_opCallDestroyOpState": unsafe extern "C" fn(Address);
    compute = "_opCallFCompute": computation!(Address, Texts, Texts, c_int);
    compute_with_state = "_opCallFStatefulCompute": computation!(c_int, Address);

    partitioner_count = "_partRegSize": unsafe extern "C" fn() -> c_int;
    strategy_count = "_partRegGetCount": unsafe extern "C" fn(c_int, *mut Text) -> c_int;
    strategy = "_partRegGet":
        unsafe extern "C" fn(c_int, c_int, *mut Text, *mut Address, *mut Address, *mut Address, *mut Text);
    label_nodes = "_partCallSupportedOps":
        unsafe extern "C" fn(Address, Text, c_int, *mut c_int, Texts, Texts, c_int) -> c_int;
    create_selector = "_partCallCreateSelector":
        unsafe extern "C" fn(Address, Text, *mut Address, Texts, Texts, c_int) -> c_int;
    select = "_partCallSelect": unsafe extern "C" fn(Address, c_int, *mut c_int);
    select_input = "_partCallSelectInput": Offer;
    select_output = "_partCallSelectOutput": Offer;
    filter = "_partCallFilter": unsafe extern "C" fn(Address, *const c_int, c_int, *mut *mut c_int, *mut c_int);
    review = "_partCallReviewSubgraph": with_parameters!(
        [Address, Text, c_int, *mut c_int, Texts, Texts, c_int, NewTexts, NewTexts, *mut c_int],
        []
    );

    pass_count = "_passRegSize": unsafe extern "C" fn() -> c_int;
    pass = "_passRegGet": unsafe extern "C" fn(c_int, *mut Address, *mut Text);
    run_pass = "_passCallGraphPass":
        with_parameters!([Address, Text, *mut *mut c_char, Texts, Texts, c_int, Text], [AllocateArray, *mut c_void]);
}
