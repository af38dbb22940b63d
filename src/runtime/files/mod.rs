//! Opens and saves users' files, which are local or, with the feature `s3`, in a bucket.

mod overwrite;
#[cfg(feature = "s3")]
mod s3;
mod save;
mod turn;

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use mxide_graph::file_kind::START_LEN;
use mxide_sys::files::{Identity, create, standard_stream};
use mxide_tensor::{Error, Result, bail};

/// The file that a path or a `file://` URI names.
pub fn local_path(path: &Path) -> Result<&Path> {
    match path.to_str().and_then(|text| text.split_once("://")) {
        Some(("file", rest)) => Ok(Path::new(rest)),
        Some(("s3", _)) if !cfg!(feature = "s3") => {
            bail!("{}: s3:// paths need a build with FEATURES=s3", path.display())
        }
        Some((scheme, _)) if !scheme.contains('/') => bail!("{}: {scheme}:// paths are not supported", path.display()),
        _ => Ok(path),
    }
}

/// As [`local_path`], but with dmlc's names for the standard streams.
fn stream_path(path: &Path) -> Result<&Path> {
    match path.to_str() {
        Some(name @ ("stdin" | "stdout")) => Ok(standard_stream(name)?),
        _ => local_path(path),
    }
}

pub trait ReadSeek: Read + Seek + Send + Sync {}

impl<T: Read + Seek + Send + Sync> ReadSeek for T {}

/// The file, and its length unless it is a pipe or the like.
pub fn open(path: &Path) -> Result<(Box<dyn ReadSeek>, Option<u64>)> {
    let open = || -> Result<(Box<dyn ReadSeek>, _)> {
        #[cfg(feature = "s3")]
        if let Some(object) = s3::Object::at(path)? {
            return object.open();
        }
        let file = File::open(stream_path(path)?)?;
        let len = file.metadata().map(|metadata| metadata.is_file().then_some(metadata.len()))?;
        Ok((Box::new(file), len))
    };
    open().map_err(|error| error.within(format_args!("cannot read {}", path.display())))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    while_unchanged(path, || {
        let mut bytes = Vec::new();
        let outcome = open(path)?.0.read_to_end(&mut bytes);
        outcome.map_err(|error| Error::from(error).within(format_args!("cannot read {}", path.display())))?;
        Ok(bytes)
    })
}

/// Reads again if the file was saved meanwhile, which could have mixed old bytes with new ones.
pub fn while_unchanged<T>(path: &Path, read: impl Fn() -> Result<T>) -> Result<T> {
    const ATTEMPTS: usize = 16;
    let version = || {
        let path = local_path(path).ok()?;
        let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some((Identity::at(path).ok(), metadata.len(), metadata.modified().ok()))
    };
    for _ in 0..ATTEMPTS {
        let before = version();
        let outcome = read();
        if version() == before {
            return outcome;
        }
    }
    bail!("cannot read {}: it keeps changing", path.display())
}

/// The first bytes of a file, which tell its [`FileKind`](mxide_graph::file_kind::FileKind). A pipe has none to spare.
pub fn start_of(path: &Path) -> Option<Vec<u8>> {
    if stream_path(path).is_ok_and(|local| !local.is_file()) {
        return None;
    }
    let mut start = Vec::new();
    open(path).ok()?.0.take(START_LEN as u64).read_to_end(&mut start).ok()?;
    Some(start)
}

/// The file, or the files in the directory, each with its length.
pub fn list(path: &Path) -> Result<Vec<(PathBuf, u64)>> {
    let list = || {
        #[cfg(feature = "s3")]
        if let Some(object) = s3::Object::at(path)? {
            return object.list();
        }
        let mut paths = vec![stream_path(path)?.to_owned()];
        if paths[0].is_dir() {
            paths = fs::read_dir(&paths[0])?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
            paths.retain(|path| path.is_file());
            paths.sort();
        }
        paths.into_iter().map(|path| Ok((path.clone(), fs::metadata(path)?.len()))).collect::<Result<Vec<_>>>()
    };
    list().map_err(|error| error.within(format_args!("cannot read {}", path.display())))
}

/// Writes a file so that a failure or a kill leaves its old or its new contents whole, and open handles see the new.
///
/// On a disk that is nearly full, `write` is called a second time.
pub fn save(path: &Path, write: impl Fn(&mut dyn Write) -> Result<()>) -> Result<()> {
    let save = || {
        #[cfg(feature = "s3")]
        if let Some(object) = s3::Object::at(path)? {
            let mut upload = object.create();
            return write(&mut upload).and_then(|()| upload.finish());
        }
        save::save(stream_path(path)?, &write)
    };
    save().map_err(|error| error.within(format_args!("cannot write {}", path.display())))
}

/// A file that grows by whole pieces.
pub trait Log: Send + Sync {
    /// A failure leaves it at its old length, `len`.
    fn append(&mut self, len: u64, piece: &[u8]) -> io::Result<()>;

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Log for File {
    fn append(&mut self, len: u64, piece: &[u8]) -> io::Result<()> {
        self.write_all(piece).inspect_err(|_| _ = self.set_len(len).and_then(|()| self.seek(SeekFrom::Start(len))))
    }
}

pub fn create_log(path: &Path) -> Result<Box<dyn Log>> {
    #[cfg(feature = "s3")]
    if let Some(object) = s3::Object::at(path)? {
        return Ok(Box::new(object.create()));
    }
    Ok(Box::new(create(stream_path(path)?)?))
}
