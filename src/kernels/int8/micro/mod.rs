//! The micro-kernels: how each kind of processor multiplies bytes, and which of them a product gets.

#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod x86;

use super::convolution::{Job, Task};

/// The output channels in a block.
pub const LANES: usize = 16;
/// The consecutive input channels that one step multiplies.
pub const QUAD: usize = 4;

/// The data that a kernel multiplies exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// Any unsigned bytes.
    Unsigned,
    /// Unsigned bytes up to [`GREATEST_SMALL`](super::operand::GREATEST_SMALL).
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Small,
}

/// A block of sixteen 32-bit sums in registers, and the step that adds four products to each.
///
/// # Safety
/// The unsafe methods may be called only if `is_supported`.
pub trait MicroKernel: Copy {
    /// How many rows, and blocks in each row, fit in the registers.
    const ROWS: usize;
    const PER_ROW: usize;
    const DATA: Data = Data::Unsigned;
    /// What it takes from every byte of data before it multiplies.
    const LOWERS_BY: i32 = 0;
    /// Four bytes of data.
    type Left: Copy;
    /// Four signed weights for each sum.
    type Right: Copy;

    fn is_supported() -> bool;
    /// Compiles [`Job::run`] with this kernel's processor features.
    unsafe fn run(job: &Job, task: Task);
    unsafe fn left(quad: [u8; QUAD]) -> Self::Left;
    unsafe fn right(quads: &[i8; LANES * QUAD]) -> Self::Right;
    unsafe fn add_products(self, left: Self::Left, right: Self::Right) -> Self;

    #[inline(always)]
    unsafe fn of(sums: [i32; LANES]) -> Self {
        const { assert!(size_of::<Self>() == size_of::<[i32; LANES]>()) };
        // SAFETY: a kernel is just its sums.
        unsafe { std::mem::transmute_copy(&sums) }
    }

    #[inline(always)]
    unsafe fn sums(self) -> [i32; LANES] {
        // SAFETY: a kernel is just its sums.
        unsafe { std::mem::transmute_copy(&self) }
    }
}

/// A kernel that this processor runs.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub data: Data,
    pub run: unsafe fn(&Job, Task),
}

impl Choice {
    fn of<K: MicroKernel>() -> Option<Self> {
        K::is_supported().then_some(Self { data: K::DATA, run: K::run })
    }

    /// The fastest first. The last takes any data.
    pub fn all() -> impl Iterator<Item = Self> {
        let kernels: &[fn() -> Option<Self>] = &[
            #[cfg(target_arch = "x86_64")]
            Self::of::<x86::Vnni>,
            #[cfg(target_arch = "x86_64")]
            Self::of::<x86::Pairs512>,
            #[cfg(target_arch = "x86_64")]
            Self::of::<x86::Pairs256>,
            #[cfg(target_arch = "x86_64")]
            Self::of::<x86::Widened512>,
            #[cfg(target_arch = "x86_64")]
            Self::of::<x86::Widened256>,
            #[cfg(target_arch = "aarch64")]
            Self::of::<neon::Dot>,
            Self::of::<Portable>,
        ];
        kernels.iter().filter_map(|choice| choice())
    }
}

#[derive(Clone, Copy)]
struct Portable([i32; LANES]);

impl MicroKernel for Portable {
    const ROWS: usize = 4;
    const PER_ROW: usize = 1;
    type Left = [u8; QUAD];
    type Right = [i8; LANES * QUAD];

    fn is_supported() -> bool {
        true
    }

    unsafe fn run(job: &Job, task: Task) {
        // SAFETY: the caller's.
        unsafe { job.run::<Self>(task) }
    }

    #[inline(always)]
    unsafe fn left(quad: [u8; QUAD]) -> Self::Left {
        quad
    }

    #[inline(always)]
    unsafe fn right(quads: &[i8; LANES * QUAD]) -> Self::Right {
        *quads
    }

    #[inline(always)]
    unsafe fn add_products(self, left: Self::Left, right: Self::Right) -> Self {
        let dot = |lane: usize| (0..QUAD).map(|at| i32::from(left[at]) * i32::from(right[lane * QUAD + at])).sum();
        Self(std::array::from_fn(|lane| self.0[lane].wrapping_add(dot(lane))))
    }
}
