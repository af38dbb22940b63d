"""Convolutions and pooling. MXNet pads both ends of an axis alike, so any other padding is a step of its own."""

from __future__ import annotations

import math
from typing import Any

import numpy
from mxnet import sym

from ...refusals import require
from ..node import Node, rule
from ..sizes import Size
from .arrange import padded


class Window:
    def __init__(self, node: Node, kernel: list[int]) -> None:
        self.node = node
        count = len(kernel)
        require(1 <= count <= 3, f"over {count} axes")
        self.kernel = tuple(kernel)
        self.strides = tuple(node["strides"] or [1] * count)
        self.dilations = tuple(node["dilations"] or [1] * count)
        self.spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, self.dilations)]
        self.mode = node["auto_pad"] or "NOTSET"
        require(self.mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"with auto_pad={self.mode}")
        pads = node["pads"]
        pads = pads if pads and self.mode == "NOTSET" else [0] * 2 * count
        self.starts, self.ends = pads[:count], pads[count:]

    def share_out(self, totals: list[int]) -> None:
        """The odd pixel goes to the end under SAME_UPPER, and otherwise to the start."""
        self.starts = [total // 2 if self.mode == "SAME_UPPER" else total - total // 2 for total in totals]
        self.ends = [total - start for total, start in zip(totals, self.starts)]

    def pad_for_sliding(self) -> None:
        if self.mode.startswith("SAME"):
            totals = []
            for axis, (span, stride) in enumerate(zip(self.spans, self.strides)):
                last_step = 1 if 1 in (stride, span) else (self.node.data.fixed_dim(2 + axis) - 1) % stride + 1
                totals.append(max(span - last_step, 0))
            self.share_out(totals)


def filters_of(node: Node) -> tuple[list[int], Window]:
    node.ignore("kernel_shape")
    weight = node.present[1]
    dims = [weight.fixed_dim(axis) for axis in range(weight.rank)]
    return dims, Window(node, dims[2:])


def geometry(node: Node, window: Window) -> dict[str, Any]:
    return {"kernel": window.kernel, "stride": window.strides, "dilate": window.dilations, "num_group": node["group"]}


@rule("Conv")
def convolution(node: Node) -> Any:
    dims, window = filters_of(node)
    window.pad_for_sliding()
    images, *weights = (value.symbol for value in node.present)
    pad = tuple(window.starts)
    if window.starts != window.ends:
        images = padded(images, [0, 0, *window.starts], [0, 0, *window.ends], 0)
        pad = ()
    options = geometry(node, window)
    return sym.Convolution(images, *weights, num_filter=dims[0], pad=pad, no_bias=len(weights) == 1, **options)


@rule("ConvTranspose")
def transposed_convolution(node: Node) -> Any:
    dims, window = filters_of(node)
    count = len(window.kernel)
    extras = node["output_padding"] or [0] * count
    axes = list(zip(window.strides, window.spans, extras))
    if node["output_shape"]:
        wholes = [
            (node.data.fixed_dim(2 + at) - 1) * stride + span + extra for at, (stride, span, extra) in enumerate(axes)
        ]
        totals = [whole - wanted for whole, wanted in zip(wholes, node["output_shape"][-count:])]
        # What is missing is added at the end.
        window.share_out([max(total, 0) for total in totals])
        extras = [extra - min(total, 0) for extra, total in zip(extras, totals)]
    elif window.mode.startswith("SAME"):
        require(all(span + extra >= stride for stride, span, extra in axes), "with auto_pad and gaps between kernels")
        window.share_out([span + extra - stride for stride, span, extra in axes])

    images, weight, *bias = (value.symbol for value in node.present)
    options = {**geometry(node, window), "num_filter": dims[1] * node["group"]}
    adjustments = [extra + start - end for extra, start, end in zip(extras, window.starts, window.ends)]
    if all(0 <= adjustment < stride for adjustment, stride in zip(adjustments, window.strides)):
        pad, adj = tuple(window.starts), tuple(adjustments)
        return sym.Deconvolution(images, weight, *bias, pad=pad, adj=adj, no_bias=not bias, **options)
    whole = padded(sym.Deconvolution(images, weight, no_bias=True, **options), [0] * (2 + count), [0, 0, *extras], 0)
    result = sym.slice(whole, begin=(0, 0, *window.starts), end=(None, None, *(-end or None for end in window.ends)))
    return sym.broadcast_add(result, bias[0].reshape((-1,) + (1,) * count)) if bias else result


def overhangs(node: Node, window: Window) -> list[int]:
    """How much more padding the end needs, for rounding down to give as many windows as `ceil_mode` does."""
    if not node["ceil_mode"] or window.mode != "NOTSET":
        return [0] * len(window.kernel)
    found = []
    for axis, (span, stride, start, end) in enumerate(zip(window.spans, window.strides, window.starts, window.ends)):
        # A window that would start in the padding at the end is dropped.
        if stride == 1 or (isinstance(node.data.dims[2 + axis], Size) and end + stride <= span):
            found.append(stride - 1)
            continue
        length = node.data.fixed_dim(2 + axis)
        overhang = (span - length - start - end) % stride
        found.append(overhang if end + overhang < span else 0)
    return found


def pooled(window: Window, images: Any, kind: str, **options: Any) -> Any:
    if set(window.dilations) == {1}:
        return sym.Pooling(images, kernel=window.kernel, stride=window.strides, pool_type=kind, **options)
    # MXNet's pooling has no dilation, so each axis in turn combines a slice for each tap.
    for axis, (span, stride, dilation) in enumerate(zip(window.spans, window.strides, window.dilations), 2):
        before = (None,) * axis
        taps = [
            sym.slice(images, begin=(*before, tap), end=(*before, tap + 1 - span or None), step=(*before, stride))
            for tap in range(0, span, dilation)
        ]
        images = (sym.max if kind == "max" else sym.sum)(sym.stack(*taps), axis=0)
    return images


@rule("MaxPool", "AveragePool", "LpPool")
def pooling(node: Node) -> Any:
    node.ignore("storage_order")
    window = Window(node, node["kernel_shape"])
    window.pad_for_sliding()
    extras = overhangs(node, window)
    counts_padding = bool(node["count_include_pad"])
    kind = {"MaxPool": "max", "AveragePool": "avg", "LpPool": "sum"}[node.operator]
    images = sym.abs(node.data.symbol) ** node["p"] if kind == "sum" else node.data.symbol

    starts = [0, 0, *window.starts]
    ends = [0, 0, *(end + extra for end, extra in zip(window.ends, extras))]
    if window.starts == window.ends and not any(extras) and set(window.dilations) == {1}:
        result = pooled(window, images, kind, pad=tuple(window.starts), count_include_pad=counts_padding)
    elif kind == "max":
        lowest = -math.inf if node.dtype.kind == "f" else numpy.iinfo(node.dtype).min
        result = pooled(window, padded(images, starts, ends, lowest), "max")
    else:
        result = pooled(window, padded(images, starts, ends, 0), "sum")
        if kind == "avg":
            plane = sym.ones_like(sym.slice(images, begin=(0, 0), end=(1, 1)))
            counted = padded(plane, starts, [0, 0, *window.ends], int(counts_padding))
            counts = pooled(window, padded(counted, [0] * len(starts), [0, 0, *extras], 0), "sum")
            result = sym.broadcast_div(result, sym.maximum(counts, 1))
    return result ** (1 / node["p"]) if kind == "sum" else result


@rule("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")
def global_pooling(node: Node) -> Any:
    images = node.data.symbol
    if node.operator == "GlobalLpPool":
        return sym.Pooling(sym.abs(images) ** node["p"], global_pool=True, pool_type="sum") ** (1 / node["p"])
    return sym.Pooling(images, global_pool=True, pool_type="max" if node.operator == "GlobalMaxPool" else "avg")
