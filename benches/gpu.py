"""gpu.py: times ResNet-50 and a transformer on a GPU in f32 with TF32, beside PyTorch's eager mode if it is there."""

from __future__ import annotations

import importlib.util
import statistics
import time
from typing import Any, Callable

import models
import mxnet as mx


def milliseconds(step: Callable[[], None]) -> float:
    times = []
    for _ in range(25):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[5:])


def step_of(symbol: Any, shape: tuple[int, ...], trains: bool) -> Callable[[], None]:
    """It waits for the GPU."""
    requests = {name: "write" if trains and name != "data" else "null" for name in symbol.list_arguments()}
    executor = symbol.simple_bind(mx.gpu(), requests, data=shape)
    heads = mx.nd.ones_like(executor.outputs[0])

    def step() -> None:
        executor.forward(trains)
        if trains:
            executor.backward(heads)
        mx.nd.waitall()

    return step


def main() -> None:
    # PyTorch comes first, so that it gets the versions of NVIDIA's libraries that it was built for.
    theirs = importlib.import_module("gpu_torch") if importlib.util.find_spec("torch") else None
    print("| step | mxide, ms | PyTorch, ms | speed-up |\n" + "| --- " * 4 + "|")
    for task, batch in [("inference", 1), ("training", 32)]:
        for name, symbol, shape in [
            ("ResNet-50", models.zoo("resnet50_v1"), (batch, 3, 224, 224)),
            ("transformer", models.transformer(), (128, batch, 512)),
        ]:
            our_time = milliseconds(step_of(symbol, shape, task == "training"))
            mx.gpu().empty_cache()
            comparison = "|"
            if theirs and theirs.torch.cuda.is_available():
                their_time = milliseconds(theirs.step_of(name, shape, task == "training"))
                comparison = f"{their_time:.2f} | {their_time / our_time:.2f}"
            print(f"| {name} {task}, batch {batch} | {our_time:.2f} | {comparison} |")


if __name__ == "__main__":
    main()
