//! Boxes that are turned about their centres.

use mxide_graph::prelude::*;

use super::Pooling;
use crate::blend::interpolate;
use crate::images;

/// The most samples that a region may take, which keeps a wild box from taking hours and all memory.
const MOST_SAMPLES: f64 = (1 << 22) as f64;

params! {
    pub struct Rotated {
        /// The number of rows and columns of bins.
        pooled_size: Dims,
        /// The factor from the boxes' coordinates to the data's.
        spatial_scale: f32,
        /// The number of samples along each side of a bin; about one for each pixel unless it is positive.
        sampling_ratio: i32 = -1,
    }
}

/// Sorts terms by pixel, and adds up those of one pixel.
fn merge(terms: &mut Vec<(usize, f64)>) {
    terms.sort_unstable_by_key(|term| term.0);
    terms.dedup_by(|next, kept| {
        kept.1 += if next.0 == kept.0 { next.1 } else { 0.0 };
        next.0 == kept.0
    });
}

impl Pooling for Rotated {
    const COLUMNS: usize = 6;
    /// Each bin's pixels and their weights.
    type Plan = Vec<Vec<(usize, f64)>>;

    fn output(&self, channels: usize) -> Result<[usize; 3]> {
        let [height, width] = images::pair("pooled_size", &self.pooled_size, 1)?;
        Ok([channels, height, width])
    }

    fn plan<T: Float>(&self, region: &[T], [height, width]: [usize; 2]) -> Result<Self::Plan> {
        let [_, rows, columns] = self.output(0)?;
        let [x, y, wide, high] = std::array::from_fn(|at| region[at] * self.spatial_scale.cast());
        let [(high, down), (wide, across)] = [(high, rows), (wide, columns)].map(|(extent, bins)| {
            let (extent, fixed) = (extent.max(T::ONE), self.sampling_ratio);
            (extent.as_f64(), if fixed > 0 { fixed.into() } else { (extent / T::of_i64(bins as i64)).ceil().as_f64() })
        });
        let samples = down * across * (rows * columns) as f64;
        ensure!(samples <= MOST_SAMPLES, "the region {region:?} would take {samples} samples");
        let (sin, cos) = region[4].as_f64().to_radians().sin_cos();
        let places = |bin: usize, bins: usize, extent: f64, samples: f64| {
            let share = move |sample| (bin as f64 + (f64::from(sample) + 0.5) / samples) / bins as f64;
            (0..samples as u32).map(move |sample| extent * (share(sample) - 0.5))
        };
        let is_near = |place: f64, len: usize| len > 0 && (-1.0..=len as f64).contains(&place);
        let mut terms = Vec::new();
        let bin = |bin: usize| {
            terms.clear();
            for v in places(bin / columns, rows, high, down) {
                for u in places(bin % columns, columns, wide, across) {
                    let (x, y) = (u * cos + v * sin + x.as_f64(), v * cos - u * sin + y.as_f64());
                    if is_near(y, height) && is_near(x, width) {
                        terms.make_room(4)?;
                        interpolate(y, height, |row, a| {
                            interpolate(x, width, |column, b| {
                                terms.push((row * width + column, a * b / (down * across)))
                            });
                        });
                    }
                }
            }
            merge(&mut terms);
            fallible::to_vec(&terms)
        };
        (0..rows * columns).map(bin).try_values()
    }

    #[inline(always)]
    fn terms<T: Float>(plan: &Self::Plan, _: &[T], _: usize, mut take: impl FnMut(usize, usize, T)) {
        for (bin, terms) in plan.iter().enumerate() {
            terms.iter().for_each(|&(pixel, weight)| take(bin, pixel, T::of_f64(weight)));
        }
    }
}
