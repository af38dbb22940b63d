"""What the checks of the builds for Windows and macOS share. They need only the tools of ci/requirements.txt."""

import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
CONFORMANCE = sorted((ROOT / "capi-tests").glob("*.c"))
EXTENSION = ROOT / "capi-tests/extension/library.c"
DEMO = ROOT / "examples/train_and_predict.c"
# Where each library lies in a tarball.
ABIS = {"v1": ".", "legacy": "legacy"}


def run(folder, *command, **variables):
    variables = {name: str(value) for name, value in variables.items()}
    options = {"capture_output": True, "encoding": "utf-8", "errors": "replace"}
    done = subprocess.run(command, cwd=folder, env={**os.environ, **variables}, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compile_c(folder, target, *arguments):
    checks = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-O1"]
    return run(folder, sys.executable, "-m", "ziglang", "cc", "-target", target, *checks, *arguments)


def unpack(name, folder):
    with tarfile.open(BUILD / f"mxide-{name}.tar.gz") as tarball:
        tarball.extractall(folder, filter="data")
    return folder / "mxide"


def declared_functions(prefix, target):
    include = prefix / "include"
    texts = [compile_c(prefix, target, "-E", "-P", "-xc", f"-I{include}", header) for header in include.rglob("*.h")]
    return set(re.findall(r"\b((?:MX|NN)\w+)\(", "".join(texts)))


def read_from_wheel(tag, name):
    (path,) = BUILD.glob(f"mxide-*-py3-none-{tag}.whl")
    with zipfile.ZipFile(path) as wheel:
        return wheel.read(name)
