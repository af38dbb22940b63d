use std::path::Path;

use mxide_io::recordio::{Reader, Writer, encode};
use mxide_tensor::Result;

use crate::{Folder, assert_fails};

pub const MAGIC: [u8; 4] = [0x0A, 0x23, 0xD7, 0xCE];

/// Every arrangement of three words that are or are not the magic one, with every length of tail.
pub fn awkward_records() -> Vec<Vec<u8>> {
    let mut records = vec![Vec::new(), [&[9][..], &MAGIC].concat()];
    for pattern in 0..8 {
        let words = [0, 1, 2].map(|word| if pattern >> word & 1 == 1 { MAGIC } else { [pattern; 4] });
        records.extend((0..4).map(|tail| [words.as_flattened(), &[7; 3][..tail]].concat()));
    }
    records
}

fn read_all(path: impl AsRef<Path>) -> Result<Vec<Vec<u8>>> {
    let mut reader = Reader::open(path.as_ref())?;
    let mut records = Vec::new();
    loop {
        let mut record = Vec::new();
        let has_record = reader.read(&mut record)?;
        if !has_record {
            return Ok(records);
        }
        records.push(record);
    }
}

#[test]
fn a_record_has_a_header_and_is_padded_to_a_word() {
    assert_eq!(encode(b"hello").unwrap(), [&MAGIC[..], &[5, 0, 0, 0], b"hello\0\0\0"].concat());
}

#[test]
fn a_record_is_split_at_each_aligned_magic_word() {
    let record = [&b"abcd"[..], &MAGIC, &MAGIC, b"e"].concat();
    let first = [&MAGIC[..], &[4, 0, 0, 0x20], b"abcd"].concat();
    let middle = [MAGIC, [0, 0, 0, 0x40]].concat();
    let last = [&MAGIC[..], &[1, 0, 0, 0x60], b"e\0\0\0"].concat();
    assert_eq!(encode(&record).unwrap(), [first, middle, last].concat());
}

#[test]
fn records_come_back_in_order_and_by_position() {
    let folder = Folder::new();
    let path = folder.path("all.rec");
    let records = awkward_records();
    let mut writer = Writer::create(&path).unwrap();
    let mut positions = Vec::new();
    for record in &records {
        positions.push(writer.position());
        writer.write(record).unwrap();
    }
    writer.close().unwrap();
    assert_eq!(read_all(&path).unwrap(), records);

    let mut reader = Reader::open(&path).unwrap();
    let mut found = Vec::new();
    for (&position, record) in positions.iter().zip(&records).rev() {
        reader.seek(position).unwrap();
        assert_eq!(reader.read(&mut found), Ok(true));
        assert_eq!(&found, record);
    }
}

#[test]
fn a_file_that_is_cut_inside_a_record_is_an_error_that_says_where() {
    let folder = Folder::new();
    let whole = encode(b"whole").unwrap();
    let split = encode(&[&MAGIC[..], b"tail"].concat()).unwrap();
    for len in 1..split.len() {
        let path = folder.file("cut.rec", [&whole, &split[..len]].concat());
        assert_fails(read_all(path), "record at byte 16: the file ends early");
    }
}

#[test]
fn a_part_without_its_beginning_is_an_error() {
    let folder = Folder::new();
    let split = encode(&[&MAGIC[..], b"tail"].concat()).unwrap();
    let path = folder.file("headless.rec", [&encode(b"whole").unwrap(), &split[8..]].concat());
    assert_fails(read_all(path), "is no record header");
}
