"""Loops and branches in symbols, against the original."""

import mxnet as mx
import numpy as np
import pytest

S = mx.sym


def recurrent(data, state):
    def step(x, h):
        h = S.tanh(S.FullyConnected(x, num_hidden=3, name="cell") + h)
        return h * 2, h

    return S.Group(S.contrib.foreach(step, data, state))


def nested(data, state):
    def outer(rows, total):
        return S.contrib.foreach(lambda row, inner: (S.broadcast_mul(row, S.sum(inner)), inner * 0.5), rows, total)

    return S.Group(S.contrib.foreach(outer, data, state))


def branch(sign):
    return lambda data, state: S.contrib.cond(
        sign * S.sum(state * state) > 0,
        lambda: S.sum(data, axis=0) * state,
        lambda: S.exp(S.mean(data, axis=0) - state),
    )


GRAPHS = {"recurrent": recurrent, "nested": nested, "then": branch(1), "else": branch(-1)}


def run(name):
    symbol = S.load_json(GRAPHS[name](S.var("data"), S.var("state")).tojson())
    rng, shapes = np.random.RandomState(0), {"data": (4, 2, 3), "state": (2, 3), "cell_weight": (3, 3), "cell_bias": 3}
    arrays = {name: mx.nd.array(rng.standard_normal(shapes[name])) for name in symbol.list_arguments()}
    gradients = {name: mx.nd.zeros_like(array) for name, array in arrays.items()}
    executor = symbol.bind(mx.cpu(), arrays, gradients)
    outputs = executor.forward(is_train=True)
    executor.backward([mx.nd.ones_like(output) for output in outputs])
    return [array.asnumpy() for array in outputs + [gradients[name] for name in sorted(gradients)]]


@pytest.mark.parametrize("name", GRAPHS)
def test_outputs_and_gradients(original, name):
    got, expected = run(name), original(run, name)
    assert len(got) == len(expected)
    for a, b in zip(got, expected):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def test_a_while_loops_gradient_reaches_what_the_body_reads_from_outside():
    """The answer is worked by hand, since the original's gradient of `data` is wrong for this loop."""
    data = S.var("data")

    def step(count, value):
        return [], [count + 1, S.broadcast_mul(value, S.mean(data) + 2)]

    power = S.contrib.while_loop(lambda count, _: count < 3, step, [S.zeros(1), S.var("state")], 9)[1][1]
    rng = np.random.RandomState(0)
    arrays = {"data": mx.nd.array(rng.randn(4, 2, 3)), "state": mx.nd.array(rng.randn(2, 3))}
    gradients = {name: mx.nd.zeros_like(array) for name, array in arrays.items()}
    executor = power.bind(mx.cpu(), arrays, gradients)
    factor, state = arrays["data"].asnumpy().mean() + 2, arrays["state"].asnumpy()
    np.testing.assert_allclose(executor.forward(is_train=True)[0].asnumpy(), state * factor**3, rtol=1e-5)
    executor.backward(mx.nd.ones((2, 3)))
    np.testing.assert_allclose(gradients["state"].asnumpy(), factor**3, rtol=1e-5)
    np.testing.assert_allclose(gradients["data"].asnumpy(), 3 * factor**2 * state.sum() / 24, rtol=1e-5)


def test_steps_that_were_not_taken_are_zeros():
    outputs, _ = S.contrib.while_loop(lambda x: x < 5, lambda x: (x, x * 2), S.var("x"), max_iterations=5)
    results = [outputs.eval(x=mx.nd.array([start]))[0].asnumpy().ravel().tolist() for start in [1, 9]]
    assert results == [[1, 2, 4, 0, 0], [0, 0, 0, 0, 0]]


def uneven_branches(x):
    return S.contrib.cond(S.sum(x) > 0, lambda: S.tile(x, 2), lambda: S.sum(x)) + 1


def guarded_branch(x):
    return S.contrib.cond(S.sum(x) > 9, lambda: S.dot(x, S.ones(5)), lambda: x * 2) + 1


def growing_loop(x):
    """The second variable keeps its shape in the first step alone."""
    _, (_, before) = S.contrib.while_loop(
        lambda a, _: S.sum(a) < 9, lambda a, b: ([], [S.tile(a, 2), S.broadcast_add(a, S.sum(b))]), [x, x + 1], 3
    )
    return before + 1


def loop_that_would_select(x):
    outputs, [last] = S.contrib.while_loop(
        lambda a: S.sum(a) > 9, lambda a: (S.contrib.boolean_mask(a, a), [a - 1]), [x], 3
    )
    return last + 1


def on_both_signs(name):
    function = mx.nd.CachedOp(globals()[name](S.var("x")))
    return [function(mx.nd.array([1, 2]) * sign).asnumpy().tolist() for sign in [1, -1]]


@pytest.mark.parametrize("name", ["uneven_branches", "guarded_branch", "growing_loop", "loop_that_would_select"])
def test_a_shape_may_depend_on_the_path_that_is_taken(original, name):
    assert on_both_signs(name) == original(on_both_signs, name)


@pytest.mark.parametrize(("limit", "operators"), [(2, ["exp", "_mul_scalar"]), (1, ["_CachedOp"])])
def test_a_recorded_cached_op_becomes_a_symbol_that_runs(limit, operators):
    x = mx.nd.array([0.0, 1.0])
    x.attach_grad()
    with mx.autograd.record():
        y = mx.nd.CachedOp(S.exp(S.var("x")) * 2, [("inline_limit", limit)])(x)
    symbol = S.load_json(mx.autograd.get_symbol(y).tojson())
    assert [node.attr("op_name") for node in symbol.get_internals()] == ["null", *operators]
    np.testing.assert_allclose(symbol.eval(var0=x)[0].asnumpy(), y.asnumpy())
