"""Adds to the wheel what is not in the repository: the library, and MXNet's front end.

Building the library needs Cargo, unless MXIDE_LIBRARY names one that is already built. MXIDE_PLATFORM is then its tag.
"""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent
CARGOS_NAME = {"win32": "mxnet.dll", "darwin": "libmxnet.dylib"}.get(sys.platform, "libmxnet.so")


def library() -> Path:
    if built := os.environ.get("MXIDE_LIBRARY"):
        return Path(built).resolve()
    if not shutil.which("cargo"):
        raise SystemExit("Building mxide needs Rust's cargo; see https://rustup.rs")
    subprocess.run(["cargo", "build", "--release", "--locked", "-p", "mxide-capi"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / CARGOS_NAME


def this_platform() -> str:
    # Python's own tag may be for two architectures, and Cargo builds for one.
    if sys.platform == "darwin":
        return f"macosx_11_0_{platform.machine()}"
    return sysconfig.get_platform().replace("-", "_").replace(".", "_")


def unpack_front_end(folder: Path) -> Path:
    """The Python files are the same for every platform, so the one wheel that is pinned serves all."""
    pinned = ["--require-hashes", "-r", str(ROOT / "python/front-end.txt")]
    options = ["--quiet", "--no-deps", "--only-binary", ":all:", "--platform", "manylinux2014_x86_64"]
    subprocess.run([sys.executable, "-m", "pip", "download", *pinned, *options, "--dest", str(folder)], check=True)
    carried = folder / "carried"
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(
            carried, [name for name in wheel.namelist() if name.startswith("mxnet/") and name.endswith(".py")]
        )
    shutil.copy(ROOT / "LICENSE", carried)
    shutil.copy(ROOT / "python/NOTICE", carried)
    return carried


class Hook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise SystemExit("mxide has no editable install. Run make, and set MXNET_LIBRARY_PATH instead.")
        self.scratch = tempfile.TemporaryDirectory()
        build_data["force_include"][str(unpack_front_end(Path(self.scratch.name)))] = "mxide/carried"
        built = library()
        build_data["force_include"][str(built)] = f"mxide/libmxnet{built.suffix}"
        build_data["tag"] = f"py3-none-{os.environ.get('MXIDE_PLATFORM') or this_platform()}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
