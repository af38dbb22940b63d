//! Groups samples into batches, and those into epochs.

use std::sync::Arc;

use mxide_graph::Attrs;
use mxide_runtime::Array;
use mxide_tensor::{Device, OwnedTensor, Result, TryGrow, ensure};

use crate::settings::{self, Batching};

#[derive(Clone)]
pub struct Batch {
    pub data: Array,
    pub label: Array,
    /// What identifies each sample in its file.
    pub index: Arc<Vec<u64>>,
    /// How many of the last samples only fill the batch.
    pub pad: usize,
}

impl Batch {
    /// Labels of one number each become a vector.
    pub(crate) fn new(data: OwnedTensor, mut label: OwnedTensor, mut index: Vec<u64>) -> Result<Self> {
        let len = data.spec.shape[0];
        if label.spec.shape.size() == len {
            label.spec.shape = [len].into();
        }
        index.try_resize(len, 0)?;
        let [data, label] = [data, label].map(|tensor| Array::holding(tensor, Device::CPU));
        Ok(Self { data, label, index: index.into(), pad: 0 })
    }
}

/// Where an iterator's batches come from.
pub trait Batches: Send {
    /// Starts a pass over the data. Its random choices depend on `pass`, and not on how far earlier ones got.
    fn restart(&mut self, pass: u64) -> Result<()>;
    /// The next batch of this epoch.
    fn next(&mut self) -> Result<Option<Batch>>;

    /// If the last batch was filled from a new pass, starts the next epoch with the rest of that pass, and names it.
    fn resume(&mut self) -> Option<u64> {
        None
    }
}

pub trait Samples: Send {
    type Sample;

    /// As [`Batches::restart`].
    fn restart(&mut self, pass: u64) -> Result<()>;
    fn next(&mut self) -> Result<Option<Self::Sample>>;
    /// A batch that holds zeros after the samples.
    fn assemble(&self, samples: &[Self::Sample], batch_size: usize) -> Result<Batch>;
    /// The files, for messages.
    fn origin(&self) -> &str;
}

pub struct Batcher<S> {
    samples: S,
    settings: Batching,
    pass: u64,
    wraps: u64,
    has_ended: bool,
    /// Whether the pass has given no sample yet.
    is_fresh: bool,
    is_resumed: bool,
}

impl<S: Samples + 'static> Batcher<S> {
    pub fn boxed(samples: S, attrs: &Attrs) -> Result<Box<dyn Batches>> {
        let settings: Batching = settings::parse(attrs)?;
        ensure!(settings.batch_size > 0, "batch_size must be positive");
        Ok(Box::new(Self { samples, settings, pass: 0, wraps: 0, has_ended: false, is_fresh: true, is_resumed: false }))
    }
}

impl<S: Samples> Batcher<S> {
    fn fill(&mut self, taken: &mut Vec<S::Sample>) -> Result<()> {
        while taken.len() < self.settings.batch_size as usize {
            let Some(sample) = self.samples.next()? else { break };
            taken.try_push(sample)?;
            self.is_fresh = false;
        }
        ensure!(!self.is_fresh, "there are no samples to read in {}", self.samples.origin());
        Ok(())
    }
}

impl<S: Samples> Batches for Batcher<S> {
    fn restart(&mut self, pass: u64) -> Result<()> {
        self.pass = pass;
        self.wraps = 0;
        self.has_ended = false;
        self.is_fresh = true;
        self.samples.restart(pass)
    }

    fn next(&mut self) -> Result<Option<Batch>> {
        let batch_size = self.settings.batch_size as usize;
        let mut taken = Vec::new();
        if !self.has_ended {
            self.fill(&mut taken)?;
        }
        if taken.is_empty() && self.is_resumed {
            // The padding used up the whole pass, and an epoch must not be empty.
            self.restart(self.pass + 1)?;
            self.fill(&mut taken)?;
        }
        self.is_resumed = false;
        let pad = batch_size - taken.len();
        self.has_ended = pad > 0;
        if taken.is_empty() {
            return Ok(None);
        }
        while self.settings.round_batch && taken.len() < batch_size {
            self.wraps += 1;
            self.is_fresh = true;
            self.samples.restart(self.pass + self.wraps)?;
            self.fill(&mut taken)?;
        }
        Ok(Some(Batch { pad, ..self.samples.assemble(&taken, batch_size)? }))
    }

    fn resume(&mut self) -> Option<u64> {
        let wraps = std::mem::take(&mut self.wraps);
        self.pass += wraps;
        self.has_ended = false;
        self.is_resumed = wraps > 0;
        (wraps > 0).then_some(self.pass)
    }
}
