"""NVIDIA's own cuBLAS, cuDNN and NCCL, as far as they go without a GPU. `make test-gpu-libraries` installs them."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import emulation
import pytest
from libraries import OURS, ROOT, environment

NVIDIA = Path(os.environ.get("NVIDIA_PACKAGES", ROOT / "build/nvidia")) / "nvidia"
FILES = {"cublas": "libcublas.so.12", "cudnn": "libcudnn.so.9", "nccl": "libnccl.so.2"}
DESCRIBE = """
import emulation, pytest, sys
with emulation.counting() as counts:
    status = pytest.main(["-q", "tests/gpu/check_operators.py", "-k", "nn-Convolution or nn-Deconvolution"])
sys.exit(status or counts["real descriptors"] < 100)
"""


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    return environment(OURS, **emulation.build(tmp_path_factory.mktemp("emulator")))


@pytest.mark.parametrize("name", FILES)
def test_every_function_that_we_call_is_there(name):
    library = ctypes.CDLL(str(NVIDIA / name / "lib" / FILES[name]))
    text = "".join(path.read_text() for path in (ROOT / "src/cuda").rglob("*.rs"))
    functions = re.findall(rf'(?:{name}::|"|ask!\()({name}[A-Z]\w+)[("]', text)
    assert len(functions) > 4 and [function for function in functions if not hasattr(library, function)] == []


def test_their_versions_are_accepted_and_their_failures_are_errors(emulated, tmp_path):
    for name in ["libcuda.so.1", "libnvrtc.so.12"]:
        (tmp_path / name).symlink_to(Path(emulated["EMULATOR_KERNELS"]) / name)
    # They are found as pip leaves them, and then fail, since they can tell the emulator from a driver.
    (tmp_path / "lib/python3").mkdir(parents=True)
    (tmp_path / "lib/python3/site-packages").symlink_to(NVIDIA.parent)
    variables = {**emulated, "LD_LIBRARY_PATH": str(tmp_path), "VIRTUAL_ENV": str(tmp_path)}
    command = [sys.executable, ROOT / "tests/gpu/probe.py", "dot", "Convolution"]
    said = subprocess.check_output(command, env=variables, text=True)
    assert "cublasCreate_v2 failed with CUBLAS_STATUS_" in said and "cudnnCreate failed with CUDNN_STATUS_" in said


def test_cudnn_accepts_our_descriptors(emulated):
    real = {"EMULATOR_REAL_CUDNN": str(NVIDIA / "cudnn/lib" / FILES["cudnn"]), "PYTHONPATH": str(ROOT / "tests/gpu")}
    subprocess.run([sys.executable, "-c", DESCRIBE], env={**emulated, **real}, cwd=ROOT, check=True)
