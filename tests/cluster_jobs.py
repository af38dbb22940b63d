"""cluster_jobs.py JOB DIRECTORY [STORE]: what each process of a test's cluster runs."""

import atexit
import ctypes
import os
import signal
import sys
import time
from functools import partial
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet import gluon, nd

BATCH = 8


def network(table):
    net = gluon.nn.Sequential(prefix="net_")
    with net.name_scope():
        net.add(table(30, 4))
        head = gluon.nn.HybridSequential()
        head.add(gluon.nn.Dense(16, "tanh", in_units=12), gluon.nn.Dense(16, "tanh", in_units=16))
        head.add(gluon.nn.Dense(3, in_units=16))
        head.hybridize()
        net.add(head)
    return net


def train(store, table=gluon.contrib.nn.SparseEmbedding):
    """Each worker takes its share of every batch, and starts from weights of its own that worker 0's must replace."""
    random, net = np.random.RandomState(store.rank), network(table)
    net.initialize()
    for parameter in net.collect_params().values():
        parameter.set_data(nd.array(random.uniform(-1, 1, parameter.shape)).tostype(parameter._stype))
    options = {"learning_rate": 0.1, "momentum": 0.9, "rescale_grad": 1 / BATCH}
    trainer = gluon.Trainer(net.collect_params(), "sgd", options, store, update_on_kvstore=True)
    trainer._init_kvstore()
    trainer._init_params()
    random, own = np.random.RandomState(99), slice(store.rank, None, store.num_workers)
    for _ in range(4):
        words, labels = random.randint(30, size=(BATCH, 3)), random.randint(3, size=BATCH)
        with mx.autograd.record():
            loss = gluon.loss.SoftmaxCELoss()(net(nd.array(words[own])), nd.array(labels[own]))
        loss.backward()
        trainer.step(1)
    return np.concatenate([parameter._reduce().asnumpy().ravel() for parameter in net.collect_params().values()])


def values(store):
    """Sums, rows and half precision, on values that are and are not divided between servers."""
    workers, results = store.num_workers, []
    for key, (height, dtype) in enumerate([(3, "float32"), (50, "float32"), (50, "float16"), (50, "float64")]):
        store.init(key, nd.zeros((height, 4), dtype=dtype))
        total = nd.full((height, 4), store.rank + 1, dtype=dtype)
        store.pushpull(key, [total, total], out=total)
        results.append(total.asnumpy() - workers * (workers + 1))
    store.init(9, nd.ones((50, 4)).tostype("row_sparse"))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1, multi_precision=True))
    store._barrier()
    store.push(9, nd.sparse.row_sparse_array((nd.ones((2, 4)), [store.rank, 49]), shape=(50, 4)))
    rows = nd.sparse.zeros("row_sparse", (50, 4))
    store.row_sparse_pull(9, out=rows, row_ids=nd.array([49, 0, 30, 0]))
    assert list(rows.indices.asnumpy()) == [0, 30, 49]
    results.append(rows.data.asnumpy() - [[0], [1], [1 - workers]])
    half = nd.full((50, 4), 0.5, dtype="float16")
    store.push(2, half)
    store.pull(2, half)
    results.append(half.asnumpy() - workers * (workers + 0.5))
    return np.concatenate([result.ravel() for result in results])


def compression(store):
    store.set_gradient_compression({"type": "2bit", "threshold": 0.5})
    store.init(0, nd.zeros(201))
    gradient, totals = np.resize([0.3, -2, 0], 201), [nd.zeros(201), nd.zeros(201)]
    for total in totals:
        store.push(0, nd.array(gradient))
        store.pull(0, total)
        # The original lets a push from another array overtake this pull.
        total.wait_to_read()
    sent = [np.resize([0, -0.5, 0], 201), np.resize([0.5, -0.5, 0], 201)]
    return np.concatenate([total.asnumpy() - store.num_workers * each for total, each in zip(totals, sent)])


def unsynchronised(store):
    total = nd.zeros(200)
    store.init(0, total)
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1))
    store._barrier()
    for _ in range(store.rank + 1):
        store.push(0, nd.ones(200))
    nd.waitall()
    store._barrier()
    store.pull(0, total)
    return total.asnumpy() + store.num_workers * (store.num_workers + 1) / 2


def different_optimizers(store):
    """Dense and row-sparse values and gradients, with a rate that depends on the worker."""
    formats = [("default", "default"), ("default", "row_sparse"), ("row_sparse", "row_sparse")]
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1, rescale_grad=1 / (1 + store.rank)))
    weights = [nd.zeros((3, 2)) for _ in formats]
    for key, (stored, pushed) in enumerate(formats):
        store.init(key, nd.ones((3, 2)).tostype(stored))
        for _ in range(2):
            store.push(key, nd.array([[1, 1], [0, 0], [1, 1]]).tostype(pushed))
        store.pull(key, weights[key])
    return nd.stack(*weights).asnumpy()


def own_mpi(store):
    """Uses MPICH from this thread, as mpi4py does, and gives the library's path."""
    thread_multiple, world = 3, 0x44000000
    process, level = ctypes.CDLL(None), ctypes.c_int()
    assert process.MPI_Query_thread(ctypes.byref(level)) == 0 and level.value == thread_multiple
    assert process.MPI_Barrier(world) == 0
    store._barrier()
    return np.array(next(word for word in Path("/proc/self/maps").read_text().split() if "libmpich" in word))


def tolerated(store):
    """Servers hold a value flat, and compression may come after a small one's initialisation."""
    total = nd.zeros(6)
    store.init(0, nd.zeros((2, 3)))
    store.set_gradient_compression({"type": "2bit", "threshold": 0.5})
    store.push(0, nd.ones((3, 2)))
    store.pull(0, total)
    return total.asnumpy() - 0.5


def announce_running(store):
    Path(sys.argv[2], f"{store.rank}.running").touch()


def held(store):
    """Waits for the test before it works."""
    announce_running(store)
    while not Path(sys.argv[2], "go").exists():
        time.sleep(0.05)
    return values(store)


def reported(error):
    # A launcher would end the other workers along with this one, before they have had their error.
    atexit.register(time.sleep, 10)
    return np.array(str(error))


def endless(store):
    """Pushes and pulls until that fails, and gives the error."""
    value = nd.zeros(2_000_000)
    store.init(0, value)
    try:
        while True:
            store.pushpull(0, value)
            value.wait_to_read()
            announce_running(store)
    except mx.MXNetError as error:
        return reported(error)


def failing(mishap):
    """Worker 1 meets the mishap between two pushes of a step. The others give the error that they get."""

    def job(store):
        value = nd.ones(200)
        store.init([0, 1], [value, value])
        store.pushpull(0, value)
        nd.waitall()
        if store.rank == 1:
            mishap(store)
        try:
            store.pushpull(1, value)
            value.wait_to_read()
        except mx.MXNetError as error:
            return reported(error)

    return job


def killed(store):
    time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGKILL)


JOBS = {
    "train": train,
    "train_dense_table": lambda store: train(store, partial(gluon.nn.Embedding, sparse_grad=True)),
    "values": values,
    "compression": compression,
    "unsynchronised": unsynchronised,
    "different_optimizers": different_optimizers,
    "own_mpi": own_mpi,
    "tolerated": tolerated,
    "held": held,
    "endless": endless,
    "killed": failing(killed),
    "frozen": failing(lambda store: os.kill(os.getpid(), signal.SIGSTOP)),
    "raising": failing(lambda store: 1 / 0),
    "disagreeing": failing(lambda store: store.push(0, nd.ones(200))),
}

if __name__ == "__main__":
    job, directory, kind = sys.argv[1:]
    assert mx.base._LIB._name == os.environ["MXNET_LIBRARY_PATH"]
    store = mx.kv.create(kind)
    np.save(f"{directory}/{store.rank}.npy", JOBS[job](store))
