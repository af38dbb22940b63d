//! Decoding, resizing and recolouring images, and the operators that do so.

pub mod colour;
pub mod decode;
mod draws;
mod image;
mod operators;
pub mod resample;
mod taps;
mod warp;

pub use draws::Draws;
pub use image::{Image, Rect, Region};
pub use operators::operators;
pub use taps::Interpolation;
pub use warp::Warp;
