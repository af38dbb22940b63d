import numpy as np
from table import FLOATS, case, constant, normal, uniform

x = normal(4, 5, 6)
ONCE = ("float32",)
WIDE = ("float32", "float64")


def failing(message, name, *inputs, **params):
    return case(name, *inputs, **params).but(error=message)


def constants(value, shape):
    return lambda *_: np.full(shape, value)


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
    # These have streams of their own, so test_random.py tests their distributions.
    *[
        one.but(expect=constants(0, (4, 5, 6)))
        for name, params in [
            ("gamma", {"alpha": 2, "beta": 0}),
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
    failing("alpha must be positive, not 0", "_random_gamma", alpha=0, shape=2),
    failing(r"p must be in \(0, 1\], not 0", "_random_negative_binomial", p=0, shape=2),
    failing("lam must be finite, not NaN", "_sample_poisson", constant([1, np.nan])),
    failing("lam must be positive, not -1", "_sample_exponential", constant([1, -1])),
    failing("sigma must be at least 0, not -2", "_sample_normal", constant([1]), constant([-2])),
    failing("alpha must be finite, not inf", "_sample_gamma", constant([np.inf]), constant([1])),
    failing("inconsistent shape", "_sample_uniform", constant([1, 2]), constant([3])),
    *[case("_random_randint", low=-5, high=90, shape=99, dtype=dtype).but(dtypes=ONCE) for dtype in ["int32", "int64"]],
    failing("range is empty", "_random_randint", low=3, high=3, shape=2),
    failing("does not fit int32", "_random_randint", low=0, high=2**40, shape=2),
    case("Dropout", x, p=0.3),
    case("Dropout", x, p=0.3).but(is_train=True),
    case("Dropout", x, p=0.6, mode="always", axes=(0, 2)),
    case("Dropout", x, p=1).but(is_train=True, expect=np.zeros_like),
    failing("p must be from 0 to 1, not 1.5", "Dropout", x, p=1.5),
    failing("axis 3 is out of range", "Dropout", x, axes=(3,), mode="always"),
]
