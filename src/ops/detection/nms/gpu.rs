//! Non-maximum suppression on a GPU. One kernel finds the survivors, and expressions do the rest.

use mxide_graph::prelude::*;

use super::Nms;
use crate::boxes::Format;
use crate::suppression::limit;

/// As (list, row, column).
fn as_lists(view: &View) -> View {
    let [.., count, width] = view.shape[..] else { unreachable!("the shape rule asks for lists") };
    view.reshaped([view.shape.size() / count / width, count, width])
}

/// The first two and the last two of a box's four numbers.
type Halves = [Expr; 2];

fn converted(from: Format, to: Format, [first, last]: Halves) -> Halves {
    match (from, to) {
        (Format::Center, Format::Corner) => [first - last * 0.5, first + last * 0.5],
        (Format::Corner, Format::Center) => [(first + last) * 0.5, last - first],
        _ => [first, last],
    }
}

/// The adjoint of [`converted`].
fn converted_back(from: Format, to: Format, [first, last]: Halves) -> Halves {
    match (from, to) {
        (Format::Center, Format::Corner) => [first + last, (last - first) * 0.5],
        (Format::Corner, Format::Center) => [first * 0.5 - last, first * 0.5 + last],
        _ => [first, last],
    }
}

fn map_boxes(gpu: &Session, source: &View, target: &View, expression: impl FnOnce(Halves) -> Halves) -> Result<()> {
    let halves = |boxes: &View| [0, 2].map(|start| boxes.slice(2, start, 2));
    let program = Program::trace(2, |inputs| expression([inputs[0], inputs[1]]).into());
    gpu.evaluate(&program, &halves(source), &halves(target))
}

/// The place of each survivor among the rows of all lists. Where there is none, it is that of the list's first row.
fn places(gpu: &Session, sources: &View) -> Result<View> {
    let firsts = View::positions(&sources.shape).slice(1, 0, 1);
    gpu.compute(&sources.shape, DType::I64, [&firsts, sources], |[first, source]| first + source.max(0.0))
}

fn as_rows(lists: &View) -> View {
    lists.reshaped([1, lists.shape.size_of(..2), lists.shape[2]])
}

impl Nms {
    fn boxes_of(&self, lists: &View) -> View {
        lists.slice(2, self.coord_start as usize, 4)
    }

    fn candidates(&self, gpu: &Session, lists: &View) -> Result<Candidates> {
        let wide = lists.dtype.as_float();
        let column = lists.shape.with(2, 1);
        let score = lists.slice(2, self.score_index as usize, 1);
        let class = usize::try_from(self.id_index).ok().map(|index| lists.slice(2, index, 1));
        let has_classes = class.is_some();
        let class = class.unwrap_or(View::number(0.0));

        let scores = gpu.compute(&column, wide, [&score, &class], |[score, class]| {
            let is_wanted = if has_classes { class.ne(f64::from(self.background_id)) } else { 1.0.into() };
            select(score.gt(f64::from(self.valid_thresh)) * is_wanted, score, -f64::INFINITY)
        })?;
        let classes = gpu.compute(&column, wide, [&class], |[class]| {
            // NaN counts as class 0, as it does on the CPU.
            if self.force_suppress { 0.0.into() } else { select(class.eq(class), class.trunc(), 0.0) }
        })?;
        let corners = gpu.temporary(lists.shape.with(2, 4), wide)?;
        map_boxes(gpu, &self.boxes_of(lists), &corners, |given| converted(self.in_format, Format::Corner, given))?;
        Ok(Candidates { scores, corners, classes })
    }

    pub(super) fn forward_on_gpu(&self, gpu: &Session, data: &View, output: &View, sources: &View) -> Result<()> {
        let [lists, output, sources] = [data, output, sources].map(as_lists);
        if self.topk == 0 {
            gpu.copy(&View::positions([lists.shape[1], 1]), &sources)?;
            return gpu.copy(&lists, &output);
        }
        gpu.suppress(&self.candidates(gpu, &lists)?, limit(self.topk), self.overlap_thresh.into(), &sources)?;
        gpu.take_rows(&as_rows(&lists), &places(gpu, &sources)?, &output)?;
        if self.in_format != self.out_format {
            let boxes = self.boxes_of(&output);
            map_boxes(gpu, &boxes, &boxes, |given| converted(self.in_format, self.out_format, given))?;
        }
        gpu.set(&output, [&output, &sources], |[value, source]| select(source.ge(0.0), value, -1.0))
    }

    pub(super) fn backward_on_gpu(&self, gpu: &Session, dy: &View, sources: &View, gradient: &View) -> Result<()> {
        let [dy, sources, gradient] = [dy, sources, gradient].map(as_lists);
        let terms =
            gpu.compute(&dy.shape, dy.dtype, [&dy, &sources], |[dy, source]| select(source.ge(0.0), dy, 0.0))?;
        if self.in_format != self.final_format() {
            let boxes = self.boxes_of(&terms);
            map_boxes(gpu, &boxes, &boxes, |slopes| converted_back(self.in_format, self.out_format, slopes))?;
        }
        gpu.sum_rows(&terms, &places(gpu, &sources)?, &as_rows(&gradient))
    }
}
