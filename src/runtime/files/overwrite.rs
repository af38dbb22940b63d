//! Changes a file's bytes in place, in the order that puts the old ones at the least risk.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use mxide_graph::file_kind::UNFINISHED_SAVE;

pub struct Failure {
    pub cause: io::Error,
    /// Whether the old bytes are lost.
    pub has_damaged: bool,
}

pub fn is_out_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// How mounted buckets and shares say that they lack a call.
fn is_unsupported(error: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, NotSeekable, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    matches!(error.kind(), InvalidInput | NotSeekable | PermissionDenied | ReadOnlyFilesystem | Unsupported)
}

/// Waits for the disk, where the file system can.
pub fn sync(file: &File) -> io::Result<()> {
    file.sync_all().or_else(|error| if is_unsupported(&error) { Ok(()) } else { Err(error) })
}

pub fn overwrite(path: &Path, new: &mut (impl Read + Seek)) -> Result<(), Failure> {
    let mut has_damaged = false;
    let outcome = match patch(path, new, &mut has_damaged) {
        // Some file systems write a file only from empty, and only in order.
        Err(error) if is_unsupported(&error) || error.kind() == ErrorKind::NotFound => {
            File::create(path).and_then(|mut file| {
                has_damaged = true;
                new.rewind()?;
                io::copy(new, &mut file)?;
                sync(&file)
            })
        }
        outcome => outcome,
    };
    outcome.map_err(|cause| Failure { cause, has_damaged })
}

fn patch(path: &Path, new: &mut (impl Read + Seek), has_damaged: &mut bool) -> io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    let old_len = file.metadata()?.len();
    let new_len = new.seek(SeekFrom::End(0))?;

    // Growing comes first, since it is what a full disk stops and it can be undone.
    if new_len > old_len {
        let grown = copy_range(new, &mut file, old_len..new_len).and_then(|()| sync(&file));
        grown.inspect_err(|_| *has_damaged = file.set_len(old_len).is_err())?;
    }

    // The start is spoiled first and written last, so that a mix of old and new bytes never loads.
    let shared_len = old_len.min(new_len);
    let start_len = shared_len.min(UNFINISHED_SAVE.len() as u64);
    file.rewind()?;
    *has_damaged = true;
    file.write_all(&UNFINISHED_SAVE[..start_len as usize])?;
    copy_range(new, &mut file, start_len..shared_len)?;
    if new_len < old_len {
        file.set_len(new_len)?;
    }
    copy_range(new, &mut file, 0..start_len)?;
    sync(&file)
}

fn copy_range(source: &mut (impl Read + Seek), target: &mut File, range: Range<u64>) -> io::Result<()> {
    source.seek(SeekFrom::Start(range.start))?;
    target.seek(SeekFrom::Start(range.start))?;
    io::copy(&mut source.take(range.end - range.start), target).map(drop)
}
