//! Shares the tiles of a product among the threads, whatever the type of its numbers.

use std::ops::Range;

use mxide_engine::thread_count;

use crate::parallel;

/// More tasks than threads, so that a thread that starts late is relieved by the others.
const TASKS_PER_THREAD: usize = 4;

/// The output as tiles down and panels across. A task is a band of tiles in one panel.
pub struct Blocking {
    pub tiles: usize,
    pub panels: usize,
    /// Fewer tiles in a band would not repay fetching the panel, and more would push the left factor out of the cache.
    pub band_tiles: Range<usize>,
    /// Whether the whole product is not worth a second thread.
    pub is_small: bool,
}

impl Blocking {
    /// Calls `task(tiles, panel)` for every task.
    pub fn run(&self, task: impl Fn(Range<usize>, usize) + Sync) {
        let Self { tiles, panels, ref band_tiles, is_small } = *self;
        let wanted_tasks = if is_small || thread_count() == 1 { 1 } else { TASKS_PER_THREAD * thread_count() };
        let wanted_bands = wanted_tasks.div_ceil(panels).min(tiles.div_ceil(band_tiles.start));
        let bands = wanted_bands.max(tiles.div_ceil(band_tiles.end));
        let run = |index: usize| {
            let band = index / panels;
            task(tiles * band / bands..tiles * (band + 1) / bands, index % panels);
        };
        if is_small { (0..bands * panels).for_each(run) } else { parallel::for_each_index(bands * panels, run) }
    }
}
