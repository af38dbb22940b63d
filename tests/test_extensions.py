"""MXLoadLib, with the library in capi-tests/extension."""

import ctypes
import gc
import json
import subprocess

import mxnet as mx
import numpy as np
import pytest
from libraries import ROOT
from running import registry

S, X = mx.sym, [[1.0, -2.0, 3.0]]


def build(path, *flags):
    checks = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    source = ROOT / "capi-tests/extension/library.c"
    subprocess.run(["cc", *checks, "-shared", "-fPIC", *flags, source, "-o", path], check=True)
    return str(path)


@pytest.fixture(scope="module", autouse=True)
def library(tmp_path_factory):
    path = build(tmp_path_factory.mktemp("extension") / "library.so")
    # Loading cannot be undone. Other tests must still see the registry, and the front end's functions, as they were.
    registry()
    functions = {module: dict(vars(module)) for module in (mx.nd, mx.sym)}
    mx.library.load(path, verbose=False)
    yield path
    for module, before in functions.items():
        vars(module).update(before)


def assert_holds(array, expected):
    np.testing.assert_array_equal(array.asnumpy(), expected)


def test_an_operator_computes_and_is_differentiated_in_calls_and_in_plans():
    x, slope = mx.nd.array(X), mx.nd.ones((1, 3))
    x.attach_grad()
    with mx.autograd.record():
        y = mx.nd.times(x, factor=3) ** 2
    y.backward()
    assert_holds(y, 9 * np.square(X))
    assert_holds(x.grad, np.multiply(X, 18))
    symbol = S.load_json((S.times(S.var("x"), factor=3) ** 2).tojson())
    executor = symbol.bind(mx.cpu(), [x], [slope], grad_req="add")
    executor.forward(is_train=True)
    executor.backward(mx.nd.ones((1, 3)))
    assert_holds(slope, np.multiply(X, 18) + 1)


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_an_operator_takes_and_gives_sparse_arrays(stype):
    dense = np.array([[0, 0, 0], [1, 0, 2]])
    result = mx.nd.times(mx.nd.array(dense).tostype(stype), factor=3)
    assert result.stype == stype
    assert_holds(result, 3 * dense)


def test_an_operator_infers_and_updates_an_auxiliary_state():
    symbol = S.tally(S.var("x"), S.var("total"))
    assert symbol.list_auxiliary_states() == ["total"]
    executor = symbol.simple_bind(mx.cpu(), "null", x=(1, 3))
    executor.forward(x=mx.nd.array(X))
    assert_holds(executor.forward()[0], np.multiply(X, 2))
    assert_holds(executor.aux_dict["total"], np.multiply(X, 2))


def test_each_executor_has_a_state_for_as_long_as_it_lives(library):
    def live_states():
        gc.collect()
        mx.nd.waitall()
        return ctypes.CDLL(library).count_live_states()

    before, symbol = live_states(), S.counted(S.var("x"))
    first, second = (symbol.bind(mx.cpu(), [mx.nd.array(X)], [mx.nd.zeros((1, 3))]) for _ in range(2))
    for calls in (1, 2, 3):
        assert_holds(first.forward(is_train=True)[0], np.multiply(X, calls))
        first.backward(mx.nd.ones((1, 3)))
        assert_holds(first.grad_arrays[0], [[calls] * 3])
    assert_holds(second.forward()[0], X)
    assert live_states() == before + 2
    del first, second
    assert live_states() == before


def test_recorded_calls_do_not_share_a_state():
    x, function = mx.nd.array(X), mx.nd.CachedOp(S.counted(S.var("x")))
    x.attach_grad()
    with mx.autograd.record():
        y = function(function(x))
    y.backward()
    assert_holds(y, X)
    assert_holds(x.grad, [[1, 1, 1]])


def draws(library):
    mx.library.load(library, verbose=False)
    mx.random.seed(11)
    return mx.nd.draw(mx.nd.zeros(1024)).asnumpy()


def test_the_random_streams_are_the_originals(original, library):
    try:
        np.testing.assert_array_equal(draws(library), original(draws, library))
    finally:
        original.close()


def operators_in(symbol):
    return [node["op"] for node in json.loads(symbol.tojson())["nodes"] if node["op"] != "null"]


@pytest.mark.parametrize(
    ("backend", "options", "expected"),
    [
        ("by_labels", {}, ["group"]),
        ("by_labels", {"apart": 1}, ["group"] * 3),
        ("by_labels", {"reject": 1}, ["negative"] * 3),
        ("by_selector", {}, ["group"] * 2),
    ],
)
def test_a_partitioner_groups_nodes(backend, options, expected):
    symbol, arguments = S.negative(S.negative(S.negative(S.var("x") * 2))), {"x": mx.nd.array(X)}
    grouped = S.load_json(symbol.optimize_for(backend, arguments, **options).tojson())
    assert operators_in(grouped) == ["_mul_scalar", *expected]
    assert (grouped.attr("__ext_shape__"), grouped.attr("__ext_dtype__")) == ("[[1,3]]", "[0]")
    assert_holds(grouped.bind(mx.cpu(), arguments).forward()[0], np.multiply(X, -2))


def test_a_pass_rewrites_a_symbol_and_adds_an_array():
    arguments = {"x": mx.nd.array(X)}
    symbol = S.exp(S.var("x")).optimize_for("add_doubled", arguments)
    assert_holds(symbol.bind(mx.cpu(), arguments).forward()[0], np.multiply(X, 3))


@pytest.mark.parametrize("stype", ["default", "csr", "row_sparse"])
def test_a_library_sees_weights_of_any_format_and_changes_only_what_it_writes(stype):
    dense = np.array([[0, 0, 0], [1, 0, 2]])
    weight = mx.nd.array(dense).tostype(stype)
    S.negative(S.var("x")).optimize_for("by_labels", {"x": weight})
    arguments = {"x": weight}
    S.exp(S.var("x")).optimize_for("add_doubled", arguments)
    assert_holds(arguments["doubled"], 2 * dense)
    assert_holds(weight, dense)
    S.exp(S.var("x")).optimize_for("add_doubled", {"x": weight}, mark=1)
    assert_holds(weight, [[7, 0, 0], [1, 0, 2]])


def backward_through_draw(x):
    x.attach_grad()
    with mx.autograd.record():
        y = mx.nd.draw(x)
    y.backward()


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda x: mx.nd.times(x), "parseAttrs failed: it needs a factor$"),
        (lambda x: mx.nd.times(x, factor=1, outputs=-1), "-1 outputs"),
        (lambda x: mx.nd.times(x, x, factor=1), "was given 2"),
        (lambda x: mx.nd.times(x.astype("int32"), factor=1), "inferType failed: it takes only floats;"),
        (lambda x: mx.nd.times(x * np.nan, factor=1).asnumpy(), "forward failed: it met a NaN$"),
        (lambda x: mx.nd.tally(x, x[0]), "shape"),
        (lambda x: mx.nd.tally(x, x + 1, target=2), r"cannot write to \[2\]"),
        (lambda x: mx.nd.draw(x, storage=2).asnumpy(), "it keeps the storage type"),
        (lambda x: mx.nd.group(), "no subgraph"),
        (backward_through_draw, "no gradient"),
        (lambda x: S.var("x").optimize_for("add_doubled"), "it needs an argument"),
        (lambda x: S.var("x").optimize_for("add_doubled", {"x": x}, type=99), "99"),
    ],
)
def test_a_mistake_is_named(mistake, cause):
    with pytest.raises((mx.MXNetError, NotImplementedError), match=cause):
        mistake(mx.nd.array(X))


def test_a_library_of_another_version_is_refused(tmp_path):
    with pytest.raises(mx.MXNetError, match="version 7 of lib_api.h, not 11"):
        mx.library.load(build(tmp_path / "old.so", "-DVERSION=7"))
