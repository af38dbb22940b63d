"""Builds the wheel: the `mxide` package, the library, and the one line that Python runs at start-up.

It needs Cargo, unless MXIDE_LIBRARY names a library that is already built.
"""

from __future__ import annotations

import base64
import hashlib
import os
import platform
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VERSION = re.findall(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.M)[0]
METADATA = f"""Metadata-Version: 2.1
Name: mxide
Version: {VERSION}
Summary: A replacement for MXNet's library
License: Apache-2.0
Requires-Python: >=3.9
Requires-Dist: mxnet==1.9.1
Description-Content-Type: text/markdown

"""


def library() -> Path:
    if built := os.environ.get("MXIDE_LIBRARY"):
        return Path(built)
    if not shutil.which("cargo"):
        raise SystemExit("Building mxide needs Rust's cargo; see https://rustup.rs")
    subprocess.run(["cargo", "build", "--release", "--locked", "-p", "mxide-capi"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/libmxnet.so"


def record_line(name: str, contents: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(contents)}\n"


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    tag, information = f"py3-none-linux_{platform.machine()}", f"mxide-{VERSION}.dist-info"
    files = {f"mxide/{path.name}": path.read_bytes() for path in sorted((ROOT / "python/mxide").glob("*.py"))}
    files |= {
        "mxide/libmxnet.so": library().read_bytes(),
        "mxide.pth": b"import mxide; mxide.activate()\n",
        f"{information}/LICENSE": (ROOT / "LICENSE").read_bytes(),
        f"{information}/METADATA": METADATA.encode() + (ROOT / "README.md").read_bytes(),
        f"{information}/WHEEL": f"Wheel-Version: 1.0\nGenerator: mxide\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
    }
    record = "".join(record_line(name, contents) for name, contents in files.items()) + f"{information}/RECORD,,\n"
    name = f"mxide-{VERSION}-{tag}.whl"
    with zipfile.ZipFile(Path(wheel_directory) / name, "w", zipfile.ZIP_DEFLATED) as wheel:
        for path, contents in {**files, f"{information}/RECORD": record.encode()}.items():
            wheel.writestr(path, contents)
    return name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    stem, target = f"mxide-{VERSION}", Path(sdist_directory).resolve() / f"mxide-{VERSION}.tar.gz"
    options = [f"--prefix={stem}/", f"--add-virtual-file={stem}/PKG-INFO:{METADATA}", "-o", str(target)]
    subprocess.run(["git", "archive", *options, "HEAD"], cwd=ROOT, check=True)
    return target.name
