"""Checks mxide on this machine's GPU, and writes FOLDER/report.txt. It takes at most nine minutes.

It needs NVIDIA's driver, NVRTC, cuBLAS and cuDNN, and NumPy and pytest. With PyTorch, it times that too.
"""

from __future__ import annotations

import argparse
import collections
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

KIT = Path(__file__).resolve().parent
MOST_LINES = 60
DESCRIBE = """
import sys, numpy, mxnet as mx
print("Python", sys.version.split()[0], "with NumPy", numpy.__version__)
print(mx.context.num_gpus(), "GPUs")
x = mx.nd.ones((1, 1, 1, 1), mx.gpu())
mx.nd.dot(x, mx.nd.Convolution(x, x, kernel=(1, 1), num_filter=1, no_bias=True)).wait_to_read()
paths = {line.split()[-1] for line in open("/proc/self/maps")}
print(*sorted(path for path in paths if any(stem in path for stem in ["/libcu", "/libnvrtc", "/libmxnet"])), sep="\\n")
"""


@dataclass
class Stage:
    # Together they are under nine minutes.
    seconds: int
    # Either a program, or files of tests.
    command: list[str] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    is_parallel: bool = False


STAGES = {
    "driver": Stage(10, ["nvidia-smi"]),
    "libraries": Stage(40, [sys.executable, "-c", DESCRIBE]),
    "conformance": Stage(30, [str(KIT / "build/conformance")], variables={"CC": str(KIT / "build/cc")}),
    "demo": Stage(30, [str(KIT / "build/demo"), "--gpu"]),
    "checks": Stage(
        200,
        tests=["runtime", "libraries", "kernels", "lengths", "operators"],
        variables={"MXNET_CUDA_ALLOW_TENSOR_CORE": "0", "MXNET_CUDNN_AUTOTUNE_DEFAULT": "0"},
        is_parallel=True,
    ),
    "defaults": Stage(30, tests=["defaults"]),
    "settings": Stage(
        30,
        tests=["settings"],
        variables={"MXNET_ENFORCE_DETERMINISM": "1", "MXNET_ENABLE_CUDA_GRAPHS": "0", "MXNET_ENABLE_GPU_P2P": "0"},
    ),
    "benchmark": Stage(160, [sys.executable, "-u", str(KIT / "benches/gpu.py")]),
}


def environment(scratch: Path) -> dict[str, str]:
    # The C programs cannot know where Python's packages are.
    packages = importlib.util.find_spec("nvidia")
    roots = packages.submodule_search_locations if packages else []
    folders = [str(folder) for root in roots for folder in sorted(Path(root).glob("*/lib"))]
    return {
        "GPU_TYPES": "first",
        "MXIDE_CUDA_CACHE": str(scratch / "kernels"),
        **os.environ,
        "LD_LIBRARY_PATH": ":".join(filter(None, [str(KIT / "dist/lib"), os.environ.get("LD_LIBRARY_PATH"), *folders])),
        "MXNET_LIBRARY_PATH": str(KIT / "dist/lib/libmxnet.so"),
        "MXIDE_TEST_LIBRARY": str(KIT / "dist/lib/libmxnet.so"),
        "PYTHONPATH": str(KIT / "python"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


def ending(text: str) -> str:
    return "\n".join(text.splitlines()[-MOST_LINES:])


def run_program(command: list[str], variables: dict[str, str], folder: Path, deadline: float) -> tuple[bool, str]:
    """Whether it succeeded, and the end of what it said."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            limit = deadline - time.monotonic()
            status = subprocess.run(
                command, env=variables, cwd=folder, stdout=log, stderr=log, timeout=limit
            ).returncode
            trouble = f"It ended with status {status}." if status else ""
        except subprocess.TimeoutExpired:
            trouble = "It ran out of time."
        except OSError as error:
            trouble = f"It did not start: {error}"
        log.seek(0)
        return not trouble, ending(log.read() + trouble)


def read_claim(path: Path) -> dict:
    result = {"name": f"test {path.stem}", "outcome": "died", "details": "", "properties": {}}
    for line in path.read_text().splitlines(keepends=True):
        result.update(json.loads(line) if line.endswith("\n") else {})
    return result


def run_tests(files: list[str], processes: int, variables: dict[str, str], deadline: float) -> tuple[bool, str]:
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "claims", "-p", "no:cacheprovider", *files]
    logs = []
    with tempfile.TemporaryDirectory() as name:
        claims = Path(name)

        def claimed() -> int:
            return len(list(claims.glob("*.json")))

        def total() -> int:
            return int((claims / "total").read_text() or 0) if (claims / "total").exists() else 0

        def work(_: int) -> None:
            """Starts one process after another, for as long as they get anywhere."""
            while True:
                before = claimed()
                has_ended_well, log = run_program(command, {**variables, "KIT_CLAIMS": name}, KIT, deadline)
                logs.extend([] if has_ended_well else [log])
                if claimed() in (before, total()) or time.monotonic() > deadline:
                    return

        with ThreadPoolExecutor(processes) as pool:
            list(pool.map(work, range(processes)))
        results = [read_claim(path) for path in sorted(claims.glob("*.json"), key=lambda path: int(path.stem))]
        left = total() - len(results)

    outcomes = collections.Counter(result["outcome"] for result in results)
    lines = [", ".join([*(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())), f"{left} not run"])]
    fell_back = {name for result in results for name in result["properties"].get("through the CPU", [])}
    if fell_back:
        lines.append(f"Through the CPU: {' '.join(sorted(fell_back))}")
    bad = [result for result in results if result["outcome"] in ("failed", "died")]
    lines.extend(f"\n{result['outcome']}: {result['name']}\n{ending(result['details'])}" for result in bad)
    # What a process said matters where no test's report can say it.
    has_unexplained = outcomes["died"] or left or not results or (logs and not bad)
    lines.extend(f"\nA process said:\n{log}" for log in logs[:5] if has_unexplained)
    return not bad and not has_unexplained, "\n".join(lines)


def run_stage(stage: Stage, options: argparse.Namespace, scratch: Path) -> tuple[bool, str]:
    variables = {**environment(scratch), **stage.variables}
    deadline = time.monotonic() + stage.seconds * options.patience
    if not stage.tests:
        return run_program(stage.command, variables, scratch, deadline)
    files = [f"tests/gpu/check_{name}.py" for name in stage.tests]
    return run_tests(files, options.processes if stage.is_parallel else 1, variables, deadline)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--processes", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--patience", type=float, default=1, help="a factor for the stages' limits of time")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    report = options.folder / "report.txt"

    summary, sections, all_passed = [], [], True
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.stages:
            start = time.monotonic()
            has_passed, text = run_stage(STAGES[name], options, Path(scratch))
            all_passed &= has_passed
            summary.append(f"{name}: {'passed' if has_passed else 'FAILED'} in {time.monotonic() - start:.0f} s")
            sections.append(f"\n== {name} ==\n{text}")
            print(summary[-1], flush=True)
            # After each stage, in case the next takes the machine with it.
            report.write_text("\n".join([(KIT / "VERSION").read_text().strip(), *summary, *sections, ""]))
    print(f"The report is {report}")
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
