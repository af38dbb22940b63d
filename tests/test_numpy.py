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
