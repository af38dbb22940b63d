"""Each fusion fires, and gives what the unfused graph does."""

import mxnet as mx
import numpy as np
import pytest
from networks import weights
from steps import steps_of

S = mx.sym
IMAGES = (2, 24, 9, 20)
LARGE_IMAGES = (4, 3, 231, 105)
SEQUENCES = (4, 50, 12)


def conv(x, name="a", filters=24, **more):
    return S.Convolution(x, num_filter=filters, name=name, **{"kernel": (3, 3), "pad": (1, 1), **more})


def deconv(x, **more):
    return S.Deconvolution(x, num_filter=6, kernel=(4, 3), stride=(2, 2), pad=(1, 1), name="a", **more)


def norm(x):
    return S.BatchNorm(x, fix_gamma=False, name="n")


def hard_swish(x):
    return x * (S.clip(x + 3, 0, 6) / 6)


def mish(x):
    return x * S.tanh(S.Activation(x, "softrelu"))


def attention(x, between=lambda scores: scores, **more):
    scores = between(S.batch_dot(x, S.sin(x), transpose_b=True))
    return S.batch_dot(S.softmax(scores, **more), S.cos(x))


def masked(scores):
    mask = S.var("mask", shape=(2, 1, 1, 50))
    return S.broadcast_add((scores / 3).reshape((2, 2, 50, 50)), mask).reshape((4, 50, 50))


def self_attention(x, dropout=S.identity):
    scores = S.contrib.interleaved_matmul_selfatt_qk(x, heads=2)
    return S.contrib.interleaved_matmul_selfatt_valatt(x, dropout(S.softmax(scores)), heads=2)


def cross_attention(x):
    scores = S.contrib.interleaved_matmul_encdec_qk(S.var("queries", shape=(7, 50, 6)), x, heads=3)
    return S.contrib.interleaved_matmul_encdec_valatt(x, S.softmax(scores), heads=3)


def with_dropout(x):
    return S.batch_dot(S.Dropout(S.softmax(S.batch_dot(x, x, transpose_b=True))), x)


def limited(x, length=50):
    lengths = (S.arange(4 * length).reshape((4, length)) % (length + 1)).astype("int32")
    return attention(x, length=lengths, use_length=True)


def heads_apart(x, keys_order=(0, 2, 1, 3), length=50):
    """Self-attention of three heads, with the transposes around it that most models have."""

    def heads(x, order, shape):
        return x.reshape((4, length, 3, 4)).transpose(order).reshape(shape)

    is_turned = keys_order[-1] == 1
    queries, values = (heads(part, (0, 2, 1, 3), (12, length, 4)) for part in (x, S.cos(x)))
    keys = heads(S.sin(x), keys_order, (12, 4, length) if is_turned else (12, length, 4))
    mixed = S.batch_dot(S.softmax(S.batch_dot(queries, keys, transpose_b=not is_turned)), values)
    return mixed.reshape((4, 3, length, 4)).transpose((0, 2, 1, 3))


# The graph, its data's shape, and how many steps it takes. Images are transposed on their way in and out.
FUSED = {
    "norm, sum and ReLU": (lambda x: S.relu(x + norm(conv(x))), IMAGES, 3),
    "hard swish": (lambda x: hard_swish(norm(conv(x))), IMAGES, 3),
    "hard swish of a sum": (lambda x: hard_swish(conv(x, kernel=(1, 1), pad=(0, 0)) + x), IMAGES, 3),
    "swish": (lambda x: (y := conv(x)) * S.sigmoid(y), IMAGES, 3),
    "mish": (lambda x: mish(conv(x)), IMAGES, 3),
    "mish, depthwise": (lambda x: mish(conv(x, num_group=24)), IMAGES, 3),
    "mish, few filters": (lambda x: mish(conv(x, filters=5)), IMAGES, 3),
    "PReLU": (lambda x: S.LeakyReLU(conv(x, filters=5), act_type="prelu", name="p"), IMAGES, 3),
    "ELU of a dense layer": (
        lambda x: S.LeakyReLU(S.FullyConnected(x, num_hidden=70, name="a"), act_type="elu"),
        (20, 30),
        1,
    ),
    "norm and ReLU": (lambda x: S.relu(norm(x)), IMAGES, 1),
    "deconvolution": (lambda x: S.relu(norm(deconv(x, num_group=2))), IMAGES, 3),
    "deconvolution with a bias": (lambda x: S.tanh(deconv(x, no_bias=False)), IMAGES, 3),
    "separable": (
        lambda x: conv(
            conv(conv(x, "a", 48, kernel=(1, 1), pad=(0, 0)), "b", 48, num_group=48), "c", 8, kernel=(1, 1), pad=(0, 0)
        ),
        (8, 8, 61, 50),
        3,
    ),
    "maximum": (lambda x: S.Pooling(S.relu(conv(x)), kernel=(3, 3), stride=(2, 2), pad=(1, 1)), LARGE_IMAGES, 3),
    "maximum of partial windows": (
        lambda x: S.Pooling(conv(x, kernel=(5, 5)), kernel=(2, 2), stride=(2, 2), pooling_convention="full"),
        LARGE_IMAGES,
        3,
    ),
    "pointwise": (lambda x: conv(S.relu(conv(x)), "b", 4, kernel=(1, 1), pad=(0, 0)), LARGE_IMAGES, 3),
    "small groups": (lambda x: S.relu(x + norm(conv(x, filters=32, num_group=8))), (2, 32, 9, 7), 3),
    "attention": (attention, SEQUENCES, 3),
    "attention with a temperature": (lambda x: attention(x, lambda s: s * 0.3, temperature=2), SEQUENCES, 3),
    "attention with a mask": (lambda x: attention(x, masked), SEQUENCES, 3),
    "attention between transposes": (heads_apart, SEQUENCES, 3),
    "attention with transposed keys": (lambda x: heads_apart(x, (0, 2, 3, 1)), SEQUENCES, 3),
    "attention with lengths": (limited, SEQUENCES, 6),
    "attention of few queries, with lengths": (lambda x: limited(x, 7), (4, 7, 12), 6),
    "attention with a negative scale": (lambda x: attention(x, lambda s: s * -0.3), SEQUENCES, 3),
    "attention over many keys": (lambda x: heads_apart(x, length=150), (4, 150, 12), 3),
    "interleaved self-attention": (self_attention, (60, 3, 24), 1),
    "dropout": (with_dropout, SEQUENCES, 1),
    "interleaved, with dropout": (lambda x: self_attention(x, S.Dropout), (60, 3, 24), 1),
    "interleaved cross-attention": (cross_attention, SEQUENCES, 1),
}


def weights_read_twice(x):
    probabilities = S.softmax(S.batch_dot(x, x, transpose_b=True))
    return S.Group([S.batch_dot(probabilities, x), probabilities])


# These only look like patterns.
UNFUSED = {
    "softmax over the queries": (lambda x: attention(x, axis=1), SEQUENCES),
    "a product for a mask": (lambda x: attention(x, lambda s: s * S.var("m", shape=(4, 50, 50))), SEQUENCES),
    "weights that are read twice": (weights_read_twice, SEQUENCES),
    "a difference for a sum": (lambda x: S.relu(x - conv(x)), IMAGES),
    "a term that is read again": (lambda x: (conv(x) + x) * x, IMAGES),
    "slopes for each pixel": (lambda x: S.broadcast_mul(conv(x), S.var("m", shape=(1, 1, 9, 20))), IMAGES),
}


def bound(build, shape):
    symbol = build(S.var("data"))
    arrays = weights(symbol, data=shape)
    arrays["data"] *= 4
    return symbol.bind(mx.cpu(), arrays, aux_states=arrays)


@pytest.mark.parametrize("name", FUSED)
def test_it_fires(name):
    build, shape, count = FUSED[name]
    steps = steps_of(bound(build, shape).forward)
    assert len(steps) == count, steps


def outputs_of(name):
    return [output.asnumpy() for output in bound(*{**FUSED, **UNFUSED}[name][:2]).forward()]


@pytest.mark.parametrize("name", [*FUSED, *UNFUSED])
def test_it_equals_the_unfused_graph_on_the_original(original, name):
    for got, expected in zip(outputs_of(name), original(outputs_of, name), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)


def beyond_the_image(size, kernel, stride, dilate, pad):
    layer = {"kernel": (kernel, 3), "stride": (stride, 1), "dilate": (dilate, 2), "pad": (pad, 2)}
    return bound(lambda x: conv(x, **layer), (2, 8, size, 2)).forward()[0].asnumpy()


@pytest.mark.parametrize("axis", [(1, 3, 1, 1, 1), (2, 3, 2, 1, 1), (4, 3, 1, 6, 6), (2, 7, 1, 1, 3), (1, 4, 3, 2, 5)])
def test_taps_that_read_only_padding_change_nothing(original, axis):
    np.testing.assert_allclose(beyond_the_image(*axis), original(beyond_the_image, *axis), rtol=1e-4, atol=1e-4)


def training_step(executor):
    output = executor.forward(is_train=True)[0]
    executor.backward(output.sin())
    return [array.asnumpy() for array in [output, *executor.grad_arrays, *executor.aux_arrays] if array is not None]


def trained_both_ways(symbol, shape, frozen=(), tolerance=1e-5):
    """Compares the results, and returns the fused executor."""

    def trainable():
        arrays = weights(symbol, data=shape)
        gradients = {name: arrays[name].zeros_like() for name in symbol.list_arguments() if name not in frozen}
        return symbol.bind(mx.cpu(), arrays, gradients, aux_states=arrays)

    fused, unfused = trainable(), trainable()
    unfused.set_monitor_callback(lambda *_: None)
    for got, expected in zip(training_step(fused), training_step(unfused)):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=tolerance)
    return fused


@pytest.mark.parametrize("build", [lambda x: S.relu(norm(x), name="r"), lambda x: S.relu(norm(conv(x)), name="r")])
def test_norm_and_relu_are_one_step_in_training(build):
    fused = trained_both_ways(build(S.var("data")), IMAGES, tolerance=1e-3)
    assert not [
        step for step in steps_of(lambda: fused.forward(is_train=True)) if "relu" in step or "elementwise" in step
    ]


def of_itself(x):
    return S.batch_dot(S.softmax(S.batch_dot(x, x, transpose_b=True)), x)


def of_transposes(x):
    across = S.sin(x).swapaxes(1, 2)
    return S.batch_dot(S.softmax(S.batch_dot(x, across)), across * 2, transpose_b=True)


TRAINED = {
    **{name: case[:2] for name, case in FUSED.items() if "attention" in name},
    "one array for all": (of_itself, (3, 200, 5)),
    "transposed keys and values": (of_transposes, SEQUENCES),
}


@pytest.mark.parametrize("name", TRAINED)
def test_attention_is_trained_without_its_scores(name):
    build, shape = TRAINED[name]
    fused = trained_both_ways(build(S.var("data")), shape, frozen=["mask"])
    steps = steps_of(lambda: training_step(fused))
    assert not [step for step in steps if "softmax" in step and "attention" not in step]


@pytest.mark.parametrize("between", [masked, S.BlockGrad, S.make_loss, lambda s: S.contrib.gradientmultiplier(s, -2)])
def test_attention_keeps_the_gradients_of_what_lies_between(between):
    trained_both_ways(attention(S.var("data"), between), SEQUENCES)


def test_attention_drops_weights_in_training():
    executor = bound(with_dropout, SEQUENCES)
    kept = executor.forward()[0].asnumpy()
    assert abs(executor.forward(is_train=True)[0].asnumpy() - kept).max() > 0.1


def test_attention_has_a_second_derivative():
    def second_derivative(call):
        x = mx.nd.arange(120).reshape((2, 12, 5)).sin()
        x.attach_grad()
        with mx.autograd.record():
            [slope] = mx.autograd.grad(call(x).square(), [x], create_graph=True)
            total = slope.square().sum()
        total.backward()
        return x.grad.asnumpy()

    def plain(x):
        return mx.nd.batch_dot(mx.nd.batch_dot(x, x, transpose_b=True).softmax(), x)

    fused = mx.nd.CachedOp(of_itself(S.var("data")))
    np.testing.assert_allclose(second_derivative(fused), second_derivative(plain), rtol=1e-3, atol=1e-3)


def test_subnormal_weights_leave_the_callers_arithmetic_alone():
    tiny = mx.nd.array([[1e-40]])
    mx.nd.FullyConnected(mx.nd.ones((1, 1)), tiny, num_hidden=1, no_bias=True).wait_to_read()
    assert (tiny * 2).asscalar() == np.float32(1e-40) * np.float32(2) > 0
