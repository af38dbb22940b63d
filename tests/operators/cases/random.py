import numpy as np
from table import FLOATS, NUMBERS, case, constant, normal, uniform, values

x = normal(4, 5, 6)
ONCE = ("float32",)
WIDE = ("float32", "float64")


def failing(message, name, *inputs, **params):
    return case(name, *inputs, **params).but(error=message)


def constants(value, shape):
    return lambda *_: np.full(shape, value)


counts = constant([[0, 1, 4, 9], [2, 3, 0, 7]])
positive = uniform(0.5, 2, 2)
DENSITIES = {
    "uniform": [constant(uniform(0, 0.5, 2, 4)), uniform(-1, -0.1, 2), positive],
    "normal": [normal(2, 3, 4), normal(2), positive],
    "gamma": [uniform(0.5, 3, 2, 4), positive, positive],
    "exponential": [uniform(0.5, 3, 2), positive],
    "poisson": [counts, positive],
    "negative_binomial": [counts, positive, uniform(0.2, 0.8, 2)],
    "generalized_negative_binomial": [counts, positive, positive],
    "dirichlet": [uniform(0.1, 0.5, 2, 4, 3), uniform(0.5, 2, 2, 3)],
}

CASES = [
    *[
        case(name, shape=(3, 50), dtype=dtype, **params).but(dtypes=(dtype,))
        for name, params in [
            ("_random_uniform", {"low": -0.3, "high": 2}),
            ("_random_normal", {"loc": 1.5, "scale": 0.1}),
            ("_random_exponential", {"lam": 2.5}),
        ]
        for dtype in FLOATS
    ],
    case("_random_uniform_like", constant(x), low=1, high=3),
    case("_random_normal_like", constant(x), loc=1, scale=3),
    case("_random_exponential_like", constant(x), lam=3),
    case("_sample_uniform", constant(uniform(-1, 0, 2, 3)), constant(uniform(1, 2, 2, 3)), shape=(4, 9)).but(
        dtypes=WIDE
    ),
    case("_sample_normal", constant(normal(3)), constant(uniform(1, 2, 3)), shape=70, dtype="float64").but(dtypes=WIDE),
    case("_sample_exponential", constant(uniform(1, 2, 2, 3))).but(dtypes=WIDE),
    *[
        one.but(dtypes=ONCE)
        for name, params in [
            *[("gamma", {"alpha": alpha, "beta": 1.5}) for alpha in [0.3, 1, 40]],
            *[("poisson", {"lam": lam}) for lam in [0.7, 11.5, 12, 300]],
            *[("negative_binomial", {"k": 3, "p": p}) for p in [0.1, 0.6]],
            *[("generalized_negative_binomial", {"mu": 20, "alpha": alpha}) for alpha in [0, 0.3, 2]],
        ]
        for one in [
            case(f"_random_{name}", shape=200, **params),
            case(f"_random_{name}_like", constant(x), **params),
            case(f"_sample_{name}", *[constant([value, value / 2]) for value in params.values()], shape=70),
        ]
    ],
    *[case("_random_gamma", alpha=0.5, shape=99, dtype=dtype).but(dtypes=(dtype,)) for dtype in FLOATS],
    # A network's raw outputs.
    case("_sample_normal", constant([np.nan, 0, 1]), constant([1, -2, np.inf]), shape=5).but(dtypes=WIDE),
    case("_sample_uniform", constant([2, np.nan]), constant([1, 1]), shape=5).but(dtypes=WIDE),
    case("_sample_exponential", constant([-1, 0, np.nan]), shape=5).but(dtypes=WIDE),
    case("_sample_poisson", constant([-1, 3]), shape=5),
    case("_sample_poisson", constant([np.nan, np.inf])).but(expect=lambda rates: rates),
    case("_sample_gamma", constant([np.inf, np.nan, -1]), constant([1, 1, 1])).but(expect=constants(np.nan, 3)),
    case("_random_negative_binomial", p=1.5, shape=5),
    # The original refuses these, or hangs.
    *[
        one.but(expect=constants(0, (4, 5, 6)))
        for name, params in [
            ("gamma", {"alpha": 2, "beta": 0}),
            ("gamma", {"alpha": 0, "beta": 2}),
            ("exponential", {"lam": np.inf}),
            ("poisson", {"lam": 0}),
            ("negative_binomial", {"k": 3, "p": 1}),
            ("generalized_negative_binomial", {"mu": 0, "alpha": 2}),
        ]
        for one in [
            case(f"_random_{name}", shape=(4, 5, 6), **params),
            case(f"_random_{name}_like", constant(x), **params),
            case(f"_sample_{name}", *[constant([value] * 4) for value in params.values()], shape=(5, 6)),
        ]
    ],
    failing(r"low \(2\) must not exceed high \(1\)", "_random_uniform", low=2, shape=2),
    failing("scale must be at least 0, not -1", "_random_normal", scale=-1, shape=2),
    failing("alpha must be at least 0, not -1", "_random_gamma", alpha=-1, shape=2),
    failing("Shape inconsistent", "_sample_uniform", constant([1, 2]), constant([3])),
    *[case("_random_randint", low=-5, high=90, shape=99, dtype=dtype).but(dtypes=ONCE) for dtype in ["int32", "int64"]],
    case("_random_randint", low=0, high=2**62 + 5, shape=99, dtype="int64").but(dtypes=ONCE),
    failing("range is empty", "_random_randint", low=3, high=3, shape=2),
    failing("does not fit int32", "_random_randint", low=0, high=2**40, shape=2),
    case("Dropout", x, p=0.3),
    case("Dropout", x, p=0.3).but(is_train=True),
    case("Dropout", x, p=0.6, mode="always", axes=(0, 2)),
    case("Dropout", x, p=1).but(is_train=True, gradient=None),
    failing("p must be from 0 to 1, not 1.5", "Dropout", x, p=1.5),
    failing("axis 3 is out of range", "Dropout", x, axes=(3,), mode="always"),
    *[case("_shuffle", constant(normal(*shape))).but(dtypes=NUMBERS) for shape in [(50,), (9, 3)]],
    case("_sample_unique_zipfian", range_max=1000, shape=(3, 40)).but(dtypes=ONCE),
    failing("5 distinct classes cannot be drawn from 4", "_sample_unique_zipfian", range_max=4, shape=(1, 5)),
    case("_sample_multinomial", constant([[0, 1, 0], [0, 0, 1]]), shape=(2, 4), get_prob=True, dtype="uint8"),
    case("_sample_multinomial", constant([0, 0.3, 0])).but(expect=lambda _: 1),
    case("_sample_multinomial", values([[0, 1], [1, 0]]), shape=3, get_prob=True, dtype="float32").but(
        gradient="defined"
    ),
    case("_sample_multinomial", constant([[0.1, 0.6, 0.3], [0.5, 0, 0.5]]), shape=50).but(dtypes=WIDE),
    case("_sample_multinomial", constant([[np.nan, 1], [0, 0], [2, -1]]), shape=3),
    failing("no positive sum", "_sample_multinomial", constant([0, 0]), get_prob=True),
    failing("uint8 cannot number 257 classes", "_sample_multinomial", constant([1] * 257), dtype="uint8"),
    *[
        case(f"_random_pdf_{name}", *inputs, is_log=is_log).but(dtypes=WIDE)
        for name, inputs in DENSITIES.items()
        for is_log in [False, True]
    ],
    # MXNet ignores the bounds of the support, and gives NaN at them.
    case("_random_pdf_uniform", constant([[-1, 1, 3]]), constant([0]), constant([2])).but(
        expect=lambda *_: np.array([[0, 0.5, 0]])
    ),
    case("_random_pdf_exponential", constant([-1, 0]), constant([2, 2])).but(expect=lambda *_: np.array([0, 2])),
    case("_random_pdf_poisson", constant([0, 1]), constant([0, 0])).but(expect=lambda *_: np.array([1, 0])),
    failing("do not fit samples", "_random_pdf_poisson", normal(2), normal(2, 2)),
]
