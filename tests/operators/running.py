"""Runs a case on whichever library this process has loaded."""

import ctypes
import functools

import mxnet as mx
import numpy as np
from mxnet._ctypes.ndarray import _imperative_invoke
from mxnet._ctypes.symbol import _symbol_creator
from table import all_cases

cases = functools.cache(all_cases)


@functools.cache
def registry():
    """Each name's real name, counting parameter, arguments and description."""
    library, count, names = mx.base._LIB, ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    mx.base.check_call(library.MXListAllOpNames(ctypes.byref(count), ctypes.byref(names)))
    found = {}
    for name in names[: count.value]:
        handle, real_name, description, key = ctypes.c_void_p(), ctypes.c_char_p(), ctypes.c_char_p(), ctypes.c_char_p()
        columns = [ctypes.POINTER(ctypes.c_char_p)() for _ in range(3)]
        mx.base.check_call(library.NNGetOpHandle(name, ctypes.byref(handle)))
        outputs = map(ctypes.byref, [real_name, description, count, *columns, key])
        mx.base.check_call(library.MXSymbolGetAtomicSymbolInfo(handle, *outputs, None))
        arguments = list(zip(columns[0][: count.value], columns[1][: count.value]))
        found[name.decode()] = (real_name.value.decode(), key.value, arguments, description.value)
    return found


def operator(name):
    """The operator's handle, since the front end's generated functions refuse some of the calls that C allows."""
    handle = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle)))
    return handle.value


def params(case):
    return list(case.params), list(case.params.values())


def listed(result):
    return list(result) if isinstance(result, (list, tuple)) else [result]


def to_library(arrays):
    return [mx.nd.array(array, dtype=array.dtype) for array in arrays]


def call(case, inputs, out=None):
    mx.random.seed(7)
    with mx.autograd.train_mode() if case.is_train else mx.autograd.predict_mode():
        return listed(_imperative_invoke(operator(case.operator), inputs, *params(case), out, False, True))


def symbol(case):
    variables = [mx.sym.var(f"x{index}") for index in range(len(case.inputs))]
    keys, values = params(case)
    count_key = registry()[case.operator][1].decode()
    if count_key and count_key not in keys:
        keys, values = [*keys, count_key], [*values, len(variables)]
    return _symbol_creator(operator(case.operator), variables, None, keys, values, "node", False, False)


def head_gradients(outputs):
    rng = np.random.RandomState(1)
    return [mx.nd.array(rng.uniform(0.5, 1.5, output.shape), dtype=output.dtype) for output in outputs]


def with_its_shapes(run):
    """Runs a function of a case's key with NumPy's shapes, if the case asks for them."""

    @functools.wraps(run)
    def wrapped(key, *arguments):
        with mx.np_shape(cases()[key].numpy or mx.is_np_shape()):
            return run(key, *arguments)

    return wrapped


@with_its_shapes
def forward(key, dtype):
    """The outputs, then the inputs, which the operator may have updated."""
    case = cases()[key]
    inputs = to_library(case.arrays(dtype))
    return [array.asnumpy() for array in call(case, inputs) + inputs]


@with_its_shapes
def gradients(key, dtype, request="write", passes=1):
    case = cases()[key]
    inputs = to_library(case.arrays(dtype))
    variables = [array for array, source in zip(inputs, case.inputs) if source.differentiable]
    for variable in variables:
        variable.attach_grad(request)
    for _ in range(passes):
        with mx.autograd.record():
            outputs = call(case, inputs)
        mx.autograd.backward(outputs, head_gradients(outputs), train_mode=case.is_train)
    return [variable.grad.asnumpy() for variable in variables]
