"""Shows what a checkpoint or a symbol holds, and whether mxide can run it."""

import collections
import ctypes
import json
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, List, Optional, Sequence, Tuple

from .models import Files, Shapes, Weights, by_variable, files_of, partial_types, read_weights, type_name

# What the first array of a .params file starts with, and the releases that write that.
PARAMS_WRITERS = {
    0xF993FAC8: "MXNet 0.10 or 0.11",
    0xF993FAC9: "MXNet 0.12 to 1.9",
    0xF993FACA: "MXNet 1.5 or later, with NumPy's shapes",
}
FIRST_ARRAY = 24


def show(source: Files, shapes: Shapes) -> int:
    """Returns 1 if the symbol has an operator that the library lacks."""
    symbol_path, weights_path = files_of(source)
    weights = read_weights(weights_path) if weights_path else {}
    is_runnable = symbol_path is None or show_symbol(symbol_path, by_variable(weights), shapes)
    if weights_path:
        show_weights(weights_path, weights)
    return 0 if is_runnable else 1


def print_table(title: str, rows: Iterable[Sequence[str]]) -> None:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows)]
    print(f"{title}:")
    for row in rows:
        print("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())


def size_text(size: int) -> str:
    for unit, scale in [("GB", 1e9), ("MB", 1e6), ("kB", 1e3)]:
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} bytes"


def params_writer(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(FIRST_ARRAY + 4)
    if start.startswith(b"PK"):
        return "MXNet 2.0"
    return PARAMS_WRITERS.get(int.from_bytes(start[FIRST_ARRAY:], "little"), "MXNet 0.9 or earlier")


def show_weights(path: Path, weights: Weights) -> None:
    has_writer = weights and path.suffix not in (".npz", ".safetensors", ".npy")
    print(f"weights: {path}" + (f", in the format of {params_writer(path)}" if has_writer else ""))
    rows = [
        (name, str(array.shape), type_name(array.dtype), size_text(array.nbytes)) for name, array in weights.items()
    ]
    count = sum(array.size for array in weights.values())
    size = sum(array.nbytes for array in weights.values())
    print_table(f"{len(weights)} arrays, {count:,} values, {size_text(size)}", rows)


def operators_in(graph: Dict[str, Any]) -> Iterator[str]:
    for node in graph["nodes"]:
        if node["op"] != "null":
            yield node["op"]
        for body in node.get("subgraphs", []):
            yield from operators_in(body)


def is_known(operator: str) -> bool:
    import mxnet

    return bool(mxnet.base._LIB.NNGetOpHandle(operator.encode(), ctypes.byref(ctypes.c_void_p())) == 0)


def symbol_writer(graph: Dict[str, Any]) -> str:
    if "mxnet_version" not in graph.get("attrs", {}):
        return "an MXNet before 0.9"
    number = graph["attrs"]["mxnet_version"][1]
    return f"MXNet {number // 10000}.{number // 100 % 100}.{number % 100}"


def show_symbol(path: Path, weights: Weights, shapes: Shapes) -> bool:
    """Reads the JSON itself first, since a symbol with an unknown operator does not load."""
    import mxnet

    try:
        graph = json.loads(path.read_bytes())
        counts = collections.Counter(operators_in(graph))
    except (ValueError, KeyError, TypeError) as error:
        # The library is better at saying what a wrong file is.
        mxnet.sym.load(str(path))
        raise ValueError(f"{path} is not a symbol: {error}") from None
    print(f"symbol: {path}, written by {symbol_writer(graph)}")
    print("operators: " + ", ".join(f"{count} {name}" for name, count in counts.most_common()))
    lacking = [name for name in counts if not is_known(name)]
    print(f"operators that mxide lacks: {', '.join(lacking) or 'none'}")
    try:
        show_ends(mxnet.sym.load(str(path)), weights, shapes)
        return True
    except mxnet.MXNetError as error:
        variables = [node["name"] for node in graph["nodes"] if node["op"] == "null"]
        print_table("inputs", [[name] for name in variables if name not in weights])
        print_table("outputs", [[graph["nodes"][head[0]]["name"]] for head in graph["heads"]])
        print(f"It cannot run as it is: {error}")
        return False


def shape_text(shape: Optional[Sequence[int]]) -> str:
    return f"({', '.join(str(dim) if dim > 0 else '?' for dim in shape)})" if shape else "?"


def show_ends(symbol: Any, weights: Weights, shapes: Shapes) -> None:
    arguments = symbol.list_arguments()
    if set(shapes) - set(arguments):
        raise ValueError(f"the model's inputs are {[name for name in arguments if name not in weights]}")
    known = {name: weights[name] for name in arguments if name in weights}
    inferred_shapes = symbol.infer_shape_partial(**{**{name: array.shape for name, array in known.items()}, **shapes})
    types = partial_types(symbol, known)

    def rows(names: List[str], kind: int) -> List[Tuple[str, str, str]]:
        ends = zip(names, inferred_shapes[kind], types[kind])
        return [(name, shape_text(shape), "?" if dtype is None else type_name(dtype)) for name, shape, dtype in ends]

    inputs = [row for row in rows(arguments, 0) + rows(symbol.list_auxiliary_states(), 2) if row[0] not in weights]
    print_table("inputs" if weights else "inputs and weights", inputs)
    print_table("outputs", rows(symbol.list_outputs(), 1))
    if any("?" in row[1] for row in inputs):
        print("Give each input's shape with --shape to see the others.")
