//! Changes the colours of one image of height, width and channels.

use mxide_graph::params::Params;
use mxide_graph::prelude::*;
use mxide_kernels::random::Mt;
use mxide_kernels::strided::copy;

use super::same_image;
use crate::Draws;
use crate::colour::{self, Adjustment};

params! {
    struct Factors {
        /// The least factor.
        min_factor: f32,
        /// The greatest factor.
        max_factor: f32,
    }
}

params! {
    struct Jitter {
        /// How far from 1 the factor for brightness may be.
        brightness: f32,
        /// How far from 1 the factor for contrast may be.
        contrast: f32,
        /// How far from 1 the factor for saturation may be.
        saturation: f32,
        /// How far the hue may turn, as a fraction of the colour wheel.
        hue: f32,
    }
}

params! {
    struct Lighting {
        /// The amount of each of the three principal components.
        alpha: Tuple<f32>,
    }
}

params! {
    struct RandomLighting {
        /// The standard deviation of the amounts.
        alpha_std: f32 = 0.05,
    }
}

enum Recolour {
    Scaled(Factors, fn(f32) -> Adjustment),
    Jitter(Jitter),
    Lighting(Lighting),
    RandomLighting(RandomLighting),
}

impl Recolour {
    /// A seed gives MXNet's amounts.
    fn steps(&self, context: &Context) -> Result<Vec<Adjustment>> {
        let drawn = |draw: &dyn Fn(&mut Mt) -> _| context.with_random(|generator| draw(generator.serial_stream()));
        Ok(match self {
            Self::Scaled(by, kind) => drawn(&|random| vec![kind(random.between(by.min_factor, by.max_factor))]),
            Self::Jitter(by) => drawn(&|random| by.steps(random)),
            Self::Lighting(by) => vec![Adjustment::Lighting(std::array::from_fn(|at| by.alpha.0[at]))],
            Self::RandomLighting(by) => {
                vec![Adjustment::Lighting(standard_normals(context)?.map(|z| z * by.alpha_std))]
            }
        })
    }
}

impl Jitter {
    /// The order is drawn first, and then each amount in its turn.
    fn steps(&self, random: &mut Mt) -> Vec<Adjustment> {
        let limits = [self.brightness, self.contrast, self.saturation, self.hue];
        let mut order = [0, 1, 2, 3];
        random.shuffle(&mut order);
        let alone = |kind| std::array::from_fn(|other| if other == kind { limits[kind] } else { 0.0 });
        order.into_iter().flat_map(|kind| Adjustment::jitter(random, alone(kind))).collect()
    }
}

fn standard_normals(context: &Context) -> Result<[f32; 3]> {
    let shape = Shape::from([3]);
    let [mut samples, mut noise] = [[0.0; 3]; 2];
    let sampler = Op::named("_npi_normal", &[("loc", &0), ("scale", &1)])?;
    sampler.require_kernel()?.cpu(
        context,
        &[],
        &mut [TensorMut::of(&shape, &mut samples), TensorMut::of(&shape, &mut noise)],
    )?;
    Ok(samples)
}

impl Signature for Recolour {
    fn check(&self) -> Result<()> {
        match self {
            Self::Scaled(Factors { min_factor, max_factor }, _) => {
                let are_valid = *min_factor >= 0.0 && *max_factor >= 0.0;
                ensure!(are_valid, "the factors may not be negative, but are {min_factor} and {max_factor}");
            }
            Self::Lighting(Lighting { alpha }) => {
                ensure!(alpha.0.len() >= 3, "alpha must have 3 values, but is {:?}", alpha.0);
            }
            _ => {}
        }
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        same_image(shapes)
    }
}

impl Operator for Recolour {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits { is_random: !matches!(self, Self::Lighting(_)), ..Traits::default() }
    }
}

impl Kernel for Recolour {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (steps, image) = (self.steps(context)?, inputs[0]);
        let recolour = |pixels: &mut TensorMut| {
            copy(image, pixels);
            colour::apply_all(&steps, pixels.data(), image.shape[2], image.dtype == DType::U8);
        };
        if outputs[0].dtype == DType::F32 {
            recolour(&mut outputs[0]);
            return Ok(());
        }
        let mut pixels = OwnedTensor::new(Spec::new(image.shape, DType::F32))?;
        recolour(&mut pixels.view_mut());
        copy(pixels.view(), &mut outputs[0]);
        Ok(())
    }
}

pub fn operators() -> Vec<OpDef> {
    fn def<P: Params + 'static>(names: &'static str, summary: &'static str, build: fn(P) -> Recolour) -> OpDef {
        OpDef::new(names, summary, &["data"], build)
    }
    vec![
        def("_image_random_brightness _npx__image_random_brightness", "Scales the brightness at random.", |by| {
            Recolour::Scaled(by, Adjustment::Brightness)
        }),
        def("_image_random_contrast _npx__image_random_contrast", "Scales the contrast at random.", |by| {
            Recolour::Scaled(by, Adjustment::Contrast)
        }),
        def("_image_random_saturation _npx__image_random_saturation", "Scales the saturation at random.", |by| {
            Recolour::Scaled(by, Adjustment::Saturation)
        }),
        def("_image_random_hue _npx__image_random_hue", "Turns the hue by a random part of the wheel.", |by| {
            Recolour::Scaled(by, Adjustment::Hue)
        }),
        def(
            "_image_random_color_jitter _npx__image_random_color_jitter",
            "Changes brightness, contrast, saturation and hue at random, in a random order.",
            Recolour::Jitter,
        ),
        def(
            "_image_adjust_lighting _npx__image_adjust_lighting",
            "Adds the principal components of ImageNet's colours.",
            Recolour::Lighting,
        ),
        def(
            "_image_random_lighting _npx__image_random_lighting",
            "Adds random amounts of the principal components of ImageNet's colours.",
            Recolour::RandomLighting,
        ),
    ]
}
