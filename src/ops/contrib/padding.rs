//! Padding of any axes, by amounts that are given or that follow from a sliding window.

use mxide_graph::prelude::*;
use mxide_kernels::strided::Window;

choice! {
    enum Mode { Constant = "constant", Reflect = "reflect", Symmetric = "symmetric" }
}

params! {
    struct Explicit {
        /// The amounts before and after each of the last axes.
        pad_width: Dims,
        /// Fill with a constant, or mirror the data without or with its outermost element.
        mode: Mode = Mode::Constant,
        /// The constant.
        constant_value: f64 = 0.0,
    }
}

params! {
    struct Same {
        /// The window's size along each of the last axes.
        kernel: Dims,
        /// The distance between windows; 1 if left out.
        stride: Dims = Dims::default(),
        /// The distance between a window's elements; 1 if left out.
        dilate: Dims = Dims::default(),
        /// Fill with a constant, or mirror the data without or with its outermost element.
        mode: Mode = Mode::Constant,
        /// The constant.
        constant_value: f64 = 0.0,
    }
}

/// The amounts before and after each of the last axes of a shape.
type Amounts = dyn Fn(&Shape) -> Result<Vec<[usize; 2]>> + Send + Sync;

struct Pad {
    amounts: Box<Amounts>,
    mode: Mode,
    value: f64,
}

impl From<Explicit> for Pad {
    fn from(Explicit { pad_width, mode, constant_value: value }: Explicit) -> Self {
        let amounts = move |_: &Shape| {
            ensure!(pad_width.len().is_multiple_of(2), "pad_width {pad_width} must have two values for each axis");
            Ok(pad_width.sizes("pad_width", 0)?.as_chunks().0.to_vec())
        };
        Self { amounts: Box::new(amounts), mode, value }
    }
}

impl From<Same> for Pad {
    fn from(Same { kernel, stride, dilate, mode, constant_value: value }: Same) -> Self {
        let amounts = move |data: &Shape| {
            let per_axis = |name, dims: &Dims| {
                ensure!(
                    dims.is_empty() || dims.len() == kernel.len(),
                    "{name} {dims} does not fit the kernel {kernel}"
                );
                if dims.is_empty() { Ok(kernel.iter().map(|_| 1).collect()) } else { dims.sizes(name, 1) }
            };
            let (size, stride, dilate) =
                (kernel.sizes("kernel", 1)?, per_axis("stride", &stride)?, per_axis("dilate", &dilate)?);
            ensure!(size.len() <= data.len(), "the kernel {kernel} has more axes than shape {data}");
            let amount = |(axis, &len): (usize, &usize)| {
                let last_start = len.saturating_sub(1) / stride[axis] * stride[axis];
                let total = (size[axis] - 1)
                    .saturating_mul(dilate[axis])
                    .saturating_add(last_start)
                    .saturating_add(1)
                    .saturating_sub(len);
                [total / 2, total - total / 2]
            };
            Ok(data[data.len() - size.len()..].iter().enumerate().map(amount).collect())
        };
        Self { amounts: Box::new(amounts), mode, value }
    }
}

impl Pad {
    /// Each padded axis, with its amounts.
    fn axes(&self, data: &Shape) -> Result<impl Iterator<Item = (usize, [usize; 2])>> {
        let amounts = (self.amounts)(data)?;
        ensure!(amounts.len() <= data.len(), "{} axes of shape {data} cannot be padded", amounts.len());
        Ok((data.len() - amounts.len()..).zip(amounts).filter(|(_, amounts)| *amounts != [0; 2]))
    }

    /// How many elements at each end are not mirrored.
    fn skipped(&self) -> usize {
        (self.mode == Mode::Reflect).into()
    }

    fn margin(&self, graph: &mut Graph, data: Value, axis: usize, len: usize, is_before: bool) -> Value {
        let shape = graph.shape(data);
        if self.mode == Mode::Constant {
            return graph.constant(self.value, Spec::new(shape.with(axis, len), graph.dtype(data)));
        }
        let start = if is_before { len - 1 + self.skipped() } else { shape[axis] - 1 - self.skipped() };
        graph.gather(data, Window::whole(&shape).slice(axis, start, len, -1))
    }
}

impl Signature for Pad {
    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let mut padded = data.clone();
        for (axis, [before, after]) in self.axes(&data)? {
            if data[axis] == UNKNOWN {
                continue;
            }
            let (most, mode) = (before.max(after), self.mode);
            let fits = mode == Mode::Constant || most + self.skipped() <= data[axis];
            ensure!(fits, "axis {axis} of shape {data} is too short for {most} elements of {mode} padding");
            padded[axis] = data[axis].saturating_add(before).saturating_add(after);
        }
        shapes.set_output(0, padded)
    }
}

impl Operator for Pad {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Pad {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        let shape = graph.shape(inputs[0]);
        let padded = self.axes(&shape)?.try_fold(inputs[0], |data, (axis, [before, after])| {
            let mut margin = |len, is_before| (len > 0).then(|| self.margin(graph, data, axis, len, is_before));
            let parts: Vec<_> =
                [margin(before, true), Some(data), margin(after, false)].into_iter().flatten().collect();
            graph.call("Concat", &[("num_args", &parts.len()), ("dim", &axis)], &parts)
        });
        Ok(padded?.alone())
    }
}

pub fn operators() -> Vec<OpDef> {
    let same = "Pads the last axes so that a window has ceil(length / stride) places. An odd element goes at the end.";
    vec![
        OpDef::new("_contrib_pad", "Pads the last axes.", &["data"], |given: Explicit| Pad::from(given)),
        OpDef::new("_contrib_pad_same", same, &["data"], |given: Same| Pad::from(given)),
    ]
}
