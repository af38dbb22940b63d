//! Attention, a few queries at a time, so that their scores never leave the cache.

mod backward;
mod lanes;

use std::ops::Range;

pub use backward::Given;
use mxide_tensor::{Result, Scratch, Shape};

use crate::epilogue::Epilogue;
use crate::gemm::{Matrix, matmul};
use crate::softmax::Softmax;
use crate::strided::Window;
use crate::vector::Disjoint;
use crate::{parallel, vectorized};

/// Fewer queries would leave too many lanes empty.
const LEAST_IN_LANES: usize = 10;

/// Where a matrix for each head lies in an array.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Heads {
    rows: usize,
    columns: usize,
    offset: usize,
    head_stride: usize,
    /// If the heads do not go on evenly from one sample to the next: how many each has, and the distance between two.
    samples: Option<(usize, usize)>,
    row_stride: usize,
    column_stride: usize,
}

impl Heads {
    /// In the last two axes.
    pub fn dense(shape: &Shape) -> Self {
        let [rows, columns] = [2, 1].map(|from_end| shape[shape.len() - from_end]);
        Self {
            rows,
            columns,
            offset: 0,
            head_stride: rows * columns,
            samples: None,
            row_stride: columns,
            column_stride: 1,
        }
    }

    /// One `part` of an array of the shape `(rows, heads, parts, columns)`.
    pub fn interleaved(rows: usize, heads: usize, columns: usize, part: usize, parts: usize) -> Self {
        assert!(part < parts);
        let head_stride = parts * columns;
        Self {
            rows,
            columns,
            offset: part * columns,
            head_stride,
            samples: None,
            row_stride: heads * head_stride,
            column_stride: 1,
        }
    }

    /// The same matrices before a transpose of `source` made them dense, if that kept the samples first.
    pub fn before_transpose(self, source: &Shape, order: &[usize]) -> Option<Self> {
        let is_transposed = self.column_stride != 1;
        let dense = if is_transposed { self.transposed() } else { self };
        let axes = Window::whole(source).permute(order).axes;
        let [samples, heads, rows, columns] = axes[..] else { return None };
        let is_dense = dense == Self::dense(&Shape::from([rows.len, columns.len]));
        let strided = Self {
            head_stride: heads.stride as usize,
            samples: Some((heads.len, samples.stride as usize)),
            row_stride: rows.stride as usize,
            column_stride: columns.stride as usize,
            ..dense
        };
        let has_dense_lines = rows.stride == 1 || columns.stride == 1;
        (is_dense && has_dense_lines && order[0] == 0)
            .then(|| if is_transposed { strided.transposed() } else { strided })
    }

    /// Whether the first half of the heads lies in the first half of the array, and so on.
    pub fn is_batch_major(&self) -> bool {
        self.samples.is_some() || self.end(1) <= self.head_stride
    }

    pub fn transposed(self) -> Self {
        let Self { rows, columns, row_stride, column_stride, .. } = self;
        Self { rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride, ..self }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Where the last of `count` heads ends. It saturates, so that no check of a length can wrap around.
    fn end(&self, count: usize) -> usize {
        let (per_sample, sample_stride) = self.samples.unwrap_or((count.max(1), 0));
        let samples = (count.div_ceil(per_sample), sample_stride);
        let axes =
            [samples, (per_sample, self.head_stride), (self.rows, self.row_stride), (self.columns, self.column_stride)];
        axes.iter().fold(self.offset.saturating_add(1), |end, &(len, stride)| {
            end.saturating_add(len.saturating_sub(1).saturating_mul(stride))
        })
    }

    /// Whether `count` heads have no element in common. Interleaved ones do if there are more than their array is for.
    fn are_apart(&self, count: usize) -> bool {
        let outer_stride = self.row_stride.max(self.column_stride);
        self.is_batch_major() || count.saturating_mul(self.head_stride) <= outer_stride
    }

    fn start(&self, head: usize, row: usize) -> usize {
        let (head, sample_start) =
            self.samples.map_or((head, 0), |(heads, stride)| (head % heads, head / heads * stride));
        self.offset + sample_start + head * self.head_stride + row * self.row_stride
    }

    fn matrix<'a>(&self, data: &'a [f32], head: usize, rows: Range<usize>) -> Matrix<'a, f32> {
        let Self { columns, row_stride, column_stride, .. } = *self;
        Matrix { data: &data[self.start(head, rows.start)..], rows: rows.len(), columns, row_stride, column_stride }
    }
}

/// What is added to the scores. The window's last axis is that of the keys.
#[derive(Clone, Copy)]
pub struct Mask<'a> {
    pub terms: &'a [f32],
    pub window: &'a Window,
}

/// `softmax((queries × keysᵀ × scale + mask) × inverse_temperature) × values`, for each head.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    pub heads: usize,
    pub queries: Heads,
    pub keys: Heads,
    pub values: Heads,
    /// Its rows are dense.
    pub output: Heads,
    pub scale: f32,
    pub inverse_temperature: f32,
}

impl Attention {
    /// `lengths` says for each query how many of the keys count.
    pub fn run(
        &self,
        operands: [&[f32]; 3],
        mask: Option<Mask>,
        lengths: Option<&[f64]>,
        output: &mut [f32],
    ) -> Result<()> {
        let width = self.values.columns;
        // The tasks trust these checks.
        assert!(
            self.output.column_stride == 1 && (self.output.rows, self.output.columns) == (self.queries.rows, width)
        );
        assert!(self.output.end(self.heads) <= output.len() && self.output.are_apart(self.heads));
        let job = Job { attention: self, operands, mask, lengths, output: Disjoint::new(output) };
        if self.queries.rows >= LEAST_IN_LANES && self.scale > 0.0 && self.inverse_temperature > 0.0 {
            return job.run_with_queries_in_lanes();
        }
        parallel::try_for_each(parallel::ranges(self.heads, self.head_cost()), |heads| job.run_by_rows(heads))
    }

    /// In the units of [`parallel`].
    fn head_cost(&self) -> usize {
        self.queries.rows * self.keys.rows * (self.values.columns + self.keys.columns) / 8
    }

    /// Turns the scores of the queries from `first` on, counted through all heads, into weights.
    fn weigh(&self, scores: &mut [f32], first: usize, mask: Option<Mask>, lengths: Option<&[f64]>, row: &mut [f32]) {
        let key_count = row.len();
        let mut scale = self.inverse_temperature;
        match mask {
            Some(Mask { terms, window }) => {
                vectorized!(f32, |_| for (query, scores) in (first..).zip(scores.chunks_mut(key_count)) {
                    window.read(terms, query * key_count, row);
                    scores.iter_mut().zip(&*row).for_each(|(score, term)| *score = term + *score * self.scale);
                });
            }
            None => scale *= self.scale,
        }
        let softmax_of = |len: usize| Softmax { scale, ..Softmax::new(len, 1) };
        let Some(lengths) = lengths else { return softmax_of(key_count).in_place(scores) };
        for (scores, &len) in scores.chunks_mut(key_count).zip(&lengths[first..]) {
            let (counted, rest) = scores.split_at_mut(len as usize);
            softmax_of(counted.len()).in_place(counted);
            rest.fill(0.0);
        }
    }
}

/// One forward pass, whose bounds have been checked.
struct Job<'a> {
    attention: &'a Attention,
    operands: [&'a [f32]; 3],
    mask: Option<Mask<'a>>,
    lengths: Option<&'a [f64]>,
    output: Disjoint<f32>,
}

impl Job<'_> {
    /// With a row of scores for each query. Each head is in one call.
    fn run_by_rows(&self, heads: Range<usize>) -> Result<()> {
        let Attention { queries, keys, values, output, .. } = self.attention;
        let mut scores = Scratch::new(queries.rows * keys.rows)?;
        let mut row = Scratch::new(keys.rows)?;
        let mut mixed = Scratch::new(queries.rows * values.columns)?;
        for head in heads {
            let own = |heads: &Heads, operand: usize| heads.matrix(self.operands[operand], head, 0..heads.rows);
            matmul(own(queries, 0), own(keys, 1).t(), &mut scores, &Epilogue::default())?;
            self.attention.weigh(&mut scores, head * queries.rows, self.mask, self.lengths, &mut row);
            matmul(Matrix::new(&scores, queries.rows, keys.rows), own(values, 2), &mut mixed, &Epilogue::default())?;
            for (query, mixed) in mixed.chunks(values.columns).enumerate() {
                // SAFETY: the last row of the last head is in bounds, and no other task has this head.
                unsafe { self.output.at(output.start(head, query)).copy_from(mixed.as_ptr(), mixed.len()) };
            }
        }
        Ok(())
    }
}
