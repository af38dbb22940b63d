"""Turns an ONNX graph into a symbol, node by node.

The standard's own inference checks each node, and gives its outputs' types and shapes. An operator without a rule is
replaced by its definition in others, if the standard has one.
"""

from __future__ import annotations

import contextlib
import re
from typing import Any, Sequence

import mxnet
import numpy
import onnx
from mxnet import sym
from onnx import helper

from ..notes import Note, valid_notes
from ..operators import EXPORTED
from ..refusals import Refusals, Unsupported, require
from . import rules  # noqa: F401
from .definitions import STANDARD_DOMAINS, definition, has_definition
from .folding import FOLDS, fold
from .node import RULES, Node, Value, invoke, numpy_type
from .sizes import Dim, Size, has_free, product

# Constants up to this size are shown to the standard's inference, and are computed at once however they arise.
SMALL = 1024
# What some writers call every unknown dimension.
ANONYMOUS = {"", "?", "*", "None", "-1"}
COVERED = {*RULES, *FOLDS, "Shape", "Size"}
INVALID = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


def read(model: Any) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The symbol, its arguments and its auxiliary states."""
    reader = Reader(model)
    symbol = reader.symbol()
    return symbol, reader.arrays(symbol.list_arguments()), reader.arrays(symbol.list_auxiliary_states())


def true_inputs(graph: Any) -> list[Any]:
    """Before 2019, a file had to list its weights among them."""
    weights = {tensor.name for tensor in graph.initializer}
    return [one for one in graph.input if one.name not in weights]


class Reader:
    def __init__(self, model: Any) -> None:
        self.graph = model.graph
        self.opset = max((one.version for one in model.opset_import if one.domain in STANDARD_DOMAINS), default=1)
        newest = onnx.defs.onnx_opset_version()
        if self.opset > newest:
            raise NotImplementedError(f"the model has operator set {self.opset}, and this onnx knows only {newest}")
        self.refusals = Refusals()
        self.values: dict[str, Value] = {}
        self.weights: dict[str, Any] = {}
        self.sizes: dict[str, Size] = {}
        self.names = {name for node in self.graph.node for name in [*node.input, *node.output]}
        # What the outputs depend on.
        self.needed: set[str] = set()
        self.output_names = [one.name for one in self.graph.output]

    def symbol(self) -> Any:
        steps = self.plan()
        for tensor in self.graph.initializer:
            if tensor.name in self.needed:
                with self.refusing("a weight", tensor.name):
                    numpy_type(tensor.data_type)
                    self.values[tensor.name] = self.constant(onnx.numpy_helper.to_array(tensor), tensor.name)
        for one in self.graph.sparse_initializer:
            self.refusals.add("a sparse weight", one.values.name)
        for one in true_inputs(self.graph):
            if one.name in self.needed:
                with self.refusing("an input", one.name):
                    self.add_input(one)
        for step in steps:
            self.add_step(step)

        outputs = []
        for name in self.output_names:
            if self.has_all([name], "the graph's outputs"):
                with self.refusing("an output", name):
                    outputs.append(named(sym.identity(self.values[name].symbol), name))
        self.refusals.check("these cannot be imported from ONNX")
        symbol = outputs[0] if len(outputs) == 1 else sym.Group(outputs)
        self.check_shapes(symbol)
        return symbol

    def plan(self) -> list[Any]:
        """The nodes and notes that the outputs need, in order."""
        notes = {note.outputs[0]: note for note in valid_notes(self.graph) if note.operator in EXPORTED}
        producers = {name: node for node in self.graph.node for name in node.output}
        producers.update({name: note for note in notes.values() for name in note.outputs})
        steps: dict[int, Any] = {}
        pending = [(name, False) for name in reversed(self.output_names)]
        while pending:
            name, has_inputs = pending.pop()
            step = producers.get(name)
            if has_inputs:
                steps.setdefault(id(step), step)
            elif name and name not in self.needed:
                self.needed.add(name)
                if step is not None:
                    pending.append((name, True))
                    pending.extend(
                        (one, False) for one in reversed(step.inputs if isinstance(step, Note) else step.input)
                    )
        return list(steps.values())

    @contextlib.contextmanager
    def refusing(self, operator: str, name: str) -> Any:
        try:
            yield
        except Unsupported as cause:
            self.refusals.add(operator, name, cause)
        except (*INVALID, mxnet.MXNetError, ValueError, IndexError, TypeError, ZeroDivisionError) as error:
            raise ValueError(f"{operator} ({name}) is invalid: {error}") from error

    def has_all(self, names: Sequence[str], reader: str) -> bool:
        missing = [name for name in names if name and name not in self.values]
        if missing and not self.refusals.nodes:
            raise ValueError(f"nothing gives {missing[0]} before {reader}")
        return not missing

    def constant(self, array: Any, name: str = "") -> Value:
        if not name:
            name = self.new_name("constant")
        return Value(array.dtype, array.shape, array=array, name=name, weights=self.weights)

    def new_name(self, wish: str) -> str:
        name = f"{wish}_{len(self.names)}"
        while name in self.names:
            name += "_"
        self.names.add(name)
        return name

    def add_input(self, declared: Any) -> None:
        kind = declared.type.WhichOneof("value")
        require(kind == "tensor_type", f"of {kind}")
        dtype = numpy_type(declared.type.tensor_type.elem_type)
        variable = sym.var(declared.name, dtype=dtype)
        shape = declared_shape(declared.type)
        if shape is not None:
            for axis, dim in enumerate(declared.type.tensor_type.shape.dim):
                if dim.dim_param not in ANONYMOUS:
                    # Our own name for it cannot be mistaken for a product.
                    size = Size.of_axis(self.new_name("size"), variable, axis)
                    shape[axis] = self.sizes.setdefault(f"declared {dim.dim_param}", size)
        self.store(declared.name, variable, dtype, shape)

    def store(self, name: str, symbol: Any, dtype: Any, shape: Sequence[Any] | None) -> None:
        def resolved(axis: int, dim: Any) -> Dim:
            if isinstance(dim, (int, Size)):
                return dim
            return self.sizes.get(dim) or Size.of_axis(self.new_name("size"), symbol, axis)

        if shape is not None and not shape:
            symbol = symbol.reshape((1,))
        dims = None if shape is None else tuple(resolved(axis, dim) for axis, dim in enumerate(shape))
        self.values[name] = Value(dtype, dims, symbol)

    def add_step(self, step: Any) -> None:
        if isinstance(step, Note):
            if self.has_all(step.inputs, step.outputs[0]):
                with self.refusing(step.operator, step.outputs[0]):
                    results = invoke(step.operator, [self.values[name].symbol for name in step.inputs], step.attributes)
                    for name, symbol, dtype, shape in zip(step.outputs, results, step.dtypes, step.shapes):
                        self.store(name, symbol, numpy.dtype(dtype), shape)
            return
        is_standard = step.domain in STANDARD_DOMAINS
        name = step.name or next(filter(None, step.output))
        with self.refusing(step.op_type if is_standard else f"{step.domain}.{step.op_type}", name):
            schema = self.schema_of(step) if is_standard else None
            require(schema is not None, "")
            if self.has_all(step.input, name):
                self.add_node(step, schema)

    def schema_of(self, proto: Any) -> Any:
        """None for an operator that is not covered."""
        try:
            schema = onnx.defs.get_schema(proto.op_type, self.opset)
        except onnx.defs.SchemaError:
            return None
        return schema if proto.op_type in COVERED or has_definition(schema) else None

    def type_of(self, value: Value) -> Any:
        free = {str(dim): dim for dim in value.shape or () if isinstance(dim, Size)}
        self.sizes.update(free)
        dims = None if value.shape is None else [str(dim) if isinstance(dim, Size) else dim for dim in value.shape]
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), dims)

    def infer(self, proto: Any, schema: Any) -> list[tuple[Any, Any]]:
        """Each output's type and shape, from a model of this one node."""
        inputs = {name: self.values[name] for name in proto.input if name}
        small = {name: one.array for name, one in inputs.items() if one.is_constant and one.array.size <= SMALL}
        declared = [
            helper.make_value_info(name, self.type_of(one)) for name, one in inputs.items() if name not in small
        ]
        constants = [onnx.numpy_helper.from_array(array, name) for name, array in small.items()]
        graph = helper.make_graph([proto], "node", declared, [], constants)
        graph.node[0].domain = ""
        # Inference through a definition does not fill in defaults.
        given = {one.name for one in proto.attribute}
        defaults = (one.default_value for name, one in schema.attributes.items() if name not in given)
        graph.node[0].attribute.extend(one for one in defaults if one.name and schema.has_function)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])
        model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        types = {one.name: one.type for one in model.graph.value_info}
        found = []
        for name in proto.output:
            inferred = types.get(name, onnx.TypeProto())
            code = inferred.tensor_type.elem_type
            # The first operator sets had no inference.
            dtype = numpy_type(code) if code else next(iter(inputs.values())).dtype
            found.append((dtype, declared_shape(inferred)))
        return found

    def add_node(self, proto: Any, schema: Any) -> None:
        node = Node(proto, schema, [self.values[name] if name else None for name in proto.input], self.constant)
        inferred = self.infer(proto, schema)
        node.dtype, node.shape = inferred[0]

        array = fold(node)
        if array is not None:
            node.check_all_were_read()
            self.store_array(proto.output[0], array, node.dtype)
            return
        results = RULES[node.operator](node) if node.operator in RULES else None
        if results is None:
            self.add_definition(proto, node)
            return
        node.check_all_were_read()

        listed = results if isinstance(results, list) else [results]
        unmade = [
            one.name for one, name in list(zip(schema.outputs, proto.output))[len(listed) :] if name in self.needed
        ]
        require(not unmade, f"with the output {' and '.join(unmade)}")
        for name, result, (dtype, shape) in zip(proto.output, listed, inferred):
            if isinstance(result, Value) and result.is_constant:
                self.store_array(name, result.array, dtype)
                continue
            symbol, shape = (result.symbol, result.shape) if isinstance(result, Value) else (result, shape)
            self.store(name, symbol, dtype, shape)
            is_new = all(symbol is not value.made for value in node.present)
            if is_new and len(listed) == 1 and name not in self.output_names:
                named(self.values[name].made, proto.name or name)
            if name and is_worth_computing(node, self.values[name]):
                self.store_array(name, self.computed(self.values[name]), dtype)

    def store_array(self, name: str, array: Any, dtype: Any) -> None:
        if array.dtype == object and any(isinstance(item, Size) for item in array.flat):
            self.values[name] = Value(dtype, array.shape, array=array)
            return
        with numpy.errstate(all="ignore"):
            value = self.constant(array.astype(dtype, copy=False), name)
        if array.size == 1:
            # So it is no weight that training would change.
            number = value.array.item()
            value.made = sym._internal._full(shape=array.shape or (1,), value=number + 0, dtype=dtype)
        self.values[name] = value

    def computed(self, value: Value) -> Any:
        symbol = value.symbol
        arrays = self.arrays(symbol.list_inputs())
        (result,) = symbol.bind(mxnet.cpu(), arrays, aux_states=arrays, grad_req="null").forward()
        return result.asnumpy().reshape(value.shape)

    def add_definition(self, proto: Any, node: Node) -> None:
        types = [self.type_of(value) if value else onnx.TypeProto() for value in node.inputs]
        calls, opset = definition(proto, node.schema, types, self.opset, self.new_name)
        outer_opset, self.opset = self.opset, opset
        try:
            for call in calls:
                self.needed.update(call.output)
                schema = self.schema_of(call)
                require(schema is not None, "")
                self.add_node(call, schema)
        except Unsupported as cause:
            raise Unsupported(f"by way of {call.op_type} {cause}".strip()) from None
        finally:
            self.opset = outer_opset

    def arrays(self, names: Sequence[str]) -> dict[str, Any]:
        known = {name: self.weights[name] for name in names if name in self.weights}
        return {name: mxnet.nd.array(array, dtype=array.dtype) for name, array in known.items()}

    def check_shapes(self, symbol: Any) -> None:
        """The library may not take all that the standard allows, such as a reflection wider than its axis."""
        shapes = {name: self.values[name].shape for name in symbol.list_inputs() if name not in self.weights}
        if all(shape is not None and not has_free(shape) for shape in shapes.values()):
            try:
                symbol.infer_shape_partial(**{name: shape or (1,) for name, shape in shapes.items()})
            except (mxnet.MXNetError, ValueError, IndexError) as error:
                raise NotImplementedError(f"this cannot be imported from ONNX: {error}") from None


def declared_shape(type_proto: Any) -> list[Any] | None:
    """Each dimension is a number or a name, which may be empty."""
    tensor = type_proto.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param for dim in tensor.shape.dim
    ]


def named(symbol: Any, name: str) -> Any:
    """MXNet adds "_output" to a node's name."""
    symbol._set_attr(name=re.sub("_output$", "", name))
    return symbol


def is_worth_computing(node: Node, output: Value) -> bool:
    """Whether it is a constant that would not make the weights larger."""
    is_random = node.operator.startswith(("Random", "Multinomial"))
    if is_random or output.shape is None or output.is_empty:
        return False
    if not all(value.is_constant for value in node.present):
        return False
    size = product(output.shape)
    return isinstance(size, int) and size <= max(SMALL, sum(value.array.size for value in node.present))
