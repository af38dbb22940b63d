"""Does what mxide's wheel does at Python's start, and spares the front end a package that it needs only to download."""

import importlib.util
import sys
import types

import mxide

mxide.activate()
if importlib.util.find_spec("requests") is None:
    sys.modules["requests"] = types.ModuleType("requests")
