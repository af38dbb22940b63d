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
