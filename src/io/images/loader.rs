//! Decodes and augments the records of a batch on several threads, each straight into its place.

use std::sync::Mutex;
use std::thread;

use mxide_graph::Attrs;
use mxide_graph::prelude::*;
use mxide_kernels::random::Mt;
use mxide_ops_image::Image;
use mxide_ops_image::decode::{Turn, decode};
use mxide_runtime::{Array, files, params_file};
use mxide_tensor::{Device, lock};

use super::labels::Labels;
use super::planes::Planes;
use super::records::{Record, Records, generator};
use super::{Augment, Picture, augmenters};
use crate::batches::{Batch, Batcher, Batches, Samples};
use crate::settings::{self, Order, Shard, batch_spec};

params! {
    pub struct Loading {
        /// The augmenters to apply in turn, with commas between: aug_default or det_aug_default.
        aug_seq: String = "aug_default".into(),
        /// The channels (1, 3 or 4), height and width of an image.
        data_shape: Dims,
        /// The most threads to decode with.
        preprocess_threads: i32 = 4,
        /// Report what is being read.
        verbose: bool = true,
        /// The GPU that the batches are for. They are in ordinary memory for any.
        #[ignored = "batches are in ordinary memory for any device"]
        device_id: i32 = 0,
        /// A seed with which every epoch is augmented alike.
        seed_aug: Option<i32> = None,
    }
}

pub struct Sample {
    record: Record,
    /// What its random choices depend on.
    seeds: [u64; 4],
}

pub struct Loader {
    pub records: Records,
    pub labels: Labels,
    pub planes: Planes,
    pub label_len: usize,
    pub label_padding: f32,
    /// Whether a label starts with the sizes of its picture and of itself.
    pub prefixes_sizes: bool,
    pub dtype: DType,
    augmenters: Vec<Box<dyn Augment>>,
    settings: Loading,
    threads: usize,
    /// The seed, the part, the pass, and the number of samples given in it.
    seeds: [u64; 4],
}

impl Loader {
    pub fn new(attrs: &Attrs, dtype: DType) -> Result<Self> {
        let settings: Loading = settings::parse(attrs)?;
        let shape = settings.data_shape.sizes("data_shape", 1)?;
        let [channels @ (1 | 3 | 4), height, width] = shape[..] else {
            bail!("data_shape must be 1, 3 or 4 channels, a height and a width, but is {shape}");
        };
        Image::check_size([height, width])?;
        let threads = settings.preprocess_threads;
        ensure!(threads > 0, "preprocess_threads must be positive, but is {threads}");
        let seed = settings.seed_aug.unwrap_or(settings::parse::<Order>(attrs)?.seed);
        let labels = Labels::new(settings::parse(attrs)?)?;
        Ok(Self {
            records: Records::open(attrs)?,
            augmenters: augmenters(&settings.aug_seq, attrs, [height, width])?,
            planes: Planes { by: settings::parse(attrs)?, shape: [channels, height, width], mean_image: None },
            label_len: labels.width().unwrap_or(0),
            label_padding: 0.0,
            prefixes_sizes: false,
            labels,
            dtype,
            threads: thread::available_parallelism().map_or(1, usize::from).min(threads as usize),
            seeds: [seed as u64, settings::parse::<Shard>(attrs)?.checked()?.0, 0, 0],
            settings,
        })
    }

    pub fn into_batches(mut self, attrs: &Attrs) -> Result<Box<dyn Batches>> {
        self.report(format_args!("Reading {} with {} threads", self.records.origin, self.threads));
        if !self.planes.by.mean_img.is_empty() && self.dtype != DType::U8 {
            let path = self.planes.by.mean_img.clone();
            if files::list(&mxide_tensor::names::to_path(&path)).is_err() {
                self.report(format_args!("Computing the mean image {path}"));
                let mean = Array::holding(self.mean_image()?, Device::CPU);
                params_file::save(&mxide_tensor::names::to_path(&path), &[Some(mean)], &["mean_img"], false)?;
            }
            self.planes.load_mean_image()?;
        }
        Batcher::boxed(self, attrs)
    }

    fn report(&self, message: std::fmt::Arguments) {
        if self.settings.verbose {
            crate::report(message);
        }
    }

    /// The mean of one pass's pixels, augmented but not normalised.
    fn mean_image(&mut self) -> Result<OwnedTensor> {
        const AT_ONCE: usize = 64;
        let shape = Shape::of(&self.planes.shape);
        let (mut sums, mut count) = (Scratch::<f64>::zeroed(shape.size())?, 0);
        self.restart(0)?;
        loop {
            let samples: Vec<_> =
                std::iter::from_fn(|| self.next().transpose()).take(AT_ONCE).collect::<Result<_>>()?;
            if samples.is_empty() {
                break;
            }
            let (mut data, _, _) = self.load::<u8>(&samples, samples.len())?;
            for image in data.view_mut().data::<u8>().chunks(sums.len()) {
                sums.iter_mut().zip(image).for_each(|(sum, &byte)| *sum += f64::from(byte));
            }
            count += samples.len();
        }
        ensure!(count > 0, "there are no images to average in {}", self.records.origin);
        sums.iter_mut().for_each(|sum| *sum /= count as f64);
        OwnedTensor::converted(Tensor::of(&shape, &sums), DType::F32)
    }

    fn picture(&self, record: &[u8], random: &mut Mt, label: &mut [f32], id: &mut u64) -> Result<Picture> {
        let mut contents = self.labels.unpack(record)?;
        let image = decode(contents.image, self.planes.shape[0], Turn::Always);
        let mut picture = Picture::from(image.map_err(|error| error.within(format_args!("id {}", contents.id)))?);
        for augmenter in &self.augmenters {
            picture = augmenter.apply(picture.into_image()?, &mut contents.label, random)?;
        }
        let [channels, most_height, most_width] = self.planes.shape;
        let [height, width] = picture.rect.size;
        ensure!(
            height <= most_height && width <= most_width,
            "its image is {height} high and {width} wide, which exceeds data_shape, and aug_seq names nothing to crop it"
        );
        if self.prefixes_sizes {
            let sizes = [channels, height, width, contents.label.len()];
            contents.label.make_room(sizes.len())?;
            contents.label.splice(..0, sizes.map(|len| len as f32));
        }
        ensure!(contents.label.len() <= label.len(), "its label has grown since the file was opened");
        label.fill(self.label_padding);
        label[..contents.label.len()].copy_from_slice(&contents.label);
        *id = contents.id;
        Ok(picture)
    }

    /// The data, the labels and the ids.
    fn load<T: Element>(&self, samples: &[Sample], batch_size: usize) -> Result<(OwnedTensor, OwnedTensor, Vec<u64>)> {
        let mut data = OwnedTensor::new(batch_spec(batch_size, &self.planes.shape, T::DTYPE)?)?;
        let mut labels = OwnedTensor::zeroed(batch_spec(batch_size, &[self.label_len], DType::F32)?)?;
        let mut ids = fallible::filled(0, samples.len())?;
        let len = data.spec.shape.size_of(1..);
        let (mut data_view, mut label_view) = (data.view_mut(), labels.view_mut());
        data_view.data::<T>()[samples.len() * len..].fill(T::default());
        let places = data_view.data::<T>().chunks_mut(len).zip(label_view.data().chunks_mut(self.label_len));
        let tasks = samples.iter().zip(&mut ids).zip(places);
        on_threads(self.threads.min(samples.len()), tasks, |((Sample { record, seeds }, id), (target, label))| {
            let mut random = generator(seeds);
            let picture = self.picture(&record.bytes, &mut random, label, id).map_err(|error| record.blame(error))?;
            self.planes.write(picture.region(), target, &mut random)
        })?;
        Ok((data, labels, ids))
    }
}

/// Gives the error of the first task that has one. The engine's pool is left to the network that is being trained.
fn on_threads<T>(
    count: usize,
    tasks: impl Iterator<Item = T> + Send,
    run: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let tasks = Mutex::new(tasks.enumerate());
    let errors = Mutex::new(Vec::new());
    let work = || {
        for (index, task) in std::iter::from_fn(|| lock(&tasks).next()) {
            if let Err(error) = run(task) {
                // Tasks are taken in order, so no later one can have the first error.
                return lock(&errors).push((index, error));
            }
        }
    };
    thread::scope(|scope| {
        // If a thread cannot start, the others do its work.
        (1..count).for_each(|_| _ = crate::new_thread().map(|thread| thread.spawn_scoped(scope, work)));
        work();
    });
    lock(&errors).drain(..).min_by_key(|&(index, _)| index).map_or(Ok(()), |(_, error)| Err(error))
}

impl Samples for Loader {
    type Sample = Sample;

    fn restart(&mut self, pass: u64) -> Result<()> {
        self.records.restart(pass)?;
        self.seeds[2..].copy_from_slice(&[if self.settings.seed_aug.is_some() { 0 } else { pass }, 0]);
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Sample>> {
        self.seeds[3] += 1;
        Ok(self.records.next()?.map(|record| Sample { record, seeds: self.seeds }))
    }

    fn assemble(&self, samples: &[Sample], batch_size: usize) -> Result<Batch> {
        let (mut data, labels, ids) = match self.dtype {
            DType::U8 => self.load::<u8>(samples, batch_size),
            DType::I8 => self.load::<i8>(samples, batch_size),
            _ => self.load::<f32>(samples, batch_size),
        }?;
        if data.spec.dtype != self.dtype {
            data = OwnedTensor::converted(data.view(), self.dtype)?;
        }
        Batch::new(data, labels, ids)
    }

    fn origin(&self) -> &str {
        &self.records.origin
    }
}
