//! Anchors, boxes and proposals for object detection.

mod anchors;
mod boxes;
mod coding;
mod decisions;
mod matching;
mod nms;
mod proposals;
mod step;
mod suppression;
mod targets;

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    let single = [anchors::operator(), decisions::operator(), nms::Nms::def(), targets::operator()];
    [single.into(), coding::operators(), matching::operators(), proposals::operators()].into_iter().flatten().collect()
}
