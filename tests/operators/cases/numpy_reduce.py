from functools import partial

import numpy as np
from table import NUMBERS, constant, distinct, indices, normal, uniform, values
from table import numpy_case as case

x, apart, positive, empty = normal(2, 3, 4), distinct(2, 3, 4), uniform(0.5, 1.5, 2, 3, 4), constant(np.ones((3, 0)))
AXES = [{}, {"keepdims": True}, {"axis": ()}, {"axis": -1}, {"axis": (2, 0), "keepdims": True}]
WIDE, INTEGERS = ("float32", "float64"), ("int32", "int64")
repeats = indices(3, 6, 2)

CASES = [
    *[case(name, x, **axes).but(dtypes=WIDE) for name in ["_np_sum", "_npi_mean"] for axes in AXES],
    *[case("_np_prod", positive, **axes).but(dtypes=WIDE) for axes in AXES],
    *[case(name, apart, **axes) for name in ["_np_max", "_np_min"] for axes in AXES],
    *[case(name, normal(), axis=0) for name in ["_np_sum", "_npi_mean"]],
    case("_np_max", normal()),
    *[case(name, repeats, axis=0).but(dtypes=(*INTEGERS, "bool")) for name in ["_np_sum", "_npi_mean"]],
    case("_np_sum", x, axis=1, dtype="float64").but(dtypes=WIDE),
    case("_np_sum", constant([100, 100]), dtype="int32").but(dtypes=("int8",)),
    case("_npi_mean", constant([100, 101, 30]), dtype="int8").but(dtypes=INTEGERS),
    case("_np_sum", empty, axis=1),
    case("_np_prod", empty).but(expect=np.prod),
    *[
        case(f"_np_{name}", apart, axis=1, initial=0.5).but(expect=partial(getattr(np, name), axis=1, initial=0.5))
        for name in ["sum", "prod", "max", "min"]
    ],
    case("_np_max", empty, axis=1, initial=2).but(expect=lambda a: a.max(1, initial=2)),
    case("_np_max", empty, axis=-1).but(error=r"empty axis of shape \(3,0\)"),
    case("_npi_mean", x, initial=1).but(error="no initial value"),
    case("_np_sum", x, axis=3).but(error="axis 3 is out of range"),
    *[case(name, repeats, **axes).but(dtypes=(*WIDE, "bool")) for name in ["_np_all", "_np_any"] for axes in AXES[:4]],
    *[case(f"_np_{name}", empty, axis=1).but(expect=partial(getattr(np, name), axis=1)) for name in ["all", "any"]],
    *[
        case(name, constant(apart), **axes).but(dtypes=WIDE)
        for name in ["_npi_argmax", "_npi_argmin"]
        for axes in [{}, {"axis": 1}, {"axis": -1, "keepdims": True}]
    ],
    case("_npi_argmax", constant(3.0), axis=0).but(expect=np.argmax),
    case("_npi_argmax", empty, axis=1).but(error="cannot be searched"),
    *[
        case(f"_npi_{name}", x, **axes).but(expect=partial(getattr(np, name), **axes))
        for name in ["var", "std"]
        for axes in [{}, {"axis": 1, "ddof": 1}, {"axis": (2, 0), "keepdims": True}]
    ],
    case("_npi_var", constant(x), axis=0, dtype="float64").but(dtypes=WIDE),
    case("_npi_average", x, axis=1, weighted=False).but(dtypes=WIDE),
    case("_npi_average", x, positive, axis=(0, 2)).but(dtypes=WIDE),
    case("_npi_average", x, uniform(1, 2, 3), axis=-2).but(dtypes=WIDE),
    *[
        case("_npi_average", x, *weights, axis=1, weighted=bool(weights), returned=True).but(
            dtypes=WIDE, compare_gradient=False
        )
        for weights in [(), (positive,), (uniform(1, 2, 3),)]
    ],
    case("_npi_average", x, normal(3)).but(error=r"weights of shape \(3,\) fit neither"),
    *[
        case("_npi_percentile", apart, constant([0, 30, 80, 100]), axis=axis, interpolation=between).but(
            dtypes=WIDE, compare_gradient=False
        )
        for between in ["linear", "lower", "higher", "midpoint", "nearest"]
        for axis in [None, (2, 0)]
    ],
    case("_npi_percentile", constant(apart), q_scalar=50, axis=1, keepdims=True).but(dtypes=(*WIDE, "int32")),
    case("_npi_percentile", constant([1, np.nan, 2]), q_scalar=0).but(expect=lambda a: np.nan),
    case("_npi_percentile", x, constant([101])).but(error="from 0 to 100, but is 101"),
    case("_npi_percentile", empty, q_scalar=1).but(error="has no percentiles"),
    *[
        case("_npi_unique", repeats, return_index=True, return_inverse=True, return_counts=True, axis=axis).but(
            dtypes=NUMBERS, expect=lambda a, axis=axis: np.unique(a, True, True, True, axis)
        )
        for axis in [None, 0, -1]
    ],
    case("_npi_unique", repeats, return_counts=True).but(dtypes=WIDE),
    case("_npi_unique", constant(2.0)).but(dtypes=WIDE),
    case("_npi_unique", empty, axis=0).but(expect=lambda empty: empty[:1]),
    *[case("_npx_nonzero", data).but(dtypes=(*WIDE, "bool")) for data in [indices(2, 3, 4, 5), constant(1), empty]],
    case("_npi_bincount", indices(6, 20)).but(dtypes=INTEGERS),
    case("_npi_bincount", indices(6, 20, dtype="int32"), normal(20), has_weights=True, minlength=9).but(
        dtypes=WIDE, compare_gradient=False
    ),
    case("_npi_bincount", constant([1, -2], "int32")).but(error="holds -2"),
    case("_npi_bincount", constant([2**62], "int64")).but(error="too large"),
    case("_npi_bincount", constant([0] * 200, "int8")).but(error="200 does not fit"),
    case("_npi_bincount", values([1])).but(error="integers, not float32"),
    *[case("_npi_diff", x, n=n, axis=axis).but(dtypes=(*WIDE, "int32")) for n, axis in [(1, -1), (2, 1)]],
    *[case("_npi_diff", x, n=n).but(expect=partial(np.diff, n=min(n, 4))) for n in [0, 2**31 - 1]],
    case("_npi_diff", x, n=-1).but(error="n must not be negative"),
    case("_npi_ediff1d", x),
    case("_npi_ediff1d", x, normal(2, 2), normal(3), to_begin_arr_given=True, to_end_arr_given=True),
    case("_npi_ediff1d", x, normal(3), to_begin_scalar=4, to_end_arr_given=True),
]
