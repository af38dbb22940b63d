//! Products of integers on any processor.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is plain reads, under the trait's contract")]

use std::marker::PhantomData;

use bytemuck::Pod;

use super::MatMulKernel;

/// The compiler vectorises it as well as it can.
pub struct Portable<L, R, const STEP: usize>(PhantomData<(L, R)>);

// SAFETY: it needs no features, and it reads a step, or one for each lane.
unsafe impl<L, R, const STEP: usize> MatMulKernel for Portable<L, R, STEP>
where
    L: Pod + Sync + Into<i32>,
    R: Pod + Sync + Into<i32>,
{
    type Lhs = L;
    type Rhs = R;
    type Float = f32;
    type Vector = [f32; 4];
    type Acc = [i32; 4];
    type Left = [L; STEP];
    type Right = [[R; STEP]; 4];

    const MR: usize = 4;
    const REGISTERS: usize = 2;
    const K_STEP: usize = STEP;
    const STEP_COST: f64 = 8.0;
    const HAS_INTEGER_SUMS: bool = true;

    fn is_supported() -> bool {
        true
    }

    #[inline(always)]
    unsafe fn with_features(body: impl FnOnce()) {
        body();
    }

    #[inline(always)]
    unsafe fn zero() -> Self::Acc {
        [0; 4]
    }

    #[inline(always)]
    unsafe fn broadcast(lhs: *const L) -> Self::Left {
        lhs.cast::<Self::Left>().read()
    }

    #[inline(always)]
    unsafe fn load(rhs: *const R) -> Self::Right {
        rhs.cast::<Self::Right>().read()
    }

    #[inline(always)]
    unsafe fn multiply_add(sums: Self::Acc, left: Self::Left, right: Self::Right) -> Self::Acc {
        let dot = |lane: usize| (0..STEP).map(|at| left[at].into() * right[lane][at].into()).fold(0, i32::wrapping_add);
        std::array::from_fn(|lane| sums[lane].wrapping_add(dot(lane)))
    }

    #[inline(always)]
    unsafe fn to_vector(sums: &[Self::Acc]) -> Self::Vector {
        sums[0].map(|sum| sum as f32)
    }
}
