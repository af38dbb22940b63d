"""Runs the calls in the tables of docs/mlcompute.md, and checks each against its formula."""

import functools
import re
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from cases.contrib_added import ACTIVATIONS, DELTA, LOSSES, A, B

PAGE = (Path(__file__).parents[1] / "docs/mlcompute.md").read_text()
CALLS = {
    section.split()[0]: dict(re.findall(r"^\| `(\w+)` \| `?(.*?)`? \|", section, re.M))
    for section in PAGE.split("\n## ")[1:]
}
CHECKED = {}
rng = np.random.RandomState(0)
IMAGES, MATRIX = rng.randn(1, 2, 6, 7), rng.randn(4, 5)


def run(enum, variant, **names):
    names = {key: mx.nd.array(value) if isinstance(value, np.ndarray) else value for key, value in names.items()}
    return eval(CALLS[enum][variant], {"mx": mx, "nd": mx.nd, "a": A, "b": B, **names})


def assert_close(got, expected):
    if not isinstance(got, list):
        got, expected = [got], [expected]
    assert [array.shape for array in got] == [np.shape(array) for array in expected]
    for ours, theirs in zip(got, expected):
        np.testing.assert_allclose(ours.asnumpy(), theirs, rtol=1e-4, atol=1e-5)


def variants(enum, expectations):
    CHECKED.setdefault(enum, set()).update(expectations)
    return pytest.mark.parametrize(("variant", "expected"), expectations.items(), ids=list(expectations))


def covers(enum, *names):
    CHECKED.setdefault(enum, set()).update(names)
    return lambda test: test


def by_name(enum, formulas):
    return {variant: formulas[name.strip("'")] for variant, name in CALLS[enum].items()}


def windows(x, stride=1):
    """With the axes of a 3 by 3 window last."""
    return np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))[:, :, ::stride, ::stride]


def padded(x, *amounts):
    return np.pad(x, [(0, 0), (0, 0), *amounts])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@variants("DType", {"F32": "f4", "F16": "f2", "Bool": "?", "I64": "i8", "I32": "i4", "I8": "i1", "U8": "u1"})
def test_types(variant, expected):
    x = np.array([0, 1.5, 100])
    got = run("DType", variant, x=x).asnumpy()
    assert got.dtype == expected and np.array_equal(got, x.astype(expected))


@covers("DType", "Invalid")
@covers("RandomInitializerType", "Invalid")
def test_unknown_types_and_initializers_are_errors():
    with pytest.raises(mx.MXNetError, match="'complex64' is not one of"):
        mx.nd.cast(mx.nd.ones(1), dtype="complex64")
    with pytest.raises(AssertionError, match="not registered"):
        mx.init.create("invalid")


@variants(
    "RandomInitializerType", {"Uniform": (A**2 / 3, 1.8), "GlorotUniform": (1 / 400, 1.8), "Xavier": (1 / 400, 3)}
)
def test_initializers_have_their_variance_and_kurtosis(variant, expected):
    mx.random.seed(1)
    weights = mx.nd.zeros((300, 500))
    run("RandomInitializerType", variant)(mx.init.InitDesc("weight"), weights)
    weights = weights.asnumpy()
    np.testing.assert_allclose([np.mean(weights**2), np.mean(weights**4) / weights.var() ** 2], expected, rtol=0.03)


@covers("DeviceType", "Cpu", "Gpu", "Any", "Ane")
def test_the_devices_that_are_there_compute():
    for variant in ["Cpu", "Any"]:
        assert mx.nd.ones(2, run("DeviceType", variant)).sum().asscalar() == 2
    with pytest.raises(mx.MXNetError, match="GPU"):
        mx.nd.ones(2, mx.Context(run("DeviceType", "Gpu").device_type, 99)).asnumpy()
    with pytest.raises(KeyError):
        mx.Context("ane")


UNARY = "Floor Ceil Sqrt Sin Cos Tan ASin ACos ATan SinH CosH TanH ASinH ACosH ATanH Exp Exp2 Log Log2".split()
ARITHMETIC = {
    **{name: getattr(np, re.sub("^a", "arc", name.lower())) for name in UNARY},
    **{name: getattr(np, name.lower()) for name in ["Add", "Subtract", "Multiply", "Divide"]},
    "Round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "RSqrt": lambda x: 1 / np.sqrt(x),
    "Pow": np.power,
    "MultiplyNoNaN": lambda x, y: np.where(y == 0, 0, x * y),
    "DivideNoNaN": lambda x, y: np.where(y == 0, 0, x / y),
    "Min": np.minimum,
    "Max": np.maximum,
}
COMPARISONS = {
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "Less": np.less,
    "Greater": np.greater,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    **{f"Logical{name}": getattr(np, f"logical_{name.lower()}") for name in ["AND", "OR", "NOT", "XOR"]},
    "LogicalNAND": lambda x, y: ~np.logical_and(x, y),
    "LogicalNOR": lambda x, y: ~np.logical_or(x, y),
}


def check_elementwise(enum, variant, formula):
    x, y = np.array([[-2.5, -0.25, 0, 0.5, 0.75, 2, np.inf, np.nan]]), np.array([[0], [2], [-0.25]])
    with np.errstate(all="ignore"):
        expected = formula(x, y) if "y)" in CALLS[enum][variant] else formula(x)
    assert_close(run(enum, variant, x=x, y=y), expected.astype("float64"))


@variants("ArithmeticOp", ARITHMETIC)
def test_arithmetic(variant, expected):
    check_elementwise("ArithmeticOp", variant, expected)


@variants("ComparisonOp", COMPARISONS)
def test_comparisons(variant, expected):
    check_elementwise("ComparisonOp", variant, expected)


@variants("ActivationType", by_name("ActivationType", ACTIVATIONS))
def test_activations(variant, expected):
    x = np.linspace(-7, 7, 57)
    assert_close(
        mx.nd.contrib.activation(mx.nd.array(x), act_type=run("ActivationType", variant), a=A, b=B), expected(x)
    )


@variants("LossType", by_name("LossType", LOSSES))
def test_losses(variant, expected):
    x, y = sigmoid(MATRIX), np.eye(5)[[0, 3, 3, 1]]
    got = mx.nd.contrib.loss(mx.nd.array(x), mx.nd.array(y), loss_type=run("LossType", variant), delta=DELTA)
    assert_close(got, [expected(x, y).mean()])


CONVOLUTIONS = {
    "Standard": lambda x, w: np.einsum("ncyxij,fcij->nfyx", windows(x), w),
    "Transposed": lambda x, w: np.einsum("ncyxij,cfij->nfyx", windows(padded(x, (2, 2), (2, 2))), w[..., ::-1, ::-1]),
    "Depthwise": lambda x, w: np.einsum("ncyxij,cij->ncyx", windows(x), w[:, 0]),
}


@variants("ConvolutionType", CONVOLUTIONS)
def test_convolutions(variant, expected):
    w = IMAGES.ravel()[:36].reshape(2, 2, 3, 3)[:, : 1 if variant == "Depthwise" else 2]
    assert_close(run("ConvolutionType", variant, x=IMAGES, w=w), expected(IMAGES, w))


@variants("PaddingPolicy", {"Same": [(0, 1), (1, 1)], "Valid": [(0, 0)] * 2, "UsePaddingSize": [(1, 1), (2, 2)]})
def test_padding_policies(variant, expected):
    pool = functools.partial(mx.nd.Pooling, kernel=(3, 3), stride=(2, 2), pool_type="sum")
    assert_close(run("PaddingPolicy", variant, x=IMAGES, pool=pool), windows(padded(IMAGES, *expected), 2).sum((4, 5)))


@variants("PaddingType", {"Zero": "001230", "Reflect": "321232", "Symmetric": "211233", "Constant": "991239"})
def test_padding(variant, expected):
    assert_close(run("PaddingType", variant, x=np.array([1, 2, 3])), [int(digit) for digit in expected])


@variants("PoolingType", {"Max": np.max, "Average": np.mean, "L2Norm": np.linalg.norm})
def test_pooling(variant, expected):
    assert_close(run("PoolingType", variant, x=IMAGES), expected(windows(IMAGES), axis=(4, 5)))


REDUCTIONS = {
    "None": lambda x, axis: x,
    **{name: getattr(np, name.lower()) for name in "Sum Mean Max Min ArgMax ArgMin Any All".split()},
    "L1Norm": lambda x, axis: abs(x).sum(axis),
}


@variants("ReductionType", REDUCTIONS)
def test_reductions(variant, expected):
    x = np.array([[0, 0, 0], [-1, 0, 4], [3, -5, 2]])
    assert_close(run("ReductionType", variant, x=x), expected(x, axis=1).astype("float64"))


@variants("RegularizationType", {"None": np.zeros_like, "L1": np.sign, "L2": np.positive})
def test_regularization(variant, expected):
    g, w = MATRIX[:2]
    assert_close(run("RegularizationType", variant, g=g, w=w), g + A * expected(w))


CLIPPINGS = {
    "ByValue": lambda g, _: np.clip(g, -A, B),
    "ByNorm": lambda g, _: g * min(1, B / np.linalg.norm(g)),
    "ByGlobalNorm": lambda g, other: g * min(1, B / np.linalg.norm(np.append(g, other))),
}


@variants("GradientClippingType", CLIPPINGS)
def test_gradient_clipping(variant, expected):
    g, h = MATRIX, np.array([0.5, -1])
    assert_close(run("GradientClippingType", variant, g=g, h=h), [expected(g, h), expected(h, g)])


def stretched(x):
    for axis, size in [(2, 9), (3, 11)]:
        places = np.linspace(0, x.shape[axis] - 1, size)
        x = np.apply_along_axis(functools.partial(np.interp, places, range(x.shape[axis])), axis, x)
    return x


@variants("SampleMode", {"Nearest": lambda x: x.repeat(2, 2).repeat(2, 3), "Linear": stretched})
def test_sampling(variant, expected):
    assert_close(run("SampleMode", variant, x=IMAGES), expected(IMAGES))


@variants("SoftmaxOp", {"Softmax": np.positive, "LogSoftmax": np.log})
def test_softmax(variant, expected):
    assert_close(run("SoftmaxOp", variant, x=MATRIX), expected(np.exp(MATRIX) / np.exp(MATRIX).sum(1, keepdims=True)))


@variants("LSTMResultMode", {"Output": 0, "OutputAndStates": slice(None)})
def test_lstm_results(variant, expected):
    x, w, h, c = (np.random.RandomState(1).randn(*shape) for shape in [(4, 2, 3), (96,), (1, 2, 3), (1, 2, 3)])
    got = run("LSTMResultMode", variant, x=x, w=w, h=h, c=c)
    (of_input, of_state), bias, outputs = w[:72].reshape(2, 12, 3), w[72:].reshape(2, 12).sum(0), []
    for step in x:
        i, f, g, o = np.split(step @ of_input.T + h @ of_state.T + bias, 4, -1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        outputs.append(h[0])
    assert_close(got, [np.array(outputs), h, c][expected])


@covers("GraphCompilationOpts", "DEBUG_LAYERS", "LINK_GRAPHS", "COMPUTE_ALL_GRADIENTS")
def test_linked_graphs_show_their_layers_and_give_all_gradients():
    first, second = mx.sym.exp(mx.sym.var("x"), name="first"), mx.sym.var("data") * mx.sym.var("weight")
    symbol = run("GraphCompilationOpts", "LINK_GRAPHS", first=first, second=second)
    executor = run("GraphCompilationOpts", "COMPUTE_ALL_GRADIENTS", symbol=symbol, shapes={"x": (5,)})
    seen, (x, weight) = {}, MATRIX[:2]

    def callback(name, handle):
        seen[name.decode()] = mx.nd.NDArray(mx.base.NDArrayHandle(handle), writable=False)

    run("GraphCompilationOpts", "DEBUG_LAYERS", executor=executor, callback=callback)
    executor.forward(is_train=True, x=x, weight=weight)
    executor.backward(mx.nd.ones(5))
    assert_close([seen["first_output"], *executor.grad_arrays], [np.exp(x), np.exp(x) * weight, np.exp(x)])


@covers("ExecutionOpts", "SKIP_WRITING_INPUT_DATA_TO_DEVICE", "FORWARD_FOR_INFERENCE")
@pytest.mark.parametrize("variant", ["SKIP_WRITING_INPUT_DATA_TO_DEVICE", "FORWARD_FOR_INFERENCE"])
def test_inference_reads_the_bound_arrays_and_drops_nothing(variant):
    x = mx.nd.zeros(MATRIX.shape)
    executor = mx.sym.Dropout(mx.sym.var("x")).bind(mx.cpu(), [x])
    x[:] = MATRIX
    assert_close(run("ExecutionOpts", variant, executor=executor), [MATRIX])


def test_every_row_is_checked_here_unless_it_names_a_function_of_mxide_h():
    rows = {
        enum: {name for name, call in calls.items() if "MXide" not in call} for enum, calls in CALLS.items() if calls
    }
    assert rows == CHECKED
