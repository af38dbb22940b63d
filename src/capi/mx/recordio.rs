//! Reading and writing RecordIO files.

use std::sync::Mutex;

use mxide_io::recordio::{Reader, Writer};
use mxide_tensor::lock;

use crate::boundary::prelude::*;

type WriterCell = Mutex<Writer>;
/// A reader, and the record that it last gave.
type ReaderCell = Mutex<(Reader, Vec<u8>)>;

impl Handle for WriterCell {
    const KIND: &str = "RecordIO writer";
}

impl Handle for ReaderCell {
    const KIND: &str = "RecordIO reader";
}

/// Creates or empties a file to write records to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterCreate(uri: *const c_char, out: *mut RecordIOHandle) -> c_int {
    // SAFETY: the header's contract.
    let (path, out) = unsafe { (path(uri), Out::new(out)) };
    guard(|| out.set(register(WriterCell::new(Writer::create(path?)?))))
}

/// Closes a writer.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOWriterFree(handle: RecordIOHandle) -> c_int {
    guard(|| {
        let writer = lookup_optional::<WriterCell>(handle)?;
        free::<WriterCell>(handle)?;
        writer.map_or(Ok(()), |writer| lock(&writer).close())
    })
}

/// Appends a record of under 512 MiB. A failure leaves the earlier records whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterWriteRecord(handle: RecordIOHandle, buf: *const c_char, size: usize) -> c_int {
    // SAFETY: the header's contract.
    let record = unsafe { items(buf.cast(), size) };
    guard(|| lock(&*lookup::<WriterCell>(handle)?).write(record?))
}

/// Gets the position at which the next record will start.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterTell(handle: RecordIOHandle, pos: *mut usize) -> c_int {
    // SAFETY: the header's contract.
    let pos = unsafe { Out::new(pos) };
    guard(|| pos.set(lock(&*lookup::<WriterCell>(handle)?).position() as usize))
}

/// Opens a file to read records from.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderCreate(uri: *const c_char, out: *mut RecordIOHandle) -> c_int {
    // SAFETY: the header's contract.
    let (path, out) = unsafe { (path(uri), Out::new(out)) };
    guard(|| out.set(register(ReaderCell::new((Reader::open(path?)?, Vec::new())))))
}

/// Closes a reader.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOReaderFree(handle: RecordIOHandle) -> c_int {
    guard(|| free::<ReaderCell>(handle))
}

/// Reads a record, which stays valid until this reader reads another. At the end of the file, `*buf` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderReadRecord(
    handle: RecordIOHandle,
    buf: *mut *const c_char,
    size: *mut usize,
) -> c_int {
    // SAFETY: the header's contract.
    let (buf, size) = unsafe { (Out::new(buf), Out::new(size)) };
    guard(|| {
        let cell = lookup::<ReaderCell>(handle)?;
        let (reader, record) = &mut *lock(&cell);
        buf.set(if reader.read(record)? { record.as_ptr().cast() } else { std::ptr::null() })?;
        size.set(record.len())
    })
}

/// Moves to a position at which a record starts.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOReaderSeek(handle: RecordIOHandle, pos: usize) -> c_int {
    guard(|| lock(&*lookup::<ReaderCell>(handle)?).0.seek(pos as u64))
}

/// Gets the position of the next record.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderTell(handle: RecordIOHandle, pos: *mut usize) -> c_int {
    // SAFETY: the header's contract.
    let pos = unsafe { Out::new(pos) };
    guard(|| pos.set(lock(&*lookup::<ReaderCell>(handle)?).0.position() as usize))
}
