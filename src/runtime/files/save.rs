//! Saves a local file, so that its name always has a whole file and its handles and hard links see the new bytes.
//!
//! The bytes first go to a draft beside the file. Renaming that would be enough for the name, but handles and links
//! keep the old inode. So the draft only stands in under the name while the old inode is overwritten, which then takes
//! the name back. The price is that a file which exists is written twice.
//!
//! A file that grows would so need room for its new bytes twice. Without that room, a copy of the old bytes stands in.

use std::fs::{self, File};
use std::io::{self, BufWriter, Cursor, Write};
use std::path::{Path, PathBuf};

use mxide_sys::files::{can_unlink, create, create_like, is_held_open, names_a_descriptor, names_a_device};
use mxide_tensor::{Result, bail};
use tempfile::TempPath;

use super::overwrite::{Failure, is_out_of_room, overwrite, sync};
use super::turn::{Turn, directory_of};

/// Writes a file's whole contents.
type Contents<'a> = &'a dyn Fn(&mut dyn Write) -> Result<()>;

pub fn save(path: &Path, contents: Contents) -> Result<()> {
    if names_a_device(path) {
        return write_buffered(&create(path)?, contents);
    }
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return write_buffered(&File::create(path)?, contents);
    }
    let Some(target) = link_target(path) else { return save_from_memory(path, contents) };
    let turn = Turn::take(&target);
    let create_draft = || turn.temporary(|path| create_like(path, old.as_ref()));
    let draft = match create_draft() {
        Ok(draft) => draft,
        Err(error) if is_out_of_room(&error) => return Err(error.into()),
        Err(_) => return save_from_memory(path, contents),
    };
    write_buffered(draft.as_file(), contents)?;
    sync(draft.as_file())?;
    // A mounted bucket lets a file be read only once it is closed.
    match publish(&turn, draft.into_temp_path(), &target)? {
        Err(error) if is_out_of_room(&error) && target.exists() => {
            let mut backup = create_draft()?;
            io::copy(&mut File::open(&target)?, backup.as_file_mut())?;
            sync(backup.as_file())?;
            write_behind_backup(&turn, backup.into_temp_path(), &target, contents)?;
        }
        outcome => outcome?,
    }
    turn.set_torn(false);
    // A new name is durable only once its directory is. Some file systems cannot sync one.
    let _ = File::open(directory_of(&target)).and_then(|directory| directory.sync_all());
    Ok(())
}

fn write_buffered(file: &File, contents: Contents) -> Result<()> {
    let mut buffered = BufWriter::new(file);
    contents(&mut buffered)?;
    Ok(buffered.flush()?)
}

/// For a file that can have no draft beside it.
fn save_from_memory(path: &Path, contents: Contents) -> Result<()> {
    let mut bytes = Vec::new();
    contents(&mut bytes)?;
    overwrite(path, &mut Cursor::new(bytes)).map_err(|failure| failure.cause.into())
}

/// Gives the draft's bytes to the target. The inner error is one that has left the target as it was.
fn publish(turn: &Turn, draft: TempPath, target: &Path) -> Result<io::Result<()>> {
    if !target.exists() && fs::rename(&draft, target).is_ok() {
        return Ok(Ok(()));
    }
    change_behind(turn, draft, Version::New, target, |inode, new| match overwrite(inode, new) {
        Err(Failure { cause, has_damaged: true }) => Err(cause),
        outcome => Ok(outcome.map_err(|failure| failure.cause)),
    })
}

/// Writes the target directly. A failure puts the old bytes back, from a copy.
fn write_behind_backup(turn: &Turn, backup: TempPath, target: &Path, contents: Contents) -> Result<()> {
    change_behind(turn, backup, Version::Old, target, |inode, old| {
        // What is written in order from empty is cut short by a kill, and so never loads either.
        let write = |file: File| write_buffered(&file, contents).and_then(|()| Ok(sync(&file)?));
        let outcome = File::create(inode).map_err(Into::into).and_then(write);
        if outcome.is_err() {
            overwrite(inode, old).map_err(|failure| failure.cause)?;
        }
        Ok(outcome)
    })?
}

/// Which of the target's contents a temporary file holds.
enum Version {
    Old,
    New,
}

/// Has `change` write the target's inode, while `whole` keeps one version safe, if possible under the target's name.
/// `change` gets a path of the inode and `whole`, opened. Its outer error says that the inode is damaged.
fn change_behind<E>(
    turn: &Turn,
    whole: TempPath,
    version: Version,
    target: &Path,
    change: impl FnOnce(&Path, &mut File) -> io::Result<Result<(), E>>,
) -> Result<Result<(), E>> {
    let is_new = matches!(version, Version::New);
    let age = if is_new { "new" } else { "old" };
    let mut source = File::open(&whole)?;
    let Some(inode) = stand_in(turn, &whole, target) else {
        let was_torn = turn.is_torn();
        turn.set_torn(true);
        return match change(target, &mut source) {
            Ok(outcome) => {
                turn.set_torn(was_torn && outcome.is_err());
                Ok(outcome)
            }
            Err(cause) => {
                let kept = whole.keep().map_err(io::Error::from)?;
                bail!("{cause}; the file is damaged, and its {age} contents are whole in {}", kept.display())
            }
        };
    };
    let outcome = match change(&inode, &mut source) {
        Ok(outcome) => outcome,
        Err(cause) => {
            bail!("{cause}; the name has the {age} contents, but the file's hard links and open handles are damaged")
        }
    };
    drop(source);
    let has_same_bytes = outcome.is_ok() == is_new;
    match fs::rename(&inode, target) {
        // A reader has opened the stand-in, which may then stay.
        Err(error) if has_same_bytes && is_held_open(&error) => {}
        renamed => renamed?,
    }
    Ok(outcome)
}

/// Puts a file under the target's name, if that is possible, and returns another name for the file that was there.
fn stand_in(turn: &Turn, file: &Path, target: &Path) -> Option<TempPath> {
    // Renaming would get round a file's lack of write permission.
    File::options().write(true).open(target).ok()?;
    if !can_unlink(target, file).ok()? {
        return None;
    }
    let old = turn.temporary(|name| fs::hard_link(target, name)).ok()?;
    fs::rename(file, target).ok()?;
    Some(old.into_temp_path())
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
