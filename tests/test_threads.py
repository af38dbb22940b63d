"""How many threads the library uses, and that it survives a fork."""

import os
import subprocess
import sys

import pytest
from libraries import OURS, environment

PRELUDE = """
import glob, os, mxnet as mx
def threads(name):
    return sum(open(path).read().strip() == "mxide-" + name for path in glob.glob("/proc/self/task/*/comm"))
def work():
    return mx.nd.dot(mx.nd.ones((700, 700)), mx.nd.ones((700, 700))).mean().asscalar()
def settle():
    work(); __import__("time").sleep(0.2)
"""


def run(script, launcher=(), **variables):
    variables = {name: value for name, value in environment(OURS).items() if name != "OMP_NUM_THREADS"} | variables
    command = [*launcher, sys.executable, "-c", PRELUDE + script]
    return subprocess.run(
        command, env=variables, text=True, stdout=subprocess.PIPE, check=True, timeout=120
    ).stdout.split()


@pytest.mark.parametrize("count", [1, 3])
def test_omp_num_threads_sets_the_pool_and_nothing_starts_early(count):
    script = "print(threads('kernel') + threads('engine')); settle(); print(threads('kernel'))"
    assert run(script, OMP_NUM_THREADS=str(count)) == ["0", str(count - 1)]


def test_a_call_overrides_the_environment():
    assert run("mx.base._LIB.MXSetNumOMPThreads(4); settle(); print(threads('kernel'))", OMP_NUM_THREADS="1") == ["3"]


def test_affinity_limits_the_pool():
    one_processor = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    assert run("settle(); print(threads('kernel'))", one_processor) == ["0"]


@pytest.mark.parametrize(("engine", "workers"), [("NaiveEngine", "0"), ("ThreadedEnginePerDevice", "1")])
def test_only_the_threaded_engine_has_a_worker(engine, workers):
    assert run("settle(); print(threads('engine'))", MXNET_ENGINE_TYPE=engine) == [workers]


def test_a_forked_child_finishes_its_parents_work_and_does_its_own():
    script = """
work()
pending = mx.nd.dot(mx.nd.ones((900, 900)), mx.nd.ones((900, 900)))
if os.fork() == 0:
    os._exit(0 if (pending[0, 0].asscalar(), work()) == (900, 700) else 1)
print(os.wait()[1], work())
"""
    assert run(script, OMP_NUM_THREADS="2", MXNET_MP_WORKER_NTHREADS="2") == ["0", "700.0"]


@pytest.mark.parametrize(
    ("variables", "call", "helpers"),
    [({}, "", "0"), ({"MXNET_MP_WORKER_NTHREADS": "2"}, "", "1"), ({}, "mx.base._LIB.MXSetNumOMPThreads(3)", "2")],
)
def test_a_forked_worker_starts_no_pool_unless_it_is_told_to(variables, call, helpers):
    script = f"""
if os.fork() == 0:
    {call}
    settle(); print(threads('kernel'), flush=True); os._exit(0)
os.wait(); settle(); print(threads('kernel'))
"""
    assert run(script, OMP_NUM_THREADS="4", **variables) == [helpers, "3"]
