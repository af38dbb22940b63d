"""Has a frozen program that imports mxnet take along mxide's library, and the front end that it finds here."""

import importlib.util
from pathlib import Path

import mxide
from mxide.importing import CARRIED

binaries = [(mxide.LIBRARY, "mxide")]
hiddenimports = ["mxide.importing", "mxide.patches", "mxide.compiled"]
if importlib.util.find_spec("mxide._calls"):
    hiddenimports.append("mxide._calls")
# These would bring in MXNet's own library.
excludedimports = ["mxnet._cy3", "mxnet._ffi._cy3"]
# The front end is patched as its source files are imported.
module_collection_mode = {"mxnet": "py", "mxide.carried": "py"}

mxide.activate()
front_end = importlib.util.find_spec("mxnet")
if front_end is not None and Path(CARRIED) in Path(front_end.origin or "").parents:
    # Analysing these under another name also finds what they import.
    files = (path.relative_to(CARRIED).with_suffix("") for path in Path(CARRIED, "mxnet").rglob("*.py"))
    modules = (
        ".".join(part for part in file.parts if part != "__init__") for file in files if "tools" not in file.parts
    )
    hiddenimports += [f"mxide.carried.{module}" for module in modules]
