"""The operators that `amp.init()` leaves with a mix of 16-bit and float32 inputs."""

import mxnet as mx
import numpy as np
import pytest
from mxnet.contrib import amp
from networks import weights

S = mx.sym


def attention(F, queries, keys_values):
    scores = F.contrib.interleaved_matmul_encdec_qk(queries, keys_values, heads=2)
    return F.contrib.interleaved_matmul_encdec_valatt(keys_values, F.softmax(scores), heads=2)


def deformable(F, data, offsets, mask, weight):
    return F.contrib.ModulatedDeformableConvolution(
        data, offsets, mask, weight, kernel=(1, 1), num_filter=2, no_bias=True
    )


CASES = {
    "prelu": (lambda F, x, slopes: F.LeakyReLU(x, slopes, act_type="prelu"), [(2, 3, 4), (3,)]),
    "values": (lambda F, *x: F.contrib.interleaved_matmul_selfatt_valatt(*x, heads=2), [(3, 1, 12), (2, 3, 3)]),
    "attention": (attention, [(3, 2, 4), (5, 2, 8)]),
    "concat": (lambda F, *parts: F.concat(*parts), [(2, 3, 2), (2, 1, 2)]),
    "deformable": (deformable, [(1, 2, 3, 3), (1, 2, 3, 3), (1, 1, 3, 3), (2, 2, 1, 1)]),
    "sampler": (lambda F, *x: F.BilinearSampler(*x), [(1, 2, 3, 3), (1, 2, 2, 2)]),
    "transformer": (
        lambda F, *x: F.SpatialTransformer(*x, target_shape=(2, 2), transform_type="affine", sampler_type="bilinear"),
        [(1, 2, 3, 3), (1, 6)],
    ),
}


def output_and_gradients(function, arrays, dtypes, is_hybrid):
    inputs = [mx.nd.array(array) for array in arrays]
    for array in inputs:
        array.attach_grad()

    def model(F, *inputs):
        return function(F, *[F.amp_cast(array, dtype=dtype) for array, dtype in zip(inputs, dtypes)])

    with mx.autograd.record():
        if is_hybrid:
            variables = [S.var(f"x{index}") for index in range(len(inputs))]
            output = mx.gluon.SymbolBlock(model(S, *variables), variables)(*inputs)
        else:
            output = model(mx.nd, *inputs)
    output.backward()
    return [array.asnumpy() for array in [output, *(array.grad for array in inputs)]]


@pytest.mark.parametrize("is_hybrid", [False, True])
@pytest.mark.parametrize("narrow", ["float16", amp.amp.bfloat16], ids=["float16", "bfloat16"])
@pytest.mark.parametrize("name", CASES)
def test_a_mix_is_computed_in_float32(name, narrow, is_hybrid):
    function, shapes = CASES[name]
    rng = np.random.RandomState(0)
    # Both narrow types hold these exactly.
    arrays = [(2 * rng.randint(-16, 16, shape) + 1) / 32 for shape in shapes]
    expected = output_and_gradients(function, arrays, ["float32"] * len(shapes), is_hybrid)
    for chosen in range(len(shapes)):
        dtypes = [narrow if index == chosen else "float32" for index in range(len(shapes))]
        output, *gradients = output_and_gradients(function, arrays, dtypes, is_hybrid)
        assert output.dtype == "float32"
        np.testing.assert_allclose(output, expected[0], atol=1e-5)
        for got, wanted in zip(gradients, expected[1:]):
            np.testing.assert_allclose(got, wanted, rtol=2e-2, atol=2e-2)


def test_a_converted_model_casts_again_after_a_mix():
    parts = S.FullyConnected(S.var("data"), num_hidden=12, flatten=False, name="parts")
    scores = S.softmax(S.contrib.interleaved_matmul_selfatt_qk(parts, heads=2))
    symbol = S.FullyConnected(
        S.contrib.interleaved_matmul_selfatt_valatt(parts, scores, heads=2), num_hidden=3, name="out"
    )
    arrays = weights(symbol, data=(3, 2, 5))
    converted = amp.convert_symbol(symbol, "bfloat16", data_names=["data"])
    got, expected = (model.bind(mx.cpu(), arrays).forward()[0].asnumpy() for model in [converted, symbol])
    np.testing.assert_allclose(got, expected, atol=0.05 * np.abs(expected).max())


@pytest.mark.parametrize(("first_type", "expected"), [("float16", 1), ("float32", 0)])
def test_layers_hand_on_float32_unless_a_cast_rounds_it(first_type, expected):
    """float16 cannot hold the first layer's 2049."""
    hidden = S.relu(S.FullyConnected(S.var("data"), num_hidden=1, name="first"))
    symbol = S.FullyConnected(hidden if expected else hidden.astype("float16"), num_hidden=1, name="second")
    values = {
        "data": [[1]],
        "first_weight": [[1]],
        "first_bias": [2048],
        "second_weight": [[1]],
        "second_bias": [-2048],
    }
    arrays = {
        name: mx.nd.array(value, dtype="float16" if "second" in name else first_type) for name, value in values.items()
    }
    [output] = symbol.bind(mx.cpu(), arrays).forward()
    assert (output.dtype, output.asnumpy().item()) == (np.float16, expected)
