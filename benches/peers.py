"""peers.py ENGINE MODEL: prints the median seconds of one step in another engine, and the peak megabytes.

For ONNX Runtime and OpenVINO, MODEL is an ONNX file. For PyTorch it names a training step of models.py.
"""

from __future__ import annotations

import importlib
import sys
from typing import Any, Callable

import numpy
from libraries import THREADS, report

Step = Callable[[], object]


def noise(shape: Any) -> Any:
    return numpy.random.RandomState(0).standard_normal(list(shape)).astype("float32")


def onnx_runtime(path: str) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(THREADS)
    session = onnxruntime.InferenceSession(path, options)
    feed = {"data": noise(session.get_inputs()[0].shape)}
    return lambda: session.run(None, feed)


def openvino(path: str, is_f32: bool = True) -> Step:
    import openvino

    # By default it would use bfloat16 where the processor has it, and one thread for each physical core.
    settings = {"INFERENCE_NUM_THREADS": THREADS, "ENABLE_HYPER_THREADING": True}
    if is_f32:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    model = openvino.Core().compile_model(path, "CPU", settings)
    request, data = model.create_infer_request(), noise(model.input().shape)
    return lambda: request.infer(data)[0]


def pytorch(name: str) -> Step:
    step: Step = importlib.import_module("torch_training").STEPS[name]()
    return step


ENGINES = {"ONNX Runtime": onnx_runtime, "OpenVINO": openvino, "PyTorch": pytorch}

if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    report(ENGINES[sys.argv[1]](sys.argv[2]))
