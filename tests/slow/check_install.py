"""The wheel, a git URL and `make install`, each used from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from libraries import OURS, ROOT

PLAIN = {name: value for name, value in os.environ.items() if not name.startswith(("MXNET_", "PYTHON", "LD_"))}
WHICH = "import mxnet; print(mxnet.base._LIB._name)"


@pytest.fixture
def run(tmp_path):
    def run(*command, **variables):
        done = subprocess.run(command, cwd=tmp_path, env={**PLAIN, **variables}, text=True, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", directory, ROOT]
    subprocess.run(command, env={**PLAIN, "MXIDE_LIBRARY": str(OURS)}, check=True)
    return next(directory.glob("*.whl"))


def trains_on_ours(run, python):
    return re.match(r"accuracy (9\d|100)\.\d% on .*/mxide/libmxnet.so", run(python, ROOT / "examples/train.py"))


def test_the_wheel_swaps_the_library_until_it_is_uninstalled(run, wheel, tmp_path):
    run(sys.executable, "-m", "venv", "environment")
    python = tmp_path / "environment/bin/python"
    run(python, "-m", "pip", "install", "-q", wheel)
    assert trains_on_ours(run, python) and "instruction set" in run(python, "-m", "mxide")
    model = ["spirals-symbol.json", "spirals-0000.params"]
    assert "They agree." in run(python, "-m", "mxide", "check", *model, "--shape", "data=8,2")
    assert run(python, "-c", WHICH, MXNET_LIBRARY_PATH=str(OURS)).strip() == str(OURS)
    run(python, "-c", "import os, numpy; assert 'MXNET_LIBRARY_PATH' not in os.environ and 'int' not in vars(numpy)")
    run(python, "-m", "pip", "uninstall", "-qy", "mxide")
    assert run(python, "-c", "import numpy; numpy.bool = bool; " + WHICH).strip().endswith("/mxnet/libmxnet.so")


def test_a_git_url(run, tmp_path):
    run(sys.executable, "-m", "venv", "environment")
    python = tmp_path / "environment/bin/python"
    run(python, "-m", "pip", "install", "-q", f"git+file://{ROOT}", MXIDE_LIBRARY=str(OURS))
    assert trains_on_ours(run, python)


@pytest.mark.parametrize(("version", "numpy"), [("3.9", "numpy==1.23.5"), ("3.12", "numpy==2.0.2"), ("3.13", "numpy")])
def test_old_and_new_python_and_numpy(run, wheel, tmp_path, version, numpy):
    assert shutil.which("micromamba"), "install micromamba, which brings the other Pythons"
    run("micromamba", "create", "-qy", "-p", tmp_path / "environment", "-c", "conda-forge", f"python={version}", "pip")
    python = tmp_path / "environment/bin/python"
    run(python, "-m", "pip", "uninstall", "-qy", "setuptools")
    run(python, "-m", "pip", "install", "-q", "--no-deps", wheel, "mxnet==1.9.1")
    run(python, "-m", "pip", "install", "-q", numpy, "requests")
    assert trains_on_ours(run, python)
    run(python, "-c", "from mxnet import np; assert (np.array([1, 2]) * np.ones(2)).sum() == 3")


def test_an_install_serves_pkg_config_and_cmake(run, tmp_path):
    assert shutil.which("cmake"), "install the package cmake"
    run("make", "-C", ROOT, "-o", "all", "install", f"DESTDIR={tmp_path}", "PREFIX=/opt/mxide")
    prefix, source = tmp_path / "opt/mxide", ROOT / "examples/train_and_predict.c"
    flags = run("pkg-config", "--cflags", "--libs", "mxnet", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig").split()
    run("cc", source, *flags, "-o", "linked")
    lines = ["cmake_minimum_required(VERSION 3.10)", "project(demo C)", "find_package(mxnet REQUIRED)"]
    lines += [f"add_executable(demo {source})", "target_link_libraries(demo mxnet::mxnet)"]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    run("cmake", "-B", "built", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "built")
    assert "accuracy" in run("built/demo") and "accuracy" in run("./linked", LD_LIBRARY_PATH=f"{prefix}/lib")
    needed = re.findall(r"NEEDED.*\[(lib\w+|ld)", run("readelf", "-d", prefix / "lib/libmxnet.so"))
    assert set(needed) <= {"libc", "libm", "libgcc_s", "ld"}
