//! The data of a product, in the form that its kernel multiplies.
//!
//! The fastest kernels of some processors are exact only for small bytes. A calibrated range is set by its rarest
//! values, so nearly all bytes are small. The kernel gets a clamped copy, and what the few others lost is added after.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mxide_tensor::{Result, Scratch, bits_of};

use crate::{parallel, vectorized};

/// The neighbouring bytes that one step of a kernel multiplies.
pub const QUAD: usize = 4;
/// Two products of this with any weight still fit in 16 bits.
const GREATEST_SMALL: u8 = 128;
/// With more than one clamped byte in this many, a kernel that takes any data is the faster.
const BYTES_PER_CLAMPED: usize = 24;
const MARKS_PER_WORD: usize = u64::BITS as usize;

pub struct Operand<'a> {
    given: &'a [u8],
    is_signed: bool,
    /// What a kernel reads instead. It ends in a spare quad.
    copy: Option<Scratch<u8>>,
    /// What was added to each byte of the copy.
    pub raised_by: i32,
    /// A bit for each byte that was clamped, if any was.
    marks: Option<Scratch<u64>>,
}

impl<'a> Operand<'a> {
    /// Unsigned bytes, of which a kernel may read `reach`.
    pub fn unsigned(given: &'a [u8], is_signed: bool, reach: usize) -> Result<Self> {
        let flip = if is_signed { 0x80 } else { 0 };
        let mut operand = Self { given, is_signed, copy: None, raised_by: flip.into(), marks: None };
        if is_signed || reach > given.len() {
            let copy = operand.copy.insert(Scratch::new(given.len() + QUAD)?);
            parallel::for_rows(&mut copy[..given.len()], 1, 1, |first, copy| {
                copy.iter_mut().zip(&given[first..]).for_each(|(copy, byte)| *copy = byte ^ flip);
            });
        }
        Ok(operand)
    }

    /// Small bytes, unless too many are not.
    pub fn small(given: &'a [u8], is_signed: bool) -> Result<Option<Self>> {
        let raised_by = if is_signed { GREATEST_SMALL / 2 } else { 0 };
        let mut copy = Scratch::<u8>::new(given.len() + QUAD)?;
        let mut marks = Scratch::<u64>::new(given.len().div_ceil(MARKS_PER_WORD))?;
        let clamped = AtomicUsize::new(0);
        let words = parallel::units_per_task(marks.len(), MARKS_PER_WORD / 4);
        let bytes = words * MARKS_PER_WORD;
        parallel::for_each(given.chunks(bytes).zip(copy.chunks_mut(bytes)).zip(marks.chunks_mut(words)), |part| {
            let ((given, copy), marks) = part;
            clamped.fetch_add(clamp(given, raised_by, copy, marks), Relaxed);
        });
        let clamped = clamped.into_inner();
        let marks = (clamped > 0).then_some(marks);
        let operand = Self { given, is_signed, copy: Some(copy), raised_by: raised_by.into(), marks };
        Ok((clamped * BYTES_PER_CLAMPED <= given.len()).then_some(operand))
    }

    pub fn bytes(&self) -> &[u8] {
        self.copy.as_deref().unwrap_or(self.given)
    }

    pub fn has_losses(&self) -> bool {
        self.marks.is_some()
    }

    /// Calls `visit(place, loss)` for the clamped bytes in a range, which may reach into the spare quad.
    #[inline(always)]
    pub fn for_each_loss(&self, range: Range<usize>, mut visit: impl FnMut(usize, i32)) {
        let Some(marks) = &self.marks else { return };
        for word in range.start / MARKS_PER_WORD..range.end.div_ceil(MARKS_PER_WORD).min(marks.len()) {
            let mut left = marks[word];
            while left != 0 {
                let place = word * MARKS_PER_WORD + left.trailing_zeros() as usize;
                left &= left - 1;
                if range.contains(&place) {
                    let byte = self.given[place];
                    let level = if self.is_signed { byte.cast_signed().into() } else { i32::from(byte) };
                    visit(place, level + self.raised_by - i32::from(self.bytes()[place]));
                }
            }
        }
    }
}

/// Raises the bytes, and clamps those that are not small then. Returns how many those are.
fn clamp(given: &[u8], raised_by: u8, copy: &mut [u8], marks: &mut [u64]) -> usize {
    // Only f32 gets the processor's widest vectors.
    vectorized!(f32, |_| {
        let mut count = 0;
        for ((given, copy), marks) in given.chunks(MARKS_PER_WORD).zip(copy.chunks_mut(MARKS_PER_WORD)).zip(marks) {
            let mut is_clamped = [false; MARKS_PER_WORD];
            for ((byte, copy), is_clamped) in given.iter().zip(copy).zip(&mut is_clamped) {
                // A signed byte below the range wraps around to above it.
                let raised = byte.wrapping_add(raised_by);
                *is_clamped = raised > GREATEST_SMALL;
                *copy = raised.min(GREATEST_SMALL);
            }
            *marks = bits_of(&is_clamped);
            count += marks.count_ones() as usize;
        }
        count
    })
}
