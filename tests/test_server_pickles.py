"""What a parameter server with the Python package unpickles."""

import collections
import importlib
import io
import math
import os
import pickle
import subprocess
import sys
import types

import mxnet as mx
import numpy as np
import pytest
from clusters import SECONDS, Cluster
from libraries import OURS, ROOT, environment

OWN_CLASSES = """
import mxnet as mx

class Halving(mx.optimizer.Optimizer):
    def update(self, index, weight, grad, state):
        weight -= self._get_lr(index) * grad / 2

class Plain:
    def __call__(self, step):
        return 4.0
"""

NODE = """
import sys
sys.path.insert(0, {package!r})
import mxide
mxide.activate()
import mxnet as mx
import own_classes
store, value = mx.kv.create("dist_sync"), mx.nd.zeros(2)
store.init(0, value)
store.set_optimizer(own_classes.Halving(lr_scheduler={scheduler}))
store.push(0, mx.nd.ones(2))
store.pull(0, value)
print(value.asnumpy().tolist())
"""

Settings = collections.namedtuple("Settings", "rate")


@pytest.fixture
def load(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "python")
    monkeypatch.syspath_prepend(tmp_path)
    pickles = importlib.import_module("mxide.pickles")
    return lambda pickled: pickles.Unpickler(io.BytesIO(pickled)).load()


def holding(**attributes):
    optimizer = mx.optimizer.SGD()
    vars(optimizer).update(attributes)
    return pickle.dumps(optimizer, 0)


@pytest.mark.parametrize("name", sorted(mx.optimizer.Optimizer.opt_registry))
def test_mxnets_optimizers_are_accepted(load, name):
    scheduler = mx.lr_scheduler.MultiFactorScheduler([2, 4], np.float32(0.5), warmup_steps=1)
    symbol = mx.sym.var("w", lr_mult=2) * 2
    options = {"lr_scheduler": scheduler, "sym": symbol, "param_idx2name": {0: "w"}}
    loaded = load(pickle.dumps(mx.optimizer.create(name, param_dict={1: mx.gluon.Parameter("v")}, **options), 0))
    assert type(loaded).__name__.lower() == name and loaded.lr_mult == {"w": 2} and loaded.lr_scheduler.factor == 0.5


def test_the_data_that_an_optimizer_holds_is_accepted(load):
    net = mx.gluon.nn.Dense(2, in_units=1, weight_initializer=mx.init.Constant(3))
    net.initialize()
    net.weight.var()
    plain = [{1}, b"\xff", 1j, range(3), collections.defaultdict(int, a=1), types.SimpleNamespace(a=1), Settings(2)]
    sparse = mx.nd.ones((1, 2)).tostype("csr")
    loaded = load(holding(plain=plain, array=np.eye(2), kind=np.float16, sparse=sparse, weights=net.collect_params()))
    assert loaded.plain == plain and loaded.array.tolist() == [[1, 0], [0, 1]] and loaded.kind is np.float16
    assert loaded.sparse.stype == "csr" and loaded.weights[net.weight.name].data().asnumpy().tolist() == [[3], [3]]


@pytest.mark.parametrize(
    ("held", "name"),
    [
        (os.getcwd, "posix.getcwd"),
        (getattr, "builtins.getattr"),
        (subprocess.Popen, "subprocess.Popen"),
        (mx.nd.save, "mxnet.ndarray.utils.save"),
        (np.memmap, "numpy.memmap"),
        (np.array([None]), "numpy.dtype"),
    ],
)
def test_anything_else_is_named_and_needs_the_variable(load, monkeypatch, held, name):
    with pytest.raises(pickle.UnpicklingError, match=f"MXIDE_PICKLE_ALLOW={name}$"):
        load(holding(held=held))
    for allowed in [f"math.cos,{name}", "math.cos, *"]:
        monkeypatch.setenv("MXIDE_PICKLE_ALLOW", allowed)
        assert load(holding(held=held, other=math.cos)).held == held


@pytest.mark.parametrize("module", ["a_script", "a_script.inner"])
def test_a_script_is_not_run_by_naming_it(load, tmp_path, module):
    (tmp_path / "a_script.py").write_text("raise SystemExit('it ran')")
    with pytest.raises(pickle.UnpicklingError, match=f"holds {module}.Fast,"):
        load(f"c{module}\nFast\n.".encode())


def run_cluster(folder, scheduler):
    """Gives the exit status and the output of a server and of a worker."""
    (folder / "own_classes.py").write_text(OWN_CLASSES)
    command = [sys.executable, "-c", NODE.format(package=str(ROOT / "python"), scheduler=scheduler)]
    with Cluster(folder) as cluster:
        sizes = {"DMLC_NUM_SERVER": "1", "DMLC_NUM_WORKER": "1", "DMLC_PS_ROOT_PORT": str(cluster.port)}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        for role in ["scheduler", "server", "worker"]:
            variables = environment(OURS, DMLC_ROLE=role, **(cluster.variables | sizes))
            cluster.processes.append(
                subprocess.Popen(command, cwd=folder, env=variables, start_new_session=True, **output)
            )
        return [(node.wait(SECONDS), node.stdout.read()) for node in cluster.processes[1:]]


def test_a_server_imports_and_runs_the_users_optimizer(tmp_path):
    server, worker = run_cluster(tmp_path, "mx.lr_scheduler.FactorScheduler(9, base_lr=4)")
    assert server[0] == 0 and worker == (0, "[-2.0, -2.0]\n")


def test_a_refusal_ends_the_job_and_trains_nothing(tmp_path):
    server, worker = run_cluster(tmp_path, "own_classes.Plain()")
    assert server[0] == 1 and "MXIDE_PICKLE_ALLOW=own_classes.Plain" in server[1]
    assert worker[0] == 1 and "server 0" in worker[1]
