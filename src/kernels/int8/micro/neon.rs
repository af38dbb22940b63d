//! NEON's dot product, which wants both factors signed.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is intrinsics, under the trait's contract")]

use std::arch::aarch64::*;

use super::{Job, LANES, MicroKernel, QUAD, Task};
use crate::Isa;

/// One instruction for 16 products.
#[derive(Clone, Copy)]
pub struct Dot([int32x4_t; 4]);

impl MicroKernel for Dot {
    const ROWS: usize = 6;
    const PER_ROW: usize = 1;
    const LOWERS_BY: i32 = 128;
    type Left = int8x16_t;
    type Right = int8x16x4_t;

    fn is_supported() -> bool {
        Isa::current() == Isa::Neon && std::arch::is_aarch64_feature_detected!("dotprod")
    }

    #[target_feature(enable = "dotprod")]
    unsafe fn run(job: &Job, task: Task) {
        job.run::<Self>(task);
    }

    #[inline(always)]
    unsafe fn left(quad: [u8; QUAD]) -> Self::Left {
        vreinterpretq_s8_u32(veorq_u32(vdupq_n_u32(u32::from_ne_bytes(quad)), vdupq_n_u32(0x8080_8080)))
    }

    #[inline(always)]
    unsafe fn right(quads: &[i8; LANES * QUAD]) -> Self::Right {
        vld1q_s8_x4(quads.as_ptr())
    }

    #[inline(always)]
    unsafe fn add_products(self, left: Self::Left, right: Self::Right) -> Self {
        let [a, b, c, d] = self.0;
        Self([dot(a, left, right.0), dot(b, left, right.1), dot(c, left, right.2), dot(d, left, right.3)])
    }
}

/// Stable Rust has no intrinsic for it.
#[target_feature(enable = "dotprod")]
#[inline]
unsafe fn dot(mut sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    std::arch::asm!(
        "sdot {sums:v}.4s, {a:v}.16b, {b:v}.16b",
        sums = inout(vreg) sums,
        a = in(vreg) a,
        b = in(vreg) b,
        options(pure, nomem, nostack, preserves_flags),
    );
    sums
}
