"""Reductions, orderings and products of matrices."""

from __future__ import annotations

from string import ascii_letters
from typing import Any, Callable

import numpy
from mxnet import sym

from ...refusals import require
from ..node import Node, Value, invoke, rule
from ..sizes import number
from .arrange import padded
from .elementwise import where


def log_sum_exp(data: Any, axis: tuple[int, ...], keepdims: bool) -> Any:
    """The largest term is taken out first, so that none overflows."""
    largest = sym.max(data, axis=axis, keepdims=True)
    shift = where(largest - largest == 0, largest, sym.zeros_like(largest))
    result = sym.log(sym.sum(sym.exp(sym.broadcast_sub(data, shift)), axis=axis, keepdims=True)) + shift
    return sym.sum(result, axis=axis, keepdims=keepdims)


REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceSum": sym.sum,
    "ReduceMean": sym.mean,
    "ReduceProd": sym.prod,
    "ReduceMax": sym.max,
    "ReduceMin": sym.min,
    "ReduceL1": lambda data, **over: sym.sum(sym.abs(data), **over),
    "ReduceL2": lambda data, **over: sym.norm(data, **over),
    "ReduceSumSquare": lambda data, **over: sym.sum(sym.square(data), **over),
    "ReduceLogSum": lambda data, **over: sym.log(sym.sum(data, **over)),
    "ReduceLogSumExp": log_sum_exp,
}


@rule(*REDUCTIONS)
def reduce(node: Node) -> Any:
    reduction = REDUCTIONS[node.operator]
    require(node.dtype.kind == "f" or "Log" not in node.operator, f"on {node.dtype}")
    axes, keepdims = tuple(numpy.ravel(node.get("axes", [])).tolist()), bool(node["keepdims"])
    if node["noop_with_empty_axes"] and not axes:
        return reduction(sym.expand_dims(node.data.symbol, 0), axis=(0,), keepdims=False)
    return reduction(node.data.symbol, axis=axes, keepdims=keepdims)


def first_extreme(data: Any, axis: int, is_least: bool = False) -> Any:
    """`sym.argmax` would give the index in the data's own type."""
    return sym.topk(data, axis=axis, k=1, is_ascend=is_least, dtype="int64")


@rule("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> Any:
    data, axis, is_least = node.data, node["axis"], node.operator == "ArgMin"
    if node["select_last_index"]:
        from_end = first_extreme(sym.reverse(data.symbol, axis), axis, is_least)
        found = sym.broadcast_sub(number(data.dims[axis]) - 1, from_end)
    else:
        found = first_extreme(data.symbol, axis, is_least)
    return found if node["keepdims"] else sym.squeeze(found, axis=axis)


@rule("TopK")
def top_k(node: Node) -> Any:
    node.ignore("sorted")
    data, axis = node.data, node["axis"]
    count = node.scalar("K", node["k"], may_be_free=True)
    require(count != 0, "on an empty tensor")
    require(isinstance(count, int) or count == data.dims[axis], "whose K is not a constant")
    options = {"k": count if isinstance(count, int) else 0, "is_ascend": not node.get("largest", 1)}
    results = sym.topk(data.symbol, axis=axis, ret_typ="both", dtype="int64", **options)
    return list(results) if isinstance(count, int) else [Value(data.dtype, data.shape, one) for one in results]


@rule("CumSum")
def cumulative_sum(node: Node) -> Any:
    data = node.data
    axis = node.scalar("axis") % data.rank
    terms = sym.reverse(data.symbol, axis) if node["reverse"] else data.symbol
    if node["exclusive"]:
        starts = [int(other == axis) for other in range(data.rank)]
        terms = sym.slice_axis(padded(terms, starts, [0] * data.rank, 0), axis, 0, -1)
    sums = sym.cumsum(terms, axis=axis)
    return sym.reverse(sums, axis) if node["reverse"] else sums


@rule("MatMul")
def matmul(node: Node) -> Any:
    a, b = node.present
    if b.shape is not None and b.rank <= 2:
        return sym.dot(a.symbol, b.symbol)
    if a.shape is not None and b.shape is not None and a.dims[:-2] == b.dims[:-2]:
        return sym.batch_dot(a.symbol, b.symbol)
    return invoke("_npi_matmul", [a.symbol, b.symbol])


@rule("Gemm")
def gemm(node: Node) -> Any:
    node.ignore("broadcast")
    a, b, *addends = node.present
    alpha, beta = node["alpha"], node["beta"]
    require(node.dtype.kind == "f" or (alpha, beta) == (1, 1), f"with alpha or beta on {node.dtype}")
    if not node["transA"] and node["transB"] and (alpha, beta) == (1, 1) and b.is_constant and node.dtype.kind == "f":
        units = b.fixed_dim(0)
        if all(bias.shape == (units,) for bias in addends):
            return sym.FullyConnected(*(one.symbol for one in node.present), num_hidden=units, no_bias=not addends)
    result = sym.dot(a.symbol, b.symbol, transpose_a=bool(node["transA"]), transpose_b=bool(node["transB"]))
    result = result if alpha == 1 else result * alpha
    if not addends or beta == 0:
        return result
    return sym.broadcast_add(result, addends[0].symbol if beta == 1 else addends[0].symbol * beta)


@rule("Einsum")
def einsum(node: Node) -> Any:
    inputs, arrow, output = node["equation"].replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not all(value.rank for value in node.present):
        # A scalar has one axis here, which is summed.
        require(arrow, "on a scalar, without an output term")
        spare = next(letter for letter in ascii_letters if letter not in inputs)
        terms = [term if value.rank else spare for term, value in zip(terms, node.present)]
    symbols = [value.symbol for value in node.present]
    return invoke("_npi_einsum", symbols, {"num_args": len(symbols), "subscripts": ",".join(terms) + arrow + output})
