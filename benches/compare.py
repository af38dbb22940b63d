"""compare.py LIBMXNET [NAME ...]: times the models of models.py on a library and on the original, taking turns."""

from __future__ import annotations

import importlib.util
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 5
SECONDS = 1.0


def measure(name: str) -> None:
    """Prints the median seconds of one step, and the process's peak megabytes."""
    import models
    import mxnet

    assert mxnet.base._LIB._name == os.environ["MXNET_LIBRARY_PATH"], "another library was loaded"
    step = models.STEPS[name]()
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < SECONDS:
        start = time.perf_counter()
        step()
        mxnet.nd.waitall()
        times.append(time.perf_counter() - start)
    print(statistics.median(times[2:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def in_process(library: Path, *arguments: str) -> list[str]:
    variables = {**os.environ, "MXNET_LIBRARY_PATH": str(library), "OMP_NUM_THREADS": str(len(os.sched_getaffinity(0)))}
    command = [sys.executable, __file__, *arguments]
    return subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stdout.splitlines()


def compare(library: Path, names: list[str]) -> None:
    package = importlib.util.find_spec("mxnet")
    assert package is not None and package.origin is not None, "the mxnet package is not installed"
    libraries = [library, Path(package.origin).with_name("libmxnet.so")]
    print("| step | mxide, ms | original, ms | speed-up | peak memory, of the original's |\n" + "| --- " * 5 + "|")
    for name in names or in_process(library, "--list"):
        rounds = [[in_process(each, "--measure", name)[-1].split() for each in libraries] for _ in range(ROUNDS)]
        ours, theirs = (min((float(seconds), float(peak)) for seconds, peak in runs) for runs in zip(*rounds))
        times = f"{1e3 * ours[0]:.1f} | {1e3 * theirs[0]:.1f} | {theirs[0] / ours[0]:.2f}"
        print(f"| {name} | {times} | {ours[1] / theirs[1]:.0%} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    elif sys.argv[1] == "--list":
        print(*importlib.import_module("models").STEPS, sep="\n")
    elif sys.argv[1] == "--measure":
        measure(sys.argv[2])
    else:
        compare(Path(sys.argv[1]).resolve(), sys.argv[2:])
