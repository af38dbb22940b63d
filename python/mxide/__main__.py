"""Says which library `import mxnet` loads, or works on a saved model."""

from __future__ import annotations

import argparse
import ctypes
import sys
from pathlib import Path

from .commands import check, convert, inspect


def describe() -> int:
    import mxnet

    library, text = mxnet.base._LIB, ctypes.c_char_p()
    print(f"front end: {mxnet.__version__} in {Path(mxnet.__file__).parent}")
    print(f"library: {library._name}")
    if not hasattr(library, "MXideDescribe"):
        print("It is not mxide's.")
        return 0
    mxnet.base.check_call(library.MXideDescribe(ctypes.byref(text)))
    print((text.value or b"").decode())
    return 0


def named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, dims = text.split("=")
    return name, tuple(map(int, dims.split(",")))


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser("python -m mxide", description=__doc__)
    commands = whole.add_subparsers(dest="command")

    def command(name: str, summary: str | None) -> argparse.ArgumentParser:
        one = commands.add_parser(name, help=summary, description=summary)
        shape = "an input's shape; give one for each input"
        one.add_argument("--shape", type=named_shape, action="append", default=[], metavar="data=1,3,8,8", help=shape)
        return one

    inspecting = command("inspect", inspect.__doc__)
    inspecting.add_argument("file", type=Path, help="a symbol's .json, or weights: .params, .npz or .safetensors")

    converting = command("convert", convert.__doc__)
    converting.add_argument("source", type=Path, help="weights; for ONNX, either of a model's two files")
    converting.add_argument("target", type=Path, help="its extension chooses the format")

    checking = command("check", check.__doc__)
    checking.add_argument("symbol", type=Path, help="MODEL-symbol.json")
    checking.add_argument("params", type=Path, help="MODEL-0000.params")
    checking.add_argument("--tolerance", type=float, default=1e-4, help="of the largest output; 1e-4 by default")
    checking.add_argument("--train", action="store_true", help="also compare the gradients of a training step")
    checking.add_argument("--original", type=Path, metavar="PATH", help="MXNet's own library, or its folder")
    return whole


def main() -> int:
    given = parser().parse_args()
    try:
        if given.command == "inspect":
            return inspect.show(given.file, dict(given.shape))
        if given.command == "convert":
            return convert.convert(given.source, given.target, dict(given.shape))
        if given.command == "check":
            job = check.Job(given.symbol, given.params, dict(given.shape), given.train)
            return check.compare(job, given.tolerance, given.original)
        return describe()
    except (OSError, ValueError, RuntimeError) as error:
        # MXNet's errors are among these.
        sys.exit(f"mxide: {error}")


if __name__ == "__main__":
    sys.exit(main())
