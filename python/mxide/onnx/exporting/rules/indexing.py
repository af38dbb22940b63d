"""Operators that choose elements by indices or by a condition."""

from __future__ import annotations

from ..builder import Dim, Tensor
from ..layer import Layer, rule


def within(indices: Tensor, length: Dim, mode: str) -> Tensor:
    """Indices in int64, brought into an axis. Under "raise", the runtime refuses what lies beyond its end."""
    whole = indices.cast("int64")
    count = indices.graph.integers([length]).reshape([])
    if mode == "clip":
        return whole.apply("Clip", 0, count - 1)
    return whole % count if mode == "wrap" else whole


@rule("take")
def take(layer: Layer) -> Tensor:
    data, indices = layer.inputs
    return data.apply("Gather", within(indices, data.dim(layer["axis"]), layer["mode"]), axis=layer["axis"])


@rule("Embedding", "_contrib_SparseEmbedding")
def embedding(layer: Layer) -> Tensor:
    indices, weight = layer.inputs
    return weight.apply("Gather", within(indices, layer["input_dim"], "clip"))


@rule("pick", "batch_take")
def pick(layer: Layer) -> Tensor:
    data, indices = layer.inputs
    axis = layer.get("axis", -1) % data.rank
    dims = data.dims()
    places = within(indices, dims[axis], layer.get("mode", "clip")).reshape([*dims[:axis], 1, *dims[axis + 1 :]])
    picked = data.apply("GatherElements", places, axis=axis)
    if layer.node.operator == "batch_take":
        return picked.reshape(indices.dims())
    return picked if layer["keepdims"] else picked.squeeze(axis)


@rule("gather_nd")
def gather_nd(layer: Layer) -> Tensor:
    data, indices = layer.inputs
    return data.apply("GatherND", indices.cast("int64").transpose([*range(1, indices.rank), 0]))


@rule("one_hot")
def one_hot(layer: Layer) -> Tensor:
    graph = layer.graph
    # ONNX's own would count a negative index from the end.
    is_named = layer.data.cast("int64").unsqueeze(-1).equals(graph.positions(layer["depth"]))
    return graph.where(is_named, graph.constant(layer["on_value"], layer.output.dtype), layer["off_value"])


@rule("where")
def where(layer: Layer) -> Tensor:
    condition, yes, no = layer.inputs
    flags = condition.cast(bool)
    return layer.graph.where(flags.along(0, yes.rank) if condition.rank < yes.rank else flags, yes, no)


@rule("_contrib_boolean_mask")
def boolean_mask(layer: Layer) -> Tensor:
    return layer.data.apply("Compress", layer.inputs[1].cast(bool), axis=layer["axis"])
