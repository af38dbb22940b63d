"""Operators and gradients that are written in Python."""

import mxnet as mx
import numpy as np
import pytest

X = np.array([[1.0, -2.0], [3.0, 0.5]], "float32")


@mx.operator.register("scaled_square")
class ScaledSquareProp(mx.operator.CustomOpProp):
    def __init__(self, scale):
        super().__init__(need_top_grad=True)
        self.scale = float(scale)

    def list_auxiliary_states(self):
        return ["calls"]

    def infer_shape(self, shapes):
        return shapes, shapes, [(1,)]

    def create_operator(self, ctx, shapes, dtypes):
        return ScaledSquare(self.scale)


class ScaledSquare(mx.operator.CustomOp):
    def __init__(self, scale):
        self.scale, self.calls = scale, 0

    def forward(self, is_train, req, in_data, out_data, aux):
        assert self.scale > 0
        self.saved, self.calls = in_data[0].asnumpy(), self.calls + 1
        self.assign(out_data[0], req[0], self.scale * in_data[0] ** 2)
        aux[0][:] = self.calls

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * mx.nd.array(2 * self.scale * self.saved))


@mx.operator.register("waiting")
class WaitingProp(mx.operator.CustomOpProp):
    class Waiting(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0])
            mx.nd.waitall()

    def create_operator(self, ctx, shapes, dtypes):
        return self.Waiting()


def test_an_operator_may_wait_for_all_work():
    np.testing.assert_array_equal(mx.nd.Custom(mx.nd.array(X), op_type="waiting").asnumpy(), X)


def test_each_recorded_call_keeps_its_own_state():
    x, calls = mx.nd.array(X), mx.nd.zeros(1)
    x.attach_grad("add")
    x.grad[:] = 1
    with mx.autograd.record():
        y = mx.nd.Custom(
            mx.nd.Custom(x, calls, op_type="scaled_square", scale=2), calls, op_type="scaled_square", scale=2
        )
    y.backward()
    np.testing.assert_allclose(y.asnumpy(), 8 * X**4)
    np.testing.assert_allclose(x.grad.asnumpy(), 1 + 32 * X**3)


def test_an_executor_keeps_its_operator_from_pass_to_pass():
    net = mx.sym.Custom(mx.sym.var("x") + 1, op_type="scaled_square", scale=3, name="square")
    executor = net.simple_bind(mx.cpu(), x=X.shape)
    for _ in range(3):
        executor.forward(is_train=True, x=X)
        executor.backward(mx.nd.ones(X.shape))
    assert executor.aux_dict["square_calls"].asscalar() == 3
    np.testing.assert_allclose(executor.grad_dict["x"].asnumpy(), 6 * (X + 1))


def calls_seen(flags):
    """How many calls the instance behind each of three calls of a hybridized block has seen."""
    x, calls = mx.sym.var("x"), mx.sym.var("calls")
    block = mx.nd.CachedOp(mx.sym.Custom(x, calls, op_type="scaled_square", scale=1), flags)
    counts = [mx.nd.zeros(1) for _ in range(3)]
    for count in counts:
        block(mx.nd.array(X), count).wait_to_read()
    return [count.asscalar() for count in counts]


@pytest.mark.parametrize(
    "flags, expected",
    [([], [1, 1, 1]), (["static_alloc"], [1, 1, 1]), (["static_alloc", "static_shape"], [1, 2, 3])],
    ids=str,
)
def test_a_block_keeps_its_operator_only_with_static_shapes(flags, expected, original):
    flags = [(flag, True) for flag in flags]
    assert calls_seen(flags) == original(calls_seen, flags) == expected


def test_failures_are_errors():
    with pytest.raises(mx.MXNetError, match="operator Custom: its forward callback failed"):
        mx.nd.Custom(mx.nd.array(X), mx.nd.zeros(1), op_type="scaled_square", scale=-1)
    with pytest.raises(mx.MXNetError, match='no operator "unheard_of"'):
        mx.nd.Custom(mx.nd.array(X), op_type="unheard_of")


def test_a_function_supplies_its_gradient():
    class StraightThrough(mx.autograd.Function):
        def forward(self, x):
            return x.sign()

        def backward(self, dy):
            return dy * 5

    x = mx.nd.array(X)
    x.attach_grad()
    with mx.autograd.record():
        y = StraightThrough()(x * 2) * x
    y.backward()
    np.testing.assert_allclose(x.grad.asnumpy(), np.sign(X) + 10 * X)


def test_a_function_may_give_nothing():
    class Sink(mx.autograd.Function):
        def forward(self, x):
            return ()

    with mx.autograd.record():
        assert Sink()(mx.nd.array(X)) == ()


@pytest.mark.parametrize("base", [mx.operator.NumpyOp, mx.operator.NDArrayOp])
def test_the_older_forms(base):
    class Cube(base):
        def forward(self, in_data, out_data):
            out_data[0][:] = in_data[0] ** 3

        def backward(self, out_grad, in_data, out_data, in_grad):
            in_grad[0][:] = out_grad[0] * 3 * in_data[0] ** 2

    cube = Cube()
    net = cube(data=mx.sym.var("x"))
    executor = net.simple_bind(mx.cpu(), x=X.shape)
    np.testing.assert_allclose(executor.forward(is_train=True, x=X)[0].asnumpy(), X**3)
    executor.backward(mx.nd.ones(X.shape))
    np.testing.assert_allclose(executor.grad_dict["x"].asnumpy(), 3 * X**2)
    copy = mx.sym.load_json(net.tojson())
    np.testing.assert_allclose(copy.eval(x=mx.nd.array(X))[0].asnumpy(), X**3)
    with pytest.raises(mx.MXNetError, match="holds an address"):
        mx.sym.load_json(net.tojson().replace(net.attr("info"), "1000"))


def test_the_operators_that_only_stand_for_something():
    ones = mx.nd.ones(2)
    assert mx.nd._internal._NoGradient(out=ones).asnumpy().tolist() == [0, 0]
    with pytest.raises(mx.MXNetError, match="MXCustomFunctionRecord"):
        mx.nd._internal._CustomFunction()
