"""Runs a benchmark's own file again, in a fresh process with a chosen library."""

from __future__ import annotations

import importlib.util
import os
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


def in_process(library: Path, *arguments: str) -> list[str]:
    variables = {**os.environ, "MXNET_LIBRARY_PATH": str(library), "OMP_NUM_THREADS": THREADS}
    command = [sys.executable, sys.argv[0], *arguments]
    return subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stdout.splitlines()


def times_of(step: Callable[[], object], seconds: float) -> list[float]:
    """At least three, after two that warm up."""
    import mxnet

    assert mxnet.base._LIB._name == os.environ["MXNET_LIBRARY_PATH"], "another library was loaded"
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < seconds:
        start = time.perf_counter()
        step()
        mxnet.nd.waitall()
        times.append(time.perf_counter() - start)
    return times[2:]
