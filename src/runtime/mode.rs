//! The switches that each thread sets for its own calls.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mxide_graph::Context;
use mxide_tensor::Device;

use crate::{NDArray, autograd};

#[derive(Clone, Copy, Debug)]
pub struct Mode {
    pub is_recording: bool,
    pub is_training: bool,
    /// Whether shapes follow NumPy, with scalars and empty dimensions.
    pub numpy: bool,
}

thread_local! {
    static MODE: Cell<Mode> = const { Cell::new(Mode { is_recording: false, is_training: false, numpy: false }) };
}

static NUMPY_EVERYWHERE: AtomicBool = AtomicBool::new(false);

impl Mode {
    pub fn current() -> Self {
        Self { numpy: NumpyShape::current() != NumpyShape::Off, ..MODE.get() }
    }

    /// Returns the previous setting.
    pub fn set_recording(is_recording: bool) -> bool {
        MODE.replace(Self { is_recording, ..MODE.get() }).is_recording
    }

    /// Returns the previous setting.
    pub fn set_training(is_training: bool) -> bool {
        MODE.replace(Self { is_training, ..MODE.get() }).is_training
    }

    /// Runs a callback with this mode as the thread's.
    pub fn apply<R>(self, callback: impl FnOnce() -> R) -> R {
        let outer = MODE.replace(self);
        let result = callback();
        MODE.set(outer);
        result
    }

    /// The mode of one call, which is recorded only if one of its inputs is in the computational graph.
    pub(crate) fn for_inputs(self, inputs: &[&NDArray]) -> Self {
        Self { is_recording: self.is_recording && autograd::is_any_in_graph(inputs), ..self }
    }

    pub fn context(self, device: Device) -> Context {
        Context {
            device,
            is_train: self.is_training,
            numpy: self.numpy,
            precision_limit: mxide_kernels::Precision::LOWEST,
            random: None,
        }
    }
}

/// Where NumPy's shape semantics apply. The numbers are those of the C API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumpyShape {
    Off = 0,
    ThisThread = 1,
    Everywhere = 2,
}

impl NumpyShape {
    pub fn current() -> Self {
        match (NUMPY_EVERYWHERE.load(Relaxed), MODE.get().numpy) {
            (true, _) => Self::Everywhere,
            (_, true) => Self::ThisThread,
            _ => Self::Off,
        }
    }

    /// Returns the previous setting.
    pub fn set(self) -> Self {
        let previous = Self::current();
        MODE.set(Mode { numpy: self != Self::Off, ..MODE.get() });
        if self != Self::ThisThread {
            NUMPY_EVERYWHERE.store(self == Self::Everywhere, Relaxed);
        }
        previous
    }
}
