"""With MXNet's default settings, and with the GPU to itself."""

import mxnet as mx
import numpy as np
from checking import GPU, convolve_and_differentiate, counted, needs_the_emulator, noise, small_executor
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


def test_idle_memory_leaves_a_reserve_for_the_libraries():
    def allocate(share):
        nd.empty((int(share * free) >> 20, 1 << 18), GPU).to_dlpack_for_read()

    GPU.empty_cache()
    free, total = mx.context.gpu_memory_info()
    # No two have one size, so each is new memory. Together they are more than there is.
    least = free
    for step in range(60):
        allocate(0.007 * 1.04**step)
        least = min(least, free_bytes())
    GPU.empty_cache()
    assert least >= 0.045 * total


def test_products_with_tensor_cores():
    x = noise(64, 64)
    np.testing.assert_allclose(nd.dot(nd.array(x, GPU), nd.array(x, GPU)).asnumpy(), x @ x, atol=0.05)
    np.testing.assert_allclose(convolve_and_differentiate(), convolve_and_differentiate("float64"), atol=0.05)


@needs_the_emulator
def test_cudnn_gets_the_algorithm_and_the_math_that_it_ranked_first():
    counts = counted(convolve_and_differentiate)
    assert (counts["tensor core math"], counts["atomic convolutions"]) == (3, 2)
    assert counted(lambda: convolve_and_differentiate("float16"))["default math"] == 3
