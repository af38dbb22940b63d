//! The micro-kernels: how each kind of processor multiplies each kind of number.
//!
//! A kernel says only how to add one step of products to a register. Packing, the tile's loops, blocking, threads and
//! the epilogue are written once, above it.

mod bfloat16;
mod float;
#[cfg(target_arch = "aarch64")]
mod int8_neon;
mod integer_portable;
#[cfg(target_arch = "x86_64")]
mod integer_x86;

use std::sync::LazyLock;

use bytemuck::Pod;
pub(crate) use float::{Fma, float_kernels};
use mxide_tensor::{Float, bf16};

use super::driver::{Product, Task, run_task};
use super::pack::PanelLayout;
use crate::vector::Vector;

/// The rows of the tallest tile.
pub const MOST_ROWS: usize = 6;

/// The left factors that a kernel multiplies exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Any,
    /// Bytes up to 128, two of whose products with any weight still fit in 16 bits.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    SmallBytes,
}

/// A register of sums, and the step that adds `K_STEP` products to each of its columns.
///
/// # Safety
/// If `is_supported`, the processor runs what `with_features` enables, and that covers `Vector` and the other methods.
/// `broadcast` reads `K_STEP` elements, and `load` reads that many for each column of a register.
pub(crate) unsafe trait MatMulKernel: Sized + 'static {
    type Lhs: Pod + Sync;
    type Rhs: Pod + Sync;
    /// What the epilogue computes in.
    type Float: Float;
    type Vector: Vector<Self::Float>;
    /// Registers of sums, of a step of one row of the left factor, and of a step of some columns of the right factor.
    type Acc: Copy;
    type Left: Copy;
    type Right: Copy;

    /// The rows of a tile, and the registers in each row.
    const MR: usize;
    const REGISTERS: usize;
    const K_STEP: usize;
    /// How many registers make one vector of results. It is over 1 if a step's products stay in separate lanes.
    const REGISTERS_PER_VECTOR: usize = 1;
    const DOMAIN: Domain = Domain::Any;
    /// How long `multiply_add` takes, beside a fused multiply-add of floats.
    const STEP_COST: f64 = 1.0;
    /// The cycles before its sums can be added to again.
    const LATENCY: f64 = 4.5;
    /// What `broadcast` takes from every element.
    const LOWERS_BY: i32 = 0;
    /// Whether `Acc` is a vector of i32.
    const HAS_INTEGER_SUMS: bool = false;
    /// Whether a run need not be whole steps. Its last step then starts early, and leaves out what it reads again.
    const STEPS_MAY_OVERLAP: bool = false;

    const LAYOUT: PanelLayout = {
        let lanes = <Self::Vector>::LANES / Self::REGISTERS_PER_VECTOR;
        PanelLayout { lanes, width: lanes * Self::REGISTERS, k_step: Self::K_STEP }
    };

    fn is_supported() -> bool;
    unsafe fn with_features(body: impl FnOnce());
    unsafe fn zero() -> Self::Acc;
    unsafe fn broadcast(lhs: *const Self::Lhs) -> Self::Left;
    /// Sets the first elements of a step to 0.
    unsafe fn without_first(_step: Self::Left, _count: usize) -> Self::Left {
        unreachable!("its steps do not overlap")
    }
    unsafe fn load(rhs: *const Self::Rhs) -> Self::Right;
    unsafe fn multiply_add(sums: Self::Acc, left: Self::Left, right: Self::Right) -> Self::Acc;
    /// From at most `REGISTERS_PER_VECTOR` registers.
    unsafe fn to_vector(sums: &[Self::Acc]) -> Self::Vector;
}

/// A [`MatMulKernel`] that this processor runs, known only by its types of number.
pub(crate) struct Kernel<L, R, T> {
    #[cfg_attr(not(test), allow(dead_code))]
    pub name: &'static str,
    pub rows: usize,
    pub layout: PanelLayout,
    pub domain: Domain,
    step_cost: f64,
    latency: f64,
    pub lowers_by: i32,
    pub has_integer_sums: bool,
    steps_may_overlap: bool,
    pub(super) run: unsafe fn(&Product<L, R, T>, Task),
}

impl<L, R, T> Kernel<L, R, T> {
    fn of<K: MatMulKernel<Lhs = L, Rhs = R, Float = T>>() -> Option<Self> {
        K::is_supported().then_some(Self {
            name: std::any::type_name::<K>(),
            rows: K::MR,
            layout: K::LAYOUT,
            domain: K::DOMAIN,
            step_cost: K::STEP_COST,
            latency: K::LATENCY,
            lowers_by: K::LOWERS_BY,
            has_integer_sums: K::HAS_INTEGER_SUMS,
            steps_may_overlap: K::STEPS_MAY_OVERLAP,
            run: run_task::<K>,
        })
    }

    pub fn takes_runs_of(&self, len: usize) -> bool {
        len.is_multiple_of(self.layout.k_step) || (self.steps_may_overlap && len > self.layout.k_step)
    }

    /// The cycles that one row takes for one element of the depth, on a core with two multipliers and two load ports.
    pub fn cycles(&self, columns: usize) -> f64 {
        let PanelLayout { lanes, width, k_step } = self.layout;
        let rows = self.rows as f64;
        let of_panel = |columns: usize| {
            let registers = columns.div_ceil(lanes) as f64;
            if columns == 0 {
                0.0
            } else {
                (rows * registers * self.step_cost / 2.0).max((rows + registers) * 0.6).max(self.latency)
            }
        };
        ((columns / width) as f64 * of_panel(width) + of_panel(columns % width)) / rows / k_step as f64
    }
}

pub(crate) type Int8Kernel = Kernel<u8, i8, f32>;

/// The fastest first. The last takes any bytes. Those of one processor that have the same layout share packed weights.
pub(crate) fn int8_kernels() -> &'static [Int8Kernel] {
    static KERNELS: LazyLock<Vec<Int8Kernel>> = LazyLock::new(|| {
        let all = [
            #[cfg(target_arch = "x86_64")]
            Kernel::of::<integer_x86::Vnni>(),
            #[cfg(target_arch = "x86_64")]
            Kernel::of::<integer_x86::Pairs512>(),
            #[cfg(target_arch = "x86_64")]
            Kernel::of::<integer_x86::Widened512>(),
            #[cfg(target_arch = "x86_64")]
            Kernel::of::<integer_x86::Pairs256>(),
            #[cfg(target_arch = "x86_64")]
            Kernel::of::<integer_x86::Widened256>(),
            #[cfg(target_arch = "aarch64")]
            Kernel::of::<int8_neon::Dot>(),
            Kernel::of::<integer_portable::Portable<u8, i8, 4>>(),
        ];
        all.into_iter().flatten().collect()
    });
    &KERNELS
}

/// Of 16-bit integers, the fastest first.
pub(crate) fn int16_kernels() -> &'static [Kernel<i16, i16, f32>] {
    static KERNELS: LazyLock<Vec<Kernel<i16, i16, f32>>> = LazyLock::new(|| {
        let all = [
            #[cfg(target_arch = "x86_64")]
            Kernel::of::<integer_x86::WordsVnni>(),
            #[cfg(target_arch = "x86_64")]
            Kernel::of::<integer_x86::Words256>(),
            Kernel::of::<integer_portable::Portable<i16, i16, 2>>(),
        ];
        all.into_iter().flatten().collect()
    });
    &KERNELS
}

/// The fastest first.
pub(crate) fn bfloat16_kernels() -> &'static [Kernel<bf16, bf16, f32>] {
    static KERNELS: LazyLock<Vec<Kernel<bf16, bf16, f32>>> = LazyLock::new(|| {
        let all = [
            #[cfg(target_arch = "x86_64")]
            Kernel::of::<bfloat16::Dot512>(),
            Kernel::of::<bfloat16::Portable>(),
        ];
        all.into_iter().flatten().collect()
    });
    &KERNELS
}
