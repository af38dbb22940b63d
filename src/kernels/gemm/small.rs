//! A product of blocks that are already in a cache, on one thread.

use mxide_tensor::Float;

use super::tile::{ROWS, Tile};
use crate::vector::{Vector, VectorKernel, dispatch_f32};

/// `output = left × right`, where `right` and `output` are dense rows of `vectors` vectors.
pub struct SmallProduct<T> {
    /// Element `(row, i)` is at `row * row_stride + i * step`.
    left: *const T,
    strides: (usize, usize),
    right: *const T,
    output: *mut T,
    rows: usize,
    depth: usize,
    vectors: usize,
    pub accumulate: bool,
    /// Memory to fetch meanwhile, and its length in bytes.
    pub upcoming: (*const u8, usize),
}

impl<T: Float> SmallProduct<T> {
    /// For f32 only.
    pub fn multiply(self) {
        dispatch_f32!(SmallProduct -> (), self)
    }

    /// # Safety
    /// The pointers are valid for these sizes, none of which is 0, until the product has run.
    pub unsafe fn new(
        (left, strides): (*const T, (usize, usize)),
        right: *const T,
        output: *mut T,
        [rows, depth, vectors]: [usize; 3],
    ) -> Self {
        Self { left, strides, right, output, rows, depth, vectors, accumulate: false, upcoming: (right.cast(), 0) }
    }
}

impl<T: Float> VectorKernel<T> for SmallProduct<T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Vector<T>>(self) {
        let tiles = self.rows.div_ceil(ROWS);
        let mut tile = Tile {
            left: [self.left; ROWS],
            runs: &[0],
            run_len: self.depth,
            step: self.strides.1,
            right: self.right,
            upcoming: self.upcoming.0,
            upcoming_step: self.upcoming.1.div_ceil(tiles * self.depth).min(64),
            output: self.output,
            offsets: [0; ROWS],
            last_lanes: V::LANES,
            accumulate: self.accumulate,
            bias: None,
            residual: None,
            clamp: None,
        };
        let (least_rows, taller_tiles, mut first) = (self.rows / tiles, self.rows % tiles, 0);
        for index in 0..tiles {
            let rows = least_rows + usize::from(index < taller_tiles);
            for row in 0..ROWS {
                tile.left[row] = self.left.wrapping_add((first + row) * self.strides.0);
                tile.offsets[row] = (first + row) * self.vectors * V::LANES;
            }
            // SAFETY: `new` was promised that the pointers are valid.
            unsafe { tile.run::<V>(rows, self.vectors) };
            (first, tile.upcoming) = (first + rows, tile.upcoming.wrapping_add(self.depth * tile.upcoming_step));
        }
    }
}
