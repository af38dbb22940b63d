"""What a rule is given, and the list of rules."""

from __future__ import annotations

import dataclasses
import itertools
from fractions import Fraction
from typing import Any, Callable, Sequence, Tuple, Union

import numpy

from ..refusals import Unsupported, require
from .builder import Builder, Dim, Tensor, product
from .description import Node, Shape

# The lengths of one axis, in each sample.
Series = Tuple[int, ...]
# The most free dimensions that one length is looked for as a product of.
MOST_FACTORS = 4


@dataclasses.dataclass
class Output:
    dtype: Any
    shape: Shape
    sizes: tuple[Series, ...]


@dataclasses.dataclass
class Layer:
    """One node. `layer["axis"]` is a parameter, parsed and with its default filled in."""

    graph: Builder
    # The node in each sample.
    samples: list[Node]
    inputs: list[Tensor]
    outputs: list[Output]
    # Further tensors, from whose free dimensions those of the outputs may follow.
    context: list[Tensor]

    @property
    def node(self) -> Node:
        return self.samples[0]

    @property
    def data(self) -> Tensor:
        return self.inputs[0]

    @property
    def output(self) -> Output:
        return self.outputs[0]

    def __getitem__(self, name: str) -> Any:
        return (self.node.parameters or {})[name]

    def get(self, name: str, default: Any = None) -> Any:
        return (self.node.parameters or {}).get(name, default)

    def refuse(self, *names: str) -> None:
        """These parameters must be false or None."""
        given = [f"{name}={self[name]}" for name in names if self.get(name) is not None and self[name] is not False]
        require(not given, "with " + " and ".join(given))

    def per_axis(self, name: str, count: int, default: int) -> list[int]:
        return list(self[name] or [default] * count)

    def length(self, series: Series, axis: int | None = None) -> Dim:
        """A length that is `series` in the samples: a free dimension, or a product of some and a fixed factor.

        Of equal dimensions, it takes an input's at the same axis.
        """
        places = [(one, at) for one in self.inputs + self.context for at, dim in enumerate(one.shape) if dim is None]
        places.sort(key=lambda place: (place[0] not in self.inputs, place[1] != axis))
        free: dict[Series, tuple[Tensor, int]] = {}
        for tensor, at in places:
            free.setdefault((tensor.sizes or ())[at], (tensor, at))

        varying = [one for one in free if len(set(one)) > 1 and 0 not in one]
        if series in free and (series in varying or free[series][1] == axis):
            tensor, at = free[series]
            return tensor.dim(at)
        for count in range(MOST_FACTORS + 1):
            for factors in itertools.combinations(varying, count):
                ratios = {Fraction(size, int(numpy.prod(others))) for size, *others in zip(series, *factors)}
                if len(ratios) == 1:
                    ratio = ratios.pop()
                    multiple = product([ratio.numerator, *(free[one][0].dim(free[one][1]) for one in factors)])
                    return multiple if ratio.denominator == 1 else multiple // ratio.denominator
        raise Unsupported("with these free dimensions")

    def output_dim(self, axis: int) -> Dim:
        length = self.output.shape[axis]
        return self.length(self.output.sizes[axis], axis) if length is None else length

    def output_dims(self) -> list[Dim]:
        return [self.output_dim(axis) for axis in range(len(self.output.shape))]


# A rule gives the outputs, in any type. Where the library has one element, it may give a scalar or a vector.
Rule = Callable[[Layer], Union[Tensor, Sequence[Tensor]]]
RULES: dict[str, Rule] = {}


def rule(*operators: str, mixes_types: bool = False) -> Callable[[Rule], Rule]:
    """Lists a rule under the operators' own names, to which the library has resolved any alias.

    An operator that mixes types, as under mixed precision, gets all its inputs in the output's.
    """

    def add(function: Rule) -> Rule:
        def on_one_type(layer: Layer) -> Tensor | Sequence[Tensor]:
            inputs = [tensor.cast(layer.output.dtype).shaped_as(tensor) for tensor in layer.inputs]
            return function(dataclasses.replace(layer, inputs=inputs))

        RULES.update(dict.fromkeys(operators, on_one_type if mixes_types else function))
        return function

    return add
