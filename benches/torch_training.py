"""The training steps and the small calls of models.py, in PyTorch's eager mode."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import torch
from gpu_torch import normalised
from torch import nn

Step = Callable[[], None]


class Basic(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = 1 if inputs == width else 2
        self.body = nn.Sequential(normalised(inputs, width, 3, stride), nn.ReLU(True), normalised(width, width, 3))
        self.shortcut = nn.Identity() if stride == 1 else normalised(inputs, width, 1, stride)

    def forward(self, x: Any) -> Any:
        return torch.relu_(self.body(x) + self.shortcut(x))


class Language(nn.Module):  # type: ignore[misc]
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.words = nn.Embedding(2000, 256)
        self.recurrence = layer(256, 512, 2)
        self.head = nn.Linear(512, 2000)

    def forward(self, x: Any) -> Any:
        return self.head(self.recurrence(self.words(x))[0]).flatten(0, 1)


def training(net: Any, data: Any, rule: Any) -> Step:
    labels = torch.zeros(len(net(data)), dtype=torch.long)
    optimizer = rule(net.parameters(), 1e-4)

    def step() -> None:
        net.zero_grad()
        nn.functional.cross_entropy(net(data), labels).backward()
        optimizer.step()

    return step


def resnet_training() -> Step:
    layers, inputs = [normalised(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for width in (64, 128, 256, 512):
        layers += [Basic(inputs, width), Basic(width, width)]
        inputs = width
    net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))
    last = {"memory_format": torch.channels_last}
    return training(net.to(**last), torch.randn(8, 3, 128, 128).to(**last), torch.optim.SGD)


ADAM = partial(torch.optim.Adam, fused=True)


def language_training(layer: Any) -> Step:
    return training(Language(layer), torch.randint(2000, (30, 16)), ADAM)


def perceptron_training() -> Step:
    return training(nn.Sequential(nn.Linear(784, 200), nn.ReLU(True), nn.Linear(200, 10)), torch.randn(100, 784), ADAM)


def small_calls() -> Step:
    a, b = torch.ones(4), torch.ones(4)

    def step() -> None:
        for _ in range(500):
            torch.relu(a + b)

    return step


STEPS: dict[str, Callable[[], Step]] = {
    "ResNet-18 training": resnet_training,
    "LSTM training": partial(language_training, nn.LSTM),
    "GRU training": partial(language_training, nn.GRU),
    "perceptron training, imperative": perceptron_training,
    "1,000 small calls": small_calls,
}
