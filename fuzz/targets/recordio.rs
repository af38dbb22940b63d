//! A RecordIO file. Whatever is read from it must survive being written again.
#![no_main]

use std::path::Path;

use mxide_fuzz::file;
use mxide_io::recordio::{Reader, Writer};

fn records(path: &Path) -> Vec<Vec<u8>> {
    let (mut reader, mut record) = (Reader::open(path).unwrap(), Vec::new());
    std::iter::from_fn(|| (reader.read(&mut record) == Ok(true)).then(|| record.clone())).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let path = file("records", input);
    let mut found = records(&path);
    found.push(input.into());
    let mut writer = Writer::create(&path).unwrap();
    found.iter().for_each(|record| writer.write(record).unwrap());
    assert_eq!(records(&path), found);
});
