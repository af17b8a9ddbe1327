"""The test for fractional losses that reads only their sums."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from etcstat import pvalues, synthetic
from etcstat.pvalues._betting import bets_for


def pvalue_of(losses, alpha, *, signed):
    positive, negative = np.maximum(losses, 0).sum(-1), np.maximum(-losses, 0).sum(-1)
    squares, n = (losses**2).sum(-1), losses.shape[-1]
    return pvalues.adaptive(positive, squares, n, alpha, gain_sum=negative if signed else None)


def with_every_loss_known(losses, alpha, *, signed):
    """The p-value with the true wealth of the bets, where the test has only a lower bound."""
    bets = bets_for(np.array(len(losses)))[:, None]
    log_wealth = np.log((1 - bets * losses) / (1 - bets * alpha)).sum(axis=1)
    by_bets = np.exp(-max(special.logsumexp(log_wealth, b=1 / len(bets)), 0))
    by_tail = pvalues.hoeffding_bentkus(np.maximum(losses, 0).sum(), len(losses), alpha)
    share = 0.9 if signed else 0.15
    return min(by_bets / share, by_tail / (1 - share), 1)


@given(
    st.lists(st.floats(-1, 1), min_size=1, max_size=8), st.integers(1, 40), st.floats(0.01, 0.99)
)
def test_the_sums_never_overstate_the_wealth(values, copies, alpha):
    losses = np.repeat(values, copies)
    for sample, signed in (losses, True), (abs(losses), False):
        least = with_every_loss_known(sample, alpha, signed=signed)
        assert pvalue_of(sample, alpha, signed=signed) >= least * (1 - 1e-6)


@pytest.mark.parametrize("values", [[0.08], [0.03] * 99 + [1], [-0.5, -0.5, 1], [-1, 0, 0, 0, 1]])
def test_the_sums_lose_nothing_on_extreme_samples(values):
    losses = np.resize(np.array(values, float), 1500)
    expected = with_every_loss_known(losses, 0.1, signed=True)
    assert expected < 0.01
    assert pvalue_of(losses, 0.1, signed=True) == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("low", "middle"),
    [(0, 0), (0.002, 0.002), (0, 0.5), (-0.01, -0.01), (-0.01, 0.01), (-0.2, 0.1), (-1, 0)],
    ids=str,
)
@pytest.mark.parametrize(("n", "alpha"), [(40, 0.1), (300, 0.02), (700, 0.008)])
def test_is_valid_by_exact_enumeration_without_slack(low, middle, n, alpha):
    """Laws on `low`, `middle` and 1 with a mean of alpha: small gains hide rare total losses."""
    ones, middles = np.array([(a, b) for a in range(min(n, 160)) for b in range(0, n + 1 - a)]).T
    if low == middle:
        ones, middles = ones[middles == 0], middles[middles == 0]
    counts = np.column_stack([n - ones - middles, middles, ones])
    values = np.array([low, middle, 1.0])
    of_middle = 0 if low == middle else min(0.8, (alpha - low) / (middle - low) / 2)
    of_one = (alpha - low - of_middle * (middle - low)) / (1 - low)
    chances = stats.multinomial.pmf(counts, n, [1 - of_middle - of_one, of_middle, of_one])
    counts, chances = counts[chances > 1e-12], chances[chances > 1e-12]
    gains = counts @ np.maximum(-values, 0) if low < 0 else None
    sums = counts @ np.maximum(values, 0), counts @ values**2
    found = pvalues.adaptive(*sums, n, alpha, gain_sum=gains)
    order = np.argsort(found)
    assert chances[found < 1].sum() > 0
    assert (chances[order].cumsum() <= found[order] * (1 + 1e-9)).all()


def test_the_rare_total_losses_refute_a_t_test():
    losses = synthetic.no_slack_quality(0.01).losses("net")[:, 0]
    samples = np.random.default_rng(0).choice(losses, (4000, 150))
    margins = (0.01 - samples.mean(axis=1)) * np.sqrt(150)
    assert (margins > stats.t.isf(0.01, 149) * samples.std(axis=1, ddof=1)).mean() > 0.04
    assert (pvalue_of(samples, 0.01, signed=True) <= 0.01).mean() <= 0.01


def test_a_small_spread_needs_few_halts():
    size = 0.08 * 0.92 / 0.03**2 - 1
    losses = np.random.default_rng(0).beta(0.08 * size, 0.92 * size, (500, 500))
    assert (pvalue_of(losses, 0.1, signed=False) <= 0.01).mean() >= 0.9
    assert (pvalues.hoeffding_bentkus(losses.sum(axis=1), 500, 0.1) > 0.01).all()


@given(st.integers(0, 3000), st.floats(0, 0.2))
def test_is_never_much_weaker_than_hoeffding_bentkus(n, mean):
    rival = pvalues.hoeffding_bentkus(n * mean, n, 0.1)
    assert pvalues.adaptive(n * mean, n * mean, n, 0.1) <= 1.18 * rival


@pytest.mark.parametrize(
    ("arguments", "gain_sum", "cause"),
    [
        ((40, 0.45, 500), None, "not their variance"),
        ((40, 500, 4), None, "right order"),
        ((6, 9, 10), 5, "loss_sum . gain_sum is 11"),
        ((6, 9, 10), -1, "gain_sum must be"),
    ],
)
def test_impossible_sums(arguments, gain_sum, cause):
    with pytest.raises(ValueError, match=cause):
        pvalues.adaptive(*arguments, 0.1, gain_sum=gain_sum)
