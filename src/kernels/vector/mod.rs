//! SIMD registers, for the few kernels that must place their values in registers themselves.

#[cfg(target_arch = "aarch64")]
pub mod neon;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod register;
#[cfg(target_arch = "x86_64")]
pub mod x86;

use std::any::Any;

pub use mxide_tensor::prefetch::prefetch;
use mxide_tensor::{DType, Element, Float};

use crate::{Isa, Maths};

/// No vector has more.
pub const MOST_LANES: usize = 16;

/// Only [`dispatch`] and the micro-kernels name the implementations, once they know that the processor has them.
pub trait Vector<T>: Copy + 'static {
    const LANES: usize;
    /// How many of these make a row of a GEMM tile, whose six rows should fill three quarters of the registers.
    const PER_ROW: usize;
    /// For plain loops among its instructions.
    const MATHS: Maths = Maths::new(true);

    /// Compiles `body`, which must be `#[inline(always)]`, with this vector's instructions.
    ///
    /// # Safety
    /// The processor has them.
    unsafe fn with_features(body: impl FnOnce());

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
    /// The other lanes are 0.
    ///
    /// # Safety
    /// `count` elements are readable, and `count <= LANES`.
    unsafe fn load_first(from: *const T, count: usize) -> Self;
    /// # Safety
    /// `LANES` elements are writable.
    unsafe fn store(self, to: *mut T);
    /// # Safety
    /// `count` elements are writable, and `count <= LANES`.
    unsafe fn store_first(self, to: *mut T, count: usize);

    /// The values of some unsigned bytes, each after an exclusive or with `flip`. The other lanes mean nothing.
    ///
    /// # Safety
    /// `count` bytes are readable, and `count <= LANES`.
    #[inline(always)]
    unsafe fn load_bytes(from: *const u8, count: usize, flip: u8) -> Self
    where
        T: Float,
    {
        // SAFETY: only the first `count` bytes are read.
        from_lanes(|lane| if lane < count { unsafe { *from.add(lane) ^ flip }.cast() } else { T::ZERO })
    }

    /// Stores the lowest eight bits of some lanes, as f32 has them.
    ///
    /// # Safety
    /// `count` bytes are writable, and `count <= LANES`.
    #[inline(always)]
    unsafe fn store_low_bytes(self, to: *mut u8, count: usize)
    where
        T: Float,
    {
        let bytes = lanes_of(self).map(|lane| lane.cast::<f32>().to_bits() as u8);
        // SAFETY: no vector has more lanes than this array, and the caller vouches for the target.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), count) };
    }
}

/// With [`from_lanes`], it spells out what the compiler turns back into one instruction, such as a shuffle.
#[inline(always)]
pub fn lanes_of<T: Float, V: Vector<T>>(vector: V) -> [T; MOST_LANES] {
    let mut lanes = [T::ZERO; MOST_LANES];
    // SAFETY: no vector has more lanes than this array.
    unsafe { vector.store(lanes.as_mut_ptr()) };
    lanes
}

#[inline(always)]
pub fn from_lanes<T: Float, V: Vector<T>>(value_of: impl Fn(usize) -> T) -> V {
    let mut lanes = [T::ZERO; MOST_LANES];
    for (lane, value) in lanes[..V::LANES].iter_mut().enumerate() {
        *value = value_of(lane);
    }
    // SAFETY: no vector has more lanes than this array.
    unsafe { V::load(lanes.as_ptr()) }
}

/// `function` must be `#[inline(always)]`, and without calls.
#[inline(always)]
pub fn zip_lanes<T: Float, V: Vector<T>>(left: V, right: V, function: impl Fn(T, T) -> T) -> V {
    let (left, right) = (lanes_of(left), lanes_of(right));
    from_lanes(
        #[inline(always)]
        |lane| function(left[lane], right[lane]),
    )
}

/// NaN where either is.
#[inline(always)]
pub fn max_lanes<T: Float, V: Vector<T>>(left: V, right: V) -> V {
    zip_lanes(
        left,
        right,
        #[inline(always)]
        |a, b| V::MATHS.max(a, b),
    )
}

/// Combines a vector's lanes in pairs.
#[inline(always)]
pub fn fold_lanes<T: Float, V: Vector<T>>(vector: V, combine: impl Fn(T, T) -> T) -> T {
    let mut lanes = lanes_of(vector);
    for half in [8, 4, 2, 1] {
        for lane in 0..if half < V::LANES { half } else { 0 } {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

/// The sums of neighbouring lanes: those of `first` in the lower half, and those of `second` in the upper.
#[inline(always)]
pub fn add_pairs<T: Float, V: Vector<T>>(first: V, second: V) -> V {
    let halves = [lanes_of(first), lanes_of(second)];
    let even: V = from_lanes(
        #[inline(always)]
        |lane| halves[2 * lane / V::LANES][2 * lane % V::LANES],
    );
    let odd: V = from_lanes(
        #[inline(always)]
        |lane| halves[2 * lane / V::LANES][2 * lane % V::LANES + 1],
    );
    even.add(odd)
}

/// The sums of each `group` neighbouring lanes of up to `group` vectors, in order. `group` is a power of two.
#[inline(always)]
pub fn add_groups<T: Float, V: Vector<T>>(vectors: &[V], group: usize) -> V {
    let mut level = [V::splat(T::ZERO); MOST_LANES];
    level[..vectors.len()].copy_from_slice(vectors);
    unrolled!(depth in 0..4 => {
        unrolled!(pair in 0..8 => {
            if 2 << depth <= group && pair << (depth + 1) < vectors.len() {
                level[pair] = add_pairs(level[2 * pair], level[2 * pair + 1]);
            } else if 2 << depth <= group {
                level[pair] = V::splat(T::ZERO);
            }
        });
    });
    level[0]
}

/// Hides from the compiler how a number came about, and keeps what follows from it out of earlier code.
#[inline(always)]
pub fn opaque_here(mut number: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) number, options(nomem, nostack, preserves_flags));
    }
    number
}

pub const MOST_UNROLLED: usize = 24;

/// A loop of at most [`MOST_UNROLLED`] steps that is always unrolled, so that what it indexes can stay in registers.
macro_rules! unrolled {
    ($index:ident in 0..4 => $body:block) => { unrolled!(@each $index, 4usize, $body, 0 1 2 3) };
    ($index:ident in 0..8 => $body:block) => { unrolled!(@each $index, 8usize, $body, 0 1 2 3 4 5 6 7) };
    ($index:ident in 0..$count:expr => $body:block) => {
        unrolled!(@each $index, $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23)
    };
    (@each $index:ident, $count:expr, $body:block, $($step:literal)+) => {$(
        if const { $step < $count } {
            let $index: usize = $step;
            $body
        }
    )+};
}

pub(crate) use unrolled;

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

/// As [`dispatch`], but compiled here, once for each of the types, rather than in each crate that uses it.
macro_rules! dispatch_once {
    ([$($element:ty),+] $type:ident $(<$life:lifetime>)? -> $output:ty, $kernel:expr) => {{
        type Kernel<'a, T> = $crate::vector::dispatch_once!(@type $type $(<$life>)?, 'a, T);
        let kernel: std::mem::ManuallyDrop<Kernel<'_, T>> = std::mem::ManuallyDrop::new($kernel);
        $(if T::DTYPE == <$element as mxide_tensor::Element>::DTYPE {
            #[inline(never)]
            fn run(kernel: Kernel<'_, $element>) -> $output {
                $crate::vector::dispatch(kernel)
            }
            // SAFETY: `T` is that type, and the original is not dropped.
            run(unsafe { std::mem::transmute_copy(&kernel) })
        } else)+ {
            unreachable!("{} has no kernel here", T::DTYPE)
        }
    }};
    (@type $type:ident <$any:lifetime>, $life:lifetime, $T:ident) => { $type<$life, $T> };
    (@type $type:ident, $life:lifetime, $T:ident) => { $type<$T> };
}

pub(crate) use dispatch_once;

/// The one of two values that has the type `U`. Generic code finds what was compiled for its own type of float this way.
pub fn for_type<U: 'static>(single: &'static dyn Any, double: &'static dyn Any) -> &'static U {
    single.downcast_ref().or(double.downcast_ref()).expect("a float is f32 or f64")
}

/// An output that several threads write disjoint parts of.
#[derive(Clone, Copy)]
pub struct Disjoint<T>(*mut T);

// SAFETY: writing through the pointer is unsafe, and the writers answer for keeping apart.
unsafe impl<T: Send> Sync for Disjoint<T> {}
// SAFETY: as for `Sync`.
unsafe impl<T: Send> Send for Disjoint<T> {}

impl<T> Disjoint<T> {
    pub fn new(output: &mut [T]) -> Self {
        Self(output.as_mut_ptr())
    }

    pub fn from_raw(start: *mut T) -> Self {
        Self(start)
    }

    pub fn at(&self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset)
    }
}

impl<T: Float> Vector<T> for [T; 4] {
    const LANES: usize = 4;
    const PER_ROW: usize = 2;
    const MATHS: Maths = Maths::new(false);

    #[inline(always)]
    unsafe fn with_features(body: impl FnOnce()) {
        body();
    }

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
        // SAFETY: the caller vouches for four elements, which are aligned as their array is.
        unsafe { from.cast::<Self>().read() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T) {
        // SAFETY: the caller vouches for four elements, which are aligned as their array is.
        unsafe { to.cast::<Self>().write(self) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const T, count: usize) -> Self {
        // SAFETY: only the first `count` elements are read.
        std::array::from_fn(|i| if i < count { unsafe { *from.add(i) } } else { T::ZERO })
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut T, count: usize) {
        // SAFETY: only the first `count` elements are written.
        (0..4).filter(|&i| i < count).for_each(|i| unsafe { *to.add(i) = self[i] });
    }
}
