//! A single-shot detector's predictions, turned into objects.

use mxide_graph::prelude::*;

use crate::boxes::{anchor_count, centred, combined, moved, within_unit_square};
use crate::step::{Step, WithoutGradient, exactly, fits, quads};
use crate::suppression::{Survivors, limit, rank};

params! {
    struct Detection {
        /// Keep the boxes within the image.
        clip: bool = true,
        /// The least probability of an object.
        threshold: f32 = 0.01,
        /// Without effect: class 0 is the background.
        #[ignored = "MXNet does not read it either"]
        background_id: i32 = 0,
        /// A box that overlaps a better one by this much gets class -1. Outside (0, 1], nothing is sorted or dropped.
        nms_threshold: f32 = 0.5,
        /// Compare boxes of different classes too.
        force_suppress: bool = false,
        /// What the four offsets are multiplied by.
        variances: Tuple<f32> = Tuple(vec![0.1, 0.1, 0.2, 0.2]),
        /// Only so many of the best boxes can survive, if it is positive.
        nms_topk: i32 = -1,
    }
}

/// Class, probability, left, top, right and bottom.
type Row<T> = [T; 6];

/// Sets each anchor's row to start with its likeliest class of object, and that class's probability.
fn classify<T: Float>(probabilities: &[T], rows: &mut [Row<T>]) -> Result<()> {
    let count = rows.len();
    parallel::try_for_rows(rows, 1, probabilities.len() / count, |first, rows| {
        let mut classes = fallible::filled(-T::ONE, rows.len())?;
        let mut most = fallible::filled(-T::ONE, rows.len())?;
        vectorized!(T, |_| for (class, probabilities) in probabilities.chunks(count).skip(1).enumerate() {
            let class = T::of_i64(class as i64);
            for ((best, most), &probability) in classes.iter_mut().zip(&mut most).zip(&probabilities[first..]) {
                (*best, *most) = if probability > *most { (class, probability) } else { (*best, *most) };
            }
        });
        rows.iter_mut().zip(classes.into_iter().zip(most)).for_each(|(row, best)| (row[0], row[1]) = best);
        Ok(())
    })
}

impl Detection {
    fn suppress<T: Float>(&self, rows: &mut [Row<T>]) -> Result<()> {
        let order = rank(rows.iter().map(|row| row[1]).zip(0..), limit(self.nms_topk))?;
        let ranked = order.into_iter().map(|index| rows[index]).try_vec()?;
        rows[ranked.len()..].iter_mut().for_each(|row| row[0] = -T::ONE);
        // An overlap that equals the threshold counts here.
        let mut survivors =
            Survivors::new(self.nms_threshold.cast::<T>() * (T::ONE - T::epsilon() / (T::ONE + T::ONE)));
        for (row, found @ [class, _, corners @ ..]) in rows.iter_mut().zip(ranked) {
            *row = found;
            let survives = survivors.admit(if self.force_suppress { 0 } else { class.as_i64() }, corners)?;
            if !survives {
                row[0] = -T::ONE;
            }
        }
        Ok(())
    }
}

impl Step for Detection {
    fn shapes(&self, inputs: &[Shape]) -> Result<Vec<Shape>> {
        let (probabilities, offsets, anchors) = (&inputs[0], &inputs[1], anchor_count(&inputs[2])?);
        let has_anchors = fits(probabilities, [UNKNOWN, UNKNOWN, anchors]);
        ensure!(has_anchors, "cls_prob must have shape (batch, classes, {anchors}), not {probabilities}");
        let expected = Shape::from([probabilities[0], anchors.saturating_mul(4)]);
        ensure!(offsets.merge(&expected).is_some(), "loc_pred must have shape {expected}, not {offsets}");
        Ok(vec![[probabilities[0], anchors, 6].into()])
    }

    fn run<T: Float>(&self, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (anchors, variances) = (quads::<T>(&inputs[2]), exactly("variances", &self.variances)?);
        let (count, len) = (anchors.len(), inputs[0].shape.size_of(1..));
        parallel::try_for_each_row(outputs[0].data::<T>().as_chunks_mut().0, count, len + 64 * count, |image, rows| {
            classify(&inputs[0].data()[image * len..][..len], rows)?;
            let mut found = 0;
            for (index, (&anchor, &offsets)) in anchors.iter().zip(&quads(&inputs[1])[image * count..]).enumerate() {
                let [class, probability, ..] = rows[index];
                if class >= T::ZERO && probability >= self.threshold.cast() {
                    let corners = moved(centred(anchor), combined(offsets, variances, |a, b| a * b));
                    let [left, top, right, bottom] = if self.clip { within_unit_square(corners) } else { corners };
                    rows[found] = [class, probability, left, top, right, bottom];
                    found += 1;
                }
            }
            rows[found..].fill([-T::ONE; 6]);
            if self.nms_threshold > 0.0 && self.nms_threshold <= 1.0 {
                self.suppress(&mut rows[..found])?;
            }
            Ok(())
        })
    }
}

pub fn operator() -> OpDef {
    let summary = "Objects as (class, probability, left, top, right, bottom), with class -1 in the rows that are none.";
    let inputs = &["cls_prob", "loc_pred", "anchor"];
    OpDef::new("_contrib_MultiBoxDetection _npx_multibox_detection", summary, inputs, WithoutGradient::<Detection>)
}
