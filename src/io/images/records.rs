//! Streams one worker's share of some RecordIO files, in order or shuffled.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mxide_graph::Attrs;
use mxide_graph::prelude::*;
use mxide_kernels::random::Mt;
use mxide_ops_image::Draws;
use mxide_tensor::Error;

use crate::input::DataPath;
use crate::recordio::{self, Reader};
use crate::settings::{self, Order, Shard};
use crate::text::Lines;

/// Without an index, records are shuffled among about so many bytes of their neighbours.
const SHUFFLE_WINDOW: usize = 64 << 20;

params! {
    pub struct Files {
        /// The RecordIO file; or a directory, a pattern, or several paths with `;` between.
        path_imgrec: String = String::new(),
        /// The file's index, with which all records are shuffled and parts are divided by count.
        path_imgidx: String = String::new(),
        /// Read pieces of so many megabytes in a random order; 0 for none.
        shuffle_chunk_size: u64 = 0,
        /// The seed of the pieces' order.
        shuffle_chunk_seed: i32 = 0,
    }
}

/// A generator that depends on all of the numbers.
pub fn generator(numbers: &[u64]) -> Mt {
    let mix =
        |hash: u64, &number: &u64| (hash.rotate_left(29) ^ number).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    Mt::new((numbers.iter().chain(&[0]).fold(0, mix) >> 32) as u32)
}

pub struct Record {
    path: Arc<Path>,
    position: u64,
    pub bytes: Vec<u8>,
}

impl Record {
    pub fn blame(&self, error: Error) -> Error {
        recordio::blame(&self.path, self.position, error)
    }
}

/// The records that start in a range of one file.
#[derive(Clone)]
struct Span {
    file: usize,
    range: Range<u64>,
    starts_at_record: bool,
}

/// A part's share of the bytes of all files, in pieces of at most `piece` bytes.
fn spans_by_size(files: &[(PathBuf, u64)], (part, parts): (u64, u64), piece: u64) -> Vec<Span> {
    let share = files.iter().map(|(_, len)| len).sum::<u64>().div_ceil(parts).next_multiple_of(4);
    let (mut spans, mut before) = (Vec::new(), 0);
    for (file, &(_, len)) in files.iter().enumerate() {
        let [start, end] = [part, part + 1].map(|part| (part * share).saturating_sub(before).min(len));
        let span = |at: u64| Span { file, range: at..end.min(at.saturating_add(piece)), starts_at_record: at == 0 };
        spans.extend((start..end).step_by(piece as usize).map(span));
        before += len;
    }
    spans
}

/// A part's share of the records that an index lists. Its positions count the bytes of all files together.
fn spans_by_index(index: &str, files: &[(PathBuf, u64)], (part, parts): (u64, u64)) -> Result<Vec<Span>> {
    let mut total = 0;
    let mut file_starts = Vec::new();
    for (_, len) in files {
        file_starts.push(total);
        total += len;
    }
    let last_path = files[files.len() - 1].0.display();
    let mut starts = Vec::new();
    Lines::for_each(index, |line| {
        let start = line.rsplit_once(char::is_whitespace).and_then(|(_, start)| start.parse::<u64>().ok());
        let start = start.ok_or_else(|| error!("\"{line:.80}\" is not a key and a position"))?;
        ensure!(start < total, "a record is listed at byte {start}, but {last_path} ends early, at {total}");
        starts.try_push(start)
    })?;
    starts.sort_unstable();
    let share = starts.len().div_ceil(parts as usize);
    let starts = starts.into_iter().skip(part as usize * share).take(share);
    let span = |start: u64| {
        let file = file_starts.partition_point(|&first| first <= start) - 1;
        let start = start - file_starts[file];
        Span { file, range: start..start + 1, starts_at_record: true }
    };
    starts.map(span).try_vec()
}

pub struct Records {
    pub origin: String,
    paths: Vec<Arc<Path>>,
    spans: Vec<Span>,
    /// The seeds that shuffle the spans, and the records within a window.
    span_seed: Option<i32>,
    window_seed: Option<i32>,
    /// What this pass has still to give, from the back.
    spans_left: Vec<Span>,
    window: Vec<Record>,
    random: Mt,
    reading: Option<(Span, Reader)>,
}

impl Records {
    pub fn open(attrs: &Attrs) -> Result<Self> {
        let Files { path_imgrec, path_imgidx, shuffle_chunk_size, shuffle_chunk_seed } = settings::parse(attrs)?;
        let (Order { shuffle, seed }, part) = (settings::parse(attrs)?, settings::parse::<Shard>(attrs)?.checked()?);
        ensure!(!path_imgrec.is_empty(), "path_imgrec must name a RecordIO file");
        let (files, seed) = (DataPath::parse(&path_imgrec)?.files, shuffle.then_some(seed));
        files.iter().try_for_each(|(path, _)| recordio::check_kind(path))?;
        let (spans, span_seed, window_seed) = match (path_imgidx.as_str(), shuffle_chunk_size) {
            ("", 0) => (spans_by_size(&files, part, u64::MAX), None, seed),
            ("", size) => (spans_by_size(&files, part, size.saturating_mul(1 << 20)), Some(shuffle_chunk_seed), seed),
            (index, _) => (spans_by_index(index, &files, part)?, seed, None),
        };
        Ok(Self {
            origin: if part.1 == 1 { path_imgrec } else { format!("part {} of {} of {path_imgrec}", part.0, part.1) },
            paths: files.into_iter().map(|(path, _)| path.into()).collect(),
            spans,
            span_seed,
            window_seed,
            spans_left: Vec::new(),
            window: Vec::new(),
            random: Mt::default(),
            reading: None,
        })
    }

    pub fn restart(&mut self, pass: u64) -> Result<()> {
        self.spans_left = self.spans.iter().rev().cloned().try_vec()?;
        if let Some(seed) = self.span_seed {
            generator(&[seed as u64, pass]).shuffle(&mut self.spans_left);
        }
        self.window.clear();
        self.random = generator(&[pass, self.window_seed.unwrap_or(0) as u64, 1]);
        self.reading = None;
        Ok(())
    }

    pub fn next(&mut self) -> Result<Option<Record>> {
        if self.window_seed.is_none() {
            return self.read();
        }
        if self.window.is_empty() {
            let mut len = 0;
            while len < SHUFFLE_WINDOW {
                let Some(record) = self.read()? else { break };
                len += record.bytes.len() + size_of::<Record>();
                self.window.try_push(record)?;
            }
            self.random.shuffle(&mut self.window);
        }
        Ok(self.window.pop())
    }

    fn read(&mut self) -> Result<Option<Record>> {
        loop {
            if let Some((span, reader)) =
                self.reading.as_mut().filter(|(span, reader)| reader.position() < span.range.end)
            {
                let mut record =
                    Record { path: self.paths[span.file].clone(), position: reader.position(), bytes: Vec::new() };
                if !reader.read(&mut record.bytes)? {
                    return Err(record.blame(error!("the file ends early: it has shrunk since it was opened")));
                }
                return Ok(Some(record));
            }
            let Some(span) = self.spans_left.pop() else { return Ok(None) };
            let mut reader = match self.reading.take() {
                Some((last, reader)) if last.file == span.file => reader,
                _ => Reader::open(&self.paths[span.file])?,
            };
            match span.starts_at_record {
                true => reader.seek(span.range.start)?,
                false => reader.seek_first_in(span.range.start, span.range.end)?,
            }
            self.reading = Some((span, reader));
        }
    }
}
