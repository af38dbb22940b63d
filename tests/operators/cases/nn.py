import numpy as np
from table import FLOATS, case, constant, distinct, normal, uniform, values

WIDE = ("float32", "float64")
IMAGES, VOLUMES = distinct(2, 3, 7, 8), distinct(1, 2, 4, 5, 6)
SCORES = normal(3, 40, 5)


def convolution(operator, data, weight, **params):
    groups = params.get("num_group", 1)
    filters = weight[1] * groups if operator == "Deconvolution" else weight[0]
    inputs = [normal(*data), normal(*weight), normal(filters)][: 2 if params.get("no_bias") else 3]
    params = {"kernel": weight[2:], "num_filter": filters, "no_bias": False, **params}
    return case(operator, *inputs, **params).but(dtypes=WIDE)


def batch_norm(shape, operator="BatchNorm", **params):
    channels = shape[params.get("axis", 1)]
    gamma = values(np.ones(channels)) if params.get("fix_gamma", True) else uniform(0.5, 2, channels)
    statistics = constant(normal(channels)), constant(uniform(0.5, 2, channels))
    return case(operator, uniform(2, 5, *shape), gamma, normal(channels), *statistics, **params).but(dtypes=WIDE)


def normalised(x, gamma, beta, mean, variance):
    return ((x.T - mean[:, None]) / np.sqrt(variance[:, None] + 1e-3) + beta[:, None]).T


def channels_last_convolution(x, weight, bias):
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[1:3], axis=(1, 2))
    return np.einsum("nhwcij,fijc->nhwf", windows, weight) + bias


def lp_norms(power):
    return lambda x: (x.reshape(2, 3, 7, 4, 2) ** power).sum(-1) ** (1 / power)


def same_maxima(x):
    return np.stack([x[..., start : start + 4].max(-1) for start in range(0, 10, 3)], -1)


def attention(name, *shapes):
    return case(f"_contrib_interleaved_matmul_{name}", *[normal(*shape) for shape in shapes], heads=2).but(
        dtypes=("float32",)
    )


CASES = [
    *[case("Activation", distinct(3, 8), act_type=name) for name in "relu sigmoid softrelu softsign tanh".split()],
    case("Activation", normal(2), act_type="swish").but(error="'swish' is not one of"),
    *[case("LeakyReLU", distinct(2, 3, 4), act_type=name, slope=0.1) for name in "leaky elu gelu".split()],
    case("LeakyReLU", distinct(2, 3, 4), act_type="selu").but(compare_gradient=False),
    *[case("LeakyReLU", IMAGES, normal(*shape), act_type="prelu") for shape in [(3,), (1,), (2, 3)]],
    case("LeakyReLU", IMAGES, act_type="rrelu").but(expect=lambda x: np.where(x > 0, x, x * 0.2295)),
    case("LeakyReLU", IMAGES, normal(4), act_type="prelu").but(error="gamma of shape"),
    case("FullyConnected", normal(5, 2, 3), normal(4, 6), normal(4), num_hidden=4).but(dtypes=WIDE),
    case("FullyConnected", normal(2, 70), normal(90, 70), num_hidden=90, no_bias=True).but(dtypes=("float32",)),
    case("FullyConnected", normal(5, 2, 3), normal(4, 3), normal(4), num_hidden=4, flatten=False).but(
        expect=lambda x, weight, bias: x @ weight.T + bias
    ),
    case("FullyConnected", normal(5, 3), normal(4, 6), normal(4), num_hidden=4).but(error=r"weight has shape \(4,6\)"),
    convolution("Convolution", (2, 3, 9), (4, 3, 3), stride=(2,), pad=(1,)),
    convolution("Convolution", (2, 20, 9, 8), (70, 20, 3, 3), pad=(1, 1)),
    convolution("Convolution", (2, 6, 9, 8), (4, 3, 3, 2), stride=(2, 1), dilate=(1, 2), pad=(2, 0), num_group=2),
    convolution("Convolution", (1, 18, 12, 13), (18, 1, 3, 3), stride=(2, 2), pad=(1, 1), num_group=18),
    convolution("Convolution", (2, 3, 6, 6), (6, 1, 3, 3), num_group=3, no_bias=True),
    convolution("Convolution", (2, 5, 6, 6), (7, 5, 1, 1), stride=(2, 2)),
    convolution("Convolution", (2, 2, 4, 5, 6), (3, 2, 2, 3, 3), stride=(1, 2, 1), pad=(1, 1, 1)),
    convolution("Convolution_v1", (2, 3, 6, 6), (4, 3, 3, 3), pad=(1, 1)),
    case(
        "Convolution", normal(2, 5, 6, 3), normal(4, 2, 3, 3), normal(4), kernel=(2, 3), num_filter=4, layout="NHWC"
    ).but(expect=channels_last_convolution),
    convolution("Convolution", (1, 3, 2, 2), (4, 3, 3, 3)).but(error="larger than the padded data"),
    convolution("Convolution", (1, 3, 5, 5), (4, 1, 3, 3), num_group=2).but(error="3 input channels.*num_group=2"),
    convolution("Convolution", (1, 3, 5, 5), (4, 3, 3, 3), stride=(0, 1)).but(error="stride"),
    convolution("Deconvolution", (2, 3, 5), (3, 4, 3), stride=(2,)),
    convolution("Deconvolution", (2, 4, 5, 4), (4, 3, 3, 4), stride=(2, 3), pad=(1, 1), adj=(1, 2), num_group=2),
    convolution("Deconvolution", (1, 3, 4, 4), (3, 2, 3, 3), stride=(2, 2), target_shape=(8, 8), no_bias=True).but(
        dtypes=("float64",)
    ),
    convolution("Deconvolution", (1, 3, 4, 4), (3, 1, 4, 4), stride=(2, 2), pad=(1, 1), num_group=3),
    convolution("Deconvolution", (1, 2, 3, 3, 3), (2, 2, 2, 2, 2), stride=(2, 1, 2)).but(dtypes=("float32",)),
    convolution("Deconvolution", (1, 3, 4, 4), (3, 2, 3, 3), adj=(1, 1)).but(error="adj"),
    *[
        case(
            "Pooling", IMAGES, kernel=(3, 2), stride=(2, 2), pad=(1, 0), pool_type=kind, pooling_convention=convention
        ).but(is_train=True)
        for kind in ["max", "avg", "sum"]
        for convention in ["valid", "full"]
    ],
    *[case("Pooling", IMAGES, global_pool=True, pool_type=kind) for kind in ["max", "avg"]],
    *[
        case("Pooling", VOLUMES, kernel=(2, 2, 3), stride=(2, 1, 2), pool_type=kind).but(is_train=True)
        for kind in ["max", "avg"]
    ],
    case("Pooling", IMAGES, kernel=(3, 3), pad=(1, 1), pool_type="avg", count_include_pad=False),
    case("Pooling", IMAGES, kernel=(2, 2), layout="NHWC"),
    case("Pooling", distinct(1, 2, 9, 8), kernel=(7, 9), pad=(3, 4)).but(is_train=True),
    case("Pooling", distinct(2, 3, 10), kernel=(4,), stride=(3,), pooling_convention="same").but(expect=same_maxima),
    *[
        case("Pooling", uniform(1, 2, 2, 3, 7, 8), kernel=(1, 2), stride=(1, 2), pool_type="lp", p_value=power).but(
            expect=lp_norms(power)
        )
        for power in [1, 2, 3]
    ],
    case("Pooling", values([[[[np.nan, 1], [2, 3]]]]), kernel=(2, 2)).but(
        expect=lambda x: x.max(keepdims=True), gradient=None
    ),
    *[
        case("Pooling_v1", IMAGES, pool_type=kind, **params).but(dtypes=WIDE)
        for kind in ["max", "avg", "sum"]
        for params in [
            {"kernel": (2, 3), "stride": (2, 2), "pooling_convention": "full"},
            {"kernel": (3, 2), "pad": (1, 1)},
            {"global_pool": True, "pad": (1, 1)},
        ]
    ],
    # Every element that equals a maximum gets its gradient.
    case("Pooling_v1", values([[[[1, 1, -2], [0, 1, -1]]]]), kernel=(2, 2), pad=(0, 1)).but(gradient="defined"),
    case("Pooling", IMAGES, kernel=(9, 9)).but(error="larger than the padded images"),
    batch_norm((4, 3, 5, 2), fix_gamma=False),
    batch_norm((4, 3, 5, 2), fix_gamma=False).but(is_train=True),
    batch_norm((40, 1100), fix_gamma=False, eps=1e-5).but(is_train=True),
    batch_norm((4, 5, 3), axis=-1).but(is_train=True),
    batch_norm((4, 3, 5), fix_gamma=False, use_global_stats=True).but(is_train=True),
    batch_norm((4, 3, 5), fix_gamma=False, output_mean_var=True).but(is_train=True, gradient="defined"),
    batch_norm((4, 3), "BatchNorm_v1").but(expect=normalised),
    *[case("LayerNorm", SCORES, normal(size), normal(size), axis=axis) for axis, size in [(-1, 5), (1, 40)]],
    case("LayerNorm", SCORES, normal(5), normal(5), output_mean_var=True).but(compare_gradient=False),
    *[case(name, SCORES, axis=axis) for name in ["softmax", "log_softmax", "softmin"] for axis in [0, 1, -1]],
    case("softmax", normal(2, 100), temperature=2.5),
    case("softmin", normal(19, 16)),
    case("softmax", normal(2, 100), dtype="float64").but(dtypes=FLOATS[:2], tolerance=20),
    case("softmax", normal(3, 4), constant([1, 4, 2], "int32"), use_length=True),
    case("softmax", normal(2, 4), constant([1, 5], "int32"), use_length=True).but(error="length 5 is out of range"),
    case("softmax", normal(2, 4)).but(dtypes=("int32",), error="must be floating point, not int32"),
    case("LayerNorm", SCORES, normal(5), normal(5)).but(dtypes=("int32",), error="must be floating point, not int32"),
    case("SoftmaxActivation", SCORES, mode="channel").but(dtypes=("float32",)),
    case("SoftmaxActivation", SCORES).but(expect=lambda x: np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)),
    case("SoftmaxActivation", normal(5)).but(dtypes=("float32",), compare_gradient=False),
    attention("selfatt_qk", (5, 3, 24)),
    attention("selfatt_valatt", (5, 3, 24), (6, 5, 5)),
    attention("encdec_qk", (4, 3, 8), (5, 3, 16)),
    attention("encdec_valatt", (5, 3, 16), (6, 4, 5)),
    attention("selfatt_qk", (5, 3, 20)).but(error="20 features cannot form 2 heads"),
]
