"""Where the two libraries are. The original comes with the `mxnet` package."""

import importlib.util
import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OURS = Path(os.environ.get("MXIDE_TEST_LIBRARY", ROOT / "dist/lib/libmxnet.so")).resolve()
LEGACY = ROOT / "dist/legacy/lib/libmxnet.so"
CALLS = ROOT / "python/mxide/_calls.abi3.so"
ORIGINAL = Path(importlib.util.find_spec("mxnet").origin).with_name("libmxnet.so")


def environment(library, **more):
    """The variables for a process that loads a library. The original's own fusion gets some graphs wrong."""
    paths = os.pathsep.join(str(ROOT / folder) for folder in ["tests", "tests/operators", "tests/sequences"])
    chosen = {"MXNET_LIBRARY_PATH": str(library), "MXNET_SUBGRAPH_BACKEND": "NONE", "PYTHONPATH": paths}
    return {**os.environ, **chosen, **more}
