//! Random sampling.

mod densities;
mod dropout;
mod integers;
mod law;
mod multinomial;
mod numpy;
mod samplers;
mod source;

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    let single = [
        dropout::Dropout::def(),
        integers::RandInt::def(),
        integers::RandInt::def().renamed("_npi_random_randint").standing_for("_random_randint"),
        integers::Shuffle::def(),
        integers::UniqueZipfian::def(),
        multinomial::Multinomial::def(),
    ];
    single.into_iter().chain(samplers::operators()).chain(densities::operators()).chain(numpy::operators()).collect()
}
