"""The calls that sweep.py times, by family. Each takes `n`, a factor on its work. Inputs are made once, and kept."""

from __future__ import annotations

from functools import cache
from typing import Any, Callable

import mxnet as mx
import numpy
from mxnet import nd, np

Call = Callable[[int], Any]
RNG = numpy.random.RandomState(0)
contrib, linalg = nd.contrib, nd.linalg


@cache
def x(*shape: int, dtype: str = "float32") -> Any:
    return nd.array(RNG.uniform(0.1, 1, shape) * (1 if "float" in dtype else 100), dtype=dtype)


@cache
def ids(bound: int, *shape: int, dtype: str = "float32") -> Any:
    return nd.array(RNG.randint(bound, size=shape), dtype=dtype)


@cache
def boxes(*shape: int, before: tuple[int, ...] = (), scale: int = 1) -> Any:
    """Each row starts with whole numbers below the bounds in `before`, or with a score for 0."""
    corners = RNG.uniform(0, 0.7, (*shape, 2))
    heads = [RNG.randint(bound, size=(*shape, 1)) if bound else RNG.rand(*shape, 1) for bound in before]
    return nd.array(numpy.concatenate([*heads, scale * corners, scale * (corners + RNG.uniform(0.02, 0.3))], -1))


@cache
def definite(count: int, side: int) -> Any:
    return linalg.syrk(x(count, side, side)) + nd.eye(side) * side


@cache
def sparse(stype: str, rows: int, columns: int, variant: int = 0) -> Any:
    kept = RNG.rand(rows, columns if stype == "csr" else 1) < 0.02
    return nd.array(RNG.rand(rows, columns) * kept).tostype(stype)


def table(n: int, dtype: str = "float32") -> Any:
    return x(512 * n, 1024, dtype=dtype)


def images(n: int, channels: int = 64) -> Any:
    return x(2 * n, channels, 56, 56)


def grid(n: int, dtype: str = "float32") -> Any:
    return table(n, dtype).as_np_ndarray()


def per_channel(count: int) -> list[Any]:
    return [x(64, *[1] * extra).reshape(-1) for extra in range(count)]


def trained(call: Callable[..., Any], *inputs: Any, **options: Any) -> None:
    """Forward and backward, with a gradient for the first input."""
    if inputs[0].grad is None:
        inputs[0].attach_grad()
    with mx.autograd.record():
        output = call(*inputs, **options)
    output.backward()


def convolve(n: int, side: int, groups: int = 1, call: Callable[..., Any] = nd.Convolution, **more: Any) -> Any:
    options = {"kernel": (side, side), "pad": (side // 2,) * 2, "num_filter": 64, "num_group": groups, "no_bias": True}
    return call(images(n), x(64, 64 // groups, side, side), **options, **more)


def recur(n: int, mode: str, gates: int) -> Any:
    states = [x(1, 32, 256)] * (1 + (mode == "lstm"))
    return nd.RNN(x(10 * n, 32, 256), x(gates * 256 * 514) / 99, *states, state_size=256, num_layers=1, mode=mode)


def update(call: Callable[..., Any], n: int, states: int, **more: Any) -> None:
    weight, *others = (x(512 * n * 1024, *[1] * extra).reshape(-1) for extra in range(2 + states))
    call(weight, *others, lr=1e-6, out=weight, **more)


REGIONS = {"pooled_size": (7, 7), "spatial_scale": 1 / 8}
SENSITIVE = {"spatial_scale": 1 / 8, "output_dim": 4, "pooled_size": 4, "group_size": 4}
DEFORMED = {"kernel": (3, 3), "pad": (1, 1), "num_filter": 64, "no_bias": True}
FAMILIES: dict[str, dict[str, Call]] = {
    "elementwise": {
        "add": lambda n: table(n) + table(n),
        "scale": lambda n: table(n) * 2,
        "broadcast": lambda n: table(n) * x(1024),
        "broadcast over colours": lambda n: x(200000 * n, 3) - x(3),
        "exp": lambda n: nd.exp(table(n)),
        "sin": lambda n: nd.sin(table(n)),
        "erf": lambda n: nd.erf(table(n)),
        "power": lambda n: table(n) ** 1.7,
        "integers": lambda n: table(n, "int32") + table(n, "int32"),
        "float16": lambda n: table(n, "float16") * table(n, "float16"),
        "cast": lambda n: table(n, "uint8").astype("float32"),
        "where": lambda n: nd.where(table(n), table(n), table(n)),
    },
    "reductions": {
        "sum": lambda n: table(n).sum(),
        "columns": lambda n: table(n).mean(0),
        "max": lambda n: table(n).max(1),
        "argmax": lambda n: table(n).argmax(1),
        "norm": lambda n: table(n).norm(axis=1),
        "cumsum": lambda n: nd.cumsum(table(n), axis=1),
        "sort": lambda n: x(64 * n, 1024).sort(),
        "topk": lambda n: table(n).topk(k=5),
    },
    "shapes": {
        "transpose": lambda n: images(n).transpose((0, 2, 3, 1)),
        "concat": lambda n: nd.concat(table(n), table(n), dim=1),
        "split": lambda n: table(n).split(4, axis=1),
        "slice": lambda n: table(n).slice((None, 100), (None, 900)),
        "tile": lambda n: x(128 * n, 512).tile((2, 2)),
        "pad": lambda n: images(n).pad("reflect", (0, 0, 0, 0, 2, 2, 2, 2)),
    },
    "indexing": {
        "take": lambda n: table(1).take(ids(512, 512 * n)),
        "embedding": lambda n: trained(lambda w: nd.Embedding(ids(5000, 2000 * n), w, 5000, 256), x(5000, 256)),
        "pick": lambda n: x(20000 * n, 16).pick(ids(16, 20000 * n)),
        "gather_nd": lambda n: nd.gather_nd(table(1), ids(512, 2, 50000 * n)),
        "one_hot": lambda n: ids(100, 5000 * n).one_hot(100),
    },
    "layers": {
        "dense": lambda n: trained(nd.FullyConnected, x(64 * n, 1024), table(1), num_hidden=512, no_bias=True),
        "batch_dot": lambda n: nd.batch_dot(x(12 * n, 128, 64), x(12 * n, 64, 128)),
        "tiny products": lambda n: nd.batch_dot(x(5000 * n, 4, 4), x(5000 * n, 4, 4)),
        "thin product": lambda n: nd.dot(x(3, 100000 * n), x(100000 * n, 3)),
        "one row": lambda n: nd.dot(x(1, 512 * n), table(n)),
        "3x3": lambda n: convolve(n, 3),
        "1x1": lambda n: convolve(n, 1),
        "5x5, strided": lambda n: convolve(n, 5, stride=(2, 2)),
        "depthwise": lambda n: convolve(n, 3, 64),
        "grouped": lambda n: convolve(n, 3, 16),
        "transposed": lambda n: convolve(n, 2, call=nd.Deconvolution, stride=(2, 2)),
        "pooling": lambda n: trained(nd.Pooling, images(n), kernel=(3, 3), stride=(2, 2)),
        "BatchNorm": lambda n: trained(nd.BatchNorm, images(n), *per_channel(4)),
        "LayerNorm": lambda n: trained(nd.LayerNorm, table(n), x(1024), x(1024)),
        "InstanceNorm": lambda n: nd.InstanceNorm(images(n), *per_channel(2)),
        "LRN": lambda n: nd.LRN(images(n), nsize=5),
        "softmax": lambda n: trained(nd.softmax, table(n)),
        "masked softmax": lambda n: nd.softmax(table(n), ids(1024, 512 * n, dtype="int32"), use_length=True),
        "dropout": lambda n: nd.Dropout(table(n), mode="always"),
    },
    "sequences": {
        "LSTM": lambda n: recur(n, "lstm", 4),
        "GRU": lambda n: recur(n, "gru", 3),
        "mask": lambda n: nd.SequenceMask(x(50 * n, 32, 256), ids(50, 32), True),
        "CTC": lambda n: nd.ctc_loss(x(100, 8 * n, 30), ids(29, 8 * n, 20) + 1),
    },
    "losses": {
        "SoftmaxOutput": lambda n: trained(nd.SoftmaxOutput, table(n), ids(1024, 512 * n)),
        "regression": lambda n: trained(nd.LogisticRegressionOutput, table(n), table(n)),
    },
    "optimizers": {
        "sgd": lambda n: update(nd.sgd_mom_update, n, 1, momentum=0.9),
        "adam": lambda n: update(nd.adam_update, n, 2),
    },
    "random": {
        "uniform": lambda n: nd.random.uniform(shape=500000 * n),
        "normal": lambda n: nd.random.normal(shape=500000 * n),
        "gamma": lambda n: nd.random.gamma(2, shape=100000 * n),
        "multinomial": lambda n: nd.random.multinomial(x(1000 * n, 100).softmax(), shape=10),
        "shuffle": lambda n: nd.shuffle(x(100000 * n)),
    },
    "linalg": {
        "gemm2": lambda n: linalg.gemm2(definite(4 * n, 128), definite(4 * n, 128)),
        "potrf": lambda n: linalg.potrf(definite(4 * n, 128)),
        "trsm": lambda n: linalg.trsm(definite(4 * n, 128), definite(4 * n, 128)),
        "inverse": lambda n: linalg.inverse(definite(4 * n, 128)),
        "small inverses": lambda n: linalg.inverse(definite(2000 * n, 4)),
        "syevd": lambda n: linalg.syevd(definite(2 * n, 128)),
    },
    "vision": {
        "upsampling": lambda n: nd.UpSampling(images(n), scale=2, sample_type="nearest"),
        "resize": lambda n: contrib.BilinearResize2D(images(n), height=80, width=80),
        "sampler": lambda n: nd.BilinearSampler(images(n), images(n, 2)),
        "ROIAlign": lambda n: contrib.ROIAlign(images(1), boxes(30 * n, before=(2,), scale=448), **REGIONS),
        "ROIPooling": lambda n: nd.ROIPooling(images(1), boxes(30 * n, before=(2,), scale=448), **REGIONS),
        "RROIAlign": lambda n: contrib.RROIAlign(images(1), boxes(30 * n, before=(2, 90), scale=448), **REGIONS),
        "PSROIPooling": lambda n: contrib.PSROIPooling(images(1), boxes(300 * n, before=(2,), scale=448), **SENSITIVE),
        "deformable": lambda n: contrib.DeformableConvolution(images(n), images(n, 18), x(64, 64, 3, 3), **DEFORMED),
    },
    "detection": {
        "suppression": lambda n: contrib.box_nms(boxes(n, 2000, before=(20, 0)), id_index=0),
        "overlaps": lambda n: contrib.box_iou(boxes(2000 * n), boxes(100)),
        "decoding": lambda n: contrib.box_decode(x(4 * n, 8000, 4), boxes(1, 8000)),
        "targets": lambda n: contrib.MultiBoxTarget(boxes(1, 8000), boxes(n, 20, before=(20,)), x(n, 21, 8000)),
    },
    "images": {
        "to_tensor": lambda n: nd.image.to_tensor(x(2 * n, 224, 224, 3, dtype="uint8")),
        "normalize": lambda n: nd.image.normalize(x(2 * n, 3, 224, 224), (0.4,) * 3, (0.2,) * 3),
        "resize": lambda n: nd.image.resize(x(2 * n, 375, 500, 3, dtype="uint8"), (224, 224)),
    },
    "sparse": {
        "dot": lambda n: nd.dot(sparse("csr", 500 * n, 2000), x(2000, 64)),
        "transposed dot": lambda n: nd.dot(sparse("csr", 500 * n, 2000), x(500 * n, 64), transpose_a=True),
        "add": lambda n: sparse("csr", 500 * n, 2000) + sparse("csr", 500 * n, 2000, variant=1),
        "compress": lambda n: (table(n) > 0.98).tostype("csr"),
        "update": lambda n: nd.sgd_update(w := x(50000 * n, 32), sparse("row_sparse", *w.shape), lr=1e-6, out=w),
    },
    "quantized": {
        "quantize": lambda n: contrib.quantize_v2(table(n), out_type="int8"),
        "dequantize": lambda n: contrib.dequantize(table(n, "int8"), -x(1), x(1)),
    },
    "numpy": {
        "compare": lambda n: grid(n) > 0.5,
        "isnan": lambda n: np.isnan(grid(n)),
        "nan_to_num": lambda n: np.nan_to_num(grid(n)),
        "std": lambda n: grid(n).std(1),
        "dot": lambda n: np.dot(grid(n), grid(1).T),
        "einsum": lambda n: np.einsum("ij,ij->i", grid(n), grid(n)),
        "mask": lambda n: grid(n)[grid(n) > 0.5],
        "bincount": lambda n: np.bincount(grid(n, "int32").reshape(-1)),
        "roll": lambda n: np.roll(grid(n), 3, 1),
        "uniform": lambda n: np.random.uniform(size=500000 * n),
        "normal": lambda n: np.random.normal(size=500000 * n),
        "choice": lambda n: np.random.choice(1000, 100000 * n),
        "svd": lambda n: np.linalg.svd(definite(n, 128).as_np_ndarray()),
        "solve": lambda n: np.linalg.solve(*[definite(4 * n, 128).as_np_ndarray()] * 2),
        "small eigh": lambda n: np.linalg.eigh(definite(1000 * n, 4).as_np_ndarray()),
    },
}
