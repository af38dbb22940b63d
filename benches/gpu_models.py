"""The models that gpu.py times and gpu_counts.py counts, in Gluon. gpu_torch.py has the same in PyTorch.

Each takes the arrays of a batch, and gives scores whose last axis has the classes.
"""

from __future__ import annotations

from typing import Any

import mxnet as mx
import numpy as np
from gpu_settings import OPTIMIZERS, TOKENS
from mxnet import gluon
from mxnet.gluon import nn


def sequential(*layers: Any) -> Any:
    net = nn.HybridSequential()
    net.add(*layers)
    return net


def normalised(outputs: int, side: int, stride: int = 1) -> Any:
    return sequential(nn.Conv2D(outputs, side, stride, side // 2, use_bias=False), nn.BatchNorm())


class Bottleneck(gluon.HybridBlock):  # type: ignore[misc]
    """That of Gluon's `resnet50_v1`, but without its biases."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        parts = [normalised(width, 1, stride), nn.Activation("relu"), normalised(width, 3), nn.Activation("relu")]
        self.body = sequential(*parts, normalised(4 * width, 1))
        self.shortcut = None if inputs == 4 * width else normalised(4 * width, 1, stride)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.relu(self.body(x) + (x if self.shortcut is None else self.shortcut(x)))


def resnet() -> Any:
    layers = [normalised(64, 7, 2), nn.Activation("relu"), nn.MaxPool2D(3, 2, 1)]
    inputs = 64
    for width, count in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for index in range(count):
            layers.append(Bottleneck(inputs, width, 2 if index == 0 and width > 64 else 1))
            inputs = 4 * width
    return sequential(*layers, nn.GlobalAvgPool2D(), nn.Dense(1000))


class EncoderLayer(gluon.HybridBlock):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.projections = nn.Dense(3 * width, flatten=False)
        self.mix = nn.Dense(width, flatten=False)
        widen = nn.Dense(4 * width, flatten=False)
        self.feed_forward = sequential(widen, nn.GELU(), nn.Dropout(0.1), nn.Dense(width, flatten=False))
        self.attention_norm = nn.LayerNorm()
        self.output_norm = nn.LayerNorm()
        self.dropout = nn.Dropout(0.1)

    def hybrid_forward(self, F: Any, x: Any, row_lengths: Any) -> Any:
        parts = self.projections(x)
        scores = F.contrib.interleaved_matmul_selfatt_qk(parts, heads=self.heads)
        weights = self.dropout(F.softmax(scores, row_lengths, use_length=True))
        mixed = F.contrib.interleaved_matmul_selfatt_valatt(parts, weights, heads=self.heads)
        x = self.attention_norm(x + self.dropout(self.mix(mixed)))
        return self.output_norm(x + self.dropout(self.feed_forward(x)))


class Bert(gluon.HybridBlock):  # type: ignore[misc]
    """BERT-base as a classifier. As in GluonNLP, its masks are lengths."""

    def __init__(self, width: int = 768, heads: int = 12) -> None:
        super().__init__()
        self.heads = heads
        self.words = nn.Embedding(30522, width)
        self.positions = self.params.get("positions_weight", shape=(TOKENS, 1, width))
        self.norm = sequential(nn.LayerNorm(), nn.Dropout(0.1))
        self.layers = sequential(*(EncoderLayer(width, heads) for _ in range(12)))
        self.classifier = sequential(nn.Dense(width, "tanh"), nn.Dense(2))

    def hybrid_forward(self, F: Any, tokens: Any, lengths: Any, positions: Any) -> Any:
        x = self.norm(F.broadcast_add(self.words(tokens), positions))
        row_lengths = lengths.repeat(self.heads).reshape((-1, 1)).broadcast_axes(axis=1, size=TOKENS)
        for layer in self.layers:
            x = layer(x, row_lengths)
        x = F.SequenceMask(x, lengths, use_sequence_length=True)
        return self.classifier(x.slice_axis(axis=0, begin=0, end=1).squeeze(axis=0))


def lstm() -> Any:
    """A language model of two layers."""
    return sequential(nn.Embedding(10000, 512), gluon.rnn.LSTM(512, 2), nn.Dense(10000, flatten=False))


def batch_of(name: str, size: int, dtype: str) -> tuple[list[Any], Any]:
    """Random inputs and labels, in NumPy. Sequences have the axes (steps, batch)."""
    random = np.random.RandomState(0)

    def integers(low: int, high: int, *shape: int) -> Any:
        return random.randint(low, high, shape).astype("int32")

    if name == "ResNet-50":
        return [random.standard_normal((size, 3, 224, 224)).astype(dtype)], integers(0, 1000, size)
    if name == "BERT":
        return [integers(0, 30522, TOKENS, size), integers(TOKENS // 2, TOKENS + 1, size)], integers(0, 2, size)
    return [integers(0, 10000, 35, size)], integers(0, 10000, 35, size)


class Model:
    """A hybridized network with random weights, and one batch, on the GPU."""

    def __init__(self, net: Any, batch: tuple[list[Any], Any], optimizer: str, dtype: str = "float32") -> None:
        self.net = net
        net.cast(dtype)
        net.initialize(mx.init.Normal(0.02), mx.gpu())
        net.hybridize(static_alloc=True)
        inputs, labels = batch
        self.inputs = [mx.nd.array(array, mx.gpu(), dtype=array.dtype) for array in inputs]
        self.labels = mx.nd.array(labels, mx.gpu(), dtype=labels.dtype)
        self.loss = gluon.loss.SoftmaxCELoss()
        self.loss.hybridize()
        self.trainer = gluon.Trainer(net.collect_params(), optimizer, dict(OPTIMIZERS[optimizer]))

    def weight_count(self) -> int:
        return sum(each.data().size for each in self.net.collect_params().values() if each.grad_req != "null")

    def predict(self) -> Any:
        return self.net(*self.inputs)

    def train(self) -> Any:
        with mx.autograd.record():
            loss = self.loss(self.predict(), self.labels).mean()
        loss.backward()
        self.trainer.step(1)
        return loss
