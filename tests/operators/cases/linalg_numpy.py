import numpy as np
from cases.linalg import WIDE, dominant, singular
from table import Input, case, constant, normal, uniform

INTEGERS = (*WIDE, "int32")
triangular = constant([[3, 1, 2], [0, -1, 4], [0, 0, 2]])
cube = normal(3, 4, 5)


def wide(name, *inputs, **params):
    return case(f"_npi_{name}", *inputs, **params).but(dtypes=WIDE, tolerance=5)


def signed(columns):
    """With the largest element of each column positive."""
    return columns * np.sign(np.take_along_axis(columns, np.abs(columns).argmax(-2)[..., None, :], -2))


def eigen(decompose, **options):
    def expect(a):
        values, vectors = decompose(a, **options)
        return [values, signed(vectors)]

    return expect


def svd(a):
    _, values, rows = np.linalg.svd(a, full_matrices=False)
    columns = signed(rows.swapaxes(-1, -2))
    return [a @ columns / values[..., None, :], values, columns.swapaxes(-1, -2)]


def norm(order, axis, flag=-1, keepdims=False):
    one = wide("norm", cube, ord=2 if isinstance(order, str) else order, axis=axis, flag=flag, keepdims=keepdims)
    return one.but(expect=lambda x: np.linalg.norm(x, order, axis, keepdims))


def folded(source, *shape):
    return Input(lambda rng: source.draw(rng).reshape(shape))


CASES = [
    wide("cholesky", dominant(2, 4, 4)).but(gradient="defined"),
    wide("cholesky", constant([[1, 2], [2, 1]])).but(error="not positive definite"),
    *[
        one.but(dtypes=INTEGERS, gradient=None)
        for half in "LU"
        for one in [
            wide("eigh", normal(2, 5, 5), UPLO=half).but(expect=eigen(np.linalg.eigh, UPLO=half)),
            wide("eigvalsh", normal(2, 5, 5), UPLO=half),
        ]
    ],
    wide("eig", triangular).but(dtypes=INTEGERS, expect=eigen(np.linalg.eig)),
    wide("eigvals", triangular).but(dtypes=INTEGERS),
    *[wide(name, constant([[0, -1], [1, 0]])).but(error="complex eigenvalue") for name in ["eig", "eigvals"]],
    *[
        wide(name, constant([[[0, 1], [np.nan, 0]], [[2, 0], [0, 2]]])).but(
            expect=lambda _: np.array([[np.nan] * 2, [2, 2]])
        )
        for name in ["eigvals", "eigvalsh"]
    ],
    wide("eigh", normal(2, 3)).but(error="not square"),
    wide("eig", triangular).but(dtypes=("float16",), error="cannot be float16"),
    *[wide("svd", normal(*shape)).but(expect=svd) for shape in [(2, 3, 5), (4, 4), (1, 3)]],
    wide("svd", normal(2, 3, 5)),
    wide("svd", normal(3, 2)).but(error="more rows than columns"),
    *[wide("pinv_scalar_rcond", constant(normal(2, *shape))).but(dtypes=WIDE) for shape in [(3, 5), (5, 3)]],
    wide("pinv_scalar_rcond", singular, rcond=1e-5).but(dtypes=INTEGERS, expect=lambda a: np.linalg.pinv(a, 1e-5)),
    wide("pinv_scalar_rcond", constant(dominant(3, 3)), hermitian=True).but(
        expect=lambda a: np.linalg.inv(np.tril(a) + np.tril(a, -1).T)
    ),
    wide("pinv", constant(normal(3, 2, 4, 5)), constant(uniform(0, 0.6, 2))).but(expect=np.linalg.pinv),
    wide("pinv", normal(2, 4, 5), uniform(0, 1, 3)).but(error="cannot be broadcast to the batch's shape"),
    wide("solve", dominant(2, 4, 4), normal(2, 4, 3)),
    wide("solve", dominant(2, 4, 4), normal(2, 4)).but(compare_gradient=False),
    wide("solve", triangular, constant([1, 2, 3])).but(dtypes=INTEGERS),
    wide("solve", singular, normal(2, 3)).but(error="matrix 1: it is singular"),
    wide("solve", dominant(4, 4), normal(3)).but(error="holds neither vectors nor matrices"),
    wide("tensorinv", folded(dominant(6, 6), 2, 3, 6)),
    wide("tensorinv", folded(dominant(6, 6), 6, 3, 2), ind=1),
    wide("tensorinv", normal(2, 3, 5)).but(error="not square when split at axis 2"),
    wide("tensorsolve", folded(dominant(6, 6), 2, 3, 3, 2), normal(2, 3)),
    wide("tensorsolve", folded(dominant(6, 6), 3, 2, 6), normal(6), a_axes=(1, 0)),
    wide("tensorsolve", normal(2, 3), normal(2)).but(error="do not make a square system"),
    *[norm(order, (1,)) for order in [0, 1, 2, 3, -2.5, np.inf, -np.inf]],
    *[norm(order, axis, keepdims=order > 0) for order in [1, -1, 2, -2, np.inf, -np.inf] for axis in [(0, 2), (2, 1)]],
    norm("fro", (0, -1), flag=1),
    norm("nuc", (2, 0), flag=2),
    wide("norm", cube, flag=-2, keepdims=True).but(compare_gradient=False),
    wide("norm", cube, ord=3, axis=(0, 1)).but(error="no norm of order 3 over 2 axes"),
    wide("norm", cube, axis=(0, 1, 2)).but(error="over 1 or 2 axes"),
]
