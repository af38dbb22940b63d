"""`mx.contrib.onnx.import_model` and its siblings, with MXNet's arguments."""

from __future__ import annotations

import os
from typing import Any

import mxnet
import numpy
import onnx
from google.protobuf.message import DecodeError

from .graph import read, true_inputs


def load(model_file: Any, with_weights: bool = True) -> Any:
    """`model_file` is a path or an open file."""
    source = os.fspath(model_file) if isinstance(model_file, os.PathLike) else model_file
    try:
        model = onnx.load_model(source, load_external_data=with_weights)
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise ValueError(f"{model_file} cannot be read as an ONNX model: {error}") from None
    if not model.graph.output:
        raise ValueError(f"{model_file} holds no ONNX graph with outputs")
    return model


def import_model(model_file: Any) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The symbol, its arguments and its auxiliary states."""
    return read(load(model_file))


def get_model_metadata(model_file: Any) -> dict[str, list[Any]]:
    """The inputs as (name, shape, ONNX's type), and the outputs as (name, shape). A free dimension is 0."""

    def shape(declared: Any) -> tuple[int, ...]:
        return tuple(dim.dim_value for dim in declared.type.tensor_type.shape.dim)

    graph = load(model_file, with_weights=False).graph
    return {
        "input_tensor_data": [(one.name, shape(one), one.type.tensor_type.elem_type) for one in true_inputs(graph)],
        "output_tensor_data": [(one.name, shape(one)) for one in graph.output],
    }


def import_to_gluon(model_file: Any, ctx: Any) -> Any:
    """A `SymbolBlock` with its weights on one device or several. It takes the file's inputs, in their order."""
    model = load(model_file)
    symbol, arguments, states = read(model)
    internals = symbol.get_internals()
    used = symbol.list_inputs()
    inputs = [internals[one.name] if one.name in used else mxnet.sym.var(one.name) for one in true_inputs(model.graph)]
    block = mxnet.gluon.SymbolBlock(symbol, inputs)
    weights = {**arguments, **states}
    for name, parameter in block.collect_params().items():
        if numpy.dtype(weights[name].dtype).kind != "f":
            parameter.grad_req = "null"
        parameter._load_init(weights[name], ctx, cast_dtype=True, dtype_source="saved")
    return block
