"""The default proposer: its kernels against their twins, and what it promises of scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit

import etcstat
from etcstat import Claim, Traces, calibrate, check_coverage
from etcstat._base.arrays import unreachable_as_nan
from etcstat._base.spacing import between, separable
from etcstat._propose import kernels
from etcstat._propose.forecast import RankBins
from tests import naive
from tests.strategies import SCORES, generators, samples

NEVER = 4
planned_tests = st.builds(
    kernels.PlannedTest,
    *map(st.sampled_from, ([0.1, 0.6], [0.0, 2.3], [0.5, 30.0])),
)


@st.composite
def problems(draw):
    """Bins, losses, savings and cuts, with values whose sums are exact."""
    rng, shape = draw(generators), (draw(st.integers(1, 5)), draw(st.integers(1, 12)))
    bins = rng.integers(NEVER + 1, size=shape, dtype=np.uint8)
    losses = rng.choice(np.float32([-0.5, 0, 0, 0, 0.25, 1]), shape)
    savings = np.sort(rng.integers(16, size=shape), axis=0)[::-1].astype(np.float32) / 16
    return bins, losses, savings, rng.integers(NEVER + 1, size=shape[0], dtype=np.uint8)


@given(st.integers(0, 500), st.floats(-1, 1), st.floats(0, 1), planned_tests)
def test_z_score(halts, mean, mean_square, planned):
    sums = float(halts), mean * halts, mean_square * halts
    assert kernels.z_score(*sums, planned) == pytest.approx(naive.z_score(*sums, planned))


@given(problems())
def test_add_by_bin(problem):
    bins, losses, *_ = problem
    counts, sums = np.zeros((2, len(bins), NEVER + 1))
    kernels.add_by_bin(bins, losses, counts, sums)
    member = (bins[..., None] == np.arange(NEVER + 1)) & (bins[..., None] > 0)
    assert_array_equal(counts, member.sum(axis=1))
    assert_array_equal(sums, (member * losses[..., None]).sum(axis=1))


@given(generators, st.integers(1, 7))
def test_blur(rng, size):
    table, decays = rng.random((size, 3)), rng.random(size - 1)
    weights = [[decays[min(i, j) : max(i, j)].prod() for j in range(size)] for i in range(size)]
    expected = weights @ table
    kernels.blur(table, decays)
    assert_allclose(table, expected)


@given(generators, st.integers(1, 14), st.integers(1, 8))
def test_bin_by_rank(rng, n, n_cuts):
    scores, bins = rng.choice([*SCORES, np.nan], (3, n)), np.zeros((3, n), np.uint8)
    first_above, n_scores = np.empty((3, n_cuts), np.int64), (~np.isnan(scores)).sum(axis=1)
    kernels.bin_by_rank(np.argsort(scores), separable(np.sort(scores)), n_scores, bins, first_above)
    for step, row in enumerate(scores):
        ordered = np.sort(row[~np.isnan(row)])
        ends = np.append(np.unique(ordered, return_index=True)[1], len(ordered))
        nearest = [ends[abs(ends * n_cuts - k * len(ordered)).argmin()] for k in range(n_cuts)]
        assert_array_equal(first_above[step], nearest)
        upper = np.append(ordered, np.nan)[nearest]
        assert_array_equal(bins[step], (row[:, None] >= upper).sum(axis=1))


@given(samples(least_steps=2), st.sampled_from([None, SCORES[:-1], SCORES[3:5]]))
def test_a_cut_stops_the_rows_that_its_threshold_stops(sample, grid):
    record = sample.record[sample.rows]
    binned = RankBins.of(record, grid)
    steps, cuts = np.indices((len(binned.bins), 129), np.uint8)
    scores = np.where(steps[:, :1] < record.lengths - 1, record.confidence[:, :-1].T, np.nan)
    stopped = binned.bins[..., None] > cuts[:, None]
    for chosen in (cuts.T, binned.snapped(cuts.T)):
        thresholds = unreachable_as_nan(binned.thresholds(chosen))[:, :-1].T
        assert_array_equal(stopped, scores[..., None] >= thresholds[:, None])


@given(problems(), st.sampled_from([0.0, 0.5, 2.0]), generators, st.booleans())
def test_cheapest_cuts(problem, factor, rng, is_priced):
    bins, losses, savings, cuts = problem
    prices = rng.integers(4, size=bins.shape if is_priced else (0, 0)).astype(np.float32) / 16
    reach = rng.integers(len(bins) + 1, size=bins.shape[1])
    arguments = bins, losses, savings, prices, reach, factor, NEVER
    kernels.cheapest_cuts(*arguments, cuts)
    assert_array_equal(cuts, naive.cheapest_cuts(*arguments))


@given(problems(), st.integers(1, 2))
def test_probes_paid(problem, stride):
    bins, _, prices, cuts = problem
    vectors, n_steps = np.array([cuts, cuts[::-1]]), len(bins)
    suffixes = np.array([(v, start) for v in (1, 0) for start in range(n_steps - 1, -1, -stride)])
    all_paid = kernels.probes_paid(bins, prices, vectors, suffixes, NEVER)
    for (vector, start), paid in zip(suffixes, all_paid, strict=True):
        suffix = np.where(np.arange(n_steps) >= start, vectors[vector], NEVER)
        assert paid == pytest.approx(naive.probes_paid(bins, prices, suffix, NEVER).mean())


@given(problems(), planned_tests)
def test_raise_until_safe(problem, planned):
    bins, losses, _, cuts = problem
    arguments, z_scores = (bins, losses, losses**2, planned), np.array([-np.inf, -0.9, 0.1, 0.7])
    vectors = np.tile(cuts, (len(z_scores), 1))
    kernels.raise_until_safe(*arguments, z_scores, NEVER, vectors)
    expected = [naive.raise_until_safe(*arguments, least, NEVER, cuts) for least in z_scores]
    assert_array_equal(vectors, expected)


@given(problems(), planned_tests, st.integers(1, 2))
def test_score_suffixes(problem, planned, stride):
    bins, losses, savings, cuts = problem
    vectors, (n_steps, n_rows) = np.array([cuts, cuts[::-1]]), bins.shape
    suffixes = np.array([(v, start) for v in (1, 0) for start in range(n_steps - 1, -1, -stride)])
    scores = kernels.score_suffixes(bins, losses, losses**2, planned, savings, vectors, suffixes)
    for (vector, start), (least, overall, spent) in zip(suffixes, scores, strict=True):
        suffix = np.where(np.arange(n_steps) >= start, vectors[vector], NEVER)
        sums = [naive.sums_by(t, bins, losses, losses**2, suffix) for t in range(start, n_steps)]
        assert least == pytest.approx(min(naive.z_score(*one, planned) for one in sums))
        assert overall == pytest.approx(naive.z_score(n_rows, *sums[-1][1:], planned))
        saved = sum(saved for _, saved in naive.outcomes(bins, suffix, savings))
        assert spent == pytest.approx(1 - saved / n_rows)


@given(st.lists(st.floats(allow_nan=False), min_size=2, max_size=2, unique=True))
def test_between_separates_any_two_scores(pair):
    lower, upper = sorted(pair)
    if lower < np.finfo(float).max:
        assert lower < between(lower, upper) <= upper
        assert between(lower, upper) < np.inf


def time_used(traces, **options):
    """The screening rows are given, since other scores would give another split."""
    made = etcstat.calibrate(traces[1500:], alpha=0.1, screening=traces[:1500], **options)
    return etcstat.evaluate(made.rule, traces).time_used


@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize(
    "change", [np.log, logit, lambda p: 1 - 1e-4 * (1 - p), lambda p: 1e30 * p]
)
def test_the_scale_of_the_score_does_not_matter(fashion, control, change):
    rescaled = fashion.with_confidence(change(fashion.confidence.astype(float)))
    expected = time_used(fashion, control=control)
    assert time_used(rescaled, control=control) == pytest.approx(expected, rel=0.01)


def test_each_step_may_have_its_own_scale(fashion):
    rescaled = fashion.with_confidence(fashion.confidence + 10.0 * np.arange(28))
    assert time_used(rescaled) == pytest.approx(time_used(fashion), rel=0.01)


@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_tied_float32_scores_survive_a_trip_through_text(fashion, control, decimals):
    originals = fashion.confidence[:3000].round(decimals).astype(np.float32)
    as_text = fashion[:3000].with_confidence(originals.astype(str).astype(float))
    assert (as_text.confidence != originals).any()
    rule = etcstat.calibrate(as_text, alpha=0.1, control=control).rule
    assert rule.first_step is not None
    assert_array_equal(rule.halt_times(originals), rule.halt_times(as_text.confidence))


def test_saturated_float32_scores_survive_a_trip_through_text(fashion):
    """Here the test rows hold many scores that lie between those of the screening rows."""
    originals = (1 - 1e-4 * (1 - fashion.confidence.astype(float))).astype(np.float32)
    as_text = fashion.with_confidence(originals.astype(str).astype(float))
    rule = etcstat.calibrate(as_text[:1000], alpha=0.1).rule
    assert rule.first_step is not None
    assert_array_equal(rule.halt_times(originals), rule.halt_times(as_text.confidence))


@pytest.mark.parametrize("name", ["well_calibrated", "overconfident_early", "long_document"])
def test_the_default_saves_more_than_the_paper(name):
    population = etcstat.synthetic.by_name(name)
    auto, paper = (
        etcstat.check_coverage(population, n=1000, alpha=0.1, trials=200, method=method).time_used
        for method in ("auto", "paper")
    )
    assert 1 - auto > 1.02 * (1 - paper)


@pytest.mark.parametrize("per_row", [False, True])
def test_the_proposer_minimises_the_cost(fashion, per_row):
    cost = np.cumsum(np.where(np.arange(28) == 8, 100, 1))
    cost = np.outer(np.arange(len(fashion)) % 3 + 1, cost) if per_row else cost
    priced = etcstat.Traces(fashion.confidence, fashion.predictions, fashion.labels, cost=cost)
    aware, blind = (
        etcstat.evaluate(etcstat.calibrate(traces, alpha=0.1).rule, priced).cost_used
        for traces in (priced, fashion)
    )
    assert aware < 0.9 * blind


def test_thresholds_come_from_a_given_grid(fashion):
    grid = [0.3, 0.6, 0.8, 0.9, 0.95]
    certificate = etcstat.calibrate(fashion, alpha=0.1, grid=grid)
    assert certificate.time_used < 0.5
    assert set(certificate.rule.thresholds) <= {*grid, np.inf}


WAYS = [
    {"control": "conditional"},
    {"control": "marginal"},
    {"control": "marginal", "method": "single"},
]


def mean_time(population, **options):
    return check_coverage(population, **{"trials": 30, "delta": 0.05} | options).time_used


def test_a_weaker_promise_costs_no_more(fashion):
    # The scale of the score drifts, as a forest's does, so that no one threshold suits all steps.
    drifting = fashion.with_confidence(fashion.confidence / np.arange(1, 29) ** 0.3)
    gap, net, marginal, single = (
        mean_time(drifting, n=2000, alpha=0.03, **options)
        for options in ({}, {"risk": "net"}, *WAYS[1:])
    )
    assert net < gap
    assert marginal < gap < single


def chains_of_reasoning(size=5000):
    """Long-tailed lengths. Scores above 0.8 are safe, and the rows that stay below it are not."""
    rng, steps = np.random.default_rng(0), np.arange(1, 151)
    lengths = np.clip(rng.lognormal(2, 1.3, (size, 1)), 2, 150).astype(int)
    is_settled = steps > lengths * rng.uniform(0.05, 1.5, (size, 1))
    is_sure = is_settled & (rng.random((size, 150)) < 0.8)
    confidence = np.where(is_sure, 0.8, 0.5) + np.where(is_sure, 0.2, 0.3) * rng.random((size, 150))
    losses = ~is_settled & (steps < lengths) & (rng.random((size, 1)) < 0.7)
    return Traces.from_losses(confidence, losses, lengths=lengths[:, 0], cost=steps)


def test_steps_that_few_rows_reach_do_not_end_the_test():
    study = check_coverage(chains_of_reasoning(), n=3000, alpha=0.05, delta=0.1, trials=20)
    assert np.mean(study.times_used > 0.99) <= 0.1


def test_without_a_confidence_the_marginal_default_finds_the_best_fixed_step():
    losses = np.random.default_rng(0).random((20_000, 1)) < np.linspace(0.2, 0, 21)
    traces = Traces.from_losses(np.zeros(losses.shape), losses)
    certificate = calibrate(traces, alpha=0.077, delta=0.1, control="marginal")
    assert certificate.rule.first_step == 14  # The risk is 0.07 there, and 0.08 a step earlier.
    assert not calibrate(traces, alpha=0.077, control="marginal", method="single").time_used < 1


def test_the_proposer_aims_at_a_claim(fashion):
    options = {"n": 4000, "alpha": 0.1, "also": [Claim(0.05, label=6)], "trials": 10}
    assert mean_time(fashion, **options) < 0.9 * mean_time(fashion, method="paper", **options)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("alpha", [0.03, 0.05, 0.08, 0.12, 0.2])
def test_scores_that_differ_by_float32_rounding_are_tied(way, alpha):
    rng = np.random.default_rng(0)
    counts, n_votes = (rng.random((3000, 12)) < 0.7).cumsum(axis=1), np.arange(1, 13)
    right, wrong = counts + 1, n_votes - counts + 1
    exact = abs(right - wrong) / (n_votes + 2)
    # The same lead, from shares that were summed in two different ways.
    share = np.where(
        rng.random((3000, 1)) < 0.5,
        np.float32(right) / np.float32(n_votes + 2),
        1 - np.float32(wrong) * (1 / np.float32(n_votes + 2)),
    )
    rounded = abs(2 * share - 1)
    assert len(np.unique(rounded[:, 9])) > len(np.unique(exact[:, 9]))
    rule = calibrate(Traces(rounded, right > wrong), alpha=alpha, **way).rule
    assert (rule.halt_times(exact) < 12).any()
    assert_array_equal(rule.halt_times(rounded), rule.halt_times(exact))


def test_a_fine_score_near_1_is_not_tied(fashion):
    squeezed = fashion.with_confidence(1 - 1e-8 * (1 - fashion.confidence.astype(float)))
    for way in WAYS:
        plain, fine = (
            calibrate(t[1500:], alpha=0.1, screening=t[:1500], **way).time_used
            for t in (fashion, squeezed)
        )
        assert fine == pytest.approx(plain, rel=0.01)


def overthinking(n, seed=0, *, fractional=False):
    """The answers are at their best at step 6 of 12."""
    rng = np.random.default_rng(seed)
    ease = rng.normal(size=(n, 1)) + np.interp(np.arange(1, 13), [0, 6, 12], [-1.5, 1.5, 0.9])
    quality = 1 / (1 + np.exp(-ease))
    if not fractional:
        quality = rng.random((n, 1)) < quality
    return Traces.from_quality(ease + rng.normal(0, 0.5, ease.shape), quality)


NO_DROP = {"alpha": 0, "risk": "net"}


@pytest.mark.parametrize("fractional", [False, True])
@pytest.mark.parametrize("method", ["auto", "learned"])
@pytest.mark.parametrize("control", ["marginal", "conditional"])
def test_a_net_drop_of_zero_saves_where_there_are_gains(control, method, fractional):
    traces = overthinking(1500, fractional=fractional)
    certificate = calibrate(traces, control=control, method=method, **NO_DROP)
    assert certificate.time_used < 0.55
    assert "is no lower than with the full input" in " ".join(str(certificate).split())
    fresh = overthinking(20_000, seed=1, fractional=fractional)
    assert etcstat.evaluate(certificate.rule, fresh).risk < 0


@pytest.mark.parametrize("fractional", [False, True])
@pytest.mark.parametrize("method", ["auto", "learned"])
@pytest.mark.parametrize("control", ["marginal", "conditional"])
def test_a_tiny_alpha_saves_about_as_much_as_zero(control, method, fractional):
    traces = overthinking(1000, fractional=fractional)
    zero, *others = (
        calibrate(traces, alpha=alpha, risk="net", control=control, method=method).time_used
        for alpha in (0, 1e-9, 0.002, 0.005, 0.01, 0.02)
    )
    assert max(others) < zero + 0.05 < 0.6


def test_gains_outweigh_the_losses_that_would_fail_a_timid_rule():
    rng = np.random.default_rng(0)
    confidence = rng.random((1000, 2))
    right = np.c_[confidence[:, 0] < 0.99, rng.random(1000) < 0.7]
    right[confidence[:, 0] >= 0.99, 1] = True  # The surest first answers are the only losses.
    traces = Traces.from_quality(confidence, right)
    assert calibrate(traces, alpha=0.015, risk="net", control="marginal").time_used < 0.6


@pytest.mark.parametrize("probe_cost", [None, [1, 10]])
def test_the_fewest_rows_that_can_certify_a_net_drop_without_gains_do(probe_cost):
    def calibrated(n):
        confidence = np.random.default_rng(0).random((n, 2))
        right = confidence[:, :1] > [0.2, 0.1]  # Only unsure answers lose, and none gains.
        traces = Traces.from_quality(confidence, right, probe_cost=probe_cost)
        return calibrate(traces, alpha=0.01, risk="net", control="marginal")

    assert calibrated(459).stops_early  # 0.99 ** 459 is just below delta.
    assert not calibrated(458).stops_early
    assert "Record at least 59 more" in " ".join(str(calibrated(400)).split())


@pytest.mark.parametrize("method", ["paper", "single"])
def test_methods_that_begin_timidly_accept_a_tiny_alpha(method):
    traces = etcstat.synthetic.no_slack(size=200)
    assert not calibrate(
        traces, alpha=1e-9, risk="net", control="marginal", method=method
    ).stops_early


@pytest.mark.parametrize("seed", range(4))
def test_a_marginal_cascade_skips_a_useless_first_model(seed):
    rng = np.random.default_rng(seed)
    confidence, hardness = rng.random((4000, 3)), rng.random(4000)
    right = np.c_[
        rng.random(4000) < 0.5, hardness < 0.55 + 0.45 * np.sqrt(confidence[:, 1]), hardness < 0.97
    ]
    traces = Traces.from_quality(confidence, right, probe_cost=[1, 2, 10])
    certificate = calibrate(traces, alpha=0.2, control="marginal")
    assert not certificate.rule.probes(1)
    assert certificate.cost_used == pytest.approx(0.2)


@pytest.mark.parametrize("alpha", [0, 0.002])
def test_a_further_claim_that_needs_gains_leaves_no_delta_to_single_thresholds(alpha):
    also = [Claim(alpha, risk="net")]
    certificate = calibrate(overthinking(1000), alpha=0.2, control="marginal", also=also)
    assert certificate.n_lists == 1
    assert certificate.time_used < 0.55


def test_a_learned_score_finds_the_class_that_gains():
    rng = np.random.default_rng(0)
    labels, confidence = rng.integers(4, size=(4000, 1)), rng.random((4000, 8))
    accuracy = np.where(labels == 0, 0.97, 0.45 + 0.3 * confidence + 0.02 * np.arange(8))
    accuracy[:, -1] = 0.8
    answers = np.where(rng.random((4000, 1)) < accuracy, labels, 1 + labels % 3)
    traces = Traces(confidence, answers, labels[:, 0])
    plain, learned = (calibrate(traces, method=name, **NO_DROP) for name in ("auto", "learned"))
    assert learned.time_used < plain.time_used - 0.1


def test_without_gains_the_certificate_says_what_zero_takes():
    certificate = calibrate(etcstat.synthetic.no_slack(size=500), **NO_DROP)
    text = " ".join(str(certificate).split())
    assert not certificate.stops_early
    assert "which is too few gains" in text
    assert "An alpha of 0 passes only where early answers are clearly better" in text
    assert "Record at least" not in text


def test_a_promise_of_zero_serves_after_it_is_saved(tmp_path):
    traces = overthinking(2000)
    curve = etcstat.frontier(traces, alphas=[0.05, -0.0], risk="net")
    curve.at(alpha=0).rule.save(tmp_path / "rule.json")
    rule = etcstat.StoppingRule.load(tmp_path / "rule.json")
    assert str(rule.promise.alpha) == "0.0"
    assert not etcstat.Monitor(rule).update(overthinking(1000, seed=1))
    only_the_last_is_right = np.tile(np.arange(12) == 11, (2000, 1))
    harmed = Traces.from_quality(traces.confidence, only_the_last_is_right)
    assert etcstat.Monitor(rule).update(harmed)
    assert etcstat.evaluate(rule, harmed).refuted


@pytest.mark.parametrize(
    "use",
    [
        lambda traces: calibrate(traces, alpha=0),
        lambda traces: calibrate(traces, alpha=0.1, also=[Claim(0)]),
        lambda traces: calibrate(traces, also=[Claim(0, risk="gap")], **NO_DROP),
        lambda traces: etcstat.certify([[0] * 12], traces, alpha=0),
        lambda traces: etcstat.propose(traces, alpha=0, n=100),
        lambda traces: etcstat.rows_to_label(traces, alpha=0),
        lambda traces: etcstat.frontier(traces, alphas=[0.1, 0]),
        lambda traces: etcstat.frontier(traces).at(alpha=0),
        lambda traces: check_coverage(traces, n=100, alpha=0),
        lambda traces: etcstat.Monitor(etcstat.StoppingRule([0] * 12), alpha=0).update(traces),
        lambda _: etcstat.Promise(alpha=0, delta=0.1, control="marginal", risk="custom"),
    ],
)
def test_zero_is_refused_for_other_risks(use):
    with pytest.raises(ValueError, match=r'must be above 0 for risk=.*pass risk="net"'):
        use(overthinking(200))


@pytest.mark.parametrize("method", ["paper", "single"])
def test_methods_that_begin_timidly_refuse_zero(method):
    with pytest.raises(ValueError, match=r'cannot serve an alpha of 0.*method="auto"'):
        calibrate(overthinking(200), control="marginal", method=method, **NO_DROP)
