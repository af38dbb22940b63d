"""Makes `import mxnet` run on mxide's library, and work on current Python and NumPy.

Python imports this at every start, so it imports nothing that is not loaded by then, and waits for `import mxnet`.
"""

import os
import sys

LIBRARY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "libmxnet.so")


class _Watcher:
    """Finds no module, but sees each search."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "mxnet.libinfo":
            if not os.environ.get("MXNET_LIBRARY_PATH"):
                os.environ["MXNET_LIBRARY_PATH"] = LIBRARY
            from . import old_names

            old_names.restore()


def activate() -> None:
    if _Watcher not in sys.meta_path:
        sys.meta_path.insert(0, _Watcher)
