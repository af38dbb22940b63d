//! The state behind random operators.

use rand_mt::Mt;

/// How many independent streams a [`Generator`] has.
pub const STREAMS: usize = 1024;

/// One device's random state. An operator gives each stream a fixed part of its output, whatever the thread count.
pub struct Generator {
    seed: u32,
    device_id: u32,
    /// Seeded on first use, since few programs draw from all of them.
    streams: Vec<Mt>,
}

impl Generator {
    pub fn new(seed: u32, device_id: u32) -> Self {
        Self { seed, device_id, streams: Vec::new() }
    }

    /// The first `count` streams, at most [`STREAMS`], seeded as MXNet's CPU build seeds its own.
    pub fn streams(&mut self, count: usize) -> &mut [Mt] {
        let (first, count) = (self.seed.wrapping_mul(127).wrapping_add(self.device_id), count.min(STREAMS));
        let missing = self.streams.len()..count;
        self.streams.extend(missing.map(|index| Mt::new(first.wrapping_add(index as u32))));
        &mut self.streams[..count]
    }
}
