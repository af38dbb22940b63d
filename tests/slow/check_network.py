"""Both transports between machines, which are network namespaces that this makes. It needs root and iproute2."""

import os
import subprocess
import sys

import cluster_jobs
import pytest
from clusters import Cluster, check
from libraries import OURS

HOSTS, WORKERS = 6, 3
PATIENCE = {"MXIDE_PEER_TIMEOUT": "6"}


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Network:
    """Hosts on one switch, which has a namespace of its own. The workers are the first."""

    def __init__(self):
        self.switch, *self.hosts = [f"mxide-{os.getpid()}-{name}" for name in ["switch", *range(HOSTS)]]

    def build(self):
        ip("netns", "add", self.switch)
        ip("-n", self.switch, "link", "add", "name", "switch", "up", "type", "bridge")
        for index, host in enumerate(self.hosts):
            ip("netns", "add", host)
            ip("-n", self.switch, "link", "add", f"port{index}", "type", "veth", "peer", "eth0", "netns", host)
            ip("-n", self.switch, "link", "set", f"port{index}", "master", "switch", "up")
            ip("-n", host, "address", "add", f"{self.address(index)}/24", "dev", "eth0")
            for interface in ["lo", "eth0"]:
                ip("-n", host, "link", "set", interface, "up")

    def remove(self):
        for name in [*self.hosts, self.switch]:
            subprocess.run(["ip", "netns", "delete", name], check=False)

    def address(self, index):
        return f"192.0.2.{index + 1}"

    def on(self, index):
        return ["ip", "netns", "exec", self.hosts[index]]

    def cut(self, index):
        """The host is not told: its packets just vanish."""
        ip("-n", self.switch, "link", "set", f"port{index}", "nomaster")


@pytest.fixture
def network():
    network = Network()
    try:
        network.build()
        yield network
    finally:
        network.remove()


@pytest.fixture
def cluster(network, tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


def on_servers(cluster, network, job):
    layout = {"DMLC_NUM_WORKER": str(WORKERS), "DMLC_NUM_SERVER": "2", "DMLC_INTERFACE": "eth", **PATIENCE}
    root = {"DMLC_PS_ROOT_URI": network.address(HOSTS - 1), "DMLC_PS_ROOT_PORT": "9091"}
    for index, role in enumerate(["worker"] * WORKERS + ["server", "server", "scheduler"]):
        cluster.start(OURS, job, "dist_sync", network.on(index), DMLC_ROLE=role, **layout, **root)


def on_mpi(cluster, network, job):
    """MPICH's launcher talks to its ranks through descriptors, which reach into any namespace."""
    program = [sys.executable, cluster_jobs.__file__, job, cluster.directory, "dist_sync"]
    launcher = ["mpirun.mpich", "-launcher", "fork", "-hosts", "127.0.0.1"]
    for index in range(WORKERS - 1):
        launcher += ["-n", "1", *network.on(index), *program, ":"]
    no_shared_memory = {
        "MPIR_CVAR_NOLOCAL": "1",
        "UCX_TLS": "tcp,self",
        "UCX_NET_DEVICES": "eth0",
        "FI_PROVIDER": "tcp",
    }
    cluster.start(
        OURS, job, "dist_sync", [*launcher, "-n", "1", *network.on(WORKERS - 1)], **no_shared_memory, **PATIENCE
    )


@pytest.mark.parametrize("start", [on_servers, on_mpi])
def test_workers_on_several_machines_reach_the_weights_of_one(cluster, network, start):
    start(cluster, network, "values")
    check(cluster.results(), "values", WORKERS)


@pytest.mark.parametrize("start", [on_servers, on_mpi])
def test_a_link_that_is_cut_in_mid_step_is_an_error_on_every_worker(cluster, network, start):
    start(cluster, network, "endless")
    cluster.wait_until_running(WORKERS)
    network.cut(1)
    assert "worker 1" in cluster.error_of(0) and "worker 1" in cluster.error_of(2)
    assert "is lost" in cluster.error_of(1)
