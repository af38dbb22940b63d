//! Chooses an instruction set at run time.

use std::sync::LazyLock;

use mxide_tensor::{DType, Element};

use crate::Maths;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Isa {
    Portable,
    Neon,
    Avx2,
    Avx512,
}

impl Isa {
    /// The best that the processor has, or the lesser one that `MXIDE_ISA` names.
    #[inline]
    pub fn current() -> Self {
        static CURRENT: LazyLock<Isa> = LazyLock::new(|| {
            Isa::detect().min(match limit() {
                "portable" => Isa::Portable,
                "avx2" => Isa::Avx2,
                _ => Isa::Avx512,
            })
        });
        *CURRENT
    }

    fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            let has_avx512 = is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512vl");
            return if has_avx512 { Self::Avx512 } else { Self::Avx2 };
        }
        if cfg!(target_arch = "aarch64") { Self::Neon } else { Self::Portable }
    }
}

/// The instruction set that the user holds the kernels to, or nothing.
pub(crate) fn limit() -> &'static str {
    static LIMIT: LazyLock<String> = LazyLock::new(|| std::env::var("MXIDE_ISA").unwrap_or_default());
    &LIMIT
}

#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe, reason = "older compilers need it")]
pub(crate) fn is_intel() -> bool {
    // SAFETY: every x86-64 processor has CPUID.
    static MAKER: LazyLock<u32> = LazyLock::new(|| unsafe { std::arch::x86_64::__cpuid(0) }.ebx);
    MAKER.to_le_bytes() == *b"Genu"
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn is_intel() -> bool {
    false
}

/// Compiles a loop over `$T` once for each instruction set if `$T` is f32, and runs the best version.
///
/// The body must hold the loop itself: a function that it calls without inlining is compiled once, portably.
#[macro_export]
macro_rules! vectorized {
    ($T:ty, |$maths:pat_param| $body:expr) => {
        $crate::with_best_isa::<$T, _>(
            #[inline(always)]
            |$maths: $crate::Maths| $body,
        )
    };
}

#[doc(hidden)]
#[inline(always)]
pub fn with_best_isa<T: Element, R>(body: impl FnOnce(Maths) -> R) -> R {
    if const { matches!(T::DTYPE, DType::F32) } { with_isa_for::<T, R>(body) } else { with_baseline(body) }
}

/// As [`with_best_isa`], where other types than f32 get AVX2 too. Each instruction set is one more copy of the loop.
#[inline(always)]
pub(crate) fn with_isa_for<T: Element, R>(body: impl FnOnce(Maths) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    match Isa::current() {
        // SAFETY: `Isa::current` has found these features in the processor.
        Isa::Avx512 if const { matches!(T::DTYPE, DType::F32) } => return unsafe { with_avx512(body) },
        // SAFETY: `Isa::current` has found these features in the processor.
        Isa::Avx512 | Isa::Avx2 => return unsafe { with_avx2(body) },
        Isa::Portable | Isa::Neon => {}
    }
    with_baseline(body)
}

#[inline(always)]
pub(crate) fn with_baseline<R>(body: impl FnOnce(Maths) -> R) -> R {
    body(Maths::new(cfg!(target_arch = "aarch64")))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512dq,avx512vl,avx512bw,avx2,fma")]
pub(crate) fn with_avx512<R>(body: impl FnOnce(Maths) -> R) -> R {
    body(Maths::new(true))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
pub(crate) fn with_avx2<R>(body: impl FnOnce(Maths) -> R) -> R {
    body(Maths::new(true))
}
