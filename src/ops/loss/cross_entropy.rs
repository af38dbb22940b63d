use mxide_graph::prelude::*;

use crate::labels;
use crate::softmax_output::LabelError;

operator! {
    /// Sums, over the rows of data, the cross entropy between the row's softmax and its label.
    "softmax_cross_entropy" ("data", "label") => pub struct SoftmaxCrossEntropy {}
}

fn total<T: Float>(data: &[T], width: usize, classes: &[usize]) -> Result<f64> {
    let mut losses = Scratch::<f64>::new(classes.len())?;
    parallel::for_each_row(&mut losses, 1, 4 * width, |index, loss| {
        let row = &data[index * width..][..width];
        loss[0] = vectorized!(T, |maths| {
            let peak = maths.fold_pairs((row, row), T::LOWEST, |x, _| x, |a, b| maths.max(a, b));
            maths.sum(row, |x| maths.exp(x - peak)).as_f64().ln() + (peak - row[classes[index]]).as_f64()
        });
    });
    Ok(losses.iter().fold(0.0, |total, loss| total + loss))
}

impl Signature for SoftmaxCrossEntropy {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if let Some(data) = shapes.partial_input(0) {
            ensure!(data.len() == 2, "data must have 2 dimensions, but has shape {data}");
            labels::one_for_each_row(shapes, &data)?;
        }
        shapes.set_output(0, [1])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        labels::dtypes(dtypes)
    }
}

impl Operator for SoftmaxCrossEntropy {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.set(0, |g| {
            let (data, label, dy) = (g.input(0), g.input(1), g.grad(0));
            let probabilities = g.call("softmax", &[], &[data])?;
            let error = LabelError::plain().add(g, probabilities, label)?;
            g.expression([error, dy], |[error, dy]| error * dy)
        })
    }
}

impl Kernel for SoftmaxCrossEntropy {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let width = inputs[0].shape[1];
        let classes = labels::classes(inputs[1], width)?;
        outputs[0].store(&[with_float!(inputs[0].dtype, T => total::<T>(inputs[0].data(), width, &classes))?]);
        Ok(())
    }
}
