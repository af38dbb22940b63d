//! Symbols that are called like operators.

use std::sync::Arc;

use mxide_graph::params::{Dims, Params};
pub use mxide_runtime::CachedOp;
use mxide_runtime::Monitor;

use crate::boundary::prelude::*;
use crate::imperative::OutputsOut;

mxide_graph::params! {
    /// Whatever they say, each call has a plan with static memory, and is safe from any thread.
    struct Flags {
        /// Plan memory ahead.
        static_alloc: bool = false,
        /// Expect shapes not to change, and keep the instances of custom operators from call to call.
        static_shape: bool = false,
        /// The most operators that the symbol of a recorded computation shows one by one.
        inline_limit: u32 = 2,
        /// Operators to schedule together in a forward pass.
        #[ignored = "a plan is scheduled as one operation"]
        forward_bulk_size: u32 = 15,
        /// Operators to schedule together in a backward pass.
        #[ignored = "a plan is scheduled as one operation"]
        backward_bulk_size: u32 = 15,
        /// Which inputs are data.
        #[ignored = "a plan treats all inputs alike"]
        data_indices: Dims = Dims::default(),
        /// Which inputs are parameters.
        #[ignored = "a plan treats all inputs alike"]
        param_indices: Dims = Dims::default(),
        /// Whether shapes depend on values.
        #[ignored = "the operators say so themselves"]
        is_dynamic: bool = false,
    }
}

pub fn create(handle: SymbolHandle, flags: &Attrs) -> Result<CachedOpHandle> {
    let flags = Flags::parse(flags).map_err(|error| error.within("CachedOp"))?;
    let inline_limit = if flags.static_alloc { 0 } else { flags.inline_limit as usize };
    let mut op = CachedOp::new(&symbol(handle)?, inline_limit)?;
    if flags.static_shape {
        op.keep_states()?;
    }
    Ok(register(op))
}

pub fn invoke(handle: CachedOpHandle, inputs: &[NDArrayHandle], out: OutputsOut) -> Result<()> {
    out.fill(inputs, |inputs, given| lookup::<CachedOp>(handle)?.invoke(Mode::current(), inputs, given))
}

/// # Safety
/// The callback stays callable while it is set.
pub unsafe fn monitor(callback: CachedOpMonitorCallback, sees_inputs: bool) -> Option<Monitor> {
    let callback = callback?;
    // SAFETY: the caller's.
    let show = move |name: &str, op: &str, array| unsafe {
        call_back(|| callback(c_string(name).as_ptr(), c_string(op).as_ptr(), register::<NDArray>(array)))
    };
    Some(Monitor { callback: Arc::new(show), sees_inputs, sees_variables: false })
}
