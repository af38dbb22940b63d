//! RecordIO files.
//!
//! A record is one or more parts, each of a magic word, a word of kind and length, and bytes padded to a whole word.
//! A record is split wherever it holds the magic word, so a reader can find the next record from any position.

use std::io::{BufRead, ErrorKind};
use std::path::{Path, PathBuf};

use mxide_graph::file_kind::FileKind;
use mxide_runtime::files::{self, Log, create_log};
use mxide_tensor::{Error, Result, TryGrow, bail, ensure, fallible};

use crate::input;

const MAGIC: [u8; 4] = 0xCED7_230A_u32.to_le_bytes();
const WORD: usize = 4;
const LENGTH_BITS: u32 = 29;

const WHOLE: u32 = 0;
const FIRST: u32 = 1;
const MIDDLE: u32 = 2;
const LAST: u32 = 3;

pub(crate) fn unwritable(path: &Path) -> impl Fn(Error) -> Error {
    move |error| error.within(format_args!("cannot write {}", path.display()))
}

/// It buffers nothing, so a full disk is reported by the write that meets it and a fork repeats no bytes.
pub struct Writer {
    path: PathBuf,
    file: Box<dyn Log>,
    position: u64,
}

impl Writer {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), file: create_log(path).map_err(unwritable(path))?, position: 0 })
    }

    /// An object in a bucket appears only now.
    pub fn close(&mut self) -> Result<()> {
        self.file.finish().map_err(unwritable(&self.path))
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// A failure leaves the file with the earlier records, whole.
    pub fn write(&mut self, record: &[u8]) -> Result<()> {
        let bytes = encode(record).map_err(|error| error.within(self.path.display()))?;
        self.file.append(self.position, &bytes).map_err(|error| unwritable(&self.path)(error.into()))?;
        self.position += bytes.len() as u64;
        Ok(())
    }
}

/// The words of a record at which it is split, since they are the magic word.
pub fn split_points(record: &[u8]) -> impl Iterator<Item = usize> {
    let words = record.as_chunks::<WORD>().0.iter().enumerate();
    words.filter(|&(_, &word)| word == MAGIC).map(|(index, _)| index)
}

/// A record as a file holds it.
pub fn encode(record: &[u8]) -> Result<Vec<u8>> {
    ensure!(record.len() >> LENGTH_BITS == 0, "a record must be under 512 MiB, but this has {} bytes", record.len());
    let mut bytes = fallible::with_capacity(record.len() + 3 * WORD)?;
    let mut add = |kind: u32, part: &[u8]| -> Result<()> {
        bytes.make_room(2 * WORD + part.len().next_multiple_of(WORD))?;
        bytes.extend([MAGIC, (kind << LENGTH_BITS | part.len() as u32).to_le_bytes()].as_flattened());
        bytes.extend(part);
        bytes.resize(bytes.len().next_multiple_of(WORD), 0);
        Ok(())
    };
    let mut start = 0;
    for index in split_points(record) {
        add(if start == 0 { FIRST } else { MIDDLE }, &record[start..index * WORD])?;
        start = (index + 1) * WORD;
    }
    add(if start == 0 { WHOLE } else { LAST }, &record[start..])?;
    Ok(bytes)
}

pub struct Reader {
    path: PathBuf,
    source: crate::input::Input,
    position: u64,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), source: input::open(path)?, position: 0 })
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn seek(&mut self, position: u64) -> Result<()> {
        let distance = position.wrapping_sub(self.position) as i64;
        self.source.seek_relative(distance).map_err(input::unreadable(&self.path))?;
        self.position = position;
        Ok(())
    }

    /// Moves to the first record that starts in a range, or else to the range's end.
    pub(crate) fn seek_first_in(&mut self, start: u64, end: u64) -> Result<()> {
        let mut header = Vec::new();
        for position in (start.next_multiple_of(WORD as u64)..end).step_by(WORD) {
            header.clear();
            self.seek(position)?;
            self.append(2 * WORD, &mut header)?;
            if matches!(parse_header(&header), Some((WHOLE | FIRST, _))) {
                return self.seek(position);
            }
        }
        self.seek(end)
    }

    /// Replaces `record` with the next one, unless the file has ended.
    pub fn read(&mut self, record: &mut Vec<u8>) -> Result<bool> {
        let start = self.position;
        record.clear();
        self.read_parts(record).map_err(|error| check_kind(&self.path).err().unwrap_or(blame(&self.path, start, error)))
    }

    fn read_parts(&mut self, record: &mut Vec<u8>) -> Result<bool> {
        let mut expected = [WHOLE, FIRST];
        loop {
            let start = record.len();
            let found = self.append(2 * WORD, record)?;
            if found == 0 && start == 0 {
                return Ok(false);
            }
            ensure!(found == 2 * WORD, "the file ends early, in the record's header");
            let header = parse_header(&record[start..]).filter(|(kind, _)| expected.contains(kind));
            let (kind, len) = header.ok_or_else(|| {
                let found = record[start..].escape_ascii();
                mxide_tensor::error!("\"{found}\" is no record header: the file is damaged, or is not RecordIO")
            })?;
            record.truncate(start);
            let found = self.append(len.next_multiple_of(WORD), record)?;
            ensure!(found == len.next_multiple_of(WORD), "the file ends early, after {found} of {len} bytes");
            record.truncate(start + len);
            if matches!(kind, WHOLE | LAST) {
                return Ok(true);
            }
            record.try_extend(MAGIC)?;
            expected = [MIDDLE, LAST];
        }
    }

    /// Returns how many of the bytes the file had.
    fn append(&mut self, len: usize, bytes: &mut Vec<u8>) -> Result<usize> {
        // A damaged length must not claim memory that the file cannot fill.
        bytes.make_room(len.min(1 << 22))?;
        // `read_to_end` aborts if a vector that it has just filled cannot grow.
        let mut found = 0;
        while found < len {
            let buffered = match self.source.fill_buf() {
                Ok([]) => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            };
            let count = buffered.len().min(len - found);
            bytes.try_extend_from_slice(&buffered[..count])?;
            self.source.consume(count);
            self.position += count as u64;
            found += count;
        }
        Ok(found)
    }
}

/// Refuses a file that is known to be something else.
pub(crate) fn check_kind(path: &Path) -> Result<()> {
    match files::start_of(path).and_then(|start| FileKind::of(&start)) {
        None | Some(FileKind::RecordIo | FileKind::Empty) => Ok(()),
        Some(kind) => bail!("{} is not RecordIO: it is {kind}", path.display()),
    }
}

pub(crate) fn blame(path: &Path, position: u64, error: Error) -> Error {
    error.within(format_args!("{}, record at byte {position}", path.display()))
}

/// A part's kind and length.
fn parse_header(header: &[u8]) -> Option<(u32, usize)> {
    let word = u32::from_le_bytes(header.strip_prefix(&MAGIC)?.try_into().ok()?);
    Some((word >> LENGTH_BITS, (word & ((1 << LENGTH_BITS) - 1)) as usize))
}
