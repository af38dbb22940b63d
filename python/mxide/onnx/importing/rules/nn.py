"""Softmax and its kin, normalisations, and the pooling of regions."""

from __future__ import annotations

from typing import Any

from mxnet import sym

from ...refusals import require
from ..node import Node, Value, rule
from ..sizes import full, product
from .elementwise import where
from .indexing import own_positions
from .reduce import first_extreme


@rule("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node) -> Any:
    data, axis = node.data, node["axis"]
    # Before operator set 13, it spanned all axes from this one on.
    is_flattened = node.version < 13 and axis != -1 and axis != data.rank - 1
    scores = data.reshaped([*data.dims[:axis], product(data.dims[axis:])]) if is_flattened else data
    along = -1 if is_flattened else axis
    if node.operator == "Hardmax":
        places = own_positions(sym.cast(scores.symbol, "int64"), along % scores.rank, scores.rank)
        result = sym.cast(sym.broadcast_equal(places, first_extreme(scores.symbol, along)), node.dtype)
    else:
        result = (sym.softmax if node.operator == "Softmax" else sym.log_softmax)(scores.symbol, axis=along)
    return sym.reshape_like(result, data.symbol) if is_flattened else result


@rule("BatchNormalization")
def batch_norm(node: Node) -> Any:
    node.ignore("is_test")
    require(node.get("spatial", 1), "with spatial=0")
    require(node.output_count == 1 and not node["training_mode"], "in training mode")
    data, *statistics = node.present
    dtype = "float64" if data.dtype == "float64" else "float32"

    def typed(value: Value) -> Any:
        if value.is_constant:
            return (value if value.dtype == dtype else node.constant(value.array.astype(dtype))).symbol
        # The cast keeps an input of the file from becoming an auxiliary state.
        return sym.cast(value.symbol, dtype)

    return sym.BatchNorm(
        data.symbol,
        *map(typed, statistics),
        eps=node["epsilon"],
        momentum=node["momentum"],
        fix_gamma=False,
        use_global_stats=True,
        axis=0 if data.shape is not None and data.rank == 1 else 1,
    )


@rule("InstanceNormalization")
def instance_norm(node: Node) -> Any:
    return sym.InstanceNorm(*(value.symbol for value in node.present), eps=node["epsilon"])


@rule("LayerNormalization")
def layer_norm(node: Node) -> Any:
    data, *affine = node.present
    is_along_last_axis = node["axis"] in (-1, data.rank - 1) and all(one.dims == data.dims[-1:] for one in affine)
    if not is_along_last_axis or node.output_count > 1:
        return None
    node.ignore("stash_type")
    beta = affine[1].symbol if len(affine) > 1 else sym.zeros_like(affine[0].symbol)
    return sym.LayerNorm(data.symbol, affine[0].symbol, beta, eps=node["epsilon"])


@rule("LpNormalization")
def lp_normalization(node: Node) -> Any:
    data = node.data.symbol
    norms = sym.norm(data, ord=node["p"], axis=node["axis"], keepdims=True)
    return where(norms == 0, full([1], 0, node.dtype), sym.broadcast_div(data, norms))


@rule("LRN")
def local_response(node: Node) -> Any:
    require(node["size"] % 2, "with an even size")
    return sym.LRN(node.data.symbol, alpha=node["alpha"], beta=node["beta"], knorm=node["bias"], nsize=node["size"])


@rule("MaxRoiPool")
def roi_pooling(node: Node) -> Any:
    data, regions = node.present
    return sym.ROIPooling(data.symbol, regions.symbol, tuple(node["pooled_shape"]), node["spatial_scale"])


@rule("RoiAlign")
def roi_align(node: Node) -> Any:
    data, boxes, images = node.present
    return sym.contrib.ROIAlign(
        data.symbol,
        sym.concat(images.cast(node.dtype).reshape((-1, 1)), boxes.symbol, dim=1),
        pooled_size=(node["output_height"], node["output_width"]),
        spatial_scale=node["spatial_scale"],
        sample_ratio=node["sampling_ratio"],
        aligned=node["coordinate_transformation_mode"] == "half_pixel",
    )
