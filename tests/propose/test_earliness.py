"""The default stops early on each kind of job, and says what would help where it cannot."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from etcstat import Claim, Traces, calibrate, check_coverage, evaluate, synthetic
from tests.helpers import words

WAYS = [
    {"control": "conditional"},
    {"control": "marginal"},
    {"control": "marginal", "method": "single"},
]


def time_used(population, **options):
    return check_coverage(population, **{"trials": 30, "delta": 0.05} | options).time_used


def test_a_weaker_promise_costs_no_more(fashion):
    # The scale of the score drifts, as a forest's does, so that no one threshold suits all steps.
    drifting = fashion.with_confidence(fashion.confidence / np.arange(1, 29) ** 0.3)
    gap, net, marginal, single = (
        time_used(drifting, n=2000, alpha=0.03, **options)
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
    assert time_used(fashion, **options) < 0.9 * time_used(fashion, method="paper", **options)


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


def test_a_rule_that_saves_little_names_what_would_save_more():
    # Even the surest answers lose 4%, so none may stop under conditional control at 2%.
    rng = np.random.default_rng(0)
    confidence = rng.random((4000, 2))
    losses = (rng.random(confidence.shape) < 0.04 + 0.1 * (confidence < 0.5)) & [True, False]
    traces = Traces.from_losses(confidence, losses, cost=[1, 100])
    advice = re.search(r"marginal control\D*(\d+)%", words(calibrate(traces, alpha=0.02)))
    marginal = calibrate(traces, alpha=0.02, control="marginal").rule
    assert int(advice[1]) / 100 == pytest.approx(evaluate(marginal, traces).cost_used, abs=0.12)


def test_the_advice_reads_no_test_row():
    screening, other = synthetic.overconfident_early().split(0.2)
    useless = (other.with_confidence(np.full((8000, 10), value)) for value in (-1.0, -2.0))
    first, second = (words(calibrate(t, alpha=0.01, screening=screening)) for t in useless)
    assert first.split("Judging by")[1] == second.split("Judging by")[1]


def test_a_rule_that_saves_much_gives_no_advice(fashion):
    assert "Advice" not in words(calibrate(fashion, alpha=0.1))
