"""Operators that reshape, move, join, cut, repeat or count out elements."""

from __future__ import annotations

import math
from typing import Any, Sequence

import numpy
import onnx
from mxnet import sym

from ...refusals import require
from ..node import Node, Value, rule
from ..sizes import Dim, Size, at_most, full, has_free, number, ones, positions, product
from .elementwise import where

# Further than any axis reaches. Files write "to the end" as the largest number of 32 or of 64 bits.
FAR = 2**31 - 1


@rule("Reshape")
def reshape(node: Node) -> Any:
    """The codes 0 and -1 mean the same to MXNet. They are kept, so that a file's fixed batch may change too."""
    data = node.data
    codes = node.get("shape", may_be_free=True)
    require(not (node["allowzero"] and 0 in codes), "on an empty tensor")
    if data.shape is None and not has_free(codes):
        return data.symbol.reshape(tuple(codes) or (1,))

    dims: list[Any] = [data.dims[axis] if code == 0 else code for axis, code in enumerate(codes)]
    inferred = dims.index(-1) if -1 in dims else None
    if inferred is not None:
        dims[inferred] = product(data.dims) // product([dim for dim in dims if dim != -1])
    for axis, (code, old) in enumerate(zip(codes, data.dims)):
        if isinstance(code, Size) and code == old:
            codes[axis] = 0
    if has_free(codes):
        return data.reshaped(dims)

    symbol = data.symbol.reshape(tuple(codes) or (1,))
    if inferred is not None and isinstance(dims[inferred], Size):
        dims[inferred] = dims[inferred].carried_by(symbol, inferred)
    return Value(data.dtype, tuple(dims), symbol)


@rule("Flatten")
def flatten(node: Node) -> Any:
    data, axis = node.data, node["axis"]
    if axis == 1 and data.shape is None:
        return sym.flatten(data.symbol)
    dims = (product(data.dims[:axis]), product(data.dims[axis:]))
    return Value(data.dtype, dims, sym.flatten(data.symbol)) if axis == 1 else data.reshaped(dims)


@rule("Squeeze")
def squeeze(node: Node) -> Any:
    data = node.data
    axes = node["axes"] or [axis for axis in range(data.rank) if data.fixed_dim(axis) == 1]
    return sym.squeeze(data.symbol, axis=tuple(axes)) if axes else data.symbol


@rule("Unsqueeze")
def unsqueeze(node: Node) -> Any:
    data = node.data
    axes = numpy.ravel(node["axes"]).tolist()
    if data.shape == ():
        return data.reshaped([1] * len(axes))
    result = data.symbol
    for axis in sorted(axis if axis >= 0 else axis + data.rank + len(axes) for axis in axes):
        result = sym.expand_dims(result, axis)
    return result


@rule("Transpose")
def transpose(node: Node) -> Any:
    return sym.transpose(node.data.symbol, axes=tuple(node["perm"] or ()))


@rule("DepthToSpace")
def depth_to_space(node: Node) -> Any:
    images, side = node.data.symbol, node["blocksize"]
    if node.get("mode", "DCR") == "CRD":
        images = images.reshape((0, -4, -1, side * side, -2)).swapaxes(1, 2).reshape((0, -3, -2))
    return sym.depth_to_space(images, side)


@rule("SpaceToDepth")
def space_to_depth(node: Node) -> Any:
    return sym.space_to_depth(node.data.symbol, node["blocksize"])


@rule("Concat")
def concat(node: Node) -> Any:
    parts = [value for value in node.present if not value.is_empty] or node.present
    return sym.concat(*(part.symbol for part in parts), dim=node.get("axis", 1))


@rule("Split")
def split(node: Node) -> Any:
    data, axis, count = node.data, node.get("axis", 0), node.output_count
    lengths = node["split"]
    if not lengths and node["num_outputs"] and not isinstance(data.dims[axis], Size):
        lengths = [math.ceil(data.fixed_dim(axis) / count)] * count
    if not lengths:
        return list(sym.split(data.symbol, num_outputs=count, axis=axis))
    starts = numpy.cumsum([0, *lengths[:-1]]).tolist()
    return [sym.slice_axis(data.symbol, axis, start, end) for start, end in zip(starts, [*starts[1:], None])]


def slice_ranges(node: Node) -> dict[int, slice]:
    starts, ends = (node.get(name, may_be_free=True) for name in ["starts", "ends"])
    axes = node["axes"] or range(len(starts))
    steps = node["steps"] or [1] * len(starts)
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps):
        axis = axis if axis >= 0 else axis + node.data.rank
        if step < 0 and isinstance(start, int) and start < -1:
            # Going backwards from before the first element, ONNX takes that one, and Python none.
            start = max(start, -node.data.fixed_dim(axis))
        ranges[axis] = slice(start, end, step)
    return ranges


@rule("Slice")
def slice_(node: Node) -> Any:
    result = node.data.symbol
    # None where a new free length arises.
    dims: list[Any] = node.data.dims
    bounds: list[tuple[Any, ...]] = [(None, None, None)] * len(dims)
    for axis, cut in slice_ranges(node).items():
        length = dims[axis]
        if has_free([cut.start, cut.stop]):
            result, dims[axis] = between_free_bounds(result, axis, cut, length)
            continue
        start, end = (max(-FAR, min(bound, FAR)) for bound in (cut.start, cut.stop))
        reaches_end = end == (FAR if cut.step > 0 else -FAR)
        bounds[axis] = (start, None if reaches_end else end, cut.step)
        if not isinstance(length, Size):
            dims[axis] = len(range(length)[cut])
        elif bounds[axis] != (0, None, 1):
            dims[axis] = None
    begins, ends, steps = zip(*bounds)
    return Value(node.dtype, tuple(dims), sym.slice(result, begin=begins, end=ends, step=steps))


def between_free_bounds(symbol: Any, axis: int, cut: slice, length: Dim) -> tuple[Any, Dim]:
    """The slice and its length. A bound that turns out to lie beyond the axis is an error when the model runs."""
    start, end = cut.start, cut.stop
    require(cut.step == 1, "with steps between free bounds")
    require(all(isinstance(bound, Size) or bound >= 0 for bound in (start, end)), "between a free and a negative bound")
    if not isinstance(start, Size):
        tail = sym.slice_axis(symbol, axis, start, None)
        return sym.slice_like(tail, ones([*[1] * axis, end - start], "int8"), axes=(axis,)), end - start
    if not isinstance(end, Size) and end >= FAR:
        end = length
    count = at_most(end, f"({end}-({start}))", number(end) - number(start))
    return sym.take(symbol, sym.broadcast_add(positions(count), number(start)), axis=axis, mode="raise"), count


def padded(symbol: Any, starts: Sequence[int], ends: Sequence[int], filler: Any, mode: str = "constant") -> Any:
    widths = tuple(width for pair in zip(starts, ends) for width in pair)
    return sym.pad(symbol, mode=mode, pad_width=widths, constant_value=filler) if any(widths) else symbol


@rule("Pad")
def pad(node: Node) -> Any:
    data, mode = node.data, node["mode"]
    require(mode in ("constant", "edge", "reflect"), f"with mode={mode}")
    widths = node["pads"] or node["paddings"]
    axes = node["axes"] or range(data.rank)
    starts, ends = [0] * data.rank, [0] * data.rank
    for axis, start, end in zip(axes, widths, widths[len(axes) :]):
        starts[axis], ends[axis] = start, end

    result = data.symbol
    if min(widths, default=0) < 0:
        stops = tuple(end if end < 0 else None for end in ends)
        result = sym.slice(result, begin=tuple(max(-start, 0) for start in starts), end=stops)
        starts, ends = ([max(width, 0) for width in side] for side in (starts, ends))
    return padded(result, starts, ends, node.scalar("constant_value", node.get("value", 0)) + 0, mode)


@rule("Expand")
def expand(node: Node) -> Any:
    data = node.data
    target = node.get("shape", may_be_free=True)
    require(0 not in target, "on an empty tensor")
    rank = max(data.rank, len(target))
    pairs = zip([1] * (rank - data.rank) + data.dims, [1] * (rank - len(target)) + target)
    # Of two different free lengths, either may turn out to be 1.
    dims = [new if old in (1, new) else old if new == 1 else fixed_one(old, new) for old, new in pairs]
    return Value(data.dtype, tuple(dims), sym.broadcast_mul(data.symbol, ones(target, data.dtype)))


def fixed_one(*dims: Dim) -> Any:
    return next((dim for dim in dims if not isinstance(dim, Size)), None)


@rule("Tile")
def tile(node: Node) -> Any:
    require(node.version >= 6, "of operator set 1")
    data = node.data
    repeats = node.get("repeats", may_be_free=True)
    if not has_free(repeats):
        require(0 not in repeats, "on an empty tensor")
        return sym.tile(data.symbol, tuple(repeats) or (1,))
    spread = data.reshaped([part for dim in data.dims for part in (1, dim)])
    copies = sym.broadcast_mul(spread.symbol, ones([part for count in repeats for part in (count, 1)], data.dtype))
    dims = tuple(count * dim for count, dim in zip(repeats, data.dims))
    return Value(data.dtype, dims, copies.reshape((-3,) * data.rank))


@rule("ConstantOfShape")
def constant_of_shape(node: Node) -> Any:
    dims = node.get("input", may_be_free=True)
    filler = 0 if node["value"] is None else onnx.numpy_helper.to_array(node["value"]).item()
    if 0 in dims and not has_free(dims):
        return node.constant(numpy.empty(dims, node.dtype))
    return Value(node.dtype, tuple(dims), full(dims, filler + 0, node.dtype))


@rule("Range")
def range_(node: Node) -> Any:
    start, step = node.scalar("start"), node.scalar("delta")
    limit = node.scalar("limit", may_be_free=True)
    node.ignore("stash_type")
    if not isinstance(limit, Size):
        count = max(math.ceil((limit - start) / step), 0)
        return node.constant((start + step * numpy.arange(count)).astype(node.dtype))
    require(step > 0, "downwards to a free limit")
    length = (limit + (step - 1 - start)) // step
    return Value(node.dtype, (length,), sym.contrib.arange_like(ones([length], node.dtype), start=start, step=step))


@rule("Trilu")
def triangle(node: Node) -> Any:
    data = node.data
    rows, columns = (positions(length) for length in data.dims[-2:])
    offsets = sym.broadcast_sub(columns.reshape((1, -1)), rows.reshape((-1, 1)))
    diagonal = node.scalar("k", 0)
    is_kept = offsets >= diagonal if node["upper"] else offsets <= diagonal
    return where(is_kept, data.symbol, full([1], 0, data.dtype))
