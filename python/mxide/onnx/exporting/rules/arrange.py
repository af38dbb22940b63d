"""Operators that move, join, cut, repeat or count out elements."""

from __future__ import annotations

from typing import Sequence

import numpy

from ...refusals import require
from ..builder import FIRST, LAST, Dim, Tensor, product
from ..layer import Layer, rule
from ..translation import view


@rule("transpose", "_np_transpose", "_permute")
def transpose(layer: Layer) -> Tensor:
    rank = layer.data.rank
    return layer.data.transpose(axis % rank for axis in layer["axes"] or reversed(range(rank)))


def swapped(data: Tensor, rank: int, first: int, second: int) -> Tensor:
    order = list(range(rank))
    order[first], order[second] = order[second], order[first]
    return data.transpose(order)


@rule("SwapAxis")
def swap_axes(layer: Layer) -> Tensor:
    return swapped(layer.data, layer.data.rank, layer["dim1"], layer["dim2"])


@rule("depth_to_space", "space_to_depth")
def move_blocks(layer: Layer) -> Tensor:
    operator = "DepthToSpace" if layer.node.operator == "depth_to_space" else "SpaceToDepth"
    images = layer.data if layer.data.is_float else layer.data.cast("float64")
    return images.apply(operator, blocksize=layer["block_size"])


@rule("squeeze", "_np_squeeze")
def squeeze(layer: Layer) -> Tensor:
    require(layer["axis"] is not None or None not in layer.data.shape, "without axis, where a free dimension may be 1")
    return view(layer, layer.data)


@rule("Concat", "_rnn_param_concat", mixes_types=True)
def concat(layer: Layer) -> Tensor:
    return layer.graph.concat(layer.inputs, layer["dim"])


@rule("_npi_concatenate", mixes_types=True)
def concatenate(layer: Layer) -> Tensor:
    # The registry does not list this parameter, so it comes as text.
    axis = layer.get("axis", "0")
    if axis == "None":
        return layer.graph.concat([part.reshape([-1]) for part in layer.inputs], 0)
    return layer.graph.concat(layer.inputs, int(axis))


@rule("stack", "_npi_stack")
def stack(layer: Layer) -> Tensor:
    return layer.graph.concat([part.unsqueeze(layer["axis"]) for part in layer.inputs], layer["axis"])


@rule("SliceChannel", "_split_v2")
def split(layer: Layer) -> Sequence[Tensor]:
    data = layer.data
    axis = layer["axis"] % data.rank
    count = len(layer.outputs)
    if layer.node.operator == "SliceChannel":
        parts = layer.graph.emit_several("Split", [data], [None] * count, axis=axis)
    else:
        starts: list[Dim] = layer["indices"]
        if layer["sections"] > 0:
            # The first parts take one more each, until nothing is left over.
            length = layer.graph.integers([data.dim(axis)])
            each = length // count
            starts = [each * part + (length - each * count).minimum(part) for part in range(count)]
        parts = [data.slice(axis, start, end) for start, end in zip(starts, [*starts[1:], LAST])]
    is_squeezed = len(layer.output.shape) < data.rank
    return [part.squeeze(axis) for part in parts] if is_squeezed else parts


def slice_of(layer: Layer, data: Tensor) -> Tensor:
    ranges = []
    for axis, (start, end) in enumerate(zip(layer["begin"], layer["end"])):
        step = (layer["step"][axis] if layer["step"] else None) or 1
        if (start, end, step) != (None, None, 1):
            default_start, default_end = (0, LAST) if step > 0 else (-1, FIRST)
            ranges.append((default_start if start is None else start, default_end if end is None else end, axis, step))
    if not ranges:
        return data
    starts, ends, axes, steps = map(list, zip(*ranges))
    return data.apply("Slice", starts, ends, axes, *([] if set(steps) == {1} else [steps]))


@rule("slice")
def slice_(layer: Layer) -> Tensor:
    return slice_of(layer, layer.data)


@rule("slice_axis")
def slice_axis(layer: Layer) -> Tensor:
    return layer.data.slice(layer["axis"], layer["begin"], LAST if layer["end"] is None else layer["end"])


@rule("slice_like")
def slice_like(layer: Layer) -> Tensor:
    data, like = layer.inputs
    axes = sorted({axis % data.rank for axis in layer["axes"] or range(data.rank)})
    return data.apply("Slice", [0] * len(axes), [like.dim(axis) for axis in axes], axes)


@rule("_slice_assign", "_slice_assign_scalar")
def assign_slice(layer: Layer) -> Tensor:
    graph, data = layer.graph, layer.data
    places = slice_of(layer, graph.positions(product(data.dims())).reshape(data.dims())).reshape([-1])
    if len(layer.inputs) > 1:
        values = layer.inputs[1].reshape([-1])
    else:
        values = graph.constant(layer["scalar"], data.dtype).apply("Expand", places.apply("Shape"))
    return data.reshape([-1]).apply("ScatterElements", places, values).reshape(data.dims())


@rule("reverse", "_npi_flip")
def reverse(layer: Layer) -> Tensor:
    rank = layer.data.rank
    named = [axis % rank for axis in (range(rank) if layer["axis"] is None else layer["axis"])]
    axes = [axis for axis in range(rank) if named.count(axis) % 2]
    count = len(axes)
    return layer.data.apply("Slice", [-1] * count, [FIRST] * count, axes, [-1] * count) if axes else layer.data


@rule("Pad")
def pad(layer: Layer) -> Tensor:
    widths = layer["pad_width"]
    return layer.data.apply("Pad", widths[::2] + widths[1::2], layer["constant_value"], mode=layer["mode"])


@rule("broadcast_to", "_npi_broadcast_to")
def broadcast_to(layer: Layer) -> Tensor:
    kept = 0 if layer.node.operator == "broadcast_to" else -2
    return layer.data.apply("Expand", [1 if dim == kept else dim for dim in layer["shape"]])


def stretched(data: Tensor, axes: Sequence[int], lengths: Sequence[Dim]) -> Tensor:
    dims: list[Dim] = [1] * data.rank
    for axis, length in zip(axes, lengths):
        dims[axis] = length
    return data.apply("Expand", dims)


@rule("broadcast_axis")
def broadcast_axis(layer: Layer) -> Tensor:
    return stretched(layer.data, layer["axis"] or [], layer["size"] or [])


@rule("broadcast_like")
def broadcast_like(layer: Layer) -> Tensor:
    data, like = layer.inputs
    if layer["lhs_axes"] is None or layer["rhs_axes"] is None:
        return data.apply("Expand", like.dims())
    return stretched(data, layer["lhs_axes"], [like.dim(axis) for axis in layer["rhs_axes"]])


@rule("tile")
def tile(layer: Layer) -> Tensor:
    repeats = layer["reps"] or []
    added = len(repeats) - layer.data.rank
    return layer.data.unsqueeze(*range(added)).apply("Tile", [1] * -added + repeats)


def repeated(data: Tensor, dims: list[Dim], axis: int, count: Dim) -> Tensor:
    copies: list[Dim] = [1] * (len(dims) + 1)
    copies[axis + 1] = count
    # Reshape keeps a dimension for 0.
    merged = [*[0] * axis, -1, *dims[axis + 1 :]]
    return data.unsqueeze(axis + 1).apply("Expand", copies).reshape(merged)


@rule("repeat")
def repeat(layer: Layer) -> Tensor:
    data = layer.data
    if layer["axis"] is None:
        return repeated(data.reshape([-1]), [-1], 0, layer["repeats"])
    return repeated(data, data.dims(), layer["axis"] % data.rank, layer["repeats"])


def counted(layer: Layer, start: float, length: Dim) -> Tensor:
    steps = layer.graph.positions(length) // int(layer["repeat"])
    if layer.output.dtype.kind == "f":
        return steps.cast("float64") * float(layer["step"]) + start
    return steps * int(layer["step"]) + int(start)


@rule("_arange", "_npi_arange")
def arange(layer: Layer) -> Tensor:
    start_is_stop = layer["stop"] is None and not layer["infer_range"]
    return counted(layer, 0 if start_is_stop else layer["start"], layer.output_dim(0))


@rule("_contrib_arange_like")
def arange_like(layer: Layer) -> Tensor:
    if layer["axis"] is not None:
        return counted(layer, layer["start"], layer.data.dim(layer["axis"]))
    return counted(layer, layer["start"], product(layer.data.dims())).reshape(layer.data.dims())


@rule("_linspace")
def linspace(layer: Layer) -> Tensor:
    # The registry does not list `endpoint`, so it comes as text.
    endpoint = layer.get("endpoint", "1").lower() in ("1", "true")
    return layer.graph.constant(numpy.linspace(layer["start"], layer["stop"], layer.output.sizes[0][0], endpoint))


@rule("_eye", "_npi_eye")
def eye(layer: Layer) -> Tensor:
    (rows, *_), (columns, *_) = layer.output.sizes
    return layer.graph.constant(numpy.eye(rows, columns, layer["k"]))


@rule("shape_array")
def shape_array(layer: Layer) -> Tensor:
    require(layer.data.rank > 0, "of a scalar")
    return layer.graph.integers(layer.data.dims())


@rule("size_array")
def size_array(layer: Layer) -> Tensor:
    return layer.graph.integers([product(layer.data.dims())])
