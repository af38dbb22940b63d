//! Attention with a query in each lane: the scores and the results are computed transposed.
//!
//! Both products then fill their vectors however small the heads are, and the softmax never sums across lanes.

#![allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]

use std::ops::Range;

use mxide_tensor::{Result, Scratch};

use super::{Attention, Job, Mask};
use crate::gemm::{Matrix, PanelLayout, SmallProduct};
use crate::transpose::transpose;
use crate::vector::{MOST_LANES, Vector, VectorKernel, dispatch, zip_lanes};
use crate::{parallel, vectorized};

/// The queries of the widest block.
const MOST_QUERIES: usize = 4 * MOST_LANES;
/// More keys or values than this crowd each other out of the cache, unless they are dense.
const MOST_SCATTERED: usize = 64;

/// What a block of queries is computed in. Each of the first three has a column for each query.
struct Workspace {
    queries: Scratch<f32>,
    scores: Scratch<f32>,
    mixed: Scratch<f32>,
    mask_rows: Scratch<f32>,
}

impl Job<'_> {
    /// Both scales are positive.
    pub(super) fn run_with_queries_in_lanes(&self) -> Result<()> {
        let Attention { heads, queries, keys, values, .. } = *self.attention;
        let PanelLayout { lanes, width, .. } = PanelLayout::of::<f32>();
        let vectors = queries.rows.div_ceil(lanes);
        let blocks = queries.rows.div_ceil(width);
        let first_query = |block: usize| queries.rows.min(vectors * block / blocks * lanes);

        // A head is shared out only if there are too few, since each part copies its keys and values again.
        let threads = parallel::available_threads();
        let parts = if heads.is_multiple_of(threads) { 1 } else { (4 * threads).div_ceil(heads).min(blocks) };
        parallel::try_for_each(parallel::ranges(heads * parts, self.attention.head_cost() / parts), |tasks| {
            let mut workspace = Workspace {
                queries: Scratch::new(queries.columns * width)?,
                scores: Scratch::new(keys.rows * width)?,
                mixed: Scratch::new(values.columns * width)?,
                mask_rows: Scratch::new(if self.mask.is_some() { keys.rows * width } else { 0 })?,
            };
            let (mut dense_keys, mut dense_values) = (None, None);
            for task in tasks {
                let head = task / parts;
                let keys = compact(keys.matrix(self.operands[1], head, 0..keys.rows), &mut dense_keys)?;
                let values = compact(values.matrix(self.operands[2], head, 0..values.rows), &mut dense_values)?;
                for block in (task % parts..blocks).step_by(parts) {
                    self.run_block(head, first_query(block)..first_query(block + 1), [keys, values], &mut workspace);
                }
            }
            Ok(())
        })
    }

    /// Each query of each head is in one call.
    fn run_block(&self, head: usize, rows: Range<usize>, [keys, values]: [Matrix<f32>; 2], workspace: &mut Workspace) {
        let attention = self.attention;
        let width = rows.len().next_multiple_of(PanelLayout::of::<f32>().lanes);
        let first = head * attention.queries.rows + rows.start;
        let queries = &mut workspace.queries[..keys.columns * width];
        let scores = &mut workspace.scores[..keys.rows * width];
        let mixed = &mut workspace.mixed[..values.columns * width];
        copy_padded(attention.queries.matrix(self.operands[0], head, rows.clone()).t(), queries);

        let mut scale = attention.inverse_temperature;
        if let Some(Mask { terms, window }) = self.mask {
            let mask_rows = &mut workspace.mask_rows[..rows.len() * keys.rows];
            window.read(terms, first * keys.rows, mask_rows);
            copy_padded(Matrix::new(mask_rows, rows.len(), keys.rows).t(), scores);
            vectorized!(f32, |_| queries.iter_mut().for_each(|query| *query *= attention.scale));
        } else {
            scale *= attention.scale;
        }
        multiply(keys, queries, scores, self.mask.is_some());
        let lengths = self.lengths.map_or(&[][..], |lengths| &lengths[first..][..rows.len()]);
        hide_keys(scores, width, lengths);
        let shares = dispatch(Exponentials { scores, width, scale });

        multiply(values.t(), scores, mixed, false);
        vectorized!(f32, |_| for mixed in mixed.chunks_exact_mut(width) {
            mixed.iter_mut().zip(&shares).for_each(|(mixed, share)| *mixed *= share);
        });
        for (query, _) in lengths.iter().enumerate().filter(|&(_, &len)| len < 1.0) {
            mixed[query..].iter_mut().step_by(width).for_each(|mixed| *mixed = 0.0);
        }
        let start = self.output.at(attention.output.start(head, rows.start));
        let target_row = |query: usize| start.wrapping_add(query * attention.output.row_stride);
        // SAFETY: the last row of the last head is in bounds, and no other task has these rows.
        unsafe { transpose(mixed, width, (values.columns, rows.len()), target_row) };
    }
}

/// The matrix, or its copy in `room` if its rows are many and far apart.
fn compact<'a>(matrix: Matrix<'a, f32>, room: &'a mut Option<Scratch<f32>>) -> Result<Matrix<'a, f32>> {
    if matrix.rows <= MOST_SCATTERED || matrix.row_stride <= matrix.columns {
        return Ok(matrix);
    }
    let copy = room.take().map_or_else(|| Scratch::new(matrix.rows * matrix.columns), Ok)?;
    let copy = room.insert(copy);
    copy_padded(matrix, copy);
    Ok(Matrix::new(copy, matrix.rows, matrix.columns))
}

/// Copies a matrix whose rows or columns are dense into the rows of `target`. If those are longer, they end in zeros.
fn copy_padded(matrix: Matrix<f32>, target: &mut [f32]) {
    let width = target.len() / matrix.rows;
    assert!(width >= matrix.columns && (matrix.column_stride == 1 || matrix.row_stride == 1));
    if width > matrix.columns {
        target.fill(0.0);
    }
    if matrix.column_stride == 1 {
        for (row, target) in target.chunks_exact_mut(width).enumerate() {
            target[..matrix.columns].copy_from_slice(&matrix.data[row * matrix.row_stride..][..matrix.columns]);
        }
        return;
    }
    let start = target.as_mut_ptr();
    // SAFETY: the target has that many rows, each with room for the columns.
    unsafe { transpose(matrix.data, matrix.column_stride, (matrix.columns, matrix.rows), |row| start.add(row * width)) }
}

/// `right` and `output` are dense rows of whole vectors.
fn multiply(left: Matrix<f32>, right: &[f32], output: &mut [f32], accumulate: bool) {
    let Matrix { data, rows, columns, row_stride, column_stride } = left;
    let (lanes, width) = (PanelLayout::of::<f32>().lanes, right.len() / columns);
    assert!((rows - 1) * row_stride + (columns - 1) * column_stride < data.len() && output.len() == rows * width);
    let left = (data.as_ptr(), (row_stride, column_stride));
    // SAFETY: the sizes have just been checked.
    let mut product =
        unsafe { SmallProduct::new(left, right.as_ptr(), output.as_mut_ptr(), [rows, columns, width / lanes]) };
    product.accumulate = accumulate;
    product.multiply();
}

/// Sets the scores past each query's length to minus infinity.
fn hide_keys(scores: &mut [f32], width: usize, lengths: &[f64]) {
    let mut ends = [usize::MAX; MOST_QUERIES];
    ends.iter_mut().zip(lengths).for_each(|(end, &len)| *end = len as usize);
    let Some(&shortest) = ends[..lengths.len()].iter().min() else { return };
    vectorized!(f32, |_| for (key, scores) in scores.chunks_exact_mut(width).enumerate().skip(shortest) {
        for (score, &end) in scores.iter_mut().zip(&ends) {
            *score = if key < end { *score } else { f32::NEG_INFINITY };
        }
    });
}

/// A softmax down each column, but for the division. It gives the reciprocals of the totals instead.
struct Exponentials<'a> {
    scores: &'a mut [f32],
    width: usize,
    scale: f32,
}

impl VectorKernel<f32> for Exponentials<'_> {
    type Output = [f32; MOST_QUERIES];

    #[inline(always)]
    fn run<V: Vector<f32>>(self) -> Self::Output {
        match self.width / V::LANES {
            1 => self.with_vectors::<V, 1>(),
            3 if const { V::PER_ROW > 2 } => self.with_vectors::<V, 3>(),
            4 if const { V::PER_ROW > 2 } => self.with_vectors::<V, 4>(),
            _ => self.with_vectors::<V, 2>(),
        }
    }
}

impl Exponentials<'_> {
    #[inline(always)]
    fn with_vectors<V: Vector<f32>, const C: usize>(self) -> [f32; MOST_QUERIES] {
        assert_eq!(self.width, C * V::LANES);
        let scale = V::splat(self.scale);
        let mut peaks = [V::splat(f32::NEG_INFINITY); C];
        let mut totals = [V::splat(0.0); C];
        let mut shares = [1.0; MOST_QUERIES];
        // SAFETY: each row has `C` vectors, and the shares have no fewer.
        unsafe {
            for row in self.scores.chunks_exact(C * V::LANES) {
                for vector in 0..C {
                    // This may lose a NaN, which comes back with its own exponential.
                    peaks[vector] = zip_lanes(
                        V::load(row.as_ptr().add(vector * V::LANES)),
                        peaks[vector],
                        #[inline(always)]
                        |score, peak| if score > peak { score } else { peak },
                    );
                }
            }
            for row in self.scores.chunks_exact_mut(C * V::LANES) {
                for vector in 0..C {
                    let place = row.as_mut_ptr().add(vector * V::LANES);
                    let terms = zip_lanes(
                        V::load(place).sub(peaks[vector]),
                        scale,
                        #[inline(always)]
                        |x, scale| V::MATHS.flushed_exp(x * scale),
                    );
                    terms.store(place);
                    totals[vector] = totals[vector].add(terms);
                }
            }
            for vector in 0..C {
                totals[vector].store(shares.as_mut_ptr().add(vector * V::LANES));
            }
        }
        shares[..C * V::LANES].iter_mut().for_each(|share| *share = share.recip());
        shares
    }
}
