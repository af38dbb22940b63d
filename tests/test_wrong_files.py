"""Every reader says what a file of the wrong kind is."""

import gzip
import pickle
import struct

import mxnet as mx
import pytest
from libraries import ROOT
from pictures import encoded, picture

FIXTURES = ROOT / "tests/fixtures/0.1"
FILES = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 12345\n",
    "web page": b"\n<!DOCTYPE html>\n<html><body>404\n</body></html>\n",
    "JSON": (FIXTURES / "dense-symbol.json").read_bytes(),
    "empty": b"",
    "zeros": bytes(5000),
    "gzip archive": gzip.compress(b"1,2\n" * 99),
    "pickle": pickle.dumps({"weight": [1.0] * 9}),
    "safetensors": struct.pack("<Q", 19) + b'{"__metadata__":{}}',
    ".params file": (FIXTURES / "classic.params").read_bytes(),
    "RecordIO file": (FIXTURES / "records.rec").read_bytes(),
    ".png image": encoded(picture(4, 4)),
}
# Each has the kinds that it can read.
READERS = {
    "params": (mx.nd.load, [".params file"]),
    "symbol": (mx.sym.load, ["JSON"]),
    "image": (mx.image.imread, [".png image"]),
    "records": (lambda path: mx.recordio.MXRecordIO(path, "r").read(), ["RecordIO file", "empty"]),
    "images": (
        lambda path: mx.io.ImageRecordIter(path_imgrec=path, data_shape=(3, 4, 4), batch_size=1),
        ["RecordIO file"],
    ),
    "csv": (lambda path: mx.io.CSVIter(data_csv=path, data_shape=1, batch_size=1), []),
    "libsvm": (lambda path: mx.io.LibSVMIter(data_libsvm=path, data_shape=1, batch_size=1), []),
    "mnist": (lambda path: mx.io.MNISTIter(image=path, label=path), []),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_wrong_file_is_named(tmp_path, reader):
    read, readable = READERS[reader]
    for kind in FILES.keys() - readable:
        (tmp_path / "mistake").write_bytes(FILES[kind])
        with pytest.raises(mx.MXNetError, match=f"mistake.*it is (a )?(Python )?{kind}"):
            read(str(tmp_path / "mistake"))


def test_an_image_of_another_format_is_named():
    with pytest.raises(mx.MXNetError, match=r"it is a \.gif image"):
        mx.image.imdecode(encoded(picture(4, 4), "GIF"))
