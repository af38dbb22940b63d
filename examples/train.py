"""An ordinary Gluon script. It trains a small network on two spirals, and exports it as spirals-*."""

import mxnet as mx
import numpy as np
from mxnet import gluon

random = np.random.RandomState(0)
labels, turns = np.arange(400) % 2, random.uniform(1, 8, 400)
points = np.stack([np.cos(turns + np.pi * labels), np.sin(turns + np.pi * labels)], 1) * turns[:, None] / 4
data, label = mx.nd.array(points), mx.nd.array(labels)

mx.random.seed(0)
net = gluon.nn.HybridSequential()
net.add(gluon.nn.Dense(64, "tanh"), gluon.nn.Dense(64, "tanh"), gluon.nn.Dense(2))
net.initialize(mx.init.Xavier())
net.hybridize()
trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.02})
for _ in range(300):
    with mx.autograd.record():
        loss = gluon.loss.SoftmaxCELoss()(net(data), label)
    loss.backward()
    trainer.step(len(data))

net.export("spirals")
print(f"accuracy {(net(data).argmax(1) == label).mean().asscalar():.1%} on {mx.base._LIB._name}")
