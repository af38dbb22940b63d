//! The operators that choose or label boxes, through which MXNet passes no gradient.

use mxide_graph::prelude::*;

/// A step on arrays of one floating-point type.
pub trait Step: Send + Sync + 'static {
    const OUTPUTS: &[&str] = &["output"];

    fn hidden_outputs(&self) -> usize {
        0
    }

    /// Checks the parameters and the inputs' shapes, and gives the outputs'. Dimensions may be unknown.
    fn shapes(&self, inputs: &[Shape]) -> Result<Vec<Shape>>;

    /// Sets the shapes of the inputs that follow from others.
    fn infer_inputs(&self, _: &mut Shapes) -> Result<()> {
        Ok(())
    }

    fn run<T: Float>(&self, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()>;

    fn run_on(&self, _gpu: &Session, _inputs: &[View], _outputs: &[View]) -> Result<()> {
        unsupported()
    }
}

pub struct WithoutGradient<S>(pub S);

pub fn same_floats(dtypes: &mut DTypes, outputs: usize) -> Result<()> {
    dtypes.same(0..dtypes.input_count(), 0..outputs)?;
    dtypes.ensure_float_output()
}

impl<S: Step> Signature for WithoutGradient<S> {
    fn outputs(&self) -> Names {
        Names::of(S::OUTPUTS)
    }

    fn hidden_outputs(&self) -> usize {
        self.0.hidden_outputs()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.infer_inputs(shapes)?;
        let inputs: Option<Vec<_>> = (0..shapes.input_count()).map(|input| shapes.partial_input(input)).collect();
        let outputs = inputs.map_or(Ok(Vec::new()), |inputs| self.0.shapes(&inputs))?;
        outputs.into_iter().enumerate().try_for_each(|(output, shape)| shapes.set_output(output, shape))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        same_floats(dtypes, S::OUTPUTS.len())
    }
}

impl<S: Step> Operator for WithoutGradient<S> {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl<S: Step> Kernel for WithoutGradient<S> {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.0.run::<T>(inputs, outputs))
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        self.0.run_on(gpu, inputs, outputs)
    }
}

/// Whether a shape has these dimensions, as far as both are known.
pub fn fits<const N: usize>(shape: &Shape, dims: [usize; N]) -> bool {
    shape.merge(&dims.into()).is_some()
}

/// The elements of a tensor whose last axis holds the four numbers of a box.
pub fn quads<'a, T: Float>(tensor: &Tensor<'a>) -> &'a [[T; 4]] {
    tensor.data().as_chunks().0
}

/// A parameter with a fixed number of values.
pub fn exactly<T: Float, const N: usize>(name: &str, values: &[f32]) -> Result<[T; N]> {
    let Ok(values) = <[f32; N]>::try_from(values) else { bail!("{name} must have {N} values, but is {values:?}") };
    Ok(values.map(Element::cast))
}

/// The four numbers of each box, each as an array of this shape with a last axis of 1.
pub fn columns(boxes: &View, [first, second]: [usize; 2]) -> [View; 4] {
    std::array::from_fn(|column| boxes.reshaped([first, second, 4]).slice(2, column, 1))
}
