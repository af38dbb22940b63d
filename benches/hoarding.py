"""Ordinary programs that tempt a library to hold memory. growth.py measures each in a process of its own."""

from __future__ import annotations

import time
from typing import Any, Callable

import mxnet as mx
from mxnet import autograd, gluon, nd, sym


def warm_up() -> None:
    """Pays for what is loaded or started once."""
    nd.dot(nd.ones((64, 64)), nd.ones((64, 64)))


def decoder() -> None:
    table, cell = gluon.nn.Embedding(5000, 256), gluon.rnn.GRUCell(32, input_size=256)
    table.initialize()
    cell.initialize()
    with autograd.record():
        state = cell.begin_state(8)
        for step in range(300):
            output, state = cell(table(nd.full(8, step)), state)
    output.backward()


def recorded_rows() -> None:
    x = nd.ones((1000, 16, 100))
    x.attach_grad()
    with autograd.record():
        state = nd.zeros(x.shape[1:])
        for step in range(len(x)):
            state = nd.tanh(state + x[step])
    state.backward()


def running_total() -> None:
    batch, weight, total = nd.ones((5000, 64)), nd.ones((1000, 64)), nd.zeros(1)
    for _ in range(60):
        total += nd.FullyConnected(batch, weight, num_hidden=1000, no_bias=True).relu().mean()


def through_buckets(network: Any, is_train: bool) -> None:
    """The largest bucket, then 20 smaller ones."""

    def batch(length: int) -> Any:
        data, label = nd.ones((8, length, 4)), nd.ones((8, length))
        shapes = {"provide_data": [("data", data.shape)], "provide_label": [("label", label.shape)]}
        return mx.io.DataBatch([data], [label], bucket_key=length, **shapes)

    loss = sym.SoftmaxOutput(network(sym.var("data").reshape((-1, 4))), sym.var("label").reshape(-1))
    module = mx.mod.BucketingModule(lambda _: (loss, ["data"], ["label"]), 60)
    module.bind(batch(60).provide_data, batch(60).provide_label, for_training=is_train)
    module.init_params()
    for length in range(60, 39, -1):
        module.forward(batch(length), is_train)
        if is_train:
            module.backward()
        nd.waitall()


def softmax_buckets() -> None:
    through_buckets(lambda x: sym.FullyConnected(x, num_hidden=10000), is_train=True)


class Halve(mx.operator.CustomOp):  # type: ignore[misc]
    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        self.assign(out_data[0], req[0], in_data[0] / 2)


class HalveProperties(mx.operator.CustomOpProp):  # type: ignore[misc]
    def create_operator(self, ctx: Any, shapes: Any, dtypes: Any) -> Halve:
        return Halve()


mx.operator.register("halve")(HalveProperties)


def custom_buckets() -> None:
    def network(x: Any) -> Any:
        return sym.FullyConnected(sym.Custom(sym.FullyConnected(x, num_hidden=5000), op_type="halve"), num_hidden=10)

    through_buckets(network, is_train=False)


def image_sizes() -> None:
    layer = gluon.nn.Conv2DTranspose(256, 4, 2, 1, in_channels=512)
    layer.initialize()
    layer.hybridize()
    for height in range(2, 10):
        for width in range(2, 10):
            layer(nd.ones((1, 512, height, width))).wait_to_read()


def idle_executors() -> None:
    weight, gradient = nd.ones((1500, 1500)), nd.ones((1500, 1500))
    layer = sym.FullyConnected(sym.var("x"), sym.var("w"), num_hidden=1500, no_bias=True)
    executors: list[Any] = []
    for rows in range(30, 10, -1):
        first = executors[0] if executors else None
        executors.append(layer.bind(mx.cpu(), [nd.ones((rows, 1500)), weight], {"w": gradient}, shared_exec=first))
        executors[-1].forward()
        nd.sgd_update(weight, gradient, lr=0.1, out=weight).wait_to_read()


def free_a_gigabyte() -> None:
    """Then it goes on with small work for two seconds."""
    arrays = [nd.ones((25, 1 << 18)) for _ in range(40)]
    nd.waitall()
    arrays.clear()
    for _ in range(20):
        (nd.ones((100, 1000)) + 1).wait_to_read()
        time.sleep(0.1)


def train(symbol: Any, *shape: int) -> None:
    executor = symbol.simple_bind(mx.cpu(), data=shape)
    for array in executor.arg_arrays:
        nd.random.uniform(-0.1, 0.1, array.shape, out=array)
    for _ in range(2):
        executor.backward(nd.ones_like(executor.forward(is_train=True)[0]))


def mirrored_resnet() -> Any:
    """ResNet-164 for 32 x 32 images. It keeps the results of its convolutions, and computes the rest again."""

    def layer(x: Any, filters: int, side: int, stride: int = 1) -> Any:
        with mx.AttrScope(force_mirroring="True"):
            x = sym.Activation(sym.BatchNorm(x, fix_gamma=False), act_type="relu")
        window = {"kernel": (side, side), "pad": (side // 2,) * 2, "stride": (stride, stride)}
        return sym.Convolution(x, num_filter=filters, no_bias=True, **window)

    x = layer(sym.var("data"), 16, 3)
    for filters, first_stride in [(16, 1), (32, 2), (64, 2)]:
        for block in range(18):
            stride = 1 if block else first_stride
            shortcut = x if block else layer(x, 4 * filters, 1, stride)
            x = shortcut + layer(layer(layer(x, filters, 1), filters, 3, stride), 4 * filters, 1)
    return sym.FullyConnected(x.mean(axis=(2, 3)), num_hidden=10)


STILL_HELD = "still held after freeing 1 GB"
PROGRAMS: dict[str, Callable[[], None]] = {
    "backward through 300 decoder steps over a 5 MB embedding": decoder,
    "`x[i]` for 1,000 recorded steps": recorded_rows,
    "`total += f(batch).mean()` over 60 batches, with no wait": running_total,
    "20 smaller buckets that end in a SoftmaxOutput": softmax_buckets,
    "an 8 MB deconvolution at 64 image sizes": image_sizes,
    "buckets with a custom operator, predicting": custom_buckets,
    "20 idle executors whose weight changes": idle_executors,
    STILL_HELD: free_a_gigabyte,
    "training a dense layer of 8192 x 4096": lambda: train(
        sym.FullyConnected(sym.var("data"), num_hidden=4096), 32, 8192
    ),
    "ResNet-164 with `force_mirroring`": lambda: train(mirrored_resnet(), 8, 3, 32, 32),
}
