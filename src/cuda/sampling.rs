//! Samplers whose threads draw until they are content.

use std::ops::Range;

use mxide_tensor::{DType, Result, Shape};

use crate::kernel::Kernel;
use crate::{Session, View};

/// Marsaglia and Tsang's method, as on the CPU.
const GAMMA: &str = "
u64 draws = u64(i) << 8;
const auto next = [&] { return 1 - uniform(0.0, key, draws++); };
const double alpha = samples[i], centre = (alpha < 1 ? alpha + 1 : alpha) - 1.0 / 3;
const double boost = alpha < 1 ? pow(next(), 1 / alpha) : 1;
for (int tries = 0; tries < 80; tries++) {
  const double radius = sqrt(-2 * log(next())), deviate = radius * cos(6.283185307179586 * next());
  const double root = 1 + deviate / sqrt(9 * centre), cube = root * root * root;
  samples[i] = centre * fabs(cube) * boost;
  if (cube > 0 && log(next()) < 0.5 * deviate * deviate + centre * (1 - cube + log(cube))) break;
}";

/// Words below the threshold are drawn again, which leaves a whole number of them for each remainder. Fewer than half
/// are.
const INTEGERS: &str = "
const u64 threshold = -span % span;
u64 draws = u64(i) << 8, word = random_bits(key, draws++);
for (int tries = 0; tries < 255 && word < threshold; tries++) word = random_bits(key, draws++);
samples[i] = i64(low + word % span);";

impl Session {
    /// Fills a dense view of an integer type with integers of a range that is not empty, all equally likely.
    pub fn fill_with_integers(&self, key: u64, range: Range<i64>, samples: &View) -> Result<()> {
        assert!(!range.is_empty());
        self.is_repeatable.set(false);
        let count = samples.shape.size();
        let mut kernel = Kernel::new(self, DType::I64, true);
        kernel.array("samples", samples, count).size("key", key as usize);
        kernel.size("low", range.start as usize).size("span", range.end.abs_diff(range.start) as usize);
        kernel.for_each(count, INTEGERS)
    }

    /// A sample of the gamma distribution, with scale 1, for each of the shape parameters.
    pub fn gamma_samples(&self, key: u64, alpha: &View, shape: &Shape) -> Result<View> {
        self.is_repeatable.set(false);
        let samples = self.compute(shape, DType::F64, [alpha], |[alpha]| alpha)?;
        let mut kernel = Kernel::new(self, DType::F64, true);
        kernel.array("samples", &samples, shape.size()).size("key", key as usize).for_each(shape.size(), GAMMA)?;
        Ok(samples)
    }
}
