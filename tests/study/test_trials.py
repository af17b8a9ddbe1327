"""Studies of any rule on any population, and of a promise in expectation."""

import json
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from etcstat import Claim, StoppingRule, Traces, calibrate, check_coverage, evaluate, synthetic
from etcstat._study.truth import Measured, bernstein_error
from tests.helpers import words

POPULATION = synthetic.well_calibrated(size=1000)
STUDY = {"n": 200, "alpha": 0.2, "delta": 0.1, "trials": 12}


def cascade(rng, n, **options):
    """A first step with the score s loses with a chance of 1 - s."""
    scores = rng.random((n, 2))
    losses = np.c_[rng.random(n) > scores[:, 0], np.zeros(n, bool)]
    return Traces.from_losses(scores, losses, **options)


def flat(rng, n, *, risk, n_steps=2):
    """Every early stop has this risk, whatever the score."""
    losses = rng.random((n, n_steps)) < risk
    losses[:, -1] = False
    return Traces.from_losses(rng.random((n, n_steps)), losses)


def in_pairs(rng, n):
    return cascade(rng, 2 * n, groups=np.arange(n).repeat(2))


def of_any_length(rng, n):
    lengths = rng.integers(1, rng.integers(4, 7), size=n)
    scores = rng.random((n, lengths.max()))
    losses = (rng.random(scores.shape) > scores) & (np.arange(lengths.max()) < lengths[:, None] - 1)
    return Traces.from_losses(scores, losses, lengths=lengths)


def squared(traces):
    return traces.with_confidence(traces.confidence**2)


def rescoring(traces):
    rule = calibrate(squared(traces), alpha=0.2, delta=0.1).rule
    return lambda other: evaluate(rule, squared(other)).halt_times


def at_random(traces, rng):
    share = rng.random()
    return lambda other: np.where(rng.random(len(other)) < share, 1, other.n_steps)


def conformal(traces, alpha=0.2):
    order = np.argsort(-traces.confidence[:, 0])
    n_stopped = np.count_nonzero(traces.losses()[order, 0].cumsum() + 1 <= alpha * (len(order) + 1))
    return [np.append(np.inf, traces.confidence[order, 0])[n_stopped], 1]


@pytest.fixture(scope="module")
def executors():
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(3) as threads, ProcessPoolExecutor(2, spawn) as processes:
        yield threads, processes


@pytest.mark.parametrize(
    ("population", "options"),
    [
        (POPULATION, {}),
        (cascade, {}),
        (in_pairs, {}),
        (of_any_length, {}),
        (cascade, {"target": partial(flat, risk=0.3)}),
        (POPULATION, {"calibrator": rescoring}),
        (cascade, {"calibrator": at_random}),
        (cascade, {"calibrator": conformal, "control": "marginal", "in_expectation": True}),
    ],
)
def test_the_executor_changes_nothing(population, options, executors):
    serial = check_coverage(population, **STUDY, **options)
    assert len(set(serial.true_risks)) > 3
    for executor in executors:
        spread = check_coverage(population, **STUDY, **options, executor=executor)
        assert_array_equal(spread.true_risks, serial.true_risks)
        assert (spread.rules, spread.to_dict()) == (serial.rules, serial.to_dict())


@pytest.mark.parametrize("n", [2, 30, 1000])
@pytest.mark.parametrize("risk", [0.002, 0.1, 0.5, 0.99])
def test_the_error_of_a_reference_is_seldom_exceeded(n, risk):
    means = np.arange(n + 1) / n
    misleads = means - bernstein_error(n, means * (1 - means), 1.0, 0.01) > risk
    assert stats.binom.pmf(np.arange(n + 1), n, risk)[misleads].sum() <= 0.01


def test_risks_on_a_function_are_near_the_true_ones():
    result = check_coverage(cascade, **STUDY)
    true_risks = [max(1 - rule.thresholds[0], 0) / 2 for rule in result.rules]
    assert_allclose(result.true_risks, true_risks, atol=0.01)
    assert result.time_used < 0.95
    assert "estimated on 100,000 sequences. A violation is certain in" in words(result)
    exact = check_coverage(POPULATION, **STUDY)
    assert exact.n_reference is exact.unseen_excess is None


def test_a_reference_counts_each_group_once_and_may_be_the_users():
    assert check_coverage(in_pairs, **STUDY | {"trials": 1}).n_reference == 100_000
    small, large = (
        check_coverage(cascade, **STUDY, target=cascade(np.random.default_rng(1), size))
        for size in (1000, 20_000)
    )
    assert (small.n_reference, small.rules) == (1000, large.rules)
    assert small.unseen_excess > 3 * large.unseen_excess


def by_size(rng, n):
    return flat(rng, n, risk=0.1, n_steps=2 if n == STUDY["n"] else 3)


@pytest.mark.parametrize(
    ("population", "options", "cause"),
    [
        (lambda rng, n: rng.random((n, 2)), {}, "returned ndarray, but must return an etcstat"),
        (lambda rng, n: cascade(rng, 200), {}, "200 sequences for n=100,000"),
        (lambda _, n: cascade(np.random.default_rng(0), n), {}, "Draw them all from rng"),
        (by_size, {}, "with 2 steps .* and then with 3 steps"),
        (synthetic.no_slack, {}, r"called population\(rng, 200\)"),
        (cascade, {"calibrator": lambda _: None}, "a vector of thresholds, or a function"),
        (cascade, {"sampler": lambda rng, n: [0]}, "population is a function"),
        (POPULATION, {"sampler": cascade}, r"returned traces.*check_coverage\(draw"),
        (POPULATION, {"in_expectation": True, "alpha": None}, "in_expectation needs alpha"),
        (cascade, {"in_expectation": True, "calibrator": lambda _: [[0, 0]] * 2}, "one rule from"),
        (cascade, {"calibrator": lambda t: np.ones(len(t), int)}, "Return the function"),
        (cascade, {"calibrator": lambda _: [0.5] * 3}, "result of calibrator: .* 3 steps"),
        (cascade, {"calibrator": lambda _: lambda t: None}, "gave None"),
        (cascade, {"calibrator": lambda _: lambda t: 1}, r"shape \(\)"),
        (cascade, {"calibrator": lambda _: lambda t: t.confidence[:, 0]}, "halt times must"),
        (cascade, {"calibrator": lambda _: lambda t: [0] * len(t)}, "0 at row 0.* Add 1"),
        (cascade, {"calibrator": lambda _: lambda t: [3] * len(t)}, "count from 1 to 2"),
        (cascade, {"calibrator": lambda _: StoppingRule([0, 0]).halt_times}, "evaluate"),
    ],
)
def test_bad_functions(population, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        check_coverage(population, **STUDY | options)


@pytest.mark.parametrize("name", ["overconfident_early", "grouped", "long_tailed_lengths"])
def test_a_function_or_a_vector_is_judged_as_the_rule_that_it_stands_for(name):
    population = synthetic.by_name(name, size=400)
    thresholds = np.linspace(0.6, 0.4, 10)
    rule = StoppingRule(thresholds, open_ended=population.lengths is not None)
    own, *others = (
        check_coverage(population, **STUDY | {"trials": 2}, calibrator=lambda _, one=one: one)
        for one in (rule, thresholds, list(thresholds), lambda t: evaluate(rule, t).halt_times)
    )
    assert own.never_stops == 0
    assert [other.to_dict() for other in others] == [own.to_dict()] * 3
    assert [other.rules[0] for other in others] == [rule, rule, None]


@pytest.mark.parametrize("name", ["overconfident_early", "grouped", "long_tailed_lengths"])
def test_evaluate_takes_a_function_or_a_vector(name):
    traces, thresholds = synthetic.by_name(name, size=400), np.linspace(0.9, 0.4, 10)
    own = evaluate(StoppingRule(thresholds, open_ended=traces.lengths is not None), traces)
    for given, kept in (thresholds, own.rule), (lambda _: own.halt_times, None):
        result = pickle.loads(pickle.dumps(evaluate(given, traces)))
        assert (result.to_dict(), str(result), result.rule) == (own.to_dict(), str(own), kept)
    with pytest.raises(ValueError, match="rule gave the halt time 0"):
        evaluate(lambda t: np.zeros(len(t), int), traces)


def test_a_function_pays_for_a_probe_at_each_step_and_stops_at_a_sequences_end():
    options = {"lengths": [3, 1], "cost": [1, 2, 3], "probe_cost": 10}
    population = Traces.from_losses(np.ones((2, 3)), np.zeros((2, 3)), **options)
    result = check_coverage(population, **STUDY, calibrator=lambda _: lambda t: [2] * len(t))
    assert result.time_used == pytest.approx((2 / 3 + 1) / 2)
    assert result.cost_used == pytest.approx((22 + 11) / (13 + 11))
    assert evaluate(lambda t: [2] * len(t), population).cost_used == result.cost_used


@pytest.mark.parametrize("population", [POPULATION, cascade, of_any_length])
def test_a_rule_on_another_score_is_refused_and_the_cure_works(population):
    with pytest.raises(ValueError, match=r"other confidences.*evaluate\(rule, rescore\(traces\)\)"):
        check_coverage(population, **STUDY, calibrator=lambda t: calibrate(squared(t), alpha=0.2))
    cured = check_coverage(population, **STUDY, calibrator=rescoring)
    assert (cured.refuted, cured.never_stops < 1) == (False, True)


@pytest.mark.parametrize(
    "rows",
    [
        lambda sample: sample[::-1],
        lambda sample: sample.split(0.5)[1],
        lambda sample: sample.with_confidence(sample.confidence.astype(np.float32)),
        lambda sample: POPULATION[:300],
    ],
)
def test_a_rule_on_the_same_score_is_not_refused(rows):
    result = check_coverage(POPULATION, **STUDY, calibrator=lambda t: calibrate(rows(t), alpha=0.2))
    assert result.time_used < 1


def test_conformal_risk_control_keeps_its_own_promise_and_not_ours():
    population = cascade(np.random.default_rng(0), 2000)
    study = STUDY | {"trials": 200, "control": "marginal", "calibrator": conformal}
    result = check_coverage(population, in_expectation=True, **study)
    assert not result.refuted
    assert check_coverage(population, **study).refuted
    assert check_coverage(population, in_expectation=True, **study | {"alpha": 0.17}).refuted
    assert "at 0.2, in expectation over calibrations" in words(result)

    row = json.loads(json.dumps(result.to_row()))
    assert row["mean_risk"] == pytest.approx(result.true_risks.mean()) == pytest.approx(0.2, 0.05)
    assert row["mean_risk_error"] == pytest.approx(stats.sem(result.true_risks))


def test_a_further_claim_is_checked_in_expectation_too():
    study = STUDY | {"calibrator": lambda _: [0] * 10, "in_expectation": True, "trials": 30}
    population = synthetic.rare_class(0.3, size=1000)
    assert check_coverage(population, also=[Claim(0.2, label=1)], **study).refuted
    assert not check_coverage(population, also=[Claim(0.4, label=1)], **study).refuted


def test_a_divided_delta_prints_briefly():
    assert "at most 1.67% of" in words(check_coverage(POPULATION, **STUDY | {"delta": 0.05 / 3}))


def test_each_of_several_rules_is_held_to_its_own_alpha():
    losses = np.c_[np.arange(10) < 3, np.zeros(10)]
    population = Traces.from_losses(np.c_[np.arange(10), np.zeros(10)], losses, cost=[1, 2])

    def promising(bar, alpha):
        promise = calibrate(population, alpha=alpha, control="marginal").rule.promise
        return StoppingRule([bar, 0], promise=promise)

    lists = iter([[promising(0, 0.5), promising(2, 0.05)], [promising(0, 0.4)]])
    options = {"n": 5, "trials": 2, "control": "marginal", "calibrator": lambda _: next(lists)}
    result = check_coverage(population, **options)
    assert result.true_risks == pytest.approx([0.1, 0.3])
    assert (result.alphas.tolist(), result.promise.alpha) == ([0.05, 0.4], 0.4)
    assert result.cost_used == pytest.approx((0.55 + 0.5) / 2)
    assert result.mean_risk_error == pytest.approx(0.1)


def test_a_narrower_piece_keeps_its_overall_column_last():
    wide, narrow = (Measured(np.ones((1, 3, width)), 1, 1) for width in (5, 2))
    for pooled in wide.with_sums_of(narrow), narrow.with_sums_of(wide):
        assert pooled.sums[0, 0].tolist() == [2, 1, 1, 1, 2]
