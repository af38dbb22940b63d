import numpy as np
from table import FLOATS, NUMBERS, case, constant, distinct, normal, uniform

x, images = normal(2, 4, 5, 6), distinct(2, 4, 7, 8)
SINGLE, WIDE = ("float32",), FLOATS[:2]
ROIS = [[0, 1, 2, 11.2, 9], [1, -3, 0.6, 30, 6.3], [1, 4.2, 4.2, 4.4, 4.6], [0, 40, 40, 50, 50]]
RESIZES = [
    {"height": 9, "width": 4},
    {"height": 3, "width": 13, "align_corners": False},
    {"align_corners": False},
    {"scale_height": 1.5, "scale_width": 0.5},
    {"scale_height": 2, "scale_width": 2, "mode": "odd_scale"},
    *[{"mode": f"to_{parity}_{way}"} for parity in ["even", "odd"] for way in ["up", "down"]],
]
CORRELATIONS = [
    {},
    {"kernel_size": 3, "max_displacement": 3, "stride1": 2, "stride2": 2, "pad_size": 3},
    {"max_displacement": 2, "pad_size": 1, "is_multiply": False},
]
SLIDE = {"kernel": (2, 3), "stride": (2, 1), "dilate": (1, 2), "pad": (1, 2)}
AFFINE = {"transform_type": "affine", "target_shape": (3, 4)}


def nearest(*inputs, **params):
    return case("UpSampling", *inputs, scale=2, sample_type="nearest", num_args=len(inputs), **params)


def bilinear(scale, **params):
    weight = normal(4, 1, *[2 * scale - scale % 2] * 2)
    one = case("UpSampling", x, weight, scale=scale, sample_type="bilinear", num_args=2, **params)
    return one.but(dtypes=SINGLE)


def pooled(operator, rois=ROIS, pooled_size=(2, 3), data=images, **params):
    return case(operator, data, constant(rois), pooled_size=pooled_size, spatial_scale=0.5, **params)


def unfolded(data, kernel, pad):
    """The original can only unfold images with two axes."""

    def expect(data):
        padded = np.pad(data, [(size, size) for size in (0, 0, *pad)])
        patches = np.lib.stride_tricks.sliding_window_view(padded, kernel, range(2, data.ndim))
        return (
            patches.reshape(*data.shape[:2], -1, np.prod(kernel))
            .swapaxes(2, 3)
            .reshape(len(data), data.shape[1] * np.prod(kernel), -1)
        )

    return case("im2col", data, kernel=kernel, pad=pad).but(expect=expect, dtypes=NUMBERS)


CASES = [
    nearest(x),
    nearest(x, normal(2, 1, 10, 12)),
    nearest(normal(1, 2, 2, 4), normal(1, 2, 1, 2), multi_input_mode="sum"),
    nearest(x, normal(2, 1, 3, 12)).but(error="no whole factor"),
    *[bilinear(scale, num_filter=4) for scale in [2, 3]],
    bilinear(1).but(expect=lambda data, weight: data * weight[:, 0]),
    bilinear(2, num_filter=3).but(error="num_filter is 3, but data has 4 channels"),
    *[case("_contrib_AdaptiveAvgPooling2D", x, output_size=size) for size in [(), (4,), (3, 8), (5, 6)]],
    case("_contrib_AdaptiveAvgPooling2D", normal(2, 3)).but(error="images must have the axes"),
    *[case("_contrib_BilinearResize2D", x, **params).but(tolerance=2) for params in RESIZES],
    case("_contrib_BilinearResize2D", x, normal(1, 1, 3, 7), mode="like").but(tolerance=2, compare_gradient=False),
    case("_contrib_BilinearResize2D", x, scale_height=0.1, scale_width=1).but(error="would have none left"),
    case("_contrib_BilinearResize2D", x, mode="odd_scale").but(error="needs scale_height"),
    case("InstanceNorm", x, normal(4), normal(4), eps=0.1).but(dtypes=SINGLE),
    case("InstanceNorm", x, normal(3), normal(4)).but(error="input gamma has shape"),
    case("GroupNorm", x, normal(2), normal(2), num_groups=2),
    case("GroupNorm", normal(2, 3, 4), normal(1), normal(1), output_mean_var=True).but(compare_gradient=False),
    case("GroupNorm", x, normal(3), normal(3), num_groups=3).but(error="4 channels do not make 3 equal groups"),
    *[case("L2Normalization", x, mode=mode, eps=0.1) for mode in ["instance", "channel", "spatial"]],
    case("L2Normalization", normal(3), mode="channel").but(error="channel axis"),
    case("LRN", x, nsize=3, alpha=0.5, beta=0.6, knorm=1.5).but(dtypes=SINGLE, is_train=True),
    case("LRN", x, nsize=4).but(dtypes=("float32",), compare_gradient=False),
    case("LRN", x, nsize=0).but(error="nsize must be positive"),
    *[
        case(name, x, normal(4), normal(4), **params).but(dtypes=("int32",), error="must be floating point, not int32")
        for name, params in [("InstanceNorm", {}), ("GroupNorm", {"num_groups": 4})]
    ],
    case("L2Normalization", x).but(dtypes=("int32",), error="must be floating point, not int32"),
    case("LRN", x, nsize=3).but(dtypes=("int32",), error="must be floating point, not int32"),
    case("Crop", x, num_args=1, h_w=(2, 3), offset=(1, 3)).but(dtypes=SINGLE),
    case("Crop", x, normal(2, 1, 2, 3), num_args=2, center_crop=True).but(dtypes=SINGLE),
    case("Crop", x, num_args=1, h_w=(2, 3), offset=(1, 4)).but(error=r"2 by 3 at \(1,4\) does not fit"),
    case("BilinearSampler", x, uniform(-1.4, 1.4, 2, 2, 3, 7)).but(dtypes=WIDE),
    case("BilinearSampler", x, normal(2, 3, 3, 7)).but(error="input grid has shape"),
    case("GridGenerator", normal(2, 6), **AFFINE).but(dtypes=SINGLE),
    case("GridGenerator", normal(3, 2, 4, 5), transform_type="warp").but(dtypes=SINGLE),
    case("GridGenerator", normal(2, 6), transform_type="affine").but(error="target_shape"),
    case("SpatialTransformer", x, uniform(-0.3, 0.3, 2, 6), sampler_type="bilinear", **AFFINE).but(dtypes=WIDE),
    case("SpatialTransformer", x, normal(2, 5), sampler_type="bilinear", **AFFINE).but(error="input loc has shape"),
    pooled("ROIPooling", [*ROIS, [-1, 0, 0, 5, 5]]).but(dtypes=WIDE),
    pooled("ROIPooling", [[2, 0, 0, 5, 5], [1, 0, 0, 5, 5]]),
    pooled("_contrib_ROIAlign", [[2, 0, 0, 5, 5]]).but(error="image index 2 is out of range"),
    pooled("_contrib_ROIAlign").but(dtypes=WIDE),
    pooled("_contrib_ROIAlign", data=normal(2, 16, 5, 6)).but(dtypes=WIDE),
    pooled("_contrib_ROIAlign", sample_ratio=2, aligned=True).but(dtypes=WIDE),
    pooled("_contrib_ROIAlign", pooled_size=(2, 1), position_sensitive=True).but(dtypes=WIDE),
    pooled("_contrib_ROIAlign", [[-1, 0, 0, 5, 5]]).but(expect=lambda *_: np.zeros((1, 4, 2, 3))),
    pooled("_contrib_ROIAlign", [[0, 0, np.nan, 5, 5]]).but(error="is not finite"),
    pooled("_contrib_ROIAlign", position_sensitive=True).but(error="4 channels cannot be shared by 6 bins"),
    *[case("Correlation", x, x, **params).but(dtypes=WIDE) for params in CORRELATIONS],
    case("Correlation", x, x, max_displacement=3).but(error="spans 7 pixels, but a padded side has 5"),
    case("im2col", x, **SLIDE),
    unfolded(normal(2, 2, 5), (3,), (0,)),
    unfolded(normal(1, 2, 3, 4, 5), (2, 2, 3), (0, 1, 1)),
    case("im2col", x, kernel=(6, 1)).but(error="the kernel spans 6 along axis 0"),
    case("col2im", normal(2, 12, 18), output_size=(5, 6), **SLIDE),
    case("col2im", normal(2, 11, 18), output_size=(5, 6), **SLIDE).but(error="do not hold whole patches of 6"),
]
