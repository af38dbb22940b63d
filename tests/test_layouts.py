"""Images stay channels-last between imperative calls, and nothing that reads or writes an array can tell."""

import pickle
import threading

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd
from steps import steps_of

RANDOM = np.random.RandomState(0)
IMAGES = RANDOM.randn(2, 12, 12, 12).astype("float32")
FILTERS = RANDOM.randn(12, 12, 1, 1).astype("float32")
CONVOLVED = np.einsum("nchw,oc->nohw", IMAGES, FILTERS[:, :, 0, 0])


def convolved(images=None, filters=None):
    images = nd.array(IMAGES) if images is None else images
    filters = nd.array(FILTERS) if filters is None else filters
    return nd.Convolution(images, filters, kernel=(1, 1), num_filter=12, no_bias=True)


def written(x):
    x[1, 3] = 7
    return x


def written_through_a_view(x):
    view = x[1]
    view *= 2
    return x + 1


def accumulated(x):
    x += x
    return x * 2


# Each takes an array of either library.
USES = {
    "as it is": lambda x: x,
    "an expression": lambda x: x * x + 1,
    "a row": lambda x: x[1] * 2,
    "the first row": lambda x: x[:1] * 2,
    "another shape": lambda x: x.reshape((2, 6, 24, 12)) * 2,
    "fewer axes": lambda x: x.reshape((2, 12, 144)) * 2,
    "a transpose": lambda x: x.transpose((0, 3, 1, 2)) * 2,
    "a sum": lambda x: x.sum(axis=1),
    "a broadcast": lambda x: x * x[0, :, 0],
    "a write": written,
    "a write through a view": written_through_a_view,
    "a sum in place": accumulated,
    "another type": lambda x: x.astype("float64"),
    "a pickle": lambda x: pickle.loads(pickle.dumps(x)),
}


@pytest.mark.parametrize("name", USES)
def test_every_use_sees_the_usual_order(name):
    np.testing.assert_allclose(USES[name](convolved()).asnumpy(), USES[name](CONVOLVED.copy()), rtol=1e-4, atol=1e-4)


def bordered(mode):
    return lambda f, x: f.pad(x, mode=mode, pad_width=(0, 0, 0, 0, 1, 2, 3, 1))


BETWEEN_LAYERS = {
    **{f"a {mode} border": bordered(mode) for mode in ["constant", "edge", "reflect"]},
    "parts of rows": lambda f, x: f.concat(*[f.split(x, 3, axis=2)[part] for part in (2, 0)], dim=1),
    "parts of channels": lambda f, x: f.concat(*[f.split(x, 4, axis=1)[part] for part in (3, 1)], dim=3),
    "merged pixels": lambda f, x: f.reshape(x, (0, 0, -1)).transpose((0, 2, 1)),
    "split pixels": lambda f, x: f.reshape(x, (0, 0, 3, 4, 12)),
}


@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize("name", BETWEEN_LAYERS)
def test_an_operator_behind_a_convolution_is_as_it_is_alone(name, is_bound):
    def result_and_gradient(function, data):
        data.attach_grad()
        with mx.autograd.record():
            result = function(data)
        result.backward(nd.arange(result.size).sin().reshape(result.shape))
        return result.asnumpy(), data.grad.asnumpy()

    operator, filters = BETWEEN_LAYERS[name], nd.array(FILTERS)
    layer = mx.sym.Convolution(mx.sym.var("x"), kernel=(1, 1), num_filter=12, no_bias=True)
    compiled = nd.CachedOp(operator(mx.sym, layer))
    both = (lambda x: compiled(x, filters)) if is_bound else (lambda x: operator(nd, convolved(x, filters)))
    result, gradient = result_and_gradient(both, nd.array(IMAGES))
    expected, inner_gradient = result_and_gradient(lambda x: operator(nd, x), nd.array(CONVOLVED))
    np.testing.assert_allclose(result, expected, atol=1e-4)
    np.testing.assert_allclose(gradient, np.einsum("nohw,oc->nchw", inner_gradient, FILTERS[:, :, 0, 0]), atol=1e-4)


def test_readers_on_several_threads_get_the_same():
    for _ in range(20):
        x, results = convolved(), []
        threads = [threading.Thread(target=lambda x=x, to=results: to.append((x * 1).asnumpy())) for _ in range(2)]
        threads += [threading.Thread(target=lambda x=x, to=results: to.append(x.asnumpy())) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        np.testing.assert_allclose(results, [CONVOLVED] * 4, rtol=1e-4, atol=1e-4)


def network():
    nn = mx.gluon.nn
    net = nn.Sequential()
    for _ in range(3):
        net.add(nn.Conv2D(12, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(3, 1, 1))
    net.initialize(mx.init.Xavier())
    return net


def test_a_network_leaves_only_its_result_to_be_transposed():
    net, images = network(), nd.array(IMAGES)
    steps = steps_of(lambda: net(images).asnumpy())
    assert steps.count("_from_nhwc") == 1 and steps[-1] == "_from_nhwc", steps


def test_training_leaves_only_the_gradient_of_its_data_to_be_transposed():
    net, gradients = network(), []

    def step():
        images = nd.array(IMAGES)
        images.attach_grad()
        with mx.autograd.record():
            loss = nd.Pooling(net(images), kernel=(1, 1), global_pool=True).square()
        loss.backward()
        gradients.append(images.grad.asnumpy())

    assert steps_of(step).count("_from_nhwc") == 1
    whole = mx.gluon.nn.HybridSequential()
    whole.add(*net)
    whole.hybridize()
    net = whole
    step()
    np.testing.assert_allclose(gradients[0], gradients[-1], rtol=1e-3, atol=1e-3)


def test_new_weights_take_effect():
    filters = nd.array(FILTERS)
    for factor in (1, 1, 1, 2, 2, 3):
        if factor > 1:
            filters[:] = FILTERS * factor
        np.testing.assert_allclose(convolved(filters=filters).asnumpy(), CONVOLVED * factor, rtol=1e-4, atol=1e-4)
