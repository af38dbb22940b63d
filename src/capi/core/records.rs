//! Reading and writing RecordIO files.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Mutex;

use mxide_io::recordio;
use mxide_tensor::{TryGrow, lock};
use thread_local::ThreadLocal;

use crate::boundary::prelude::*;

pub struct Writer(Mutex<recordio::Writer>);

impl Handle for Writer {
    const KIND: &str = "RecordIO writer";
}

impl Writer {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self(recordio::Writer::create(path)?.into()))
    }

    pub fn write(&self, record: &[u8]) -> Result<()> {
        lock(&self.0).write(record)
    }

    pub fn position(&self) -> usize {
        lock(&self.0).position() as usize
    }

    pub fn close(&self) -> Result<()> {
        lock(&self.0).close()
    }
}

pub struct Reader {
    file: Mutex<recordio::Reader>,
    /// The record that each thread last got, which no other thread's read overwrites.
    records: ThreadLocal<RefCell<Vec<u8>>>,
}

impl Handle for Reader {
    const KIND: &str = "RecordIO reader";
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { file: recordio::Reader::open(path)?.into(), records: ThreadLocal::new() })
    }

    /// Hands out the next record, or null at the end of the file.
    pub fn read(&self, out: ListOut<usize, u8>) -> Result<()> {
        let mut record = self.records.get_or_default().borrow_mut();
        if !lock(&self.file).read(&mut record)? {
            return out.set_address(std::ptr::null(), 0);
        }
        let len = record.len();
        // Scala reads a record as a C string.
        record.try_push(0)?;
        out.set_address(record.as_ptr(), len)
    }

    pub fn seek(&self, position: usize) -> Result<()> {
        lock(&self.file).seek(position as u64)
    }

    pub fn position(&self) -> usize {
        lock(&self.file).position() as usize
    }
}
