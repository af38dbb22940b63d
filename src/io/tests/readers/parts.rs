//! However data is divided among workers, each line, record or row goes to just one.

use mxide_io::recordio::encode;
use mxide_io::split::Split;

use crate::records::awkward_records;
use crate::{Folder, assert_fails, epoch, numbers, open};

fn each_part(path: &str, kind: &str, parts: u32) -> Vec<Vec<Vec<u8>>> {
    let read_part = |part| {
        let mut split = Split::open(path, kind, part, parts).unwrap();
        std::iter::from_fn(|| split.next_record().unwrap().map(|record| record.to_vec())).collect()
    };
    (0..parts).map(read_part).collect()
}

#[test]
fn the_parts_of_record_files_hold_each_record_once() {
    let folder = Folder::new();
    let records = awkward_records();
    let bytes_of = |records: &[Vec<u8>]| records.iter().flat_map(|record| encode(record).unwrap()).collect::<Vec<_>>();
    let path = [folder.file("a.rec", bytes_of(&records[..9])), folder.file("b.rec", bytes_of(&records[9..]))].join(";");
    for parts in (1..20).chain([97, 300]) {
        assert_eq!(each_part(&path, "recordio", parts).concat(), records, "in {parts} parts");
    }
    assert!(each_part(&path, "recordio", 3).iter().all(|part| part.len() > records.len() / 5));
}

#[test]
fn the_parts_of_text_files_hold_each_line_once() {
    let folder = Folder::new();
    let path = [folder.file("a.txt", "one\ntwo\r\n\nthree\rfour"), folder.file("b.txt", "5\nsix\n")].join(";");
    for parts in 1..30 {
        let lines = each_part(&path, "text", parts).concat();
        let words: Vec<_> =
            lines.iter().map(|line| str::from_utf8(line).unwrap().trim_end_matches(['\0', '\r', '\n'])).collect();
        assert_eq!(words, ["one", "two", "three", "four", "5", "six"], "in {parts} parts");
    }
}

#[test]
fn a_line_that_starts_on_a_border_is_the_earlier_parts() {
    let folder = Folder::new();
    let parts = each_part(&folder.file("even.txt", "a\nb\nc\nd\n"), "text", 2);
    assert_eq!(parts, [vec![b"a\0", b"b\0", b"c\0"], vec![b"d\0"]]);
}

#[test]
fn a_part_beyond_the_last_is_an_error() {
    let folder = Folder::new();
    assert_fails(Split::open(&folder.file("a.txt", "a\n"), "text", 2, 2), "there is no part 2 of 2");
}

#[test]
fn the_parts_of_a_libsvm_file_keep_each_row_with_its_label() {
    let folder = Folder::new();
    let data = folder.file("data", (1..=30).map(|row| format!("0 0:{row}\n")).collect::<String>());
    // Their lines have other lengths, so dividing this file by its own bytes would not do.
    let labels = folder.file("labels", (1..=30).map(|row| format!("0 0:-{row}.{:0<row$}\n", 0)).collect::<String>());
    for parts in 1..8 {
        let mut rows = Vec::new();
        for part in 0..parts {
            let attrs: &[(_, &dyn ToString)] = &[
                ("data_libsvm", &data),
                ("label_libsvm", &labels),
                ("data_shape", &"(1,)"),
                ("batch_size", &1),
                ("num_parts", &parts),
                ("part_index", &part),
            ];
            let batches = epoch(&mut open("LibSVMIter", attrs).unwrap()).unwrap();
            rows.extend(batches.iter().map(|batch| (numbers(&batch.data)[0], numbers(&batch.label)[0])));
        }
        assert_eq!(rows, (1..=30).map(f64::from).map(|row| (row, -row)).collect::<Vec<_>>(), "in {parts} parts");
    }
}
