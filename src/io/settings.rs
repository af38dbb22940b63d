//! The parameters that several iterators share.

use mxide_graph::Attrs;
use mxide_graph::params::Params;
use mxide_graph::prelude::*;

/// Reads one group of parameters, and leaves the other attributes alone: front ends pass keys of their own.
pub fn parse<P: Params>(attrs: &Attrs) -> Result<P> {
    let known = P::fields().into_iter().filter_map(|field| attrs.get_key_value(field.name));
    P::parse(&known.map(|(key, value)| (key.clone(), value.clone())).collect())
}

params! {
    pub struct Batching {
        /// The number of samples in a batch.
        batch_size: u32,
        /// Fill the last batch with the next epoch's first samples, instead of with zeros.
        round_batch: bool = true,
    }
}

choice! {
    pub enum Consumer { Cpu = "cpu", Gpu = "gpu" }
}

params! {
    pub struct Delivery {
        /// The most batches to prepare ahead.
        prefetch_buffer: u64 = 4,
        /// Where the batches will be used. They are the same for both.
        #[ignored = "batches are the same for both"]
        ctx: Consumer = Consumer::Gpu,
        /// The element type of the data; float32 by default.
        dtype: Option<TypeIn<{ types::NUMBERS }>> = None,
    }
}

impl Delivery {
    pub fn dtype(&self) -> DType {
        self.dtype.map_or(DType::F32, |dtype| dtype.0)
    }
}

params! {
    pub struct Shard {
        /// The number of parts to divide the data into, one for each worker.
        num_parts: i32 = 1,
        /// The part to read.
        part_index: i32 = 0,
    }
}

impl Shard {
    /// The index and the count.
    pub fn checked(&self) -> Result<(u64, u64)> {
        let Self { num_parts, part_index } = *self;
        let exists = (0..num_parts).contains(&part_index);
        ensure!(exists, "part_index must be from 0 to num_parts - 1, but they are {part_index} and {num_parts}");
        Ok((part_index as u64, num_parts as u64))
    }
}

params! {
    pub struct Order {
        /// Give the samples in a random order.
        shuffle: bool = false,
        /// The seed of the random numbers.
        seed: i32 = 0,
    }
}

/// The shape of a batch of samples.
pub fn batch_spec(batch_size: usize, sample: &[usize], dtype: DType) -> Result<Spec> {
    let spec = Spec::new(Shape::of(&[&[batch_size], sample].concat()), dtype);
    spec.check()?;
    Ok(spec)
}
