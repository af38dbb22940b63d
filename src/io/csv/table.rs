//! Finds the rows of numbers in CSV files. Each file's first lines show how it is laid out.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use mxide_graph::params::Params;
use mxide_graph::prelude::*;

use super::cells::{Splitter, are_words};
use super::numbers::{Mark, is_number, is_numeric, number};
use crate::input::DataPath;
use crate::settings::batch_spec;
use crate::text::{Line, Lines};

/// How many lines are looked at for the separator, the decimal mark and the header.
const SAMPLE_LINES: usize = 100;
/// Of those that fit equally well, the first is taken.
const DELIMITERS: [u8; 5] = *b",\t;| ";

choice! {
    enum Syntax { Csv = "csv" }
}

params! {
    /// What may follow a `?` in the path, besides the delimiter.
    struct Options {
        /// The kind of text.
        format: Syntax = Syntax::Csv,
        /// A column to leave out, counted from 0.
        label_column: i32 = -1,
        /// Another column to leave out, of floats.
        weight_column: i32 = -1,
    }
}

/// The rows of some files, one after another.
pub struct Table {
    pub shape: Shape,
    files: Vec<(PathBuf, u64)>,
    delimiter: Option<u8>,
    label_column: i32,
    weight_column: i32,
    next_file: usize,
    sheet: Option<Sheet>,
}

impl Table {
    pub fn new(path: &str, shape: Shape) -> Result<Self> {
        batch_spec(1, &shape, DType::F64)?;
        let DataPath { files, mut options } = DataPath::parse(path)?;
        // It may be a space or a tab, which a parameter would lose.
        let delimiter = options.remove("delimiter").unwrap_or_default();
        let Options { format: Syntax::Csv, label_column, weight_column } =
            Options::parse(&options).map_err(|error| error.within(path))?;
        let delimiter = if delimiter == "\\t" { Some(b'\t') } else { delimiter.bytes().next() };
        ensure!(delimiter.is_none_or(|byte| byte.is_ascii()), "{path}: the delimiter must be ASCII");
        Ok(Self { shape, files, delimiter, label_column, weight_column, next_file: 0, sheet: None })
    }

    pub fn restart(&mut self) {
        self.next_file = 0;
        self.sheet = None;
    }

    pub fn next<T: Element>(&mut self) -> Result<Option<Vec<T>>> {
        loop {
            if let Some(row) = self.sheet.as_mut().map(Sheet::next).transpose()?.flatten() {
                return Ok(Some(row));
            }
            let Some((path, _)) = self.files.get(self.next_file) else { return Ok(None) };
            let weight_column = if T::DTYPE.is_float() { self.weight_column } else { -1 };
            let wanted = Wanted { shape: self.shape.clone(), left_out: [self.label_column, weight_column] };
            self.sheet = Some(Sheet::open(path, wanted, self.delimiter)?);
            self.next_file += 1;
        }
    }
}

/// What a row must hold.
struct Wanted {
    shape: Shape,
    left_out: [i32; 2],
}

impl Wanted {
    /// The columns that should be numbers: all if they are just enough, and otherwise those that look it.
    fn columns(&self, cells: &[&str]) -> Vec<usize> {
        let mut columns: Vec<_> = (0..cells.len()).filter(|&at| !self.left_out.contains(&(at as i32))).collect();
        if columns.len() != self.shape.size() {
            columns.retain(|&at| is_numeric(cells[at]));
        }
        columns
    }

    fn is_row(&self, cells: &[&str]) -> bool {
        let columns = self.columns(cells);
        columns.len() == self.shape.size() && columns.iter().all(|&at| is_number(cells[at]))
    }

    /// The delimiter that makes the most lines rows.
    fn delimiter(&self, sample: &VecDeque<Line>) -> u8 {
        let rows_by = |&delimiter: &u8| {
            let mut splitter = Splitter::new(delimiter);
            let is_row = |line: &&Line| {
                // Were a line without the delimiter one cell, two columns would pass for a decimal comma.
                let is_divided = delimiter == b',' || line.text.contains(char::from(delimiter));
                is_divided && {
                    let cells = splitter.split(&line.text);
                    // Spaces also divide a title into words and numbers, and a list of pairs into pairs.
                    let are_plain = delimiter != b' ' || cells.iter().all(|cell| cell.parse::<f64>().is_ok());
                    are_plain && self.is_row(&cells)
                }
            };
            sample.iter().filter(is_row).count()
        };
        DELIMITERS.into_iter().rev().max_by_key(rows_by).unwrap_or(b',')
    }
}

/// One file.
struct Sheet {
    lines: Lines,
    /// The lines that were read to learn the layout, and are still to be given.
    sample: VecDeque<Line>,
    wanted: Wanted,
    splitter: Splitter,
    mark: Mark,
    /// Files that were joined repeat it.
    header: Option<String>,
    /// Where the first row has its numbers. If another had them elsewhere, its values would be shifted.
    columns: Option<Vec<usize>>,
}

fn is_comment(line: &Line) -> bool {
    line.text.trim_start().starts_with('#') && !line.text.trim_start().starts_with("#N/A")
}

impl Sheet {
    fn open(path: &Path, wanted: Wanted, delimiter: Option<u8>) -> Result<Self> {
        let mut lines = Lines::open(path)?;
        let content =
            std::iter::from_fn(|| lines.next().transpose()).filter(|line| !line.as_ref().is_ok_and(is_comment));
        let mut sample: VecDeque<_> = content.take(SAMPLE_LINES).collect::<Result<_>>()?;
        let mut splitter = Splitter::new(delimiter.unwrap_or_else(|| wanted.delimiter(&sample)));

        // Titles may hold anything, but only a line of words ends them. So a faulty first row is not dropped unseen.
        let first_row = sample.iter().position(|line| wanted.is_row(&splitter.split(&line.text)));
        let leading_words = sample.iter().take_while(|line| are_words(&splitter.split(&line.text))).count();
        let mut before_rows = sample.iter().take(first_row.unwrap_or(leading_words));
        let header_place = before_rows.rposition(|line| are_words(&splitter.split(&line.text)));
        let header = header_place.and_then(|place| sample.drain(..=place).next_back()).map(|line| line.text);

        let mark_of = |line: &Line| {
            let cells = splitter.split(&line.text);
            wanted.columns(&cells).iter().map(|&at| Mark::shown_by(cells[at])).max()
        };
        let mark = sample.iter().filter_map(mark_of).max().unwrap_or(Mark::Unknown);
        Ok(Self { lines, sample, wanted, splitter, mark, header, columns: None })
    }

    fn next<T: Element>(&mut self) -> Result<Option<Vec<T>>> {
        while let Some(line) = self.sample.pop_front().map_or_else(|| self.lines.next(), |line| Ok(Some(line)))? {
            if is_comment(&line) || self.header.as_ref() == Some(&line.text) {
                continue;
            }
            if let Some(row) = self.row(&line.text).map_err(|error| self.lines.blame(&line, error))? {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    /// `None` for a row of empty cells.
    fn row<T: Element>(&mut self, line: &str) -> Result<Option<Vec<T>>> {
        let is_tabbed = self.splitter.delimiter == b'\t';
        let mut cells = self.splitter.split(line);
        if cells.iter().all(|cell| cell.is_empty()) {
            return Ok(None);
        }
        let (shape, size) = (&self.wanted.shape, self.wanted.shape.size());
        // Surplus tabs line columns up.
        if is_tabbed && self.wanted.left_out == [-1; 2] && cells.iter().filter(|cell| !cell.is_empty()).count() == size
        {
            cells.retain(|cell| !cell.is_empty());
        }
        let columns = self.wanted.columns(&cells);
        let read =
            |&at: &usize| number(cells[at], self.mark).map_err(|error| error.within(format_args!("column {}", at + 1)));
        let first_columns = self.columns.get_or_insert_with(|| columns.clone());
        // A value that is missing from its usual column is a better reason than the count.
        let values: Vec<T> = first_columns.iter().filter(|&&at| at < cells.len()).map(read).collect::<Result<_>>()?;
        ensure!(columns.len() == size, "the row has {} values, but the shape {shape} needs {size}", columns.len());
        ensure!(values.len() == size, "its numbers are not in the same columns as those of the first row");
        Ok(Some(values))
    }
}
