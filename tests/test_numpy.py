"""mx.np and mx.npx as programs use them: the packed functions, inference, Gluon and second derivatives."""

import mxnet as mx
import numpy as np
import pytest


@pytest.fixture(autouse=True)
def numpy_semantics():
    with mx.util.np_shape(), mx.util.np_array():
        yield


@pytest.mark.parametrize("shape", [3, (), (2, 0), [2, 3]])
def test_zeros_takes_a_length_or_a_shape(shape):
    np.testing.assert_array_equal(mx.np.zeros(shape, "int8").asnumpy(), np.zeros(shape, "int8"))


@pytest.mark.parametrize("axes", [1, (1, 0), ([0, 1], [1, 0])])
def test_tensordot_is_recorded(axes):
    a, b = np.arange(6.0).reshape(2, 3), np.arange(6.0).reshape(3, 2)
    x = mx.np.array(a)
    x.attach_grad()
    with mx.autograd.record():
        y = mx.np.tensordot(x, mx.np.array(b), axes)
    y.backward()
    np.testing.assert_allclose(y.asnumpy(), np.tensordot(a, b, axes))
    # The product is linear in a.
    assert (x.grad.asnumpy() * a).sum() == pytest.approx(np.tensordot(a, b, axes).sum())


def test_a_backward_pass_takes_away_a_gradient_that_was_not_requested():
    a, b = mx.np.ones(2), mx.np.ones(2)
    a.attach_grad("null")
    b.attach_grad()
    assert a.grad.tolist() == [0, 0]
    with mx.autograd.record():
        product = a * b
    product.backward()
    assert a.grad is None and b.grad.tolist() == [1, 1]


def test_views_share_memory_only_where_they_overlap():
    x = mx.np.arange(6)
    assert mx.np.shares_memory(x[:3], x[2:]) and not mx.np.shares_memory(x[:3], x[3:])


def test_a_boolean_result_refuses_another_type_of_output():
    with pytest.raises(TypeError, match="must be bool, not float32"):
        mx.np.isnan(mx.np.ones(2), out=mx.np.ones(2))


def test_a_mask_assigns_in_place():
    x = mx.np.arange(6)
    x[x > 3] = mx.np.array([-1, -2])
    x[x == 1] = 9
    assert x.tolist() == [0, 9, 2, 3, -1, -2]


def test_a_reduction_gives_a_scalar_without_numpys_shapes():
    x = mx.np.ones((2, 3))
    with mx.util.np_array(False), mx.util.np_shape(False):
        total = x.sum()
    assert total.shape == () and total.item() == 6


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_product_infers_a_deferred_weight(hybridize):
    class Layer(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = self.params.get("weight", shape=(-1, 2), init="ones", allow_deferred_init=True)

        def hybrid_forward(self, F, x, weight):
            return F.np.dot(x, weight)

    layer = Layer()
    layer.initialize()
    layer.hybridize(hybridize)
    assert layer(mx.np.ones((1, 5))).tolist() == [[5, 5]]


@pytest.mark.parametrize(("layer", "side"), [(mx.gluon.nn.Conv2D, 3), (mx.gluon.nn.Conv2DTranspose, 7)])
def test_a_convolution_defers_its_input_channels(layer, side):
    layer = layer(4, 3)
    layer.initialize("ones")
    result = layer(mx.np.ones((1, 2, 5, 5)))
    assert result.shape == (1, 4, side, side) and result.max().item() == 18


def test_einsum_has_a_second_derivative():
    x = mx.np.array([1, 2, 3])
    x.attach_grad()
    with mx.autograd.record():
        (slope,) = mx.autograd.grad(mx.np.einsum("i,i,i->", x, x, x), [x], create_graph=True)
    slope.backward()
    assert x.grad.tolist() == [6, 12, 18]


def test_einsum_avoids_an_outer_product_that_would_not_fit_in_memory():
    x = mx.np.ones(1_000_000)
    assert mx.np.einsum("i,j,i,j->", x, x, x, x).item() == pytest.approx(1e12)


def test_a_fraction_makes_floats_of_integers_unless_it_is_written_in_place():
    x = mx.np.array([-1, 3], dtype="int32")
    assert ((x > 0) * 0.5).tolist() == [0, 0.5] and (x * 1.5).dtype == "float32" and (x * 2.0).dtype == "int32"
    x *= 1.5
    assert x.tolist() == [-1, 4]


WHOLE = {dtype: np.array([[0, 1, 1], [1, 0, 1]], dtype) for dtype in ["bool", "uint8", "int32", "int64"]}
REAL_FUNCTIONS = """sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh exp expm1 log1p sqrt cbrt degrees radians
    std var average mean""".split()
WITH_FRACTIONS = {
    **{name: lambda lib, x, name=name: getattr(lib, name)(x) for name in REAL_FUNCTIONS},
    "maximum": lambda lib, x: lib.maximum(x, 0.5),
    "minimum": lambda lib, x: lib.minimum(0.5, x),
    "maximum of two types": lambda lib, x: lib.maximum(x, lib.array([0.5, 1.5, -1])),
    "norm": lambda lib, x: lib.linalg.norm(x, axis=1),
    "hypot": lambda lib, x: lib.hypot(x, 1),
    "ldexp": lambda lib, x: lib.ldexp(x, -1),
    "clip": lambda lib, x: lib.clip(x, 0.25, 0.75),
    "clip from below": lambda lib, x: lib.clip(x, 0.25, None),
    "where": lambda lib, x: lib.where(x > 0, x, 0.5),
    "where of two types": lambda lib, x: lib.where(x > 0, x, lib.array([0.5, 1.5, -1])),
    "weighted average": lambda lib, x: lib.average(x, axis=1, weights=lib.array([0.5, 1.5, 1])),
}


@pytest.mark.parametrize("name", WITH_FRACTIONS)
def test_integers_and_booleans_give_numpys_fractions(name):
    for values in WHOLE.values():
        got = WITH_FRACTIONS[name](mx.np, mx.np.array(values, dtype=values.dtype))
        assert got.dtype == "float32"
        np.testing.assert_allclose(got.asnumpy(), WITH_FRACTIONS[name](np, values.astype("float64")), 1e-6, 1e-7)


def test_whole_results_keep_a_whole_type():
    flags, x = mx.np.array([True, False], dtype="bool"), mx.np.array([2**40 + 1, -3], dtype="int64")
    assert [(-flags).tolist(), mx.np.square(flags).dtype, mx.np.abs(flags).dtype] == [[-1, 0], "int8", "bool"]
    assert mx.np.trace(mx.np.ones((2, 2), dtype="bool")).item() == 2
    assert mx.np.where(flags, flags, 7).tolist() == [1, 7]
    for result in [mx.np.maximum(x, 0), mx.np.clip(x, 0, None), mx.np.where(x > 0, x, 0)]:
        assert result.dtype == "int64" and result.tolist() == [2**40 + 1, 0]
    mx.np.sqrt(x[:1], out=x[:1])
    assert x.tolist() == [2**20, -3]
    with pytest.raises(mx.MXNetError, match="must have float32"):
        x /= 2


def test_a_hybridized_block_promotes_too():
    block = mx.gluon.nn.HybridLambda(lambda F, x: F.np.maximum(F.np.clip(x, 0.5, 1.5), x))
    block.hybridize()
    assert block(mx.np.array([0, 2], dtype="int32")).tolist() == [0.5, 2]


def test_the_classic_operators_still_convert_a_scalar_to_integers():
    x = mx.nd.array([1, 2], dtype="int32")
    assert mx.nd.maximum(x, 1.5).asnumpy().tolist() == mx.nd.clip(x, 1.5, 2.5).asnumpy().tolist() == [1, 2]


def test_a_sigmoid_of_booleans_is_real():
    np.testing.assert_allclose(mx.npx.sigmoid(mx.np.array([False], dtype="bool")).asnumpy(), [0.5])


def test_empty_arrays_and_scalars_are_made_without_numpys_shapes():
    with mx.util.np_array(False), mx.util.np_shape(False):
        made = [mx.np.arange(0), mx.np.arange(3, 1), mx.np.ones((2, 0)), mx.np.ones(()), mx.np.random.normal(size=(0,))]
        made += [mx.np.full((0,), 1), mx.np.tile(mx.np.ones(2), 0), mx.np.random.randint(0, 3, size=(0,))]
    assert [array.shape for array in made] == [(0,), (0,), (2, 0), (), *[(0,)] * 4]


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("initializer", ["uniform", "normal", "xavier", "msraprelu"])
def test_an_initializer_fills_any_float_type(initializer, dtype):
    def weight(dtype):
        mx.random.seed(3)
        layer = mx.gluon.nn.Dense(4, in_units=3, dtype=dtype)
        layer.initialize(mx.init.create(initializer))
        return layer.weight.data().asnumpy()

    assert weight(dtype).dtype == dtype
    np.testing.assert_allclose(weight(dtype), weight("float32"), 1e-3, 1e-6)


@pytest.mark.parametrize("decimals", [2, 1, -1])
def test_numpy_rounds_a_classic_array_to_decimals(decimals):
    values = np.array([0.26, 1.444, -25, 137.5], "float32")
    np.testing.assert_allclose(np.round(mx.nd.array(values), decimals).asnumpy(), np.round(values, decimals), 1e-6)
