//! Reads text files line by line.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use mxide_graph::file_kind::FileKind;
use mxide_runtime::files;
use mxide_tensor::{Error, Result, TryGrow, bail, fallible};

use crate::input::{BUFFER_LEN, DataPath, unreadable};

/// Editors start a file with the first, which stays when files are joined. DOS ends one with the second.
const INVISIBLE: [char; 2] = ['\u{FEFF}', '\x1A'];

/// A line that is not blank, without its end.
pub struct Line {
    pub text: String,
    /// From 1.
    pub number: usize,
    /// Where it starts, in bytes of UTF-8.
    offset: u64,
}

/// The lines of a text. They may end in LF, CRLF or CR.
pub struct Lines {
    pub path: PathBuf,
    source: BufReader<Box<dyn Read + Send>>,
    /// The lines and the bytes that have been read.
    count: usize,
    offset: u64,
}

impl Lines {
    /// Refuses a file that is known to be something else.
    pub fn open(path: &Path) -> Result<Self> {
        match files::start_of(path).and_then(|start| FileKind::of(&start)) {
            None | Some(FileKind::Text | FileKind::Empty) => {}
            Some(kind) => bail!("{} is not a table of text: it is {kind}", path.display()),
        }
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(files::open(path)?.0);
        Ok(Self {
            path: path.into(),
            source: BufReader::with_capacity(BUFFER_LEN, Box::new(text)),
            count: 0,
            offset: 0,
        })
    }

    pub fn next(&mut self) -> Result<Option<Line>> {
        loop {
            let mut bytes = Vec::new();
            let end_len = read_line(&mut self.source, &mut bytes).map_err(unreadable(&self.path))?;
            let offset = self.offset;
            self.offset += (bytes.len() + end_len) as u64;
            self.count += 1;
            let text = visible_text(bytes)?;
            if !text.trim().is_empty() {
                return Ok(Some(Line { text, number: self.count, offset }));
            }
            if end_len == 0 {
                return Ok(None);
            }
        }
    }

    pub fn blame(&self, line: &Line, error: Error) -> Error {
        error.within(self.place(line.number))
    }

    pub fn place(&self, number: usize) -> String {
        format!("{}, line {number}", self.path.display())
    }

    /// Visits every line of the files that a data path names.
    pub fn for_each(path: &str, mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let mut text = TextFiles::new(DataPath::parse(path)?.files);
        text.next(|line, _| visit(line).map(|()| None::<()>)).map(drop)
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
    /// Whether all earlier lines of its file were passed over.
    pub is_before_data: bool,
    /// In the bytes of all files together.
    pub offset: u64,
}

impl TextFiles {
    pub fn new(files: Vec<(PathBuf, u64)>) -> Self {
        Self { files, next_file: 0, lines: None, passed: 0 }
    }

    pub fn len(&self) -> u64 {
        self.files.iter().map(|file| file.1).sum()
    }

    pub fn restart(&mut self) {
        *self = Self::new(std::mem::take(&mut self.files));
    }

    /// What `parse` makes of the next line that it does not pass over.
    pub fn next<T>(&mut self, mut parse: impl FnMut(&str, Place) -> Result<Option<T>>) -> Result<Option<T>> {
        let mut is_before_data = false;
        loop {
            if let Some(lines) = &mut self.lines {
                while let Some(line) = lines.next()? {
                    let place = Place { is_before_data, offset: self.passed + line.offset };
                    if let Some(parsed) = parse(line.text.trim(), place).map_err(|error| lines.blame(&line, error))? {
                        return Ok(Some(parsed));
                    }
                }
                self.lines = None;
                self.passed += self.files[self.next_file - 1].1;
            }
            let Some((path, _)) = self.files.get(self.next_file) else { return Ok(None) };
            self.lines = Some(Lines::open(path)?);
            self.next_file += 1;
            is_before_data = true;
        }
    }
}

fn visible_text(bytes: Vec<u8>) -> Result<String> {
    let mut text = match String::from_utf8(bytes) {
        Ok(text) => text,
        Err(invalid) => {
            // A byte may become three, in a string that doubles as it grows.
            fallible::ensure_room(6 * invalid.as_bytes().len())?;
            String::from_utf8_lossy(invalid.as_bytes()).into_owned()
        }
    };
    text.truncate(text.trim_end_matches(INVISIBLE).len());
    text.drain(..text.len() - text.trim_start_matches(INVISIBLE).len());
    Ok(text)
}

/// Returns the length of the line's end, which the last one may lack.
fn read_line(source: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<usize> {
    loop {
        let buffered = source.fill_buf()?;
        let len = buffered.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(buffered.len());
        let end = buffered.get(len).copied();
        line.try_extend_from_slice(&buffered[..len]).map_err(io::Error::other)?;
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
