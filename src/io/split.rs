//! One worker's share of the lines or records of some files, divided as dmlc's `InputSplit` divides them.

use std::io::{self, BufRead, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use mxide_tensor::{Result, TryGrow, bail, ensure};

use crate::input::{self, Input};
use crate::recordio::{self, Reader};

/// A file, at the next line or record of a range.
enum Cursor {
    Lines { source: Input, position: u64 },
    Records(Reader),
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Appends a line, and all the line ends that follow it.
fn read_line(source: &mut Input, line: &mut Vec<u8>) -> io::Result<()> {
    for wants_ends in [false, true] {
        loop {
            let buffered = source.fill_buf()?;
            let len = buffered.iter().take_while(|byte| is_line_end(byte) == wants_ends).count();
            if len == 0 {
                break;
            }
            line.try_extend_from_slice(&buffered[..len]).map_err(io::Error::other)?;
            source.consume(len);
        }
    }
    Ok(())
}

impl Cursor {
    fn open(path: &Path, is_text: bool, range: &Range<u64>) -> Result<Self> {
        if !is_text {
            let mut reader = Reader::open(path)?;
            if range.start > 0 {
                reader.seek_first_in(range.start, range.end)?;
            }
            return Ok(Self::Records(reader));
        }
        let mut source = input::open(path)?;
        // A line that starts at a boundary, or before it, is the earlier part's.
        let mut passed = Vec::new();
        if range.start > 0 {
            let outcome = source.seek(SeekFrom::Start(range.start)).and_then(|_| read_line(&mut source, &mut passed));
            outcome.map_err(input::unreadable(path))?;
        }
        Ok(Self::Lines { source, position: range.start + passed.len() as u64 })
    }

    /// Replaces `bytes` with the next line or record, unless the range has ended.
    fn read(&mut self, path: &Path, end: u64, bytes: &mut Vec<u8>) -> Result<bool> {
        bytes.clear();
        match self {
            Self::Lines { source, position } if *position <= end => {
                read_line(source, bytes).map_err(input::unreadable(path))?;
                *position += bytes.len() as u64;
                Ok(!bytes.is_empty())
            }
            Self::Records(reader) if reader.position() < end => reader.read(bytes),
            _ => Ok(false),
        }
    }
}

pub struct Split {
    files: Vec<(PathBuf, u64)>,
    is_text: bool,
    /// This part's bytes of each file.
    ranges: Vec<Range<u64>>,
    file: usize,
    cursor: Option<Cursor>,
    bytes: Vec<u8>,
}

impl Split {
    pub fn open(path: &str, kind: &str, part: u32, parts: u32) -> Result<Self> {
        let is_text = match kind {
            "text" => true,
            "recordio" => false,
            _ => bail!("{path}: the kind of split must be text or recordio, but is {kind:?}"),
        };
        let files = input::DataPath::parse(path)?.files;
        let mut split = Self { files, is_text, ranges: Vec::new(), file: 0, cursor: None, bytes: Vec::new() };
        split.choose_part(part, parts)?;
        Ok(split)
    }

    pub fn total_len(&self) -> u64 {
        self.files.iter().map(|(_, len)| len).sum()
    }

    pub fn choose_part(&mut self, part: u32, parts: u32) -> Result<()> {
        ensure!(part < parts, "there is no part {part} of {parts}");
        let share = self.total_len().div_ceil(parts.into()).next_multiple_of(if self.is_text { 1 } else { 4 });
        let mut before = 0;
        self.ranges.clear();
        for &(_, len) in &self.files {
            let boundary = |part: u32| (u64::from(part) * share).saturating_sub(before).min(len);
            self.ranges.push(boundary(part)..boundary(part + 1));
            before += len;
        }
        self.restart();
        Ok(())
    }

    pub fn restart(&mut self) {
        self.file = 0;
        self.cursor = None;
    }

    fn advance(&mut self) -> Result<bool> {
        while let Some(range) = self.ranges.get(self.file) {
            let path = &self.files[self.file].0;
            if self.cursor.is_none() && !range.is_empty() {
                self.cursor = Some(Cursor::open(path, self.is_text, range)?);
            }
            if let Some(cursor) = &mut self.cursor
                && cursor.read(path, range.end, &mut self.bytes)?
            {
                return Ok(true);
            }
            self.file += 1;
            self.cursor = None;
        }
        Ok(false)
    }

    /// The next line with its ends, or the next record as its file holds it.
    pub fn next_chunk(&mut self) -> Result<Option<&mut [u8]>> {
        if !self.advance()? {
            return Ok(None);
        }
        if !self.is_text {
            self.bytes = recordio::encode(&self.bytes)?;
        } else if !self.bytes.last().is_some_and(is_line_end) {
            self.bytes.try_push(b'\n')?;
        }
        Ok(Some(&mut self.bytes))
    }

    /// The next record, or the next line with a null byte in place of its last end.
    pub fn next_record(&mut self) -> Result<Option<&mut [u8]>> {
        if !self.is_text {
            return Ok(self.advance()?.then_some(&mut self.bytes));
        }
        let Some(line) = self.next_chunk()? else { return Ok(None) };
        line[line.len() - 1] = 0;
        Ok(Some(line))
    }
}
