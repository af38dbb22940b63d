"""compare.py LIBMXNET [NAME ...]: times the models of models.py on a library and on the original, taking turns.

It prints a table, and draws the speed-ups in build/speed.svg.
"""

from __future__ import annotations

import importlib
import resource
import statistics
import sys
from pathlib import Path

from chart import bars
from libraries import THREADS, in_process, original, times_of

ROUNDS = 3
SECONDS = 0.7


def measure(name: str) -> None:
    """Prints the median seconds of one step, and the process's peak megabytes."""
    times = times_of(importlib.import_module("models").STEPS[name](), SECONDS)
    print(statistics.median(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def compare(library: Path, names: list[str]) -> dict[str, float]:
    speedups, libraries = {}, [library, original()]
    print("| step | mxide, ms | original, ms | speed-up | peak memory, of the original's |\n" + "| --- " * 5 + "|")
    for name in names or in_process(library, "--list"):
        rounds = [[in_process(each, "--measure", name)[-1].split() for each in libraries] for _ in range(ROUNDS)]
        ours, theirs = (min((float(seconds), float(peak)) for seconds, peak in runs) for runs in zip(*rounds))
        speedups[name] = theirs[0] / ours[0]
        times = f"{1e3 * ours[0]:.1f} | {1e3 * theirs[0]:.1f} | {speedups[name]:.2f}"
        print(f"| {name} | {times} | {ours[1] / theirs[1]:.0%} |", flush=True)
    return speedups


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    elif sys.argv[1] == "--list":
        print(*importlib.import_module("models").STEPS, sep="\n")
    elif sys.argv[1] == "--measure":
        measure(sys.argv[2])
    else:
        chart = bars(
            f"Speed, in times MXNet 1.9.1's, on {THREADS} threads", compare(Path(sys.argv[1]).resolve(), sys.argv[2:])
        )
        Path("build").mkdir(exist_ok=True)
        Path("build/speed.svg").write_text(chart)
