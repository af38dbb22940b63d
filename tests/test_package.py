"""The wheels, in each kind of install. tests/slow/check_install.py has other Pythons, releases and installers."""

import os
import sys

import pytest
from installs import EARLIER_FRONT_END, WHICH, Environment, build_wheels, run
from libraries import ORIGINAL

PIP = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--no-deps"]

INTO_A_RUNNING_PROGRAM = f"""
import importlib.util, subprocess, sys, threading
sys.path.insert(0, "later")
assert importlib.util.find_spec("mxide") is None
subprocess.run([*{PIP}, "--target", "later", sys.argv[1]], check=True)
importlib.invalidate_caches()
sums = []
def work():
    import mxnet
    sums.append(mxnet.nd.ones(2).sum().asscalar())
threads = [threading.Thread(target=work) for _ in range(2)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
assert sums == [2, 2]
from mxnet.gluon import nn
{WHICH}
"""

# Left to itself, the tracker would look for an address outside this machine.
LAUNCH = """
import runpy, sys
import dmlc_tracker.tracker
dmlc_tracker.tracker.get_host_ip = lambda given: "127.0.0.1"
runpy.run_module("mxnet.tools.launch", run_name="__main__")
"""
NODE = """
import mxnet as mx
store = mx.kv.create("dist_sync")
open("workers", "w").write(str(store.num_workers))
"""


def python_of_a_bare_environment(folder, *arguments, path, **variables):
    """It reads no .pth file, and has the tests' packages but for the original."""
    packages = folder / "packages"
    if not packages.exists():
        packages.mkdir()
        for package in ORIGINAL.parent.parent.iterdir():
            if not package.name.startswith(("mxnet", "dmlc")):
                (packages / package.name).symlink_to(package)
    return run(folder, sys.executable, "-S", *arguments, PYTHONPATH=os.pathsep.join([*path, "packages"]), **variables)


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    return build_wheels(tmp_path_factory.mktemp("wheels"))


def test_a_requirement_of_mxnet_brings_ours_and_works_on_numpy_2(wheels, tmp_path):
    environment = Environment(tmp_path)
    environment.check_front_end("--find-links", wheels[0].parent, "mxnet==1.9.1", "numpy>=2")
    assert environment.python("-c", "from importlib.metadata import *; print(version('mxnet'))") == "1.9.1+mxide\n"
    assert "calls: compiled" in environment.python("-m", "mxide")
    (tmp_path / "typed.py").write_text("import mxnet as mx\nfrom mxnet.gluon.nn import Dense\nmx.nd.relu(Dense(1))")
    run(tmp_path, sys.executable, "-m", "mypy", "--python-executable", environment.program, "typed.py")


def test_plain_folders(wheels, tmp_path):
    """These share one test, so that a run on several processes builds the wheel no more often."""

    def python(*arguments, path=("later",), **variables):
        return python_of_a_bare_environment(tmp_path, *arguments, path=path, **variables).strip()

    ours = str(tmp_path / "later/mxide/libmxnet.so")
    assert python("-c", INTO_A_RUNNING_PROGRAM, wheels[0], path=[]) == ours
    assert (tmp_path / "later/mxide.start").read_text() == "mxide:activate\n"

    # MXNet 1.6, before ours on the path and after it.
    run(tmp_path, *PIP, "--target", "earlier", "mxnet==1.6.0")
    assert python(EARLIER_FRONT_END, path=["later", "earlier"]) == f"1.6.0 {ours}"
    assert "calls: through ctypes" in python("-m", "mxide", path=["later", "earlier"])
    assert python("-c", f"import mxide; mxide.activate(); {WHICH}", path=["earlier", "later"]) == ours

    # A release that is not served, and whose library does not load.
    libinfo = tmp_path / "earlier/mxnet/libinfo.py"
    libinfo.write_text(libinfo.read_text().replace('"1.6.0"', '"1.0.0.post4"'))
    libinfo.with_name("libmxnet.so").write_text("for another system")
    version = "import mxnet.gluon; print(mxnet.__version__, mxnet.base._LIB._name)"
    assert python("-c", version, path=["later", "earlier"]) == f"1.9.1 {ours}"

    (tmp_path / "node.py").write_text(NODE)
    job = ["-n", "1", "--launcher", "local", f"{sys.executable} -S node.py"]
    python("-c", LAUNCH, *job, DMLC_NODE_HOST="127.0.0.1")
    assert (tmp_path / "workers").read_text() == "1"
