//! The three C++ functions of dmlc-core that R's package links to, for its `im2rec`: `Stream::Create`,
//! `InputSplit::Create` and `RecordIOWriter::WriteRecord`. The structs of methods follow the order of `dmlc/io.h`.

mod host;

use std::sync::LazyLock;

use host::{Destructor, Object, TypeInfo, Vtable, throwing};
use mxide_io::recordio;
use mxide_io::split::Split;
use mxide_io::stream::Stream;

use crate::prelude::*;

type SeekStream = Object<StreamMethods, Stream>;

/// A `Stream` has the first three.
#[repr(C)]
struct StreamMethods {
    read: unsafe extern "C-unwind" fn(*mut SeekStream, *mut c_void, usize) -> usize,
    write: WriteMethod,
    destructor: Destructor<SeekStream>,
    seek: unsafe extern "C-unwind" fn(*mut SeekStream, usize),
    tell: unsafe extern "C-unwind" fn(*mut SeekStream) -> usize,
}

type WriteMethod = unsafe extern "C-unwind" fn(*mut SeekStream, *const u8, usize);

static STREAM: LazyLock<Vtable<StreamMethods>> = LazyLock::new(|| {
    unsafe extern "C-unwind" fn read(this: *mut SeekStream, start: *mut c_void, len: usize) -> usize {
        throwing(|| (*this).state.read(bytes_mut(start, len)?))
    }
    unsafe extern "C-unwind" fn write(this: *mut SeekStream, start: *const u8, len: usize) {
        throwing(|| (*this).state.write(items(start, len)?))
    }
    unsafe extern "C-unwind" fn seek(this: *mut SeekStream, position: usize) {
        throwing(|| (*this).state.seek(position as u64))
    }
    unsafe extern "C-unwind" fn tell(this: *mut SeekStream) -> usize {
        (*this).state.position() as usize
    }
    let class = TypeInfo::new(c"N4dmlc10SeekStreamE", Some(TypeInfo::new(c"N4dmlc6StreamE", None)));
    Vtable::new(class, StreamMethods { read, write, destructor: Destructor::new(), seek, tell })
});

/// `dmlc::Stream::Create`. With `allow_null`, a file that cannot be opened gives null.
#[unsafe(export_name = "_ZN4dmlc6Stream6CreateEPKcS2_b")]
unsafe extern "C-unwind" fn create_stream(
    uri: *const c_char,
    flag: *const c_char,
    allow_null: bool,
) -> *mut SeekStream {
    throwing(|| match Stream::open(path(uri)?, text(flag)?) {
        Err(_) if allow_null => Ok(std::ptr::null_mut()),
        opened => Ok(STREAM.instantiate(opened?)),
    })
}

#[repr(C)]
struct RecordWriter {
    /// It may be of the host's own class.
    stream: *mut SeekStream,
    _seek_stream: *mut SeekStream,
    /// How often a record held the magic word.
    split_count: usize,
}

/// `dmlc::RecordIOWriter::WriteRecord`.
#[cfg_attr(target_pointer_width = "64", unsafe(export_name = "_ZN4dmlc14RecordIOWriter11WriteRecordEPKvm"))]
#[cfg_attr(target_pointer_width = "32", unsafe(export_name = "_ZN4dmlc14RecordIOWriter11WriteRecordEPKvj"))]
unsafe extern "C-unwind" fn write_record(this: *mut RecordWriter, start: *const u8, len: usize) {
    let encoded = throwing(|| {
        let record = items(start, len)?;
        (*this).split_count += recordio::split_points(record).count();
        recordio::encode(record)
    });
    let stream = (*this).stream;
    // The host's vtable may end after the methods of a `Stream`, so only this one is read.
    let methods = stream.cast::<*const StreamMethods>().read();
    ((*methods).write)(stream, encoded.as_ptr(), encoded.len());
}

type InputSplit = Object<SplitMethods, Split>;

#[repr(C)]
struct Blob {
    start: *mut u8,
    len: usize,
}

impl Blob {
    /// Whether there was anything to point to.
    fn point_to(&mut self, bytes: Option<&mut [u8]>) -> bool {
        let Some(bytes) = bytes else { return false };
        *self = Self { start: bytes.as_mut_ptr(), len: bytes.len() };
        true
    }
}

#[repr(C)]
struct SplitMethods {
    hint_chunk_size: extern "C-unwind" fn(*mut InputSplit, usize),
    total_size: unsafe extern "C-unwind" fn(*mut InputSplit) -> usize,
    restart: unsafe extern "C-unwind" fn(*mut InputSplit),
    next_record: unsafe extern "C-unwind" fn(*mut InputSplit, *mut Blob) -> bool,
    next_chunk: unsafe extern "C-unwind" fn(*mut InputSplit, *mut Blob) -> bool,
    next_batch: unsafe extern "C-unwind" fn(*mut InputSplit, *mut Blob, usize) -> bool,
    destructor: Destructor<InputSplit>,
    choose_part: unsafe extern "C-unwind" fn(*mut InputSplit, c_uint, c_uint),
}

static SPLIT: LazyLock<Vtable<SplitMethods>> = LazyLock::new(|| {
    /// Every chunk is one record.
    extern "C-unwind" fn hint_chunk_size(_: *mut InputSplit, _: usize) {}
    unsafe extern "C-unwind" fn total_size(this: *mut InputSplit) -> usize {
        (*this).state.total_len() as usize
    }
    unsafe extern "C-unwind" fn restart(this: *mut InputSplit) {
        (*this).state.restart()
    }
    unsafe extern "C-unwind" fn next_record(this: *mut InputSplit, out: *mut Blob) -> bool {
        throwing(|| Ok((*out).point_to((*this).state.next_record()?)))
    }
    unsafe extern "C-unwind" fn next_chunk(this: *mut InputSplit, out: *mut Blob) -> bool {
        throwing(|| Ok((*out).point_to((*this).state.next_chunk()?)))
    }
    unsafe extern "C-unwind" fn next_batch(this: *mut InputSplit, out: *mut Blob, _: usize) -> bool {
        next_chunk(this, out)
    }
    unsafe extern "C-unwind" fn choose_part(this: *mut InputSplit, part: c_uint, parts: c_uint) {
        throwing(|| (*this).state.choose_part(part, parts))
    }
    let destructor = Destructor::new();
    let methods = SplitMethods {
        hint_chunk_size,
        total_size,
        restart,
        next_record,
        next_chunk,
        next_batch,
        destructor,
        choose_part,
    };
    Vtable::new(TypeInfo::new(c"N4dmlc10InputSplitE", None), methods)
});

/// `dmlc::InputSplit::Create`, for the kinds `text` and `recordio`.
#[unsafe(export_name = "_ZN4dmlc10InputSplit6CreateEPKcjjS2_")]
unsafe extern "C-unwind" fn create_split(
    uri: *const c_char,
    part: c_uint,
    parts: c_uint,
    kind: *const c_char,
) -> *mut InputSplit {
    throwing(|| Ok(SPLIT.instantiate(Split::open(text(uri)?, text(kind)?, part, parts)?)))
}
