//! Fused multiply-add, for any vector of floats.

use std::marker::PhantomData;
use std::sync::LazyLock;

use mxide_tensor::Float;

use super::{Kernel, MOST_ROWS, MatMulKernel};
use crate::vector::{Vector, VectorKernel, add_groups, dispatch, for_type, from_lanes, zip_lanes};

/// With a `STEP` over 1, each column has that many lanes, for neighbouring elements of the depth. That fills the vectors
/// of a product with few columns.
pub(crate) struct Fma<T, V, const STEP: usize>(PhantomData<(T, V)>);

// SAFETY: only `dispatch` names a vector for it, so the processor has that vector's instructions, and it uses no others.
unsafe impl<T: Float, V: Vector<T>, const STEP: usize> MatMulKernel for Fma<T, V, STEP> {
    type Lhs = T;
    type Rhs = T;
    type Float = T;
    type Vector = V;
    type Acc = V;
    type Left = V;
    type Right = V;

    const MR: usize = MOST_ROWS;
    const REGISTERS: usize = V::PER_ROW;
    const K_STEP: usize = STEP;
    const REGISTERS_PER_VECTOR: usize = STEP;
    const STEPS_MAY_OVERLAP: bool = STEP > 1;

    fn is_supported() -> bool {
        true
    }

    #[inline(always)]
    unsafe fn with_features(body: impl FnOnce()) {
        // SAFETY: the processor has this vector.
        unsafe { V::with_features(body) }
    }

    #[inline(always)]
    unsafe fn zero() -> V {
        V::splat(T::ZERO)
    }

    #[inline(always)]
    unsafe fn broadcast(lhs: *const T) -> V {
        // SAFETY: the caller vouches for a step of elements.
        let step = unsafe { lhs.cast::<[T; STEP]>().read() };
        if STEP == 1 {
            return V::splat(step[0]);
        }
        from_lanes(
            #[inline(always)]
            |lane| step[lane % STEP],
        )
    }

    #[inline(always)]
    unsafe fn without_first(step: V, count: usize) -> V {
        let places: V = from_lanes(
            #[inline(always)]
            |lane| T::of_f64((lane % STEP) as f64),
        );
        zip_lanes(
            step,
            places.sub(V::splat(T::of_f64(f64::from(count as u8)))),
            #[inline(always)]
            |value, place| if place < T::ZERO { T::ZERO } else { value },
        )
    }

    #[inline(always)]
    unsafe fn load(rhs: *const T) -> V {
        // SAFETY: a step of each of a register's columns is one vector.
        unsafe { V::load(rhs) }
    }

    #[inline(always)]
    unsafe fn multiply_add(sums: V, left: V, right: V) -> V {
        left.mul_add(right, sums)
    }

    #[inline(always)]
    unsafe fn to_vector(sums: &[V]) -> V {
        if STEP == 1 { sums[0] } else { add_groups(sums, STEP) }
    }
}

type Kernels<T> = Vec<Kernel<T, T, T>>;

struct List;

impl<T: Float> VectorKernel<T> for List {
    type Output = Kernels<T>;

    #[inline(always)]
    fn run<V: Vector<T>>(self) -> Kernels<T> {
        let mut kernels = Vec::from_iter(Kernel::of::<Fma<T, V, 1>>());
        if const { V::LANES >= 8 } {
            kernels.extend(Kernel::of::<Fma<T, V, 2>>());
            kernels.extend(Kernel::of::<Fma<T, V, 4>>());
            kernels.extend(Kernel::of::<Fma<T, V, 8>>());
        }
        if const { V::LANES >= 16 } {
            kernels.extend(Kernel::of::<Fma<T, V, 16>>());
        }
        kernels
    }
}

/// Those of the processor's widest vectors. The first has a step of 1, and so suits every product.
pub(crate) fn float_kernels<T: Float>() -> &'static [Kernel<T, T, T>] {
    static SINGLE: LazyLock<Kernels<f32>> = LazyLock::new(|| dispatch::<f32, _>(List));
    static DOUBLE: LazyLock<Kernels<f64>> = LazyLock::new(|| dispatch::<f64, _>(List));
    for_type::<LazyLock<Kernels<T>>>(&SINGLE, &DOUBLE)
}
