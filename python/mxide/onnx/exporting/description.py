"""What the library knows of a symbol, from `MXideSymbolDescribe`."""

from __future__ import annotations

import ctypes
import dataclasses
import json
from pathlib import Path
from typing import Any, Callable, Mapping, Optional, Tuple

import mxnet

# None stands for a dimension that is free.
Shape = Tuple[Optional[int], ...]

# Their second input is a label, which a prediction does not read.
LOSS_LAYERS = {
    f"{kind}Output" for kind in ["Softmax", "SVM", "LinearRegression", "LogisticRegression", "MAERegression"]
}


@dataclasses.dataclass
class Node:
    name: str
    # None for a variable.
    operator: str | None
    inputs: list[int]
    outputs: list[int]
    # None for an operator that only the library's own passes make.
    parameters: dict[str, Any] | None = None
    is_view: bool = False
    is_elementwise: bool = False
    is_composite: bool = False
    # The definitions of those last two, which need the types, and the shapes too.
    expression: dict[str, Any] | None = None
    expansion: dict[str, Any] | None = None

    @property
    def operands(self) -> list[int]:
        """The inputs that it reads when it predicts."""
        return self.inputs[:1] if self.operator in LOSS_LAYERS else self.inputs


class Description:
    """Nodes come after those that they read. Their outputs, called values, are numbered in that order."""

    def __init__(self, described: Mapping[str, Any]) -> None:
        self.nodes = [Node(**node) for node in described["nodes"]]
        self.outputs: list[int] = described["outputs"]
        values = described["values"]
        self.shapes: list[Shape | None] = [None if one["shape"] is None else tuple(one["shape"]) for one in values]
        self.dtypes: list[str | None] = [one["dtype"] for one in values]

    def variables(self) -> list[Node]:
        return [node for node in self.nodes if node.operator is None]

    def needed(self) -> list[int]:
        """The indices of the nodes that a prediction depends on, in order."""
        values = set(self.outputs)
        indices = []
        for index, node in reversed(list(enumerate(self.nodes))):
            if values.intersection(node.outputs):
                indices.append(index)
                values.update(node.operands)
        return indices[::-1]


def ask_library(symbol: Any, given: list[tuple[int, Any, Any]]) -> Description:
    library = mxnet.base._LIB
    if not hasattr(library, "MXideSymbolDescribe"):
        raise RuntimeError(f"exporting to ONNX needs this package's library, but {library._name} is loaded")
    text = ctypes.c_char_p()
    mxnet.base.check_call(library.MXideSymbolDescribe(symbol.handle, json.dumps(given).encode(), ctypes.byref(text)))
    return Description(json.loads(text.value or b"", object_hook=with_infinities))


def with_infinities(fields: dict[str, Any]) -> Any:
    return float(fields["float"]) if fields.keys() == {"float"} else fields


def rewired(
    symbol: Any, description: Description, variable_for: Callable[[Node, int], str | None], outputs: list[int]
) -> Any:
    """A copy with other outputs, in which new variables take the places of some nodes' inputs."""
    nodes = description.nodes
    named = (variable_for(node, place) for node in nodes for place in range(len(node.inputs)))
    variables = list(dict.fromkeys(filter(None, named)))
    # They come first, which moves every other node.
    entries: dict[Any, list[int]] = {name: [index, 0, 0] for index, name in enumerate(variables)}
    for index, node in enumerate(nodes, len(variables)):
        entries.update({value: [index, position, 0] for position, value in enumerate(node.outputs)})

    saved = json.loads(symbol.tojson(remove_amp_cast=False))
    for fields, node in zip(saved["nodes"], nodes):
        fields["inputs"] = [entries[variable_for(node, place) or value] for place, value in enumerate(node.inputs)]
    listed = [{"op": "null", "name": name, "inputs": []} for name in variables] + saved["nodes"]
    heads = [entries[value] for value in outputs]
    return mxnet.sym.load_json(json.dumps({"nodes": listed, "heads": heads, "attrs": saved["attrs"]}))


def plain_label(node: Node, place: int) -> str | None:
    return f"{node.name}/label{node.outputs[0]}" if node.operator in LOSS_LAYERS and place == 1 else None


def was_saved_with_numpy_shapes(path: Path) -> bool:
    """The library, which reads the file next, says what is wrong with a bad one."""
    try:
        return "is_np_shape" in json.loads(path.read_bytes())["attrs"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return False


class Model:
    """A symbol with its weights, as NumPy's arrays."""

    def __init__(self, source: Any, weights: Mapping[str, Any]) -> None:
        """`source` is a symbol or its file."""
        is_file = isinstance(source, Path)
        is_numpys = was_saved_with_numpy_shapes(source) if is_file else isinstance(source, mxnet.sym.np._Symbol)
        self.has_numpy_shapes = is_numpys or mxnet.is_np_shape()
        with mxnet.np_shape(self.has_numpy_shapes):
            self.symbol = mxnet.sym.load(str(source)) if is_file else source.as_nd_ndarray()
            self.inputs_and_labels = [name for name in dict.fromkeys(self.symbol.list_inputs()) if name not in weights]
            self.structure = ask_library(self.symbol, [])
            if any(node.operator in LOSS_LAYERS for node in self.structure.nodes):
                # Whatever gave the labels goes, with any shape that it would impose.
                self.symbol = rewired(self.symbol, self.structure, plain_label, self.structure.outputs)
                self.structure = ask_library(self.symbol, [])
        needed = [self.structure.nodes[index] for index in self.structure.needed()]
        variables = [node.name for node in needed if node.operator is None]
        self.weights = {name: weights[name] for name in variables if name in weights}
        self.masks = [node for node in needed if node.operator == "_contrib_boolean_mask"]
        self.inputs = [name for name in dict.fromkeys(variables) if name not in weights]

    def describe(
        self, shapes: Mapping[str, Shape], dtypes: Mapping[str, str], sample: int | None = None
    ) -> Description:
        """With these shapes and types for its inputs.

        The data decides how much a mask keeps. In a sample, it drops as many rows as the sample's number.
        """
        given: list[tuple[int, Any, Any]] = []
        for node in self.structure.variables():
            weight = self.weights.get(node.name)
            if weight is None:
                given.append((node.outputs[0], signed(shapes.get(node.name)), dtypes.get(node.name)))
            else:
                # The front end spells bfloat16 as a record with one field.
                given.append((node.outputs[0], weight.shape, (weight.dtype.names or [weight.dtype.name])[0]))
        with mxnet.np_shape(self.has_numpy_shapes):
            description = ask_library(self.symbol, given)
            for node in self.masks:
                kept = list(description.shapes[node.inputs[0]] or ())
                axis = (node.parameters or {})["axis"]
                if kept:
                    kept[axis] = None if sample is None else max((kept[axis] or 0) - sample, 1)
                    given.append((node.outputs[0], signed(tuple(kept)), None))
                    description = ask_library(self.symbol, given)
        return description


def signed(shape: Shape | None) -> list[int] | None:
    return None if shape is None else [-1 if dim is None else dim for dim in shape]
