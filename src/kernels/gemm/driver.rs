//! Cuts a product into tasks for the threads, blocks for the caches and tiles for the registers, for every kernel.

#![allow(clippy::needless_range_loop, reason = "plain indices unroll into registers")]

use std::ops::{ControlFlow, Range};

use bytemuck::Pod;
use mxide_engine::thread_count;
use mxide_tensor::Float;

use super::Packed;
use super::kernels::{Kernel, MOST_ROWS, MatMulKernel};
use super::tile::Tile;
use crate::epilogue::{Block, Output};
use crate::vector::Vector;
use crate::{parallel, vectorized};

/// Steps of a panel that are used together. Two such blocks, one in use and one arriving, fit in the second-level cache.
const BLOCK_STEPS: usize = 512;
/// How many tiles share a block of the right factor. Fewer would not repay fetching it, and more would push the left
/// factor out of the cache.
const BAND_TILES: Range<usize> = 4..44;
/// Multiply-adds of four bytes that are not worth a second thread.
const SMALL: usize = 1 << 18;
/// More tasks than threads, so that a thread that starts late is relieved by the others.
const TASKS_PER_THREAD: usize = 4;
/// The columns of the widest panel.
pub const MOST_COLUMNS: usize = 64;

/// Where each row of a matrix starts.
#[derive(Clone, Copy)]
pub enum Offsets<'a> {
    Every(usize),
    Listed(&'a [usize]),
}

impl Offsets<'_> {
    #[inline(always)]
    pub fn of(self, row: usize) -> usize {
        match self {
            Self::Every(stride) => row * stride,
            Self::Listed(offsets) => offsets[row],
        }
    }

    /// Those of a tile's rows. The rows that it lacks repeat its last.
    #[inline(always)]
    fn of_tile(self, rows: &Range<usize>) -> [usize; MOST_ROWS] {
        match self {
            Self::Every(stride) if rows.len() == MOST_ROWS => std::array::from_fn(|row| (rows.start + row) * stride),
            Self::Listed(offsets) if rows.len() == MOST_ROWS => {
                offsets[rows.clone()].try_into().expect("it has that many")
            }
            _ => std::array::from_fn(|row| self.of((rows.start + row).min(rows.end - 1))),
        }
    }

    /// Saturates, as do the sums that it goes into, so that no check of a bound can wrap around.
    fn greatest(self, count: usize) -> usize {
        match self {
            Self::Every(stride) => (count - 1).saturating_mul(stride),
            Self::Listed(offsets) => vectorized!(f32, |_| offsets[..count].iter().fold(0, |a, &b| a.max(b))),
        }
    }
}

/// A left factor whose element `(row, run * run_len + i)` is `data[rows[row] + runs[run] + i * stride]`. A convolution's
/// patches are read in place this way.
#[derive(Clone, Copy)]
pub struct Patches<'a, L> {
    pub data: &'a [L],
    pub count: usize,
    pub rows: Offsets<'a>,
    pub runs: &'a [usize],
    /// One that the kernel [takes](Kernel::takes_runs_of). In the right factor, each run is whole steps.
    pub run_len: usize,
    /// 1, unless the kernel's step is.
    pub stride: usize,
}

/// The integer sums of a tile, before they become floats.
pub struct TileSums {
    pub sums: [[i32; MOST_COLUMNS]; MOST_ROWS],
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// What only a kernel with integer sums can do.
#[derive(Clone, Copy)]
pub struct IntegerHooks<'a> {
    /// What each column's sums start at, with zeros up to a whole panel.
    pub start: &'a [i32],
    /// May correct a tile's sums, or store them itself and break.
    pub visit: Option<&'a TileVisitor<'a>>,
}

type TileVisitor<'a> = dyn Fn(&mut TileSums) -> ControlFlow<()> + Sync + 'a;

/// Takes the sums of factors that were quantized back to real values.
#[derive(Clone, Copy)]
pub struct Scales<'a> {
    /// For each row, the real value of a step from one level to the next, and that of the level 0.
    pub rows: &'a [[f32; 2]],
    /// For each column, with zeros up to a whole panel: the real value of a step, and the sum of its real values.
    pub column_steps: &'a [f32],
    pub column_sums: &'a [f32],
}

/// Sets the columns of `output` from `first_column` on, in the rows that start at `output_rows`, to `lhs × rhs`.
pub struct Product<'a, L, R, T> {
    pub lhs: Patches<'a, L>,
    pub rhs: &'a Packed<R>,
    pub output: &'a Output<'a, T>,
    pub output_rows: Offsets<'a>,
    pub first_column: usize,
    /// For each row, a bit for each run that is known to be zeros. A tile skips those that all its rows have.
    pub zero_runs: Option<&'a [u64]>,
    pub hooks: Option<IntegerHooks<'a>>,
    pub scales: Option<Scales<'a>>,
    /// For a right factor of one panel: that of the next product, which is fetched meanwhile.
    pub next_rhs: Option<&'a Packed<R>>,
}

/// Some rows of one panel.
pub struct Task {
    rows: Range<usize>,
    columns: Range<usize>,
}

impl<'a, L: Pod + Sync, R: Pod + Sync, T: Float> Product<'a, L, R, T> {
    /// Into dense rows.
    pub fn new(lhs: Patches<'a, L>, rhs: &'a Packed<R>, output: &'a Output<'a, T>) -> Self {
        Self {
            lhs,
            rhs,
            output,
            output_rows: Offsets::Every(output.columns()),
            first_column: 0,
            zero_runs: None,
            hooks: None,
            scales: None,
            next_rhs: None,
        }
    }

    /// # Safety
    /// The output's rows do not overlap, and nothing else uses these columns of them meanwhile.
    pub unsafe fn run(&self, kernel: &Kernel<L, R, T>) {
        let rows = self.lhs.count;
        let columns = self.rhs.columns();
        if rows == 0 || columns == 0 {
            return;
        }
        self.check(kernel);
        let width = kernel.layout.width;
        let tiles = rows.div_ceil(kernel.rows);
        let panels = columns.div_ceil(width);
        let is_small = rows.saturating_mul(columns).saturating_mul(self.rhs.depth() * size_of::<L>() / 4 + 8) < SMALL;
        let wanted_tasks = if is_small || parallel::is_serial() { 1 } else { TASKS_PER_THREAD * thread_count() };
        let wanted_bands = wanted_tasks.div_ceil(panels).min(tiles.div_ceil(BAND_TILES.start));
        let bands = wanted_bands.max(tiles.div_ceil(BAND_TILES.end));
        // Rows are shared out evenly among the tiles, since a tile with few of them is slow.
        let first_row = |band: usize| {
            let tile = tiles * band / bands;
            tile * (rows / tiles) + tile.min(rows % tiles)
        };
        let run = |index: usize| {
            let (band, panel) = (index / panels, index % panels);
            let task = Task {
                rows: first_row(band)..first_row(band + 1),
                columns: panel * width..columns.min((panel + 1) * width),
            };
            // SAFETY: a `Kernel` is one that the processor runs, the bounds were checked, and the tasks do not overlap.
            unsafe { (kernel.run)(self, task) }
        };
        if is_small { (0..bands * panels).for_each(run) } else { parallel::for_each_index(bands * panels, run) }
    }

    /// All that the tiles trust.
    pub(super) fn check(&self, kernel: &Kernel<L, R, T>) {
        let Self { lhs, rhs, output, .. } = self;
        let layout = kernel.layout;
        assert_eq!(rhs.layout(), layout);
        assert_eq!(lhs.runs.len().checked_mul(lhs.run_len.next_multiple_of(layout.k_step)), Some(rhs.depth()));
        assert!(layout.k_step == 1 || (lhs.stride == 1 && kernel.takes_runs_of(lhs.run_len)));
        if let Some(last_run) = lhs.runs.iter().max().filter(|_| lhs.run_len > 0) {
            let within_run = (lhs.run_len - 1).saturating_mul(lhs.stride);
            assert!(lhs.rows.greatest(lhs.count).saturating_add(*last_run).saturating_add(within_run) < lhs.data.len());
        }
        let end_column = self.first_column.saturating_add(rhs.columns());
        assert!(end_column <= output.columns());
        assert!(self.output_rows.greatest(lhs.count).saturating_add(end_column) <= output.len());
        if let Some(Scales { rows, column_steps, column_sums }) = self.scales {
            let padded_columns = rhs.columns().next_multiple_of(layout.lanes);
            assert!(kernel.has_integer_sums && rows.len() >= lhs.count);
            assert!(column_steps.len().min(column_sums.len()) >= padded_columns);
        }
        if let Some(hooks) = self.hooks {
            assert!(kernel.has_integer_sums && hooks.start.len() >= rhs.columns().next_multiple_of(layout.lanes));
        }
    }
}

/// # Safety
/// The processor runs `K`, the product has passed its check for `K`, and nothing else uses the task's results.
pub unsafe fn run_task<K: MatMulKernel>(product: &Product<K::Lhs, K::Rhs, K::Float>, task: Task) {
    // The second number is that of the vectors which so many registers make.
    macro_rules! with_registers {
        ($registers:literal: $($per_vector:pat => $vectors:literal),+) => {
            $(if const { $registers <= K::REGISTERS && matches!(K::REGISTERS_PER_VECTOR, $per_vector) } {
                K::with_features(#[inline(always)] || run_blocks::<K, $registers, $vectors>(product, &task))
            } else)+ {
                unreachable!("a panel has no more registers than its kernel")
            }
        };
    }
    // SAFETY: the registers are those of this task's panel.
    unsafe {
        match task.columns.len().div_ceil(K::LAYOUT.lanes) {
            1 => with_registers!(1: 1.. => 1),
            2 => with_registers!(2: 1 => 2, 2.. => 1),
            3 => with_registers!(3: 1 => 3, 2 => 2, 4.. => 1),
            _ => with_registers!(4: 1 => 4, 2 => 2, 4.. => 1),
        }
    }
}

/// Takes all the task's tiles through one block of the depth after another. A block is some whole runs, or a part of a
/// long one.
///
/// # Safety
/// As for [`run_task`], and the panel has `C` registers, which make `O` vectors.
#[inline(always)]
unsafe fn run_blocks<K: MatMulKernel, const C: usize, const O: usize>(
    product: &Product<K::Lhs, K::Rhs, K::Float>,
    task: &Task,
) {
    let lhs = &product.lhs;
    let run_steps = lhs.run_len.div_ceil(K::K_STEP);
    let all_steps = lhs.runs.len() * run_steps;
    let splits = !K::HAS_INTEGER_SUMS && product.output.holds_partial_sums();
    let most_steps = if splits { BLOCK_STEPS } else { all_steps.max(1) };
    let step_len = C * K::LAYOUT.lanes * K::K_STEP;
    let step_bytes = step_len * size_of::<K::Rhs>();
    let stride = lhs.stride * K::K_STEP;
    let tiles = task.rows.len().div_ceil(K::MR);
    let (least_rows, taller_tiles) = (task.rows.len() / tiles, task.rows.len() % tiles);
    let panel = product.rhs.panel(task.columns.start).as_ptr();

    let (mut run, mut first_step, mut done) = (0, 0, 0);
    loop {
        let steps = run_steps.div_ceil(run_steps.div_ceil(most_steps).max(1)).min(run_steps - first_step);
        let run_count = if steps == run_steps { most_steps / steps.max(1) } else { 1 };
        let runs = &lhs.runs[run..lhs.runs.len().min(run + run_count)];
        let block_steps = runs.len() * steps;
        let is_last = done + block_steps == all_steps;
        let output = product.output.for_pass(done == 0, is_last);
        let touched_arrays = output.touched_arrays();
        let rhs = panel.wrapping_add(done * step_len);
        let next_panel = product.next_rhs.filter(|_| is_last).map(|next| next.panel(0).as_ptr());
        let mut tile = Tile::<K> {
            lhs: [lhs.data.as_ptr(); MOST_ROWS],
            runs,
            steps,
            stride,
            overlap: ((first_step + steps) * K::K_STEP).saturating_sub(lhs.run_len),
            skipped_runs: 0,
            rhs,
            upcoming: next_panel.unwrap_or(rhs.wrapping_add(block_steps * step_len)).cast(),
            upcoming_step: step_bytes.div_ceil(tiles).min(64),
        };
        let mut block = Block {
            rows: [0; MOST_ROWS],
            column: product.first_column + task.columns.start,
            last_lanes: task.columns.len() - (O - 1) * <K::Vector>::LANES,
        };
        let mut first_row = task.rows.start;
        for index in 0..tiles {
            let rows = first_row..first_row + least_rows + usize::from(index < taller_tiles);
            let starts = lhs.rows.of_tile(&rows);
            for row in 0..MOST_ROWS {
                tile.lhs[row] = lhs.data.as_ptr().wrapping_add(starts[row] + first_step * stride);
            }
            if let Some(zero_runs) = product.zero_runs {
                let common = zero_runs[rows.clone()].iter().fold(u64::MAX, |common, runs| common & runs);
                tile.skipped_runs = common.unbounded_shr(run as u32);
            }
            block.rows = product.output_rows.of_tile(&rows);
            for array in touched_arrays.into_iter().flatten() {
                block.prefetch(array, C * K::LAYOUT.lanes);
            }
            first_row = rows.end;
            // SAFETY: the product's check covers every step of these rows and their place in the output.
            unsafe { run_tile::<K, C, O>(product, &tile, rows, &task.columns, &output, &block) };
            tile.upcoming = tile.upcoming.wrapping_add(block_steps * tile.upcoming_step);
        }
        if is_last {
            return;
        }
        done += block_steps;
        (run, first_step) =
            if first_step + steps == run_steps { (run + runs.len(), 0) } else { (run, first_step + steps) };
    }
}

/// # Safety
/// As for [`Tile::sums`] and [`Output::store`].
#[inline(always)]
unsafe fn run_tile<K: MatMulKernel, const C: usize, const O: usize>(
    product: &Product<K::Lhs, K::Rhs, K::Float>,
    tile: &Tile<K>,
    rows: Range<usize>,
    columns: &Range<usize>,
    output: &Output<K::Float>,
    block: &Block<MOST_ROWS>,
) {
    let hooks = product.hooks.filter(|_| K::HAS_INTEGER_SUMS);
    // SAFETY: with hooks, a register is a vector of i32, of which `start` and a row of `TileSums` have `C`.
    unsafe {
        let start = match hooks {
            Some(hooks) => hooks.start.as_ptr().add(columns.start).cast::<[K::Acc; C]>().read_unaligned(),
            None => [K::zero(); C],
        };
        let mut sums = tile.sums(rows.len(), start);
        if let Some(visit) = hooks.and_then(|hooks| hooks.visit) {
            let mut spilled =
                TileSums { sums: [[0; MOST_COLUMNS]; MOST_ROWS], rows: rows.clone(), columns: columns.clone() };
            for row in 0..K::MR {
                spilled.sums[row].as_mut_ptr().cast::<[K::Acc; C]>().write_unaligned(sums[row]);
            }
            if visit(&mut spilled).is_break() {
                return;
            }
            for row in 0..K::MR {
                sums[row] = spilled.sums[row].as_ptr().cast::<[K::Acc; C]>().read_unaligned();
            }
        }
        let mut values = [[K::to_vector(&sums[0][..1]); O]; MOST_ROWS];
        for row in 0..K::MR {
            for vector in 0..O {
                let first = vector * K::REGISTERS_PER_VECTOR;
                values[row][vector] = K::to_vector(&sums[row][first..C.min(first + K::REGISTERS_PER_VECTOR)]);
            }
        }
        if const { K::HAS_INTEGER_SUMS }
            && let Some(scales) = product.scales
        {
            // The sums of integers become f32, so these are too.
            let of_columns =
                |all: &[f32], vector: usize| all.as_ptr().add(columns.start + vector * <K::Vector>::LANES).cast();
            for vector in 0..O {
                let column_steps = <K::Vector>::load(of_columns(scales.column_steps, vector));
                let column_sums = <K::Vector>::load(of_columns(scales.column_sums, vector));
                for row in 0..K::MR {
                    let [step, origin] = *scales.rows.get_unchecked((rows.start + row).min(rows.end - 1));
                    let step = <K::Vector>::splat(mxide_tensor::Element::cast(step));
                    let origin = <K::Vector>::splat(mxide_tensor::Element::cast(origin));
                    values[row][vector] = values[row][vector].mul_add(step.mul(column_steps), origin.mul(column_sums));
                }
            }
        }
        // Each copy of the epilogue is large, so only the main kernel of f32, and the widest tiles of the fastest others,
        // have their own.
        let is_main = const { K::K_STEP == 1 && size_of::<K::Float>() == 4 && <K::Vector>::LANES > 4 };
        if is_main || const { O == 4 && K::STEP_COST == 1.0 } {
            output.store(values, block);
        } else {
            store_apart::<K::Float, K::Vector, O>(output, &values, block);
        }
    }
}

/// # Safety
/// As for [`Output::store`], and the processor has the vector.
#[inline(never)]
unsafe fn store_apart<T: Float, V: Vector<T>, const O: usize>(
    output: &Output<T>,
    values: &[[V; O]; MOST_ROWS],
    block: &Block<MOST_ROWS>,
) {
    // SAFETY: this function has the conditions of both calls.
    unsafe {
        V::with_features(
            #[inline(always)]
            || output.store(*values, block),
        );
    }
}
