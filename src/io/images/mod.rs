//! The iterators over RecordIO files of images.

mod boxes;
mod classification;
mod detection;
mod labels;
mod loader;
mod planes;
mod records;
mod scaling;

use mxide_graph::Attrs;
use mxide_graph::params::{Field, Params};
use mxide_graph::prelude::*;
use mxide_kernels::random::Mt;
use mxide_ops_image::{Image, Rect, Region, colour};

use crate::batches::Batches;
use crate::settings::{self, Delivery};
use classification::Classification;
use detection::Detection;
use loader::Loader;

/// A detection label starts with the image's channels, height and width, and its own length.
const DETECTION_PREFIX: usize = 4;

params! {
    struct Padding {
        /// The length to pad labels to; 0 for that of the longest.
        label_pad_width: i32 = 0,
        /// The value to pad labels with.
        label_pad_value: f32 = -1.0,
    }
}

/// The part of an image that is kept, so that cropping copies nothing.
pub struct Picture {
    image: Image,
    rect: Rect,
}

impl Picture {
    fn region(&self) -> Region<'_, u8> {
        self.image.region().crop(self.rect)
    }

    fn into_image(self) -> Result<Image> {
        if self.rect.size == self.image.size { Ok(self.image) } else { colour::adjusted(self.region(), &[]) }
    }
}

impl From<Image> for Picture {
    fn from(image: Image) -> Self {
        Self { rect: Rect::whole(image.size), image }
    }
}

pub trait Augment: Send + Sync {
    /// Gives a picture that is no larger than `data_shape`.
    fn apply(&self, image: Image, label: &mut Vec<f32>, random: &mut Mt) -> Result<Picture>;
}

/// The augmenters that a sequence of names asks for, in the order in which they apply.
fn augmenters(sequence: &str, attrs: &Attrs, size: [usize; 2]) -> Result<Vec<Box<dyn Augment>>> {
    let named = |name: &str| -> Result<Box<dyn Augment>> {
        match name {
            "aug_default" => Ok(Box::new(Classification::new(attrs, size)?)),
            "det_aug_default" => Ok(Box::new(Detection::new(attrs, size)?)),
            _ => bail!("aug_seq names '{name}', but the augmenters are aug_default and det_aug_default"),
        }
    };
    sequence.split(',').map(str::trim).filter(|name| !name.is_empty()).map(named).collect()
}

fn fields_with<P: Params>() -> Vec<Field> {
    let reading = [records::Files::fields(), labels::Labelling::fields(), loader::Loading::fields()];
    [P::fields(), reading.concat(), scaling::Scaling::fields(), planes::Normalizing::fields()].concat()
}

pub fn classification_fields() -> Vec<Field> {
    fields_with::<classification::Augmenting>()
}

pub fn detection_fields() -> Vec<Field> {
    [fields_with::<detection::Augmenting>(), Padding::fields()].concat()
}

pub fn open_classification(attrs: &Attrs, dtype: DType) -> Result<Box<dyn Batches>> {
    let loader = Loader::new(attrs, dtype)?;
    ensure!(loader.label_len > 0, "label_width must be positive");
    loader.into_batches(attrs)
}

pub fn open_detection(attrs: &Attrs) -> Result<Box<dyn Batches>> {
    let mut loader = Loader::new(attrs, settings::parse::<Delivery>(attrs)?.dtype())?;
    // Its augmenter has uses of its own for these two, and mirroring here would leave the boxes behind.
    let by = &mut loader.planes.by;
    (by.max_random_contrast, by.max_random_illumination, by.mirror, by.rand_mirror) = (0.0, 0.0, false, false);
    if by.means() != [0.0; 4] {
        by.mean_img.clear();
    }
    let Padding { label_pad_width, label_pad_value } = settings::parse(attrs)?;
    let widest = widest_label(&mut loader)?;
    let wanted = label_pad_width.max(0) as usize;
    ensure!(wanted == 0 || wanted >= widest, "label_pad_width is {wanted}, but a label has {widest} values");
    loader.label_len = DETECTION_PREFIX + wanted.max(widest);
    loader.label_padding = label_pad_value;
    loader.prefixes_sizes = true;
    loader.into_batches(attrs)
}

fn widest_label(Loader { records, labels, .. }: &mut Loader) -> Result<usize> {
    if let Some(widest) = labels.widest_listed() {
        return Ok(widest);
    }
    let mut widest = 0;
    records.restart(0)?;
    while let Some(record) = records.next()? {
        widest = widest.max(labels.unpack(&record.bytes).map_err(|error| record.blame(error))?.label.len());
    }
    Ok(widest)
}
