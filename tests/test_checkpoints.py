"""Gradient checkpointing saves memory, and changes no gradient, random number or statistic."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd
from networks import weights

S = mx.sym
SHAPE = (4, 16, 48, 48)


def network(marks=False):
    x = S.var("data")
    for layer in range(24):
        with mx.AttrScope(force_mirroring=str(marks and layer % 6 != 5)):
            y = S.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=16, name=f"conv{layer}")
            y = S.BatchNorm(y, fix_gamma=False, name=f"norm{layer}")
            y = S.Dropout(S.tanh(y), p=0.1) if layer == 7 else S.tanh(y)
            x = x + y * 0.3 if layer % 2 else y
    return x


def train(symbol, is_bound):
    arrays = weights(symbol, data=SHAPE)
    trained = [arrays[name] for name in symbol.list_arguments()]
    for array in trained:
        array.attach_grad()
    mx.random.seed(3)
    if is_bound:
        executor = symbol.bind(mx.cpu(), trained, [array.grad for array in trained], aux_states=arrays)
        output = executor.forward(is_train=True)[0]
        executor.backward(output.cos())
    else:
        with autograd.record():
            output = nd.CachedOp(symbol)(*[arrays[name] for name in symbol.list_inputs()])
        output.backward(output.cos())
    states = [arrays[name] for name in symbol.list_auxiliary_states()]
    return [array.asnumpy() for array in [*[array.grad for array in trained], *states, nd.random.uniform(shape=3)]]


def megabytes(symbol):
    return int(symbol.simple_bind(mx.cpu(), data=SHAPE).debug_str().split("\n")[-3].split()[1])


@pytest.mark.parametrize("is_bound", [True, False])
@pytest.mark.parametrize("is_automatic", [True, False])
def test_results_stay_the_same(monkeypatch, is_automatic, is_bound):
    expected = train(network(), is_bound)
    monkeypatch.setenv("MXNET_BACKWARD_DO_MIRROR", str(int(is_automatic)))
    for got, wanted in zip(train(network(marks=not is_automatic), is_bound), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=2e-3 * max(1, abs(wanted).max()))


def test_the_plan_takes_less_memory(monkeypatch):
    plain = megabytes(network())
    assert megabytes(network(marks=True)) < 0.7 * plain
    monkeypatch.setenv("MXNET_BACKWARD_DO_MIRROR", "1")
    assert megabytes(network()) < 0.55 * plain
