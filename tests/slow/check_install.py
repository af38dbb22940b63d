"""The wheels and the tarballs that make builds, and the other ways to install, each used from outside the checkout."""

import hashlib
import re
import shutil
import tarfile

import pytest
from installs import EARLIER_FRONT_END, WHICH, Environment, run
from libraries import OURS, ROOT

BUILD = ROOT / "build"
MOST_WHEEL_BYTES = 25_000_000


def wheel(architecture="x86_64"):
    (found,) = BUILD.glob(f"mxide-*manylinux2014_{architecture}.whl")
    return found


def from_conda(folder, *packages):
    assert shutil.which("micromamba"), "install micromamba, which brings other Pythons and an old glibc"
    run(folder, "micromamba", "create", "-qy", "-p", folder / "conda", "-c", "conda-forge", *packages)
    return folder / "conda"


def environment_of(folder, version):
    return Environment(folder, from_conda(folder, f"python={version}") / "bin/python")


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_auditwheel_accepts_the_wheel(architecture):
    verdict = " ".join(run(ROOT, BUILD / "tools/bin/auditwheel", "show", wheel(architecture)).split())
    assert f'consistent with the following platform tag: "manylinux_2_17_{architecture}"' in verdict
    assert wheel(architecture).stat().st_size < MOST_WHEEL_BYTES


def conformance_suite(folder, architecture, compiler, *options):
    """Builds it against the tarball, and gives the tarball's folder of libraries."""
    with tarfile.open(BUILD / f"mxide-linux-{architecture}.tar.gz") as tarball:
        tarball.extractall(folder)
    sources = sorted((ROOT / "capi-tests").glob("*.c"))
    flags = ["-std=c99", "-O1", "-D_XOPEN_SOURCE=700", "-Imxide/include", "-Lmxide/lib", "-lmxnet", "-lm", "-pthread"]
    run(folder, *compiler, *sources, *flags, *options, "-o", "conformance")
    return folder / "mxide/lib"


def test_the_tarball_conforms_on_glibc_2_17(tmp_path):
    conda = from_conda(tmp_path, "sysroot_linux-64=2.17", "gcc_impl_linux-64")
    old, compiler = conda / "x86_64-conda-linux-gnu/sysroot/lib64", str(conda / "bin/x86_64-conda-linux-gnu-gcc")
    # An old-style search path also serves the library's own needs.
    paths = f"-Wl,--disable-new-dtags,-rpath,{old}:{conda}/lib:{tmp_path}/mxide/lib"
    conformance_suite(tmp_path, "x86_64", [compiler], paths, f"-Wl,--dynamic-linker,{old}/ld-linux-x86-64.so.2")
    assert f"{old}/libc.so.6" in run(tmp_path, "./conformance", LD_TRACE_LOADED_OBJECTS="1")
    assert " 0 failed" in run(ROOT, tmp_path / "conformance", CC=compiler)


def test_the_arm_tarball_conforms_under_qemu(tmp_path):
    libraries = conformance_suite(tmp_path, "aarch64", ["aarch64-linux-gnu-gcc"])
    emulate = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", f"LD_LIBRARY_PATH={libraries}"]
    assert " 0 failed" in run(ROOT, *emulate, tmp_path / "conformance", CC="aarch64-linux-gnu-gcc")


@pytest.mark.parametrize("version", ["3.13", "3.14"])
def test_new_pythons(tmp_path, version):
    environment = environment_of(tmp_path, version)
    environment.check_front_end("--find-links", BUILD, "mxnet==1.9.1", "numpy>=2")
    assert environment.trains_on_ours()


def test_the_oldest_python_and_numpy(tmp_path):
    environment = environment_of(tmp_path, "3.8")
    environment.install(wheel(), "numpy==1.19.*")
    assert environment.trains_on_ours() and "instruction set" in environment.python("-m", "mxide")
    assert "lacks: none" in environment.python("-m", "mxide", "inspect", "spirals-symbol.json")
    model = ["spirals-symbol.json", "spirals-0000.params", "--shape", "data=8,2"]
    for is_first in [True, False]:
        shown = environment.python("-m", "mxide", "check", *model, XDG_CACHE_HOME=str(tmp_path / "cache"))
        assert "They agree." in shown and ("Fetching" in shown) == is_first


def fingerprints(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def test_an_installed_front_end_is_used_and_left_alone(tmp_path):
    environment = Environment(tmp_path)
    environment.install("mxnet==1.8.0.post0", "numpy==1.23.5")
    (package,) = tmp_path.glob("environment/lib/*/site-packages/mxnet")
    before = fingerprints(package)
    environment.install(wheel())
    assert environment.trains_on_ours() and f"1.8.0 in {package}" in environment.python("-m", "mxide")
    assert environment.python("-c", WHICH, MXNET_LIBRARY_PATH=str(OURS)).strip() == str(OURS)
    environment.python("-m", "pip", "uninstall", "-qy", "mxide")
    assert fingerprints(package) == before
    assert environment.python("-c", WHICH).strip() == str(package / "libmxnet.so")


@pytest.mark.parametrize(
    ("python", "release", "numpy"),
    [
        ("3.6", "1.4.1", "1.14"),
        ("3.7", "1.5.1", "1.16"),
        ("3.7", "1.6.0", "1.21"),
        ("3.8", "1.7.0.post2", "1.23"),
        ("3.12", "1.6.0", "1.26"),
    ],
)
def test_an_earlier_release_keeps_its_python_and_its_front_end(tmp_path, python, release, numpy):
    environment = environment_of(tmp_path, python)
    environment.install("--upgrade", "pip")
    environment.install(f"mxnet=={release}", f"numpy=={numpy}.*", wheel())
    environment.python("-m", "pip", "check")
    assert environment.python(EARLIER_FRONT_END).startswith(release[:5]) and environment.trains_on_ours()
    assert "lacks: none" in environment.python("-m", "mxide", "inspect", "spirals-symbol.json")
    assert "They agree." in environment.python("-m", "mxide", "check", "spirals-symbol.json", "--shape", "data=8,2")


def test_a_later_front_end_keeps_its_library(tmp_path):
    environment = Environment(tmp_path)
    environment.install("mxnet==2.0.0b1", "numpy==1.23.5", wheel())
    said, *_, library = environment.python("-c", f"import sys; sys.stderr = sys.stdout; {WHICH}").splitlines()
    assert "keeps its own library" in said and library.endswith("/site-packages/mxnet/libmxnet.so")


SERVICE = """
import mxnet as mx, mxide
from mxnet import gluon
net = gluon.SymbolBlock.imports("spirals-symbol.json", "data", "spirals-0000.params")
print(mxide.is_loaded(), net(mx.nd.array([[1, 0], [-1, 0]])).argmax(1).asnumpy())
"""


@pytest.mark.parametrize("beside", [["numpy>=2"], ["mxnet==1.9.1", "numpy==1.23.5"]], ids=["alone", "beside"])
def test_a_frozen_program_serves_a_model(tmp_path, beside):
    environment = Environment(tmp_path)
    environment.install(wheel(), "pyinstaller", *beside)
    assert environment.trains_on_ours()
    (tmp_path / "service.py").write_text(SERVICE)
    expected = environment.python("service.py")
    environment.python("-m", "PyInstaller", "--log-level=ERROR", "service.py")
    shutil.rmtree(tmp_path / "environment")
    assert run(tmp_path, "dist/service/service") == expected and expected.startswith("True")
    assert [path.parent.name for path in tmp_path.glob("dist/**/libmxnet.so") if not path.is_symlink()] == ["mxide"]


def test_uv_resolves_mxnet_to_ours(tmp_path):
    environment = Environment(tmp_path)
    environment.install("uv")
    environment.python("-m", "uv", "pip", "install", "-q", "--find-links", BUILD, "mxnet==1.9.1")
    assert environment.trains_on_ours() and not list(tmp_path.glob("environment/lib/*/site-packages/mxnet"))


def test_an_editor_finds_the_front_end(tmp_path):
    environment = Environment(tmp_path)
    environment.install(wheel(), "jedi")
    source = "from mxnet.gluon import nn; nn.Dense"
    found = environment.python("-c", f"import jedi; print(jedi.Script({source!r}).infer()[0].module_path)")
    assert found.strip().endswith("carried/mxnet/gluon/nn/basic_layers.py")


@pytest.mark.parametrize("way", ["git", "sdist and uv"])
def test_from_source(tmp_path, way):
    environment = Environment(tmp_path)
    if way == "git":
        environment.install(f"git+file://{ROOT}", MXIDE_LIBRARY=str(OURS))
    else:
        environment.install("uv")
        environment.python("-m", "uv", "build", "-q", "--sdist", "-o", tmp_path, ROOT)
        (sdist,) = tmp_path.glob("*.tar.gz")
        with tarfile.open(sdist) as archive:
            assert any(name.endswith("/Cargo.lock") for name in archive.getnames())
        environment.python("-m", "uv", "pip", "install", "-q", sdist, MXIDE_LIBRARY=str(OURS))
    assert environment.trains_on_ours()
    environment.python("-c", "import sys, numpy; assert 'mxnet' not in sys.modules and 'int' not in vars(numpy)")


def test_an_install_serves_pkg_config_and_cmake(tmp_path):
    assert shutil.which("cmake"), "install the package cmake"
    run(tmp_path, "make", "-C", ROOT, "-o", "all", "install", f"DESTDIR={tmp_path}", "PREFIX=/opt/mxide")
    prefix, source = tmp_path / "opt/mxide", ROOT / "examples/train_and_predict.c"
    flags = run(tmp_path, "pkg-config", "--cflags", "--libs", "mxnet", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig")
    run(tmp_path, "cc", source, *flags.split(), "-o", "linked")
    lines = ["cmake_minimum_required(VERSION 3.10)", "project(demo C)", "find_package(mxnet REQUIRED)"]
    lines += [f"add_executable(demo {source})", "target_link_libraries(demo mxnet::mxnet)"]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    run(tmp_path, "cmake", "-B", "built", f"-DCMAKE_PREFIX_PATH={prefix}")
    run(tmp_path, "cmake", "--build", "built")
    assert "accuracy" in run(tmp_path, "built/demo")
    assert "accuracy" in run(tmp_path, "./linked", LD_LIBRARY_PATH=f"{prefix}/lib")
    needed = re.findall(r"NEEDED.*\[(lib\w+|ld)", run(tmp_path, "readelf", "-d", prefix / "lib/libmxnet.so"))
    assert set(needed) <= {"libc", "libm", "libgcc_s", "ld"}
