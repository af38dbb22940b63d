"""Recurrent layers step by step, in NumPy. `params` are those of RNN, as Python values."""

import itertools

import numpy as np

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def cell(mode, given, recurrent, state, memory, clip):
    if mode == "lstm":
        enter, forget, candidate, expose = np.split(given + recurrent, 4, -1)
        memory = np.clip(sigmoid(forget) * memory + sigmoid(enter) * np.tanh(candidate), *clip)
        return sigmoid(expose) * np.tanh(memory), memory
    if mode == "gru":
        reset, keep, _ = np.split(sigmoid(given + recurrent), 3, -1)
        candidate = np.tanh(np.split(given, 3, -1)[2] + reset * np.split(recurrent, 3, -1)[2])
        return (1 - keep) * candidate + keep * state, memory
    return (np.tanh(given + recurrent) if mode == "rnn_tanh" else np.maximum(given + recurrent, 0)), memory


def parameter_shapes(params, features):
    """Each run's three matrices, and then each run's two biases. A run is one direction of one layer."""
    units, directions = params["state_size"], 1 + params.get("bidirectional", 0)
    projection = params.get("projection_size")
    runs, gates, width = params["num_layers"] * directions, GATES[params["mode"]] * units, projection or units
    matrices = [
        [
            (gates, features if run < directions else directions * width),
            (gates, width),
            (width, units * bool(projection)),
        ]
        for run in range(runs)
    ]
    return [*itertools.chain(*matrices), *[(gates,)] * 2 * runs]


def unrolled(params, data, parameters, states, *rest):
    """The output and the last states. Dropout acts only where it drops everything."""
    mode, layers, directions = params["mode"], params["num_layers"], 1 + params.get("bidirectional", 0)
    steps, batch, features = data.shape
    lengths = rest[-1].astype(int) if params.get("use_sequence_length") else [steps] * batch
    clip = params.get("lstm_state_clip_min", -np.inf), params.get("lstm_state_clip_max", np.inf)
    shapes = parameter_shapes(params, features)
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    parts = [part.reshape(shape) for part, shape in zip(np.split(parameters, ends), shapes)]
    states, memories = states.copy(), (rest[0] if mode == "lstm" else states).copy()
    for layer in range(layers):
        output = np.zeros((steps, batch, directions, states.shape[-1]))
        for direction, sample in itertools.product(range(directions), range(batch)):
            at = run, _ = layer * directions + direction, sample
            (weight, recurrent, projection), biases = parts[3 * run :][:3], parts[3 * len(states) + 2 * run :]
            for step in range(lengths[sample])[:: 1 - 2 * direction]:
                products = weight @ data[step, sample] + biases[0], recurrent @ states[at] + biases[1]
                state, memories[at] = cell(mode, *products, states[at], memories[at], clip)
                output[step, sample, direction] = states[at] = projection @ state if projection.size else state
        is_dropped = params.get("p") == 1 and layer < layers - 1
        data = output.reshape(steps, batch, -1) * (not is_dropped)
    return [data, states, memories][: 2 + (mode == "lstm")]
