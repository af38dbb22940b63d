"""Adds to the wheel what is not in the repository: the library, MXNet's front end, and stubs that lead to that.

Building the library needs Cargo, unless MXIDE_LIBRARY names one that is already built. MXIDE_PLATFORM is then its tag,
and MXIDE_CALLS the module of python/calls, if the wheel is to have it.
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
PACKAGES = ["mxnet", "dmlc_tracker"]
# The front end makes many of its functions as it is imported, so no name is ruled out.
STUB = """from typing import Any

from mxide.carried.{module} import *

def __getattr__(name: str) -> Any: ...
"""


def library() -> Path:
    if built := os.environ.get("MXIDE_LIBRARY"):
        return Path(built).resolve()
    if not shutil.which("cargo"):
        raise SystemExit("Building mxide needs Rust's cargo; see https://rustup.rs")
    subprocess.run(["cargo", "build", "--release", "--locked", "-p", "mxide-capi"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / CARGOS_NAME


def compiled_calls() -> Path | None:
    if os.environ.get("MXIDE_LIBRARY"):
        return Path(built).resolve() if (built := os.environ.get("MXIDE_CALLS")) else None
    if sys.platform != "linux":
        return None
    command = ["cargo", "build", "--release", "--locked", "--manifest-path", "python/calls/Cargo.toml"]
    variables = {**os.environ, "PYO3_NO_PYTHON": "1", "CARGO_TARGET_DIR": "build/calls"}
    subprocess.run(command, cwd=ROOT, env=variables, check=True)
    return ROOT / "build/calls/release/libmxide_calls.so"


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
        sources = [name for name in wheel.namelist() if name.endswith(".py")]
        wheel.extractall(carried, [name for name in sources if name.split("/")[0] in PACKAGES])
    (carried / "__init__.py").touch()
    shutil.copy(ROOT / "LICENSE", carried)
    shutil.copy(ROOT / "python/NOTICE", carried)
    return carried


def write_stubs(carried: Path, stubs: Path) -> Path:
    """Type checkers and editors run no import hook, but they read a stub package (PEP 561)."""
    for source in (carried / "mxnet").rglob("*.py"):
        parts = [part for part in source.relative_to(carried).with_suffix("").parts if part != "__init__"]
        if all(part.isidentifier() for part in parts):
            stub = stubs / source.relative_to(carried / "mxnet").with_suffix(".pyi")
            stub.parent.mkdir(parents=True, exist_ok=True)
            stub.write_text(STUB.format(module=".".join(parts)))
    return stubs


class Hook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise SystemExit("mxide has no editable install. Run make, and set MXNET_LIBRARY_PATH instead.")
        self.scratch = tempfile.TemporaryDirectory()
        scratch, included = Path(self.scratch.name), build_data["force_include"]
        carried = unpack_front_end(scratch)
        included[str(carried)] = "mxide/carried"
        included[str(write_stubs(carried, scratch / "stubs"))] = "mxnet-stubs"
        for package in PACKAGES:
            included[str(shutil.copy(ROOT / "python/stand_in.py", scratch / f"{package}.py"))] = f"{package}.py"
        built = library()
        included[str(built)] = f"mxide/libmxnet{built.suffix}"
        if calls := compiled_calls():
            included[str(calls)] = "mxide/_calls.abi3.so"
        build_data["tag"] = f"py3-none-{os.environ.get('MXIDE_PLATFORM') or this_platform()}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
