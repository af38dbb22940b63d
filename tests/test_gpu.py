"""The GPU back end without a GPU: its kit on an emulated driver, and then its kernels on the real NVRTC."""

import ctypes
import importlib.util
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mxnet as mx
import pytest
from gpu import emulation
from libraries import OURS, ROOT, environment

NVRTC = Path(importlib.util.find_spec("nvidia.cuda_nvrtc").submodule_search_locations[0]) / "lib"
REQUIRED = ["libnvrtc.so.12", "libcublas.so.12", "libcudnn.so.9"]
ARCH_MISMATCH = 3007
FAULTY_CHECKS = """
import os, emulation, mxnet as mx
def test_fault(): emulation.driver().emulated_fault(); mx.nd.ones(1, mx.gpu()).wait_to_read()
def test_crash(): os.abort()
def test_after(): assert mx.nd.ones(1, mx.gpu()).asscalar() == 1
"""


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    """The variables of a process that has the emulator's GPUs."""
    directory = Path(os.environ.get("EMULATOR_KERNELS") or tmp_path_factory.mktemp("emulator"))
    return environment(OURS, **emulation.build(directory))


@pytest.fixture
def kit(tmp_path):
    subprocess.run([sys.executable, ROOT / "ci/gpu_kit.py", tmp_path / "kit", OURS, ROOT / "build"], check=True)
    return tmp_path / "kit"


def run_kit(kit, variables, *stages):
    """Its exit status, and its report."""
    command = [sys.executable, kit / "run.py", kit.parent, "--processes", "1", "--patience", "10", "--stages", *stages]
    return subprocess.run(command, env=variables).returncode, (kit.parent / "report.txt").read_text()


def compile_log(nvrtc, path, architecture):
    program, log = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 20)
    source = path.read_bytes()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernel.cu", 0, None, None) == 0
    # The emulator has put the options in a comment on the first line.
    options = source.splitlines()[0].replace(b"sm_90", architecture).split()[1:]
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return f"{path}: {log.value.decode()}" if status else ""


def test_the_kit_passes_and_its_kernels_compile_for_real_gpus(kit, emulated):
    sizes = {path: path.stat().st_size for path in kit.rglob("*") if path.is_file()}
    # A library that is built for debugging is several times as large.
    is_for_release = OURS == (ROOT / "dist/lib/libmxnet.so").resolve()
    assert sum(size for path, size in sizes.items() if is_for_release or path.name != "libmxnet.so") < 40e6

    status, report = run_kit(kit, emulated, "libraries", "conformance", "checks", "defaults", "settings")
    assert status == 0 and "skipped" not in report, report
    fell_back = next(line for line in report.splitlines() if line.startswith("Through the CPU:")).split()[3:]
    assert fell_back == (ROOT / "tests/gpu/through_the_cpu.txt").read_text().split()

    _, nvrtc = (ctypes.CDLL(str(next(NVRTC.glob(f"lib{stem}.so.12*")))) for stem in ["nvrtc-builtins", "nvrtc"])
    jobs = [(path, gpu) for path in Path(emulated["EMULATOR_KERNELS"]).glob("*.cu") for gpu in [b"sm_52", b"sm_90"]]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = [log for log in pool.map(lambda job: compile_log(nvrtc, *job), jobs) if log]
    assert len(jobs) > 500 and not failures, failures[0]


def test_a_fault_or_a_crash_costs_the_kit_one_test(kit, emulated):
    (kit / "tests/gpu/check_defaults.py").write_text(FAULTY_CHECKS)
    (kit / "build/demo").unlink()
    status, report = run_kit(kit, emulated, "demo", "defaults")
    assert status == 1 and "demo: FAILED" in report and "1 died, 1 failed, 1 passed, 0 not run" in report
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in report and "died: tests/gpu/check_defaults.py::test_crash" in report


def test_what_a_step_of_each_model_asks_of_a_gpu(emulated):
    variables = {**emulated, "EMULATOR_ONLY_COUNTS": "1", "PYTHONPATH": str(ROOT / "tests/gpu")}
    table = subprocess.check_output([sys.executable, ROOT / "benches/gpu_counts.py"], env=variables, text=True)
    titles, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    counts = {name: dict(zip(titles[1:], map(float, cells))) for name, *cells in rows}
    for name in ["ResNet-50 inference, executor", "ResNet-50 inference, Gluon"]:
        assert 53 < counts[name]["launches"] <= 70 and counts[name]["replays"] == 1, table
    assert counts["ResNet-50 training, Gluon"]["replays"] >= 2, table
    # A forward pass with Dropout is not captured, so the third replay of BERT's is its backward pass.
    assert counts["narrow BERT training, Gluon"]["replays"] == 3, table
    assert counts["classifier training, Module"]["replays"] == 2, table
    # The one wait is for the result that ends the step.
    assert all((each["captures"], each["downloads"], each["waits"]) == (0, 1, 1) for each in counts.values()), table


@pytest.mark.skipif(mx.context.num_gpus() > 0, reason="this machine has a GPU")
def test_without_a_gpu_the_error_names_the_driver():
    with pytest.raises(mx.MXNetError, match=r"gpu\(0\) is not available: NVIDIA's GPU driver"):
        mx.nd.ones(1, mx.gpu())


def probe(variables, *operators, python_environment="/nonexistent"):
    """With no place to look for libraries but the loader's path and one environment's packages."""
    places = dict.fromkeys(["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"], python_environment)
    command = [sys.executable, "-Su", ROOT / "tests/gpu/probe.py", *operators]
    return subprocess.check_output(command, env={**variables, **places}, text=True, stderr=subprocess.STDOUT)


def linked(folder, emulated, *names):
    """The variables for a loader's path that has the emulator's driver, and the emulator under some other names."""
    for name in ["libcuda.so.1", *names]:
        (folder / name).symlink_to(Path(emulated["EMULATOR_KERNELS"]) / "libcuda.so.1")
    return {**emulated, "LD_LIBRARY_PATH": str(folder)}


has_no_toolkit = pytest.mark.skipif(Path("/usr/local/cuda").exists(), reason="its libraries would be found")


@has_no_toolkit
@pytest.mark.parametrize("missing", [REQUIRED, *([name] for name in REQUIRED)])
def test_a_driver_without_the_libraries_leaves_a_program_on_the_cpu(emulated, tmp_path, missing):
    variables = linked(tmp_path, emulated, *(name for name in REQUIRED if name not in missing))
    warning, *counts, allocation = probe(variables, "count", "count", "allocate").splitlines()
    assert counts == ["0 GPUs"] * 2 and "gpu(0) is not available" in allocation
    assert warning.startswith("mxide: no GPU is used") and warning.count("pip install nvidia-") == len(missing)


@has_no_toolkit
def test_libraries_of_other_versions_are_passed_over(emulated, tmp_path):
    others = ["libcudnn.so", "libcudnn.so.8", "libcublas.so", "libcublas.so.11", "libcublas.so.13"]
    variables = linked(tmp_path, emulated, "libnvrtc.so.12", *others)
    said = probe(variables, "dot")
    assert "cuBLAS is missing: pip install nvidia-cublas-cu12" in said and "cuDNN 9 is missing" in said
    (tmp_path / "libcudnn.so.9").symlink_to("libcudnn.so.8")
    newer = {"EMULATOR_DRIVER_VERSION": "13000", "EMULATOR_CUBLAS_VERSION": "13"}
    assert probe({**variables, **newer}, "count", "dot") == "2 GPUs\ndot ran\n"


@has_no_toolkit
@pytest.mark.parametrize(
    ("setting", "operator", "cause"),
    [
        ("DRIVER_VERSION=11080", "exp", "driver is for CUDA 11"),
        ("cuInit=12345", "exp", "did not start: cuInit failed with a status (12345)"),
        ("NVRTC_VERSION=11", "exp", "libnvrtc.so.12 is for CUDA 11"),
        ("CUBLAS_VERSION=10", "dot", "libcublas.so.12 is for CUDA 10"),
        ("CUDNN_VERSION=8", "Convolution", "libcudnn.so.9 is cuDNN 8"),
        ("CUDNN_CUDA_VERSION=13000", "Convolution", "is for CUDA 13, but the driver is for 12"),
    ],
)
def test_a_library_is_asked_for_its_version(emulated, setting, operator, cause):
    name, value = setting.split("=")
    assert cause in probe({**emulated, f"EMULATOR_{name}": value}, operator)


@pytest.mark.parametrize(
    ("settings", "outcome"),
    [
        ({"ARCHITECTURE": 70}, 'for sm_70. Maxwell, Pascal and Volta need cuDNN 9.10 (pip install "nvidia-cudnn-cu12<'),
        ({"ARCHITECTURE": 52, "CUDNN_MINOR_VERSION": 10}, "Convolution ran"),
        ({"ARCHITECTURE": 75}, "Convolution ran"),
        ({"cudnnGetConvolutionForwardAlgorithm_v7": ARCH_MISMATCH}, "nvidia-cudnn-cu12<9.11"),
        ({"cudnnConvolutionForward": ARCH_MISMATCH}, "nvidia-cudnn-cu12<9.11"),
    ],
)
def test_a_cudnn_without_kernels_for_the_gpu_is_an_error_that_names_the_right_one(emulated, settings, outcome):
    variables = {f"EMULATOR_{name}": str(value) for name, value in {**settings, "ONLY_COUNTS": 1}.items()}
    said = probe({**emulated, **variables}, "Convolution")
    assert outcome in said and "through the CPU" not in said


@has_no_toolkit
def test_libraries_are_found_in_the_layout_of_the_wheels_for_windows(emulated, tmp_path):
    """As there, each stand-in for cuDNN's DLLs loads only if those that it imports are loaded already."""
    packages = tmp_path / "lib/site-packages/nvidia"
    emulator = Path(emulated["EMULATOR_KERNELS"]) / "libcuda.so.1"
    nvrtc, cudnn = packages / "cu13/bin/x86_64", packages / "cudnn/lib"
    for folder in (nvrtc, cudnn):
        folder.mkdir(parents=True)
    (nvrtc / "libnvrtc.so.13").symlink_to(emulator)
    parts = [f"cudnn_{part}64_9.dll" for part in ["graph", "ops", "cnn"]]
    for index, name in enumerate([*parts, "libcudnn.so.9"]):
        imports = [f"-l:{part}" for part in parts[:index]] + [f"-L{cudnn}", f"-L{emulator.parent}", "-l:libcuda.so.1"]
        command = ["cc", "-shared", f"-Wl,-soname,{name},--no-as-needed", *imports, "-o", cudnn / name]
        subprocess.run(command, check=True)
    newer = {"EMULATOR_DRIVER_VERSION": "13000", "EMULATOR_NVRTC_VERSION": "13"}
    variables = {**linked(tmp_path, emulated, "libcublas.so.12"), **newer}
    assert probe(variables, "count", python_environment=str(tmp_path)) == "2 GPUs\n"


@pytest.mark.parametrize("is_on_the_loaders_path", [False, True])
def test_the_real_nvrtc_and_its_builtins_are_found_and_its_work_is_kept(emulated, tmp_path, is_on_the_loaders_path):
    """All but NVRTC is emulated here, and the emulator cannot run machine code."""
    if is_on_the_loaders_path:
        (tmp_path / "libnvrtc.so.12").symlink_to(NVRTC / "libnvrtc.so.12")
    variables = linked(tmp_path, emulated, "libcublas.so.12", "libcudnn.so.9")
    variables = {**variables, "MXIDE_CUDA_CACHE": str(tmp_path), "EMULATOR_ONLY_COUNTS": "1"}
    assert probe(variables, "exp", python_environment=sys.prefix) == "exp ran\n"
    assert [path.read_bytes()[:4] for path in tmp_path.glob("*.sm_90")] == [b"\x7fELF"]
