"""Clusters on loopback: parameter servers, mixed with the original's, and both MPI libraries."""

import shutil
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from clusters import LAUNCHERS, SECONDS, Cluster, check
from libraries import ORIGINAL, OURS, environment


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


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


@pytest.mark.parametrize("flavour", LAUNCHERS)
def test_workers_on_mpi_whose_optimizers_differ_hold_the_weights_of_the_first(cluster, flavour):
    cluster.on_mpi("different_optimizers", 2, flavour)
    first, second = cluster.results()
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first, [[[-3, -3], [1, 1], [-3, -3]]] * 3)


def test_the_launchers_own_library_is_loaded_and_open_to_the_program(cluster, tmp_path):
    """Another installation is made of copies of the system's launcher and library."""
    listing = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True, check=True).stdout
    library = next(line.split()[-1] for line in listing.splitlines() if "libmpich.so.12" in line)
    for folder, source in [
        ("bin", shutil.which("mpirun.mpich")),
        ("bin", shutil.which("hydra_pmi_proxy")),
        ("lib", library),
    ]:
        (tmp_path / folder).mkdir(exist_ok=True)
        shutil.copy(source, tmp_path / folder)
    cluster.start(OURS, "own_mpi", "dist_sync", [tmp_path / "bin/mpirun.mpich", "-hosts", "127.0.0.1", "-n", "2"])
    assert [Path(str(result)).parent for result in cluster.results()] == [tmp_path / "lib"] * 2


@pytest.mark.parametrize("task", ["0", "1"])
def test_a_task_of_srun_does_not_train_alone(task):
    variables = environment(OURS, SLURM_PROCID=task, SLURM_STEP_NUM_TASKS="2", MXIDE_MPI_LIBRARY="libmpich.so.12")
    script = "import mxnet; mxnet.kv.create('dist_sync')"
    outcome = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)
    assert "SLURM_STEP_NUM_TASKS is 2, but the MPI library makes this process rank 0 of 1" in outcome.stderr


@pytest.mark.parametrize(
    "variables",
    [
        {"DMLC_PS_ROOT_URI": "127.0.0.2", "DMLC_NODE_HOST": "", "DMLC_INTERFACE": "l"},
        {"DMLC_NODE_HOST": "127.0.0.3", "DMLC_PS_VAN_TYPE": "p3", "PS_RESEND": "1"},
        {"DMLC_PS_ROOT_URI": "127.0.0.2", "DMLC_LOCAL": "1"},
    ],
    ids=["interface", "hosts", "local"],
)
def test_other_settings_of_ps_lite(cluster, variables):
    cluster.variables |= variables
    cluster.on_servers("tolerated", [OURS])
    check(cluster.results(), "tolerated", 1)


def greeting(identity=b""):
    ready = b"\x05READY\x08Identity" + struct.pack(">I", len(identity)) + identity
    return b"\xff" + bytes(8) + b"\x7f\x03\0NULL".ljust(55, b"\0") + bytes([4, len(ready)]) + ready


def is_dropped(cluster, sent, source="127.0.0.1", patience=SECONDS):
    """Whether the cluster's own scheduler closes a connection after these bytes."""
    while True:
        with socket.socket() as connection:
            connection.bind((source, 0))
            if connection.connect_ex(("127.0.0.1", cluster.port)) == 0:
                connection.settimeout(patience)
                connection.sendall(sent)
                try:
                    return b"ROUTER" in connection.makefile("rb").read()
                except TimeoutError:
                    return False
        assert cluster.processes[0].poll() is None
        time.sleep(0.1)


# A worker's request to join, which says that it listens at 127.0.0.1:80.
JOIN = greeting() + b"\0\x19\x08\x00\x1a\x15\x08\x02\x12\x11\x08\x01\x10\x09\x1a\x09127.0.0.1\x20\x50"


def test_a_scheduler_drops_a_connection_that_is_not_the_protocol_and_goes_on(cluster):
    cluster.start_node("scheduler", OURS, "values", 1)
    for sent in [b"GET / HTTP/1.1\r\n".ljust(64), greeting() + b"\x02" + b"\x7f" * 8, greeting() + b"\0\x02\xff\xff"]:
        assert is_dropped(cluster, sent)
    cluster.on_servers("values", [OURS])
    check(cluster.results(), "values", 1)


def test_a_member_is_believed_once_and_only_from_its_address(cluster, capfd):
    cluster.start_node("scheduler", OURS, "held", 1)
    assert is_dropped(cluster, JOIN, "127.0.0.9")
    assert "comes from 127.0.0.9" in capfd.readouterr().err
    cluster.on_servers("held", [OURS])
    cluster.wait_until_running(1)
    for source, cause in [("127.0.0.9", "MXIDE_ALLOW_NAT"), ("127.0.0.1", "has connected before")]:
        assert is_dropped(cluster, greeting(b"ps9"), source)
        assert cause in capfd.readouterr().err
    (cluster.directory / "go").touch()
    check(cluster.results(), "held", 1)


def test_a_setting_allows_for_nat(cluster):
    cluster.variables["MXIDE_ALLOW_NAT"] = "1"
    cluster.start_node("scheduler", OURS, "values", 2)
    assert not is_dropped(cluster, JOIN, "127.0.0.9", patience=1)
    assert is_dropped(cluster, JOIN, "127.0.0.9")
