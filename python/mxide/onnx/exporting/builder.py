"""Builds an ONNX graph. Constants are folded, equal nodes are shared, and what no output needs is left out."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Callable, Iterable, Sequence, Union

import numpy
import onnx

from ..refusals import require
from .description import Shape

# Widely supported. A rule that needs a later one raises `Builder.opset`.
OPSET = 13
# A slice's bounds for "as far as it goes".
LAST, FIRST = 2**63 - 1, -(2**63)

BOOLEAN_RESULTS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
INDEX_RESULTS = {"Shape", "Size", "ArgMax", "ArgMin", "NonMaxSuppression"}


def binary(operator: str, is_swapped: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        return self.graph.emit(operator, other, self) if is_swapped else self.graph.emit(operator, self, other)

    return method


@dataclasses.dataclass(eq=False)
class Tensor:
    graph: Builder
    name: str
    dtype: Any
    # The array, if it is a constant.
    value: Any = None
    # The booleans that it is a cast of.
    truth: Tensor | None = None
    # These two are known for a layer's inputs and outputs. `sizes` holds each axis's length in each sample.
    shape: Shape = ()
    sizes: tuple[tuple[int, ...], ...] | None = None

    __add__ = binary("Add")
    __radd__ = binary("Add", is_swapped=True)
    __sub__ = binary("Sub")
    __rsub__ = binary("Sub", is_swapped=True)
    __mul__ = binary("Mul")
    __rmul__ = binary("Mul", is_swapped=True)
    __truediv__ = binary("Div")
    __rtruediv__ = binary("Div", is_swapped=True)
    # For lengths, which are not negative.
    __floordiv__ = binary("Div")
    __rfloordiv__ = binary("Div", is_swapped=True)
    __mod__ = binary("Mod")
    __lt__ = binary("Less")
    __le__ = binary("LessOrEqual")
    __gt__ = binary("Greater")
    __ge__ = binary("GreaterOrEqual")
    __and__ = binary("And")
    __or__ = binary("Or")
    equals = binary("Equal")
    maximum = binary("Max")
    minimum = binary("Min")

    def __invert__(self) -> Tensor:
        return self.apply("Not")

    def __neg__(self) -> Tensor:
        return self.apply("Neg")

    def apply(self, operator: str, *others: Any, **attributes: Any) -> Tensor:
        return self.graph.emit(operator, self, *others, **attributes)

    @property
    def rank(self) -> int:
        assert self.sizes is not None, "only a layer's inputs and outputs have a known shape"
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return bool(self.dtype.kind == "f")

    def shaped_as(self, other: Tensor) -> Tensor:
        """Records that it has another's shape."""
        self.shape = other.shape
        self.sizes = other.sizes
        return self

    def dim(self, axis: int) -> Dim:
        axis %= self.rank
        length = self.shape[axis]
        return self.apply("Shape").apply("Gather", [axis]) if length is None else length

    def fixed_dim(self, axis: int) -> int:
        """One that is declared free may still be tied to the weights."""
        first, *others = set((self.sizes or ())[axis])
        require(not others, f"where axis {axis} is free")
        return first

    def dims(self) -> list[Dim]:
        return [self.dim(axis) for axis in range(self.rank)]

    def cast(self, dtype: Any) -> Tensor:
        if self.dtype == dtype:
            return self
        if self.truth is not None:
            return self.truth.cast(dtype)
        result = self.apply("Cast", dtype=dtype, to=type_code(dtype))
        result.truth = self if self.dtype == bool else None
        return result

    def widened(self) -> Tensor:
        """In a type that runtimes have all arithmetic for."""
        return self if self.is_float else self.cast("int64")

    def reshape(self, dims: Sequence[Dim]) -> Tensor:
        return self.apply("Reshape", list(dims))

    def transpose(self, order: Iterable[int]) -> Tensor:
        axes = list(order)
        return self if axes == sorted(axes) else self.apply("Transpose", perm=axes)

    def unsqueeze(self, *axes: int) -> Tensor:
        return self.apply("Unsqueeze", list(axes)) if axes else self

    def squeeze(self, *axes: int) -> Tensor:
        return self.apply("Squeeze", list(axes)) if axes else self

    def slice(self, axis: int, start: Dim, end: Dim = LAST) -> Tensor:
        return self.apply("Slice", [start], [end], [axis])

    def along(self, axis: int, rank: int) -> Tensor:
        """A vector, lined up with one axis of an array of this rank."""
        return self.unsqueeze(*range(1, rank - axis % rank))

    def reduce(self, kind: str, axes: Sequence[int], keepdims: bool = True) -> Tensor:
        if not axes:
            return self
        if kind == "Sum":
            return self.apply("ReduceSum", list(axes), keepdims=int(keepdims))
        return self.apply(f"Reduce{kind}", axes=list(axes), keepdims=int(keepdims))


# A length: a number, or an int64 tensor of shape (1,).
Dim = Union[int, Tensor]


def product(dims: Iterable[Dim]) -> Dim:
    factors = list(dims)
    fixed = int(numpy.prod([dim for dim in factors if isinstance(dim, int)], dtype="int64"))
    free = [dim for dim in factors if isinstance(dim, Tensor)]
    if not free:
        return fixed
    total = functools.reduce(lambda left, right: left * right, free)
    return total if fixed == 1 else total * fixed


def type_code(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(numpy.dtype(dtype)))


def sliced(array: Any, starts: Any, ends: Any, axes: Any, steps: Any = None) -> Any:
    index = [slice(None)] * array.ndim
    for at, axis in enumerate(axes):
        index[axis] = slice(int(starts[at]), int(ends[at]), 1 if steps is None else int(steps[at]))
    return array[tuple(index)]


def reshaped(array: Any, dims: Any) -> Any:
    return array.reshape([dim or array.shape[axis] for axis, dim in enumerate(dims)])


FOLDS: dict[str, Callable[..., Any]] = {
    "Add": numpy.add,
    "Sub": numpy.subtract,
    "Mul": numpy.multiply,
    "Div": lambda a, b: a / b if a.dtype.kind == "f" else (a - numpy.fmod(a, b)) // b,
    "Sqrt": numpy.sqrt,
    "Max": numpy.maximum,
    "Min": numpy.minimum,
    "Less": numpy.less,
    "GreaterOrEqual": numpy.greater_equal,
    "And": numpy.logical_and,
    "Cast": lambda array, to: array,
    "Range": numpy.arange,
    "Reshape": reshaped,
    "Slice": sliced,
    "Concat": lambda *arrays, axis: numpy.concatenate(arrays, axis),
    "Transpose": lambda array, perm: array.transpose(perm),
    "Unsqueeze": lambda array, axes: numpy.expand_dims(array, tuple(axes)),
    "Squeeze": lambda array, axes: numpy.squeeze(array, tuple(axes)),
}


@dataclasses.dataclass(eq=False)
class Step:
    operator: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    attributes: dict[str, Any]


class Builder:
    def __init__(self, reserved: Iterable[str]) -> None:
        self.opset = OPSET
        self.steps: list[Step] = []
        self.producers: dict[Tensor | None, Step] = {}
        # What new tensors are named after.
        self.layer = ""
        self.names = dict.fromkeys(reserved, 0)
        self.shared: dict[object, list[Tensor]] = {}

    def new_name(self, wish: str) -> str:
        name = wish
        while name in self.names:
            self.names[wish] += 1
            name = f"{wish}_{self.names[wish]}"
        self.names[name] = 0
        return name

    def constant(self, value: Any, dtype: Any = None) -> Tensor:
        with numpy.errstate(all="ignore"):
            array = numpy.asarray(value).astype(dtype or value.dtype, copy=False)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= 16 else object()
        if key not in self.shared:
            self.shared[key] = [Tensor(self, self.new_name(f"{self.layer}/constant"), array.dtype, array)]
        return self.shared[key][0]

    def number(self, value: Any, dtype: Any) -> Tensor:
        """A number or a length, in some type."""
        return value.cast(dtype) if isinstance(value, Tensor) else self.constant(value, dtype)

    def integers(self, items: Sequence[Dim]) -> Tensor:
        if not any(isinstance(item, Tensor) for item in items):
            return self.constant(items, "int64")
        return self.concat([item if isinstance(item, Tensor) else self.integers([item]) for item in items], 0)

    def emit(self, operator: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> Tensor:
        """Among the inputs, a list is a vector of int64, and a number takes the type of the tensors."""
        return self.emit_several(operator, inputs, [dtype], **attributes)[0]

    def emit_several(
        self, operator: str, given: Sequence[Any], dtypes: Sequence[Any], **attributes: Any
    ) -> list[Tensor]:
        """`dtypes` has an item for each output, which is None where the type follows from the inputs."""
        typed = given[1:] if operator == "Where" else given
        common = next((one.dtype for one in typed if isinstance(one, Tensor)), dtypes[0])
        inputs = [self.operand(one, common) for one in given]
        natural = "bool" if operator in BOOLEAN_RESULTS else "int64" if operator in INDEX_RESULTS else common
        dtypes = [numpy.dtype(natural if dtype is None else dtype) for dtype in dtypes]

        constants = [one.value for one in inputs if one is not None and one.value is not None]
        if operator in FOLDS and len(constants) == len(inputs):
            with numpy.errstate(all="ignore"):
                return [self.constant(FOLDS[operator](*constants, **attributes), dtypes[0])]

        require(not inputs or takes(operator, numpy.dtype(common)), f"on {common}")
        is_random = operator.startswith(("Random", "Multinomial"))
        key = object() if is_random else (operator, *inputs, len(dtypes), repr(attributes))
        if key not in self.shared:
            self.shared[key] = [Tensor(self, self.new_name(f"{self.layer}/{operator}"), dtype) for dtype in dtypes]
            self.steps.append(Step(operator, inputs, self.shared[key], attributes))
            self.producers.update(dict.fromkeys(self.shared[key], self.steps[-1]))
        return self.shared[key]

    def operand(self, given: Any, dtype: Any) -> Tensor | None:
        if given is None or isinstance(given, Tensor):
            return given
        return self.integers(given) if isinstance(given, list) else self.constant(given, dtype)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return parts[0] if len(parts) == 1 else self.emit("Concat", *parts, axis=axis)

    def where(self, condition: Tensor, yes: Any, no: Any) -> Tensor:
        """At least one side is a tensor."""
        dtype = (yes if isinstance(yes, Tensor) else no).dtype
        # Runtimes cannot choose among bytes.
        working = "int32" if dtype.itemsize == 1 else dtype
        sides = [self.number(side, dtype).cast(working) for side in (yes, no)]
        return self.emit("Where", condition, *sides).cast(dtype)

    def positions(self, length: Dim) -> Tensor:
        """0, 1, 2 and so on, in int64."""
        return self.emit("Range", 0, self.integers([length]).reshape([]), 1)

    def full(self, dims: Sequence[Dim], value: Any, dtype: Any) -> Tensor:
        return self.constant(value, dtype).apply("Expand", list(dims))

    def steps_between(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> set[Step]:
        steps = set()
        pending: list[Tensor | None] = list(outputs)
        while pending:
            tensor = pending.pop()
            step = self.producers.get(tensor)
            if step is not None and step not in steps and tensor not in inputs:
                steps.add(step)
                pending.extend(step.inputs)
        return steps

    def needed(self, outputs: Sequence[Tensor]) -> list[Step]:
        tensors: set[Tensor | None] = set(outputs)
        steps = []
        for step in reversed(self.steps):
            if tensors.intersection(step.outputs):
                steps.append(step)
                tensors.update(step.inputs)
        return steps[::-1]


@functools.lru_cache(maxsize=None)
def takes(operator: str, dtype: Any) -> bool:
    """Whether the standard defines an operator for data of this type."""
    schema = onnx.defs.get_schema(operator, OPSET)
    name = onnx.TensorProto.DataType.Name(type_code(dtype)).lower()
    return f"tensor({name})" in schema.inputs[1 if operator == "Where" else 0].types
