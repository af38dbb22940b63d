//! Executors that were bound to share memory, as a module's buckets are.

use std::sync::{Arc, Mutex, Weak};

use mxide_tensor::{Result, lock};

use super::Recording;
use crate::snapshot::Snapshot;
use crate::{Array, autograd};

/// Smaller outputs stay each executor's own.
const LEAST_SHARED_BYTES: usize = 1 << 20;
/// The relatives whose training passes can wait for their backward passes at once.
const MOST_WAITING: usize = 3;

/// What the last forward pass left for a backward pass.
#[derive(Clone, Default)]
pub enum Trace {
    #[default]
    Nothing,
    Recorded(Arc<Recording>),
    /// What an inference plan read. That plan keeps nothing, so a backward pass first computes again what it needs.
    Inputs(Snapshot),
    /// It gave way to a relative's forward pass.
    Displaced,
}

struct Member {
    trace: Weak<Mutex<Trace>>,
    /// Whether its last pass was for training, and has not been differentiated.
    awaits_backward: bool,
}

/// A trace that awaits no backward pass gives its memory to the next forward pass of any relative.
#[derive(Default)]
pub struct Family {
    /// Those that have a trace, the latest last.
    members: Mutex<Vec<Member>>,
}

pub fn is_shared(output: &Array) -> bool {
    !output.format().is_sparse() && output.spec().bytes() >= LEAST_SHARED_BYTES
}

impl Family {
    pub fn note(&self, trace: &Arc<Mutex<Trace>>, awaits_backward: bool) {
        let mut members = lock(&self.members);
        members.retain(|member| member.trace.as_ptr() != Arc::as_ptr(trace));
        members.push(Member { trace: Arc::downgrade(trace), awaits_backward });
    }

    /// Before a forward pass that writes these outputs.
    pub fn make_room_for(&self, own: &Arc<Mutex<Trace>>, outputs: impl Iterator<Item = Array> + Clone) -> Result<()> {
        let mut others = std::mem::take(&mut *lock(&self.members));
        others.retain(|member| member.trace.as_ptr() != Arc::as_ptr(own));
        let mut waiting = Vec::new();
        for member in others.into_iter().rev() {
            let Some(trace) = member.trace.upgrade() else { continue };
            if member.awaits_backward && waiting.len() < MOST_WAITING {
                waiting.push(trace);
            } else {
                let _old = std::mem::replace(&mut *lock(&trace), Trace::Displaced);
            }
        }
        for trace in waiting.iter().rev() {
            self.note(trace, true);
            let Trace::Recorded(recording) = lock(trace).clone() else { continue };
            let is_threatened =
                |array: &Array| is_shared(array) && outputs.clone().any(|output| output.shares_storage(array));
            autograd::preserve(&recording.outputs, is_threatened)?;
        }
        Ok(())
    }
}
