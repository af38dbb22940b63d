//! Anchors, boxes and proposals for object detection.

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    Vec::new()
}
