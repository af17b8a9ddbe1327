"""The laboratory refutes calibrators that are broken on purpose, and not their sound versions."""

import numpy as np
import pytest

import etcstat
from etcstat import StoppingRule, Traces, check_coverage, synthetic
from etcstat._guarantee import fixed_sequence
from etcstat._guarantee.sample import Sample
from etcstat._propose import paper
from etcstat.pvalues._significance import (
    BettingTest,
    BinomialTest,
    HoeffdingBentkusTest,
    TrinomialTest,
)
from tests.strategies import binned_rows

PROMISE = {"alpha": 0.1, "delta": 0.01}


def assert_caught_once_broken(population, break_it, **options):
    options = PROMISE | options
    assert not check_coverage(population, **options).refuted
    break_it()
    assert check_coverage(population, **options).refuted


def doubled_alpha(test, monkeypatch):
    passes = test.passes_cached
    return lambda: monkeypatch.setattr(
        test, "passes_cached", lambda self, sums, _, level: passes(self, sums, 0.2, level)
    )


def test_no_test_at_all():
    def screen_only(traces):
        rows = binned_rows(Sample.of(traces), paper.GRID)
        return StoppingRule(paper.screened_thresholds(rows, 0.1, paper.GRID))

    population = synthetic.well_calibrated()
    result = check_coverage(population, n=500, trials=100, calibrator=screen_only, **PROMISE)
    assert result.violation_rate > 0.5
    assert result.refuted


def test_keeping_the_earliest_of_many_rules_that_pass():
    def earliest_that_passes(traces):
        for start in range(traces.n_steps):
            thresholds = np.where(np.arange(traces.n_steps) < start, np.inf, 0)
            certificate = etcstat.certify([thresholds], traces, **PROMISE)
            if certificate.n_passed:
                return certificate

    options = {"n": 300, "trials": 400, "calibrator": earliest_that_passes}
    assert check_coverage(synthetic.no_slack(), **options, **PROMISE).refuted


@pytest.mark.parametrize("method", ["paper", "auto"])
def test_skipping_empty_steps(method, monkeypatch):
    def skip_empty(hypothesis, thresholds, sums, level):
        promised = fixed_sequence.promised_columns(thresholds, hypothesis.control, sums.n.shape[1])
        fails = ~hypothesis.test.passes(sums, hypothesis.alpha, level)
        return (promised & (sums.n > 0) & fails).any(axis=1)

    assert_caught_once_broken(
        synthetic.rare_early_halts(rate=0.01),
        lambda: monkeypatch.setattr(fixed_sequence, "fails_claim", skip_empty),
        n={"paper": 200, "auto": 120}[method],  # Enough test rows, and often no rare one.
        trials=400,
        method=method,
    )


@pytest.mark.parametrize("method", ["paper", "auto"])
@pytest.mark.parametrize("control", ["conditional", "marginal"])
def test_returning_the_first_failed_candidate(method, control):
    def first_failed(traces):
        certificate = etcstat.calibrate(traces, method=method, control=control, **PROMISE)
        failed = certificate.first_failed
        return certificate.rule if failed is None else StoppingRule(failed.thresholds)

    options = {"n": 300, "trials": 100, "control": control, "calibrator": first_failed}
    assert check_coverage(synthetic.no_slack(), **options, **PROMISE).refuted


def test_a_critical_count_one_too_high(monkeypatch):
    exact = etcstat.pvalues._significance.cached_critical_counts
    assert_caught_once_broken(
        synthetic.no_slack(),
        lambda: monkeypatch.setattr(
            etcstat.pvalues._significance,
            "cached_critical_counts",
            lambda *given: exact(*given) + 1,
        ),
        n=44,
        control="marginal",
    )


@pytest.mark.parametrize("method", ["single", "auto"])
def test_marginal_control_offered_as_conditional(method):
    def marginal(traces):
        return etcstat.calibrate(traces, control="marginal", method=method, **PROMISE)

    population, options = synthetic.overconfident_early(), {"n": 1000, "trials": 100} | PROMISE
    assert not check_coverage(population, control="marginal", **options).refuted
    result = check_coverage(population, calibrator=marginal, **options)
    assert result.refuted
    assert result.violations_by_step[0] > (90 if method == "single" else 0)


def test_the_default_screening_on_its_test_rows(monkeypatch):
    population = synthetic.no_slack(size=20_000)
    noise = np.random.default_rng(1).random(population.confidence.shape)
    assert_caught_once_broken(
        population.with_confidence(noise),
        lambda: monkeypatch.setattr(
            "etcstat._guarantee.procedure.split", lambda rows, *_: (rows, rows)
        ),
        n=2000,
        trials=300,
    )


@pytest.mark.parametrize(
    ("name", "test"),
    [
        ("no_slack", BinomialTest),
        ("no_slack", HoeffdingBentkusTest),
        ("no_slack_net", TrinomialTest),
        ("no_slack_net", BettingTest),
        ("no_slack_two_point", HoeffdingBentkusTest),
        ("no_slack_continuous", HoeffdingBentkusTest),
    ],
)
@pytest.mark.parametrize("control", ["conditional", "marginal"])
def test_each_risk_with_a_test_at_too_high_an_alpha(name, test, control, monkeypatch):
    assert_caught_once_broken(
        synthetic.by_name(name),
        doubled_alpha(test, monkeypatch),
        n=1000,
        trials=100,
        control=control,
        risk="net" if "net" in name else None,
        pvalue=test.name,
    )


@pytest.mark.parametrize("way", ["no labels", "own binary", "cost", "grid", "screening", "certify"])
def test_each_other_way_with_a_test_at_too_high_an_alpha(way, monkeypatch):
    base = synthetic.no_slack()
    arrays, stop_at_once = (base.confidence, base.predictions), [[0] * 10]
    population, options = {
        "no labels": (Traces(*arrays), {}),
        "own binary": (Traces.from_losses(base.confidence, base.losses() == 1), {}),
        "cost": (Traces(*arrays, base.labels, cost=np.arange(10) ** 2), {}),
        "grid": (base, {"grid": [0.2, 0.6]}),
        "screening": (base, {"screening": synthetic.no_slack(0.05, size=100)}),
        "certify": (base, {"calibrator": lambda t: etcstat.certify(stop_at_once, t, **PROMISE)}),
    }[way]
    break_it = doubled_alpha(BinomialTest, monkeypatch)
    assert_caught_once_broken(population, break_it, n=1000, trials=100, **options)


@pytest.mark.parametrize(("name", "n"), [("unequal_lengths", 1000), ("grouped", 200)])
def test_ignoring_lengths_or_groups(name, n):
    def by_plain_rows(traces, rng):
        rows = Traces.from_losses(traces.confidence, traces.losses() == 1)
        return etcstat.calibrate(rows, seed=int(rng.integers(2**53)), **PROMISE)

    options = {"n": n, "trials": 100, "calibrator": by_plain_rows}
    assert check_coverage(synthetic.by_name(name), **options, **PROMISE).refuted
