"""Finds MXNet's front end, chooses its library, and mends each module as it is imported. No file is changed."""

from __future__ import annotations

import os
import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, Sequence

from . import LIBRARY

# The folder that holds the 1.9.1 front end, for environments that have no other.
CARRIED = os.path.join(os.path.dirname(LIBRARY), "carried")
# Their prototypes are those of 1.9.1. Earlier front ends call MXOptimizeForBackend with other arguments.
SERVED_VERSIONS = ("1.8.", "1.9.")

# Whether the front end is one of those. That is known once it has said its version, before it does anything else.
is_served = False


def find_spec(name: str, path: Any, other_finders: Sequence[Any]) -> ModuleSpec | None:
    if is_served and name.startswith(("mxnet._cy3.", "mxnet._ffi._cy3.")) and not uses_its_own_library():
        # The front end then takes its ctypes modules.
        raise ImportError(f"{name} is compiled against MXNet's own library")
    specs = (finder.find_spec(name, path) for finder in other_finders if hasattr(finder, "find_spec"))
    spec: ModuleSpec | None = next(filter(None, specs), None)
    # A folder without __init__.py is what an uninstalled package left behind.
    if name == "mxnet" and (spec is None or spec.origin is None):
        spec = PathFinder.find_spec(name, [CARRIED])
    if spec is not None and spec.origin is not None and type(spec.loader) is SourceFileLoader:
        spec.loader = MendingLoader(name, spec.origin)
    return spec


def uses_its_own_library() -> bool:
    return not hasattr(sys.modules["mxnet.base"]._LIB, "MXideDescribe")


class MendingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with warnings.catch_warnings():
            # Python 3.12 warns of backslashes in the front end's docstrings.
            warnings.simplefilter("ignore", SyntaxWarning)
            code = self.get_code(self.name)
        assert code is not None, "a source file has code"
        if not is_served:
            exec(code, vars(module))
        else:
            from . import mends

            exec(renamed(code, mends.renames(self.name)), vars(module))
        # mxnet.base learns the version only as it runs.
        if is_served:
            from . import mends

            mends.finish(module)
        if self.name == "mxnet.libinfo":
            choose_library(module)


def renamed(code: CodeType, names: dict[str, str]) -> CodeType:
    """The code, with other names for some attributes."""
    if not names:
        return code
    constants = tuple(renamed(item, names) if isinstance(item, CodeType) else item for item in code.co_consts)
    return code.replace(co_names=tuple(names.get(name, name) for name in code.co_names), co_consts=constants)


def choose_library(libinfo: Any) -> None:
    from . import old_names

    global is_served
    old_names.restore()
    is_served = libinfo.__version__.startswith(SERVED_VERSIONS)
    if os.environ.get("MXNET_LIBRARY_PATH"):
        return
    if not is_served:
        cause = "its C functions differ from those of 1.8 and 1.9, which mxide serves"
        print(f"mxide: MXNet {libinfo.__version__} keeps its own library, since {cause}.", file=sys.stderr)
        return
    find_others = libinfo.find_lib_path

    def find_lib_path(prefix: str = "libmxnet") -> Any:
        return [LIBRARY] if prefix == "libmxnet" else find_others(prefix)

    libinfo.find_lib_path = find_lib_path
