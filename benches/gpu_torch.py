"""The models of gpu.py, in PyTorch."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import nn

torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True


class Bottleneck(nn.Module):  # type: ignore[misc]
    """With the stride in its first convolution, as Gluon's `resnet50_v1` has it."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        parts = [normalised(inputs, width, 1, stride), nn.ReLU(True), normalised(width, width, 3), nn.ReLU(True)]
        self.body = nn.Sequential(*parts, normalised(width, 4 * width, 1))
        self.shortcut = nn.Identity() if inputs == 4 * width else normalised(inputs, 4 * width, 1, stride)

    def forward(self, x: Any) -> Any:
        return torch.relu_(self.body(x) + self.shortcut(x))


def normalised(inputs: int, outputs: int, side: int, stride: int = 1) -> Any:
    return nn.Sequential(nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False), nn.BatchNorm2d(outputs))


def resnet() -> Any:
    layers, inputs = [normalised(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for index in range(count):
            layers.append(Bottleneck(inputs, width, 2 if index == 0 and width > 64 else 1))
            inputs = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


def transformer() -> Any:
    return nn.Sequential(*(nn.TransformerEncoderLayer(512, 8, 2048, 0.0, "gelu") for _ in range(2)))


def step_of(name: str, shape: tuple[int, ...], trains: bool) -> Callable[[], None]:
    """It waits for the GPU."""
    net = (resnet() if name == "ResNet-50" else transformer()).cuda().train(trains)
    data = torch.zeros(shape, device="cuda")

    def step() -> None:
        with torch.set_grad_enabled(trains):
            output = net(data)
        if trains:
            net.zero_grad()
            output.backward(torch.ones_like(output))
        torch.cuda.synchronize()

    return step
