"""Operators that read or write elements by indices or by a condition."""

from __future__ import annotations

from typing import Any

from mxnet import sym

from ...refusals import require
from ..node import Node, Value, rule


@rule("Gather")
def gather(node: Node) -> Any:
    data, indices = node.present
    # A negative index counts from the end.
    taken = sym.take(data.symbol, indices.symbol, axis=node["axis"], mode="wrap")
    return sym.squeeze(taken, axis=node["axis"]) if indices.rank == 0 else taken


def own_positions(indices: Any, axis: int, rank: int) -> Any:
    """Each element's position along one axis."""
    line = sym.contrib.arange_like(indices, axis=axis).reshape((1,) * axis + (-1,) + (1,) * (rank - axis - 1))
    return sym.broadcast_like(line, indices)


def element_coordinates(indices: Value, axis: int) -> Any:
    rank, places = indices.rank, indices.cast("int64")
    return sym.stack(*(places if other == axis % rank else own_positions(places, other, rank) for other in range(rank)))


def slice_coordinates(indices: Value, batch_rank: int) -> Any:
    """MXNet has the coordinates along the first axis, and needs one more."""
    rows = indices.symbol if indices.rank > 1 else indices.symbol.reshape((1, -1))
    columns = list(sym.split(rows, num_outputs=indices.fixed_dim(-1), axis=-1, squeeze_axis=True))
    return sym.stack(*(own_positions(columns[0], axis, indices.rank - 1) for axis in range(batch_rank)), *columns)


@rule("GatherElements")
def gather_elements(node: Node) -> Any:
    data, indices = node.present
    return sym.gather_nd(data.symbol, element_coordinates(indices, node["axis"]))


@rule("GatherND")
def gather_nd(node: Node) -> Any:
    data, indices = node.present
    gathered = sym.gather_nd(data.symbol, slice_coordinates(indices, node.get("batch_dims", 0)))
    return gathered if indices.rank > 1 else sym.squeeze(gathered, axis=0)


@rule("Scatter", "ScatterElements", "ScatterND")
def scatter(node: Node) -> Any:
    data, indices, updates = node.present
    shape = tuple(data.fixed_dim(axis) for axis in range(data.rank))
    values = updates.symbol
    if node.operator != "ScatterND":
        coordinates = element_coordinates(indices, node["axis"])
    else:
        coordinates = slice_coordinates(indices, 0)
        values = sym.expand_dims(values, 0) if indices.rank == 1 and updates.rank > 0 else values
    is_written = sym.scatter_nd(sym.ones_like(values), coordinates, shape)
    return sym.where(is_written, sym.scatter_nd(values, coordinates, shape), data.symbol)


@rule("Compress")
def compress(node: Node) -> Any:
    data, condition = node.present
    axis = node["axis"]
    rows = data.symbol.reshape((-1,)) if axis is None else data.symbol
    position = 0 if axis is None else axis % data.rank
    # The condition may be shorter than the axis.
    shortened = sym.slice_like(rows, condition.symbol.reshape((1,) * position + (-1,)), axes=(position,))
    return sym.contrib.boolean_mask(shortened, condition.symbol, axis=position)


@rule("ReverseSequence")
def reverse_sequence(node: Node) -> Any:
    data, lengths = node.present
    require({node["time_axis"], node["batch_axis"]} == {0, 1}, "with equal axes")
    return sym.SequenceReverse(data.symbol, lengths.symbol, use_sequence_length=True, axis=node["time_axis"])
