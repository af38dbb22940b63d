"""Memory goes when nothing can read it any more, and running out of it is an error.

The profiler counts the bytes that are held, so no figure depends on the system.
"""

import json
import os
import subprocess
import sys

import mxnet as mx
import numpy as np
import pytest
from libraries import OURS, ROOT, environment
from memory_caps import GROUPS
from mxnet import autograd, nd, profiler

KILOBYTES = 256 * 256 * 4 / 1000


@pytest.fixture
def arrays_held():
    """Gives how many arrays of 256 x 256 are held on a device that nothing else uses."""

    def count():
        nd.waitall()
        profiler.dumps(reset=True)
        nd.ones(1, mx.cpu(9)).wait_to_read()
        return round(
            json.loads(profiler.dumps(format="json"))["Memory"]["Device Storage"]["Memory: cpu/9"]["Min"] / KILOBYTES
        )

    profiler.set_config(filename="", aggregate_stats=True)
    profiler.set_state("run")
    with mx.cpu(9):
        yield count
    profiler.set_state("stop")


def test_a_recording_keeps_only_what_gradients_read(arrays_held):
    x = nd.ones((256, 256))
    x.attach_grad()
    before, y = arrays_held(), x
    with autograd.record():
        for _ in range(5):
            y = nd.tanh((y * 0.5 + 1).T)
    assert arrays_held() - before == 5
    y.backward()
    value, slope = 1, 1
    for _ in range(5):
        value = np.tanh(value * 0.5 + 1)
        slope *= 0.5 * (1 - value**2)
    np.testing.assert_allclose(x.grad.asnumpy(), slope, rtol=1e-4)


def test_executors_that_share_memory_keep_one_differentiated_pass(arrays_held):
    symbol = mx.sym.var("x")
    for _ in range(6):
        symbol = mx.sym.softmax(symbol)
    first = symbol.simple_bind(mx.cpu(9), x=(256, 256))
    second = symbol.simple_bind(mx.cpu(9), shared_exec=first, x=(256, 256))
    head, held = nd.ones((256, 256)), []
    for executor in [first, second]:
        executor.forward(is_train=True)
        executor.backward(head)
        executor.backward(head)
        held.append(arrays_held())
    # The second has its own input, gradient and output.
    assert held[1] - held[0] == 3
    with pytest.raises(mx.MXNetError, match="shares this one's memory"):
        first.backward(head)


@pytest.mark.parametrize("way", ["imperative", "hybridized", "bound"])
def test_a_lookups_gradient_is_added_to_its_rows_alone(way):
    indices, table = nd.array([1, 3, 1]), nd.zeros((5, 2))
    table.attach_grad("add")
    # Adding a zero would make these positive.
    table.grad[:] = -nd.zeros((5, 2))
    symbol = mx.sym.Embedding(mx.sym.var("indices"), mx.sym.var("table"), 5, 2) * 2
    for _ in range(2):
        if way == "bound":
            executor = symbol.bind(mx.cpu(), [indices, table], {"table": table.grad}, "add")
            executor.forward(is_train=True)
            executor.backward(nd.ones((3, 2)))
            continue
        with autograd.record():
            y = nd.CachedOp(symbol)(indices, table) if way == "hybridized" else nd.Embedding(indices, table, 5, 2) * 2
        y.backward()
    gradient = table.grad.asnumpy()[:, 0]
    assert gradient.tolist() == [0, 8, 0, 4, 0] and np.signbit(gradient[::2]).all()


@pytest.mark.parametrize("group", GROUPS)
def test_under_any_cap_a_call_works_or_says_that_memory_ran_out(tmp_path, group):
    # With these, glibc keeps no freed block and no spare arena, which would be room beyond the cap.
    variables = environment(OURS, MALLOC_ARENA_MAX="1", MALLOC_MMAP_THRESHOLD_="65536", OPENBLAS_NUM_THREADS="1")
    variables["MXNET_MP_WORKER_NTHREADS"] = "2"
    command = [sys.executable, ROOT / "tests/memory_caps.py", group, os.environ.get("MXIDE_TEST_CAP_STEP", "3")]
    subprocess.run(command, env=variables, cwd=tmp_path, check=True, timeout=1200)
