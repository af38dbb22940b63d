"""Values at the edges, where the original often goes wrong. The answers are NumPy's, or follow from the mathematics."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd

NAN, INF, BIG = np.nan, np.inf, 2**53 + 1
HOLED = np.array([[3, NAN, 1, 2], [4, 0, 6, 5]], "float32")


def array(values, dtype="float32"):
    return nd.array(np.array(values, dtype), dtype=dtype)


def numpy_array(values, dtype="float32"):
    return array(values, dtype).as_np_ndarray()


def assert_same(found, wanted):
    found, wanted = np.ravel(found.asnumpy()), np.ravel(wanted)
    if found.dtype.kind in "iub":
        assert found.tolist() == wanted.tolist()
    else:
        np.testing.assert_allclose(found, wanted, rtol=2e-3 if found.dtype == "float16" else 1e-5, atol=1e-30)


def table(name, rows):
    return pytest.mark.parametrize(name, rows.values(), ids=list(rows))


NANS = {
    "max": (lambda x: x.max(1), [NAN, 6]),
    "min": (lambda x: x.min(0), [3, NAN, 1, 2]),
    "np.max": (lambda x: x.as_np_ndarray().max(), NAN),
    "nansum": (lambda x: x.nansum(1), [6, 15]),
    "nanprod": (lambda x: x.nanprod(1), [6, 0]),
    "norm": (lambda x: x.norm(ord=1, axis=1), [NAN, 15]),
    "argmax": (lambda x: x.argmax(1), [1, 2]),
    "np.argmin": (lambda x: x.as_np_ndarray().argmin(1), [1, 1]),
    "argsort": (lambda x: x.argsort(), [2, 3, 0, 1, 1, 0, 3, 2]),
    "topk": (lambda x: x.topk(k=2, ret_typ="value", is_ascend=True), [1, 2, 0, 4]),
    "np.sort": (lambda x: mx.np.sort(x.as_np_ndarray()), np.sort(HOLED)),
    "percentile": (lambda x: mx.np.percentile(x.as_np_ndarray(), 50, axis=1), [NAN, 4.5]),
    "maximum": (lambda x: nd.maximum(x, 2), np.maximum(HOLED, 2)),
    "minimum": (lambda x: nd.broadcast_minimum(x[1:], x), np.minimum(HOLED[1:], HOLED)),
    "clip": (lambda x: x.clip(1, 4), HOLED.clip(1, 4)),
    "sign": (lambda x: x.sign(), np.sign(HOLED)),
    "leaky": (lambda x: nd.LeakyReLU(x), HOLED),
    "softrelu": (lambda x: nd.Activation(x, "softrelu"), np.log1p(np.exp(HOLED))),
    "hard_sigmoid": (lambda x: nd.hard_sigmoid(x), (HOLED / 5 + 0.5).clip(0, 1)),
    "global pooling": (lambda x: nd.Pooling(x.reshape(1, 2, 2, 2), global_pool=True), [NAN, 6]),
    "ROIPooling": (lambda x: nd.ROIPooling(x.reshape(1, 2, 2, 2), array([[0, 0, 0, 1, 1]]), (1, 1), 1), [NAN, 6]),
    "dot by zero": (lambda x: nd.dot(x, array([1, 0, 0, 0])), [NAN, 4]),
    "sparse": (lambda x: x.tostype("csr"), HOLED),
    "histogram": (lambda x: nd.histogram(x, 2, (0, 6))[0], [3, 4]),
    "clipped step": (lambda x: nd.sgd_update(x * 0 + 1, x, lr=1, clip_gradient=1)[0], [0, NAN, 0, 0]),
    "all_finite": (lambda x: nd.all_finite(x), 0),
}


@table(("compute", "wanted"), NANS)
def test_nan(compute, wanted):
    assert_same(compute(array(HOLED)), wanted)


def full(shape, value, dtype="float16"):
    return nd.full(shape, value, dtype=dtype)


WIDE = {
    "float16 sum": (lambda: full(30000, 1).sum(), 30000),
    "float16 mean": (lambda: full(100000, 3).mean(), 3),
    "float16 norm": (lambda: full(400, 300).norm(), 6000),
    "float16 cumsum": (lambda: nd.cumsum(full(5000, 1))[-1], 5000),
    "float16 dot": (lambda: nd.dot(full(5000, 1), full(5000, 1)), 5000),
    "float16 softmax": (lambda: full(10000, 1).softmax()[0], 1e-4),
    "float16 pooling": (lambda: nd.Pooling(full((1, 1, 99, 99), 9), global_pool=True, pool_type="avg"), 9),
    "float16 moments": (lambda: nd.moments(full(9000, 300), axes=0)[1], 0),
    "float16 add_n": (lambda: nd.add_n(full(1, 2048), *[full(1, 1)] * 64), 2112),
    "float16 L2": (lambda: nd.L2Normalization(full((1, 400), 300))[0, 0], 0.05),
    "float32 sum": (lambda: full(2**25, 1, "float32").sum(), 2**25),
    "float32 column sum": (lambda: full((2**21, 2), 0.1, "float32").sum(0), [209715.2] * 2),
    "float32 cumsum": (lambda: nd.cumsum(full(2**21, 0.1, "float32"))[-1], 209715.2),
    "float32 variance": (mx.use_np_shape(lambda: numpy_array([1e6, 1e6 + 2] * 500).var()), 1),
    "float32 LayerNorm": (lambda: nd.LayerNorm(array([[1e5, 1e5 + 2] * 50]), nd.ones(100), nd.zeros(100))[0, 1], 1),
    "float32 huge norm": (lambda: array([3e30, 4e30]).norm(), 5e30),
    "float32 tiny norm": (lambda: array([3e-25, 4e-25]).norm(), 5e-25),
    "float32 hypot": (lambda: nd.broadcast_hypot(array([3e30]), array([4e30])), 5e30),
    "float32 arange": (lambda: nd.arange(0, 2e6, 0.1)[-1], 1999999.9),
    "int8 mean": (lambda: full(999, -100, "int8").mean(), -100),
    "int32 mean": (lambda: full(9, 2**30, "int32").mean(), 2**30),
    "uint8 np.mean": (mx.use_np_shape(lambda: numpy_array([255, 254], "uint8").mean()), 254.5),
    "bool sum": (mx.use_np_shape(lambda: numpy_array([True] * 300, "bool").sum()), 300),
    "softmax of infinities": (lambda: array([-INF, 0, 1e30]).softmax(), [0, 0, 1]),
    "log_softmax": (lambda: array([0, 200]).log_softmax(), [-200, 0]),
    "softrelu": (lambda: nd.Activation(array([-60, 500]), "softrelu"), [np.exp(-60), 500]),
    "sigmoid": (lambda: array([-INF, -60, INF]).sigmoid(), [0, np.exp(-60), 1]),
    "float64 scalar": (lambda: (array([1], "float64") + 1e-12 - 1) * 1e12, 1.000088900582341),
    "float64 where": (lambda: nd.where(array([1e-60], "float64"), nd.ones(1), nd.zeros(1)), 1),
    "float32 gammaln": (lambda: nd.gammaln(array([1, 1e6])), [0, 12815504.569]),
    "empty sum": (mx.use_np_shape(lambda: mx.np.ones((0, 2)).sum(0)), [0, 0]),
    "empty product": (mx.use_np_shape(lambda: mx.np.dot(mx.np.ones((2, 0)), mx.np.ones((0, 1)))), [0, 0]),
    "empty all": (mx.use_np_shape(lambda: mx.np.all(mx.np.ones((0,)))), True),
}


@table(("compute", "wanted"), WIDE)
def test_range_and_precision(compute, wanted):
    assert_same(compute(), wanted)


def assigned(target, key, value):
    target[key] = value
    return target


EXACT = {
    "sum": (lambda x: x.sum(), 2 * BIG + 1),
    "max": (lambda x: x.max(), BIG + 1),
    "argmax": (lambda x: x[::-1].argmin(0), 1),
    "add": (lambda x: x + 2, [BIG + 2, BIG + 3]),
    "divide": (lambda x: x / array([1, 1], "int64"), [BIG, BIG + 1]),
    "remainder": (lambda x: x % 10, [3, 4]),
    "abs": (lambda x: (-x).abs(), [BIG, BIG + 1]),
    "floor": (lambda x: x.floor().round(), [BIG, BIG + 1]),
    "relu": (lambda x: x.relu(), [BIG, BIG + 1]),
    "clip": (lambda x: x.clip(0, BIG), [BIG, BIG]),
    "power": (lambda x: (x * 0 + 3) ** 39, [3**39] * 2),
    "square": (lambda x: (x * 0 + 2**31 + 1).square(), [(2**31 + 1) ** 2] * 2),
    "sort": (lambda x: x.sort(is_ascend=False), [BIG + 1, BIG]),
    "cumsum": (lambda x: nd.cumsum(x), [BIG, 2 * BIG + 1]),
    "dot": (lambda x: nd.dot(x, x - x[0]), BIG + 1),
    "take": (lambda x: x.take(array([0])), BIG),
    "pick": (lambda x: x.reshape(1, 2).pick(array([0])), BIG),
    "where": (lambda x: nd.where(x - x[0], x, -x), [-BIG, BIG + 1]),
    "add_n": (lambda x: nd.add_n(x, x, x), [3 * BIG, 3 * BIG + 3]),
    "assign all": (lambda x: assigned(x, slice(None), BIG + 2), [BIG + 2] * 2),
    "assign listed": (lambda x: assigned(x, [1], BIG + 2), [BIG, BIG + 2]),
    "sparse": (lambda x: x.reshape(1, 2).tostype("csr"), [BIG, BIG + 1]),
    "one_hot": (lambda x: nd.one_hot(array([0]), 1, on_value=BIG, dtype="int64"), BIG),
    "arange": (lambda x: nd.arange(BIG, BIG + 2, dtype="int64"), [BIG, BIG + 1]),
    "randint": (lambda x: nd.random.randint(BIG, BIG + 1, 1, dtype="int64"), BIG),
    "np.full": (lambda x: mx.np.full((1,), BIG, dtype="int64"), BIG),
    "np.arange": (lambda x: mx.np.arange(BIG, BIG + 2, dtype="int64"), [BIG, BIG + 1]),
    "np.unique": (lambda x: mx.np.unique(x.as_np_ndarray()), [BIG, BIG + 1]),
    "np.diff": (lambda x: mx.np.diff(x.as_np_ndarray()), 1),
    "least by -1": (lambda x: array([-(2**63)], "int64") / array([-1], "int64"), -(2**63)),
    "remainder by 0": (lambda x: x % (x * 0), [0, 0]),
}


@table(("compute", "wanted"), EXACT)
def test_64_bit_integers(compute, wanted):
    assert_same(compute(array([BIG, BIG + 1], "int64")), wanted)


def add_shifted(x):
    x[1:] += x[:-1]


WRITES = {
    "shift up": lambda x: assigned(x, slice(None, -1), x[1:]),
    "add shifted": add_shifted,
    "reverse": lambda x: assigned(x, slice(None, None, -1), x),
    "transpose": lambda x: assigned(x, slice(None), x.T),
    "subtract a row": lambda x: x.__isub__(x[0]),
    "columns": lambda x: assigned(x, (slice(None), slice(1, None)), x[:, :-1]),
    "negative pairs": lambda x: assigned(x, ([-1, 0], [-2, -3]), 7),
    "negative read": lambda x: assigned(x, slice(2), x[[-1, -3]]),
}


@table("write", WRITES)
def test_overlapping_views_and_negative_indices(write):
    wanted = np.arange(200 * 200, dtype="float32").reshape(200, 200)
    found = array(wanted)
    write(found), write(wanted)
    assert_same(found, wanted)


AT_ZERO = {
    "norm": (lambda x: (x * array([1, 0])).norm(), [0, 0]),
    "np.norm": (lambda x: mx.np.linalg.norm((x * array([1, 0])).as_np_ndarray()).as_nd_ndarray(), [0, 0]),
    "np.prod": (lambda x: x.as_np_ndarray().prod().as_nd_ndarray(), [2, 0]),
    "nanprod": (lambda x: x.nanprod(), [2, 0]),
    "two zeros": (lambda x: nd.concat(x, x, dim=0).prod(), [0, 0]),
    "power of an array": (lambda x: x ** array([0, 2]), [0, 4]),
    "power of zero": (lambda x: nd.zeros(2) ** (x + 1), [0, 0]),
    "np.power": (lambda x: (x.as_np_ndarray() ** 0).as_nd_ndarray(), [0, 0]),
    "abs": (lambda x: x.abs(), [0, 1]),
    "L2Normalization": (lambda x: nd.L2Normalization(x.reshape(1, 2) * 0), [0, 0]),
    "lp pooling": (lambda x: nd.Pooling(x.reshape(1, 1, 2), kernel=1, pool_type="lp", p_value=2), [0, 1]),
    "masked logits": (lambda x: (x + array([-INF, 0])).softmax()[1], [0, 0]),
    "saturated": (lambda x: (x * 1000 - 500).sigmoid() + (x * 1000 - 500).tanh(), [0, 0]),
    "softrelu": (lambda x: nd.Activation(x * 1000 - 1000, "softrelu"), [0, 1000]),
    "elu": (lambda x: nd.LeakyReLU(x * 1000 - 1000, act_type="elu"), [0, 1000]),
    "gelu": (lambda x: nd.LeakyReLU(x * 1e30 - 1e30, act_type="gelu"), [0, 1e30]),
    "equal values": (lambda x: (x * 0).as_np_ndarray().std().as_nd_ndarray(), [0, 0]),
}


@table(("compute", "wanted"), AT_ZERO)
def test_gradients_at_zero_and_in_saturation(compute, wanted):
    x = array([0, 2])
    x.attach_grad()
    with mx.np_shape():
        with mx.autograd.record():
            y = compute(x)
        y.backward()
    assert_same(x.grad, wanted)


@pytest.mark.parametrize("axis", [None, 1, 2, (1, 3), (2, 3)])
def test_large_narrow_arrays_are_reduced_in_parts(axis):
    data = np.random.RandomState(0).randint(-100, 100, (1, 3, 1001, 1103)).astype("int8")
    ours = nd.array(data, dtype="int8").as_np_ndarray()
    np.testing.assert_array_equal(mx.np.sum(ours, axis, "int64").asnumpy(), data.sum(axis, "int64"))
    np.testing.assert_array_equal(mx.np.max(ours, axis).asnumpy(), data.max(axis))
    means = nd.array(data, dtype="float16").mean(axis).asnumpy()
    np.testing.assert_allclose(means.ravel(), data.mean(axis).ravel(), rtol=1e-3, atol=1e-6)


def averages_of_a_sparseness_penalty():
    """After a forward pass, and after the backward pass, with the gradient."""
    x, average = array([[0.2, 0.9], [0.4, 0.5]]), array([0.5, 0.5])
    run = mx.sym.IdentityAttachKLSparseReg(mx.sym.var("x"), penalty=1).bind(
        mx.cpu(), [x], [x * 0], aux_states=[average]
    )
    run.forward(is_train=True)
    before = average.asnumpy()
    run.backward(x * 0)
    mx.nd.waitall()
    return np.vstack([before, average.asnumpy(), run.grad_arrays[0].asnumpy()])


def test_a_sparseness_penalty_updates_its_average_in_the_backward_pass(original):
    np.testing.assert_allclose(
        averages_of_a_sparseness_penalty(), original(averages_of_a_sparseness_penalty), rtol=1e-5
    )
