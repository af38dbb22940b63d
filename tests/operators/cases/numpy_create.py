import numpy as np
from table import constant, normal
from table import numpy_case as case

CREATIONS = [
    *[case(name, shape=shape) for name in ["_npi_zeros", "_npi_ones"] for shape in [(), (2, 0), (2, 3)]],
    case("_npi_ones", shape=3, dtype="bool"),
    case("_npi_arange", start=1, stop=3, step=0.25),
    case("_npi_arange", start=5, stop=-4, step=-2, dtype="int64"),
    case("_npi_arange", start=5, stop=1),
    *[case("_npi_logspace", start=-1, stop=2, num=5, base=3, endpoint=endpoint) for endpoint in [True, False]],
    case("_npi_logspace", start=1, stop=2, num=1).but(expect=lambda: np.array([10])),
    case("_npi_logspace", start=1, stop=2, num=-1).but(error="num must not be negative"),
    *[case("_npi_eye", N=3, M=columns, k=k, dtype="int32") for columns, k in [(None, 0), (5, 1), (2, -2), (0, 0)]],
    case("_npi_eye", N=2, k=2**62).but(expect=lambda: np.zeros((2, 2))),
    case("_npi_eye", N=-1).but(error="must be at least 0"),
    case("_npi_identity", shape=(3, 3), dtype="bool"),
    case("_npi_identity", shape=(3,)).but(error="must have 2 dimensions"),
    *[case("_npi_indices", dimensions=shape) for shape in [(2, 3, 4), (3,), (2, 0)]],
    case("_npi_indices", dimensions=(2**40, 2**40)).but(error="too large"),
    *[case(f"_npi_{name}", M=length) for name in ["hanning", "hamming", "blackman"] for length in [-1, 1, 8]],
]

CASES = [
    *[creation.but(dtypes=("float32",)) for creation in CREATIONS],
    case("_npi_full_like", normal(2, 3), fill_value=2.5),
    case("_npi_full_like", constant(normal()), fill_value=2, dtype="int8"),
]
