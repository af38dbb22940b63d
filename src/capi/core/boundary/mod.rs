//! What every exported function is made of: checked arguments and handles, the guard, and the return store.

mod arguments;
mod callback;
mod copies;
mod guard;
mod handles;
mod out;
mod returns;
mod shapes;

pub use arguments::{
    Opaque, attrs, bytes, bytes_mut, item, items, optional_items, optional_text, optional_texts, os_text, path, text,
    texts,
};
pub use callback::call_back;
pub use guard::{last_error, run_call, set_last_error};
pub use handles::{
    Handle, SymbolCell, array, arrays, free, lookup, lookup_all, lookup_optional, register, register_array,
    register_symbol, symbol, take,
};
pub use out::{HandleOut, ItemsOut, ListOut, Out, TextOut};
pub use returns::{Forever, Site, c_string};
pub use shapes::{
    Integer, Named, dims_of, named_dtypes, named_formats, named_shapes, shape_from, shape_list, shape_of,
};

/// Everything that a file of exported functions, or of what they do, usually needs.
pub mod prelude {
    pub use std::ffi::{c_char, c_int, c_uint, c_void};

    pub use mxide_graph::{Attrs, InputKind, Symbol};
    pub use mxide_runtime::{Array, Executor, Mode, NDArray, available};
    pub use mxide_tensor::{DType, Device, Result, bail, ensure, error};

    pub use super::*;
    pub use crate::types::*;
}
