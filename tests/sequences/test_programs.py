"""Seeded programs do the same here as on the original. search_programs.py tries more of them."""

import comparison
import pytest

PER_TEST = 100


@pytest.mark.parametrize("first", range(0, 3 * PER_TEST, PER_TEST))
def test_values_formats_and_refusals_agree(original, first):
    differences = comparison.differences(original, range(first, first + PER_TEST))
    assert [f"{seed}: {steps[-1]}: {difference}" for seed, steps, difference in differences] == []
