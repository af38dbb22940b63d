use mxide_graph::prelude::*;

use crate::labels;

operator! {
    /// Passes data on, with the gradient of a hinge loss of each class against the rest.
    "SVMOutput" ("data", "label") => pub struct SvmOutput {
        /// How far on the right side of 0 a score must be to cost nothing.
        margin: f32 = 1.0,
        /// A factor for the gradient.
        regularization_coefficient: f32 = 1.0,
        /// Use the hinge loss itself, instead of its square.
        use_linear: bool = false,
    }
}

impl SvmOutput {
    /// `side` is 1 for the labelled class and -1 for the others.
    fn slope(&self, score: f64, side: f64) -> f64 {
        let shortfall = f64::from(self.margin) - side * score;
        let steepness = if self.use_linear { 1.0 } else { 2.0 * shortfall };
        if shortfall > 0.0 { -side * steepness * f64::from(self.regularization_coefficient) } else { 0.0 }
    }
}

impl Signature for SvmOutput {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        shapes.partial_input(0).map_or(Ok(()), |data| labels::one_for_each_row(shapes, &data))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        labels::dtypes(dtypes)
    }
}

impl Operator for SvmOutput {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits::LOSS
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_kernel(self, &[0], &[1], &[0])
    }
}

impl Kernel for SvmOutput {
    fn seed(&self, _: usize) -> Option<usize> {
        Some(0)
    }

    fn cpu(&self, _: &Context, _: &[Tensor], _: &mut [TensorMut]) -> Result<()> {
        Ok(())
    }
}

impl BackwardKernel for SvmOutput {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let (scores, Some(gradient)) = (saved.outputs[0], &mut gradients[0]) else { return Ok(()) };
        let width = scores.shape.last().copied().unwrap_or(1);
        // Under a label that is out of range, every class is one of the rest.
        let classes = saved.inputs[1].cast::<f64>()?.iter().map(|&label| labels::class(label, width)).try_vec()?;
        with_float!(scores.dtype, T => parallel::for_each_row(gradient.data::<T>(), width, width, |row, slopes| {
            for (class, (slope, score)) in slopes.iter_mut().zip(&scores.data::<T>()[row * width..]).enumerate() {
                *slope = self.slope(score.as_f64(), if Some(class) == classes[row] { 1.0 } else { -1.0 }).cast();
            }
        }));
        Ok(())
    }
}
