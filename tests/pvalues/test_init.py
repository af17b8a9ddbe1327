import json
import math
import subprocess
import sys
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import stats

from etcstat import bounds, pvalues
from etcstat.pvalues._significance import (
    AdaptiveTest,
    BinomialTest,
    HoeffdingBentkusTest,
    MixtureTest,
    TrinomialTest,
    UnconditionalTest,
    valid_tests,
)
from etcstat.pvalues._sums import Sums
from tests.strategies import generators

shares = st.sampled_from([0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 0.9])


def exact_cdf(k, n, alpha):
    p = Fraction(alpha)
    return sum(math.comb(n, i) * p**i * (1 - p) ** (n - i) for i in range(k + 1))


@pytest.mark.parametrize(
    ("k", "n", "binomial", "hoeffding_bentkus"),
    [
        (0, 44, 0.0096977373, 0.0096977373),
        (7, 100, 0.20605086, 0.56010431),
        (10, 100, 0.58315551, 1),
        (7, 164, 0.0057608962, 0.01565974),
        (24, 374, 0.0098200526, 0.02669367),
        (0, 0, 1, 1),
    ],
)
def test_reference_values(k, n, binomial, hoeffding_bentkus):
    assert pvalues.binomial(k, n, 0.1) == pytest.approx(binomial, rel=1e-7)
    assert pvalues.hoeffding_bentkus(k, n, 0.1) == pytest.approx(hoeffding_bentkus, rel=1e-6)


def test_far_tail_and_huge_n():
    assert pvalues.binomial(38, 7000, 0.1) == pytest.approx(6.452148284e-256, rel=1e-9, abs=0)
    assert pvalues.binomial(3 * 10**7, 10**8, 0.3) == pytest.approx(0.50004933192744895, rel=1e-10)


@given(st.integers(0, 120), st.floats(0, 1), shares)
def test_binomial_matches_rational_arithmetic(n, share, alpha):
    k = round(share * n)
    expected = float(exact_cdf(k, n, alpha))
    assert pvalues.binomial(k, n, alpha) == pytest.approx(expected, rel=1e-11, abs=1e-300)


@given(st.integers(1, 120), st.floats(0, 1), shares)
def test_hoeffding_bentkus_matches_its_definition(n, share, alpha):
    total = share * n
    mean = min(total / n, alpha)
    divergence = stats.entropy([mean, 1 - mean], [alpha, 1 - alpha])
    terms = math.exp(-n * divergence), math.e * float(exact_cdf(math.ceil(total), n, alpha))
    assert pvalues.hoeffding_bentkus(total, n, alpha) == pytest.approx(min(terms), rel=1e-9)


@given(st.integers(1, 300), shares, st.floats(0, 1))
def test_hoeffding_bentkus_is_at_least_the_distribution_function(n, alpha, place):
    """Of the total of losses that are 0 or of one size, with a mean of alpha."""
    size, counts = min(alpha + place * (1 - alpha), 1), np.arange(n + 1)
    chances = pvalues.binomial(counts, n, min(alpha / size, 1 - 1e-16))
    assert (
        pvalues.hoeffding_bentkus(size * counts, n, alpha) >= chances * (1 - 1e-9) - 1e-300
    ).all()


@given(st.integers(0, 3000), st.floats(0, 1), generators)
def test_unsigned_pvalues_never_fall_as_a_loss_rises_or_alpha_falls(n, share, rng):
    counts = np.minimum(int(share * n) + np.arange(5), n)
    alphas = np.sort(rng.uniform(0.001, 0.999, (20, 1)), axis=0)
    for table in (
        pvalues.binomial(counts, n, alphas),
        pvalues.hoeffding_bentkus(0.7 * counts, n, alphas),
    ):
        assert (np.diff(table, axis=1) >= -1e-15).all()
        assert (np.diff(table, axis=0) <= 1e-15).all()


def mixture(losses, gains, n, alpha):
    places = np.arange(n)
    samples = 1.0 * (places < np.expand_dims(losses, -1)) - (
        places[::-1] < np.expand_dims(gains, -1)
    )
    return pvalues.mixture(samples, alpha, signed=True)


def adaptive(losses, gains, n, alpha):
    return pvalues.adaptive(losses, losses + gains, n, alpha, gain_sum=gains)


def unconditional_at_a_fifth(losses, gains, n, alpha):
    return pvalues.unconditional(losses, gains, n, alpha, delta=0.2)


SIGNED = [
    pvalues.unconditional,
    unconditional_at_a_fifth,
    pvalues.trinomial,
    pvalues.betting,
    adaptive,
    mixture,
]


@pytest.mark.parametrize("function", SIGNED)
@pytest.mark.parametrize("alpha", [0, 0.05, 0.4, 0.95])
def test_signed_pvalues_never_fall_as_a_loss_rises_or_alpha_falls(function, alpha):
    n = 50
    losses, gains = np.array([(a, b) for a in range(n) for b in range(n - a)]).T
    slack = 1 + 1e-6  # The searches stop this near to their maxima.
    values = function(losses, gains, n, alpha)
    assert (values <= slack * function(losses + 1, gains, n, alpha)).all()
    with_a_gain = function(losses, gains + 1, n, alpha)
    assert (with_a_gain <= slack * function(losses + 1, gains, n, alpha)).all()
    if function is not pvalues.trinomial:  # A gain can raise it when nearly no loss is 0.
        assert (with_a_gain <= slack * values).all()
    assert (function(losses, gains, n, alpha + 0.001) <= slack * values).all()
    assert function(0, 0, 0, alpha) == 1


@pytest.mark.parametrize("function", SIGNED)
@pytest.mark.parametrize("alpha", [0, 0.02, 0.1, 0.4])
@pytest.mark.parametrize("n", [1, 7, 90])
def test_signed_pvalues_are_valid_by_exact_enumeration(function, alpha, n):
    losses, gains = np.array([(a, b) for a in range(n + 1) for b in range(n + 1 - a)]).T
    values = function(losses, gains, n, alpha)
    order = np.argsort(values)
    for gain_rate in np.linspace(0, np.sqrt((1 - alpha) / 2), 40) ** 2:
        given_losses = stats.binom.pmf(
            gains, n - losses, min(gain_rate / (1 - alpha - gain_rate), 1)
        )
        chance = stats.binom.pmf(losses, n, alpha + gain_rate) * given_losses
        assert chance.sum() == pytest.approx(1)
        assert (chance[order].cumsum() <= values[order] * (1 + 1e-9)).all()


@pytest.mark.parametrize("function", SIGNED)
def test_at_an_alpha_of_zero_only_more_gains_than_losses_can_pass(function):
    losses, gains = np.meshgrid(np.arange(30), np.arange(30))
    with np.errstate(all="raise"):
        found = function(losses, gains, 60, 0)
    assert (found[losses >= gains] == 1).all()
    assert found[-1, 0] < 0.002
    for alpha in -1e-9, 1, np.nan:
        with pytest.raises(ValueError, match="alpha must be at least 0 and below 1"):
            function(1, 1, 9, alpha)


@pytest.mark.parametrize(
    "function",
    [
        partial(pvalues.binomial, 0, 9),
        partial(pvalues.hoeffding_bentkus, 0, 9),
        partial(pvalues.adaptive, 0, 0, 9),
        partial(pvalues.mixture, [0]),
        partial(pvalues.wsr, [0], delta=0.1),
        partial(pvalues.critical_count, 9, delta=0.1),
    ],
)
def test_an_alpha_of_zero_needs_losses_that_can_be_negative(function):
    with pytest.raises(ValueError, match="unless losses can be negative"):
        function([0.1, 0])


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("whole", [False, True])
def test_the_shortcuts_at_an_alpha_of_zero_pass_only_by_gains(signed, whole):
    losses, gains = np.meshgrid(np.arange(20.0), np.arange(50.0 if signed else 1))
    for test in valid_tests(signed=signed, integer_valued=whole):
        sums = test.imagined(Sums.of_integer_losses(np.full(losses.shape, 100.0), losses, gains))
        passes = test.pvalues(sums, 0.0, 0.05) <= 0.05
        assert passes.any() == signed
        assert_array_equal(test.passes(sums, 0.0, 0.05), passes)
        assert_array_equal(test.passes_cached(sums, 0.0, 0.05), passes)


@settings(max_examples=20)
@given(st.integers(2, 400), st.sampled_from([0, 0.02, 0.1, 0.3]), st.floats(0.001, 0.1), generators)
def test_the_trinomial_passes_what_betting_does_if_most_losses_are_zero(n, alpha, delta, rng):
    changed = rng.integers(n // 2 + 1, size=200)
    losses = rng.integers(changed + 1)
    counts = losses, changed - losses, n, alpha
    assert (pvalues.trinomial(*counts)[pvalues.betting(*counts) <= delta] <= delta).all()


def test_where_no_loss_is_zero_the_trinomial_can_lose_to_betting_and_to_a_hidden_gain():
    assert pvalues.betting(0, 10, 10, 0.1) < pvalues.trinomial(0, 10, 10, 0.1)
    assert pvalues.trinomial(0, 9, 10, 0.1) < pvalues.trinomial(0, 10, 10, 0.1)


@given(st.integers(1, 3000), st.floats(0, 1), st.floats(0, 1), shares | st.just(0))
def test_trinomial_matches_a_search_over_the_rate_of_gains(n, gain_share, loss_share, alpha):
    gains = round(n * gain_share**2)
    losses = min(int(loss_share**0.2 * (gains + alpha * n - 1e-6)), n - gains)
    assume(losses - gains < alpha * n)
    rates = np.linspace(0, np.sqrt((1 - alpha) / 2), 20_000) ** 2
    of_losses = stats.binom.cdf(losses, n - gains, np.minimum((alpha + rates) / (1 - rates), 1))
    x = max(np.max(np.sqrt(stats.binom.sf(gains - 1, n, rates)) * of_losses), 1e-100)
    found = pvalues.trinomial(losses, gains, n, alpha)
    assert x * (2 - x) * (1 - 1e-9) <= found <= x * (2 - x) * 1.05


@given(st.one_of(st.integers(0, 500), st.integers(0, 10**9)), shares, shares)
def test_critical_count_is_the_last_that_passes(n, alpha, delta):
    k = pvalues.critical_count(n, alpha, delta)
    assert k == -1 or pvalues.binomial(k, n, alpha) <= delta
    assert pvalues.binomial(k + 1, n, alpha) > delta


@pytest.mark.parametrize(
    "test",
    [
        BinomialTest(),
        HoeffdingBentkusTest(),
        TrinomialTest(),
        UnconditionalTest(),
        AdaptiveTest(signed=False),
        AdaptiveTest(signed=True),
        MixtureTest(signed=False),
        MixtureTest(signed=True),
    ],
    ids=lambda test: test.name,
)
@pytest.mark.parametrize("most_halts", [300, 50_000])
def test_shortcuts_agree_with_the_pvalues(test, most_halts):
    rng = np.random.default_rng(0)
    halts = rng.integers(most_halts, size=300 if test.name == "unconditional" else 3000)
    losses = rng.binomial(halts, 0.1 - 0.5 / most_halts**0.5).astype(float)
    if test.name == "hoeffding-bentkus":
        losses *= rng.uniform(0.99, 1, len(losses))
    gains = rng.binomial(halts, 0.1 if test.name in ("trinomial", "unconditional") else 0)
    sums = test.imagined(Sums.of_integer_losses(*np.array([halts, losses + gains, gains], float)))
    passes = test.pvalues(sums, 0.1, 0.05) <= 0.05
    assert 0 < passes.mean() < 1
    assert_array_equal(test.passes(sums, 0.1, 0.05), passes)
    assert_array_equal(test.passes_cached(sums, 0.1, 0.05), passes)


def test_only_the_unconditional_test_loads_numba():
    code = """if True:
    import sys
    from etcstat import bounds, pvalues
    pvalues.binomial(1, 9, 0.1), pvalues.trinomial(1, 1, 9, 0.1), bounds.adaptive(1, 1, 9, 0.1)
    bounds.mixture([0.5], 0.1)
    assert not [name for name in sys.modules if name.startswith(("numba", "etcstat._data"))]
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_broadcasting():
    assert pvalues.binomial([[0], [1]], [10, 20, 30], 0.1).shape == (2, 3)
    assert pvalues.hoeffding_bentkus(0.5, 10, [0.1, 0.2]).shape == (2,)
    assert isinstance(pvalues.binomial(1, 10, 0.1), float)
    assert json.dumps(pvalues.critical_count(np.int64(374), 0.1, 0.01)) == "24"
    assert pvalues.critical_count([374], 0.1, 0.01).shape == (1,)


@pytest.mark.parametrize(
    "function",
    [
        partial(pvalues.mixture, alpha=0.7),
        partial(pvalues.wsr, alpha=0.7, delta=0.1, seed=0),
        partial(bounds.mixture, delta=0.1),
        partial(bounds.wsr, delta=0.1, seed=0),
    ],
)
def test_axis(function):
    losses = np.random.default_rng(0).random((2, 3, 60))
    expected = function(losses)
    assert len(np.unique(expected)) == expected.size == 6
    for axis in 0, 1, -2:
        assert_array_equal(function(np.moveaxis(losses, -1, axis).copy(), axis=axis), expected)
    assert function(losses, axis=None) == function(losses.ravel())
    assert isinstance(function(losses, axis=None), float)

    for axis in 3, -4, 0.0, True:
        with pytest.raises((ValueError, TypeError), match=r"^axis"):
            function(losses, axis=axis)
    with pytest.raises(ValueError, match=r"losses\[0, 1\] is 2"):
        function([[0, 2], [0, 0]], axis=0)


@pytest.mark.parametrize("function", [pvalues.binomial, pvalues.hoeffding_bentkus])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((np.nan, 10, 0.1), "loss_sum"),
        ((-1, 10, 0.1), "loss_sum"),
        ((11, 10, 0.1), "cannot exceed n"),
        ((1, 10.5, 0.1), "n must be a whole"),
        ((1, 10, 10), "alpha"),
        (([1, 2], [3, 4, 5], 0.1), "broadcast"),
    ],
)
def test_impossible_input(function, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        function(*arguments)


def test_binomial_refuses_a_fractional_count():
    with pytest.raises(ValueError, match="hoeffding_bentkus"):
        pvalues.binomial(0.5, 10, 0.1)
