"""Limits what a parameter server unpickles to optimizers, schedulers and the data that they hold.

MXNet's server gives a worker's bytes to `pickle.loads`, which imports and calls whatever they name.
"""

import _compat_pickle
import ast
import enum
import importlib.util
import io
import os
import pickle
import sys
import traceback
import types
from importlib.machinery import PathFinder, SourceFileLoader
from typing import Any, Tuple

import numpy

VARIABLE = "MXIDE_PICKLE_ALLOW"
# The module that runs a server, up to MXNet 1.6 and since.
SERVER_MODULES = ["mxnet.kvstore_server", "mxnet.kvstore.kvstore_server"]

# What pickle rebuilds plain data with, by module.
DATA = {
    "builtins": "bool bytearray bytes complex dict float frozenset int list object range set slice str tuple",
    "_codecs": "encode",
    "argparse": "Namespace",
    "collections": "Counter OrderedDict defaultdict deque",
    "copyreg": "_reconstructor",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "numpy.core.multiarray": "scalar",
    "numpy._core.multiarray": "scalar",
    "types": "SimpleNamespace",
}
# MXNet's classes whose subclasses are accepted, by module. An optimizer's `param_dict` leads to the later ones.
BASES = {
    "mxnet.optimizer": "Optimizer",
    "mxnet.lr_scheduler": "LRScheduler",
    "mxnet.gluon.parameter": "Parameter ParameterDict",
    "mxnet.initializer": "Initializer",
    "mxnet.ndarray": "NDArray",
    "mxnet.symbol": "Symbol",
    "mxnet.context": "Context",
}


def plain_dtype(*arguments: Any) -> Any:
    """With a type that holds objects, NumPy would take a worker's bytes for addresses."""
    dtype = numpy.dtype(*arguments)
    if dtype.hasobject:
        raise refusal("numpy.dtype")
    return dtype


def empty_array(*ignored: object) -> Any:
    """A pickled array starts empty, and is then given its state."""
    return numpy.empty(0)


STAND_INS = {
    "numpy.dtype": plain_dtype,
    "numpy.ndarray": empty_array,
    "numpy.core.multiarray._reconstruct": empty_array,
    "numpy._core.multiarray._reconstruct": empty_array,
}


def refusal(name: str) -> pickle.UnpicklingError:
    return pickle.UnpicklingError(
        f"a worker's optimizer holds {name}, which is not known to be an optimizer, a scheduler or data. "
        f"If you trust it, add it to the servers' variable: {VARIABLE}={name}"
    )


def accepted_bases() -> Tuple[type, ...]:
    """A server may run before all these modules are imported, but a subclass brings its base's with it."""
    modules = [module for module in BASES if module in sys.modules]
    classes = [getattr(sys.modules[module], name) for module in modules for name in BASES[module].split()]
    return (*classes, numpy.number, numpy.bool_, enum.Enum)


def is_accepted(found: object) -> bool:
    if not isinstance(found, type):
        return False
    is_named_tuple = issubclass(found, tuple) and hasattr(found, "_fields")
    return is_named_tuple or issubclass(found, accepted_bases())


def defines_subclass(module: str, name: str) -> bool:
    """Whether a module's source has such a class. Importing it to find out would run any script that a worker names."""
    top, *inner = module.split(".")
    spec = importlib.util.find_spec(top)
    for part in inner:
        if spec is None or spec.submodule_search_locations is None:
            return False
        spec = PathFinder.find_spec(f"{spec.name}.{part}", list(spec.submodule_search_locations))
    if spec is None or not isinstance(spec.loader, SourceFileLoader):
        return False
    nodes = ast.walk(ast.parse(spec.loader.get_data(spec.loader.path)))
    return any(isinstance(node, ast.ClassDef) and node.name == name and node.bases for node in nodes)


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Workers write protocol 0, which has Python 2's names.
        module, name = _compat_pickle.NAME_MAPPING.get((module, name), (module, name))
        module = _compat_pickle.IMPORT_MAPPING.get(module, module)
        full_name = f"{module}.{name}"
        allowed = os.environ.get(VARIABLE, "").replace(",", " ").split()
        if "*" in allowed or full_name in allowed or name in DATA.get(module, "").split():
            return super().find_class(module, name)
        if full_name in STAND_INS:
            return STAND_INS[full_name]
        if module not in sys.modules and not defines_subclass(module, name):
            raise refusal(full_name)
        found = super().find_class(module, name)
        if not is_accepted(found):
            raise refusal(full_name)
        return found


def load_or_exit(pickled: bytes) -> Any:
    """ctypes would swallow an exception, and a server without its optimizer hands out gradients for weights."""
    try:
        return Unpickler(io.BytesIO(pickled)).load()
    except Exception as error:
        cause = traceback.format_exception_only(type(error), error)[-1].strip()
        print(f"mxide: this server ends, since it cannot load its optimizer: {cause}", file=sys.stderr, flush=True)
        os._exit(1)


def restrict_servers() -> None:
    for name in SERVER_MODULES:
        if name in sys.modules:
            vars(sys.modules[name])["pickle"] = types.SimpleNamespace(loads=load_or_exit)
