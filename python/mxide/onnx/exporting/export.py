"""A whole model: its inputs, its layers in order, and the file's frame around them."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import tempfile
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy
import onnx
from onnx import helper

from ..notes import Digests, Note
from ..refusals import Refusals, Unsupported
from . import rules  # noqa: F401
from .builder import OPSET, Builder, Step, Tensor, type_code
from .description import Model, Node, Shape
from .layer import Layer, Output, Series
from .samples import Axis, Samples, Sizes
from .translation import is_covered, output_of, translate

# The file format's version for each operator set that is written.
IR_VERSIONS = {OPSET: 7, 16: 8}
# A layer that needs one of these gets a note for the importer.
NOTED = {"Shape", "NonMaxSuppression", "RoiAlign", "MaxRoiPool", "GatherND", "ScatterElements"}


class Export:
    def __init__(
        self,
        model: Model,
        shapes: Mapping[str, Shape],
        dtypes: Mapping[str, str],
        output_names: Sequence[str],
        hint: Sizes | None = None,
        axis_names: Mapping[Axis, str] | None = None,
    ) -> None:
        """`hint` has sizes that fit the free dimensions, and `axis_names` has the user's names for them."""
        self.axis_names = axis_names or {}
        self.model = model
        self.samples = Samples(model, shapes, dtypes, hint or {})
        self.description = model.describe(shapes, dtypes)
        self.graph = Builder(node.name for node in model.structure.variables())
        # By the number of the value that each stands for.
        self.tensors: dict[int, Tensor] = {}
        self.variables: dict[str, Tensor] = {}
        self.noted: list[tuple[int, Layer, list[Tensor]]] = []

        self.translate_nodes()
        self.outputs = self.name_outputs(output_names)

    def output(self, value: int) -> Output:
        return output_of(self.samples.descriptions, value, self.description.shapes[value])

    def translate_nodes(self) -> None:
        """After a refusal it goes on with a stand-in, to find all the others."""
        refusals = Refusals()
        nodes = self.samples.descriptions[0].nodes
        for index in sorted(self.description.needed(), key=lambda index: nodes[index].operator is not None):
            node = nodes[index]
            try:
                if node.operator is None:
                    self.add_variable(node)
                elif all(value in self.tensors for value in node.operands):
                    self.add_layer(index)
                elif not is_covered(node):
                    raise Unsupported
                elif not refusals.nodes:
                    raise Unsupported("on a hidden output")
            except Unsupported as cause:
                has_no_rule = node.operator is not None and not is_covered(node)
                refusals.add(node.operator or "a variable", node.name, "" if has_no_rule else cause)
                for value in node.outputs:
                    with contextlib.suppress(Unsupported):
                        self.tensors[value] = self.tensor_for(node.name, self.output(value))
        refusals.check("these cannot be exported to ONNX")

    def tensor_for(self, name: str, output: Output) -> Tensor:
        return Tensor(self.graph, name, output.dtype, shape=output.shape, sizes=output.sizes)

    def add_variable(self, node: Node) -> None:
        if node.name not in self.variables:
            tensor = self.tensor_for(node.name, self.output(node.outputs[0]))
            tensor.value = self.model.weights.get(node.name)
            tensor.shape = self.samples.shapes.get(node.name, tensor.shape)
            self.variables[node.name] = tensor
        self.tensors[node.outputs[0]] = self.variables[node.name]

    def add_layer(self, index: int) -> None:
        samples = [description.nodes[index] for description in self.samples.descriptions]
        node = samples[0]
        logging.debug("exporting %s (%s)", node.name, node.operator)
        inputs = [self.tensors[value] for value in node.operands]
        outputs = [self.output(value) for value in node.outputs]
        context = [self.variables[name] for name in self.model.inputs if name in self.variables]
        layer = Layer(self.graph, samples, inputs, outputs, context)

        self.graph.layer = node.name
        results = translate(layer)
        steps = self.graph.steps_between(inputs, results)
        # The importer has neither labels nor true scalars.
        is_importable = node.operands == node.inputs and all(tensor.rank for tensor in inputs)
        if is_importable and any(map(calls_for_note, steps)):
            # The note names the inputs, so none may be folded away.
            read = {tensor for step in steps for tensor in step.inputs}
            layer.inputs = [tensor if tensor in read else unfoldable(tensor) for tensor in inputs]
            if layer.inputs != inputs:
                results = translate(layer)
            self.noted.append((index, layer, results))
        self.tensors.update(zip(node.outputs, results))

    def name_outputs(self, names: Sequence[str]) -> list[Tensor]:
        outputs: list[Tensor] = []
        for value, name in zip(self.description.outputs, names):
            tensor = self.tensors[value]
            if tensor in outputs or tensor.value is not None or tensor in self.variables.values():
                copy = self.tensor_for("", self.output(value))
                self.graph.steps.append(Step("Identity", [tensor], [copy], {}))
                tensor = copy
            tensor.name = self.graph.new_name(name or "output")
            outputs.append(tensor)
        return outputs

    def dimension_name(self, axis: Axis, series: Series) -> str:
        """Dimensions that are always equal share the name of the first."""
        for group in self.samples.equal_groups:
            follows_group = series == tuple(sizes[group[0]] for sizes in self.samples.sizes)
            is_member = axis in group if axis in self.samples.free else follows_group
            if is_member and axis not in self.axis_names:
                axis = group[0]
                break
        return self.axis_names.get(axis, "{}_dim{}".format(*axis))

    def declaration(self, tensor: Tensor) -> Any:
        dims = [
            self.dimension_name((tensor.name, axis), series) if dim is None else dim
            for axis, (dim, series) in enumerate(zip(tensor.shape, tensor.sizes or ()))
        ]
        return helper.make_tensor_value_info(tensor.name, type_code(tensor.dtype), dims)

    def proto(self, further_outputs: Sequence[Tensor] = ()) -> Any:
        outputs = [*self.outputs, *further_outputs]
        steps = self.graph.needed(outputs)
        read = dict.fromkeys(tensor for step in steps for tensor in step.inputs)
        constants = [tensor for tensor in read if tensor is not None and tensor.value is not None]
        size = sum(tensor.value.nbytes for tensor in constants)
        if size >= onnx.checker.MAXIMUM_PROTOBUF:
            raise ValueError(f"the weights take {size} bytes, and one ONNX file holds less than 2 GB")

        opset = self.graph.opset
        graph = helper.make_graph(
            [node_proto(step, opset) for step in steps],
            self.model.symbol.name or "model",
            [self.declaration(self.variables[name]) for name in self.model.inputs],
            [self.declaration(tensor) for tensor in outputs],
            [onnx.numpy_helper.from_array(numpy.asarray(tensor.value), tensor.name) for tensor in constants],
        )
        self.add_notes(graph)
        opsets = [helper.make_opsetid("", opset)]
        return helper.make_model(graph, producer_name="mxide", opset_imports=opsets, ir_version=IR_VERSIONS[opset])

    def add_notes(self, graph: Any) -> None:
        digests = Digests(graph)
        saved_nodes = json.loads(self.model.symbol.tojson(remove_amp_cast=False))["nodes"]
        for index, layer, results in self.noted:
            attributes = saved_nodes[index].get("attrs", {})
            note = Note(
                operator=layer.node.operator or "",
                attributes={key: text for key, text in attributes.items() if key in (layer.node.parameters or {})},
                inputs=[tensor.name for tensor in layer.inputs],
                outputs=[tensor.name for tensor in results],
                shapes=[list(tensor.shape) for tensor in results],
                dtypes=[tensor.dtype.name for tensor in results],
            )
            note.digest = digests.of(note) or ""
            if note.digest and note.outputs[0] in digests.producers:
                digests.producers[note.outputs[0]].doc_string = note.text()

    def checked(self) -> Any:
        model = self.proto()
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise RuntimeError(f"the exported model fails onnx's checker: {error}") from None
        return model


def calls_for_note(step: Step) -> bool:
    # Going backwards, ONNX and MXNet treat a start beyond the axis differently.
    has_strides = step.operator == "Slice" and len(step.inputs) == 5
    return has_strides or step.operator in NOTED


def unfoldable(tensor: Tensor) -> Tensor:
    if tensor.value is None and tensor.truth is None:
        return tensor
    return tensor.apply("Identity").shaped_as(tensor)


def node_proto(step: Step, opset: int) -> Any:
    attributes = step.attributes
    if step.operator == "RoiAlign" and opset > OPSET:
        # Its default changed when it gained the attribute.
        attributes = {"coordinate_transformation_mode": "output_half_pixel", **attributes}
    inputs = ["" if tensor is None else tensor.name for tensor in step.inputs]
    outputs = [tensor.name for tensor in step.outputs]
    return helper.make_node(step.operator, inputs, outputs, name=outputs[0], **attributes)


def save(model: Any, path: Path) -> None:
    """A failure leaves an earlier file whole."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        target.write_bytes(model.SerializeToString())
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent}")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.write_bytes(model.SerializeToString())
        os.replace(draft, target)
