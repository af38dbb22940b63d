"""Finds MXNet's front end, chooses its library, and patches each module as it is imported. No file is changed."""

import importlib
import itertools
import os
import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, Dict, Iterator, Optional, Sequence

from . import LIBRARY, activate, is_loaded

# The folder that holds the 1.9.1 front end, for environments that have no other.
CARRIED = os.path.join(os.path.dirname(LIBRARY), "carried")
SERVED_VERSIONS = ("1.4.", "1.5.", "1.6.", "1.7.", "1.8.", "1.9.")

# Whether the front end is one of those. That is known once it has said its version, before it does anything else.
is_served = False
# Whether the installed front end has turned out to have no library that loads.
is_installed_broken = False


def find_spec(name: str, path: Any, other_finders: Sequence[Any]) -> Optional[ModuleSpec]:
    if is_served and name.startswith(("mxnet._cy3.", "mxnet._ffi._cy3.")) and is_loaded():
        # The front end then takes its ctypes modules.
        raise ImportError(f"{name} is compiled against MXNet's own library")
    if "." in name:
        spec = next(specs_of(name, path, other_finders), None)
    else:
        spec = installed_package(name, other_finders) or PathFinder.find_spec(name, [CARRIED])
    if spec is not None and spec.origin is not None and type(spec.loader) is SourceFileLoader:
        spec.loader = PatchingLoader(name, spec.origin)
    return spec


def specs_of(name: str, path: Any, finders: Sequence[Any]) -> Iterator[ModuleSpec]:
    return filter(None, (finder.find_spec(name, path) for finder in finders if hasattr(finder, "find_spec")))


def installed_package(name: str, finders: Sequence[Any]) -> Optional[ModuleSpec]:
    """Looks past our stand-in, and past a folder without __init__.py, which an uninstalled package left behind."""
    if is_installed_broken:
        return None
    in_each_folder = (PathFinder.find_spec(name, [folder]) for folder in sys.path)
    for spec in itertools.chain(specs_of(name, None, finders), in_each_folder):
        if spec is not None and spec.submodule_search_locations and spec.has_location:
            return spec
    return None


def import_in_place_of(name: str) -> None:
    """Replaces a module that is being imported by what `find_spec` now gives for its name."""
    activate()
    replaced = sys.modules.pop(name)
    package = importlib.import_module(name)
    # Another thread that imported it meanwhile holds the replaced one.
    vars(replaced).update(vars(package))


class PatchingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        # It imports NumPy, which a program that only looks for mxnet does not need.
        from . import patches

        with warnings.catch_warnings():
            # Python 3.12 warns of backslashes in the front end's docstrings.
            warnings.simplefilter("ignore", SyntaxWarning)
            code = self.get_code(self.name)
        assert code is not None, "a source file has code"
        if self.name == "mxnet":
            run_front_end(code, module)
            return
        is_tracker = self.name.startswith("dmlc_tracker.")
        exec(renamed(code, patches.renames(self.name) if is_served or is_tracker else {}), vars(module))
        if self.name == "mxnet.libinfo":
            choose_library(module)
        # mxnet.base learns whether it is served only as it runs.
        if is_served:
            patches.finish(module)


def run_front_end(code: CodeType, package: ModuleType) -> None:
    """One that keeps its own library and cannot load it, as a Linux wheel on a Mac, gives way to the carried one."""
    global is_installed_broken
    try:
        exec(code, vars(package))
    except (OSError, RuntimeError) as error:
        failed_to_load = "mxnet.libinfo" in sys.modules and "mxnet.base" not in sys.modules
        if is_served or not failed_to_load or os.environ.get("MXNET_LIBRARY_PATH"):
            raise
        cause = str(error).partition("\n")[0]
        print(f"mxide: that library does not load ({cause}), so MXNet 1.9.1 takes its place.", file=sys.stderr)
        is_installed_broken = True
        for name in [name for name in sys.modules if name.startswith("mxnet.")]:
            del sys.modules[name]
        import_in_place_of("mxnet")
    else:
        from . import compiled

        compiled.install(package)


def renamed(code: CodeType, names: Dict[str, str]) -> CodeType:
    """The code, with other names for some attributes."""
    if not names:
        return code
    constants = tuple(renamed(item, names) if isinstance(item, CodeType) else item for item in code.co_consts)
    new_names = tuple(names.get(name, name) for name in code.co_names)
    if sys.version_info >= (3, 8):
        return code.replace(co_names=new_names, co_consts=constants)
    before = "argcount kwonlyargcount nlocals stacksize flags code"
    after = "varnames filename name firstlineno lnotab freevars cellvars"
    first, last = ([getattr(code, f"co_{field}") for field in fields.split()] for fields in (before, after))
    return CodeType(*first, constants, new_names, *last)


def choose_library(libinfo: Any) -> None:
    from . import old_names

    global is_served
    old_names.restore()
    is_served = libinfo.__version__.startswith(SERVED_VERSIONS)
    if os.environ.get("MXNET_LIBRARY_PATH"):
        return
    if not is_served:
        cause = "its C functions differ from those of 1.4 to 1.9, which mxide serves"
        print(f"mxide: MXNet {libinfo.__version__} keeps its own library, since {cause}.", file=sys.stderr)
        return
    find_others = libinfo.find_lib_path

    def find_lib_path(prefix: str = "libmxnet") -> Any:
        return [LIBRARY] if prefix == "libmxnet" else find_others(prefix)

    libinfo.find_lib_path = find_lib_path
