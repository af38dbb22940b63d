import functools

import numpy as np
from table import NUMBERS, case, constant, normal, uniform
from unrolled import GATES, parameter_shapes, unrolled

STEPS, BATCH, FEATURES = 4, 3, 2


def rnn(mode, layers=2, units=5, lengths=None, **params):
    """A case, with NumPy as the judge of what the original cannot do on a CPU."""
    layer = {**params, "mode": mode, "num_layers": layers, "state_size": units}
    size = sum(np.prod(shape) for shape in parameter_shapes(layer, FEATURES))
    runs, width = layers * (1 + params.get("bidirectional", 0)), params.get("projection_size", units)
    inputs = [normal(STEPS, BATCH, FEATURES), uniform(-0.6, 0.6, size), normal(runs, BATCH, width)]
    inputs += [normal(runs, BATCH, units)] * (mode == "lstm")
    if lengths:
        inputs, params = [*inputs, constant(lengths, "int32")], {**params, "use_sequence_length": True}
    params = {"mode": mode, "num_layers": layers, "state_size": units, "state_outputs": True, **params}
    return case("RNN", *inputs, **params).but(expect=functools.partial(unrolled, params))


def like_the_original(one, **changes):
    return one.but(expect=None, dtypes=("float32",), **changes)


def ctc(*inputs, **params):
    return case("CTCLoss", normal(6, 2, 5), *map(constant, inputs), **params).but(dtypes=("float32",))


def padded(operator, lengths, **params):
    return case(operator, normal(3, 3, 2), constant(lengths), use_sequence_length=True, **params)


ALONG = [("SequenceMask", 0), ("SequenceMask", 1), ("SequenceLast", 0), ("SequenceLast", 1), ("SequenceReverse", 0)]

CASES = [
    *[like_the_original(rnn(mode, layers=1, state_outputs=False), is_train=True) for mode in GATES],
    *[like_the_original(rnn(mode, bidirectional=True), compare_gradient=False) for mode in GATES],
    like_the_original(rnn("lstm", projection_size=3, bidirectional=True), compare_gradient=False),
    *[rnn(mode, layers=3, units=37).but(tolerance=5) for mode in GATES],
    *[rnn(mode, bidirectional=True, lengths=[4, 0, 2]) for mode in GATES],
    rnn("lstm", projection_size=3, bidirectional=True, lengths=[1, 4, 3]),
    rnn("lstm", lstm_state_clip_min=-0.2, lstm_state_clip_max=0.3),
    rnn("gru", p=0.5),
    rnn("lstm", p=1, bidirectional=True).but(is_train=True),
    rnn("lstm", lengths=[1, 5, 3]).but(error=r"sequence_length\[1\] is 5"),
    rnn("gru", projection_size=3).but(error="projection_size is only for mode lstm"),
    rnn("lstm", lstm_state_clip_min=-0.2),
    like_the_original(rnn("gru", lstm_state_clip_max=0.1), compare_gradient=False),
    rnn("lstm", lstm_state_clip_min=1, lstm_state_clip_max=0).but(error="1 is above"),
    rnn("lstm", state_size=6).but(error="input parameters has shape"),
    *[padded(name, [2, 3, 1], axis=axis).but(dtypes=NUMBERS) for name, axis in ALONG],
    *[case(name, normal(3, 2), axis=axis).but(compare_gradient=name != "SequenceLast") for name, axis in ALONG],
    padded("SequenceMask", [0, 7, 1], value=-2.5),
    padded("SequenceReverse", [3, 0, 1], axis=1).but(expect=lambda x, _: np.stack([x[0, ::-1], x[1], x[2]])),
    padded("SequenceMask", [1, -1, 1]).but(error="must be at least 0"),
    padded("SequenceLast", [1, 0, 1]).but(error="must be at least 1"),
    padded("SequenceLast", [1, 5, 1]).but(error="only room for a length of 3"),
    padded("SequenceReverse", [1, 5, 1]).but(error="only room for a length of 3"),
    padded("SequenceMask", [1, 1, 1], axis=2).but(error="axis must be 0 or 1"),
    ctc([[1, 1, 2], [4, 0, 0]]),
    ctc([[0, 3, 3], [-1, -1, -1]], [5, 3], blank_label="last", use_data_lengths=True),
    ctc([[1, 3, 3], [2, 2, 1]], [2, 3], use_label_lengths=True),
    ctc([[1, 3, 3], [2, 2, 1]], [6, 4], [3, 2], use_data_lengths=True, use_label_lengths=True),
    # The original leaves the gradient of the first, which cannot fit, unwritten.
    ctc([[1, 1, 1, 1], [1, 2, 2, 0]]).but(compare_gradient=False),
    ctc([[1], [5]]).but(error="label 5 is out of range for 5 classes"),
    ctc([[1], [2]], [7, 1], use_data_lengths=True).but(error=r"data_lengths\[0\] is 7"),
    ctc([[1], [2]], [1, 2], use_label_lengths=True).but(error=r"label_lengths\[1\] is 2"),
]
