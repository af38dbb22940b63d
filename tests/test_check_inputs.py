"""The inputs that `python -m mxide check` gives a model."""

import importlib

import mxnet as mx
import numpy as np
import pytest
from libraries import ROOT

S = mx.sym
X, N = S.var("x"), S.var("n")
MANY = 400


@pytest.fixture
def choose(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "python")
    return importlib.import_module("mxide.commands.inputs").choose


def embedding(ids, count):
    return S.Embedding(ids, S.zeros((count, 2)), input_dim=count, output_dim=2)


def positions():
    return S.contrib.arange_like(X, axis=1).reshape((1, -1))


# The symbol, the shapes of x and n, and the least and the most that n may be.
READERS = {
    "embedding": (S.broadcast_add(embedding(N.reshape((2, -1)).transpose(), 7), X), (1, 1, 1), (MANY,), 0, 6),
    "two tables": (embedding(N, 7) + embedding(N.astype("int32"), 4) + X, (MANY, 2), (MANY,), 0, 3),
    "take": (S.take(X, N, axis=1), (2, 5), (MANY,), 0, 4),
    "last step": (S.pick(X, N - 1), (MANY, 5), (MANY,), 1, 5),
    "one_hot": (S.one_hot(N, 3) + X, (MANY, 3), (MANY,), 0, 2),
    "gather_nd": (S.gather_nd(X, N), (6, 4, 2), (2, MANY), 0, 3),
    "SequenceLast": (S.SequenceLast(X, N, use_sequence_length=True), (6, MANY, 2), (MANY,), 1, 6),
    "SequenceMask": (S.SequenceMask(X, N, use_sequence_length=True, axis=1), (MANY, 4), (MANY,), 1, 4),
    "softmax": (S.softmax(X, N, use_length=True), (MANY, 5), (MANY,), 1, 5),
    "mask": (S.broadcast_lesser(positions(), N.reshape((-1, 1))), (MANY, 8), (MANY,), 1, 8),
    "label": (S.SoftmaxOutput(X, N), (MANY, 3), (MANY,), 0, 2),
    "CTCLoss": (S.CTCLoss(X, N), (6, MANY, 5), (MANY, 2), 1, 3),
}


@pytest.mark.parametrize("reader", READERS)
def test_ids_and_lengths_span_what_their_readers_accept(choose, reader):
    symbol, x_shape, n_shape, least, most = READERS[reader]
    inputs = choose(symbol, {}, {"x": x_shape, "n": n_shape}, None)
    assert np.unique(inputs["n"]).tolist() == list(range(least, most + 1))
    assert 0 <= inputs["x"].min() and inputs["x"].max() < 1 and inputs["x"].dtype == "float32"
    assert inputs["n"].dtype == ("int32" if reader == "softmax" else "float32")
    arrays = {name: mx.nd.array(array, dtype=array.dtype) for name, array in inputs.items()}
    assert np.isfinite(symbol.eval(**arrays)[0].asnumpy()).all()


def test_a_label_needs_no_shape(choose):
    inputs = choose(S.SoftmaxOutput(X, name="softmax"), {}, {"x": (MANY, 3)}, None)
    assert inputs["softmax_label"].shape == (MANY,) and inputs["softmax_label"].max() == 2


def test_the_users_inputs_are_taken_and_the_rest_drawn(choose, tmp_path):
    symbol, path = S.take(X, N), tmp_path / "inputs.npz"
    for given, dtype in [([2, 0], "float32"), ([2**24 + 1], "int64"), (np.int32([1]), "int32")]:
        np.savez(path, n=given)
        inputs = choose(symbol, {}, {"x": (3, 2)}, path)
        assert inputs["n"].tolist() == list(given) and inputs["n"].dtype == dtype and inputs["x"].shape == (3, 2)
    with pytest.raises(ValueError, match=r"n has the shape \(1,\) in .*, but \(2,\)"):
        choose(symbol, {}, {"x": (3, 2), "n": (2,)}, path)
    np.savez(path, ids=[0])
    with pytest.raises(ValueError, match=r"\['ids'\], but the model's inputs are \['x', 'n'\]"):
        choose(symbol, {}, {}, path)
    np.savez(path, [0.5])
    assert choose(-X, {}, {}, path)["x"].tolist() == [0.5]
