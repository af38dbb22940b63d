"""Says which library `import mxnet` loads, or works on a saved model."""

import argparse
import ctypes
import signal
import sys
from pathlib import Path
from typing import Any, Optional, Tuple

from . import activate, compiled, is_loaded
from .commands import check, explain, inspect, models, precision


def describe() -> int:
    import mxnet

    library, text = mxnet.base._LIB, ctypes.c_char_p()
    print(f"front end: {mxnet.__version__} in {Path(mxnet.__file__).parent}")
    print(f"library: {library._name}")
    if not is_loaded():
        print("It is not mxide's.")
        return 0
    print(f"calls: {'compiled' if compiled.is_in_use else 'through ctypes'}")
    mxnet.base.check_call(library.MXideDescribe(ctypes.byref(text)))
    print((text.value or b"").decode())
    return 0


def named_shape(text: str) -> Tuple[str, Tuple[int, ...]]:
    name, dims = text.split("=")
    return name, tuple(map(int, dims.split(",")))


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser("python -m mxide", description=__doc__)
    commands = whole.add_subparsers(dest="command")

    def command(name: str, summary: Optional[str]) -> argparse.ArgumentParser:
        one = commands.add_parser(name, help=summary, description=summary)
        shape = "an input's shape; give one for each input"
        one.add_argument("--shape", type=named_shape, action="append", default=[], metavar="data=1,3,8,8", help=shape)
        return one

    def add_model(one: argparse.ArgumentParser, summary: str) -> None:
        one.add_argument("file", type=Path, help=summary)
        one.add_argument("other", type=Path, nargs="?", help="the model's other file, unless its name follows")

    inspecting = command("inspect", inspect.__doc__)
    add_model(inspecting, "a symbol's .json, or weights: .params, .npz or .safetensors")

    converting = command("convert", "Moves weights between .params, .npz and .safetensors, or writes a model as .onnx.")
    add_model(converting, "weights; for ONNX, either of a model's two files")
    converting.add_argument("target", type=Path, help="its extension chooses the format")

    checking = command("check", check.__doc__)
    add_model(checking, "either of a model's two files")
    checking.add_argument("--inputs", type=Path, metavar="FILE.npz", help="inputs by name; the others are drawn")
    checking.add_argument("--tolerance", type=float, default=1e-4, help="of the largest output; 1e-4 by default")
    mode = checking.add_mutually_exclusive_group()
    mode.add_argument("--train", action="store_true", help="also compare the gradients of a training step")
    mode.add_argument("--precision", action="store_true", help="instead, compare the levels of MXIDE_PRECISION")
    checking.add_argument("--original", type=Path, metavar="PATH", help="MXNet's own library, or its folder")
    return whole


def run(given: argparse.Namespace) -> int:
    if given.command is None:
        return describe()
    source: Any = (given.file, given.other) if given.other else given.file
    shapes = dict(given.shape)
    if given.command == "inspect":
        return inspect.show(source, shapes)
    if given.command == "convert":
        if sys.version_info < (3, 8):
            raise ValueError("convert needs Python 3.8 or later")
        from .commands import convert

        return convert.convert(source, given.target, shapes)
    symbol, weights = models.files_of(source)
    if symbol is None or weights is None:
        raise ValueError(f"the model's other file does not lie beside {source}; name both")
    job = check.Job(symbol, weights, shapes, given.inputs, given.train)
    if given.precision:
        return precision.compare(job)
    return check.compare(job, given.tolerance, given.original)


def main() -> int:
    given = parser().parse_args()
    activate()
    try:
        return run(given)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception as error:
        sys.exit(f"mxide: {explain(error)}")


if __name__ == "__main__":
    sys.exit(main())
