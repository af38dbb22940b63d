"""What the table cannot say about samplers: their distributions, and their exact streams."""

import math
import os
import subprocess
import sys

import mxnet as mx
import numpy as np
import pytest

COUNT = 200_000


def seeded_draws(dtype):
    mx.random.seed(11)
    draws = []
    for size in [1, 63, 65, 1000, 65_537, 300_001, 5]:
        draws.append(mx.nd.random.uniform(-0.07, 0.3, size, dtype=dtype))
        draws.append(mx.nd.random.normal(0.2, 0.01, size, dtype=dtype))
        draws.append(mx.nd.random.randint(-3, 1000, size))
    return [draw.asnumpy() for draw in draws]


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_a_seed_gives_the_numbers_of_the_original(original, dtype):
    for got, expected in zip(seeded_draws(dtype), original(seeded_draws, dtype)):
        np.testing.assert_array_equal(got, expected)


def test_a_seed_gives_the_same_numbers_on_any_number_of_threads():
    script = (
        "import mxnet as mx, zlib; mx.random.seed(3);"
        "print(zlib.crc32(mx.nd.random.gamma(0.7, 2, 300_000).asnumpy().tobytes()))"
    )
    runs = [
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"OMP_NUM_THREADS": count})
        for count in "13"
    ]
    assert runs[0] == runs[1]


def assert_frequencies(classes, probabilities):
    expected = np.array(probabilities) * classes.size
    found = np.bincount(classes.astype("int64").ravel(), minlength=len(expected))[: len(expected)]
    assert np.all(np.abs(found - expected) <= 5 * np.sqrt(expected) + 2 * (expected > 0))


@pytest.fixture(autouse=True)
def seed():
    mx.random.seed(5)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *[("poisson", [rate]) for rate in [0.3, 11.9, 12, 75]],
        ("negative_binomial", [3, 0.4]),
        ("generalized_negative_binomial", [20, 0.3]),
        ("generalized_negative_binomial", [4, 0]),
    ],
)
def test_counts_follow_their_density(name, parameters):
    arrays = [mx.nd.array([value], dtype="float64") for value in parameters]
    density = getattr(mx.nd, f"random_pdf_{name}")(mx.nd.array([range(150)], dtype="float64"), *arrays)
    for given in [parameters, arrays]:
        assert_frequencies(getattr(mx.nd.random, name)(*given, shape=COUNT).asnumpy(), density.asnumpy()[0])


@pytest.mark.parametrize("rate", [1e4, 9e4, 1e5, 1e10, 1e15])
def test_large_poisson_counts_have_the_right_moments(rate):
    counts = mx.nd.random.poisson(mx.nd.array([rate], dtype="float64"), shape=COUNT, dtype="float64").asnumpy()
    scores = (counts - rate) / math.sqrt(rate)
    assert abs(scores.mean()) < 0.01 and abs(scores.std() - 1) < 0.01


@pytest.mark.parametrize(
    ("shape", "cumulative"),
    [
        (0.5, lambda x: math.erf(math.sqrt(x))),
        (1, lambda x: 1 - math.exp(-x)),
        (2, lambda x: 1 - (1 + x) * math.exp(-x)),
    ],
)
def test_gamma_samples_follow_their_law(shape, cumulative):
    samples = mx.nd.random.gamma(shape, 10, COUNT).asnumpy()
    assert_frequencies(samples, np.diff([cumulative(edge / 10) for edge in range(80)]))


def test_multinomial_follows_weights_of_any_sum():
    weights = np.array([[0, 0.3, 0, 0.1, 0], [5, 0, 1, 2, 2]])
    for classes, row in zip(mx.nd.random.multinomial(mx.nd.array(weights), shape=COUNT).asnumpy(), weights):
        assert_frequencies(classes, row / row.sum())


def test_integers_fill_the_widest_range():
    samples = mx.nd.random.randint(-(2**63), 2**63 - 1, COUNT, dtype="int64").asnumpy()
    assert_frequencies((samples >> 60) + 8, [1 / 16] * 16)


def test_shuffle_gives_every_order_of_whole_rows():
    rows = mx.nd.array([[0, 0], [1, 1], [2, 2]])
    orders = np.array([mx.nd.shuffle(rows).asnumpy() for _ in range(3000)])
    assert np.array_equal(orders[..., 0], orders[..., 1])
    assert_frequencies(orders[..., 0] @ [3, 1, 0], np.array([0, 1, 1, 1, 0, 1, 1, 1]) / 6)


def numpy_draws():
    """The old samplers in between must not disturb NumPy's."""
    mx.random.seed(11)
    draws = []
    with mx.np_shape():
        for size in [1, 7, 100_001]:
            draws += [mx.np.random.uniform(-1, 3, size), mx.nd.random.uniform(shape=5), mx.np.random.normal(2, 3, size)]
    return [draw.asnumpy() for draw in draws]


def test_a_seed_gives_the_numpy_samples_of_the_original(original):
    for got, expected in zip(numpy_draws(), original(numpy_draws)):
        np.testing.assert_array_equal(got, expected)


def test_numpy_gamma_samples_follow_their_law():
    samples = mx.np.random.gamma(2, 10, COUNT).asnumpy()
    assert_frequencies(samples, -np.diff([(1 + edge / 10) * math.exp(-edge / 10) for edge in range(80)]))


@pytest.mark.parametrize("trials", [5, 17, 100])
def test_multinomial_counts_are_binomial(trials):
    chances = [0.2, 0, 0.5, 0.3]
    counts = mx.np.random.multinomial(trials, chances, COUNT).asnumpy()
    assert np.all(counts.sum(1) == trials)
    for column, p in zip(counts.T, chances):
        assert_frequencies(column, [math.comb(trials, k) * p**k * (1 - p) ** (trials - k) for k in range(trials + 1)])


def test_choice_with_replacement_follows_the_weights():
    assert_frequencies(mx.np.random.choice(5, COUNT).asnumpy(), [0.2] * 5)
    weights = [0.1, 0, 0.6, 0.3]
    assert_frequencies(mx.np.random.choice(4, COUNT, p=mx.np.array(weights)).asnumpy(), weights)


@pytest.mark.parametrize("weights", [None, [0.5, 0.2, 0.3]])
def test_choice_without_replacement_draws_in_turn(weights):
    given = weights and mx.np.array(weights)
    pairs = np.array([mx.np.random.choice(3, 2, replace=False, p=given).asnumpy() for _ in range(3000)])
    p = np.array(weights or [1 / 3] * 3)
    assert_frequencies(pairs @ [3, 1], (np.outer(p / (1 - p), p) * (1 - np.eye(3))).ravel())


@pytest.mark.parametrize("population", [1000, 20_000, 2**60])
def test_choice_without_replacement_repeats_nothing(population):
    drawn = mx.np.random.choice(population, 1000, replace=False).asnumpy()
    assert len(set(drawn)) == 1000
    assert_frequencies(drawn // (population // 4), [0.25] * 4)


def members_of_a_large_sample():
    mx.random.seed(11)
    with mx.np_shape():
        return sorted(mx.np.random.choice(50, 30, replace=False).asnumpy())


def test_a_large_sample_has_the_members_of_the_originals(original):
    assert members_of_a_large_sample() == original(members_of_a_large_sample)
