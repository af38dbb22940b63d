"""A saved model: a symbol's file and a file of weights, which usually lie side by side."""

import importlib.util
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple, Union

import numpy

Shapes = Dict[str, Tuple[int, ...]]
# NumPy's arrays, by the names that the file gives them.
Weights = Dict[str, Any]
# One of a model's files, or both in either order.
Files = Union[Path, Tuple[Path, Path]]

SYMBOL_ENDING = "-symbol.json"
# How the front end spells bfloat16, which NumPy lacks.
BFLOAT16 = numpy.dtype([("bfloat16", numpy.uint16)])
SAFETENSORS_TYPES = {
    "BOOL": numpy.dtype(bool),
    "BF16": BFLOAT16,
    **{f"F{bits}": numpy.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": numpy.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": numpy.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}


def require_file(path: Path) -> Path:
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    return path


def is_symbol(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix == ".json" or (path.suffix != ".safetensors" and file.read(1) == b"{")


def files_of(source: Files) -> Tuple[Optional[Path], Optional[Path]]:
    """The symbol and the weights. Given one file, it looks for the other beside it, and takes the last of epochs."""
    if isinstance(source, tuple):
        first, second = map(require_file, source)
        if is_symbol(first) == is_symbol(second):
            raise ValueError(f"of {first} and {second}, one must be a symbol and the other weights")
        return (first, second) if is_symbol(first) else (second, first)
    path = require_file(source)
    if is_symbol(path):
        prefix = path.name[: -len(SYMBOL_ENDING)] if path.name.endswith(SYMBOL_ENDING) else path.stem
        pattern = re.compile(re.escape(prefix) + r"(?:-(\d+))?\.params")
        matches = filter(None, (pattern.fullmatch(other.name) for other in path.parent.iterdir()))
        last = max(matches, key=lambda match: int(match[1] or 0), default=None)
        return path, path.with_name(last[0]) if last else None
    symbol = path.with_name(re.sub(r"-\d+$", "", path.stem) + SYMBOL_ENDING)
    return symbol if symbol.is_file() else None, path


def read_weights(path: Path) -> Weights:
    """A list of arrays gets the names that NumPy gives one."""
    if path.suffix == ".safetensors":
        return read_safetensors(path)
    if path.suffix == ".npz":
        return read_npz(path)
    arrays = load_arrays(path)
    named = arrays if isinstance(arrays, dict) else {f"arr_{index}": array for index, array in enumerate(arrays)}
    return {name: array.asnumpy() for name, array in named.items()}


def read_npz(path: Path) -> Weights:
    try:
        # `numpy.load` would take any other file for a pickle.
        with numpy.lib.npyio.NpzFile(str(path), allow_pickle=False) as archive:  # type: ignore[arg-type]
            return dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is not an .npz of numbers: {error}") from None


def load_arrays(path: Path) -> Any:
    import mxnet

    # A file that was saved with NumPy's shapes loads only with them, and any other only without.
    try:
        return mxnet.nd.load(str(path))
    except mxnet.MXNetError as error:
        # MXNet 1.4 has no such shapes.
        if not hasattr(mxnet, "np_shape"):
            raise
        with mxnet.np_shape():
            try:
                return mxnet.nd.load(str(path))
            except mxnet.MXNetError:
                raise error from None


def read_safetensors(path: Path) -> Weights:
    if importlib.util.find_spec("safetensors") is None:
        raise ValueError(f"{path} needs the package safetensors, which mxide installs only on Python 3.8 and later")
    import safetensors

    try:
        tensors = safetensors.deserialize(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path}: {error}") from None
    weights = {}
    for name, tensor in sorted(tensors):
        if tensor["dtype"] not in SAFETENSORS_TYPES:
            raise ValueError(f"{path}: {name} has the type {tensor['dtype']}, which MXNet lacks")
        weights[name] = numpy.frombuffer(tensor["data"], SAFETENSORS_TYPES[tensor["dtype"]]).reshape(tensor["shape"])
    return weights


def by_variable(weights: Weights) -> Weights:
    """Without the `arg:` and `aux:` that a checkpoint puts before each name."""
    return {re.sub("^(arg|aux):", "", name): array for name, array in weights.items()}


def type_name(dtype: Any) -> str:
    return "bfloat16" if dtype == BFLOAT16 else numpy.dtype(dtype).name


def widened(array: Any) -> Any:
    """bfloat16 as float32, whose upper half it is. Other types stay."""
    return (array["bfloat16"].astype("uint32") << 16).view("float32") if array.dtype == BFLOAT16 else array


def input_type(symbol: Any, weights: Weights) -> Any:
    """That of the first weights, unless the model converts its inputs itself."""
    first = next((weights[name].dtype for name in symbol.list_arguments() if name in weights), None)
    casts = any(name in symbol.tojson() for name in ('"op": "amp_cast"', '"op": "Cast"'))
    return first if first is not None and first.kind == "f" and not casts else numpy.dtype("float32")


def partial_types(symbol: Any, known: Weights) -> Any:
    """The types of the arguments, the outputs and the auxiliary states, with None for those that do not follow."""
    # MXNet 1.4 infers all or none.
    infer = getattr(symbol, "infer_type_partial", symbol.infer_type)
    types = infer(**{name: array.dtype for name, array in known.items()})
    names = [symbol.list_arguments(), symbol.list_outputs(), symbol.list_auxiliary_states()]
    return [found or [None] * len(each) for found, each in zip(types, names)]


def require_shapes(symbol: Any, weights: Weights, shapes: Shapes) -> List[str]:
    """The inputs that need a shape from the user. A label's follows from the others."""
    names = symbol.list_inputs()
    inputs = [name for name in names if name not in weights and not name.endswith("label")]
    if set(inputs) - set(shapes) or set(shapes) - set(names):
        raise ValueError(f"the model's inputs are {inputs}; give a --shape for each")
    return inputs
