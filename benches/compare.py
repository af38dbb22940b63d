"""compare.py LIBMXNET [NAME ...]: times the models of models.py on a library, the original and peers, taking turns.

It prints a table, and draws the speed-ups in build/speed.svg. Graphs for inference are also timed in ONNX Runtime and
OpenVINO, and training steps and small calls in PyTorch if the variable TORCH_PYTHON names a Python that has it.
The library runs through mxide's package.
"""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from chart import bars
from libraries import THREADS, in_process, lines_of, original, report, use_package, waiting

ROUNDS = 3
PEERS = str(Path(__file__).with_name("peers.py"))


class Measured(NamedTuple):
    seconds: float
    megabytes: float


def export(name: str, path: str) -> None:
    """Writes nothing for a step that is not just a graph."""
    # The exporter needs the package's patches.
    use_package()
    models = importlib.import_module("models")
    if name in models.GRAPHS:
        build, shape = models.GRAPHS[name]
        models.export(build(), shape, path)


def peer_commands(name: str, library: Path, folder: str) -> dict[str, list[str]]:
    if "training" in name or "small calls" in name:
        python = os.environ.get("TORCH_PYTHON")
        # That Python has packages of its own.
        return {"PyTorch": [python, "-E", PEERS, "PyTorch", name]} if python else {}
    path = Path(folder, "model.onnx")
    in_process(library, "--export", name, str(path))
    engines = ["ONNX Runtime", "OpenVINO"] if path.exists() else []
    return {engine: [sys.executable, PEERS, engine, str(path)] for engine in engines}


def best_rounds(name: str, library: Path) -> dict[str, Measured]:
    runs: dict[str, list[Measured]] = {}
    with tempfile.TemporaryDirectory() as folder:
        peers = peer_commands(name, library, folder)
        for _ in range(ROUNDS):
            printed = {
                "mxide": in_process(library, "--measure", name),
                "original": in_process(original(), "--measure", name),
                **{peer: lines_of(command) for peer, command in peers.items()},
            }
            for engine, lines in printed.items():
                runs.setdefault(engine, []).append(Measured(*map(float, lines[-1].split())))
    return {engine: min(rounds) for engine, rounds in runs.items()}


def compare(library: Path, names: list[str]) -> dict[str, list[float]]:
    """Returns each step's speed-up over the original, and over the fastest peer if it has one."""
    print("| step | mxide, ms | over the original | over the fastest peer | peak memory, of the original's |")
    print("| --- " * 5 + "|")
    speedups = {}
    for name in names or in_process(library, "--list"):
        peers = best_rounds(name, library)
        ours, theirs = peers.pop("mxide"), peers.pop("original")
        speedups[name] = [theirs.seconds / ours.seconds]
        lead = ""
        if peers:
            fastest = min(peers, key=peers.__getitem__)
            speedups[name].append(peers[fastest].seconds / ours.seconds)
            lead = f"{speedups[name][1]:.2f}, {fastest}"
        times = f"{1e3 * ours.seconds:.1f} | {speedups[name][0]:.2f} | {lead}"
        print(f"| {name} | {times} | {ours.megabytes / theirs.megabytes:.0%} |", flush=True)
    return speedups


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    elif sys.argv[1] == "--list":
        print(*importlib.import_module("models").STEPS, sep="\n")
    elif sys.argv[1] == "--export":
        export(sys.argv[2], sys.argv[3])
    elif sys.argv[1] == "--measure":
        use_package()
        report(waiting(importlib.import_module("models").STEPS[sys.argv[2]]()))
    else:
        rivals = ["MXNet 1.9.1", "the fastest of ONNX Runtime, OpenVINO and PyTorch"]
        ratios = compare(Path(sys.argv[1]).resolve(), sys.argv[2:])
        Path("build").mkdir(exist_ok=True)
        title = f"mxide's speed on {THREADS} threads, in times that of"
        Path("build/speed.svg").write_text(bars(title, rivals, ratios))
