//! The state behind random operators.

pub use crate::twister::Mt;

/// How many independent streams a [`Generator`] has.
pub const STREAMS: usize = 1024;

/// One device's random state. An operator gives each stream a fixed part of its output, whatever the thread count.
pub struct Generator {
    /// That of the first stream. Each of the others has the next number.
    first_seed: u32,
    serial_seed: u32,
    /// Seeded on first use, since few programs draw from all of them.
    streams: Vec<Mt>,
    foreign: Vec<u64>,
    serial: Option<Mt>,
}

impl Generator {
    pub fn new(seed: u32, device_id: u32) -> Self {
        let first_seed = seed.wrapping_mul(127).wrapping_add(device_id);
        Self { first_seed, serial_seed: first_seed, streams: Vec::new(), foreign: Vec::new(), serial: None }
    }

    /// What a device gets when it is seeded by itself.
    pub fn for_any_device(seed: u32) -> Self {
        Self { serial_seed: seed, ..Self::new(seed, 0) }
    }

    /// The separate stream from which MXNet's NumPy samplers draw whole arrays.
    pub fn serial_stream(&mut self) -> &mut Mt {
        self.serial.get_or_insert_with(|| Mt::new(self.serial_seed))
    }

    /// The first `count` streams, at most [`STREAMS`], seeded as MXNet's CPU build seeds its own.
    pub fn streams(&mut self, count: usize) -> &mut [Mt] {
        let (first, count) = (self.first_seed, count.min(STREAMS));
        let missing = self.streams.len()..count;
        self.streams.extend(missing.map(|index| Mt::new(first.wrapping_add(index as u32))));
        &mut self.streams[..count]
    }

    /// Streams with the same seeds for C++ code, as an array of libstdc++'s `std::mt19937`.
    pub fn foreign_streams(&mut self) -> &mut [u64] {
        if self.foreign.is_empty() {
            let seeds = (0..STREAMS as u32).map(|index| self.first_seed.wrapping_add(index));
            self.foreign = seeds.flat_map(|seed| Mt::new(seed).words().collect::<Vec<_>>()).collect();
        }
        &mut self.foreign
    }
}
