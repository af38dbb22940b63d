"""Elementwise operators, from the library's own expressions. Each primitive is written once, here."""

from __future__ import annotations

import math
from typing import Any, Callable

import numpy

from ..refusals import require
from .builder import Tensor
from .layer import Layer

# ONNX has these under the same names.
SAME = "Neg Abs Sign Floor Ceil Relu Sqrt Exp Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Sigmoid "
SAME += "Softplus Erf Add Sub Mul Pow Max Min"
RENAMED = {
    "Ln": "Log",
    "RoundEven": "Round",
    "Eq": "Equal",
    "Lt": "Less",
    "Le": "LessOrEqual",
    "Gt": "Greater",
    "Ge": "GreaterOrEqual",
}
NATIVE = {**{name: name for name in SAME.split()}, **RENAMED}
ROUNDINGS = {"Floor", "Ceil", "Trunc", "Round", "RoundEven"}
# Those whose result can jump when an argument changes in its last digit.
DISCONTINUOUS = {*ROUNDINGS, "Sign", "Mod", "Eq", "Ne", "Lt", "Le", "Gt", "Ge"}


def truncated(x: Tensor) -> Tensor:
    return x.apply("Sign") * x.apply("Abs").apply("Floor")


def rounded(x: Tensor) -> Tensor:
    """Halves go away from zero, where ONNX takes them to the even number."""
    whole = truncated(x)
    return x.graph.where((x - whole).apply("Abs") >= 0.5, whole + x.apply("Sign"), whole)


def log1p(x: Tensor) -> Tensor:
    """The factor makes up for the rounding of 1 + x."""
    total = x + 1
    stored = total - 1
    corrected = total.apply("Log") * x.graph.where(stored.equals(x), 1, x / stored)
    return x.graph.where(stored.equals(0), x, corrected)


def expm1(x: Tensor) -> Tensor:
    return (x * 0.5).apply("Tanh") * (x.apply("Exp") + 1)


def with_safe_divisor(b: Tensor, divide: Callable[[Tensor], Tensor]) -> Tensor:
    """0 where the divisor is 0."""
    if b.value is not None and b.value.all():
        return divide(b)
    is_zero = b.equals(0)
    return b.graph.where(is_zero, 0, divide(b.graph.where(is_zero, 1, b)))


def modulo(a: Tensor, b: Tensor) -> Tensor:
    def remainder(divisor: Tensor) -> Tensor:
        if not a.is_float:
            return a % divisor
        rest = a.apply("Mod", divisor, fmod=1)
        return a.graph.where(rest.apply("Sign") * divisor.apply("Sign") < 0, rest + divisor, rest)

    return with_safe_divisor(b, remainder)


def hypot(a: Tensor, b: Tensor) -> Tensor:
    """Without the overflow of the squares."""
    longer = a.apply("Abs").maximum(b.apply("Abs"))
    shorter = a.apply("Abs").minimum(b.apply("Abs"))
    ratio = a.graph.where(longer.equals(shorter), 1, shorter / longer)
    return longer * (ratio * ratio + 1).apply("Sqrt")


def has_minus_sign(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0) if x.is_float else x < 0


def copy_sign(a: Tensor, b: Tensor) -> Tensor:
    magnitude = a.apply("Abs")
    return a.graph.where(has_minus_sign(b), -magnitude, magnitude)


def atan2(y: Tensor, x: Tensor) -> Tensor:
    acute = y.graph.where(y.equals(0), 0, (y / x).apply("Abs").apply("Atan"))
    return copy_sign(y.graph.where(has_minus_sign(x), math.pi - acute, acute), y)


def ln_gamma(given: Tensor) -> Tensor:
    """Stirling's series, some steps above the argument. Below 1/2, Euler's reflection."""
    steps = 8
    x = given.cast("float64")
    is_reflected = x < 0.5
    low = x.graph.where(is_reflected, 1 - x, x)
    high = low + steps
    inverse = 1 / (high * high)
    series = (1 / 12 - inverse * (1 / 360 - inverse * (1 / 1260 - inverse / 1680))) / high
    result = (high - 0.5) * high.apply("Log") - high + math.log(2 * math.pi) / 2 + series
    for step in range(steps):
        result = result - (low + step).apply("Log")
    sine = ((x - x.apply("Floor")) * math.pi).apply("Sin")
    return x.graph.where(is_reflected, math.log(math.pi) - sine.apply("Log") - result, result)


COMPOSED: dict[str, Callable[..., Tensor]] = {
    "Trunc": truncated,
    "Round": rounded,
    "Cbrt": lambda x: x.apply("Sign") * x.apply("Abs").apply("Pow", 1 / 3),
    "Exp2": lambda x: x.graph.emit("Pow", 2, x),
    "Expm1": expm1,
    "Log2": lambda x: x.apply("Log") / math.log(2),
    "Log10": lambda x: x.apply("Log") / math.log(10),
    "Ln1p": log1p,
    # In the order that runtimes recognise and fuse.
    "Gelu": lambda x: x * ((x / math.sqrt(2)).apply("Erf") + 1) * 0.5,
    "LnGamma": ln_gamma,
    "Div": lambda a, b: a / b if a.is_float else with_safe_divisor(b, lambda divisor: a / divisor),
    "Mod": modulo,
    "Hypot": hypot,
    "Atan2": atan2,
    "CopySign": copy_sign,
    "Ne": lambda a, b: ~a.equals(b),
}


def primitive(name: str, arguments: list[Tensor]) -> Tensor:
    first = arguments[0]
    if name == "Select":
        return first.graph.where(first.cast(bool), *arguments[1:])
    if not first.is_float and name in ROUNDINGS:
        return first
    if not first.is_float and name == "Relu":
        return first.maximum(0)
    if name in NATIVE:
        return first.graph.emit(NATIVE[name], *arguments)
    require(name in COMPOSED, f"(ONNX has no {name})")
    return COMPOSED[name](*arguments)


def working_type(layer: Layer, expression: dict[str, Any]) -> Any:
    """The library's, unless a single step in the arrays' own type gives the same."""
    dtype = layer.output.dtype
    computed = [name for name, *_ in expression["steps"] if name not in ("Input", "Constant")]
    if not computed:
        return dtype
    if dtype == "float16" and len(computed) == 1 and all(one.dtype == dtype for one in layer.inputs):
        constants = [value for name, value, *_ in expression["steps"] if name == "Constant"]
        with numpy.errstate(all="ignore"):
            if computed[0] in NATIVE and all(float(numpy.float16(value)) == value for value in constants):
                return dtype
    return expression["dtype"]


def evaluate(layer: Layer) -> list[Tensor]:
    graph = layer.graph
    expressions = [node.expression or {} for node in layer.samples]
    dtype = working_type(layer, expressions[0])
    require(len({len(one["steps"]) for one in expressions}) == 1, "with these free dimensions")

    values: list[Tensor] = []
    read = []
    for steps in zip(*(one["steps"] for one in expressions)):
        name, *arguments = steps[0]
        if len({repr(step) for step in steps}) > 1:
            # A count of elements, as a mean has.
            series = tuple(step[1] for step in steps)
            require(name == "Constant" and all(isinstance(size, int) for size in series), "with these free dimensions")
            value = graph.integers([layer.length(series)]).reshape([])
        elif name == "Input":
            value = layer.inputs[arguments[0]]
            read.append(value)
        elif name == "Constant":
            # NumPy's comparisons round a scalar to the array's type.
            compares_halves = layer.output.dtype == bool and [one.dtype for one in layer.inputs] == ["float16"]
            value = graph.constant(arguments[0], "float16" if compares_halves else dtype)
        else:
            value = primitive(name, [values[step] for step in arguments])
        values.append(value.cast(dtype))

    results = [values[step] for step in expressions[0]["results"]]
    if spans_output(layer, read):
        return results
    return [result.cast(layer.output.dtype).apply("Expand", layer.output_dims()) for result in results]


def spans_output(layer: Layer, operands: list[Tensor]) -> bool:
    """Whether they broadcast to the output's shape by themselves."""
    for axis, series in enumerate(reversed(layer.output.sizes)):
        if not any(one.rank > axis and (one.sizes or ())[-1 - axis] == series for one in operands):
            return False
    return True
