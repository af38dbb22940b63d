//! The gradients of attention. The weights of a few queries are computed again, instead of having been kept.

use mxide_tensor::{Result, Scratch};

use super::{Attention, Heads, Mask, QUERIES};
use crate::gemm::{Epilogue, Matrix, Packed, matmul, matmul_packed, pack, packed_len};
use crate::vector::Disjoint;
use crate::{parallel, vectorized};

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
        for (heads, place) in self.operands().into_iter().zip(places) {
            assert!(heads.place(self.heads - 1, heads.rows - 1, heads.columns - 1) < gradients[place].len());
            let mut sharing = self.operands().into_iter().zip(places).filter(|other| other.1 == place);
            assert!(sharing.all(|(other, _)| other.head_stride == heads.head_stride));
        }
        for gradient in gradients.iter_mut() {
            parallel::for_rows(gradient, 1, 1, |_, part| part.fill(0.0));
        }
        let targets = places.map(|place| Disjoint::new(gradients[place]));
        let cost = self.queries.rows * self.keys.rows * (self.values.columns + self.keys.columns) / 8;
        parallel::try_for_each(parallel::ranges(self.heads, cost), |mut heads| {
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
        let keys_across = Factor::of(keys.t())?;
        let keys_down = Factor::of(keys)?;
        let values_across = Factor::of(self.values.matrix(values, head, 0..key_count).t())?;

        let mut query_gradients = Scratch::new(self.queries.rows * depth)?;
        let mut key_gradients = Scratch::new(key_count * depth)?;
        let mut value_gradients = Scratch::new(key_count * self.values.columns)?;
        let block_rows = self.queries.rows.div_ceil(self.queries.rows.div_ceil(2 * QUERIES));
        let mut weights = Scratch::new(block_rows * key_count)?;
        let mut slopes = Scratch::new(block_rows * key_count)?;
        let mut row = Scratch::new(key_count)?;
        for (first, query_gradients) in (0..).step_by(block_rows).zip(query_gradients.chunks_mut(block_rows * depth)) {
            let count = query_gradients.len() / depth;
            let queries = self.queries.matrix(queries, head, first..first + count);
            let arriving = self.output.matrix(given.output_gradient, head, first..first + count);
            let weights = &mut weights[..count * key_count];
            let slopes = &mut slopes[..count * key_count];

            keys_across.multiply(queries, weights)?;
            self.weigh(weights, head * self.queries.rows + first, given.mask, given.lengths, &mut row);
            values_across.multiply(arriving, slopes)?;
            self.through_softmax(weights, slopes);

            let slopes = Matrix::new(slopes, count, key_count);
            let summing = Epilogue { accumulate: first > 0, ..Epilogue::default() };
            keys_down.multiply(slopes, query_gradients)?;
            matmul(slopes.t(), queries, &mut key_gradients, &summing)?;
            matmul(Matrix::new(weights, count, key_count).t(), arriving, &mut value_gradients, &summing)?;
        }
        Ok([query_gradients, key_gradients, value_gradients])
    }

    /// Turns the gradients of the weights into those of the scores.
    fn through_softmax(&self, weights: &[f32], slopes: &mut [f32]) {
        let factor = self.scale * self.sharpness;
        let rows = weights.chunks(self.keys.rows).zip(slopes.chunks_mut(self.keys.rows));
        vectorized!(f32, |maths| for (weights, slopes) in rows {
            let mean = maths.dot(weights, slopes);
            slopes.iter_mut().zip(weights).for_each(|(slope, weight)| *slope = weight * (*slope - mean) * factor);
        });
    }
}

impl Heads {
    fn place(&self, head: usize, row: usize, column: usize) -> usize {
        self.start(head, row) + column * self.column_stride
    }

    /// Adds a dense matrix to that of one head.
    ///
    /// # Safety
    /// The array has that head, and nothing else uses it meanwhile.
    unsafe fn add(&self, head: usize, terms: &[f32], array: Disjoint<f32>) {
        vectorized!(f32, |_| for (row, terms) in terms.chunks(self.columns).enumerate() {
            let start = array.at(self.start(head, row));
            // SAFETY: the caller's.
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

/// A right factor that serves every block of queries.
struct Factor {
    packed: Scratch<f32>,
    rows: usize,
    columns: usize,
}

impl Factor {
    fn of(matrix: Matrix<f32>) -> Result<Self> {
        let mut packed = Scratch::new(packed_len::<f32>(matrix.rows, matrix.columns))?;
        pack(matrix, &mut packed);
        Ok(Self { packed, rows: matrix.rows, columns: matrix.columns })
    }

    fn multiply(&self, left: Matrix<f32>, output: &mut [f32]) -> Result<()> {
        matmul_packed(left, Packed::new(&self.packed, self.rows, self.columns), output, &Epilogue::default())
    }
}
