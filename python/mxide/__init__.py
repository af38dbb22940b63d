"""Makes `import mxnet` run on mxide's library, and work on current Python and NumPy.

Python imports this at every start, so it imports nothing that is not loaded by then, and waits for `import mxnet`.
"""

import os
import sys

LIBRARY_NAME = {"win32": "libmxnet.dll", "darwin": "libmxnet.dylib"}.get(sys.platform, "libmxnet.so")
LIBRARY = os.path.join(os.path.dirname(os.path.abspath(__file__)), LIBRARY_NAME)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if name.partition(".")[0] != "mxnet":
            return None
        from . import importing

        return importing.find_spec(name, path, [finder for finder in sys.meta_path if finder is not _FINDER])


_FINDER: object = _Finder()


def activate() -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)  # type: ignore[arg-type]
