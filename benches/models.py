"""The steps that compare.py times. Each entry builds a model and returns a function that takes one step."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import mxnet as mx
from mxnet import gluon
from mxnet.contrib.quantization import quantize_model
from peers import noise

Step = Callable[[], object]


def zoo(name: str) -> Any:
    return gluon.model_zoo.vision.get_model(name)(mx.sym.var("data"))


def transformer() -> Any:
    """Two encoder layers of 512 features."""
    sym, x = mx.sym, mx.sym.var("data")
    dense = partial(sym.FullyConnected, flatten=False)
    for _ in range(2):
        parts = dense(x, num_hidden=3 * 512)
        weights = sym.softmax(sym.contrib.interleaved_matmul_selfatt_qk(parts, heads=8))
        mixed = sym.contrib.interleaved_matmul_selfatt_valatt(parts, weights, heads=8)
        x = sym.LayerNorm(x + dense(mixed, num_hidden=512))
        x = sym.LayerNorm(x + dense(sym.LeakyReLU(dense(x, num_hidden=2048), act_type="gelu"), num_hidden=512))
    return x


def detector() -> Any:
    """A backbone with leaky ReLUs and two heads, the finer of which joins an upsampled map to an earlier one."""
    sym = mx.sym

    def block(x: Any, filters: int, side: int = 3, stride: int = 1) -> Any:
        window = {"kernel": (side, side), "pad": (side // 2,) * 2, "stride": (stride, stride)}
        return sym.LeakyReLU(sym.BatchNorm(sym.Convolution(x, num_filter=filters, no_bias=True, **window)), slope=0.1)

    maps = [block(sym.var("data"), 16)]
    for filters in (32, 64, 128, 256, 512):
        x = block(maps[-1], filters, stride=2)
        maps.append(x + block(block(x, filters // 2, 1), filters))
    finer = sym.concat(sym.UpSampling(block(maps[-1], 128, 1), scale=2, sample_type="nearest"), maps[-2])
    heads = [sym.Convolution(block(x, 256), kernel=(1, 1), num_filter=255) for x in (maps[-1], finer)]
    return sym.concat(*(head.transpose((0, 2, 3, 1)).reshape((0, -1, 85)) for head in heads)).sigmoid()


def segmenter() -> Any:
    """A U-Net, with few channels on large images."""
    sym = mx.sym

    def block(x: Any, filters: int) -> Any:
        for _ in range(2):
            x = sym.relu(sym.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=filters))
        return x

    halving = {"kernel": (2, 2), "stride": (2, 2)}
    maps = [block(sym.var("data"), 16)]
    for filters in (32, 64, 128):
        maps.append(block(sym.Pooling(maps[-1], **halving), filters))
    x = maps.pop()
    for filters in (64, 32, 16):
        x = block(sym.concat(sym.Deconvolution(x, num_filter=filters, no_bias=False, **halving), maps.pop()), filters)
    return sym.Convolution(x, kernel=(1, 1), num_filter=3)


def bound(symbol: Any, *shape: int) -> Any:
    """With the same weights each time, and the input that the peers get."""
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", data=shape)
    mx.random.seed(0)
    for key, array in {**executor.arg_dict, **executor.aux_dict}.items():
        spread = (array.shape[0] / array.size) ** 0.5 if key.endswith("weight") else 0.1
        array[:] = mx.nd.random.normal(float(key.endswith(("gamma", "var"))), spread, array.shape)
    executor.arg_dict["data"][:] = noise(shape)
    return executor


def prediction(executor: Any) -> Step:
    return lambda: executor.forward()[0].asnumpy()


def inference(name: str) -> Step:
    """Through a bound executor, where the original applies its oneDNN fusion."""
    build, shape = GRAPHS[name]
    return prediction(bound(build(), *shape))


def export(symbol: Any, shape: tuple[int, ...], path: str) -> None:

    executor = bound(symbol, *shape)
    weights = {key: array for key, array in {**executor.arg_dict, **executor.aux_dict}.items() if key != "data"}
    mx.onnx.export_model(symbol, weights, [shape], ["float32"], path)


def bound_in_int8(symbol: Any, *shape: int) -> Any:
    floats = bound(symbol, *shape)
    weights, data = dict(floats.arg_dict), {"data": floats.arg_dict["data"]}
    options = {"label_names": None, "calib_mode": "naive", "quantized_dtype": "auto", "logger": None}
    symbol, weights, states = quantize_model(
        symbol.get_backend_symbol("MKLDNN_QUANTIZE"),
        {name: array for name, array in weights.items() if name not in data},
        floats.aux_dict,
        calib_data=mx.io.NDArrayIter(data),
        **options,
    )
    return symbol.get_backend_symbol("MKLDNN_QUANTIZE").bind(mx.cpu(), {**weights, **data}, None, "null", states)


def gluon_inference(name: str, shape: tuple[int, ...], is_hybridized: bool) -> Step:
    net, data = gluon.model_zoo.vision.get_model(name), mx.nd.random.normal(shape=shape)
    net.initialize(mx.init.Xavier())
    net.hybridize(is_hybridized, static_alloc=True, static_shape=True)
    return lambda: net(data).asnumpy()


def training(net: Any, data: Any, optimizer: str) -> Step:
    net.initialize(mx.init.Xavier())
    labels, loss = mx.nd.zeros(net(data).shape[:-1]), gluon.loss.SoftmaxCrossEntropyLoss()
    trainer = gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 1e-4})

    def step() -> None:
        with mx.autograd.record():
            value = loss(net(data), labels)
        value.backward()
        trainer.step(len(data))

    return step


def resnet_training() -> Step:
    net = gluon.model_zoo.vision.resnet18_v1()
    net.hybridize(static_alloc=True, static_shape=True)
    return training(net, mx.nd.random.normal(shape=(8, 3, 128, 128)), "sgd")


def language_training(layer: Any) -> Step:
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Embedding(2000, 256), layer(512, 2), gluon.nn.Dense(2000, flatten=False))
    net.hybridize(static_alloc=True)
    return training(net, mx.nd.random.randint(0, 2000, (30, 16)).astype("float32"), "adam")


def perceptron_training() -> Step:
    net = gluon.nn.Sequential()
    net.add(gluon.nn.Dense(200, "relu"), gluon.nn.Dense(10))
    return training(net, mx.nd.random.normal(shape=(100, 784)), "adam")


def small_calls() -> Step:
    """A step's milliseconds are one call's microseconds."""
    a, b = mx.nd.ones(4), mx.nd.ones(4)

    def step() -> None:
        for _ in range(500):
            mx.nd.relu(a + b)

    return step


GRAPHS: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
    "ResNet-50, batch 1": (partial(zoo, "resnet50_v1"), (1, 3, 224, 224)),
    "ResNet-50, batch 8": (partial(zoo, "resnet50_v1"), (8, 3, 224, 224)),
    "MobileNet v2": (partial(zoo, "mobilenetv2_1.0"), (1, 3, 224, 224)),
    "Inception v3": (partial(zoo, "inceptionv3"), (1, 3, 299, 299)),
    "DenseNet-121": (partial(zoo, "densenet121"), (1, 3, 224, 224)),
    "YOLO-like detector": (detector, (1, 3, 416, 416)),
    "U-Net": (segmenter, (1, 3, 192, 320)),
    "transformer encoder": (transformer, (200, 2, 512)),
}
STEPS: dict[str, Callable[[], Step]] = {
    **{name: partial(inference, name) for name in GRAPHS},
    "ResNet-50 in int8, batch 1": lambda: prediction(bound_in_int8(zoo("resnet50_v1"), 1, 3, 224, 224)),
    "ResNet-34 v2, Gluon, 193 x 257": partial(gluon_inference, "resnet34_v2", (2, 3, 193, 257), True),
    "MobileNet, Gluon, imperative": partial(gluon_inference, "mobilenet1.0", (1, 3, 224, 224), False),
    "ResNet-18 training": resnet_training,
    "LSTM training": partial(language_training, gluon.rnn.LSTM),
    "GRU training": partial(language_training, gluon.rnn.GRU),
    "perceptron training, imperative": perceptron_training,
    "1,000 small calls": small_calls,
}
