"""gpu_counts.py: counts what each step of a model asks of a GPU, on the emulator. It needs tests/gpu in PYTHONPATH.

A launch is a kernel, a call of cuBLAS or cuDNN, or a copy or a fill on the device, whether in a graph or not. Each
step ends by reading one result, which is one download and one wait.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Callable

import emulation
import gpu_models
import models
import mxnet as mx
import numpy as np
from mxnet import gluon

COLUMNS = ["launches", "replays", "captures", "uploads", "downloads", "waits"]
WARM_UP, STEPS = 10, 4


def inference(symbol: Any, *shape: int) -> Callable[[], object]:
    """From NumPy to NumPy."""
    executor = symbol.simple_bind(mx.gpu(), "null", data=shape)
    data = np.zeros(shape, "float32")
    return lambda: executor.forward(data=data)[0].asnumpy()


def gluon_resnet() -> Any:
    net = gluon.model_zoo.vision.resnet50_v1()
    net.initialize(mx.init.Zero(), mx.gpu())
    net.hybridize()
    return net


def gluon_inference() -> Callable[[], object]:
    net = gluon_resnet()
    data = np.zeros((1, 3, 224, 224), "float32")
    return lambda: net(mx.nd.array(data, mx.gpu())).asnumpy()


def gluon_training() -> Callable[[], object]:
    net = gluon_resnet()
    loss = gluon.loss.SoftmaxCELoss()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9})
    batch = [mx.nd.zeros(shape, mx.cpu_pinned()) for shape in [(2, 3, 64, 64), 2]]
    # As in a script, a step's results live until the next step has made its own.
    latest = {}

    def step() -> object:
        data, labels = (part.as_in_context(mx.gpu()) for part in batch)
        with mx.autograd.record():
            latest["output"] = net(data)
            latest["loss"] = loss(latest["output"], labels)
        latest["loss"].backward()
        trainer.step(2)
        return latest["loss"].asnumpy()

    return step


def training_of(name: str, net: Any, optimizer: str, dtype: str = "float32") -> Callable[[], object]:
    model = gpu_models.Model(net, gpu_models.batch_of(name, 2, dtype), optimizer, dtype)
    return lambda: model.train().asnumpy()


def module_training() -> Callable[[], object]:
    hidden = mx.sym.relu(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=64))
    scores = mx.sym.FullyConnected(hidden, num_hidden=10)
    net = mx.sym.SoftmaxOutput(scores, use_ignore=True, normalization="valid", name="softmax")
    module = mx.mod.Module(net, context=mx.gpu())
    module.bind([("data", (8, 100))], [("softmax_label", (8,))])
    module.init_params()
    module.init_optimizer()
    batch = mx.io.DataBatch([mx.nd.zeros((8, 100))], [mx.nd.zeros(8)])

    def step() -> object:
        module.forward_backward(batch)
        module.update()
        return module.get_outputs()[0].asnumpy()

    return step


MODELS: dict[str, Callable[[], Callable[[], object]]] = {
    "ResNet-50 inference, executor": lambda: inference(models.zoo("resnet50_v1"), 1, 3, 224, 224),
    "ResNet-50 inference, Gluon": gluon_inference,
    "ResNet-50 training, Gluon": gluon_training,
    "transformer inference, executor": lambda: inference(models.transformer(), 128, 1, 512),
    "narrow BERT training, Gluon": lambda: training_of("BERT", gpu_models.Bert(width=32, heads=2), "adam"),
    "LSTM training in f16, Gluon": lambda: training_of("LSTM", gpu_models.lstm(), "sgd", "float16"),
    "classifier training, Module": module_training,
}


def main() -> None:
    print(f"| each step after {WARM_UP} | {' | '.join(COLUMNS)} |\n" + "| --- " * (1 + len(COLUMNS)) + "|")
    for name, build in MODELS.items():
        step = build()
        for _ in range(WARM_UP):
            step()
        with emulation.counting() as counts:
            for _ in range(STEPS):
                step()
        print(f"| {name} | {' | '.join(f'{counts[column] / STEPS:.4g}' for column in COLUMNS)} |")
        del step
        mx.gpu().empty_cache()


if __name__ == "__main__":
    if "EMULATOR_ONLY_COUNTS" in os.environ:
        main()
    else:
        with tempfile.TemporaryDirectory() as directory:
            variables = {**os.environ, **emulation.build(Path(directory)), "EMULATOR_ONLY_COUNTS": "1"}
            sys.exit(subprocess.run([sys.executable, __file__], env=variables).returncode)
