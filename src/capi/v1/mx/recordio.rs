//! Reading and writing RecordIO files.

use mxide_capi_core::records::{Reader, Writer};

use crate::prelude::*;

/// Creates or empties a file to write records to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterCreate(uri: *const c_char, out: *mut RecordIOHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register(Writer::create(path(uri)?)?)))
}

/// Closes a writer.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOWriterFree(handle: RecordIOHandle) -> c_int {
    guard(|| take::<Writer>(handle)?.map_or(Ok(()), |writer| writer.close()))
}

/// Appends a record of under 512 MiB. A failure leaves the earlier records whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterWriteRecord(handle: RecordIOHandle, buf: *const c_char, size: usize) -> c_int {
    guard(|| lookup::<Writer>(handle)?.write(items(buf.cast(), size)?))
}

/// Gets the position at which the next record will start.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterTell(handle: RecordIOHandle, pos: *mut usize) -> c_int {
    let out = Out::new(pos);
    guard(|| out.set(lookup::<Writer>(handle)?.position()))
}

/// Opens a file to read records from.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderCreate(uri: *const c_char, out: *mut RecordIOHandle) -> c_int {
    let out = HandleOut::new(out);
    guard(|| out.set(register(Reader::open(path(uri)?)?)))
}

/// Closes a reader.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOReaderFree(handle: RecordIOHandle) -> c_int {
    guard(|| free::<Reader>(handle))
}

/// Reads a record, which is followed by a null byte. It stays valid until this thread reads another from this reader,
/// or the reader is closed. At the end of the file, `*buf` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderReadRecord(
    handle: RecordIOHandle,
    buf: *mut *const c_char,
    size: *mut usize,
) -> c_int {
    let out = ListOut::new(size, buf.cast());
    guard(|| lookup::<Reader>(handle)?.read(out))
}

/// Moves to a position at which a record starts.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOReaderSeek(handle: RecordIOHandle, pos: usize) -> c_int {
    guard(|| lookup::<Reader>(handle)?.seek(pos))
}

/// Gets the position of the next record.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderTell(handle: RecordIOHandle, pos: *mut usize) -> c_int {
    let out = Out::new(pos);
    guard(|| out.set(lookup::<Reader>(handle)?.position()))
}
