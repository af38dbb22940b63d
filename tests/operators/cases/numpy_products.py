from functools import partial

import numpy as np
from table import constant, normal
from table import numpy_case as case

DOTS = [[(4,), (4,)], [(3, 4), (4, 5)], [(), (3, 4)], [(2, 3, 4), (4,)], [(4,), (4, 3)], [(2, 3, 4), (5, 4, 2)]]
MATMULS = [[(4,), (4,)], [(4,), (2, 4, 3)], [(2, 3, 4), (4,)], [(2, 1, 3, 4), (5, 4, 2)], [(2, 3, 4), (2, 4, 5)]]
EMPTY = [(2, 0), (0, 3)]
EINSUMS = {
    "ij,jk": [(3, 4), (4, 5)],
    "ji,kj->ki": [(4, 3), (5, 4)],
    "ii": [(3, 3)],
    "iji->ij": [(3, 2, 3)],
    "bA": [(2, 3)],
    "i,j": [(3,), (4,)],
    ",ij": [(), (2, 3)],
    "ij,ij->i": [(3, 4), (3, 4)],
    "ij,ij->j": [(1, 4), (3, 4)],
    "ijk,jl->l": [(2, 3, 4), (3, 5)],
    "...ij, ...jk -> ...ik": [(2, 1, 3, 4), (5, 4, 2)],
    "i...,i...": [(3, 2), (3, 4, 2)],
    "bqhd,bkhd->bhqk": [(2, 3, 4, 5), (2, 6, 4, 5)],
    "ab,cd,bc,d->a": [(2, 3), (4, 5), (3, 4), (5,)],
    "ij,ij,ij->": [(2, 3)] * 3,
}
matrix, cube = normal(3, 4), normal(3, 4, 5)


def factors(shapes):
    return [normal(*shape) for shape in shapes]


CASES = [
    *[case("_np_dot", *factors(shapes)).but(expect=np.dot) for shapes in [*DOTS, EMPTY]],
    *[case("_npi_matmul", *factors(shapes)).but(expect=np.matmul) for shapes in [*MATMULS, EMPTY]],
    *[case(name, matrix, normal(4, 2)).but(dtypes=("float32", "float64")) for name in ["_np_dot", "_npi_matmul"]],
    *[
        case("_npi_tensordot", cube, normal(4, 2, 3), a_axes_summed=left, b_axes_summed=right).but(
            expect=partial(np.tensordot, axes=(left, right))
        )
        for left, right in [((1, 0), (0, -1)), ((0,), (2,)), ((), ())]
    ],
    *[
        case("_npi_tensordot_int_axes", matrix, cube, axes=count).but(expect=partial(np.tensordot, axes=count))
        for count in [0, 2]
    ],
    *[
        case("_npi_einsum", *factors(shapes), subscripts=subscripts).but(
            dtypes=("float32", "float64", "float16", "int32"), expect=partial(np.einsum, subscripts)
        )
        for subscripts, shapes in EINSUMS.items()
    ],
    case("_np_dot", constant([[2**53, 1]]), constant([[1], [1]])).but(dtypes=("int64",), expect=np.dot),
    case("_np_dot", matrix, matrix).but(error="length 4 meets 3"),
    case("_np_dot", normal(3, 1), matrix).but(error="length 1 meets 3"),
    case("_npi_matmul", normal(), matrix).but(error="at least one dimension"),
    case("_npi_matmul", normal(2, 3, 3), cube).but(error="cannot be multiplied"),
    case("_npi_tensordot", matrix, cube, a_axes_summed=(0, 1), b_axes_summed=0).but(error="equally many"),
    case("_npi_tensordot_int_axes", matrix, cube, axes=3).but(error="do not both have 3 axes"),
    *[
        case("_npi_einsum", matrix, subscripts=subscripts).but(error=error)
        for subscripts, error in [
            ("ij,jk", "has 2 terms"),
            ("i", "does not fit"),
            ("ii", "repeats a letter"),
            ("ij->k", "is in no input"),
            ("ij->ii", "is repeated"),
            ("i.j", "neither a letter"),
        ]
    ],
]
