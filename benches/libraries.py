"""Runs a benchmark's own file again, in a fresh process with a chosen library."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Callable

THREADS = os.environ.get("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))
# It starts a worker's line of results, since the libraries print too.
RESULT = "result: "


def original() -> Path:
    package = importlib.util.find_spec("mxnet")
    assert package is not None and package.origin is not None, "the mxnet package is not installed"
    return Path(package.origin).with_name("libmxnet.so")


def lines_of(command: list[str], **more_variables: str) -> list[str]:
    variables = {**os.environ, "OMP_NUM_THREADS": THREADS, **more_variables}
    return subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stdout.splitlines()


def in_process(library: Path, *arguments: str) -> list[str]:
    return lines_of([sys.executable, sys.argv[0], *arguments], MXNET_LIBRARY_PATH=str(library))


def each_result(command: list[str], items: list[str], **more_variables: str) -> Iterator[Any]:
    """What a worker that calls `serve` finds for each item, or a text that says why it found nothing.

    One process takes all items, and another goes on where one ends it.
    """
    variables = {**os.environ, "OMP_NUM_THREADS": THREADS, **more_variables}
    while items:
        done = subprocess.run(command, input=json.dumps(items), env=variables, capture_output=True, text=True)
        results = [json.loads(line.partition(RESULT)[2]) for line in done.stdout.splitlines() if RESULT in line]
        if len(results) < len(items):
            if done.returncode == 1 and "Traceback" in done.stderr:
                raise RuntimeError(done.stderr)
            results.append(f"its process ends with status {done.returncode}")
        yield from results
        items = items[len(results) :]


def each_on(library: Path, arguments: list[str], items: list[str], **more_variables: str) -> list[Any]:
    command = [sys.executable, sys.argv[0], *arguments]
    return list(each_result(command, items, MXNET_LIBRARY_PATH=str(library), **more_variables))


def serve(measure: Callable[[str], object]) -> None:
    for item in json.load(sys.stdin):
        try:
            result = measure(item)
        except Exception as error:
            result = f"{type(error).__name__}: {' '.join(str(error).split())[-120:]}"
        print(RESULT + json.dumps(result), flush=True)


def least(rounds: list[Any]) -> float | None:
    """Of one item's times, or None if any round has none."""
    return None if any(isinstance(each, str) for each in rounds) else float(min(rounds))


def use_package() -> None:
    """Has `import mxnet` go through mxide's package, as it does for users of the wheel. The original runs without."""
    if os.environ["MXNET_LIBRARY_PATH"] != str(original()):
        sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
        importlib.import_module("mxide").activate()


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


def status_megabytes(field: str) -> float:
    """VmRSS is what the process holds, and VmHWM the most that it has held."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[field].split()[0]) / 1024


def report(step: Callable[[], object]) -> None:
    print(median_time(step, 0.7), peak_megabytes())


def run_as_worker_or_main(export: Callable[..., Any], measure: Callable[..., Any], main: Callable[[], None]) -> None:
    """A worker's arguments are `--export FOLDER`, or `--measure ENGINE FOLDER SECONDS`."""
    if sys.argv[1:2] == ["--export"]:
        use_package()
        serve(partial(export, Path(sys.argv[2])))
    elif sys.argv[1:2] == ["--measure"]:
        use_package()
        serve(partial(measure, sys.argv[2], Path(sys.argv[3]), float(sys.argv[4])))
    else:
        main()
