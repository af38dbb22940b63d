//! A product of blocks that are already in a cache, on one thread.

use mxide_tensor::Float;

use super::kernels::{Fma, MOST_ROWS};
use super::tile::Tile;
use crate::vector::{Vector, VectorKernel, dispatch_once};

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
        dispatch_once!([f32] SmallProduct -> (), self)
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
        match self.vectors {
            1 => self.with_vectors::<V, 1>(),
            3 if const { V::PER_ROW > 2 } => self.with_vectors::<V, 3>(),
            4 if const { V::PER_ROW > 2 } => self.with_vectors::<V, 4>(),
            _ => self.with_vectors::<V, 2>(),
        }
    }
}

impl<T: Float> SmallProduct<T> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]
    fn with_vectors<V: Vector<T>, const C: usize>(self) {
        assert_eq!(self.vectors, C);
        let tiles = self.rows.div_ceil(MOST_ROWS);
        let mut tile = Tile::<Fma<T, V, 1>> {
            lhs: [self.left; MOST_ROWS],
            runs: &[0],
            steps: self.depth,
            stride: self.strides.1,
            overlap: 0,
            skipped_runs: 0,
            rhs: self.right,
            upcoming: self.upcoming.0,
            upcoming_step: self.upcoming.1.div_ceil(tiles * self.depth).min(64),
        };
        let (least_rows, taller_tiles) = (self.rows / tiles, self.rows % tiles);
        let mut first = 0;
        for index in 0..tiles {
            let rows = least_rows + usize::from(index < taller_tiles);
            for row in 0..MOST_ROWS {
                tile.lhs[row] = self.left.wrapping_add((first + row) * self.strides.0);
            }
            // SAFETY: `new` was promised that the pointers are valid, and only the first `rows` rows are used.
            unsafe {
                let sums = tile.sums(rows, [V::splat(T::ZERO); C]);
                for row in 0..MOST_ROWS {
                    for vector in (0..C).filter(|_| row < rows) {
                        let target = self.output.add(((first + row) * C + vector) * V::LANES);
                        let sum = sums[row][vector];
                        if self.accumulate { sum.add(V::load(target)) } else { sum }.store(target);
                    }
                }
            }
            first += rows;
            tile.upcoming = tile.upcoming.wrapping_add(self.depth * tile.upcoming_step);
        }
    }
}
