"""The operators that MXNet lacks, with the formulas of docs/mlcompute.md."""

import math

import numpy as np
from table import NUMBERS, case, constant, distinct, normal, uniform, values

A, B = 0.3, 1.7
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
ACTIVATIONS = {
    "none": lambda x: x,
    "relu": lambda x: np.where(x >= 0, x, A * x),
    "linear": lambda x: A * x + B,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "hard_sigmoid": lambda x: np.clip(A * x + B, 0, 1),
    "tanh": lambda x: A * np.tanh(B * x),
    "absolute": np.abs,
    "soft_plus": lambda x: A * np.log1p(np.exp(B * x)),
    "soft_sign": lambda x: x / (1 + abs(x)),
    "elu": lambda x: np.where(x >= 0, x, A * np.expm1(x)),
    "relun": lambda x: np.minimum(np.where(x >= 0, x, A * x), B),
    "log_sigmoid": lambda x: -np.log1p(np.exp(-x)),
    "selu": lambda x: SELU_SCALE * (np.maximum(0, x) + np.minimum(0, SELU_ALPHA * np.expm1(x))),
    "celu": lambda x: np.maximum(0, x) + np.minimum(0, A * np.expm1(x / A)),
    "hard_shrink": lambda x: np.where(abs(x) > A, x, 0),
    "soft_shrink": lambda x: np.where(abs(x) > A, x - A * np.sign(x), 0),
    "tanh_shrink": lambda x: x - np.tanh(x),
    "threshold": lambda x: np.where(x > A, x, B),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "clamp": lambda x: np.clip(x, A, B),
}
DELTA, EPSILON = 0.2, 1e-7
LOSSES = {
    "mean_absolute_error": lambda x, y: abs(x - y),
    "mean_squared_error": lambda x, y: (x - y) ** 2,
    "softmax_cross_entropy": lambda x, y: -(y * np.log(np.exp(x) / np.exp(x).sum(-1, keepdims=True))).sum(-1),
    "sigmoid_cross_entropy": lambda x, y: y * np.log1p(np.exp(-x)) + (1 - y) * np.log1p(np.exp(x)),
    "categorical_cross_entropy": lambda x, y: -(y * np.log(x + EPSILON)).sum(-1),
    "hinge": lambda x, y: np.maximum(0, 1 - (2 * y - 1) * x),
    "huber": lambda x, y: np.where(abs(x - y) <= DELTA, (x - y) ** 2 / 2, DELTA * (abs(x - y) - DELTA / 2)),
    "cosine_distance": lambda x, y: 1 - (x * y).sum(-1),
    "log": lambda x, y: -y * np.log(x + EPSILON) - (1 - y) * np.log(1 - x + EPSILON),
}
chances, x = uniform(0.05, 0.95, 3, 4), normal(2, 3, 4)


def loss(kind, expect, *weights, **params):
    return case("_contrib_loss", chances, chances, *weights, loss_type=kind, delta=DELTA, **params).but(expect=expect)


def clipped(expect, **params):
    one = case("_contrib_clip_by_norm", x, uniform(-0.1, 0.1, 5), num_args=2, max_norm=2, **params)
    return one.but(expect=lambda *arrays: [array * expect(array, arrays) for array in arrays])


def padded(mode, **options):
    one = case("_contrib_pad", x, pad_width=(2, 0, 1, 3), mode=mode, constant_value=5)
    return one.but(dtypes=NUMBERS, expect=lambda x: np.pad(x, [(0, 0), (2, 0), (1, 3)], mode, **options))


softmax_loss, sigmoid_loss = LOSSES["softmax_cross_entropy"], LOSSES["sigmoid_cross_entropy"]
CASES = [
    *[
        case("_contrib_activation", distinct(8, 9), act_type=kind, a=A, b=B).but(expect=f)
        for kind, f in ACTIVATIONS.items()
    ],
    case("_contrib_activation", distinct(12, 12), act_type="relun").but(expect=lambda x: np.clip(x, 0, 6)),
    case("_contrib_activation", x, act_type="swirl").but(error="'swirl' is not one of"),
    case("_contrib_multiply_no_nan", x, values([1, 0, -2, 0])).but(expect=np.multiply),
    case("_contrib_divide_no_nan", x, uniform(1, 2, 3, 1)).but(expect=np.divide),
    case("_contrib_divide_no_nan", normal(2), constant([0, 2])).but(expect=lambda x, _: x * [0, 0.5]),
    case("_contrib_divide_no_nan", x, normal(3)).but(error="cannot be broadcast"),
    *[
        case(f"_contrib_logical_n{name}", constant([[0], [2]]), constant([0, 1])).but(dtypes=NUMBERS, expect=expect)
        for name, expect in [("and", lambda x, y: x * y == 0), ("or", lambda x, y: x + y == 0)]
    ],
    *[loss(kind, expect, reduction="none") for kind, expect in LOSSES.items()],
    loss("huber", lambda x, y: 3 * LOSSES["huber"](x, y).sum(), reduction="sum", weight=3),
    loss(
        "softmax_cross_entropy",
        lambda x, y, w: (softmax_loss(x.T, y.T) * w).mean(),
        normal(4),
        use_weights=True,
        axis=0,
    ),
    loss("softmax_cross_entropy", lambda x, y: softmax_loss(x, 0.8 * y + 0.05).mean(), label_smoothing=0.2),
    loss("sigmoid_cross_entropy", lambda x, y: sigmoid_loss(x, 0.8 * y + 0.1).mean(), label_smoothing=0.2),
    case("_contrib_loss", constant([-np.inf, 3]), constant([0, 1]), loss_type="softmax_cross_entropy").but(
        expect=lambda *_: 0
    ),
    loss("log", None, normal(2), use_weights=True).but(error="cannot be broadcast to terms"),
    loss("log", None, label_smoothing=2).but(error="label_smoothing must be from 0 to 1, not 2"),
    loss("cosine_distance", None, axis=2).but(error="axis 2 is out of range"),
    clipped(lambda own, _: min(1, 2 / np.linalg.norm(own))),
    clipped(lambda _, arrays: 2 / np.hypot(*map(np.linalg.norm, arrays)), is_global=True),
    clipped(lambda *_: 0.25, is_global=True, global_norm=8),
    case("_contrib_clip_by_norm", x, num_args=1, max_norm=-1).but(error="max_norm must be positive, not -1"),
    *[
        case("_contrib_regularize", x, distinct(2, 3, 4), reg_type=kind, scale=0.1).but(expect=expect)
        for kind, expect in [
            ("none", lambda g, _: g),
            ("l1", lambda g, w: g + 0.1 * np.sign(w)),
            ("l2", lambda g, w: g + 0.1 * w),
        ]
    ],
    padded("constant", constant_values=5),
    padded("reflect"),
    padded("symmetric"),
    case("_contrib_pad", x, pad_width=(4, 0), mode="reflect").but(error="too short for 4 elements of reflect padding"),
    case("_contrib_pad", x, pad_width=(1, 1, 1)).but(error="two values for each axis"),
    case("_contrib_pad", x, pad_width=(2**62, 2**62)).but(error="too large"),
    case("_contrib_pad_same", x, kernel=(2, 3), stride=(2, 1), dilate=(1, 2)).but(
        expect=lambda x: np.pad(x, [(0, 0), (0, 1), (2, 2)])
    ),
    case("_contrib_pad_same", x, kernel=(2, 3), stride=(2,)).but(error="does not fit the kernel"),
]
