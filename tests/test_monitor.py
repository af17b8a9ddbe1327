import copy
import json
from itertools import product

import numpy as np
import pytest
from scipy import stats

from etcstat import Monitor, StoppingRule, Traces, calibrate, synthetic

RULE = StoppingRule([0.5] * 4)


def audit(halts, losses, risk="gap", **options):
    """Traces that RULE stops at `halts`, with these losses."""
    halts, losses = np.asarray(halts), np.asarray(losses)
    confidence = (np.arange(1, 5) == halts[:, None]).astype(float)
    early = np.arange(1, 5) < 4
    if risk == "custom":
        return Traces.from_losses(confidence, losses[:, None] * early * 1.0, **options)
    predictions = np.where(early, losses[:, None] > 0, losses[:, None] < 0)
    return Traces(confidence, predictions, np.zeros(len(halts), bool), **options)


@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize(
    ("risk", "law"),
    [
        ("gap", {1: 0.2, 0: 0.8}),
        ("disagreement", {1: 0.2, 0: 0.8}),
        ("net", {1: 0.5, 0: 0.2, -1: 0.3}),
        ("custom", {0.8: 0.25, 0: 0.75}),
    ],
)
def test_the_evidence_is_a_martingale_at_exactly_alpha(risk, law, control):
    """This is all that Ville's inequality needs. It is summed exactly, over sorted batches."""
    monitor = Monitor(RULE, alpha=0.2, risk=risk, control=control)
    assert monitor.e_value == pytest.approx(1)
    monitor.update(audit([1, 2, 3], [max(law)] * 3, risk))
    expected = 0
    for batch in product(product([1, 3], law), repeat=2):
        halts, losses = zip(*sorted(batch, key=lambda row: -row[1]), strict=True)
        after = copy.deepcopy(monitor)
        after.update(audit(halts, losses, risk))
        expected += after.e_value * law[losses[0]] * law[losses[1]] / 4
    assert expected == pytest.approx(monitor.e_value)
    assert monitor.e_value > 1


def test_a_group_counts_as_one_sequence():
    single, tripled, mixed = (Monitor(RULE, alpha=0.2) for _ in range(3))
    single.update(audit([1, 2], [1, 0]))
    tripled.update(audit([1, 1, 1, 2], [1, 1, 1, 0], groups=[0, 0, 0, 1]))
    assert tripled.e_value == pytest.approx(single.e_value)
    mixed.update(audit([1] * 5, [1, 0, 0, 0, 0], groups=[0] * 5))
    assert mixed.e_value < 1


@pytest.mark.parametrize("alpha", [0.05, 0.3])
def test_false_alarms_with_sorted_batches(alpha):
    rng, alarms, runs, level = np.random.default_rng(0), 0, 150, 0.2
    for _ in range(runs):
        monitor = Monitor(RULE, alpha=alpha, level=level)
        for _ in range(10):
            monitor.update(audit(rng.integers(1, 4, 100), np.sort(rng.random(100) < alpha)))
        alarms += monitor.alarm
    assert alarms > 0
    assert stats.binomtest(alarms, runs, level, alternative="greater").pvalue > 1e-3


@pytest.mark.parametrize("risk", ["gap", "net", "disagreement", "custom"])
def test_the_alarm_names_the_step_and_stays_raised(risk):
    conditional, marginal = (
        Monitor(RULE, alpha=0.1, risk=risk, control=c) for c in ("conditional", "marginal")
    )
    shifted = audit([1] * 50 + [2] * 100 + [3] * 850, [0] * 50 + [1] * 60 + [0] * 890, risk)
    assert conditional.update(shifted)
    assert not marginal.update(shifted)
    assert conditional.update(audit([1] * 5000, [0] * 5000, risk))
    assert (conditional.alarm_step, marginal.alarm_step) == (2, None)
    assert "by step 2" in str(conditional)
    assert marginal.update(audit([3] * 100, [1] * 100, risk))
    assert "all sequences" in str(marginal)


def test_a_clean_history_does_not_hide_a_shift():
    monitor = Monitor(RULE, alpha=0.1)
    monitor.update(audit([2] * 200_000, [0] * 200_000))
    assert monitor.update(audit([2] * 200, [1, 0] * 100))


def test_natural_ends_do_not_dilute_the_halts():
    monitor = Monitor(StoppingRule([0.5], open_ended=True), alpha=0.06)
    assert monitor.update(synthetic.unequal_lengths(0.1))
    assert monitor.alarm_step == 1
    assert "by step 1" in str(monitor)


def test_the_promise_supplies_the_options(fashion):
    rule = calibrate(fashion[:5000], alpha=0.05, control="marginal", risk="net").rule
    monitor = Monitor(rule)
    assert (monitor.alpha, monitor.control, monitor.risk) == (0.05, "marginal", "net")
    assert not monitor.update(fashion[5000:])
    assert Monitor(rule, alpha=0.01).update(fashion[5000:])


def test_a_restart_changes_nothing_and_the_state_does_not_grow(tmp_path):
    path, rng = tmp_path / "monitor.json", np.random.default_rng(0)
    steady, restarted = Monitor(RULE, alpha=0.1), Monitor(RULE, alpha=0.1)
    for _ in range(20):
        restarted.save(path)
        assert len(json.loads(path.read_text())["log_wealth"]) == 16 * 4
        restarted = Monitor.load(path)
        batch = audit(rng.integers(1, 4, 50), rng.random(50) < 0.2)
        assert restarted.update(batch) == steady.update(batch)
        assert (restarted.e_value, restarted.alarm_step) == (steady.e_value, steady.alarm_step)
    assert restarted.alarm
    assert restarted.n_sequences == 1000


def test_a_refused_update_changes_nothing():
    monitor = Monitor(RULE, alpha=0.1)
    monitor.update(audit([1], [1]))
    before = str(monitor)
    for traces in (audit([1], [1], "custom"), synthetic.no_slack(), np.ones((3, 4))):
        with pytest.raises((ValueError, TypeError), match="traces"):
            monitor.update(traces)
    assert str(monitor) == before


@pytest.mark.parametrize(
    "damage",
    [
        {"version": 2},
        {"format": "etcstat-rule"},
        {"log_wealth": [0]},
        {"log_wealth": ["inf"] * 64},
        {"alarm_column": 9},
        {"n_sequences": -1},
        {"level": 2},
        {"rule": None},
    ],
)
def test_damaged_files(damage, tmp_path):
    path = tmp_path / "monitor.json"
    Monitor(RULE, alpha=0.1).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(ValueError, match=r"monitor\.json as a monitor file"):
        Monitor.load(path)


def test_a_rule_without_a_promise_needs_alpha():
    with pytest.raises(ValueError, match="Pass alpha="):
        Monitor(RULE)
