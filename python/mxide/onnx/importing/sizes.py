"""Lengths that are known only when the model is bound.

An ONNX graph computes shapes as data, and an MXNet operator takes them as parameters or from another array. So the
arithmetic on lengths is followed here, and each result has an array with an axis of that length.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from typing import Any, Iterable, Sequence, Union

from mxnet import sym


class Inexact(Exception):
    """A result that may be no length, such as a negative one. It is then computed as data."""


@dataclasses.dataclass(frozen=True, order=True)
class Factor:
    name: str
    # The length is that of this axis of this symbol.
    symbol: Any = dataclasses.field(compare=False)
    axis: int = dataclasses.field(compare=False)
    # A symbol for the length as a number, if that is cheaper than the array.
    number: Any = dataclasses.field(compare=False, default=None)


@dataclasses.dataclass(frozen=True)
class Size:
    """A product of unknown lengths and a positive number."""

    factors: tuple[Factor, ...]
    multiple: int = 1

    @staticmethod
    def of_axis(name: str, symbol: Any, axis: int, number: Any = None) -> Size:
        return Size((Factor(name, symbol, axis, number),))

    def __str__(self) -> str:
        return "*".join([factor.name for factor in self.factors] + [str(self.multiple)] * (self.multiple != 1))

    def carrier(self) -> tuple[Any, int]:
        """A symbol, and its axis that has this length."""
        if len(self.factors) == 1 and self.multiple == 1:
            return self.factors[0].symbol, self.factors[0].axis
        return ones([self.multiple, *(Size((factor,)) for factor in self.factors)], "int8").reshape((-1,)), 0

    def carried_by(self, symbol: Any, axis: int) -> Size:
        """The same length, as that of another array."""
        if len(self.factors) > 1 or self.multiple > 1:
            return self
        return Size.of_axis(self.factors[0].name, symbol, axis)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, Size):
            return Size(tuple(sorted(self.factors + other.factors)), self.multiple * other.multiple)
        if other < 0:
            raise Inexact
        return Size(self.factors, self.multiple * int(other)) if other else 0

    __rmul__ = __mul__

    def __add__(self, other: Dim) -> Dim:
        if other == 0:
            return self
        if isinstance(other, Size) and other.factors == self.factors:
            return Size(self.factors, self.multiple + other.multiple)
        line = ones([self], "int8")
        if isinstance(other, Size) or other > 0:
            line = sym.concat(line, ones([other], "int8"), dim=0)
        else:
            line = sym.slice(line, begin=(-other,), end=(None,))
        return Size.of_axis(f"({self}+{other})", line, 0, number(self) + number(other))

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        if other == self:
            return 0
        if isinstance(other, Size):
            raise Inexact
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        raise Inexact

    def __floordiv__(self, other: Dim) -> Dim:
        factors, multiple = (other.factors, other.multiple) if isinstance(other, Size) else ((), other)
        if multiple <= 0:
            raise Inexact
        left = collections.Counter(self.factors)
        left.subtract(factors)
        if min(left.values()) < 0:
            return at_most(self, f"({self}/({other}))", number(self) / number(other))
        common = math.gcd(self.multiple, multiple)
        remaining = tuple(sorted(left.elements()))
        if not remaining:
            return self.multiple // multiple
        quotient, step = Size(remaining, self.multiple // common), multiple // common
        if step == 1:
            return quotient
        line = sym.slice(ones([quotient], "int8"), begin=(step - 1,), end=(None,), step=(step,))
        return Size.of_axis(f"({quotient}/{step})", line, 0, number(quotient) / number(step))

    def __rfloordiv__(self, other: int) -> Dim:
        if other <= 0:
            raise Inexact
        return at_most(other, f"({other}/({self}))", number(other) / number(self))


Dim = Union[int, Size]


def has_free(dims: Iterable[Dim]) -> bool:
    return any(isinstance(dim, Size) for dim in dims)


def at_most(bound: Dim, name: str, length: Any) -> Size:
    """Any number up to a bound, as a length. Shapes that follow from it are known only when the model runs."""
    steps = positions(bound)
    return Size.of_axis(name, sym.contrib.boolean_mask(steps, sym.broadcast_lesser(steps, length)), 0, length)


def product(dims: Sequence[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def number(dim: Dim) -> Any:
    """A symbol of one int64."""
    if not isinstance(dim, Size):
        return sym._internal._full(shape=(1,), value=dim, dtype="int64")
    total = None if dim.multiple == 1 else number(dim.multiple)
    for factor in dim.factors:
        length = factor.number
        if length is None:
            length = sym.slice(sym.shape_array(factor.symbol), begin=(factor.axis,), end=(factor.axis + 1,))
        total = length if total is None else total * length
    return total


def full(dims: Sequence[Dim], value: Any, dtype: Any) -> Any:
    shape = tuple(1 if isinstance(dim, Size) else dim for dim in dims) or (1,)
    result = sym._internal._full(shape=shape, value=value, dtype=dtype)
    for axis, dim in enumerate(dims):
        if isinstance(dim, Size):
            carrier, carrying_axis = dim.carrier()
            result = sym.broadcast_like(result, carrier, lhs_axes=(axis,), rhs_axes=(carrying_axis,))
    return result


def ones(dims: Sequence[Dim], dtype: Any) -> Any:
    return full(dims, 1, dtype)


def positions(length: Dim) -> Any:
    """0, 1, 2 and so on, in int64."""
    return sym.contrib.arange_like(ones([length], "int64"))
