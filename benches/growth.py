"""growth.py LIBMXNET [NAME ...]: time and memory of a training step, at a usual size and at ten times that.

Then the memory that each program of hoarding.py adds, on both libraries. Names after LIBMXNET choose among both.
"""

from __future__ import annotations

import importlib
import sys
from pathlib import Path

from libraries import in_process, median_time, original, peak_megabytes, status_megabytes, waiting

SECONDS = 0.5


def measure(name: str, scale: int) -> None:
    """Prints the median seconds of one step, and the megabytes that building and running it add to the peak."""
    build, size = importlib.import_module("growing").MODELS[name]
    # The smallest model pays for what is loaded or started once.
    median_time(waiting(build(1)), 0)
    before = peak_megabytes()
    seconds = median_time(waiting(build(size * scale)), SECONDS)
    print(seconds, peak_megabytes() - before)


def measure_program(name: str) -> None:
    """Prints the megabytes that it adds at its peak, or for one program at its end."""
    hoarding = importlib.import_module("hoarding")
    waiting(hoarding.warm_up)()
    before = status_megabytes("VmRSS")
    waiting(hoarding.PROGRAMS[name])()
    print(status_megabytes("VmRSS" if name == hoarding.STILL_HELD else "VmHWM") - before)


def listed(library: Path, option: str, chosen: list[str]) -> list[str]:
    return [name for name in in_process(library, option) if not chosen or name in chosen]


def compare_programs(library: Path, chosen: list[str]) -> None:
    print("\n| program | mxide, MB | the original |\n| --- | --- | --- |")
    for name in listed(library, "--list-programs", chosen):
        ours, theirs = (float(in_process(each, "--measure-program", name)[-1]) for each in (library, original()))
        print(f"| {name} | {ours:.0f} | {theirs:.0f} |", flush=True)


def compare(library: Path, chosen: list[str]) -> None:
    print("| what grows | ms | at ten times | the original's | MB | at ten times | the original's |")
    print("| --- " * 7 + "|")
    for name in listed(library, "--list", chosen):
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
    elif sys.argv[1] == "--list-programs":
        print(*importlib.import_module("hoarding").PROGRAMS, sep="\n")
    elif sys.argv[1] == "--measure-program":
        measure_program(sys.argv[2])
    else:
        compare(Path(sys.argv[1]).resolve(), sys.argv[2:])
        compare_programs(Path(sys.argv[1]).resolve(), sys.argv[2:])
