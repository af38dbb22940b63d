"""Runs the operator table through the exporter, and the standard's node tests through the importer."""

import collections
import re
import warnings

import mxnet as mx
import numpy as np
import onnx
from onnx_running import assert_close, exported, on_import, on_library, on_runtime
from running import cases, registry, symbol

# ONNX leaves open what a comparison with NaN gives.
OPEN_ON_NAN = {"Pooling", "argmax", "argmin", "max", "min"}
# Their results are compared by their shapes here, and by their moments in test_onnx_export.py.
RANDOM = re.compile("_(random|sample|npi)_(uniform|normal|multinomial)(_like)?")


def is_beyond_the_standard(case, arrays):
    """ReduceL2 may overflow in its squares, where the library scales them first."""
    if case.operator == "norm":
        return any(np.abs(array.astype("float64")).max(initial=0) > 1e18 for array in arrays)
    return case.operator in OPEN_ON_NAN and any(np.isnan(array.astype("float64")).any() for array in arrays)


def check_case(case, dtype, is_free, has_weights):
    arrays = case.arrays(dtype)
    graph, inputs = symbol(case), {f"x{index}": array for index, array in enumerate(arrays)}
    free = {name: range(array.ndim) for name, array in inputs.items() if array.size} if is_free else None
    weights = dict(list(inputs.items())[1:]) if has_weights else {}
    model = exported(graph, inputs, weights, free)
    expected = on_library(graph, inputs)

    def compare(got):
        assert [array.size for array in got] == [array.size for array in expected]
        if not RANDOM.fullmatch(registry()[case.operator][0]) and not is_beyond_the_standard(case, arrays):
            assert_close(got, expected, case.tolerance)

    try:
        got = on_runtime(model, inputs)
        assert [array.shape for array in got] == [array.shape for array in expected]
        compare(got)
    except Exception as error:
        # ONNX Runtime lacks many kernels for float64. The importer still checks those files.
        if dtype != "float64" or not re.search("NOT_IMPLEMENTED|does not support double", str(error)):
            raise
    try:
        compare(on_import(model, inputs))
    except NotImplementedError as error:
        # Only here are filters inputs, of any size.
        assert is_free and not has_weights and re.search(r"Conv\w* where axis 0 has no fixed length", str(error)), error


def export_table(has_all_types=False, is_free=False, has_weights=False):
    """The operators that export, and each operator's refusals. With weights, only the first input is one."""
    covered, refusals, failures = set(), collections.defaultdict(set), []
    for key, case in cases().items():
        for dtype in [] if case.error else case.dtypes if has_all_types else case.dtypes[:1]:
            name = registry()[case.operator][0]
            try:
                with mx.np_shape(case.numpy):
                    check_case(case, dtype, is_free, has_weights)
                covered.add(name)
            except NotImplementedError as error:
                refusals[name].add(str(error))
            except Exception as error:
                failures.append(f"{key} in {dtype}: {type(error).__name__}: {error}")
    assert not failures, "\n".join(failures)
    # Some composites export only where they have nothing to do, and are otherwise refused with no cause.
    return {name for name in covered if not any(f": {name} (at" in text for text in refusals[name])}, refusals


def node_tests():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check_node_test(test, first_constant):
    given, expected = test.data_sets[0]
    model = onnx.ModelProto()
    model.CopyFrom(test.model)
    inputs = {declared.name: as_array(value) for declared, value in zip(model.graph.input, given)}
    arrays = {name: np.asarray(one) for name, one in inputs.items() if isinstance(one, (np.ndarray, np.generic))}
    for name in list(inputs)[first_constant:] if first_constant is not None else []:
        if name in arrays:
            model.graph.initializer.append(onnx.numpy_helper.from_array(arrays[name], name))

    got = on_import(model, {name: np.atleast_1d(array) for name, array in arrays.items()})
    assert len(got) == len(expected)
    is_random = any(node.op_type.startswith("Random") for node in model.graph.node)
    for ours, theirs in zip(got, (np.atleast_1d(as_array(value)) for value in expected)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        # The tests' own tolerance is one step of float16, and their answers are rounded at each operation.
        tolerance = max(test.rtol, 2e-3 if theirs.dtype == "float16" else 0)
        if not is_random:
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=max(test.atol, 1e-6))


def import_node_tests(tests, first_constant=None):
    """How many pass, and how many are refused. The inputs from `first_constant` on become initializers."""
    passed, refused, failures = 0, 0, []
    for test in tests:
        try:
            check_node_test(test, first_constant)
            passed += 1
        except NotImplementedError:
            refused += 1
        except Exception as error:
            failures.append(f"{test.name}: {type(error).__name__}: {error}")
    assert not failures, "\n".join(failures)
    return passed, refused
