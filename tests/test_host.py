"""The library as a guest in someone else's process."""

import subprocess
import sys

import pytest
from libraries import OURS, ROOT, environment

SCRIPTS = """fork_and_wait_while_threads_compute exit_with_work_in_flight exit_while_an_iterator_reads_ahead
    threads_share_an_array_an_executor_and_a_store callbacks_fail working_memory_runs_out memory_levels_off
    exit_while_a_daemon_thread_is_in_a_callback fork_while_work_holds_the_memory_of_numpy"""


@pytest.mark.parametrize("script", SCRIPTS.split())
def test_it_ends_well(tmp_path, script):
    variables = environment(OURS, OMP_NUM_THREADS="2", OPENBLAS_NUM_THREADS="1", MALLOC_ARENA_MAX="1")
    variables["MXNET_MP_WORKER_NTHREADS"] = "2"
    command = [sys.executable, ROOT / "tests/host_scripts.py", script]
    subprocess.run(command, env=variables, cwd=tmp_path, check=True, timeout=300)


def test_loading_and_unloading_leave_signals_and_the_floating_point_mode_alone(tmp_path):
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-D_XOPEN_SOURCE=700", f"-I{ROOT}/include"]
    subprocess.run(
        ["cc", *flags, ROOT / "tests/drop_in/plugin_host.c", "-ldl", "-lm", "-o", tmp_path / "host"], check=True
    )
    assert subprocess.check_output([tmp_path / "host", OURS], text=True, timeout=300).split() == ["1100"] * 3
