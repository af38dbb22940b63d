import numpy as np
from table import NUMBERS, case, constant, normal

x = normal(2, 3, 4, 6)
RESHAPES = [(6, -1), (0, -1, 2), (-2, 1), (-3, -2), (0, -3, -4, -1, 2), (0, 0, -4, 2, 2, 0)]
SLICES = [
    {"begin": (1, 0), "end": (2, 2)},
    {"begin": (None, -2, 1, None), "end": (None, None, 9, None), "step": (None, 1, 2, -2)},
    {"begin": (1, 2, 3), "end": (None, 0, -4), "step": (-1, -1, -2)},
]

CASES = [
    *[case(name, shape=(2, 3), dtype=dtype) for name in ["_zeros", "_ones"] for dtype in ["float32", "int8"]],
    case("_full", shape=(2, 3), value=2.5, dtype="float16"),
    case("_full", shape=(2,), value=2**53 + 1, dtype="int64").but(expect=lambda: np.full(2, 2**53 + 1)),
    case("_zeros_without_dtype", shape=(2,), dtype=0),
    *[case("Reshape", x, shape=shape).but(dtypes=NUMBERS) for shape in RESHAPES],
    case("Reshape", x, shape=(-1, 0), reverse=True),
    case("Reshape", x, target_shape=(9, 0, 4), keep_highest=True),
    case("Reshape", x, shape=(5, -1)).but(error="size 144 is no multiple of 5"),
    case("Flatten", x).but(dtypes=NUMBERS),
    *[case("expand_dims", x, axis=axis) for axis in [0, 2, -1]],
    case("expand_dims", x, axis=5).but(error="axis 5 is out of range"),
    *[case("slice", x, **ranges).but(dtypes=NUMBERS) for ranges in SLICES],
    case("slice", x, begin=(0,), end=(1,), step=(0,)).but(error="step along axis 0 is 0"),
    case("slice_axis", x, axis=-1, begin=-4, end=None).but(dtypes=NUMBERS),
    case("slice_axis", x, axis=1, begin=1, end=4).but(error=r"1\.\.4 is invalid"),
    case("_slice_assign", x, normal(1, 2, 4, 6), **SLICES[0]).but(dtypes=NUMBERS, compare_gradient=False),
    case("_slice_assign_scalar", x, scalar=3, **SLICES[1]).but(dtypes=NUMBERS, compare_gradient=False),
    case("Concat", x, normal(2, 1, 4, 6), x).but(dtypes=NUMBERS),
    case("Concat", normal(300, 100), constant(normal(300, 7)), dim=-1),
    case("Concat", x, normal(2, 3, 4, 5)).but(error="cannot be joined along axis 1"),
    case("SliceChannel", x, num_outputs=3, axis=-1).but(dtypes=NUMBERS),
    case("SliceChannel", x, num_outputs=3, squeeze_axis=True),
    case("SliceChannel", x, num_outputs=2).but(error="cannot be split into 2 equal parts"),
    case("_arange", start=5),
    case("_arange", start=3, stop=-2, step=-0.75, repeat=2, dtype="float64"),
    *[case("_arange", start=9, stop=1, step=-3, dtype=dtype) for dtype in NUMBERS],
    case("_arange", start=2**53, stop=2**53 + 3, dtype="int64").but(expect=lambda: np.arange(3) + 2**53),
    case("_arange", start=3, stop=1).but(error="from 3 to 1 by 1 is empty"),
    case("_arange", start=3, step=0).but(error="step must not be 0"),
    *[case("_contrib_arange_like", constant(x), start=1, step=2, repeat=2, axis=axis) for axis in [None, -1]],
    case("_set_value", src=2.5).but(expect=lambda: 2.5),
    *[case("_linspace", start=2, stop=-3, num=num, endpoint=end) for num in [1, 7] for end in [True, False]],
    case("_linspace", start=0, stop=5, num=4, dtype="int32"),
    *[case("_eye", N=3, M=columns, k=k, dtype="int8") for columns in [0, 5] for k in [0, 2, -1, 7]],
    case("_eye", N=-1).but(error="must be at least 0"),
    case("cast_storage", x, stype="default"),
    case("_contrib_div_sqrt_dim", x),
    case("_contrib_quadratic", x, a=0.5, b=-2, c=3),
    case("_contrib_gradientmultiplier", x, scalar=-0.5, is_int=False).but(gradient="defined"),
    *[case(name, x).but(gradient="defined") for name in ["_contrib_round_ste", "_contrib_sign_ste"]],
]
