"""Makes the calls that have changed since the installed front end, of MXNet 1.4 to 1.7, and prints its version.

It runs on Python 3.6.
"""

import json

import mxnet as mx
import numpy as np
from mxnet import nd, sym

RELEASE = tuple(map(int, mx.__version__.split(".")[:2]))
RANDOM = np.random.RandomState(0)


def close(array, expected, tolerance=1e-5):
    np.testing.assert_allclose(array.asnumpy(), expected, atol=tolerance)


def arguments_by_position():
    x = np.log([[1, 3], [3, 3]])
    if RELEASE < (1, 6):
        close(nd.softmax(nd.array(x), 0), [[0.25, 0.5], [0.75, 0.5]])
        close(sym.softmax(sym.var("x"), 0).eval(x=nd.array(x))[0], [[0.25, 0.5], [0.75, 0.5]])
    if RELEASE < (1, 5):
        assert nd.norm(nd.array(x), 2, 1, True).shape == (2, 1)
        assert nd.contrib.BilinearResize2D(nd.ones((1, 1, 2, 2)), 3, 5).shape == (1, 1, 3, 5)


def network():
    layer = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=4, name="conv")
    layer = sym.Activation(sym.BatchNorm(layer), "relu")
    symbol = sym.FullyConnected(sym.FullyConnected(layer * layer, num_hidden=8), num_hidden=3, name="last")
    shapes, _, state_shapes = symbol.infer_shape(data=(4, 3, 6, 6))
    arguments = {name: nd.array(RANDOM.uniform(0, 0.3, shape)) for name, shape in zip(symbol.list_arguments(), shapes)}
    states = {name: nd.ones(shape) / 2 for name, shape in zip(symbol.list_auxiliary_states(), state_shapes)}
    return symbol, arguments.pop("data"), arguments, states


def predict(symbol, data, arguments, states):
    return symbol.bind(mx.cpu(), dict(arguments, data=data), aux_states=states).forward()[0]


def quantization():
    symbol, data, arguments, states = network()
    expected = predict(symbol, data, arguments, states).asnumpy()
    options = {"label_names": None, "excluded_sym_names": ["last"], "calib_mode": "naive"}
    if RELEASE >= (1, 6):
        options["quantize_mode"] = "full"
    small, *weights = mx.contrib.quantization.quantize_model(
        symbol, arguments, states, calib_data=mx.io.NDArrayIter(data, batch_size=4), **options
    )
    operators = [node["op"].replace("_contrib_", "") for node in json.loads(small.tojson())["nodes"]]
    assert [operators.count(name) for name in ["quantized_conv", "FullyConnected"]] == [1, 1], operators
    assert ("quantized_batch_norm" in operators) == (RELEASE >= (1, 6)) and "min_calib_range" in small.tojson()
    close(predict(small, data, *weights), expected, 0.1 * abs(expected).max())
    fused = small.get_backend_symbol("MKLDNN_POST_QUANTIZE" if RELEASE == (1, 4) else "MKLDNN_QUANTIZE")
    close(predict(fused, data, *weights), expected, 0.1 * abs(expected).max())


def partitioning():
    symbol, data, arguments, states = network()
    arrays = [dict(arguments, data=data), states][: 1 if RELEASE == (1, 6) else 2]
    fused = symbol.optimize_for("MKLDNN", *arrays, an_option=1)
    assert "_sg_mkldnn_conv" in fused.tojson()
    close(predict(fused, data, arguments, states), predict(symbol, data, arguments, states).asnumpy(), 1e-3)


def numpy_functions():
    with mx.np_shape():
        x = mx.np.array([[1], [2]], dtype="float64")
        x.attach_grad()
        with mx.autograd.record():
            y = mx.np.broadcast_to(x, (2, 3)) + mx.np.ones_like(x) + mx.np.zeros_like(x)
        y.backward()
        close(y, [[2] * 3, [3] * 3])
        close(x.grad, [[3], [3]])
        assert y.dtype == "float64"
        order = mx.np.arange(50)
        # That of 1.6 returns a copy.
        shuffled = mx.np.random.shuffle(order)
        order = shuffled if RELEASE == (1, 6) else order
        assert order.asnumpy().tolist() != sorted(order.asnumpy()) == list(range(50))
        saved = sym.np.broadcast_to(sym.var("x").as_np_ndarray(), (2, 3)).tojson()
        assert ('"_np_broadcast_to"' in saved) == (RELEASE == (1, 6))


def nesterov_momentum():
    """Up to 1.5, its state is a sum of gradients."""
    for dtype in ["float32", "float16"]:
        optimizer = mx.optimizer.NAG(learning_rate=0.25, momentum=0.5, multi_precision=True)
        weight = nd.ones(1, dtype=dtype)
        state = optimizer.create_state_multi_precision(0, weight)
        for _ in range(2):
            optimizer.update_multi_precision(0, weight, nd.ones(1, dtype=dtype), state)
        close(weight, [1 - 0.25 * (1.5 + 1.75)])
        if dtype == "float32":
            close(state, [1.5 if RELEASE < (1, 6) else -0.25 * 1.5])


arguments_by_position()
nesterov_momentum()
quantization()
if RELEASE >= (1, 6):
    partitioning()
    numpy_functions()
print(mx.__version__, mx.base._LIB._name)
