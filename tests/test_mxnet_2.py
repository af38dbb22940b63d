"""Files of MXNet 2.0: weights in NumPy's formats, and symbols with its operators. They are written here by hand."""

import io
import json
import zipfile

import mxnet as mx
import numpy as np
import pytest
import scipy.sparse
import scipy.special

VALUES = np.arange(-3, 21).reshape(2, 3, 4)


def saved(write, *arguments, **named):
    file = io.BytesIO()
    write(file, *arguments, **named)
    return file.getvalue()


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents if isinstance(contents, bytes) else saved(np.save, contents))
    return file.getvalue()


@pytest.fixture(params=["file", "buffer"])
def load(request, tmp_path):
    def from_file(data):
        (tmp_path / "weights").write_bytes(data)
        return mx.nd.load(str(tmp_path / "weights"))

    return from_file if request.param == "file" else mx.nd.load_frombuffer


def test_every_type_and_order_of_an_npy(load):
    widened = {"i2": "i4", ">u2": "i4", "u4": "i8", ">f4": "f4"}
    for stored in ["f2", "f4", "f8", "i1", "u1", "i4", "i8", "?", *widened]:
        for order in "CF":
            values = VALUES.astype(stored, order=order)
            [array] = load(saved(np.save, values))
            assert array.dtype == np.dtype(widened.get(stored, stored))
            np.testing.assert_array_equal(array.asnumpy(), values)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_an_npz_is_a_dictionary_or_a_list(load, write):
    arrays = load(saved(write, **{"arg:net/weight": VALUES, "aux:größe": np.float32(2)}))
    assert {name: array.asnumpy().tolist() for name, array in arrays.items()} == {
        "arg:net/weight": VALUES.tolist(),
        "aux:größe": [2],
    }
    assert [array.shape for array in load(saved(write, VALUES, VALUES[0]))] == [(2, 3, 4), (3, 4)]
    assert load(saved(write)) == []
    with mx.np_shape():
        assert [array.shape for array in load(saved(write, 1.0, np.ones((0, 2))))] == [(), (0, 2)]


def test_bfloat16_and_sparse_arrays(load):
    halves = np.array([0x3FC0, 0xC000], "u2").view([("bfloat16", "<u2")])
    assert mx.nd.amp_cast(load(saved(np.save, halves))[0], dtype="float32").asnumpy().tolist() == [1.5, -2]
    [matrix] = load(saved(scipy.sparse.save_npz, scipy.sparse.csr_matrix(VALUES[0])))
    assert (matrix.stype, matrix.asnumpy().tolist()) == ("csr", VALUES[0].tolist())
    parts = {"data": [[1.0, 2.0]], "indices": [1], "shape": [3, 2], "format": np.array(b"row_sparse")}
    rows = load(zipped({f"w/{name}.npy": part for name, part in parts.items()}))["w"]
    assert (rows.stype, rows.asnumpy().tolist()) == ("row_sparse", [[0, 0], [1, 2], [0, 0]])


NPY, NPZ = saved(np.save, VALUES), saved(np.savez, w=VALUES)
MISTAKES = {
    "truncated: 192 more bytes": NPY[:-1],
    "truncated: 9600000000000 more bytes": NPY.replace(b"(2, 3, 4), }" + b" " * 11, b"(100000000000, 3, 4), }"),
    "archive is truncated": NPZ[:-30],
    "w.npy.*checksum": NPZ.replace(VALUES.tobytes()[:9], bytes(9)),
    "element type.*O": saved(np.save, np.array([{}])),
    "element type.*c8": saved(np.save, VALUES.astype("c8")),
    "uint64": saved(np.save, VALUES.astype("u8")),
    "records": NPY.replace(b"(2, 3, 4), }" + b" " * 30, b"(" * 42),
    'zip archive, but of "archive/data.pkl"': zipped({"archive/data.pkl": b"model"}),
    'format is "csc"': saved(scipy.sparse.save_npz, scipy.sparse.csc_matrix(VALUES[0])),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(load, message):
    with pytest.raises(mx.MXNetError, match=message):
        load(MISTAKES[message])


def symbol(op, attrs, count):
    nodes = [{"op": "null", "name": f"x{index}", "inputs": []} for index in range(count)]
    nodes.append({"op": op, "name": "node", "attrs": attrs, "inputs": [[index, 0, 0] for index in range(count)]})
    graph_attrs = {"is_np_shape": ["int", 1], "mxnet_version": ["int", 20000]}
    return mx.sym.load_json(json.dumps({"nodes": nodes, "heads": [[count, 0, 0]], "attrs": graph_attrs}))


X = np.random.RandomState(0).normal(size=(2, 4, 3))
MASK = np.array([[[True, False, True]], [[False] * 3]])
GAMMA, BETA = np.arange(4.0), np.arange(4.0) - 2


def masked_softmax(x):
    weights = np.exp(x / 2) * MASK
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def group_norm(x):
    groups = x.reshape(2, 2, -1)
    standard = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)
    return standard.reshape(x.shape) * GAMMA[:, None] + BETA[:, None]


SOFTMAX = {"axis": "-1", "normalize": "1", "temperature": "2"}
# An operator, its parameters, its inputs after the first, and what it computes.
NODES = [
    ("Activation", {"act_type": "log_sigmoid"}, [], scipy.special.log_expit),
    ("Activation", {"act_type": "mish"}, [], lambda x: x * np.tanh(np.logaddexp(0, x))),
    ("masked_softmax", SOFTMAX, [MASK], masked_softmax),
    ("GroupNorm", {"num_groups": "2", "eps": "1e-05", "output_mean_var": "0"}, [GAMMA, BETA], group_norm),
    ("Pooling", {"kernel": "[3]", "pool_type": "avg", "output_size": "None"}, [], lambda x: x.mean(2, keepdims=True)),
    ("_npi_sum", {"axis": "[1]", "dtype": "None", "initial": "None", "keepdims": "0"}, [], lambda x: x.sum(1)),
    ("_npi_transpose", {"axes": "[2,0,1]"}, [], lambda x: x.transpose(2, 0, 1)),
    ("_npi_repeats", {"axis": "0", "repeats": "[2]"}, [], lambda x: x.repeat(2, 0)),
    ("_npi_triu", {"k": "1"}, [], lambda x: np.triu(x, 1)),
    (
        "_npi_pad",
        {"constant_values": "2", "pad_width": "[[1,1],[1,1],[1,1]]"},
        [],
        lambda x: np.pad(x, 1, constant_values=2),
    ),
    ("sort", {"axis": "-1", "is_ascend_s": "0"}, [], lambda x: -np.sort(-x)),
]


def bound(op, attrs, inputs, **more):
    arrays = {f"x{index}": mx.nd.array(values, dtype=values.dtype) for index, values in enumerate(inputs)}
    return symbol(op, attrs, len(inputs)).bind(mx.cpu(), arrays, **more)


@pytest.mark.parametrize(("op", "attrs", "others", "function"), NODES, ids=[node[0] for node in NODES])
def test_operators_and_their_gradients(op, attrs, others, function):
    gradient = mx.nd.zeros(X.shape, dtype="float64")
    executor = bound(op, attrs, [X, *others], args_grad={"x0": gradient})
    np.testing.assert_allclose(executor.forward(is_train=True)[0].asnumpy(), function(X), atol=1e-7)
    assert [name.rstrip("0") for name in executor.output_dict] == ["node_output"]
    random = np.random.RandomState(1)
    head, step = random.normal(size=function(X).shape), 1e-6 * random.normal(size=X.shape)
    executor.backward(mx.nd.array(head, dtype="float64"))
    change = (head * (function(X + step) - function(X - step))).sum() / 2
    assert (gradient.asnumpy() * step).sum() == pytest.approx(change, rel=1e-5)


def test_operators_without_a_gradient():
    def result(op, attrs, *inputs):
        return bound(op, attrs, inputs).forward()[0].asnumpy()

    np.testing.assert_allclose(np.exp(result("masked_log_softmax", SOFTMAX, X, MASK)), masked_softmax(X))
    np.testing.assert_array_equal(
        result("_npi_logical_xor", {}, VALUES[:1, :, :3], MASK), (VALUES[:1, :, :3] != 0) ^ MASK
    )
    full = {"shape": "[2]", "double_value": "2.5", "int_value": "0", "uint_value": "0", "value_type": "2"}
    assert result("_npi_full", full).tolist() == [2.5, 2.5]
    ends = {"start_int": "1", "stop_int": "2", "start_double": "0", "stop_double": "0", "value_type": "0"}
    assert result("_npi_linspace", {**ends, "num": "3", "endpoint": "1"}).tolist() == [1, 1.5, 2]


def test_an_operator_that_is_lacking_is_named():
    with pytest.raises(mx.MXNetError, match='MXNet 2.*no operator "_npi_kron"'):
        symbol("_npi_kron", {}, 2)
