//! What the targets that read files share.

use std::path::PathBuf;

/// Writes one of the fuzzer's inputs where a reader can open it.
pub fn file(name: &str, bytes: &[u8]) -> PathBuf {
    let path = std::env::temp_dir().join(format!("{name}-{}", std::process::id()));
    std::fs::write(&path, bytes).unwrap();
    path
}

/// Reads two epochs of an iterator, or as far as its first error.
pub fn iterate(kind: &str, settings: &[(&str, &str)]) {
    let kind = mxide_io::KINDS.iter().find(|known| known.name == kind).unwrap();
    let attrs = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let Ok(mut iterator) = kind.create(attrs) else { return };
    for _ in 0..2 {
        while iterator.advance() == Ok(true) {
            iterator.current().unwrap().data.read(|_| Ok(())).unwrap();
        }
        iterator.reset().unwrap();
    }
}
