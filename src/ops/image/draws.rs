//! The random numbers that augmenting needs.

use mxide_kernels::random::Mt;

pub trait Draws {
    /// An integer below a bound of 1 to 2³² - 1.
    fn below(&mut self, bound: usize) -> usize;
    fn between(&mut self, low: f32, high: f32) -> f32;

    /// A number no further from 0 than `limit`.
    fn within(&mut self, limit: f32) -> f32 {
        self.between(-limit, limit)
    }

    fn chance(&mut self, probability: f32) -> bool {
        self.between(0.0, 1.0) < probability
    }

    /// A fair coin. As in MXNet, it takes two words, of which the second decides.
    fn coin(&mut self) -> bool {
        self.chance(0.5);
        self.chance(0.5)
    }

    fn normal(&mut self, deviation: f32) -> f32 {
        let radius = (-2.0 * (1.0 - self.between(0.0, 1.0)).ln()).sqrt();
        deviation * radius * self.within(std::f32::consts::PI).cos()
    }

    /// Gives MXNet's order for the same seed.
    fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|index| items.swap(index, self.below(index + 1)));
    }
}

impl Draws for Mt {
    fn below(&mut self, bound: usize) -> usize {
        let bucket = (u32::MAX as usize / bound).max(1);
        loop {
            let drawn = self.next_u32() as usize / bucket;
            if drawn < bound {
                return drawn;
            }
        }
    }

    fn between(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * ((self.next_u32() >> 8) as f32 / (1 << 24) as f32)
    }
}
