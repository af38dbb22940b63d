"""Wrong calls of every export and every operator end in an error with a proper message, or in a result."""

import subprocess
import sys

import pytest
from libraries import OURS, ROOT, environment


@pytest.mark.parametrize(("kind", "rounds"), [("exports", 30), ("operators", 20)])
def test_no_wrong_call_crashes_hangs_or_panics(tmp_path, kind, rounds):
    command = [sys.executable, ROOT / "tests/abuse.py", kind, "1", str(rounds)]
    variables = environment(OURS, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="2", MALLOC_ARENA_MAX="2")
    lines = subprocess.run(command, env=variables, cwd=tmp_path, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    assert lines[-1].startswith("DONE 3.0") and len(lines) > 5000
    assert 0.1 < float(lines[-1].split()[-1]) < 0.95, "the calls are too often or too seldom refused to show anything"
    assert [line for line in lines if line.startswith("PANIC")] == []
