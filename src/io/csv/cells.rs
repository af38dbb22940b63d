//! Splits a line into cells.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use mxide_tensor::{Result, TryGrow, fallible};

use super::numbers::is_numeric;

/// What spreadsheets and statistics programs write for a missing value, and so is no column's name.
const MISSING: [&str; 5] = ["NA", "N/A", "#N/A", "NULL", "None"];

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

    /// The cells, without their quotes and spaces.
    pub fn split(&mut self, line: &str) -> Result<Vec<&str>> {
        let line = line.split_once(" #").filter(|(before, _)| !before.contains('"')).map_or(line, |(before, _)| before);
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

/// The parser leaves quotes that follow a space.
fn unquoted(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).map_or(cell, str::trim)
}

/// Whether the cells are words: the names of columns, or a title.
pub fn are_words(cells: &[&str]) -> bool {
    let is_missing = |cell: &str| MISSING.iter().any(|word| word.eq_ignore_ascii_case(cell));
    let is_word = |cell: &str| cell.contains(char::is_alphabetic) && cell.parse::<f64>().is_err() && !is_missing(cell);
    cells.iter().all(|cell| cell.is_empty() || is_word(cell))
        && cells.iter().any(|cell| is_word(cell) && !is_numeric(cell))
}
