//! Keeps two saves to one name from mixing their bytes, and removes what killed saves have left.
//!
//! A save locks a file of its own, as the program may lock the target. It lists its temporary files there before it
//! makes them. So a lock file that nobody holds is a killed save's, and says what to remove.

use std::fs::{self, File};
use std::hash::BuildHasher;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};

use mxide_sys::files::Identity;
use rustc_hash::FxBuildHasher;
use tempfile::{Builder, NamedTempFile};

const PREFIX: &str = ".mxide-";
const TEMPORARY_SUFFIX: &str = ".tmp";
const LOCK_SUFFIX: &str = ".lock";
/// The lines that say whether the target may be torn, in which case its only whole copy is a temporary file.
const TORN: &str = "torn";
const WHOLE: &str = "whole";
/// How far a directory is searched for other names' lock files, so that a save into a huge one stays quick.
const MOST_ENTRIES: usize = 1024;
const MOST_JOURNAL_BYTES: u64 = 1 << 20;

pub fn directory_of(path: &Path) -> PathBuf {
    path.with_file_name(".")
}

/// One save's right to a name.
pub struct Turn {
    directory: PathBuf,
    /// `None` where files cannot be locked.
    lock: Option<Lock>,
}

impl Turn {
    /// Waits for other saves to the target, and frees the room that killed saves take up beside it.
    pub fn take(target: &Path) -> Self {
        let directory = directory_of(target);
        let name = format!("{PREFIX}{:x}{LOCK_SUFFIX}", FxBuildHasher.hash_one(target.file_name()));
        let lock = Lock::wait_for(&directory.join(&name));
        if let Some(lock) = &lock {
            lock.remove_listed();
            let entries = fs::read_dir(&directory).into_iter().flatten().flatten().take(MOST_ENTRIES);
            let is_other_lock =
                |other: &str| other.starts_with(PREFIX) && other.ends_with(LOCK_SUFFIX) && other != name;
            for entry in entries.filter(|entry| entry.file_name().to_str().is_some_and(is_other_lock)) {
                drop(Lock::if_abandoned(&entry.path()));
            }
        }
        Self { directory, lock }
    }

    /// Has `make` make a temporary file beside the target.
    pub fn temporary<F>(&self, mut make: impl FnMut(&Path) -> io::Result<F>) -> io::Result<NamedTempFile<F>> {
        Builder::new().prefix(PREFIX).suffix(TEMPORARY_SUFFIX).make_in(&self.directory, |path| {
            if !path.exists() {
                self.note(&path.file_name().unwrap_or_default().to_string_lossy());
            }
            make(path)
        })
    }

    pub fn is_torn(&self) -> bool {
        self.lock.as_ref().is_some_and(|lock| says_torn(&lock.journal()))
    }

    /// While the target may be torn, no other save removes its temporary files.
    pub fn set_torn(&self, is_torn: bool) {
        if is_torn != self.is_torn() {
            self.note(if is_torn { TORN } else { WHOLE });
        }
    }

    fn note(&self, line: &str) {
        if let Some(mut file) = self.lock.as_ref().map(|lock| &lock.file) {
            // A disk that has no room for this has none for a draft either.
            let _ = file.write_all(format!("{line}\n").as_bytes());
        }
    }
}

fn says_torn(journal: &str) -> bool {
    journal.lines().rfind(|&line| line == TORN || line == WHOLE) == Some(TORN)
}

/// Letting go of it removes its file, and those that it lists.
struct Lock {
    path: PathBuf,
    file: File,
}

impl Lock {
    fn wait_for(path: &Path) -> Option<Self> {
        loop {
            let file = Self::open(path, true)?;
            match file.lock() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(_) => return fs::remove_file(path).ok().and(None),
                Ok(()) => {}
            }
            // Whoever held the lock before has removed its file, and the next save would lock another.
            let locked = Identity::of(&file).ok()?;
            if Identity::at(path).is_ok_and(|named| named == locked) {
                return Some(Self { path: path.into(), file });
            }
        }
    }

    fn if_abandoned(path: &Path) -> Option<Self> {
        let file = Self::open(path, false)?;
        file.try_lock().ok()?;
        let has_its_name = Identity::of(&file).ok()? == Identity::at(path).ok()?;
        has_its_name.then(|| Self { path: path.into(), file })
    }

    fn open(path: &Path, may_create: bool) -> Option<File> {
        // In a shared directory, a link could lead to any file.
        if fs::symlink_metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
            return None;
        }
        File::options().read(true).append(true).create(may_create).open(path).ok()
    }

    fn journal(&self) -> String {
        let mut file = &self.file;
        let mut journal = String::new();
        let _ = file.rewind().and_then(|()| file.take(MOST_JOURNAL_BYTES).read_to_string(&mut journal));
        journal
    }

    /// Returns false, and removes nothing, if a listed file may be the target's only whole copy.
    fn remove_listed(&self) -> bool {
        let journal = self.journal();
        if says_torn(&journal) {
            return false;
        }
        let is_temporary = |name: &&str| {
            let middle = name.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(TEMPORARY_SUFFIX));
            middle.is_some_and(|middle| middle.chars().all(char::is_alphanumeric))
        };
        for name in journal.lines().filter(is_temporary) {
            let _ = fs::remove_file(self.path.with_file_name(name));
        }
        true
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if self.remove_listed() {
            let _ = fs::remove_file(&self.path);
        }
        // Closing is not enough if a forked child shares the descriptor.
        let _ = self.file.unlock();
    }
}
