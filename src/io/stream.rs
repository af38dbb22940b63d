//! A file that is read or written in pieces of any size, as dmlc's `Stream` is.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use mxide_runtime::files::{self, Log};
use mxide_tensor::{Result, bail};

use crate::input::{self, Input};
use crate::recordio::unwritable;

enum Direction {
    Reading(Input),
    /// Nothing is buffered, so a full disk fails the write that meets it.
    Writing(Box<dyn Log>),
}

pub struct Stream {
    path: PathBuf,
    direction: Direction,
    position: u64,
}

impl Stream {
    /// The mode is `r`, `w` or `a`, as for `fopen`.
    pub fn open(path: &Path, mode: &str) -> Result<Self> {
        let mut position = 0;
        let mut append = || -> Result<Box<dyn Log>> {
            let file = File::options().append(true).create(true).open(files::local_path(path)?)?;
            position = file.metadata()?.len();
            Ok(Box::new(file))
        };
        let direction = match mode.trim_end_matches('b') {
            "r" => Direction::Reading(input::open(path)?),
            "w" => Direction::Writing(files::create_log(path).map_err(unwritable(path))?),
            "a" => Direction::Writing(append().map_err(unwritable(path))?),
            _ => bail!("{}: the mode must be r, w or a, but is {mode:?}", path.display()),
        };
        Ok(Self { path: path.into(), direction, position })
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Fills the buffer unless the file ends, and returns how many bytes it got.
    pub fn read(&mut self, mut buffer: &mut [u8]) -> Result<usize> {
        let Direction::Reading(source) = &mut self.direction else {
            bail!("{} is open for writing", self.path.display())
        };
        let mut wanted = source.take(buffer.len() as u64);
        let len = std::io::copy(&mut wanted, &mut buffer).map_err(input::unreadable(&self.path))?;
        self.position += len;
        Ok(len as usize)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let Direction::Writing(log) = &mut self.direction else { bail!("{} is open for reading", self.path.display()) };
        log.append(self.position, bytes).map_err(|error| unwritable(&self.path)(error.into()))?;
        self.position += bytes.len() as u64;
        Ok(())
    }

    pub fn seek(&mut self, position: u64) -> Result<()> {
        let Direction::Reading(source) = &mut self.direction else {
            bail!("{} is open for writing, which only appends", self.path.display());
        };
        self.position = source.seek(SeekFrom::Start(position)).map_err(input::unreadable(&self.path))?;
        Ok(())
    }
}

impl Drop for Stream {
    /// An object in a bucket appears only now, and no caller is left to tell of a failure.
    fn drop(&mut self) {
        if let Direction::Writing(log) = &mut self.direction
            && let Err(error) = log.finish()
        {
            crate::report(format_args!("mxide: {}", unwritable(&self.path)(error)));
        }
    }
}
