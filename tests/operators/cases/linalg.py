import itertools

import numpy as np
from table import NUMBERS, Input, case, constant, normal, uniform

WIDE = ("float32", "float64")
BOTH = [False, True]


def dominant(*shape):
    """Well conditioned, and positive definite by either triangle. The triangles differ, to show which is read."""
    return Input(lambda rng: rng.uniform(-1, 1, shape) + (shape[-1] + 1) * np.eye(shape[-1]))


def wide(name, *inputs, **params):
    return case(f"_linalg_{name}", *inputs, **params).but(dtypes=WIDE, tolerance=5)


def factor(flip, *shape):
    return normal(*shape[:-2], shape[-1], shape[-2]) if flip else normal(*shape)


square = dominant(2, 3, 4, 4)
singular = constant([[[1, 0, 0], [0, 1, 0], [0, 0, 1]], [[1, 2, 3], [2, 4, 6], [4, 8, 1]]])

CASES = [
    *[
        wide(name, factor(a, 2, 3, 4), factor(b, 2, 4, 5), *rest, transpose_a=a, transpose_b=b, alpha=0.7, **params)
        for a, b in itertools.product(BOTH, BOTH)
        for name, rest, params in [("gemm", [normal(2, 3, 5)], {"beta": -2}), ("gemm2", [], {})]
    ],
    wide("gemm", normal(3, 2, 6, 4), normal(4, 2, 6, 5), normal(3, 2, 6, 5), axis=0),
    wide("gemm2", normal(2, 3, 6, 4), normal(2, 5, 6, 4), axis=-3, transpose_b=True),
    case("_linalg_gemm2", normal(3, 4), normal(4, 2)).but(expect=np.matmul),
    wide("gemm2", normal(3, 4), normal(3, 4)).but(error="4 columns meet 3 rows"),
    wide("gemm2", square, square, axis=-1).but(error="cannot hold the rows"),
    wide("gemm2", square, square).but(dtypes=("int32",), error="must be floating point, not int32"),
    *[wide("syrk", normal(2, 3, 4), transpose=flip, alpha=0.5) for flip in BOTH],
    *[
        wide(name, dominant(2, n, n), factor(right, 2, n, 3), transpose=flip, rightside=right, lower=lower, alpha=2)
        for name, n in [("trmm", 4), ("trsm", 4), ("trsm", 9)]
        for flip, right, lower in itertools.product(BOTH, BOTH, BOTH)
    ],
    wide("trsm", dominant(3, 3), normal(4, 3)).but(error="input A has shape"),
    *[wide("potrf", square, lower=lower).but(gradient="defined") for lower in BOTH],
    wide("potrf", dominant(150, 150)).but(gradient="defined"),
    wide("potrf", constant([[1, 2], [2, 1]])).but(error="matrix 0: it is not positive definite"),
    wide("potrf", constant([[1, 0], [0, np.nan]])).but(expect=lambda a: a * np.nan),
    wide("potrf", normal(2, 3)).but(error="not square"),
    *[wide("potri", square, lower=lower) for lower in BOTH],
    wide("potri", constant([[1, 0], [2, 0]])).but(error="singular"),
    *[wide("gelqf", normal(*shape)) for shape in [(2, 3, 5), (4, 4), (1, 3), (40, 90)]],
    wide("gelqf", normal(3, 2)).but(error="more rows than columns"),
    wide("syevd", normal(2, 5, 5)).but(gradient="defined"),
    wide("syevd", constant([[2, 1], [1, 2]])),
    wide("syevd", constant([[1, 0], [np.nan, 1]])).but(expect=lambda a: [a * np.nan, a[0] * np.nan]),
    *[wide("sumlogdiag", uniform(1, 2, *shape)) for shape in [(3, 3), (2, 1, 4, 4)]],
    *[
        wide(name, source, offset=offset, **params)
        for offset in [0, 1, -2]
        for name, source, params in [
            ("extractdiag", square, {}),
            ("makediag", normal(2, 3), {}),
            *[("extracttrian", square, {"lower": lower}) for lower in BOTH],
            *[("maketrian", normal(2, 6), {"lower": lower}) for lower in BOTH],
        ]
    ],
    case("_linalg_makediag", normal(3)).but(dtypes=NUMBERS, expect=np.diag),
    wide("extractdiag", square, offset=4).but(error="no diagonal at offset 4"),
    wide("maketrian", normal(5)).but(error="5 elements do not make a triangle"),
    *[wide(name, source) for name in ["inverse", "det", "slogdet"] for source in [normal(3, 3), square]],
    wide("inverse", dominant(2000, 3, 3)),
    wide("det", normal(9, 5, 5)),
    wide("slogdet", normal(4, 9, 9)),
    wide("det", singular),
    wide("slogdet", singular).but(expect=lambda a: list(np.linalg.slogdet(a))),
    wide("inverse", singular).but(error="matrix 1: it is singular"),
    wide("det", normal(3)).but(error="holds no matrices"),
]
