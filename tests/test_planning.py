import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from etcstat import halts_needed, pvalues


@pytest.mark.parametrize(
    ("alpha", "delta", "expected"),
    [(0.1, 0.01, 44), (0.05, 0.05, 59), (0.9, 0.5, 1), (0.5, 0.25, 2)],
)
def test_without_losses(alpha, delta, expected):
    assert halts_needed(alpha, delta) == expected


@settings(max_examples=40)
@given(st.floats(0.05, 0.9), st.floats(0.01, 0.4), st.floats(0.01, 0.6), st.floats(0.05, 0.95))
def test_matches_a_search_of_every_size(alpha, delta, share, power):
    found = halts_needed(alpha, delta, expected_risk=share * alpha, power=power)
    sizes = np.arange(1, found + 1)
    powers = stats.binom.cdf(pvalues.critical_count(sizes, alpha, delta), sizes, share * alpha)
    assert sizes[powers >= power].tolist() == [found]


def test_a_narrow_margin_agrees_with_the_normal_approximation():
    z = stats.norm.ppf(0.99) + stats.norm.ppf(0.8)
    assert halts_needed(0.1, expected_risk=0.0999) == pytest.approx(0.09 * z**2 * 1e8, rel=0.002)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alpha": 10}, "alpha"),
        ({"expected_risk": 0.1}, "below alpha"),
        ({"expected_risk": -0.1}, "expected_risk"),
        ({"power": 1}, "power"),
        ({"alpha": 1e-15}, "trillion"),
        ({"pvalue": "exact"}, "pvalue must be one of"),
        ({"pvalue": "binomial", "expected_gains": 0.1}, "With expected_gains, pvalue must be"),
        ({"pvalue": "trinomial", "expected_spread": 0.1}, "With expected_spread, pvalue must be"),
        ({"expected_risk": -0.2, "expected_gains": 0.1}, "expected_risk . expected_gains"),
        ({"expected_gains": 0.6}, "cannot exceed 1"),
        ({"expected_risk": 0.01, "expected_spread": 0.2}, "at most 0.099"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        halts_needed(**{"alpha": 0.1} | options)


@pytest.mark.parametrize(
    ("pvalue", "gains", "function"),
    [
        (None, 0.06, lambda *counts: pvalues.unconditional(*counts, 0.15, delta=0.05)),
        ("trinomial", 0.06, lambda *counts: pvalues.trinomial(*counts, 0.15)),
        ("betting", 0.0, lambda *counts: pvalues.betting(*counts, 0.15)),
        ("hoeffding-bentkus", None, lambda k, _, n: pvalues.hoeffding_bentkus(k, n, 0.15)),
        ("adaptive", None, lambda k, _, n: pvalues.adaptive(k, k, n, 0.15)),
    ],
)
def test_each_test_reaches_the_power_there(pvalue, gains, function):
    def power(n):
        rate = gains or 0.0
        lost, gained = np.array([(a, b) for a in range(40) for b in range(30 if gains else 1)]).T
        outcomes = np.column_stack([lost, gained, n - lost - gained])
        chances = stats.multinomial.pmf(outcomes, n, [0.05 + rate, rate, 0.95 - 2 * rate])
        return chances[function(lost, gained, n) <= 0.05].sum()

    n = halts_needed(0.15, 0.05, expected_risk=0.05, pvalue=pvalue, expected_gains=gains)
    assert power(n - 1) < 0.8 <= power(n)


@pytest.mark.parametrize("pvalue", [None, "adaptive"])
@pytest.mark.parametrize(("mean", "alpha"), [(0.08, 0.1), (-0.002, 0.008)])
def test_fractional_losses_reach_about_the_power(mean, alpha, pvalue):
    draws = np.random.default_rng(0).uniform(mean - 0.05, mean + 0.05, (2000, 1500))
    gains = np.maximum(-draws, 0).mean() or None
    expected = {"expected_risk": mean, "expected_gains": gains, "expected_spread": draws.std()}
    n = halts_needed(alpha, pvalue=pvalue, **expected)
    losses, gained = np.maximum(draws[:, :n], 0), np.maximum(-draws[:, :n], 0)
    squares, gain_sum = (draws[:, :n] ** 2).sum(1), gains and gained.sum(1)
    found = pvalues.adaptive(losses.sum(1), squares, n, alpha, gain_sum=gain_sum)
    if pvalue is None:
        found = pvalues.mixture(draws[:, :n], alpha, signed=gains is not None)
    assert (found <= 0.01).mean() == pytest.approx(0.8, abs=0.04)


def test_without_gains_the_net_drop_needs_what_the_gap_does():
    assert halts_needed(0.1, expected_gains=0) == 44
    net, gap = (halts_needed(0.05, 0.1, expected_risk=0.03, expected_gains=g) for g in (0, None))
    assert gap <= net <= gap + 1  # Ruling out rates of gains spends a little of delta.
    assert halts_needed(0.1, pvalue="trinomial") == 51


def test_a_net_drop_of_zero_has_the_planned_power():
    n = halts_needed(0, expected_risk=-0.05, expected_gains=0.1)
    losses, gains, _ = np.random.default_rng(0).multinomial(n, [0.05, 0.1, 0.85], 1000).T
    assert 0.75 < np.mean(pvalues.unconditional(losses, gains, n, 0) <= 0.01) < 0.85


@pytest.mark.parametrize("expected", [{}, {"expected_gains": 0.1}, {"expected_risk": -0.1}])
def test_a_net_drop_of_zero_needs_gains_that_outweigh_the_losses(expected):
    with pytest.raises(ValueError, match="Pass expected_gains and a negative expected_risk"):
        halts_needed(0, **expected)
