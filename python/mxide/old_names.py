"""The names that MXNet's front end, GluonCV and GluonTS use, and that Python or NumPy has dropped since."""

import functools
import importlib.machinery
import importlib.util
import math
import re
import sys
import types
from typing import Any, Callable, Dict, NoReturn, Tuple

import numpy


def version_numbers(text: str) -> Tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


NUMPY_VERSION = version_numbers(numpy.__version__)


def without_replacement(name: str) -> Callable[..., NoReturn]:
    def fail(*arguments: object, **options: object) -> NoReturn:
        raise NotImplementedError(f"NumPy {numpy.__version__} has no {name}")

    fail.__name__ = name
    return fail


def copy_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """The front end registers its own version of each function, so an old name must not be the same object."""
    return lambda *arguments, **options: function(*arguments, **options)


def in1d(first: Any, second: Any, *arguments: Any, **options: Any) -> Any:
    return numpy.isin(numpy.ravel(first), second, *arguments, **options)


def msort(array: Any) -> Any:
    return numpy.sort(array, axis=0)


def numpy_names() -> Dict[str, object]:
    renamed: Dict[str, Any] = {"sometrue": numpy.any, "round_": numpy.round, "product": numpy.prod, "fix": numpy.trunc}
    return {
        **{kind.__name__: kind for kind in (bool, int, float, object)},
        **{"PZERO": 0.0, "NZERO": -0.0, "PINF": math.inf, "Inf": math.inf, "NINF": -math.inf},
        **{"NAN": math.nan, "NaN": math.nan, "alltrue": numpy.all, "in1d": in1d, "msort": msort},
        "trapz": vars(numpy).get("trapezoid"),
        "compat": types.SimpleNamespace(long=int, unicode=str, basestring=str),
        **{name: copy_of(function) for name, function in renamed.items()},
        **{name: without_replacement(name) for name in ("mirr", "npv", "pmt", "ppmt", "pv", "rate")},
    }


@functools.total_ordering
class Version:
    """All that these packages do with `distutils`' versions is to compare them."""

    def __init__(self, text: str) -> None:
        self.vstring = text
        self.version = list(version_numbers(text))

    def __str__(self) -> str:
        return self.vstring

    def __eq__(self, other: object) -> bool:
        return self.version == Version(str(other)).version

    def __lt__(self, other: object) -> bool:
        return self.version < Version(str(other)).version


def strtobool(text: str) -> int:
    for truth, words in enumerate(["n no f false off 0", "y yes t true on 1"]):
        if text.lower() in words.split():
            return truth
    raise ValueError(f"{text!r} is neither true nor false")


def add_module(name: str, **members: object) -> types.ModuleType:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, is_package="." not in name))
    vars(module).update(members)
    sys.modules[name] = module
    return module


def restore() -> None:
    # NumPy 1.23 still has them all, behind warnings.
    if NUMPY_VERSION >= (1, 24):
        for name, value in numpy_names().items():
            vars(numpy).setdefault(name, value)
    if "distutils" not in sys.modules and importlib.util.find_spec("distutils") is None:
        version = add_module("distutils.version", LooseVersion=Version, StrictVersion=Version)
        add_module("distutils", version=version, util=add_module("distutils.util", strtobool=strtobool))
