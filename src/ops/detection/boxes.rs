//! The geometry of upright boxes.

use mxide_graph::prelude::*;

choice! {
    /// A box is either (left, top, right, bottom) or (x, y, width, height).
    pub enum Format { Corner = "corner", Center = "center" }
}

/// A box as (left, top, right, bottom).
pub type Corners<T> = [T; 4];

pub fn half<T: Float>(value: T) -> T {
    value * T::of_f64(0.5)
}

pub fn corners<T: Float>([x, y, width, height]: [T; 4]) -> Corners<T> {
    [x - half(width), y - half(height), x + half(width), y + half(height)]
}

pub fn centred<T: Float>([left, top, right, bottom]: Corners<T>) -> [T; 4] {
    [half(left + right), half(top + bottom), right - left, bottom - top]
}

impl Format {
    pub fn convert<T: Float>(self, to: Self, values: [T; 4]) -> [T; 4] {
        match (self, to) {
            (Self::Center, Self::Corner) => corners(values),
            (Self::Corner, Self::Center) => centred(values),
            _ => values,
        }
    }
}

/// Branches that compile to one vector instruction, which `max` and `min` do not.
#[inline(always)]
fn larger<T: Float>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

#[inline(always)]
fn smaller<T: Float>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

#[inline(always)]
fn area<T: Float>([left, top, right, bottom]: Corners<T>) -> T {
    larger(right - left, T::ZERO) * larger(bottom - top, T::ZERO)
}

/// The area of the intersection over that of the union; 0 if there is no intersection.
#[inline(always)]
pub fn overlap<T: Float>(a: Corners<T>, b: Corners<T>) -> T {
    let shared = area([larger(a[0], b[0]), larger(a[1], b[1]), smaller(a[2], b[2]), smaller(a[3], b[3])]);
    if shared > T::ZERO { shared / (area(a) + area(b) - shared) } else { T::ZERO }
}

/// The shifts, in units of the anchor's size, and the logarithms of the stretches that take an anchor to a box.
pub fn offsets<T: Float>(anchor: Corners<T>, target: Corners<T>) -> [T; 4] {
    let ([x, y, width, height], target) = (centred(anchor), centred(target));
    [(target[0] - x) / width, (target[1] - y) / height, (target[2] / width).ln(), (target[3] / height).ln()]
}

/// Undoes [`offsets`], for an anchor in the centred format.
pub fn moved<T: Float>([x, y, width, height]: [T; 4], offsets: [T; 4]) -> Corners<T> {
    corners([offsets[0] * width + x, offsets[1] * height + y, offsets[2].exp() * width, offsets[3].exp() * height])
}

pub fn combined<T: Float>(a: [T; 4], b: [T; 4], combine: impl Fn(T, T) -> T) -> [T; 4] {
    std::array::from_fn(|at| combine(a[at], b[at]))
}

pub fn within_unit_square<T: Float>(corners: Corners<T>) -> Corners<T> {
    corners.map(|edge| edge.min(T::ONE).max(T::ZERO))
}

/// The number of anchors that all images share.
pub fn anchor_count(shape: &Shape) -> Result<usize> {
    let [1 | UNKNOWN, count, 4 | UNKNOWN] = shape[..] else {
        bail!("the anchors must have shape (1, count, 4), not {shape}")
    };
    Ok(count)
}
