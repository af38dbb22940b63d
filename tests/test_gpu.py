"""The GPU back end without a GPU: its checks on an emulated driver, and then its kernels on the real NVRTC."""

import ctypes
import importlib.util
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mxnet as mx
import pytest
from libraries import OURS, ROOT, environment

EMULATOR = ROOT / "tests/gpu/emulator"


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    """The variables of a process that has the emulator's GPUs."""
    directory = Path(os.environ.get("EMULATOR_KERNELS") or tmp_path_factory.mktemp("emulator"))
    flags = ["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", f'-DHEADERS="{EMULATOR}"']
    subprocess.run(["g++", *flags, *EMULATOR.glob("*.cpp"), "-o", directory / "libcuda.so.1", "-lm"], check=True)
    for name in ["cuda", "nvrtc", "cublas", "cudnn"]:
        (directory / f"lib{name}.so").unlink(missing_ok=True)
        (directory / f"lib{name}.so").symlink_to("libcuda.so.1")
    paths = {"LD_LIBRARY_PATH": f"{directory}:{OURS.parent}", "MXIDE_CUDA_CACHE": str(directory / "cache")}
    return environment(OURS, EMULATOR_KERNELS=str(directory), GPU_TYPES="first", **paths)


def compile_log(nvrtc, path, architecture):
    program, log = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 20)
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), path.read_bytes(), b"kernel.cu", 0, None, None) == 0
    options = (ctypes.c_char_p * 3)(b"--std=c++17", b"-default-device", b"-arch=" + architecture)
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return f"{path}: {log.value.decode()}" if status else ""


def test_kernels_agree_with_the_cpu_and_compile_for_real_gpus(emulated):
    checks = sorted((ROOT / "tests/gpu").glob("check_*.py"))
    run = subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", *checks], env=emulated, cwd=ROOT)
    assert run.returncode == 0
    package = Path(importlib.util.find_spec("nvidia.cuda_nvrtc").submodule_search_locations[0])
    _, nvrtc = (ctypes.CDLL(str(next(package.glob(f"lib/lib{stem}.so.12*")))) for stem in ["nvrtc-builtins", "nvrtc"])
    jobs = [(path, gpu) for path in Path(emulated["EMULATOR_KERNELS"]).glob("*.cu") for gpu in [b"sm_75", b"sm_90"]]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = [log for log in pool.map(lambda job: compile_log(nvrtc, *job), jobs) if log]
    assert len(jobs) > 500 and not failures, failures[0]


def test_the_conformance_suite_with_gpus(emulated):
    subprocess.run([ROOT / "build/conformance"], env=emulated, check=True)


@pytest.mark.skipif(mx.context.num_gpus() > 0, reason="this machine has a GPU")
def test_without_a_gpu_the_error_names_the_driver():
    with pytest.raises(mx.MXNetError, match=r"gpu\(0\) is not available: NVIDIA's GPU driver"):
        mx.nd.ones(1, mx.gpu())


def test_the_real_nvrtc_is_found_in_its_pip_package_and_its_work_is_kept(emulated, tmp_path):
    """Only the driver is emulated here, and it cannot run machine code."""
    (tmp_path / "libcuda.so").symlink_to(Path(emulated["EMULATOR_KERNELS"]) / "libcuda.so.1")
    paths = dict.fromkeys(["LD_LIBRARY_PATH", "EMULATOR_KERNELS", "MXIDE_CUDA_CACHE"], str(tmp_path))
    command = [sys.executable, "-c", "import mxnet; mxnet.nd.ones(2, mxnet.gpu()).wait_to_read()"]
    subprocess.run(command, env={**emulated, **paths}, capture_output=True)
    assert [path.read_bytes()[:4] for path in tmp_path.glob("*.sm_90")] == [b"\x7fELF"]
