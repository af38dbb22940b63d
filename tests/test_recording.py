"""What autograd records, and which writes it refuses. As in MXNet, only arrays in the graph count."""

import os

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd


def variable():
    x = nd.array([[1, 2], [3, 4]])
    x.attach_grad()
    return x


def masked(x):
    mask = nd.zeros((2, 2)) * 2
    mask[:, 1] = 1
    return x * mask


def with_a_running_total(x):
    total = nd.zeros((2, 2)) + 1
    total += (x * 2).detach()
    return x * total


def with_new_data(x):
    scale = gluon.Parameter("scale", shape=(2, 2), grad_req="null")
    scale.initialize()
    scale.set_data(nd.ones((2, 2)) * 3)
    return x * scale.data()


def normalized(x):
    return x * mx.image.color_normalize(nd.ones((2, 2)) * 5, nd.ones(2), nd.ones(2) * 2)


@pytest.mark.parametrize(
    "compute, gradient",
    [
        (masked, [[0, 1], [0, 1]]),
        (with_a_running_total, [[3, 5], [7, 9]]),
        (with_new_data, [[3, 3], [3, 3]]),
        (normalized, [[2, 2], [2, 2]]),
    ],
)
def test_an_array_outside_the_graph_can_be_written(compute, gradient):
    x = variable()
    with autograd.record():
        y = compute(x)
    y.backward()
    assert x.grad.asnumpy().tolist() == gradient


def test_an_array_that_the_graph_has_read_cannot_be_written():
    x, mask = variable(), nd.ones((2, 2))
    with autograd.record():
        y = x * mask
        for array in (x, y, mask):
            with pytest.raises(mx.MXNetError, match="Inplace operations"):
                array += 1


def test_a_state_without_a_gradient_leaves_no_record():
    state = nd.ones(3)
    with autograd.record():
        for _ in range(3):
            state = state * 0.5
    with pytest.raises(mx.MXNetError, match="not in a computational graph"):
        state.backward()


class Double(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * 2)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * 2)


@mx.operator.register("recording_double")
class DoubleProperties(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Double()


def looped(x):
    return mx.sym.contrib.foreach(lambda row, _: (row * 2, []), x, [])[0]


OPAQUE = {"custom": lambda x: mx.sym.Custom(x, op_type="recording_double"), "foreach": looped}


@pytest.mark.parametrize("name", OPAQUE)
def test_an_opaque_node_leaves_a_gradient_row_sparse(name):
    table = mx.sym.Embedding(mx.sym.var("ids"), input_dim=6, output_dim=2, sparse_grad=True, name="table")
    executor = OPAQUE[name](table).simple_bind(mx.cpu(), ids=(2,), grad_req={"table_weight": "write"})
    executor.forward(is_train=True, ids=nd.array([4, 1]))
    executor.backward(nd.ones((2, 2)))
    gradient = executor.grad_dict["table_weight"]
    assert gradient.stype == "row_sparse" and gradient.indices.asnumpy().tolist() == [1, 4]
    assert gradient.data.asnumpy().tolist() == [[2, 2], [2, 2]]


def test_a_small_block_leaves_out_of_the_graph_what_only_constants_meet():
    constant = nd.ones((2, 2))
    with autograd.record():
        nd.CachedOp(mx.sym.var("x") + mx.sym.sin(mx.sym.var("constant")))(variable(), constant)
        constant[0] = 5
    assert constant.asnumpy().tolist() == [[5, 5], [1, 1]]


def passing_on():
    return nd.CachedOp(mx.sym.Group([mx.sym.var("other") * 2, mx.sym.var("x")]))


def test_an_input_that_a_small_block_passes_on_keeps_its_gradient():
    x = variable()
    with autograd.record():
        _, same = passing_on()(nd.ones(1), x)
        squares = same * same
        with pytest.raises(mx.MXNetError, match="Inplace"):
            same[:] = 0
    squares.backward()
    assert x.grad.asnumpy().tolist() == [[2, 4], [6, 8]]


def test_an_input_that_a_small_block_passes_on_can_be_written():
    with autograd.record():
        _, same = passing_on()(nd.ones(1), variable())
        same += 1
    assert same.asnumpy().tolist() == [[2, 3], [4, 5]]


@pytest.mark.parametrize("name", OPAQUE)
def test_outputs_that_repeat_are_separate_arrays(name):
    doubled = OPAQUE[name](mx.sym.var("x"))
    first, second = nd.CachedOp(mx.sym.Group([doubled, doubled]))(nd.ones((2, 2)))
    first[:] = 0
    assert second.asnumpy().tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize("name", OPAQUE)
def test_the_memory_figure_counts_what_lies_around_an_opaque_node(name):
    def megabytes(middle):
        symbol = mx.sym.sum(mx.sym.sin(middle(mx.sym.sin(mx.sym.sin(mx.sym.var("x"))))))
        return int(symbol.simple_bind(mx.cpu(), x=(2, 1 << 20)).debug_str().split("\n")[-3].split()[1])

    assert megabytes(OPAQUE[name]) >= megabytes(lambda x: x * 2) >= 16


def test_a_bucket_cannot_add_a_weight():
    def network(layers):
        x = mx.sym.var("data")
        for layer in range(layers):
            x = mx.sym.FullyConnected(x, num_hidden=3, name=f"layer{layer}")
        return x, ["data"], []

    module = mx.mod.BucketingModule(network, default_bucket_key=1)
    module.bind([("data", (2, 3))])
    module.init_params()
    with pytest.raises((mx.MXNetError, RuntimeError), match="layer1_weight"):
        module.switch_bucket(2, [("data", (2, 3))])


def test_zeros_in_shared_memory_are_shared_with_a_child():
    zeros = nd.zeros(4, ctx=mx.Context("cpu_shared", 0))
    if (child := os.fork()) == 0:
        zeros[:] = 7
        zeros.wait_to_read()
        os._exit(0)
    os.waitpid(child, 0)
    np.testing.assert_array_equal(zeros.asnumpy(), [7] * 4)
