//! Finds the rows of numbers in CSV files. Each file's first lines show how it is laid out.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use mxide_graph::params::Params;
use mxide_graph::prelude::*;
use mxide_runtime::files;

use super::cells::{Splitter, are_words};
use super::numbers::{Mark, is_number, is_numeric, number};
use super::pairing::Tally;
use crate::input::DataPath;
use crate::markers::starts_comment;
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
    pub tally: Tally,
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
        Ok(Self {
            shape,
            tally: Tally::default(),
            files,
            delimiter,
            label_column,
            weight_column,
            next_file: 0,
            sheet: None,
        })
    }

    pub fn restart(&mut self) {
        self.next_file = 0;
        self.sheet = None;
        self.tally = Tally::default();
    }

    pub fn next<T: Element>(&mut self) -> Result<Option<Vec<T>>> {
        let Some((sheet, line)) = self.next_line(T::DTYPE)? else { return Ok(None) };
        sheet.row(&line.text).map(Some).map_err(|error| sheet.lines.blame(&line, error))
    }

    /// Counts the remaining rows, without reading their numbers.
    pub fn skip_rest(&mut self, dtype: DType) -> Result<()> {
        while self.next_line(dtype)?.is_some() {}
        Ok(())
    }

    /// The tally of a whole pass, unless a file can be read only once, as a pipe can.
    pub fn survey(&self, dtype: DType) -> Result<Option<Tally>> {
        if self.files.iter().any(|(path, _)| files::start_of(path).is_none()) {
            return Ok(None);
        }
        let (shape, files) = (self.shape.clone(), self.files.clone());
        let mut copy = Self { shape, files, tally: Tally::default(), next_file: 0, sheet: None, ..*self };
        copy.skip_rest(dtype).map(|()| Some(copy.tally))
    }

    /// The line of the next row, and its file.
    fn next_line(&mut self, dtype: DType) -> Result<Option<(&mut Sheet, Line)>> {
        loop {
            if let Some(sheet) = &mut self.sheet
                && let Some(line) = sheet.next_line(&mut self.tally)?
            {
                return Ok(self.sheet.as_mut().zip(Some(line)));
            }
            let Some((path, _)) = self.files.get(self.next_file) else { return Ok(None) };
            let weight_column = if dtype.is_float() { self.weight_column } else { -1 };
            let wanted = Wanted { shape: self.shape.clone(), left_out: [self.label_column, weight_column] };
            let sheet = Sheet::open(path, wanted, self.delimiter)?;
            if sheet.header.is_some() {
                self.tally.headers += 1;
                self.tally.name(|| format!("{}, as a header", sheet.lines.place(sheet.last_line)));
            }
            self.sheet = Some(sheet);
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
    fn columns(&self, cells: &[&str]) -> Result<Vec<usize>> {
        let mut columns = (0..cells.len()).try_vec()?;
        columns.retain(|&at| !self.left_out.contains(&(at as i32)));
        if columns.len() != self.shape.size() {
            columns.retain(|&at| is_numeric(cells[at]));
        }
        Ok(columns)
    }

    fn is_row(&self, cells: &[&str]) -> Result<bool> {
        let columns = self.columns(cells)?;
        Ok(columns.len() == self.shape.size() && columns.iter().all(|&at| is_number(cells[at])))
    }

    /// How many of the lines are rows, if the delimiter divides them.
    fn rows_by(&self, delimiter: u8, sample: &VecDeque<Line>) -> Result<usize> {
        let mut splitter = Splitter::new(delimiter);
        let mut rows = 0;
        // Were a line without the delimiter one cell, two columns would pass for a decimal comma.
        for line in sample.iter().filter(|line| delimiter == b',' || line.text.contains(char::from(delimiter))) {
            let cells = splitter.split(&line.text)?;
            // Spaces also divide a title into words and numbers, and a list of pairs into pairs.
            let are_plain = delimiter != b' ' || cells.iter().all(|cell| cell.parse::<f64>().is_ok());
            rows += usize::from(are_plain && self.is_row(&cells)?);
        }
        Ok(rows)
    }

    /// The delimiter that makes the most lines rows.
    fn delimiter(&self, sample: &VecDeque<Line>) -> Result<u8> {
        let mut best = DELIMITERS[0];
        let mut most_rows = 0;
        for delimiter in DELIMITERS {
            let rows = self.rows_by(delimiter, sample)?;
            if rows > most_rows {
                best = delimiter;
                most_rows = rows;
            }
            if most_rows == sample.len() {
                break;
            }
        }
        Ok(best)
    }

    /// Titles may hold anything, but only a line of words ends them. So a faulty first row is not dropped unseen.
    fn header_place(&self, sample: &VecDeque<Line>, splitter: &mut Splitter) -> Result<Option<usize>> {
        let mut last_words = None;
        let mut leading_words = 0;
        for (place, line) in sample.iter().enumerate() {
            let cells = splitter.split(&line.text)?;
            if self.is_row(&cells)? {
                return Ok(last_words);
            }
            if are_words(&cells) {
                last_words = Some(place);
                leading_words += usize::from(place == leading_words);
            }
        }
        Ok(leading_words.checked_sub(1))
    }

    fn decimal_mark(&self, sample: &VecDeque<Line>, splitter: &mut Splitter) -> Result<Mark> {
        let mut mark = Mark::Unknown;
        for line in sample {
            let cells = splitter.split(&line.text)?;
            mark = self.columns(&cells)?.iter().map(|&at| Mark::shown_by(cells[at])).fold(mark, Mark::max);
        }
        Ok(mark)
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
    /// The number of the last line that has been counted.
    last_line: usize,
    /// Where the first row has its numbers. If another had them elsewhere, its values would be shifted.
    columns: Option<Vec<usize>>,
}

fn is_comment(line: &Line) -> bool {
    starts_comment(line.text.trim_start())
}

impl Sheet {
    fn open(path: &Path, wanted: Wanted, delimiter: Option<u8>) -> Result<Self> {
        let mut lines = Lines::open(path)?;
        let content =
            std::iter::from_fn(|| lines.next().transpose()).filter(|line| !line.as_ref().is_ok_and(is_comment));
        let mut sample: VecDeque<_> = content.take(SAMPLE_LINES).collect::<Result<_>>()?;
        let mut splitter = Splitter::new(delimiter.map_or_else(|| wanted.delimiter(&sample), Ok)?);
        let header_place = wanted.header_place(&sample, &mut splitter)?;
        let header = header_place.and_then(|place| sample.drain(..=place).next_back());
        let last_line = header.as_ref().map_or(0, |line| line.number);
        let header = header.map(|line| line.text);
        let mark = wanted.decimal_mark(&sample, &mut splitter)?;
        Ok(Self { lines, sample, wanted, splitter, mark, header, last_line, columns: None })
    }

    /// The line of the next row. What is passed over on the way is counted too.
    fn next_line(&mut self, tally: &mut Tally) -> Result<Option<Line>> {
        while let Some(line) = self.sample.pop_front().map_or_else(|| self.lines.next(), |line| Ok(Some(line)))? {
            if is_comment(&line) {
                continue;
            }
            let first_gap = std::mem::replace(&mut self.last_line, line.number) + 1;
            let is_empty = self.splitter.is_empty(&line.text);
            let gaps = first_gap..line.number + usize::from(is_empty);
            tally.gaps += gaps.len();
            tally.has_empty_row |= is_empty;
            gaps.for_each(|number| tally.name(|| self.lines.place(number)));
            if !is_empty && self.header.as_ref() != Some(&line.text) {
                tally.rows += 1;
                return Ok(Some(line));
            }
        }
        Ok(None)
    }

    /// A row of nothing but plain floats, after a first row that had a number in each of its columns.
    fn plain_row<T: Element>(&self, line: &str) -> Result<Option<Vec<T>>> {
        let size = self.wanted.shape.size();
        let reads_all = self.columns.as_ref().is_some_and(|columns| columns.len() == size && columns[size - 1] < size);
        if !reads_all || !T::DTYPE.is_float() || self.mark == Mark::Comma || self.wanted.left_out != [-1; 2] {
            return Ok(None);
        }
        let mut values = fallible::with_capacity(size)?;
        let mut rest = line.as_bytes();
        while values.len() < size {
            let Ok((value, len)) = fast_float2::parse_partial(rest) else { break };
            values.push(T::of_f64(value));
            match rest[len..].split_first() {
                None => return Ok((values.len() == size).then_some(values)),
                Some((&next, later)) if next == self.splitter.delimiter => rest = later,
                Some(_) => break,
            }
        }
        Ok(None)
    }

    fn row<T: Element>(&mut self, line: &str) -> Result<Vec<T>> {
        if let Some(values) = self.plain_row(line)? {
            return Ok(values);
        }
        let is_tabbed = self.splitter.delimiter == b'\t';
        let mut cells = self.splitter.split(line)?;
        let (shape, size) = (&self.wanted.shape, self.wanted.shape.size());
        // Surplus tabs line columns up.
        if is_tabbed && self.wanted.left_out == [-1; 2] && cells.iter().filter(|cell| !cell.is_empty()).count() == size
        {
            cells.retain(|cell| !cell.is_empty());
        }
        let columns = self.wanted.columns(&cells)?;
        let count = columns.len();
        let read =
            |&at: &usize| number(cells[at], self.mark).map_err(|error| error.within(format_args!("column {}", at + 1)));
        let first_columns = self.columns.get_or_insert(columns);
        // A value that is missing from its usual column is a better reason than the count.
        let present = first_columns.partition_point(|&at| at < cells.len());
        let values: Vec<T> = first_columns[..present].iter().map(read).try_values()?;
        ensure!(count == size, "the row has {count} values, but the shape {shape} needs {size}");
        ensure!(values.len() == size, "its numbers are not in the same columns as those of the first row");
        Ok(values)
    }
}
