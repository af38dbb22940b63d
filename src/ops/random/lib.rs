//! Random sampling.

/// Makes a kernel an operator that draws random numbers, and whose inputs have gradients of zero.
macro_rules! sampler {
    ($kernel:ty $(, $more:item)?) => {
        impl Operator for $kernel {
            $($more)?

            fn compute(&self) -> Compute<'_> {
                Compute::Kernel(self)
            }

            fn traits(&self) -> Traits {
                Traits::RANDOM
            }

            fn gradient(&self, _: &mut Backward) -> Result<()> {
                Ok(())
            }
        }
    };
}

mod densities;
mod distribution;
mod dropout;
mod integers;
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
