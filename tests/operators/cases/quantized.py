"""Eight-bit operators. The original's sums of products saturate without VNNI, so NumPy gives those."""

import numpy as np
from table import Input, case, constant, indices, normal, uniform


def levels(dtype, *shape, most=None):
    limits = np.iinfo(dtype)
    low, high = (limits.min + (dtype != "uint8"), limits.max) if most is None else (max(limits.min, -most), most)
    return constant(Input(lambda rng: rng.randint(low, high + 1, shape)), dtype)


def ends(*values):
    return [constant([value], "float32") for value in values]


def floats(source):
    return constant(source, "float32")


def one(name, *inputs, expect=None, error=None, **params):
    made = case(f"_contrib_{name}", *inputs, **params)
    return made.but(dtypes=("float32",), gradient=None, expect=expect, error=error)


def calibrated(low, high):
    return {"min_calib_range": low, "max_calib_range": high}


def steps(array):
    return 255.5 if array.dtype == "uint8" else 127.5


def real(array, low, high):
    return array.astype("float64") * np.maximum(abs(low), abs(high)) / steps(array)


def narrowed(values, low, high):
    return [np.clip(np.rint(values * 127.5 / max(-low, high)), -128, 127), low, high]


def sums_of(product):
    """The outputs of a layer whose weights span 2 and whose data spans 1."""

    def expect(x, w, *rest):
        sums = product(x.astype("int64"), w.astype("int64"))
        if len(rest) == 7:
            sums += np.trunc(rest[0] * rest[6] * steps(x) / 2).astype("int64").reshape(-1, *[1] * (sums.ndim - 2))
        extent = 2 / 127 / int(steps(x)) * 2**31
        return [sums, -extent, extent]

    return expect


def convolution(stride, pad, groups=1):
    def product(x, w):
        padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
        pairs = zip(np.split(windows, groups, 1), np.split(w, groups))
        return np.concatenate([np.einsum("ncyxij,fcij->nfyx", *pair) for pair in pairs], 1)

    return sums_of(product)


def real_product(a, b, *ranges):
    return real(a, *ranges[:2]) * real(b, *ranges[2:])


def batch_norm(x, gamma, beta, mean, variance, low, high):
    scale = (gamma / np.sqrt(variance + 1e-3))[:, None]
    return narrowed((real(x, low, high) - mean[:, None]) * scale + beta[:, None], -3, 3)


def lstm(x, parameters, h, c, scale, shift):
    size, outputs = h.shape[-1], []
    w, u, b1, b2 = np.split(parameters, np.cumsum([4 * size * x.shape[-1], 4 * size * size, 4 * size]))
    h, c = h[0], c[0]
    for step in (x - shift) / scale:
        i, f, g, o = np.split(step @ w.reshape(4 * size, -1).T + h @ u.reshape(4 * size, -1).T + b1 + b2, 4, 1)
        c = c / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
        h = np.tanh(c) / (1 + np.exp(-o))
        outputs.append(h)
    return [np.array(outputs), h[None], c[None]]


DATA, SPREAD = floats(normal(2, 3, 4)), floats(uniform(0, 3, 2, 3, 4))
SIGNED, UNSIGNED = levels("int8", 2, 4, 6, 5), levels("uint8", 2, 4, 6, 5)
WIDE = levels("int32", 3, 7, most=100_000)
PLAIN, BIASED = ends(-1, 1, -2, 2), ends(-1, 1, -2, 2, -0.9137, 0.9137)
BELL = np.histogram(np.random.RandomState(0).standard_t(3, 20_000), 301, (-20, 20))
STATISTICS = [floats(uniform(0.5, 1.5, 3)) for _ in range(4)]
STATE = [floats(uniform(-1, 1, 4 * 3 * (5 + 3 + 2))), floats(normal(1, 2, 3)), floats(normal(1, 2, 3))]
LSTM = {"state_size": 3, "num_layers": 1, "state_outputs": True}

CASES = [
    one("quantize", DATA, *ends(-1.5, 1), out_type="int8"),
    one("quantize", SPREAD, *ends(0, 2.5)),
    one("quantize_v2", SPREAD, out_type="uint8"),
    one("quantize_v2", DATA, out_type="auto", **calibrated(-1, 1.5)),
    one("quantize_v2", SPREAD, out_type="auto", **calibrated(0, 2)),
    one("quantize_v2", SIGNED, **calibrated(-3, 3)),
    one("quantize_v2", floats(np.zeros(3)), expect=lambda x: [x, 0, 0]),
    one("quantize_v2", constant(normal(3), "float64"), error="float32"),
    one("quantize_asym", DATA),
    one("quantize_asym", DATA, **calibrated(-4, 5)),
    one("dequantize", SIGNED, *ends(-3, 2)),
    one("dequantize", UNSIGNED, *ends(0, 2)),
    one("dequantize", WIDE, *ends(0, 2), error="int8 or uint8"),
    one("dequantize", SIGNED, floats([0, 1]), floats([1]), error="shape"),
    one("requantize", WIDE, *ends(-5e4, 5e4)),
    one("requantize", WIDE, *ends(-5e4, 5e4), **calibrated(-1, 2)),
    one("requantize", WIDE, *ends(-5e4, 5e4), out_type="auto", **calibrated(0, 2)),
    one("calibrate_entropy", *map(floats, BELL), num_quantized_bins=31).but(tolerance=20),
    one("calibrate_entropy", *map(floats, BELL), num_quantized_bins=999, error="301 bins are too few"),
    one("calibrate_entropy", floats(BELL[0]), floats(BELL[0]), error="302 edges"),
    one("calibrate_entropy", floats(-BELL[0]), floats(BELL[1]), error="cannot hold"),
    one("quantized_act", SIGNED, *ends(-1, 1), act_type="relu"),
    one("quantized_act", UNSIGNED, *ends(0, 1), act_type="relu", expect=lambda *same: same),
    one("quantized_act", SIGNED, *ends(-1, 1), act_type="tanh", error="must be relu"),
    one("quantized_flatten", SIGNED, *ends(-1, 2)),
    one("quantized_flatten", WIDE, *ends(-1, 2)),
    one("quantized_pooling", SIGNED, *ends(-1, 2), kernel=(3, 3), stride=(2, 2), pad=(1, 1)),
    one("quantized_pooling", UNSIGNED, *ends(0, 2), kernel=(2, 2), stride=(2, 2), pooling_convention="full"),
    one("quantized_pooling", UNSIGNED, *ends(0, 2), kernel=(3, 3), pool_type="avg"),
    one("quantized_pooling", SIGNED, *ends(-1, 2), kernel=(2, 2), pool_type="sum", error="max or avg"),
    one("quantized_embedding", indices(5, 2, 3), levels("int8", 5, 4), *ends(-1, 2), input_dim=5, output_dim=4),
    one("quantized_concat", SIGNED, UNSIGNED, *ends(-1, 1, 0, 3.1), num_args=2),
    one("quantized_concat", UNSIGNED, UNSIGNED, *ends(0, 1.3, 0, 3), num_args=2, dim=2),
    one("quantized_elemwise_add", SIGNED, SIGNED, *ends(-1, 1, -2, 2), **calibrated(-2.3, 2.3)),
    one(
        "quantized_elemwise_add",
        *[SIGNED, UNSIGNED, *ends(-1, 1, 0, 2)],
        **calibrated(-1, 2.3),
        expect=lambda a, b, *_: narrowed(real(a, 0, 1) + real(b, 0, 2), -1, 2.3),
    ),
    one("quantized_elemwise_mul", SIGNED, SIGNED, *PLAIN, expect=sums_of(np.multiply)),
    one("quantized_elemwise_mul", SIGNED, SIGNED, *PLAIN, enable_float_output=True, expect=real_product),
    one(
        "quantized_elemwise_mul",
        *[SIGNED, UNSIGNED, *PLAIN],
        **calibrated(-1.7, 1),
        expect=lambda *inputs: narrowed(real_product(*inputs), -1.7, 1),
    ),
    one(
        "quantized_batch_norm",
        *[levels("uint8", 2, 3, 5), *STATISTICS, *ends(0, 2)],
        **calibrated(-3, 3),
        fix_gamma=False,
        expect=batch_norm,
    ),
    one("quantized_rnn", levels("uint8", 4, 2, 5), *STATE, *ends(100, 120), mode="lstm", **LSTM, expect=lstm),
    one("quantized_rnn", levels("uint8", 4, 2, 5), *STATE, *ends(100, 120), mode="gru", **LSTM, error="must be lstm"),
    one(
        "quantized_fully_connected",
        levels("uint8", 3, 9, most=127),
        levels("int8", 5, 9),
        *PLAIN,
        num_hidden=5,
        no_bias=1,
    ),
    one("quantized_fully_connected", SIGNED, floats(normal(5, 120)), *PLAIN, num_hidden=5, no_bias=1, error="int8"),
]

for data in (SIGNED, UNSIGNED):
    CASES += [
        one(
            "quantized_fully_connected",
            *[data, levels("int8", 70, 120), levels("int8", 70), *BIASED],
            num_hidden=70,
            expect=sums_of(lambda x, w: x.reshape(2, -1) @ w.T),
        ),
        one(
            "quantized_fully_connected",
            *[data, levels("int8", 3, 5), *PLAIN],
            **{"num_hidden": 3, "no_bias": True, "flatten": False},
            expect=sums_of(lambda x, w: x @ w.T),
        ),
    ]
    for groups, filters, stride in [(1, 20, 1), (2, 6, 2), (4, 4, 1)]:
        CASES.append(
            one(
                "quantized_conv",
                *[data, levels("int8", filters, 4 // groups, 3, 2), levels("int8", filters), *BIASED],
                **{"kernel": (3, 2), "pad": (1, 1), "stride": (stride, stride)},
                **{"num_filter": filters, "num_group": groups},
                expect=convolution(stride, 1, groups),
            )
        )
