"""The iterator over LibSVM text."""

import mxnet as mx
import numpy as np
import pytest


def batches(options, epochs=1):
    iterator, found = mx.io.LibSVMIter(**options), []
    for _ in range(epochs):
        for batch in iterator:
            arrays = [(array.stype, array.asnumpy().tolist()) for array in batch.data + batch.label]
            found.append((arrays, batch.pad))
        iterator.reset()
    return found


def saved(folder, text, **more):
    (folder / "data.svm").write_bytes(text)
    return {"data_libsvm": str(folder / "data.svm"), "data_shape": (4,), "batch_size": 2, **more}


ROWS = b"".join(b"%d %d:%.2f 3:-%d\n" % (row, row % 3, row / 4, row) for row in range(23))


def test_batches_and_parts_are_the_originals(original, tmp_path):
    options = saved(tmp_path, ROWS, batch_size=3)
    labelled = {**options, "label_libsvm": options["data_libsvm"], "label_shape": (5,)}
    parts = [{**options, "num_parts": count, "part_index": index} for count in (2, 5) for index in range(count)]
    for each in [options, labelled, *parts]:
        assert batches(each, 3) == original(batches, each, 3)


def test_labels_of_another_file_stay_with_their_samples(tmp_path):
    (tmp_path / "labels").write_bytes(b"".join(b"0 0:%d%s\n" % (row, b" " * 9 * row) for row in range(23)))
    options = saved(tmp_path, ROWS, label_libsvm=str(tmp_path / "labels"), label_shape=(2,), num_parts=3, batch_size=1)
    found = [arrays for index in range(3) for arrays, _ in batches({**options, "part_index": index})]
    assert [(-data[1][0][3], label[1][0][0]) for data, label in found] == [(row, row) for row in range(23)]


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf1 0:0.5 2:3\r\n\r\n-1\r\n",
        b"# made by hand\n+1.0\t2:3e0  0:.5 # out of order\n-1 ",
        b"Samples\n1, 0 : 0.5, 2: 3\n-1\n",
        b"1:2 qid:7 0:0.5 2:3\r-1 qid:7\r",
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    assert batches(saved(tmp_path, text)) == [([("csr", [[0.5, 0, 3, 0], [0] * 4]), ("default", [1, -1])], 0)]


@pytest.mark.parametrize(
    "line, cause",
    [
        (b"1 4:1", "the index 4 is out of range: the columns are 0 to 3"),
        (b"1 -1:1", "the index -1 is out of range"),
        (b"1 1:0,5", "decimal mark"),
        (b"1 2", "2 is not column:value"),
        (b"label 1:2", '"label" is not a number'),
    ],
)
def test_a_faulty_row_is_named(tmp_path, line, cause):
    with pytest.raises(mx.MXNetError, match=f"data.svm, line 2: .*{cause}"):
        batches(saved(tmp_path, b"0 0:1\n" + line))


def test_the_last_batch_can_be_filled_with_zeros(tmp_path):
    ((data, label), pad), *rest = batches(saved(tmp_path, b"5 1:2", round_batch=False, dtype="float64"))
    assert (np.sum(data[1], 1).tolist(), label[1], pad, rest) == ([2, 0], [5, 0], 1, [])


def products(options):
    return [
        mx.nd.dot(batch.data[0], mx.nd.arange(4).reshape(4, 1) + 1).asnumpy().tolist()
        for batch in mx.io.LibSVMIter(**options)
    ]


@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        (b"1 1:5 4:7\n0 2:1\n", "?indexing_mode=1"),
        (b"1 1:5 4:7\n0 2:1\n", "?format=libsvm&indexing_mode=-1#cache"),
        (b"1 1:5 3:7\n0 0:1\n", "?indexing_mode=-1"),
        (b"1 1:5 1:7\n0 2:1\n", ""),
    ],
)
def test_columns_count_as_in_the_original(original, tmp_path, text, suffix):
    options = saved(tmp_path, text)
    options["data_libsvm"] += suffix
    assert products(options) == original(products, options)
