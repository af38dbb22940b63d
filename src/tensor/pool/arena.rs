//! Mappings that are cut into blocks. Neighbouring free blocks join, so memory that one size has freed serves any other.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr::NonNull;

use mxide_sys::pages::{self, HUGE_PAGE};

/// Smaller blocks have mappings of their own, so that one which lasts cannot pin a large mapping.
const LARGE_FROM: usize = 512 << 10;
const SMALL_GRAIN: usize = 256;
/// The largest page of any system that we run on.
const LARGE_GRAIN: usize = 64 << 10;
/// A process may have only some 65,000 mappings, so each is at least this share of all.
const LEAST_SHARE: usize = 1024;
/// The ticks that memory stays idle before it goes. It doubles whenever that turns out to be too few.
const PATIENCE: std::ops::Range<u64> = 4..256;

/// Some bytes of a mapping that no block has.
#[derive(Clone, Copy)]
struct Gap {
    len: usize,
    /// Whether its pages are with the system, which makes them zeros.
    is_released: bool,
    idle_since: u64,
}

#[derive(Clone, Copy)]
struct Mapping {
    len: usize,
    is_large: bool,
}

/// All that is kept by address has had its provenance exposed.
pub struct Arena {
    mappings: BTreeMap<usize, Mapping>,
    gaps: BTreeMap<usize, Gap>,
    /// The gaps by whether they are for large blocks, whether they are released, their length and their address.
    by_size: BTreeSet<(bool, bool, usize, usize)>,
    mapped_bytes: usize,
    used_bytes: usize,
    peak_bytes: usize,
    /// In gaps that are not released.
    idle_bytes: usize,
    /// How far over the peak memory may grow. It rises with all that is released to stay under it, so a loop settles.
    slack: usize,
    now: u64,
    patience: u64,
    /// The bytes that last went for being idle, and when.
    last_release: Option<(usize, u64)>,
}

fn pointer(address: usize) -> NonNull<u8> {
    NonNull::new(std::ptr::with_exposed_provenance_mut(address)).expect("no mapping is at 0")
}

impl Arena {
    pub const fn new() -> Self {
        Self {
            mappings: BTreeMap::new(),
            gaps: BTreeMap::new(),
            by_size: BTreeSet::new(),
            mapped_bytes: 0,
            used_bytes: 0,
            peak_bytes: 0,
            idle_bytes: 0,
            slack: 8 << 20,
            now: 0,
            patience: PATIENCE.start,
            last_release: None,
        }
    }

    pub fn idle_bytes(&self) -> usize {
        self.idle_bytes
    }

    fn mapping_of(&self, address: usize) -> (usize, Mapping) {
        let (&start, &mapping) = self.mappings.range(..=address).next_back().expect("the arena gave this address");
        (start, mapping)
    }

    fn add_gap(&mut self, address: usize, gap: Gap, is_large: bool) {
        self.gaps.insert(address, gap);
        self.by_size.insert((is_large, gap.is_released, gap.len, address));
        self.idle_bytes += if gap.is_released { 0 } else { gap.len };
    }

    fn remove_gap(&mut self, address: usize, is_large: bool) -> Gap {
        let gap = self.gaps.remove(&address).expect("there is a gap");
        self.by_size.remove(&(is_large, gap.is_released, gap.len, address));
        self.idle_bytes -= if gap.is_released { 0 } else { gap.len };
        gap
    }

    /// Adds a gap, joined with its neighbours of the same kind, and unmaps a mapping that is all released.
    fn join_gap(&mut self, mut address: usize, mut gap: Gap) {
        let (start, mapping) = self.mapping_of(address);
        let is_alike = |other: &Gap| other.is_released == gap.is_released;
        let next = address + gap.len;
        let has_next = next < start + mapping.len && self.gaps.get(&next).is_some_and(is_alike);
        let before = self.gaps.range(start..address).next_back();
        let before = before.filter(|(at, other)| *at + other.len == address && is_alike(other)).map(|(&at, _)| at);
        if has_next {
            gap.len += self.remove_gap(next, mapping.is_large).len;
        }
        if let Some(before) = before {
            gap.len += self.remove_gap(before, mapping.is_large).len;
            address = before;
        }
        if gap.is_released && gap.len == mapping.len {
            self.mappings.remove(&start);
            self.mapped_bytes -= mapping.len;
            // SAFETY: the gap is the whole mapping, so no block has any of it.
            return unsafe { pages::unmap(pointer(start), mapping.len) };
        }
        self.add_gap(address, gap, mapping.is_large);
    }

    fn best_fit(&self, len: usize, is_large: bool, is_released: bool) -> Option<usize> {
        let fitting = (is_large, is_released, len, 0)..=(is_large, is_released, usize::MAX, usize::MAX);
        self.by_size.range(fitting).next().map(|gap| gap.3)
    }

    /// The start and the length of a block, and whether it is all zeros.
    pub fn take(&mut self, bytes: usize) -> Option<(NonNull<u8>, usize, bool)> {
        let is_large = bytes >= LARGE_FROM;
        let len = bytes.checked_next_multiple_of(if is_large { LARGE_GRAIN } else { SMALL_GRAIN })?;
        let address = self.best_fit(len, is_large, false).or_else(|| self.fresh_gap(len, is_large))?;
        let gap = self.remove_gap(address, is_large);
        if gap.len > len {
            self.add_gap(address + len, Gap { len: gap.len - len, ..gap }, is_large);
        }
        self.used_bytes += len;
        self.peak_bytes = self.peak_bytes.max(self.used_bytes);
        Some((pointer(address), len, gap.is_released))
    }

    /// A gap whose pages are still to come. Idle ones make way for them, since none of those fits.
    fn fresh_gap(&mut self, len: usize, is_large: bool) -> Option<usize> {
        if let Some((bytes, when)) = self.last_release {
            let is_regretted = self.now < when + 2 * self.patience && bytes <= len;
            self.patience = if is_regretted { PATIENCE.end.min(2 * self.patience) } else { self.patience };
            self.last_release = bytes.checked_sub(len).filter(|_| !is_regretted).map(|rest| (rest, when));
        }
        let needed = self.used_bytes.saturating_add(len);
        let allowed = self.peak_bytes.max(needed).saturating_add(self.slack);
        let excess = needed.saturating_add(self.idle_bytes).saturating_sub(allowed);
        if excess > 0 {
            self.slack += self.release(excess, |_| true) / 16;
        }
        self.best_fit(len, is_large, true).or_else(|| self.map(len, is_large)).or_else(|| {
            self.release_all();
            self.map(len, is_large)
        })
    }

    fn map(&mut self, len: usize, is_large: bool) -> Option<usize> {
        let len = len.max(self.mapped_bytes / LEAST_SHARE).checked_next_multiple_of(HUGE_PAGE)?;
        let address = pages::map(len)?.expose_provenance().get();
        self.mappings.insert(address, Mapping { len, is_large });
        self.mapped_bytes += len;
        self.add_gap(address, Gap { len, is_released: true, idle_since: self.now }, is_large);
        Some(address)
    }

    /// # Safety
    /// [`take`](Self::take) gave this block, and nothing uses it any more.
    pub unsafe fn give_back(&mut self, start: NonNull<u8>, mut len: usize) {
        self.used_bytes -= len;
        // The untouched end of a huge page is as good as idle, and would keep the block from joining a larger one.
        let (address, (first, mapping)) = (start.addr().get(), self.mapping_of(start.addr().get()));
        let rest = self.gaps.get(&(address + len)).filter(|gap| gap.is_released && gap.len < HUGE_PAGE);
        if rest.is_some() && address + len < first + mapping.len {
            len += self.remove_gap(address + len, mapping.is_large).len;
        }
        self.join_gap(address, Gap { len, is_released: false, idle_since: self.now });
    }

    /// Gives the system idle gaps that `is_due` accepts, the largest first, until it has `wanted` bytes. Returns how many.
    fn release(&mut self, wanted: usize, is_due: impl Fn(&Gap) -> bool) -> usize {
        let mut due: Vec<_> = self
            .gaps
            .iter()
            .filter(|(_, gap)| !gap.is_released && is_due(gap))
            .map(|(&at, gap)| (gap.len, at))
            .collect();
        due.sort_unstable();
        let mut released = 0;
        while let Some((len, address)) = due.pop().filter(|_| released < wanted) {
            let mapping = self.mapping_of(address).1;
            // SAFETY: no block has any of the gap, and that of a large mapping is whole pages.
            let can_go =
                len == mapping.len || (mapping.is_large && unsafe { pages::clear_lazily(pointer(address), len) });
            if can_go {
                let gap = self.remove_gap(address, mapping.is_large);
                self.join_gap(address, Gap { is_released: true, ..gap });
                released += len;
            }
        }
        released
    }

    pub fn release_all(&mut self) {
        self.release(usize::MAX, |_| true);
        self.peak_bytes = self.used_bytes;
    }

    /// Lets time pass, and releases what has been idle for long.
    pub fn tick(&mut self) {
        self.now += 1;
        let deadline = self.now.saturating_sub(self.patience);
        let released = self.release(usize::MAX, |gap| gap.idle_since < deadline);
        if released > 0 {
            self.last_release = Some((released / 2, self.now));
            self.peak_bytes = self.used_bytes + self.idle_bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;

    fn give_back(arena: &mut Arena, (start, len, _): (NonNull<u8>, usize, bool)) {
        // SAFETY: each test gives a block back once, and then forgets it.
        unsafe { arena.give_back(start, len) };
    }

    #[test]
    fn blocks_never_overlap_and_those_called_zero_are() {
        let (mut arena, mut held, mut seed) = (Arena::new(), Vec::<(NonNull<u8>, usize, bool)>::new(), 1usize);
        for step in 0..3000 {
            seed = seed.wrapping_mul(1_103_515_245).wrapping_add(12_345);
            if held.len() > 30 {
                give_back(&mut arena, held.swap_remove((seed >> 20) % 30));
            }
            let (start, len, is_zero) = arena.take(((32 << 10) + (seed >> 16) % 30_000) << ((seed >> 40) % 7)).unwrap();
            let range = |start: NonNull<u8>, len| start.addr().get()..start.addr().get() + len;
            let own = range(start, len);
            assert!(
                held.iter()
                    .map(|other| range(other.0, other.1))
                    .all(|other| other.end <= own.start || own.end <= other.start)
            );
            for at in [0, len - 1] {
                // SAFETY: the byte lies in the block.
                assert!(unsafe { start.add(at).replace(7) } == 0 || !is_zero);
            }
            held.push((start, len, is_zero));
            (0..step % 50 / 48 * 6).for_each(|_| arena.tick());
        }
        held.into_iter().for_each(|block| give_back(&mut arena, block));
        arena.release_all();
        assert_eq!((arena.used_bytes, arena.idle_bytes > 8 * MB), (0, false));
    }

    #[test]
    fn growing_sizes_take_little_more_than_the_largest() {
        let mut arena = Arena::new();
        for megabytes in 1..=20 {
            let block = arena.take(megabytes * 4 * MB).unwrap();
            give_back(&mut arena, block);
        }
        assert!(arena.idle_bytes < 160 * MB, "{}", arena.idle_bytes / MB);
    }

    #[test]
    fn idle_memory_goes_and_a_slow_loop_learns_to_keep_it() {
        let mut arena = Arena::new();
        let is_fresh = [(); 5].map(|()| {
            let block = arena.take(64 * MB).unwrap();
            give_back(&mut arena, block);
            (0..12).for_each(|_| arena.tick());
            block.2
        });
        assert_eq!(is_fresh, [true, true, true, false, false]);
    }
}
