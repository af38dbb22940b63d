"""Runs an exported model in ONNX Runtime and on the library, and compares them."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Sequence

import mxnet
import numpy

from ...commands.inputs import draw
from ...commands.readers import Accepted, Graph
from .builder import Tensor
from .description import Description, Model, Node, rewired
from .export import Export
from .expressions import DISCONTINUOUS
from .rules.random import RANDOM

# Of an output's largest magnitude.
TOLERANCE = 1e-3
HALF_TOLERANCE = 2e-2

# Operators whose result can jump when an input changes in its last digit.
CHOOSING = {
    *"argmax argmin argmax_channel _npi_argmax _npi_argmin topk sort argsort ROIPooling _contrib_ROIAlign".split(),
    *"_contrib_box_nms _contrib_MultiBoxDetection _contrib_DeformableConvolution".split(),
}
# Operators and primitives that magnify the rounding of a large input, such as an untrained network's logits.
MAGNIFYING = {"softmax", "softmin", "SoftmaxOutput", "SoftmaxActivation", "LogisticRegressionOutput"}
SENSITIVE_PRIMITIVES = {*DISCONTINUOUS, "Sigmoid", "Tanh", "Exp", "Sin", "Cos"}


@dataclasses.dataclass
class Difference:
    name: str
    # As a share of the largest magnitude.
    share: float
    tolerance: float

    @property
    def is_small(self) -> bool:
        return self.share <= self.tolerance


@dataclasses.dataclass
class Comparison:
    shapes: dict[str, tuple[int, ...]]
    worst: Difference
    is_by_stages: bool


def compare(export: Export, model: Any) -> list[Comparison]:
    """One comparison for each of two sizes of the free dimensions."""
    session = open_session(model)
    comparisons = []
    for sample in export.samples.descriptions[:2]:
        names = [tensor.name for tensor in export.outputs]
        inputs = draw_inputs(export.model, sample, lowest=-1)
        expected = run_library(export.model, export.model.symbol, inputs)
        if not all(numpy.isfinite(output).all() for output in expected):
            # As from the logarithm of an input.
            inputs = draw_inputs(export.model, sample, lowest=0)
            expected = run_library(export.model, export.model.symbol, inputs)
        worst = worst_of(export, names, run_session(session, inputs), expected)

        # A detector finds nothing in noise, so its outputs alone would agree whatever came before.
        hides_values = any(sample.nodes[index].operator in CHOOSING for index in sample.needed())
        cuts = find_cuts(export, sample) if hides_values or not worst.is_small else {}
        if cuts:
            worst = compare_by_stages(export, sample, inputs, cuts)
        comparisons.append(Comparison({name: inputs[name].shape for name in export.model.inputs}, worst, bool(cuts)))
    return comparisons


def open_session(model: Any) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Its errors are raised too.
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    except Exception as error:
        # Its exceptions have no class in common.
        raise RuntimeError(f"ONNX Runtime cannot load the exported model: {error}") from None


def run_session(session: Any, inputs: dict[str, Any]) -> list[Any]:
    try:
        return list(session.run(None, {one.name: inputs[one.name] for one in session.get_inputs()}))
    except Exception as error:
        raise RuntimeError(f"ONNX Runtime cannot run the exported model: {error}") from None


def run_library(model: Model, symbol: Any, inputs: dict[str, Any]) -> list[Any]:
    arrays = {**model.weights, **inputs}
    with mxnet.np_shape(model.has_numpy_shapes):
        # By name, since the runtime's int64 is another class to NumPy than the one that the front end knows.
        bound = {name: mxnet.nd.array(arrays[name], dtype=arrays[name].dtype.name) for name in symbol.list_inputs()}
        executor = symbol.bind(mxnet.cpu(), bound, aux_states=bound, grad_req="null")
        return [output.asnumpy() for output in executor.forward(is_train=False)]


def draw_inputs(model: Model, sample: Description, lowest: int) -> dict[str, Any]:
    """An array for each input and label. Ids and lengths are valid, and other floats lie between `lowest` and 1."""
    variables = {node.name: node.outputs[0] for node in sample.variables()}
    shapes: Any = {name: sample.shapes[value] for name, value in variables.items()}
    random = numpy.random.RandomState(0)
    inputs = {}
    with mxnet.np_shape(model.has_numpy_shapes):
        readers = Graph(model.symbol, shapes)
        for name in (name for name in variables if name not in model.weights):
            dtype = numpy.dtype(sample.dtypes[variables[name]])
            try:
                accepted = readers.accepted_for(name) if name in model.inputs else Accepted(0, 0)
            except ValueError:
                # It suits nearly every reader.
                accepted = Accepted(1, 1)
            drawn = draw(random, shapes[name], dtype, accepted) if shapes[name] else numpy.ones((), dtype)
            is_noise = accepted is None and dtype.kind == "f"
            inputs[name] = numpy.asarray(drawn * (1 - lowest) + lowest if is_noise else drawn, dtype)
    return inputs


def difference(got: Any, expected: Any) -> float:
    if got.shape != expected.shape or got.dtype != expected.dtype:
        return math.inf
    got, expected = got.astype("float64"), expected.astype("float64")
    is_finite = numpy.isfinite(expected)
    if not numpy.array_equal(got[~is_finite], expected[~is_finite], equal_nan=True):
        return math.inf
    largest = float(numpy.abs(got[is_finite] - expected[is_finite]).max(initial=0))
    scale = float(numpy.abs(expected[is_finite]).max(initial=0))
    return math.inf if math.isnan(largest) else largest / (scale or 1)


def worst_of(export: Export, names: Sequence[str], got: Sequence[Any], expected: Sequence[Any]) -> Difference:
    has_halves = any(tensor.dtype == "float16" for tensor in export.tensors.values())
    tolerance = HALF_TOLERANCE if has_halves else TOLERANCE
    differences = [
        Difference(name, difference(ours, theirs), tolerance if theirs.dtype.kind == "f" else 0)
        for name, ours, theirs in zip(names, got, expected)
    ]
    return max(differences, key=lambda one: (not one.is_small, one.share))


def is_sensitive(node: Node, sample: Description) -> bool:
    if node.expression is None:
        return node.operator in CHOOSING or node.operator in MAGNIFYING
    is_truncating = numpy.dtype(sample.dtypes[node.outputs[0]]).kind != "f"
    return is_truncating or any(step[0] in SENSITIVE_PRIMITIVES for step in node.expression["steps"])


def find_cuts(export: Export, sample: Description) -> dict[int, bool]:
    """The values that are drawn at random or that a sensitive node reads, and for each whether it can be compared."""
    cuts = {}
    for index in reversed(sample.needed()):
        node = sample.nodes[index]
        if is_sensitive(node, sample):
            cuts.update(dict.fromkeys(node.operands, True))
        if node.operator in RANDOM:
            cuts.update(dict.fromkeys(node.outputs, False))
    return {
        value: is_compared for value, is_compared in cuts.items() if export.tensors[value] in export.graph.producers
    }


def compare_by_stages(export: Export, sample: Description, inputs: dict[str, Any], cuts: dict[int, bool]) -> Difference:
    """Rounding can turn a near tie, as among an untrained detector's scores, and then whole rows change places.

    So the graph is cut before such nodes. The library is compared up to a cut, and goes on from the runtime's values.
    """
    further: list[Tensor] = list(dict.fromkeys(export.tensors[value] for value in cuts))
    further = [tensor for tensor in further if tensor not in export.outputs]
    arrays = dict(zip([*export.outputs, *further], run_session(open_session(export.proto(further)), inputs)))

    compared = [value for value in [*sample.outputs, *cuts] if cuts.get(value, True)]
    if not compared:
        return Difference(export.outputs[0].name, 0, TOLERANCE)
    names = {value: export.graph.new_name("cut") for value in cuts}
    with mxnet.np_shape(export.model.has_numpy_shapes):
        staged = rewired(export.model.symbol, sample, lambda node, place: names.get(node.inputs[place]), compared)

    given = {**inputs, **{name: arrays[export.tensors[value]] for value, name in names.items()}}
    tensors = [export.tensors[value] for value in compared]
    got = [arrays.get(tensor, inputs.get(tensor.name, tensor.value)) for tensor in tensors]
    return worst_of(export, [tensor.name for tensor in tensors], got, run_library(export.model, staged, given))
