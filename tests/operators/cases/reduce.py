import numpy as np
from table import NUMBERS, case, constant, distinct, normal, uniform, values

x, apart, nan = normal(2, 3, 4), distinct(2, 3, 4), np.nan
with_nan = constant([[1, nan, 3], [2, 5, 4]])
AXES = [{}, {"axis": (), "keepdims": True}, {"axis": -1}, {"axis": (2, 0), "keepdims": True}]
AXES += [{"axis": 1, "exclude": True}, {"axis": (0, 1, 2), "exclude": True}]
WIDE = ("float32", "float64")

CASES = [
    *[case(name, x, **axes).but(dtypes=WIDE) for name in ["sum", "mean", "nansum"] for axes in AXES],
    *[case(name, uniform(0.5, 1.5, 2, 3, 4), **axes) for name in ["prod", "nanprod"] for axes in AXES],
    *[case(name, apart, **axes) for name in ["max", "min"] for axes in AXES],
    *[
        case(name, apart, axis=0).but(dtypes=NUMBERS, expect=lambda a, name=name: getattr(np, name)(a, 0))
        for name in ["sum", "mean", "prod", "max", "min"]
    ],
    *[case(name, with_nan, axis=1) for name in ["sum", "max", "min", "nansum", "nanprod"]],
    case("max", values([[1, 3, 3]]), axis=1).but(gradient="defined"),
    case("prod", values([[3, 0, 5], [0, 2, 0], [1, 2, 4]]), axis=1).but(compare_gradient=False),
    case("sum", constant([2**53, 1])).but(dtypes=("int64",), expect=np.sum),
    case("mean", constant(np.full(300_000, 200))).but(dtypes=("uint8", "float16", "float32"), expect=np.mean),
    case("sum", x, axis=3).but(error="axis 3 is out of range"),
    case("sum", x, axis=(1, -2)).but(error="name an axis twice"),
    case("_square_sum", x, axis=1).but(expect=lambda a: (a * a).sum(1)),
    *[case("norm", apart, ord=order, **axes).but(dtypes=WIDE) for order in [1, 2] for axes in AXES[:4]],
    case("norm", normal(100_000)).but(expect=np.linalg.norm),
    case("norm", constant([3e200, 4e200])).but(dtypes=("float64",), expect=lambda a: 5e200),
    case("norm", constant([[3e30], [4e30]]), axis=0).but(dtypes=WIDE, expect=lambda a: 5e30),
    case("norm", values([0, 0])).but(compare_gradient=False),
    case("norm", x, axis=1, out_dtype="float64").but(expect=lambda a: np.linalg.norm(a, axis=1)),
    case("norm", x, ord=3).but(error="ord must be 1 or 2"),
    case("moments", x, axes=(0, 2)),
    case("moments", x, axes=(1,), keepdims=True),
    case("moments", x).but(expect=lambda a: [a.mean(), a.var()]),
    *[case("cumsum", x, axis=axis).but(dtypes=NUMBERS) for axis in [None, 0, 1]],
    case("cumsum", x, axis=-1).but(expect=lambda a: a.cumsum(-1)),
    case("cumsum", x, axis=1, dtype="float64"),
    case("cumsum", x, axis=3).but(error="axis 3 is out of range"),
    case("_histogram", constant(normal(200)), bin_cnt=5, range=(-1, 1.5)).but(dtypes=WIDE),
    case("_histogram", constant([1, 1, 2]), bin_cnt=2, range=(1, 1)),
    case("_histogram", constant([0, 1, 2, 2, 5, 6]), constant([0, 2, 3, 5])).but(dtypes=NUMBERS, expect=np.histogram),
    case("_histogram", constant([1]), constant([0, 2, 1])).but(error="2 is followed by 1"),
    case("_histogram", constant([1]), bin_cnt=2).but(error="given together"),
    *[
        case("_contrib_allclose", constant([1, nan, np.inf]), constant(other), **params)
        for other in [[1, nan, np.inf], [1.25, nan, np.inf], [1, 2, np.inf]]
        for params in [{}, {"rtol": 0.3}, {"atol": 0.3}, {"equal_nan": False}]
    ],
]
