"""What a rule is given, and the list of rules."""

from __future__ import annotations

import ctypes
import dataclasses
import itertools
from typing import Any, Callable, Sequence

import mxnet
import numpy
import onnx
from mxnet import sym

from ..refusals import Unsupported, require
from .sizes import Dim, Size, number, ones

MXNET_TYPES = {"float16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool"}
# For the names of nodes.
NUMBERS = itertools.count()


def numpy_type(code: int) -> Any:
    known = code in onnx.TensorProto.DataType.values()
    name = onnx.TensorProto.DataType.Name(code).lower() if known else f"type {code}"
    name = {"float": "float32", "double": "float64"}.get(name, name)
    require(name in MXNET_TYPES, f"on {name}")
    return numpy.dtype(name)


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor. The symbol of a scalar has the shape (1,), as MXNet's scalars have."""

    dtype: Any
    # None if not even the rank is known.
    shape: tuple[Dim, ...] | None
    made: Any = None
    # Its elements, if they are known. Those of a shape may be of the class `Size`.
    array: Any = None
    # A constant with a name becomes a weight, once something reads it.
    name: str = ""
    weights: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def is_constant(self) -> bool:
        return self.array is not None and self.array.dtype != object

    @property
    def dims(self) -> list[Dim]:
        if self.shape is None:
            raise Unsupported("on a tensor whose rank the file does not give")
        return list(self.shape)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_empty(self) -> bool:
        return 0 in (self.shape or ())

    @property
    def symbol(self) -> Any:
        require(not self.is_empty, "on an empty tensor")
        if self.made is None and self.is_constant:
            array = numpy.atleast_1d(self.array)
            self.weights[self.name] = array
            self.made = sym.var(self.name, shape=array.shape, dtype=array.dtype)
        elif self.made is None:
            numbers = sym.concat(*map(number, self.array.flat), dim=0)
            self.made = sym.cast(numbers, self.dtype).reshape(self.array.shape or (1,))
        return self.made

    def fixed_dim(self, axis: int) -> int:
        dim = self.dims[axis]
        if isinstance(dim, Size):
            raise Unsupported(f"where axis {axis} has no fixed length")
        return dim

    def cast(self, dtype: Any) -> Any:
        return self.symbol if self.dtype == dtype else sym.cast(self.symbol, dtype)

    def reshaped(self, dims: Sequence[Dim]) -> Value:
        old = self.shape or ()
        # Reshape copies a dimension for 0, and infers one for -1.
        codes = [
            (0 if axis < len(old) and old[axis] == dim else -1) if isinstance(dim, Size) else dim
            for axis, dim in enumerate(dims)
        ]
        if codes.count(-1) > 1:
            return Value(self.dtype, tuple(dims), sym.reshape_like(self.symbol, ones(dims, "int8")))
        return Value(self.dtype, tuple(dims), self.symbol.reshape(tuple(codes) or (1,)))


def invoke(operator: str, inputs: Sequence[Any], parameters: dict[str, Any] | None = None) -> Any:
    """Any operator by name. The front end's functions would not mix NumPy's operators with the others."""
    library = mxnet.base._LIB
    creator = ctypes.c_void_p()
    mxnet.base.check_call(library.NNGetOpHandle(operator.encode(), ctypes.byref(creator)))
    given = parameters or {}
    keys = mxnet.base.c_str_array(list(given))
    texts = mxnet.base.c_str_array([str(value) for value in given.values()])
    handle = ctypes.c_void_p()
    mxnet.base.check_call(library.MXSymbolCreateAtomicSymbol(creator, len(given), keys, texts, ctypes.byref(handle)))
    symbol = sym.Symbol(handle)
    symbol._compose(*inputs, name=f"{operator.lower()}_{next(NUMBERS)}")
    return symbol


def attribute_value(attribute: Any) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return [item.decode(errors="replace") if isinstance(item, bytes) else item for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Node:
    """`node["axis"]` is an attribute with its default filled in, or the constant input that has taken its place."""

    def __init__(self, proto: Any, schema: Any, inputs: list[Value | None], constant: Callable[[Any], Value]) -> None:
        self.operator: str = proto.op_type
        self.version: int = schema.since_version
        self.schema = schema
        self.inputs = inputs
        self.output_count = len(proto.output)
        self.constant = constant
        # Its first output by the standard's own inference. The shape has None for what that does not know.
        self.dtype: Any = None
        self.shape: Any = None

        described = schema.attributes.items()
        self.defaults = {name: attribute_value(one.default_value) for name, one in described if one.default_value.name}
        self.attributes = {**self.defaults, **{one.name: attribute_value(one) for one in proto.attribute}}
        self.read = {"consumed_inputs"}

    @property
    def data(self) -> Value:
        return self.present[0]

    @property
    def present(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def input(self, name: str) -> Value | None:
        """By the name that the standard gives it."""
        return next((value for formal, value in zip(self.schema.inputs, self.inputs) if formal.name == name), None)

    def __getitem__(self, name: str) -> Any:
        return self.get(name)

    def get(self, name: str, default: Any = None, may_be_free: bool = False) -> Any:
        self.read.add(name)
        value = self.input(name)
        if value is None:
            return self.attributes.get(name, default)
        require(value.is_constant or (may_be_free and value.array is not None), f"whose {name} is not a constant")
        return value.array.tolist()

    def scalar(self, name: str, default: Any = None, may_be_free: bool = False) -> Any:
        """Some files give a scalar as a vector of one element."""
        value = self.get(name, default, may_be_free)
        return numpy.ravel(numpy.array(value, object))[0] if isinstance(value, list) else value

    def ignore(self, *names: str) -> None:
        self.read.update(names)

    def check_all_were_read(self) -> None:
        """So an attribute that a rule does not know of, as one of a later operator set, is refused."""
        unread = {name: value for name, value in self.attributes.items() if name not in self.read}
        changed = [f"{name}={value}" for name, value in unread.items() if value != self.defaults.get(name)]
        require(not changed, "with " + " and ".join(changed))


# A rule gives a symbol, a `Value` where it knows more of the shape than the standard's inference, or a list of those.
Rule = Callable[[Node], Any]
RULES: dict[str, Rule] = {}


def rule(*operators: str) -> Callable[[Rule], Rule]:
    def add(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return add
