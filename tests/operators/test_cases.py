"""Every case of cases/, against the original or NumPy, against finite differences, and against itself."""

import contextlib

import mxnet as mx
import numpy as np
import pytest
from running import call, cases, forward, gradients, head_gradients, listed, symbol, to_library

TOLERANCES = {"float16": 1e-2, "float32": 2e-5, "float64": 1e-6}


@pytest.fixture(autouse=True)
def shapes_of_the_case(key):
    with mx.np_shape(cases()[key].numpy):
        yield


def keys(condition=lambda case: True):
    return [key for key, case in cases().items() if case.error is None and condition(case)]


def has_gradient(case):
    return case.gradient is not None and any(source.differentiable for source in case.inputs) and is_float(case)


def is_float(case):
    return case.dtypes[0] in TOLERANCES


def assert_same(got, expected, case, slack=1):
    assert len(got) == len(expected)
    for index, (a, b) in enumerate(zip(got, expected)):
        a = a.asnumpy() if isinstance(a, mx.nd.NDArray) else a
        assert (a.shape, a.dtype) == (b.shape, b.dtype), f"array {index}"
        tolerance = TOLERANCES.get(b.dtype.name, 0) * case.tolerance * slack
        scale = np.abs(b[np.isfinite(b)].astype("float64")).max(initial=0)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale, err_msg=f"array {index}")


@pytest.mark.parametrize(("key", "dtype"), [(key, dtype) for key in keys() for dtype in cases()[key].dtypes])
def test_forward(original, key, dtype):
    case, got = cases()[key], forward(key, dtype)
    if case.expect is None:
        assert_same(got, original(forward, key, dtype), case)
    else:
        inputs = [array.astype("float64") if array.dtype.kind == "f" else array for array in case.arrays(dtype)]
        expected = listed(case.expect(*inputs))
        assert len(expected) >= len(got) - len(inputs)
        as_array = np.asarray if case.numpy else np.atleast_1d
        assert_same(got[: len(expected)], [as_array(b).astype(a.dtype) for a, b in zip(got, expected)], case)


@pytest.mark.parametrize("key", keys(lambda case: has_gradient(case) and case.compare_gradient and not case.expect))
def test_gradient_matches_the_original(original, key):
    case = cases()[key]
    assert_same(gradients(key, case.dtypes[0]), original(gradients, key, case.dtypes[0]), case, slack=5)


@pytest.mark.parametrize("key", keys(lambda case: has_gradient(case) and case.gradient == "true"))
def test_gradient_matches_finite_differences(key):
    case, rng, step = cases()[key], np.random.RandomState(2), 1e-6
    arrays = case.arrays("float64")
    varied = [index for index, source in enumerate(case.inputs) if source.differentiable]

    def loss(index, change):
        outputs = call(case, to_library([array + change if at == index else array for at, array in enumerate(arrays)]))
        return sum((output.asnumpy() * head.asnumpy()).sum() for output, head in zip(outputs, head_gradients(outputs)))

    for index, gradient in zip(varied, gradients(key, "float64")):
        for _ in range(3):
            direction = rng.standard_normal(gradient.shape)
            slope = (loss(index, step * direction) - loss(index, -step * direction)) / (2 * step)
            bound = 1e-5 * case.tolerance * (1 + np.abs(gradient * direction).sum())
            assert abs((gradient * direction).sum() - slope) <= bound, f"input {index}"


@pytest.mark.parametrize("key", keys(has_gradient))
def test_gradients_accumulate(key):
    case = cases()[key]
    assert_same(
        gradients(key, case.dtypes[0], "add", 2), [once + once for once in gradients(key, case.dtypes[0])], case
    )


@pytest.mark.parametrize("key", keys())
def test_a_graph_infers_and_computes_what_a_call_gives(key):
    case = cases()[key]
    dtype, graph = case.dtypes[0], symbol(case)
    arrays = {f"x{index}": array for index, array in enumerate(to_library(case.arrays(dtype)))}
    expected = forward(key, dtype)[: len(graph.list_outputs())]
    _, shapes, _ = graph.infer_shape_partial(**{name: array.shape for name, array in arrays.items()})
    assert all(not shape or shape == array.shape for shape, array in zip(shapes, expected))

    varied = [name for name, source in zip(arrays, case.inputs) if source.differentiable and has_gradient(case)]
    slopes = {name: mx.nd.zeros_like(arrays[name]) for name in varied}
    executor = graph.bind(mx.cpu(), arrays, slopes, aux_states=arrays)
    mx.random.seed(7)
    outputs = executor.forward(is_train=case.is_train)
    assert_same(outputs, expected, case)
    if varied:
        mx.random.seed(7)
        executor.backward(head_gradients(outputs), is_train=case.is_train)
        assert_same(list(slopes.values()), gradients(key, dtype), case, slack=5)


@pytest.mark.parametrize("key", keys(lambda case: case.inputs))
def test_an_output_may_overlap_an_input(key):
    case = cases()[key]
    arrays = case.arrays(case.dtypes[0])
    expected = forward(key, case.dtypes[0])[: -len(arrays)]
    first, result = arrays[0], expected[0]
    can_overlap = first.dtype == result.dtype and all(array.size and array.ndim for array in [first, result])
    for offset in [0, 1] if can_overlap else []:
        memory = mx.nd.zeros(max(first.size, result.size) + 1, dtype=first.dtype)
        inputs = [memory[: first.size].reshape(first.shape), *to_library(arrays[1:])]
        inputs[0][:] = first
        outputs = [memory[offset : offset + result.size].reshape(result.shape), *to_library(expected[1:])]
        call(case, inputs, out=outputs)
        assert_same(outputs, expected, case)


def outcome_on_empty_arrays(case, arrays):
    """The outputs and the gradients, which must all be written over the NaN that they start as."""
    inputs = to_library(arrays)
    variables = [array for array, source in zip(inputs, case.inputs) if source.differentiable and has_gradient(case)]
    slopes = [mx.nd.full(variable.shape, np.nan, dtype=variable.dtype) for variable in variables]
    mx.autograd.mark_variables(variables, slopes)
    with mx.autograd.record():
        outputs = call(case, inputs)
    if variables:
        mx.autograd.backward(outputs)
    return [output.asnumpy() for output in outputs], [slope.asnumpy() for slope in slopes]


@pytest.mark.parametrize("key", keys(lambda case: case.inputs))
def test_empty_arrays_give_the_inferred_shapes_or_a_proper_error(key):
    """tests/differential compares the values, and which calls are refused, with the original."""
    case = cases()[key]
    arrays = case.arrays(case.dtypes[0])
    for length in set(arrays[0].shape):
        emptied = [array[tuple(slice(0 if dim == length else None) for dim in array.shape)] for array in arrays]
        with mx.np_shape():
            try:
                outputs, slopes = outcome_on_empty_arrays(case, emptied)
            except (mx.MXNetError, IndexError, ValueError) as error:
                assert "operator " in str(error) and "internal error" not in str(error)
                # A second result may have failed too, and must not be reported to the next test.
                with contextlib.suppress(mx.MXNetError, IndexError, ValueError):
                    mx.nd.waitall()
                continue
            given = {f"x{index}": array.shape for index, array in enumerate(emptied)}
            shapes = symbol(case).infer_shape_partial(**given)[1]
        assert all(shape in (None, output.shape) for shape, output in zip(shapes, outputs))
        if case.gradient == "true" and not any(output.size for output in outputs):
            assert not any(slope.any() for slope in slopes)


@pytest.mark.parametrize("key", [key for key, case in cases().items() if case.error is not None])
def test_a_mistake_is_named(key):
    case = cases()[key]
    with pytest.raises((mx.MXNetError, IndexError, ValueError), match=case.error) as caught:
        forward(key, case.dtypes[0])
    assert "operator " in str(caught.value) and "internal error" not in str(caught.value)
    mx.nd.waitall()
