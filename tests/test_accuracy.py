"""Each output is right to rounding, judged by the inputs that it depends on, however awkward the data."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd
from numpy.lib.stride_tricks import sliding_window_view


def noise(*shape, seed=0):
    return np.random.RandomState(seed).standard_normal(shape).astype("float32")


def rare_first(*shape):
    x = np.zeros(shape, "float32")
    x[(0, slice(None), *[0] * (len(shape) - 2))] = 0.7
    return x


def outlier_first(*shape):
    return noise(*shape) + 1e4 * rare_first(*shape)


DATA = {
    "rare first value": rare_first,
    "outlying first value": outlier_first,
    "sparse": lambda *shape: noise(*shape) * (noise(*shape, seed=1) > 2.5),
    "offset": lambda *shape: noise(*shape) + np.float32(1000),
    "constant": lambda *shape: np.full(shape, 0.1, "float32"),
}


def standardised(x, axes, eps=1e-5):
    x = x.astype("float64")
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def batch_norm(x, operator=nd.BatchNorm, **params):
    ones, zeros = (fill(x.shape[1], x.context) for fill in (nd.ones, nd.zeros))
    with mx.autograd.train_mode():
        return operator(x, ones, zeros, zeros.copy(), ones.copy(), eps=1e-5, **params)


def first_versions_variance(x):
    symbol = mx.sym.BatchNorm_v1(mx.sym.var("x"), output_mean_var=True)
    return symbol.simple_bind(x.context, "null", x=x.shape).forward(is_train=True, x=x)[2]


def scaled(operator, x, count, **params):
    return operator(x, nd.ones(count, x.context), nd.zeros(count, x.context), eps=1e-5, **params)


def norm_of(x, axes):
    return np.sqrt(np.square(x.astype("float64")).sum(axes, keepdims=True) + 1e-10)


# Each has a shape, a call and the answer in float64.
STATISTICS = {
    "BatchNorm of rows": ((20_001, 5), batch_norm, lambda x: standardised(x, 0)),
    "BatchNorm of planes": ((2, 3, 170, 171), batch_norm, lambda x: standardised(x, (0, 2, 3))),
    "BatchNorm_v1's variance": (
        (4096, 8),
        first_versions_variance,
        lambda x: x.var(0, dtype="float64"),
    ),
    "SyncBatchNorm": (
        (4096, 8),
        lambda x: batch_norm(x, nd.contrib.SyncBatchNorm, key="accuracy", output_mean_var=True)[0],
        lambda x: standardised(x, 0),
    ),
    "LayerNorm": ((1, 2, 100_003), lambda x: scaled(nd.LayerNorm, x, 100_003), lambda x: standardised(x, 2)),
    "InstanceNorm": ((2, 3, 30_000), lambda x: scaled(nd.InstanceNorm, x, 3), lambda x: standardised(x, 2)),
    "GroupNorm": ((2, 3, 30_000), lambda x: scaled(nd.GroupNorm, x, 1), lambda x: standardised(x, (1, 2))),
    "L2Normalization": ((2, 3, 30_000), nd.L2Normalization, lambda x: x / norm_of(x, (1, 2))),
    "norm": ((30_000, 3), lambda x: nd.norm(x, axis=0, keepdims=True), lambda x: norm_of(x, 0)),
    "moments": ((30_000, 3), lambda x: nd.moments(x, axes=0)[1], lambda x: x.var(0, dtype="float64")),
    "std": ((30_000, 3), lambda x: x.as_np_ndarray().std(0), lambda x: x.std(0, dtype="float64")),
    "multi_sum_sq": ((30_000, 3), lambda x: nd.multi_sum_sq(x, num_arrays=1), lambda x: norm_of(x, (0, 1))[0] ** 2),
}


def check_statistic(name, kind, device):
    shape, call, expect = STATISTICS[name]
    x = DATA[kind](*shape)
    # Half a unit in the last place of a mean of 1000 is 3e-5 of the deviation.
    absolute = 1e-4 if kind == "offset" else 2e-5
    np.testing.assert_allclose(call(nd.array(x, device)).asnumpy(), expect(x), rtol=1e-5, atol=absolute)


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("name", STATISTICS)
def test_statistics(name, kind):
    check_statistic(name, kind, mx.cpu())


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("shape", [(20_001, 5), (2, 3, 170, 171)])
def test_the_gradient_of_batch_norm(shape, kind):
    x, dy = DATA[kind](*shape), noise(*shape, seed=2) + 1
    data = nd.array(x)
    data.attach_grad()
    with mx.autograd.record():
        y = batch_norm(data)
    y.backward(nd.array(dy))
    axes = (0, *range(2, x.ndim))
    y, deviation = standardised(x, axes), np.sqrt(x.var(axes, dtype="float64", keepdims=True) + 1e-5)
    expected = dy - dy.mean(axes, dtype="float64", keepdims=True) - y * (y * dy).mean(axes, keepdims=True)
    np.testing.assert_allclose(data.grad.asnumpy() * deviation, expected, atol=2e-4)


def check_softmax(operator, temperature, axis, device):
    x = np.stack([np.full(5, np.finfo("float32").min), 1e6 + np.arange(5), [3e38, 0, 0, 0, 3e38]]).astype("float32")
    scores = x.astype("float64") * (-1 if operator == "softmin" else 1)
    shifted = (scores - scores.max(1, keepdims=True)) / temperature
    expected = np.exp(shifted) / np.exp(shifted).sum(1, keepdims=True)
    got = getattr(nd, operator)(nd.array(x if axis else x.T, device), temperature=temperature, axis=axis).asnumpy()
    got = np.exp(got) if operator == "log_softmax" else got
    np.testing.assert_allclose(got if axis else got.T, expected, rtol=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("temperature", [0.3, 7])
@pytest.mark.parametrize("operator", ["softmax", "softmin", "log_softmax"])
def test_softmax_of_large_scores_at_a_temperature(operator, temperature, axis):
    check_softmax(operator, temperature, axis, mx.cpu())


# Wide and large enough for Winograd's method, with partial tiles and a partial vector of channels.
IMAGES, FILTERS = (2, 36, 21, 22), (36, 36, 3, 3)


def windows(x):
    return sliding_window_view(np.pad(x.astype("float64"), [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))


def convolved(x, w):
    return np.einsum("nchwij,fcij->nfhw", windows(x), w.astype("float64"))


def convolution(x, w):
    return nd.Convolution(x, w, kernel=(3, 3), pad=(1, 1), num_filter=len(w), no_bias=True)


def fused(x, w):
    symbol = mx.sym.Convolution(mx.sym.var("x"), mx.sym.var("w"), kernel=(3, 3), pad=(1, 1), num_filter=len(w))
    symbol = symbol + mx.sym.var("residual")
    bias, residual = nd.zeros(len(w)), nd.zeros(x.shape)
    return symbol.bind(mx.cpu(), [x, w, bias, residual]).forward()[0]


def as_an_input_gradient(dy, w):
    x = nd.zeros(dy.shape)
    x.attach_grad()
    with mx.autograd.record():
        y = convolution(x, w.swapaxes(0, 1)[:, :, ::-1, ::-1])
    y.backward(dy)
    return x.grad


def with_patch(value, channels=slice(None)):
    x = noise(*IMAGES)
    x[0, channels, 7:14, 6:15] = value
    return x


def without(*index):
    w = noise(*FILTERS, seed=1)
    w[index] = 0
    return w


DENSE = noise(*FILTERS, seed=1)
CONVOLUTIONS = {
    "hole": (with_patch(0), DENSE),
    "no-data value": (with_patch(-1e9), DENSE),
    "no-data value in one channel": (with_patch(-9999, 35), DENSE),
    "NaN": (with_patch(np.nan, 3), DENSE),
    "infinity": (with_patch(np.inf, 3), DENSE),
    "fading": (noise(*IMAGES) * 10 ** -np.arange(22, dtype="float32") * np.float32(1e-8), DENSE),
    "near overflow": (noise(*IMAGES) * np.float32(5e37), DENSE / 1000),
    "filter of one channel": (with_patch(0, 0), without(5, slice(1, None))),
    "causal filter": (with_patch(0), without(34, slice(None), 2)),
}


@pytest.mark.parametrize("way", [convolution, fused, as_an_input_gradient])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolutions_error_is_bounded_by_its_own_window(name, way):
    x, w = CONVOLUTIONS[name]
    got, expected = way(nd.array(x), nd.array(w)).asnumpy(), convolved(x, w)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~is_finite], expected[~is_finite])
    bound = 2e-6 * convolved(abs(x), abs(w))
    assert (abs(got[is_finite] - expected[is_finite]) <= bound[is_finite]).all()


@pytest.mark.parametrize("way", [convolution, fused, as_an_input_gradient])
def test_a_tap_of_zeros_contributes_nothing(way):
    x, w = noise(*IMAGES), nd.array(without(slice(None), slice(None), 2))
    later = x.copy()
    later[:, :, 10:] = noise(*IMAGES, seed=3)[:, :, 10:]
    np.testing.assert_array_equal(*[way(nd.array(data), w).asnumpy()[:, :, :10] for data in (x, later)])


def test_pixels_that_the_loss_ignores_do_not_reach_the_weights_gradient():
    x, dy, w = with_patch(-1e9), noise(*IMAGES, seed=2), nd.array(DENSE)
    dy[0, :, 6:15, 5:16] = 0
    w.attach_grad()
    with mx.autograd.record():
        y = convolution(nd.array(x), w)
    y.backward(nd.array(dy))
    np.testing.assert_allclose(w.grad.asnumpy(), np.einsum("nchwij,nfhw->fcij", windows(x), dy), atol=1e-3)
