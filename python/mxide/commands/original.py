"""Finds MXNet's own library, or fetches it."""

import importlib.util
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Optional

from .. import LIBRARY_NAME as NAME

REQUIREMENT = "mxnet==1.9.1"


def is_mxide(library: Path) -> bool:
    """Goes by the name of an export, since the two libraries cannot share a process."""
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(b"MXideDescribe") >= 0


def find(given: Optional[Path]) -> Path:
    if given is not None:
        found = next((path for path in [given, given / NAME, given / "mxnet" / NAME] if path.is_file()), None)
        if found is None or found.stat().st_size == 0:
            raise FileNotFoundError(f"there is no {NAME} at {given}")
        if is_mxide(found):
            raise ValueError(f"{found} is mxide's library, and --original must be MXNet's own")
        return found.resolve()
    package = importlib.util.find_spec("mxnet")
    installed = Path(package.origin).with_name(NAME) if package and package.origin else None
    # Its file may have been swapped for ours.
    if installed and installed.is_file() and not is_mxide(installed):
        return installed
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
