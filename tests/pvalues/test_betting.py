"""The default test for fractional losses, which reads the losses themselves."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import special, stats

import etcstat
from etcstat import bounds, pvalues, synthetic
from etcstat.pvalues._betting import MIXTURE_BETS, bets_for, mixture_bets
from etcstat.pvalues._significance import AdaptiveTest, MixtureTest
from etcstat.pvalues._sums import sums_from, sums_of_losses
from tests import naive
from tests.strategies import generators


@st.composite
def signed_losses(draw):
    """Up to 2,000, of any size, of which any share are 0, and a few may be 1 or -1."""
    rng, n = draw(generators), draw(st.integers(1, 2000))
    losses = rng.uniform(-1, 1, n) * rng.random() ** 3 * (rng.random(n) < rng.random())
    losses[: rng.integers(3)] = rng.choice([-1, 1])
    return losses


def by_tail(losses, alpha):
    if alpha == 0:
        return 1
    return pvalues.hoeffding_bentkus(np.maximum(losses, 0).sum(), len(losses), alpha)


def by_definition(losses, alpha, *, signed):
    """The p-value of docs/pvalues.md, without rounding."""
    odds = [32 / 2.5**j for j in range(10) if 32 / 2.5**j >= min(3 / len(losses) ** 0.5, 1)]
    bets = [one / (1 + one) for one in odds]
    log_wealth = [np.log((1 - bet * losses) / (1 - bet * alpha)).sum() for bet in bets]
    by_bets = np.exp(-max(special.logsumexp(log_wealth, b=1 / len(bets)), 0))
    share = 0.9 if signed else 1 / 3
    return min(by_bets / share, by_tail(losses, alpha) / (1 - share), 1)


@given(signed_losses(), st.floats(0.001, 0.3))
def test_is_its_definition_and_rounding_only_raises_it(losses, alpha):
    for sample, signed in (losses, True), (abs(losses), False):
        exact = by_definition(sample, alpha, signed=signed)
        found = pvalues.mixture(sample, alpha, signed=signed)
        assert exact * (1 - 1e-9) - 1e-300 <= found <= exact * 1.001 + 1e-300


@given(signed_losses(), st.floats(0.001, 0.3), generators)
def test_ignores_the_order_and_never_falls_as_a_loss_rises_or_alpha_falls(losses, alpha, rng):
    for sample, signed in (losses, True), (abs(losses), False):
        raised = np.where(rng.random(len(sample)) < 0.01, rng.uniform(sample, 1), sample)
        samples = [sample, rng.permutation(sample), raised, sample]
        alphas = alpha * np.array([1, 1, 1, 0.999])
        found, shuffled, *higher = pvalues.mixture(samples, alphas, signed=signed)
        assert found == shuffled <= min(higher)


@pytest.mark.parametrize(
    ("low", "middle"),
    [(0, 0.001), (0.002, 0.003), (0, 0.5), (-0.01, 0), (-0.01, 0.01), (-0.2, 0.1), (-1, 0)],
    ids=str,
)
@pytest.mark.parametrize(("n", "alpha"), [(40, 0.1), (300, 0.02), (700, 0.008)])
def test_is_valid_by_exact_enumeration_without_slack(low, middle, n, alpha):
    """Laws on `low`, `middle` and 1 with a mean of alpha: small losses hide rare total ones."""
    ones, middles = np.nonzero(np.add.outer(np.arange(160), np.arange(n + 1)) <= n)
    counts = np.column_stack([n - ones - middles, middles, ones])
    of_middle = min(0.8, (alpha - low) / (middle - low) / 2)
    of_one = (alpha - low - of_middle * (middle - low)) / (1 - low)
    chances = stats.multinomial.pmf(counts, n, [1 - of_middle - of_one, of_middle, of_one])
    counts, chances = counts[chances > 1e-12], chances[chances > 1e-12]
    terms = np.array([naive.terms(loss, MIXTURE_BETS) for loss in (low, middle, 1)])
    found = MixtureTest(signed=low < 0).pvalues(sums_from((counts @ terms).T), alpha, 1)
    order = np.argsort(found)
    assert chances[found < 1].sum() > 0
    assert (chances[order].cumsum() <= found[order] * (1 + 1e-9)).all()


@pytest.mark.parametrize(
    "test", [MixtureTest(signed=True), AdaptiveTest(signed=True)], ids=lambda t: t.name
)
@pytest.mark.parametrize(
    ("low", "middle"), [(-0.02, 0), (-0.02, 0.01), (-0.2, 0.1), (-1, 0.3)], ids=str
)
@pytest.mark.parametrize("n", [100, 400])
def test_both_are_valid_at_an_alpha_of_zero_by_exact_enumeration(test, low, middle, n):
    """Laws on `low`, `middle` and 1 with a mean of 0: small gains hide rare total losses."""
    ones, middles = np.nonzero(np.add.outer(np.arange(n + 1), np.arange(n + 1)) <= n)
    counts = np.column_stack([n - ones - middles, middles, ones])
    terms = np.array([naive.terms(loss, MIXTURE_BETS) for loss in (low, middle, 1)])
    found = test.pvalues(sums_from((counts @ terms).T), 0.0, 1)
    order = np.argsort(found)
    for of_middle in 0.01, 0.2, 0.6:
        of_one = (-low - of_middle * (middle - low)) / (1 - low)
        chances = stats.multinomial.pmf(counts, n, [1 - of_middle - of_one, of_middle, of_one])
        assert chances[found < 1].sum() > 0
        assert (chances[order].cumsum() <= found[order] * (1 + 1e-9) + 1e-300).all()


@given(signed_losses(), st.floats(0, 1))
def test_is_its_definition_at_an_alpha_of_zero(losses, shift):
    losses = np.maximum(losses - shift**3, -1)
    exact = by_definition(losses, 0, signed=True)
    found = pvalues.mixture(losses, 0, signed=True)
    assert exact * (1 - 1e-9) - 1e-300 <= found <= exact * 1.001 + 1e-300


def test_the_bound_is_close_on_losses_that_vary_little():
    losses = np.random.default_rng(0).beta(2, 18, (500, 1000))
    excess = bounds.mixture(losses, 0.01) - 0.1
    from_sums = bounds.adaptive(losses.sum(axis=1), (losses**2).sum(axis=1), 1000, 0.01) - 0.1
    assert excess.mean() <= 0.009 < 0.012 <= from_sums.mean()
    assert (excess < 0).mean() <= 0.01


@given(generators, st.integers(1, 2000), st.floats(0.001, 0.9))
def test_is_never_much_weaker_than_hoeffding_bentkus_on_the_rounded_losses(rng, n, alpha):
    """Losses that are nearly all 0 or 1 are the worst for the bets."""
    losses = 1.0 * (rng.random(n) < alpha * rng.random())
    losses[:2] = rng.choice([0.1, 0.9, 1], losses[:2].shape)
    for sample in losses, losses * rng.random(), losses * rng.random(n):
        rival = pvalues.hoeffding_bentkus(np.ceil(sample * 2**24).sum() / 2**24, n, alpha)
        assert pvalues.mixture(sample, alpha) <= 1.5 * rival * (1 + 1e-12) + 1e-300


@given(signed_losses(), st.floats(0.001, 0.3))
def test_the_signed_tests_are_within_ten_times_hoeffding_bentkus(losses, alpha):
    losses = np.ceil(losses * 2**24) / 2**24
    rival = by_tail(losses, alpha)
    for function in pvalues.mixture, pvalue_of:
        assert function(losses, alpha, signed=True) <= 10 * rival * (1 + 1e-12) + 1e-300


def test_rounding_a_whole_total_up_costs_one_more_loss():
    losses = [1] * 9 + [0.1, 0.9] + [0] * 189
    as_given, one_more = pvalues.hoeffding_bentkus([10, 11], 200, 0.1)
    assert 2.4 * as_given < pvalues.mixture(losses, 0.1) <= 1.5 * one_more


@given(st.integers(1, 2000), st.floats(0, 1), st.floats(0.001, 0.9))
def test_hoeffding_bentkus_beats_the_bets_on_losses_of_0_or_1(n, share, alpha):
    count = int(share * alpha * n)
    by_bets = mixture_bets(sums_of_losses(np.arange(n) < count, MIXTURE_BETS, signed=False), alpha)
    assert pvalues.hoeffding_bentkus(count, n, alpha) <= by_bets * (1 + 1e-9) + 1e-300


@given(st.floats(0, 0.9), st.floats(0.01, 1), st.floats(1e-6, 0.5))
def test_constant_losses_need_so_many_halts_to_win_by_bets(alpha, margin, delta):
    n = int(np.log(1 / delta) * (1 - alpha) / margin)
    sums = sums_of_losses(np.full(n, alpha - margin), MIXTURE_BETS, signed=True)
    assert mixture_bets(sums, alpha) > delta


@settings(max_examples=20)
@given(signed_losses(), st.sampled_from([1e-6, 0.01, 0.6]))
def test_the_bound_is_where_the_pvalue_crosses_delta(losses, delta):
    for sample, signed in (losses, True), (abs(losses), False):
        bound = bounds.mixture(sample, delta, signed=signed)
        alphas = np.array([np.nextafter(bound, 0), max(bound, 1e-200)])
        alphas = alphas[(alphas > 0) & (alphas < 1)]
        assert_array_equal(pvalues.mixture(sample, alphas, signed=signed) <= delta, alphas >= bound)


def test_shapes_and_the_ends_of_the_range():
    losses = np.random.default_rng(0).random((2, 50))
    table = bounds.mixture(losses[:, None], [0.01, 0.05, 0.1])
    assert table.shape == (2, 3)
    assert table[1, 2] == bounds.mixture(losses[1].tolist(), 0.1)
    assert isinstance(pvalues.mixture(losses[0], 0.1), float)
    assert pvalues.mixture([], 0.1) == bounds.mixture([], 0.1) == bounds.mixture([1] * 9, 0.1) == 1
    assert bounds.mixture([-0.5] * 100, 0.01, signed=True) == 0


@pytest.mark.parametrize("function", [pvalues.mixture, bounds.mixture])
@pytest.mark.parametrize(
    ("losses", "level", "cause"),
    [
        (40, 0.1, "not the one sum 40"),
        ([0.5, 1.5], 0.1, r"losses\[1\] is 1.5, but must lie in \[0, 1\]. Scale"),
        ([[0, 0], [0, -0.5]], 0.1, r"losses\[1, 1\] is -0.5.*signed=True"),
        ([np.nan], 0.1, "missing loss as 1"),
        ([0.5], 10, "strictly between"),
        ([[0.5]] * 2, [0.1] * 3, "broadcast"),
    ],
)
def test_impossible_input(function, losses, level, cause):
    with pytest.raises(ValueError, match=cause):
        function(losses, level)


@pytest.mark.parametrize("risk", ["gap", "net"])
def test_calibration_applies_this_very_test(risk):
    traces = synthetic.no_slack_quality(size=600)
    losses, at_once, options = traces.losses(risk)[:, 0], [0] * 10, {"signed": risk == "net"}
    assert etcstat.least_alpha(at_once, traces, risk=risk) == bounds.mixture(
        losses, 0.01, **options
    )
    certificate = etcstat.certify([at_once], traces, alpha=0.18, risk=risk)
    expected = pvalues.mixture(losses, 0.18, **options)
    assert pickle.loads(pickle.dumps(certificate)).last_passed.pvalue == expected
    assert {point.test for point in etcstat.frontier(traces, risk=risk)} == {"mixture"}


def pvalue_of(losses, alpha, *, signed):
    positive, negative = np.maximum(losses, 0).sum(-1), np.maximum(-losses, 0).sum(-1)
    squares, n = (losses**2).sum(-1), losses.shape[-1]
    return pvalues.adaptive(positive, squares, n, alpha, gain_sum=negative if signed else None)


def with_every_loss_known(losses, alpha, *, signed):
    """The p-value with the true wealth of the bets, where the test has only a lower bound."""
    bets = bets_for(np.array(len(losses)))[:, None]
    log_wealth = np.log((1 - bets * losses) / (1 - bets * alpha)).sum(axis=1)
    by_bets = np.exp(-max(special.logsumexp(log_wealth, b=1 / len(bets)), 0))
    share = 0.9 if signed else 0.15
    return min(by_bets / share, by_tail(losses, alpha) / (1 - share), 1)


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
def test_the_adaptive_test_is_valid_by_exact_enumeration_without_slack(low, middle, n, alpha):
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


@given(st.integers(0, 3000), st.floats(0, 1), st.floats(0, 1), st.floats(0.001, 0.9))
def test_the_adaptive_test_is_never_much_weaker_than_hoeffding_bentkus(n, share, spread, alpha):
    mean = share * alpha
    mean_square = mean**2 + spread * mean * (1 - mean)
    rival = pvalues.hoeffding_bentkus(n * mean, n, alpha)
    assert pvalues.adaptive(n * mean, n * mean_square, n, alpha) <= 1.18 * rival + 1e-300


@given(signed_losses(), st.floats(0, 0.3), st.floats(0, 0.1))
def test_the_adaptive_pvalue_never_falls_as_the_squares_rise_or_alpha_falls(losses, alpha, step):
    n, lost, gained = len(losses), np.maximum(losses, 0).sum(), np.maximum(-losses, 0).sum()
    squares = np.minimum((losses**2).sum() + np.array([0, step, 0]), n)
    found = pvalues.adaptive(lost, squares, n, [alpha, alpha, alpha * (1 - step)], gain_sum=gained)
    assert found[0] <= found[1:].min() * (1 + 1e-6)


@given(signed_losses(), st.floats(0, 0.3), generators)
def test_raised_losses_never_beat_the_exact_wealth_of_the_true_ones(losses, alpha, rng):
    raised = np.where(rng.random(len(losses)) < 0.01, rng.uniform(losses, 1), losses)
    least = with_every_loss_known(losses, alpha, signed=True)
    assert pvalue_of(raised, alpha, signed=True) >= least * (1 - 1e-6) - 1e-300


def test_a_larger_loss_can_lower_the_adaptive_pvalue_by_narrowing_the_spread():
    losses = np.array([[-0.9] + [0.05] * 199, [-0.8] + [0.05] * 199])
    before, after = pvalue_of(losses, 0.1, signed=True)
    assert after < before


@pytest.mark.parametrize(
    ("arguments", "gain_sum", "cause"),
    [
        ((40, 0.45, 500), None, "not their variance"),
        ((40, 3.19, 500), None, "at least 3.2"),
        ((40, 500, 4), None, "right order"),
        ((6, 9, 10), 5, "loss_sum . gain_sum is 11"),
        ((6, 9, 10), -1, "gain_sum must be"),
    ],
)
def test_impossible_sums(arguments, gain_sum, cause):
    with pytest.raises(ValueError, match=cause):
        pvalues.adaptive(*arguments, 0.1, gain_sum=gain_sum)
