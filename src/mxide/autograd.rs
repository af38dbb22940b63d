//! Recording calls, so that they can be differentiated.

use mxide_runtime::Mode;

/// Records the calls that `compute` makes on this thread, in training mode.
pub fn record<R>(compute: impl FnOnce() -> R) -> R {
    Mode { is_recording: true, is_training: true, ..Mode::current() }.apply(compute)
}

/// Inside [`record`], makes calls that are not recorded, in the mode of inference.
pub fn pause<R>(compute: impl FnOnce() -> R) -> R {
    Mode { is_recording: false, is_training: false, ..Mode::current() }.apply(compute)
}
