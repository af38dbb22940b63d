//! The regions that the first stage of a two-stage detector proposes. Their edges are pixels that belong to them.

use mxide_graph::prelude::*;

use crate::boxes::{Corners, centred, combined, corners, half, moved};
use crate::step::{Step, WithoutGradient};
use crate::suppression::{Survivors, limit, rank};

params! {
    struct Settings {
        /// How many of the best boxes to consider; all unless it is positive.
        rpn_pre_nms_top_n: i32 = 6000,
        /// The number of regions for each image. If fewer survive, they are repeated.
        rpn_post_nms_top_n: i32 = 300,
        /// A box that overlaps a better one by more than this is dropped.
        threshold: f32 = 0.7,
        /// A box with a shorter side than this, in pixels of the unscaled image, gets a score of -1.
        rpn_min_size: i32 = 16,
        /// The anchors' sizes, in strides.
        scales: Tuple<f32> = Tuple(vec![4.0, 8.0, 16.0, 32.0]),
        /// The anchors' ratios of height to width.
        ratios: Tuple<f32> = Tuple(vec![0.5, 1.0, 2.0]),
        /// The distance between positions, in pixels of the image.
        feature_stride: i32 = 16,
        /// Also output the scores.
        output_score: bool = false,
        /// Whether bbox_pred moves each edge by itself.
        iou_loss: bool = false,
    }
}

struct Proposals {
    settings: Settings,
    takes_batch: bool,
}

/// Moves the right and bottom edges, as between the last pixel inside a box and the first one outside it.
fn extended<T: Float>([left, top, right, bottom]: Corners<T>, by: T) -> Corners<T> {
    [left, top, right + by, bottom + by]
}

impl Settings {
    /// The anchors at the first position.
    fn anchors<T: Float>(&self) -> Result<Vec<Corners<T>>> {
        let stride = self.feature_stride as f32;
        let of_ratio = |&ratio: &f32| {
            let width = (stride * stride / ratio).floor().sqrt().round();
            let (centre, height) = (half(stride - 1.0), (width * ratio).round());
            self.scales.iter().map(move |scale| corners([centre, centre, width * scale - 1.0, height * scale - 1.0]))
        };
        self.ratios.iter().flat_map(of_ratio).map(|anchor| anchor.map(Element::cast)).try_vec()
    }

    /// Every anchor of one image, moved and scored.
    fn candidates<T: Float>(&self, inputs: &[Tensor], image: usize) -> Result<Vec<(Corners<T>, T)>> {
        let (anchors, &[_, _, rows, columns]) = (self.anchors::<T>()?, &inputs[0].shape[..]) else { unreachable!() };
        let (plane, count) = (rows * columns, rows * columns * anchors.len());
        let (scores, offsets) =
            (&inputs[0].data::<T>()[(2 * image + 1) * count..], &inputs[1].data()[4 * image * count..]);
        let info @ [height, width, scale] = inputs[2].data::<T>().as_chunks().0[image];
        let (stride, least) = (self.feature_stride.cast::<T>(), self.rpn_min_size.cast::<T>() * scale);
        let [real_rows, real_columns] = [height, width].map(|len| (len / stride).as_i64() as usize);
        let fits = info.iter().all(|value| value.is_finite()) && real_rows <= rows && real_columns <= columns;
        ensure!(fits, "im_info {info:?} does not fit {rows} by {columns} positions at a stride of {stride}");

        let mut candidates = fallible::filled(([T::ZERO; 4], T::ZERO), count)?;
        parallel::for_each_row(&mut candidates, anchors.len(), 32 * anchors.len(), |position, candidates| {
            let (row, column) = (position / columns, position % columns);
            let [x, y] = [column, row].map(|at| T::of_i64(at as i64) * stride);
            for (kind, (candidate, &anchor)) in candidates.iter_mut().zip(&anchors).enumerate() {
                let anchor = combined(anchor, [x, y, x, y], |edge, shift| edge + shift);
                let offsets = std::array::from_fn(|at| offsets[(4 * kind + at) * plane + position]);
                let edges = if self.iou_loss {
                    combined(anchor, offsets, |edge, shift| edge + shift)
                } else {
                    extended(moved(centred(extended(anchor, T::ONE)), offsets), -T::ONE)
                };
                let edges =
                    combined(edges, [width, height, width, height], |edge, len| edge.min(len - T::ONE).max(T::ZERO));
                *candidate = if (edges[2] - edges[0]).min(edges[3] - edges[1]) + T::ONE < least {
                    (combined(edges, [-least, -least, least, least], |edge, margin| edge + half(margin)), -T::ONE)
                } else {
                    (
                        edges,
                        if row < real_rows && column < real_columns {
                            scores[kind * plane + position]
                        } else {
                            -T::ONE
                        },
                    )
                };
            }
        });
        Ok(candidates)
    }
}

impl Step for Proposals {
    const OUTPUTS: &[&str] = &["output", "score"];

    fn hidden_outputs(&self) -> usize {
        (!self.settings.output_score).into()
    }

    fn infer_inputs(&self, shapes: &mut Shapes) -> Result<()> {
        let anchors = self.settings.scales.len() * self.settings.ratios.len();
        shapes.set_input(0, [if self.takes_batch { UNKNOWN } else { 1 }, 2 * anchors, UNKNOWN, UNKNOWN])?;
        let Some(scores) = shapes.partial_input(0) else { return Ok(()) };
        shapes.set_input(1, scores.with(1, 4 * anchors))?;
        shapes.set_input(2, [scores[0], 3])
    }

    fn shapes(&self, inputs: &[Shape]) -> Result<Vec<Shape>> {
        let Settings { rpn_post_nms_top_n: count, feature_stride: stride, scales, ratios, .. } = &self.settings;
        ensure!(
            *count > 0 && *stride > 0,
            "rpn_post_nms_top_n ({count}) and feature_stride ({stride}) must be positive"
        );
        let are_positive = scales.iter().chain(ratios.iter()).all(|value| value.is_finite() && *value > 0.0);
        ensure!(are_positive, "scales {:?} and ratios {:?} must be positive", scales.0, ratios.0);
        ensure!(inputs[0].size_of(1..) > 0, "cls_prob of shape {} has no anchors", inputs[0]);
        Ok([5, 1].map(|width| [inputs[0][0].saturating_mul(*count as usize), width].into()).into())
    }

    fn run<T: Float>(&self, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let ([regions, scores], settings) = (outputs, &self.settings) else { unreachable!() };
        let count = settings.rpn_post_nms_top_n as usize;
        let images = regions.data::<T>().as_chunks_mut().0.chunks_mut(count).zip(scores.data::<T>().chunks_mut(count));
        parallel::try_for_each(images.enumerate(), |(image, (regions, scores))| {
            let candidates = settings.candidates::<T>(inputs, image)?;
            let order =
                rank(candidates.iter().map(|candidate| candidate.1).zip(0..), limit(settings.rpn_pre_nms_top_n))?;
            let mut survivors = Survivors::new(settings.threshold.cast());
            let mut kept = Vec::new();
            for (edges, score) in order.into_iter().map(|index| candidates[index]) {
                let survives = survivors.admit(0, extended(edges, T::ONE))?;
                if survives {
                    kept.try_push((edges, score))?;
                }
                if kept.len() == count {
                    break;
                }
            }
            for ((region, score), &([left, top, right, bottom], own)) in
                regions.iter_mut().zip(scores).zip(kept.iter().cycle())
            {
                (*region, *score) = ([T::of_i64(image as i64), left, top, right, bottom], own);
            }
            Ok(())
        })
    }
}

pub fn operators() -> Vec<OpDef> {
    let def = |name, summary, takes_batch| {
        let build = move |settings| WithoutGradient(Proposals { settings, takes_batch });
        OpDef::new(name, summary, &["cls_prob", "bbox_pred", "im_info"], build)
    };
    vec![
        def("_contrib_Proposal", "The best regions of one image, as (0, left, top, right, bottom).", false),
        def("_contrib_MultiProposal", "The best regions of each image, as (image, left, top, right, bottom).", true),
    ]
}
