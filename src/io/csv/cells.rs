//! Splits a line into cells.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use mxide_tensor::{Result, TryGrow, fallible};

use super::numbers::is_numeric;
use crate::markers::{is_marker, may_be_marker, starts_comment};

/// Each line is a row by itself, as in MXNet, so that a stray quote cannot swallow the rows after it.
pub struct Splitter {
    pub delimiter: u8,
    reader: Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Splitter {
    pub fn new(delimiter: u8) -> Self {
        Self {
            delimiter,
            reader: ReaderBuilder::new().delimiter(delimiter).build(),
            bytes: Vec::new(),
            ends: Vec::new(),
        }
    }

    /// Whether all cells are empty.
    pub fn is_empty(&self, line: &str) -> bool {
        let is_filler = |letter: char| letter == char::from(self.delimiter) || letter == '"' || letter.is_whitespace();
        // Most lines show otherwise in their first letter.
        line.starts_with(is_filler) && without_comment(line).chars().all(is_filler)
    }

    /// The cells, without their quotes and spaces.
    pub fn split(&mut self, line: &str) -> Result<Vec<&str>> {
        let line = without_comment(line);
        self.bytes.try_resize(line.len() + 1, 0)?;
        self.ends.try_resize(line.len() + 2, 0)?;
        self.reader.reset();
        let (outcome, _, len, mut count) = self.reader.read_record(line.as_bytes(), &mut self.bytes, &mut self.ends);
        if outcome == ReadRecordResult::InputEmpty {
            // No more input ends the last cell.
            count += self.reader.read_record(&[], &mut self.bytes[len..], &mut self.ends[count..]).3;
        }
        // Only ASCII was taken out.
        let text = str::from_utf8(&self.bytes[..len]).unwrap_or_default();
        let mut start = 0;
        let cells = self.ends[..count].iter().filter_map(|&end| text.get(std::mem::replace(&mut start, end)..end));
        // Spaces that line columns up make no cells.
        let mut kept = fallible::with_capacity(count)?;
        kept.extend(cells.map(unquoted).filter(|cell| self.delimiter != b' ' || !cell.is_empty()));
        Ok(kept)
    }
}

fn without_comment(line: &str) -> &str {
    let comment = line.match_indices(" #").find(|&(at, _)| starts_comment(&line[at + 1..]));
    comment.map(|(at, _)| &line[..at]).filter(|before| !before.contains('"')).unwrap_or(line)
}

/// The parser leaves quotes that follow a space.
fn unquoted(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).map_or(cell, str::trim)
}

/// Whether the cells are words: the names of columns, or a title.
pub fn are_words(cells: &[&str]) -> bool {
    let is_word = |cell: &str| cell.contains(char::is_alphabetic) && cell.parse::<f64>().is_err() && !is_marker(cell);
    cells.iter().all(|cell| cell.is_empty() || is_word(cell))
        && cells.iter().any(|cell| is_word(cell) && !is_numeric(cell) && !may_be_marker(cell))
}
