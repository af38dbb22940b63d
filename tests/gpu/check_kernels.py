"""The kernels that have several ways, at sizes that take each."""

import mxnet as mx
import numpy as np
import pytest
from checking import GPU, assert_as_on_the_cpu, counted, needs_the_emulator, noise, through_the_cpu
from mxnet import nd

# Rows for a thread, a warp and a block, with and without vectors, and side by side.
ROWS = [(9, 3, 1), (9, 37, 1), (3, 256, 1), (2, 2051, 1), (2, 4100, 1), (2, 40, 3), (2, 7, 520)]


@pytest.mark.parametrize("shape", ROWS)
def test_softmax_and_layer_norm(shape):
    x = 3 * noise(*shape)
    assert_as_on_the_cpu(lambda x: nd.softmax(x, axis=1), x)
    assert_as_on_the_cpu(lambda *all: nd.LayerNorm(*all, axis=1), x, noise(shape[1]), noise(shape[1]), tolerance=1e-4)


def test_rows_of_halves_that_start_anywhere():
    x = noise(1025).astype("float16")
    for start in [0, 1]:
        part = nd.array(x, GPU, dtype="float16")[start : start + 1024]
        expected = x[start : start + 1024].astype("float32")
        np.testing.assert_allclose(part.softmax().asnumpy(), np.exp(expected) / np.exp(expected).sum(), rtol=2e-2)
        matrix = part.reshape((32, 32))
        for index in [np.s_[:1], np.s_[:, :1]]:
            product = expected.reshape(32, 32) * expected.reshape(32, 32)[index]
            np.testing.assert_array_equal((matrix * matrix[index]).asnumpy(), product.astype("float16"))


@pytest.mark.parametrize("shape", [(4, 8, 40), (300, 8, 1), (1100, 36, 1), (5, 3, 71)])
def test_batch_norm_with_vectors_of_terms_or_of_channels(shape):
    def normalise(gamma, x, beta):
        with mx.autograd.pause():
            moving = [nd.ones_like(gamma) for _ in range(2)]
        return nd.BatchNorm(x, gamma, beta, *moving, fix_gamma=False)

    gamma, x, beta = noise(shape[1]), noise(*shape) + 3, noise(shape[1], seed=1)
    assert_as_on_the_cpu(normalise, gamma, x, beta, tolerance=2e-4)
    assert_as_on_the_cpu(lambda x, gamma, beta: normalise(gamma, x, beta), x, gamma, beta, tolerance=2e-4)


def test_sums_of_arrays_that_start_anywhere():
    x = np.float32(np.arange(2049) % 7)
    for start in [0, 1]:
        for axis in [0, 1]:
            total = nd.array(x, GPU)[start : start + 2048].reshape((128, 16)).sum(axis)
            np.testing.assert_array_equal(total.asnumpy(), x[start : start + 2048].reshape(128, 16).sum(axis))


def test_a_product_and_a_sum_are_rounded_apart():
    """Fused, they would leave the product's rounding error, whose exponential overflows for a masked score."""
    x, y, peak = (mx.sym.var(name) for name in ["x", "y", "peak"])
    scores = np.float32([-1e30, -3e30, -7e30])
    values = {"x": scores, "y": np.float32([0.3] * 3), "peak": scores * np.float32(0.3)}
    executor = (x * y - peak).exp().bind(GPU, {name: nd.array(value, GPU) for name, value in values.items()})
    assert executor.forward()[0].asnumpy().tolist() == [1, 1, 1]
    np.testing.assert_allclose(nd.softmax(nd.full(4, -1e30, GPU), temperature=0.3).asnumpy(), 0.25)


def test_a_users_kernel_is_still_fused():
    source = 'extern "C" __global__ void fuse(float *x) { x[0] = x[0] * x[0] - x[1]; }'
    x = nd.array([1 + 2**-12, 1 + 2**-11], GPU)
    mx.rtc.CudaModule(source).get_kernel("fuse", "float *").launch([x], GPU, (1, 1, 1), (1, 1, 1))
    assert x.asnumpy()[0] == 2**-24


@pytest.mark.parametrize("shape", ROWS)
@pytest.mark.parametrize("is_ascend", [False, True])
def test_top_k_keeps_ties_in_order_and_takes_nan_for_the_greatest(shape, is_ascend):
    x = np.where(noise(*shape, seed=1) > 3, np.nan, noise(*shape).round())
    for k in {3, min(shape[1], 70)}:
        got, expected = (nd.array(x, on).topk(1, k, "both", is_ascend) for on in (GPU, mx.cpu()))
        np.testing.assert_array_equal([each.asnumpy() for each in got], [each.asnumpy() for each in expected])


@pytest.mark.parametrize("shape", [(1, 40_000, 1), (3, 2049, 2), *ROWS[:2], ROWS[-1]])
def test_running_sums(shape):
    assert_as_on_the_cpu(lambda x: nd.cumsum(x, axis=1), noise(*shape))


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 0, 1), (2, 1, 0), (1, 0, 2)])
def test_tiled_transposes(order):
    x = noise(17, 33, 70)
    np.testing.assert_array_equal(nd.array(x, GPU).transpose(order).asnumpy(), x.transpose(order))


@needs_the_emulator
def test_the_launches_of_row_operators():
    x, gamma, line = nd.ones((8, 512), GPU), nd.ones(512, GPU), nd.ones(5000, GPU)
    assert counted(lambda: nd.softmax(x))["launches"] == 1
    assert counted(lambda: nd.LayerNorm(x, gamma, gamma))["launches"] == 1
    # The second converts the indices.
    assert counted(lambda: nd.topk(x, k=5))["launches"] == 2
    assert counted(lambda: nd.cumsum(line))["launches"] == 3


def detections(count):
    """Rows of a class, a score and corners."""
    corner = np.random.RandomState(1).uniform(0, 1, (2, count, 2))
    columns = [noise(2, count, 1).round(), noise(2, count, 1, seed=2).round(1), corner, corner + 0.3]
    return np.concatenate(columns, 2).astype("float32")


@pytest.mark.parametrize("params", [{}, {"id_index": 0, "background_id": 1, "topk": 280, "out_format": "center"}])
def test_suppression_of_long_lists(params):
    assert_as_on_the_cpu(lambda x: nd.contrib.box_nms(x, valid_thresh=-1, **params), detections(400))


def test_regions_that_are_wrong_get_the_cpus_errors():
    images = nd.ones((1, 1, 4, 4), GPU)
    mistakes = {"image index": [1, 0, 0, 2, 2], "not finite": [0, 0, 0, np.nan, 2], "backwards": [0, 3, 0, 1, 2]}
    for cause, region in mistakes.items():
        with pytest.raises(mx.MXNetError, match=cause):
            nd.contrib.ROIAlign(images, nd.array([region], GPU), (2, 2), 1, aligned=True).wait_to_read()


def test_a_long_mask():
    assert_as_on_the_cpu(nd.contrib.boolean_mask, noise(3000, 2), (noise(3000) > 0).astype("float32"))


@needs_the_emulator
def test_a_mask_leaves_its_data_on_the_gpu():
    data, mask = nd.ones((3, 2), GPU), nd.ones(3, GPU)
    # The mask, and then the number of rows.
    assert counted(lambda: nd.contrib.boolean_mask(data, mask))["downloads"] == 2


def test_classes_follow_their_weights():
    weights = nd.array([[0, 1, 0, 3, 0], [0.5, 0, 0.25, 0.25, 0]], GPU)
    weights.attach_grad()
    drawn = []

    def draw():
        with mx.autograd.record():
            drawn.extend(nd.random.multinomial(weights, 2000, get_prob=True))
        drawn[1].backward()

    assert through_the_cpu(draw) == set()
    classes, logarithms, given = (each.asnumpy() for each in [*drawn, weights])
    counts = np.array([np.bincount(row, minlength=5) for row in classes])
    np.testing.assert_allclose(counts / 2000, given / given.sum(1, keepdims=True), rtol=0.2)
    np.testing.assert_allclose(np.exp(logarithms), np.take_along_axis(given, classes, 1), rtol=1e-6)
    np.testing.assert_allclose(weights.grad.asnumpy() * given, counts, rtol=1e-4)
