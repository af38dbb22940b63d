//! Reads the IDX files of MNIST and its relatives, which are small enough to hold.

use mxide_graph::Attrs;
use mxide_graph::file_kind::FileKind;
use mxide_graph::prelude::*;
use mxide_kernels::random::Mt;
use mxide_ops_image::Draws;
use mxide_runtime::files;

use crate::batches::{Batch, Batches};
use crate::settings::{self, Delivery, Order, Shard, batch_spec};

params! {
    pub struct Mnist {
        /// The file of images.
        image: String = "./train-images-idx3-ubyte".into(),
        /// The file of labels.
        label: String = "./train-labels-idx1-ubyte".into(),
        /// The number of samples in a batch. Those that fill no batch are left out.
        batch_size: i32 = 128,
        /// Give each image as a vector.
        flat: bool = false,
        /// Do not report what was loaded.
        silent: bool = false,
    }
}

/// The shape and the elements of an IDX file of bytes.
fn read_idx(path: &str, rank: usize) -> Result<(Vec<usize>, Vec<u8>)> {
    let mut bytes = files::read(&mxide_tensor::names::to_path(path))?;
    let shape = idx_shape(&bytes, rank).map_err(|error| {
        FileKind::explain(error, &bytes, |kind| kind == FileKind::Idx).within(format_args!("cannot read {path}"))
    })?;
    bytes.drain(..header_len(rank));
    Ok((shape, bytes))
}

fn header_len(rank: usize) -> usize {
    4 * (rank + 1)
}

fn idx_shape(bytes: &[u8], rank: usize) -> Result<Vec<usize>> {
    let header_len = header_len(rank);
    ensure!(bytes.len() >= header_len, "the file ends early, in its header");
    let is_other = matches!(bytes[..], [0, 0, 8..=14, found, ..] if bytes[2] != 8 || usize::from(found) != rank);
    ensure!(!is_other, "it must hold bytes in {rank} dimensions, but has type {} and {}", bytes[2], bytes[3]);
    let words = bytes[4..header_len].as_chunks().0.iter();
    let shape: Vec<_> = words.map(|&word| u32::from_be_bytes(word) as usize).collect();
    let (wanted, found) = (shape.iter().fold(1, |size, &len| len.saturating_mul(size)), bytes.len() - header_len);
    ensure!(wanted <= found, "the file ends early, or is no IDX file: it has {found} bytes for the shape {shape:?}");
    ensure!(wanted > 0, "it holds nothing: its shape is {shape:?}");
    Ok(shape)
}

struct Digits {
    pixels: Vec<u8>,
    labels: Vec<u8>,
    order: Vec<u64>,
    given: usize,
    spec: Spec,
}

impl Batches for Digits {
    fn restart(&mut self, _: u64) -> Result<()> {
        self.given = 0;
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Batch>> {
        let (shape, dtype) = (&self.spec.shape, self.spec.dtype);
        let Some(index) = self.order[self.given..].get(..shape[0]) else { return Ok(None) };
        self.given += index.len();
        let gather = |bytes: &[u8], shape: &Shape, scale: f32| {
            let len = shape.size_of(1..);
            let mut floats = OwnedTensor::new(Spec::new(shape, DType::F32))?;
            for (values, &sample) in floats.view_mut().data::<f32>().chunks_mut(len).zip(index) {
                let pairs = values.iter_mut().zip(&bytes[sample as usize * len..]);
                pairs.for_each(|(value, &byte)| *value = f32::from(byte) * scale);
            }
            if dtype == DType::F32 { Ok(floats) } else { OwnedTensor::converted(floats.view(), dtype) }
        };
        let (data, label) = (gather(&self.pixels, shape, 1.0 / 256.0)?, gather(&self.labels, &[shape[0]].into(), 1.0)?);
        Batch::new(data, label, fallible::to_vec(index)?).map(Some)
    }
}

pub fn open(attrs: &Attrs) -> Result<Box<dyn Batches>> {
    let Mnist { image, label, batch_size, flat, silent } = settings::parse(attrs)?;
    let (Order { shuffle, seed }, dtype) = (settings::parse(attrs)?, settings::parse::<Delivery>(attrs)?.dtype());
    ensure!(dtype.is_float(), "the pixels lie between 0 and 1, which {dtype} cannot hold");
    let (part, parts) = settings::parse::<Shard>(attrs)?.checked()?;
    let ((shape, pixels), (label_shape, labels)) = (read_idx(&image, 3)?, read_idx(&label, 1)?);
    let counts = format!("{image} has {} images, but {label} has {} labels", shape[0], label_shape[0]);
    ensure!(shape[0] <= label_shape[0], "{counts}");
    if shape[0] < label_shape[0] {
        crate::report(format_args!("MNISTIter: {counts}; the first are used"));
    }
    let mut order = (shape[0] as u64 * part / parts..shape[0] as u64 * (part + 1) / parts).try_vec()?;
    let count = order.len();
    ensure!((1..=count).contains(&(batch_size as usize)), "batch_size must be 1 to {count}, but is {batch_size}");
    if shuffle {
        Mt::new(seed as u32).shuffle(&mut order);
    }
    let sample = if flat { &[shape[1] * shape[2]][..] } else { &[1, shape[1], shape[2]] };
    let spec = batch_spec(batch_size as usize, sample, dtype)?;
    if !silent {
        crate::report(format_args!("MNISTIter: {count} images from {image}, in batches of shape {}", spec.shape));
    }
    Ok(Box::new(Digits { pixels, labels, order, given: 0, spec }))
}
