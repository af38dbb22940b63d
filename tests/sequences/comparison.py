"""Runs programs on both libraries, and finds the first step at which they part."""

import signal

import machine
import numpy as np
from oracle import CRASHED

BATCH = 50
PATIENCE_SECONDS = 20


def run_all(seeds):
    """Runs in the original's process, which a program may hang."""
    traces = []
    for seed in seeds:
        signal.alarm(PATIENCE_SECONDS)
        traces.append(machine.run(seed))
    signal.alarm(0)
    return traces


def expected_traces(original, seeds):
    """None for a program that ends the original's process."""
    succeeded, traces = original.attempt(run_all, (seeds,))
    if succeeded:
        return traces
    assert traces == CRASHED, traces
    original.close()
    half = len(seeds) // 2
    return expected_traces(original, seeds[:half]) + expected_traces(original, seeds[half:]) if half else [None]


def is_refusal(outcome):
    return isinstance(outcome, tuple)


def has_odd_format(name, ours, theirs):
    """Whether a gradient has one of the two formats that the original gives by accident."""
    if name.startswith("executor"):
        # A gradient that is stopped is dense zeros, unless a Concat hides from the original that it is.
        return (ours[0], theirs[0]) == ("default", "row_sparse") and not theirs[2].any()
    # If a block passes a variable on, its row-sparse gradient is replaced by the dense one of that output.
    return (ours[0], theirs[0]) == ("row_sparse", "default")


def stored_rows(contents, other):
    """Without those that hold just rounding errors, where the other library has exact zeros."""
    _, rows, values = contents
    return [row for row in rows or [] if row in other[1] or not 0 < abs(values[row]).max() < 1e-5]


def state_difference(ours, theirs):
    if ours.keys() != theirs.keys():
        return f"there are {sorted(ours)}, not {sorted(theirs)}"
    for name, got in ours.items():
        expected = theirs[name]
        is_accident = name.endswith(".grad") and got and expected and has_odd_format(name, got, expected)
        if got is None or expected is None:
            if got is not expected:
                return f"{name} is {got}, not {expected}"
        elif got[2].shape != expected[2].shape or (got[0] != expected[0] and not is_accident):
            return f"{name} is {got[0]} {got[2].shape}, not {expected[0]} {expected[2].shape}"
        elif not np.allclose(got[2], expected[2], rtol=2e-3, atol=2e-4):
            return f"{name} is {got[2].ravel()[:4]}, not {expected[2].ravel()[:4]}"
        elif got[0] == expected[0] and stored_rows(got, expected) != stored_rows(expected, got):
            return f"{name} stores the rows {got[1]}, not {expected[1]}"
    return None


def first_difference(ours, theirs):
    """The number of the step and what differs there, or None.

    A comparison ends where only the original refuses a step, and where it changes arrays in a step that it refuses.
    """
    follows_refusal = False
    for number, ((step, got), (_, expected)) in enumerate(zip(ours, theirs)):
        if is_refusal(got) and not is_refusal(expected):
            return number, f"it is refused: {got[1]}"
        if is_refusal(expected) and not is_refusal(got):
            return None
        if step == "look" and (difference := state_difference(got, expected)):
            return None if follows_refusal else (number, difference)
        follows_refusal = is_refusal(expected)
    return None


def differences(original, seeds):
    """Yields the seed, the steps so far and the difference, for each program that has one."""
    for first in range(0, len(seeds), BATCH):
        batch = seeds[first : first + BATCH]
        for seed, theirs in zip(batch, expected_traces(original, batch)):
            ours = machine.run(seed)
            if theirs and (found := first_difference(ours, theirs)):
                number, difference = found
                yield seed, [f"{step}{' (refused)' * is_refusal(got)}" for step, got in ours[: number + 1]], difference
