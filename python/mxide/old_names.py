"""The names that MXNet's front end uses, and that Python or NumPy has dropped since."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import math
import re
import sys
import types
from typing import Any, Callable, NoReturn

import numpy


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


def numpy_names() -> dict[str, object]:
    names: dict[str, object] = {kind.__name__: kind for kind in (bool, int, float, object)}
    names |= {"PZERO": 0.0, "NZERO": -0.0, "PINF": math.inf, "Inf": math.inf, "NINF": -math.inf}
    names |= {"NAN": math.nan, "NaN": math.nan, "alltrue": numpy.all, "in1d": in1d, "msort": msort}
    names |= {"trapz": getattr(numpy, "trapezoid", None), "compat": types.SimpleNamespace(long=int, unicode=str)}
    renamed: dict[str, Any] = {"sometrue": numpy.any, "round_": numpy.round, "product": numpy.prod}
    names |= {name: copy_of(function) for name, function in renamed.items()}
    return names | {name: without_replacement(name) for name in ("mirr", "npv", "pmt", "ppmt", "pv", "rate")}


def version_numbers(text: str) -> tuple[int, ...]:
    """All that the front end does with `distutils`' versions is to compare them."""
    return tuple(map(int, re.findall(r"\d+", text)))


def restore() -> None:
    for name, value in numpy_names().items():
        # NumPy 1.23 still has them all, behind warnings.
        if name not in vars(numpy) and version_numbers(numpy.__version__) >= (1, 24):
            setattr(numpy, name, value)
    if "distutils" not in sys.modules and importlib.util.find_spec("distutils") is None:
        package, version = types.ModuleType("distutils"), types.ModuleType("distutils.version")
        vars(version).update(LooseVersion=version_numbers, StrictVersion=version_numbers)
        vars(package).update(version=version, __path__=[], __spec__=importlib.machinery.ModuleSpec("distutils", None))
        sys.modules.update({"distutils": package, "distutils.version": version})
