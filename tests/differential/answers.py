"""What some operators should give, by NumPy in float64, for the calls in which the original is no judge.

Each function takes the parameters as Python values, and then the inputs. It gives one output, or a list of them.
"""

import ast
import itertools

import numpy as np
from unrolled import unrolled

STEP = 1e-6
LARGE = 1000


def answers(call, aspect):
    """The outputs of the forward pass, or the gradients of the inputs that are varied."""
    function = ANSWERS.get(call.operator) or numpy_function(call.operator)
    params = {key: value for key, text in call.params.items() if (value := parsed(text)) is not None}
    arrays = [array.astype("float64") if array.dtype.kind == "f" else array for array in call.arrays]

    def forward():
        outputs = function(params, *arrays)
        as_array = np.asarray if call.numpy else np.atleast_1d
        return [as_array(output) for output in (outputs if isinstance(outputs, list) else [outputs])]

    with np.errstate(all="ignore"):
        if aspect == "forward":
            return forward()
        # Steps are lost on what is not finite. Any other value serves, since no slope there is compared.
        arrays = [np.asarray(np.nan_to_num(array, nan=LARGE, posinf=LARGE, neginf=-LARGE)) for array in arrays]
        heads = call.head_gradients(forward())
        return [finite_differences(forward, heads, arrays[index]) for index in call.varied()]


def parsed(text):
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return float(text) if text in ["inf", "-inf", "nan"] else text


def finite_differences(forward, heads, array):
    """`forward` reads `array`, which is changed meanwhile. A kink, which has no slope, gives NaN."""
    gradient = np.zeros(array.shape)
    for place in np.ndindex(array.shape):
        value, totals = array[place], []
        for moved in [value - STEP, value, value + STEP]:
            array[place] = moved
            totals.append(sum((output * head).sum() for output, head in zip(forward(), heads)))
        array[place] = value
        left, right = np.diff(totals) / STEP
        gradient[place] = (left + right) / 2 if np.isclose(left, right, 1e-2, 1e-2) else np.nan
    return gradient


def numpy_function(operator):
    """The function of the same name. A scalar is its second argument, or its first if the name starts with r."""
    name = operator.removeprefix("_npi").removesuffix("_scalar").lstrip("_")
    is_reversed = not hasattr(np, name)

    def function(params, *arrays):
        operands = [array.astype("float64") for array in arrays] + [params.get("scalar", 1)] * operator.endswith(
            "_scalar"
        )
        plain = name[is_reversed:]
        ufunc = (lambda a, b: a * 2.0**b) if plain == "ldexp" else getattr(np, plain)
        return ufunc(*(operands[::-1] if is_reversed else operands))

    return function


def converted(number, dtype):
    """Integers lose their fraction, and wrap around."""
    return np.asarray(number).astype("int64" if np.dtype(dtype).kind in "iu" else dtype).astype(dtype)


def arange(params):
    start, stop = (params["start"], params["stop"]) if "stop" in params else (0, params["start"])
    step, dtype = params.get("step", 1), params.get("dtype", "float32")
    positions = np.arange(len(np.arange(start, stop, step))).repeat(params.get("repeat", 1))
    if np.dtype(dtype).kind == "f":
        return start + positions * step
    return converted(int(start) + positions * int(step), dtype)


def norm(params, x):
    keepdims, flag = bool(params.get("keepdims")), params.get("flag", -1)
    if flag == -2:
        return np.sqrt(np.square(x).sum(keepdims=keepdims))
    axes = tuple(np.atleast_1d(params.get("axis", range(x.ndim)[-2:])))
    order = {1: "fro", 2: "nuc"}.get(flag) if len(axes) == 2 else None
    return np.linalg.norm(x, order or params.get("ord", 2), axes, keepdims)


def sort(params, x):
    axis = params.get("axis", -1)
    ascending = np.sort(x, axis)
    return ascending if params.get("is_ascend", True) else np.flip(ascending, axis)


def spread(function):
    return lambda params, x: function(
        x, params.get("axis"), ddof=params.get("ddof", 0), keepdims=bool(params.get("keepdims"))
    )


def average(params, x, weights=None):
    axis = params.get("axis")
    mean, total = np.average(x, axis[0] if np.shape(axis) == (1,) else axis, weights, returned=True)
    return [mean, total if weights is not None and weights.shape == x.shape else np.ravel(total)[0]]


def cross_entropy(_, scores, labels):
    chosen = scores[np.arange(len(scores)), labels.astype(int)]
    return np.atleast_1d((np.logaddexp.reduce(scores, 1) - chosen).sum())


def steps_of(dtype):
    """How many steps of a type of bytes reach from zero to the end of a range."""
    return 255.5 if dtype == "uint8" else 127.5


def step_of(levels, low, high):
    return np.maximum(abs(low), abs(high)).item() / steps_of(levels.dtype)


def narrowed(params, real, dtype):
    low, high, limits = params["min_calib_range"], params["max_calib_range"], np.iinfo(dtype)
    extent = max(abs(low), abs(high))
    levels = np.rint(real * steps_of(dtype) / extent) if extent else np.zeros(real.shape)
    return [levels.clip(limits.min, limits.max), [low], [high]]


def quantized_layer(product):
    """The outputs are 32-bit multiples of a unit, and their range."""

    def layer(params, data, weights, *rest):
        has_bias = not params.get("no_bias")
        ranges = rest[has_bias:]
        own_unit = step_of(data, *ranges[:2]) * step_of(weights, *ranges[2:4])
        bias = rest[0].ravel() * step_of(rest[0], *ranges[4:]) if has_bias else np.zeros(len(weights))
        unit = max(own_unit, np.abs(bias).max() / 2**30)
        real = product(params, data.astype("float64"), weights * own_unit, bias)
        # As in MXNet, the range counts only the factors' whole steps.
        extent = unit * 2**31 * np.prod([steps_of(part.dtype) / int(steps_of(part.dtype)) for part in (data, weights)])
        return [real / (unit or 1), [-extent], [extent]]

    return layer


def dense(params, x, weights, bias):
    return (x.reshape(len(x), -1) if params.get("flatten", True) else x) @ weights.T + bias


def convolution(params, x, weights, bias):
    kernel, groups = weights.shape[2:], params.get("num_group", 1)
    stride, dilate, pad = (params.get(key) or [int(key != "pad")] * len(kernel) for key in ["stride", "dilate", "pad"])
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pad, pad)])
    ends = [size - (taps - 1) * gap for size, taps, gap in zip(padded.shape[2:], kernel, dilate)]
    total = 0
    for tap in itertools.product(*map(range, kernel)):
        window = [slice(at * gap, at * gap + end, step) for at, gap, end, step in zip(tap, dilate, ends, stride)]
        pairs = zip(np.split(padded[(..., *window)], groups, 1), np.split(weights[(..., *tap)], groups))
        total += np.concatenate([np.einsum("nc...,fc->nf...", *pair) for pair in pairs], 1)
    return total + bias.reshape(-1, *[1] * len(kernel))


def quantized_sum(params, a, b, *ranges):
    real = a * step_of(a, *ranges[:2]) + b * step_of(b, *ranges[2:])
    if not {"min_calib_range", "max_calib_range"} <= set(params):
        extent = np.abs(ranges[:2]).max() + np.abs(ranges[2:]).max()
        return [real * 2**31 / (extent or 1), [-extent], [extent]]
    return narrowed(params, real, "uint8" if a.dtype == b.dtype == "uint8" else "int8")


def quantized_norm(params, x, gamma, beta, mean, variance, low, high):
    axis = params.get("axis", 1)
    scale = (1 if params.get("fix_gamma", True) else gamma) / np.sqrt(variance + params.get("eps", 1e-3))
    real = (np.moveaxis(x, axis, -1) * step_of(x, low, high) - mean) * scale + beta
    return narrowed(params, np.moveaxis(real, -1, axis), "int8")


def quantized_rnn(params, x, parameters, state, memory, scale, shift):
    return unrolled(params, np.where(scale == 0, 0, (x - shift) / scale), parameters, state, memory)


ANSWERS = {
    "_full": lambda params: np.full(params["shape"], converted(params["value"], params.get("dtype", "float32"))),
    "_npi_full_like": lambda params, x: np.full(x.shape, converted(params["fill_value"], params.get("dtype", x.dtype))),
    "_arange": arange,
    "_npi_arange": arange,
    "_npi_einsum": lambda params, *factors: np.einsum(params["subscripts"], *factors),
    "_npi_where_lscalar": lambda params, condition, y: np.where(
        condition, params.get("scalar", 0), y.astype("float64")
    ),
    "_npi_where_rscalar": lambda params, condition, x: np.where(
        condition, x.astype("float64"), params.get("scalar", 0)
    ),
    "_npi_rot90": lambda params, x: np.rot90(x, params.get("k", 1), params["axes"]),
    "_npi_norm": norm,
    "_npi_std": spread(np.std),
    "_npi_var": spread(np.var),
    "_npi_average": average,
    "clip": lambda params, x: np.where(
        x > params["a_max"], params["a_max"], np.maximum(x.astype("float64"), params["a_min"])
    ),
    "sort": sort,
    "softmax_cross_entropy": cross_entropy,
    "RNN": unrolled,
    "_contrib_quantized_fully_connected": quantized_layer(dense),
    "_contrib_quantized_conv": quantized_layer(convolution),
    "_contrib_quantized_elemwise_add": quantized_sum,
    "_contrib_quantized_batch_norm": quantized_norm,
    "_contrib_quantized_rnn": quantized_rnn,
}
