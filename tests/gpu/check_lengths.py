"""Lengths and labels stay on the GPU, and a wrong length is reported when a result is read."""

import mxnet as mx
import numpy as np
import pytest
from checking import GPU, IS_EMULATED, assert_as_on_the_cpu, counted, needs_the_emulator, needs_two, noise
from mxnet import nd

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1}


def recurrent(x, lengths=None, parameters=None, mode="lstm", units=4):
    """Two layers in both directions. All their results are in one vector."""
    if parameters is None:
        parameters = nd.array(recurrent_parameters(mode, x.shape[2], units), x.context, dtype=x.dtype)
    states = [nd.ones((4, x.shape[1], units), x.context, dtype=x.dtype) / 2] * (2 if mode == "lstm" else 1)
    arrays = [x, parameters, *states] + ([] if lengths is None else [lengths])
    options = {"bidirectional": True, "state_outputs": True, "use_sequence_length": lengths is not None}
    results = nd.RNN(*arrays, mode=mode, state_size=units, num_layers=2, **options)
    return nd.concat(*(result.reshape(-1) for result in results), dim=0)


def recurrent_parameters(mode, features, units=4):
    return noise(2 * GATES[mode] * units * (features + 4 * units + 4), seed=1) / 3


# Each takes data of 3 steps of 2 sequences. With it are the least length that it allows, and the greatest.
OPERATORS = {
    "softmax": (lambda x, lengths: nd.softmax(x.reshape(3, 2), lengths, axis=0, use_length=True), 0, 3),
    "SequenceMask": (lambda x, lengths: nd.SequenceMask(x, lengths, use_sequence_length=True), 0, None),
    "SequenceLast": (lambda x, lengths: nd.SequenceLast(x, lengths, use_sequence_length=True), 1, 3),
    "SequenceReverse": (lambda x, lengths: nd.SequenceReverse(x, lengths, use_sequence_length=True), 0, 3),
    "RNN": (recurrent, 0, 3),
}


def steps():
    return nd.array(noise(3, 2, 1), GPU)


@pytest.mark.parametrize("name", OPERATORS)
def test_a_wrong_length_is_reported_once(name):
    call, least, most = OPERATORS[name]
    mistakes = {least - 1: f"at least {least}", np.nan: f"at least {least}"}
    mistakes.update({most + 1: f"at most {most}", 2**31: f"at most {most}"} if most else {})
    for length, rule in mistakes.items():
        result = call(steps(), nd.array([1, length], GPU))
        with pytest.raises(mx.MXNetError, match=f"{name}: the length .* must be {rule}"):
            result.asnumpy()
        nd.waitall()
    assert_as_on_the_cpu(call, noise(3, 2, 1), np.float32([least, most or np.inf]))


@needs_the_emulator
@pytest.mark.parametrize("name", OPERATORS)
def test_lengths_are_checked_without_a_wait(name):
    x, lengths = steps(), nd.array([1, 3], GPU)
    x.attach_grad()

    def step():
        with mx.autograd.record():
            y = OPERATORS[name][0](x, lengths)
        y.backward()

    counts = counted(step)
    assert counts["downloads"] == 0 and counts["waits"] == counted(lambda: None)["waits"]


def test_a_replayed_plan_checks_its_lengths():
    net = mx.sym.SequenceMask(mx.sym.var("x").softmax(), mx.sym.var("lengths"), use_sequence_length=True).sum()
    executor = net.simple_bind(GPU, "null", x=(3, 2, 1))
    for _ in range(4):
        assert executor.forward(lengths=np.float32([1, 2]))[0].asscalar() == 3
    with pytest.raises(mx.MXNetError, match="SequenceMask: the length -2 is"):
        executor.forward(lengths=np.float32([1, -2]))[0].wait_to_read()
    assert executor.forward(lengths=np.float32([2, 2]))[0].asscalar() == 4


def test_emptying_the_cache_does_not_lose_the_error():
    OPERATORS["softmax"][0](steps(), nd.array([1, 9], GPU))
    GPU.empty_cache()
    with pytest.raises(mx.MXNetError, match="the length 9"):
        nd.waitall()


@needs_two
def test_the_error_follows_a_result_to_another_gpu():
    result = OPERATORS["softmax"][0](steps(), nd.array([1, 9], GPU))
    with pytest.raises(mx.MXNetError, match="the length 9"):
        result.as_in_context(mx.gpu(1)).asnumpy()


@pytest.mark.parametrize("labels", [[0, 2, 2, 1], [2, 2, 2, 2]])
@pytest.mark.parametrize("normalization", ["null", "batch", "valid"])
def test_ignored_labels_are_counted_on_the_gpu(labels, normalization):
    def call(x, labels):
        return nd.SoftmaxOutput(x, labels, ignore_label=2, use_ignore=True, normalization=normalization, grad_scale=3)

    assert_as_on_the_cpu(call, noise(4, 3), np.float32(labels))


@pytest.mark.parametrize("mode", GATES)
def test_recurrent_layers_with_lengths(mode):
    x, lengths, parameters = noise(5, 4, 3), np.int32([5, 0, 2, 4]), recurrent_parameters(mode, 3)
    assert_as_on_the_cpu(lambda *all: recurrent(*all, mode=mode), x, lengths, parameters, tolerance=1e-4)
    assert_as_on_the_cpu(lambda w, x, n: recurrent(x, n, w, mode), parameters, x, lengths, tolerance=1e-4)


def test_an_lstm_of_halves_multiplies_halves():
    x, parameters = (array.astype("float16") for array in [noise(5, 4, 3), recurrent_parameters("lstm", 3)])

    def compare():
        assert_as_on_the_cpu(lambda x, w: recurrent(x, None, w), x, parameters, tolerance=5e-3)
        assert_as_on_the_cpu(lambda w, x: recurrent(x, None, w), parameters, x, tolerance=5e-3)

    compare()
    if IS_EMULATED:
        counts = counted(compare)
        assert counts["f16 products"] > 0 and counts["TF32 products"] + counts["other products"] == 0
