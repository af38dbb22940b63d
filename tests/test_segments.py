"""Graphs with opaque nodes, whose other nodes are compiled in segments."""

import random

import mxnet as mx
import numpy as np
import pytest
from networks import weights
from steps import steps_of

S = mx.sym
SHAPE = (2, 4, 5, 5)


@mx.operator.register("doubled")
class DoubledProp(mx.operator.CustomOpProp):
    class Doubled(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0] * 2)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * 2)

    def create_operator(self, ctx, shapes, dtypes):
        return self.Doubled()


def looped(x):
    def step(count, total):
        return [], [count + 1, total + x]

    return S.contrib.while_loop(lambda count, _: count < 1, step, [S.zeros(1), x], max_iterations=3)[1][1]


def grouped(x):
    with mx.AttrScope(ctx_group="other"):
        return x * 2


# Each doubles its input.
DETOURS = {
    "custom": lambda x: S.Custom(x, op_type="doubled"),
    "cond": lambda x: S.contrib.cond(S.sum(S.abs(x)) >= 0, lambda: x * 2, lambda: x * 3),
    "foreach": lambda x: S.contrib.foreach(lambda sample, states: (sample * 2, states), x, [])[0],
    "while_loop": looped,
    "mask": lambda x: S.contrib.boolean_mask(x, S.ones(SHAPE[0])) * 2,
    "sparse": lambda x: S.cast_storage(S.cast_storage(x, "row_sparse") * 2, "default"),
    "group": grouped,
}


def block(x, name):
    x = S.Convolution(x, num_filter=4, kernel=(3, 3), pad=(1, 1), no_bias=True, name=name)
    return S.relu(S.BatchNorm(x, fix_gamma=False, name=f"{name}_norm"), name=f"{name}_relu")


def tangle(seed, is_plain):
    """A random graph, with its detours or with plain products in their places."""
    rng = random.Random(seed)
    values = [block(S.var("data"), "first")]
    for index in range(8):
        x, other = values[-1], rng.choice(values)
        kind = rng.choice(["detour", "detour", "block", "sum", "blocked"])
        if kind == "detour":
            detour = DETOURS[rng.choice(sorted(DETOURS))]
            values.append(S.tanh(x * 2 if is_plain else detour(x)))
        elif kind == "block":
            values.append(block(x, f"block{index}"))
        else:
            values.append(x + S.sin(other if kind == "sum" else S.BlockGrad(other)))
    return S.Group([values[-1], S.cos(rng.choice(values))])


def heads():
    return [mx.nd.array(np.cos(np.arange(np.prod(SHAPE)) * step).reshape(SHAPE)) for step in (1, 2)]


def by_executor(seed, is_plain):
    """The outputs of inference and of training, the gradients and the moving statistics."""
    symbol, plain = tangle(seed, is_plain), tangle(seed, True)
    arrays = weights(plain, data=SHAPE)
    gradients = {name: mx.nd.ones_like(arrays[name]) for name in plain.list_arguments()}
    executor = symbol.bind(mx.cpu(), arrays, gradients, "add", aux_states=arrays, group2ctx={"other": mx.cpu(1)})
    results = [output.asnumpy() for is_train in (False, True) for output in executor.forward(is_train)]
    executor.backward(heads())
    changed = [*gradients.values(), *(arrays[name] for name in plain.list_auxiliary_states())]
    return results + [array.asnumpy() for array in changed]


def by_cached_op(seed):
    symbol, plain = tangle(seed, False), tangle(seed, True)
    arrays = weights(plain, data=SHAPE)
    for name in plain.list_arguments():
        arrays[name].attach_grad("add")
        arrays[name].grad[:] = 1
    call, inputs = mx.nd.CachedOp(symbol), [arrays[name] for name in symbol.list_inputs()]
    predicted = [output.asnumpy() for output in call(*inputs)]
    with mx.autograd.record():
        outputs = call(*inputs)
    mx.autograd.backward(outputs, heads())
    gradients = [arrays[name].grad for name in plain.list_arguments()]
    states = [arrays[name] for name in plain.list_auxiliary_states()]
    return predicted + [array.asnumpy() for array in outputs + gradients + states]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_gives_what_the_original_does_without_detours(original, seed):
    expected = original(by_executor, seed, True)
    for results in (by_executor(seed, False), by_cached_op(seed)):
        assert len(results) == len(expected)
        for got, wanted in zip(results, expected):
            np.testing.assert_allclose(got, wanted, atol=2e-4 * max(np.abs(wanted).max(), 1))


@pytest.mark.parametrize("detour", DETOURS)
def test_the_layers_around_an_opaque_node_are_still_fused(detour):
    arrays = weights(block(block(S.var("data"), "before"), "after"), data=SHAPE)
    symbol = block(DETOURS[detour](block(S.var("data"), "before")), "after")
    steps = steps_of(symbol.bind(mx.cpu(), arrays, aux_states=arrays, group2ctx={"other": mx.cpu(1)}).forward)
    computing = [step for step in steps if step.startswith(("before", "after")) and "(_permute)" not in step]
    assert computing == ["before (Convolution)", "after (Convolution)"]


def test_an_output_is_on_the_device_of_its_group(original):
    assert output_contexts() == original(output_contexts) == ["cpu(1)", "cpu(2)"]


def output_contexts():
    with mx.AttrScope(ctx_group="first"):
        a = S.exp(S.var("data"))
    with mx.AttrScope(ctx_group="second"):
        b = S.sin(a)
    groups = {"first": mx.cpu(1), "second": mx.cpu(2)}
    executor = S.Group([a, b]).simple_bind(mx.cpu(), group2ctx=groups, data=(2,))
    return [str(output.context) for output in executor.forward()]


def gradient_of(symbol, values):
    gradient = mx.nd.zeros(len(values))
    executor = symbol.bind(mx.cpu(), {"data": mx.nd.array(values)}, {"data": gradient})
    outputs = executor.forward(is_train=True)
    executor.backward([mx.nd.ones_like(output) for output in outputs])
    return outputs[0].asnumpy(), gradient.asnumpy()


def test_a_value_that_gets_no_gradient_passes_on_no_zeros():
    x = S.var("data")
    # The slope of this mask is infinite at 0, and zero times that is NaN.
    kept = S.contrib.boolean_mask(x * 3, S.sqrt(x))
    np.testing.assert_array_equal(gradient_of(kept, [0, 4, 9])[1], [0, 3, 3])


def test_an_operator_without_a_gradient_may_feed_a_mask():
    x = S.var("data")
    kept = S.contrib.boolean_mask(S.Dropout(x), S.random.shuffle(x))
    output, gradient = gradient_of(kept, [1] * 50)
    np.testing.assert_array_equal(gradient, output)


def test_a_recorded_computation_shows_the_nodes_of_its_segments():
    x = mx.nd.array([[1.0, 2.0], [3.0, 4.0]])
    x.attach_grad()
    call = mx.nd.CachedOp(S.sin(S.exp(S.contrib.boolean_mask(S.cos(S.var("data")) + 1, S.arange(2)))))
    with mx.autograd.record():
        y = call(x)
    symbol = mx.autograd.get_symbol(y)
    again = symbol.bind(mx.cpu(), [x]).forward()[0]
    np.testing.assert_allclose(again.asnumpy(), np.sin(np.exp(np.cos([[3, 4]]) + 1)), rtol=1e-5)
