"""A short, fixed part of search.py: a few calls of every operator, and every operator on empty arrays."""

import numpy as np
import pytest
from calls import Calls
from judging import Difference, differences
from known_differences import is_known, is_right
from observing import Result
from search import both_libraries, search

CALLS_OF_EACH = 4


@pytest.fixture(scope="module")
def libraries():
    with both_libraries() as pair:
        yield pair


@pytest.fixture(scope="module")
def calls(libraries):
    return Calls(libraries[0].registry)


def assert_none(found):
    report = "\n".join(map(str, found))
    assert not report, report


def test_random_calls_give_what_the_original_gives(libraries, calls):
    assert_none(
        search(libraries, (calls.draw(name, number) for name in calls.cases for number in range(CALLS_OF_EACH)))
    )


def test_empty_arrays_give_what_the_original_gives(libraries, calls):
    emptied = (call for name in calls.cases for call in calls.emptied(name))
    assert_none(found for call in emptied for found in differences(*libraries, call, ["gradient"], is_known))


def test_sparse_results_are_compared(libraries, calls):
    """A slip in reading them would look like a refusal by both libraries."""
    call = calls.plain("negative", calls.cases["negative"][0], np.random.RandomState(0), seed=0)
    call.storage = ["row_sparse"]
    assert [library.observe_afresh(call, "forward")[0].storage for library in libraries] == ["row_sparse"] * 2


def test_a_difference_is_found(libraries, calls):
    """Unless it is known, the original's product of nothing is a difference."""
    call = next(calls.emptied("_np_prod"))
    assert [found.kind for found in differences(*libraries, call, [], lambda _: None)] == ["values"]


@pytest.mark.parametrize(
    ("operator", "aspect"),
    [
        *[(name, "forward") for name in ["_full", "_arange", "_npi_arange", "softmax_cross_entropy"]],
        *[(f"_contrib_quantized_{name}", "forward") for name in ["conv", "fully_connected", "rnn"]],
        *[(name, "gradient") for name in ["_npi_matmul", "_npi_einsum", "softmax_cross_entropy"]],
    ],
)
def test_a_known_difference_takes_only_the_right_value(libraries, calls, operator, aspect):
    case = next(case for case in calls.cases[operator] if case.error is None)
    call = calls.plain(operator, case, np.random.RandomState(0), seed=0)
    right = libraries[1].observe_afresh(call, aspect)[0].values

    def difference(values):
        return Difference(call, aspect, "values", "", [Result(values, "default")], 0, 2e-4, values, right, values.size)

    assert is_right(difference(right)) and not is_known(difference(right + 3))
