"""Time, and error against mxide's f32, at each level of MXIDE_PRECISION, in converted models, and in OpenVINO."""

from __future__ import annotations

import argparse
import importlib
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import peers
from libraries import each_on, least, median_time, run_as_worker_or_main

LEVELS = ["highest", "high", "medium"]
OPENVINO = "OpenVINO's default"
WAYS = [*LEVELS, OPENVINO, "bfloat16", "float16", "int8"]
NETWORKS = ["MobileNet 0.25", "MobileNet v2", "ResNet-50, batch 1", "transformer encoder", "MLP, batch 1"]


def graph(name: str) -> tuple[Any, tuple[int, ...]]:
    import mxnet as mx

    def perceptron() -> Any:
        x = mx.sym.var("data")
        for _ in range(3):
            x = mx.sym.Activation(mx.sym.FullyConnected(x, num_hidden=2048), act_type="relu")
        return mx.sym.FullyConnected(x, num_hidden=1000)

    models = importlib.import_module("models")
    small = {
        "MobileNet 0.25": (partial(models.zoo, "mobilenet0.25"), (1, 3, 224, 224)),
        "MLP, batch 1": (perceptron, (1, 1024)),
    }
    build, shape = {**models.GRAPHS, **small}[name]
    return build(), shape


def bound_in_16_bits(symbol: Any, floats: Any, dtype: str) -> Any:
    import mxnet as mx
    from mxnet.contrib import amp

    weights = dict(floats.arg_dict)
    data = {"data": weights.pop("data")}
    symbol, weights, states = amp.convert_model(symbol, weights, floats.aux_dict, dtype, cast_optional_params=True)
    return symbol.bind(mx.cpu(), {**weights, **data}, None, "null", states)


def step_of(way: str, name: str, folder: Path) -> Any:
    if way == OPENVINO:
        return peers.openvino(str(folder / f"{name}.onnx"), is_f32=False)
    models = importlib.import_module("models")
    symbol, shape = graph(name)
    if way == "int8":
        return models.prediction(models.bound_in_int8(symbol, *shape))
    floats = models.bound(symbol, *shape)
    return models.prediction(floats if way in LEVELS else bound_in_16_bits(symbol, floats, way))


def export(folder: Path, name: str) -> None:
    importlib.import_module("models").export(*graph(name), str(folder / f"{name}.onnx"))


def measure(way: str, folder: Path, seconds: float, name: str) -> float:
    """Leaves the output in the folder."""
    step = step_of(way, name, folder)
    output = step()
    # NumPy lacks bfloat16, which is the upper half of a float32.
    widened = (output["bfloat16"].astype("uint32") << 16).view("float32") if output.dtype.names else output
    numpy.save(folder / f"{name} {way}.npy", widened.astype("float64"))
    return median_time(step, seconds)


def error_of(way: str, name: str, folder: Path) -> float:
    exact, output = (numpy.load(folder / f"{name} {each}.npy") for each in (LEVELS[0], way))
    return float(abs(output - exact).max() / abs(exact).max())


def compare(library: Path, names: list[str], rounds: int, seconds: float, folder: Path) -> None:
    each_on(library, ["--export", str(folder)], names)
    runs: dict[str, list[list[object]]] = {way: [] for way in WAYS}
    for _ in range(rounds):
        for way in WAYS:
            arguments = ["--measure", way, str(folder), str(seconds)]
            runs[way].append(each_on(library, arguments, names, MXIDE_PRECISION=way if way in LEVELS else LEVELS[0]))
    print("Milliseconds, and the largest difference from `highest` over its largest output.\n")
    print(f"| network | {' | '.join(WAYS)} |\n" + "| --- " * (1 + len(WAYS)) + "|")
    failures = []
    for index, name in enumerate(names):
        cells = []
        for way in WAYS:
            found = [run[index] for run in runs[way]]
            if best := least(found):
                cells.append(f"{1e3 * best:.2f}, {error_of(way, name, folder):.0e}".replace("0e+00", "0"))
            else:
                cells.append("fails")
                failures.append(f"{name} in {way}: {found}")
        print(f"| {name} | {' | '.join(cells)} |")
    print("", *failures, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("names", nargs="*", default=NETWORKS, help="also any graph of models.py")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.4, help="for each network, way and round")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(given.library.resolve(), given.names, given.rounds, given.seconds, Path(folder))


if __name__ == "__main__":
    run_as_worker_or_main(export, measure, main)
