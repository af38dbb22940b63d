//! Raw memory. Large blocks are kept for reuse, since fresh pages cost more than most kernels that fill them.

mod arena;

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::Mutex;
use std::time::Duration;

use arena::Arena;
use mxide_sys::pages;

use crate::{Error, Result, lock};

/// Smaller blocks go straight back to the system allocator, which is quick with them.
const POOLED_FROM: usize = 32 << 10;
/// An array this large, such as an embedding table, is often never touched whole.
const CLEARED_LAZILY_FROM: usize = 256 << 20;
/// More idle memory goes back to the system, once it has been idle for some ticks.
const IDLE_ALLOWANCE: usize = 32 << 20;
const TICK: Duration = Duration::from_millis(250);

/// Initialised memory, aligned to a cache line unless it is tiny.
pub struct Block {
    start: NonNull<u8>,
    capacity: usize,
}

// SAFETY: a block is the only owner of its memory.
unsafe impl Send for Block {}
// SAFETY: a shared block gives out nothing but its address.
unsafe impl Sync for Block {}

impl Block {
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// Hands a large block's pages back, so that they are zeros when next touched. Returns whether it did.
    pub fn clear_lazily(&mut self) -> bool {
        // SAFETY: a block of this size is whole pages of a mapping, and is borrowed mutably.
        self.capacity >= CLEARED_LAZILY_FROM && unsafe { pages::clear_lazily(self.start, self.capacity) }
    }

    fn small_layout(capacity: usize) -> Layout {
        Layout::from_size_align(capacity, if capacity < 1024 { 16 } else { 64 }).expect("it is small")
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.capacity < POOLED_FROM {
            // SAFETY: a small block came from `alloc_zeroed`, with the layout of this same capacity.
            return unsafe { alloc::dealloc(self.start.as_ptr(), Self::small_layout(self.capacity)) };
        }
        let mut pool = lock(&POOL);
        // SAFETY: the arena gave this block, which is going.
        unsafe { pool.arena.give_back(self.start, self.capacity) };
        if pool.arena.idle_bytes() > IDLE_ALLOWANCE && !pool.has_janitor {
            let janitor = std::thread::Builder::new().name("mxide-memory".into()).stack_size(64 << 10);
            pool.has_janitor = janitor.spawn(release_idle_memory).is_ok();
        }
    }
}

struct Pool {
    arena: Arena,
    /// Whether a thread runs [`release_idle_memory`].
    has_janitor: bool,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { arena: Arena::new(), has_janitor: false });

/// Ends when little is idle any more.
fn release_idle_memory() {
    let mut quiet_ticks = 0;
    loop {
        std::thread::sleep(TICK);
        let mut pool = lock(&POOL);
        pool.arena.tick();
        quiet_ticks = if pool.arena.idle_bytes() > IDLE_ALLOWANCE { 0 } else { quiet_ticks + 1 };
        // A loop's memory comes and goes, and should not start a thread each time.
        if quiet_ticks > 8 {
            pool.has_janitor = false;
            return;
        }
    }
}

/// A block of at least `bytes`, and whether it is all zeros.
pub fn take(bytes: usize) -> Result<(Block, bool)> {
    let out_of_memory = || Error::out_of_memory(bytes);
    if bytes < POOLED_FROM {
        let capacity = bytes.max(1);
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(Block::small_layout(capacity)) });
        return Ok((Block { start: start.ok_or_else(out_of_memory)?, capacity }, true));
    }
    let taken = lock(&POOL).arena.take(bytes);
    let (start, capacity, is_zero) = taken.ok_or_else(out_of_memory)?;
    Ok((Block { start, capacity }, is_zero))
}

/// Returns all idle memory to the system.
pub fn empty_pool() {
    lock(&POOL).arena.release_all();
}

/// Keeps other threads out of the pool while it lives, which a fork needs.
pub struct PoolLock(std::sync::MutexGuard<'static, Pool>);

impl PoolLock {
    pub fn acquire() -> Self {
        Self(lock(&POOL))
    }

    /// For a forked child, which has none of its parent's threads.
    pub fn forget_threads(&mut self) {
        self.0.has_janitor = false;
    }
}
