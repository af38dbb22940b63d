"""What docs/deployment.md says that threads may share."""

from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, nd

REQUESTS = [np.random.RandomState(seed).uniform(size=(1 + seed % 3, 3, 8, 8)) for seed in range(48)]


def network():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(8, 3), gluon.nn.BatchNorm(), gluon.nn.Activation("relu"), gluon.nn.Dense(4))
    net.initialize(mx.init.Xavier())
    return net


def serves_threads_as_it_serves_one(serve):
    expected = [serve(request) for request in REQUESTS]
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_allclose(np.vstack(list(threads.map(serve, REQUESTS))), np.vstack(expected), atol=1e-5)


@pytest.mark.parametrize("options", [{"active": False}, {}, {"static_alloc": True, "static_shape": True}], ids=str)
def test_threads_share_a_block_that_has_run_once(options):
    net = network()
    net.hybridize(**options)
    serves_threads_as_it_serves_one(lambda request: net(nd.array(request)).asnumpy())


def test_threads_share_a_symbol_and_its_weights():
    net = network()
    net(nd.array(REQUESTS[0]))
    symbol = net(mx.sym.var("data"))
    weights = {name: parameter.data() for name, parameter in net.collect_params().items()}

    def serve(request):
        executor = symbol.bind(mx.cpu(), dict(weights, data=nd.array(request)), aux_states=weights)
        return executor.forward()[0].asnumpy()

    serves_threads_as_it_serves_one(serve)
