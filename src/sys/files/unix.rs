use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

pub fn number_of(file: &File) -> io::Result<u64> {
    Ok(file.metadata()?.ino())
}

pub fn number_at(path: &Path) -> io::Result<u64> {
    Ok(fs::metadata(path)?.ino())
}

pub fn create_like(path: &Path, model: Option<&Metadata>) -> io::Result<File> {
    let mode = model.map_or(0o666, Metadata::mode);
    let file = File::options().read(true).write(true).create_new(true).mode(mode).open(path)?;
    if let Some(model) = model {
        // Only root may give a file away, but others may keep its group.
        if fchown(&file, Some(model.uid()), Some(model.gid())).is_err() {
            let _ = fchown(&file, None, Some(model.gid()));
        }
        // The umask has taken some away.
        let _ = file.set_permissions(model.permissions());
    }
    Ok(file)
}

pub fn can_unlink(file: &Path, own: &Path) -> io::Result<bool> {
    /// In such a directory, only a file's owner may remove it.
    const STICKY: u32 = 0o1000;
    let is_sticky = fs::metadata(own.with_file_name("."))?.mode() & STICKY != 0;
    Ok(!is_sticky || fs::metadata(own)?.uid() == fs::metadata(file)?.uid())
}

pub fn is_held_open(_error: &io::Error) -> bool {
    false
}
