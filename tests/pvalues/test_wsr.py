"""The test of Waudby-Smith and Ramdas, and the shuffle that it rests on."""

import math
from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import stats

import etcstat
from etcstat import bounds, pvalues, synthetic
from etcstat.pvalues._wsr import wsr_bounds, wsr_pvalues
from tests.strategies import generators

SHAPES = {  # Each has a mean of 0.1.
    "0 or 1": lambda rng, size: rng.random(size) < 0.1,
    "steady": lambda rng, size: rng.beta(2, 18, size),
    "rare ones": lambda rng, size: rng.choice([1 / 11, 1], size, p=[0.99, 0.01]),
}


def by_definition(losses, alpha, delta):
    """The p-value of docs/pvalues.md, one loss at a time."""
    total, squares, wealth, peak = 1 / 2, 1 / 4, 1, 1
    for i, loss in enumerate(losses, 1):
        bet = min(math.sqrt(2 * math.log(1 / delta) / (len(losses) * squares / i)), 1)
        wealth *= 1 + bet * (alpha - loss)
        peak = max(peak, wealth)
        total += loss
        squares += (loss - total / (i + 1)) ** 2
    return 1 / peak


def is_refuted(misses, delta):
    test = stats.binomtest(int(misses.sum()), misses.size, delta, alternative="greater")
    return test.pvalue < 0.001


@given(generators, st.integers(0, 400), st.floats(0.01, 0.9), st.sampled_from([1e-6, 0.05, 0.6]))
def test_is_its_definition_on_the_shuffled_losses(rng, n, alpha, delta):
    losses = rng.beta(*rng.uniform(0.05, 3, 2), n)
    expected = by_definition(np.random.default_rng(7).permutation(losses), alpha, delta)
    assert pvalues.wsr(losses, alpha, delta, 7) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(("values", "n"), [([0, 1], 14), ([0, 0.3, 1], 9)])
@pytest.mark.parametrize("alpha", [0.3, 0.6])
@pytest.mark.parametrize("delta", [0.01, 0.6])
def test_is_valid_at_every_level_over_all_orders_of_all_samples(values, n, alpha, delta):
    samples = np.array(list(product(values, repeat=n)))
    of_middle = 0.4 if len(values) == 3 else 0
    of_one = alpha - 0.3 * of_middle
    chances = np.select([samples == 0, samples == 1], [1 - of_middle - of_one, of_one], of_middle)
    found = wsr_pvalues(samples, np.array(alpha), np.array(delta))
    order = np.argsort(found)
    assert found.min() < 0.2
    assert (chances.prod(axis=1)[order].cumsum() <= found[order] * (1 + 1e-9)).all()


@pytest.mark.parametrize("shape", SHAPES)
def test_the_bound_covers_in_any_order_but_only_with_its_shuffle(shape):
    rng = np.random.default_rng(0)
    drawn = SHAPES[shape](rng, (500, 400)).astype(float)
    rising = np.sort(drawn)
    for losses in drawn, rising, rising[:, ::-1]:
        assert not is_refuted(bounds.wsr(losses, 0.1, rng) < 0.1, 0.1)
    assert not is_refuted(wsr_bounds(drawn, np.array(0.1)) < 0.1, 0.1)
    assert is_refuted(wsr_bounds(rising, np.array(0.1)) < 0.1, 0.1)


@settings(max_examples=20)
@given(generators, st.integers(1, 300), st.sampled_from([1e-6, 0.05, 0.6]))
def test_the_bound_is_where_the_pvalue_crosses_delta_and_that_never_rises(rng, n, delta):
    losses = rng.beta(*rng.uniform(0.05, 3, 2), n)
    bound = bounds.wsr(losses, delta, 7)
    alphas = np.sort([bound, np.nextafter(bound, 0), *rng.random(20)])
    alphas = alphas[alphas < 1]
    found = pvalues.wsr(losses, alphas, delta, 7)
    assert_array_equal(found <= delta, alphas >= bound)
    assert (np.diff(found) <= 0).all()


def test_each_sample_gets_a_fresh_shuffle_and_the_losses_stay_as_they_were():
    losses = np.linspace(0, 1, 200)
    assert bounds.wsr(losses, 0.1) != bounds.wsr(losses, 0.1)
    assert pvalues.wsr(losses, 0.7, 0.1) != pvalues.wsr(losses, 0.7, 0.1)
    assert len(set(bounds.wsr([losses] * 3, 0.1, seed=0))) == 3
    assert_array_equal(losses, np.linspace(0, 1, 200))


def test_shapes_and_the_ends_of_the_range():
    losses = np.random.default_rng(0).random((2, 1, 50))
    table = bounds.wsr(losses, [0.01, 0.05, 0.1], seed=0)
    assert table.shape == (2, 3)
    assert_array_equal(table[:, 2:], bounds.wsr(losses, 0.1, seed=0))
    assert pvalues.wsr(losses, [0.5, 0.6, 0.7], [[0.1], [0.2]]).shape == (2, 3)
    assert bounds.wsr(np.empty((0, 5)), 0.1).shape == (0,)
    with np.errstate(all="raise"):
        assert pvalues.wsr([], 0.1, 0.1) == bounds.wsr([], 0.1) == bounds.wsr([1] * 9, 0.1) == 1
        assert pvalues.wsr([1] * 9, 1e-300, 1e-300) == 1
        assert pvalues.wsr(np.zeros(5000), 0.9, 0.1) == 0


@pytest.mark.parametrize("function", [partial(pvalues.wsr, alpha=0.1), bounds.wsr])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"losses": [0, -0.5]}, r"losses\[1\] is -0.5.*pass \(losses \+ 1\) / 2"),
        ({"delta": 0}, "delta must be strictly between"),
        ({"losses": [[0.5]] * 2, "delta": [0.1] * 3}, "broadcast"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_impossible_input(function, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        function(**{"losses": [0.5], "delta": 0.1} | arguments)


@pytest.mark.parametrize("pvalue", ["wsr", pvalues.wsr, partial(pvalues.wsr, delta=0.01)])
def test_calibration_and_planning_refuse_it(pvalue):
    traces = synthetic.no_slack_continuous(size=100)
    with pytest.raises(ValueError, match=r"cannot be wsr.*mixture"):
        etcstat.calibrate(traces, alpha=0.1, pvalue=pvalue)
    with pytest.raises(ValueError, match=r"cannot be wsr.*mixture"):
        etcstat.halts_needed(0.1, pvalue=pvalue)
