//! When work runs ([`push`], [`run_now`]) and on how many threads ([`parallel`]).
//!
//! No thread starts before the first piece of work that needs one.

mod current_pool;
mod failures;
mod float_mode;
mod fork;
mod habit;
pub mod parallel;
mod pool;
mod queue;
mod scheduler;
mod sync;
mod threads;

pub use fork::{between_forks, hold_across_fork};
pub use queue::Access;
pub use scheduler::{Completion, Size, Var, note_allocation, outside_operations, push, push_async, run_now, wait_all};
pub use threads::{set_thread_count, thread_count};
