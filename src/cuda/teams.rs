//! Kernels in which a team of threads works on each row: one thread, a warp, or a block.

use mxide_tensor::Result;

use crate::View;
use crate::kernel::{Kernel, PACK, THREADS, is_aligned};

pub const WARP: usize = 32;

/// The lines along the middle axis of three.
#[derive(Clone, Copy)]
pub struct Rows {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

impl Rows {
    pub fn of(view: &View) -> Self {
        let [outer, len, inner] = view.shape[..] else { unreachable!("rows are the middle axis of three") };
        Self { outer, len, inner }
    }

    pub fn count(self) -> usize {
        self.outer * self.inner
    }

    pub fn size(self) -> usize {
        self.count() * self.len
    }

    pub fn team(self) -> usize {
        // Where rows lie side by side, threads with one each read neighbouring elements.
        let has_enough_side_by_side = self.inner >= WARP && self.count() >= 4 * THREADS;
        match self.len {
            _ if has_enough_side_by_side => 1,
            ..=4 => 1,
            5..=2048 => WARP,
            _ => THREADS,
        }
    }
}

impl Kernel<'_> {
    /// Runs `body` for each `job` below `count` on `TEAM` threads, which `member` tells apart.
    pub fn for_each_job(&mut self, count: usize, team: usize, body: &str) -> Result<()> {
        let teams = THREADS / team;
        self.helpers(include_str!("source/teams.cu")).constant("TEAM", team).size("jobs", count);
        self.line("const I member = member_of<TEAM>();");
        self.line(format_args!(
            "for (I job = blockIdx.x * {teams} + threadIdx.x / TEAM; job < jobs; job += gridDim.x * {teams}) {{"
        ));
        self.line(body).line("}").run([count.div_ceil(teams), 1])
    }

    /// Runs `body` for each row of `x`, with the helpers of rows.cu. `y`, if there is one, has rows of the same shape.
    pub fn for_each_row(&mut self, x: &View, y: Option<&View>, body: &str) -> Result<()> {
        let rows = Rows::of(x);
        let is_long_enough = rows.len.is_multiple_of(PACK) && rows.len >= PACK * WARP;
        let is_packed = rows.inner == 1 && is_long_enough && is_aligned(x) && y.is_none_or(is_aligned);
        self.constant("WIDTH", if is_packed { PACK } else { 1 });
        self.size("len", rows.len).size("inner", rows.inner).array("x", x, rows.size());
        if let Some(y) = y {
            self.array("y", y, rows.size());
        }
        self.for_each_job(rows.count(), rows.team(), &[include_str!("source/rows.cu"), body].concat())
    }
}
