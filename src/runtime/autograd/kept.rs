//! What a record keeps of its arrays: the elements if the gradient reads them, and otherwise just the spec.

use mxide_graph::passes::Call;
use mxide_tensor::{Result, Spec, lock};

use super::{Operation, Record, history, live_origin};
use crate::imperative::copy_of;
use crate::{Array, Mode, NDArray};

/// Smaller arrays are always kept. Finding out would cost more than they do.
const LEAST_DROPPED_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub enum Kept {
    Whole(Array),
    Spec(Box<Spec>),
}

impl Kept {
    pub fn spec(&self) -> &Spec {
        match self {
            Self::Whole(array) => array.spec(),
            Self::Spec(spec) => spec,
        }
    }

    pub fn array(&self) -> Option<&Array> {
        if let Self::Whole(array) = self { Some(array) } else { None }
    }

    fn is_large(&self) -> bool {
        self.spec().bytes() >= LEAST_DROPPED_BYTES
    }
}

impl Operation {
    pub(super) fn drop_unread_arrays(&mut self) {
        let mut arrays = self.inputs.iter().map(|input| &input.0).chain(&self.outputs);
        // The gradient of an internal operator may look past its inputs, to theirs.
        if self.op.source().is_none() || !arrays.any(Kept::is_large) {
            return;
        }
        // `autograd.grad` may ask for the gradient of a variable without a request, and of what follows from one.
        let is_constant = |record: &Record| matches!(record, Record::Constant { .. });
        let reads = self.op.read_by_gradient(Call {
            inputs: self.inputs.iter().map(|input| input.0.spec().clone()).collect(),
            outputs: self.outputs.iter().map(|output| output.spec().clone()).collect(),
            may_be_wanted: self.inputs.iter().map(|input| !is_constant(&input.1.record)).collect(),
            numpy: Mode::current().numpy,
        });
        // A recorded backward pass leads each gradient back to its variable.
        let is_variable = |record: &Record| matches!(record, Record::Variable { .. });
        let inputs = self.inputs.iter_mut().map(|(kept, origin)| (!is_variable(&origin.record)).then_some(kept));
        for (kept, &is_read) in inputs.chain(self.outputs.iter_mut().map(Some)).zip(&*reads) {
            if let Some(kept) = kept.filter(|_| !is_read) {
                *kept = Kept::Spec(kept.spec().clone().into());
            }
        }
    }
}

/// Has the records behind some arrays keep copies of those of their arrays that are about to be overwritten.
pub fn preserve(heads: &[NDArray], is_threatened: impl Fn(&Array) -> bool) -> Result<()> {
    let origins: Vec<_> = heads.iter().filter_map(live_origin).collect();
    let mode = Mode { is_recording: false, ..Mode::current() };
    for (record, _) in history(origins.iter()) {
        let (Record::Operation { operation: kept, .. }, Some(mut operation)) = (&*record, record.operation()) else {
            continue;
        };
        for kept in operation.inputs.iter_mut().map(|input| &mut input.0).chain(&mut operation.outputs) {
            if let Some(array) = kept.array().filter(|array| is_threatened(array)) {
                *kept = Kept::Whole(copy_of(&array.clone().into(), mode)?.array()?);
            }
        }
        let _old = lock(kept).replace(operation);
    }
    Ok(())
}
