"""Elementwise operators, activations and random numbers."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy
from mxnet import sym

from ...refusals import require
from ..node import Node, invoke, rule
from ..sizes import ones

SAME = "Abs Ceil Cos Cosh Erf Exp Floor Log Reciprocal Relu Sigmoid Sign Sin Sinh Softsign Sqrt Tan Tanh"
UNARY = {
    **{name: name.lower() for name in SAME.split()},
    **{name: f"arc{name[1:]}" for name in "Acos Acosh Asin Asinh Atan Atanh".split()},
    "Neg": "negative",
    "Not": "logical_not",
    "Round": "_npi_around",
    "Identity": "identity",
}
BINARY = {
    **{name: name.lower() for name in "Add Sub Mul Div Equal Greater".split()},
    **{name: f"logical_{name.lower()}" for name in "And Or Xor".split()},
    "Sum": "add",
    "Mean": "add",
    "Max": "maximum",
    "Min": "minimum",
    "Less": "lesser",
}


def where(condition: Any, yes: Any, no: Any) -> Any:
    """Unlike `sym.where`, it broadcasts."""
    return invoke("_npi_where", [condition, yes, no])


@rule(*UNARY)
def unary(node: Node) -> Any:
    return invoke(UNARY[node.operator], [node.data.symbol])


def operands(node: Node) -> list[Any]:
    """Before operator set 7, an attribute said where the second's axes lie among the first's."""
    symbols = [value.symbol for value in node.present]
    if node["broadcast"] and node["axis"] is not None:
        first, second = node.present
        missing = first.rank - node["axis"] % first.rank - second.rank
        symbols[1] = second.reshaped(second.dims + [1] * missing).symbol
    return symbols


@rule(*BINARY)
def binary(node: Node) -> Any:
    result = functools.reduce(getattr(sym, f"broadcast_{BINARY[node.operator]}"), operands(node))
    if node.operator == "Mean":
        return result / len(node.inputs)
    return result if node.dtype == node.data.dtype else sym.cast(result, node.dtype)


@rule("Pow")
def power(node: Node) -> Any:
    base, exponent = node.present
    if base.dtype.kind == "f" and exponent.is_constant and exponent.shape == ():
        return base.symbol ** exponent.array.item()
    if base.dtype == exponent.dtype:
        return sym.broadcast_power(*operands(node))
    common = "float64" if "f" in (base.dtype.kind, exponent.dtype.kind) else "int64"
    return sym.cast(sym.broadcast_power(base.cast(common), exponent.cast(common)), node.dtype)


@rule("Mod")
def modulo(node: Node) -> Any:
    a, b = operands(node)
    is_float = node.dtype.kind == "f"
    if not node["fmod"]:
        require(not is_float, f"with fmod=0 on {node.dtype}")
        return sym.broadcast_mod(a, b)
    if not is_float:
        return sym.broadcast_sub(a, sym.broadcast_mul(sym.broadcast_div(a, b), b))
    rest = invoke("_npi_copysign", [sym.broadcast_mod(sym.abs(a), sym.abs(b)), a])
    return where(b == 0, rest * math.nan, rest)


@rule("IsNaN")
def is_nan(node: Node) -> Any:
    return sym.cast(node.data.symbol != node.data.symbol, "bool")


@rule("IsInf")
def is_infinite(node: Node) -> Any:
    data = node.data.symbol
    return sym.cast(
        (data == math.inf) * node["detect_positive"] + (data == -math.inf) * node["detect_negative"], "bool"
    )


@rule("Where")
def choose(node: Node) -> Any:
    return where(*operands(node))


@rule("Cast", "CastLike")
def cast(node: Node) -> Any:
    require(not isinstance(node["to"], str), "of operator set 1")
    # These are about types of 8 bits, which are refused.
    node.ignore("saturate", "round_mode")
    return node.data.cast(node.dtype)


@rule("Clip")
def clip(node: Node) -> Any:
    result = node.data.symbol
    bounds = [node.input("min"), node.input("max")]
    if all(bound is None or bound.is_constant for bound in bounds):
        limits = numpy.iinfo(node.dtype) if node.dtype.kind != "f" else None
        low = node.scalar("min", limits.min if limits else -math.inf)
        high = node.scalar("max", limits.max if limits else math.inf)
        return sym.clip(result, min(low, high), high)
    for bound, limit in zip(bounds, [sym.broadcast_maximum, sym.broadcast_minimum]):
        result = result if bound is None else limit(result, bound.symbol)
    return result


@rule("LeakyRelu", "Elu")
def leaky(node: Node) -> Any:
    return sym.LeakyReLU(node.data.symbol, act_type="elu" if node.operator == "Elu" else "leaky", slope=node["alpha"])


@rule("Selu")
def selu(node: Node) -> Any:
    return sym.LeakyReLU(node.data.symbol, act_type="elu", slope=node["alpha"]) * node["gamma"]


@rule("PRelu")
def prelu(node: Node) -> Any:
    data, slopes = node.present
    if node.version < 7 and slopes.rank == 1:
        return sym.LeakyReLU(data.symbol, slopes.symbol, act_type="prelu")
    # ONNX lines the slopes up with the last axes, and MXNet with the first.
    lined_up = slopes.reshaped([1] * (data.rank - slopes.rank) + slopes.dims)
    return sym.LeakyReLU(data.symbol, lined_up.symbol, act_type="prelu")


@rule("Softplus")
def softplus(node: Node) -> Any:
    return sym.Activation(node.data.symbol, act_type="softrelu")


@rule("HardSigmoid")
def hard_sigmoid(node: Node) -> Any:
    return sym.hard_sigmoid(node.data.symbol, alpha=node["alpha"], beta=node["beta"])


@rule("Gelu")
def gelu(node: Node) -> Any:
    return sym.LeakyReLU(node.data.symbol, act_type="gelu") if node["approximate"] == "none" else None


@rule("Dropout")
def dropout(node: Node) -> Any:
    node.ignore("seed", "is_test")
    require(not node.scalar("training_mode"), "with training_mode")
    ratio = node.input("ratio")
    # It counts only if the imported model is trained.
    result = sym.Dropout(node.data.symbol, p=node.scalar("ratio", 0.5) if ratio is None or ratio.is_constant else 0)
    return [result, sym.cast(sym.ones_like(result), "bool")] if node.version >= 10 else result


@rule("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
def random(node: Node) -> Any:
    """MXNet has one seed for all operators."""
    node.ignore("seed", "dtype")
    template = sym.cast(node.data.symbol, node.dtype) if node.inputs else ones(node["shape"], node.dtype)
    if "Uniform" in node.operator:
        return invoke("_random_uniform_like", [template], {"low": node["low"], "high": node["high"]})
    return invoke("_random_normal_like", [template], {"loc": node["mean"], "scale": node["scale"]})


@rule("Multinomial")
def multinomial(node: Node) -> Any:
    node.ignore("seed", "dtype")
    choices = sym.random.multinomial(sym.softmax(node.data.symbol), shape=(node["sample_size"],), get_prob=False)
    return sym.cast(choices.reshape((0, -1)), node.dtype)
