//! Saves a local file, so that its name always has a whole file and its handles and hard links see the new bytes.
//!
//! The bytes first go to a draft beside the file. Renaming that would be enough for the name, but handles and links
//! keep the old inode. So the draft only stands in under the name while the old inode is overwritten, which then takes
//! the name back. The price is that a file which exists is written twice.

use std::fs::{self, File, Metadata};
use std::hash::BuildHasher;
use std::io::{self, BufWriter, Cursor, ErrorKind, Write};
use std::path::{Path, PathBuf};

use mxide_sys::files::{Identity, can_unlink, create, create_like, is_held_open, names_a_descriptor, names_a_device};
use mxide_tensor::{Result, bail};
use rustc_hash::FxBuildHasher;
use tempfile::{Builder, NamedTempFile, TempPath};

use super::overwrite::{Failure, is_out_of_room, overwrite, sync};

pub fn save(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if names_a_device(path) {
        return write_buffered(&create(path)?, write);
    }
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return write_buffered(&File::create(path)?, write);
    }
    let Some(target) = link_target(path) else { return save_from_memory(path, write) };
    let draft = match create_draft(&target, old.as_ref()) {
        Ok(draft) => draft,
        Err(error) if is_out_of_room(&error) => return Err(error.into()),
        Err(_) => return save_from_memory(path, write),
    };
    write_buffered(draft.as_file(), write)?;
    sync(draft.as_file())?;
    // A mounted bucket lets a file be read only once it is closed.
    publish(draft.into_temp_path(), &target)?;
    // A new name is durable only once its directory is. Some file systems cannot sync one.
    let _ = File::open(directory_of(&target)).and_then(|directory| directory.sync_all());
    Ok(())
}

fn write_buffered(file: &File, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut buffered = BufWriter::new(file);
    write(&mut buffered)?;
    Ok(buffered.flush()?)
}

/// For a file that can have no draft beside it.
fn save_from_memory(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut bytes = Vec::new();
    write(&mut bytes)?;
    overwrite(path, &mut Cursor::new(bytes)).map_err(|failure| failure.cause.into())
}

fn directory_of(path: &Path) -> PathBuf {
    path.with_file_name(".")
}

fn temporary_names() -> Builder<'static, 'static> {
    let mut names = Builder::new();
    names.prefix(".mxide-").suffix(".tmp");
    names
}

fn create_draft(target: &Path, old: Option<&Metadata>) -> io::Result<NamedTempFile> {
    temporary_names().make_in(directory_of(target), |path| create_like(path, old))
}

/// Gives the draft's bytes to the target. Whatever fails, the old bytes or the new ones are whole somewhere.
fn publish(draft: TempPath, target: &Path) -> Result<()> {
    let _turn = Turn::take(target);
    if !target.exists() && fs::rename(&draft, target).is_ok() {
        return Ok(());
    }
    let mut new = File::open(&draft)?;
    let Some(old) = stand_in(&draft, target) else {
        return match overwrite(target, &mut new) {
            Err(Failure { cause, has_damaged: true }) => {
                let kept = draft.keep().map_err(io::Error::from)?;
                bail!("{cause}; the file is damaged, and its new contents are whole in {}", kept.display())
            }
            outcome => outcome.map_err(|failure| failure.cause.into()),
        };
    };
    match overwrite(&old, &mut new) {
        Err(Failure { cause, has_damaged: true }) => {
            bail!("{cause}; the name has the new contents, but the file's hard links and open handles are damaged")
        }
        outcome => {
            drop(new);
            take_name_back(&old, target, outcome.is_ok())?;
            outcome.map_err(|failure| failure.cause.into())
        }
    }
}

fn take_name_back(old: &Path, target: &Path, is_overwritten: bool) -> io::Result<()> {
    match fs::rename(old, target) {
        // A reader has opened the stand-in, which has the same bytes and so may stay.
        Err(error) if is_overwritten && is_held_open(&error) => Ok(()),
        outcome => outcome,
    }
}

/// Puts the draft under the target's name, if that is possible, and returns another name for the file that was there.
fn stand_in(draft: &Path, target: &Path) -> Option<TempPath> {
    // Renaming would get round a file's lack of write permission.
    File::options().write(true).open(target).ok()?;
    if !can_unlink(target, draft).ok()? {
        return None;
    }
    let old = temporary_names().make_in(directory_of(target), |name| fs::hard_link(target, name)).ok()?;
    fs::rename(draft, target).ok()?;
    Some(old.into_temp_path())
}

/// Keeps two saves to one name from mixing their bytes. It locks a file of its own, as the program may lock the target.
struct Turn {
    path: PathBuf,
    file: File,
}

impl Turn {
    /// `None` where files cannot be locked.
    fn take(target: &Path) -> Option<Self> {
        let path = target.with_file_name(format!(".mxide-{:x}.lock", FxBuildHasher.hash_one(target.file_name())));
        loop {
            let file = File::options().write(true).create(true).truncate(false).open(&path).ok()?;
            match file.lock() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(_) => return fs::remove_file(&path).ok().and(None),
                Ok(()) => {}
            }
            // Whoever held the lock before has removed its file, and the next save would lock another.
            let locked = Identity::of(&file).ok()?;
            if Identity::at(&path).is_ok_and(|named| named == locked) {
                return Some(Self { path, file });
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        // Closing is not enough if a forked child shares the descriptor.
        let _ = self.file.unlock();
    }
}

/// Where a chain of symbolic links ends, unless it passes through an open descriptor, as `/dev/stdout` does.
fn link_target(path: &Path) -> Option<PathBuf> {
    const MOST_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        if names_a_descriptor(&path) {
            return None;
        }
        match fs::read_link(&path) {
            Ok(target) => path = path.parent()?.join(target),
            Err(_) => return Some(path),
        }
    }
    None
}
