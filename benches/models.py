"""The steps that compare.py times. Each entry builds a model and returns a function that takes one step."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import mxnet as mx
from mxnet import gluon

Step = Callable[[], object]


def inference(name: str, batch: int) -> Step:
    """Through a bound executor, where the original applies its oneDNN fusion."""
    symbol = gluon.model_zoo.vision.get_model(name)(mx.sym.var("data"))
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", data=(batch, 3, 224, 224))
    for key, array in {**executor.arg_dict, **executor.aux_dict}.items():
        spread = (array.shape[0] / array.size) ** 0.5 if key.endswith("weight") else 0.1
        array[:] = mx.nd.random.normal(float(key.endswith(("gamma", "var"))), spread, array.shape)
    return lambda: executor.forward()[0].asnumpy()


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


def lstm_training() -> Step:
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Embedding(2000, 256), gluon.rnn.LSTM(512, 2), gluon.nn.Dense(2000, flatten=False))
    net.hybridize(static_alloc=True)
    return training(net, mx.nd.random.randint(0, 2000, (30, 16)).astype("float32"), "adam")


def perceptron_training() -> Step:
    net = gluon.nn.Sequential()
    net.add(gluon.nn.Dense(200, "relu"), gluon.nn.Dense(10))
    return training(net, mx.nd.random.normal(shape=(100, 784)), "adam")


STEPS: dict[str, Callable[[], Step]] = {
    "ResNet-50 inference, batch 1": partial(inference, "resnet50_v1", 1),
    "ResNet-50 inference, batch 8": partial(inference, "resnet50_v1", 8),
    "MobileNet v2 inference, batch 1": partial(inference, "mobilenetv2_1.0", 1),
    "ResNet-18 training, hybridized": resnet_training,
    "LSTM training, hybridized": lstm_training,
    "perceptron training, imperative": perceptron_training,
}
