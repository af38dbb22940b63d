"""growth.py LIBMXNET: time and memory of a training step, at a usual size and at ten times that."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path

from libraries import in_process, median_time, original, peak_megabytes, waiting

SECONDS = 0.5


def measure(name: str, scale: int) -> None:
    """Prints the median seconds of one step, and the megabytes that building and running it add to the peak."""
    build, size = importlib.import_module("growing").MODELS[name]
    # The smallest model pays for what is loaded or started once.
    median_time(waiting(build(1)), 0)
    before = peak_megabytes()
    seconds = median_time(waiting(build(size * scale)), SECONDS)
    print(seconds, peak_megabytes() - before)


def compare(library: Path) -> None:
    print("| what grows | ms | at ten times | the original's | MB | at ten times | the original's |")
    print("| --- " * 7 + "|")
    for name in in_process(library, "--list"):
        runs = [(library, "1"), (library, "10"), (original(), "10")]
        results = [in_process(each, "--measure", name, scale)[-1].split() for each, scale in runs]
        times = [f"{1e3 * float(seconds):.1f}" for seconds, _ in results]
        memory = [f"{float(megabytes):.0f}" for _, megabytes in results]
        print(f"| {name} | {' | '.join(times + memory)} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    elif sys.argv[1] == "--list":
        print(*importlib.import_module("growing").MODELS, sep="\n")
    elif sys.argv[1] == "--measure":
        measure(sys.argv[2], int(sys.argv[3]))
    else:
        compare(Path(sys.argv[1]).resolve())
