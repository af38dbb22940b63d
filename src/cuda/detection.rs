//! What detectors need beyond expressions: non-maximum suppression, and the pooling of regions by samples.

use mxide_tensor::{DType, Result};

use crate::kernel::{Kernel, THREADS, are_large};
use crate::settings::IS_DETERMINISTIC;
use crate::{Session, View, unsupported};

/// Lists of boxes. Each view is dense, and starts with the axes (list, box).
pub struct Candidates {
    /// Minus infinity marks a box that is out of the running.
    pub scores: View,
    /// Left, top, right and bottom, in the scores' type.
    pub corners: View,
    /// Only boxes of one class suppress each other.
    pub classes: View,
}

/// How ROIAlign samples a region. The pooled array's shape gives the bins.
pub struct Alignment {
    pub scale: f64,
    /// The samples along each side of a bin, or 0 for about one to a pixel.
    pub samples: usize,
    pub most_samples: f64,
    pub is_position_sensitive: bool,
    pub is_aligned: bool,
}

const POOL: &str = "
T total = 0;
for_terms([&](I at, T weight) { total += weight * T(widen(images[at])); });
store(pooled + i, total);";

const SPREAD: &str = "for_terms([&](I at, T weight) { add_atomically(images + at, weight * T(widen(pooled[i]))); });";

impl Session {
    /// Sets each list of `survivors` to the positions of those of its best `most` boxes that no better survivor
    /// overlaps by more than `threshold`, best first, and then to -1.
    pub fn suppress(&self, boxes: &Candidates, most: usize, threshold: f64, survivors: &View) -> Result<()> {
        let Candidates { scores, corners, classes } = boxes;
        let [lists, count] = [0, 1].map(|axis| scores.shape[axis]);
        let size = lists * count;
        let order = self.order(&scores.reshaped([lists, count]), false)?;
        let is_dropped = self.temporary([size], DType::U8)?;
        self.clear(&is_dropped)?;

        let mut kernel = Kernel::new(self, scores.dtype, are_large([corners]));
        kernel.array("scores", scores, size).array("corners", corners, 4 * size).array("classes", classes, size);
        kernel.array("order", &order, size).array("is_dropped", &is_dropped, size).array("survivors", survivors, size);
        kernel.size("count", count).size("most", most.min(count)).number("threshold", threshold);
        kernel.for_each_job(lists, THREADS, include_str!("source/suppress.cu"))
    }

    /// Each row of `regions` is (image, left, top, right, bottom). One whose image is out of range gives zeros.
    pub fn align_regions(&self, how: &Alignment, images: &View, regions: &View, pooled: &View) -> Result<()> {
        self.on_regions(how, [images, regions, pooled], POOL)
    }

    /// The adjoint of [`align_regions`](Self::align_regions). It adds in no fixed order.
    pub fn spread_regions(&self, how: &Alignment, pooled: &View, regions: &View, images: &View) -> Result<()> {
        if *IS_DETERMINISTIC {
            return unsupported();
        }
        self.accumulate(images, |sums| self.on_regions(how, [sums, regions, pooled], SPREAD))
    }

    fn on_regions(&self, how: &Alignment, [images, regions, pooled]: [&View; 3], statements: &str) -> Result<()> {
        let [batch, planes, height, width] = images.shape[..] else { unreachable!("images have four axes") };
        let [count, channels, bin_rows, bin_columns] = pooled.shape[..] else { unreachable!("so have bins") };
        assert_eq!(planes, if how.is_position_sensitive { channels * bin_rows * bin_columns } else { channels });
        let mut kernel = Kernel::new(self, images.dtype.as_float(), are_large([images, regions, pooled]));
        kernel.array("images", images, images.shape.size()).array("pooled", pooled, pooled.shape.size());
        kernel.array("regions", regions, 5 * count).size("batch", batch).size("height", height).size("width", width);
        kernel.size("channels", channels).size("bin_rows", bin_rows).size("bin_columns", bin_columns);
        kernel.number("scale", how.scale).size("fixed_samples", how.samples).number("most_samples", how.most_samples);
        kernel.size("is_sensitive", how.is_position_sensitive.into()).size("is_aligned", how.is_aligned.into());
        kernel.for_each(pooled.shape.size(), &[include_str!("source/align.cu"), statements].concat())
    }
}
