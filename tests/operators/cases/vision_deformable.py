import itertools

import numpy as np
from table import FLOATS, case, constant, normal, uniform

WIDE = FLOATS[:2]
ROIS = [[0, 1, 2, 11.2, 9], [1, -3, 0.6, 30, 6.3], [1, 4.2, 4.2, 4.4, 4.6], [0, 40, 40, 50, 50]]
TURNED = [[0, 7, 6, 9, 5, 30], [1, 1, 2, 20, 14, -100], [1, 8, 8, 0.5, 0.5, 0], [0, 90, 90, 4, 4, 10]]
SLIDE = {"kernel": (2, 3), "stride": (2, 1), "dilate": (1, 2), "pad": (1, 2)}


def convolution(is_modulated, channels=6, groups=1, offset_groups=1, batch=2, **params):
    """On images of 5 by 6, which SLIDE takes to 3 by 6."""
    masks = [uniform(0, 1, batch, 6 * offset_groups, 3, 6)] * is_modulated
    offsets, weights = uniform(-2, 2, batch, 12 * offset_groups, 3, 6), normal(6, channels // groups, 2, 3)
    inputs = [normal(batch, channels, 5, 6), offsets, *masks, weights, *[normal(6)] * ("no_bias" not in params)]
    settings = {**SLIDE, "num_filter": 6, "num_group": groups, "num_deformable_group": offset_groups, **params}
    return case(f"_contrib_{'Modulated' * is_modulated}DeformableConvolution", *inputs, **settings).but(dtypes=WIDE)


def modulated(data, offsets, masks, weights, bias=0):
    """Each pixel counts by a triangle of its distance from the sample."""
    batch, channels = data.shape[:2]
    offsets, masks = offsets.reshape(batch, -1, 2, 3, 2, 3, 6), masks.reshape(batch, -1, 2, 3, 3, 6)
    i, j, y, x = np.indices((2, 3, 3, 6))
    places = [2 * y - 1 + i + offsets[:, :, :, :, 0], x - 2 + 2 * j + offsets[:, :, :, :, 1]]
    rows, columns = (np.maximum(0, 1 - abs(at[..., None] - np.arange(size))) for at, size in zip(places, (5, 6)))
    parts = data.reshape(batch, masks.shape[1], -1, 5, 6)
    patches = np.einsum("ndchw,ndijyxh,ndijyxw,ndijyx->ndcijyx", parts, rows, columns, masks, optimize=True)
    groups = channels // weights.shape[1]
    patches, weights = patches.reshape(batch, groups, -1, 3, 6), weights.reshape(groups, 6 // groups, -1)
    return np.einsum("ngkyx,gfk->ngfyx", patches, weights).reshape(batch, 6, 3, 6) + np.reshape(bias, (-1, 1, 1))


def sensitive(name, *trans, rois=ROIS, channels=16, **params):
    settings = {"spatial_scale": 0.6, "output_dim": 4, "pooled_size": 3, "group_size": 2, **params}
    return case(f"_contrib_{name}", normal(2, channels, 7, 8), constant(rois), *trans, **settings).but(dtypes=WIDE)


def rotated(rois=TURNED, **params):
    one = case(
        "_contrib_RROIAlign", normal(2, 3, 7, 8), constant(rois), pooled_size=(2, 3), spatial_scale=0.5, **params
    )
    return one.but(dtypes=WIDE, compare_gradient=False)


GROUPINGS = [{}, {"groups": 2, "offset_groups": 3, "no_bias": True}, {"channels": 140, "offset_groups": 2, "batch": 1}]
MOVING = {"trans_std": 0.1, "sample_per_part": 3}
CASES = [
    *[convolution(False, **grouping) for grouping in GROUPINGS],
    *[convolution(True, **grouping).but(expect=modulated, dtypes=FLOATS) for grouping in GROUPINGS],
    convolution(True, batch=1).but(compare_gradient=False),
    *[
        convolution(is_modulated, **params).but(error=message)
        for is_modulated, (params, message) in itertools.product(
            [False, True],
            [
                ({"num_group": 4}, r"num_group \(4\) does not divide the 6 channels"),
                ({"num_deformable_group": 0}, "num_deformable_group must be positive, not 0"),
                ({"num_deformable_group": 2}, "input offset has shape"),
                ({"kernel": (9, 3)}, "a kernel that spans 9 does not fit 5 pixels"),
                ({"stride": (0, 1)}, "must be at least 1"),
            ],
        )
    ],
    sensitive("PSROIPooling"),
    sensitive("PSROIPooling", channels=32, output_dim=8),
    sensitive("PSROIPooling", pooled_size=2, group_size=0),
    sensitive("PSROIPooling", channels=19),
    sensitive("DeformablePSROIPooling", normal(4, 2, 3, 3), channels=19, **MOVING),
    sensitive("PSROIPooling", channels=12).but(error=r"12 channels are not output_dim \(4\)"),
    sensitive("PSROIPooling", pooled_size=0).but(error="pooled_size must be positive"),
    sensitive("DeformablePSROIPooling", no_trans=True, sample_per_part=2),
    sensitive("DeformablePSROIPooling", normal(4, 2, 3, 3), **MOVING),
    sensitive("DeformablePSROIPooling", normal(4, 4, 2, 2), part_size=2, **MOVING),
    sensitive("DeformablePSROIPooling", normal(4, 6, 3, 3)).but(error="trans has 6 channels"),
    sensitive("DeformablePSROIPooling", normal(3, 2, 3, 3)).but(error="input trans has shape"),
    sensitive("DeformablePSROIPooling", no_trans=True, rois=[[2, 0, 0, 1, 1]]).but(error="index 2 is out of range"),
    sensitive("DeformablePSROIPooling", no_trans=True, sample_per_part=0).but(error="sample_per_part must be from 1"),
    rotated(),
    rotated(sampling_ratio=2),
    rotated([[0, 1, 1, 1e6, 1e6, 0]]).but(error="would take .* samples"),
    rotated([[0, 1, 1, 2, 2, np.nan]]).but(error="is not finite"),
]
