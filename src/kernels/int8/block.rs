//! Sixteen 32-bit sums in registers, for each instruction set.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

/// The output channels in a block.
pub const LANES: usize = 16;
/// The consecutive input channels that one step multiplies.
pub const QUAD: usize = 4;

/// # Safety
/// Each method needs the instruction set of its type.
pub trait Block: Copy {
    /// How many rows, and blocks in each row, fit in the registers.
    const ROWS: usize;
    const PER_ROW: usize;
    /// Four unsigned bytes of data.
    type Data: Copy;
    /// Four signed weights for each sum.
    type Weights: Copy;

    unsafe fn of(sums: [i32; LANES]) -> Self;
    unsafe fn sums(self) -> [i32; LANES];
    unsafe fn data(quad: [u8; QUAD]) -> Self::Data;
    unsafe fn weights(quads: &[i8; LANES * QUAD]) -> Self::Weights;
    unsafe fn add_products(self, data: Self::Data, weights: Self::Weights) -> Self;
}

macro_rules! block {
    (
        $type:ty: $rows:literal x $per_row:literal,
        data: $data_type:ty = |$quad:ident| $data:expr,
        weights: $weights_type:ty = |$quads:ident| $weights:expr,
        |$sums:ident, $x:ident, $w:ident| $add_products:expr
    ) => {
        #[allow(unsafe_op_in_unsafe_fn, reason = "each body is intrinsics, under the trait's contract")]
        impl Block for $type {
            const ROWS: usize = $rows;
            const PER_ROW: usize = $per_row;
            type Data = $data_type;
            type Weights = $weights_type;

            #[inline(always)]
            unsafe fn of(sums: [i32; LANES]) -> Self {
                std::mem::transmute_copy(&sums)
            }

            #[inline(always)]
            unsafe fn sums(self) -> [i32; LANES] {
                std::mem::transmute_copy(&self)
            }

            #[inline(always)]
            unsafe fn data($quad: [u8; QUAD]) -> Self::Data {
                $data
            }

            #[inline(always)]
            unsafe fn weights($quads: &[i8; LANES * QUAD]) -> Self::Weights {
                $weights
            }

            #[inline(always)]
            unsafe fn add_products(self, $x: Self::Data, $w: Self::Weights) -> Self {
                let $sums = self;
                $add_products
            }
        }
    };
}

pub type Portable = [i32; LANES];

block! {
    Portable: 4 x 1,
    data: [u8; QUAD] = |quad| quad,
    weights: [i8; LANES * QUAD] = |quads| *quads,
    |sums, x, w| std::array::from_fn(|lane| {
        sums[lane].wrapping_add((0..QUAD).map(|at| i32::from(x[at]) * i32::from(w[lane * QUAD + at])).sum())
    })
}

#[cfg(target_arch = "x86_64")]
pub type Vnni = __m512i;

#[cfg(target_arch = "x86_64")]
block! {
    Vnni: 6 x 4,
    data: __m512i = |quad| _mm512_set1_epi32(i32::from_ne_bytes(quad)),
    weights: __m512i = |quads| _mm512_loadu_si512(quads.as_ptr().cast()),
    |sums, x, w| _mm512_dpbusd_epi32(sums, x, w)
}

#[cfg(target_arch = "x86_64")]
pub type Avx2 = [__m256i; 2];

// AVX2's product of bytes saturates at 16 bits, so the even and the odd bytes are widened and multiplied apart.
#[cfg(target_arch = "x86_64")]
block! {
    Avx2: 4 x 1,
    data: [__m256i; 2] = |quad| {
        let bytes = _mm256_set1_epi32(i32::from_ne_bytes(quad));
        [_mm256_and_si256(bytes, _mm256_set1_epi16(0xff)), _mm256_srli_epi16(bytes, 8)]
    },
    weights: [[__m256i; 2]; 2] = |quads| {
        let halves = quads.as_ptr().cast::<__m256i>();
        [widen_signed(halves.read_unaligned()), widen_signed(halves.add(1).read_unaligned())]
    },
    |sums, x, w| [add_pairs(sums[0], x, w[0]), add_pairs(sums[1], x, w[1])]
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn widen_signed(bytes: __m256i) -> [__m256i; 2] {
    [_mm256_srai_epi16(_mm256_slli_epi16(bytes, 8), 8), _mm256_srai_epi16(bytes, 8)]
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn add_pairs(sums: __m256i, x: [__m256i; 2], w: [__m256i; 2]) -> __m256i {
    _mm256_add_epi32(_mm256_add_epi32(sums, _mm256_madd_epi16(x[0], w[0])), _mm256_madd_epi16(x[1], w[1]))
}
