"""Files that an earlier version wrote, which every later one must open. Never rewrite them; add others."""

from pathlib import Path

import mxnet as mx
import pytest
from test_files import DTYPES, VALUES

FIXTURES = Path(__file__).with_name("fixtures") / "0.1"
RECORDS = [b"", b"odd", b"\x0a\x23\xd7\xce holds the marker"]


@pytest.mark.parametrize("name", ["classic.params", "numpy.params"])
def test_every_type(name):
    with mx.np_shape(name == "numpy.params"):
        arrays = mx.nd.load(str(FIXTURES / name))
        for index, dtype in enumerate(DTYPES[:-1]):
            assert arrays[f"a{index}"].asnumpy().tobytes() == VALUES.astype(dtype).tobytes()
        assert mx.nd.amp_cast(arrays["bfloat16"], dtype="float32").asnumpy().tolist() == VALUES.tolist()
        assert name == "classic.params" or (arrays["scalar"].shape, arrays["empty"].shape) == ((), (0, 2))


def test_every_storage_type():
    arrays = mx.nd.load(str(FIXTURES / "sparse.params"))
    assert sorted(arrays) == ["csr", "default", "row_sparse"]
    for stype, array in arrays.items():
        assert array.stype == stype and array.asnumpy().tolist() == [[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]]


def test_a_symbol():
    symbol = mx.sym.load(str(FIXTURES / "dense-symbol.json"))
    output = symbol.eval(data=mx.nd.array(VALUES), dense_weight=mx.nd.array([[1, 1, -1]]))[0]
    assert output.asnumpy().tolist() == [[0], [2]]


def test_indexed_records():
    reader = mx.recordio.MXIndexedRecordIO(str(FIXTURES / "records.idx"), str(FIXTURES / "records.rec"), "r")
    assert [reader.read_idx(key) for key in reader.keys] == RECORDS
