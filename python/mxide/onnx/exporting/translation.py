"""Turns a described graph into ONNX nodes.

An operator with a rule of its own takes that. Any other is derived from what the library says of it: that it is a
view, an elementwise expression, or a composite of simpler operators.
"""

from __future__ import annotations

import contextlib
from typing import Sequence

import numpy

from ..refusals import Unsupported, require
from . import expressions
from .builder import Dim, Tensor
from .description import Description, Node, Shape
from .layer import RULES, Layer, Output


def is_covered(node: Node) -> bool:
    has_rule = node.operator in RULES and (node.parameters is not None or node.operator == "_sum_to")
    return has_rule or node.is_view or node.is_elementwise or node.is_composite


def translate(layer: Layer) -> list[Tensor]:
    node = layer.node
    require(is_covered(node), "")
    results = RULES.get(node.operator or "", derive)(layer)
    listed = [results] if isinstance(results, Tensor) else results
    return [conformed(tensor, output) for tensor, output in zip(listed, layer.outputs)]


def derive(layer: Layer) -> Sequence[Tensor]:
    if layer.node.is_view:
        return [view(layer, layer.data)]
    if layer.node.is_elementwise:
        return expressions.evaluate(layer)
    return expand(layer)


def conformed(tensor: Tensor, output: Output) -> Tensor:
    tensor = tensor.cast(output.dtype)
    if output.shape in [(), (1,)] and tensor.sizes != output.sizes:
        tensor = tensor.reshape([1] * len(output.shape))
    if tensor.sizes is None:
        tensor.shape = output.shape
        tensor.sizes = output.sizes
    return tensor


def view(layer: Layer, data: Tensor) -> Tensor:
    """The same elements in the output's shape."""
    output = layer.output
    if data.sizes == output.sizes:
        return data

    def is_copied(axis: int) -> bool:
        sizes = data.sizes or ()
        return axis < len(sizes) and data.shape[axis] is None and sizes[axis] == output.sizes[axis]

    # Reshape copies a dimension for 0, and infers one for -1. Any others are computed.
    dims: list[Dim] = [dim or 0 for dim in output.shape]
    unknown = [axis for axis, dim in enumerate(output.shape) if dim is None and not is_copied(axis)]
    for axis in unknown:
        if -1 in dims:
            dims[axis] = layer.output_dim(axis)
        else:
            dims[axis] = -1
            if axis != unknown[-1]:
                with contextlib.suppress(Unsupported):
                    dims[axis] = layer.output_dim(axis)
    return data.reshape(dims)


def output_of(samples: Sequence[Description], value: int, shape: Shape | None) -> Output:
    """`shape` holds the dimensions that the library has found to be fixed."""
    dtype = samples[0].dtypes[value]
    shapes = [sample.shapes[value] for sample in samples]
    known = [one for one in shapes if one is not None and None not in one]
    require(len(known) == len(shapes) and dtype is not None, "whose shape or type cannot be inferred")
    require(len({len(one) for one in known}) == 1, "whose rank depends on free dimensions")
    require(dtype != "bfloat16", "on bfloat16")
    require(0 not in known[0], "on an empty tensor")
    sizes = tuple(zip(*known))
    if shape is None or len(shape) != len(sizes):
        shape = (None,) * len(sizes)
    fixed = tuple(dim if set(series) == {dim} else None for dim, series in zip(shape, sizes))
    return Output(numpy.dtype(dtype), fixed, sizes)


def expand(layer: Layer) -> list[Tensor]:
    """The library expands a composite for fixed shapes. What differs among the samples follows the free dimensions."""
    require(all(node.expansion for node in layer.samples), "")
    samples = [Description(node.expansion or {}) for node in layer.samples]
    outlines = {repr([(node.operator, node.inputs, node.parameters) for node in one.nodes]) for one in samples}
    require(len(outlines) == 1, "with these free dimensions")
    for node in samples[0].nodes:
        if node.operator and not is_covered(node):
            # The names of the library's internal operators would tell a user nothing.
            raise Unsupported("" if node.parameters is None else f"by way of {node.operator}")

    tensors = dict(enumerate(layer.inputs))
    for nodes in zip(*(sample.nodes for sample in samples)):
        node = nodes[0]
        if node.operator is not None:
            inputs = [tensors[value] for value in node.operands]
            outputs = [output_of(samples, value, samples[0].shapes[value]) for value in node.outputs]
            inner = Layer(layer.graph, list(nodes), inputs, outputs, layer.inputs + layer.context)
            tensors.update(zip(node.outputs, translate(inner)))
    return [tensors[value] for value in samples[0].outputs]
