"""Gradients that are added in place, and memory that executors share, give what separate arrays do."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd

S = mx.sym
TABLE = np.random.RandomState(0).normal(size=(9, 4)).astype("float32")
STEPS = [[1, 1, 4], [0, 4, 8], [4, 2, 2]]


class Lookups(gluon.HybridBlock):
    def hybrid_forward(self, F, table, ids):
        return F.take(table, ids).square().sum() + F.slice_axis(table, axis=0, begin=2, end=5).sum()


@pytest.mark.parametrize("request_name", ["write", "add"])
@pytest.mark.parametrize("is_hybrid", [False, True])
def test_lookups_and_slices_add_up(request_name, is_hybrid):
    block, table = Lookups(), nd.array(TABLE)
    block.hybridize(is_hybrid, inline_limit=0)
    table.attach_grad(request_name)
    table.grad[:] = 5
    with autograd.record():
        loss = sum(block(table, nd.array(ids)) + table[ids[0]].sum() for ids in STEPS)
    loss.backward()
    expected = np.full_like(TABLE, 5 if request_name == "add" else 0)
    for ids in STEPS:
        np.add.at(expected, ids, 2 * TABLE[ids])
        expected[2:5] += 1
        expected[ids[0]] += 1
    np.testing.assert_allclose(table.grad.asnumpy(), expected, rtol=1e-5, atol=1e-5)


def test_a_head_gradient_is_not_added_to():
    table, head = nd.array(TABLE), nd.ones(TABLE.shape)
    table.attach_grad()
    with autograd.record():
        result = table + table[3]
    result.backward(head)
    assert (head.asnumpy() == 1).all() and table.grad.asnumpy()[:, 0].tolist() == [1, 1, 1, 10, 1, 1, 1, 1, 1]


def test_a_pass_keeps_its_output_when_a_relative_takes_that_memory():
    symbol = S.exp(S.var("x"))
    first = symbol.simple_bind(mx.cpu(), x=(600, 600))
    second = symbol.simple_bind(mx.cpu(), x=(500, 600), shared_exec=first)
    first.forward(is_train=True, x=nd.ones((600, 600)))
    second.forward(is_train=True, x=nd.zeros((500, 600)))
    assert first.outputs[0][0, 0].asscalar() == 1
    for executor, expected in [(first, np.e), (second, 1)]:
        executor.backward(nd.ones(executor.outputs[0].shape))
        np.testing.assert_allclose(executor.grad_arrays[0].asnumpy(), expected, rtol=1e-6)
