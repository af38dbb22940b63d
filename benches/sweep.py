"""sweep.py LIBMXNET [FAMILY ...]: times the calls of operators.py on a library and on the original, at two sizes."""

from __future__ import annotations

import importlib
import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from libraries import in_process, median_time, original, waiting

SCALES = (1, 10)
SECONDS = 0.03
ROUNDS = 3


def measure(family: str) -> dict[str, list[float]]:
    calls = importlib.import_module("operators").FAMILIES[family]
    return {
        name: [median_time(waiting(partial(call, scale)), SECONDS) for scale in SCALES] for name, call in calls.items()
    }


def least_times(rounds: Sequence[dict[str, list[float]]]) -> dict[str, list[float]]:
    return {name: [min(times) for times in zip(*(each[name] for each in rounds))] for name in rounds[0]}


def sweep(library: Path, families: list[str]) -> None:
    print("| family | call | mxide, ms | speed-up | at ten times the work | mxide's growth |\n" + "| --- " * 6 + "|")
    for family in families or json.loads(in_process(library, "--list")[-1]):
        libraries = (library, original())
        rounds = [[json.loads(in_process(each, "--measure", family)[-1]) for each in libraries] for _ in range(ROUNDS)]
        ours, theirs = map(least_times, zip(*rounds))
        for name, (small, large) in ours.items():
            ratios = f"{theirs[name][0] / small:.2f} | {theirs[name][1] / large:.2f} | {large / small:.1f}"
            print(f"| {family} | {name} | {1e3 * small:.2f} | {ratios} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    elif sys.argv[1] == "--list":
        print(json.dumps(list(importlib.import_module("operators").FAMILIES)))
    elif sys.argv[1] == "--measure":
        print(json.dumps(measure(sys.argv[2])))
    else:
        sweep(Path(sys.argv[1]).resolve(), sys.argv[2:])
