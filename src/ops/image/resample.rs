//! Resizes images.

use mxide_graph::prelude::*;
use mxide_kernels::epilogue::to_byte;
use mxide_kernels::strided::copy_run;

use crate::taps::Taps;
use crate::{Image, Interpolation, Rect, Region};

/// Linear resizing of bytes has weights in 11-bit fixed point, and drops bits where OpenCV does, to equal it exactly.
const FIXED_ONE: f64 = 2048.0;
/// The exact kind has 8 bits, and drops none.
const EXACT_ONE: f64 = 256.0;

/// The size whose shorter side is `side`, in the same proportions.
pub fn with_shorter_side([height, width]: [usize; 2], side: usize) -> [usize; 2] {
    [height, width].map(|len| len.saturating_mul(side) / height.min(width).max(1))
}

/// How to make one rectangle of a resized image, without the rest.
pub struct Resizing {
    mode: Interpolation,
    down: Taps,
    across: Taps,
}

impl Resizing {
    pub fn new(mode: Interpolation, from: [usize; 2], to: [usize; 2], wanted: Rect) -> Result<Self> {
        let shrinks = from[0] >= to[0] && from[1] >= to[1];
        let mode = if from == to { Interpolation::Nearest } else { mode };
        let [down, across] = [(0, wanted.top), (1, wanted.left)].map(|(axis, start)| {
            let wanted = start..start + wanted.size[axis];
            match mode {
                Interpolation::Area if shrinks => Taps::averaging(from[axis], to[axis], wanted),
                _ => Taps::interpolating(mode, from[axis], to[axis], wanted),
            }
        });
        let is_linear = mode == Interpolation::Area && !shrinks;
        Ok(Self { mode: if is_linear { Interpolation::Linear } else { mode }, down: down?, across: across? })
    }

    fn row_len(&self, channels: usize) -> usize {
        self.across.pairs.len() / self.across.width * channels
    }

    pub fn is_nearest(&self) -> bool {
        self.mode == Interpolation::Nearest
    }

    /// Copies the nearest pixels, of any type.
    pub fn pick<T: Element>(&self, source: Region<T>, target: &mut [T]) {
        let (channels, len) = (source.channels, self.row_len(source.channels));
        parallel::for_rows(target, len, len, |first, target| {
            let rows = &self.down.pairs[first..][..target.len() / len];
            for (index, &(y, _)) in rows.iter().enumerate() {
                if index > 0 && rows[index - 1].0 == y {
                    target.copy_within((index - 1) * len..index * len, index * len);
                    continue;
                }
                let row = source.row(y);
                for (pixel, &(x, _)) in target[index * len..][..len].chunks_exact_mut(channels).zip(&self.across.pairs)
                {
                    copy_run(&row[x * channels..][..channels], pixel);
                }
            }
        });
    }

    pub fn bytes(&self, source: Region<u8>, target: &mut [u8]) -> Result<()> {
        match self.mode {
            Interpolation::Nearest => self.pick(source, target),
            Interpolation::Linear => {
                let fixed = |weight: f64| (weight * FIXED_ONE).round_ties_even() as i32;
                let term = |weight: i32, value: i32| (weight * (value >> 4)) >> 16;
                self.blend(source, target, i32::from, fixed, term, |sum| ((sum + 2) >> 2) as u8)?;
            }
            Interpolation::ExactLinear => {
                let fixed = |weight: f64| (weight * EXACT_ONE).round_ties_even() as i32;
                self.blend(source, target, i32::from, fixed, |a, b| a * b, |sum| ((sum + (1 << 15)) >> 16) as u8)?;
            }
            _ => self.blend(source, target, f32::from, f32::of_f64, |a, b| a * b, to_byte)?,
        }
        Ok(())
    }

    pub fn floats<T: Float>(&self, source: Region<T>, target: &mut [T]) -> Result<()> {
        self.blend(source, target, |value| value, T::of_f64, |a, b| a * b, |sum| sum)
    }

    /// The adjoint: adds each resized pixel to the pixels that made it, in an image `width` wide.
    pub fn spread(&self, resized: Region<f64>, width: usize, sums: &mut [f64]) {
        let channels = resized.channels;
        for (index, &(y, row_weight)) in self.down.pairs.iter().enumerate() {
            let row = resized.row(index / self.down.width);
            for (index, &(x, weight)) in self.across.pairs.iter().enumerate() {
                let pixel = &row[index / self.across.width * channels..][..channels];
                let sums = sums[(y * width + x) * channels..].iter_mut();
                sums.zip(pixel).for_each(|(sum, value)| *sum += value * weight * row_weight);
            }
        }
    }

    /// Resizes each source row that is needed once, then sums those rows with `term`.
    fn blend<T: Element, A: Element + std::ops::AddAssign + std::ops::Mul<Output = A>>(
        &self,
        source: Region<T>,
        target: &mut [T],
        widen: impl Fn(T) -> A + Copy + Sync,
        weigh: impl Fn(f64) -> A + Sync,
        term: impl Fn(A, A) -> A + Sync,
        narrow: impl Fn(A) -> T + Sync,
    ) -> Result<()> {
        let (len, slots, channels) = (self.row_len(source.channels), self.down.width.min(8), source.channels);
        let across = self.across.pairs.iter().map(|&(x, weight)| (x * channels, weigh(weight))).try_vec()?;
        // Each task resizes the source rows at its borders again, so it should have many.
        parallel::try_for_rows(target, len, len / 8, |first, target| {
            let (mut rows, mut sums) = (Scratch::<A>::new(len * slots)?, Scratch::<A>::new(len)?);
            let (rows, sums) = (&mut rows[..], &mut sums[..]);
            let mut held = vec![usize::MAX; slots];
            for (target, taps) in target.chunks_mut(len).zip(self.down.pairs.chunks(self.down.width).skip(first)) {
                sums.fill(A::default());
                for &(y, weight) in taps {
                    let (row, weight) = (&mut rows[y % slots * len..][..len], weigh(weight));
                    if std::mem::replace(&mut held[y % slots], y) != y {
                        vectorized!(f32, |_| match (channels, self.across.width) {
                            (3, 2) => blend_across::<3, _, _>(source.row(y), &across, 2, 3, row, widen),
                            (3, 4) => blend_across::<3, _, _>(source.row(y), &across, 4, 3, row, widen),
                            (3, width) => blend_across::<3, _, _>(source.row(y), &across, width, 3, row, widen),
                            (_, width) => blend_across::<1, _, _>(source.row(y), &across, width, channels, row, widen),
                        });
                    }
                    vectorized!(f32, |_| for (sum, &value) in sums.iter_mut().zip(&*row) {
                        *sum += term(weight, value);
                    });
                }
                vectorized!(f32, |_| for (value, &sum) in target.iter_mut().zip(&*sums) {
                    *value = narrow(sum);
                });
            }
            Ok(())
        })
    }
}

/// Resizes one row, `GROUP` channels at a time.
#[inline(always)]
fn blend_across<const GROUP: usize, T: Copy, A: Element + std::ops::AddAssign + std::ops::Mul<Output = A>>(
    source: &[T],
    taps: &[(usize, A)],
    width: usize,
    channels: usize,
    target: &mut [A],
    widen: impl Fn(T) -> A,
) {
    for (pixel, taps) in target.chunks_exact_mut(channels).zip(taps.chunks_exact(width)) {
        for (index, group) in pixel.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
            let mut sums = [A::default(); GROUP];
            for &(start, weight) in taps {
                let values = &source[start + index * GROUP..][..GROUP];
                (0..GROUP).for_each(|channel| sums[channel] += widen(values[channel]) * weight);
            }
            *group = sums;
        }
    }
}

/// One rectangle of what `source` is when resized to `size`.
pub fn resized(source: Region<u8>, mode: Interpolation, size: [usize; 2], wanted: Rect) -> Result<Image> {
    let mut image = Image::new(wanted.size, source.channels)?;
    Resizing::new(mode, source.size, size, wanted)?.bytes(source, &mut image.pixels)?;
    Ok(image)
}
