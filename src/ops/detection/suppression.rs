//! Ranking boxes by score, and dropping those that overlap a better one.

use std::collections::HashMap;

use mxide_graph::prelude::*;

use crate::boxes::{Corners, overlap};

/// Keeps the best `most` candidates, best first. Ties stay in the order of their indices, and NaN is the worst score.
pub fn rank<T: Float>(candidates: impl Iterator<Item = (T, usize)>, most: usize) -> Result<Vec<usize>> {
    let mut candidates = candidates.map(|(score, index)| (score.max(T::LOWEST), index)).try_vec()?;
    let order = |a: &(T, usize), b: &(T, usize)| b.0.partial_cmp(&a.0).unwrap_or(a.1.cmp(&b.1)).then(a.1.cmp(&b.1));
    if most < candidates.len() {
        candidates.select_nth_unstable_by(most, order);
        candidates.truncate(most);
    }
    candidates.sort_unstable_by(order);
    candidates.into_iter().map(|(_, index)| index).try_vec()
}

/// A limit that only applies if it is positive.
pub fn limit(count: i32) -> usize {
    if count > 0 { count as usize } else { usize::MAX }
}

/// How many survivors a box is compared with between looks at whether it is beaten.
const BLOCK: usize = 64;

/// The boxes of each class that have survived so far. Each edge has a vector, so that comparing is vectorised.
pub struct Survivors<T> {
    threshold: T,
    by_class: HashMap<i64, [Vec<T>; 4]>,
}

impl<T: Float> Survivors<T> {
    /// A box is dropped for an overlap of more than `threshold`.
    pub fn new(threshold: T) -> Self {
        Self { threshold, by_class: HashMap::new() }
    }

    /// Adds the next best box unless it overlaps a survivor of its class, and says whether it did.
    pub fn admit(&mut self, class: i64, corners: Corners<T>) -> Result<bool> {
        self.by_class.try_reserve(1)?;
        let (edges, threshold) = (self.by_class.entry(class).or_default(), self.threshold);
        let count = edges[0].len();
        let mut is_beaten = false;
        vectorized!(T, |_| for start in (0..count).step_by(BLOCK) {
            let len = BLOCK.min(count - start);
            let (left, top) = (&edges[0][start..][..len], &edges[1][start..][..len]);
            let (right, bottom) = (&edges[2][start..][..len], &edges[3][start..][..len]);
            let mut beaten_by = 0u32;
            for at in 0..len {
                beaten_by += u32::from(overlap([left[at], top[at], right[at], bottom[at]], corners) > threshold);
            }
            if beaten_by > 0 {
                is_beaten = true;
                break;
            }
        });
        if !is_beaten {
            edges.iter_mut().zip(corners).try_for_each(|(edges, edge)| edges.try_push(edge))?;
        }
        Ok(!is_beaten)
    }
}
