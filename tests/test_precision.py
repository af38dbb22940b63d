"""MXIDE_PRECISION, and models of 16-bit floats."""

import os
import platform
from contextlib import closing
from unittest import mock

import mxnet as mx
import numpy as np
import pytest
from libraries import OURS
from networks import weights
from oracle import Oracle, OriginalFailed
from steps import steps_of

S = mx.sym
SHAPE = (3, 96, 10, 10)


def network():
    x = S.var("data")
    for block in range(3):
        y = S.relu(S.BatchNorm(S.Convolution(x, kernel=(1, 1), num_filter=192, name=f"a{block}"), name=f"n{block}"))
        x = x + S.Convolution(y, kernel=(1, 1), num_filter=96, name=f"b{block}")
    return S.FullyConnected(x, num_hidden=70, name="out")


def outputs(is_train=False, odd=None):
    arrays = weights(network(), data=SHAPE)
    if odd is not None:
        arrays["data"][0, 3, 4, 5] = odd
    return network().bind(mx.cpu(), arrays, aux_states=arrays).forward(is_train=is_train)[0].asnumpy()


def at_level(level, *calls):
    with mock.patch.dict(os.environ, MXIDE_PRECISION=level), closing(Oracle(OURS)) as process:
        return [process(outputs, *arguments) for arguments in calls]


def error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("level, bound", [("highest", 0), ("high", 1e-3), ("medium", 5e-2)])
def test_a_level_keeps_its_bound_and_spares_training_and_other_samples(level, bound):
    plain, trained, *spoilt = at_level(level, [False], [True], [False, np.nan], [False, np.inf], [False, 1e9])
    assert error(plain, outputs()) <= bound
    if platform.machine() == "x86_64":
        assert (plain != outputs()).any() == (level != "highest")
    np.testing.assert_array_equal(trained, outputs(is_train=True))
    for result in spoilt:
        assert error(result[1:], outputs()[1:]) <= max(bound, 1e-5)
    assert np.isnan(spoilt[0][0]).all()


def magnified(factor, batch_sizes):
    """The outputs of one block for each size of batch. The sine's slope is steep, so small errors become large."""
    symbol = S.sin(network() * factor)
    arrays = weights(symbol, data=SHAPE)
    block = mx.gluon.SymbolBlock(symbol, S.var("data", dtype="float32"))
    for name, parameter in block.collect_params().items():
        parameter.shape = arrays[name].shape
        parameter.initialize(mx.init.Zero())
        parameter.set_data(arrays[name])
    block(mx.nd.zeros(SHAPE) * np.nan).wait_to_read()
    return [block(arrays["data"][:size]).asnumpy() for size in batch_sizes]


@pytest.mark.parametrize("level, bound", [("high", 1e-3), ("medium", 5e-2)])
@pytest.mark.parametrize("factor", [10, 1000])
def test_a_network_that_magnifies_errors_keeps_the_bound_after_a_useless_first_input(level, bound, factor):
    with mock.patch.dict(os.environ, MXIDE_PRECISION=level), closing(Oracle(OURS)) as process:
        results = process(magnified, factor, [3, 2, 3])
    for got, exact in zip(results, magnified(factor, [3, 2, 3])):
        assert error(got, exact) <= bound
    if platform.machine() == "x86_64" and (level, factor) == ("medium", 10):
        assert (got != exact).any(), "some level between the two is good enough"


def test_any_other_level_is_an_error():
    with pytest.raises(OriginalFailed, match='MXIDE_PRECISION is "low"'):
        at_level("low", [])


@pytest.mark.parametrize("dtype, bound", [("float16", 3e-3), (np.dtype([("bfloat16", "u2")]), 3e-2)])
def test_layers_of_16_bit_floats_are_fused(dtype, bound):
    def layers(cast):
        x, *parameters = [cast(S.var(name)) for name in ["data", "a_weight", "a_bias"]]
        y = S.Convolution(x, *parameters, kernel=(3, 3), pad=(1, 1), num_filter=96)
        return S.amp_cast(S.relu(S.BatchNorm(y, name="n") + x), dtype="float32")

    arrays = weights(layers(lambda x: x), data=SHAPE)
    wide, narrow = [
        layers(cast).bind(mx.cpu(), arrays, aux_states=arrays)
        for cast in [lambda x: x, lambda x: S.amp_cast(x, dtype=dtype)]
    ]
    assert 0 < error(narrow.forward()[0].asnumpy(), wide.forward()[0].asnumpy()) < bound
    steps = steps_of(narrow.forward)
    assert not [step for step in steps if "BatchNorm" in step or "relu" in step], steps
