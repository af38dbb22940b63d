//! A gradient that the front end supplies for arrays that it has already computed.

use std::sync::Arc;

use mxide_graph::OpDef;
use mxide_runtime::autograd;

use super::callbacks::{Callbacks, WRITE, handles};
use super::{Differentiable, Recorded, Tag, Tagged};
use crate::boundary::prelude::*;
use crate::types::CustomFunctionCallbacks::*;

pub fn def() -> OpDef {
    let refuse = |_: &_| bail!("it cannot be called, since it only stands for a call of MXCustomFunctionRecord");
    OpDef::from_attrs("_CustomFunction", "A gradient that the front end supplies.", &[], Vec::new, refuse)
}

struct Function(Callbacks);

/// # Safety
/// As for [`Callbacks::new`].
pub unsafe fn record_function(
    inputs: &[NDArrayHandle],
    outputs: &[NDArrayHandle],
    list: &MXCallbackList,
) -> Result<()> {
    let (inputs, outputs) = (lookup_all::<NDArray>(inputs)?, lookup_all::<NDArray>(outputs)?);
    let [inputs, outputs] = [&inputs, &outputs].map(|arrays| arrays.iter().map(|array| &**array).collect::<Vec<_>>());
    // SAFETY: the caller's.
    let function = Function(unsafe { Callbacks::new(list, kCustomFunctionDelete as usize) }?);
    ensure!(Mode::current().is_recording, "a function needs recording to be on");
    if outputs.is_empty() {
        return Ok(());
    }
    autograd::check_assignable(&[], &outputs)?;
    Recorded { instance: Arc::new(function), arguments: inputs.len() }.record(&inputs, &outputs)
}

impl Differentiable for Function {
    fn backward(&self, arrays: &Tagged, is_train: bool) -> Result<()> {
        let gradients: Vec<_> =
            arrays.iter().filter(|(tag, _)| matches!(tag, Tag::OutputGradient | Tag::InputGradient)).cloned().collect();
        let heads = gradients.iter().filter(|(tag, _)| *tag == Tag::OutputGradient).count();
        let (mut handles, requests) = (handles(&gradients).0, vec![WRITE; gradients.len() - heads]);
        // SAFETY: the header's type for this callback.
        unsafe {
            self.0.call(kCustomFunctionBackward as usize, "backward", |run: CustomFunctionBwdFunc, state| {
                Some(run?(
                    heads as c_int,
                    requests.len() as c_int,
                    handles.as_mut_ptr(),
                    requests.as_ptr(),
                    is_train.into(),
                    state,
                ))
            })
        }
    }
}
