"""Arrays of more than 2³¹ elements. It needs MXIDE_LARGE_TENSORS=1 and 15 GB of memory."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd

COLUMNS = 2**15
ROWS = 2**16 + 2
LAST = ROWS * COLUMNS - 1


@pytest.fixture(scope="module")
def large():
    """Ones, but for a 7 at the end."""
    array = nd.ones((ROWS, COLUMNS), dtype="int8")
    array[-1, -1] = 7
    return array


def end(array, count=2):
    return array.reshape(-1)[array.size - count :].asnumpy().tolist()


def test_shapes_and_elementwise_arithmetic(large):
    assert large.reshape(-1).shape == (LAST + 1,) and large.size_array().asscalar() == LAST + 1
    assert end(large * 2 + nd.ones((1, COLUMNS), dtype="int8")) == [3, 15]


def test_moving_data(large):
    assert end(large.T) == [1, 7] and nd.flip(large.reshape(-1), 0)[0].asscalar() == 7
    assert end(nd.concat(large, large[:1] * 3, dim=0), COLUMNS + 1)[:2] == [7, 3]


def test_indices(large):
    flat, positions = large.reshape(-1), nd.array([LAST - 1, LAST], dtype="int64")
    assert nd.take(flat, positions).asnumpy().tolist() == [1, 7]
    assert nd.gather_nd(flat, positions.reshape(1, 2)).asnumpy().tolist() == [1, 7]


def test_reductions(large):
    assert large.max().asscalar() == 7 and end(large.min(1) + large.max(1)) == [2, 8]
    assert mx.np.argmax(large.as_np_ndarray()).item() == LAST
    assert mx.np.sum(large.as_np_ndarray(), dtype="int64").item() == LAST + 7


def test_saving(large, tmp_path):
    nd.save(str(tmp_path / "large"), [large])
    assert nd.load(str(tmp_path / "large"))[0].asnumpy()[-1, -2:].tolist() == [1, 7]
    (tmp_path / "large").unlink()


def test_a_product_and_a_float_sum():
    product = nd.dot(nd.arange(ROWS).reshape(-1, 1), nd.ones((1, COLUMNS)))
    assert end(product) == [ROWS - 1] * 2
    np.testing.assert_allclose(product.mean().asscalar(), (ROWS - 1) / 2, rtol=1e-5)
