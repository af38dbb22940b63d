//! Makes a [`Vector`](super::Vector) of a register type and its intrinsics.

macro_rules! vector {
    ($name:ident($register:ty; $lanes:expr, $per_row:expr; $with_features:expr):
     $splat:ident, $mul_add:ident, $add:ident, $sub:ident, $mul:ident,
     $max:ident, $min:ident, $load:ident, $store:ident,
     |$at:ident, $count:ident, $value:ident| $load_first:expr, $store_first:expr $(; $($method:item)+)?) => {
        #[derive(Clone, Copy)]
        pub struct $name(pub $register);

        impl $name {
            /// Only AVX-512 moves a part of a vector as quickly as all of it.
            const MASKS_ARE_FREE: bool = size_of::<$register>() == 64;
        }

        #[allow(clippy::undocumented_unsafe_blocks, reason = "`dispatch` vouches for the features and for `T`")]
        impl<T: mxide_tensor::Float> super::Vector<T> for $name {
            const LANES: usize = $lanes;
            const PER_ROW: usize = $per_row;

            #[inline(always)]
            #[allow(unused_unsafe, reason = "Arm needs no features")]
            unsafe fn with_features(body: impl FnOnce()) {
                unsafe {
                    $with_features(
                        #[inline(always)]
                        |_| body(),
                    )
                }
            }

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
                // If either operand is NaN, x86's instructions return the second, and Arm's return NaN.
                Self(unsafe { $min(high.0, $max(low.0, self.0)) })
            }

            #[inline(always)]
            unsafe fn load(from: *const T) -> Self {
                Self(unsafe { $load(from.cast()) })
            }

            #[inline(always)]
            unsafe fn load_first($at: *const T, $count: usize) -> Self {
                Self(unsafe { if !Self::MASKS_ARE_FREE && $count == $lanes { $load($at.cast()) } else { $load_first } })
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut T) {
                unsafe { $store(to.cast(), self.0) }
            }

            #[inline(always)]
            unsafe fn store_first(self, $at: *mut T, $count: usize) {
                let $value = self.0;
                unsafe {
                    if !Self::MASKS_ARE_FREE && $count == $lanes { $store($at.cast(), $value) } else { $store_first }
                }
            }

            $($($method)+)?
        }
    };
}

pub(super) use vector;
