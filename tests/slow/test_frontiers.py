"""The chance that any point of a frontier is false, and the laboratory that measures it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import etcstat
from etcstat import Claim, Promise, StoppingRule, Traces, check_coverage, synthetic
from etcstat._guarantee.procedure import Procedure
from etcstat._guarantee.screening import CandidateSequence

NO_SLACK = synthetic.no_slack(size=2000)
STUDY = {"n": 200, "delta": 0.2, "trials": 60}
AT_STEP = np.where(np.arange(10) >= np.arange(9)[:, None], -np.inf, np.inf)


def coins(n=3000, n_steps=30, **columns):
    """Each step's loss is a coin of its own, so each point is a fresh chance of a false promise."""
    rng = np.random.default_rng(0)
    lengths = columns.get("lengths", np.full(n, n_steps))
    wrong = rng.random((n, n_steps)) < np.linspace(0.4, 0.02, n_steps)
    wrong[np.arange(n), lengths - 1] = rng.random(n) < 0.02
    labels = rng.integers(2, size=n)
    confidence = (np.arange(n_steps) + rng.random((n, n_steps))) / n_steps
    return Traces(confidence, wrong ^ labels[:, None], labels, **columns)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({}, {}),
        ({}, {"control": "marginal"}),
        ({}, {"control": "marginal", "method": "single"}),
        ({}, {"method": "paper"}),
        ({}, {"method": "learned", "trials": 15}),
        ({}, {"risk": "net", "trials": 15}),
        ({"lengths": 25 + np.arange(3000) % 6}, {}),
        ({"groups": np.arange(3000) // 2}, {}),
        ({}, {"also": [Claim(0.35, label=1)]}),
    ],
)
def test_all_points_hold_at_once_and_only_since_they_share_delta(columns, options, monkeypatch):
    population, study = coins(**columns), STUDY | {"n": 600, "trials": 40} | options
    result = check_coverage(population, **study)
    assert result.own_alphas
    assert not result.refuted
    monkeypatch.setattr(Procedure, "_level_of_each", lambda self, n_candidates: self.delta)
    assert check_coverage(population, **study).refuted


@pytest.fixture
def independent_candidates(monkeypatch):
    """The union bound is nearly tight for these: each step's loss is a coin of its own."""
    monkeypatch.setattr(
        "etcstat._propose.frontier._propose_points", lambda *_: [CandidateSequence(AT_STEP)]
    )
    monkeypatch.setattr("etcstat._guarantee.procedure._unbeaten", list)
    losses = np.random.default_rng(0).random((4000, 10)) < np.append([0.3] * 9, 0)
    return Traces.from_losses(np.random.default_rng(1).random((4000, 10)), losses)


def test_the_shares_of_delta_are_all_used(independent_candidates):
    result = check_coverage(independent_candidates, **STUDY | {"trials": 150})
    assert 0.07 < result.violation_rate <= 0.2


def test_an_uncorrected_sweep_is_refuted_and_given_alphas_are_not():
    alphas = [0.5, 0.4, 0.3, 0.2, 0.1]
    risks = np.array([*alphas, 0]) * 1.001
    losses = np.random.default_rng(0).permuted(np.arange(5000)[:, None] < risks * 5000, axis=0)
    population = Traces.from_losses(np.tile(np.arange(6.0), (5000, 1)), losses)
    options = {"delta": 0.2, "control": "marginal", "method": "single"}

    def sweep(traces):
        return [etcstat.calibrate(traces, alpha=alpha, **options) for alpha in alphas]

    def shared(traces):
        return etcstat.frontier(traces, alphas=alphas, **options)

    study = STUDY | {"control": "marginal"}
    assert check_coverage(population, calibrator=sweep, **study).refuted
    assert not check_coverage(population, calibrator=shared, **study).refuted


def test_least_alpha_covers_the_true_risk():
    def bounded(traces):
        return promising(etcstat.least_alpha(AT_STEP[0], traces, delta=0.2))

    # The bound is too low exactly when the count of losses passes at the true risk.
    risk = etcstat.evaluate(promising(0.5), NO_SLACK).risk
    rate = stats.binom.cdf(etcstat.pvalues.critical_count(200, risk, 0.2), 200, risk)
    result = check_coverage(NO_SLACK, calibrator=bounded, **STUDY | {"trials": 300})
    assert rate <= 0.2
    assert stats.binomtest(result.violations, 300, rate).pvalue > 0.001


def promising(alpha):
    promise = Promise(alpha=alpha, delta=0.2, control="conditional", risk="gap")
    return StoppingRule(AT_STEP[0], promise=promise)


def test_each_point_is_held_to_its_own_alpha():
    def study(*rules, **options):
        options |= {"delta": 0.2}
        return check_coverage(NO_SLACK, n=5, trials=2, calibrator=lambda _: rules, **options)

    assert study(promising(0.3), promising(0.11), alpha=0.01).violations == 0
    result = study(promising(0.3), promising(0.09), promising(0.2))
    assert (result.violations, result.rules[0], result.alphas[0]) == (2, promising(0.09), 0.09)
    assert "own alpha" in str(result)

    bare = replace(promising(0.3), promise=None)
    assert study(bare, promising(0.3), alpha=0.09).violations == 2
    with pytest.raises(ValueError, match="alpha is needed"):
        study(bare)
    with pytest.raises(ValueError, match="Pass the same control"):
        study(promising(0.3), control="marginal")
    with pytest.raises(ValueError, match="no rule"):
        study()
