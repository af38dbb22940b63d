"""The tarball and the wheel for macOS. Any system can examine them, but programs run only on a Mac."""

import hashlib
import struct
import sys

import lief
import pytest
from cross import ABIS, CONFORMANCE, DEMO, compile_c, declared_functions, read_from_wheel, run, unpack

TARGET = "aarch64-macos"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return unpack("macos-aarch64", tmp_path_factory.mktemp("tarball"))


@pytest.mark.parametrize("abi", ABIS)
def test_the_dylib_exports_the_c_api_and_needs_only_macos(prefix, abi):
    library = lief.parse(prefix / ABIS[abi] / "lib/libmxnet.dylib")
    assert library.header.cpu_type == lief.MachO.Header.CPU_TYPE.ARM64
    assert list(library.build_version.minos) == [11, 0, 0]
    exported = {symbol.name.removeprefix("_") for symbol in library.exported_symbols}
    assert exported == declared_functions(prefix / ABIS[abi], TARGET)
    # The first is its own name.
    assert [named.name for named in library.libraries] == ["@rpath/libmxnet.dylib", "/usr/lib/libSystem.B.dylib"]


@pytest.mark.parametrize("abi", ABIS)
def test_the_signature_covers_the_file_as_it_is(prefix, abi):
    """Apple silicon kills a process that loads a page whose hash differs, and the file is stripped after the link."""
    path = prefix / ABIS[abi] / "lib/libmxnet.dylib"
    contents = path.read_bytes()
    library = lief.parse(path)
    signed_len = library.code_signature.data_offset
    directory = contents[contents.index(bytes.fromhex("fade0c02"), signed_len) :]
    (hashes_start,) = struct.unpack_from(">I", directory, 16)
    page_len = 1 << directory[39]
    pages = (contents[start : min(start + page_len, signed_len)] for start in range(0, signed_len, page_len))
    assert directory[hashes_start:].startswith(b"".join(hashlib.sha256(page).digest() for page in pages))


@pytest.mark.parametrize(
    ("abi", "sources", "verdict"),
    [("v1", CONFORMANCE, " 0 failed"), ("legacy", CONFORMANCE, " 0 failed"), ("v1", [DEMO], "saw a ring")],
    ids=["conformance", "legacy conformance", "demo"],
)
def test_a_program_links_and_on_a_mac_runs(prefix, tmp_path, abi, sources, verdict):
    home = prefix / ABIS[abi]
    linking = [f"-I{home}/include", f"-L{home}/lib", "-lmxnet", f"-Wl,-rpath,{home}/lib"]
    compile_c(tmp_path, TARGET, *sources, *linking, "-o", "program")
    program = lief.parse(tmp_path / "program")
    assert "@rpath/libmxnet.dylib" in [named.name for named in program.libraries]
    if sys.platform == "darwin":
        assert verdict in run(tmp_path, "./program")


def test_the_wheel_carries_the_dylib(prefix):
    assert read_from_wheel("macosx_11_0_arm64", "mxide/libmxnet.dylib") == (prefix / "lib/libmxnet.dylib").read_bytes()
