"""The models that growth.py measures. Each is built for a size, and gives a function that takes one training step."""

from __future__ import annotations

from typing import Any, Callable

import mxnet as mx

Step = Callable[[], object]
WIDTH = 32


def dense(x: Any, name: str) -> Any:
    return mx.sym.tanh(mx.sym.FullyConnected(x, num_hidden=WIDTH, flatten=False, name=name))


def training(symbol: Any, *shape: int) -> Step:
    executor = symbol.simple_bind(mx.cpu(), data=shape)
    heads = [mx.nd.ones_like(output) for output in executor.forward()]

    def step() -> None:
        executor.forward(is_train=True)
        executor.backward(heads)

    return step


def chain(layers: int) -> Any:
    x = mx.sym.var("data")
    for layer in range(layers):
        x = dense(x, f"layer{layer}")
    return x


def nodes(count: int) -> Step:
    return training(chain(count), 16, WIDTH)


def unrolled(steps: int) -> Step:
    cell = mx.rnn.LSTMCell(WIDTH)
    return training(cell.unroll(steps, mx.sym.var("data"), merge_outputs=True)[0], 16, steps, WIDTH)


def loop(steps: int) -> Step:
    def body(x: Any, state: Any) -> tuple[Any, Any]:
        state = dense(x + state, "cell")
        return state, state

    outputs, _ = mx.sym.contrib.foreach(body, mx.sym.var("data"), mx.sym.zeros((16, WIDTH)))
    return training(outputs, steps, 16, WIDTH)


def outputs(count: int) -> Step:
    x = mx.sym.var("data")
    return training(mx.sym.Group([dense(x, f"head{head}") for head in range(count)]), 16, WIDTH)


def buckets(count: int) -> Step:
    """One step in each bucket."""
    loss = mx.sym.MakeLoss(chain(24).sum(axis=(1, 2)))
    module = mx.mod.BucketingModule(lambda _: (loss, ["data"], None), 200)

    def batch(length: int) -> Any:
        shapes = [mx.io.DataDesc("data", (16, length, WIDTH))]
        return mx.io.DataBatch([mx.nd.ones(shapes[0].shape)], bucket_key=length, provide_data=shapes)

    module.bind(batch(200).provide_data)
    module.init_params()
    return lambda: [module.forward_backward(batch(200 - bucket)) for bucket in range(count)]


MODELS: dict[str, tuple[Callable[[int], Step], int]] = {
    "500 layers": (nodes, 500),
    "200 steps of an unrolled LSTM": (unrolled, 200),
    "200 steps of `foreach`": (loop, 200),
    "300 outputs": (outputs, 300),
    "3 buckets": (buckets, 3),
}
