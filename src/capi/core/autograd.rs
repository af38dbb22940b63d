//! Recording imperative calls, and their gradients.

pub use mxide_runtime::autograd::{gradient_of, is_gradient_fresh, set_gradient_fresh, symbol_of};
use mxide_runtime::{Request, autograd};

use crate::arrays::storage_type;
use crate::boundary::prelude::*;

pub fn mark_variables(variables: &[NDArrayHandle], requests: &[u32], gradients: &[NDArrayHandle]) -> Result<()> {
    let variables = lookup_all::<NDArray>(variables)?;
    let gradients = lookup_all::<NDArray>(gradients)?;
    let requests: Vec<_> = requests.iter().map(|&code| Request::from_code(code)).collect::<Result<_>>()?;
    for ((variable, gradient), request) in variables.iter().zip(gradients).zip(requests) {
        autograd::attach_gradient(variable, gradient.detach(), request);
    }
    Ok(())
}

pub struct Backward<'a> {
    pub heads: &'a [NDArrayHandle],
    /// One that is null or missing means ones.
    pub head_gradients: &'a [NDArrayHandle],
    /// If there are any, their gradients are returned, and none is stored.
    pub variables: &'a [NDArrayHandle],
    pub retains_graph: bool,
    pub creates_graph: bool,
    pub is_training: bool,
}

impl<'a> Backward<'a> {
    /// The usual pass, which stores the gradients.
    pub fn of(heads: &'a [NDArrayHandle]) -> Self {
        Self {
            heads,
            head_gradients: &[],
            variables: &[],
            retains_graph: false,
            creates_graph: false,
            is_training: true,
        }
    }

    pub fn run(self) -> Result<Vec<NDArray>> {
        let heads = lookup_all::<NDArray>(self.heads)?;
        let head_gradients: Vec<_> =
            self.head_gradients.iter().map(|&handle| lookup_optional::<NDArray>(handle)).collect::<Result<_>>()?;
        let gradient_of = |index: usize| head_gradients.get(index).and_then(Option::as_deref);
        let heads: Vec<_> = heads.iter().enumerate().map(|(index, head)| (&**head, gradient_of(index))).collect();
        let variables = lookup_all::<NDArray>(self.variables)?;
        let variables: Vec<_> = variables.iter().map(|variable| &**variable).collect();
        let mode = Mode { is_recording: self.creates_graph, is_training: self.is_training, ..Mode::current() };
        autograd::backward(&heads, &variables, mode, self.retains_graph)
    }

    /// Runs the pass, and hands out the variables' gradients.
    pub fn run_into(self, handles: ItemsOut<NDArrayHandle>, storage_types: ItemsOut<c_int>) -> Result<()> {
        let gradients = self.run()?;
        if gradients.is_empty() {
            return Ok(());
        }
        storage_types.offer(gradients.iter().map(storage_type));
        handles.set(&gradients.into_iter().map(register).collect::<Vec<_>>())
    }
}
