"""Lets the front end's ONNX converters, which were written for onnx 1.8, work with later ones."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import types
from typing import Any, Iterator

import numpy

from .old_names import version_numbers

# The latest operator set that the converters know, and the file format of its time.
OPSET, IR_VERSION = 13, 7
TYPES = {
    "FLOAT": "float32",
    "DOUBLE": "float64",
    **{name.upper(): name for name in ["float16", "bool", "complex64", "complex128"]},
    **{f"{sign}int{bits}".upper(): f"{sign}int{bits}" for sign in ["", "u"] for bits in [8, 16, 32, 64]},
    "STRING": "object",
}

EXPORTING = threading.RLock()


def imported_onnx() -> Any:
    """The converters import it too, if it is there."""
    try:
        import onnx
    except ImportError:
        return None
    return onnx


def renames() -> dict[str, str]:
    """The converters hand float16 values over as their bits, which onnx has taken for numbers since 1.10."""
    onnx = imported_onnx()
    return {"uint16": "float16"} if onnx and version_numbers(onnx.__version__) >= (1, 10) else {}


def restore_mapping(onnx: Any) -> None:
    mapping = vars(onnx).setdefault("mapping", types.ModuleType("onnx.mapping"))
    sys.modules.setdefault("onnx.mapping", mapping)
    dtypes = {getattr(onnx.TensorProto, name): numpy.dtype(dtype) for name, dtype in TYPES.items()}
    vars(mapping).setdefault("TENSOR_TYPE_TO_NP_TYPE", dtypes)
    vars(mapping).setdefault("NP_TYPE_TO_TENSOR_TYPE", {dtype: code for code, dtype in dtypes.items()})


@contextlib.contextmanager
def as_of_its_time(onnx: Any) -> Iterator[None]:
    """The exporter labels and checks its work by the newest operator set that onnx has, whatever it wrote."""
    from unittest.mock import patch

    rules = onnx.checker.C.CheckerContext()
    rules.ir_version = IR_VERSION
    rules.opset_imports = {"": OPSET}
    check_graph = functools.partial(onnx.checker.check_graph, ctx=rules)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    make_model = functools.partial(onnx.helper.make_model, ir_version=IR_VERSION, opset_imports=opsets)
    with contextlib.ExitStack() as patches:
        patches.enter_context(EXPORTING)
        patches.enter_context(patch.object(onnx.defs, "onnx_opset_version", lambda: OPSET))
        patches.enter_context(patch.object(onnx.checker, "check_graph", check_graph))
        patches.enter_context(patch.object(onnx.helper, "make_model", make_model))
        yield


def mend_export(module: Any) -> None:
    onnx = imported_onnx()
    if onnx is None or onnx.defs.onnx_opset_version() <= OPSET:
        return
    restore_mapping(onnx)
    export = module.export_model

    @functools.wraps(export)
    def export_model(*arguments: Any, **options: Any) -> Any:
        with as_of_its_time(onnx):
            return export(*arguments, **options)

    module.export_model = export_model
