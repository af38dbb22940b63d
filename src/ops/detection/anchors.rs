//! The anchors of a single-shot detector.

use mxide_graph::prelude::*;

use crate::boxes::{corners, within_unit_square};
use crate::step::{Step, WithoutGradient, exactly};

params! {
    struct Prior {
        /// The anchors' heights at a ratio of 1, as shares of the image's. Each is used with the first ratio.
        sizes: Tuple<f32> = Tuple(vec![1.0]),
        /// The ratios of width to height. Each is used with the first size.
        ratios: Tuple<f32> = Tuple(vec![1.0]),
        /// Keep the anchors within the image.
        clip: bool = false,
        /// The distance between rows and between columns; one pixel of data unless both are positive.
        steps: Tuple<f32> = Tuple(vec![-1.0; 2]),
        /// Where the first row and the first column are, in steps.
        offsets: Tuple<f32> = Tuple(vec![0.5; 2]),
    }
}

impl Step for Prior {
    fn shapes(&self, inputs: &[Shape]) -> Result<Vec<Shape>> {
        for (name, values) in [("sizes", &self.sizes[..]), ("ratios", &self.ratios[..])] {
            ensure!(!values.is_empty(), "{name} must be one or more numbers");
        }
        let [_, _, height, width, ..] = inputs[0][..] else { bail!("data of shape {} holds no images", inputs[0]) };
        let count = (self.sizes.len() + self.ratios.len() - 1).saturating_mul(height).saturating_mul(width);
        Ok(vec![[1, count, 4].into()])
    }

    fn run<T: Float>(&self, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (columns, [height, width]) = (inputs[0].shape[3], [2, 3].map(|axis| inputs[0].shape[axis] as f32));
        let ([down, across], [top, left]) =
            (exactly("steps", &self.steps)?, exactly::<f32, 2>("offsets", &self.offsets)?);
        let [down, across]: [f32; 2] =
            if down > 0.0 && across > 0.0 { [down, across] } else { [height.recip(), width.recip()] };
        let kinds = self.sizes.iter().map(|&size| (size, self.ratios[0]));
        let kinds = kinds.chain(self.ratios[1..].iter().map(|&ratio| (self.sizes[0], ratio)));
        let extents: Vec<_> =
            kinds.map(|(size, ratio)| (size * height / width * ratio.sqrt(), size / ratio.sqrt())).collect();
        parallel::for_each_row(
            outputs[0].data::<T>().as_chunks_mut().0,
            extents.len(),
            8 * extents.len(),
            |pixel, anchors| {
                let (x, y) = (((pixel % columns) as f32 + left) * across, ((pixel / columns) as f32 + top) * down);
                for (anchor, &(width, height)) in anchors.iter_mut().zip(&extents) {
                    let edges = corners([x, y, width, height]).map(Element::cast);
                    *anchor = if self.clip { within_unit_square(edges) } else { edges };
                }
            },
        );
        Ok(())
    }
}

pub fn operator() -> OpDef {
    let summary = "Anchors around each pixel of data, as (left, top, right, bottom) in shares of the image.";
    OpDef::new("_contrib_MultiBoxPrior _npx_multibox_prior", summary, &["data"], WithoutGradient::<Prior>)
}
