"""Times every operator and iterator on a library and on the original, at a usual size and at ten times that.

The calls are those of operators.py, then those of special.py, then the tests' cases as scaled.py repeats them.
"""

from __future__ import annotations

import argparse
import importlib
import json
import signal
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from libraries import each_on, in_process, least, median_time, original, serve, waiting

SCALES = (1, 10)
# The original hangs on some inputs.
PATIENCE_SECONDS = 120


class Row(NamedTuple):
    family: str
    name: str
    # These are for a scaled case.
    recipe: Any = None
    dtype: str = ""
    is_backward: bool = False

    def title(self) -> str:
        return ", ".join(filter(None, [self.name, self.dtype, "with its gradient" * self.is_backward]))


def plan() -> dict[str, Any]:
    """The rows, the operators that cannot be timed with the reasons, and whatever else is left out."""
    operators, scaled, special = map(importlib.import_module, ["operators", "scaled", "special"])
    rows = [Row(family, name) for family, calls in operators.FAMILIES.items() for name in calls]
    rows += [Row("special", name) for name in special.CALLS]
    missing = [name for name in special.iterator_names() if name not in special.CALLS]
    for name, keys in scaled.operators().items():
        if name in special.CALLS or name in special.UNTIMED:
            continue
        if (recipe := scaled.first_recipe(keys)) is None:
            missing.append(name)
            continue
        for dtype in recipe.types():
            passes = [False, True] if recipe.has_gradient(dtype) else [False]
            rows += [Row(f"cases/{recipe.key.partition('-')[0]}", name, recipe, dtype, each) for each in passes]
    return {"rows": rows, "untimed": special.UNTIMED, "missing": missing}


def measure(seconds: float, item: str) -> float:
    import mxnet

    fields, scale = json.loads(item)
    row = Row(*fields)
    signal.alarm(PATIENCE_SECONDS)
    if row.recipe is None:
        calls = {"special": importlib.import_module("special").CALLS, **importlib.import_module("operators").FAMILIES}
        return median_time(waiting(partial(calls[row.family][row.name], scale)), seconds)
    recipe = importlib.import_module("scaled").Recipe.from_json(row.recipe)
    with mxnet.np_shape(recipe.case.numpy):
        return median_time(waiting(recipe.step(row.dtype, scale, row.is_backward)), seconds)


def time_family(library: Path, rows: list[Row], rounds: int, seconds: float) -> list[float]:
    """Prints the rows, and returns the speed-ups."""
    items = [json.dumps([row, scale]) for row in rows for scale in SCALES]
    arguments = ["--measure", str(seconds)]
    runs = [[each_on(each, arguments, items) for each in (library, original())] for _ in range(rounds)]
    ours, theirs = ([list(found) for found in zip(*of_library)] for of_library in zip(*runs))
    speedups: list[float] = []
    for row, start in zip(rows, range(0, len(items), len(SCALES))):
        small, large = map(least, ours[start : start + 2])
        if small is None or large is None:
            print(f"| {row.family} | {row.title()} | fails: {ours[start : start + 2]} | | | |", flush=True)
            continue
        ratios = [time and time / own for time, own in zip(map(least, theirs[start : start + 2]), (small, large))]
        speedups += filter(None, ratios)
        cells = " | ".join(f"{ratio:.2f}" if ratio else "the original fails" for ratio in ratios)
        print(f"| {row.family} | {row.title()} | {1e3 * small:.2f} | {cells} | {large / small:.1f} |", flush=True)
    return speedups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("names", nargs="*", help="families such as layers, special or cases/nn, or operators")
    parser.add_argument("--types", nargs="+", help="only the scaled cases in these types")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.03, help="for each call, size, library and round")
    given = parser.parse_args()
    library = given.library.resolve()
    planned = json.loads(in_process(library, "--plan")[-1])
    families: dict[str, list[Row]] = {}
    for row in map(Row._make, planned["rows"]):
        is_named = not given.names or row.family in given.names or row.name in given.names
        if is_named and (not given.types or row.dtype in given.types):
            families.setdefault(row.family, []).append(row)
    if not families:
        parser.error("no call has those names and types")

    print("| family | call | mxide, ms | speed-up | at ten times the work | mxide's growth |\n" + "| --- " * 6 + "|")
    speedups = [
        ratio for rows in families.values() for ratio in time_family(library, rows, given.rounds, given.seconds)
    ]
    if speedups:
        behind = sum(ratio < 0.9 for ratio in speedups)
        print(f"\nGeometric mean of {len(speedups)}: {statistics.geometric_mean(speedups):.2f}; {behind} under 0.9.")
    for name, reason in planned["untimed"].items():
        print(f"Not timed: {name}, since {reason}.")
    if planned["missing"]:
        sys.exit(f"These have no call: {planned['missing']}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--plan"]:
        print(json.dumps(plan()))
    elif sys.argv[1:2] == ["--measure"]:
        serve(partial(measure, float(sys.argv[2])))
    else:
        main()
