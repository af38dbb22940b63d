//! Boxes as offsets from anchors, and back.

use mxide_graph::prelude::*;

use crate::boxes::{Format, anchor_count, combined, moved, offsets};
use crate::step::{Step, WithoutGradient, columns, fits, quads};

struct Encode;

impl Step for Encode {
    const OUTPUTS: &[&str] = &["output0", "output1"];

    fn infer_inputs(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_input(2, [UNKNOWN, UNKNOWN, 4])?;
        let Some(anchors) = shapes.partial_input(2) else { return Ok(()) };
        (0..2).try_for_each(|input| shapes.set_input(input, [anchors[0], anchors[1]]))?;
        shapes.set_input(3, [anchors[0], UNKNOWN, 4])?;
        (4..6).try_for_each(|input| shapes.set_input(input, [4]))
    }

    fn shapes(&self, inputs: &[Shape]) -> Result<Vec<Shape>> {
        Ok(vec![inputs[2].clone(); 2])
    }

    fn run<T: Float>(&self, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let [targets, masks] = outputs else { unreachable!() };
        let (samples, matches) = (inputs[0].data::<T>(), inputs[1].data::<T>());
        let [anchors, objects, means, deviations] = [2, 3, 4, 5].map(|input| quads::<T>(&inputs[input]));
        let (per_image, object_count) = (inputs[2].shape[1], inputs[3].shape[1]);
        let is_positive = |index: usize| samples[index].as_f64() > 0.5;
        for index in (0..samples.len()).filter(|&index| is_positive(index)) {
            let is_in_range = (0.0..object_count as f64).contains(&matches[index].as_f64());
            ensure!(is_in_range, Index: "the match {} is out of range for {object_count} boxes", matches[index]);
        }
        parallel::for_each_row(masks.data::<T>(), 4, 4, |index, mask| mask.fill(T::of_i64(is_positive(index).into())));
        parallel::for_each_row(targets.data::<T>(), 4, 8, |index, target| {
            target.fill(T::ZERO);
            if is_positive(index) {
                let object = objects[index / per_image * object_count + matches[index].as_i64() as usize];
                let centred = combined(offsets(anchors[index], object), means[0], |offset, mean| offset - mean);
                target.copy_from_slice(&combined(centred, deviations[0], |offset, deviation| offset / deviation));
            }
        });
        Ok(())
    }
}

params! {
    struct Decode {
        /// What the horizontal shift is multiplied by.
        std0: f32 = 1.0,
        /// What the vertical shift is multiplied by.
        std1: f32 = 1.0,
        /// What the logarithm of the width's stretch is multiplied by.
        std2: f32 = 1.0,
        /// What the logarithm of the height's stretch is multiplied by.
        std3: f32 = 1.0,
        /// The most that such a logarithm may then be, if it is positive.
        clip: f32 = -1.0,
        /// How the anchors are given.
        format: Format = Format::Center,
    }
}

impl Step for Decode {
    fn shapes(&self, inputs: &[Shape]) -> Result<Vec<Shape>> {
        let (data, anchors) = (&inputs[0], anchor_count(&inputs[1])?);
        ensure!(fits(data, [UNKNOWN, anchors, 4]), "data must have shape (batch, {anchors}, 4), not {data}");
        Ok(vec![data.clone()])
    }

    fn run<T: Float>(&self, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (data, anchors) = (quads::<T>(&inputs[0]), quads::<T>(&inputs[1]));
        let deviations = [self.std0, self.std1, self.std2, self.std3].map(Element::cast);
        let capped = |log: T| if self.clip > 0.0 { log.min(self.clip.cast()) } else { log };
        parallel::for_rows(outputs[0].data::<T>().as_chunks_mut().0, 1, 32, |first, boxes| {
            let anchors = anchors[first % anchors.len()..].iter().chain(anchors.iter().cycle());
            for (corners, (&offsets, &anchor)) in boxes.iter_mut().zip(data[first..].iter().zip(anchors)) {
                let [x, y, width, height] = combined(offsets, deviations, |offset, deviation| offset * deviation);
                *corners = moved(self.format.convert(Format::Center, anchor), [x, y, capped(width), capped(height)]);
            }
        });
        Ok(())
    }

    fn run_on(&self, gpu: &Session, inputs: &[View], outputs: &[View]) -> Result<()> {
        let (batch, count) = (inputs[0].shape[0], inputs[0].shape[1]);
        let deviations = [self.std0, self.std1, self.std2, self.std3].map(f64::from);
        let program = Program::trace(8, |values| {
            let (offset, anchor) = (|at: usize| values[at] * deviations[at], &values[4..]);
            let edge = |at: usize| {
                let (axis, cap) = (at % 2, if self.clip > 0.0 { self.clip.into() } else { f64::INFINITY });
                let (centre, size) = match self.format {
                    Format::Center => (anchor[axis], anchor[axis + 2]),
                    Format::Corner => ((anchor[axis] + anchor[axis + 2]) * 0.5, anchor[axis + 2] - anchor[axis]),
                };
                centre + size * (offset(axis) + offset(axis + 2).min(cap).exp() * if at < 2 { -0.5 } else { 0.5 })
            };
            (0..4).map(edge).collect()
        });
        let operands = [columns(&inputs[0], [batch, count]), columns(&inputs[1], [1, count])].concat();
        gpu.evaluate(&program, &operands, &columns(&outputs[0], [batch, count]))
    }
}

pub fn operators() -> Vec<OpDef> {
    let encode = "The normalised offsets from each positive anchor to the box that it matches, and a mask of them.";
    let decode = "Moves anchors by offsets, and gives boxes as (left, top, right, bottom).";
    let inputs = &["samples", "matches", "anchors", "refs", "means", "stds"];
    vec![
        OpDef::new("_contrib_box_encode", encode, inputs, |()| WithoutGradient(Encode)),
        OpDef::new("_contrib_box_decode", decode, &["data", "anchors"], WithoutGradient::<Decode>),
    ]
}
