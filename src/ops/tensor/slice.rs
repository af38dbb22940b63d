//! Reading and writing slices.

use mxide_graph::prelude::*;
use mxide_kernels::strided::{Window, gather_tensor, scatter_tensor};
use mxide_tensor::Format;

use crate::rules::{derive, typed_as_first};

/// The start, length and step of a slice, by Python's rules. The step is not 0.
pub fn resolve_slice(len: usize, begin: Option<i64>, end: Option<i64>, step: i64) -> (usize, usize, isize) {
    if len == UNKNOWN {
        return (0, UNKNOWN, 1);
    }
    let len = len as i64;
    let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
    let clamp = |bound: i64| if bound < 0 { bound.saturating_add(len) } else { bound }.clamp(low, high);
    let begin = begin.map_or(if step > 0 { low } else { high }, clamp);
    let end = end.map_or(if step > 0 { high } else { low }, clamp);
    let count = (((end - begin) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs());
    (begin.max(0) as usize, count as usize, step as isize)
}

/// All of an array, backwards along some axes.
pub fn reversed(shape: &Shape, axes: &[usize]) -> Window {
    let reverse = |window: Window, &axis: &usize| window.slice(axis, shape[axis].saturating_sub(1), shape[axis], -1);
    axes.iter().fold(Window::whole(shape), reverse)
}

params! {
    struct Ranges {
        /// Where each of the first axes starts. A negative value counts from the end.
        begin: Bounds,
        /// Where each of the first axes stops, exclusively.
        end: Bounds,
        /// The step along each of the first axes, which may be negative.
        step: Bounds = Bounds::default(),
    }
}

impl Ranges {
    /// The start, length and step along each sliced axis.
    fn resolve(&self, shape: &Shape) -> Result<Vec<(usize, usize, isize)>> {
        let (begins, ends, steps) = (&self.begin.0, &self.end.0, &self.step.0);
        let counts_agree = begins.len() == ends.len() && [0, begins.len()].contains(&steps.len());
        ensure!(counts_agree, "begin, end and step have {}, {} and {} values", begins.len(), ends.len(), steps.len());
        ensure!(begins.len() <= shape.len(), "{} axes are sliced, but the shape is {shape}", begins.len());
        let range = |axis: usize| {
            let step = steps.get(axis).copied().flatten().unwrap_or(1);
            ensure!(step != 0, "the step along axis {axis} is 0");
            Ok(resolve_slice(shape[axis], begins[axis], ends[axis], step))
        };
        (0..begins.len()).map(range).collect()
    }

    fn shape(&self, shape: &Shape) -> Result<Shape> {
        let ranges = self.resolve(shape)?;
        Ok(ranges.iter().map(|range| range.1).chain(shape[ranges.len()..].iter().copied()).collect())
    }

    fn window(&self, shape: &Shape) -> Result<Window> {
        let ranges = self.resolve(shape)?.into_iter().enumerate();
        Ok(ranges.fold(Window::whole(shape), |window, (axis, (start, len, step))| window.slice(axis, start, len, step)))
    }
}

/// An operator that reads a window of its first input.
pub trait Slicing: Send + Sync + 'static {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()>;
    fn window(&self, input: &Shape, output: &Shape) -> Result<Window>;

    /// See [`Operator::sparse`].
    fn sparse(&self, _inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        Ok(None)
    }
}

pub struct Sliced<S>(pub S);

impl<S: Slicing> Signature for Sliced<S> {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        typed_as_first(dtypes)
    }
}

impl<S: Slicing> Operator for Sliced<S> {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (dy, shape) = (g.grad(0), g.input_spec(0).shape);
        let window = self.0.window(&shape, &g.shape(dy))?;
        g.set(0, |g| Ok(g.scatter(dy, window, shape)))
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        self.0.sparse(inputs)
    }
}

impl<S: Slicing> Kernel for Sliced<S> {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        gather_tensor(inputs[0], &self.0.window(inputs[0].shape, outputs[0].shape)?, &mut outputs[0]);
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        gpu.copy(&inputs[0].through(self.0.window(&inputs[0].shape, &outputs[0].shape)?), &outputs[0])
    }
}

impl Slicing for Ranges {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        derive(shapes, |input| self.shape(input))
    }

    fn window(&self, input: &Shape, _: &Shape) -> Result<Window> {
        self.window(input)
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        let (format, input) = inputs[0];
        let ranges = self.resolve(&input.shape)?;
        let is_contiguous = ranges.iter().all(|&(_, _, step)| step == 1);
        let start = |axis: usize| ranges.get(axis).map_or(0, |&(start, _, _)| start);
        Ok((format == Format::Csr && is_contiguous).then(|| crate::sparse::slice(start(0), start(1))))
    }
}

params! {
    struct AxisRange {
        /// The axis to slice.
        axis: i32,
        /// Where to start. A negative value counts from the end.
        begin: i64 => "int, required",
        /// Where to stop, exclusively; None for the end.
        end: Option<i64> => "int or None, required",
    }
}

impl AxisRange {
    /// The axis, the start and the length.
    fn resolve(&self, shape: &Shape) -> Result<(usize, usize, usize)> {
        let axis = shape.axis(self.axis)?;
        // Any range of an empty axis is empty.
        if matches!(shape[axis], 0 | UNKNOWN) {
            return Ok((axis, 0, shape[axis]));
        }
        let len = shape[axis] as i64;
        let [begin, end] =
            [self.begin, self.end.unwrap_or(len)].map(|bound| if bound < 0 { bound + len } else { bound });
        ensure!(
            0 <= begin && begin <= end && end <= len,
            "the range {begin}..{end} is invalid for axis {axis} of shape {shape}"
        );
        Ok((axis, begin as usize, (end - begin) as usize))
    }
}

impl Slicing for AxisRange {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(input) = shapes.partial_input(0) else { return Ok(()) };
        let (axis, _, len) = self.resolve(&input)?;
        shapes.set_output(0, input.with(axis, len))
    }

    fn window(&self, input: &Shape, _: &Shape) -> Result<Window> {
        let (axis, start, len) = self.resolve(input)?;
        Ok(Window::whole(input).slice(axis, start, len, 1))
    }
}

params! {
    struct SliceLike {
        /// The axes to cut; all by default.
        axes: Dims = Dims::default(),
    }
}

impl Slicing for SliceLike {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(like) = shapes.partial_input(1) else { return Ok(()) };
        derive(shapes, |input| {
            let has_axes = !self.axes.is_empty();
            ensure!(has_axes || input.len() == like.len(), "without axes, shapes {input} and {like} need one rank");
            let axes = if has_axes { self.axes.to_vec() } else { (0..input.len() as i64).collect() };
            axes.into_iter().try_fold(input.clone(), |output, axis| {
                let axis = input.axis(axis)?;
                let len = like.get(axis).copied().filter(|&len| len <= input[axis] || len == UNKNOWN);
                let len = len.ok_or_else(|| error!("axis {axis} of shape {input} cannot be cut to that of {like}"))?;
                Ok(output.with(axis, len))
            })
        })
    }

    fn window(&self, input: &Shape, output: &Shape) -> Result<Window> {
        Ok((0..input.len()).fold(Window::whole(input), |window, axis| window.slice(axis, 0, output[axis], 1)))
    }
}

params! {
    struct Reverse {
        /// The axes to reverse.
        axis: Dims,
    }
}

impl Slicing for Reverse {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.all_same()?;
        shapes.partial_input(0).map_or(Ok(()), |input| self.axis.any_axes(&input).map(drop))
    }

    fn window(&self, input: &Shape, _: &Shape) -> Result<Window> {
        Ok(reversed(input, &self.axis.any_axes(input)?))
    }
}

params! {
    struct ScalarRanges {
        /// The value to write.
        scalar: Scalar = Scalar::Integer(0),
        /// Where each of the first axes starts. A negative value counts from the end.
        begin: Bounds,
        /// Where each of the first axes stops, exclusively.
        end: Bounds,
        /// The step along each of the first axes, which may be negative.
        step: Bounds = Bounds::default(),
    }
}

/// Writes a scalar, or else its second input, to a slice of its first.
struct Assign(Ranges, Option<Scalar>);

impl Signature for Assign {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        let Some(slice) = shapes.partial_input(0).map(|input| self.0.shape(&input)).transpose()? else { return Ok(()) };
        if self.1.is_none() { shapes.set_input(1, slice) } else { Ok(()) }
    }
}

impl Operator for Assign {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (dy, spec) = (g.grad(0), g.input_spec(0));
        let cleared = Self(self.0.clone(), Some(Scalar::Integer(0)));
        let window = self.0.window(&spec.shape)?;
        g.set(0, |g| Ok(g.add_one("_slice_assign_scalar", cleared, &[dy], spec)))?;
        if self.1.is_none() { g.set(1, |g| Ok(g.gather(dy, window))) } else { Ok(()) }
    }
}

impl Kernel for Assign {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn seed(&self, _: usize) -> Option<usize> {
        Some(0)
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let window = self.0.window(outputs[0].shape)?;
        let Some(scalar) = self.1 else {
            scatter_tensor(inputs[1], &window, &mut outputs[0]);
            return Ok(());
        };
        let mut filled = OwnedTensor::new(Spec::new(window.shape(), outputs[0].dtype))?;
        Program::new(|[]| scalar.into()).evaluate(&[], &mut [filled.view_mut()])?;
        scatter_tensor(filled.view(), &window, &mut outputs[0]);
        Ok(())
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let part = outputs[0].through(self.0.window(&outputs[0].shape)?);
        self.1.map_or_else(|| gpu.copy(&inputs[1], &part), |scalar| gpu.set(&part, [], |[]| scalar.into()))
    }
}

pub fn operators() -> Vec<OpDef> {
    let assign_scalar = |ScalarRanges { scalar, begin, end, step }| Assign(Ranges { begin, end, step }, Some(scalar));
    vec![
        OpDef::new(
            "slice crop _npi_slice _npx_slice _sparse_slice",
            "A slice along the first axes.",
            &["data"],
            Sliced::<Ranges>,
        ),
        OpDef::new("slice_axis", "A slice along one axis.", &["data"], Sliced::<AxisRange>),
        OpDef::new("slice_like", "Cuts data to the shape of shape_like.", &["data", "shape_like"], Sliced::<SliceLike>),
        OpDef::new("reverse flip", "Reverses the order of elements along axes.", &["data"], Sliced::<Reverse>),
        OpDef::new(
            "_slice_assign _crop_assign _npi_slice_assign",
            "lhs with a slice set to rhs.",
            &["lhs", "rhs"],
            |ranges| Assign(ranges, None),
        ),
        OpDef::new(
            "_slice_assign_scalar _crop_assign_scalar _npi_slice_assign_scalar",
            "An array with a slice set to one value.",
            &["data"],
            assign_scalar,
        ),
    ]
}
