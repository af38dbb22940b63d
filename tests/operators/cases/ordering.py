import numpy as np
from table import NUMBERS, Input, case, constant, distinct, normal

x = distinct(3, 5, 4)
with_nan = constant([5, np.nan, -1, 4, -np.nan, 0.0, -0.0, np.inf, -np.inf])
tied = constant(Input(lambda rng: rng.randint(50, size=(40, 2000))))
SORTABLE = ("float32", "float64", "int32", "int64")

CASES = [
    *[
        case(name, x, axis=axis, keepdims=keepdims).but(dtypes=NUMBERS)
        for name in ["argmax", "argmin"]
        for axis, keepdims in [(None, False), (0, False), (1, True), (-1, False)]
    ],
    *[case("argmax", tied, axis=axis).but(expect=lambda a, axis=axis: a.argmax(axis)) for axis in [0, 1]],
    case("argmax", with_nan, axis=0).but(expect=np.argmax),
    case("argmin", with_nan, axis=0).but(expect=np.argmin),
    case("argmax", constant(np.arange(2050)), axis=0).but(dtypes=("float32",)),
    case("argmax", constant(np.arange(300) == 299), axis=0).but(dtypes=("uint8",), error="299 cannot be held"),
    case("argmax", x, axis=3).but(error="axis 3 is out of range"),
    case("argmax_channel", x).but(compare_gradient=False),
    *[
        case("topk", x, axis=axis, k=2, ret_typ=returned, is_ascend=axis == 1).but(
            dtypes=SORTABLE[:2], compare_gradient=returned == "value" and axis is not None
        )
        for returned in ["value", "indices", "mask", "both"]
        for axis in [None, 1, -1]
    ],
    case("topk", x, k=0, dtype="int32").but(gradient=None),
    case("topk", tied, k=10).but(dtypes=NUMBERS[:-1], expect=lambda a: np.argsort(-a, kind="stable")[:, :10]),
    case("topk", tied, k=70, is_ascend=True).but(expect=lambda a: np.argsort(a, kind="stable")[:, :70]),
    case("topk", constant(normal(4, 30_000)), k=10, ret_typ="value").but(expect=lambda a: -np.sort(-a)[:, :10]),
    case("topk", with_nan, k=3).but(expect=lambda a: np.array([1, 4, 7])),
    case("topk", x, k=5).but(error="k is 5, but there are only 4"),
    case("topk", tied, k=0, dtype="uint8").but(error="cannot be held exactly"),
    *[case("sort", x, axis=axis).but(dtypes=NUMBERS, expect=lambda a, axis=axis: np.sort(a, axis)) for axis in [0, -1]],
    case("sort", x, axis=None, is_ascend=False).but(expect=lambda a: -np.sort(-a, None)),
    case("sort", with_nan).but(expect=np.sort),
    case("sort", constant([2**53 + 1, 2**53, -(2**62)])).but(dtypes=("int64",), expect=np.sort),
    case("argsort", with_nan).but(expect=lambda a: np.argsort(a, kind="stable")),
    *[case("argsort", x, axis=0, is_ascend=up, dtype="int32").but(dtypes=SORTABLE, gradient=None) for up in [0, 1]],
    case("argsort", tied, axis=0).but(expect=lambda a: np.argsort(a, 0, kind="stable")),
]
