"""Whole models, fused or quantized by either library and run by the other."""

import json

import mxnet as mx
import numpy as np
import pytest
from networks import weights, zoo

S = mx.sym


def conv(x, name, filters=8, **more):
    return S.Convolution(x, num_filter=filters, name=name, **{"kernel": (3, 3), "pad": (1, 1), **more})


def unit(x, name, **more):
    return S.BatchNorm(conv(x, name, **more), fix_gamma=False, name=name + "_norm")


def relu(x, name):
    return S.Activation(x, act_type="relu", name=name)


def residual(x):
    a = S.Pooling(relu(unit(x, "a"), "a_act"), kernel=(3, 3), stride=(2, 2), name="peak")
    b = relu(S.elemwise_add(a, unit(relu(unit(a, "b"), "b_act"), "c", no_bias=True), name="sum"), "sum_act")
    mean = S.Pooling(b, kernel=(1, 1), global_pool=True, pool_type="avg", name="mean")
    return S.FullyConnected(S.Flatten(mean, name="flat"), num_hidden=20, name="out")


def separable(x):
    a = S.clip(unit(conv(x, "a", kernel=(1, 1), pad=(0, 0)), "b", num_group=8), 0, 1.5, name="b_act")
    return S.LeakyReLU(conv(a, "c", num_group=2, dilate=(2, 2)), slope=0.2, name="c_act")


def branches(x):
    parts = [relu(conv(x, "a"), "a_act"), S.Pooling(conv(x, "b"), kernel=(3, 3), pad=(1, 1), name="peak")]
    joined = S.BatchNorm(S.concat(*parts, name="join"), fix_gamma=False, name="norm")
    return conv(S.Dropout(joined, name="drop"), "c")


def dense(x):
    a = relu(S.FullyConnected(x, num_hidden=24, name="a"), "a_act")
    b, c = (S.FullyConnected(a, num_hidden=16, name=name, no_bias=name == "c") for name in "bc")
    return S.FullyConnected(S.elemwise_mul(b, c, name="gate"), num_hidden=12, name="out")


def attention(x):
    parts = S.FullyConnected(S.reshape(x, (10, 2, -1), name="rows"), num_hidden=24, flatten=False, name="parts")
    scores = S.softmax(S.contrib.interleaved_matmul_selfatt_qk(parts, heads=2, name="scores"), name="shares")
    return S.contrib.interleaved_matmul_selfatt_valatt(parts, scores, heads=2, name="mix")


def recurrent(x):
    steps, state = S.reshape(x, (10, 2, -1), name="steps") * 0.3, S.zeros((1, 2, 5), name="start")
    return S.RNN(steps, S.var("cell_bias"), state, state, state_size=5, num_layers=1, mode="lstm", name="cell")


NETWORKS = {network.__name__: network for network in [residual, separable, branches, dense, attention, recurrent]}
SHAPE = (2, 4, 10, 10)


def float_model(name):
    symbol = NETWORKS[name](S.var("data")) if name in NETWORKS else zoo(name)
    arrays = weights(symbol, data=SHAPE if name in NETWORKS else (2, 3, 32, 32))
    return symbol.tojson(), {name: array.asnumpy() for name, array in arrays.items()}


def run(text, arrays):
    arrays = {name: mx.nd.array(array, dtype=array.dtype) for name, array in arrays.items()}
    return S.load_json(text).bind(mx.cpu(), arrays, aux_states=arrays, grad_req="null").forward()[0].asnumpy()


def fused(text, arrays, backend="MKLDNN"):
    return S.load_json(text).get_backend_symbol(backend).tojson(), arrays


def quantized(text, arrays, options):
    """`options` are those of quantize_model, and `fuse` for the back end before and after it."""
    options, data = {"quantized_dtype": "auto", "calib_mode": "naive", "fuse": True, **options}, arrays["data"]
    fuse = (lambda symbol: symbol.get_backend_symbol("MKLDNN_QUANTIZE")) if options.pop("fuse") else (lambda same: same)
    symbol, parameters = fuse(S.load_json(text)), {name: mx.nd.array(array) for name, array in arrays.items()}
    auxiliary = {name: parameters.pop(name) for name in symbol.list_auxiliary_states()}
    calibration = mx.io.NDArrayIter(parameters.pop("data"), batch_size=len(data))
    symbol, parameters, auxiliary = mx.contrib.quant.quantize_model(
        symbol, parameters, auxiliary, label_names=None, calib_data=calibration, logger=None, **options
    )
    arrays = {name: array.asnumpy() for name, array in {**parameters, **auxiliary}.items()}
    return fuse(symbol).tojson(), {**arrays, "data": data}


def outline(text):
    """Each node's operator, and a variable's or a fused layer's name."""
    nodes = json.loads(text)["nodes"]
    return [(node["op"], node["name"] if node["op"] == "null" or "subgraphs" in node else "") for node in nodes]


def error_of(got, expected):
    return np.sqrt(np.square(got - expected).mean() / np.square(expected).mean())


def has_vnni():
    """Without it, the original's sums of products saturate."""
    with open("/proc/cpuinfo") as processor:
        return "avx512_vnni" in processor.read()


@pytest.mark.parametrize("name", [*NETWORKS, "resnet18_v1"])
def test_fused_models_go_both_ways(original, name):
    model = float_model(name)
    expected, ours, theirs = original(run, *model), fused(*model), original(fused, *model)
    assert error_of(run(*theirs), expected) < 1e-5
    assert error_of(run(*ours), expected) < 1e-5
    assert error_of(original(run, *ours), expected) < 1e-5
    assert outline(ours[0]) == outline(theirs[0])


AGREEING = [
    *[(name, {}) for name in ["residual", "branches", "attention"]],
    ("branches", {"quantize_mode": "full"}),
    ("residual", {"quantized_dtype": "int8", "excluded_sym_names": ["b_norm"]}),
    ("residual", {"calib_mode": "entropy"}),
    ("dense", {"quantize_granularity": "channel-wise"}),
    ("dense", {"calib_mode": "none", "quantized_dtype": "int8"}),
    ("dense", {"fuse": False, "quantized_dtype": "int8"}),
]
# The original's results are a fifth or more off the float ones, whichever library made the model.
MISCOMPUTED = [("separable", {}), ("dense", {}), ("resnet18_v1", {})]


@pytest.mark.parametrize(("name", "options"), AGREEING + MISCOMPUTED, ids=str)
def test_quantized_models_go_both_ways(original, name, options):
    model = float_model(name)
    exact, made = run(*model), [quantized(*model, options), original(quantized, *model, options)]
    assert outline(made[0][0]) == outline(made[1][0])
    here, there = [run(*model) for model in made], [original(run, *model) for model in made]
    assert max(error_of(result, exact) for result in here) < 0.03
    assert error_of(*there) < 0.02
    if has_vnni() and (name, options) in AGREEING:
        assert max(map(error_of, here, there)) < 0.01


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(name, {"fuse": False, "quantize_mode": "full"}) for name in ["residual", "separable", "branches"]],
        ("branches", {"fuse": False, "calib_mode": "none"}),
        ("recurrent", {}),
        ("separable", {"calib_mode": "none", "quantized_dtype": "int8"}),
        ("residual", {"calib_mode": "none"}),
        ("attention", {"calib_mode": "none"}),
        ("dense", {"quantize_granularity": "channel-wise", "calib_mode": "none"}),
    ],
    ids=str,
)
def test_other_settings_stay_close_to_the_float_model(name, options):
    model = float_model(name)
    assert 1e-4 < error_of(run(*quantized(*model, options)), run(*model)) < 0.06


@pytest.mark.parametrize("fuse", [True, False])
def test_a_plan_gives_what_single_layers_give_and_follows_its_weights(fuse):
    text, arrays = quantized(*float_model("residual"), {"fuse": fuse, "quantize_mode": "full"})
    arrays = {name: mx.nd.array(array, dtype=array.dtype) for name, array in arrays.items()}
    planned, stepped = (S.load_json(text).bind(mx.cpu(), arrays, aux_states=arrays, grad_req="null") for _ in range(2))
    stepped.set_monitor_callback(lambda *_: None)
    before = planned.forward()[0].asnumpy()
    assert error_of(before, stepped.forward()[0].asnumpy()) < 1e-3
    arrays["a_weight" if fuse else "a_weight_quantize"][:] *= -1
    after = planned.forward()[0].asnumpy()
    assert error_of(after, stepped.forward()[0].asnumpy()) < 1e-3 < error_of(after, before)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"op": "BatchNorm"', '"op": "_contrib_quantized_batch_norm"', "takes the inputs"),
        ('"op": "elemwise_add"', '"op": "elemwise_sub"', "its subgraph must be a Convolution"),
        ('"subgraphs"', '"ignored"', "takes the inputs"),
    ],
)
def test_a_damaged_model_is_refused(old, new, cause):
    text, _ = quantized(*float_model("residual"), {})
    with pytest.raises(mx.MXNetError, match=cause):
        S.load_json(text.replace(old, new))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(("data_scale", "weight_scale"), [(0, 1), (1e-9, 1), (1e-38, 1), (1, 0), (1, 1e-12)])
@pytest.mark.parametrize(
    "layer", [conv, lambda x, name: S.FullyConnected(x, num_hidden=8, name=name)], ids=["conv", "dense"]
)
def test_a_blank_or_tiny_factor_keeps_the_bias(layer, data_scale, weight_scale, fuse):
    symbol = layer(S.var("data"), "a")
    arrays = {name: array.asnumpy() for name, array in weights(symbol, data=SHAPE).items()}
    arrays["data"] *= data_scale
    arrays["a_weight"] *= weight_scale
    for calibration in ["none", "naive"]:
        model = quantized(symbol.tojson(), arrays, {"fuse": fuse, "calib_mode": calibration})
        assert error_of(run(*model), run(symbol.tojson(), arrays)) < 0.02


def test_a_blank_input_keeps_a_residual_and_a_sigmoid():
    data = S.var("data")
    summed = S.elemwise_add(conv(data, "a", 4, no_bias=True), data + 1)
    for symbol, expected in [(summed, 1), (S.Activation(conv(data, "a", no_bias=True), act_type="sigmoid"), 0.5)]:
        arrays = {name: array.asnumpy() for name, array in weights(symbol, data=SHAPE).items()}
        arrays["data"][:] = 0
        model = quantized(*fused(symbol.tojson(), arrays), {"fuse": False, "calib_mode": "none"})
        np.testing.assert_allclose(run(*model), expected, rtol=0.02)


def test_an_lstm_keeps_an_input_that_is_all_one_number():
    text, arrays = float_model("recurrent")
    arrays["data"][:] = 2
    assert error_of(run(*quantized(text, arrays, {"calib_mode": "none"})), run(text, arrays)) < 1e-3


def scores_and_boxes(data):
    scores = S.FullyConnected(data, num_hidden=3, name="scores")
    return S.concat(S.sigmoid(scores), 400 * S.FullyConnected(data, num_hidden=4, name="boxes"))


DETECTORS = {
    "joined": scores_and_boxes,
    "flattened": lambda data: S.Flatten(relu(scores_and_boxes(data), "act")),
    "also read by a layer": lambda data: S.concat(
        both := scores_and_boxes(data), S.FullyConnected(both, num_hidden=1, name="out")
    ),
    "straight from layers": lambda data: S.concat(
        *[S.FullyConnected(x, num_hidden=3, name=name) for name, x in [("scores", data), ("boxes", data * 400)]]
    ),
}


@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.parametrize("calibration", ["none", "naive"])
def test_scores_are_not_rounded_to_the_scale_of_boxes(name, calibration):
    symbol = DETECTORS[name](S.var("data"))
    model = symbol.tojson(), {name: array.asnumpy() for name, array in weights(symbol, data=SHAPE).items()}
    got = run(*quantized(*model, {"quantize_mode": "full", "calib_mode": calibration}))
    assert error_of(got[:, :3], run(*model)[:, :3]) < 0.03


def test_integers_pass_through_a_quantized_model_unchanged():
    data = S.var("data")
    best = S.cast(S.argmax(S.FullyConnected(data, num_hidden=3, name="a"), axis=1, keepdims=True), "int64") + 2**40
    symbol = S.Flatten(S.concat(best, S.elemwise_add(best, best)))
    model = symbol.tojson(), {name: array.asnumpy() for name, array in weights(symbol, data=SHAPE).items()}
    got = run(*quantized(*model, {"quantize_mode": "full"}))
    assert got.dtype == "int64" and got.tolist() == run(*model).tolist()


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("calibration", ["none", "naive"])
@pytest.mark.parametrize("name", ["residual", "dense"])
def test_uint8_keeps_negative_values(name, calibration, fuse):
    model = float_model(name)
    options = {"quantized_dtype": "uint8", "calib_mode": calibration, "fuse": fuse}
    assert error_of(run(*quantized(*model, options)), run(*model)) < 0.06
