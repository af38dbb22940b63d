//! What an `NDArrayHandle` stands for.

use std::sync::Mutex;

use mxide_graph::{Op, Registry, Vocabulary};
use mxide_tensor::{Format, Result, Shape, Spec, ensure, error, lock};

use crate::autograd::{self, Origin};
use crate::{Array, Mode};

#[derive(Clone, Default)]
pub(crate) struct State {
    pub array: Option<Array>,
    pub origin: Option<Origin>,
}

/// An [`Array`] and its place in the recorded computation. The default has no array until it is used as an output.
#[derive(Default)]
pub struct NDArray(Mutex<State>);

impl Clone for NDArray {
    /// Another name for the same elements.
    fn clone(&self) -> Self {
        Self(self.state().into())
    }
}

impl From<Array> for NDArray {
    fn from(array: Array) -> Self {
        Self(State { array: Some(array), origin: None }.into())
    }
}

impl NDArray {
    pub(crate) fn state(&self) -> State {
        lock(&self.0).clone()
    }

    pub fn try_array(&self) -> Option<Array> {
        lock(&self.0).array.clone()
    }

    pub fn array(&self) -> Result<Array> {
        self.try_array()
            .ok_or_else(|| error!("the array is empty: it was made by MXNDArrayCreateNone and never written"))
    }

    /// Dense if it is empty.
    pub fn format(&self) -> Format {
        lock(&self.0).array.as_ref().map_or(Format::Dense, Array::format)
    }

    pub(crate) fn has_spec(&self, spec: &Spec) -> bool {
        lock(&self.0).array.as_ref().is_some_and(|array| array.spec() == spec)
    }

    pub fn set_array(&self, array: Array) {
        let _old = lock(&self.0).array.replace(array);
    }

    pub(crate) fn origin(&self) -> Option<Origin> {
        lock(&self.0).origin.clone()
    }

    pub(crate) fn set_origin(&self, origin: Origin) {
        let _old = lock(&self.0).origin.replace(origin);
    }

    pub(crate) fn leave_graph(&self) {
        let _old = lock(&self.0).origin.take();
    }

    /// The same elements, outside the recorded computation.
    pub fn detach(&self) -> Self {
        self.try_array().map(Self::from).unwrap_or_default()
    }

    pub fn reshape(&self, shape: Shape) -> Result<Self> {
        let array = self.array()?;
        let is_whole = shape.size() == array.shape().size();
        ensure!(
            is_whole || !Mode::current().is_recording,
            "cannot reshape {} to {shape} while recording",
            array.shape()
        );
        self.recorded_view(array.reshaped(shape.clone())?, |known| (known.reshape)(&shape))
    }

    pub fn slice(&self, begin: usize, end: usize) -> Result<Self> {
        self.recorded_view(self.array()?.rows(begin..end)?, |known| (known.rows)(begin..end))
    }

    /// One position of the first axis, without that axis.
    pub fn at(&self, index: usize) -> Result<Self> {
        let row = self.slice(index, index.saturating_add(1))?;
        let shape = Shape::of(&row.array()?.shape()[1..]);
        row.reshape(if shape.is_empty() && !Mode::current().numpy { [1].into() } else { shape })
    }

    /// Another array with the same elements, to which a recorded pass sees them copied.
    pub(crate) fn alias(&self, mode: Mode) -> Result<Self> {
        let alias = self.detach();
        if mode.is_recording {
            autograd::record(&(Registry::global().vocabulary.copy)()?, &[self], &[&alias])?;
        }
        Ok(alias)
    }

    /// Wraps a view of this array, which autograd sees as the result of an operator.
    fn recorded_view(&self, view: Array, op: impl FnOnce(&Vocabulary) -> Result<Op>) -> Result<Self> {
        let view = Self::from(view);
        if Mode::current().is_recording {
            autograd::record(&op(&Registry::global().vocabulary)?, &[self], &[&view])?;
        }
        Ok(view)
    }
}
