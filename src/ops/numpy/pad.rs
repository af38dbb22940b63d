//! Adding a border to an array.

use mxide_graph::prelude::*;
use mxide_ops_tensor::Kind;

use crate::building::{concat, positions, reduce, take};
use crate::recipe::{Composed, Recipe};

choice! {
    enum Mode {
        Constant = "constant", Edge = "edge", Maximum = "maximum", Minimum = "minimum", Reflect = "reflect",
        Symmetric = "symmetric"
    }
}

params! {
    struct Pad {
        /// The border's width before and after each axis. One width, or one pair, serves all axes.
        pad_width: Tuple<Dims>,
        /// What the border holds: constant_value, the edge, the greatest or least element along the axis, or the
        /// mirror image without the edge (reflect) or with it (symmetric).
        mode: Mode = Mode::Constant,
        /// The border's value in constant mode.
        constant_value: f64 = 0.0,
        /// The kind of mirror image, which must be even.
        reflect_type: String = "even".into(),
    }
}

impl Pad {
    /// The widths before and after each axis in turn.
    fn widths(&self, shape: &Shape) -> Result<Dims> {
        let given = Dims(self.pad_width.iter().flat_map(|widths| widths.iter().copied()).collect());
        given.sizes("pad_width", 0)?;
        let fits = [1, 2, 2 * shape.len()].contains(&given.len());
        ensure!(fits, "pad_width {given} must have two values for each axis of shape {shape}");
        Ok(Dims(given.iter().copied().cycle().take(2 * shape.len()).collect()))
    }

    fn pad_axis(&self, graph: &mut Graph, value: Value, axis: usize, [before, after]: [usize; 2]) -> Result<Value> {
        let Spec { shape, dtype } = graph.spec(value).clone();
        let (len, mode) = (shape[axis], self.mode);
        ensure!(len > 0, "axis {axis} of shape {shape} is empty, and cannot have a {mode} border");
        let padded = len.saturating_add(before).saturating_add(after).min(UNKNOWN - 1);
        Spec::new(shape.with(axis, padded), dtype).check()?;
        if let Mode::Maximum | Mode::Minimum = mode {
            let extreme = reduce(graph, if mode == Mode::Maximum { Kind::Max } else { Kind::Min }, value, &[axis])?;
            let mut border = |width| graph.broadcast(extreme, Spec::new(shape.with(axis, width), dtype));
            let parts = [border(before), value, border(after)];
            return concat(graph, &parts, axis);
        }
        // The mirror images repeat, and each period runs forwards and then backwards.
        let edge = usize::from(mode == Mode::Symmetric);
        let period = (2 * (len - 1 + edge)).max(1) as f64;
        let at = positions(graph, padded, DType::I64)?;
        let sources = graph.expression([at], |[at]| {
            let phase = (at - before as f64).modulo(period);
            phase.min(period - edge as f64 - phase)
        })?;
        take(graph, value, sources, axis)
    }
}

impl Recipe for Pad {
    fn check(&self) -> Result<()> {
        ensure!(self.reflect_type == "even", NotImplemented: "reflect_type must be even, not {}", self.reflect_type);
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(input) = shapes.partial_input(0) else { return Ok(()) };
        let widths = self.widths(&input)?;
        let padded =
            |(len, pair): (&usize, &[i64])| len.saturating_add(pair[0] as usize).saturating_add(pair[1] as usize);
        shapes.set_output(0, input.iter().zip(widths.chunks(2)).map(padded).collect::<Shape>())
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let widths = self.widths(&graph.shape(inputs[0]))?;
        if matches!(self.mode, Mode::Constant | Mode::Edge) && !widths.is_empty() {
            let params: [(_, &dyn ToString); 3] =
                [("mode", &self.mode), ("pad_width", &widths), ("constant_value", &self.constant_value)];
            return Ok(graph.call("Pad", &params, inputs)?.alone());
        }
        let pairs = widths.chunks(2).map(|pair| [pair[0] as usize, pair[1] as usize]);
        // Rows are copied faster than elements, so the last axis goes first, while the array is smallest.
        let mut padded = pairs.enumerate().rev().filter(|(_, pair)| *pair != [0, 0]);
        Ok(padded.try_fold(inputs[0], |value, (axis, pair)| self.pad_axis(graph, value, axis, pair))?.alone())
    }
}

pub fn def() -> OpDef {
    OpDef::new("_npi_pad", "Adds a border along each axis.", &["data"], Composed::<Pad>)
}
