"""Networks with repeatable weights, for either library."""

import zlib

import mxnet as mx
import numpy as np


def weights(symbol, **shapes):
    """An array for every argument and auxiliary state."""
    argument_shapes, _, auxiliary_shapes = symbol.infer_shape(**shapes)
    arrays = {}
    for name, shape in zip(
        symbol.list_arguments() + symbol.list_auxiliary_states(), argument_shapes + auxiliary_shapes
    ):
        rng = np.random.RandomState(zlib.crc32(name.encode()))
        if name.endswith(("gamma", "var")):
            values = rng.uniform(0.5, 1, shape)
        else:
            values = rng.standard_normal(shape) * (np.prod(shape[1:]) ** -0.5 if name.endswith("weight") else 0.5)
        arrays[name] = mx.nd.array(values)
    return arrays


def zoo(name):
    return mx.gluon.model_zoo.vision.get_model(name, classes=10, prefix="net_")(mx.sym.var("data"))


def save_checkpoint(prefix, name, shape):
    symbol = zoo(name)
    arrays = weights(symbol, data=shape)
    auxiliary = {name: arrays.pop(name) for name in symbol.list_auxiliary_states()}
    del arrays["data"]
    mx.model.save_checkpoint(prefix, 0, symbol, arrays, auxiliary)
