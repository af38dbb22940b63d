"""Has the front end's hot calls go through `_calls`, which python/calls builds, instead of through ctypes.

The front end's classes stay: its other modules check arrays against the base class of its ctypes module.
"""

import ctypes
import functools
import importlib
import os
import sys
from types import SimpleNamespace
from typing import Any, Callable, Optional

from . import is_loaded

# Earlier front ends make their calls in other ways.
VERSIONS = ("1.8.", "1.9.")
C_FUNCTIONS = [
    "MXImperativeInvokeEx",
    "MXInvokeCachedOpEx",
    "MXNDArrayFree",
    "MXNDArrayGetShapeEx64",
    "MXNDArrayGetDType",
    "MXNDArrayGetStorageType",
    "MXNDArrayGetContext",
]

is_in_use = False


def install(mxnet: Any) -> None:
    """In a front end that has just been imported. It keeps to ctypes where the module is absent or does not load."""
    global is_in_use
    # A Python without the GIL would load the file, but lays objects out in another way.
    has_stable_abi = sys.implementation.name == "cpython" and "t" not in getattr(sys, "abiflags", "")
    if not (has_stable_abi and is_loaded() and mxnet.__version__.startswith(VERSIONS)):
        return
    if int(os.environ.get("MXNET_ENABLE_CYTHON", 1)) == 0:
        return
    try:
        calls = importlib.import_module("mxide._calls")
        finalizer = calls.connect(parts_of(mxnet))
    except ImportError:
        return
    mxnet.nd._internal.NDArrayBase.__del__ = finalizer
    speed_up_operators(mxnet, calls)
    speed_up_graphs(mxnet.nd._internal.CachedOp, calls)
    speed_up_arithmetic(mxnet.nd.ndarray)
    speed_up_properties(mxnet.nd.ndarray, calls)
    is_in_use = True


def parts_of(mxnet: Any) -> SimpleNamespace:
    addresses = {name: ctypes.cast(mxnet.base._LIB[name], ctypes.c_void_p).value for name in C_FUNCTIONS}
    return SimpleNamespace(
        addresses=SimpleNamespace(**addresses),
        array_base=mxnet.nd._internal.NDArrayBase,
        handle_class=mxnet.base.NDArrayHandle,
        check_call=mxnet.base.check_call,
        factories=mxnet._global_var,
        legacy_class=mxnet.nd.NDArray,
        numpy_class=mxnet.np.ndarray,
    )


def unless_all_are(kind: type, verify: Callable[..., None]) -> Callable[..., None]:
    """Skips a check of the arrays' kind where it must pass, since it runs an import statement at each call."""

    @functools.wraps(verify)
    def verify_others(op_name: str, func_name: str, args: Any, out: Any) -> None:
        for array in args:
            if type(array) is not kind:
                return verify(op_name, func_name, args, out)
        if out is not None and type(out) is not kind:
            verify(op_name, func_name, args, out)

    return verify_others


def speed_up_operators(mxnet: Any, calls: Any) -> None:
    """The generated functions look these names up in `register` as they run."""
    register = mxnet.nd.register
    register._imperative_invoke = calls.invoke
    register._verify_all_legacy_ndarrays = unless_all_are(mxnet.nd.NDArray, register._verify_all_legacy_ndarrays)
    register._verify_all_np_ndarrays = unless_all_are(mxnet.np.ndarray, register._verify_all_np_ndarrays)


def speed_up_graphs(cached_op: Any, calls: Any) -> None:
    through_ctypes = cached_op.__call__
    invoke = calls.invoke_cached

    @functools.wraps(through_ctypes)
    def call(self: Any, *args: Any, out: Any = None, **others: Any) -> Any:
        if others:
            return through_ctypes(self, *args, out=out, **others)
        return invoke(self, args, out, self.is_np_sym)

    cached_op.__call__ = call


def speed_up_arithmetic(module: Any) -> None:
    """Two plain arrays, or one and a number after it, need no search among NumPy's types."""
    dispatch, plain = module._ufunc_helper, module.NDArray

    @functools.wraps(dispatch)
    def dispatch_plain_first(
        lhs: Any, rhs: Any, fn_array: Any, fn_scalar: Any, lfn_scalar: Any, rfn_scalar: Optional[Any] = None
    ) -> Any:
        if type(lhs) is plain:
            kind = type(rhs)
            if kind is plain:
                return fn_array(lhs, rhs)
            if kind is float or kind is int:
                return lfn_scalar(lhs, float(rhs))
        return dispatch(lhs, rhs, fn_array, fn_scalar, lfn_scalar, rfn_scalar)

    module._ufunc_helper = dispatch_plain_first


def speed_up_properties(module: Any, calls: Any) -> None:
    def dtype(array: Any) -> Any:
        return module._DTYPE_MX_TO_NP[calls.dtype_code(array)]

    def context(array: Any) -> Any:
        kind, number = calls.device(array)
        return module.Context(module.Context.devtype2str[kind], number)

    for name, read in {"shape": calls.shape, "dtype": dtype, "context": context}.items():
        setattr(module.NDArray, name, property(read, doc=getattr(module.NDArray, name).__doc__))
    module._storage_type = calls.storage_type
