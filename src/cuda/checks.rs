//! Checks of lengths that run on the GPU, so that the host need not wait for them and a graph can hold them.
//!
//! A check that fails leaves a note in host memory, and the next wait for a result reports it, once. The notes of all
//! GPUs are kept together, since a wrong result may have been copied to another.

use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use mxide_tensor::{DType, Result, bail, lock};

use crate::api::{call, cuda, fetch};
use crate::kernel::{Kernel, are_large};
use crate::{Session, View};

/// More than there are operators that check.
const MOST_KINDS: usize = 64;

/// A note is one word, so the host never sees half of one. It holds the length as an f32, and below that the greatest
/// length allowed plus one, which keeps it from being 0.
const CHECK: &str = "
const T length = widen(lengths[i]);
if (!(length >= least) || trunc(length) > most) *note = u64(__float_as_uint(length)) << 32 | end;";

/// An operator, and the least length that it allows.
type Kind = (&'static str, usize);

struct Notes {
    /// Pinned memory that every GPU can write. A word is 0 until a check of its kind fails.
    words: &'static [AtomicU64; MOST_KINDS],
    kinds: Vec<Kind>,
}

static NOTES: Mutex<Option<Notes>> = Mutex::new(None);

impl Notes {
    /// Within a GPU's context.
    fn new() -> Result<Self> {
        let flags = cuda::CU_MEMHOSTALLOC_PORTABLE | cuda::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the call gives aligned memory of that size, which is cleared before it is shared and is never freed.
        let words = unsafe {
            let start = fetch(|out| call!(cuda::cuMemHostAlloc(out, size_of::<[AtomicU64; MOST_KINDS]>(), flags)))?;
            let words = start.cast::<[AtomicU64; MOST_KINDS]>();
            words.write_bytes(0, 1);
            &*words
        };
        Ok(Self { words, kinds: Vec::new() })
    }

    fn word_for(&mut self, kind: Kind) -> &'static AtomicU64 {
        let known = self.kinds.iter().position(|&known| known == kind);
        let index = known.unwrap_or(self.kinds.len());
        if known.is_none() {
            self.kinds.push(kind);
        }
        &self.words[index]
    }
}

/// Fails if a check has failed since the last call. All notes are cleared, since one mistake may fail several checks.
pub fn report() -> Result<()> {
    let notes = lock(&NOTES);
    let Some(Notes { words, kinds }) = &*notes else { return Ok(()) };
    let taken: Vec<_> = words[..kinds.len()].iter().map(|word| word.swap(0, Ordering::Relaxed)).collect();
    let Some((&note, &(operator, least))) = taken.iter().zip(kinds).find(|(note, _)| **note != 0) else {
        return Ok(());
    };
    let length = f32::from_bits((note >> 32) as u32);
    let rule =
        if length >= least as f32 { format!("at most {}", note as u32 - 1) } else { format!("at least {least}") };
    bail!("{operator}: the length {length} is out of range, since a length must be {rule}")
}

impl Session {
    /// Queues a check that the dense `lengths`, without their fractions, are all allowed. The work that follows runs
    /// either way, so it must stay within its arrays for any lengths.
    pub fn check_lengths(&self, operator: &'static str, lengths: &View, allowed: RangeInclusive<usize>) -> Result<()> {
        let (least, most) = allowed.into_inner();
        let word = match &mut *lock(&NOTES) {
            Some(notes) => notes.word_for((operator, least)),
            none => none.insert(Notes::new()?).word_for((operator, least)),
        };
        // SAFETY: the word is of mapped memory, and the call writes its address on this GPU.
        let address = unsafe { fetch(|out| call!(cuda::cuMemHostGetDevicePointer_v2(out, word.as_ptr().cast(), 0))) }?;

        let count = lengths.shape.size();
        let mut kernel = Kernel::new(self, DType::F64, are_large([lengths]));
        let note = kernel.word(address);
        kernel.line(format_args!("const auto note = (volatile u64 *){note};"));
        kernel.array("lengths", lengths, count).number("least", least as f64);
        kernel.number("most", if most == usize::MAX { f64::INFINITY } else { most as f64 });
        kernel.size("end", most.saturating_add(1).min(u32::MAX as usize));
        kernel.for_each(count, CHECK)
    }
}
