"""Ordinary mistakes, and files that pass a limit, get an error that names the cause. Then work goes on."""

import json

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd
from mxnet.ndarray import array, contrib, ones, random, sparse

NAN = np.nan
IMAGES, STEPS = (1, 4, 6, 6), (3, 2, 5)


def written(key, value=1, kind=nd):
    target = kind.zeros((3, 3))
    target[key] = value
    return target


def gradient(compute, head=None):
    x = ones((2, 3))
    x.attach_grad()
    with mx.autograd.record():
        y = compute(x)
    y.backward(head)
    return x.grad


def convolved(weight=(4, 4, 3, 3), operator=nd.Convolution, **changes):
    return operator(ones(IMAGES), ones(weight), **{"kernel": (3, 3), "num_filter": 4, "no_bias": True, **changes})


def nested_loops(depth):
    x = mx.sym.var("x")

    def body(level):
        inner = (lambda: x + 1) if level == 0 else (lambda: body(level - 1))
        return mx.sym.contrib.cond(x, inner, lambda: x * 2)

    return body(depth - 1)


def loaded(*nodes):
    return mx.sym.load_json(json.dumps({"nodes": [{"op": "null", "name": "x"}, *nodes], "heads": [[len(nodes), 0]]}))


MISTAKES = {
    "take": (lambda: nd.take(ones(3), array([3]), mode="raise"), "3 is out of"),
    "gather_nd": (lambda: nd.gather_nd(ones((2, 2)), array([[0], [2]])), "2 is out of"),
    "scatter_nd": (lambda: nd.scatter_nd(ones(1), array([[7]]), (3,)), "7 is out of"),
    "NaN index": (lambda: nd.gather_nd(ones(3), array([[NAN]])), "NaN"),
    "written row": (lambda: written([0, -4]), "-4 is out of"),
    "np written row": (lambda: written([3], kind=mx.np), "3 is out of"),
    "np read row": (lambda: mx.np.ones(3)[mx.np.array([5], dtype="int32")], "5 is out of"),
    "np mask": (lambda: mx.np.ones(3)[mx.np.ones(4) > 0], "match|mask|shape"),
    "index_copy": (lambda: contrib.index_copy(ones((2, 2)), array([2]), ones((1, 2))), "2 is out of"),
    "sparse Embedding": (lambda: nd.Embedding(array([4]), ones((4, 2)).tostype("row_sparse"), 4, 2), "4 is outside"),
    "retain": (lambda: sparse.retain(ones((2, 2)).tostype("row_sparse"), array([-1])), "-1 is outside"),
    "csr column": (lambda: sparse.csr_matrix(([1], [4], [0, 1]), (1, 4)).tostype("default"), "4|column"),
    "csr order": (lambda: nd.dot(sparse.csr_matrix(([1, 1], [0, 1], [0, 2, 1]), (2, 2)), ones((2, 2))), "indptr"),
    "row index": (lambda: sparse.row_sparse_array(([[1]], [9]), (2, 1)) + ones((2, 1)), "9|row"),
    "region's image": (
        lambda: contrib.ROIAlign(ones(IMAGES), array([[1, 0, 0, 2, 2]]), (2, 2), 1),
        "1 is out of|image",
    ),
    "NaN region": (lambda: contrib.ROIAlign(ones(IMAGES), array([[0, 0, 0, NAN, 2]]), (2, 2), 1), "NaN|finite"),
    "cross entropy": (lambda: nd.softmax_cross_entropy(ones((1, 3)), array([3])), "label 3"),
    "CTC label": (lambda: nd.ctc_loss(ones(STEPS), array([[1, 5], [1, 1]])), "label 5"),
    "CTC length": (lambda: nd.ctc_loss(ones(STEPS), ones((2, 1)), array([4, 1]), use_data_lengths=True), "is 4"),
    "mask length": (lambda: nd.SequenceMask(ones(STEPS), array([NAN, 1]), True), "is NaN"),
    "reverse length": (lambda: nd.SequenceReverse(ones(STEPS), array([4, 1]), True), "is 4"),
    "softmax length": (lambda: nd.softmax(ones((1, 3)), array([-1], dtype="int32"), use_length=True), "length -1"),
    "repeated axis": (lambda: nd.sum(ones((2, 3)), axis=(0, -2)), "twice"),
    "axis": (lambda: nd.softmax(ones((2, 3)), axis=2), "axis 2"),
    "k": (lambda: nd.topk(ones(3), k=4), "4"),
    "split": (lambda: nd.split(ones((1, 5)), 2), "5"),
    "step": (lambda: nd.slice(ones(3), (0,), (2,), (0,)), "step"),
    "arange step": (lambda: nd.arange(0, 1, 0), "step"),
    "arange NaN": (lambda: nd.arange(0, NAN), "NaN"),
    "groups": (lambda: convolved(num_group=3), "group"),
    "no groups": (lambda: convolved(num_group=0), "group"),
    "stride": (lambda: convolved(stride=(0, 1)), "stride"),
    "dilation": (lambda: convolved(dilate=(9, 9)), "kernel"),
    "transposed padding": (lambda: convolved(operator=nd.Deconvolution, pad=(9, 9)), "pad"),
    "GroupNorm": (lambda: nd.GroupNorm(ones(IMAGES), ones(3), ones(3), num_groups=3), "group"),
    "pooling": (lambda: nd.Pooling(ones(IMAGES), kernel=(7, 7)), "kernel"),
    "reflection": (lambda: nd.pad(ones(IMAGES), "reflect", (0, 0, 0, 0, 6, 0, 0, 0)), "6"),
    "block size": (lambda: nd.depth_to_space(ones(IMAGES), 0), "block"),
    "bins": (lambda: nd.histogram(ones(3), array([2, 1, 3]))[0], "bin|edge"),
    "not positive definite": (lambda: nd.linalg.potrf(-ones((2, 2))), "positive"),
    "singular": (lambda: nd.linalg.inverse(ones((2, 2))), "singular"),
    "max of nothing": (lambda: mx.np.ones((0, 2)).max(0), "empty|no element|zero"),
    "deviation": (lambda: random.normal(0, -1), "-1"),
    "gamma": (lambda: random.gamma(-1), "-1"),
    "NaN gamma": (lambda: random.gamma(NAN), "NaN"),
    "weights": (lambda: random.multinomial(array([0, 0]), get_prob=True)[1], "sum|probab"),
    "choice": (lambda: mx.np.random.choice(3, 4, replace=False), "4"),
    "distinct samples": (lambda: nd._internal._sample_unique_zipfian(3, shape=(1, 4))[0], "4"),
    "dropout": (lambda: nd.Dropout(ones(3), 1.5, mode="always"), "1.5"),
    "head gradient": (lambda: gradient(nd.relu, ones(4)), "shape"),
    "optimizer state": (lambda: nd.sgd_mom_update(ones(3), ones(3), ones(2), lr=1), "shape"),
    "output's type": (lambda: nd.relu(ones(3), out=ones(3, dtype="int8")), "type"),
    "memory": (lambda: ones((2**20, 2**20, 2**10)).sum(), "out of memory"),
    "size": (lambda: nd.tile(ones((1, 1, 1)), (2**30,) * 3), "too large"),
    "rank": (lambda: ones(1).reshape((1,) * 33), "limit of 32"),
    "JSON nesting": (lambda: mx.sym.load_json("[" * 100000), "recursion limit"),
    "subgraph nesting": (lambda: nested_loops(25), "limit of 24"),
    "graph size": (
        lambda: loaded(*[{"op": "split", "name": "s", "attrs": {"num_outputs": "1000000"}, "inputs": [[0, 0]]}] * 999),
        "limit of 4194304",
    ),
    "unlisted inputs": (
        lambda: loaded({"op": "add_n", "name": "s", "attrs": {"num_args": "1000000"}, "inputs": [[0, 0]]}),
        "but has 1",
    ),
    "cycle": (lambda: loaded({"op": "relu", "name": "r", "inputs": [[1, 0]]}), "no output of an earlier node"),
    "image size": (
        lambda: mx.image.imdecode(
            b"BM" + bytes(8) + np.int32([54, 40, 2**15, 2**15, 24 << 16 | 1, 0] + [0] * 5).tobytes()
        ),
        "pixels",
    ),
}


@pytest.mark.parametrize(("mistake", "cause"), MISTAKES.values(), ids=list(MISTAKES))
def test_it_is_named_and_work_goes_on(mistake, cause):
    with mx.np_shape(), pytest.raises((mx.MXNetError, IndexError, ValueError), match=cause):
        mistake().asnumpy()
    nd.waitall()
    assert nd.dot(ones(3), ones(3)).asscalar() == 3


def test_a_failed_write_leaves_the_array_as_it_was():
    x = nd.arange(4)
    with pytest.raises(IndexError):
        x[[0, 9]] = 7
        x.asnumpy()
    assert x.asnumpy().tolist() == [0, 1, 2, 3]


def test_the_deepest_subgraphs_can_be_saved_and_run():
    symbol = mx.sym.load_json(nested_loops(24).tojson())
    assert symbol.bind(mx.cpu(), [ones(1)] * len(symbol.list_arguments())).forward()[0].asscalar() == 2
