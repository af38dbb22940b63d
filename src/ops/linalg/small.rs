//! Matrices so small that allocating them, and setting up a factorisation, would take longer than the arithmetic.

use faer::{Mat, MatRef};

/// The longest side.
pub const SMALL: usize = 8;

/// What an operator gives for one item of a batch.
pub trait Item {
    fn view(&self) -> MatRef<'_, f64>;
}

impl Item for Mat<f64> {
    fn view(&self) -> MatRef<'_, f64> {
        self.as_ref()
    }
}

impl Item for f64 {
    fn view(&self) -> MatRef<'_, f64> {
        MatRef::from_ref(self)
    }
}

pub struct Small {
    rows: [[f64; SMALL]; SMALL],
    size: (usize, usize),
    /// Whether it stands for its transpose.
    pub is_transposed: bool,
}

impl Item for Small {
    fn view(&self) -> MatRef<'_, f64> {
        let matrix = MatRef::from_row_major_array(&self.rows).submatrix(0, 0, self.size.0, self.size.1);
        if self.is_transposed { matrix.transpose() } else { matrix }
    }
}

impl Small {
    pub fn of(matrix: MatRef<f64>) -> Self {
        let mut rows = [[0.0; SMALL]; SMALL];
        for (row, given) in rows.iter_mut().zip(matrix.row_iter()) {
            row.iter_mut().zip(given.iter()).for_each(|(value, given)| *value = *given);
        }
        Self { rows, size: matrix.shape(), is_transposed: false }
    }

    /// The lower factor, from the lower triangle. `None` unless it is positive definite.
    pub fn cholesky(mut self) -> Option<Self> {
        let rows = &mut self.rows;
        for row in 0..self.size.0 {
            for column in 0..=row {
                let known: f64 = (0..column).map(|inner| rows[row][inner] * rows[column][inner]).sum();
                let rest = rows[row][column] - known;
                let is_positive = rest > 0.0 && rest.is_finite();
                rows[row][column] =
                    if column < row { rest / rows[column][column] } else { is_positive.then(|| rest.sqrt())? };
            }
            rows[row][row + 1..].fill(0.0);
        }
        Some(self)
    }

    /// Multiplies it by the inverse of one triangle of `a`.
    pub fn divide(&mut self, a: MatRef<f64>, is_lower: bool) {
        let side = self.size.0;
        let place = |step: usize| if is_lower { step } else { side - 1 - step };
        for step in 0..side {
            let (row, mut rest) = (place(step), self.rows[place(step)]);
            for known in (0..step).map(place) {
                rest.iter_mut().zip(self.rows[known]).for_each(|(rest, solved)| *rest -= a[(row, known)] * solved);
            }
            let inverse = a[(row, row)].recip();
            self.rows[row] = rest.map(|rest| rest * inverse);
        }
    }

    /// Numbers whose product is the determinant: the pivots of Gaussian elimination, each negated by an exchange of rows.
    pub fn pivots(mut self) -> [f64; SMALL] {
        let (rows, mut pivots) = (&mut self.rows[..self.size.0], [1.0; SMALL]);
        for at in 0..rows.len() {
            let larger =
                |best: usize, next: usize| if rows[next][at].abs() > rows[best][at].abs() { next } else { best };
            let largest = (at..rows.len()).fold(at, larger);
            rows.swap(at, largest);
            let pivot = rows[at];
            if pivot[at] == 0.0 {
                return [0.0; SMALL];
            }
            pivots[at] = if largest == at { pivot[at] } else { -pivot[at] };
            for row in &mut rows[at + 1..] {
                let factor = row[at] / pivot[at];
                row.iter_mut().zip(pivot).for_each(|(value, pivot)| *value -= factor * pivot);
            }
        }
        pivots
    }
}
