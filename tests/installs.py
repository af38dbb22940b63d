"""Installs the wheel in environments outside the checkout."""

import os
import re
import subprocess
import sys

from libraries import CALLS, ORIGINAL, OURS, ROOT

PLAIN = {name: value for name, value in os.environ.items() if not name.startswith(("MXNET_", "PYTHON", "LD_"))}
EARLIER_FRONT_END = ROOT / "tests/package/earlier_front_end.py"
WHICH = "import mxnet; print(mxnet.base._LIB._name)"


def run(folder, *command, **variables):
    done = subprocess.run(command, cwd=folder, env={**PLAIN, **variables}, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_wheels(folder):
    """Ours, and the one that is named mxnet."""
    projects = [ROOT, ROOT / "python/mxnet-wheel"]
    built = {"MXIDE_LIBRARY": str(OURS), "MXIDE_CALLS": str(CALLS)}
    run(folder, sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", *projects, **built)
    return next(folder.glob("mxide-*.whl")), next(folder.glob("mxnet-*.whl"))


class Environment:
    def __init__(self, folder, python=sys.executable):
        self.folder, self.program = folder, folder / "environment/bin/python"
        run(folder, python, "-m", "venv", "environment")

    def python(self, *arguments, **variables):
        return run(self.folder, self.program, *arguments, **variables)

    def install(self, *requirements, **variables):
        self.python("-m", "pip", "install", "-q", "--no-compile", *requirements, **variables)

    def trains_on_ours(self):
        return re.match(r"accuracy (9\d|100)\.\d% on .*/mxide/libmxnet.so", self.python(ROOT / "examples/train.py"))

    def check_front_end(self, *requirements):
        self.install(*requirements, "onnx", "onnxruntime", "pytest")
        self.python("-m", "pip", "uninstall", "-qy", "setuptools")
        self.python("-m", "pip", "check")
        checks = ROOT / "tests/package/check_front_end.py"
        options = ["-q", "--noconftest", "-c", os.devnull, "-p", "no:cacheprovider"]
        self.python("-m", "pytest", *options, checks, ORIGINAL=str(ORIGINAL))
