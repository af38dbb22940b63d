"""`.params` and symbol files, of every version and in both directions."""

import json
import os
import resource
import signal
import struct

import mxnet as mx
import numpy as np
import pytest
from networks import zoo

DTYPES = ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool", np.dtype([("bfloat16", "u2")])]
VALUES = np.arange(6, dtype="float32").reshape(2, 3)


def save_every_type(path, numpy_shapes):
    with mx.np_shape(numpy_shapes):
        arrays = {f"a{index}": mx.nd.array(VALUES).astype(dtype) for index, dtype in enumerate(DTYPES[:-1])}
        arrays["bfloat16"] = mx.nd.amp_cast(mx.nd.array(VALUES), dtype=DTYPES[-1])
        if numpy_shapes:
            arrays.update(scalar=mx.nd.ones(()), empty=mx.nd.ones((0, 2)))
        mx.nd.save(path, arrays)


def load(path, numpy_shapes=False):
    with mx.np_shape(numpy_shapes):
        return {name: (array.shape, array.asnumpy().tobytes()) for name, array in mx.nd.load(path).items()}


@pytest.mark.parametrize("numpy_shapes", [False, True])
def test_params_files_are_the_originals_to_the_byte(original, tmp_path, numpy_shapes):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    save_every_type(str(ours), numpy_shapes)
    original(save_every_type, str(theirs), numpy_shapes)
    assert ours.read_bytes() == theirs.read_bytes()
    assert load(str(theirs), numpy_shapes) == original(load, str(ours), numpy_shapes)


@pytest.mark.parametrize("header", [struct.pack("<3I", 2, 2, 3), struct.pack("<2I2q", 0xF993FAC8, 2, 2, 3)], ids=len)
def test_params_files_of_versions_0_and_1_from_a_gpu(original, tmp_path, header):
    array = header + struct.pack("<3i", 2, 1, 0) + VALUES.tobytes()
    (tmp_path / "old").write_bytes(struct.pack("<3Q", 0x112, 0, 1) + array + struct.pack("<2Q", 1, 1) + b"w")
    assert load(str(tmp_path / "old")) == original(load, str(tmp_path / "old")) == {"w": ((2, 3), VALUES.tobytes())}


def save_sparse(path):
    dense = mx.nd.array([[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]])
    arrays = {stype: dense.tostype(stype) for stype in ["default", "csr", "row_sparse"]}
    mx.nd.waitall()  # The original writes the count of values without waiting for them.
    mx.nd.save(path, arrays)


def test_sparse_arrays_are_the_originals_to_the_byte(original, tmp_path):
    original(save_sparse, str(tmp_path / "theirs"))
    save_sparse(str(tmp_path / "ours"))
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
    assert all(array.stype == stype for stype, array in mx.nd.load(str(tmp_path / "theirs")).items())
    loaded = load(str(tmp_path / "theirs"))
    assert loaded["csr"] == loaded["row_sparse"] == loaded["default"]


def test_a_file_that_claims_too_much_is_refused(tmp_path):
    array = struct.pack("<3Iq3i", 0xF993FAC9, 0, 1, 2**45, 1, 0, 0)
    (tmp_path / "liar").write_bytes(struct.pack("<3Q", 0x112, 0, 1) + array)
    with pytest.raises(mx.MXNetError, match="liar: array 0 of 1: the data is truncated"):
        mx.nd.load(str(tmp_path / "liar"))


def test_saving_keeps_links_and_permissions_and_leaves_nothing_behind(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to("target")
    mx.nd.save(str(link), {"w": mx.nd.array(VALUES)})
    failed = mx.nd.softmax(mx.nd.ones((1, 2)), mx.nd.array([9]), use_length=True)
    with pytest.raises(mx.MXNetError, match="length 9"):
        mx.nd.save(str(link), {"w": failed})
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir(tmp_path)) == ["link", "target"] and load(str(target))["w"][1] == VALUES.tobytes()


def as_json(name):
    return json.loads(zoo(name).tojson())


def reloaded(text):
    symbol = mx.sym.load_json(text)
    return symbol.list_arguments(), symbol.list_auxiliary_states(), symbol.attr_dict()


def test_symbol_files_are_the_originals(original):
    ours, theirs = as_json("resnet18_v2"), original(as_json, "resnet18_v2")
    for nodes in ours["nodes"], theirs["nodes"]:
        for node in nodes:
            node["name"] = node["name"].rstrip("0123456789")
    # The original counts a hidden output of its max pooling, and its reader ignores these counts.
    assert {**ours, "node_row_ptr": None} == {**theirs, "node_row_ptr": None}


@pytest.mark.parametrize(("key", "version"), [("param", None), ("attr", 903), ("attr", 1200), ("attrs", 10500)])
def test_old_symbol_files_are_upgraded(original, key, version):
    def node(op, name, inputs=(), **attrs):
        return {"op": op, "name": name, key: attrs, "inputs": [[index, 0] for index in inputs]}

    statistics = [node("null", "mean"), node("null", "variance")] if version else []
    nodes = [node("null", "data", lr_mult="2"), node("null", "gamma"), node("null", "beta"), *statistics]
    nodes.append(node("BatchNorm", "bn", range(len(nodes)), eps="0.01", gamma_wd_mult="0", ctx_group="a"))
    nodes.append(node("argmax", "best", [len(nodes) - 1], axis="-1"))
    graph = {"nodes": nodes, "arg_nodes": [0, 1, 2], "heads": [[len(nodes) - 1, 0]]}
    text = json.dumps({**graph, "attrs": {"mxnet_version": ["int", version]}} if version else graph)
    assert reloaded(text) == original(reloaded, text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_symbol_file_as_editors_save_it(tmp_path, encoding):
    text = mx.sym.relu(mx.sym.var("größe")).tojson()
    (tmp_path / "symbol").write_bytes((text.replace("\n", "\r\n") + "\0").encode(encoding))
    assert mx.sym.load(str(tmp_path / "symbol")).tojson() == text == mx.sym.load_json("\ufeff" + text).tojson()


def test_unknown_dimensions_of_a_classic_symbol_file_stay_unknown_with_numpy_shapes():
    text = mx.sym.FullyConnected(mx.sym.var("data"), mx.sym.var("weight", shape=(4, 0)), num_hidden=4).tojson()
    with mx.util.np_shape():
        assert mx.sym.load_json(text).infer_shape(data=(2, 3))[0] == [(2, 3), (4, 3), (4,)]


def test_a_kill_in_mid_save_leaves_the_old_file(tmp_path):
    path = str(tmp_path / "checkpoint")
    mx.nd.save(path, {"w": mx.nd.array(VALUES)})
    if (child := os.fork()) == 0:
        # The signal for passing this limit ends the process.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        try:
            mx.nd.save(path, {"w": mx.nd.ones(10000)})
        finally:
            os._exit(0)
    assert os.WTERMSIG(os.waitpid(child, 0)[1]) == signal.SIGXFSZ and load(path)["w"][1] == VALUES.tobytes()
