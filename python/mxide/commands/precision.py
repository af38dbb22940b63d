"""`check --precision`: a model's time and error at each level of MXIDE_PRECISION."""

import functools
import math
import os
from typing import Any, List, Tuple

from .. import LIBRARY
from .check import Job, choose_inputs, largest_difference, largest_value, median_seconds, results, run_apart

# The first is the reference.
LEVELS = ["highest", "high", "medium"]


def measure(level: str, job: Job) -> Tuple[List[Any], float]:
    """In a process of its own, since the library reads the variable once."""
    os.environ["MXIDE_PRECISION"] = level
    outputs, _ = results(job)
    return outputs, median_seconds(job)


def relative_error(output: Any, exact: Any) -> float:
    difference, largest = largest_difference(output, exact), largest_value([exact])
    return difference / largest if largest else math.inf if difference else 0.0


def compare(job: Job) -> int:
    job = job._replace(inputs=run_apart(LIBRARY, choose_inputs, job))
    measured = [run_apart(LIBRARY, functools.partial(measure, level), job) for level in LEVELS]
    exact_outputs, exact_seconds = measured[0]
    print(f"{'MXIDE_PRECISION':15} {'ms':>10} {'speed-up':>9} {'relative error':>15}")
    for level, (outputs, seconds) in zip(LEVELS, measured):
        error = max(map(relative_error, outputs, exact_outputs))
        print(f"{level:15} {1e3 * seconds:10.3f} {exact_seconds / seconds:9.2f} {error:15.1e}")
    return 0
