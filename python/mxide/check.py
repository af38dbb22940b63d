"""Runs a model on mxide and on the original, and prints the largest difference and both times."""

from __future__ import annotations

import importlib.util
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy

from . import LIBRARY

SECONDS = 1
Shapes = dict[str, tuple[int, ...]]


def run(variables: dict[str, str], symbol_path: str, params_path: str, shapes: Shapes) -> tuple[list[Any], float]:
    """The outputs for seeded inputs in [0, 1), and the median seconds of a pass."""
    os.environ.update(variables)
    import mxnet

    try:
        symbol = mxnet.sym.load(symbol_path)
        weights = {name.split(":", 1)[-1]: array for name, array in mxnet.nd.load(params_path).items()}
        inputs = [name for name in symbol.list_inputs() if name not in weights and not name.endswith("label")]
        if set(inputs) - set(shapes) or set(shapes) - set(symbol.list_inputs()):
            raise ValueError(f"the model's inputs are {inputs}; give a --shape for each")
        known = {name: weights[name] for name in symbol.list_arguments() if name in weights}
        types = {name: array.dtype for name, array in known.items()}
        executor = symbol.simple_bind(mxnet.cpu(), "null", types, **{n: a.shape for n, a in known.items()} | shapes)
        random = numpy.random.RandomState(0)
        for name, array in sorted({**executor.arg_dict, **executor.aux_dict}.items()):
            array[:] = random.rand(*array.shape) if name in shapes else weights.get(name, 0)
        times: list[float] = []
        while len(times) < 3 or sum(times[1:]) < SECONDS:
            start = time.perf_counter()
            outputs = [output.asnumpy().astype("float64") for output in executor.forward()]
            times.append(time.perf_counter() - start)
    except (mxnet.MXNetError, RuntimeError) as error:
        # The parent must not import mxnet to unpickle the error.
        raise ValueError(str(error)) from None
    return outputs, statistics.median(times[1:])


def run_apart(title: str, variables: dict[str, str], *model: Any) -> tuple[list[Any], float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        try:
            return process.submit(run, variables, *model).result()
        except (ValueError, RuntimeError) as error:
            sys.exit(f"{title} failed: {error}")


def largest_difference(ours: Any, theirs: Any) -> float:
    is_same = (ours == theirs) | (numpy.isnan(ours) & numpy.isnan(theirs))
    return float(numpy.nan_to_num(abs(ours[~is_same] - theirs[~is_same]), nan=numpy.inf).max(initial=0))


def compare(symbol: str, params: str, shapes: Shapes, tolerance: float) -> int:
    package = importlib.util.find_spec("mxnet")
    if package is None or package.origin is None:
        sys.exit("The package mxnet is not installed.")
    original, model = (
        {"MXNET_LIBRARY_PATH": str(Path(package.origin).with_name("libmxnet.so"))},
        (symbol, params, shapes),
    )
    ours, our_time = run_apart("mxide", {"MXNET_LIBRARY_PATH": LIBRARY}, *model)
    # The original's fusion computes some residual networks wrongly, so it counts only for the time.
    theirs = run_apart("The original", {**original, "MXNET_SUBGRAPH_BACKEND": "NONE"}, *model)[0]
    their_time = run_apart("The original", original, *model)[1]
    difference = max(map(largest_difference, ours, theirs))
    largest = max(float(abs(output[numpy.isfinite(output)]).max(initial=0)) for output in theirs)
    agree = difference <= tolerance * largest
    print(f"largest difference: {difference:.3g}, among outputs of up to {largest:.3g}")
    print(f"mxide: {1e3 * our_time:.2f} ms, the original: {1e3 * their_time:.2f} ms")
    print("They agree." if agree else "They differ by more than the tolerance.")
    return 0 if agree else 1
