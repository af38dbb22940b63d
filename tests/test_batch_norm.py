"""What the table of cases cannot say about BatchNorm: what it writes, and how devices share statistics."""

from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn
from mxnet.gluon.contrib.nn import SyncBatchNorm

DEVICES = [mx.cpu(index) for index in range(3)]
BATCH = np.random.RandomState(0).normal(np.arange(10)[:, None, None, None], 1, (10, 4, 3, 3)).astype("float32")


def network(norm, devices, depth):
    net = nn.HybridSequential()
    with net.name_scope():
        for _ in range(depth):
            # A dropout of almost nothing still takes its turn at the generator.
            net.add(nn.Conv2D(4, 1, in_channels=4), nn.Dropout(1e-9), norm(), nn.Activation("tanh"))
    net.initialize(mx.init.Zero(), ctx=devices)
    for index, weight in enumerate(net.collect_params(".*weight").values()):
        weight.set_data(
            mx.nd.array(np.eye(4) + np.random.RandomState(index).normal(0, 0.1, (4, 4))).reshape(4, 4, 1, 1)
        )
    return net


def trained(net, parts, each=map):
    """The output, the data's gradient, the parameters' gradients and the moving statistics after one step."""

    def forward(part):
        part.attach_grad()
        with mx.autograd.record():
            output = net(part)
            return output, mx.nd.exp(output).sum()

    outputs, losses = zip(*each(forward, parts))
    if each is map:
        mx.autograd.backward(list(losses))
    else:
        list(each(mx.nd.NDArray.backward, losses))
    results = [np.concatenate([array.asnumpy() for array in arrays]) for arrays in [outputs, [x.grad for x in parts]]]
    for parameter in net.collect_params().values():
        has_gradient = parameter.grad_req != "null"
        results.append(
            sum(array.asnumpy() for array in (parameter.list_grad() if has_gradient else parameter.list_data()[-1:]))
        )
    return results


@pytest.mark.parametrize(("way", "depth"), [("in turn", 2), ("hybridized", 2), ("threads", 2), ("in turn", 300)])
def test_devices_share_the_statistics_of_an_uneven_batch(way, depth):
    net = network(lambda: SyncBatchNorm(4, num_devices=3), DEVICES, depth)
    net.hybridize(way == "hybridized")
    parts = [mx.nd.array(part, device) for part, device in zip(np.split(BATCH, [5, 6]), DEVICES)]
    with ThreadPoolExecutor(3) as threads:
        got = trained(net, parts, threads.map if way == "threads" else map)
    whole = trained(network(lambda: nn.BatchNorm(in_channels=4), mx.cpu(), depth), [mx.nd.array(BATCH)])
    # The deep network's calls outnumber what the engine queues. Rounding swamps all but its first moving statistics.
    compared = slice(None) if depth == 2 else slice(6, 8)
    for ours, theirs in zip(got[compared], whole[compared]):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


def call(data, **params):
    statistics = [mx.nd.ones(data.shape[1]) for _ in range(4)]
    with mx.autograd.train_mode():
        return mx.nd.contrib.SyncBatchNorm(mx.nd.array(data), *statistics, ndev=2, **params)


def test_the_shared_mean_and_variance_can_be_output():
    for _, mean, variance in [call(part, key="output", output_mean_var=True) for part in np.split(BATCH, 2)]:
        np.testing.assert_allclose(mean.asnumpy(), BATCH.mean((0, 2, 3)), rtol=1e-5)
        np.testing.assert_allclose(variance.asnumpy(), BATCH.var((0, 2, 3)), rtol=1e-5)


@pytest.mark.parametrize(
    ("parts", "message"),
    [([BATCH], "only 1 did within 500ms"), ([BATCH, BATCH[:, :2]], "different numbers of channels")],
)
def test_a_missing_or_different_device_is_an_error_and_no_hang(monkeypatch, parts, message):
    monkeypatch.setenv("MXIDE_SYNC_TIMEOUT", "0.5")
    with pytest.raises(mx.MXNetError, match=message):
        [call(part, key="broken") for part in parts][0].asnumpy()
    mx.nd.waitall()


def gamma_after_a_step(fix_gamma):
    """Once through an executor, and once through autograd."""
    symbol = mx.sym.BatchNorm(mx.sym.var("x"), mx.sym.var("gamma"), fix_gamma=fix_gamma)
    executor = symbol.simple_bind(mx.cpu(), x=BATCH.shape)
    executor.forward(is_train=True, x=BATCH, gamma=np.full(4, 3))
    executor.backward(mx.nd.array(BATCH))
    data, parameters = mx.nd.array(BATCH), [mx.nd.full(4, 3) for _ in range(4)]
    data.attach_grad()
    with mx.autograd.record():
        output = mx.nd.BatchNorm(data, *parameters, fix_gamma=fix_gamma)
    output.backward()
    mx.nd.waitall()
    return [executor.arg_dict["gamma"].asnumpy(), parameters[0].asnumpy()]


@pytest.mark.parametrize("fix_gamma", [False, True])
def test_training_sets_a_fixed_gamma_to_1_as_in_the_original(original, fix_gamma):
    np.testing.assert_array_equal(gamma_after_a_step(fix_gamma), original(gamma_after_a_step, fix_gamma))


def test_a_module_trains_on_several_devices_as_on_one():
    def parameters(devices):
        norm = mx.sym.contrib.SyncBatchNorm(
            mx.sym.var("data"), name="norm", fix_gamma=False, ndev=len(devices), key="module"
        )
        module = mx.mod.Module(mx.sym.LinearRegressionOutput(mx.sym.exp(norm), name="softmax"), context=devices)
        module.fit(mx.io.NDArrayIter(BATCH, BATCH, batch_size=10), eval_metric="loss", num_epoch=2)
        return {name: array.asnumpy() for kind in module.get_params() for name, array in kind.items()}

    shared = parameters(DEVICES[:2])
    for name, expected in parameters(DEVICES[:1]).items():
        np.testing.assert_allclose(shared[name], expected, rtol=1e-4)
