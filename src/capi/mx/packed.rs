//! The parts that front ends ask about when they start, and that this library has nothing in.

use crate::boundary::prelude::*;

/// Lists the packed functions, of which there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncListGlobalNames(out_size: *mut c_int, out_array: *mut *mut *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let out = unsafe { ListOut::new(out_size, out_array) };
    guard(|| out.set([]))
}
