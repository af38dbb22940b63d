"""Seeded programs take no more memory here than on the original. MXIDE_TEST_SEEDS=100,130 chooses a range of others."""

import json
import os
import subprocess
import sys

import pytest
from libraries import ORIGINAL, OURS, ROOT, environment

SEEDS = range(*map(int, os.environ.get("MXIDE_TEST_SEEDS", "0,40").split(",")))
FACTOR = 1.1
SLACK_MEGABYTES = 20


def run(library, seed):
    command = [sys.executable, ROOT / "tests/sequences/peaks.py", str(seed)]
    return subprocess.run(command, env=environment(library), text=True, capture_output=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_adds_no_more_to_the_peak_than_on_the_original(seed):
    here, there = run(OURS, seed), run(ORIGINAL, seed)
    assert here.returncode == 0, here.stderr
    if there.returncode < 0:
        pytest.skip("the original crashes or hangs")
    assert there.returncode == 0, there.stderr
    ours, theirs = (json.loads(done.stdout.splitlines()[-1]) for done in (here, there))
    if ours["steps"] != theirs["steps"]:
        pytest.skip("the libraries refuse different steps, and so run different programs")
    assert ours["megabytes"] <= FACTOR * theirs["megabytes"] + SLACK_MEGABYTES, "\n".join(ours["steps"])
