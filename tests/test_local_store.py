"""A store without a cluster."""

import ctypes

import mxnet as mx
import pytest
from mxnet import nd


def commands():
    store = mx.kv.create("local")
    store._send_command_to_servers(7, "anything")
    store._barrier()
    controller = ctypes.CFUNCTYPE(None)(lambda: None)
    return mx.base._LIB.MXKVStoreRunServer(store.handle, controller, None)


def rows_of_zeros():
    store, pulled, found = mx.kv.create("local"), nd.sparse.zeros("row_sparse", (3, 2)), []
    store.init(1, nd.zeros((3, 2)))
    gradient = nd.sparse.row_sparse_array((nd.array([[0, 0], [1, 1]]), nd.array([0, 2])), shape=(3, 2))
    for pushed in [gradient, [gradient, gradient]]:
        store.push(1, pushed)
        store.pull(1, pulled, ignore_sparse=False)
        found.append((pulled.indices.asnumpy().tolist(), pulled.data.asnumpy().tolist()))
    store.row_sparse_pull(1, pulled, row_ids=nd.array([2]))
    return found, pulled.asnumpy().tolist()


def a_push_replaces_the_shape_and_type():
    store, pulled = mx.kv.create("local"), nd.zeros(3, dtype="float64")
    store.init(1, nd.zeros(2, dtype="int32"))
    store.push(1, nd.array([0.1, 0.2, 0.3], dtype="float64"))
    store.pull(1, pulled)
    return pulled.asnumpy().tolist()


def compression_ignores_other_keys():
    mx.kv.create("device").set_gradient_compression({"type": "2bit", "comment": "none"})
    return "accepted"


@pytest.mark.parametrize(
    "program",
    [
        commands,
        rows_of_zeros,
        a_push_replaces_the_shape_and_type,
        compression_ignores_other_keys,
    ],
)
def test_it_does_what_the_original_does(original, program):
    assert program() == original(program)
