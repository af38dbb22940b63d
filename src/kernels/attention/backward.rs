//! The gradients of attention. The weights of a few queries are computed again, instead of having been kept.

use mxide_tensor::{Result, Scratch};

use super::{Attention, Heads, Mask};
use crate::epilogue::Epilogue;
use crate::gemm::{Matrix, Packed, matmul, matmul_packed};
use crate::vector::Disjoint;
use crate::{parallel, vectorized};

/// Queries whose scores are held at once: whole tiles of the product.
const QUERIES: usize = 96;

/// What the forward pass read, and the gradient of its output.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    pub operands: [&'a [f32]; 3],
    pub mask: Option<Mask<'a>>,
    pub lengths: Option<&'a [f64]>,
    pub output_gradient: &'a [f32],
}

/// One head's gradients of the queries, the keys and the values, as dense matrices.
type Gradients = [Scratch<f32>; 3];

impl Attention {
    fn operands(&self) -> [Heads; 3] {
        [self.queries, self.keys, self.values]
    }

    /// Sets the `gradients`. `places` says which of them is that of the queries, of the keys and of the values.
    pub fn backward(&self, given: Given, gradients: &mut [&mut [f32]], places: [usize; 3]) -> Result<()> {
        // The tasks trust these checks. Operands that share an array give each head the same part of it.
        assert_eq!((self.queries.columns, self.values.rows), (self.keys.columns, self.keys.rows));
        for (heads, place) in self.operands().into_iter().zip(places) {
            assert!(heads.end(self.heads) <= gradients[place].len() && heads.are_apart(self.heads));
            let mut sharing = self.operands().into_iter().zip(places).filter(|other| other.1 == place);
            assert!(sharing.all(|(other, _)| other.outer_strides() == heads.outer_strides()));
        }
        for gradient in gradients.iter_mut() {
            parallel::for_rows(gradient, 1, 1, |_, part| part.fill(0.0));
        }
        let targets = places.map(|place| Disjoint::new(gradients[place]));
        parallel::try_for_each(parallel::ranges(self.heads, self.head_cost()), |mut heads| {
            heads.try_for_each(|head| {
                let results = self.gradients_of(head, given)?;
                for ((heads, target), result) in self.operands().into_iter().zip(targets).zip(results) {
                    // SAFETY: the last element of the last head is in bounds, and no other task has this head.
                    unsafe { heads.add(head, &result, target) };
                }
                Ok(())
            })
        })
    }

    fn gradients_of(&self, head: usize, given: Given) -> Result<Gradients> {
        let [queries, keys, values] = given.operands;
        let Heads { rows: key_count, columns: depth, .. } = self.keys;
        let keys = self.keys.matrix(keys, head, 0..key_count);
        let keys_across = Packed::new(keys.t())?;
        let keys_down = Packed::new(keys)?;
        let values_across = Packed::new(self.values.matrix(values, head, 0..key_count).t())?;

        let mut query_gradients = Scratch::new(self.queries.rows * depth)?;
        let mut key_gradients = Scratch::new(key_count * depth)?;
        let mut value_gradients = Scratch::new(key_count * self.values.columns)?;
        let block_rows = self.queries.rows.div_ceil(self.queries.rows.div_ceil(QUERIES));
        let mut weights = Scratch::new(block_rows * key_count)?;
        let mut score_gradients = Scratch::new(block_rows * key_count)?;
        let mut row = Scratch::new(key_count)?;
        for (first, query_gradients) in (0..).step_by(block_rows).zip(query_gradients.chunks_mut(block_rows * depth)) {
            let count = query_gradients.len() / depth;
            let queries = self.queries.matrix(queries, head, first..first + count);
            let arriving = self.output.matrix(given.output_gradient, head, first..first + count);
            let weights = &mut weights[..count * key_count];
            let score_gradients = &mut score_gradients[..count * key_count];

            matmul_packed(queries, &keys_across, weights, &Epilogue::default())?;
            self.weigh(weights, head * self.queries.rows + first, given.mask, given.lengths, &mut row);
            matmul_packed(arriving, &values_across, score_gradients, &Epilogue::default())?;
            self.through_softmax(weights, score_gradients);

            let score_gradients = Matrix::new(score_gradients, count, key_count);
            let summing = Epilogue::accumulating(first > 0);
            matmul_packed(score_gradients, &keys_down, query_gradients, &Epilogue::default())?;
            matmul(score_gradients.t(), queries, &mut key_gradients, &summing)?;
            matmul(Matrix::new(weights, count, key_count).t(), arriving, &mut value_gradients, &summing)?;
        }
        Ok([query_gradients, key_gradients, value_gradients])
    }

    /// Turns the gradients of the weights into those of the scores.
    fn through_softmax(&self, weights: &[f32], score_gradients: &mut [f32]) {
        let factor = self.scale * self.inverse_temperature;
        let rows = weights.chunks(self.keys.rows).zip(score_gradients.chunks_mut(self.keys.rows));
        vectorized!(f32, |maths| for (weights, score_gradients) in rows {
            let mean = maths.dot(weights, score_gradients);
            score_gradients
                .iter_mut()
                .zip(weights)
                .for_each(|(gradient, weight)| *gradient = weight * (*gradient - mean) * factor);
        });
    }
}

impl Heads {
    /// What tells the part of an array that each head has.
    fn outer_strides(&self) -> (usize, usize) {
        let is_interleaved = self.end(1) > self.head_stride;
        (self.head_stride, if is_interleaved { self.row_stride.max(self.column_stride) } else { 0 })
    }

    /// Adds a dense matrix to that of one head.
    ///
    /// # Safety
    /// The array has that head, and nothing else uses it meanwhile.
    unsafe fn add(&self, head: usize, terms: &[f32], array: Disjoint<f32>) {
        assert_eq!(terms.len(), self.rows * self.columns);
        vectorized!(f32, |_| for (row, terms) in terms.chunks(self.columns).enumerate() {
            let start = array.at(self.start(head, row));
            // SAFETY: the terms are as many as the head's elements, which the caller vouches for.
            unsafe {
                if self.column_stride == 1 {
                    let sums = std::slice::from_raw_parts_mut(start, terms.len());
                    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
                } else {
                    terms.iter().enumerate().for_each(|(column, term)| *start.add(column * self.column_stride) += term);
                }
            }
        });
    }
}
