"""Dense layers, activations, normalisations, attention, and the loss layers as they predict."""

from __future__ import annotations

from typing import Sequence

import numpy

from ...refusals import require
from ..builder import Tensor
from ..layer import Layer, rule
from ..translation import derive


@rule("FullyConnected")
def fully_connected(layer: Layer) -> Tensor:
    data, weight, *rest = layer.inputs
    biases = [bias if bias.rank == 1 else bias.reshape([-1]) for bias in rest]
    if data.is_float and (data.rank == 2 or layer["flatten"]):
        rows = data if data.rank == 2 else data.apply("Flatten", axis=1)
        return rows.apply("Gemm", weight, *biases, transB=1)
    rows = data.apply("Flatten", axis=1) if layer["flatten"] else data
    result = rows.widened().apply("MatMul", weight.widened().transpose([1, 0]))
    return result + biases[0].widened() if biases else result


@rule("clip")
def clip(layer: Layer) -> Tensor | Sequence[Tensor]:
    """Runtimes fuse Clip into the layer before it, as for ReLU6."""
    if layer.data.is_float and layer["a_min"] <= layer["a_max"]:
        return layer.data.apply("Clip", layer["a_min"], layer["a_max"])
    return derive(layer)


@rule("LeakyReLU", mixes_types=True)
def leaky_relu(layer: Layer) -> Tensor | Sequence[Tensor]:
    data, kind = layer.data, layer["act_type"]
    if kind == "rrelu":
        return data.apply("LeakyRelu", alpha=(layer["lower_bound"] + layer["upper_bound"]) / 2)
    if data.dtype == "float64" or not data.is_float or kind == "gelu":
        return derive(layer)
    if kind == "prelu":
        # ONNX lines the slopes up with the last axes, and MXNet with the channels or the first axes.
        slopes = layer.inputs[1]
        skipped = int(slopes.rank == 1 and data.rank > 1)
        return data.apply("PRelu", slopes.unsqueeze(*range(slopes.rank, data.rank - skipped)))
    if kind == "selu":
        return data.apply("Selu")
    return data.apply("Elu" if kind == "elu" else "LeakyRelu", alpha=float(layer["slope"]))


@rule("softmax", "softmin", "log_softmax")
def softmax(layer: Layer) -> Tensor:
    graph, data = layer.graph, layer.data
    axis = layer["axis"] % data.rank
    dtype = max(data.dtype, layer.output.dtype, key=lambda one: (one.kind == "f", one.itemsize))
    scores = -data.cast(dtype) if layer.node.operator == "softmin" else data.cast(dtype)
    if layer["temperature"] not in (None, 1):
        scores = scores / layer["temperature"]
    if not layer["use_length"]:
        return scores.apply("LogSoftmax" if layer.node.operator == "log_softmax" else "Softmax", axis=axis)
    lengths = layer.inputs[1].cast("int64")
    is_kept = graph.positions(data.dim(axis)).along(axis, data.rank) < (
        lengths.unsqueeze(axis) if data.rank > 1 else lengths
    )
    masked = graph.where(is_kept, scores, numpy.finfo(dtype).min)
    return graph.where(is_kept, masked.apply("Softmax", axis=axis), 0)


@rule("SoftmaxOutput")
def softmax_output(layer: Layer) -> Tensor:
    data = layer.data
    if layer["multi_output"] or data.rank == 2:
        return data.apply("Softmax", axis=1)
    if layer["preserve_shape"]:
        return data.apply("Softmax", axis=-1)
    return data.apply("Flatten", axis=1).apply("Softmax", axis=1).reshape(data.dims())


@rule("LinearRegressionOutput", "MAERegressionOutput", "SVMOutput", "IdentityAttachKLSparseReg")
@rule("_contrib_gradientmultiplier")
def unchanged(layer: Layer) -> Tensor:
    return layer.data


@rule("LogisticRegressionOutput")
def logistic_output(layer: Layer) -> Tensor:
    return layer.data.apply("Sigmoid")


@rule("Dropout")
def dropout(layer: Layer) -> Tensor:
    require(layer.node.is_view, f"with mode={layer['mode']}")
    return layer.data


@rule("BatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm", "_contrib_BatchNormWithReLU")
def batch_norm(layer: Layer) -> Tensor:
    layer.refuse("output_mean_var")
    data, gamma, beta, mean, variance = layer.inputs
    if layer["fix_gamma"]:
        gamma = layer.graph.constant(numpy.ones(gamma.fixed_dim(0), gamma.dtype))
    axis = int(layer.get("axis", 1)) % data.rank
    images = data.cast(gamma.dtype)
    if axis == 1:
        result = images.apply("BatchNormalization", gamma, beta, mean, variance, epsilon=float(layer["eps"]))
    else:
        scale = gamma / (variance + layer["eps"]).apply("Sqrt")
        result = (images - mean.along(axis, data.rank)) * scale.along(axis, data.rank) + beta.along(axis, data.rank)
    return result.apply("Relu") if layer.node.operator == "_contrib_BatchNormWithReLU" else result


@rule("LayerNorm")
def layer_norm(layer: Layer) -> Sequence[Tensor]:
    """In the order that runtimes recognise and fuse."""
    rank = layer.data.rank
    axis = layer["axis"] % rank - rank
    data, gamma, beta = (one.cast("float32") if one.dtype == "float16" else one for one in layer.inputs)
    mean = data.reduce("Mean", [axis])
    centred = data - mean
    deviation = (centred.apply("Pow", 2).reduce("Mean", [axis]) + layer["eps"]).apply("Sqrt")
    return [centred / deviation * gamma.along(axis, rank) + beta.along(axis, rank), mean, deviation]


def standardize(layer: Layer, groups: int) -> list[Tensor]:
    """With each group's mean and deviation. The library's own expansion is shaped for its kernels."""
    data, gamma, beta = (tensor.widened() for tensor in layer.inputs)
    grouped = data.reshape([0, groups, -1])
    mean = grouped.reduce("Mean", [2])
    centred = grouped - mean
    deviation = ((centred * centred).reduce("Mean", [2]) + float(layer["eps"])).apply("Sqrt")
    result = centred / deviation * gamma.unsqueeze(1) + beta.unsqueeze(1)
    return [result.reshape(data.dims()), mean.squeeze(2), deviation.squeeze(2)]


@rule("InstanceNorm")
def instance_norm(layer: Layer) -> Tensor | Sequence[Tensor]:
    if layer.data.rank < 3 or layer.data.dtype == "float64":
        return standardize(layer, layer.data.fixed_dim(1))
    return layer.graph.emit("InstanceNormalization", *layer.inputs, epsilon=float(layer["eps"]))


@rule("GroupNorm")
def group_norm(layer: Layer) -> Sequence[Tensor]:
    return standardize(layer, layer["num_groups"])


@rule("LRN")
def local_response(layer: Layer) -> Tensor:
    data = layer.data
    require(min(layer["alpha"], layer["beta"]) > 0, "with an alpha or a beta that is not positive")
    # An even window loses one channel, but its size still divides the sum.
    size = (layer["nsize"] - 1) // 2 * 2 + 1
    attributes = {"alpha": layer["alpha"] * size / layer["nsize"], "beta": layer["beta"], "bias": layer["knorm"]}
    images = data if data.rank == 4 else data.reshape([0, 0, -1, 1])
    result = images.apply("LRN", size=size, **{name: float(value) for name, value in attributes.items()})
    return result if data.rank == 4 else result.reshape(data.dims())


def heads_of(layer: Layer, projections: Tensor, index: int, count: int) -> Tensor:
    """One of `count` interleaved parts of (position, batch, features), as (batch * heads, position, features)."""
    features = projections.dim(2) // (layer["heads"] * count)
    part = projections.reshape([0, -1, count, features]).apply("Gather", layer.graph.constant(index, "int64"), axis=2)
    return part.transpose([1, 0, 2])


@rule("_contrib_interleaved_matmul_selfatt_qk", "_contrib_interleaved_matmul_encdec_qk", mixes_types=True)
def attention_scores(layer: Layer) -> Tensor:
    data = layer.data
    require(data.is_float, f"on {data.dtype}")
    is_self_attention = len(layer.inputs) == 1
    parts = 3 if is_self_attention else 1
    queries = heads_of(layer, data, 0, parts)
    keys = heads_of(layer, data, 1, 3) if is_self_attention else heads_of(layer, layer.inputs[1], 0, 2)
    features = layer.graph.number(data.dim(2) // (layer["heads"] * parts), data.dtype)
    return (queries / features.apply("Sqrt")).apply("MatMul", keys.transpose([0, 2, 1]))


@rule("_contrib_interleaved_matmul_selfatt_valatt", "_contrib_interleaved_matmul_encdec_valatt", mixes_types=True)
def attention_values(layer: Layer) -> Tensor:
    data, weights = layer.inputs
    parts = 3 if "selfatt" in (layer.node.operator or "") else 2
    mixed = weights.apply("MatMul", heads_of(layer, data, parts - 1, parts))
    return mixed.transpose([1, 0, 2]).reshape([0, -1, data.dim(2) // parts])
