"""Convolutions and pooling."""

from __future__ import annotations

from typing import Any

import numpy

from ...refusals import require
from ..builder import Tensor
from ..layer import Layer, rule


def is_channels_last(layer: Layer) -> bool:
    return bool((layer["layout"] or "").endswith("C"))


def channels_first(layer: Layer, images: Tensor) -> Tensor:
    rank = layer.data.rank
    return images.transpose([0, rank - 1, *range(1, rank - 1)]) if is_channels_last(layer) else images


def in_own_layout(layer: Layer, images: Tensor) -> Tensor:
    return images.transpose([0, *range(2, layer.data.rank), 1]) if is_channels_last(layer) else images


def spatial_shape(layer: Layer) -> list[int | None]:
    return list(layer.data.shape[1:-1] if is_channels_last(layer) else layer.data.shape[2:])


def window(layer: Layer) -> dict[str, Any]:
    count = len(layer["kernel"])
    return {
        "kernel_shape": layer["kernel"],
        "strides": layer.per_axis("stride", count, 1),
        "dilations": layer.per_axis("dilate", count, 1),
        "pads": layer.per_axis("pad", count, 0) * 2,
        "group": layer["num_group"],
    }


def convolved(layer: Layer, operator: str, attributes: dict[str, Any]) -> Tensor:
    data, weight, *bias = layer.inputs
    result = channels_first(layer, data).apply(operator, channels_first(layer, weight), *bias, **attributes)
    return in_own_layout(layer, result)


@rule("Convolution", "Convolution_v1")
def convolution(layer: Layer) -> Tensor:
    return convolved(layer, "Conv", window(layer))


@rule("Deconvolution")
def deconvolution(layer: Layer) -> Tensor:
    attributes = window(layer)
    count = len(layer["kernel"])
    if not any(layer["target_shape"] or []):
        return convolved(layer, "ConvTranspose", {**attributes, "output_padding": layer.per_axis("adj", count, 0)})
    for axis, (length, target) in enumerate(zip(spatial_shape(layer), layer["target_shape"])):
        require(length is not None, "with target_shape on an image of free size")
        span = (layer["kernel"][axis] - 1) * attributes["dilations"][axis] + 1
        excess = ((length or 0) - 1) * attributes["strides"][axis] + span - target
        attributes["pads"][axis] = excess - excess // 2
        attributes["pads"][count + axis] = excess // 2
    return convolved(layer, "ConvTranspose", attributes)


class Windows:
    """Pooling's geometry. ONNX's `ceil_mode` drops a window that MXNet keeps, so padding at the end stands for it."""

    def __init__(self, layer: Layer) -> None:
        self.kernel = layer["kernel"]
        count = len(self.kernel)
        self.strides = layer.per_axis("stride", count, 1)
        self.pads = layer["pad"] if any(layer["pad"] or []) else [0] * count
        # How far the last window may reach past the padded image.
        self.overhangs = []
        for length, kernel, stride, pad in zip(spatial_shape(layer), self.kernel, self.strides, self.pads):
            if layer["pooling_convention"] == "valid":
                self.overhangs.append(0)
            elif layer["pooling_convention"] == "same" and count == 1:
                self.overhangs.append(kernel - 1)
            else:
                self.overhangs.append(stride - 1 if length is None else (kernel - length - 2 * pad) % stride)
        self.ends = [pad + overhang for pad, overhang in zip(self.pads, self.overhangs)]
        # Runtimes refuse padding that could hold a whole window.
        self.are_never_empty = all(end < kernel for end, kernel in zip(self.ends, self.kernel))

    def pool(self, operator: str, images: Tensor, filler: Any, **attributes: Any) -> Tensor:
        if self.are_never_empty:
            attributes["pads"] = self.pads + self.ends
        else:
            images = padded(images, self.pads, self.ends, filler)
        return images.apply(operator, kernel_shape=self.kernel, strides=self.strides, **attributes)

    def mean_over_kernel(self, images: Tensor) -> Tensor:
        return self.pool("AveragePool", images, 0, count_include_pad=1)

    def mean(self, images: Tensor, counts_padding: bool) -> Tensor:
        if counts_padding and not any(self.overhangs):
            return self.mean_over_kernel(images)
        if self.are_never_empty and not (counts_padding and any(self.pads)):
            return self.pool("AveragePool", images, 0, count_include_pad=0)
        # The share of each window that counts, which never includes the overhang.
        size = images.apply("Shape").slice(0, 2)
        ones = images.graph.constant(1, images.dtype).apply("Expand", size).unsqueeze(0, 1)
        counted = padded(
            padded(ones, self.pads, self.pads, int(counts_padding)), [0] * len(self.pads), self.overhangs, 0
        )
        shares = counted.apply("AveragePool", kernel_shape=self.kernel, strides=self.strides)
        return self.mean_over_kernel(images) / shares.maximum(1 / int(numpy.prod(self.kernel)))


def padded(images: Tensor, starts: list[int], ends: list[int], filler: Any) -> Tensor:
    return images.apply("Pad", [0, 0, *starts, 0, 0, *ends], filler) if any(starts + ends) else images


def pooled(layer: Layer, images: Tensor, kind: str) -> Tensor:
    if layer["global_pool"]:
        if kind == "sum":
            return images.reduce("Sum", range(2, layer.data.rank))
        return images.apply("GlobalMaxPool" if kind == "max" else "GlobalAveragePool")
    windows = Windows(layer)
    if kind == "max":
        return windows.pool("MaxPool", images, numpy.finfo(images.dtype).min)
    if kind == "sum":
        return windows.mean_over_kernel(images) * int(numpy.prod(windows.kernel))
    return windows.mean(images, layer["count_include_pad"] is not False)


@rule("Pooling")
def pooling(layer: Layer) -> Tensor:
    require(layer.data.is_float or layer.data.dtype.itemsize == 1, f"on {layer.data.dtype}")
    images = channels_first(layer, layer.data if layer.data.is_float else layer.data.cast("float32"))
    if layer["pool_type"] != "lp":
        return in_own_layout(layer, pooled(layer, images, layer["pool_type"]))
    # Unlike ONNX's LpPool, it keeps the signs.
    power = layer["p_value"]
    sums = pooled(layer, images.apply("Pow", power), "sum")
    return in_own_layout(layer, sums.apply("Sign") * sums.apply("Abs").apply("Pow", 1 / power))


@rule("_contrib_DeformableConvolution", "_contrib_ModulatedDeformableConvolution", mixes_types=True)
def deformable_convolution(layer: Layer) -> Tensor:
    """Gathers each tap's bilinear sample, and convolves the patches with a kernel of 1 by 1."""
    graph = layer.graph
    is_modulated = "Modulated" in (layer.node.operator or "")
    data, offsets = layer.inputs[:2]
    weight, *bias = layer.inputs[2 + is_modulated :]
    attributes = window(layer)
    groups = layer["num_deformable_group"]
    taps = numpy.indices(layer["kernel"]).reshape(2, -1, 1, 1)
    count = taps.shape[1]
    size = offsets.dims()[2:]

    def neighbours(axis: int) -> list[tuple[Tensor, Tensor]]:
        """The pixel on each side of a sample, with its weight, as (batch, group, tap, row, column)."""
        starts = graph.positions(size[axis]).along(axis, 2) * attributes["strides"][axis] - attributes["pads"][axis]
        regular = starts + graph.constant(taps[axis] * attributes["dilations"][axis], "int64")
        shifts = offsets.reshape([0, groups, count, 2, *size]).apply("Gather", graph.constant(axis, "int64"), axis=3)
        place = regular.cast(data.dtype) + shifts
        last = graph.number(data.dim(2 + axis) - 1, data.dtype)
        if not is_modulated:
            # Its samples are 0 before the first pixel, and equal the last pixel for one more.
            place = graph.where((place >= 0) & (place < last + 1), place.minimum(last), -2)
        before = place.apply("Floor")
        sides = [(before, 1 - (place - before)), (before + 1, place - before)]
        return [
            (pixel.maximum(0).minimum(last).cast("int64"), graph.where((pixel >= 0) & (pixel <= last), share, 0))
            for pixel, share in sides
        ]

    depth = data.dim(1) // groups
    planes = data.reshape([0, groups, depth, -1])
    terms = []
    for row, row_share in neighbours(0):
        for column, column_share in neighbours(1):
            pixels = (row * data.dim(3) + column).reshape([0, 0, 1, -1]).apply("Expand", [1, 1, depth, 1])
            terms.append(
                planes.apply("GatherElements", pixels, axis=3) * (row_share * column_share).reshape([0, 0, 1, -1])
            )
    patches = graph.emit("Sum", *terms)
    if is_modulated:
        patches = patches * layer.inputs[2].reshape([0, groups, 1, -1])
    images = patches.reshape([0, data.dim(1) * count, *size])
    return images.apply("Conv", weight.reshape([0, -1, 1, 1]), *bias, kernel_shape=[1, 1], group=layer["num_group"])
