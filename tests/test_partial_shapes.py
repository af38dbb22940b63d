"""Inference from shapes in which some dimensions are unknown."""

import mxnet as mx
import pytest
from mxnet import sym
from running import cases, symbol

X, Y = sym.var("x"), sym.var("y")
CASES = {
    "batch_dot": (sym.batch_dot(X, Y), {"x": (2, 0, 4), "y": (2, 4, 5)}),
    "gemm2": (sym.linalg.gemm2(X, Y), {"x": (0, 3, 4), "y": (0, 4, 5)}),
    "resize": (sym.image.resize(X, size=(5, 9)), {"x": (0, 6, 8, 3)}),
    "anchors": (sym.contrib.MultiBoxPrior(X), {"x": (0, 3, 4, 7)}),
    "a matrix of slopes": (sym.LeakyReLU(X, Y, act_type="prelu"), {"x": (0, 3, 7), "y": (0, 3)}),
    "a squeezed part": (sym.split_v2(X, 3, axis=1, squeeze_axis=True)[0] + Y, {"x": (0, 3, 4), "y": (2, 4)}),
    "a weight after it": (sym.FullyConnected(sym.linalg.makediag(X), num_hidden=2), {"x": (0, 3)}),
}


def inferred(name):
    graph, shapes = CASES[name]
    return graph.infer_shape_partial(**shapes)


@pytest.mark.parametrize("name", CASES)
def test_as_much_is_found_as_the_original_finds(name, original):
    assert inferred(name) == original(inferred, name)


def test_what_depends_on_an_unknown_dimension_stays_unknown():
    with mx.np_shape():
        assert sym.diag(X).infer_shape_partial(x=(-1, 4))[1] == [(-1,)]
        assert sym.linalg.makediag(X).infer_shape_partial(x=(2, -1))[1] == [(2, -1, -1)]
        assert sym.diag(X, k=-2).infer_shape_partial(x=(-1, 10))[1] == [(-1,)]


def test_where_says_nothing_until_its_condition_is_known():
    chosen = sym.where(sym.var("condition"), X, Y)
    assert chosen.infer_shape_partial(condition=(0, 2), x=(0, 2), y=(0, 2))[1] == [()]
    assert chosen.infer_shape_partial(condition=(0,), x=(2, 2), y=(2, 2))[1] == [()]
    assert chosen.infer_shape_partial(condition=(2,), x=(2, 3))[1] == [(2, 3)]


def test_a_slice_of_an_unknown_dimension_is_unknown():
    assert sym.slice_axis(X, axis=1, begin=0, end=5).infer_shape_partial(x=(10, 0))[1] == [(10, 0)]
    assert sym.slice_axis(X, axis=0, begin=0, end=5).infer_shape_partial(x=(10, 0))[1] == [(5, 0)]


def test_an_unknown_dimension_that_a_reshape_keeps_hides_no_other():
    assert sym.reshape(X, (0, -1)).infer_shape_partial(x=(0, 6, 2))[1] == [(0, 12)]
    assert sym.reshape(X, (3, -1)).infer_shape_partial(x=(0, 6, 2))[1] == [(3, 0)]


def test_a_loop_learns_of_its_data_from_its_body():
    looped, _ = sym.contrib.foreach(lambda row, states: (row + Y, states), X, [])
    assert looped.infer_shape_partial(x=(3, 0), y=(2,))[0] == [(3, 2), (2,)]


def false_claims(case):
    """Hides each length of a case in turn. What is then said of the outputs must hold for any length that works."""
    graph, shapes = symbol(case), [array.shape for array in case.arrays(case.dtypes[0])]

    def outputs(hidden, length):
        given = {f"x{at}": tuple(length if dim == hidden else dim for dim in shape) for at, shape in enumerate(shapes)}
        try:
            return graph.infer_shape_partial(**given)[1]
        except (mx.MXNetError, ValueError, IndexError):
            return []

    for hidden in {dim for shape in shapes for dim in shape}:
        claims = outputs(hidden, -1)
        for length in [hidden, 1, 2, 7, 24]:
            for claim, truth in zip(claims, outputs(hidden, length)):
                if claim is None or truth is None:
                    continue
                if len(claim) != len(truth) or any(dim not in (-1, true) for dim, true in zip(claim, truth)):
                    yield f"{case.operator} {case.params} {shapes}: {claim} without {hidden}, {truth} for {length}"


def test_no_operator_claims_a_dimension_that_depends_on_an_unknown_one():
    with mx.np_shape():
        report = "\n".join(line for case in cases().values() if case.error is None for line in false_claims(case))
    assert not report, report
