"""Starts the processes of a test's cluster, and collects what they give."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import cluster_jobs
import mxnet as mx
import numpy as np
from libraries import OURS, environment

SECONDS = 60
LAUNCHERS = {
    "openmpi": ["mpirun.openmpi", "--oversubscribe", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"],
    "mpich": ["mpirun.mpich", "-hosts", "127.0.0.1"],
}
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"} if os.geteuid() == 0 else {}


class Cluster:
    def __init__(self, directory):
        self.directory, self.processes = directory, []
        # What all nodes of a cluster with servers get.
        self.variables = {"DMLC_PS_ROOT_URI": "127.0.0.1", "DMLC_NODE_HOST": "127.0.0.1", "DMLC_NUM_SERVER": "2"}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            # A launcher takes its workers along only if it is asked to end.
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def start(self, library, job, kind, launcher=(), **variables):
        command = [*launcher, sys.executable, cluster_jobs.__file__, job, self.directory, kind]
        variables = environment(library, OMP_NUM_THREADS="1", MXNET_KVSTORE_BIGARRAY_BOUND="100", **variables)
        self.processes.append(subprocess.Popen(command, env=variables, start_new_session=True))

    def start_node(self, role, library, job, workers, kind="dist_sync"):
        own = {"DMLC_ROLE": role, "DMLC_NUM_WORKER": str(workers), "DMLC_PS_ROOT_PORT": str(self.port)}
        self.start(library, job, kind, **own, **self.variables)

    def on_servers(self, job, workers, hosts=OURS, kind="dist_sync"):
        """`workers` has each one's library."""
        for role, library in [("scheduler", hosts), ("server", hosts), ("server", hosts)][len(self.processes) :]:
            self.start_node(role, library, job, len(workers), kind)
        for library in workers:
            self.start_node("worker", library, job, len(workers), kind)

    def on_mpi(self, job, workers, flavour, **variables):
        launcher = LAUNCHERS[flavour]
        assert shutil.which(launcher[0]), "install the packages openmpi-bin and mpich"
        self.start(OURS, job, "dist_sync", [*launcher, "-n", str(workers)], **AS_ROOT, **variables)

    def wait_until_running(self, workers):
        deadline = time.monotonic() + SECONDS
        while len(list(self.directory.glob("*.running"))) < workers:
            assert time.monotonic() < deadline, "the workers did not start"
            time.sleep(0.1)

    def results(self):
        assert [process.wait(SECONDS) for process in self.processes] == [0] * len(self.processes)
        return [np.load(path) for path in sorted(self.directory.glob("*.npy"))]

    def error_of(self, rank):
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError, ValueError, EOFError):
                return str(np.load(self.directory / f"{rank}.npy"))
            time.sleep(0.1)
        raise AssertionError(f"worker {rank} hangs")


def check(results, job, workers):
    expected = cluster_jobs.JOBS[job](mx.kv.create("local")) if job.startswith("train") else 0
    assert len(results) == workers
    for result in results:
        np.testing.assert_allclose(result, expected, atol=1e-5)
