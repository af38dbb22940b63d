"""The package's compiled calls do what the front end's own do through ctypes."""

import shutil
import subprocess
import sys

import pytest
from libraries import CALLS, OURS, ROOT, environment


def run(folder=ROOT / "python", **variables):
    """Whether the calls were compiled, and what they gave."""
    command = [sys.executable, ROOT / "tests/package/varied_calls.py"]
    variables = environment(OURS, PYTHONPATH=str(folder), **variables)
    done = subprocess.run(command, env=variables, text=True, capture_output=True)
    assert (done.returncode, done.stderr) == (0, "")
    path, *results = done.stdout.splitlines()
    return {"True True": True, "False False": False}[path], results


@pytest.fixture(scope="module")
def expected():
    is_compiled, results = run(MXNET_ENABLE_CYTHON="0")
    assert not is_compiled
    return results


def test_results_and_errors_are_those_of_ctypes(expected):
    assert run() == (True, expected)


def test_ctypes_serves_where_the_module_does_not_load(expected, tmp_path):
    shutil.copytree(CALLS.parent, tmp_path / "mxide")
    (tmp_path / "mxide" / CALLS.name).write_text("for another system")
    assert run(tmp_path) == (False, expected)
