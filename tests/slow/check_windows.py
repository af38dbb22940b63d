"""The tarball and the wheel for Windows. Programs run under Wine, or directly on Windows."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import lief
import pytest
from cross import ABIS, CONFORMANCE, DEMO, EXTENSION, compile_c, declared_functions, read_from_wheel, run, unpack

TARGET = "x86_64-windows-gnu"
HERE = Path(__file__).parent
# No one code page has all these letters.
FOREIGN = "größe-数据"
SYSTEM_LIBRARY = r"(api-ms-win-[\w-]+|bcryptprimitives|iphlpapi|kernel32|ntdll|userenv|ws2_32)\.dll"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return unpack("windows-x86_64", tmp_path_factory.mktemp("tarball"))


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    """What comes before a program in a command."""
    if sys.platform == "win32":
        yield []
        return
    home = tmp_path_factory.mktemp("wine")
    # Wine would offer to download Mono and Gecko. It takes the encoding of file names from the locale.
    settings = ["env", f"WINEPREFIX={home}", "WINEDLLOVERRIDES=mscoree,mshtml=", "WINEDEBUG=-all", "LC_ALL=C.UTF-8"]
    # Wine's services would keep a pipe open, so they start here, without one, and stay until they are stopped.
    subprocess.run([*settings, "wineserver", "--persistent"], check=True)
    subprocess.run([*settings, "wineboot", "--init"], check=True)
    random_library = home / "drive_c/windows/system32/bcryptprimitives.dll"
    if not random_library.exists():
        compile_c(home, TARGET, "-shared", HERE / "wine_random.c", "-o", random_library)
    yield [*settings, "wine"]
    subprocess.run([*settings, "wineserver", "--kill"], check=True)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / FOREIGN).mkdir()
    return tmp_path / FOREIGN


def build_program(folder, prefix, *arguments):
    """Links it through the import library, and puts the DLL beside it."""
    compile_c(folder, TARGET, *arguments, f"-I{prefix}/include", prefix / "lib/libmxnet.lib", "-o", "program.exe")
    shutil.copy(prefix / "lib/libmxnet.dll", folder)
    return folder / "program.exe"


@pytest.mark.parametrize("abi", ABIS)
def test_the_dll_exports_the_c_api_and_needs_only_windows(prefix, abi):
    library = lief.PE.parse(prefix / ABIS[abi] / "lib/libmxnet.dll")
    assert {function.name for function in library.exported_functions} == declared_functions(prefix / ABIS[abi], TARGET)
    assert [name for name in library.libraries if not re.fullmatch(SYSTEM_LIBRARY, name.lower())] == []


@pytest.mark.parametrize("abi", ABIS)
def test_the_dll_conforms(prefix, launcher, folder, abi):
    program = build_program(folder, prefix / ABIS[abi], *CONFORMANCE, "-pthread", "-lws2_32")
    compile_c(folder, TARGET, "-shared", EXTENSION, "-o", "extension.dll")
    assert " 0 failed" in run(folder, *launcher, program, CONFORMANCE_EXTENSION="extension.dll")


def test_the_demo_trains_saves_over_its_checkpoint_and_serves_it(prefix, launcher, folder):
    program = build_program(folder, prefix, DEMO)
    checkpoint, link = folder / "shapes-0001.params", folder / "link.params"
    checkpoint.write_text("an older checkpoint")
    os.link(checkpoint, link)
    printed = run(folder, *launcher, program)
    assert float(re.findall(r"accuracy +([\d.]+)%", printed)[-1]) > 95
    assert re.findall(r"saw a (\w+)", printed) == ["square", "plus", "cross", "ring"]
    assert b"arg:conv1_weight" in checkpoint.read_bytes() and checkpoint.samefile(link)
    assert list(folder.glob(".mxide-*")) == []


def test_a_host_that_loads_the_dll_as_python_does(prefix, launcher, folder):
    compile_c(folder, TARGET, HERE / "windows_host.c", "-o", "host.exe")
    shutil.copy(prefix / "lib/libmxnet.dll", folder)
    run(folder, *launcher, folder / "host.exe")
    assert json.loads((folder / f"{FOREIGN}.json").read_bytes())["nodes"][0]["name"] == "data"
    assert "traceEvents" in json.loads((folder / "profile.json").read_bytes())
    assert list(folder.glob(".mxide-*")) == []


def test_the_wheel_carries_the_dll(prefix):
    assert read_from_wheel("win_amd64", "mxide/libmxnet.dll") == (prefix / "lib/libmxnet.dll").read_bytes()
