"""Threads take their own samples through many layers, which changes no result."""

import ctypes
import re

import mxnet as mx
import numpy as np
import pytest
from networks import weights

S = mx.sym
IMAGES = (12, 3, 40, 48)
TOKENS = (12, 100, 64)


@pytest.fixture(autouse=True)
def two_threads():
    """Whether a batch is tiled depends on their number."""
    library, description = mx.base._LIB, ctypes.c_char_p()
    library.MXideDescribe(ctypes.byref(description))
    before = int(re.search(rb"threads: (\d+)", description.value)[1])
    library.MXSetNumOMPThreads(2)
    yield
    library.MXSetNumOMPThreads(before)


def conv(x, name, filters=16, side=3):
    return S.Convolution(x, num_filter=filters, kernel=(side, side), pad=(side // 2, side // 2), name=name)


def dense(x, name, units=64):
    return S.FullyConnected(x, num_hidden=units, flatten=False, name=name)


def excited(x):
    x = S.InstanceNorm(conv(x, "a"), name="norm")
    shares = S.sigmoid(conv(S.Pooling(x, global_pool=True, pool_type="avg"), "b", side=1))
    return conv(S.broadcast_mul(x, shares), "c") + x


def there_and_back(x):
    x = S.relu(conv(x, "a"))
    kept, rest = S.split(S.Pooling(x, kernel=(2, 2), stride=(2, 2)), 2)
    small = S.concat(S.slice_axis(kept, axis=1, begin=1, end=7), conv(rest, "b"))
    return S.Group([conv(S.concat(S.UpSampling(small, scale=2, sample_type="nearest"), x), "c"), small])


def attending(x, mask_shape):
    x = S.LayerNorm(x, name="norm")
    scores = S.batch_dot(dense(x, "queries"), dense(x, "keys"), transpose_b=True)
    return x + S.batch_dot(S.softmax(S.broadcast_add(scores, S.var("mask", shape=mask_shape))), x)


def around(middle):
    return lambda x: conv(conv(middle(conv(conv(x, "a"), "b")), "c"), "d")


def computed_weights(x):
    filters = S.L2Normalization(S.var("b_weight", shape=(16, 16, 3, 3)))
    return conv(S.Convolution(conv(x, "a"), filters, num_filter=16, kernel=(3, 3), no_bias=True), "c")


def own_weights(x):
    rows = S.tanh(dense(x, "a")).reshape((1200, 64))
    return S.tanh(S.FullyConnected(rows, rows, num_hidden=1200, no_bias=True))


NETWORKS = {
    "squeeze and excitation": (excited, IMAGES),
    "splits and joins": (there_and_back, IMAGES),
    "a mask for each sample": (lambda x: attending(x, (12, 1, 100)), TOKENS),
    "one mask for all": (lambda x: attending(x, (1, 100, 100)), TOKENS),
    "a softmax over the samples": (around(lambda x: S.softmax(x, axis=0)), IMAGES),
    "a mean over the samples": (around(lambda x: S.broadcast_sub(x, x.mean(axis=0, keepdims=True))), IMAGES),
    "samples joined": (around(lambda x: S.concat(x, -x, dim=0)), IMAGES),
    "some of the samples": (around(lambda x: S.slice_axis(x, axis=0, begin=2, end=10)), IMAGES),
    "samples reversed": (around(lambda x: S.flip(x, axis=0)), IMAGES),
    "samples for channels": (around(lambda x: S.swapaxes(x, 0, 1)), IMAGES),
    "weights that are computed": (computed_weights, IMAGES),
    "data for weights": (own_weights, TOKENS),
}


def bound(build, shape):
    symbol = build(S.var("data"))
    arrays = weights(symbol, data=shape)
    return symbol.bind(mx.cpu(), arrays, aux_states=arrays)


def outputs_of(name):
    return [output.asnumpy() for output in bound(*NETWORKS[name]).forward()]


@pytest.mark.parametrize("name", NETWORKS)
def test_it_equals_the_original(original, name):
    for got, expected in zip(outputs_of(name), original(outputs_of, name), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


def test_only_two_samples_are_held_between_the_layers():
    def megabytes(batch):
        return int(bound(excited, (batch, 3, 256, 256)).debug_str().split("\n")[-3].split()[1])

    assert megabytes(24) - megabytes(12) < 12 * 1.5 * 4
