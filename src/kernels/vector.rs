//! SIMD registers, for the few kernels that must place their values in registers themselves.

use mxide_tensor::{DType, Float};

use crate::Isa;

/// Only [`dispatch`] names the implementations, and it checks that the processor has their instructions.
pub trait Vector<T>: Copy {
    const LANES: usize;
    /// How many of these make a row of a GEMM tile, whose six rows should fill three quarters of the registers.
    const PER_ROW: usize;

    fn splat(value: T) -> Self;
    /// `self * b + c`.
    fn mul_add(self, b: Self, c: Self) -> Self;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// Keeps NaN.
    fn clamp(self, low: Self, high: Self) -> Self;
    /// # Safety
    /// `LANES` elements are readable.
    unsafe fn load(from: *const T) -> Self;
    /// # Safety
    /// `count` elements are readable, and `count <= LANES`.
    unsafe fn load_first(from: *const T, count: usize) -> Self;
    /// # Safety
    /// `count` elements are writable, and `count <= LANES`.
    unsafe fn store_first(self, to: *mut T, count: usize);
}

/// Code that is generic over the vector type. `run` must be `#[inline(always)]` to get the vector's instructions.
pub trait VectorKernel<T> {
    type Output;
    fn run<V: Vector<T>>(self) -> Self::Output;
}

/// Runs a kernel with the widest vectors of `T` that the processor has.
#[inline]
pub fn dispatch<T: Float, K: VectorKernel<T>>(kernel: K) -> K::Output {
    #[cfg(target_arch = "x86_64")]
    if Isa::current() >= Isa::Avx2 {
        use crate::isa::{with_avx2, with_avx512};
        // SAFETY: the processor has the features, and each vector type is used with the element type that it is for.
        return unsafe {
            if const { matches!(T::DTYPE, DType::F64) } {
                with_avx2(
                    #[inline(always)]
                    |_| kernel.run::<x86::F64x4>(),
                )
            } else if Isa::current() == Isa::Avx512 {
                with_avx512(
                    #[inline(always)]
                    |_| kernel.run::<x86::F32x16>(),
                )
            } else {
                with_avx2(
                    #[inline(always)]
                    |_| kernel.run::<x86::F32x8>(),
                )
            }
        };
    }
    kernel.run::<[T; 4]>()
}

/// As [`dispatch`] for a kernel whose `T` is f32, but compiled once, here, rather than in each crate that uses it.
macro_rules! dispatch_f32 {
    ($type:ident $(<$life:lifetime>)? -> $output:ty, $kernel:expr) => {
        $crate::vector::dispatch_as!(f32, $type $(<$life>)? -> $output, $kernel)
    };
}

/// As `dispatch_f32`, for either type.
macro_rules! dispatch_once {
    ($type:ident $(<$life:lifetime>)? -> $output:ty, $kernel:expr) => {
        match T::DTYPE {
            mxide_tensor::DType::F32 => $crate::vector::dispatch_as!(f32, $type $(<$life>)? -> $output, $kernel),
            _ => $crate::vector::dispatch_as!(f64, $type $(<$life>)? -> $output, $kernel),
        }
    };
}

macro_rules! dispatch_as {
    ($element:ty, $type:ident $(<$life:lifetime>)? -> $output:ty, $kernel:expr) => {{
        #[inline(never)]
        fn run(kernel: $type<$($life,)? $element>) -> $output {
            $crate::vector::dispatch(kernel)
        }
        assert!(T::DTYPE == <$element as mxide_tensor::Element>::DTYPE);
        let kernel: std::mem::ManuallyDrop<$type<$($life,)? T>> = std::mem::ManuallyDrop::new($kernel);
        // SAFETY: `T` is that type.
        run(unsafe { std::mem::transmute_copy(&kernel) })
    }};
}

pub(crate) use {dispatch_as, dispatch_f32, dispatch_once};

/// Asks for the cache line at an address, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T1);
    }
    let _ = address;
}

/// An output that several threads write disjoint parts of.
#[derive(Clone, Copy)]
pub struct Disjoint<T>(*mut T);

// SAFETY: writing through the pointer is unsafe, and the writers answer for keeping apart.
unsafe impl<T: Send> Sync for Disjoint<T> {}

impl<T> Disjoint<T> {
    pub fn new(output: &mut [T]) -> Self {
        Self(output.as_mut_ptr())
    }

    pub fn at(&self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset)
    }
}

impl<T: Float> Vector<T> for [T; 4] {
    const LANES: usize = 4;
    const PER_ROW: usize = 2;

    #[inline(always)]
    fn splat(value: T) -> Self {
        [value; 4]
    }

    #[inline(always)]
    fn mul_add(self, b: Self, c: Self) -> Self {
        let fused = cfg!(target_arch = "aarch64");
        std::array::from_fn(|i| if fused { self[i].mul_add(b[i], c[i]) } else { self[i] * b[i] + c[i] })
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        std::array::from_fn(|i| self[i] + other[i])
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        std::array::from_fn(|i| self[i] - other[i])
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        std::array::from_fn(|i| self[i] * other[i])
    }

    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        std::array::from_fn(|i| num_traits::clamp_max(num_traits::clamp_min(self[i], low[i]), high[i]))
    }

    #[inline(always)]
    unsafe fn load(from: *const T) -> Self {
        // SAFETY: the caller's.
        unsafe { from.cast::<Self>().read() }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const T, count: usize) -> Self {
        // SAFETY: the caller's.
        std::array::from_fn(|i| if i < count { unsafe { *from.add(i) } } else { T::ZERO })
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut T, count: usize) {
        // SAFETY: the caller's.
        (0..4).filter(|&i| i < count).for_each(|i| unsafe { *to.add(i) = self[i] });
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Float, Vector};

    macro_rules! vector {
        ($name:ident($register:ty; $lanes:expr, $per_row:expr):
         $splat:ident, $mul_add:ident, $add:ident, $sub:ident, $mul:ident,
         $max:ident, $min:ident, $load:ident, $store:ident,
         |$at:ident, $count:ident, $value:ident| $load_first:expr, $store_first:expr) => {
            #[derive(Clone, Copy)]
            pub struct $name($register);

            #[allow(clippy::undocumented_unsafe_blocks, reason = "`dispatch` vouches for the features and for `T`")]
            impl<T: Float> Vector<T> for $name {
                const LANES: usize = $lanes;
                const PER_ROW: usize = $per_row;

                #[inline(always)]
                fn splat(value: T) -> Self {
                    Self(unsafe { $splat(bytemuck::cast(value)) })
                }

                #[inline(always)]
                fn mul_add(self, b: Self, c: Self) -> Self {
                    Self(unsafe { $mul_add(self.0, b.0, c.0) })
                }

                #[inline(always)]
                fn add(self, other: Self) -> Self {
                    Self(unsafe { $add(self.0, other.0) })
                }

                #[inline(always)]
                fn sub(self, other: Self) -> Self {
                    Self(unsafe { $sub(self.0, other.0) })
                }

                #[inline(always)]
                fn mul(self, other: Self) -> Self {
                    Self(unsafe { $mul(self.0, other.0) })
                }

                #[inline(always)]
                fn clamp(self, low: Self, high: Self) -> Self {
                    // These instructions return their second operand if either is NaN.
                    Self(unsafe { $min(high.0, $max(low.0, self.0)) })
                }

                #[inline(always)]
                unsafe fn load(from: *const T) -> Self {
                    Self(unsafe { $load(from.cast()) })
                }

                #[inline(always)]
                unsafe fn load_first($at: *const T, $count: usize) -> Self {
                    Self(unsafe { if $count == $lanes { $load($at.cast()) } else { $load_first } })
                }

                #[inline(always)]
                unsafe fn store_first(self, $at: *mut T, $count: usize) {
                    let $value = self.0;
                    unsafe { if $count == $lanes { $store($at.cast(), $value) } else { $store_first } }
                }
            }
        };
    }

    /// A mask of the first `count` 32-bit lanes.
    #[inline(always)]
    unsafe fn first_words(count: usize) -> __m256i {
        // SAFETY: the caller has AVX2.
        unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) }
    }

    vector!(F32x16(__m512; 16, 4):
        _mm512_set1_ps, _mm512_fmadd_ps, _mm512_add_ps, _mm512_sub_ps, _mm512_mul_ps,
        _mm512_max_ps, _mm512_min_ps, _mm512_loadu_ps, _mm512_storeu_ps,
        |at, count, value| _mm512_maskz_loadu_ps((1 << count) - 1, at.cast()),
        _mm512_mask_storeu_ps(at.cast(), (1 << count) - 1, value));
    vector!(F32x8(__m256; 8, 2):
        _mm256_set1_ps, _mm256_fmadd_ps, _mm256_add_ps, _mm256_sub_ps, _mm256_mul_ps,
        _mm256_max_ps, _mm256_min_ps, _mm256_loadu_ps, _mm256_storeu_ps,
        |at, count, value| _mm256_maskload_ps(at.cast(), first_words(count)),
        _mm256_maskstore_ps(at.cast(), first_words(count), value));
    vector!(F64x4(__m256d; 4, 2):
        _mm256_set1_pd, _mm256_fmadd_pd, _mm256_add_pd, _mm256_sub_pd, _mm256_mul_pd,
        _mm256_max_pd, _mm256_min_pd, _mm256_loadu_pd, _mm256_storeu_pd,
        |at, count, value| _mm256_maskload_pd(at.cast(), first_words(2 * count)),
        _mm256_maskstore_pd(at.cast(), first_words(2 * count), value));
}
