"""gpu.py: times ResNet-50, BERT and an LSTM on a GPU, beside PyTorch's eager mode if it is there.

A step of training has a loss and the optimizer's update. Both sides may use TF32 for f32, and time cuDNN's algorithms.
In f16, both keep BatchNorm's parameters in f32, and no other copy of the weights.
"""

from __future__ import annotations

import gc
import importlib.util
import itertools
import statistics
import time
from typing import Any, Callable

import gpu_models
import mxnet as mx

# Each network, and its optimizer.
MODELS: dict[str, tuple[Callable[[], Any], str]] = {
    "ResNet-50": (gpu_models.resnet, "sgd"),
    "BERT": (gpu_models.Bert, "adam"),
    "LSTM": (gpu_models.lstm, "sgd"),
}
BATCH_SIZES = {"inference": 1, "training": 32}
WARM_UP, STEPS = 10, 15


def milliseconds(model: Any, task: str, wait: Callable[[], None]) -> float:
    step = model.train if task == "training" else model.predict
    times = []
    for _ in range(WARM_UP + STEPS):
        start = time.perf_counter()
        step()
        wait()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[WARM_UP:])


def main() -> None:
    # PyTorch comes first, so that it gets the versions of NVIDIA's libraries that it was built for.
    theirs = importlib.import_module("gpu_torch") if importlib.util.find_spec("torch") else None
    print("| step | mxide, ms | PyTorch, ms | speed-up |\n" + "| --- " * 4 + "|")
    for dtype, task, name in itertools.product(["float32", "float16"], BATCH_SIZES, MODELS):
        build, optimizer = MODELS[name]
        batch = gpu_models.batch_of(name, BATCH_SIZES[task], dtype)
        model = gpu_models.Model(build(), batch, optimizer, dtype)
        our_time = milliseconds(model, task, mx.nd.waitall)
        weight_count = model.weight_count()
        del model
        gc.collect()
        mx.gpu().empty_cache()

        comparison = "|"
        if theirs and theirs.torch.cuda.is_available():
            twin = theirs.Model(name, batch, optimizer, dtype)
            assert twin.weight_count() == weight_count, f"the two versions of {name} differ"
            their_time = milliseconds(twin, task, theirs.torch.cuda.synchronize)
            comparison = f"{their_time:.2f} | {their_time / our_time:.2f}"
            del twin
            theirs.torch.cuda.empty_cache()
        print(f"| {name} {task}, {dtype}, batch {BATCH_SIZES[task]} | {our_time:.2f} | {comparison} |")


if __name__ == "__main__":
    main()
