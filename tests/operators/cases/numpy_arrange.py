from functools import partial

import numpy as np
from table import NUMBERS, constant, distinct, normal
from table import numpy_case as case

x, matrix, vector, scalar = normal(2, 3, 4), normal(3, 4), normal(4), normal()
MODES = ["constant", "edge", "reflect", "symmetric", "maximum", "minimum"]
mask = constant([[1, 0, 0], [1, 0, 1]], "bool")


def assigned(data, mask, value, start_axis=0):
    data = data.copy()
    data[(slice(None),) * start_axis + (mask,)] = value
    return data


CASES = [
    case("_np_copy", x),
    *[case("_np_reshape", x, newshape=shape) for shape in [(4, 6), (-1, 2, 2), -1]],
    case("_np_reshape", normal(1, 1), newshape=()),
    case("_np_reshape", constant(np.ones((2, 0))), newshape=(0, 5)),
    case("_np_reshape", x, newshape=(5, -1)).but(error="times 5 makes 24"),
    case("_np_reshape", x, newshape=(-2, 12)).but(error="may be below -1"),
    case("_np_reshape", x, newshape=(5, 5)).but(error="sizes differ"),
    *[
        case("_npx_reshape", normal(2, 1, 3, 4), newshape=codes)
        for codes in [(-2, -3, -5), (-5, -4), (2, -2, -2, -6, -1, 2), (6, -1)]
    ],
    case("_npx_reshape", x, newshape=(-1, -2), reverse=True),
    case("_npx_reshape", x, newshape=(-3, -4)).but(error="only a dimension of 1"),
    case("_npx_reshape", x, newshape=(-6, 0, -1, -4)).but(error="cannot be split"),
    *[case("_np_squeeze", normal(1, 3, 1), axis=axis) for axis in [None, -1]],
    case("_np_squeeze", normal(1, 1)),
    case("_np_squeeze", x, axis=0).but(error="does not have length 1"),
    *[case("_np_transpose", x, axes=axes) for axes in [None, (1, -1, 0)]],
    case("_np_transpose", scalar),
    case("_np_transpose", x, axes=(0, 0, 1)).but(error="name an axis twice"),
    case("_np_moveaxis", x, source=(0, -1), destination=(1, 0)),
    case("_np_moveaxis", x, source=(0, 1), destination=1).but(error="differ in length"),
    *[case("_npi_flip", x, axis=axis).but(expect=partial(np.flip, axis=axis)) for axis in [None, -1, (0, 2), ()]],
    *[case("_npi_rot90", x, k=k, axes=(2, 1)).but(expect=partial(np.rot90, k=k, axes=(2, 1))) for k in range(-1, 3)],
    case("_npi_rot90", x, axes=(0,)).but(error="must name two axes"),
    *[
        case("_np_roll", x, **params).but(expect=partial(np.roll, **params))
        for params in [{"shift": -5}, {"shift": -7, "axis": (1, 2)}, {"shift": (1, 4), "axis": (0, -1)}]
    ],
    case("_np_roll", x, shift=(1, 2)).but(error="one for each axis"),
    *[case("_npi_broadcast_to", normal(3, 1), shape=shape) for shape in [(2, 3, 4), (-2, 2)]],
    case("_npi_broadcast_to", matrix, shape=(3, 5)).but(error=r"\(3,4\) cannot be broadcast to \[3,5\]"),
    *[case(f"_np_atleast_{rank}d", scalar, vector, matrix, x).but(compare_gradient=False) for rank in [1, 2, 3]],
    case("_npi_concatenate", x, normal(2, 0, 4), normal(2, 2, 4), axis=-2).but(dtypes=NUMBERS),
    case("_npi_concatenate", x, x),
    case("_npi_concatenate", x, vector, axis=None),
    case("_npi_concatenate", x, matrix).but(error="cannot be joined"),
    *[case("_npi_stack", part, part, axis=-1) for part in [scalar, matrix]],
    case("_npi_vstack", vector, matrix),
    case("_npi_column_stack", normal(3), matrix),
    case("_npi_hstack", matrix, normal(3, 2)),
    case("_npi_hstack", scalar, vector),
    case("_npi_dstack", normal(2, 3), x),
    case("_npi_dstack", vector, vector),
    case("_npi_vstack", normal(3), matrix).but(error="cannot be joined"),
    *[case("_npi_hsplit", data, indices=(0, 1, 3)) for data in [vector, matrix]],
    case("_npi_dsplit", x, indices=(), axis=2, sections=2),
    *[case("_np_diag", data, k=k) for data in [vector, matrix] for k in [-1, 2]],
    case("_np_diag", matrix, k=9).but(expect=partial(np.diag, k=9)),
    case("_np_diag", x).but(error="neither a vector's nor a matrix's"),
    case("_np_diagflat", matrix, k=-1),
    *[case(name, x, offset=1, axis1=-1, axis2=1) for name in ["_np_diagonal", "_np_trace"]],
    case("_np_trace", matrix),
    case("_np_trace", vector).but(error="axis 1 is out of range"),
    *[case("_npi_tril", data, k=k) for data in [vector, x] for k in [-1, 1]],
    case("_npi_diag_indices_from", constant(normal(3, 3, 3))),
    case("_npi_diag_indices_from", matrix).but(error="all equal"),
    *[
        case("_npi_pad", data, pad_width=widths, mode=mode).but(expect=partial(np.pad, pad_width=widths, mode=mode))
        for data, widths in [(distinct(3, 4), ((1, 2), (9, 0))), (distinct(1), (2, 3))]
        for mode in MODES
    ],
    case("_npi_pad", matrix, pad_width=((1, 0), (2, 1)), constant_value=3),
    case("_npi_pad", matrix, pad_width=((1, -1), (0, 0))).but(error="must be at least 0"),
    case("_npi_pad", constant(np.ones(0)), pad_width=(1, 1), mode="reflect").but(error="is empty"),
    *[
        case("_npi_insert_scalar", x, new, int_ind=-1, axis=axis).but(
            expect=lambda a, new, axis=axis: np.insert(a, -1, new, axis)
        )
        for new, axis in [(vector, None), (vector, 1), (normal(5, 2, 3), 2)]
    ],
    case("_npi_insert_scalar", matrix, val=7, int_ind=3, axis=0).but(
        dtypes=NUMBERS, expect=lambda a: np.insert(a, 3, 7, 0)
    ),
    case("_npi_insert_scalar", matrix, val=7, int_ind=4, axis=0).but(error="index 4 is out of bounds"),
    case("_npi_insert_slice", matrix, normal(3, 2), step=-2, axis=1).but(compare_gradient=False),
    case("_npi_insert_slice", matrix, val=1, step=0).but(error="step must not be 0"),
    case("_npi_insert_tensor", matrix, vector, constant([4, -1, 0, 3], "int64"), axis=1).but(compare_gradient=False),
    case("_npi_insert_tensor", matrix, normal(2, 1), constant([1], "int64"), axis=0).but(compare_gradient=False),
    case("_npi_insert_tensor", vector, constant([0, 5], "int64"), val=1).but(error="index 5 is out of bounds"),
    case("_npi_insert_tensor", matrix, normal(3), constant([0, 1], "int64")).but(error="cannot be broadcast"),
    *[
        case("_npi_delete", *inputs, **params).but(compare_gradient=False)
        for inputs, params in [
            ([x], {"int_ind": -1, "axis": 1}),
            ([x], {"start": 20, "step": -3}),
            ([x, constant([3, 0, 3, -1, 9], "int32")], {"axis": 2}),
        ]
    ],
    case("_npi_delete", x, int_ind=2, axis=0).but(error="index 2 is out of bounds"),
    case("_npi_boolean_mask_assign_scalar", x, mask, value=7).but(expect=partial(assigned, value=7)),
    *[
        case("_npi_boolean_mask_assign_tensor", x, mask, value).but(expect=assigned)
        for value in [scalar, vector, matrix]
    ],
    case("_npi_boolean_mask_assign_tensor", x, constant([0, 1, 1], "bool"), normal(2, 1, 4), start_axis=1).but(
        expect=partial(assigned, start_axis=1)
    ),
    case("_npi_boolean_mask_assign_tensor", x, mask, normal(2, 4)).but(error=r"\(2,4\) cannot be broadcast to \(3,4\)"),
    case("_npi_boolean_mask_assign_scalar", x, mask, value=1, start_axis=2).but(error="does not fit"),
]
