//! What every exported function is made of: checked arguments and handles, the guard, and the return store.

mod arguments;
mod guard;
mod handles;
mod out;
mod returns;
mod shapes;

pub use arguments::{Opaque, attrs, items, items_mut, optional_text, path, text, texts};
pub use guard::{guard, last_error, report_failed_allocations, set_last_error};
pub use handles::{Handle, SymbolCell, free, lookup, lookup_all, lookup_optional, register, register_symbol, symbol};
pub use out::{ListOut, Out};
pub use returns::{c_string, keep, keep_text, keep_texts};
pub use shapes::{Integer, dims_of, shape_from, shape_list, shape_of};

/// Everything that a file of exported functions usually needs.
pub mod prelude {
    pub use std::ffi::{c_char, c_int, c_uint, c_void};

    pub use mxide_runtime::{Mode, NDArray, available};
    pub use mxide_tensor::{DType, Device, Result, bail, ensure, error};

    pub use super::*;
    pub use crate::mx::types::*;
}
