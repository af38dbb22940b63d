"""Runs a model on mxide and on the original, and prints the largest difference, both times and the slowest layers."""

import collections
import ctypes
import json
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Callable, Counter, Dict, List, NamedTuple, Optional, Tuple, TypeVar

import numpy

from .. import LIBRARY, activate
from . import explain, inputs, original
from .models import Shapes, Weights, by_variable, read_weights

SECONDS = 1
LAYERS_SHOWN = 5
# A unit that rounding puts on the other side of a ReLU changes a gradient by far more than that rounding.
GRADIENT_SLACK = 100

Result = TypeVar("Result")


class Job(NamedTuple):
    symbol: Path
    params: Path
    shapes: Shapes
    inputs_file: Optional[Path]
    trains: bool
    # They are chosen once, since the libraries differ in what they infer.
    inputs: Weights = {}

    def load(self) -> Tuple[Any, Weights]:
        import mxnet

        return mxnet.sym.load(str(self.symbol)), by_variable(read_weights(self.params))

    def bind(self, trains: bool = False) -> Any:
        import mxnet

        symbol, weights = self.load()
        values = {**weights, **self.inputs}
        arguments = {name: values[name] for name in symbol.list_arguments()}
        types = {name: array.dtype for name, array in arguments.items()}
        shapes = {name: array.shape for name, array in arguments.items()}
        is_trained = {name: trains and name not in self.inputs and types[name].kind == "f" for name in arguments}
        requests = {name: "write" if is_it else "null" for name, is_it in is_trained.items()}
        executor = symbol.simple_bind(mxnet.cpu(), requests, types, **shapes)
        for name, array in {**executor.arg_dict, **executor.aux_dict}.items():
            array[:] = values.get(name, 0)
        return executor


def choose_inputs(job: Job) -> Weights:
    return inputs.choose(*job.load(), job.shapes, job.inputs_file)


def results(job: Job) -> Tuple[List[Any], Dict[str, Any]]:
    """The outputs, and the weights' gradients if the job trains."""
    import mxnet

    outputs = [output.asnumpy().astype("float64") for output in job.bind().forward()]
    if not job.trains:
        return outputs, {}
    executor, random = job.bind(trains=True), numpy.random.RandomState(1)
    mxnet.random.seed(0)
    trained = executor.forward(is_train=True)
    executor.backward([mxnet.nd.array(random.rand(*output.shape), dtype=output.dtype) for output in trained])
    gradients = {name: gradient for name, gradient in executor.grad_dict.items() if gradient is not None}
    return outputs, {name: gradient.asnumpy().astype("float64") for name, gradient in gradients.items()}


def unfused_results(job: Job) -> Tuple[List[Any], Dict[str, Any]]:
    """The original's fusion computes some residual networks wrongly, so it counts only for the time."""
    import mxnet

    version = ctypes.c_int()
    mxnet.base.check_call(mxnet.base._LIB.MXGetVersion(ctypes.byref(version)))
    # Before 1.6 it fuses only on request, and refuses this value.
    if version.value >= 10600:
        os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"
    return results(job)


def median_seconds(job: Job) -> float:
    executor = job.bind()
    times: List[float] = []
    while len(times) < 3 or sum(times[1:]) < SECONDS:
        start = time.perf_counter()
        for output in executor.forward():
            output.wait_to_read()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def layer_seconds(job: Job) -> Counter[str]:
    """Each layer's time in one pass, with whatever was fused into it."""
    import mxnet

    executor = job.bind()
    executor.forward()
    mxnet.nd.waitall()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        mxnet.profiler.set_config(filename=str(trace), profile_memory=False, profile_api=False)
        mxnet.profiler.set_state("run")
        executor.forward()
        mxnet.nd.waitall()
        mxnet.profiler.set_state("stop")
        mxnet.profiler.dump()
        events = [event for event in json.loads(trace.read_bytes())["traceEvents"] if event["ph"] in "BE"]
    seconds: Any = collections.Counter()
    for start, end in zip(events[::2], events[1::2]):
        seconds[start.get("args", {}).get("layer", start["name"])] += (end["ts"] - start["ts"]) / 1e6
    return collections.Counter(seconds)


def run_here(library: str, work: Callable[[Job], Result], job: Job) -> Result:
    os.environ["MXNET_LIBRARY_PATH"] = library
    activate()
    try:
        return work(job)
    except Exception as error:
        # The parent must not import mxnet to unpickle the error.
        raise ValueError(explain(error)) from None


def run_apart(library: str, work: Callable[[Job], Result], job: Job) -> Result:
    """Two libraries of one name cannot share a process."""
    multiprocessing.set_start_method("fork" if sys.platform == "linux" else "spawn", force=True)
    with ProcessPoolExecutor(1) as process:
        try:
            return process.submit(run_here, library, work, job).result()
        except (ValueError, RuntimeError) as error:
            raise ValueError(f"on {'mxide' if library == LIBRARY else 'the original'}: {error}") from None


def largest_difference(ours: Any, theirs: Any) -> float:
    if ours.shape != theirs.shape:
        return math.inf
    is_same = (ours == theirs) | (numpy.isnan(ours) & numpy.isnan(theirs))
    differences = abs(ours[~is_same] - theirs[~is_same])
    return math.inf if numpy.isnan(differences).any() else largest_of(differences)


def largest_of(magnitudes: Any) -> float:
    return float(magnitudes.max()) if magnitudes.size else 0.0


def largest_value(arrays: Any) -> float:
    return max((largest_of(abs(array[numpy.isfinite(array)])) for array in arrays), default=0.0)


def gradients_agree(ours: Dict[str, Any], theirs: Dict[str, Any], tolerance: float) -> bool:
    if not ours:
        raise ValueError("the model has no weights to train")
    differences = {name: largest_difference(ours[name], theirs[name]) for name in ours}
    worst = max(differences, key=differences.__getitem__)
    largest = largest_value(theirs.values())
    print(f"largest difference in a gradient: {differences[worst]:.3g}, in {worst}, among some of up to {largest:.3g}")
    return differences[worst] <= GRADIENT_SLACK * tolerance * largest


def compare(job: Job, tolerance: float, original_path: Optional[Path]) -> int:
    job = job._replace(inputs=run_apart(LIBRARY, choose_inputs, job))
    our_outputs, our_gradients = run_apart(LIBRARY, results, job)
    theirs = str(original.find(original_path))
    their_outputs, their_gradients = run_apart(theirs, unfused_results, job)
    difference = max(map(largest_difference, our_outputs, their_outputs))
    largest = largest_value(their_outputs)
    print(f"largest difference: {difference:.3g}, among outputs of up to {largest:.3g}")
    agree = difference <= tolerance * largest
    if job.trains:
        agree &= gradients_agree(our_gradients, their_gradients, tolerance)

    our_time, their_time = (run_apart(library, median_seconds, job) for library in (LIBRARY, theirs))
    print(f"mxide: {1e3 * our_time:.2f} ms, the original: {1e3 * their_time:.2f} ms")
    print("slowest layers on mxide:")
    for layer, seconds in run_apart(LIBRARY, layer_seconds, job).most_common(LAYERS_SHOWN):
        print(f"  {1e3 * seconds:8.3f} ms  {layer}")
    print("They agree." if agree else "They differ by more than the tolerance.")
    return 0 if agree else 1
