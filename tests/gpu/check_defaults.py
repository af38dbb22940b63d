"""With MXNet's default settings, and with the GPU to itself."""

import emulation
import mxnet as mx
import numpy as np
import pytest
from checking import (
    GPU,
    IS_EMULATED,
    assert_as_on_the_cpu,
    convolve_and_differentiate,
    counted,
    needs_the_emulator,
    noise,
    small_executor,
)
from mxnet import nd

DEVICE_ALLOCATION_FAILED = 4004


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


def attention_scores(queries, keys):
    keys_and_values = nd.concat(keys, keys).expand_dims(1)
    return nd.contrib.interleaved_matmul_encdec_qk(queries.expand_dims(1), keys_and_values, heads=1)


def through_numpy(function):
    return lambda a, b: function(a.as_np_ndarray(), b.as_np_ndarray()).as_nd_ndarray()


PRODUCTS_IN_F32 = {
    "dot": nd.dot,
    "batch_dot": lambda a, b: nd.batch_dot(a.expand_dims(0), b.expand_dims(0)),
    "attention": attention_scores,
    "np.dot": through_numpy(mx.np.dot),
    "np.matmul": through_numpy(mx.np.matmul),
    "np.einsum": through_numpy(lambda a, b: mx.np.einsum("ij,jk", a, b)),
}
PRODUCTS_IN_TF32 = {
    "FullyConnected": lambda a, b: nd.FullyConnected(a, b, num_hidden=64, no_bias=True),
    "gemm2": nd.linalg.gemm2,
}
FACTORS = [noise(64, 64), noise(64, 64, seed=1)]


@pytest.mark.parametrize("name", PRODUCTS_IN_F32)
def test_products_that_keep_every_bit(name):
    assert_as_on_the_cpu(PRODUCTS_IN_F32[name], *FACTORS, tolerance=5e-5)


@pytest.mark.parametrize("name", PRODUCTS_IN_TF32)
def test_products_with_tensor_cores(name):
    def multiply():
        assert_as_on_the_cpu(PRODUCTS_IN_TF32[name], *FACTORS, tolerance=0.05)

    multiply()
    if IS_EMULATED:
        counts = counted(multiply)
        assert (counts["TF32 products"], counts["other products"]) == (2, 0)


def test_convolutions_with_tensor_cores():
    np.testing.assert_allclose(convolve_and_differentiate(), convolve_and_differentiate("float64"), atol=0.05)


@needs_the_emulator
def test_cudnn_gets_the_algorithm_and_the_math_that_it_timed_as_fastest():
    counts = counted(lambda: [convolve_and_differentiate(side=6) for _ in range(2)])
    assert (counts["timings"], counts["tensor core math"], counts["atomic convolutions"]) == (3, 6, 0)
    assert counted(lambda: convolve_and_differentiate("float16"))["default math"] == 3


@needs_the_emulator
def test_the_heuristics_choose_when_there_is_no_memory_for_timing():
    with emulation.setting(cudnnFindConvolutionBackwardDataAlgorithm=DEVICE_ALLOCATION_FAILED):
        counts = counted(lambda: convolve_and_differentiate(side=7))
    assert (counts["timings"], counts["atomic convolutions"]) == (2, 1)
