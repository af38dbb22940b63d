"""Finds MXNet's own library, or fetches it."""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .. import LIBRARY_NAME as NAME

REQUIREMENT = "mxnet==1.9.1"


def find(given: Path | None) -> Path:
    if given is not None:
        for candidate in [given, given / NAME, given / "mxnet" / NAME]:
            if candidate.is_file():
                return candidate.resolve()
        raise FileNotFoundError(f"there is no {NAME} at {given}")
    package = importlib.util.find_spec("mxnet")
    if package and package.origin and Path(package.origin).with_name(NAME).is_file():
        return Path(package.origin).with_name(NAME)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mxide/original"
    if not (cache / "mxnet" / NAME).is_file():
        fetch(cache)
    return cache / "mxnet" / NAME


def fetch(cache: Path) -> None:
    if sys.platform != "linux":
        raise OSError(f"{REQUIREMENT} is fetched only on Linux; name a {NAME} of your own with --original")
    print(f"This needs MXNet's own library, which is not installed. Fetching {REQUIREMENT} into {cache}.", flush=True)
    # Environments that uv makes have no pip.
    if importlib.util.find_spec("pip") is None and shutil.which("uv"):
        install = ["uv", "pip", "install", "--python", sys.executable]
    else:
        install = [sys.executable, "-m", "pip", "install"]
    cache.parent.mkdir(parents=True, exist_ok=True)
    # It appears whole or not at all.
    with tempfile.TemporaryDirectory(dir=cache.parent) as folder:
        fetched = Path(folder) / "original"
        if subprocess.run([*install, "--quiet", "--no-deps", "--target", str(fetched), REQUIREMENT]).returncode:
            raise OSError(f"{REQUIREMENT} could not be fetched; name its {NAME} with --original")
        shutil.rmtree(cache, ignore_errors=True)
        fetched.rename(cache)
