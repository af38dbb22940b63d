//! Layers that resample, crop and normalise images.

mod blend;
mod correlation;
mod crop;
mod deformable;
mod grid;
mod images;
mod leading_channels;
mod local_response;
mod normalization;
mod patches;
mod regions;
mod resize;
mod sampler;
mod standardize;
mod upsampling;

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    let single = [correlation::Correlation::def(), sampler::BilinearSampler::def(), upsampling::UpSampling::def()];
    let groups = [
        single.into(),
        crop::operators(),
        deformable::operators(),
        grid::operators(),
        normalization::operators(),
        patches::operators(),
        regions::operators(),
        resize::operators(),
    ];
    groups.into_iter().flatten().collect()
}
