//! Arrays, and the files that hold them.

use std::collections::BTreeMap;
use std::path::Path;

use mxide_runtime::params_file::{self, Semantics};
use mxide_runtime::{Mode, NDArray, Request, autograd};
use mxide_tensor::{DType, Device, Element, Result, Shape, Spec, Tensor, ensure};

/// An n-dimensional array. A clone shares its elements.
#[derive(Clone)]
pub struct Array(pub(crate) NDArray);

impl Array {
    /// Copies row-major elements.
    pub fn from_slice<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self> {
        let shape = Shape::of(shape);
        ensure!(shape.size() == elements.len(), "shape {shape} does not have {} elements", elements.len());
        mxide_runtime::Array::copy_of(Tensor::of(&shape, elements), Device::CPU).map(Self::of)
    }

    /// Zeros on a device.
    pub fn zeros(shape: &[usize], dtype: DType, device: Device) -> Result<Self> {
        mxide_runtime::Array::new(Spec::new(Shape::of(shape), dtype), device).map(Self::of)
    }

    pub(crate) fn of(array: mxide_runtime::Array) -> Self {
        Self(array.into())
    }

    pub(crate) fn elements(&self) -> mxide_runtime::Array {
        self.0.try_array().expect("this crate makes no handle without an array")
    }

    /// The length of each axis.
    pub fn shape(&self) -> Vec<usize> {
        self.elements().shape().to_vec()
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.elements().spec().dtype
    }

    /// Waits for its elements, and converts them to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.elements().read(|elements| Ok(elements.cast()?.into_owned()))
    }

    /// Waits until its elements have been computed.
    pub fn wait(&self) -> Result<()> {
        self.elements().wait_to_read()
    }

    /// Has backward passes compute its [gradient](Self::grad).
    pub fn attach_grad(&self) -> Result<()> {
        let gradient = Self::zeros(&self.shape(), self.dtype(), self.elements().device())?;
        autograd::attach_gradient(&self.0, gradient.0, Some(Request::Write));
        Ok(())
    }

    /// The array that backward passes write its gradient to, if one is attached.
    pub fn grad(&self) -> Option<Self> {
        autograd::gradient_of(&self.0).map(Self)
    }

    /// Differentiates the sum of its elements, which were [recorded](crate::autograd::record).
    pub fn backward(&self) -> Result<()> {
        let mode = Mode { is_training: true, is_recording: false, ..Mode::current() };
        autograd::backward(&[(&self.0, None)], &[], mode, false).map(drop)
    }

    /// The same elements, through which no gradient flows.
    pub fn detach(&self) -> Self {
        Self(self.0.detach())
    }
}

/// The arrays of a `.params` file, by name.
pub fn load_params(path: impl AsRef<Path>) -> Result<BTreeMap<String, Array>> {
    let (arrays, names) = params_file::load(path.as_ref(), Semantics::Either)?;
    ensure!(names.len() == arrays.len(), "{} has {} arrays, but no names", path.as_ref().display(), arrays.len());
    Ok(names.into_iter().zip(arrays).filter_map(|(name, array)| Some((name, Array::of(array?)))).collect())
}

/// Writes a `.params` file, which MXNet reads too.
pub fn save_params(path: impl AsRef<Path>, arrays: &[(&str, &Array)]) -> Result<()> {
    let (names, arrays): (Vec<_>, Vec<_>) = arrays.iter().map(|(name, array)| (*name, Some(array.elements()))).unzip();
    params_file::save(path.as_ref(), &arrays, &names, Mode::current().numpy)
}
