"""cluster.py LIBMXNET: times a push and a pull of ResNet-50's gradients by two workers on this machine."""

from __future__ import annotations

import math
import os
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

from libraries import original

ROUNDS = 3


def measure() -> None:
    """Worker 0 prints the median seconds of a step."""
    import models
    import mxnet as mx

    shapes = models.zoo("resnet50_v1").infer_shape(data=(1, 3, 224, 224))[0][1:]
    store, gradients, times = mx.kv.create("dist_sync"), [mx.nd.ones(shape) for shape in shapes], []
    store.init(list(range(len(shapes))), gradients)
    for _ in range(12):
        start = time.perf_counter()
        for key, gradient in enumerate(gradients):
            store.push(key, gradient)
            store.pull(key, gradient)
        mx.nd.waitall()
        times.append(time.perf_counter() - start)
    assert gradients[-1].min().asscalar() == store.num_workers ** len(times)
    if store.rank == 0:
        print(statistics.median(times[2:]))


def start(library: Path, *launcher: str, **variables: str) -> subprocess.Popen[str]:
    variables = {**os.environ, "MXNET_LIBRARY_PATH": str(library), "OMP_NUM_THREADS": "1", **variables}
    command = [*launcher, sys.executable, __file__, "--measure"]
    return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)


def on_a_server(library: Path) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        cluster = {"DMLC_PS_ROOT_PORT": str(probe.getsockname()[1]), "DMLC_NUM_WORKER": "2", "DMLC_NUM_SERVER": "1"}
    cluster |= {"DMLC_PS_ROOT_URI": "127.0.0.1", "DMLC_NODE_HOST": "127.0.0.1"}
    nodes = [start(library, DMLC_ROLE=role, **cluster) for role in ["scheduler", "server", "worker", "worker"]]
    return float("".join(node.communicate()[0] for node in nodes))


def on_mpi(library: Path, launcher: str) -> float:
    return float(start(library, launcher, "-n", "2").communicate()[0])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    elif sys.argv[1] == "--measure":
        measure()
    else:
        ours, best = Path(sys.argv[1]).resolve(), dict[str, float]()
        for _ in range(ROUNDS):
            seconds = {"the original's server": on_a_server(original()), "a server": on_a_server(ours)}
            seconds |= {"Open MPI": on_mpi(ours, "mpirun.openmpi"), "MPICH": on_mpi(ours, "mpirun.mpich")}
            best = {name: min(took, best.get(name, math.inf)) for name, took in seconds.items()}
        print("| through | ms | speed-up |\n| --- | --- | --- |")
        for name, took in best.items():
            print(f"| {name} | {1e3 * took:.0f} | {next(iter(best.values())) / took:.2f} |")
