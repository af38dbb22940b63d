"""A saved model: a symbol's file and a file of weights, which usually lie side by side."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Dict, Tuple

import numpy

Shapes = Dict[str, Tuple[int, ...]]
# NumPy's arrays, by the names that the file gives them.
Weights = Dict[str, Any]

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


def files_of(path: Path) -> tuple[Path | None, Path | None]:
    """The symbol and the weights of the model that this file is one of. Of several epochs, it takes the last."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    if path.suffix == ".json":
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
        with numpy.load(path) as archive:
            return dict(archive)
    arrays = load_arrays(path)
    named = arrays if isinstance(arrays, dict) else {f"arr_{index}": array for index, array in enumerate(arrays)}
    return {name: array.asnumpy() for name, array in named.items()}


def load_arrays(path: Path) -> Any:
    import mxnet

    # A file that was saved with NumPy's shapes loads only with them, and any other only without.
    try:
        return mxnet.nd.load(str(path))
    except mxnet.MXNetError as error:
        with mxnet.np_shape():
            try:
                return mxnet.nd.load(str(path))
            except mxnet.MXNetError:
                raise error from None


def read_safetensors(path: Path) -> Weights:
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


def require_shapes(symbol: Any, weights: Weights, shapes: Shapes) -> list[str]:
    """The inputs that need a shape from the user. A label's follows from the others."""
    names = symbol.list_inputs()
    inputs = [name for name in names if name not in weights and not name.endswith("label")]
    if set(inputs) - set(shapes) or set(shapes) - set(names):
        raise ValueError(f"the model's inputs are {inputs}; give a --shape for each")
    return inputs
