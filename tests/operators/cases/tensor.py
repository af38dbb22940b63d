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
]
