"""Training through the front end's own machinery, against the original."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon

IMAGES = np.random.RandomState(0).standard_normal((16, 2, 8, 8)).astype("float32")
LABELS = np.arange(16) % 3


def assert_all_close(got, expected):
    assert len(got) == len(expected)
    for a, b in zip(got, expected):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4)


def train_block(hybrid, optimizer):
    """From seeded weights, so that the generators must agree too."""
    mx.random.seed(5)
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(4, 3, use_bias=False), gluon.nn.BatchNorm(), gluon.nn.Activation("relu"))
    net.add(gluon.nn.MaxPool2D(), gluon.nn.Dense(3))
    net.initialize(mx.init.Xavier())
    net.hybridize(hybrid, static_alloc=hybrid)
    trainer = gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.01})
    for _ in range(4):
        with mx.autograd.record():
            loss = gluon.loss.SoftmaxCrossEntropyLoss()(net(mx.nd.array(IMAGES)), mx.nd.array(LABELS))
        loss.backward()
        trainer.step(len(IMAGES))
    return [net(mx.nd.array(IMAGES)).asnumpy(), *[p.data().asnumpy() for p in net.collect_params().values()]]


@pytest.mark.parametrize(("hybrid", "optimizer"), [(False, "sgd"), (True, "sgd"), (True, "adam")])
def test_gluon(original, hybrid, optimizer):
    assert_all_close(train_block(hybrid, optimizer), original(train_block, hybrid, optimizer))


def train_module(kvstore, compression):
    mx.random.seed(5)
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc"), name="softmax")
    module = mx.mod.Module(net, context=[mx.cpu(0), mx.cpu(1)], compression_params=compression)
    module.fit(mx.io.NDArrayIter(IMAGES, LABELS, 8), kvstore=kvstore, num_epoch=2)
    return [array.asnumpy() for _, array in sorted(module.get_params()[0].items())]


@pytest.mark.parametrize("store", [("local", None), ("device", None), ("device", {"type": "2bit", "threshold": 0.5})])
def test_module_on_two_devices(original, store):
    assert_all_close(train_module(*store), original(train_module, *store))


def test_a_gradient_penalty_goes_through_a_hybridized_convolution():
    def penalty_gradient(hybrid):
        net = gluon.nn.HybridSequential()
        net.add(gluon.nn.Conv2D(2, 3, strides=2, activation="tanh"), gluon.nn.AvgPool2D(), gluon.nn.Dense(1))
        mx.random.seed(1)
        net.initialize(mx.init.Normal(0.5))
        net.cast("float64")
        net.hybridize(hybrid)
        x = mx.nd.array(IMAGES[:2], dtype="float64")
        x.attach_grad()

        def penalty():
            with mx.autograd.record():
                return mx.autograd.grad(net(x), x, create_graph=True)[0].square().sum()

        penalty().backward()
        weight, before = net[0].weight, penalty().asscalar()
        weight.data()[0, 0, 0, 0] += 1e-7
        return weight.grad()[0, 0, 0, 0].asscalar(), (penalty().asscalar() - before) / 1e-7

    for hybrid in [False, True]:
        got, slope = penalty_gradient(hybrid)
        assert got == pytest.approx(slope, rel=1e-4)


def test_reset_arrays():
    arrays = [mx.nd.ones(3), mx.nd.ones((2, 2), dtype="float16")]
    mx.nd.reset_arrays(*arrays, num_arrays=2)
    assert not any(array.asnumpy().any() for array in arrays)


def test_workers_pass_batches_through_shared_memory():
    loader = gluon.data.DataLoader(gluon.data.ArrayDataset(IMAGES, LABELS), batch_size=4, num_workers=2)
    batches = [images for images, _ in loader]
    assert {batch.context.device_type for batch in batches} == {"cpu_shared"}
    np.testing.assert_array_equal(mx.nd.concat(*batches, dim=0).asnumpy(), IMAGES)


def test_dlpack_shares_memory_both_ways():
    source = np.arange(6.0).reshape(2, 3)
    borrowed = mx.nd.from_numpy(source)
    lent = mx.nd.from_dlpack(borrowed[1].to_dlpack_for_write())
    del borrowed
    lent += 10
    lent.wait_to_read()
    assert source.tolist() == [[0, 1, 2], [13, 14, 15]]
