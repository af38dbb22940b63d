//! SIMD registers, for the few kernels that must place their values in registers themselves.

#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod register;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use mxide_tensor::prefetch::prefetch;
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
    #[cfg(target_arch = "aarch64")]
    if Isa::current() == Isa::Neon {
        let is_double = const { matches!(T::DTYPE, DType::F64) };
        return if is_double { kernel.run::<neon::F64x2>() } else { kernel.run::<neon::F32x4>() };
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
        std::array::from_fn(|i| self[i] * b[i] + c[i])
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
