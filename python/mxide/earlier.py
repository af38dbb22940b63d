"""Presents the library to the front ends of MXNet 1.4 to 1.7 as their own was.

Each adapter takes the library's function, and gives one with the earlier prototype or results. `MXIsNumpyShape` needs
none: it writes an int where 1.5 wrote a bool, as the original has since 1.6, and ctypes leaves room for that.
"""

import ctypes
from typing import Any, Callable, Dict, List, Sequence, Tuple

Release = Tuple[int, ...]
Function = Callable[..., int]

CPU = 1

# The library does not list these, since in later front ends they would replace functions of `mx.np`.
OPERATORS_OF_1_6 = [b"_np_ones_like", b"_np_zeros_like", b"_np_broadcast_to", b"_np__random_shuffle"]

# Arguments that a release put before others, which shifts those in a call by position: `softmax(x, 1)`.
INSERTED_ARGUMENTS: Dict[bytes, Tuple[Release, bytes]] = {
    b"RNN": ((1, 5), b"sequence_length"),
    b"_contrib_BilinearResize2D": ((1, 5), b"like"),
    b"_contrib_box_nms": ((1, 5), b"background_id"),
    b"_contrib_requantize": ((1, 5), b"out_type"),
    b"norm": ((1, 5), b"out_dtype"),
    b"softmax": ((1, 6), b"length"),
}

# The release from which each is quantized. An earlier front end prepares neither its weights nor its ranges.
QUANTIZED_SINCE: Dict[bytes, Release] = {
    b"Activation": (1, 5),
    b"elemwise_add": (1, 5),
    b"BatchNorm": (1, 6),
    b"Embedding": (1, 7),
    b"elemwise_mul": (1, 7),
    b"RNN": (1, 9),
}


def c_texts(texts: Sequence[bytes]) -> Any:
    return (ctypes.c_char_p * len(texts))(*texts)


def read_list(count: Any, items: Any) -> List[bytes]:
    """Both are out-parameters, from `ctypes.byref`."""
    return list(items._obj[: count._obj.value])


def write_list(count: Any, items: Any, texts: Sequence[bytes]) -> None:
    count._obj.value = len(texts)
    # The pointer keeps what it is set to alive.
    items._obj.contents = ctypes.c_char_p.from_buffer(c_texts(texts))


def list_operators(function: Function, release: Release) -> Function:
    def call(count: Any, names: Any) -> int:
        status = function(count, names)
        if status == 0:
            write_list(count, names, read_list(count, names) + OPERATORS_OF_1_6)
        return status

    return call if release == (1, 6) else function


def describe_operator(function: Function, release: Release) -> Function:
    later = {operator: argument for operator, (since, argument) in INSERTED_ARGUMENTS.items() if release < since}

    def call(handle: Any, name: Any, summary: Any, count: Any, *rest: Any) -> int:
        status = function(handle, name, summary, count, *rest)
        if status == 0 and name._obj.value in later:
            # The arguments' names, types and descriptions.
            columns = [read_list(count, column) for column in rest[:3]]
            place = columns[0].index(later[name._obj.value])
            for column, texts in zip(rest, columns):
                write_list(count, column, texts[:place] + texts[place + 1 :])
        return status

    return call


def quantize_symbol(function: Function, release: Release) -> Function:
    unquantized = [operator for operator, since in QUANTIZED_SINCE.items() if release < since]

    def of_1_7(*arguments: Any) -> int:
        before, (count, names), after = arguments[:5], arguments[5:7], arguments[7:]
        excluded = names[: count.value] + unquantized
        return function(*before, len(excluded), c_texts(excluded), *after)

    def of_1_6(*arguments: Any) -> int:
        settings, calibrated_outputs = arguments[:-2], arguments[-2:]
        return of_1_7(*settings, b"tensor-wise", *calibrated_outputs)

    def of_1_4(symbol: Any, result: Any, excluded_count: Any, excluded: Any, *settings: Any) -> int:
        device = ctypes.byref(ctypes.c_int(CPU))
        exclusions = [excluded_count, excluded, ctypes.c_uint(0), c_texts([])]
        unread = [ctypes.byref(ctypes.c_uint()), ctypes.byref(ctypes.c_void_p())]
        return of_1_6(symbol, result, device, *exclusions, *settings, b"full", *unread)

    return of_1_4 if release < (1, 6) else of_1_6 if release == (1, 6) else of_1_7


def optimize_for_backend(function: Function, release: Release) -> Function:
    def of_1_7(*arguments: Any) -> int:
        request, new_arrays = arguments[:-6], arguments[-6:]
        shapes, dtypes, formats = [0, None, None, None], [0, None, None], [0, None, None]
        skips_inference = False
        return function(*request, *shapes, *dtypes, *formats, skips_inference, *new_arrays)

    def of_1_6(*arguments: Any) -> int:
        request, options = arguments[:-3], arguments[-3:]
        auxiliary_states = [0, None]
        return of_1_7(*request, *auxiliary_states, *options, *[None] * 6)

    return of_1_6 if release == (1, 6) else of_1_7


def load_extension(function: Function, release: Release) -> Function:
    is_verbose = 0
    return (lambda path: function(path, is_verbose)) if release == (1, 6) else function


def apply_backend(function: Function, release: Release) -> Function:
    def call(symbol: Any, backend: Any, result: Any) -> int:
        is_renamed = backend.value == b"MKLDNN_POST_QUANTIZE"
        return function(symbol, b"MKLDNN_QUANTIZE" if is_renamed else backend, result)

    return call if release == (1, 4) else function


def print_statistics(function: Function, release: Release) -> Function:
    def call(text: Any, reset: int, form: int, column: int, ascending: int) -> int:
        # 1.6 put the total before the other columns to sort by.
        return function(text, reset, form, column + 1, ascending)

    return call if release == (1, 5) else function


ADAPTERS = {
    "MXListAllOpNames": list_operators,
    "MXSymbolGetAtomicSymbolInfo": describe_operator,
    "MXQuantizeSymbol": quantize_symbol,
    "MXOptimizeForBackend": optimize_for_backend,
    "MXLoadLib": load_extension,
    "MXGenBackendSubgraph": apply_backend,
    "MXAggregateProfileStatsPrintEx": print_statistics,
}


def adapt(library: ctypes.CDLL, release: Release) -> None:
    for name, adapter in ADAPTERS.items():
        setattr(library, name, adapter(getattr(library, name), release))


def restore_nesterov(nd: Any) -> None:
    """Its state is a sum of gradients in 1.5, and later a velocity. Saved states must keep their meaning."""

    def nag_mom_update(
        weight: Any,
        grad: Any,
        mom: Any,
        lr: float,
        momentum: float = 0,
        wd: float = 0,
        rescale_grad: float = 1,
        clip_gradient: float = -1,
        out: Any = None,
    ) -> Any:
        gradient = grad * rescale_grad
        if clip_gradient >= 0:
            gradient = gradient.clip(-clip_gradient, clip_gradient)
        mom[:] = momentum * mom + gradient + wd * weight
        return nd.elemwise_sub(weight, lr * (momentum * mom + gradient), out=out)

    def mp_nag_mom_update(
        weight: Any, grad: Any, mom: Any, weight32: Any, *settings: float, out: Any = None, **named: Any
    ) -> Any:
        nag_mom_update(weight32, grad.astype("float32"), mom, *settings, **dict(named, out=weight32))
        return nd.cast(weight32, dtype=weight.dtype, out=out)

    nd.nag_mom_update = nag_mom_update
    nd.mp_nag_mom_update = mp_nag_mom_update
