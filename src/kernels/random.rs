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
    foreign: Vec<u64>,
    serial: Option<Mt>,
}

impl Generator {
    pub fn new(seed: u32, device_id: u32) -> Self {
        Self { seed, device_id, streams: Vec::new(), foreign: Vec::new(), serial: None }
    }

    fn first_seed(&self) -> u32 {
        self.seed.wrapping_mul(127).wrapping_add(self.device_id)
    }

    /// The separate stream from which MXNet's NumPy samplers draw whole arrays.
    pub fn serial_stream(&mut self) -> &mut Mt {
        let seed = self.first_seed();
        self.serial.get_or_insert_with(|| Mt::new(seed))
    }

    /// The first `count` streams, at most [`STREAMS`], seeded as MXNet's CPU build seeds its own.
    pub fn streams(&mut self, count: usize) -> &mut [Mt] {
        let (first, count) = (self.first_seed(), count.min(STREAMS));
        let missing = self.streams.len()..count;
        self.streams.extend(missing.map(|index| Mt::new(first.wrapping_add(index as u32))));
        &mut self.streams[..count]
    }

    /// Streams with the same seeds for C++ code, as an array of libstdc++'s `std::mt19937`: 624 words and a position.
    pub fn foreign_streams(&mut self) -> &mut [u64] {
        const WORDS: u32 = 624;
        for index in self.foreign.len() / (WORDS as usize + 1)..STREAMS {
            let mut word = self.first_seed().wrapping_add(index as u32);
            for position in 1..=WORDS {
                self.foreign.push(word.into());
                word = (word ^ (word >> 30)).wrapping_mul(1_812_433_253).wrapping_add(position);
            }
            self.foreign.push(WORDS.into());
        }
        &mut self.foreign
    }
}
