"""Puts our ONNX exporter and importer behind the front end's functions. They are loaded at the first call."""

import importlib
import sys
from typing import Any, Callable, Dict

from .. import is_loaded


def deferred(module: str, name: str, summary: str) -> Callable[..., Any]:
    def function(*arguments: Any, **options: Any) -> Any:
        try:
            importlib.import_module("onnx")
        except ImportError as error:
            raise ImportError(f"{name} needs the package onnx: pip install onnx ({error})") from None
        return getattr(importlib.import_module(module, __name__), name)(*arguments, **options)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary} It is {__name__}{module}.{name}."
    return function


export_model = deferred(".exporting.api", "export_model", "Writes a symbol and its weights as an ONNX file.")
get_operator_support = deferred(".exporting.api", "get_operator_support", "Lists the operators that export.")
import_model = deferred(".importing.api", "import_model", "Reads an ONNX file as a symbol and its weights.")
import_to_gluon = deferred(".importing.api", "import_to_gluon", "Reads an ONNX file as a Gluon block.")
get_model_metadata = deferred(".importing.api", "get_model_metadata", "Lists an ONNX file's inputs and outputs.")


def replacing(*functions: Callable[..., Any]) -> Callable[[Any], None]:
    def patch(module: Any) -> None:
        if is_loaded() and sys.version_info >= (3, 8):
            vars(module).update({function.__name__: function for function in functions})

    return patch


# What to do to each of the front end's modules once it has run.
PATCHES: Dict[str, Callable[[Any], None]] = {
    "mxnet.onnx": replacing(import_model, import_to_gluon, get_model_metadata),
    "mxnet.onnx.mx2onnx._export_model": replacing(export_model, get_operator_support),
    "mxnet.contrib.onnx.onnx2mx.import_model": replacing(import_model, get_model_metadata),
    "mxnet.contrib.onnx.onnx2mx.import_to_gluon": replacing(import_to_gluon),
}
