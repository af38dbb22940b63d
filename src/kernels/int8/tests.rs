use mxide_tensor::{DType, OwnedTensor, Shape, Spec, Tensor, TensorMut};
use proptest::prelude::*;

use super::*;
use crate::convolution::Convolution;
use crate::convolution::tests::{for_each_product, slide};
use crate::epilogue::{Epilogue, PostOp, Term};
use crate::sliding::Sliding;
use crate::testing::{noise, seeded};

const UNBOUNDED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

/// Bytes of the whole range, at whose ends 16-bit sums would overflow.
fn bytes(len: usize, dtype: DType, seed: u32) -> OwnedTensor {
    let mut tensor = OwnedTensor::new(Spec::new([len], dtype)).unwrap();
    tensor.buffer.iter_mut().zip(noise::<f64>(len, seed)).for_each(|(byte, x)| *byte = (x * 128.0 + 128.0) as u8);
    tensor
}

proptest! {
    #![proptest_config(seeded(60))]
    #[test]
    fn every_method_matches_a_plain_loop(
        axes in prop::collection::vec(slide(), 0..3),
        (inputs, outputs, groups) in
            prop::sample::select(vec![(3, 20, 1), (64, 5, 1), (9, 110, 1), (6, 140, 2), (70, 70, 70)]),
        dtype in prop::sample::select(vec![DType::U8, DType::I8]),
        is_mostly_small in any::<bool>(),
    ) {
        let convolution = Convolution { inputs, outputs, groups, sliding: Sliding::new(3, &axes) };
        let mut x = bytes(3 * convolution.sliding.product(|axis| axis.input) * inputs, dtype, 1);
        for (_, byte) in x.buffer.iter_mut().enumerate().filter(|(at, _)| is_mostly_small && at % 37 > 1) {
            *byte = if dtype == DType::I8 { (byte.cast_signed() / 2).cast_unsigned() } else { byte.div_ceil(2) };
        }
        let weights = bytes(outputs * convolution.filter_len(), DType::I8, 2);
        let residual = bytes(3 * convolution.sliding.product(|axis| axis.output) * outputs, DType::I8, 3);
        let (levels, weights) = (x.view().cast::<i32>().unwrap(), weights.view().data::<i8>());
        let offsets: Vec<_> = (0..outputs as i32).collect();
        let mut sums: Vec<_> = offsets.iter().copied().cycle().take(residual.buffer.len()).collect();
        for_each_product(&convolution, |input, weight, at| sums[at] += levels[input] * i32::from(weights[weight]));
        let scales: Vec<_> = noise::<f32>(outputs, 4).iter().map(|scale| scale / 256.0).collect();
        let bias = noise::<f32>(outputs, 5);
        let finished = sums.iter().zip(residual.view().data::<i8>()).enumerate().map(|(at, (&sum, &other))| {
            let value = (sum - offsets[at % outputs]) as f32 * scales[at % outputs] + bias[at % outputs] + f32::from(other) * 0.5;
            value.max(-9.0).round_ties_even() as i8
        });
        let finished: Vec<_> = finished.collect();

        let residual_term = Term::new(residual.view(), 0.5);
        let post_ops = [PostOp::Scale(&scales), PostOp::Bias(&bias), PostOp::AddConverted(residual_term), PostOp::Clamp(-9.0, f32::INFINITY)];
        let (epilogue, shape) = (Epilogue::from_iter(post_ops), &residual.spec.shape);
        for (index, (plan, _)) in Int8Plan::candidates(convolution).into_iter().enumerate() {
            let packed = plan.pack(weights).unwrap();
            let (mut wide, mut narrow) = (vec![0; sums.len()], vec![0i8; sums.len()]);
            plan.sums(&packed, x.view(), &offsets, &mut TensorMut::of(shape, &mut wide)).unwrap();
            plan.run(&packed, x.view(), &epilogue, &mut TensorMut::of(shape, &mut narrow)).unwrap();
            prop_assert!(wide == sums && narrow == finished, "method {index}");
        }
    }
}

#[test]
fn rescaling_rounds_to_even_and_saturates() {
    let (shape, values) = (Shape::of(&[6]), [-1e30f32, -1.25, 0.25, 0.75, 100.0, f32::NAN]);
    let (input, mut signed, mut unsigned) = (Tensor::of(&shape, &values), [0i8; 6], [0u8; 6]);
    rescale(&[Term::new(input, 2.0)], UNBOUNDED, &mut TensorMut::of(&shape, &mut signed));
    rescale(&[Term::new(input, 2.0)], UNBOUNDED, &mut TensorMut::of(&shape, &mut unsigned));
    assert_eq!((signed, unsigned), ([-128, -2, 0, 2, 127, 0], [0, 0, 0, 2, 200, 0]));
    assert_eq!(extremes(input), [-1e30, 100.0]);
}
