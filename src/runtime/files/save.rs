//! Replaces a local file in one step, by writing another and renaming it.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use mxide_tensor::Result;

pub fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let write_to = |file: &File| -> Result<()> {
        let mut buffered = BufWriter::new(file);
        write(&mut buffered)?;
        Ok(buffered.flush()?)
    };
    let old = fs::metadata(path).ok();
    let Some(target) = link_target(path).filter(|_| old.as_ref().is_none_or(fs::Metadata::is_file)) else {
        return write_to(&File::create(path)?);
    };
    if old.is_some() {
        // Renaming would get round a file's lack of write permission.
        File::options().write(true).open(&target)?;
    }
    let (temporary, file) = match create_beside(&target) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return write_to(&File::create(path)?),
        created => created?,
    };
    let finish = || {
        if let Some(old) = old {
            // Only root may give a file away, but others may keep its group.
            let _ = fchown(&file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(&file, None, Some(old.gid())));
            file.set_permissions(old.permissions())?;
        }
        write_to(&file)?;
        file.sync_all()?;
        take_place(&temporary, &target)?;
        // The new name is durable only once its directory is. Some file systems cannot sync one.
        let _ = File::open(target.with_file_name(".")).and_then(|directory| directory.sync_all());
        Ok(())
    };
    finish().inspect_err(|_| _ = fs::remove_file(&temporary))
}

/// A file of a new name. Processes in different containers may have one id and share a directory.
fn create_beside(target: &Path) -> io::Result<(PathBuf, File)> {
    static SAVES: AtomicU32 = AtomicU32::new(0);
    loop {
        let path = target.with_file_name(format!(".mxide-{}-{}.tmp", std::process::id(), SAVES.fetch_add(1, Relaxed)));
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return Ok((path, created?)),
        }
    }
}

/// A file that is a mount point, or another user's in a sticky directory, can be written but not replaced.
fn take_place(temporary: &Path, target: &Path) -> io::Result<()> {
    match fs::rename(temporary, target) {
        Err(error) if matches!(error.kind(), ErrorKind::ResourceBusy | ErrorKind::PermissionDenied) => {
            let mut file = File::create(target)?;
            io::copy(&mut File::open(temporary)?, &mut file)?;
            file.sync_all().and_then(|()| fs::remove_file(temporary))
        }
        outcome => outcome,
    }
}

/// Where a chain of symbolic links ends, unless it passes through an open descriptor, as `/dev/stdout` does.
fn link_target(path: &Path) -> Option<PathBuf> {
    const MOST_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        if path.starts_with("/proc") || path.starts_with("/dev/fd") {
            return None;
        }
        match fs::read_link(&path) {
            Ok(target) => path = path.parent()?.join(target),
            Err(_) => return Some(path),
        }
    }
    None
}
