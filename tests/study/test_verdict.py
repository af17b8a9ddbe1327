"""The verdict on a reference sample: what is certain, what is estimated, and when it grows."""

import weakref
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from etcstat import Claim, StoppingRule, Traces, check_coverage, evaluate
from etcstat._guarantee.risks import hypotheses_for
from etcstat._study.populations import Finite
from etcstat._study.trials import Rules, Study
from etcstat._study.verdict import Verdict, pvalue_of_mean, verdict_on_mean
from tests.helpers import words
from tests.study.test_trials import cascade, flat, of_any_length
from tests.test_coverage import Copying

PIECE = 10_000  # Rows, at an alpha of 0.1.
STUDY = {"n": 50, "alpha": 0.1, "delta": 0.1, "control": "marginal", "trials": 5}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("etcstat._study.populations.PIECE_LOSSES", PIECE // 10)


def at_once(traces):
    return [0, 0]


def steady(rng, n, *, risk):
    """Each sample has this risk at its first step, as nearly as its size allows."""
    losses = np.c_[np.arange(n) < round(risk * n), np.zeros(n, bool)]
    return Traces.from_losses(rng.random((n, 2)), losses)


def no_margin(traces):
    order = np.argsort(-traces.confidence[:, 0])
    n_stopped = np.count_nonzero(traces.losses()[order, 0].cumsum() <= 0.1 * len(traces))
    return [traces.confidence[order[n_stopped - 1], 0], 1]


def test_a_method_without_a_margin_is_refuted_at_about_its_true_rate():
    result = check_coverage(cascade, **STUDY | {"n": 1000, "trials": 100}, calibrator=no_margin)
    true_rate = np.mean([(1 - rule.thresholds[0]) ** 2 / 2 > 0.1 for rule in result.rules])
    assert (result.refuted, result.inconclusive, result.n_reference) == (True, False, 16 * PIECE)
    assert result.certain_rate < true_rate < result.possible_rate
    assert result.violation_rate == pytest.approx(true_rate, abs=0.1)
    assert result.violation_rate == np.mean(result.true_risks > 0.1)

    certain = stats.binomtest(round(100 * result.certain_rate), 100, 0.1, alternative="greater")
    assert result.pvalue == pytest.approx(certain.pvalue)
    low = stats.binomtest(certain.k, 100).proportion_ci().low
    high = stats.binomtest(round(100 * result.possible_rate), 100).proportion_ci().high
    assert result.interval == pytest.approx((low, high))
    rates = f"certain in {result.certain_rate:.2%} of the trials, and possible in"
    assert f"{rates} {result.possible_rate:.2%}" in words(result)


@pytest.mark.parametrize("in_expectation", [False, True])
@pytest.mark.parametrize(
    ("thresholds", "control"), [([0, 0], "marginal"), ([0.7] * 5, "conditional")]
)
def test_a_risk_of_alpha_is_not_refuted_and_a_fifth_more_is(thresholds, control, in_expectation):
    def study(risk, seed):
        population = partial(flat, risk=risk, n_steps=len(thresholds))
        options = {"control": control, "in_expectation": in_expectation, "seed": seed}
        options["trials"] = 100 if in_expectation else 5
        return check_coverage(population, calibrator=lambda _: thresholds, **STUDY | options)

    exact = [study(0.1, seed) for seed in range(6)]
    assert any(result.mean_risk > 0.1 for result in exact)  # So the margin is what saves them.
    assert not any(result.refuted or result.certain_rate for result in exact)
    assert all(result.possible_rate == 1 for result in exact)
    assert study(0.12, seed=0).refuted


@pytest.mark.parametrize("as_target", [False, True])
@pytest.mark.parametrize(
    ("risk", "pieces", "rates", "verdict"),
    [
        (0.07, 1, (0, 0, 0), "Not refuted"),
        (0.1, 1, (0, 0, 1), "Not refuted"),
        (0.102, 16, (0, 1, 1), "Inconclusive"),
        (0.106, 16, (1, 1, 1), "Refuted"),
        (0.112, 4, (1, 1, 1), "Refuted"),
        (0.13, 1, (1, 1, 1), "Refuted"),
    ],
)
def test_it_grows_only_while_the_estimate_alone_refutes(risk, pieces, rates, verdict, as_target):
    population, target = partial(steady, risk=risk), None
    if as_target:
        population, target = cascade(np.random.default_rng(0), 100), population
    result = check_coverage(population, target=target, calibrator=at_once, **STUDY)
    row = result.to_row()
    assert (row["certain_rate"], row["violation_rate"], row["possible_rate"]) == rates
    assert (row["refuted"], row["inconclusive"]) == (verdict == "Refuted", verdict[0] == "I")
    assert row["n_reference"] == pieces * PIECE
    assert f"Verdict {verdict} (p" in words(result)


@pytest.mark.parametrize(("risk", "refuted"), [(0.104, False), (0.112, True)])
def test_it_grows_for_a_promise_in_expectation(risk, refuted):
    study = STUDY | {"trials": 300, "in_expectation": True}
    result = check_coverage(partial(steady, risk=risk), calibrator=at_once, **study)
    assert (result.refuted, result.inconclusive) == (refuted, not refuted)
    assert (result.n_reference, len(result.rules)) == (16 * PIECE, 300)


def test_a_reference_of_the_users_does_not_grow():
    target = steady(np.random.default_rng(0), 1000, risk=0.11)
    result = check_coverage(cascade, target=target, calibrator=at_once, **STUDY)
    assert (result.inconclusive, result.n_reference) == (True, 1000)
    exact = check_coverage(target, calibrator=at_once, **STUDY)
    assert (exact.refuted, exact.inconclusive) == (True, False)
    assert exact.certain_rate == exact.possible_rate == 1


@pytest.fixture
def never_settled(monkeypatch):
    monkeypatch.setattr(Verdict, "inconclusive", True)


def test_pieces_of_any_width_add_up_to_one_sample(never_settled):
    drawn = []

    def population(rng, n):
        drawn.append(of_any_length(rng, n))
        return drawn[-1]

    study = STUDY | {"control": "conditional", "alpha": 0.3, "trials": 1}
    result = check_coverage(population, calibrator=lambda _: [0.9, 0.6, 0.4, 0.1], **study)
    pieces = {one.confidence[0, 0]: one for one in drawn if len(one) > study["n"]}
    assert len(pieces) == 16
    assert len({one.n_steps for one in pieces.values()}) > 1
    whole = evaluate(result.rules[0], Traces.concatenate(list(pieces.values())))
    assert result.n_reference == len(whole.halt_times)
    assert_allclose(result.true_risks, np.nanmax(whole.accumulated_risk))


def test_pieces_are_not_kept_and_thresholds_are_not_calibrated_again(never_settled):
    alive, counts, samples = weakref.WeakValueDictionary(), [], []

    def population(rng, n):
        traces = cascade(rng, n)
        alive[len(counts)] = traces.confidence
        counts.append(len(alive))
        return traces

    check_coverage(population, calibrator=lambda t: samples.append(len(t)) or [0, 0], **STUDY)
    assert len(samples) == STUDY["trials"]
    assert max(counts) <= 4 < 16 < len(counts)


def test_the_missing_labels_of_all_pieces_are_counted(never_settled):
    def population(rng, n):
        return Traces(rng.random((n, 2)), np.tile([1, 0], (n, 1)), [None] + [0] * (n - 1))

    assert check_coverage(population, calibrator=at_once, **STUDY).n_unlabelled == 16


def tossing(traces, rng):
    coins, share = np.random.default_rng(rng.integers(2**32)), rng.random()
    return lambda other: np.where(coins.random(len(other)) < share, 1, 2)


def test_a_random_rule_tosses_fresh_coins_for_each_piece(never_settled, monkeypatch):
    def risks():
        return check_coverage(partial(steady, risk=0.5), calibrator=tossing, **STUDY).true_risks

    grown = risks()  # The pieces have the same losses, so only the coins can differ.
    monkeypatch.setattr("etcstat._study.verdict.LOOKS", (1,))
    assert_allclose(grown, risks(), atol=0.02)
    assert (grown != risks()).all()


@pytest.mark.parametrize("calibrator", [no_margin, tossing])
def test_no_executor_or_batch_changes_a_grown_study(calibrator, never_settled, monkeypatch):
    serial = check_coverage(cascade, calibrator=calibrator, **STUDY)
    monkeypatch.setattr("etcstat._study.verdict.TRIALS_AT_ONCE", 2)
    spread = check_coverage(cascade, calibrator=calibrator, executor=Copying(), **STUDY)
    assert spread.to_dict() == serial.to_dict()
    assert spread.true_risks.tolist() == serial.true_risks.tolist()


@pytest.mark.parametrize(("control", "share"), [("marginal", 1 / 2), ("conditional", 1 / 6)])
def test_the_chance_of_an_error_is_divided_among_all_that_is_judged(control, share):
    """Three looks, five trials, four rules and two claims. The net drop has a range of 2."""

    def population(rng, n):
        predictions = np.c_[np.arange(n) % 2, np.zeros(n, int)]
        return Traces(rng.random((n, 2)), predictions, np.zeros(n, int))

    study = STUDY | {"risk": "net", "control": control, "also": [Claim(0.9, risk="gap")]}
    result = check_coverage(population, calibrator=lambda _: [[0, 0]] * 4, **study)
    rate = np.log(2 / (0.0001 * share / (3 * 5 * 4 * 2))) / (PIECE - 1)
    assert result.unseen_excess == pytest.approx(np.sqrt(2 * 0.25 * rate) + 7 / 3 * 2 * rate)


@pytest.mark.parametrize(("low", "high", "lowest"), [(0, 1, 0), (0, 0.101, 0), (-1, 0.2, -1)])
@pytest.mark.parametrize("trials", [10, 200])
def test_the_test_of_a_mean_is_valid_for_risks_of_two_values(low, high, lowest, trials):
    counts = np.arange(trials + 1)
    risks = np.where(np.arange(trials) < counts[:, None], high, low)
    pvalues = np.array([pvalue_of_mean(one, 0.1, lowest) for one in risks])
    chances = stats.binom.pmf(counts, trials, (0.1 - low) / (high - low))
    for level in 0.001, 0.05:
        assert chances[pvalues <= level].sum() <= level
    assert pvalues[-1] < 1


def test_the_test_of_a_mean_averages_eight_fixed_bets():
    risks = [0.3, 0.0, 0.5, 0.2]
    wealths = [np.prod([1 + (risk / 0.1 - 1) / 2**k for risk in risks]) for k in range(8)]
    assert pvalue_of_mean(np.array(risks), 0.1, 0) == pytest.approx(1 / np.mean(wealths))
    assert pvalue_of_mean(np.full(50, 0.1), 0.1, 0) == pvalue_of_mean(np.zeros(50), 0.1, 0) == 1


def test_claims_in_expectation_share_the_level():
    def pvalue(risk, also):
        population = steady(np.random.default_rng(0), 100, risk=risk)
        study = STUDY | {"in_expectation": True, "also": also}
        return check_coverage(population, calibrator=at_once, **study).pvalue

    further = [Claim(0.9, control="conditional")]
    assert pvalue(0.3, further) == pytest.approx(2 * pvalue(0.3, []))
    assert pvalue(0.05, further) == 1


def test_a_pvalue_at_the_level_rejects():
    assert Verdict(0.001, 0.001).refuted
    assert Verdict(0.0011, 0.001).inconclusive
    assert not Verdict(0.0011, 0.0011).inconclusive


def test_one_violation_refutes_a_delta_too_small_to_take_from_1():
    population = steady(np.random.default_rng(0), 100, risk=0.2)
    study = STUDY | {"delta": 1e-20, "trials": 1}
    result = check_coverage(population, calibrator=at_once, **study)
    assert 1e-20 <= result.pvalue < 1e-15
    assert result.violation_steps.tolist() == [2]


def test_a_further_claim_alone_can_be_inconclusive():
    target = steady(np.random.default_rng(0), 1000, risk=0.11)
    study = STUDY | {"alpha": 0.5, "also": [Claim(0.1, control="conditional")]}
    assert check_coverage(cascade, target=target, calibrator=at_once, **study).inconclusive


@pytest.mark.parametrize(("also", "missing"), [([], 0), ([Claim(0.9, risk="gap")], 1)])
def test_labels_are_missed_only_if_a_claim_needs_them(also, missing):
    population = Traces(np.ones((3, 2)), [[0, 1], [1, 1], [0, 0]], [None, 1, 0])
    study = STUDY | {"risk": "disagreement", "also": also}
    assert check_coverage(population, calibrator=at_once, **study).n_unlabelled == missing


def test_a_net_drop_may_be_held_to_an_alpha_of_zero():
    gains = Traces(np.tile([[1, 0], [0, 0]], (2, 1)), [[0, 1], [0, 1], [1, 1], [0, 1]], [0, 1] * 2)
    hypotheses = hypotheses_for(gains, 0.0, "marginal", "net", (), None, ())
    rules = Rules([StoppingRule([1, 0]), StoppingRule([0, 0])], [0.0, 0.0], own_alphas=True)
    study = Study(Finite(gains, 1, None, 0), gains, None, hypotheses, lambda *_: rules, 0)
    (trial,) = study.trials(range(1))
    assert (trial.rule, trial.true_risks[0], trial.is_certain) == (rules.rules[1], 0.25, True)
    assert verdict_on_mean(hypotheses, [trial] * 100).refuted


def test_a_mean_within_the_error_of_a_users_reference_is_inconclusive():
    target = steady(np.random.default_rng(0), 100, risk=0.3)
    study = STUDY | {"trials": 20, "in_expectation": True}
    assert check_coverage(cascade, target=target, calibrator=at_once, **study).inconclusive


def test_the_unseen_excess_is_that_of_the_median_rule():
    def unseen(bars):
        rules, study = iter(bars), STUDY | {"trials": 3}
        return check_coverage(cascade, calibrator=lambda _: [next(rules), 0], **study).unseen_excess

    assert unseen([0.99, 0.9, 0.7]) == unseen([0.9] * 3)
