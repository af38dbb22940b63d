//! Writes events in Chrome's trace format. The file is complete JSON after every write.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::Duration;

use mxide_sys::files;
use mxide_tensor::{Error, Result};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::MarkerScope;
use super::config::DEFAULT_FILE;
use super::event::{Event, Kind, device_name, quoted};

/// More text than this goes to the file without waiting for a dump, which bounds the profiler's memory.
const MOST_PENDING: usize = 4 << 20;
const MOST_REMEMBERED_TRACKS: usize = 4096;
const HEADER: &str = "{\"traceEvents\": [";
const SEPARATOR: char = ',';
const FOOTER: &str = "\n], \"displayTimeUnit\": \"ms\"}\n";

pub struct Trace {
    path: PathBuf,
    is_open: bool,
    output: Option<Output>,
    /// Events that are not written yet, each after a separator.
    pending: String,
    named_tracks: FxHashSet<u32>,
    task_count: u64,
    /// The first write that failed since the last dump.
    failure: Option<Error>,
}

impl Default for Trace {
    fn default() -> Self {
        Self {
            path: DEFAULT_FILE.into(),
            is_open: false,
            output: None,
            pending: String::new(),
            named_tracks: FxHashSet::default(),
            task_count: 0,
            failure: None,
        }
    }
}

impl Trace {
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn begin(&mut self) {
        self.is_open = true;
    }

    pub fn end(&mut self) {
        self.write(true);
        (self.is_open, self.output) = (false, None);
        self.named_tracks.clear();
    }

    /// Completes the old file if it was begun. Otherwise the events so far go to the new one.
    pub fn redirect(&mut self, path: PathBuf) {
        if self.output.is_some() {
            self.end();
        }
        (self.path, self.failure) = (path, None);
    }

    pub fn write_pending(&mut self) {
        self.write(false);
    }

    pub fn take_failure(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn write(&mut self, is_last: bool) {
        let pending = std::mem::take(&mut self.pending);
        // An empty file name is how a program asks for the summary alone.
        if !self.is_open || self.path.as_os_str().is_empty() {
            return;
        }
        let mut write = || match &mut self.output {
            Some(output) => output.append(&pending, is_last),
            None => self.output.insert(Output::new(files::create(&self.path)?)?).append(&pending, is_last),
        };
        if let Err(error) = write() {
            self.failure.get_or_insert(Error::from(error).within(format_args!("cannot write {}", self.path.display())));
            self.named_tracks.clear();
        }
    }

    pub fn add(&mut self, event: &Event) {
        if !self.is_open {
            return;
        }
        let track = match event.kind {
            Kind::Operator { device, .. } => self.track(&device_name(device)),
            _ => self.track(event.category),
        };
        let (name, category, thread) = (quoted(event.name), quoted(event.category), event.start.thread);
        let common = format!(r#""name": {name}, "cat": {category}, "pid": {track}, "tid": {thread}"#);
        let now = Duration::ZERO;
        let phases: &[(char, Duration, &str)] = match event.kind {
            Kind::Operator { length, step: None, .. } | Kind::Nested(length) => &[('B', now, ""), ('E', length, "")],
            Kind::Operator { length, step: Some(step), .. } => {
                &[('B', now, &format!(r#", "args": {{"layer": {}}}"#, quoted(step.layer))), ('E', length, "")]
            }
            Kind::Task(length) => {
                self.task_count += 1;
                let id = || format!(r#", "id": {}"#, self.task_count);
                &[('b', now, &id()), ('e', length, &id())]
            }
            Kind::Counter(value) => &[('C', now, &format!(r#", "args": {{{name}: {value}}}"#))],
            Kind::Marker(MarkerScope::Global) => &[('i', now, r#", "s": "g""#)],
            Kind::Marker(MarkerScope::Process) => &[('i', now, r#", "s": "p""#)],
            Kind::Marker(_) => &[('i', now, r#", "s": "t""#)],
        };
        for (phase, offset, rest) in phases {
            let time = (event.start.time + *offset).as_micros();
            self.push(&format!(r#"{{{common}, "ph": "{phase}", "ts": {time}{rest}}}"#));
        }
        if self.pending.len() > MOST_PENDING {
            self.write_pending();
        }
    }

    /// Viewers group events by process, so each device and category poses as one.
    fn track(&mut self, name: &str) -> u32 {
        let track = (FxBuildHasher.hash_one(name) % i32::MAX as u64) as u32;
        if self.named_tracks.len() == MOST_REMEMBERED_TRACKS {
            self.named_tracks.clear();
        }
        if self.named_tracks.insert(track) {
            let name = quoted(name);
            self.push(&format!(r#"{{"name": "process_name", "ph": "M", "pid": {track}, "args": {{"name": {name}}}}}"#));
        }
        track
    }

    fn push(&mut self, event: &str) {
        self.pending.extend([SEPARATOR, '\n']);
        self.pending.push_str(event);
    }
}

struct Output {
    file: File,
    has_events: bool,
    /// A pipe cannot take its footer back, so it gets one only at the end.
    can_seek: bool,
}

impl Output {
    fn new(mut file: File) -> io::Result<Self> {
        file.write_all(HEADER.as_bytes())?;
        let can_seek = file.metadata().is_ok_and(|metadata| metadata.is_file());
        Ok(Self { can_seek, file, has_events: false })
    }

    fn append(&mut self, events: &str, is_last: bool) -> io::Result<()> {
        let events = if self.has_events { events } else { events.trim_start_matches(SEPARATOR) };
        if self.can_seek {
            let end = self.file.stream_position()?;
            // A full disk costs these events, but leaves the earlier ones a complete file.
            self.write_at(end, events).inspect_err(|_| {
                let _ = self.write_at(end, "");
                let _ = self.file.set_len(end + FOOTER.len() as u64);
            })?;
        } else {
            self.file.write_all([events, if is_last { FOOTER } else { "" }].concat().as_bytes())?;
        }
        self.has_events |= !events.is_empty();
        Ok(())
    }

    /// Writes events and the footer, and stops before the footer.
    fn write_at(&mut self, position: u64, events: &str) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(position))?;
        self.file.write_all([events, FOOTER].concat().as_bytes())?;
        self.file.seek_relative(-(FOOTER.len() as i64))
    }
}
