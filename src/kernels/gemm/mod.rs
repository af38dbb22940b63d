//! Matrix products.
//!
//! The right factor is packed into panels of columns, once if it is a weight. The left factor is read where it lies,
//! through tables of offsets, which lets a convolution be a product without copying its input's patches.

mod blocked;
mod blocking;
mod epilogue;
mod fallback;
mod gate;
mod pack;
mod small;
mod thin;
mod tile;

pub(crate) use blocked::{Offsets, Patches, multiply};
pub(crate) use blocking::Blocking;
pub(crate) use epilogue::leaky;
pub use epilogue::{Activation, Epilogue};
pub use gate::Gate;
use mxide_tensor::{Float, Result, Scratch};
pub use pack::{Packed, pack, packed_len};
pub(crate) use pack::{Panels, pack_transposed};
pub(crate) use small::SmallProduct;

use crate::Isa;
use crate::strided::{Axis, Window, gather};

/// A matrix with any distance between its rows and between its columns.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    pub data: &'a [T],
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a, T> Matrix<'a, T> {
    /// A dense row-major matrix.
    pub fn new(data: &'a [T], rows: usize, columns: usize) -> Self {
        Self::strided(data, rows, columns, columns)
    }

    pub fn strided(data: &'a [T], rows: usize, columns: usize, row_stride: usize) -> Self {
        Self { data, rows, columns, row_stride, column_stride: 1 }
    }

    /// The transpose.
    pub fn t(self) -> Self {
        let Self { data, rows, columns, row_stride, column_stride } = self;
        Self { data, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride }
    }

    pub fn t_if(self, is_transposed: bool) -> Self {
        if is_transposed { self.t() } else { self }
    }
}

/// Sets the dense row-major `output` to `a × b`, finished by the epilogue.
pub fn matmul<T: Float>(a: Matrix<T>, b: Matrix<T>, output: &mut [T], epilogue: &Epilogue<T>) -> Result<()> {
    assert_eq!((a.columns, a.rows.checked_mul(b.columns)), (b.rows, Some(output.len())));
    let is_empty = a.columns == 0 || output.is_empty();
    if !is_empty && thin::multiply(a, b, output, epilogue)? {
        return Ok(());
    }
    if !is_empty && Isa::current() == Isa::Portable {
        fallback::matmul(a, b, output, epilogue);
        return Ok(());
    }
    let mut packed = Scratch::new(packed_len::<T>(b.rows, b.columns))?;
    pack(b, &mut packed);
    matmul_packed(a, Packed::new(&packed, b.rows, b.columns), output, epilogue)
}

/// As [`matmul`], with a right factor that is already packed.
pub fn matmul_packed<T: Float>(a: Matrix<T>, b: Packed<T>, output: &mut [T], epilogue: &Epilogue<T>) -> Result<()> {
    assert_eq!(a.rows * b.columns, output.len());
    // Walking down the columns of a large matrix misses the cache at every step, once for each panel of `b`.
    if a.column_stride > 32 && a.columns > 32 && b.columns > 128 {
        let mut dense = Scratch::new(a.rows * a.columns)?;
        let axes = [(a.rows, a.row_stride), (a.columns, a.column_stride)];
        let axes = axes.iter().map(|&(len, stride)| Axis { len, stride: stride as isize }).collect();
        gather(a.data, &Window { offset: 0, axes }, &mut dense);
        return matmul_packed(Matrix::new(&dense, a.rows, a.columns), b, output, epilogue);
    }
    let rows = Offsets::Every(a.row_stride);
    let patches = Patches { data: a.data, count: a.rows, rows, runs: &[0], run_len: a.columns, step: a.column_stride };
    multiply(&patches, b, output, Offsets::Every(b.columns), epilogue);
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{assert_close, noise, seeded};

    fn check<T: Float>((m, k, n): (usize, usize, usize), [flip_a, flip_b, accumulate, fused]: [bool; 4]) {
        fn matrix<T>(data: &[T], rows: usize, columns: usize, is_flipped: bool) -> Matrix<'_, T> {
            if is_flipped { Matrix::new(data, columns, rows).t() } else { Matrix::new(data, rows, columns) }
        }
        let (a, b, bias, residual) =
            (noise::<T>(m * k, 1), noise::<T>(k * n, 2), noise::<T>(n, 3), noise::<T>(m * n, 4));
        let mut got = noise::<T>(m * n, 5);
        let mut epilogue = Epilogue { accumulate, ..Epilogue::default() };
        if fused {
            let activation = Activation::Clamp(T::ZERO, T::HIGHEST);
            epilogue = Epilogue { accumulate, bias: Some(&bias), residual: Some(&residual), activation };
        }
        let (a, b) = (matrix(&a, m, k, flip_a), matrix(&b, k, n, flip_b));
        // On portable code, only a packed factor reaches our own tile.
        let mut got_packed = got.clone();
        let mut packed = vec![T::ZERO; packed_len::<T>(k, n)];
        pack(b, &mut packed);
        matmul_packed(a, Packed::new(&packed, k, n), &mut got_packed, &epilogue).unwrap();
        matmul(a, b, &mut got, &epilogue).unwrap();

        let (a, b, mut expected) = (noise::<f64>(m * k, 1), noise::<f64>(k * n, 2), noise::<f64>(m * n, 5));
        let (a, b) = (matrix(&a, m, k, flip_a), matrix(&b, k, n, flip_b));
        let [ar, ac, br, bc] = [a.row_stride, a.column_stride, b.row_stride, b.column_stride].map(|s| s as isize);
        let (a, b, c, keep) = (a.data.as_ptr(), b.data.as_ptr(), expected.as_mut_ptr(), f64::from(accumulate));
        // SAFETY: the strides describe the three vectors.
        unsafe { matrixmultiply::dgemm(m, k, n, 1.0, a, ar, ac, b, br, bc, keep, c, n as isize, 1) };
        for (index, value) in expected.iter_mut().enumerate().filter(|_| fused) {
            *value = (*value + bias[index % n].as_f64() + residual[index].as_f64()).max(0.0);
        }
        assert_close(&got, &expected, 1e-4);
        assert_close(&got_packed, &expected, 1e-4);
    }

    #[test]
    #[should_panic(expected = "assertion")]
    fn a_stride_that_wraps_around_is_out_of_bounds() {
        let data = [0f32; 600];
        let wrapping = Matrix::strided(&data, 5, 1, usize::MAX / 4 + 1);
        let _ = matmul(wrapping, Matrix::new(&data, 1, 600), &mut [0.0; 3000], &Epilogue::default());
    }

    proptest! {
        #![proptest_config(seeded(150))]
        #[test]
        fn products_match_matrixmultiply(
            size in (prop_oneof![0..20usize, 250..270usize], prop_oneof![0..70usize, 1030..1040usize], 0..150usize),
            flags in any::<[bool; 4]>(),
        ) {
            check::<f32>(size, flags);
            check::<f64>(size, flags);
        }

        #[test]
        fn so_do_thin_ones(
            size in (1..5usize, prop_oneof![1..9usize, 510..1100usize], prop_oneof![1..10usize, 30..40usize, 1020..1030usize]),
            flags in any::<[bool; 4]>(),
        ) {
            check::<f32>(size, flags);
            check::<f64>(size, [flags[0], flags[1], false, false]);
        }
    }
}
