"""Anchors, boxes and their suppression. Boxes are (left, top, right, bottom) along the last axis."""

from __future__ import annotations

import math

import numpy

from ...refusals import require
from ..builder import Dim, Tensor, product
from ..layer import Layer, rule
from .reduce import top


def halves(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return boxes.slice(-1, 0, 2), boxes.slice(-1, 2, 4)


def converted(boxes: Tensor, source: str, target: str) -> Tensor:
    """Between the formats "corner" and "center"."""
    if source == target:
        return boxes
    first, second = halves(boxes)
    if target == "corner":
        return boxes.graph.concat([first - second * 0.5, first + second * 0.5], -1)
    return boxes.graph.concat([(first + second) * 0.5, second - first], -1)


def moved(centred_anchors: Tensor, offsets: Tensor, cap: float = -1) -> Tensor:
    centres, sizes = halves(centred_anchors)
    shifts, logs = halves(offsets)
    factors = (logs.minimum(cap) if cap > 0 else logs).apply("Exp")
    return converted(offsets.graph.concat([shifts * sizes + centres, factors * sizes], -1), "center", "corner")


def rows_at(rows: Tensor, indices: Tensor) -> Tensor:
    """Rows of (batch, count, width), by indices of (batch, chosen)."""
    return rows.apply("GatherND", indices.unsqueeze(2), batch_dims=1)


def survivors(boxes: Tensor, classes: Tensor | None, is_valid: Tensor, count: Dim, threshold: float) -> Tensor:
    """Which of (batch, count) boxes, best first, no better survivor of their class overlaps."""
    graph = boxes.graph
    # ONNX would turn a box that is inside out around. To MXNet it has no area.
    starts, ends = halves(boxes.cast("float32"))
    corners = graph.concat([starts, ends.maximum(starts)], -1)

    is_member = is_valid.unsqueeze(1)
    if classes is not None:
        numbers = graph.where(is_valid, classes, 0).cast("int64")
        is_member = is_member & numbers.unsqueeze(1).equals(numbers.apply("Unique").unsqueeze(1))
    # Places serve as scores, so that no runtime has a tie to break.
    scores = graph.where(is_member, (count - graph.positions(count)).cast("float32"), 0)
    limits = [graph.constant([value], "float32") for value in (min(threshold, 1), 0.5)]
    chosen = corners.apply("NonMaxSuppression", scores, [count], *limits)

    places = chosen.apply("Gather", [0, 2], axis=1)
    ones = graph.constant(1, "int64").apply("Expand", chosen.apply("Shape").slice(0, 0, 1))
    return graph.constant(0, "int64").apply("Expand", is_valid.apply("Shape")).apply("ScatterND", places, ones) > 0


def moved_to_front(rows: Tensor, is_kept: Tensor, count: Dim) -> Tensor:
    """The kept rows in their order, and then rows of -1."""
    flags, order = top(is_kept.cast("float32"), count, 1)
    return rows.graph.where((flags > 0).unsqueeze(2), rows_at(rows, order), -1)


def best_first(scores: Tensor, is_valid: Tensor, count: Dim) -> tuple[Tensor, Tensor]:
    """The indices of the best valid scores, and whether each is one."""
    ranked, order = top(scores.graph.where(is_valid, scores, -math.inf), count, 1)
    return order, ranked > -math.inf


@rule("_contrib_box_nms")
def box_nms(layer: Layer) -> Tensor:
    graph, data = layer.graph, layer.data
    if layer["topk"] == 0:
        return data
    require(layer["overlap_thresh"] >= 0, f"with overlap_thresh={layer['overlap_thresh']}")
    count, width = data.dims()[-2:]
    lists = data if data.rank == 3 else data.reshape([-1, count, width])

    def column(rows: Tensor, parameter: str) -> Tensor:
        return rows.apply("Gather", graph.constant(layer[parameter], "int64"), axis=2)

    scores = column(lists, "score_index")
    is_valid = scores > layer["valid_thresh"]
    has_classes = layer["id_index"] >= 0
    if has_classes:
        is_valid = is_valid & ~column(lists, "id_index").equals(layer["background_id"])
    considered = graph.integers([count]).minimum(layer["topk"]) if layer["topk"] > 0 else count
    order, is_valid = best_first(scores, is_valid, considered)
    rows = rows_at(lists, order)

    start = layer["coord_start"]
    boxes = rows.slice(2, start, start + 4)
    classes = column(rows, "id_index") if has_classes and not layer["force_suppress"] else None
    corners = converted(boxes, layer["in_format"], "corner")
    is_kept = survivors(corners, classes, is_valid, considered, layer["overlap_thresh"])
    if layer["in_format"] != layer["out_format"]:
        boxes = converted(boxes, layer["in_format"], layer["out_format"])
        rows = graph.concat([rows.slice(2, 0, start), boxes, rows.slice(2, start + 4)], 2)

    result = moved_to_front(rows, is_kept, considered).apply("Pad", [0, 0, 0, 0, count - considered, 0], -1)
    return result if data.rank == 3 else result.reshape(data.dims())


@rule("_contrib_box_decode")
def box_decode(layer: Layer) -> Tensor:
    offsets, anchors = layer.inputs
    deviations = layer.graph.constant([layer[f"std{edge}"] for edge in range(4)], offsets.dtype)
    return moved(converted(anchors, layer["format"], "center"), offsets * deviations, layer["clip"])


@rule("_contrib_box_iou")
def box_iou(layer: Layer) -> Tensor:
    def area(starts: Tensor, ends: Tensor) -> Tensor:
        return (ends - starts).maximum(0).reduce("Prod", [-1], keepdims=False)

    left, right = layer.inputs
    spread = range(left.rank - 1, left.rank + right.rank - 2)
    left_starts, left_ends = halves(converted(left, layer["format"], "corner").unsqueeze(*spread))
    right_starts, right_ends = halves(converted(right, layer["format"], "corner"))
    shared = area(left_starts.maximum(right_starts), left_ends.minimum(right_ends))
    union = area(left_starts, left_ends) + area(right_starts, right_ends) - shared
    return layer.graph.where(shared > 0, shared / union, 0)


@rule("_contrib_MultiBoxPrior")
def multibox_prior(layer: Layer) -> Tensor:
    graph = layer.graph
    size = layer.data.dims()[2:4]
    height, width = (graph.number(length, "float32") for length in size)
    steps = layer["steps"] if min(layer["steps"]) > 0 else [1 / height, 1 / width]
    rows, columns = (
        (graph.positions(length).cast("float32") + offset) * step
        for length, offset, step in zip(size, layer["offsets"], steps)
    )
    is_across = graph.constant([1, 0], "float32")
    centres = columns.along(1, 4) * is_across + rows.along(0, 4) * (1 - is_across)

    sizes, ratios = layer["sizes"], layer["ratios"]
    require(min(ratios) > 0, f"with ratios={ratios}")
    kinds = [(one, ratios[0]) for one in sizes] + [(sizes[0], one) for one in ratios[1:]]
    widths = graph.constant([[side * math.sqrt(ratio)] for side, ratio in kinds], "float32") * height / width
    heights = graph.constant([[side / math.sqrt(ratio)] for side, ratio in kinds], "float32")
    reaches = graph.concat([widths, heights], 1) * 0.5
    anchors = graph.concat([centres - reaches, centres + reaches], 3).reshape([1, product([*size, len(kinds)]), 4])
    return anchors.maximum(0).minimum(1) if layer["clip"] else anchors


@rule("_contrib_MultiBoxDetection")
def multibox_detection(layer: Layer) -> Tensor:
    graph = layer.graph
    probabilities, offsets, anchors = layer.inputs
    count = anchors.dim(1)
    foreground = probabilities.slice(1, 1)
    scores = foreground.reduce("Max", [1], keepdims=False)
    classes = foreground.apply("ArgMax", axis=1, keepdims=0).cast(scores.dtype)
    scaled = offsets.reshape([0, -1, 4]) * graph.constant(layer["variances"], offsets.dtype)
    boxes = moved(converted(anchors, "corner", "center"), scaled)
    if layer["clip"]:
        boxes = boxes.apply("Clip", 0, 1)

    rows = graph.concat([classes.unsqueeze(2), scores.unsqueeze(2), boxes], 2)
    is_valid = scores >= layer["threshold"]
    found = moved_to_front(rows, is_valid, count)
    if not 0 < layer["nms_threshold"] <= 1:
        return found

    # Only the best are put in order. A row that is suppressed, or lies behind those, loses just its class.
    order, is_ranked = best_first(scores, is_valid, count)
    if layer["nms_topk"] > 0:
        is_ranked = is_ranked & (graph.positions(count) < layer["nms_topk"])
    ranked = graph.where(is_ranked.unsqueeze(2), rows_at(rows, order), found)
    classes = ranked.slice(2, 0, 1)
    # An overlap that equals the threshold suppresses too.
    threshold = float(numpy.nextafter(numpy.float32(layer["nms_threshold"]), numpy.float32(0)))
    competing = None if layer["force_suppress"] else classes.squeeze(2)
    is_kept = survivors(ranked.slice(2, 2), competing, is_ranked, count, threshold)
    return graph.concat([graph.where(is_kept.unsqueeze(2), classes, -1), ranked.slice(2, 1)], 2)
