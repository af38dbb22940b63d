//! Says what a file is from its first bytes, so that every reader can name a wrong one.

use std::fmt;

use mxide_tensor::Error;
use serde_json::Value as Json;

/// How many of a file's first bytes tell its kind.
pub const START_LEN: usize = 1024;
/// What a file starts with while it is being overwritten.
pub const UNFINISHED_SAVE: &[u8] = b"unsaved\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Empty,
    Zeros,
    UnfinishedSave,
    LfsPointer,
    WebPage,
    Json,
    Params,
    Numpy,
    Safetensors,
    Pickle,
    Hdf5,
    RecordIo,
    Idx,
    /// These three have the format's usual extension.
    Archive(&'static str),
    Image(&'static str),
    Other(&'static str),
    Text,
}

impl FileKind {
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let start = &bytes[..bytes.len().min(START_LEN)];
        Self::by_signature(start).or_else(|| Self::of_text(start)).or_else(|| {
            let known = infer::get(start)?;
            Some(match known.matcher_type() {
                infer::MatcherType::Image => Self::Image(known.extension()),
                _ if matches!(known.extension(), "zip" | "gz" | "tar" | "bz2" | "xz" | "zst" | "7z" | "rar") => {
                    Self::Archive(known.extension())
                }
                _ => Self::Other(known.extension()),
            })
        })
    }

    fn by_signature(start: &[u8]) -> Option<Self> {
        Some(match start {
            [] => Self::Empty,
            [0x12, 1, 0, 0, 0, 0, 0, 0, ..] => Self::Params,
            [0x0A, 0x23, 0xD7, 0xCE, ..] => Self::RecordIo,
            [0, 0, 8..=14, 1..=4, ..] => Self::Idx,
            [0x80, 2..=5, ..] => Self::Pickle,
            [_, _, _, _, 0, 0, 0, 0, b'{', b'"', ..] => Self::Safetensors,
            _ if start.starts_with(b"\x93NUMPY") => Self::Numpy,
            _ if start.starts_with(b"\x89HDF") => Self::Hdf5,
            _ if start.starts_with(UNFINISHED_SAVE) => Self::UnfinishedSave,
            _ if start.iter().all(|&byte| byte == 0) => Self::Zeros,
            _ => return None,
        })
    }

    fn of_text(start: &[u8]) -> Option<Self> {
        const END_OF_DOS_FILE: char = '\x1A';
        let text = encoding_rs::UTF_8.decode(start).0;
        if text.contains(|letter: char| letter < ' ' && !letter.is_whitespace() && letter != END_OF_DOS_FILE) {
            return None;
        }
        let text = text.trim_start().to_ascii_lowercase();
        let starts_json = || serde_json::from_str::<Json>(&text).map_or_else(|error| error.is_eof(), |_| true);
        Some(match () {
            () if text.starts_with("version https://git-lfs") => Self::LfsPointer,
            () if ["<!doctype", "<html", "<head", "<body", "<?xml"].iter().any(|tag| text.starts_with(tag)) => {
                Self::WebPage
            }
            () if text.starts_with(['{', '[']) && starts_json() => Self::Json,
            () => Self::Text,
        })
    }

    /// Puts what the file is before a reader's error about it, unless it is of a kind that the reader `expects`.
    pub fn explain(error: Error, bytes: &[u8], expects: impl Fn(Self) -> bool) -> Error {
        match Self::of(bytes).filter(|&kind| !expects(kind)) {
            Some(kind) => error.within(format_args!("it is {kind}")),
            None => error,
        }
    }
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => "empty",
            Self::Zeros => "zeros at its start, as after a download or a copy that did not finish",
            Self::UnfinishedSave => {
                "from a save that was cut short, which may have left a whole .mxide-*.tmp beside it"
            }
            Self::LfsPointer => "a Git LFS pointer (`git lfs pull` fetches the file itself)",
            Self::WebPage => "a web page (HTML or XML), as a failed download leaves",
            Self::Json => "JSON, such as a symbol file",
            Self::Params => "a .params file",
            Self::Numpy => "a NumPy .npy file",
            Self::Safetensors => "a safetensors file",
            Self::Pickle => "a Python pickle",
            Self::Hdf5 => "an HDF5 file",
            Self::RecordIo => "a RecordIO file",
            Self::Idx => "an IDX file, such as MNIST's",
            Self::Archive("gz") => "a gzip archive (unpack it with gunzip)",
            Self::Archive(extension) => return write!(f, "a {extension} archive (unpack it first)"),
            Self::Image(extension) => return write!(f, "a .{extension} image"),
            Self::Other(extension) => return write!(f, "a .{extension} file"),
            Self::Text => "text",
        })
    }
}
