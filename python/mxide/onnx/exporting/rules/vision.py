"""Resizing, cropping and pooling of images and their regions."""

from __future__ import annotations

import functools
from typing import Any, Sequence

from ...refusals import require
from ..builder import Dim, Tensor
from ..layer import Layer, rule

NEAREST = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def resized(images: Tensor, size: Sequence[Dim], **attributes: Any) -> Tensor:
    return images.apply("Resize", None, None, [*images.dims()[:2], *size], **attributes)


def averaging_matrix(images: Tensor, axis: int, count: int) -> Tensor:
    """A row for each of `count` outputs, with the weights of the pixels along an axis."""
    graph, length = images.graph, images.dim(axis)
    outputs = graph.positions(count).unsqueeze(1)
    starts = outputs * length // count
    ends = ((outputs + 1) * length + (count - 1)) // count
    pixels = graph.positions(length)
    return ((pixels >= starts) & (pixels < ends)).cast(images.dtype) / (ends - starts).cast(images.dtype)


@rule("_contrib_AdaptiveAvgPooling2D")
def adaptive_pooling(layer: Layer) -> Tensor:
    data = layer.data
    require(data.is_float, f"on {data.dtype}")
    size = [series[0] for series in layer.output.sizes[2:]]
    if size == [1, 1]:
        return data.apply("GlobalAveragePool")
    kernel = [length // count for length, count in zip(data.shape[2:], size) if length and length % count == 0]
    if len(kernel) == 2:
        return data.apply("AveragePool", kernel_shape=kernel, strides=kernel)
    narrowed = data.apply("MatMul", averaging_matrix(data, 3, size[1]).transpose([1, 0]))
    return averaging_matrix(data, 2, size[0]).apply("MatMul", narrowed)


def resized_length(layer: Layer, axis: int, side: str) -> Dim:
    fixed = layer.output.shape[axis]
    mode: str = layer["mode"]
    scale: float | None = layer[f"scale_{side}"]
    if fixed is not None:
        return fixed
    if mode == "like":
        return layer.inputs[1].dim(axis)
    if mode == "size" and scale is None:
        return int(layer[side])
    old = layer.graph.integers([layer.data.dim(axis)])
    odd = old % 2
    if mode == "size":
        return (old.cast("float32") * scale).cast("int64")
    if mode == "odd_scale":
        return ((old - odd).cast("float32") * scale).cast("int64") + odd
    return {"to_even_down": old - odd, "to_even_up": old + odd, "to_odd_down": old + odd - 1}.get(mode, old + 1 - odd)


@rule("_contrib_BilinearResize2D")
def bilinear_resize(layer: Layer) -> Tensor:
    require(layer.data.is_float, f"on {layer.data.dtype}")
    size = [resized_length(layer, 2, "height"), resized_length(layer, 3, "width")]
    coordinates = "align_corners" if layer["align_corners"] else "pytorch_half_pixel"
    return resized(layer.data, size, mode="linear", coordinate_transformation_mode=coordinates)


@rule("UpSampling")
def upsampling(layer: Layer) -> Tensor:
    data, *others = layer.inputs
    scale = layer["scale"]
    if layer["sample_type"] == "bilinear":
        return data.apply("ConvTranspose", *others, strides=[scale] * 2, pads=[scale // 2] * 4, group=data.fixed_dim(1))
    first = data.apply("Resize", None, layer.graph.constant([1, 1, scale, scale], "float32"), **NEAREST)
    parts = [first, *(resized(other, [data.dim(2) * scale, data.dim(3) * scale], **NEAREST) for other in others)]
    if layer["multi_input_mode"] == "concat":
        return layer.graph.concat(parts, 1)
    return functools.reduce(lambda total, part: total + part, parts)


@rule("Crop")
def crop(layer: Layer) -> Tensor:
    data = layer.data
    size = layer.inputs[1].dims()[2:] if len(layer.inputs) > 1 else layer["h_w"]
    starts = layer["offset"]
    if layer["center_crop"]:
        starts = [(whole - part) // 2 for whole, part in zip(data.dims()[2:], size)]
    return data.apply("Slice", starts, [start + length for start, length in zip(starts, size)], [2, 3])


@rule("_image_normalize")
def normalize(layer: Layer) -> Tensor:
    def per_channel(values: list[float]) -> Tensor:
        return layer.graph.constant(values[:1] if len(set(values)) == 1 else values, layer.data.dtype).along(0, 3)

    require(layer.data.is_float, f"on {layer.data.dtype}")
    return (layer.data - per_channel(layer["mean"])) / per_channel(layer["std"])


@rule("_image_resize")
def resize_image(layer: Layer) -> Tensor:
    """Bytes are refused, since no runtime rounds them as OpenCV does."""
    data = layer.data
    require(layer["interp"] == 1, f"with interp={layer['interp']}")
    require(data.is_float, f"on {data.dtype}")
    require(not layer["keep_ratio"] or None not in data.shape[-3:-1], "with keep_ratio on an image of free size")
    size = [*data.dims()[:-3], *(series[0] for series in layer.output.sizes[-3:-1]), data.dim(-1)]
    order = [0, 3, 1, 2] if data.rank == 4 else [2, 0, 1]
    planes = data.transpose(order).apply("Resize", None, None, [size[axis] for axis in order], mode="linear")
    return planes.transpose(order.index(axis) for axis in range(data.rank))


def image_indices(layer: Layer) -> tuple[Tensor, Tensor]:
    """Each region's image, and whether there is such an image. A region of none is padding, and gives zeros."""
    require(layer["spatial_scale"] > 0, f"with spatial_scale={layer['spatial_scale']}")
    named = layer.inputs[1].slice(1, 0, 1)
    indices = named.cast("int64")
    is_real = (indices >= 0) & (indices < layer.data.dim(0))
    return layer.graph.where(is_real, indices, 0), is_real.unsqueeze(2, 3)


@rule("ROIPooling")
def roi_pooling(layer: Layer) -> Tensor:
    data = layer.data
    regions = layer.inputs[1].cast(data.dtype)
    indices, is_real = image_indices(layer)
    safe = layer.graph.concat([indices.cast(regions.dtype), regions.slice(1, 1)], 1)
    scale = float(layer["spatial_scale"])
    return layer.graph.where(
        is_real, data.apply("MaxRoiPool", safe, pooled_shape=layer["pooled_size"], spatial_scale=scale), 0
    )


@rule("_contrib_ROIAlign")
def roi_align(layer: Layer) -> Tensor:
    layer.refuse("position_sensitive")
    data = layer.data
    regions = layer.inputs[1].cast(data.dtype)
    indices, is_real = image_indices(layer)
    attributes = {
        "output_height": layer["pooled_size"][0],
        "output_width": layer["pooled_size"][1],
        "sampling_ratio": max(layer["sample_ratio"], 0),
        "spatial_scale": float(layer["spatial_scale"]),
    }
    if layer["aligned"]:
        layer.graph.opset = 16
        attributes["coordinate_transformation_mode"] = "half_pixel"
    return layer.graph.where(is_real, data.apply("RoiAlign", regions.slice(1, 1), indices.squeeze(1), **attributes), 0)
