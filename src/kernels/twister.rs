//! The Mersenne Twister MT19937 (Matsumoto and Nishimura, 1998).
//!
//! `rand_mt` gives the same words, but branches on a random bit for each, which made it the larger part of sampling.

const WORDS: usize = 624;
const MIDDLE: usize = 397;

#[derive(Clone)]
pub struct Mt {
    state: [u32; WORDS],
    used: usize,
}

impl Default for Mt {
    fn default() -> Self {
        Self::new(5489)
    }
}

impl Mt {
    pub fn new(seed: u32) -> Self {
        let mut state = [seed; WORDS];
        for at in 1..WORDS {
            state[at] = (state[at - 1] ^ (state[at - 1] >> 30)).wrapping_mul(1_812_433_253).wrapping_add(at as u32);
        }
        Self { state, used: WORDS }
    }

    /// The state's words, and then how many of them have been used: the layout of libstdc++'s `std::mt19937`.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        self.state.into_iter().map(u64::from).chain([self.used as u64])
    }

    #[inline]
    pub fn next_u32(&mut self) -> u32 {
        if self.used >= WORDS {
            self.twist();
        }
        let mut word = self.state[self.used];
        self.used += 1;
        word ^= word >> 11;
        word ^= (word << 7) & 0x9d2c_5680;
        word ^= (word << 15) & 0xefc6_0000;
        word ^ (word >> 18)
    }

    #[inline]
    pub fn next_u64(&mut self) -> u64 {
        u64::from(self.next_u32()) << 32 | u64::from(self.next_u32())
    }

    #[inline(never)]
    fn twist(&mut self) {
        let mix = |own: u32, next: u32, far: u32| {
            let joined = own & 0x8000_0000 | next & 0x7fff_ffff;
            far ^ (joined >> 1) ^ ((joined & 1).wrapping_neg() & 0x9908_b0df)
        };
        let state = &mut self.state;
        for at in 0..WORDS - MIDDLE {
            state[at] = mix(state[at], state[at + 1], state[at + MIDDLE]);
        }
        for at in WORDS - MIDDLE..WORDS - 1 {
            state[at] = mix(state[at], state[at + 1], state[at + MIDDLE - WORDS]);
        }
        state[WORDS - 1] = mix(state[WORDS - 1], state[0], state[MIDDLE - 1]);
        self.used = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_words_of_rand_mt() {
        for seed in [0, 1, 5489, u32::MAX] {
            let (mut ours, mut theirs) = (Mt::new(seed), rand_mt::Mt::new(seed));
            assert!((0..2000).all(|_| (ours.next_u32(), ours.next_u64()) == (theirs.next_u32(), theirs.next_u64())));
        }
    }
}
