"""LSTM, GRU and RNN, each as one layer of MXNet's RNN."""

from __future__ import annotations

from typing import Any

from mxnet import sym

from ...refusals import require
from ..node import Node, invoke, rule
from ..sizes import full

# By the operator and its activations: MXNet's mode, and ONNX's number for each of its gates.
CELLS = {
    ("LSTM", "sigmoid", "tanh", "tanh"): ("lstm", [0, 2, 3, 1]),
    ("GRU", "sigmoid", "tanh"): ("gru", [1, 0, 2]),
    ("RNN", "tanh"): ("rnn_tanh", [0]),
    ("RNN", "relu"): ("rnn_relu", [0]),
}


def cell_of(node: Node, directions: int) -> tuple[str, list[int]]:
    cells = [cell for cell in CELLS if cell[0] == node.operator]
    given = tuple(name.lower() for name in node["activations"] or cells[0][1:] * directions)
    fitting = [cell for cell in cells if given[: (len(cell) - 1) * directions] == cell[1:] * directions]
    require(fitting, f"with activations={node['activations']}")
    return CELLS[fitting[0]]


def parameters_of(node: Node, gates: list[int], directions: int, units: int) -> Any:
    """MXNet's one vector: the two matrices of each direction, and then the two biases of each."""

    def reordered(weights: Any, sets: int) -> list[Any]:
        blocks = sym.split(weights.reshape((-1,)), num_outputs=sets * len(gates), axis=0)
        return [[blocks[index * len(gates) + gate] for gate in gates] for index in range(sets)]

    matrices = zip(*(reordered(value.symbol, directions) for value in node.present[1:3]))
    bias = node.input("B")
    biases = bias.symbol if bias else full([2 * directions * len(gates) * units], 0, node.dtype)
    parts = [*(matrix for pair in matrices for matrix in pair), *reordered(biases, 2 * directions)]
    return sym.concat(*(block for part in parts for block in part), dim=0)


@rule("LSTM", "GRU", "RNN")
def recurrent(node: Node) -> Any:
    node.ignore("hidden_size", "output_sequence")
    require(node.input("P") is None, "with peepholes")
    require(node.operator != "GRU" or node["linear_before_reset"], "with linear_before_reset=0")
    direction, is_batch_first = node["direction"], node["layout"]
    directions = 2 if direction == "bidirectional" else 1
    mode, gates = cell_of(node, directions)
    units = node.present[2].fixed_dim(2)

    def time_first(symbol: Any) -> Any:
        return symbol.swapaxes(0, 1) if is_batch_first else symbol

    given_lengths = node.input("sequence_lens")
    lengths = [given_lengths.symbol] if given_lengths else []

    def in_running_order(steps: Any) -> Any:
        is_reversed = direction == "reverse"
        return sym.SequenceReverse(steps, *lengths, use_sequence_length=bool(lengths)) if is_reversed else steps

    batch = node.data.dims[0 if is_batch_first else 1]
    initial = [node.input(name) for name in ["initial_h", "initial_c"][: 1 + (mode == "lstm")]]
    states = [time_first(one.symbol) if one else full([directions, batch, units], 0, node.dtype) for one in initial]
    inputs = [in_running_order(time_first(node.data.symbol)), parameters_of(node, gates, directions, units)]
    options = {"state_size": units, "num_layers": 1, "bidirectional": directions == 2, "mode": mode}
    output, *finals = invoke(
        "RNN", inputs + states + lengths, {**options, "state_outputs": True, "use_sequence_length": bool(lengths)}
    )
    by_direction = in_running_order(output).reshape((0, 0, directions, units))
    return [by_direction.transpose((1, 0, 2, 3) if is_batch_first else (0, 2, 1, 3)), *map(time_first, finals)]
