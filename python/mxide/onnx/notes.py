"""A note in a node's doc string, which says that some nodes together are one MXNet operator.

Suppression of boxes, for one, takes dozens of ONNX nodes, whose shapes depend on the data. The importer puts the one
operator back. A note holds a digest of its nodes and constants, so it is ignored once anything has changed them.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
from typing import Any

import onnx

PREFIX = "mxide: "


@dataclasses.dataclass
class Note:
    operator: str
    attributes: dict[str, str]
    inputs: list[str]
    outputs: list[str]
    # Of the outputs.
    shapes: list[list[int | None]]
    dtypes: list[str]
    digest: str = ""

    def text(self) -> str:
        return PREFIX + json.dumps(dataclasses.asdict(self))


class Digests:
    def __init__(self, graph: Any) -> None:
        self.producers = {name: node for node in graph.node for name in node.output}
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        # A note's shapes hold only for these.
        self.input_shapes = [[dim.dim_value for dim in one.type.tensor_type.shape.dim] for one in graph.input]
        self.sources = {*self.producers, *self.constants, *(one.name for one in graph.input)}

    def of(self, note: Note) -> str | None:
        """None unless the note's outputs follow from its inputs and constants alone."""
        if not self.sources.issuperset(note.inputs):
            return None
        digest = hashlib.sha256(f"{dataclasses.replace(note, digest='').text()} {self.input_shapes}".encode())
        seen = {"", *note.inputs}
        pending = list(note.outputs)
        while pending:
            name = pending.pop()
            if name in seen:
                continue
            seen.add(name)
            if name in self.producers:
                node = self.producers[name]
                attributes = [(one.name, attribute_text(one)) for one in node.attribute]
                digest.update(json.dumps([node.op_type, [*node.input], [*node.output], attributes]).encode())
                pending.extend(node.input)
            elif name in self.constants:
                array = onnx.numpy_helper.to_array(self.constants[name])
                digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
            else:
                return None
        return digest.hexdigest()[:32]


def attribute_text(attribute: Any) -> str:
    return repr(onnx.helper.get_attribute_value(attribute))


def valid_notes(graph: Any) -> list[Note]:
    digests = Digests(graph)
    notes = []
    for node in graph.node:
        if node.doc_string.startswith(PREFIX):
            try:
                note = Note(**json.loads(node.doc_string[len(PREFIX) :]))
                if digests.of(note) == note.digest:
                    notes.append(note)
            except (TypeError, ValueError):
                # Some other text that begins alike.
                continue
    return notes
