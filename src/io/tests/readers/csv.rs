use mxide_tensor::Result;

use crate::{Folder, assert_fails, epoch, numbers, open};

/// All the numbers of a file with two columns. `query` follows its path.
fn read_as(dtype: &str, text: impl AsRef<[u8]>, query: &str) -> Result<Vec<f64>> {
    let folder = Folder::new();
    let path = folder.file("table.csv", text) + query;
    let mut rows =
        open("CSVIter", &[("data_csv", &path), ("data_shape", &"(2,)"), ("batch_size", &1), ("dtype", &dtype)])?;
    Ok(epoch(&mut rows)?.iter().flat_map(|batch| numbers(&batch.data)).collect())
}

fn read(text: impl AsRef<[u8]>) -> Result<Vec<f64>> {
    read_as("float64", text, "")
}

#[test]
fn every_layout_gives_the_same_numbers() {
    let layouts = [
        "1.5,-2\n3000,4\n",
        "1.5,-2\r\n3e3,4",
        "1.5,-2\r3000,0x4\r",
        "1.5\t-2\n3000\t\t4\n",
        "  1.5   -2\n 3000    4\n",
        "1.5|-2\n3000|4\n",
        "1,5;\u{2212}2\n3.000;4\n",
        "\"1.5\", \"-2\"\n\"3,000\",4\n",
        "\u{FEFF}1.5,-2\n\n,\n3000,4\n\x1A",
        "# a comment\n1.5,-2 # another\n3000,4\n",
        "Report 7\nwidth,height\n1.5,-2\nwidth,height\n3000,4\n",
        "ann,1.5,-2\nbob,3000,4\n",
    ];
    for text in layouts {
        assert_eq!(read(text), Ok(vec![1.5, -2.0, 3000.0, 4.0]), "{text:?}");
    }
}

#[test]
fn other_encodings_are_read() {
    let utf16: Vec<_> = "\u{FEFF}1,2\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf16), Ok(vec![1.0, 2.0]));
    assert_eq!(read(b"gr\xF6\xDFe,zahl\n1,2\n"), Ok(vec![1.0, 2.0]));
}

#[test]
fn the_path_can_name_the_delimiter_and_a_column_to_leave_out() {
    assert_eq!(read_as("float64", "1:2:3\n", "?delimiter=:&label_column=1"), Ok(vec![1.0, 3.0]));
}

#[test]
fn a_faulty_row_is_an_error_that_names_its_place() {
    assert_fails(read("1,2\n\n3,x\n"), "line 3: column 2: \"x\" is not a number");
    assert_fails(read("1,2\n3,\n"), "line 2: column 2: the value is missing");
    assert_fails(read("1,2\n3,4,5\n"), "line 2: the row has 3 values");
    assert_fails(read("1,x\n3,4\n"), "line 1");
    assert_fails(read("1,234;2\n"), "write a point as the decimal mark");
    assert_fails(read("width,height\n"), "there are no samples");
}

#[test]
fn integers_lose_their_fraction_but_never_wrap_around() {
    assert_eq!(read_as("int32", "2.9,-2147483648\n", ""), Ok(vec![2.0, -2147483648.0]));
    assert_fails(read_as("int32", "1,2147483648\n", ""), "not a number that int32 can hold");
}

#[test]
fn a_marker_of_a_missing_value_is_no_comment_and_no_header() {
    let markers = ["#DIV/0!", " #N/A", "#VALUE!", "#NAME?", "#NV", "#¡REF!", "#####", "\\N", "<NA>", "NaT", "True"];
    for marker in markers {
        for row in [format!("{marker},2"), format!("{marker},{marker}")] {
            assert_fails(read(format!("{row}\n3,4\n")), "line 1: column 1");
            assert_fails(read(format!("1,2\n{row}\n3,4\n")), "line 2: column 1");
        }
    }
    assert_fails(read("yes,no\n3,4\n"), "line 1: column 1");
    assert_eq!(read("#####\n#TODO\nage,missing\n1,2\n"), Ok(vec![1.0, 2.0]));
}

/// The labels of the batches that come, and how the epoch ends.
fn labels_of(data: &str, labels: &str) -> (Vec<f64>, Result<()>) {
    let folder = Folder::new();
    let (data, labels) = (folder.file("data.csv", data), folder.file("labels.csv", labels));
    let attrs: [(_, &dyn ToString); 4] =
        [("data_csv", &data), ("data_shape", &"(2,)"), ("label_csv", &labels), ("batch_size", &1)];
    let mut seen = Vec::new();
    let mut read_all = || {
        let mut rows = open("CSVIter", &attrs)?;
        while rows.advance()? {
            seen.extend(numbers(&rows.current()?.label));
        }
        Ok(())
    };
    let outcome = read_all();
    (seen, outcome)
}

#[test]
fn skipped_lines_are_harmless_where_the_rows_line_up() {
    let pairs = [
        ("1,1\n,\n2,2\n", "1\n2\n"),
        ("a,b\n1,1\n2,2\n,\n", "1\n2\n\n"),
        ("a,b\n1,1\n,\n2,2\n", "y\n1\n\"\"\n2\n"),
        ("# note\n1,1\n2,2\n", "1\n\n2\n"),
        // MXNet ignores surplus labels.
        ("1,1\n2,2\n", "1\n2\n3\n"),
        ("a,b\n1,1\n2,2\n", "y\n1\n2\n3\n"),
        ("1,1\n\n2,2\n\n", "1\n2\n3\n4\n"),
    ];
    for (data, labels) in pairs {
        assert_eq!(labels_of(data, labels), (vec![1.0, 2.0], Ok(())), "{data:?} {labels:?}");
    }
}

#[test]
fn a_skipped_line_that_would_shift_the_labels_is_an_error_before_it_does() {
    let cases = [
        ("1,1\n,\n3,3\n", "1\n2\n3\n", "data.csv, line 2"),
        ("1,1\n,\n3,3\n", "1\n2\n3\n4\n5\n", "data.csv, line 2"),
        ("1,1\n\n3,3\n", "1\n2\n3\n", "data.csv, line 2"),
        ("1,1\n#2,2\n3,3\n", "1\n2\n3\n", "data.csv, line 2"),
        ("1,1\n2,2\n3,3\n", "1\n\"\"\n3\n", "labels.csv, line 2"),
        ("1,1\n2,2\n,\n", "1\n\n3\n", "labels.csv, line 2"),
        ("1,1\n,\n3,3\n4,4\n", "1\n2\n3\n\"\"\n", "labels.csv, line 4"),
    ];
    for (data, labels, place) in cases {
        let (seen, outcome) = labels_of(data, labels);
        assert_eq!(seen, [1.0], "{data:?} {labels:?}");
        assert_fails(outcome, place);
    }
}

#[test]
fn a_header_that_has_a_label_is_an_error() {
    assert_fails(labels_of("low,high\n2,2\n", "1\n2\n").1, "data.csv, line 1, as a header");
    assert_fails(labels_of("1,1\n2,2\n", "cat\n2\n").1, "labels.csv, line 1, as a header");
}
