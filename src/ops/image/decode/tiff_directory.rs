//! Edits the tags of a TIFF's first page, in a copy of the file.

use mxide_tensor::{Result, error, fallible};
use tiff::tags::Tag;

/// A private tag, which every reader passes over.
const IGNORED: Tag = Tag::Unknown(u16::MAX);

pub struct Directory {
    pub file: Vec<u8>,
    start: usize,
    is_big_tiff: bool,
    is_little_endian: bool,
}

impl Directory {
    /// `start` is where the decoder has found it.
    pub fn copy(file: &[u8], start: usize) -> Result<Self> {
        let is_big_tiff = file[2..4].contains(&43);
        Ok(Self { file: fallible::to_vec(file)?, start, is_big_tiff, is_little_endian: file[0] == b'I' })
    }

    /// Gives a tag that is there one value.
    pub fn set(&mut self, tag: Tag, value: u32) -> Result<()> {
        const LONG: u16 = 4;
        let field_len = self.field_len();
        let fields = [self.encode(LONG.into(), 2), self.encode(1, field_len), self.encode(value.into(), 4)].concat();
        let entry = self.entries(tag).last().ok_or_else(|| error!("the TIFF lacks the tag {tag:?}"))?;
        entry[2..][..fields.len()].copy_from_slice(&fields);
        Ok(())
    }

    pub fn remove(&mut self, tag: Tag) {
        self.relabel(tag, IGNORED);
    }

    /// Makes one tag's values another's, in place of any that it had.
    pub fn rename(&mut self, from: Tag, to: Tag) {
        self.remove(to);
        self.relabel(from, to);
    }

    fn relabel(&mut self, from: Tag, to: Tag) {
        let code = self.encode(to.to_u16().into(), 2);
        self.entries(from).for_each(|entry| entry[..2].copy_from_slice(&code));
    }

    /// An entry is a tag, a type, and two fields of this length: a count, and the values or their place.
    fn field_len(&self) -> usize {
        if self.is_big_tiff { 8 } else { 4 }
    }

    fn entries(&mut self, tag: Tag) -> impl Iterator<Item = &mut [u8]> {
        let code = self.encode(tag.to_u16().into(), 2);
        let entry_len = 4 + 2 * self.field_len();
        let count_len = if self.is_big_tiff { 8 } else { 2 };
        let directory = self.file.get_mut(self.start..).unwrap_or_default();
        let (count, entries) = directory.split_at_mut_checked(count_len).unwrap_or_default();
        let append = |count: usize, &byte: &u8| count << 8 | usize::from(byte);
        let count = if self.is_little_endian { count.iter().rfold(0, append) } else { count.iter().fold(0, append) };
        entries.chunks_exact_mut(entry_len).take(count).filter(move |entry| entry[..2] == code)
    }

    fn encode(&self, value: u64, len: usize) -> Vec<u8> {
        if self.is_little_endian { value.to_le_bytes()[..len].into() } else { value.to_be_bytes()[8 - len..].into() }
    }
}
