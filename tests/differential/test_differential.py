"""A short, fixed part of search.py: a few calls of every operator, and every operator on empty arrays."""

import numpy as np
import pytest
from calls import Calls
from excuses import excuse_for
from judging import differences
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
    assert_none(found for call in emptied for found in differences(*libraries, call, ["gradient"], excuse_for))


def test_sparse_results_are_compared(libraries, calls):
    """A slip in reading them would look like a refusal by both libraries."""
    call = calls.plain("negative", calls.cases["negative"][0], np.random.RandomState(0), seed=0)
    call.storage = ["row_sparse"]
    assert [library.observe_afresh(call, "forward")[0].storage for library in libraries] == ["row_sparse"] * 2


def test_a_difference_is_found(libraries, calls):
    """Without its excuse, the original's product of nothing is one."""
    call = next(calls.emptied("_np_prod"))
    assert [found.kind for found in differences(*libraries, call, [], lambda _: None)] == ["values"]
