"""Prints whether the calls are compiled, and then what each of a varied set gives. It runs on Python 3.6 too."""

import copy
import ctypes
import gc
import inspect
import pickle
import sys
import threading
import time
import weakref
from unittest import mock

import mxide
import numpy

mxide.activate()

import mxnet as mx  # noqa: E402
from mxide import compiled  # noqa: E402
from mxnet import nd  # noqa: E402


class Tagged(nd.NDArray):
    """Unlike its base, it has a dictionary and takes weak references."""


class Unprintable:
    def __str__(self):
        raise KeyError("no text")


class Double(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * 2)


@mx.operator.register("double")
class DoubleProperties(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Double()


def shown(value):
    if isinstance(value, (list, tuple)):
        return type(value).__name__, [shown(item) for item in value]
    if isinstance(value, nd.NDArray):
        traits = type(value), type(value.handle), value.writable, value.shape, value.dtype, value.context, value.stype
        return traits, value.asnumpy().tolist()
    return value


def tagged(source):
    handle = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.MXShallowCopyNDArray(source.handle, ctypes.byref(handle)))
    return Tagged(handle)


def is_freed(make):
    array = make()
    handle = array.handle
    del array
    return mx.base._LIB.MXNDArrayGetDType(handle, ctypes.byref(ctypes.c_int())) != 0


def writes_into(call, out):
    return call(out=out) is out, list(out) if not isinstance(out, nd.NDArray) else out


def in_place(array):
    array += a
    array *= 3
    array -= 0.5
    return array


def gradient():
    x = a.copy()
    x.attach_grad()
    with mx.autograd.record():
        y = graph(x * x, b)
    y.backward()
    return x.grad


def in_threads():
    totals = [a] * 3

    def work(index):
        for _ in range(300):
            totals[index] = totals[index] + index

    threads = [threading.Thread(target=work, args=(index,)) for index in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return totals


def calls_of(owner, name):
    real, seen = getattr(owner, name), []
    with mock.patch.object(owner, name, lambda *given, **named: seen.append(name) or real(*given, **named)):
        return a + b, seen


def references_gained():
    watched = [a, a.handle, nd.NDArray, ctypes.c_void_p, nd.NDArray.__init__, mx._global_var._ndarray_cls]
    gc.collect()
    before = [sys.getrefcount(each) for each in watched], sys.getallocatedblocks()
    for _ in range(2000):
        nd.split(a, 3, out=None), nd.relu(a, out=b.copy()), sparse * 2, a.shape, a.context, graph(a, b)
    gc.collect()
    return [sys.getrefcount(each) for each in watched] == before[0], sys.getallocatedblocks() - before[1] < 1000


def with_numpy_shapes(call):
    with mx.np_shape():
        return shown(call())


a, b = nd.array([[1, -2, 3], [0, 5, -6]]), nd.array([[2, 2, 2], [4, 4, 4]])
sparse, grid = a.tostype("csr"), a.as_np_ndarray()
graph = nd.CachedOp(mx.sym.var("x") + mx.sym.var("y"))
two_outputs = nd.CachedOp(mx.sym.var("x").split(2, axis=0))
numpy_graph = nd.CachedOp(mx.sym.var("x").as_np_ndarray() * 2)

CALLS = [
    lambda: (nd.relu(a), nd.relu(data=a, name="named"), a.sum(axis=(0, 1)), nd.concat(a, b, dim=0)),
    lambda: (a + b, a - 1, 1 - a, a * 0.1, 2 / b, a % b, b**2, -a, a > b, a == 3, a + True, a + numpy.float32(2)),
    lambda: (nd.add(1, 2), nd.maximum(a, 1), nd.zeros((2, 1), dtype="int8"), a.astype("float16"), a[1], a.T),
    lambda: (nd.split(a, 3), nd.split(a, 1), nd.topk(a, ret_typ="both"), nd.ones(2, mx.cpu(1))),
    lambda: in_place(b.copy()),
    lambda: writes_into(lambda out: nd.relu(a, out=out), nd.zeros((2, 3))),
    lambda: writes_into(lambda out: nd.split(a, 2, axis=0, out=out), (nd.zeros((1, 3)), nd.zeros((1, 3)))),
    lambda: writes_into(lambda out: nd.relu(a, out=out), {"only": nd.zeros((2, 3))}.values()),
    lambda: writes_into(lambda out: graph(a, b, out=out), [nd.zeros((2, 3))]),
    lambda: (sparse * 2, sparse + sparse, a + sparse, a.tostype("row_sparse"), nd.dot(sparse, b.T)),
    lambda: (grid + grid, grid * 2, grid.sum(), mx.np.split(grid, 1), grid > 0, numpy_graph(grid)),
    lambda: (graph(a, b), graph(sparse, sparse), two_outputs(a), gradient()),
    lambda: (pickle.loads(pickle.dumps([a + b, sparse * 2, grid + 1])), copy.deepcopy(a + b), copy.copy(-a)),
    lambda: (tagged(a), tagged(a) + b, b + tagged(a), weakref.ref(tagged(a))()),
    lambda: (is_freed(lambda: a + b), is_freed(lambda: tagged(a)), is_freed(lambda: sparse * 2)),
    lambda: (calls_of(nd.NDArray, "__init__"), calls_of(mx._global_var, "_ndarray_cls")),
    lambda: calls_of(nd.op, "broadcast_add"),
    lambda: (str(inspect.signature(nd.relu)), nd.NDArray.shape.__doc__, nd.relu(a).handle is not a.handle),
    lambda: (nd.Custom(a, op_type="double"), in_threads(), references_gained()),
    lambda: with_numpy_shapes(lambda: (nd.zeros(()), nd.zeros((0, 2)), nd.contrib.boolean_mask(a, nd.array([0, 1])))),
    lambda: with_numpy_shapes(lambda: nd.NDArray(nd.ndarray._new_empty_handle()).shape),
]
MISTAKES = [
    lambda: nd.relu(a, out=[]),
    lambda: a + nd.ones(7),
    lambda: a + "text",
    lambda: a + 10**400,
    lambda: nd.relu([1]),
    lambda: nd.relu(),
    lambda: nd.sum(a, axis="größe"),
    lambda: nd.relu(a, text="\ud800"),
    lambda: nd.sum(a, axis=Unprintable()),
    lambda: nd.relu(a, out=nd.zeros(5)),
    lambda: nd.relu(a, out=[1]),
    lambda: nd.relu(grid),
    lambda: nd.relu(a, out=grid),
    lambda: mx.npx.relu(a),
    lambda: nd.relu(nd.NDArray(None)),
    lambda: nd.NDArray(None).shape,
    lambda: graph(a),
    lambda: graph(a, 1),
    lambda: graph(a, b, other=1),
    lambda: nd.take(a, nd.array([9]), mode="raise").asnumpy(),
    lambda: setattr(a, "shape", (6,)),
]

print(compiled.is_in_use, inspect.isbuiltin(nd.register._imperative_invoke))
for call in CALLS:
    print(ascii(shown(call())))
for mistake in MISTAKES:
    try:
        mistake()
    except Exception as error:
        # Python words this one by the property's name, where it knows that.
        print(type(error), "" if mistake is MISTAKES[-1] else ascii(str(error)))
    else:
        raise AssertionError(f"line {mistake.__code__.co_firstlineno} raises nothing")


def work_for_ever():
    while True:
        (a + b).shape  # noqa: B018


# Python ends with these in the middle of a call, and with arrays alive.
for _ in range(3):
    threading.Thread(target=work_for_ever, daemon=True).start()
time.sleep(0.02)
