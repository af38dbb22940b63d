import numpy as np
from cases.nn import batch_norm
from table import FLOATS, case, constant, indices, normal, uniform

SINGLE, WIDE = FLOATS[:1], FLOATS[:2]


def fft(x):
    spectrum = np.fft.fft(x)
    return np.stack([spectrum.real, spectrum.imag], -1).reshape(*x.shape[:-1], -1)


def ifft(x):
    return np.fft.ifft(x[..., ::2] + 1j * x[..., 1::2]).real * (x.shape[-1] // 2)


def sketch(places):
    one = case("_contrib_count_sketch", normal(2, 3, 6), constant([places]), constant([[1, -1] * 3]), out_dim=4)
    return one.but(expect=lambda x, h, s: (x * s) @ np.eye(4)[h[0].astype(int)])


def hawkes(marks=None, lengths=(6, 3, 0)):
    rates = [uniform(0.5, 2, 3, 4), uniform(0.1, 0.8, 4), uniform(0.5, 2, 4)]
    history = [uniform(0, 1, 3, 4), uniform(0.1, 1, 3, 6), marks or indices(4, 3, 6, dtype="int32")]
    return case("_contrib_hawkesll", *rates, *history, constant(lengths), uniform(6, 7, 3)).but(dtypes=WIDE)


def normalised(x, gamma, beta, mean, variance):
    return (x - mean[:, None]) / np.sqrt(variance[:, None] + 1e-3) * gamma[:, None] + beta[:, None]


def by_batch(x, gamma, beta, *_):
    return normalised(x, gamma, beta, x.mean((0, 2)), x.var((0, 2)))


def layer(name, **params):
    return batch_norm((4, 3, 5), f"_contrib_{name}", fix_gamma=False, **params)


CASES = [
    *[case("_contrib_fft", normal(*shape)).but(expect=fft) for shape in [(3, 8), (2, 1, 3, 7), (1,), (300, 97)]],
    *[case("_contrib_ifft", normal(*shape)).but(expect=ifft) for shape in [(3, 8), (2, 1, 3, 14)]],
    case("_contrib_ifft", normal(2, 5)).but(error="does not hold pairs"),
    sketch([0, 3, 3, 1, 0, 3]),
    sketch([0, 3, 4, 1, 0, 3]).but(error="the place 4 in h is out of range for out_dim 4"),
    sketch([0, 3, np.nan, 1, 0, 3]).but(error="the place NaN in h"),
    # MXNet's gradient ignores that of the states.
    hawkes().but(compare_gradient=False, dtypes=(*WIDE, "float16")),
    hawkes(constant(np.full((3, 6), 4), "int32")).but(error="mark 4 is out of range for 4 marks"),
    hawkes(lengths=(7, 0, 0)).but(error="valid_length 7 is out of range for 6 lags"),
    layer("BatchNormWithReLU").but(expect=lambda *inputs: np.maximum(normalised(*inputs), 0)),
    layer("BatchNormWithReLU").but(is_train=True, expect=lambda *inputs: np.maximum(by_batch(*inputs), 0)),
    layer("SyncBatchNorm", key="alone").but(is_train=True, dtypes=SINGLE, tolerance=5),
    layer("SyncBatchNorm", key="predicting", ndev=2).but(expect=normalised),
    layer("SyncBatchNorm", key="none", ndev=0).but(error="ndev must be positive, not 0"),
]
