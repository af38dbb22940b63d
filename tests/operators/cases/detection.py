import itertools

import numpy as np
from table import Input, case, constant, normal, uniform

SINGLE, WIDE = ("float32",), ("float32", "float64")
FORMATS = ["corner", "center"]


def corners(rng, *shape):
    start = rng.uniform(0.05, 0.6, (*shape, 2))
    return np.concatenate([start, start + rng.uniform(0.1, 0.4, (*shape, 2))], -1)


def boxes(*shape):
    return constant(Input(lambda rng: corners(rng, *shape)))


def scored(*shape):
    """Rows of class, score and box."""

    def draw(rng):
        columns = [rng.randint(-1, 3, (*shape, 1)), rng.uniform(-0.1, 1, (*shape, 1)), corners(rng, *shape) + 0.5]
        return np.concatenate(columns, -1)

    return Input(draw)


def draw_labels(rng):
    """Images with six objects, of which two are alike, with two, and with none."""
    labels = np.concatenate([rng.randint(4, size=(3, 6, 1)), corners(rng, 3, 6)], -1)
    labels[0, 4, 1:] = labels[0, 1, 1:]
    labels[1, 2:] = labels[2] = -1
    return labels


def wide(name, *inputs, **params):
    return case(f"_contrib_{name}", *inputs, **params).but(dtypes=SINGLE if name.startswith("MultiBox") else WIDE)


def targets(labels=None, **params):
    labels = constant(labels or Input(draw_labels))
    return wide("MultiBoxTarget", boxes(1, 200), labels, constant(normal(3, 5, 200)), **params).but(tolerance=10)


def detections(**params):
    return wide(
        "MultiBoxDetection", constant(uniform(0, 1, 2, 4, 300)), constant(normal(2, 1200)), boxes(1, 300), **params
    )


def proposals(name, info, **params):
    scores, offsets = uniform(0, 1, len(info), 12, 7, 9), uniform(-0.4, 0.4, len(info), 24, 7, 9)
    settings = {"scales": (1, 4), "rpn_post_nms_top_n": 50, "output_score": True, **params}
    return case(f"_contrib_{name}", constant(scores), constant(offsets), constant(info), **settings).but(dtypes=SINGLE)


def encoded(matches):
    samples, means, deviations = constant([[1, 0, 1], [-1, 1, 1]]), constant(normal(4)), constant(uniform(0.1, 1, 4))
    return wide("box_encode", samples, constant(matches), boxes(2, 3), boxes(2, 2), means, deviations)


def nms(source, **params):
    return wide("box_nms", source, **params)


SCORES = [[0.9, 0.1, 0.5], [0.8, 0.7, 0.2]]
CASES = [
    wide("MultiBoxPrior", normal(2, 3, 4, 7), sizes=(0.2, 0.6), ratios=(2, 1, 0.5)),
    wide("MultiBoxPrior", normal(1, 1, 3, 2), sizes=(0.7,), clip=True, steps=(0.3, 0.4), offsets=(0.1, 0.8)),
    wide("MultiBoxPrior", normal(1, 1, 3, 2), sizes=(-0.5, 0.2)),
    wide("MultiBoxPrior", normal(3, 4)).but(error="holds no images"),
    wide("MultiBoxPrior", normal(1, 1, 3, 2), sizes=()).but(error="sizes must be one or more"),
    wide("MultiBoxPrior", normal(1, 1, 3, 2), steps=(1,)).but(error="steps must have 2 values"),
    targets(),
    targets(overlap_threshold=0, ignore_label=-5, variances=(1, 2, 3, 4)),
    targets(negative_mining_ratio=2.5, negative_mining_thresh=0.3),
    wide(
        "MultiBoxTarget",
        constant([[[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5], [6, 6, 7, 7]]]),
        constant([[[2, 0, 0, 1, 1]]]),
        constant([[[0, 1, 3, 2], [0, 0, 0, 0]]]),
        negative_mining_ratio=1,
        minimum_negative_samples=2,
    ).but(expect=lambda *_: [np.zeros((1, 16)), np.repeat([[1, 0, 0, 0]], 4, 1), np.array([[3, 0, -1, 0]])]),
    targets([[[0, 0, np.nan, 1, 1]]] * 3),
    targets([[[0, 0, 1, 1]]] * 3).but(error="label must have shape"),
    detections(),
    detections(threshold=0.8, force_suppress=True, clip=False, nms_threshold=0.3),
    detections(threshold=0.6, nms_topk=40, variances=(0.3, 0.2, 0.1, 0.1)),
    detections(threshold=0.6, nms_threshold=0),
    wide("MultiBoxDetection", normal(1, 2, 3), normal(1, 8), boxes(1, 3)).but(
        error=r"loc_pred must have shape \(1,12\)"
    ),
    nms(scored(2, 2, 150)),
    nms(constant(scored(400)), id_index=0, overlap_thresh=0.7, valid_thresh=0.1),
    nms(constant(scored(2, 90)), id_index=0, background_id=1, topk=30, force_suppress=True),
    nms(scored(2, 9), topk=0),
    *[
        nms(scored(2, 30), in_format=before, out_format=after).but(compare_gradient=before == after)
        for before, after in itertools.product(FORMATS, FORMATS)
    ],
    # MXNet leaves a box in the old format if it starts below 0.
    nms(constant([[0, 1, -2, 0, 4, 2]]), out_format="center").but(expect=lambda _: np.array([[0, 1, 1, 1, 6, 2]])),
    nms(constant([[0, np.nan, 0, 0, 1, 1], [0, 1, 0, 0, 1, 1]])),
    nms(scored(3), coord_start=3).but(error="must name distinct columns below 6"),
    nms(scored(3), score_index=2).but(error="must name distinct columns"),
    *[wide("box_iou", boxes(2, 3), boxes(40), format=form) for form in FORMATS],
    wide("box_iou", boxes(2), normal(2, 5)).but(error="must both end in 4"),
    *[wide("bipartite_matching", constant(normal(2, 5, 8)), threshold=0.9, is_ascend=way) for way in [False, True]],
    # MXNet makes one pair more than topk.
    wide("bipartite_matching", constant(SCORES), threshold=0, topk=1).but(expect=lambda _: [[0, -1], [0, -1, -1]]),
    wide("bipartite_matching", normal(3), threshold=0).but(error="holds no matrices"),
    encoded([[1, 0, 0], [0, 1, 0]]),
    encoded([[1, 0, 2], [0, 1, 0]]).but(error="the match 2 is out of range for 2 boxes"),
    encoded([[np.nan, 0, 0], [0, 1, 0]]).but(error="the match NaN is out of range"),
    *[wide("box_decode", constant(normal(2, 7, 4)), boxes(1, 7), format=form, std1=0.3, clip=0.5) for form in FORMATS],
    wide("box_decode", normal(2, 7, 4), boxes(1, 6)).but(error=r"data must have shape \(batch, 6, 4\)"),
    proposals("Proposal", [[112, 144, 1]]),
    proposals("Proposal", [[60, 70, 1.5]], rpn_pre_nms_top_n=0, rpn_post_nms_top_n=400, threshold=0.4),
    proposals("Proposal", [[100, 140, 0.5]], iou_loss=True, rpn_pre_nms_top_n=30, output_score=False),
    proposals("MultiProposal", [[112, 100, 1], [80, 144, 0.8]]),
    proposals("Proposal", [[112, 144, 1]] * 2).but(error="input cls_prob has shape"),
    proposals("Proposal", [[500, 144, 1]]).but(error="does not fit 7 by 9 positions"),
    proposals("Proposal", [[np.nan, 144, 1]]).but(error="im_info .NaN"),
    proposals("Proposal", [[112, 144, 1]], feature_stride=0).but(error="must be positive"),
]
