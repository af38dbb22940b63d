"""Recurrent layers and padded sequences."""

from __future__ import annotations

from typing import Any, Sequence

from ..builder import FIRST, Dim, Tensor
from ..layer import Layer, rule
from .arrange import swapped

# ONNX's operator, and MXNet's number for each of its gates.
CELLS = {"lstm": ("LSTM", [0, 3, 1, 2]), "gru": ("GRU", [1, 0, 2]), "rnn_tanh": ("RNN", [0]), "rnn_relu": ("RNN", [0])}


class Parameters:
    """Reads MXNet's one vector in order: the matrices of all layers and directions, and then their biases."""

    def __init__(self, vector: Tensor, gates: list[int], units: int) -> None:
        self.vector = vector
        self.gates = gates
        self.units = units
        self.start: Dim = 0

    def take(self, width: Dim) -> Tensor:
        """The next matrix, as (1, gates * units, width) with the gates in ONNX's order."""
        size = self.units * width
        blocks = [self.vector.slice(0, self.start + gate * size, self.start + (gate + 1) * size) for gate in self.gates]
        self.start = self.start + len(self.gates) * size
        return self.vector.graph.concat(blocks, 0).reshape([1, -1, width])


@rule("RNN")
def rnn(layer: Layer) -> Sequence[Tensor]:
    layer.refuse("projection_size", "lstm_state_clip_min", "lstm_state_clip_max")
    graph = layer.graph
    data, vector, *states = layer.inputs
    lengths = states.pop().cast("int32") if layer["use_sequence_length"] else None
    operator, gates = CELLS[layer["mode"]]
    units, depth = layer["state_size"], layer["num_layers"]
    directions = 2 if layer["bidirectional"] else 1

    attributes: dict[str, Any] = {"hidden_size": units, "direction": "bidirectional" if directions == 2 else "forward"}
    if operator == "GRU":
        attributes["linear_before_reset"] = 1
    if operator == "RNN":
        attributes["activations"] = ["Relu" if layer["mode"] == "rnn_relu" else "Tanh"] * directions

    parameters = Parameters(vector, gates, units)
    widths = [data.fixed_dim(2), *[directions * units] * (depth - 1)]
    matrices = [[(parameters.take(width), parameters.take(units)) for _ in range(directions)] for width in widths]
    finals = []
    for index, pairs in enumerate(matrices):
        input_weights, recurrent_weights = (graph.concat(part, 0) for part in zip(*pairs))
        biases = graph.concat([parameters.take(1) for _ in range(2 * directions)], 0).reshape([directions, -1])
        initial = [state.slice(0, index * directions, (index + 1) * directions) for state in states]
        inputs = [data, input_weights, recurrent_weights, biases, lengths, *initial]
        output, *final = graph.emit_several(operator, inputs, [None] * (1 + len(states)), **attributes)
        data = output.transpose([0, 2, 1, 3]).reshape([0, 0, directions * units])
        finals.append(final)

    final_states = [graph.concat(part, 0) for part in zip(*finals)]
    if lengths is not None:
        # An empty sequence keeps its state, where runtimes give zeros.
        is_empty = lengths.equals(0).unsqueeze(1)
        final_states = [graph.where(is_empty, first, last) for first, last in zip(states, final_states)]
    return [data, *final_states]


@rule("SequenceMask")
def sequence_mask(layer: Layer) -> Tensor:
    data, axis = layer.data, layer["axis"]
    if not layer["use_sequence_length"]:
        return data
    steps = layer.graph.positions(data.dim(axis)).along(axis, data.rank)
    return layer.graph.where(steps < layer.inputs[1].cast("int64").along(1 - axis, data.rank), data, layer["value"])


@rule("SequenceLast")
def sequence_last(layer: Layer) -> Tensor:
    data, axis = layer.data, layer["axis"]
    if not layer["use_sequence_length"]:
        return data.apply("Gather", layer.graph.constant(-1, "int64"), axis=axis)
    last_steps = (layer.inputs[1].cast("int64") - 1).unsqueeze(1)
    return swapped(data, data.rank, 0, 1 - axis).apply("GatherND", last_steps, batch_dims=1)


@rule("SequenceReverse")
def sequence_reverse(layer: Layer) -> Tensor:
    data, axis = layer.data, layer["axis"]
    if layer["use_sequence_length"]:
        lengths = layer.inputs[1].cast("int64")
        return data.apply("ReverseSequence", lengths, time_axis=axis, batch_axis=1 - axis)
    return data.apply("Slice", [-1], [FIRST], [axis], [-1])
