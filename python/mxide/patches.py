"""What the front end's modules need on current Python and NumPy, beyond the names in `old_names`."""

import functools
import multiprocessing
import sys
import types
from typing import Any, Callable, Dict, List, Optional, Tuple

import numpy

from . import dlpack, earlier, is_loaded, onnx
from .old_names import NUMPY_VERSION, version_numbers


def renames(module: str) -> Dict[str, str]:
    """The attributes that a module's code is to ask for by other names."""
    if module == "mxnet.recordio":
        return {"tostring": "tobytes"}
    if module == "mxnet.ndarray.ndarray" and NUMPY_VERSION >= (2,):
        return {"core": "_core"}
    if module == "dmlc_tracker.tracker":
        return {"isAlive": "is_alive"}
    return {}


def finish(module: types.ModuleType) -> None:
    """Patches a module that has just run, before anything has imported names from it."""
    if module.__name__ in FINISHERS:
        FINISHERS[module.__name__](module)


def convert_results(owner: Any, name: str, convert: Callable[[Any], Any]) -> None:
    function = getattr(owner, name)

    @functools.wraps(function)
    def converting(*arguments: Any, **options: Any) -> Any:
        return convert(function(*arguments, **options))

    setattr(owner, name, converting)


def as_scalar(value: Any) -> Any:
    """NumPy 2 stopped taking an array of one element for a number."""
    return value.reshape(())[()] if isinstance(value, numpy.ndarray) and value.size == 1 else value


def as_numpy(array: Any, dtype: Any = None, copy: Optional[bool] = None) -> Any:
    if copy is False:
        raise ValueError("NumPy gets MXNet's arrays as copies; numpy.from_dlpack shares their memory")
    return numpy.asarray(array.asnumpy(), dtype)


def wrap_integers_around(module: Any) -> None:
    """NumPy 2 refuses Python's integers that do not fit a type, as in `array([-1], dtype="uint8")`."""
    create = module.array

    @functools.wraps(create)
    def array(*arguments: Any, **options: Any) -> Any:
        try:
            return create(*arguments, **options)
        except TypeError as error:
            if not isinstance(error.__context__, OverflowError) or not arguments:
                raise
        return create(numpy.array(arguments[0], "int64"), *arguments[1:], **options)

    if NUMPY_VERSION >= (2,):
        module.array = array


def patch_arrays(module: Any) -> None:
    dlpack.add_protocol(module)
    wrap_integers_around(module)
    # Later ones refuse to take it for a sequence, since its items are arrays again without end.
    if NUMPY_VERSION >= (1, 24):
        module.NDArray.__array__ = as_numpy
    if NUMPY_VERSION >= (2,):
        convert_results(module.NDArray, "asscalar", as_scalar)


def patch_numpy_arrays(module: Any) -> None:
    """NumPy 2 gives named tuples, which the front end builds as if they were plain ones."""
    wrap_integers_around(module)
    if NUMPY_VERSION < (2,) or not hasattr(module, "_as_onp_array"):
        return
    from_numpy, to_numpy = module._as_mx_np_array, module._as_onp_array

    def is_named_tuple(value: Any) -> bool:
        return isinstance(value, tuple) and hasattr(value, "_make")

    def results(value: Any, ctx: Any = None) -> Any:
        return value._make(results(item, ctx) for item in value) if is_named_tuple(value) else from_numpy(value, ctx)

    module._as_mx_np_array = results
    module._as_onp_array = lambda value: to_numpy(tuple(value) if is_named_tuple(value) else value)


def release() -> Tuple[int, ...]:
    return version_numbers(sys.modules["mxnet.libinfo"].__version__)[:2]


def patch_base(base: Any) -> None:
    patch_server(base)
    if release() < (1, 8) and is_loaded():
        earlier.adapt(base._LIB, release())


def patch_operators(nd: Any) -> None:
    if release() == (1, 5) and is_loaded():
        earlier.restore_nesterov(nd)


def patch_server(base: Any) -> None:
    """The server's module serves while it is imported, so it is reached through its call of the library."""
    run_server = base._LIB.MXKVStoreRunServer

    def run_restricted(*arguments: Any) -> Any:
        from . import pickles

        pickles.restrict_servers()
        return run_server(*arguments)

    base._LIB.MXKVStoreRunServer = run_restricted


def patch_scipy(module: Any) -> None:
    """SciPy warns of `sparse.csr.csr_matrix` and its like, which it has marked for removal."""
    if module.spsp is not None:
        module.spsp = types.SimpleNamespace(**{**vars(module.spsp), "csr": module.spsp, "coo": module.spsp})


def patch_metrics(module: Any) -> None:
    """In NumPy 2, a float plus a float32 is a float32, which loses digits and is no JSON. A float64 stays one."""
    if NUMPY_VERSION < (2,):
        return

    def widen_after(reset: Callable[[Any], None], totals: List[str]) -> Callable[[Any], None]:
        @functools.wraps(reset)
        def widening(self: Any) -> None:
            reset(self)
            for total in totals:
                if type(vars(self).get(total)) is float:
                    vars(self)[total] = numpy.float64(vars(self)[total])

        return widening

    def as_floats(result: Tuple[Any, Any]) -> Tuple[Any, Any]:
        name, value = result
        return name, float(value) if isinstance(value, numpy.floating) else value

    metrics = [kind for kind in vars(module).values() if isinstance(kind, type) and issubclass(kind, module.EvalMetric)]
    for metric in metrics:
        for reset in vars(metric).keys() & {"reset", "reset_local"}:
            setattr(metric, reset, widen_after(vars(metric)[reset], ["sum_metric", "global_sum_metric"]))
        for get in vars(metric).keys() & {"get", "get_global"}:
            convert_results(metric, get, as_floats)


def patch_calibration(module: Any) -> None:
    convert_results(module, "_get_optimal_threshold", lambda results: tuple(map(as_scalar, results)))
    # It insists on SciPy's statistics, though since 1.6 the library does that work.
    if hasattr(module, "_LayerHistogramCollector"):
        module.stats = module.stats or types.SimpleNamespace()


def patch_ufuncs(module: Any) -> None:
    """NumPy's `true_divide` has called itself `divide` since 1.23."""
    ufuncs = module._NUMPY_ARRAY_UFUNC_DICT
    ufuncs.setdefault("divide", ufuncs["true_divide"])


def patch_data_loader(module: Any) -> None:
    """Python 3.14 stopped forking workers, and data sets with lambdas cannot reach them in any other way."""
    if sys.version_info < (3, 14) or sys.platform != "linux":
        return

    def start(kind: str, *arguments: Any, **options: Any) -> Any:
        method = multiprocessing.get_start_method(allow_none=True) or "fork"
        return getattr(multiprocessing.get_context(method), kind)(*arguments, **options)

    forking = {kind: functools.partial(start, kind) for kind in ("Pool", "Process")}
    module.multiprocessing = types.SimpleNamespace(**{**vars(multiprocessing), **forking})


FINISHERS: Dict[str, Callable[[Any], None]] = {
    "mxnet.base": patch_base,
    "mxnet.ndarray": patch_operators,
    "mxnet.ndarray.ndarray": patch_arrays,
    "mxnet.numpy.multiarray": patch_numpy_arrays,
    "mxnet.ndarray.sparse": patch_scipy,
    "mxnet.ndarray.utils": patch_scipy,
    "mxnet.metric": patch_metrics,
    "mxnet.contrib.quantization": patch_calibration,
    "mxnet.numpy_dispatch_protocol": patch_ufuncs,
    "mxnet.gluon.data.dataloader": patch_data_loader,
    **onnx.PATCHES,
}
