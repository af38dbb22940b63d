"""Partitioning, fusion and mixed precision of symbols. test_quantization.py has the 8-bit models."""

import ctypes
import json

import mxnet as mx
import numpy as np
import pytest
from mxnet.base import _LIB, c_str_array, check_call
from mxnet.contrib import amp
from networks import weights, zoo
from test_plans import conv, norm, second_reader, summed_with_itself, tapped_chain

S = mx.sym


def grouped(symbol, operators):
    result = ctypes.c_void_p()
    names = c_str_array(operators)
    check_call(_LIB.MXBuildSubgraphByOpNames(symbol.handle, b"default", len(operators), names, ctypes.byref(result)))
    return S.Symbol(result)


def nodes_of(symbol):
    return [node for node in json.loads(symbol.tojson(remove_amp_cast=False))["nodes"] if node["op"] != "null"]


def outputs(text, shape):
    symbol = S.load_json(text)
    arrays = weights(symbol, data=shape)
    return [output.asnumpy() for output in symbol.bind(mx.cpu(), arrays, aux_states=arrays, grad_req="null").forward()]


def tangle(seed):
    """Thirty operators that each read one or two earlier values."""
    rng, values = np.random.RandomState(seed), [S.var("data")]
    for _ in range(30):
        a, b = (values[index] for index in rng.randint(max(0, len(values) - 5), len(values), 2))
        values.append([S.sin(a), S.cos(a), a + b, a - b][rng.randint(4)])
    return S.Group(values[-3:])


@pytest.mark.parametrize("seed", range(8))
def test_groups_form_no_cycle_and_change_nothing(seed):
    symbol = tangle(seed)
    parted = grouped(symbol, ["sin", "elemwise_add"])
    assert {node["op"] for node in nodes_of(parted)} <= {"_CachedOp", "cos", "elemwise_sub"}
    expected = outputs(symbol.tojson(), (3,))
    np.testing.assert_allclose(outputs(parted.tojson(), (3,)), expected, atol=1e-5)


def test_a_group_is_as_large_as_it_can_be():
    a = S.sin(S.var("data"))
    assert len(nodes_of(grouped(S.sin(a) + a, ["sin", "elemwise_add"]))) == 1
    assert len(nodes_of(grouped(S.sin(S.cos(a)) + a, ["sin", "elemwise_add"]))) == 3


@pytest.mark.parametrize(("options", "ends"), [({}, 2), ({"dedup_subgraph": True}, 1)])
def test_uses_of_one_value_may_be_merged(options, ends):
    x = S.var("data")
    twice = x + x
    check_call(_LIB.MXSetSubgraphPropertyOpNamesV2(b"default", 1, c_str_array(["elemwise_add"])))
    parted = (twice * twice).optimize_for("default", **options)
    check_call(_LIB.MXRemoveSubgraphPropertyOpNamesV2(b"default"))
    group = nodes_of(parted)[0]
    assert len(group["inputs"]) == len(group["subgraphs"][0]["heads"]) == ends
    assert parted.eval(data=mx.nd.array([3]))[0].asscalar() == 36


def test_a_long_chain_is_rewritten_without_recursion():
    x = S.var("data")
    for layer in range(10_000):
        x = S.Activation(S.FullyConnected(x, num_hidden=1, name=f"layer{layer}"), act_type="relu")
    assert len(nodes_of(grouped(x, ["FullyConnected", "Activation"]))) == 1
    fused = x.get_backend_symbol("MKLDNN_QUANTIZE")
    assert len(nodes_of(fused)) == 10_000
    assert len(mx.contrib.quant._quantize_symbol(fused, mx.cpu())[1]) == 30_001


def shortcut_read_later(x):
    a = S.exp(conv(x, "a") * 0.1)
    return S.Group([a + norm(conv(x, "b"), "n"), conv(a, "c") + a, a * 2])


def two_products_in_a_sum(x):
    return S.Activation(conv(x, "a") + conv(x, "b"), act_type="relu")


@pytest.mark.parametrize(
    "network", [second_reader, tapped_chain, summed_with_itself, shortcut_read_later, two_products_in_a_sum]
)
def test_fusion_keeps_the_values_that_others_read(original, network):
    symbol, shape = network(S.var("data")), (2, 8, 5, 5)
    fused = symbol.get_backend_symbol("MKLDNN")
    assert "Convolution" not in {node["op"] for node in nodes_of(fused)}
    expected = original(outputs, symbol.tojson(), shape)
    np.testing.assert_allclose(outputs(fused.tojson(), shape), expected, atol=1e-4)
    np.testing.assert_allclose(original(outputs, fused.tojson(), shape), expected, atol=1e-4)


def mixed(text, options):
    """The operators, the parameters' types, and how many nodes saving without casts leaves."""
    symbol = amp.convert_symbol(S.load_json(text), "float16", data_names=["data"], **options)
    types = {name: attrs.get("__dtype__") for name, attrs in symbol.attr_dict().items() if "__dtype__" in attrs}
    return (
        [(node["op"], node.get("attrs", {}).get("dtype")) for node in nodes_of(symbol)],
        types,
        len(json.loads(symbol.tojson())["nodes"]),
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cast_optional_params": True},
        {"excluded_sym_names": ["net_conv0_fwd"], "fp32_ops": ["Pooling"]},
        {"conditional_fp32_ops": [("Activation", "act_type", ["tanh", "relu"])]},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["resnet18_v1", "squeezenet1.1"])
def test_mixed_precision_casts_where_the_original_does(original, name, options):
    text = S.softmax(zoo(name)).tojson()
    assert mixed(text, options) == original(mixed, text, options)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 3e-3), ("bfloat16", 3e-2)])
def test_mixed_precision_rounds_and_does_no_more(dtype, tolerance):
    x = S.var("data")
    symbol, shape = S.exp(conv(S.relu(conv(x, "a")), "b") + x), (2, 8, 5, 5)
    converted = amp.convert_symbol(symbol, dtype, data_names=["data"])
    got, expected = outputs(converted.tojson(remove_amp_cast=False), shape)[0], outputs(symbol.tojson(), shape)[0]
    assert got.dtype == "float32" and 0 < np.abs(got / expected - 1).max() < tolerance
