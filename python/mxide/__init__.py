"""Makes `import mxnet` run on mxide's library, and work on current Python and NumPy.

Python imports this at every start, so it imports nothing that is not loaded by then, and waits for `import mxnet`.
The package runs on Python 3.6, which has no `from __future__ import annotations`.
"""

import os
import sys

LIBRARY_NAME = {"win32": "libmxnet.dll", "darwin": "libmxnet.dylib"}.get(sys.platform, "libmxnet.so")
LIBRARY = os.path.join(os.path.dirname(os.path.abspath(__file__)), LIBRARY_NAME)

# The packages of MXNet's wheel, which ours carries.
_CARRIED_PACKAGES = ("mxnet", "dmlc_tracker")


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if name.partition(".")[0] not in _CARRIED_PACKAGES:
            return None
        from . import importing

        return importing.find_spec(name, path, [finder for finder in sys.meta_path if finder is not _FINDER])


_FINDER: object = _Finder()


def activate() -> None:
    """Makes a later `import mxnet` run on mxide. Python calls this at its start, wherever it reads .pth files."""
    if _FINDER in sys.meta_path:
        return
    if "mxnet.base" in sys.modules and not is_loaded():
        import warnings

        warnings.warn("mxnet is already imported, and keeps its own library until Python restarts", stacklevel=2)
    sys.meta_path.insert(0, _FINDER)  # type: ignore[arg-type]


def is_loaded() -> bool:
    """Whether `mxnet` has been imported, and runs on mxide's library."""
    library = getattr(sys.modules.get("mxnet.base"), "_LIB", None)
    return hasattr(library, "MXideDescribe")
