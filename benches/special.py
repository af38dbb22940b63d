"""Calls for the iterators, and for the operators whose cases scaled.py cannot repeat, as in operators.py."""

from __future__ import annotations

import ctypes
import io
import struct
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any, Callable

import hoarding  # noqa: F401 (it registers the custom operator)
import models
import mxnet as mx
import numpy
from mxnet import nd, np, sym
from operators import RNG, Call, contrib, definite, ids, sparse, table, trained, x
from PIL import Image

FOLDER = tempfile.TemporaryDirectory()

UNTIMED = {
    "_CrossDeviceCopy": "executors insert it between two devices",
    "_NoGradient": "it marks a gradient as absent, and computes nothing",
    "_symbol_gradient": "it stands for other operators' backward passes, which are timed, and the original lacks it",
    "_CachedOpThreadSafe": "only C makes it, and it runs the plan of _CachedOp",
    "_imdecode": "only the function interface of C can pass it bytes; it shares the decoder of _cvimdecode",
    "_Native": "its work is a callback's, as that of Custom, which is timed",
    "_NDArray": "its work is a callback's, as that of Custom, which is timed",
}


def iterator_names() -> list[str]:
    count, creators = ctypes.c_uint(), ctypes.POINTER(ctypes.c_void_p)()
    mx.base.check_call(mx.base._LIB.MXListDataIters(ctypes.byref(count), ctypes.byref(creators)))
    return [mx.io.io._make_io_iterator(ctypes.c_void_p(creator)).__name__ for creator in creators[: count.value]]


def written(name: str, contents: bytes) -> str:
    path = Path(FOLDER.name, name)
    path.write_bytes(contents)
    return str(path)


@cache
def jpeg(height: int) -> bytes:
    """Smooth, like a photograph."""
    file = io.BytesIO()
    Image.fromarray(RNG.randint(256, size=(height // 8, 40, 3), dtype="uint8")).resize((320, height)).save(file, "JPEG")
    return file.getvalue()


@cache
def jpeg_file(height: int) -> str:
    return written(f"{height}.jpg", jpeg(height))


def records(n: int, label: Any = 1.0) -> dict[str, Any]:
    path = str(Path(FOLDER.name, f"{n} {label}.rec"))
    if not Path(path).exists():
        writer = mx.recordio.MXRecordIO(path, "w")
        for index in range(16 * n):
            writer.write(mx.recordio.pack(mx.recordio.IRHeader(0, label, index, 0), jpeg(256)))
        writer.close()
    return {"path_imgrec": path, "data_shape": (3, 224, 224), "batch_size": 8, "verbose": False}


def csv(n: int) -> dict[str, Any]:
    row = ",".join(f"{value:.4f}" for value in RNG.rand(100)) + "\n"
    return {"data_csv": written(f"{n}.csv", row.encode() * 1000 * n), "data_shape": (100,), "batch_size": 100}


def libsvm(n: int) -> dict[str, Any]:
    row = "1 " + " ".join(f"{100 * column}:{RNG.rand():.4f}" for column in range(50)) + "\n"
    return {"data_libsvm": written(f"{n}.svm", row.encode() * 1000 * n), "data_shape": (5000,), "batch_size": 100}


def mnist(n: int) -> dict[str, Any]:
    count = 2000 * n
    images = written(f"{n}.images", struct.pack(">4i", 2051, count, 28, 28) + RNG.bytes(count * 28 * 28))
    labels = written(f"{n}.labels", struct.pack(">2i", 2049, count) + bytes(count))
    return {"image": images, "label": labels, "batch_size": 100, "silent": True}


ITERATORS: dict[str, Callable[[int], dict[str, Any]]] = {
    "CSVIter": csv,
    "LibSVMIter": libsvm,
    "MNISTIter": mnist,
    **dict.fromkeys(["ImageRecordIter", "ImageRecordUInt8Iter", "ImageRecordInt8Iter"], records),
    **dict.fromkeys(["ImageRecordIter_v1", "ImageRecordUInt8Iter_v1"], records),
    "ImageDetRecordIter": partial(records, label=(2, 5, 0, 0.1, 0.2, 0.6, 0.7)),
}


@cache
def iterator(name: str, n: int) -> Any:
    return getattr(mx.io, name)(**ITERATORS[name](n))


def epoch(name: str, n: int) -> None:
    iterator(name, n).reset()
    for batch in iterator(name, n):
        batch.data[0].wait_to_read()


def step_of_loop(state: Any) -> Any:
    return sym.tanh(sym.dot(state, sym.var("weight", shape=(64, 64))))


@cache
def control_flow(name: str, n: int) -> Any:
    """An executor for 20 n steps, or for one on 20 n times the rows."""
    data, steps = sym.var("data"), 20 * n
    if name == "foreach":
        output, _ = sym.contrib.foreach(lambda row, _: (step_of_loop(row), []), data, [])
        return output.simple_bind(mx.cpu(), data=(steps, 32, 64))
    if name == "while_loop":
        _, [output] = sym.contrib.while_loop(
            lambda state: state.sum() < 1e9, lambda state: ([], [step_of_loop(state)]), [data], steps
        )
        return output.simple_bind(mx.cpu(), data=(32, 64))
    output = sym.contrib.cond(data.sum() < 1e9, lambda: step_of_loop(data), lambda: data * 2)
    return output.simple_bind(mx.cpu(), data=(32 * steps, 64))


def run_both_passes(name: str, n: int) -> None:
    executor = control_flow(name, n)
    executor.backward(executor.forward(is_train=True))


@cache
def cached_op() -> Any:
    return nd.CachedOp(sym.tanh(sym.var("data")) * 2 + 1, [("inline_limit", 0)])


class Double(mx.autograd.Function):  # type: ignore[misc]
    def forward(self, value: Any) -> Any:
        return value * 2

    def backward(self, gradient: Any) -> Any:
        return gradient * 2


@cache
def fused(name: str, n: int) -> Any:
    """An executor for what the backend MKLDNN makes of a layer."""
    data = sym.var("data")
    scores = sym.var("scores", shape=(8 * n, 128, 128))
    layer, shape = {
        "conv": (sym.relu(sym.Convolution(data, kernel=(3, 3), num_filter=64)), (n, 64, 56, 56)),
        "fully_connected": (sym.relu(sym.FullyConnected(data, num_hidden=512)), (64 * n, 1024)),
        "selfatt_qk": (sym.contrib.interleaved_matmul_selfatt_qk(data, heads=8), (128, n, 1536)),
        "selfatt_valatt": (sym.contrib.interleaved_matmul_selfatt_valatt(data, scores, heads=8), (128, n, 1536)),
    }[name]
    symbol = layer.get_backend_symbol("MKLDNN_QUANTIZE" if "selfatt" in name else "MKLDNN")
    assert f"_sg_mkldnn_{name}" in symbol.tojson(), f"the backend leaves {name} as it is"
    return models.bound(symbol, *shape)


@cache
def graph(n: int) -> Any:
    """2000 n vertices with ten edges each, which hold their own numbers."""
    vertices = 2000 * n
    targets = numpy.sort((numpy.arange(vertices)[:, None] + 17 * numpy.arange(10)) % vertices).ravel()
    parts = numpy.arange(len(targets)), targets, numpy.arange(0, len(targets) + 1, 10)
    return nd.sparse.csr_matrix(parts, shape=(vertices, vertices), dtype="int64")


@cache
def first(count: int) -> Any:
    return nd.arange(count, dtype="int64")


def sample(n: int, *weights: Any) -> Any:
    call = contrib.dgl_csr_neighbor_non_uniform_sample if weights else contrib.dgl_csr_neighbor_uniform_sample
    options = {"num_args": 2 + len(weights), "num_hops": 2, "num_neighbor": 3, "max_num_vertices": 1500 * n}
    return call(graph(n), *weights, first(100 * n), **options)


@cache
def one_sample(n: int) -> tuple[Any, Any, int]:
    vertices, edges, _ = sample(n)
    return edges, vertices, int(vertices[-1].asscalar())


def compact(n: int) -> Any:
    edges, vertices, count = one_sample(n)
    return contrib.dgl_graph_compact(edges, vertices, graph_sizes=count, return_mapping=False)


def square(n: int) -> Any:
    """For work that is cubic in its side."""
    return definite(1, round(128 * n ** (1 / 3)))[0].as_np_ndarray()


def scatter(n: int) -> Any:
    target = table(n)
    return nd._internal._scatter_set_nd(target, x(100 * n, 1024), ids(512, 1, 100 * n), target.shape, out=target)


def calibrate(n: int) -> Any:
    """Its work is quadratic in the number of bins."""
    bins = 2 * round(500 * n**0.5) + 1
    return contrib.calibrate_entropy(x(bins), nd.linspace(-1, 1, bins + 1), 255)


CALLS: dict[str, Call] = {
    **{name: partial(epoch, name) for name in ITERATORS},
    **{f"_{name}": partial(run_both_passes, name) for name in ["foreach", "while_loop", "cond"]},
    "_sg_mkldnn_conv": lambda n: fused("conv", n).forward(),
    "_sg_mkldnn_fully_connected": lambda n: fused("fully_connected", n).forward(),
    "_sg_mkldnn_selfatt_qk": lambda n: fused("selfatt_qk", n).forward(),
    "_sg_mkldnn_selfatt_valatt": lambda n: fused("selfatt_valatt", n).forward(),
    "_CachedOp": lambda n: trained(cached_op(), table(n)),
    "Custom": lambda n: nd.Custom(table(n), op_type="halve"),
    "_CustomFunction": lambda n: trained(Double(), table(n)),
    "_set_value": lambda n: nd._internal._set_value(0.5, out=x(500000 * n)),
    "reset_arrays": lambda n: nd.reset_arrays(x(250001 * n), x(250002 * n), num_arrays=2),
    "_scatter_set_nd": scatter,
    "_cvimdecode": lambda n: mx.image.imdecode(jpeg(256 * n)),
    "_cvimread": lambda n: mx.image.imread(jpeg_file(256 * n)),
    "_npi_eig": lambda n: np.linalg.eig(square(n)),
    "_npi_tensorinv": lambda n: np.linalg.tensorinv(square(n), ind=1),
    "_npi_tensorsolve": lambda n: np.linalg.tensorsolve(square(n), square(n)[0]),
    "_npi_polyval": lambda n: np.polyval(x(8).as_np_ndarray(), table(n).as_np_ndarray()),
    "_np_diagflat": lambda n: np.diagflat(x(round(700 * n**0.5)).as_np_ndarray()),
    "_npi_diag_indices_from": lambda n: np.diag_indices_from(x(*[round(700 * n**0.5)] * 2).as_np_ndarray()),
    "_contrib_calibrate_entropy": calibrate,
    "_contrib_SparseEmbedding": lambda n: contrib.SparseEmbedding(
        ids(5000, 2000 * n), sparse("row_sparse", 5000, 256), 5000, 256
    ),
    "_sparse_retain": lambda n: nd.sparse.retain(sparse("row_sparse", 50000 * n, 32), first(25000 * n)),
    "_contrib_getnnz": lambda n: contrib.getnnz(graph(n), axis=1),
    "_contrib_edge_id": lambda n: contrib.edge_id(graph(n), first(2000 * n), first(2000 * n)),
    "_contrib_dgl_adjacency": lambda n: contrib.dgl_adjacency(graph(n)),
    "_contrib_dgl_subgraph": lambda n: contrib.dgl_subgraph(graph(n), first(1000 * n), return_mapping=True),
    "_contrib_dgl_graph_compact": compact,
    "_contrib_dgl_csr_neighbor_uniform_sample": sample,
    "_contrib_dgl_csr_neighbor_non_uniform_sample": lambda n: sample(n, x(2000 * n)),
}
