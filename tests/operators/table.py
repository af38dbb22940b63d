"""The vocabulary of the operator cases in cases/. Every case goes through every test of test_cases.py."""

import dataclasses
import importlib
import pkgutil
import zlib
from pathlib import Path
from typing import Callable, Optional

import numpy as np

FLOATS = ("float32", "float64", "float16")
NUMBERS = (*FLOATS, "int32", "int64", "int8", "uint8")


@dataclasses.dataclass
class Input:
    draw: Callable
    dtype: Optional[str] = None  # None takes the type that the case is run in
    differentiable: bool = True


def normal(*shape):
    return Input(lambda rng: rng.standard_normal(shape))


def uniform(low, high, *shape):
    return Input(lambda rng: rng.uniform(low, high, shape))


def distinct(*shape):
    """Values that stay clear of each other and of 0, so that finite differences cross no kink."""
    size = int(np.prod(shape))
    return Input(lambda rng: (rng.permutation(size).reshape(shape) - size // 2 + 0.3) * 0.125)


def values(array):
    return Input(lambda rng: np.array(array, "float64"))


def constant(source, dtype=None):
    """An input without a gradient, from another input or from an array."""
    source = source if isinstance(source, Input) else Input(lambda rng, array=source: np.array(array))
    return Input(source.draw, dtype, differentiable=False)


def indices(bound, *shape, dtype=None):
    return constant(Input(lambda rng: rng.randint(bound, size=shape)), dtype)


@dataclasses.dataclass
class Case:
    operator: str
    inputs: tuple
    params: dict
    dtypes: tuple = FLOATS
    # A NumPy function of the inputs, for where the original lacks the case or gets it wrong.
    expect: Optional[Callable] = None
    is_train: bool = False
    # "true" is checked by finite differences; "defined" is not the outputs' slope, as a loss layer's is not.
    gradient: Optional[str] = "true"
    # Whether the original's gradient is to be trusted.
    compare_gradient: bool = True
    # A pattern for the message, if the call must fail.
    error: Optional[str] = None
    tolerance: float = 1
    # Whether it runs with NumPy's shapes, which allow scalars and empty axes.
    numpy: bool = False

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    def arrays(self, dtype, rng=None):
        rng = rng or np.random.RandomState(zlib.crc32(self.operator.encode()))
        scale = 1 if dtype in FLOATS else 4

        def draw(source):
            array = source.draw(rng) * (scale if source.differentiable else 1)
            return (np.abs(array) if (source.dtype or dtype) == "uint8" else array).astype(source.dtype or dtype)

        return [np.asarray(draw(source)) for source in self.inputs]


def case(operator, *inputs, **params):
    return Case(operator, inputs, params)


def numpy_case(operator, *inputs, **params):
    return Case(operator, inputs, params, numpy=True)


def all_cases():
    """Each case by an id such as `nn-Pooling-3`."""
    found = {}
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("cases"))]):
        for one in importlib.import_module(f"cases.{module.name}").CASES:
            prefix = f"{module.name}-{one.operator}-"
            found[prefix + str(sum(key.startswith(prefix) for key in found))] = one
    return found
