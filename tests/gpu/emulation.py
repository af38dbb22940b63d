"""Builds the emulator, and reads its counters. Its own variables are EMULATOR_<name>; see emulator/emulator.h."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

SOURCES = Path(__file__).resolve().with_name("emulator")
# One file is all of them.
LIBRARIES = ["libnvrtc.so.12", "libcublas.so.12", "libcudnn.so.9", "libnccl.so.2"]
COUNTERS = [
    *["launches", "replays", "captures", "compilations", "uploads", "downloads", "waits"],
    *["peer copies", "copies through the host", "NCCL sums", "real descriptors"],
    *["atomic convolutions", "deterministic convolutions", "tensor core math", "FMA math", "default math"],
    *["TF32 products", "f16 products", "other products", "timings"],
]


def build(directory: Path) -> dict[str, str]:
    """Gives the variables that a process needs to have the emulator's GPUs."""
    driver = directory / "libcuda.so.1"
    if not driver.exists() or any(source.stat().st_mtime > driver.stat().st_mtime for source in SOURCES.iterdir()):
        # As one unit, so that the standard headers are read once. The fortified longjmp refuses to change stacks.
        unit = "".join(f'#include "{source}"\n' for source in sorted(SOURCES.glob("*.cpp")))
        flags = ["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-U_FORTIFY_SOURCE", f'-DHEADERS="{SOURCES}"']
        command = ["g++", *flags, "-shared", "-fPIC", "-Wl,-Bsymbolic", "-xc++", "-", "-o", str(driver), "-lm"]
        subprocess.run(command, input=unit, text=True, check=True)
    for name in LIBRARIES:
        (directory / name).unlink(missing_ok=True)
        (directory / name).symlink_to(driver.name)
    return {"LD_LIBRARY_PATH": str(directory), "EMULATOR_KERNELS": str(directory), "MXIDE_CUDA_CACHE": ""}


def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def is_emulated() -> bool:
    return hasattr(driver(), "emulated_count")


@contextlib.contextmanager
def counting() -> Iterator[collections.Counter[str]]:
    """What the emulator does within the block, once that has ended. Work counts when it runs, so wait for it."""
    count = driver().emulated_count
    before = {name: count(name.encode()) for name in COUNTERS}
    counts: collections.Counter[str] = collections.Counter()
    yield counts
    counts.update({name: count(name.encode()) - before[name] for name in COUNTERS})


@contextlib.contextmanager
def setting(**values: int) -> Iterator[None]:
    """Sets some of the emulator's variables for a while."""
    os.environ.update({f"EMULATOR_{name}": str(value) for name, value in values.items()})
    try:
        yield
    finally:
        for name in values:
            del os.environ[f"EMULATOR_{name}"]
