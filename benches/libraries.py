"""Runs a benchmark's own file again, in a fresh process with a chosen library."""

from __future__ import annotations

import importlib.util
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable

THREADS = os.environ.get("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))


def original() -> Path:
    package = importlib.util.find_spec("mxnet")
    assert package is not None and package.origin is not None, "the mxnet package is not installed"
    return Path(package.origin).with_name("libmxnet.so")


def lines_of(command: list[str], **more_variables: str) -> list[str]:
    variables = {**os.environ, "OMP_NUM_THREADS": THREADS, **more_variables}
    return subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stdout.splitlines()


def in_process(library: Path, *arguments: str) -> list[str]:
    return lines_of([sys.executable, sys.argv[0], *arguments], MXNET_LIBRARY_PATH=str(library))


def waiting(step: Callable[[], object]) -> Callable[[], None]:
    """A step of MXNet's, which returns when its work is done."""
    import mxnet

    assert mxnet.base._LIB._name == os.environ["MXNET_LIBRARY_PATH"], "another library was loaded"

    def whole_step() -> None:
        step()
        mxnet.nd.waitall()

    return whole_step


def median_time(step: Callable[[], object], seconds: float) -> float:
    """Of at least three, after two that warm up."""
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < seconds:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def report(step: Callable[[], object]) -> None:
    print(median_time(step, 0.7), peak_megabytes())
