import numpy as np
from table import FLOATS, NUMBERS, constant, distinct, normal, uniform, values
from table import numpy_case as case

ANYWHERE = "reciprocal cbrt exp expm1 sin cos tan arctan degrees radians sinh cosh tanh arcsinh".split()
EXACT = "negative absolute sign square floor ceil trunc fix rint".split()
COMPARISONS = "equal not_equal greater greater_equal less less_equal".split()
BITS = "lcm bitwise_and bitwise_or bitwise_xor".split()
INTEGERS, WIDE = ("int32", "int64", "int8", "uint8"), ("float32", "float64")

x, y, column = distinct(3, 7), uniform(1, 3, 3, 7), uniform(1, 3, 2, 1, 7)
special = values([np.nan, np.inf, -np.inf, 0, -1.5])
whole, others = constant([[12, -7, 0], [5, 9, -4]]), constant([10, 3, 6])
flags = constant([[True], [False], [True]], "bool")

CASES = [
    *[case(f"_npi_{name}", x) for name in ANYWHERE],
    *[case(f"_npi_{name}", y) for name in "sqrt log log2 log10 log1p arccosh".split()],
    *[case(f"_npi_{name}", uniform(-0.9, 0.9, 3, 7)) for name in ["arcsin", "arccos", "arctanh"]],
    *[case(f"_npi_{name}", x).but(dtypes=NUMBERS) for name in EXACT],
    *[case(f"_npi_{name}", constant(special)) for name in "logical_not isnan isinf isposinf isneginf isfinite".split()],
    case("_npi_exp", normal()),
    *[case(f"_npi_{name}", x, column).but(dtypes=NUMBERS) for name in "add subtract multiply mod true_divide".split()],
    *[case(f"_npi_{name}", column, x) for name in "power arctan2 hypot copysign ldexp".split()],
    *[
        case(f"_npi_{name}_scalar", y, scalar=3).but(dtypes=NUMBERS)
        for name in "add subtract rsubtract multiply mod rmod true_divide rtrue_divide power".split()
    ],
    *[case(f"_npi_{name}_scalar", x, scalar=2.5) for name in ["rpower", "ldexp", "rldexp"]],
    *[case(f"_npi_{name}_scalar", x, scalar=-2).but(compare_gradient=False) for name in ["copysign", "rcopysign"]],
    case("_npi_arctan2_scalar", x, scalar=-2).but(expect=lambda x: np.arctan2(x, -2)),
    case("_npi_rarctan2_scalar", x, scalar=-2).but(expect=lambda x: np.arctan2(-2, x)),
    case("_npi_copysign", whole, constant([-1, 1, -1])).but(dtypes=("int32", "int64")),
    case("_npi_ldexp", whole, constant([-1, 2, 0])).but(dtypes=("int32", "int64"), expect=np.ldexp),
    *[case(f"_npi_{name}", x, column).but(dtypes=NUMBERS) for name in ["maximum", "minimum"]],
    *[case(f"_npi_{name}_scalar", x, scalar=1) for name in ["maximum", "minimum", "hypot"]],
    case("_npi_clip", x, a_min=-1, a_max=1).but(dtypes=NUMBERS),
    case("_npi_add", normal(), normal()),
    case("_npi_add", normal(0, 3), normal(1, 3)).but(compare_gradient=False),
    case("_npi_multiply_scalar", whole, scalar=1.5).but(dtypes=("int32", "bool"), expect=lambda x: x * 1.5),
    case("_npi_add_scalar", whole, scalar=0.5, is_int=False).but(dtypes=("int32", "bool")),
    *[
        case(name, constant(y), constant(column, other)).but(dtypes=FLOATS)
        for name in ["_npi_add", "_npi_multiply"]
        for other in [*FLOATS, "int64", "bool"]
    ],
    *[case("_npi_add", whole, constant(others, other)).but(dtypes=INTEGERS) for other in ["int32", "int64"]],
    case("_npi_add", constant([127], "int8"), constant([255], "uint8")).but(expect=lambda *_: np.array([382])),
    case("_npi_multiply", flags, flags).but(dtypes=("bool",)),
    case("_npi_true_divide", y, constant(column, "float32")).but(expect=np.divide),
    *[case(f"_npi_{name}", whole, others).but(dtypes=(*NUMBERS, "bool")) for name in COMPARISONS],
    *[case(f"_npi_{name}_scalar", whole, scalar=5).but(dtypes=NUMBERS) for name in COMPARISONS],
    case("_npi_equal_scalar", constant([0.1, 0.2]), scalar=0.1),
    case("_npi_less", constant(x), constant([1], "int32")).but(expect=np.less),
    *[case(f"_npi_{name}", whole, others).but(dtypes=INTEGERS) for name in BITS],
    *[case(f"_npi_{name}_scalar", whole, scalar=6).but(dtypes=INTEGERS) for name in BITS],
    case("_npi_bitwise_xor", constant([2**60 + 1]), constant([3])).but(dtypes=("int64",), expect=np.bitwise_xor),
    case("_npi_bitwise_not", whole).but(dtypes=(*INTEGERS, "bool"), expect=np.invert),
    case("_npi_lcm", x, y).but(error="integers or booleans, not float32"),
    case("_npi_add", normal(2, 3), normal(2)).but(error=r"\(2,3\) and \(2,\) cannot be broadcast"),
    *[case("_npi_around", uniform(-300, 300, 9), decimals=places).but(dtypes=WIDE) for places in [0, 2, -1]],
    case("_npi_around", constant([-2.5, -1.5, 0.5, 1.5])).but(expect=np.around),
    case("_npi_around", constant([15, 25, -36]), decimals=-1).but(dtypes=("int32",), expect=lambda x: x.round(-1)),
    case("_npi_around", constant([1.25, 3e4]), decimals=400).but(expect=lambda x: x),
    case("_npi_around", constant([1.25, 3e4]), decimals=-(2**31)).but(expect=np.zeros_like),
    case("_npi_nan_to_num", constant(special)),
    case("_npi_nan_to_num", special, nan=7, posinf=8, neginf=-9).but(compare_gradient=False),
    case("_npi_where", flags, x, column).but(dtypes=NUMBERS),
    case("_npi_where", constant([0.5, 0], "float32"), constant([2**53 + 1]), constant([1])).but(dtypes=("int64",)),
    # The original passes the gradient to the places that were not chosen.
    *[case(f"_npi_where_{side}scalar", flags, x, scalar=2).but(compare_gradient=False) for side in "lr"],
    case("_npi_where_scalar2", whole, x=2, y=-3),
    case("_npi_polyval", normal(4), x).but(dtypes=WIDE),
    case("_npi_polyval", normal(1), normal(3000)).but(expect=np.polyval),
    case("_npi_polyval", others, whole).but(dtypes=("int32", "int64")),
    case("_npi_polyval", x, x).but(error=r"p has shape \(3,7\)"),
    case("_npx_constraint_check", constant([[1, 1]], "bool")).but(dtypes=("bool",)),
    case("_npx_constraint_check", flags, msg="not all true").but(error="not all true"),
    case("_npi_share_memory", constant(x), constant(x)),
]
