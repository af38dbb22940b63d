//! Every way to a product, and every micro-kernel, beside plain loops.

use bytemuck::Pod;
use mxide_tensor::Element;
use proptest::prelude::*;

use super::*;
use crate::testing::{EpilogueCase, assert_close, noise, seeded};

fn matrix<T>(data: &[T], rows: usize, columns: usize, is_transposed: bool) -> Matrix<'_, T> {
    if is_transposed { Matrix::new(data, columns, rows).t() } else { Matrix::new(data, rows, columns) }
}

fn plain_product<L: Element, R: Element>(a: Matrix<L>, b: Matrix<R>) -> Vec<f64> {
    let term = |row: usize, column: usize, step: usize| {
        let left = a.data[row * a.row_stride + step * a.column_stride];
        left.as_f64() * b.data[step * b.row_stride + column * b.column_stride].as_f64()
    };
    let sum = |at: usize| (0..a.columns).map(|step| term(at / b.columns, at % b.columns, step)).sum();
    (0..a.rows * b.columns).map(sum).collect()
}

fn check_matmul<T: Float>((m, k, n): (usize, usize, usize), [flips_a, flips_b, accumulates]: [bool; 3], post_ops: u16) {
    let (a, b, old) = (noise::<T>(m * k, 1), noise::<T>(k * n, 2), noise::<T>(m * n, 5));
    let (a, b) = (matrix(&a, m, k, flips_a), matrix(&b, k, n, flips_b));
    let case = EpilogueCase::<T>::new(post_ops, m * n, n);
    let epilogue = Epilogue { accumulate: accumulates, ..case.epilogue() };
    let mut sums = plain_product(a, b);
    sums.iter_mut().zip(&old).filter(|_| accumulates).for_each(|(sum, old)| *sum += old.as_f64());
    let expected = case.apply(sums);

    let mut got = old.clone();
    matmul(a, b, &mut got, &epilogue).unwrap();
    assert_close(&got, &expected, 1e-4);
    let mut got = old;
    matmul_packed(a, &Packed::new(b).unwrap(), &mut got, &epilogue).unwrap();
    assert_close(&got, &expected, 1e-4);
}

/// The right factor is given as its transpose.
fn check_kernel<L, R, T>(kernel: &Kernel<L, R, T>, a: Matrix<L>, b: Matrix<R>, post_ops: u16)
where
    L: Pod + Sync + Into<f64>,
    R: Pod + Send + Sync + Into<f64>,
    T: Float,
{
    let packed = Packed::from_columns(kernel.layout, b.data, b.columns, b.rows).unwrap();
    let case = EpilogueCase::<T>::new(post_ops, a.rows * b.rows, b.rows);
    let left: Vec<f64> = a.data.iter().map(|&x| x.into() - f64::from(kernel.lowers_by)).collect();
    let right: Vec<f64> = b.data.iter().map(|&x| x.into()).collect();
    let expected =
        case.apply(plain_product(Matrix::new(&left, a.rows, a.columns), Matrix::new(&right, b.rows, b.columns).t()));
    let mut got = vec![T::nan(); expected.len()];
    let epilogue = case.epilogue();
    // SAFETY: the rows are dense, and the output is borrowed here alone.
    unsafe { Product::new(a.into_patches(), &packed, &Output::new(&mut got, b.rows, &epilogue)).run(kernel) };
    println!("{}", kernel.name);
    assert_close(&got, &expected, 1e-4);
}

fn check_float_kernels<T: Float + Into<f64>>((m, k, n): (usize, usize, usize), post_ops: u16) {
    for kernel in float_kernels::<T>() {
        let k = k * kernel.layout.k_step;
        check_kernel(
            kernel,
            Matrix::new(&noise::<T>(m * k, 1), m, k),
            Matrix::new(&noise::<T>(n * k, 2), n, k),
            post_ops,
        );
    }
}

#[test]
#[should_panic(expected = "assertion")]
fn a_stride_that_wraps_around_is_out_of_bounds() {
    let data = [0f32; 600];
    let wrapping = Matrix::strided(&data, 5, 1, usize::MAX / 4 + 1);
    let _ = matmul(wrapping, Matrix::new(&data, 1, 600), &mut [0.0; 3000], &Epilogue::default());
}

#[test]
fn large_factors_are_packed_in_blocks() {
    for (size, flips_b) in [((20, 700, 700), false), ((20, 1100, 300), true), ((97, 4200, 260), false)] {
        check_matmul::<f32>(size, [false, flips_b, true], 0b1001);
    }
}

proptest! {
    #![proptest_config(seeded(100))]
    #[test]
    fn products_match_plain_loops(
        size in (prop_oneof![0..20usize, 250..270usize], prop_oneof![3 => 0..70usize, 1 => 1030..1040usize], 0..150usize),
        flags in any::<[bool; 3]>(),
        post_ops in any::<u16>(),
    ) {
        check_matmul::<f32>(size, flags, post_ops);
        check_matmul::<f64>(size, flags, post_ops);
    }

    #[test]
    fn so_do_thin_ones(
        size in (1..14usize, prop_oneof![1..9usize, 510..1100usize], prop_oneof![1..10usize, 30..40usize, 1020..1030usize]),
        flags in any::<[bool; 3]>(),
        post_ops in prop_oneof![Just(0), any::<u16>()],
    ) {
        check_matmul::<f32>(size, flags, post_ops);
        check_matmul::<f64>(size, [flags[0], flags[1], false], 0);
    }

    #[test]
    fn so_does_every_micro_kernel(
        size in (1..30usize, prop_oneof![4 => 0..40usize, 1 => 500..600usize], 1..140usize),
        post_ops in any::<u16>(),
    ) {
        check_float_kernels::<f32>(size, post_ops);
        check_float_kernels::<f64>(size, post_ops);
        let (m, k, n) = (size.0, 4 * size.1, size.2);
        let weights: Vec<i8> = noise::<f64>(n * k, 2).iter().map(|x| (x * 128.0).floor() as i8).collect();
        for kernel in int8_kernels() {
            let greatest = if kernel.domain == Domain::SmallBytes { 128.0 } else { 255.0 };
            let data: Vec<u8> = noise::<f64>(m * k, 1).iter().map(|x| (x.abs() * greatest).round() as u8).collect();
            check_kernel(kernel, Matrix::new(&data, m, k), Matrix::new(&weights, n, k), post_ops & 0b11);
        }
        for kernel in bfloat16_kernels() {
            let [a, b] = [(m, 1), (n, 2)].map(|(rows, seed)| noise::<mxide_tensor::bf16>(rows * k, seed));
            check_kernel(kernel, Matrix::new(&a, m, k), Matrix::new(&b, n, k), post_ops);
        }
        let words = |len, seed| Vec::from_iter(noise::<f64>(len, seed).iter().map(|x| (x * 1000.0) as i16));
        for kernel in int16_kernels() {
            check_kernel(kernel, Matrix::new(&words(m * k, 1), m, k), Matrix::new(&words(n * k, 2), n, k), post_ops & 0b11);
        }
    }
}
