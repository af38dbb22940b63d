"""A call for each operator of the registry: one of its cases in tests/operators/cases, repeated to a size worth timing.

Repeating the inputs keeps them valid, as indices, probabilities or definite matrices. Which inputs and axes can be
repeated is found by trial.
"""

from __future__ import annotations

import importlib
import itertools
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable, NamedTuple

import mxnet as mx
import numpy

sys.path.append(str(Path(__file__).parents[1] / "tests/operators"))
running = importlib.import_module("running")

# The elements of a call's inputs and outputs together, at the usual size.
ELEMENTS = 300_000
# The cases' rows are a few elements long, so they are made this much longer where the operator allows.
WIDENING = 16
TYPES = ["float32", "float64", "float16", "int32", "uint8"]
# The parameters that say how much an operator makes, if no input does.
SIZES = ["shape", "size", "N", "M", "stop", "num", "dimensions"]


class Repeat(NamedTuple):
    """An axis of some inputs, or else a parameter."""

    axis: int
    inputs: list[int]
    parameter: str = ""

    def apply(self, arrays: list[Any], params: dict[str, Any], times: int) -> None:
        for index in self.inputs:
            counts = [1] * arrays[index].ndim
            counts[self.axis] = times
            arrays[index] = numpy.tile(arrays[index], counts)
        if self.parameter:
            size = params[self.parameter]
            params[self.parameter] = (size[0] * times, *size[1:]) if isinstance(size, tuple) else size * times


class Recipe(NamedTuple):
    key: str
    lengthen: Repeat
    widen: Repeat = Repeat(0, [])
    # How often `lengthen` repeats at the usual size.
    times: int = 1

    @staticmethod
    def from_json(fields: list[Any]) -> Recipe:
        key, lengthen, widen, times = fields
        return Recipe(key, Repeat(*lengthen), Repeat(*widen), times)

    @property
    def case(self) -> Any:
        return running.cases()[self.key]

    def types(self) -> list[str]:
        return [dtype for dtype in TYPES if dtype in self.case.dtypes] or [self.case.dtypes[0]]

    def has_gradient(self, dtype: str) -> bool:
        has_variables = any(source.differentiable for source in self.case.inputs)
        return "float" in dtype and self.case.gradient is not None and has_variables

    def prepare(self, dtype: str, times: int) -> tuple[list[Any], Callable[[], Any]]:
        """The inputs, and a function that gives the outputs. Both need the case's `numpy` for shapes."""
        case = self.case
        arrays, params = case.arrays(dtype), dict(case.params)
        self.widen.apply(arrays, params, WIDENING)
        self.lengthen.apply(arrays, params, times)
        inputs = running.to_library(arrays)
        arguments = running.operator(case.operator), inputs, list(params), list(params.values()), None, False, True
        return inputs, lambda: running._imperative_invoke(*arguments)

    def step(self, dtype: str, scale: int, is_backward: bool) -> Callable[[], Any]:
        inputs, forward = self.prepare(dtype, self.times * scale)
        if not is_backward:
            return forward
        for array, source in zip(inputs, self.case.inputs):
            if source.differentiable:
                array.attach_grad()
        heads = running.head_gradients(forward())

        def both_passes() -> None:
            with mx.autograd.record(self.case.is_train):
                outputs = forward()
            mx.autograd.backward(outputs, heads, train_mode=self.case.is_train)

        return both_passes

    def elements(self, times: int, counts_inputs: bool = True) -> int | None:
        """None if the operator refuses the inputs."""
        try:
            with mx.np_shape(self.case.numpy):
                inputs, forward = self.prepare(self.types()[0], times)
                outputs = forward()
                mx.nd.waitall()
                return sum(math.prod(array.shape) for array in (inputs + outputs if counts_inputs else outputs))
        except (mx.MXNetError, ValueError, IndexError, TypeError):
            return None


def repeats(case: Any, axes: list[int]) -> Iterator[Repeat]:
    """For each axis: the inputs that agree with the first on it, all of them, or one."""
    shapes = [array.shape for array in case.arrays(case.dtypes[0])]
    for axis in axes:
        lengths = {index: shape[axis] for index, shape in enumerate(shapes) if -len(shape) <= axis < len(shape)}
        agreeing = [index for index, length in lengths.items() if length == lengths.get(0)]
        of_one_rank = [index for index in agreeing if len(shapes[index]) == len(shapes[0])]
        choices = [agreeing, of_one_rank, list(lengths), *([index] for index in lengths)]
        yield from (Repeat(axis, list(chosen)) for chosen in dict.fromkeys(map(tuple, choices)) if chosen)


def fitted(recipe: Recipe) -> Recipe | None:
    """With the count that gives the usual size, if the operator takes it and the size grows in proportion."""
    sizes = list(itertools.takewhile(bool, map(recipe.elements, (2, 3, 4))))
    if len(sizes) < 3:
        return None
    first, second, third = (size or 0 for size in sizes)
    growth = second - first
    return recipe._replace(times=max(1, ELEMENTS // growth)) if growth > 0 and third - second <= growth + 2 else None


def recipe_for(key: str) -> Recipe | None:
    case = running.cases()[key]
    sizes = [Repeat(0, [], name) for name in SIZES if case.params.get(name) and not isinstance(case.params[name], str)]
    candidates = [Recipe(key, repeat) for repeat in [*repeats(case, [0, 1, -1]), *sizes]]
    # Those whose outputs grow come first: a longer table makes a lookup no more work.
    growing = (each for each in candidates if each.elements(2, False) != each.elements(3, False))
    narrow = next(filter(None, map(fitted, itertools.chain(growing, candidates))), None)
    if narrow is None:
        return None
    widenings = itertools.islice(repeats(case, [-1]), 2)
    return next(filter(None, (fitted(narrow._replace(widen=repeat)) for repeat in widenings)), narrow)


def operators() -> dict[str, list[str]]:
    """The keys of the cases of each operator, by its real name, with those in float32 first."""
    registry = running.registry()
    keys: dict[str, list[str]] = {entry[0]: [] for entry in registry.values()}
    for key, case in sorted(running.cases().items(), key=lambda item: "float32" not in item[1].dtypes):
        if case.error is None:
            keys[registry[case.operator][0]].append(key)
    return keys


def first_recipe(keys: list[str]) -> Recipe | None:
    return next(filter(None, map(recipe_for, keys)), None)
