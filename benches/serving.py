"""serving.py LIBMXNET: what a server keeps after its work, and the processor time that sporadic requests cost it."""

from __future__ import annotations

import gc
import resource
import sys
import threading
import time
from pathlib import Path
from typing import Any

from libraries import in_process, original, waiting

MODELS = 4
THREADS = 32
REQUESTS = 50
PAUSE_SECONDS = 0.2
# A library may give memory back a while after it was freed.
SETTLING_SECONDS = 3


def resident_megabytes() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 2**20


def load(name: str) -> Any:
    import mxnet

    net = mxnet.gluon.model_zoo.vision.get_model(name)
    net.initialize()
    net.hybridize()
    request(net)
    return net


def request(net: Any) -> None:
    import mxnet

    waiting(lambda: net(mxnet.nd.ones((1, 3, 224, 224))))()


def kept_since(before: float) -> float:
    gc.collect()
    time.sleep(SETTLING_SECONDS)
    return resident_megabytes() - before


def after_unloading() -> float:
    # The first model pays for what is loaded or started once.
    load("squeezenet1.1")
    before = resident_megabytes()
    models = [load("resnet50_v1") for _ in range(MODELS)]
    models.clear()
    return kept_since(before)


def after_threads() -> float:
    net = load("resnet50_v1")
    before = resident_megabytes()
    # One at a time, since on the original a block serves only one thread at once.
    for _ in range(THREADS):
        thread = threading.Thread(target=request, args=[net])
        thread.start()
        thread.join()
    return kept_since(before)


def sporadic_request() -> float:
    """The pauses count too, in which idle threads may spin."""
    net = load("mobilenet0.25")
    request(net)
    time.sleep(PAUSE_SECONDS)
    start = time.process_time()
    for _ in range(REQUESTS):
        request(net)
        time.sleep(PAUSE_SECONDS)
    return 1e3 * (time.process_time() - start) / REQUESTS


MEASURES = {
    f"MB kept after {MODELS} ResNet-50s are unloaded": after_unloading,
    f"MB kept after {THREADS} threads have each served a request and ended": after_threads,
    "ms of processor time for a MobileNet 0.25 request, at five a second": sporadic_request,
}


def compare(library: Path) -> None:
    print("| | mxide | the original |\n| --- | --- | --- |")
    for title in MEASURES:
        figures = [float(in_process(each, "--measure", title)[-1]) for each in (library, original())]
        print(f"| {title} | {' | '.join(f'{figure:.1f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    elif sys.argv[1] == "--measure":
        print(MEASURES[sys.argv[2]]())
    else:
        compare(Path(sys.argv[1]).resolve())
