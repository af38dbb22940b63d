"""How parameters may be spelt, and what errors of inference say."""

import json

import mxnet as mx
import pytest
from mxnet import nd, sym


def spelt_by_numpy_2():
    x = sym.var("x", shape="(np.int64(1), np.int64(1), np.int64(4), np.int64(4))", lr_mult="np.float32(0.5)")
    pooled = sym.Pooling(x, kernel="(np.int64(2), np.int32(3))", global_pool="np.False_", name="pool")
    return sym.clip(pooled, "np.float64(-inf)", "np.int8(2)", name="clip")


def shapes_in(text):
    return sym.load_json(text).infer_shape()[1]


def test_numpy_scalars_are_saved_as_the_original_reads_them(original):
    net = spelt_by_numpy_2()
    assert net.attr_dict()["x"]["__lr_mult__"] == "0.5" and "np." not in net.tojson()
    assert net.infer_shape()[1] == original(shapes_in, net.tojson()) == [(1, 1, 3, 2)]


def test_numpy_scalars_are_read_from_files_and_in_calls():
    node = {"op": "null", "name": "x", "attrs": {"__shape__": "(np.int64(2), 3)"}, "inputs": []}
    assert shapes_in(json.dumps({"nodes": [node], "heads": [[0, 0]]})) == [(2, 3)]
    assert nd.sum(nd.ones((2, 3)), axis="(np.int64(1),)", keepdims="np.True_").asnumpy().tolist() == [[3], [3]]


def other_spellings():
    x = nd.ones((1, 1, 2, 2))
    padded = nd.Pooling(x, kernel="[3L, 3L,]", pad=(1, 1), pool_type="avg", count_include_pad="none")
    return [nd.clip(x, "-inf", "0.5f").asnumpy().tolist(), padded.asnumpy().round(4).tolist()]


def test_the_originals_other_spellings(original):
    assert other_spellings() == original(other_spellings)


ERRORS = {
    "all shapes": (
        lambda: nd.Convolution(nd.ones((2, 7, 9, 3)), nd.ones((8, 3, 3, 3)), kernel=(3, 3), num_filter=8, no_bias=True),
        r"data \(2,7,9,3\), weight \(8,3,3,3\)",
    ),
    "all types": (lambda: nd.dot(nd.ones(2), nd.ones(2, dtype="int32")), "lhs float32, rhs int32"),
    "MXNet's words for shapes": (
        lambda: (sym.var("x") + sym.var("y")).infer_shape(x=(2, 3), y=(2, 4)),
        r"Incompatible attr in node _plus\d+ at 1-th input: expected \[2,3\], got \[2,4\]",
    ),
    "MXNet's words for types": (
        lambda: (sym.var("x") + sym.var("y")).infer_type(x="float32", y="float64"),
        r"Incompatible attr in node _plus\d+ at 1-th input: expected float32, got float64",
    ),
    "MXNet's words for joining": (lambda: nd.concat(nd.ones((2, 2)), nd.ones((3, 2))), "Incompatible input shape"),
    "a mistyped name": (lambda: sym.relu(sym.var("x")).simple_bind(mx.cpu(), data=(2,)), "no input is named data"),
}


@pytest.mark.parametrize(("mistake", "words"), ERRORS.values(), ids=list(ERRORS))
def test_an_error_of_inference_says(mistake, words):
    with pytest.raises((mx.MXNetError, RuntimeError), match=words):
        mistake()


def test_a_shape_for_no_input_is_harmless_by_itself():
    assert sym.relu(sym.var("x")).simple_bind(mx.cpu(), x=(2,), label=(3,)).outputs[0].shape == (2,)


def mixed_types():
    inputs = [sym.var(name, dtype=name) for name in ["float32", "float16", "int32", "float64"]]
    together = [sym.amp_multicast(*inputs, num_outputs=4, cast_narrow=narrow) for narrow in [False, True]]
    return sym.Group([*together, *(sym.amp_cast(one, "float16") for one in inputs)]).infer_type()[1]


def test_mixed_precision_converts_only_what_the_original_converts(original):
    assert mixed_types() == original(mixed_types)
