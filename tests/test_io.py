"""RecordIO, and the iterators over CSV and MNIST files."""

import ctypes
import os
import struct

import mxnet as mx
import numpy as np
import pytest
from pictures import assert_same_batches, epochs

MAGIC = struct.pack("<I", 0xCED7230A)
RECORDS = [b"", b"a", b"abcd" * 50000, MAGIC, MAGIC * 3 + b"x", b"abcd" + MAGIC + b"efgh" + MAGIC, b"a" + MAGIC]


def write(path):
    writer = mx.recordio.MXIndexedRecordIO(path + ".idx", path, "w")
    for key, record in enumerate(RECORDS):
        writer.write_idx(key, record)
    writer.close()


def test_records_are_the_originals_to_the_byte(original, tmp_path):
    write(str(tmp_path / "ours"))
    original(write, str(tmp_path / "theirs"))
    for suffix in ["", ".idx"]:
        assert (tmp_path / f"ours{suffix}").read_bytes() == (tmp_path / f"theirs{suffix}").read_bytes()
    reader = mx.recordio.MXIndexedRecordIO(str(tmp_path / "theirs.idx"), str(tmp_path / "theirs"), "r")
    assert list(iter(reader.read, None)) == RECORDS
    assert [reader.read_idx(key) for key in reversed(reader.keys)] == RECORDS[::-1]


def iterator_texts():
    library, found = mx.base._LIB, []
    count, creators = ctypes.c_uint(), ctypes.POINTER(ctypes.c_void_p)()
    library.MXListDataIters(ctypes.byref(count), ctypes.byref(creators))
    for creator in creators[: count.value]:
        name, columns = ctypes.c_char_p(), [ctypes.POINTER(ctypes.c_char_p)() for _ in range(3)]
        outputs = map(ctypes.byref, [name, ctypes.c_char_p(), count, *columns])
        library.MXDataIterGetIterInfo(ctypes.c_void_p(creator), *outputs)
        found.append((name.value, columns[0][: count.value], columns[1][: count.value]))
    return found


def test_names_and_type_texts_are_the_originals(original):
    assert iterator_texts() == original(iterator_texts)


def csv(folder, text, **more):
    (folder / "data.csv").write_bytes(text)
    return {"data_csv": str(folder / "data.csv"), "data_shape": (2,), "batch_size": 2, **more}


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_csv_epochs_roll_over(original, tmp_path, dtype):
    options = csv(tmp_path, b"".join(b"%d,%d\n" % (row, 200000001 - row) for row in range(7)), dtype=dtype)
    assert_same_batches(original, "CSVIter", {**options, "batch_size": 3}, most=16 * (dtype == "float32"), count=4)
    assert_same_batches(original, "CSVIter", {**options, "label_csv": options["data_csv"], "label_shape": (2,)}, 16)


def test_reading_ahead_does_not_move_the_next_epoch(tmp_path):
    iterator = mx.io.CSVIter(**csv(tmp_path, b"1,2\n3,4\n5,6\n"))
    for _ in range(50):
        iterator.reset()
        assert iterator.next().data[0].asnumpy().tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "text",
    [
        b"1,2\r\n3,4.5\r\n",
        b"1,2\r3,4.5",
        b"\xef\xbb\xbf1,2\n3,4.5\n",
        b"\n1,2\n \n\n3,4.5\n\n",
        b'"1","2"\n 3 , "4.5" \n',
        b'\xef\xbb\xbfage,"height, in m"\n1,2\n3,4.5\n',
        b"1,+2,\n3.,45e-1,\n",
        b"1\t2\n3\t\t4.5\n",
        b"a;b\n1;2\n;\n3;4,5\n",
        b"  1  2\n  3  4.5\n",
        b'1,2\n3,"4,5"\n',
        b"Survey of 2024,\nExported,2024-01-31\n,\nage,height\n1,2\n,\n3,4.5\n,\n",
        b'age,"height\nin m"\n1,2\n3,4.5\n',
        b"a,b\n1,2\n\xef\xbb\xbfa,b\n3,4.5\n",
        b"# made by savetxt\n1,2 # first\n3,4.5\n# end\n\x1a",
        b'name,a,b\nAnn,1,2\n"Bj\xf6rn, Jr.",3,4.5\n',
        "a\tb\r\n1\t2\r\n3\t4.5\r\n".encode("utf-16"),
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    assert [batch[0].tolist() for batch in epochs("CSVIter", csv(tmp_path, text))] == [[[1, 2], [3, 4.5]]]


@pytest.mark.parametrize(
    ("text", "dtype", "message"),
    [
        (b"1,234;2\n", "float32", "line 1: column 1.*decimal mark"),
        (b"1,5;2\n1.25;2\n", "float32", "line 2: column 1.*decimal mark"),
        (b"1,5,2,5\n", "float32", "line 1: the row has 4 values"),
        (b"1,2,NA\n3,NA,4\n", "float32", 'line 2: column 2: "NA"'),
        (b"1,2024-01-31\n", "float32", "line 1: column 2.*not a number"),
        (b"1,2\r\n\r\n3\r\n", "float32", "line 3: the row has 1 values"),
        (b"NA,NA\n1,2\n", "float32", 'line 1: column 1: "NA"'),
        (b"x,2\n1,2\n", "float32", "line 1: column 1"),
        (b"1,2\n,2\n", "float32", "line 2: column 1: the value is missing"),
        (b"1,3000000000\n", "int32", "int32"),
    ],
)
def test_ambiguous_csv_is_refused(tmp_path, text, dtype, message):
    with pytest.raises(mx.MXNetError, match="data.csv.*" + message):
        epochs("CSVIter", csv(tmp_path, text, dtype=dtype))


@pytest.mark.parametrize(
    ("text", "suffix", "dtype"),
    [
        (b"1,2,setosa\n3,4,virginica\n", "", "float32"),
        (b",1,,2,,\n,3,,4\n", "", "float32"),
        (b"1.5f,2\n3,4\n", "", "float32"),
        (b"1.9,-2.9\n0x1F,4\n", "", "int32"),
        (b"1:2\n3:4\n", "?delimiter=:", "float32"),
        (b"1  2\n3 4\n", "?format=csv&delimiter= #cache", "float32"),
        (b"9,1,8,2\n9,3,8,4\n", "?label_column=0&weight_column=2", "float32"),
    ],
)
def test_csv_that_the_original_reads(original, tmp_path, text, suffix, dtype):
    options = csv(tmp_path, text, dtype=dtype)
    assert_same_batches(original, "CSVIter", {**options, "data_csv": options["data_csv"] + suffix})


@pytest.mark.parametrize("text", ['"1,200","-52,000.5"', "1.200;-52.000,5", "1\u00a0200\t\u221252\u00a0000,5"])
def test_thousands_are_read_once_the_decimal_mark_is_known(tmp_path, text):
    assert epochs("CSVIter", csv(tmp_path, text.encode(), batch_size=1))[0][0].tolist() == [[1200, -52000.5]]


def test_two_columns_are_no_decimal_comma(tmp_path):
    with pytest.raises(mx.MXNetError, match="the row has 2 values"):
        epochs("CSVIter", csv(tmp_path, b"1,5\n2,5\n", data_shape=(1,)))


def test_a_path_may_be_a_list_a_folder_or_a_pattern(tmp_path):
    def read(*names):
        options = {"data_csv": ";".join(f"{tmp_path}/{name}" for name in names), "data_shape": 1, "batch_size": 1}
        return [batch[0].item() for batch in epochs("CSVIter", options)]

    for name, text in {"part-1": "1", "part-2": "x\n2\n", "part-3": "", "what?#4": "4"}.items():
        (tmp_path / name).write_text(text)
    assert read("") == [1, 2, 4] and read("part-.*") == [1, 2] and read("what?#4") == [4]
    assert read("part-[23]", "absent", "part-1") == [2, 1]
    with pytest.raises(mx.MXNetError, match="regular expression"):
        read("*.csv")
    with pytest.raises(mx.MXNetError, match="separator"):
        read("part-1?separator=,")


def test_a_forked_child_gets_an_error_and_spares_the_parent(tmp_path):
    iterator = mx.io.CSVIter(**csv(tmp_path, b"1,2\n" * 100))
    if (child := os.fork()) == 0:
        try:
            list(iterator)
        except mx.MXNetError as error:
            os._exit(mx.base._LIB.MXDataIterFree(iterator.handle) if "fork" in str(error) else 1)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and len(list(iterator)) == 50


@pytest.mark.parametrize("more", [{"shuffle": False, "flat": True}, {"seed": 3}, {"num_parts": 2, "part_index": 1}])
def test_mnist(original, tmp_path, more):
    (tmp_path / "images").write_bytes(struct.pack(">4I", 0x803, 23, 3, 4) + np.random.RandomState(0).bytes(23 * 12))
    (tmp_path / "labels").write_bytes(struct.pack(">2I", 0x801, 23) + bytes(range(23)))
    options = {"image": str(tmp_path / "images"), "label": str(tmp_path / "labels"), "batch_size": 5, **more}
    assert_same_batches(original, "MNISTIter", options, count=2)
    with pytest.raises(mx.MXNetError, match="labels: it must hold bytes in 3 dimensions"):
        epochs("MNISTIter", {**options, "image": options["label"]})


def test_the_last_batch_may_be_filled_with_zeros(tmp_path):
    batches = epochs("CSVIter", csv(tmp_path, b"1,2\n3,4\n5,6\n", round_batch=False), 2)
    assert [(data.tolist(), pad) for data, _, pad in batches] == [([[1, 2], [3, 4]], 0), ([[5, 6], [0, 0]], 1)] * 2


def test_a_batch_may_be_larger_than_the_data(tmp_path):
    batches = epochs("CSVIter", csv(tmp_path, b"1,2\n3,4\n", batch_size=6), 2)
    assert [(data[:, 0].tolist(), pad) for data, _, pad in batches] == [([1, 3] * 3, 4)] * 2
