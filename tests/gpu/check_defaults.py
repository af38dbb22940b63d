"""With MXNet's default settings, and with the GPU to itself."""

import mxnet as mx
import numpy as np
import pytest
from checking import GPU, IS_EMULATED, convolve_and_differentiate, counted, needs_the_emulator, noise, small_executor
from mxnet import nd


def free_bytes():
    return mx.context.gpu_memory_info()[0]


def test_emptying_the_cache_frees_what_graphs_have_used():
    rows = 1 << 18
    executor = small_executor(rows)
    for _ in range(3):
        executor.forward()
    nd.waitall()
    before = free_bytes()
    GPU.empty_cache()
    # Two values of 16 bytes for each row are alive at once.
    assert free_bytes() >= before + 32 * rows
    np.testing.assert_allclose(executor.forward()[0].asscalar(), rows, rtol=1e-4)


def test_graphs_are_captured_anew_after_the_cache_is_emptied():
    """Freed addresses come back. There are more epochs than a plan may have captures at first."""
    executor = small_executor()

    def epoch():
        GPU.empty_cache()
        assert [executor.forward()[0].asscalar() for _ in range(4)] == pytest.approx([2] * 4)

    for _ in range(12):
        epoch()
    if IS_EMULATED:
        counts = counted(epoch)
        assert counts["captures"] == 1 and counts["replays"] >= 2


def test_idle_memory_leaves_a_reserve_for_the_libraries():
    def allocate(size):
        array = nd.empty((size >> 20, 1 << 18), GPU)
        array.to_dlpack_for_read()
        return array

    GPU.empty_cache()
    free, total = mx.context.gpu_memory_info()
    size = 1 << (total // 64).bit_length() - 1
    # All but a tenth becomes idle. Arrays of another size then ask for most of that tenth.
    held = [allocate(size) for _ in range((free - total // 10) // size)]
    del held
    held = [allocate(size // 2) for _ in range(total * 9 // 100 // (size // 2))]
    left = free_bytes()
    del held
    GPU.empty_cache()
    assert left >= total // 20


def test_products_with_tensor_cores():
    x = noise(64, 64)
    np.testing.assert_allclose(nd.dot(nd.array(x, GPU), nd.array(x, GPU)).asnumpy(), x @ x, atol=0.05)
    np.testing.assert_allclose(convolve_and_differentiate(), convolve_and_differentiate("float64"), atol=0.05)


@needs_the_emulator
def test_cudnn_gets_the_algorithm_and_the_math_that_it_ranked_first():
    counts = counted(convolve_and_differentiate)
    assert (counts["tensor core math"], counts["atomic convolutions"]) == (3, 2)
    assert counted(lambda: convolve_and_differentiate("float16"))["default math"] == 3
