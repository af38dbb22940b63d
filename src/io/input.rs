//! Finds and opens the files that an iterator reads.

use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use mxide_graph::Attrs;
use mxide_runtime::files::{self, ReadSeek};
use mxide_tensor::{Error, Result, ensure, error, names};
use regex_lite::Regex;

/// What a parameter that names a file is by default.
pub const NO_FILE: &str = "NULL";
pub(crate) const BUFFER_LEN: usize = 1 << 16;

pub fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::from(error).within(format_args!("cannot read {}", path.display()))
}

pub type Input = BufReader<Box<dyn ReadSeek>>;

pub fn open(path: &Path) -> Result<Input> {
    Ok(BufReader::with_capacity(BUFFER_LEN, files::open(path)?.0))
}

/// What a path in dmlc's form names: `one;another?key=value&key=value#cache`.
pub struct DataPath {
    /// At least one, each with its length.
    pub files: Vec<(PathBuf, u64)>,
    pub options: Attrs,
}

impl DataPath {
    /// The cache, a local copy that spares later passes a download, is not made.
    pub fn parse(text: &str) -> Result<Self> {
        let is_own_name = text.contains(['?', '#']) && names::to_path(text).exists();
        let uncached = text.split('#').next().unwrap_or_default();
        let (list, query) = if is_own_name { (text, "") } else { uncached.split_once('?').unwrap_or((uncached, "")) };
        let mut options = Attrs::new();
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (key, value) = option.split_once('=').ok_or_else(|| error!("{text}: {option:?} is not key=value"))?;
            options.entry(key.into()).or_insert(value.into());
        }
        Ok(Self { files: files_of(list)?, options })
    }
}

/// As in MXNet, a name that matches nothing is passed over if another matches.
fn files_of(list: &str) -> Result<Vec<(PathBuf, u64)>> {
    let mut files = Vec::new();
    let mut failures = Vec::new();
    for name in list.split(';').filter(|name| !name.is_empty()) {
        match files::list(&names::to_path(name)) {
            Ok(found) => files.extend(found),
            Err(failure) => match matches_of(name)? {
                found if found.is_empty() => failures.push(with_hint(failure, name)),
                found => files.extend(found),
            },
        }
    }
    if files.is_empty() {
        return Err(failures.into_iter().next().unwrap_or_else(|| error!("the path {list:?} names no file")));
    }
    failures.iter().for_each(|failure| crate::report(format_args!("mxide: a path is left out: {failure}")));
    let is_empty = |(path, len): &(PathBuf, u64)| *len == 0 && files::start_of(path).is_some_and(|it| it.is_empty());
    ensure!(!files.iter().all(is_empty), "there is nothing to read in {list}: it is empty");
    Ok(files)
}

/// The files whose names match the regular expression that follows the last slash. Their folder must exist.
fn matches_of(pattern: &str) -> Result<Vec<(PathBuf, u64)>> {
    let (folder, name) = pattern.split_at(pattern.rfind('/').map_or(0, |slash| slash + 1));
    let Ok(regex) = Regex::new(&format!("^(?:{name})$")) else { return Ok(Vec::new()) };
    let folder = names::to_path(if folder.is_empty() { "." } else { folder });
    let mut files = files::list(&folder).map_err(|error| error.within(pattern))?;
    files.retain(|(path, _)| path.file_name().is_some_and(|name| regex.is_match(&name.to_string_lossy())));
    Ok(files)
}

fn with_hint(failure: Error, name: &str) -> Error {
    if name.contains('*') { error!("{failure}; a pattern is a regular expression, such as part-.*") } else { failure }
}
