"""Compiled plans against the original's unfused graphs."""

import mxnet as mx
import numpy as np
import pytest
from networks import weights, zoo

S = mx.sym


def conv(x, name, filters=8, **more):
    return S.Convolution(x, num_filter=filters, name=name, **{"kernel": (3, 3), "pad": (1, 1), **more})


def norm(x, name, **more):
    return S.BatchNorm(x, name=name, **{"fix_gamma": False, **more})


def second_reader(x):
    a = conv(x, "a")
    return S.Group([S.relu(conv(a, "b") + a), a * 2])


def tapped_chain(x):
    a = conv(x, "a")
    b = norm(a, "n")
    return S.Group([a, b, S.relu(b)])


def summed_with_itself(x):
    a = conv(x, "a")
    return a + a


def squeeze_and_excite(x):
    a = S.relu(conv(x, "a"))
    gate = S.sigmoid(S.FullyConnected(S.Pooling(a, global_pool=True, pool_type="avg"), num_hidden=8, name="f"))
    return conv(S.broadcast_mul(a, gate.reshape((0, 0, 1, 1))), "b")


def dense_block(x):
    x = S.flatten(x)
    wide = S.LeakyReLU(S.FullyConnected(x, num_hidden=70, name="up"), act_type="gelu")
    return S.LayerNorm(x + norm(S.FullyConnected(wide, num_hidden=8 * 9 * 7, name="down"), "n"), name="l")


GRAPHS = {
    "folded": lambda x: S.relu(norm(conv(x, "a"), "n")),
    "fixed gamma, no bias": lambda x: S.clip(norm(conv(x, "a", no_bias=True), "n", fix_gamma=True), -0.2, 0.6),
    "residual": lambda x: S.relu(x + norm(conv(x, "a"), "n")),
    "two branches": lambda x: S.tanh(norm(conv(x, "a"), "m") + norm(conv(x, "b", kernel=(1, 1), pad=(0, 0)), "n")),
    "norm after the sum": lambda x: norm(conv(x, "a") + x, "n"),
    "norm after the activation": lambda x: norm(S.relu(conv(x, "a")), "n"),
    "norm of another axis": lambda x: norm(conv(x, "a"), "n", axis=2),
    "sum after the activation": lambda x: S.relu(conv(x, "a")) + x,
    "leaky": lambda x: S.LeakyReLU(conv(x, "a", 70, num_group=2), slope=0.1),
    "prelu": lambda x: S.LeakyReLU(conv(x, "a", num_group=2), act_type="prelu", name="p"),
    "depthwise": lambda x: S.sigmoid(norm(conv(x, "a", num_group=8), "n") + x),
    "joined": lambda x: S.Pooling(S.concat(conv(x, "a"), x, conv(x, "b", 3)), kernel=(2, 2), pool_type="avg"),
    "computed weights": lambda x: conv(x, "a", weight=S.tanh(S.var("w", shape=(8, 8, 3, 3)))),
    "elementwise chain": lambda x: S.tanh(x * x + 0.5) * S.sigmoid(x) + S.exp(-S.abs(x)),
    "outputs that repeat": lambda x: S.Group([x, x.reshape(-1), *[S.exp(x)] * 2]),
    **{build.__name__: build for build in [second_reader, tapped_chain, summed_with_itself, squeeze_and_excite]},
    "dense": dense_block,
}


def point(x, name, filters):
    return conv(x, name, filters, kernel=(1, 1), pad=(0, 0))


def deep(x, name, channels=48, **more):
    return conv(x, name, channels, num_group=channels, **more)


def tapped_block(x):
    wide = point(x, "a", 48)
    filtered = deep(wide, "b")
    return S.Group([point(filtered, "c", 8), deep(wide, "d") + filtered])


# Large enough for depthwise layers to be joined with their neighbours.
SEPARABLE = {
    "inverted residual": lambda x: point(S.relu(norm(deep(S.clip(point(x, "a", 48), 0, 6), "b"), "n")), "c", 8) + x,
    "strided, leaky": lambda x: point(S.LeakyReLU(deep(S.LeakyReLU(point(x, "a", 48)), "b", stride=(2, 2))), "c", 5),
    "five wide, no projection": lambda x: S.tanh(deep(point(x, "a", 48), "b", kernel=(5, 5), dilate=(2, 1))),
    "no expansion": lambda x: point(deep(point(deep(conv(x, "a", 48), "b"), "c", 50), "d", 50), "e", 3),
    "sum in the middle": lambda x: point(deep(point(x, "a", 48), "b") + conv(x, "d", 48), "c", 8),
    "tapped block": tapped_block,
}


def build(name):
    if name in SEPARABLE:
        symbol, shape = SEPARABLE[name](S.var("data")), (3, 8, 61, 50)
    else:
        symbol, shape = (GRAPHS[name](S.var("data")), (2, 8, 9, 7)) if name in GRAPHS else (zoo(name), (2, 3, 64, 64))
    return symbol, weights(symbol, data=shape)


def infer(name):
    """The outputs before and after every array has changed, through an executor and through a CachedOp."""
    symbol, arrays = build(name)
    executor, cached, results = symbol.bind(mx.cpu(), arrays, aux_states=arrays), mx.nd.CachedOp(symbol), []
    for _ in range(2):
        outputs = cached(*[arrays[name] for name in symbol.list_inputs()])
        results += [x.asnumpy() for x in executor.forward() + (outputs if isinstance(outputs, list) else [outputs])]
        for array in arrays.values():
            array *= 1.1
    return results


def train(name, is_reworded=False):
    """The outputs, the gradients and the moving statistics."""
    symbol, arrays = build(name)
    if is_reworded:
        symbol = REWORDED[name](S.var("data"))
    gradients = [mx.nd.zeros_like(arrays[name]) for name in symbol.list_arguments()]
    executor = symbol.bind(mx.cpu(), arrays, gradients, aux_states=arrays)
    outputs = executor.forward(is_train=True)
    executor.backward([mx.nd.array(np.cos(np.arange(x.size)).reshape(x.shape)) for x in outputs])
    return [x.asnumpy() for x in outputs + gradients + executor.aux_arrays]


def assert_all_close(got, expected):
    assert len(got) == len(expected)
    for a, b in zip(got, expected):
        np.testing.assert_allclose(a, b, atol=1e-4 * max(np.abs(b).max(), 1))


@pytest.mark.parametrize("name", [*GRAPHS, *SEPARABLE, "resnet18_v1", "resnet18_v2", "mobilenetv2_0.5"])
def test_inference(original, name):
    assert_all_close(infer(name), original(infer, name))


# The original fails on the first two, and takes the gradient of PReLU's slopes from data that it has overwritten. It is
# right about these, which compute the same.
def written_out_prelu(x):
    a = conv(x, "a", num_group=2)
    return S.relu(a) - S.broadcast_mul(S.relu(-a), S.var("p_gamma", shape=(8,)).reshape((1, 8, 1, 1)))


REWORDED = {
    "outputs that repeat": lambda x: S.Group([x * 1, x.reshape(-1) * 1, S.exp(x), S.exp(x * 1 + 0)]),
    "norm of another axis": lambda x: norm(conv(x, "a").swapaxes(1, 2), "n").swapaxes(1, 2),
    "prelu": written_out_prelu,
}


@pytest.mark.parametrize("name", GRAPHS)
def test_training(original, name):
    assert_all_close(train(name), original(train, name, name in REWORDED))


def test_intermediate_values_share_memory():
    x = S.var("data")
    for _ in range(50):
        x = S.softmax(x, axis=0)
    listing = x.simple_bind(mx.cpu(), grad_req="null", data=(512, 512)).debug_str()
    assert listing.splitlines()[-2] == "Total 3 MB allocated"


def test_a_long_chain_needs_no_deep_stack():
    x = S.var("data")
    for _ in range(30_000):
        x = x + 1
    gradient = mx.nd.zeros(1)
    executor = S.load_json(x.tojson()).bind(mx.cpu(), [mx.nd.zeros(1)], [gradient])
    assert executor.forward(is_train=True)[0].asscalar() == 30_000
    executor.backward(mx.nd.ones(1))
    assert gradient.asscalar() == 1


def test_a_recurrent_layer_sees_each_change_of_its_weights():
    layer, frames = mx.gluon.rnn.GRU(8), mx.nd.ones((20, 3, 5))
    layer.initialize()
    layer.hybridize()
    before = layer(frames).asnumpy()
    layer.l0_h2h_weight.data()[:] = 0.3
    after = layer(frames).asnumpy()
    layer.hybridize(False)
    np.testing.assert_allclose(after, layer(frames).asnumpy(), atol=1e-6)
    assert not np.allclose(before, after)
