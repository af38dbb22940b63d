"""gpu.py: times ResNet-50 and a transformer on a GPU, beside PyTorch's eager mode, both in f32 with TF32."""

from __future__ import annotations

import statistics
import time
from typing import Any, Callable

import models
import mxnet as mx
import torch
from torch import nn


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


def milliseconds(step: Callable[[], object], wait: Callable[[], object]) -> float:
    times = []
    for _ in range(25):
        start = time.perf_counter()
        step()
        wait()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[5:])


def ours(symbol: Any, shape: tuple[int, ...], trains: bool) -> float:
    requests = {name: "write" if trains and name != "data" else "null" for name in symbol.list_arguments()}
    executor = symbol.simple_bind(mx.gpu(), requests, data=shape)
    heads = mx.nd.ones_like(executor.outputs[0])
    return milliseconds(lambda: (executor.forward(trains), trains and executor.backward(heads)), mx.nd.waitall)


def theirs(net: Any, shape: tuple[int, ...], trains: bool) -> float:
    net, data = net.cuda().train(trains), torch.zeros(shape, device="cuda")

    def step() -> None:
        with torch.set_grad_enabled(trains):
            output = net(data)
        if trains:
            net.zero_grad()
            output.backward(torch.ones_like(output))

    return milliseconds(step, torch.cuda.synchronize)


if __name__ == "__main__":
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    print("| step | mxide, ms | PyTorch, ms | speed-up |\n" + "| --- " * 4 + "|")
    for batch in (1, 32):
        for name, symbol, net, shape in [
            ("ResNet-50", models.zoo("resnet50_v1"), resnet(), (batch, 3, 224, 224)),
            ("transformer", models.transformer(), transformer(), (128, batch, 512)),
        ]:
            times = ours(symbol, shape, batch > 1), theirs(net, shape, batch > 1)
            task = "training" if batch > 1 else "inference"
            print(f"| {name} {task}, batch {batch} | {times[0]:.2f} | {times[1]:.2f} | {times[1] / times[0]:.2f} |")
