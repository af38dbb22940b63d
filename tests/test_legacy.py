"""The 2017 library's registry, from which the Haskell package generates its functions.

To accept a change of it: python tests/test_legacy.py > tests/fixtures/legacy_registry.txt
"""

import ctypes
import subprocess
import sys

from libraries import LEGACY, ROOT
from programs import run


def describe_registry():
    """Each name with its operator's, and the arguments' names and type texts."""
    library, count, names = ctypes.CDLL(str(LEGACY)), ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    assert library.MXListAllOpNames(ctypes.byref(count), ctypes.byref(names)) == 0
    for name in sorted(names[: count.value]):
        handle, real_name, summary = ctypes.c_void_p(), ctypes.c_char_p(), ctypes.c_char_p()
        columns = [ctypes.POINTER(ctypes.c_char_p)() for _ in range(3)]
        assert library.NNGetOpHandle(name, ctypes.byref(handle)) == 0
        assert library.NNGetOpInfo(handle, *map(ctypes.byref, [real_name, summary, count, *columns]), None) == 0
        arguments = b"; ".join(columns[0][at] + b": " + columns[1][at] for at in range(count.value))
        yield (name + (b"(" + arguments + b")" if name == real_name.value else b" = " + real_name.value)).decode()


def test_the_registry_is_as_it_was():
    snapshot = (ROOT / "tests/fixtures/legacy_registry.txt").read_text()
    assert subprocess.check_output([sys.executable, __file__], text=True).splitlines() == snapshot.splitlines()


def test_it_is_installed_on_request(tmp_path):
    run("make", "--old-file=all", "install", "ABI=legacy", f"PREFIX={tmp_path}", cwd=ROOT)
    assert run("pkg-config", "--modversion", "mxnet", PKG_CONFIG_PATH=tmp_path / "lib/pkgconfig") == "0.12.1\n"
    assert (tmp_path / "lib/libmxnet.so").read_bytes() == LEGACY.read_bytes()
    assert "MXDumpProfile(void)" in (tmp_path / "include/mxnet/c_api.h").read_text()


if __name__ == "__main__":
    print(*describe_registry(), sep="\n")
