"""Steps whose answer has a price: a rule pays only where it looks, and every result says so."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from etcstat import (
    Claim,
    StoppingRule,
    Traces,
    calibrate,
    certify,
    check_coverage,
    evaluate,
    frontier,
)
from etcstat.cli import main
from tests.helpers import SAMPLES, words
from tests.strategies import generators
from tests.test_streams import random_scorer

INF = np.inf


def priced(traces, probe_cost, **options):
    options = {"cost": np.arange(1, traces.n_steps + 1)} | options
    arrays = traces.confidence, traces.predictions, traces.labels
    return Traces(*arrays, probe_cost=probe_cost, **options)


def billed(rule, traces):
    """The share that a live loop pays, which looks only where the rule asks."""
    cost, prices = (
        np.broadcast_to(a, traces.confidence.shape) for a in (traces.cost, traces.probe_cost)
    )
    lengths = [traces.n_steps] * len(traces) if traces.lengths is None else traces.lengths
    paid = whole = 0
    for row, length in enumerate(lengths):
        stream = rule.stream()
        for t in range(length):
            looks = rule.probes(t + 1) or t + 1 == length
            paid += prices[row, t] * looks
            seen = traces.confidence[row, t], traces.predictions[row, t]
            if stream.should_stop(*(seen if looks else (np.nan, None))):
                break
        paid += cost[row, t]
        whole += cost[row, length - 1] + prices[row, length - 1]
    return paid / whole


@given(generators, st.booleans(), st.booleans(), st.sampled_from([(), (6,), (9, 6)]))
def test_evaluate_gives_the_bill_of_the_live_loop(rng, open_ended, is_learned, shape):
    traces = Traces(
        rng.random((9, 6)),
        rng.integers(3, size=(9, 6)),
        lengths=rng.integers(1, 7, 9) if rng.random() < 0.5 else None,
        cost=rng.random((9, 6)).cumsum(axis=1) if rng.random() < 0.5 else None,
        probe_cost=rng.random(shape) + 0.1,
    )
    scorer = random_scorer(rng, [0, 1]) if is_learned else None
    choices = [INF, INF, 5, 10] if is_learned else [INF, INF, 0.5, 0.8, -INF]
    thresholds = rng.choice(choices, rng.integers(1, 9) if open_ended else 6)
    rule = StoppingRule(thresholds, open_ended=open_ended, scorer=scorer)
    assert evaluate(rule, traces).cost_used == pytest.approx(billed(rule, traces))


def test_probes():
    rule = StoppingRule([INF, 0.5, INF, INF])
    assert [rule.probes(step) for step in range(1, 5)] == [False, True, False, True]
    endless = StoppingRule([0.5, INF], open_ended=True)
    assert [endless.probes(step) for step in (1, 2, 9)] == [True, False, False]
    for step in 0, 5:
        with pytest.raises(ValueError, match="step"):
            rule.probes(step)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("options", [{}, {"control": "marginal"}, {"also": [Claim(0.1, label=6)]}])
def test_the_default_chooses_steps_that_earn_their_probes(fashion, options, ragged):
    lengths = 18 + np.arange(3000) % 11 if ragged else None
    traces = priced(fashion[:3000], 3, lengths=lengths)
    made = calibrate(traces, alpha=0.05, **options)
    blind = calibrate(priced(fashion[:3000], None, lengths=lengths), alpha=0.05, **options)
    assert evaluate(made.rule, traces).cost_used < 0.75 * evaluate(blind.rule, traces).cost_used
    assert made.cost_used < 0.8
    assert re.search(rf"Probes steps? {made.rule.first_step}\b", words(made))
    assert made.rule.to_dict()["version"] == 1 + ("also" in options)


def test_a_cascade_skips_the_model_that_helps_nobody():
    rng = np.random.default_rng(0)
    ease = rng.random(3000)
    right = np.c_[ease > 0.3, rng.random(3000) < 0.5, np.ones(3000, bool)]
    confidence = np.c_[ease, rng.random(3000), np.full(3000, np.nan)]
    made = calibrate(Traces.from_quality(confidence, right, probe_cost=[1, 5, 10]), alpha=0.02)
    assert [made.rule.probes(step) for step in (1, 2, 3)] == [True, False, True]
    assert "Probes step 1, and a sequence's last" in words(made)
    assert made.mean_cost == pytest.approx(10 * made.cost_used) == pytest.approx(4, abs=0.4)


WAYS = [{}, {"method": "paper"}, {"method": "learned"}, {"method": "single", "control": "marginal"}]


@pytest.mark.parametrize("way", WAYS)
def test_no_rule_costs_more_than_the_last_step_alone(fashion, way):
    traces = priced(fashion[:1500], [40] * 27 + [1])
    made = calibrate(traces, alpha=0.05, **way)
    assert (made.stops_early, made.cost_used, made.last_passed) == (False, 1, None)
    assert re.search(r"would cost (less than|[\d.]+% of) reading everything", words(made))
    for alphas in None, [0.05, 0.1]:
        assert not any(p.stops_early for p in frontier(traces, alphas=alphas, **way))


def test_a_rule_of_your_own_that_costs_too_much_is_set_aside(fashion):
    made = certify([[0.99] * 28], priced(fashion, 2), alpha=0.1, control="marginal")
    assert (made.stops_early, made.n_passed) == (False, 1)
    assert "the rule that passed would cost 2" in words(made)


@pytest.mark.parametrize("way", WAYS)
def test_certificates_and_the_laboratory_show_the_cost_that_is_paid(fashion, way):
    screening, traces = priced(fashion[:400], 0.25), priced(fashion[400:1000], 0.25)
    options = way | {"screening": screening}
    for made in calibrate(traces, alpha=0.1, **options), frontier(traces, **options)[-2]:
        assert made.stops_early
        assert made.cost_used == pytest.approx(billed(made.rule, traces))
    study = check_coverage(traces, n=500, alpha=0.1, trials=2, **way)
    assert study.cost_used == pytest.approx(np.mean([billed(rule, traces) for rule in study.rules]))
    assert "Cost used" in str(study)


def test_files_and_the_command_line(fashion, tmp_path, capsys):
    traces = priced(fashion[:300], np.arange(300 * 28).reshape(300, 28) % 5 + 1, cost=None)
    ids, steps = np.indices(traces.confidence.shape).reshape(2, -1)
    cells = {name: getattr(traces, name).ravel() for name in ("confidence", "probe_cost")}
    table = pd.DataFrame(
        {"id": ids, "step": steps, "prediction": traces.predictions.ravel()} | cells
    )
    table.to_csv(tmp_path / "log.csv", index=False)
    traces.save(tmp_path / "log.npz")
    assert np.load(tmp_path / "log.npz")["etcstat_version"] == 6
    for name in "log.csv", "log.npz":
        loaded = Traces.load(tmp_path / name)
        assert_array_equal(loaded.probe_cost, traces.probe_cost)
        assert not loaded.cost.any()
        assert main(["calibrate", str(tmp_path / name), "--alpha", "0.2"]) == 0
        assert "Probes" in capsys.readouterr().out
    assert_array_equal(traces[5:7].probe_cost, traces.probe_cost[5:7])


def test_the_sample_of_version_3():
    traces = Traces.load(SAMPLES / "v3" / "traces.npz")
    assert (traces.cost.tolist(), traces.probe_cost.tolist()) == ([1, 2, 3], [0.5, 0.25, 4])


@pytest.mark.parametrize(
    ("probe_cost", "cause"),
    [
        ([1, 2], r"probe_cost must have shape \(28,\)"),
        (-1, "probe_cost is -1 at row 0, step 1"),
        (np.nan, "probe_cost is nan"),
        ("1", "probe_cost must hold real numbers"),
        (0, "nothing to save"),
    ],
)
def test_bad_prices(fashion, probe_cost, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        priced(fashion[:5], probe_cost, cost=None)


def test_of_your_own_rules_the_cheapest_that_passed_is_returned(fashion):
    once = np.where(np.arange(28) == 14, 0.9, INF)
    made = certify([once, [0.99] * 28], priced(fashion, 2), alpha=0.1, control="marginal")
    assert made.n_passed == 2
    assert_array_equal(made.rule.thresholds, once)


def test_a_certificate_says_that_votes_cannot_be_skipped():
    votes = np.random.default_rng(0).random((500, 9)) < 0.8
    made = calibrate(Traces.from_votes(votes, probe_cost=1), alpha=0.1)
    assert "Votes must all be drawn" in words(made)


@pytest.mark.parametrize("name", ["Probe cost", "probeCost", "probe_costs"])
def test_other_spellings_of_the_column(name):
    table = {"id": [1, 1], "step": [1, 2], "confidence": [0, 1], "prediction": [0, 1], name: [1, 2]}
    assert Traces.from_table(table).probe_cost.tolist() == [[1, 2]]
