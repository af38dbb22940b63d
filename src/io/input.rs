//! Opens the files that an iterator reads.

use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use mxide_runtime::files::{self, Source};
use mxide_tensor::{Error, Result, ensure};

/// What a parameter that names a file is by default.
pub const NO_FILE: &str = "NULL";
const BUFFER_LEN: usize = 1 << 16;

pub fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::from(error).within(format_args!("cannot read {}", path.display()))
}

pub type Input = BufReader<Box<dyn Source>>;

pub fn open(path: &Path) -> Result<Input> {
    Ok(BufReader::with_capacity(BUFFER_LEN, files::open(path)?.0))
}

/// The files in a list of files and directories with `;` between, and their lengths.
pub fn files_of(list: &str) -> Result<Vec<(PathBuf, u64)>> {
    let names = list.split(';').filter(|name| !name.is_empty());
    let files = names.map(|name| files::list(Path::new(name))).collect::<Result<Vec<_>>>()?.concat();
    ensure!(!files.is_empty(), "the path {list:?} names no file");
    Ok(files)
}

/// The lines of a text that are not blank. They may end in LF, CRLF or CR.
pub struct Lines {
    path: PathBuf,
    source: Input,
    number: usize,
    /// Where this line and the next start, in bytes.
    offsets: [u64; 2],
    line: String,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), source: open(path)?, number: 0, offsets: [0; 2], line: String::new() })
    }

    /// Moves to the next line, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            let mut bytes = std::mem::take(&mut self.line).into_bytes();
            bytes.clear();
            let end_len = read_line(&mut self.source, &mut bytes).map_err(unreadable(&self.path))?;
            self.offsets = [self.offsets[1], self.offsets[1] + (bytes.len() + end_len) as u64];
            self.number += 1;
            let is_wide = self.number == 1 && matches!(bytes[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]);
            ensure!(!is_wide, "{} is UTF-16 text; save it as UTF-8", self.path.display());
            self.line = String::from_utf8(bytes).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into());
            if end_len == 0 || !self.line().is_empty() {
                return Ok(!self.line().is_empty());
            }
        }
    }

    pub fn line(&self) -> &str {
        self.line.trim_start_matches('\u{FEFF}').trim()
    }

    pub fn blame(&self, error: Error) -> Error {
        error.within(format_args!("{}, line {}", self.path.display(), self.number))
    }

    /// Visits every line of a file.
    pub fn for_each(path: &str, mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let mut lines = Self::open(Path::new(path))?;
        while lines.advance()? {
            visit(lines.line()).map_err(|error| lines.blame(error))?;
        }
        Ok(())
    }
}

/// The lines of several files, one after another.
pub struct TextFiles {
    files: Vec<(PathBuf, u64)>,
    next_file: usize,
    lines: Option<Lines>,
    /// The length of the files before the open one.
    passed: u64,
}

/// Where a line is.
#[derive(Clone, Copy)]
pub struct Place {
    pub is_first_in_file: bool,
    /// In the bytes of all files together.
    pub offset: u64,
}

impl TextFiles {
    pub fn new(list: &str) -> Result<Self> {
        Ok(Self { files: files_of(list)?, next_file: 0, lines: None, passed: 0 })
    }

    pub fn len(&self) -> u64 {
        self.files.iter().map(|file| file.1).sum()
    }

    pub fn restart(&mut self) {
        (self.next_file, self.lines, self.passed) = (0, None, 0);
    }

    /// What `parse` makes of the next line that it does not pass over.
    pub fn next<T>(&mut self, parse: impl Fn(&str, Place) -> Result<Option<T>>) -> Result<Option<T>> {
        let mut is_first = false;
        loop {
            if let Some(lines) = &mut self.lines {
                while lines.advance()? {
                    let place = Place {
                        is_first_in_file: std::mem::take(&mut is_first),
                        offset: self.passed + lines.offsets[0],
                    };
                    if let Some(parsed) = parse(lines.line(), place).map_err(|error| lines.blame(error))? {
                        return Ok(Some(parsed));
                    }
                }
                (self.lines, self.passed) = (None, self.passed + self.files[self.next_file - 1].1);
            }
            let Some((path, _)) = self.files.get(self.next_file) else { return Ok(None) };
            (self.lines, self.next_file, is_first) = (Some(Lines::open(path)?), self.next_file + 1, true);
        }
    }
}

/// Returns the length of the line's end, which the last one may lack.
fn read_line(source: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<usize> {
    loop {
        let buffered = source.fill_buf()?;
        let len = buffered.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(buffered.len());
        let end = buffered.get(len).copied();
        line.extend_from_slice(&buffered[..len]);
        source.consume(len + usize::from(end.is_some()));
        if end == Some(b'\r') && source.fill_buf()?.starts_with(b"\n") {
            source.consume(1);
            return Ok(2);
        }
        if end.is_some() || len == 0 {
            return Ok(end.is_some().into());
        }
    }
}
