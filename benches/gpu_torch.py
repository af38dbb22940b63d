"""The models of gpu_models.py, in PyTorch."""

from __future__ import annotations

from typing import Any

import torch
from gpu_settings import OPTIMIZERS, TOKENS
from torch import nn

torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
torch.backends.cudnn.benchmark = True
DEVICE = "cuda"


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


class Bert(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int = 768, heads: int = 12) -> None:
        super().__init__()
        self.words = nn.Embedding(30522, width)
        self.positions = nn.Parameter(torch.empty(TOKENS, 1, width))
        self.norm = nn.Sequential(nn.LayerNorm(width), nn.Dropout(0.1))
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(width, heads, 4 * width, 0.1, "gelu") for _ in range(12))
        self.classifier = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2))

    def forward(self, tokens: Any, lengths: Any) -> Any:
        x = self.norm(self.words(tokens) + self.positions)
        is_padding = torch.arange(TOKENS, device=lengths.device) >= lengths[:, None]
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=is_padding)
        return self.classifier(x.masked_fill(is_padding.T[:, :, None], 0)[0])


class Lstm(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(10000, 512)
        self.layers = nn.LSTM(512, 512, 2)
        self.classifier = nn.Linear(512, 10000)

    def forward(self, tokens: Any) -> Any:
        return self.classifier(self.layers(self.words(tokens))[0])


NETWORKS: dict[str, Any] = {"ResNet-50": resnet, "BERT": Bert, "LSTM": Lstm}


class Model:
    """As `gpu_models.Model`, with weights of the same distribution."""

    def __init__(self, name: str, batch: tuple[list[Any], Any], optimizer: str, dtype: str) -> None:
        self.net = NETWORKS[name]().to(DEVICE, getattr(torch, dtype))
        for layer in self.net.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.float()
        for key, weights in self.net.named_parameters():
            if weights.dim() > 1:
                nn.init.normal_(weights, std=0.02)
            elif "bias" in key:
                nn.init.zeros_(weights)
        inputs, labels = batch
        self.inputs = [torch.from_numpy(array).to(DEVICE) for array in inputs]
        self.labels = torch.from_numpy(labels).to(DEVICE, torch.int64).flatten()
        names = {"learning_rate": "lr", "momentum": "momentum", "epsilon": "eps"}
        options = {names[key]: value for key, value in OPTIMIZERS[optimizer].items()}
        kind = torch.optim.Adam if optimizer == "adam" else torch.optim.SGD
        self.optimizer = kind(self.net.parameters(), **options)

    def weight_count(self) -> int:
        return sum(weights.numel() for weights in self.net.parameters())

    def run(self, is_training: bool) -> Any:
        # Setting the mode visits every layer, which is no part of a step.
        if self.net.training != is_training:
            self.net.train(is_training)
        with torch.set_grad_enabled(is_training):
            return self.net(*self.inputs)

    def predict(self) -> Any:
        return self.run(False)

    def train(self) -> Any:
        loss = nn.functional.cross_entropy(self.run(True).flatten(0, -2), self.labels)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss
