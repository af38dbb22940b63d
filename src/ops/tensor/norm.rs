//! Norms along axes.

use mxide_graph::prelude::*;
use mxide_kernels::reduce::{Reduction, reduce};

use crate::reduce::Axes;
use crate::rules::typed_as;
use crate::sparse::Total;
use crate::sums::sum_of_terms;

/// The types that a sum can be asked for in.
pub const SUM_TYPES: u32 = types::FLOATS | types::of(&[DType::I8, DType::I32, DType::I64]);

operator! {
    /// The L1 or L2 norm along axes.
    "norm" | "_sparse_norm" ("data") => pub struct Norm {
        /// The order: 1 or 2.
        ord: i32 = 2,
        /// The axes to reduce. None or () means all of them.
        axis: Option<Dims> = None,
        /// The result's type, if it is not the input's.
        out_dtype: Option<TypeIn<SUM_TYPES>> = None,
        /// Keep each reduced axis, with length 1.
        keepdims: bool = false,
    }
}

impl Norm {
    fn axes(&self) -> Axes {
        Axes::new(&self.axis, self.keepdims)
    }

    /// The square of an f32 neither overflows nor vanishes in f64.
    fn of_run(&self, run: &[f32]) -> f32 {
        let norm = match self.ord {
            1 => sum_of_terms(run, run, |x, _| x.abs()),
            _ => sum_of_terms(run, run, |x, _| x * x).sqrt(),
        };
        norm as f32
    }

    /// Works in f64, on elements divided by the largest so that their squares stay in range.
    fn of_any_axes(&self, input: Tensor, kept: &Shape, output: &mut TensorMut) -> Result<()> {
        let mut terms = OwnedTensor::new(Spec::new(input.shape, DType::F64))?;
        let mut reduce_terms = |how, term: Program, operands: &[Tensor]| {
            let mut results = OwnedTensor::new(Spec::new(kept, DType::F64))?;
            term.evaluate(operands, &mut [terms.view_mut()])?;
            reduce::<f64>(how, terms.view().data(), input.shape, kept, results.view_mut().data()).map(|()| results)
        };
        let magnitude = Program::new(|[x]| x.abs());
        let output = &mut [TensorMut { shape: kept, ..output.reborrow() }];
        if self.ord == 1 {
            let sums = reduce_terms(Reduction::Sum, magnitude, &[input])?;
            return Program::new(|[sum]| sum).evaluate(&[sums.view()], output);
        }
        let largest = reduce_terms(Reduction::Max, magnitude, &[input])?;
        let unit = |largest: Expr| largest.clamp(f64::MIN_POSITIVE, f64::MAX);
        let square = Program::new(|[x, largest]| (x / unit(largest)).pow(2.0));
        let sums = reduce_terms(Reduction::Sum, square, &[input, largest.view()])?;
        Program::new(|[sum, largest]| sum.sqrt() * unit(largest)).evaluate(&[sums.view(), largest.view()], output)
    }
}

impl Signature for Norm {
    fn check(&self) -> Result<()> {
        ensure!(matches!(self.ord, 1 | 2), "ord must be 1 or 2, but is {}", self.ord);
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.axes().shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_as(dtypes, self.out_dtype.map(|dtype| dtype.0))
    }
}

impl Operator for Norm {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let operands = self.axes().lined_up(g)?;
        let slope = |x: Expr, y: Expr| if self.ord == 1 { x.sign() } else { select(y.eq(0.0), 0.0, x / y) };
        g.set(0, |g| g.expression(operands, |[x, y, dy]| dy * slope(x, y)))
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        let total = if self.ord == 1 { Total::Magnitudes } else { Total::Length };
        total.kernel(&self.axes(), inputs)
    }
}

impl Kernel for Norm {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (input, output) = (inputs[0], &mut outputs[0]);
        let (axes, kept) = (self.axes().resolve(input.shape)?, self.axes().kept(input.shape)?);
        let are_runs = axes.first().is_none_or(|&first| kept.size_of(first..) == 1);
        if !are_runs || [input.dtype, output.dtype] != [DType::F32; 2] {
            return self.of_any_axes(input, &kept, output);
        }
        let (data, len) = (input.data(), input.shape.size() / kept.size());
        parallel::for_each_row(output.data(), 1, len, |run, norm| norm[0] = self.of_run(&data[run * len..][..len]));
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (x, kept) = (&inputs[0], self.axes().kept(&inputs[0].shape)?);
        let [largest, total] = [gpu.temporary(&kept, DType::F64)?, gpu.temporary(&kept, DType::F64)?];
        if self.ord == 1 {
            return gpu.reduce(Reduction::Sum, &total, [x], |[x]| x.abs()).and(gpu.copy(&total, &outputs[0]));
        }
        let unit = |largest: Expr| largest.clamp(f64::MIN_POSITIVE, f64::MAX);
        gpu.reduce(Reduction::Max, &largest, [x], |[x]| x.abs())?;
        gpu.reduce(Reduction::Sum, &total, [x, &largest], |[x, largest]| (x / unit(largest)) * (x / unit(largest)))?;
        gpu.set(&outputs[0], [&total, &largest], |[total, largest]| total.sqrt() * unit(largest))
    }
}
