"""Exports and imports with this checkout's Python files, and runs models on either side."""

import sys

import mxnet as mx
import numpy as np
import onnx
import onnxruntime
from libraries import ROOT

sys.path.insert(0, str(ROOT / "python"))

from mxide.onnx.exporting.description import Model  # noqa: E402
from mxide.onnx.exporting.export import Export  # noqa: E402

OPTIONS = onnxruntime.SessionOptions()
OPTIONS.intra_op_num_threads = 1
OPTIONS.log_severity_level = 4


def exported(symbol, inputs, weights=None, free=None):
    """`free` has the free axes of some inputs."""
    model = Model(symbol, weights or {})
    free = {name: axes for name, axes in (free or {}).items() if name in model.inputs}
    hint = {(name, axis): inputs[name].shape[axis] for name, axes in free.items() for axis in axes}
    shapes = {
        name: tuple(None if (name, axis) in hint else dim for axis, dim in enumerate(inputs[name].shape))
        for name in model.inputs
    }
    dtypes = {name: inputs[name].dtype.name for name in model.inputs}
    return Export(model, shapes, dtypes, symbol.list_outputs(), hint).checked()


def on_runtime(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString(), OPTIONS, providers=["CPUExecutionProvider"])
    return session.run(None, {one.name: inputs[one.name] for one in session.get_inputs()})


def on_library(symbol, arrays):
    bound = {name: arrays[name] for name in symbol.list_inputs()}
    bound = {name: mx.nd.array(one, dtype=one.dtype) for name, one in bound.items()}
    return [output.asnumpy() for output in symbol.bind(mx.cpu(), bound, aux_states=bound).forward()]


def on_import(model, inputs):
    from mxide.onnx.importing.graph import read

    symbol, arguments, states = read(model)
    return on_library(symbol, {**arguments, **states, **inputs})


def without_notes(model):
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    for node in bare.graph.node:
        node.doc_string = ""
    return bare


def assert_close(got, expected, slack=1):
    """MXNet gives a scalar as a vector of one element."""
    assert len(got) == len(expected)
    for index, (a, b) in enumerate(zip(got, expected)):
        a, b = np.atleast_1d(a), np.atleast_1d(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"output {index}"
        tolerance = slack * {"float16": 1e-2, "float32": 2e-5, "float64": 1e-6}.get(b.dtype.name, 0)
        scale = np.abs(b[np.isfinite(b)].astype("float64")).max(initial=0)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale, err_msg=f"output {index}")
