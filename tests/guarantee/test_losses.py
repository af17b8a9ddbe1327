"""Graded answers, votes and costs, from the traces through every job that takes them."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

from etcstat import Monitor, StoppingRule, Traces, bounds, calibrate, check_coverage, evaluate, plot
from etcstat.cli import main
from etcstat.scores import vote_lead
from tests.helpers import words

ALPHA = 0.02
COST = np.array([1, 3, 7, 15, 31])


def scored(n, seed=0, harm=0.3):
    """A score that wobbles about 0.7, and is lower by up to `harm` while the model is unsure."""
    rng = np.random.default_rng(seed)
    confidence = np.sort(rng.random((n, len(COST))), axis=1)
    quality = 0.7 + rng.uniform(-0.2, 0.2, confidence.shape)
    quality[:, :-1] -= harm * (1 - confidence[:, :-1]) ** 3
    return Traces.from_quality(confidence, quality, cost=COST)


def drops(rule, traces):
    """The halt and the signed loss of each row, by the live loop."""
    halts = np.array(
        [
            next(step for step, value in enumerate(row, 1) if rule.should_stop(step, value))
            for row in traces.confidence
        ]
    )
    return halts, traces.quality[:, -1] - traces.quality[np.arange(len(halts)), halts - 1]


@pytest.fixture(scope="module")
def traces():
    return scored(3000)


@pytest.fixture(scope="module")
def certificate(traces):
    return calibrate(traces, alpha=ALPHA, risk="net", control="marginal")


@pytest.mark.parametrize("risk", ["gap", "net"])
@pytest.mark.parametrize(
    ("method", "control"),
    [
        ("auto", "conditional"),
        ("auto", "marginal"),
        ("single", "marginal"),
        ("paper", "conditional"),
        ("paper", "marginal"),
    ],
)
def test_verdicts_give_the_rule_of_predictions_and_labels(fashion, method, control, risk):
    labelled = fashion[:800]
    graded = Traces.from_quality(
        labelled.confidence, labelled.predictions == labelled.labels[:, None]
    )
    options = {"alpha": 0.1, "method": method, "control": control, "risk": risk}
    ours, theirs = calibrate(graded, **options), calibrate(labelled, **options)
    assert ours.stops_early
    assert ours.test == theirs.test
    assert_array_equal(ours.rule.thresholds, theirs.rule.thresholds)


def test_gains_offset_losses_only_in_the_net_drop(traces, certificate):
    gap = calibrate(traces, alpha=ALPHA, risk="gap", control="marginal")
    assert certificate.test == gap.test == "mixture"
    assert certificate.time_used < gap.time_used - 0.1
    assert f"mean quality from the full input's is at most {ALPHA}" in " ".join(
        str(certificate).split()
    )


def test_evaluation(certificate):
    held_out = scored(500, seed=1)
    halts, losses = drops(certificate.rule, held_out)
    result = evaluate(certificate.rule, held_out)
    assert losses.min() < 0 < losses.max()
    assert_array_equal(result.halt_times, halts)
    assert result.risk == pytest.approx(losses.mean(), abs=1e-6)
    assert result.gap == pytest.approx(losses.clip(0).mean(), abs=1e-6)
    assert result.full_accuracy - result.early_accuracy == pytest.approx(losses.mean())
    assert result.risk_interval.low < result.risk < result.risk_interval.high
    assert result.mean_cost == pytest.approx(COST[halts - 1].mean())
    assert f"{result.mean_cost / 16:.0%} of the last step's own" in words(result)


def test_the_laboratory_measures_the_signed_loss():
    population = scored(400)
    options = {"n": 2000, "alpha": ALPHA, "risk": "net", "control": "marginal", "progress": False}
    study = check_coverage(population, trials=30, **options)
    assert not study.refuted
    # Such a population leaves too much slack to show a wrong level, but a bound of its own does.
    sample = scored(2000, seed=1)
    rule = calibrate(sample, alpha=ALPHA, risk="net", control="marginal", method="single").rule
    bound = bounds.mixture(drops(rule, sample)[1], 0.01, signed=True)
    assert 0.95 * ALPHA < bound <= ALPHA
    assert study.time_used < 0.9
    assert study.true_risks[0] == pytest.approx(
        drops(study.rules[0], population)[1].mean(), abs=1e-6
    )
    assert plot.true_risks(study).get_xlabel() == "True net drop"
    pyplot.close("all")

    reckless = StoppingRule([-np.inf] * len(COST))
    assert check_coverage(population, trials=5, calibrator=lambda _: reckless, **options).refuted


def test_the_monitor_lets_gains_offset_losses(certificate, tmp_path):
    net, gap = Monitor(certificate.rule), Monitor(certificate.rule, risk="gap")
    assert not net.update(audit := scored(5000, seed=2))
    assert gap.update(audit)

    net.save(tmp_path / "monitor.json")
    loaded = Monitor.load(tmp_path / "monitor.json")
    worse = scored(20_000, seed=3, harm=0.5)
    worse = worse.with_confidence(worse.confidence + 0.2)
    assert loaded.update(worse)
    assert net.update(worse)
    assert loaded.e_value == net.e_value


def test_figures_show_a_net_gain():
    traces = scored(300, harm=-0.1)
    result = evaluate(StoppingRule([0.2] * len(COST)), traces, risk="net")
    ax = plot.accumulated_risk(result, alpha=ALPHA)
    assert ax.get_ylabel() == "Accumulated net drop"
    assert_allclose(ax.lines[0].get_ydata(), result.accumulated_risk)
    assert ax.get_ylim()[0] < result.risk < 0
    pyplot.close("all")


@pytest.mark.parametrize("name", ["traces.npz", "traces.csv"])
def test_files_and_the_command_line(traces, certificate, name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    traces.save("traces.npz")
    rows, steps = np.indices(traces.confidence.shape).reshape(2, -1)
    cells = {"confidence": traces.confidence.ravel(), "quality": traces.quality.ravel()}
    pd.DataFrame({"id": rows, "step": steps + 1, "cost": COST[steps], **cells}).to_csv(
        "traces.csv", index=False
    )

    def run(command):
        assert main([*command.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    promise = f"--alpha {ALPHA} --risk net --control marginal"
    assert run(f"calibrate {name} {promise} --out rule.json")["test"] == "mixture"
    assert StoppingRule.load("rule.json") == certificate.rule

    shown, expected = run(f"evaluate rule.json {name}"), evaluate(certificate.rule, traces)
    assert shown["risk_name"] == "net"
    assert shown["risk"] == expected.risk
    assert shown["mean_cost"] == pytest.approx(expected.mean_cost)
    assert run(f"coverage {name} {promise} --n 2000 --trials 3")["time_used"] < 0.9


@pytest.mark.parametrize("method", ["auto", "learned"])
def test_live_votes_stop_where_calibration_counted(method, tmp_path):
    rng = np.random.default_rng(0)
    votes = [
        [
            "42" if rng.random() < skill else rng.choice(["1", "2", None])
            for _ in range(rng.integers(8, 16))
        ]
        for skill in rng.beta(2, 1, 1000)
    ]
    traces = Traces.from_votes(votes)
    calibrate(traces, alpha=0.1, method=method).rule.save(tmp_path / "rule.json")
    rule = StoppingRule.load(tmp_path / "rule.json")
    result = evaluate(rule, traces[:200])
    assert result.time_used < 0.7

    for row, halt, recorded in zip(votes, result.halt_times, result.predictions, strict=False):
        stream = rule.stream()
        for step in range(1, len(row) + 1):
            leader, lead = vote_lead(row[:step])
            if stream.should_stop(lead, leader):
                break
        assert (stream.step, leader or "") == (halt, recorded)


def test_refusals_name_the_cure():
    with pytest.raises(ValueError, match=r"has none, pass np\.zeros"):
        Traces.from_quality(None, [[0.5, 1.0]])
    with pytest.raises(ValueError, match=r"row 0, step 1.*may be 1 where it is not known"):
        Traces.from_losses([[0.1, 0.2]], [[None, False]])


def test_a_share_of_steps_is_not_mistaken_for_a_cost():
    traces = Traces.from_quality([[1, 1], [1, 1, 1, 1]], [[True] * 2, [True] * 4])
    text = str(evaluate(StoppingRule([0.5], open_ended=True), traces))
    assert "37.5% of the input" in text
    assert "33.3% of all steps together" in text
