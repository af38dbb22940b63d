import numpy as np
from table import FLOATS, NUMBERS, case, constant, distinct, normal, uniform, values

ANYWHERE = """
    reciprocal cbrt rcbrt exp expm1 sin cos tan arctan degrees radians sinh cosh tanh arcsinh erf sigmoid softsign
""".split()
POSITIVE = "sqrt rsqrt log log2 log10 log1p gamma gammaln".split()
WITHIN_ONE = ["arcsin", "arccos", "arctanh", "erfinv"]
EXACT = "negative abs sign square relu floor ceil trunc fix round rint logical_not zeros_like ones_like _copy".split()
ARITHMETIC = [("add", "plus"), ("sub", "minus"), ("mul", "mul"), ("div", "div")]
OTHERS = """
    maximum minimum equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or logical_xor
""".split()
HALVES = values([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5])
NAN = values([np.nan, -1, 2])

x, y, column = distinct(3, 7), uniform(1, 3, 3, 7), uniform(1, 3, 2, 1, 7)

CASES = [
    *[case(name, distinct(2, 9)) for name in ANYWHERE],
    *[case(name, uniform(0.1, 4, 3, 7)) for name in POSITIVE],
    *[case(name, uniform(-0.9, 0.9, 3, 7)) for name in WITHIN_ONE],
    *[case(name, x).but(dtypes=NUMBERS, compare_gradient=name != "logical_not") for name in EXACT],
    *[case(name, HALVES).but(gradient=None) for name in ["round", "rint", "fix"]],
    case("arccosh", y),
    case("exp", normal(300, 257)),
    case("_npx_relu", x).but(expect=lambda x: np.maximum(x, 0)),
    case("_npx_sigmoid", x).but(expect=lambda x: 1 / (1 + np.exp(-x))),
    case("relu", NAN).but(expect=lambda x: np.maximum(x, 0), gradient=None),
    *[case(f"elemwise_{name}", x, y).but(dtypes=NUMBERS) for name, _ in ARITHMETIC],
    *[case(f"broadcast_{name}", x, column).but(dtypes=NUMBERS) for name, _ in ARITHMETIC],
    *[case(f"_{name}_scalar", x, scalar=3).but(dtypes=NUMBERS) for _, name in ARITHMETIC],
    *[case(f"_{name}", x, y).but(dtypes=NUMBERS) for name in [*OTHERS, "mod"]],
    *[case(f"broadcast_{name}", x, column).but(dtypes=NUMBERS) for name in [*OTHERS, "mod"]],
    *[case(f"_{name}_scalar", x, scalar=1).but(dtypes=NUMBERS) for name in [*OTHERS, "mod"]],
    *[case(name, y, x) for name in ["_power", "_hypot"]],
    *[case(name, column, x) for name in ["broadcast_power", "broadcast_hypot"]],
    *[case(f"_{name}_scalar", y, scalar=2.5) for name in ["rminus", "rdiv", "rmod", "power", "rpower", "hypot"]],
    case("_grad_add", x, y).but(expect=np.add),
    case("_scatter_elemwise_div", x, y).but(expect=np.divide),
    case("_scatter_plus_scalar", x, scalar=2).but(expect=lambda x: x + 2),
    case("_scatter_minus_scalar", x, scalar=2).but(expect=lambda x: x - 2),
    case("broadcast_add", normal(40, 1, 3), normal(50, 1)),
    case("broadcast_mul", normal(20, 33, 100), normal(1, 33, 1)),
    case("_plus_scalar", x, scalar=0.5, is_int=False).but(dtypes=("int32",)),
    *[
        case(f"_{name}_scalar", y, scalar=2.9).but(dtypes=("int32", "int64"))
        for name in ["plus", "minus", "rminus", "mul", "div", "rdiv", "mod", "rmod", "power", "rpower", "hypot"]
    ],
    case("_mul_scalar", constant([200, 5]), scalar=0.5).but(dtypes=("uint8",), expect=lambda x: x // 2),
    case("_power_scalar", values([0, 2]), scalar=0).but(expect=np.ones_like),
    case("_lesser_scalar", constant([1, 2]), scalar=1.5).but(dtypes=("int32",), expect=lambda x: x < 1.5),
    case("elemwise_div", constant([6, 5]), constant([3, 0])).but(dtypes=("int32",), expect=lambda *_: np.array([2, 0])),
    case("_plus_scalar", constant([2**53]), scalar=1).but(dtypes=("int64",), expect=lambda x: x + 1),
    case("clip", x, a_min=-1, a_max=1).but(dtypes=(*FLOATS, "int32")),
    case("hard_sigmoid", x, alpha=0.7, beta=0.4),
    case("smooth_l1", x, scalar=1.5),
    case("add_n", x).but(dtypes=NUMBERS),
    case("add_n", *[normal(2, 3)] * 17).but(dtypes=NUMBERS),
    case("BlockGrad", x).but(gradient="defined"),
    case("make_loss", x).but(gradient="defined"),
    case("_identity_with_attr_like_rhs", x, y),
    case("_copyto", x).but(expect=lambda x: x, dtypes=NUMBERS),
    *[case("Cast", y, dtype=dtype).but(dtypes=NUMBERS, gradient=None) for dtype in [*NUMBERS, "bool"]],
    case("Cast", x, dtype="float64"),
    case("amp_cast", x, dtype="float16").but(dtypes=("float32",), expect=lambda x: x, gradient="defined"),
    case("amp_cast", constant([4097]), dtype="float16").but(dtypes=("int32", "float64"), expect=lambda x: x),
    case("amp_multicast", x, constant(y, "float16"), num_outputs=2).but(expect=lambda *both: both, gradient=None),
    case("elemwise_add", normal(2, 3), normal(3, 2)).but(error=r"rhs has shape \(3,2\), but must have \(2,3\)"),
    case("broadcast_add", normal(2, 3), normal(2)).but(error=r"\(2,3\) and \(2,\) cannot be broadcast"),
    case("elemwise_add", normal(2), constant([1, 2], "int32")).but(error="int32.*float32"),
    case("clip", x, a_min="low", a_max=1).but(error='a_min: "low" is not a number'),
]
