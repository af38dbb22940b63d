//! Sparse arrays at run time.

mod dispatch;
mod formats;
mod store;

pub(crate) use dispatch::dispatch;
pub(crate) use formats::{gradient_formats, value_formats};
