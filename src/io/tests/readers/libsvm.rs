use mxide_io::Batch;
use mxide_tensor::{Format, Result};

use crate::{Folder, assert_fails, epoch, numbers, open};

/// The first two rows of a file with three columns. `query` follows its path.
fn read(text: &str, query: &str) -> Result<Batch> {
    let folder = Folder::new();
    let path = folder.file("rows.svm", text) + query;
    let mut rows = open("LibSVMIter", &[("data_libsvm", &path), ("data_shape", &"(3,)"), ("batch_size", &2)])?;
    Ok(epoch(&mut rows)?.remove(0))
}

#[test]
fn every_spelling_gives_the_same_rows() {
    let spellings = [
        ("7 0:1.5 2:3\n-1\n", ""),
        ("7 2:3 0:1.5\r\n-1", ""),
        ("title\n# comment\n7:0.5 qid:4 0 : 1.5, 2:3 # 1:9\n-1\n", ""),
        ("7 1:1.5 3:3\n-1\n", "?indexing_mode=1"),
        ("7 1:1.5 3:3\n-1\n", "?indexing_mode=-1"),
        ("7 0:1.5 2:3\n-1\n", "?indexing_mode=-1"),
    ];
    for (text, query) in spellings {
        let batch = read(text, query).unwrap();
        assert_eq!(batch.data.format(), Format::Csr);
        assert_eq!(numbers(&batch.data), [1.5, 0.0, 3.0, 0.0, 0.0, 0.0], "{text:?}{query}");
        assert_eq!(numbers(&batch.label), [7.0, -1.0]);
    }
}

#[test]
fn a_repeated_column_keeps_all_its_values_in_their_order() {
    let batch = read("0 2:1 1:9 2:2 1:8\n0\n", "").unwrap();
    let stored = batch.data.read_sparse(|rows| Ok((rows.indices().to_vec(), rows.values().data::<f32>().to_vec())));
    assert_eq!(stored, Ok((vec![1, 1, 2, 2], vec![9.0, 8.0, 1.0, 2.0])));
}

#[test]
fn a_faulty_row_is_an_error_that_names_its_line() {
    assert_fails(
        read("0 0:1\n0 3:1\n", ""),
        "line 2: the index 3 is out of range: the columns are 0 to 2; if they count",
    );
    assert_fails(read("0 0:1\n", "?indexing_mode=1"), "line 1: the index 0 is out of range");
    assert_fails(read("0 0:1\n#N/A 1:1\n", ""), "line 2: \"#N/A\" is not a number");
    assert_fails(read("NA\n0 0:1\n", ""), "line 1: \"NA\" is not a number");
    assert_fails(read("0 1\n", ""), "1 is not column:value");
    assert_fails(read("0 1:x\n", ""), "\"x\" is not a number");
}
