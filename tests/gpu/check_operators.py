"""The operator table on a GPU, against the CPU. `GPU_TYPES=first` tries few cases in more than their first type."""

import os

import mxnet as mx
import pytest
from running import cases, forward, gradients
from test_cases import assert_same, has_gradient, keys

# A GPU has random streams of its own.
DRAWN = ("random", "Dropout", "sample_", "shuffle")
KEYS = [key for key in keys() if not any(word in key for word in DRAWN) and not cases()[key].params.get("p")]


def dtypes(key):
    is_typical = key.endswith("-0") and key.split("-")[0] in ("nn", "reduce", "ordering", "indexing", "products")
    is_typical |= cases()[key].operator in ("broadcast_div", "broadcast_mod", "broadcast_power", "abs", "Cast")
    return cases()[key].dtypes[: 1 if os.environ.get("GPU_TYPES") == "first" and not is_typical else None]


def compare(run, key, dtype, slack):
    with mx.gpu():
        got = run(key, dtype)
    assert_same(got, run(key, dtype), cases()[key], slack)


@pytest.mark.parametrize(("key", "dtype"), [(key, dtype) for key in KEYS for dtype in dtypes(key)])
def test_forward(key, dtype):
    compare(forward, key, dtype, 2)


@pytest.mark.parametrize("key", [key for key in KEYS if has_gradient(cases()[key])])
def test_gradient(key):
    compare(gradients, key, cases()[key].dtypes[0], 5)
