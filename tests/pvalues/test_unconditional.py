"""The default test of the net drop, against its definition and against the tests that it rivals."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats

from etcstat import pvalues
from etcstat.pvalues._significance import TrinomialTest, UnconditionalTest, valid_tests


def by_definition(losses, gains, n, alpha, delta):
    """The p-value of docs/pvalues.md, with a grid for the search and whole sums."""
    z, t = max(stats.norm.isf(delta), 0.5), np.log(400 / delta)

    def rank(k, g):
        above, below = (np.sqrt(k + 0.5) + z / 2) ** 2, np.maximum(np.sqrt(g) - z / 2, 0) ** 2
        return k - g + np.hypot(above - k, g - below)

    low = max(gains - np.sqrt(2 * t * gains), 0) / n
    high = min((losses + t + np.sqrt(t**2 + 2 * t * losses)) / n - alpha, (1 - alpha) / 2)
    if losses - gains >= alpha * n:
        return 1.0
    if low > high:
        return delta / 200
    g = np.arange(n + 1)
    limits = (rank(g, g[:, None]) <= rank(losses, gains)).sum(axis=1) - 1
    rates = np.linspace(np.sqrt(low), np.sqrt(high), 150)[:, None] ** 2
    of_losses = stats.binom.cdf(limits, n - g, np.minimum((alpha + rates) / (1 - rates), 1))
    return min(delta / 200 + (stats.binom.pmf(g, n, rates) * of_losses).sum(axis=1).max(), 1)


@settings(max_examples=40)
@given(
    st.integers(1, 400),
    st.floats(0, 0.75),
    st.floats(0, 4),
    st.sampled_from([0, 1e-9, 0.02, 0.1, 0.5, 0.99]),
    st.sampled_from([1e-8, 0.01, 0.1, 0.7]),
)
@example(1200, 0.3, 2.3, 0.05, 0.01)
@example(400, 0.7, 1.0, 0.02, 0.1)
@example(400, 0.1, 2.0, 0, 0.01)
def test_matches_its_definition(n, root_gain_rate, sigmas, alpha, delta):
    gains = int(n * root_gain_rate**2)
    losses = gains + alpha * n - sigmas * np.sqrt(2 * gains + alpha * (1 - alpha) * n)
    losses = int(np.clip(losses, 0, n - gains))
    expected = by_definition(losses, gains, n, alpha, delta)
    found = pvalues.unconditional(losses, gains, n, alpha, delta=delta)
    assert expected * (1 - 1e-9) <= found <= expected * 1.002
    assert found >= delta / 200


def chance_of_passing(test, levels, n, risk, gain_rates):
    """Exact, but for more than 150 gains or 300 losses, which these rates make negligible."""
    losses, gains = np.meshgrid(np.arange(300.0), np.arange(150.0))
    passes = test.passes_counts(n, losses, gains, *levels)
    rates, g = np.array(gain_rates)[:, None], gains[:, 0]
    of_losses = stats.binom.cdf(passes.sum(axis=1) - 1, n - g, (risk + rates) / (1 - rates))
    return (stats.binom.pmf(g, n, rates) * of_losses).sum(axis=1)


@pytest.mark.parametrize(("n", "alpha", "delta"), [(500, 0.05, 0.01), (900, 0.02, 0.1)])
def test_spends_most_of_delta_and_no_more(n, alpha, delta):
    sizes = chance_of_passing(
        UnconditionalTest(), (alpha, delta), n, alpha, np.linspace(0, 0.1, 101)
    )
    assert sizes.max() <= delta
    assert np.median(sizes) >= 0.75 * delta


@pytest.mark.parametrize(
    "test", valid_tests(signed=True, integer_valued=True), ids=lambda t: t.name
)
@pytest.mark.parametrize("n", [1000, 20_000, 10**6])
@pytest.mark.parametrize("delta", [0.01, 0.1])
def test_is_valid_at_an_alpha_of_zero_where_losses_and_gains_are_rare(test, n, delta):
    sizes = chance_of_passing(test, (0, delta), n, 0, np.geomspace(0.01, 80, 100) / n)
    assert delta / 50 < sizes.max() <= delta


def test_has_more_power_than_the_trinomial():
    ours, theirs = (
        chance_of_passing(kind(), (0.05, 0.01), 500, 0.02, [0.005, 0.01, 0.03])
        for kind in (UnconditionalTest, TrinomialTest)
    )
    assert (ours > theirs + 0.05).all()


@pytest.mark.parametrize("alpha", [0.02, 0.1])
@pytest.mark.parametrize("delta", [0.005, 0.1])
def test_without_gains_it_nearly_always_passes_what_the_binomial_does(alpha, delta):
    n = np.arange(250, 3000, 3)
    losses = pvalues.critical_count(n, alpha, delta)
    n, losses = n[losses >= 0], losses[losses >= 0]
    assert (pvalues.unconditional(losses, 0, n, alpha, delta=delta) <= delta).mean() > 0.9


def test_extreme_levels_raise_no_floating_point_error():
    alpha, delta = [[0], [1e-200], [0.5], [1 - 1e-16]], [1e-300, 1e-12, 0.999]
    for counts in (0, 0, 1), (0, 9, 9), (8, 0, 9), (40, 45, 90):
        with np.errstate(all="raise"):
            found = pvalues.unconditional(*counts, alpha, delta=delta)
        assert ((found > 0) & (found <= 1)).all()


def test_the_trinomial_takes_over_for_many_halts():
    counts = [1900, 9700], [100, 100], [20_001, 100_000]
    assert (pvalues.unconditional(*counts, 0.1) == pvalues.trinomial(*counts, 0.1)).all()
