//! Non-maximum suppression of rows that hold a box, a score and anything else.

mod gpu;

use mxide_graph::prelude::*;

use crate::boxes::{Format, half};
use crate::step::same_floats;
use crate::suppression::{Survivors, limit, rank};

operator! {
    /// Sorts each list of boxes by score, drops those that overlap a better one, and fills the rest with -1.
    "_contrib_box_nms" | "_contrib_box_non_maximum_suppression" ("data") => pub struct Nms {
        /// A box that overlaps a better one by more than this is dropped.
        overlap_thresh: f32 = 0.5,
        /// A box needs a score above this.
        valid_thresh: f32 = 0.0,
        /// Only so many of the best boxes can survive. A negative number sets no limit, and 0 changes nothing at all.
        topk: i32 = -1,
        /// The first of the box's four columns.
        coord_start: i32 = 2,
        /// The score's column.
        score_index: i32 = 1,
        /// The class's column, or -1 for none.
        id_index: i32 = -1,
        /// The class whose boxes are all dropped.
        background_id: i32 = -1,
        /// Compare boxes of different classes too.
        force_suppress: bool = false,
        /// How the input gives a box.
        in_format: Format = Format::Corner,
        /// How the output gives a box.
        out_format: Format = Format::Corner,
    }
}

impl Nms {
    fn check_columns(&self, width: usize) -> Result<()> {
        let (start, score, class) = (i64::from(self.coord_start), self.score_index.into(), self.id_index.into());
        let columns: Vec<i64> = (start..start + 4).chain([score]).chain((class >= 0).then_some(class)).collect();
        let is_own = |at: usize| (0..width as i64).contains(&columns[at]) && !columns[..at].contains(&columns[at]);
        ensure!(
            (0..columns.len()).all(is_own),
            "coord_start {start}, score_index {score} and id_index {class} must name distinct columns below {width}"
        );
        Ok(())
    }

    fn edges<T: Float>(&self, row: &[T]) -> [T; 4] {
        std::array::from_fn(|at| row[self.coord_start as usize + at])
    }

    fn set_edges<T: Float>(&self, row: &mut [T], edges: [T; 4]) {
        row[self.coord_start as usize..][..4].copy_from_slice(&edges);
    }

    /// The indices of the rows that survive, best first.
    fn survivors<T: Float>(&self, list: &[T], width: usize) -> Result<Vec<usize>> {
        let class = |row: &[T]| usize::try_from(self.id_index).ok().map(|column| row[column]);
        let valid = list.chunks(width).enumerate().filter_map(|(index, row)| {
            let score = row[self.score_index as usize];
            (score > self.valid_thresh.cast() && class(row) != Some(self.background_id.cast()))
                .then_some((score, index))
        });
        let mut survivors = Survivors::new(self.overlap_thresh.cast());
        let mut kept = Vec::new();
        for index in rank(valid, limit(self.topk))? {
            let row = &list[index * width..][..width];
            let class = class(row).filter(|_| !self.force_suppress).map_or(0, T::as_i64);
            let survives = survivors.admit(class, self.in_format.convert(Format::Corner, self.edges(row)))?;
            if survives {
                kept.try_push(index)?;
            }
        }
        Ok(kept)
    }

    fn forward<T: Float>(&self, data: Tensor, output: &mut [T], sources: &mut [f64]) -> Result<()> {
        let &[.., count, width] = &data.shape[..] else { unreachable!() };
        let outputs = output.chunks_mut(count * width).zip(sources.chunks_mut(count));
        parallel::try_for_each(data.data::<T>().chunks(count * width).zip(outputs), |(list, (output, sources))| {
            let order = if self.topk == 0 { (0..count).try_vec() } else { self.survivors(list, width) }?;
            output[order.len() * width..].fill(-T::ONE);
            sources.fill(-1.0);
            for ((row, source), index) in output.chunks_mut(width).zip(sources).zip(order) {
                row.copy_from_slice(&list[index * width..][..width]);
                self.set_edges(row, self.in_format.convert(self.final_format(), self.edges(row)));
                *source = index as f64;
            }
            Ok(())
        })
    }

    fn final_format(&self) -> Format {
        if self.topk == 0 { self.in_format } else { self.out_format }
    }

    /// Takes the gradient of a box back through the change of format.
    fn edge_gradient<T: Float>(&self, [a, b, c, d]: [T; 4]) -> [T; 4] {
        match (self.in_format, self.final_format()) {
            (Format::Corner, Format::Center) => [half(a) - c, half(b) - d, half(a) + c, half(b) + d],
            (Format::Center, Format::Corner) => [a + c, b + d, half(c - a), half(d - b)],
            _ => [a, b, c, d],
        }
    }

    fn scatter<T: Float>(&self, dy: Tensor, sources: &[f64], gradient: &mut [T]) {
        let &[.., count, width] = &dy.shape[..] else { unreachable!() };
        parallel::for_each_row(gradient, count * width, count * width, |list, gradient| {
            gradient.fill(T::ZERO);
            let rows =
                sources[list * count..][..count].iter().zip(dy.data::<T>()[list * count * width..].chunks(width));
            for (&source, dy) in rows.take_while(|(source, _)| **source >= 0.0) {
                let row = &mut gradient[source as usize * width..][..width];
                row.copy_from_slice(dy);
                self.set_edges(row, self.edge_gradient(self.edges(dy)));
            }
        });
    }
}

impl Signature for Nms {
    /// The second output says which row each one of the first was.
    fn outputs(&self) -> Names {
        Names::outputs(2)
    }

    fn hidden_outputs(&self) -> usize {
        1
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        let Some(data) = shapes.partial_input(0) else { return Ok(()) };
        let [.., _, width] = data[..] else { bail!("data of shape {data} holds no list of boxes") };
        if width != UNKNOWN {
            self.check_columns(width)?;
        }
        shapes.set_output(1, data.with(data.len() - 1, 1))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        same_floats(dtypes, 1)?;
        dtypes.set_output(1, DType::F64)
    }
}

impl Operator for Nms {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_kernel(self, &[0], &[], &[1])
    }
}

impl Kernel for Nms {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let [output, sources] = outputs else { unreachable!() };
        with_float!(output.dtype, T => self.forward::<T>(inputs[0], output.data(), sources.data()))
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        self.forward_on_gpu(gpu, &inputs[0], &outputs[0], &outputs[1])
    }
}

impl BackwardKernel for Nms {
    fn backward(&self, _: &Context, saved: &Saved<Tensor>, gradients: &mut [Option<TensorMut>]) -> Result<()> {
        let Some(gradient) = &mut gradients[0] else { return Ok(()) };
        with_float!(gradient.dtype, T => self.scatter::<T>(saved.grads[0], saved.outputs[1].data(), gradient.data()));
        Ok(())
    }

    fn gpu_backward(&self, gpu: &Session, saved: &Saved<View>, gradients: &[Option<View>]) -> Result<()> {
        let Some(gradient) = &gradients[0] else { return Ok(()) };
        self.backward_on_gpu(gpu, &saved.grads[0], &saved.outputs[1], gradient)
    }
}
