"""What the checks on a GPU share."""

import json
from pathlib import Path

import emulation
import mxnet as mx
import numpy as np
import pytest

GPU = mx.gpu()
# The operators that run through the CPU in some case of the operator table.
THROUGH_THE_CPU = set(Path(__file__).with_name("through_the_cpu.txt").read_text().split())
IS_EMULATED = mx.context.num_gpus() > 0 and emulation.is_emulated()

needs_two = pytest.mark.skipif(mx.context.num_gpus() < 2, reason="it takes two GPUs")
needs_the_emulator = pytest.mark.skipif(not IS_EMULATED, reason="only the emulator counts calls, or fails on demand")


def noise(*shape, seed=0):
    return np.random.RandomState(seed).standard_normal(shape).astype("float32")


def through_the_cpu(work):
    """The operators that run through the CPU during some work."""
    mx.profiler.set_config(filename="", aggregate_stats=True)
    mx.profiler.set_state("run")
    try:
        work()
        mx.nd.waitall()
    finally:
        mx.profiler.set_state("stop")
        names = json.loads(mx.profiler.dumps(reset=True, format="json"))["Time"].get("operator", [])
    return {name.split()[0] for name in names if name.endswith("(through the CPU)")}


def counted(work):
    """What the emulator does for some work, and one wait for its end."""
    mx.nd.waitall()
    with emulation.counting() as counts:
        work()
        mx.nd.waitall()
    return counts


def outputs_and_gradient(call, arrays, device):
    """The gradient is that of the first array."""
    inputs = [mx.nd.array(array, device, dtype=array.dtype) for array in arrays]
    inputs[0].attach_grad()
    with mx.autograd.record():
        output = call(*inputs)
    output.backward(mx.nd.array(noise(*output.shape, seed=9), device, dtype=output.dtype))
    return output.asnumpy(), inputs[0].grad.asnumpy()


def assert_as_on_the_cpu(call, *arrays, tolerance=1e-5):
    got = []
    assert through_the_cpu(lambda: got.extend(outputs_and_gradient(call, arrays, GPU))) == set()
    for ours, expected in zip(got, outputs_and_gradient(call, arrays, mx.cpu())):
        np.testing.assert_allclose(ours, expected, rtol=tolerance, atol=tolerance)


def convolve_and_differentiate(dtype="float32", side=5):
    """A convolution in all three directions."""
    x, weights = (mx.nd.array(noise(*shape), GPU, dtype=dtype) for shape in [(2, 4, side, side), (4, 4, 3, 3)])
    x.attach_grad()
    weights.attach_grad()
    with mx.autograd.record():
        y = mx.nd.Convolution(x, weights, kernel=(3, 3), num_filter=4, no_bias=True)
    y.backward()
    return y.asnumpy()


def small_executor(rows=2):
    """Its plan has several steps, and a workspace of 16 bytes for each row."""
    net = mx.sym.softmax(mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=4)).sum()
    return net.simple_bind(GPU, "null", x=(rows, 1))
