"""Clusters on loopback: parameter servers, mixed with the original's, and both MPI libraries."""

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
import pytest
from libraries import ORIGINAL, OURS, environment

SECONDS = 60
LAUNCHERS = {
    "openmpi": ["mpirun.openmpi", "--oversubscribe", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"],
    "mpich": ["mpirun.mpich", "-hosts", "127.0.0.1"],
}
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"} if os.geteuid() == 0 else {}


class Cluster:
    def __init__(self, directory):
        self.directory, self.processes = directory, []
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def start(self, library, job, kind, launcher=(), **variables):
        command = [*launcher, sys.executable, cluster_jobs.__file__, job, self.directory, kind]
        variables = environment(library, OMP_NUM_THREADS="1", MXNET_KVSTORE_BIGARRAY_BOUND="100", **variables)
        self.processes.append(subprocess.Popen(command, env=variables, start_new_session=True))

    def start_node(self, role, library, job, workers, kind="dist_sync"):
        address = {"DMLC_PS_ROOT_URI": "127.0.0.1", "DMLC_PS_ROOT_PORT": str(self.port), "DMLC_NODE_HOST": "127.0.0.1"}
        self.start(library, job, kind, DMLC_ROLE=role, DMLC_NUM_WORKER=str(workers), DMLC_NUM_SERVER="2", **address)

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


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    for process in cluster.processes:
        # A launcher takes its workers along only if it is asked to end.
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def check(results, job, workers):
    expected = cluster_jobs.JOBS[job](mx.kv.create("local")) if job.startswith("train") else 0
    assert len(results) == workers
    for result in results:
        np.testing.assert_allclose(result, expected, atol=1e-5)


MIXES = {
    "2 workers": ([OURS] * 2, OURS),
    "4 workers": ([OURS] * 4, OURS),
    "original servers": ([OURS, ORIGINAL], ORIGINAL),
    "original workers": ([ORIGINAL, ORIGINAL], OURS),
}


@pytest.mark.parametrize("mix", MIXES)
def test_workers_with_servers_reach_the_weights_of_one_worker(cluster, mix):
    cluster.on_servers("train", *MIXES[mix])
    check(cluster.results(), "train", len(MIXES[mix][0]))


def test_a_dense_table_takes_sparse_gradients(cluster):
    cluster.on_servers("train_dense_table", [OURS] * 4)
    check(cluster.results(), "train_dense_table", 4)


@pytest.mark.parametrize("hosts", [OURS, ORIGINAL], ids=["ours", "original"])
@pytest.mark.parametrize("job", ["values", "compression", "unsynchronised"])
def test_servers_serve_both_libraries_at_once(cluster, job, hosts):
    cluster.on_servers(job, [OURS, ORIGINAL], hosts, "dist_async" if job == "unsynchronised" else "dist_sync")
    check(cluster.results(), job, 2)


@pytest.mark.parametrize("flavour", LAUNCHERS)
@pytest.mark.parametrize(
    ("job", "workers"), [("train", 2), ("train_dense_table", 4), ("values", 3), ("compression", 2)]
)
def test_workers_on_mpi_need_no_servers(cluster, flavour, job, workers):
    cluster.on_mpi(job, workers, flavour)
    check(cluster.results(), job, workers)


@pytest.mark.parametrize(("job", "hosts"), [("killed", OURS), ("killed", ORIGINAL), ("raising", OURS)])
def test_the_others_name_a_worker_that_ends_in_mid_step(cluster, job, hosts):
    cluster.on_servers(job, [OURS] * 3, hosts)
    assert "worker 1 at 127.0.0.1" in cluster.error_of(0) and "worker 1 at 127.0.0.1" in cluster.error_of(2)
    assert hosts == ORIGINAL or all(process.wait(SECONDS) != 0 for process in cluster.processes[:3])


@pytest.mark.parametrize(
    ("job", "flavour", "cause"),
    [
        ("frozen", "openmpi", "worker 1 is lost"),
        ("raising", "mpich", "worker 1 has left"),
        ("disagreeing", "mpich", "differ"),
    ],
)
def test_the_others_on_mpi_say_what_went_wrong(cluster, job, flavour, cause):
    cluster.on_mpi(job, 3, flavour, MXIDE_PEER_TIMEOUT="4")
    assert cause in cluster.error_of(0) and cause in cluster.error_of(2)


def test_a_scheduler_drops_a_connection_that_is_not_the_protocol_and_goes_on(cluster):
    cluster.start_node("scheduler", OURS, "values", 1)
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\0NULL".ljust(55, b"\0") + b"\x04\x06\x05READY"
    for sent in [b"GET / HTTP/1.1\r\n".ljust(64), greeting + b"\x02" + b"\x7f" * 8, greeting + b"\0\x02\xff\xff"]:
        while (connection := socket.socket()).connect_ex(("127.0.0.1", cluster.port)):
            assert cluster.processes[0].poll() is None
            time.sleep(0.1)
        with connection:
            connection.settimeout(SECONDS)
            connection.sendall(sent)
            assert b"ROUTER" in connection.makefile("rb").read()
    cluster.on_servers("values", [OURS])
    check(cluster.results(), "values", 1)
