"""Reductions, orderings and products of matrices."""

from __future__ import annotations

from string import ascii_lowercase
from typing import Any, Sequence

from ...refusals import require
from ..builder import Dim, Tensor, product
from ..layer import Layer, rule
from .arrange import swapped

KINDS = {
    **{name: name.capitalize() for name in ["sum", "mean", "prod", "max", "min"]},
    **{f"_np_{name}": name.capitalize() for name in ["sum", "prod", "max", "min"]},
    "_npi_mean": "Mean",
}


def reduced_axes(layer: Layer, parameter: str = "axis") -> list[int]:
    rank = layer.data.rank
    named = layer[parameter]
    # An empty list means all axes to MXNet's own operators, and none to NumPy's.
    if named is None or (not named and not (layer.node.operator or "").startswith("_np")):
        return list(range(rank))
    positive = [axis % max(rank, 1) for axis in named]
    return [axis for axis in range(rank) if (axis in positive) != layer.get("exclude", False)]


def summable(layer: Layer) -> Tensor:
    """The data, in the wider of its type and the result's."""
    data, dtype = layer.data, layer.output.dtype
    if dtype.kind == "f" and (not data.is_float or dtype.itemsize > data.dtype.itemsize):
        return data.cast(dtype if data.is_float else "float64")
    return data.widened()


@rule(*KINDS)
def reduce(layer: Layer) -> Tensor:
    layer.refuse("initial")
    kind = KINDS[layer.node.operator or ""]
    data = summable(layer)
    axes = reduced_axes(layer)
    if kind == "Mean" and not data.is_float:
        total = data.reduce("Sum", axes, layer["keepdims"])
        if layer.node.operator == "_npi_mean":
            total = total.cast(layer.output.dtype).widened()
        return total / product(layer.data.dim(axis) for axis in axes)
    return data.reduce(kind, axes, layer["keepdims"])


@rule("_sum_to")
def sum_to(layer: Layer) -> Tensor:
    sizes = layer.data.sizes or ()
    added = len(sizes) - len(layer.output.sizes)
    axes = [added + axis for axis, series in enumerate(layer.output.sizes) if series != sizes[added + axis]]
    return layer.data.widened().reduce("Sum", [*range(added), *axes]).squeeze(*range(added))


@rule("norm")
def norm(layer: Layer) -> Tensor:
    data = summable(layer)
    floats = data if data.is_float else data.cast("float64")
    return floats.reduce(f"L{layer['ord']}", reduced_axes(layer), layer["keepdims"])


@rule("moments", "_npi_var", "_npi_std")
def moments(layer: Layer) -> Sequence[Tensor]:
    is_moments = layer.node.operator == "moments"
    axes = reduced_axes(layer, "axes" if is_moments else "axis")
    data = summable(layer).cast("float32" if layer.output.dtype.itemsize <= 4 and layer.data.is_float else "float64")
    mean = data.reduce("Mean", axes)
    deviations = data - mean
    count = layer.graph.integers([product(layer.data.dim(axis) for axis in axes)]).reshape([])
    freedom = (count - layer.get("ddof", 0)).maximum(0).cast(data.dtype)
    variance = (deviations * deviations).reduce("Sum", axes, layer["keepdims"]) / freedom
    if is_moments:
        return [mean if layer["keepdims"] else mean.squeeze(*axes), variance]
    return [variance.apply("Sqrt") if layer.node.operator == "_npi_std" else variance]


def lines(data: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """Without an axis, an operator works along all elements."""
    return (data.reshape([-1]), 0) if axis is None else (data, axis)


@rule("_np_cumsum")
def cumulative_sum(layer: Layer) -> Tensor:
    dtype = layer.output.dtype
    terms = layer.data.cast("float32" if dtype == "float16" else dtype).widened()
    data, axis = lines(terms, layer["axis"])
    return data.apply("CumSum", layer.graph.constant(axis, "int64"))


@rule("argmax", "argmin", "_npi_argmax", "_npi_argmin", "argmax_channel")
def arg_extreme(layer: Layer) -> Tensor:
    operator = "ArgMin" if "argmin" in (layer.node.operator or "") else "ArgMax"
    named = layer.get("axis", 1) if layer.data.rank else None
    data, axis = lines(layer.data.widened(), named)
    found = data.apply(operator, axis=axis, keepdims=int(layer.get("keepdims", False)))
    return found.reshape(layer.output_dims()) if named is None else found


def top(data: Tensor, count: Dim, axis: int, is_ascending: bool = False) -> list[Tensor]:
    """Values and indices. Equal values keep their order."""
    dtypes = [None, "int64"]
    return data.graph.emit_several("TopK", [data, [count]], dtypes, axis=axis, largest=int(not is_ascending))


@rule("topk", "sort", "argsort")
def order(layer: Layer) -> Sequence[Tensor]:
    data, axis = lines(layer.data.widened(), layer["axis"])
    length = product(layer.data.dims()) if layer["axis"] is None else layer.data.dim(axis)
    values, indices = top(data, layer["k"] if layer.get("k", 0) > 0 else length, axis, layer["is_ascend"])
    returned = layer.get("ret_typ", "value" if layer.node.operator == "sort" else "indices")
    if returned == "mask":
        zeros = layer.graph.constant(0, "int64").apply("Expand", data.apply("Shape"))
        return [zeros.apply("ScatterElements", indices, indices * 0 + 1, axis=axis).reshape(layer.data.dims())]
    return [indices] if returned == "indices" else [values, indices]


@rule("_matmul")
def matmul(layer: Layer) -> Tensor:
    flags = [layer["transpose_a"], layer["transpose_b"]]
    a, b = (swapped(one, one.rank, -1, -2) if flag else one for one, flag in zip(layer.inputs, flags))
    return a.widened().apply("MatMul", b.widened())


@rule("_npi_matmul")
def numpy_matmul(layer: Layer) -> Tensor:
    a, b = (factor.cast(layer.output.dtype).widened() for factor in layer.inputs)
    return a.apply("MatMul", b)


@rule("_npi_einsum")
def einsum(layer: Layer) -> Tensor:
    """Runtimes agree only on the plainest form: small letters, an output, and no ellipsis."""
    inputs, arrow, output = layer["subscripts"].replace(" ", "").partition("->")
    terms = inputs.split(",")
    # An ellipsis's axes are labelled by digits, from the last.
    counts = [factor.rank - len(term.replace("...", "")) for factor, term in zip(layer.inputs, terms)]
    digits = "9876543210"[10 - max(counts) :]
    terms = [term.replace("...", digits[len(digits) - count :]) for term, count in zip(terms, counts)]
    if not arrow:
        output = "..." + "".join(sorted(one for one in inputs if one.isalpha() and inputs.count(one) == 1))
    labels = "".join(dict.fromkeys("".join(terms)))
    require(len(labels) <= len(ascii_lowercase) and max(counts) <= 10, "with so many axes")

    # An axis that is broadcast is left out of its term.
    long = {label for term, one in zip(terms, layer.inputs) for label, dim in zip(term, one.shape) if dim != 1}
    factors = []
    for index, factor in enumerate(layer.inputs):
        axes = [axis for axis, label in enumerate(terms[index]) if label in long and factor.shape[axis] == 1]
        terms[index] = "".join(label for axis, label in enumerate(terms[index]) if axis not in axes)
        factors.append(factor.cast(layer.output.dtype).widened().squeeze(*axes))
    equation = f"{','.join(terms)}->{output.replace('...', digits)}"
    renaming = str.maketrans(labels, ascii_lowercase[: len(labels)])
    return layer.graph.emit("Einsum", *factors, equation=equation.translate(renaming))


@rule("dot")
def dot(layer: Layer) -> Tensor:
    def moved(items: list[Any], is_forwards: bool) -> list[Any]:
        return items[1:] + items[:1] if is_forwards else items[-1:] + items[:-1]

    a, b = layer.inputs
    left_order, right_order = list(range(a.rank)), list(range(b.rank))
    if layer["transpose_a"]:
        left_order = moved(left_order, True)
    if layer["transpose_b"]:
        right_order = moved(right_order, False)
    left = a.widened().transpose(left_order)
    right = b.widened().transpose(right_order)
    if b.rank <= 2:
        return left.apply("MatMul", right)
    rows = [a.dim(axis) for axis in left_order[:-1]]
    columns = [b.dim(axis) for axis in right_order[1:]]
    return left.apply("MatMul", right.reshape([0, -1])).reshape(rows + columns)
