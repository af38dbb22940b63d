//! A detection label: a header, then for each object its class, its box in fractions of the image, and anything else.

use std::ops::Range;

use mxide_tensor::{Result, TryCollect, TryGrow, ensure, fallible};

const CORNERS: Range<usize> = 1..5;

/// Left, top, right and bottom.
#[derive(Clone, Copy)]
pub struct Frame(pub [f32; 4]);

impl Frame {
    pub fn at([x, y]: [f32; 2], [width, height]: [f32; 2]) -> Self {
        Self([x, y, x + width, y + height])
    }

    pub fn extent(self, axis: usize) -> f32 {
        (self.0[axis + 2] - self.0[axis]).max(0.0)
    }

    pub fn area(self) -> f32 {
        self.extent(0) * self.extent(1)
    }

    pub fn shared_area(self, Self(other): Self) -> f32 {
        Self(std::array::from_fn(|at| if at < 2 { self.0[at].max(other[at]) } else { self.0[at].min(other[at]) }))
            .area()
    }

    pub fn holds_centre_of(self, Self(other): Self) -> bool {
        (0..2).all(|axis| (self.0[axis]..self.0[axis + 2]).contains(&((other[axis] + other[axis + 2]) / 2.0)))
    }

    /// What is inside another frame, in fractions of that.
    pub fn seen_from(self, view: Self) -> Self {
        Self(std::array::from_fn(|at| ((self.0[at] - view.0[at % 2]) / view.extent(at % 2)).clamp(0.0, 1.0)))
    }

    pub fn mirrored(self) -> Self {
        let [left, top, right, bottom] = self.0;
        Self([1.0 - right, top, 1.0 - left, bottom])
    }
}

pub struct Objects {
    header: Vec<f32>,
    objects: Vec<Vec<f32>>,
}

fn frame_of(object: &[f32]) -> Frame {
    Frame(std::array::from_fn(|at| object[CORNERS.start + at]))
}

impl Objects {
    /// Leaves out the boxes that are empty.
    pub fn parse(label: &[f32]) -> Result<Self> {
        let [header_len, object_len] = [0, 1].map(|at| label.get(at).map_or(0, |&len| len as usize));
        let (len, is_whole) = (label.len(), (2..=label.len()).contains(&header_len) && object_len >= CORNERS.end);
        ensure!(
            is_whole && (len - header_len).is_multiple_of(object_len),
            "a label of {len} values is no header of {header_len} (2 or more) and objects of {object_len} (5 or more)"
        );
        let objects = label[header_len..].chunks(object_len).filter(|object| frame_of(object).area() > 0.0);
        Ok(Self {
            header: fallible::to_vec(&label[..header_len])?,
            objects: objects.map(fallible::to_vec).try_values()?,
        })
    }

    pub fn frames(&self) -> impl Iterator<Item = Frame> {
        self.objects.iter().map(|object| frame_of(object))
    }

    /// Moves each box, or drops its object.
    pub fn update(&mut self, change: impl Fn(Frame) -> Option<Frame>) {
        self.objects.retain_mut(|object| {
            change(frame_of(object)).map(|frame| object[CORNERS].copy_from_slice(&frame.0)).is_some()
        });
    }

    pub fn into_label(self) -> Result<Vec<f32>> {
        let mut label = self.header;
        self.objects.iter().try_for_each(|object| label.try_extend_from_slice(object))?;
        Ok(label)
    }
}
