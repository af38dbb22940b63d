"""Inference from shapes in which some dimensions are unknown."""

import mxnet as mx
import pytest
from mxnet import sym

X, Y = sym.var("x"), sym.var("y")
CASES = {
    "batch_dot": (sym.batch_dot(X, Y), {"x": (2, 0, 4), "y": (2, 4, 5)}),
    "gemm2": (sym.linalg.gemm2(X, Y), {"x": (0, 3, 4), "y": (0, 4, 5)}),
    "resize": (sym.image.resize(X, size=(5, 9)), {"x": (0, 6, 8, 3)}),
    "anchors": (sym.contrib.MultiBoxPrior(X), {"x": (0, 3, 4, 7)}),
    "a matrix of slopes": (sym.LeakyReLU(X, Y, act_type="prelu"), {"x": (0, 3, 7), "y": (0, 3)}),
    "a weight after it": (sym.FullyConnected(sym.linalg.makediag(X), num_hidden=2), {"x": (0, 3)}),
}


def inferred(name):
    symbol, shapes = CASES[name]
    return symbol.infer_shape_partial(**shapes)


@pytest.mark.parametrize("name", CASES)
def test_as_much_is_found_as_the_original_finds(name, original):
    assert inferred(name) == original(inferred, name)


def test_what_depends_on_an_unknown_dimension_stays_unknown():
    with mx.np_shape():
        assert sym.diag(X).infer_shape_partial(x=(-1, 4))[1] == [(-1,)]
        assert sym.linalg.makediag(X).infer_shape_partial(x=(2, -1))[1] == [(2, -1, -1)]


def test_where_says_nothing_until_its_condition_is_known():
    chosen = sym.where(sym.var("condition"), X, Y)
    assert chosen.infer_shape_partial(condition=(0, 2), x=(0, 2), y=(0, 2))[1] == [()]
    assert chosen.infer_shape_partial(condition=(0,), x=(2, 2), y=(2, 2))[1] == [()]
    assert chosen.infer_shape_partial(condition=(2,), x=(2, 3))[1] == [(2, 3)]


def test_a_slice_of_an_unknown_dimension_is_unknown():
    assert sym.slice_axis(X, axis=1, begin=0, end=5).infer_shape_partial(x=(10, 0))[1] == [(10, 0)]
    assert sym.slice_axis(X, axis=0, begin=0, end=5).infer_shape_partial(x=(10, 0))[1] == [(5, 0)]
