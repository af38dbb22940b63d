//! Fusions: a pattern of nodes, and what replaces it. Families of operators declare them, and one matcher applies them.

mod chain;
mod matcher;
mod pattern;

pub use chain::Link;
pub use matcher::apply;
use mxide_kernels::Precision;
use mxide_tensor::{Device, Result};
pub use pattern::{Found, Pattern, any, expression, expression_where, op, op_where};

use crate::{Graph, Value};

/// When a fusion is tried, in the order in which a graph goes through these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// On the operators that the user wrote.
    Written,
    /// Composites are expanded. For inference, operators have given way to their twins.
    Expanded,
    /// Images are NHWC. For inference, chains of expressions are joined.
    Arranged,
    /// Nothing more joins the nodes that the last stage made, so they can take their final forms.
    Lowered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Inference,
    /// What is made must have a gradient.
    Training,
}

/// What a graph is being prepared for.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub purpose: Purpose,
    pub device: Device,
    /// The lowest precision that the user's choice may take it to.
    pub precision_limit: Precision,
}

impl Target {
    pub fn new(purpose: Purpose, device: Device) -> Self {
        Self { purpose, device, precision_limit: Precision::LOWEST }
    }

    pub fn is_inference(self) -> bool {
        self.purpose == Purpose::Inference
    }

    pub fn is_cpu_inference(self) -> bool {
        self.is_inference() && !self.device.is_gpu()
    }

    pub fn is_cpu_training(self) -> bool {
        !self.is_inference() && !self.device.is_gpu()
    }

    pub fn is_gpu_inference(self) -> bool {
        self.is_inference() && self.device.is_gpu()
    }
}

/// Adds the nodes that give what the pattern's last node gave, or declines with `None`.
pub type Replace = fn(&mut Graph, &Found) -> Result<Option<Value>>;

pub struct Fusion {
    pub stage: Stage,
    pub serves: fn(Target) -> bool,
    pub pattern: Pattern,
    pub replace: Replace,
}
