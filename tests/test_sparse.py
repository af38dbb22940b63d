"""Sparse arrays: each result has the original's storage type, and the values of the dense computation."""

import itertools
import pickle
import resource

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd

STYPES = ["default", "row_sparse", "csr"]


def matrix(seed, stype="default", shape=(6, 6), dtype="float32"):
    rng = np.random.RandomState(seed)
    values = rng.uniform(0.1, 0.9, shape) * (rng.rand(*shape) < 0.5) * (rng.rand(shape[0], 1) < 0.7)
    return nd.array(values * (1 if "float" in dtype else 9), dtype=dtype).tostype(stype)


def named(name):
    return getattr(nd._internal, name, None) or getattr(nd, name)


UNARY = "abs sqrt tanh relu negative round sign zeros_like _copy BlockGrad exp cos erf flatten transpose norm sum"
SCALAR = "_plus_scalar _minus_scalar _mul_scalar _equal_scalar _greater_scalar _lesser_equal_scalar _rminus_scalar"
BINARY = "elemwise_add elemwise_sub elemwise_mul _maximum _hypot _grad_add broadcast_mul broadcast_add add_n"
CALLS = {
    **{name: lambda a, b, name=name: named(name)(a) for name in UNARY.split()},
    **{
        f"{name} {scalar}": lambda a, b, name=name, scalar=scalar: named(name)(a, scalar=scalar)
        for name in SCALAR.split()
        for scalar in (0, 0.5)
    },
    **{name: lambda a, b, name=name: named(name)(a, b) for name in BINARY.split()},
    **{
        f"dot {flags}": lambda a, b, flags=flags: nd.dot(a, b, transpose_a=flags[0], transpose_b=flags[1])
        for flags in itertools.product([False, True], repeat=2)
    },
    **{
        f"{name} {axis}": lambda a, b, name=name, axis=axis: named(name)(a, axis=axis)
        for name in ("sum", "mean")
        for axis in (0, 1)
    },
    "scale rows": lambda a, b: nd.broadcast_mul(a, nd.arange(6).reshape(6, 1)),
    "scale columns": lambda a, b: nd.broadcast_div(a, nd.arange(1, 7)),
    "dot vector": lambda a, b: nd.dot(a, nd.arange(6).reshape(6, 1)),
    "clip": lambda a, b: nd.clip(a, 0, 0.5),
    "slice": lambda a, b: nd.slice(a, (1, -4), (5, 5)),
    "slice with steps": lambda a, b: nd.slice(a, (1,), (5,), (2,)),
    "take": lambda a, b: nd.take(a, nd.array([4, 9, 0, 4])),
    "concat": lambda a, b: nd.concat(a, b, dim=0),
    "where": lambda a, b: nd.where(a, nd.ones((6, 6)), nd.zeros((6, 6))),
}


def result_stypes(name):
    return [CALLS[name](matrix(1, a), matrix(2, b)).stype for a, b in itertools.product(STYPES, repeat=2)]


@pytest.mark.parametrize("name", CALLS)
def test_results_have_the_dense_values_and_the_originals_storage(original, name):
    expected = CALLS[name](matrix(1), matrix(2)).asnumpy()
    for a, b in itertools.product(STYPES, repeat=2):
        result = CALLS[name](matrix(1, a), matrix(2, b))
        np.testing.assert_allclose(result.asnumpy(), expected, 1e-5, 1e-6, err_msg=f"{a}, {b}")
        if result.stype != "default":
            result.check_format()
    assert result_stypes(name) == original(result_stypes, name)


@pytest.mark.parametrize("request_kind", ["write", "add"])
@pytest.mark.parametrize("name", ["tanh", "elemwise_mul", "dot (False, False)", "dot (True, False)", "slice", "sum 1"])
def test_gradients_are_the_dense_ones(name, request_kind):
    def gradients(a, b, stype):
        inputs = [matrix(1, a), matrix(2, b)]
        for array in inputs:
            array.attach_grad(request_kind, stype)
        for _ in range(2):
            with mx.autograd.record():
                result = CALLS[name](*inputs)
            result.backward(nd.arange(np.prod(result.shape)).reshape(result.shape))
        return [array.grad.asnumpy() for array in inputs]

    for stypes in itertools.product(STYPES, repeat=3):
        np.testing.assert_allclose(gradients(*stypes), gradients(*["default"] * 3), 1e-5, 1e-5, err_msg=str(stypes))


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "int64", "uint8"])
def test_conversions_keep_every_type(dtype):
    dense = matrix(3, dtype=dtype)
    for stype in STYPES[1:]:
        sparse = pickle.loads(pickle.dumps(dense.tostype(stype)))
        assert (sparse.stype, sparse.dtype) == (stype, dense.dtype)
        assert np.array_equal(nd.elemwise_add(sparse, sparse).asnumpy(), 2 * dense.asnumpy())
        assert np.array_equal(sparse.astype("float64").asnumpy(), dense.asnumpy())


def optimised(name, options, weight_stype):
    optimizer, weight = mx.optimizer.create(name, learning_rate=0.1, **options), (matrix(0) + 1).tostype(weight_stype)
    state = optimizer.create_state(0, weight)
    for step in range(3):
        optimizer.update(0, weight, matrix(step + 1, "row_sparse"), state)
    return weight.asnumpy()


@pytest.mark.parametrize("weight_stype", STYPES[:2])
@pytest.mark.parametrize(
    "name, options",
    [
        *[(name, {"wd": 0.1, "lazy_update": lazy}) for name in ("sgd", "adam") for lazy in (True, False)],
        *[("sgd", {"wd": 0.1, "momentum": 0.9, "lazy_update": lazy}) for lazy in (True, False)],
        ("ftrl", {}),
        ("adagrad", {}),
        ("groupadagrad", {}),
    ],
)
def test_optimizers_skip_the_rows_that_the_original_skips(original, name, options, weight_stype):
    expected = original(optimised, name, options, weight_stype)
    np.testing.assert_allclose(optimised(name, options, weight_stype), expected, 1e-4, 1e-6)


@pytest.mark.parametrize("hybrid", [False, True])
def test_a_step_on_a_huge_embedding_touches_only_its_rows(hybrid):
    """The table would take 5 GB. Pages that are never touched take no memory."""
    rows, peak = 10**7, lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    weight, ids, before = nd.empty((rows, 128)), nd.array([5, rows - 1, 5], dtype="int64"), peak()
    weight.attach_grad(stype="row_sparse")
    options = {"input_dim": rows, "output_dim": 128, "sparse_grad": True}
    embed = lambda *inputs: nd.Embedding(*inputs, **options)  # noqa: E731
    if hybrid:
        embed = nd.CachedOp(mx.sym.Embedding(mx.sym.var("ids"), mx.sym.var("weight"), **options))
    with mx.autograd.record():
        loss = embed(ids, weight) + embed(ids, weight)
    loss.backward()
    nd.sgd_mom_update(weight, weight.grad, nd.empty(weight.shape), lr=1, out=weight)
    assert weight.grad.indices.asnumpy().tolist() == [5, rows - 1]
    assert nd.take(weight, ids)[:, 0].asnumpy().tolist() == [-4, -2, -4]
    assert peak() - before < 1 << 29


def linear_model():
    data, weight = mx.sym.var("data", stype="csr"), mx.sym.var("weight", stype="row_sparse", shape=(6, 2))
    ids = mx.sym.contrib.SparseEmbedding(mx.sym.var("ids"), input_dim=4, output_dim=2, name="table")
    requests = {"weight": "write", "table_weight": "write"}
    executor = (mx.sym.dot(data, weight) * ids).simple_bind(mx.cpu(), requests, data=(6, 6), ids=(6,))
    values = {"data": matrix(1, "csr"), "weight": matrix(2, "row_sparse", (6, 2)), "ids": nd.array([0, 3, 3, 1, 0, 0])}
    executor.forward(is_train=True, table_weight=matrix(3, shape=(4, 2)), **values)
    executor.backward(nd.ones((6, 2)))
    arrays = [executor.outputs[0], executor.grad_dict["weight"], executor.grad_dict["table_weight"]]
    return [(array.stype, array.asnumpy().round(5).tolist()) for array in arrays]


def test_binding_infers_the_storage_of_gradients(original):
    assert linear_model() == original(linear_model)


def pulled_rows():
    store, target = mx.kv.create("local"), nd.zeros((6, 6), stype="row_sparse")
    store.init("w", (matrix(0) + 1).tostype("row_sparse"))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1))
    store.push("w", [matrix(seed, "row_sparse") for seed in (1, 2)])
    store.row_sparse_pull("w", out=target, row_ids=nd.array([[4, 1], [4, 2]]))
    return target.indices.asnumpy().tolist(), target.data.asnumpy().round(5).tolist()


def test_a_store_hands_out_rows(original):
    assert pulled_rows() == original(pulled_rows)


def test_retain_and_its_gradient():
    data, mask = matrix(1, "row_sparse"), np.isin(np.arange(6), [1, 4])[:, None]
    data.attach_grad()
    with mx.autograd.record():
        kept = nd.sparse.retain(data, nd.array([1, 4]))
    kept.backward(matrix(2))
    assert np.array_equal(kept.asnumpy(), data.asnumpy() * mask)
    assert np.array_equal(data.grad.asnumpy(), matrix(2).asnumpy() * mask)
    with pytest.raises(IndexError, match="_sparse_retain: the index 6 is outside 0..6"):
        nd.sparse.retain(data, nd.array([6])).asnumpy()


@pytest.mark.parametrize(
    "parts, cause",
    [
        (([1, 2], [0, 3], [0, 1, 2]), "index 3 is outside"),
        (([1, 2], [0, -1], [0, 1, 2]), "index -1 is outside"),
        (([1, 2], [0, 1], [0, 5, 2]), "indptr must rise"),
        (([1, 2], [0, 1], [0, 2]), "indptr has 2 items"),
        (([1], [0, 1], [0, 1, 2]), "2 indices need values"),
    ],
)
def test_parts_that_do_not_fit_are_refused(parts, cause, tmp_path):
    broken = nd.sparse.csr_matrix(parts, shape=(2, 3))
    uses = [broken.check_format, broken.asnumpy, lambda: nd.dot(broken, nd.ones((3, 1))).asnumpy()]
    for use in [*uses, lambda: nd.save(str(tmp_path / "broken"), broken)]:
        with pytest.raises(mx.MXNetError, match=cause):
            use()


def test_indices_need_not_ascend():
    rows = nd.sparse.row_sparse_array(([[1], [2]], [2, 0]), shape=(3, 1))
    assert (rows + rows * rows).asnumpy().tolist() == [[6], [0], [2]]
    with pytest.raises(mx.MXNetError, match="must ascend"):
        rows.check_format()


def graph():
    edges = matrix(5, "csr", (12, 12))
    return nd.sparse.csr_matrix((nd.arange(edges.data.size) + 1, edges.indices, edges.indptr), (12, 12), dtype="int64")


def parts(array):
    found = [array] if array.stype == "default" else [array.data, array.indices, array.indptr]
    return [part.asnumpy().tolist() for part in found]


def graph_results():
    whole, ids = graph(), lambda *values: nd.array(values, dtype="int64")
    results = [
        nd.contrib.getnnz(whole),
        nd.contrib.getnnz(whole, axis=1),
        nd.contrib.dgl_adjacency(whole),
        nd.contrib.edge_id(whole, ids(*range(12)), ids(*range(1, 12), 0)),
        *nd.contrib.dgl_subgraph(whole, ids(0, 2, 3, 7), ids(1, 5, 9), return_mapping=True),
    ]
    everything = {"num_args": 2, "num_hops": 2, "num_neighbor": 12, "max_num_vertices": 13}
    vertices, edges, hops = nd.contrib.dgl_csr_neighbor_uniform_sample(whole, ids(2), **everything)
    count = int(vertices[-1].asscalar())
    compact = nd.contrib.dgl_graph_compact(edges, vertices, graph_sizes=count, return_mapping=False)
    return [parts(array) for array in [*results, vertices[:count], edges, hops[:count], compact]]


def test_graph_operators_agree_with_the_original(original):
    assert graph_results() == original(graph_results)


def test_neighbours_are_sampled_by_their_weights():
    star = nd.sparse.csr_matrix(([7, 8, 9], [1, 2, 3], [0, 3, 3, 3, 3]), (4, 4), dtype="int64")
    seeds, weights = [nd.array([0], dtype="int64")] * 2000, nd.array([1, 0.6, 0.4, 0])
    mx.random.seed(1)
    samples = nd.contrib.dgl_csr_neighbor_non_uniform_sample(star, weights, *seeds, num_neighbor=1, max_num_vertices=2)
    chosen = [vertices.asnumpy()[1] for vertices in samples[:2000]]
    np.testing.assert_allclose(np.bincount(chosen, minlength=4) / 2000, [0, 0.6, 0.4, 0], atol=0.04)
    assert samples[2000].data.asscalar() == chosen[0] + 6
    assert samples[4000].asnumpy().tolist() == weights.asnumpy()[[0, chosen[0]]].tolist()


def formats_of_results():
    x, dense = mx.nd.ones((3, 2)).tostype("row_sparse"), mx.nd.ones((3, 2))
    kept = [mx.nd.contrib.round_ste(x), mx.nd.contrib.gradientmultiplier(x, scalar=2), mx.nd.random.uniform_like(x)]
    updated = [mx.nd.sgd_update(x, x, lr=1), mx.nd.sgd_update(x, dense, lr=1), mx.nd.signsgd_update(x, x, lr=1)]
    return [result.stype for result in kept + updated]


def test_results_are_as_sparse_as_the_originals(original):
    assert formats_of_results() == original(formats_of_results)
