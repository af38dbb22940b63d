"""What passes between us and the driver, cuBLAS, cuDNN and NCCL."""

import contextlib
import ctypes

import emulation
import mxnet as mx
import numpy as np
import pytest
from checking import (
    GPU,
    assert_as_on_the_cpu,
    convolve_and_differentiate,
    counted,
    needs_the_emulator,
    needs_two,
    noise,
    small_executor,
    through_the_cpu,
)
from mxnet import nd

NOT_SUPPORTED, INTERNAL_ERROR = 3000, 4000


@contextlib.contextmanager
def another_library():
    """The driver, as a library that shares our memory would call it."""
    driver, context = emulation.driver(), ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    yield driver
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0


def address_in(capsule):
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    return ctypes.c_uint64(ctypes.c_uint64.from_address(tensor).value)


def test_shared_memory_keeps_order_with_stream_0_both_ways():
    size = 1 << 16
    ours, theirs = (nd.zeros(size, GPU, dtype="uint8") for _ in range(2))
    capsules = [array.to_dlpack_for_write() for array in (ours, theirs)]
    source, target = map(address_in, capsules)
    with another_library() as driver:
        assert driver.cuMemsetD8Async(source, 5, ctypes.c_size_t(size), None) == 0
        ours += 1
        assert driver.cuMemcpyDtoDAsync_v2(target, source, ctypes.c_size_t(size), None) == 0
        assert driver.cuStreamSynchronize(None) == 0
    assert set(theirs.asnumpy()) == {6}


@needs_the_emulator
@pytest.mark.parametrize("host", [mx.cpu(), mx.cpu_pinned()])
def test_uploads_do_not_wait(host):
    with emulation.counting() as counts:
        uploaded = [nd.full(100, value, host).as_in_context(GPU) for value in range(3)]
    assert counts["waits"] == 0
    assert [each.asnumpy()[0] for each in uploaded] == [0, 1, 2]


def test_an_upload_has_the_values_from_before_the_next_write():
    batch, uploaded = nd.zeros((2, 1 << 16), mx.cpu_pinned()), []
    for value in range(3):
        batch[1] = value
        uploaded.append(batch[1].as_in_context(GPU))
    assert [set(each.asnumpy()) for each in uploaded] == [{0}, {1}, {2}]


def test_sums_of_halves_are_not_rounded_on_the_way():
    terms = nd.array([[2048, 1, -2048, 0]], GPU, dtype="float16")
    assert nd.dot(terms, nd.ones((4, 1), GPU, dtype="float16")).asscalar() == 1


def convolution(x, weights):
    return nd.Convolution(x, weights, kernel=(3, 3), num_filter=2, no_bias=True)


def test_convolutions_of_doubles_and_of_misaligned_arrays_stay_on_the_gpu():
    assert_as_on_the_cpu(convolution, noise(2, 3, 4, 5).astype("float64"), noise(2, 3, 3, 3).astype("float64"))
    x, weights = noise(2, 1, 3, 3), noise(2, 1, 3, 3, seed=1)
    got = convolution(nd.array(x, GPU)[1:], nd.array(weights, GPU))
    np.testing.assert_allclose(got.asnumpy().ravel(), (x[1:] * weights).sum((1, 2, 3)), atol=1e-5)


@needs_the_emulator
@pytest.mark.parametrize("function", ["cudnnGetConvolutionForwardAlgorithm_v7", "cudnnConvolutionForward"])
def test_only_what_cudnn_does_not_support_goes_to_the_cpu(function):
    # Each has sizes of its own, since plans are remembered.
    side = 11 if function.endswith("v7") else 13
    # The second status is one that no version of cuDNN has.
    for status in [INTERNAL_ERROR, 123456]:
        with (
            emulation.setting(**{function: status}),
            pytest.raises(mx.MXNetError, match=f"{function} failed.*{status}"),
        ):
            convolve_and_differentiate(side=side)
        with contextlib.suppress(mx.MXNetError):
            nd.waitall()
    assert through_the_cpu(lambda: convolve_and_differentiate(side=side)) == set()
    with emulation.setting(**{function: NOT_SUPPORTED}):
        assert through_the_cpu(lambda: convolve_and_differentiate(side=side + 1)) == {"Convolution"}


def residual_block(device, dtype="float32", side=6):
    """An executor of layers that take in a bias, a norm, a sum and ReLU, and of one that cannot take in its tanh."""
    sym, window = mx.sym, {"kernel": (3, 2), "pad": (1, 1), "num_filter": 6}
    x = sym.Convolution(sym.var("data", dtype=dtype), num_group=2, name="a", **window)
    x = sym.relu(sym.BatchNorm(x, fix_gamma=False, name="n"))
    y = sym.relu(sym.Convolution(x, kernel=(1, 1), num_filter=6, no_bias=True, name="b") + x)
    y = sym.tanh(sym.Convolution(y, no_bias=True, name="c", **window))
    executor = y.simple_bind(device, "null", data=(2, 4, side, 5))
    for seed, array in enumerate(executor.arg_arrays):
        array[:] = noise(*array.shape, seed=seed) / 3
    for array in executor.aux_arrays:
        array[:] = 1 + noise(*array.shape) ** 2
    return executor


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 1e-2)])
def test_fused_layers_equal_the_cpus_and_follow_their_weights(dtype, tolerance):
    ours, reference = residual_block(GPU, dtype), residual_block(mx.cpu(), dtype)
    for _ in range(2):
        assert through_the_cpu(ours.forward) == set()
        np.testing.assert_allclose(ours.outputs[0].asnumpy(), reference.forward()[0].asnumpy(), atol=tolerance)
        for executor in (ours, reference):
            executor.arg_dict["b_weight"] *= -2
            executor.aux_dict["n_moving_mean"] -= 1


@needs_the_emulator
def test_a_fused_layer_that_cudnn_does_not_support_goes_to_the_cpu():
    ours, reference = (residual_block(device, side=7) for device in (GPU, mx.cpu()))
    with emulation.setting(cudnnGetConvolutionForwardAlgorithm_v7=NOT_SUPPORTED):
        assert through_the_cpu(ours.forward) == {"Convolution"}
    np.testing.assert_allclose(ours.outputs[0].asnumpy(), reference.forward()[0].asnumpy(), atol=1e-5)


@needs_the_emulator
def test_without_tensor_cores_cudnn_gets_plain_math():
    assert counted(convolve_and_differentiate)["FMA math"] == 3


@needs_the_emulator
def test_without_tuning_cudnn_gets_the_algorithm_that_its_heuristics_rank_first():
    counts = counted(lambda: convolve_and_differentiate(side=9))
    assert (counts["timings"], counts["atomic convolutions"]) == (0, 2)


@needs_the_emulator
def test_a_plan_is_captured_once_and_then_replayed():
    executor = small_executor()
    # The first pass allocates the arrays.
    executor.forward()
    counts = counted(lambda: [executor.forward() for _ in range(5)])
    assert counts["captures"] == 1 and counts["replays"] >= 4


def test_a_graph_is_not_replayed_over_an_array_that_has_taken_its_workspace():
    executor = small_executor(rows=1000)
    for _ in range(3):
        executor.forward()
    squatters = [nd.full(4000, 7, GPU) for _ in range(8)]
    assert executor.forward()[0].asscalar() == pytest.approx(1000)
    assert all(set(each.asnumpy()) == {7} for each in squatters)


@needs_the_emulator
def test_copies_between_gpus_are_direct():
    counts = counted(lambda: nd.ones(3, GPU).as_in_context(mx.gpu(1)))
    assert (counts["peer copies"], counts["copies through the host"]) == (1, 0)


def store_sum(kind):
    store, total = mx.kv.create(kind), nd.zeros(3, GPU)
    store.init(0, total)
    store.push(0, [nd.full(3, 1 + index, mx.gpu(index)) for index in [1, 0]])
    store.pull(0, total)
    assert total.asnumpy().tolist() == [3, 3, 3]


@needs_two
def test_the_nccl_store_adds():
    store_sum("nccl")


@needs_the_emulator
def test_only_the_nccl_store_uses_nccl():
    assert [counted(lambda kind=kind: store_sum(kind))["NCCL sums"] for kind in ["nccl", "device"]] == [1, 0]
