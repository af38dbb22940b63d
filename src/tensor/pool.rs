//! Raw memory. Large blocks are kept for reuse, since fresh pages cost more than most kernels that fill them.

use std::alloc::{self, Layout};
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mxide_sys::pages::{self, HUGE_PAGE};

use crate::{Error, Result, lock};

/// Smaller blocks go straight back to the system allocator, which is quick with them.
const POOLED_FROM: usize = 32 << 10;
const PAGE: usize = 4096;
/// Idle blocks may add up to this, or to the most that was ever in use if that is more.
const IDLE_ALLOWANCE: usize = 16 << 20;
/// An array this large, such as an embedding table, is often never touched whole.
const CLEARED_LAZILY_FROM: usize = 256 << 20;
const MOST_IDLE_BLOCKS: usize = 1024;
/// A process may have only some 65,000 mappings, so just this many blocks get one, and only if they fill a huge page.
const MOST_MAPPINGS: usize = 16_384;

static MAPPINGS: AtomicUsize = AtomicUsize::new(0);

/// Initialised memory, aligned to a cache line unless it is tiny.
pub struct Block {
    start: NonNull<u8>,
    capacity: usize,
    /// Whether it is a mapping of its own, rather than from the system allocator.
    is_mapped: bool,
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
        if !self.is_mapped || self.capacity < CLEARED_LAZILY_FROM {
            return false;
        }
        // SAFETY: the block is this mapping, and is borrowed mutably.
        unsafe { pages::clear_lazily(self.start, self.capacity) }
    }

    fn layout(capacity: usize) -> Option<Layout> {
        Layout::from_size_align(capacity, if capacity < 1024 { 16 } else { 64 }).ok()
    }

    fn zeroed(capacity: usize) -> Option<Self> {
        let is_mapped = capacity >= HUGE_PAGE && MAPPINGS.load(Relaxed) < MOST_MAPPINGS;
        let start = if is_mapped {
            pages::map(capacity)?
        } else {
            // SAFETY: the layout's size is not zero, since `take` asks for at least one byte.
            NonNull::new(unsafe { alloc::alloc_zeroed(Self::layout(capacity)?) })?
        };
        if is_mapped {
            MAPPINGS.fetch_add(1, Relaxed);
        }
        Some(Self { start, capacity, is_mapped })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.is_mapped {
            // SAFETY: the block is this mapping, and is going.
            unsafe { pages::unmap(self.start, self.capacity) };
            MAPPINGS.fetch_sub(1, Relaxed);
        } else {
            let layout = Self::layout(self.capacity).expect("the block was allocated with it");
            // SAFETY: a block that is not mapped came from `alloc_zeroed`, with the layout of this same capacity.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) };
        }
    }
}

struct Pool {
    /// The most recently used, which are likeliest to be in a cache, come last.
    idle: VecDeque<Block>,
    idle_bytes: usize,
    used_bytes: usize,
    peak_bytes: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: VecDeque::new(), idle_bytes: 0, used_bytes: 0, peak_bytes: 0 });

/// Rounds up to one of four sizes per power of two, so that similar requests share blocks.
fn size_class(bytes: usize) -> Option<usize> {
    bytes.checked_next_multiple_of((bytes.checked_next_power_of_two()? / 8).max(PAGE))
}

/// A block of at least `bytes`, and whether it is all zeros.
pub fn take(bytes: usize) -> Result<(Block, bool)> {
    let out_of_memory = || Error::out_of_memory(bytes);
    if bytes < POOLED_FROM {
        return Ok((Block::zeroed(bytes.max(1)).ok_or_else(out_of_memory)?, true));
    }
    let capacity = size_class(bytes).ok_or_else(out_of_memory)?;
    let mut pool = lock(&POOL);
    let reused = pool.idle.iter().rposition(|block| block.capacity == capacity).and_then(|at| pool.idle.remove(at));
    let is_fresh = reused.is_none();
    let block = reused.inspect(|_| pool.idle_bytes -= capacity).or_else(|| Block::zeroed(capacity)).or_else(|| {
        pool.trim(0);
        Block::zeroed(capacity)
    });
    let block = block.ok_or_else(out_of_memory)?;
    pool.used_bytes += capacity;
    pool.peak_bytes = pool.peak_bytes.max(pool.used_bytes);
    Ok((block, is_fresh))
}

pub fn give_back(block: Block) {
    if block.capacity >= POOLED_FROM {
        let mut pool = lock(&POOL);
        pool.used_bytes -= block.capacity;
        pool.idle_bytes += block.capacity;
        pool.idle.push_back(block);
        let allowance = pool.peak_bytes.max(IDLE_ALLOWANCE);
        pool.trim(allowance);
    }
}

impl Pool {
    fn trim(&mut self, allowance: usize) {
        while self.idle_bytes > allowance || self.idle.len() > MOST_IDLE_BLOCKS {
            self.idle_bytes -= self.idle.pop_front().map_or(self.idle_bytes, |block| block.capacity);
        }
    }
}

/// Returns all idle memory to the system.
pub fn empty_pool() {
    let mut pool = lock(&POOL);
    pool.trim(0);
    pool.peak_bytes = pool.used_bytes;
}

/// Keeps other threads out of the pool while the result lives, which a fork needs.
pub fn lock_pool() -> impl Sized {
    lock(&POOL)
}
