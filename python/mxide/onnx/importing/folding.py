"""Operators on known elements, above all on shapes, whose elements may be of the class `Size`."""

from __future__ import annotations

import functools
from typing import Any, Callable

import numpy
import onnx

from ..refusals import Unsupported
from .node import Node
from .rules.arrange import slice_ranges
from .sizes import Inexact, Size, product


def constant(node: Node) -> Any:
    (name,) = node.attributes
    if name == "value":
        return onnx.numpy_helper.to_array(node[name])
    if name == "sparse_value":
        raise Unsupported("with sparse_value")
    return numpy.array(node[name], node.dtype)


def sliced(node: Node, array: Any, *_: Any) -> Any:
    ranges = slice_ranges(node)
    if any(isinstance(bound, Size) for one in ranges.values() for bound in (one.start, one.stop, one.step)):
        raise Inexact
    return array[tuple(ranges.get(axis, slice(None)) for axis in range(array.ndim))]


def reshaped(node: Node, array: Any, *_: Any) -> Any:
    dims = node.get("shape", may_be_free=True)
    if any(isinstance(dim, Size) for dim in dims):
        raise Inexact
    return array.reshape([dim if dim or node["allowzero"] else array.shape[axis] for axis, dim in enumerate(dims)])


def on_lengths(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Plain constants are left to the library, which has the standard's rules for signs."""

    def fold(node: Node, *arrays: Any) -> Any:
        if all(array.dtype != object for array in arrays) or node.dtype.kind == "f":
            raise Inexact
        return functools.reduce(numpy.frompyfunc(function, 2, 1), [array.astype(object) for array in arrays])

    return fold


def divided(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int) and (a < 0 or b <= 0):
        raise Inexact
    return a // b


def equal(a: Any, b: Any) -> bool:
    if a == b or not any(isinstance(one, Size) for one in (a, b)):
        return bool(a == b)
    if any(isinstance(one, int) and one < 0 for one in (a, b)):
        return False
    raise Inexact


def cast(node: Node, array: Any, *_: Any) -> Any:
    node.ignore("to", "saturate", "round_mode")
    if array.dtype == object and node.dtype.name not in ("int32", "int64"):
        raise Inexact
    return array


def constant_indices(array: Any) -> Any:
    if array.dtype == object:
        raise Inexact
    return array


def total(node: Node, array: Any, *_: Any) -> Any:
    if array.dtype != object or array.ndim != 1 or node["noop_with_empty_axes"]:
        raise Inexact
    node.ignore("axes")
    return numpy.array([product(array)] if node["keepdims"] else product(array), object)


FOLDS: dict[str, Callable[..., Any]] = {
    "Constant": constant,
    "Identity": lambda node, array: array,
    "Cast": cast,
    "CastLike": cast,
    "Concat": lambda node, *arrays: numpy.concatenate(arrays, node["axis"]),
    "Gather": lambda node, array, indices: numpy.take(array, constant_indices(indices), node["axis"]),
    "Reshape": reshaped,
    "Slice": sliced,
    "Squeeze": lambda node, array, *_: numpy.squeeze(array, tuple(node["axes"]) if node["axes"] else None),
    "Unsqueeze": lambda node, array, *_: numpy.expand_dims(array, tuple(numpy.ravel(node["axes"]))),
    "Transpose": lambda node, array: numpy.transpose(array, node["perm"]),
    "Where": lambda node, *arrays: numpy.where(*arrays),
    "Add": on_lengths(lambda a, b: a + b),
    "Sub": on_lengths(lambda a, b: a - b),
    "Mul": on_lengths(lambda a, b: a * b),
    "Div": on_lengths(divided),
    "Equal": on_lengths(equal),
    "ReduceProd": total,
}


def fold(node: Node) -> Any:
    """The output's elements, or None."""
    if node.operator == "Shape":
        return numpy.array(node.data.dims[node.get("start", 0) : node["end"]], object)
    if node.operator == "Size":
        return numpy.array(product(node.data.dims), object)
    operands = node.present[:1] if node.operator == "CastLike" else node.present
    if node.operator not in FOLDS or any(value.array is None for value in operands):
        return None
    try:
        result = FOLDS[node.operator](node, *(value.array for value in operands))
    except Inexact:
        return None
    return numpy.array(result, object) if isinstance(result, Size) else numpy.asarray(result)
