"""The exporter beside ONNX Runtime. Every file is also imported again."""

import re

import mxnet as mx
import numpy as np
import onnx
import pytest
from libraries import ROOT
from mxnet import gluon, sym
from onnx_running import assert_close, exported, on_import, on_library, on_runtime, without_notes
from onnx_tables import export_table

# isort: split
from mxide.commands.convert import convert
from mxide.onnx import export_model, get_operator_support
from mxide.onnx.exporting.layer import RULES

DATA = sym.var("data")

# All that is refused of an operator that otherwise exports.
LIMITS = {
    "BatchNorm": "with output_mean_var=True",
    "Dropout": "with mode=always",
    "RNN": "with projection_size|with lstm_state_clip",
    "_contrib_ROIAlign": "with position_sensitive=True",
    "_image_resize": "with interp",
    "_sample_multinomial": "with get_prob=True",
    "_npi_uniform": "with arrays",
    "_npi_normal": "with arrays",
    **dict.fromkeys(["_np_sum", "_np_prod", "_np_max", "_np_min"], "with initial"),
    "_npi_norm": "by way of _npi_svd",
}


def test_the_operator_table():
    covered, refusals = export_table()
    assert sorted(covered) == get_operator_support()
    listed = (
        (ROOT / "docs/onnx.md").read_text().split("## Operators that export")[1].split("```")[1].removeprefix("text")
    )
    assert listed.split() == sorted(covered)
    for name, messages in refusals.items():
        assert all(name in message or "on an empty tensor" in message for message in messages)
    unexpected = [
        message
        for name in covered
        for message in refusals[name]
        if not re.search(LIMITS.get(name, "empty tensor") + "|empty tensor", message)
    ]
    assert unexpected == []


def noise(*shape, seed=0):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype("float32")


def weights_for(graph, shapes):
    arguments, _, states = graph.infer_shape(**shapes)
    named = zip(graph.list_arguments() + graph.list_auxiliary_states(), arguments + states)
    weights = {name: noise(*shape, seed=index) / 2 for index, (name, shape) in enumerate(named) if name not in shapes}
    return {name: array + 1 if name.endswith("var") else array for name, array in weights.items()}


def images_net():
    x = sym.Convolution(DATA, kernel=(3, 3), num_filter=8, name="conv")
    x = sym.LeakyReLU(sym.BatchNorm(x, name="norm"), act_type="prelu", name="prelu")
    small = sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="avg", pooling_convention="full")
    small = sym.GroupNorm(sym.Pooling(small, kernel=(1, 1), stride=(2, 2), pooling_convention="full"), num_groups=2)
    large = sym.Deconvolution(
        sym.UpSampling(small, scale=2, sample_type="nearest"), kernel=(4, 4), stride=(2, 2), num_filter=8
    )
    x = sym.Crop(large, x, center_crop=True) + sym.contrib.BilinearResize2D(small, x, mode="like")
    pooled = sym.L2Normalization(sym.contrib.AdaptiveAvgPooling2D(x, output_size=3))
    shuffled = x.reshape((0, -4, 2, -1, -3)).swapaxes(1, 2).reshape_like(x)
    return sym.Group([sym.FullyConnected(pooled, num_hidden=3), sym.SoftmaxActivation(shuffled)])


def detector():
    features = sym.Convolution(DATA, kernel=(3, 3), stride=(2, 2), num_filter=21, name="conv").transpose((0, 2, 3, 1))
    rows = features.reshape((0, -1, 7))
    anchors = sym.contrib.MultiBoxPrior(features.transpose((0, 3, 1, 2)), sizes=(0.3, 0.5), ratios=(1, 2))
    scores, offsets = rows.slice_axis(2, 0, 3).softmax(), rows.slice_axis(2, 3, 7)
    boxes = sym.contrib.box_decode(offsets, anchors, format="corner")
    found = sym.concat(scores.argmax(2, keepdims=True), scores.max(2, keepdims=True), boxes, dim=2)
    classic = sym.contrib.MultiBoxDetection(scores.swapaxes(1, 2), offsets.flatten(), anchors, nms_topk=30)
    return sym.Group([sym.contrib.box_nms(found, id_index=0, topk=40, valid_thresh=0.4).slice_axis(1, 0, 20), classic])


def attention():
    steps = sym.FullyConnected(DATA, num_hidden=12, flatten=False)
    scores = sym.contrib.interleaved_matmul_selfatt_qk(steps, heads=2)
    lengths = sym.broadcast_like(sym.contrib.arange_like(scores, axis=1).reshape((1, -1)) + 1, scores.sum(2))
    weights = sym.softmax(scores, sym.cast(lengths, "int32"), use_length=True)
    return sym.LayerNorm(sym.contrib.interleaved_matmul_selfatt_valatt(steps, weights, heads=2))


def recurrent(layer):
    net = gluon.nn.HybridSequential()
    net.add(layer)
    return net(DATA)


MODELS = {
    "images": (images_net, [(2, 3, 13, 18), (1, 3, 20, 11)]),
    "detector": (detector, [(2, 3, 9, 12), (1, 3, 15, 7)]),
    "attention": (attention, [(5, 2, 4), (3, 1, 4)]),
    "lstm": (lambda: recurrent(gluon.rnn.LSTM(6, 3, bidirectional=True, input_size=4)), [(5, 2, 4), (1, 3, 4)]),
    "gru": (lambda: recurrent(gluon.rnn.GRU(6, 2, layout="NTC", input_size=4)), [(5, 2, 4), (1, 3, 4)]),
    "rnn": (lambda: recurrent(gluon.rnn.RNN(6, 2, bidirectional=True, input_size=4)), [(5, 2, 4), (1, 3, 4)]),
    "cells": (lambda: mx.rnn.LSTMCell(5).unroll(3, DATA, merge_outputs=True)[0], [(2, 3, 4), (1, 3, 4)]),
}


@pytest.mark.parametrize("name", MODELS)
def test_free_dimensions_stay_free(name):
    build, shapes = MODELS[name]
    graph = build()
    weights = weights_for(graph, {"data": shapes[0]})
    free = [axis for axis, sizes in enumerate(zip(*shapes)) if len(set(sizes)) > 1]
    model = exported(graph, {"data": noise(*shapes[0])}, weights, {"data": free})

    (declared,) = model.graph.input
    assert [axis for axis, dim in enumerate(declared.type.tensor_type.shape.dim) if dim.dim_param] == free
    for shape in shapes:
        inputs = {"data": noise(*shape)}
        expected = on_library(graph, {**weights, **inputs})
        assert_close(on_runtime(model, inputs), expected, slack=5)
        assert_close(on_import(model, inputs), expected, slack=5)
        if name not in ("images", "detector"):
            assert_close(on_import(without_notes(model), inputs), expected, slack=5)


def test_what_a_mask_keeps_stays_free():
    graph = sym.L2Normalization(sym.contrib.boolean_mask(DATA, DATA.sum(1) > 0)).reshape((-1,))
    inputs = {"data": noise(20, 3)}
    assert_close(on_runtime(exported(graph, inputs), inputs), on_library(graph, inputs))


def test_mixed_precision():
    halves = sym.amp_cast(DATA, "float16")
    graph = sym.concat(halves, sym.LeakyReLU(halves, act_type="prelu", name="p"))
    inputs, weights = {"data": noise(2, 3)}, {"p_gamma": noise(3)}
    assert_close(on_runtime(exported(graph, inputs, weights), inputs), on_library(graph, {**inputs, **weights}), 50)


def test_a_note_is_ignored_once_its_nodes_have_changed():
    inputs = {"data": np.abs(noise(1, 8, 6))}
    model = exported(sym.contrib.box_nms(DATA, overlap_thresh=0.25), inputs)
    on_import(model, inputs)
    (suppression,) = (node for node in model.graph.node if node.op_type == "NonMaxSuppression")
    (threshold,) = (tensor for tensor in model.graph.initializer if tensor.name == suppression.input[3])
    threshold.raw_data = np.float32(0.75).tobytes()
    with pytest.raises(NotImplementedError, match="NonMaxSuppression"):
        on_import(model, inputs)


def test_random_numbers_have_their_moments():
    choices = sym.random.multinomial(DATA, shape=(20000,), get_prob=False)
    graph = sym.Group([sym.random.uniform(2, 6, shape=(20000,)), sym.random.normal(3, 2, shape=(20000,)), choices])
    inputs = {"data": np.float32([[0.2, 0.8]])}
    model = exported(graph, inputs)
    for outputs in [on_runtime(model, inputs), on_import(model, inputs)]:
        moments = [(output.mean(), output.std()) for output in outputs]
        np.testing.assert_allclose(moments, [(4, 4 / 12**0.5), (3, 2), (0.8, 0.4)], rtol=0.05)


def test_one_message_names_every_refusal():
    x = sym.Dropout(sym.erfinv(sym.diag(DATA, name="first")), mode="always")
    with pytest.raises(NotImplementedError, match=r"diag \(at first and 1 more\); erfinv.*; Dropout with mode=always"):
        exported(sym.diag(x), {"data": noise(3)})


def classifier():
    return sym.SoftmaxOutput(sym.FullyConnected(DATA, num_hidden=3, name="fc"), name="softmax")


def test_export_model_takes_mxnets_arguments(tmp_path):
    weights = {"fc_weight": mx.nd.array(noise(3, 4)), "fc_bias": mx.nd.array(noise(3))}
    mx.model.save_checkpoint(str(tmp_path / "m"), 1, classifier(), weights, {})
    files = [str(tmp_path / "m-symbol.json"), str(tmp_path / "m-0001.params")]
    path = str(tmp_path / "m.onnx")
    calls = [
        ([*files, [(2, 4)], np.float32], {}, [2, 4]),
        ([classifier(), [weights, {}]], {"input_shape": [(-1, 4), (-1,)]}, ["data_dim0", 4]),
        ([classifier(), weights, [(1, 4)]], {"dynamic": True, "dynamic_input_shapes": [("n", 4)]}, ["n", 4]),
        ([*files, [(1, 4)]], {"dynamic": True, "run_shape_inference": True}, ["data_dim0", "data_dim1"]),
    ]
    expected = on_library(classifier(), {**weights, "data": noise(2, 4), "softmax_label": noise(2)})
    for arguments, options, dims in calls:
        assert export_model(*arguments, onnx_file_path=path, **options) == path
        graph = onnx.load(path).graph
        assert [dim.dim_param or dim.dim_value for dim in graph.input[0].type.tensor_type.shape.dim] == dims
        names = [[one.name for one in part] for part in (graph.input, graph.output, graph.initializer)]
        assert names == [["data"], ["softmax"], ["fc_weight", "fc_bias"]]
        assert_close(on_runtime(onnx.load(path), {"data": noise(2, 4)}), expected)
    with pytest.raises(ValueError, match=r"an item for each of the inputs \['data', 'fc_bias'\]"):
        export_model(classifier(), {"fc_weight": weights["fc_weight"]}, [(2, 4)], onnx_file_path=path)


@pytest.fixture
def converting(tmp_path):
    def run(graph, example, weights=None, **shapes):
        weights = weights_for(graph, example) if weights is None else weights
        arrays = {name: mx.nd.array(array) for name, array in weights.items() if "label" not in name}
        mx.model.save_checkpoint(str(tmp_path / "m"), 0, graph, arrays, {})
        convert(tmp_path / "m-symbol.json", tmp_path / "m.onnx", shapes)
        return onnx.load(tmp_path / "m.onnx").graph

    return run


def test_convert_prints_the_difference_at_two_sizes(converting, capsys):
    graph = converting(classifier(), {"data": (2, 4)}, data=(-1, 4))
    assert [one.name for one in graph.output] == ["softmax_output"]
    assert re.findall(r"data=(\d),4: the largest difference .* is \d", capsys.readouterr().out) == ["2", "3"]


def test_convert_needs_nothing_of_the_labels(converting):
    label = sym.diag(sym.var("label", shape=(7, 7)))
    graph = converting(sym.SoftmaxOutput(DATA, label), {}, {}, data=(-1, 4))
    assert [one.name for one in graph.input] == ["data"]
    assert graph.output[0].type.tensor_type.shape.dim[0].dim_param == "data_dim0"


def test_convert_finds_the_dimensions_that_belong_together_and_draws_valid_lengths(converting):
    words = sym.Embedding(DATA, input_dim=50, output_dim=4) + sym.Embedding(sym.var("kinds"), input_dim=2, output_dim=4)
    last = sym.SequenceLast(words, sym.var("lengths"), use_sequence_length=True, axis=1)
    example = {"data": (2, 5), "kinds": (2, 5), "lengths": (2,)}
    graph = converting(last, example, data=(-1, -1), kinds=(-1, -1), lengths=(-1,))
    names = [[dim.dim_param for dim in one.type.tensor_type.shape.dim] for one in graph.input]
    assert names == [["data_dim0", "data_dim1"], ["data_dim0", "data_dim1"], ["data_dim0"]]


def near_ties():
    """Equal but for rounding."""
    return sym.argsort(sym.broadcast_div(sym.exp(DATA), sym.exp(DATA * 0.5) ** 2, name="ratio") + sym.var("bias"))


def test_convert_is_not_misled_by_near_ties(converting, capsys):
    converting(near_ties(), {}, {"bias": np.zeros(500)}, data=(500,))
    assert "stage by stage" in capsys.readouterr().out


def test_convert_cuts_at_integers_too(converting, capsys):
    converting(sym.topk(DATA, k=2, dtype="int64") % 2, {}, {}, data=(-1, 5))
    assert "stage by stage" in capsys.readouterr().out


@pytest.mark.parametrize("operator", ["exp", "argsort"])
def test_convert_leaves_no_wrong_file(converting, monkeypatch, tmp_path, operator):
    monkeypatch.setitem(RULES, operator, lambda layer: layer.data + 2)
    with pytest.raises(RuntimeError, match="disagree"):
        converting(near_ties(), {}, {"bias": np.zeros(500)}, data=(500,))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m-0000.params", "m-symbol.json"]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, r"inputs are \['data'\]"),
        ({"data": (2, 4), "other": (1,)}, r"inputs are \['data'\]"),
        ({"data": (0, 4)}, "positive size, or -1"),
        ({"data": (2, 5)}, r"FullyConnected \(fc\)"),
        ({"data": (-1, 5)}, r"no size up to 1024 fits.*FullyConnected \(fc\)"),
    ],
)
def test_convert_names_a_bad_shape(converting, shapes, message):
    with pytest.raises(ValueError, match=message):
        converting(classifier(), {"data": (2, 4)}, **shapes)
