"""Times the networks of drawn.py, bound, on a library, the original, ONNX Runtime and OpenVINO, taking turns."""

from __future__ import annotations

import argparse
import importlib
import statistics
import sys
import tempfile
from pathlib import Path

import peers
from libraries import each_on, least, median_time, original, run_as_worker_or_main, waiting

PEERS = ["ONNX Runtime", "OpenVINO"]


def export(folder: Path, seed: str) -> list[str]:
    network = importlib.import_module("drawn").draw(int(seed))
    importlib.import_module("models").export(network.symbol, network.shape, str(folder / f"{seed}.onnx"))
    return [network.description, " × ".join(map(str, network.shape))]


def measure(engine: str, folder: Path, seconds: float, seed: str) -> float:
    if engine in PEERS:
        return median_time(peers.ENGINES[engine](str(folder / f"{seed}.onnx")), seconds)
    network, models = importlib.import_module("drawn").draw(int(seed)), importlib.import_module("models")
    return median_time(waiting(models.prediction(models.bound(network.symbol, *network.shape))), seconds)


def compare(library: Path, seeds: list[str], rounds: int, seconds: float) -> None:
    engines = {"mxide": library, "the original": original(), **dict.fromkeys(PEERS, library)}
    runs: dict[str, list[list[object]]] = {engine: [] for engine in engines}
    with tempfile.TemporaryDirectory() as folder:
        labels = each_on(library, ["--export", folder], seeds)
        for _ in range(rounds):
            for engine, loaded in engines.items():
                runs[engine].append(each_on(loaded, ["--measure", engine, folder, str(seconds)], seeds))

    print("| seed | network | input | mxide, ms | over the original | over the fastest peer |\n" + "| --- " * 6 + "|")
    speedups: dict[str, list[float]] = {"the original": [], "the fastest peer": []}
    failures = []
    for index, (seed, label) in enumerate(zip(seeds, labels)):
        results = {engine: [run[index] for run in runs[engine]] for engine in engines}
        failures += [f"{seed} on {engine}: {found}" for engine, found in results.items() if least(found) is None]
        times = {engine: best for engine, found in results.items() if (best := least(found))}
        if "mxide" not in times or isinstance(label, str):
            sys.exit(f"seed {seed} fails: {label}, {results['mxide']}")
        fastest = min(times.keys() & PEERS, key=times.__getitem__, default="")
        cells = [seed, *label, f"{1e3 * times['mxide']:.2f}"]
        for rival, engine in {"the original": "the original", "the fastest peer": fastest}.items():
            if engine in times:
                speedups[rival].append(times[engine] / times["mxide"])
            cells.append(f"{speedups[rival][-1]:.2f}" if engine in times else "")
        print(f"| {' | '.join(cells)}, {fastest} |")
    print()
    for rival, ratios in speedups.items():
        if ratios:
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}; {sum(ratio < 1 for ratio in ratios)} behind"
            print(f"Geometric mean of {len(ratios)} over {rival}: {statistics.geometric_mean(ratios):.2f} ({spread}).")
    print(*failures, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each network, engine and round")
    given = parser.parse_args()
    seeds = [str(seed) for seed in range(given.first, given.first + given.count)]
    compare(given.library.resolve(), seeds, given.rounds, given.seconds)


if __name__ == "__main__":
    run_as_worker_or_main(export, measure, main)
