"""With MXNET_ENFORCE_DETERMINISM=1, MXNET_ENABLE_CUDA_GRAPHS=0 and MXNET_ENABLE_GPU_P2P=0."""

import emulation
import mxnet as mx
import numpy as np
from checking import (
    GPU,
    convolve_and_differentiate,
    counted,
    needs_the_emulator,
    noise,
    outputs_and_gradient,
    small_executor,
)
from mxnet import nd


def assert_repeats(run):
    """The emulator's threads run in the other order for the second time."""
    first = run()
    with emulation.setting(REVERSED=1):
        np.testing.assert_array_equal(run(), first)
    return first


def test_rows_are_added_and_written_in_order():
    indices = np.float32(np.arange(900) % 7)
    arrays = [noise(8, 3), indices]
    got = assert_repeats(lambda: outputs_and_gradient(nd.take, arrays, GPU)[1])
    np.testing.assert_allclose(got, outputs_and_gradient(nd.take, arrays, mx.cpu())[1], atol=1e-4)
    written = assert_repeats(lambda: nd.scatter_nd(nd.arange(900, ctx=GPU), nd.array([indices], GPU), (7,)).asnumpy())
    assert sorted(written) == list(range(893, 900))


def test_the_gradient_of_regions_repeats():
    arrays = [noise(1, 2, 4, 4), np.float32([[0, 0, 0, 3, 3]] * 40)]
    assert_repeats(lambda: outputs_and_gradient(lambda *all: nd.contrib.ROIAlign(*all, (3, 3), 1), arrays, GPU)[1])


@needs_the_emulator
def test_cudnn_gets_only_deterministic_algorithms():
    counts = counted(convolve_and_differentiate)
    assert (counts["deterministic convolutions"], counts["atomic convolutions"], counts["timings"]) == (3, 0, 0)


@needs_the_emulator
def test_nothing_is_captured():
    executor = small_executor()
    assert counted(lambda: [executor.forward() for _ in range(4)])["captures"] == 0


@needs_the_emulator
def test_gpus_get_no_access_to_each_other():
    assert counted(lambda: nd.ones(3, GPU).as_in_context(mx.gpu(1)))["copies through the host"] == 1
