"""Says which library `import mxnet` loads, or runs a model on both libraries."""

from __future__ import annotations

import argparse
import ctypes
import sys

from . import check


def describe() -> None:
    import mxnet

    library, text = mxnet.base._LIB, ctypes.c_char_p()
    print(f"library: {library._name}")
    if not hasattr(library, "MXideDescribe"):
        print("It is not mxide's, since MXNET_LIBRARY_PATH names another.")
        return
    mxnet.base.check_call(library.MXideDescribe(ctypes.byref(text)))
    print((text.value or b"").decode())


def named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, dims = text.split("=")
    return name, tuple(map(int, dims.split(",")))


def main() -> int:
    parser = argparse.ArgumentParser("python -m mxide", description=__doc__)
    command = parser.add_subparsers(dest="command").add_parser("check", help=check.__doc__)
    command.add_argument("symbol", help="MODEL-symbol.json")
    command.add_argument("params", help="MODEL-0000.params")
    command.add_argument("--shape", type=named_shape, action="append", required=True, metavar="data=1,3,224,224")
    command.add_argument("--tolerance", type=float, default=1e-4, help="of the largest output; 1e-4 by default")
    given = parser.parse_args()
    if given.command == "check":
        return check.compare(given.symbol, given.params, dict(given.shape), given.tolerance)
    describe()
    return 0


if __name__ == "__main__":
    sys.exit(main())
