"""What a pass reads and changes beside its results: statistics, generators and stale gradients."""

import threading
from contextlib import closing

import mxnet as mx
import numpy as np
import pytest
from libraries import OURS
from mxnet import autograd, gluon, nd
from oracle import Oracle

S = mx.sym
X = np.random.RandomState(0).normal(5, 1, (6, 4)).astype("float32")


def assert_all_close(got, expected):
    assert len(got) == len(expected)
    for index, (a, b) in enumerate(zip(got, expected)):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4, err_msg=f"array {index}")


def norm(F, x, arrays):
    return F.BatchNorm(x, *[arrays[name] for name in ["gamma", "beta", "mean", "var"]], fix_gamma=False)


# Each gives outputs, of which only the first is differentiated under autograd.
BRANCHES = {
    "plain": lambda F, a: [norm(F, a["x"] * a["w"], a)],
    "blocked after": lambda F, a: [F.BlockGrad(norm(F, a["x"] * a["w"], a)) * a["v"]],
    "blocked before": lambda F, a: [norm(F, F.BlockGrad(a["x"] * a["w"]), a) * a["v"]],
    "blocked two layers on": lambda F, a: [F.BlockGrad(F.tanh(norm(F, a["x"] * a["w"], a)) * 2) * a["v"]],
    "compared": lambda F, a: [(norm(F, a["x"] * a["w"], a) > 0) * a["v"]],
    "unused output": lambda F, a: [a["x"] * a["v"], norm(F, a["x"] * a["w"], a)],
}


def state_after_a_step(branch, way, trained):
    values = {"x": X, "w": X / 5, "v": X - 5, "gamma": [1, 2, 3, 4], "beta": [0] * 4, "mean": [1] * 4, "var": [2] * 4}
    arrays = {name: nd.array(value) for name, value in values.items()}
    symbol = S.Group(BRANCHES[branch](S, {name: S.var(name) for name in arrays}))
    trained = [name for name in trained.split() if name in symbol.list_arguments()]
    for name in trained:
        arrays[name].attach_grad()
        arrays[name].grad[:] = 7
    if way == "bound":
        executor = symbol.bind(mx.cpu(), arrays, {name: arrays[name].grad for name in trained}, aux_states=arrays)
        executor.backward([nd.array(X) for _ in executor.forward(is_train=True)])
    else:
        with autograd.record():
            if way == "imperative":
                outputs = BRANCHES[branch](nd, arrays)
            else:
                cached = nd.CachedOp(symbol, [("inline_limit", 100 if way == "inlined" else 0)])
                outputs = cached(*[arrays[name] for name in symbol.list_inputs()])
        (outputs[0] if isinstance(outputs, list) else outputs).backward(nd.array(X))
    nd.waitall()
    return [array.asnumpy() for array in [arrays["mean"], arrays["var"], *[arrays[name].grad for name in trained]]]


@pytest.mark.parametrize("trained", ["v w gamma beta", "v w", "v beta", "v x"])
@pytest.mark.parametrize("way", ["imperative", "inlined", "hybridized", "bound"])
@pytest.mark.parametrize("branch", BRANCHES)
def test_moving_statistics_and_gradients_change_when_the_originals_do(original, branch, way, trained):
    # The original crashes on that one unless it runs as a whole graph.
    their_way = "bound" if branch == "blocked two layers on" else way
    assert_all_close(state_after_a_step(branch, way, trained), original(state_after_a_step, branch, their_way, trained))


def statistics_after_a_gradient_by_the_last_layer():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(4), gluon.nn.BatchNorm(), gluon.nn.Dense(2))
    net.initialize(mx.init.One())
    net.hybridize()
    with autograd.record():
        y = net(nd.array(X))
    (gradient,) = autograd.grad(y, [net[2].weight.data()])
    nd.waitall()
    return [gradient.asnumpy(), net[1].running_mean.data().asnumpy()]


def gradients_in_mixed_modes(trains_forward, trains_backward):
    arrays = {"x": nd.array(X), "gamma": nd.ones(4), "beta": nd.ones(4), "mean": nd.ones(4), "var": nd.full(4, 2)}
    arrays["x"].attach_grad()
    arrays["gamma"].attach_grad()
    with autograd.record(train_mode=trains_forward):
        y = norm(nd, arrays["x"], arrays)
    y.backward(nd.array(X), train_mode=trains_backward)
    nd.waitall()
    return [array.asnumpy() for array in [arrays["x"].grad, arrays["gamma"].grad, arrays["mean"], arrays["var"]]]


def first_version(is_train):
    symbol = S.BatchNorm_v1(S.var("x"), output_mean_var=True, fix_gamma=False, name="n")
    executor = symbol.simple_bind(mx.cpu(), x=X.shape)
    executor.aux_arrays[1][:] = 3
    outputs = executor.forward(is_train, x=X, n_gamma=np.arange(4))
    executor.backward([nd.array(X), nd.zeros(4), nd.zeros(4)], is_train)
    nd.waitall()
    return [array.asnumpy() for array in outputs + executor.grad_arrays + executor.aux_arrays]


def backward_after_the_inputs_changed(change):
    symbol = S.tanh(S.FullyConnected(S.sigmoid(S.var("x")), num_hidden=3, name="f")) * 2
    executor = symbol.simple_bind(mx.cpu(), x=X.shape)
    executor.forward(x=X - 5, f_weight=X[:3] - 5)
    if change == "assigned":
        executor.arg_dict["x"][:] = X
    elif change == "a row":
        executor.arg_dict["x"][2] += 1
    elif change == "the bias, twice":
        executor.arg_dict["f_bias"] += 1
        executor.arg_dict["f_bias"] += 1
    executor.backward(nd.array(X[:, :3]), is_train=False)
    return [array.asnumpy() for array in executor.outputs + executor.grad_arrays]


def gradient_of_a_blocked_function():
    class Penalised(autograd.Function):
        def forward(self, x):
            return x * 1

        def backward(self, dy):
            return dy + 3

    x = nd.array(X)
    x.attach_grad()
    with autograd.record():
        y = nd.BlockGrad(Penalised()(x)) + x
    y.backward()
    return [x.grad.asnumpy()]


def recorded_gradient(order):
    x, w = nd.array([1, 2]), nd.array([3, 4])
    x.attach_grad()
    with autograd.record():
        y = nd.sin(x) * w
        for _ in range(order):
            y = autograd.grad(y, x, create_graph=True)[0]
        y = y * x
    symbol = autograd.get_symbol(y)
    values = {"var": [5, 6], "nul": [7, 8], "_he": [2, 2]}
    return [symbol.eval(**{name: nd.array(values[name[:3]]) for name in symbol.list_arguments()})[0].asnumpy()]


@pytest.mark.parametrize(
    "call",
    [
        (statistics_after_a_gradient_by_the_last_layer,),
        (gradients_in_mixed_modes, True, False),
        (gradients_in_mixed_modes, False, False),
        (gradient_of_a_blocked_function,),
        (first_version, True),
        (first_version, False),
        *[
            (backward_after_the_inputs_changed, change)
            for change in ["nothing", "assigned", "a row", "the bias, twice"]
        ],
    ],
    ids=lambda call: "-".join([call[0].__name__, *map(str, call[1:])]),
)
def test_as_the_original(original, call):
    assert_all_close(call[0](*call[1:]), original(*call))


def test_the_symbols_of_recorded_derivatives():
    x = np.array([5, 6])
    assert_all_close(recorded_gradient(1), [np.cos(x) * [7, 8] * 2 * x])
    assert_all_close(recorded_gradient(2), [-np.sin(x) * [7, 8] * 4 * x])


def test_backward_after_inference_keeps_the_draws_and_draws_no_more():
    mx.random.seed(1)
    executor = S.Dropout(S.var("x"), 0.5, mode="always").simple_bind(mx.cpu(), x=(64,))
    first = executor.forward(x=np.ones(64))[0].asnumpy()
    executor.backward(nd.ones(64), is_train=False)
    np.testing.assert_array_equal(executor.grad_arrays[0].asnumpy(), first)
    second = executor.forward()[0].asnumpy()
    mx.random.seed(1)
    np.testing.assert_array_equal([executor.forward()[0].asnumpy() for _ in range(2)], [first, second])


def test_backward_after_inference_with_memory_that_numpy_writes():
    shared, gradient = np.array([0.5, 1], "float32"), nd.zeros(2)
    executor = S.tanh(S.var("x")).bind(mx.cpu(), [nd.from_numpy(shared[:])], [gradient])
    executor.forward()[0].wait_to_read()
    shared[:] = 3
    executor.backward(nd.ones(2))
    np.testing.assert_allclose(gradient.asnumpy(), 1 - np.tanh([0.5, 1]) ** 2, rtol=1e-6)


def on_a_new_thread(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]


def draws():
    def draw(device=None):
        return nd.random.uniform(shape=3, ctx=device).asnumpy()

    def seeded(seed, work):
        mx.random.seed(seed)
        return work()

    mx.random.seed(3)
    executor = S.random.uniform(shape=3).bind(mx.cpu(), [])
    results = [draw(), on_a_new_thread(draw), on_a_new_thread(lambda: seeded(4, draw)), draw(), draw(mx.cpu(1))]
    results.append(on_a_new_thread(lambda: executor.forward()[0].asnumpy()))
    mx.random.seed(5, mx.cpu(1))
    return [*results, draw(), mx.np.random.uniform(size=3).asnumpy()]


def test_each_thread_has_its_generators_and_an_executor_those_of_its_binder(original):
    # In a process of its own, since a SyncBatchNorm separates the CPU devices' generators for good.
    with closing(Oracle(OURS)) as fresh:
        assert_all_close(fresh(draws), original(draws))


def test_an_array_that_came_back_through_dlpack_is_seen_to_overlap():
    expected = np.arange(90_000, dtype="float32").reshape(300, 300)
    a = nd.array(expected)
    b = nd.from_dlpack(a.to_dlpack_for_write())
    nd.transpose(a, out=b)
    np.testing.assert_array_equal(b.asnumpy(), expected.T)
    whole = expected.ravel().copy()
    nd.reverse(nd.from_numpy(whole[:60_000]), axis=0, out=(later := nd.from_numpy(whole[30_000:])))
    np.testing.assert_array_equal(later.asnumpy(), expected.ravel()[:60_000][::-1])
