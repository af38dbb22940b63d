import numpy as np
from table import FLOATS, case, constant, normal, uniform

ONCE = ("float32",)
loc, scale, SIZE = normal(3, 1), uniform(0.5, 2, 4), (5, 3, 4)
# What the first draws are after the tests' seed of 7.
DRAWS = np.random.RandomState(7 * 127).randint(2**32, size=SIZE, dtype="uint32").astype("float32") / np.float64(2**32)
TRANSFORMS = {
    "logistic": ({"loc": loc, "scale": scale}, lambda loc, scale: loc + scale * np.log(DRAWS / (1 - DRAWS))),
    "gumbel": ({"loc": loc, "scale": scale}, lambda loc, scale: loc - scale * np.log(-np.log(DRAWS))),
    "exponential": ({"scale": scale}, lambda scale: -scale * np.log(DRAWS)),
    "rayleigh": ({"scale": scale}, lambda scale: scale * np.sqrt(-2 * np.log(DRAWS))),
    "pareto": ({"a": scale}, lambda a: DRAWS ** (-1 / a) - 1),
    "weibull": ({"a": scale}, lambda a: (-np.log(DRAWS)) ** (1 / a)),
}


def drawn(name, arrays=None, **params):
    arrays = arrays or {}
    return case(f"_npi_{name}", *arrays.values(), **dict.fromkeys(arrays), **params).but(dtypes=ONCE)


def coin(arrays=None, **params):
    given = {key: None for key in ["prob", "logit"] if key not in (arrays or {})}
    return drawn("bernoulli", arrays, **{**given, "is_logit": False, "size": SIZE, **params})


def filled(value, shape):
    return lambda *_: np.full(shape, value)


CASES = [
    *[drawn("uniform", low=-1, high=3, size=SIZE, dtype=dtype) for dtype in FLOATS],
    *[drawn("normal", loc=1, scale=3, size=(3, 5), dtype=dtype) for dtype in FLOATS],
    *[
        drawn(name, {"low": loc, "high": scale}, size=size).but(gradient="defined")
        for name, size in [("uniform", None), ("uniform", SIZE), ("uniform_n", (2, 5))]
    ],
    drawn("uniform", {"high": constant(scale)}, low=-2),
    *[
        drawn(name, {"loc": loc, "scale": scale}, size=size, dtype="float64").but(compare_gradient=False)
        for name, size in [("normal", SIZE), ("normal_n", (2,))]
    ],
    drawn("normal", {"loc": loc}, scale=2, size=SIZE).but(gradient="defined"),
    drawn("normal", {"scale": scale}, loc=2).but(gradient="defined"),
    *[drawn(name, arrays, size=SIZE).but(gradient="defined") for name, (arrays, _) in TRANSFORMS.items()],
    *[drawn(name, **dict.fromkeys(arrays, 1.5), size=7) for name, (arrays, _) in TRANSFORMS.items()],
    *[drawn(name, arrays, size=SIZE, dtype="float64").but(expect=law) for name, (arrays, law) in TRANSFORMS.items()],
    drawn("powerd", {"a": constant(scale)}, size=SIZE),
    *[coin(prob=0.3, dtype=dtype) for dtype in ["float32", "bool", "uint8"]],
    coin(logit=-0.5),
    coin({"prob": constant(uniform(0, 1, 4))}),
    coin({"logit": constant(loc)}, is_logit=True),
    coin({"prob": constant([0.5, 1.5, 0, 1])}).but(error="prob must be from 0 to 1, not 1.5"),
    drawn("normal", loc=0, scale=-1, size=2).but(error="scale must be at least 0, not -1"),
    drawn("normal", {"loc": constant([np.nan])}, scale=1),
    drawn("normal", {"loc": loc}, scale=1, size=(2, 4)).but(error=r"shape \(3,1\) cannot be broadcast to size \(2,4\)"),
    drawn("uniform", low=0, high=1, size=(2, -1)).but(error="must be at least 0"),
    drawn("weibull", a=0, size=2).but(error="a must be positive"),
    drawn("gamma", shape=np.inf, scale=1, size=2).but(expect=filled(np.nan, 2)),
    *[drawn("gamma", shape=shape, scale=2, size=300) for shape in [0.4, 3]],
    drawn("gamma", {"shape": constant(scale)}, scale=0.5, size=SIZE, dtype="float64"),
    drawn("choice", a=1000, size=(2, 30)),
    drawn("choice", a=100, size=40, replace=False),
    *[
        case("_npi_choice", constant([0.1, 0.4, 0.2, 0.3]), a=4, size=size, weighted=True, replace=size > 4)
        for size in [3, 50]
    ],
    drawn("multinomial", n=30, pvals=(0.2, 0.5, 0.1), size=4),
    case("_npi_multinomial", constant([0.25, -0.125, 0.5, 0.125]), n=30, pvals=None, size=2),
    drawn("gamma", {"shape": constant([[1e16], [4e16]]), "scale": constant([1e-16, 2e-16])}).but(expect=np.multiply),
    drawn("choice", a=1, size=(2, 3)).but(expect=filled(0, (2, 3))),
    case("_npi_choice", constant([0, 0, 1]), a=3, size=4, weighted=True).but(expect=filled(2, 4)),
    case("_npi_choice", constant([5, 6]), constant([0, 1]), a=None, size=1, weighted=True, replace=False).but(
        expect=filled(1, 1)
    ),
    drawn("choice", a=0, size=2).but(error="from a population of 0"),
    drawn("choice", a=3, size=4, replace=False).but(error="4 distinct samples cannot be drawn from 3"),
    case("_npi_choice", constant([0.5, 0.5]), a=3, size=1, weighted=True).but(error="2 probabilities do not fit"),
    case("_npi_choice", constant([0, 1]), a=2, size=2, weighted=True, replace=False).but(error="from 1 with any"),
    drawn("multinomial", n=1000, pvals=(0, 1, 0), size=2),
    case("_npi_multinomial", constant([0, 0, 0]), n=9, pvals=None),
    drawn("multinomial", n=3, pvals=(0.7, 0.7, 0)).but(error="sum to 1.4"),
    drawn("multinomial", n=-1, pvals=(1,)).but(error="n must be at least 0"),
    case("_npi_multinomial", constant([np.nan, 0]), n=9, pvals=None).but(error="sum to NaN"),
]
