//! The kinds of iterator, and their parameters in the order that MXNet lists them.

use mxide_graph::Attrs;
use mxide_graph::params::{Field, Params};
use mxide_graph::prelude::*;

use crate::batches::Batches;
use crate::settings::{self, Batching, Delivery, Order, Shard};
use crate::{DataIter, csv, images, libsvm, mnist};

pub struct Kind {
    pub name: &'static str,
    pub summary: &'static str,
    /// The names of its parameters, with spaces between. MXNet lists some more than once.
    listed: &'static [&'static str],
    /// Where the names are declared, if not among the shared ones. The first declaration counts.
    declared: fn() -> Vec<Field>,
    /// Defaults that differ from the declared ones, as type texts spell them.
    defaults: &'static [(&'static str, &'static str)],
    open: fn(&Attrs) -> Result<Box<dyn Batches>>,
}

impl Kind {
    pub fn fields(&self) -> Vec<Field> {
        let declared =
            [(self.declared)(), Batching::fields(), Delivery::fields(), Shard::fields(), Order::fields()].concat();
        let names = self.listed.iter().flat_map(|names| names.split_ascii_whitespace());
        let mut fields: Vec<_> =
            names.filter_map(|name| declared.iter().find(|field| field.name == name)).cloned().collect();
        for (name, default) in self.defaults {
            for Field { type_text, .. } in fields.iter_mut().filter(|field| field.name == *name) {
                type_text.replace_range(type_text.find('=').map_or(0, |at| at + 1).., default);
            }
        }
        fields
    }

    pub fn create(&self, mut attrs: Attrs) -> Result<DataIter> {
        for &(name, default) in self.defaults {
            attrs.entry(name.into()).or_insert_with(|| default.trim_matches('\'').into());
        }
        let create = || DataIter::new((self.open)(&attrs)?, settings::parse::<Delivery>(&attrs)?.prefetch_buffer);
        create().map_err(|error| error.within(self.name))
    }
}

const BATCHES: &str = "batch_size round_batch prefetch_buffer ctx dtype";
const RECORDS: &str = "path_imglist path_imgrec path_imgidx aug_seq label_width data_shape preprocess_threads verbose
    num_parts part_index device_id shuffle_chunk_size shuffle_chunk_seed seed_aug shuffle seed verbose";
const AUGMENTING: &str = "resize rand_crop random_resized_crop max_rotate_angle max_aspect_ratio min_aspect_ratio
    max_shear_ratio max_crop_size min_crop_size max_random_scale min_random_scale max_random_area min_random_area
    max_img_size min_img_size brightness contrast saturation pca_noise random_h random_s random_l rotate fill_value
    data_shape inter_method pad";
const MOMENTS: &str = "mean_img mean_r mean_g mean_b mean_a std_r std_g std_b std_a scale";
const DETECTION_RECORDS: &str = "path_imglist path_imgrec aug_seq label_width data_shape preprocess_threads verbose
    num_parts part_index shuffle_chunk_size shuffle_chunk_seed label_pad_width label_pad_value shuffle seed verbose";
const DETECTION_AUGMENTING: &str = "resize rand_crop_prob min_crop_scales max_crop_scales min_crop_aspect_ratios
    max_crop_aspect_ratios min_crop_overlaps max_crop_overlaps min_crop_sample_coverages max_crop_sample_coverages
    min_crop_object_coverages max_crop_object_coverages num_crop_sampler crop_emit_mode emit_overlap_thresh
    max_crop_trials rand_pad_prob max_pad_scale max_random_hue random_hue_prob max_random_saturation
    random_saturation_prob max_random_illumination random_illumination_prob max_random_contrast random_contrast_prob
    rand_mirror_prob fill_value inter_method data_shape resize_mode seed";

const IMAGES: Kind = Kind {
    name: "ImageRecordIter",
    summary: "Reads, augments and normalises the images of a RecordIO file.",
    listed: &[
        RECORDS,
        BATCHES,
        AUGMENTING,
        "seed mirror rand_mirror",
        MOMENTS,
        "max_random_contrast max_random_illumination verbose",
    ],
    declared: images::classification_fields,
    defaults: &[],
    open: |attrs| images::open_classification(attrs, settings::parse::<Delivery>(attrs)?.dtype()),
};

const BYTE_IMAGES: Kind = Kind {
    name: "ImageRecordUInt8Iter",
    summary: "Reads and augments the images of a RecordIO file, as uint8.",
    listed: &[RECORDS, BATCHES, AUGMENTING],
    open: |attrs| images::open_classification(attrs, DType::U8),
    ..IMAGES
};

pub static KINDS: [Kind; 9] = [
    Kind {
        name: "CSVIter",
        summary: "Reads the rows of CSV files.",
        listed: &["data_csv data_shape label_csv label_shape", BATCHES],
        declared: csv::Csv::fields,
        defaults: &[],
        open: csv::open,
    },
    Kind {
        name: "ImageDetRecordIter",
        summary: "Reads and augments the images of a RecordIO file, and the boxes of the objects in them.",
        listed: &[DETECTION_RECORDS, BATCHES, DETECTION_AUGMENTING, MOMENTS, "verbose"],
        declared: images::detection_fields,
        defaults: &[
            ("path_imgrec", "'./data/imgrec.rec'"),
            ("aug_seq", "'det_aug_default'"),
            ("label_width", "'-1'"),
            ("fill_value", "'127'"),
            ("std_r", "0"),
            ("std_g", "0"),
            ("std_b", "0"),
            ("std_a", "0"),
        ],
        open: images::open_detection,
    },
    Kind { name: "ImageRecordIter_v1", ..IMAGES },
    Kind { name: "ImageRecordUInt8Iter_v1", ..BYTE_IMAGES },
    IMAGES,
    BYTE_IMAGES,
    Kind {
        name: "ImageRecordInt8Iter",
        summary: "Reads and augments the images of a RecordIO file, and subtracts their mean to give int8.",
        open: |attrs| images::open_classification(attrs, DType::I8),
        ..BYTE_IMAGES
    },
    Kind {
        name: "LibSVMIter",
        summary: "Reads the sparse rows of LibSVM files, as csr arrays.",
        listed: &["data_libsvm data_shape label_libsvm label_shape num_parts part_index", BATCHES],
        declared: libsvm::LibSvm::fields,
        defaults: &[],
        open: libsvm::open,
    },
    Kind {
        name: "MNISTIter",
        summary: "Reads the IDX files of MNIST, with pixels divided by 256.",
        listed: &["image label batch_size shuffle flat seed silent num_parts part_index prefetch_buffer ctx dtype"],
        declared: mnist::Mnist::fields,
        defaults: &[("shuffle", "1")],
        open: mnist::open,
    },
];
