"""The operator table on a GPU, against the CPU. `GPU_TYPES=first` tries few cases in more than their first type."""

import os

import mxnet as mx
import pytest
from checking import THROUGH_THE_CPU, through_the_cpu
from running import cases, forward, gradients
from test_cases import assert_same, has_gradient, keys

# A GPU has random streams of its own.
DRAWN = ("random", "Dropout", "sample_", "shuffle")
KEYS = [key for key in keys() if not any(word in key for word in DRAWN) and not cases()[key].params.get("p")]


def dtypes(key):
    is_typical = key.endswith("-0") and key.split("-")[0] in ("nn", "reduce", "ordering", "indexing", "products")
    is_typical |= cases()[key].operator in ("broadcast_div", "broadcast_mod", "broadcast_power", "abs", "Cast")
    return cases()[key].dtypes[: 1 if os.environ.get("GPU_TYPES") == "first" and not is_typical else None]


def compare(run, key, dtype, slack, record_property):
    case, got = cases()[key], []
    with mx.gpu():
        fell_back = through_the_cpu(lambda: got.extend(run(key, dtype)))
    record_property("through the CPU", [case.operator] if fell_back else [])
    # Otherwise the CPU would be compared with itself unnoticed.
    assert not fell_back or case.operator in THROUGH_THE_CPU
    expected = run(key, dtype)
    if run is forward and case.is_train and case.operator in ("BatchNorm", "_contrib_BatchNormWithReLU"):
        # The last two are the moving statistics, which only a GPU updates in the forward pass.
        got, expected = got[:-2], expected[:-2]
    assert_same(got, expected, case, slack)


@pytest.mark.parametrize(("key", "dtype"), [(key, dtype) for key in KEYS for dtype in dtypes(key)])
def test_forward(key, dtype, record_property):
    compare(forward, key, dtype, 2, record_property)


@pytest.mark.parametrize("key", [key for key in KEYS if has_gradient(cases()[key])])
def test_gradient(key, record_property):
    compare(gradients, key, cases()[key].dtypes[0], 5, record_property)
