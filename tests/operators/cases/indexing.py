import numpy as np
from table import NUMBERS, case, constant, indices, normal

x, matrix = normal(3, 4, 5), normal(3, 4)
outside = constant([[-1, 0, 2], [7, 2, -6]])
coordinates = constant([[[0, 2], [1, 2]], [[3, 0], [1, 1]]])
WIDE = ("float32", "float64")


def assigned(array, where, values):
    array = array.copy()
    array[where] = values
    return array


CASES = [
    *[case("take", x, outside, axis=axis, mode="wrap") for axis in [0, 1, -1]],
    *[case("take", x, outside, axis=axis).but(compare_gradient=False) for axis in [0, 1, -1]],
    case("take", x, indices(4, 6, dtype="int32"), axis=1, mode="raise").but(dtypes=NUMBERS),
    case("take", normal(7, 300, 40), indices(300, 500), axis=1).but(dtypes=WIDE),
    case("take", x, outside, mode="raise").but(error="index -1 is out of bounds for an axis of length 3"),
    case("take", x, constant([np.nan]), mode="raise").but(error="an index is NaN"),
    case("Embedding", outside, matrix, input_dim=3, output_dim=4),
    case("Embedding", indices(3, 5, dtype="int64"), matrix, input_dim=3, output_dim=4).but(dtypes=NUMBERS),
    case("Embedding", indices(900, 20, 60), normal(900, 64), input_dim=900, output_dim=64).but(dtypes=WIDE),
    case("Embedding", outside, matrix, input_dim=4, output_dim=4).but(error=r"weight has shape \(3,4\)"),
    case("pick", x, indices(5, 3, 4, dtype="int32")).but(dtypes=NUMBERS),
    case("pick", x, indices(4, 3, 1, 5), axis=1, keepdims=True),
    *[case("pick", matrix, constant([-1, 2, 6, 0]), axis=0, mode=mode) for mode in ["clip", "wrap"]],
    case("pick", normal(4), constant([2])),
    case("pick", x, indices(5, 3, 5)).but(error=r"index has shape \(3,5\)"),
    case("batch_take", matrix, constant([-1, 2, 9], "int32")).but(gradient=None),
    case("batch_take", matrix, constant([1], "int32")).but(error="one index for each row"),
    case("gather_nd", x, coordinates).but(dtypes=NUMBERS),
    case("gather_nd", matrix, constant([[-1, 2, 2], [0, -4, 0]])).but(compare_gradient=False),
    case("gather_nd", x, constant([[0], [4]])).but(error="index 4 is out of bounds for axis 1 with size 4"),
    case("gather_nd", matrix, indices(2, 3, 1)).but(error="3 coordinates are too many"),
    case("scatter_nd", normal(2, 2, 5), coordinates, shape=(3, 4, 5)).but(dtypes=NUMBERS),
    case("scatter_nd", normal(1), constant([[3]]), shape=(3,)).but(error="index 3 is out of bounds"),
    case("_scatter_set_nd", matrix, normal(2, 4), constant([[0, -1]], "int32"), shape=(3, 4)).but(
        dtypes=NUMBERS, expect=lambda a, values, at: assigned(a, at[0], values)
    ),
    case("_contrib_index_copy", x, constant([2, 0], "int32"), normal(2, 4, 5)),
    case("_contrib_index_copy", x, constant([3]), normal(1, 4, 5)).but(error="index 3 is out of bounds"),
    case("fill_element_0index", matrix, normal(3), constant([3, 0, 1])).but(
        expect=lambda a, values, at: assigned(a, (range(3), at.astype(int)), values)
    ),
    case("fill_element_0index", matrix, normal(3), constant([4, -1, 1])).but(
        expect=lambda a, values, _: assigned(a, (2, 1), values[2])
    ),
    case("one_hot", outside, depth=3),
    case("one_hot", indices(4, 5), depth=4, on_value=3, off_value=-1, dtype="int8").but(dtypes=NUMBERS),
    case("one_hot", outside, depth=-1).but(error="depth must not be negative"),
    case("_onehot_encode", constant([3, 0, 1]), constant(matrix)).but(expect=lambda at, _: np.eye(4)[at.astype(int)]),
    case("_onehot_encode", constant([4, -1, 1]), constant(matrix)).but(
        expect=lambda *_: np.eye(4)[[0, 0, 1]] * [0, 1, 1, 1]
    ),
    case("_contrib_boolean_mask", x, constant([1, 0, 2])).but(dtypes=NUMBERS),
    case("_contrib_boolean_mask", x, constant([1, 0, 0, 1]), axis=1).but(expect=lambda a, mask: a[:, mask != 0]),
    case("_contrib_boolean_mask", x, constant([1, 0])).but(error="does not fit"),
    case("where", indices(2, 3, 4, 5), x, x).but(dtypes=NUMBERS),
    case("where", constant([0, 0.5, 0], "float32"), x, x),
    case("where", indices(2, 70_000, dtype="uint8"), normal(70_000), normal(70_000)),
    case("where", constant([1, 0], "float32"), constant([2**53 + 1, 0]), constant([0, 3])).but(dtypes=("int64",)),
    case("where", constant([1, 0]), x, x).but(error=r"condition has shape \(2,\)"),
    case("_ravel_multi_index", constant([[2, 0, 1], [3, 1, 0]]), shape=(3, 4)).but(dtypes=NUMBERS),
    case("_ravel_multi_index", constant([[2, -1], [4, 0]]), shape=(3, 4)),
    *[case("_unravel_index", constant([11, 0, 6]), shape=(rows, 2, 2)).but(dtypes=NUMBERS) for rows in [3, -1]],
    case("_unravel_index", constant([12, -5]), shape=(3, 4)),
    *[case("_contrib_index_array", constant(x), **axes) for axes in [{}, {"axes": (-1, 0)}, {"axes": (7,)}]],
    *[case(name, constant(x)).but(dtypes=NUMBERS) for name in ["shape_array", "size_array"]],
]
