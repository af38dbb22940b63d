//! Dropout.

use std::sync::LazyLock;

use mxide_graph::prelude::*;
use mxide_kernels::strided::copy;

use crate::source::{Precision, fill_tensor};

choice! {
    pub enum Mode { Training = "training", Always = "always" }
}

operator! {
    /// Sets each element to 0 with probability p, and divides the others by 1 - p.
    "Dropout" | "_npx_dropout" ("data") => pub struct Dropout {
        /// The probability that an element is dropped.
        p: f32 = 0.5,
        /// Whether to drop elements only while training, or always.
        mode: Mode = Mode::Training,
        /// The axes along which elements share their fate.
        axes: Dims = Dims::default(),
        /// Has no effect.
        #[ignored = "it chooses among MXNet's GPU kernels, which give one result"]
        cudnn_off: Option<bool> = Some(false),
    }
}

static ONES: LazyLock<Program> = LazyLock::new(|| Program::new(|[]| 1.0.into()));
static PRODUCT: LazyLock<Program> = LazyLock::new(|| Program::new(|[data, mask]| data * mask));

impl Dropout {
    fn drops(&self, is_train: bool) -> bool {
        self.p > 0.0 && (is_train || self.mode == Mode::Always)
    }
}

impl Signature for Dropout {
    fn check(&self) -> Result<()> {
        ensure!((0.0..=1.0).contains(&self.p), "p must be from 0 to 1, not {}", self.p);
        Ok(())
    }

    fn outputs(&self) -> Names {
        Names::of(&["output", "mask"])
    }

    fn hidden_outputs(&self) -> usize {
        1
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let share = |mask: Shape, &axis| data.axis(axis).map(|axis| mask.with(axis, 1));
        shapes.set_output(1, self.axes.iter().try_fold(data.clone(), share)?)
    }
}

impl Operator for Dropout {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits::RANDOM
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let operands = [g.grad(0), g.output(1)];
        g.set(0, |g| g.expression(operands, |[dy, mask]| dy * mask))
    }

    fn for_inference(&self) -> Option<Op> {
        (!self.drops(false)).then(|| Op::internal("Dropout", Unchanged))
    }
}

impl Kernel for Dropout {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (output, mask) = outputs.split_at_mut(1);
        if !self.drops(context.is_train) {
            copy(inputs[0], &mut output[0]);
            return ONES.evaluate(&[], mask);
        }
        ensure!(inputs[0].dtype.is_float(), "data must be floating point, not {}", inputs[0].dtype);
        let (kept, precision) = (1.0 - self.p, Precision::new(DType::F32, inputs[0].dtype));
        // For a p of 1 this gives NaN, as MXNet's tests require.
        let scale = f64::from(kept.recip());
        // A table, since a branch on a random bit is slow.
        let factors = std::hint::black_box([0.0 * scale, scale]);
        let draw = |stream: &mut _, _| factors[usize::from(precision.uniform(stream) as f32 <= kept)];
        fill_tensor(context, &mut mask[0], draw)?;
        PRODUCT.evaluate(&[inputs[0], mask[0].view()], output)
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (x, output, mask, kept) = (&inputs[0], &outputs[0], &outputs[1], f64::from(1.0 - self.p));
        if !self.drops(context.is_train) {
            return gpu.copy(x, output).and(gpu.copy(&View::number(1.0), mask));
        } else if !x.dtype.is_float() {
            return unsupported();
        }
        gpu.set(mask, [&context.uniform_on(gpu, &mask.shape, DType::F32)], |[chance]| chance.lt(kept) / kept)?;
        gpu.set(output, [x, mask], |[x, mask]| x * mask)
    }
}

struct Unchanged;

impl Signature for Unchanged {}

impl Operator for Unchanged {
    fn compute(&self) -> Compute<'_> {
        Compute::View
    }
}
