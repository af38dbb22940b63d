//! Which source positions make each position of a resized axis, and with what weights. It follows OpenCV.

use std::f64::consts::PI;
use std::ops::Range;

use mxide_tensor::{Result, error, fallible};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interpolation {
    Nearest,
    Linear,
    Cubic,
    Area,
    Lanczos,
    /// Linear, with coarser weights for bytes.
    ExactLinear,
}

impl Interpolation {
    /// In the order of their codes.
    const ALL: [Self; 6] = [Self::Nearest, Self::Linear, Self::Cubic, Self::Area, Self::Lanczos, Self::ExactLinear];

    pub fn from_code(code: i32) -> Result<Self> {
        let known = "0 (nearest), 1 (linear), 2 (cubic), 3 (area), 4 (Lanczos) or 5 (exact linear)";
        Self::ALL.get(code as usize).copied().ok_or_else(|| error!("the interpolation must be {known}, but is {code}"))
    }

    /// An image that keeps its size is copied, whatever the code.
    pub fn for_resizing(code: i32, from: [usize; 2], to: [usize; 2]) -> Result<Self> {
        if from == to { Ok(Self::Nearest) } else { Self::from_code(code) }
    }

    /// How many neighbours make a value that lies between two positions.
    pub(crate) fn width(self) -> usize {
        match self {
            Self::Nearest => 1,
            Self::Linear | Self::ExactLinear | Self::Area => 2,
            Self::Cubic => 4,
            Self::Lanczos => 8,
        }
    }

    /// The neighbours of a point `fraction` past a position, as offsets from it and weights.
    pub(crate) fn neighbours(self, fraction: f64) -> impl Iterator<Item = (isize, f64)> {
        let first = -((self.width() as isize - 1) / 2);
        let offsets = first..first + self.width() as isize;
        let weight = move |offset: isize| self.weight((offset as f64 - fraction).abs());
        let total: f64 = offsets.clone().map(weight).sum();
        offsets.map(move |offset| (offset, weight(offset) / total))
    }

    fn weight(self, distance: f64) -> f64 {
        const SHARPNESS: f64 = -0.75;
        let sinc = |x: f64| if x < 1e-9 { 1.0 } else { (PI * x).sin() / (PI * x) };
        match self {
            Self::Nearest => 1.0,
            Self::Linear | Self::ExactLinear | Self::Area => 1.0 - distance,
            Self::Cubic if distance <= 1.0 => ((SHARPNESS + 2.0) * distance - SHARPNESS - 3.0) * distance.powi(2) + 1.0,
            Self::Cubic => SHARPNESS * (distance - 1.0) * (distance - 2.0).powi(2),
            Self::Lanczos => sinc(distance) * sinc(distance / 4.0),
        }
    }
}

/// `width` pairs of a source position and a weight, for each target position.
pub struct Taps {
    pub width: usize,
    pub pairs: Vec<(usize, f64)>,
}

impl Taps {
    fn of(count: usize, width: usize, all: impl Iterator<Item = (usize, f64)>) -> Result<Self> {
        let mut pairs = fallible::with_capacity(count.saturating_mul(width))?;
        pairs.extend(all);
        Ok(Self { width, pairs })
    }

    pub fn interpolating(mode: Interpolation, from: usize, to: usize, wanted: Range<usize>) -> Result<Self> {
        let growth = to as f64 / from as f64;
        let step = growth.recip();
        let count = wanted.len();
        let pairs = wanted.flat_map(|target| {
            let (start, centre) =
                ((target as f64 * step).floor(), f64::from(((target as f64 + 0.5) * step - 0.5) as f32));
            let (base, fraction) = match mode {
                Interpolation::Nearest => (start, 0.0),
                Interpolation::Area => (start, (target as f64 + 1.0 - (start + 1.0) * growth).max(0.0).fract()),
                _ => (centre.floor(), centre - centre.floor()),
            };
            let inside = move |offset: isize| (base as isize + offset).clamp(0, from as isize - 1) as usize;
            mode.neighbours(fraction).map(move |(offset, weight)| (inside(offset), weight))
        });
        Self::of(count, mode.width(), pairs)
    }

    /// Weighs each source position by how much of it the target covers.
    pub fn averaging(from: usize, to: usize, wanted: Range<usize>) -> Result<Self> {
        let width = from.div_ceil(to) + usize::from(!from.is_multiple_of(to));
        let count = wanted.len();
        let pairs = wanted.flat_map(|target| {
            let (start, end) = (target * from, (target + 1) * from);
            (start / to..start / to + width).map(move |source| {
                let covered = end.min((source + 1) * to).saturating_sub(start.max(source * to));
                (source.min((end - 1) / to), covered as f64 / from as f64)
            })
        });
        Self::of(count, width, pairs)
    }
}
