"""Confidence bounds, and the intervals that are made of them."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from etcstat import bounds, pvalues
from etcstat._guarantee.risks import Risk
from etcstat._measure.estimates import clopper_pearson, interval_of
from etcstat.pvalues._significance import valid_tests
from etcstat.pvalues._sums import Sums

OF_SUMS = [*(name for name in bounds.__all__ if name not in ("mixture", "wsr")), "signed"]


def arguments_of(name, losses, gains, n):
    """The name of a function in both modules, its arguments up to `n`, and its options."""
    return {
        "binomial": (name, (losses, n), {}),
        "hoeffding_bentkus": (name, (0.9 * losses, n), {}),
        "adaptive": (name, (0.5 * losses, 0.25 * losses, n), {}),
        "signed": ("adaptive", (0.5 * losses, 0.25 * (losses + gains), n), {"gain_sum": gains / 2}),
    }.get(name, (name, (losses, gains, n), {}))


def test_every_pvalue_has_a_bound():
    assert {*bounds.__all__, "critical_count", "Sums"} == set(pvalues.__all__)


@pytest.mark.parametrize("name", OF_SUMS)
@settings(max_examples=12)
@given(
    st.integers(0, 300) | st.integers(0, 10**8),
    st.floats(0, 1),
    st.floats(0, 0.5),
    st.sampled_from([1e-6, 0.01, 0.1, 0.6]),
)
@example(10**8, 0.1, 0.02, 0.01)
@example(20_000, 0.1, 0.02, 0.01)
def test_each_bound_is_where_its_pvalue_crosses_delta(name, n, loss_share, gain_share, delta):
    losses = int(n * loss_share)
    name, sums, options = arguments_of(name, losses, int((n - losses) * gain_share), n)
    bound = getattr(bounds, name)(*sums, delta, **options)
    options |= {"delta": delta} if name == "unconditional" else {}

    def passes(alphas):
        alphas = np.array([alpha for alpha in alphas if 1e-200 <= alpha < 1])
        return getattr(pvalues, name)(*sums, alphas, **options) <= delta

    steps = np.geomspace(1e-6, 0.99, 6)
    assert passes([bound, *(bound + (1 - bound) * steps)]).all()
    assert not passes([np.nextafter(bound, 0), *(bound * (1 - steps))]).any()


@pytest.mark.parametrize("name", ["unconditional", "trinomial", "betting", "signed"])
@pytest.mark.parametrize("delta", [0.01, 0.4])
def test_a_bound_is_zero_just_where_the_test_passes_at_an_alpha_of_zero(name, delta):
    losses, gains = np.meshgrid([0, 1, 5], [0, 1, 5, 12, 30])
    name, sums, options = arguments_of(name, losses, gains, 40)
    is_zero = getattr(bounds, name)(*sums, delta, **options) == 0
    options |= {"delta": delta} if name == "unconditional" else {}
    assert 0 < is_zero.mean() < 1
    assert_array_equal(getattr(pvalues, name)(*sums, 0, **options) <= delta, is_zero)


def test_known_values():
    n = np.array([1, 44, 10**8])
    assert_allclose(bounds.binomial(0, n, 0.01), -np.expm1(np.log(0.01) / n), rtol=1e-12)
    normal = 0.3 + stats.norm.isf(0.01) * np.sqrt(0.21e-8)
    assert bounds.binomial(3 * 10**7, 10**8, 0.01) == pytest.approx(normal, abs=3e-8)


def test_the_ends_of_the_range():
    assert bounds.binomial([0, 5], [0, 5], 0.01).tolist() == [1, 1]
    for bound in bounds.unconditional, bounds.trinomial, bounds.betting:
        assert bound([0, 9, 5], [0, 0, 60], [0, 9, 200], 0.01).tolist() == [1, 1, 0]


@pytest.mark.parametrize("name", OF_SUMS)
def test_broadcasting_and_bad_input(name):
    name, sums, options = arguments_of(name, np.array([[3], [9]]), 2, 50)
    bound = getattr(bounds, name)
    table = bound(*sums, [0.01, 0.05, 0.1], **options)
    assert table.shape == (2, 3)
    assert (np.diff(table, axis=0) > 0).all()
    assert (np.diff(table, axis=1) < 0).all()
    with pytest.raises(ValueError, match="delta must be strictly between"):
        bound(*sums, 5, **options)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("whole", [False, True])
def test_a_test_starts_to_pass_at_its_upper_bound(signed, whole):
    counts = Sums.of_integer_losses(*np.array([[200.0], [12], [4 if signed else 0]]))
    for test in valid_tests(signed=signed, integer_valued=whole):
        sums = test.imagined(counts)
        (bound,) = test.upper_bound(sums, 0.05)
        assert test.passes_cached(sums, bound, 0.05)
        assert not test.passes_cached(sums, np.nextafter(bound, 0), 0.05)


@pytest.mark.parametrize(("k", "n"), [(0, 10), (3, 10), (10, 10), (70, 1000), (999, 10_089)])
def test_intervals(k, n):
    exact = stats.binomtest(k, n).proportion_ci(0.9)
    assert clopper_pearson(k, n, 0.9) == pytest.approx(tuple(exact))
    low, high = interval_of(Sums(*np.array([n, k, 0.0, k])), Risk("gap", integer_valued=False), 0.9)
    assert exact.low - 0.15 <= low <= exact.low + 1e-9
    assert exact.high - 1e-9 <= high <= exact.high + 0.15


@pytest.mark.parametrize("guess", [0.25, 1e-5, np.nan])
def test_exact_intervals_do_not_trust_the_inverse(monkeypatch, guess):
    monkeypatch.setattr(special, "betainccinv", lambda a, b, p: np.full(np.shape(a), guess))
    low, high = clopper_pearson(999, 10_089, 0.95)
    assert stats.binom.cdf(999, 10_089, high) == pytest.approx(0.025)
    assert stats.binom.sf(998, 10_089, low) == pytest.approx(0.025)


@pytest.mark.parametrize(("kind", "mean"), [("gap", 0.3), ("net", -0.3)])
def test_intervals_narrow_around_a_steady_loss(kind, mean):
    n = np.array([0, 1000.0])
    sums = Sums(n, n * max(mean, 0), n * max(-mean, 0), n * mean**2)
    low, high = interval_of(sums, Risk(kind, integer_valued=False), 0.95)
    assert np.isnan([low[0], high[0]]).all()
    assert mean - 0.012 < low[1] < mean - 0.001
    assert mean + 0.001 < high[1] < mean + 0.012
