"""`mx.onnx.export_model`, with MXNet's arguments."""

from __future__ import annotations

import logging
import os
import re
from pathlib import Path
from typing import Any, Sequence

import mxnet
import numpy
import onnx

from ...commands.models import by_variable, read_weights
from ..operators import EXPORTED
from .description import Model, Shape
from .export import Export, save


def export_model(
    sym: Any,
    params: Any,
    in_shapes: Any = None,
    in_types: Any = numpy.float32,
    onnx_file_path: Any = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Any = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Any = None,
) -> Any:
    """Writes a model as an ONNX file, and returns the file's path.

    `sym` is a symbol or its file. `params` is a file, a dictionary, or a list of two dictionaries. `in_shapes` and
    `in_types`, once called `input_shape` and `input_type`, follow the order of the symbol's inputs. A dimension of -1
    or None stays free. With `dynamic`, so do those that `dynamic_input_shapes` gives as None or as a name, or else all.
    """
    source = Path(sym) if isinstance(sym, (str, os.PathLike)) else sym
    if not isinstance(source, (Path, mxnet.sym.Symbol)):
        raise ValueError(f"sym must be a symbol or its file, not {type(sym).__name__}")
    model = Model(source, weights_from(params))

    examples = by_input(model, in_shapes if input_shape is None else input_shape, "in_shapes")
    types = in_types if input_type is None else input_type
    listed_types = types if isinstance(types, (list, tuple)) else [types] * len(model.inputs)
    dtypes = {name: numpy.dtype(one).name for name, one in by_input(model, listed_types, "in_types").items()}

    declared = examples
    if dynamic_input_shapes is not None:
        if not dynamic:
            raise ValueError("dynamic_input_shapes needs dynamic=True")
        declared = by_input(model, dynamic_input_shapes, "dynamic_input_shapes")
    elif dynamic:
        declared = {name: [None] * len(shape) for name, shape in examples.items()}

    shapes = {name: with_free_dims(name, shape) for name, shape in declared.items()}
    hint = {}
    names = {}
    for name, shape in shapes.items():
        example = with_free_dims(name, examples[name])
        if len(example) != len(shape):
            raise ValueError(f"{name} has the shape {examples[name]}, but the dynamic shape {declared[name]}")
        hint.update({(name, axis): size for axis, size in enumerate(example) if size and shape[axis] is None})
        names.update({(name, axis): dim for axis, dim in enumerate(declared[name]) if isinstance(dim, str)})

    output_names = [as_mxnet_names_it(name) for name in model.symbol.list_outputs()]
    exported = Export(model, shapes, dtypes, output_names, hint, names).checked()
    save(onnx.shape_inference.infer_shapes(exported) if run_shape_inference else exported, Path(onnx_file_path))
    if verbose:
        logging.info("wrote %s, with %d nodes and the inputs %s", onnx_file_path, len(exported.graph.node), shapes)
    return onnx_file_path


def get_operator_support(opset_version: int | None = None) -> list[str]:
    """The operators that export. They are the same for any operator set."""
    return list(EXPORTED)


def weights_from(params: Any) -> dict[str, Any]:
    if isinstance(params, (str, os.PathLike)):
        params = read_weights(Path(params))
    weights = {}
    for part in params if isinstance(params, (list, tuple)) else [params]:
        if not hasattr(part, "items"):
            raise ValueError("params must be a file of named arrays, a dictionary, or a list of two dictionaries")
        weights.update({name: array.asnumpy() if hasattr(array, "asnumpy") else array for name, array in part.items()})
    return by_variable(weights)


def by_input(model: Model, items: Sequence[Any] | None, argument: str) -> dict[str, Any]:
    """The list may have items for the labels too, which are no inputs of the file."""
    listed = list(items or [])
    if len(listed) < len(model.inputs):
        raise ValueError(f"{argument} must have an item for each of the inputs {model.inputs}, but is {items}")
    names = model.inputs_and_labels if len(listed) == len(model.inputs_and_labels) else model.inputs
    return {name: item for name, item in zip(names, listed) if name in model.inputs}


def with_free_dims(name: str, dims: Any) -> Shape:
    if not isinstance(dims, (list, tuple)):
        raise ValueError(f"the shape of {name} must be a tuple, not {dims!r}")
    return tuple(None if dim is None or isinstance(dim, str) or dim == -1 else int(dim) for dim in dims)


def as_mxnet_names_it(output: str) -> str:
    """MXNet's exporter names an output after its layer, with a number if that has several."""
    numbered = re.sub("_state_output$", "1", re.sub("_statecell_output$", "2", output))
    return re.sub(r"_output(\d?)$", r"\1", numbered)
