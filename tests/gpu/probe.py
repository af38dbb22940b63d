"""probe.py OPERATOR...: calls each on a GPU, and prints its error. It spares the front end's slow start.

In place of an operator, `count` prints the number of GPUs, and `allocate` only makes an array.
"""

import ctypes
import os
import sys

PARAMS = {"exp": {}, "dot": {}, "Convolution": {"kernel": "(1, 1)", "num_filter": "1", "no_bias": "1"}}
library = ctypes.CDLL(os.environ["MXNET_LIBRARY_PATH"])
library.MXGetLastError.restype = ctypes.c_char_p


def texts(items):
    return (ctypes.c_char_p * len(items))(*(item.encode() for item in items))


def allocate(array):
    return library.MXNDArrayCreate((ctypes.c_uint * 4)(1, 1, 1, 1), 4, 2, 0, 0, ctypes.byref(array))


def fails(name):
    array, operator, outputs = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.POINTER(ctypes.c_void_p)()
    if name == "allocate":
        return allocate(array)
    count, params = 1 if name == "exp" else 2, PARAMS[name]
    return (
        allocate(array)
        or library.NNGetOpHandle(name.encode(), ctypes.byref(operator))
        or library.MXImperativeInvoke(
            operator,
            count,
            (ctypes.c_void_p * 2)(array, array),
            ctypes.byref(ctypes.c_int()),
            ctypes.byref(outputs),
            len(params),
            texts(params),
            texts(params.values()),
        )
        or library.MXNDArrayWaitAll()
    )


def gpu_count():
    count = ctypes.c_int()
    assert library.MXGetGPUCount(ctypes.byref(count)) == 0
    return count.value


for name in sys.argv[1:]:
    if name == "count":
        print(gpu_count(), "GPUs")
    else:
        print(library.MXGetLastError().decode() if fails(name) else f"{name} ran")
