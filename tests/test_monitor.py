import copy
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest

from etcstat import Claim, Monitor, Promise, StoppingRule, Traces, calibrate, evaluate, synthetic
from tests.helpers import SAMPLES, words

RULE = StoppingRule([0.5] * 4)
OPEN_ENDED = StoppingRule([0.5], open_ended=True)


def audit(halts, losses, risk="gap", **options):
    """Traces that RULE stops at `halts`, with these losses."""
    halts, losses = np.asarray(halts), np.asarray(losses)
    confidence = (np.arange(1, 5) == halts[:, None]).astype(float)
    early = np.arange(1, 5) < 4
    if risk == "custom":
        return Traces.from_losses(confidence, losses[:, None] * early * 1.0, **options)
    if risk == "graded":
        quality = np.where(early, np.maximum(-losses, 0)[:, None], np.maximum(losses, 0)[:, None])
        return Traces.from_quality(confidence, quality * 1.0, **options)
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
    assert mixed.e_value == pytest.approx(1)


def test_a_group_gives_the_arithmetic_mean_of_its_rows():
    """So its evidence is the mean of the evidence from each way to draw one row of each group."""
    halts, losses = np.array([3, 1, 2, 4, 1, 2]), np.array([1, 0, 1, 0, 1, 1])
    groups, cohorts = np.array(list("abaabb")), np.array(list("xyxxxy"))
    options = {"alpha": 0.2, "also": [Claim(0.3, cohort="x", control="conditional")]}

    def evidence(rows, **more):
        monitor = Monitor(RULE, **options)
        monitor.update(audit(halts[rows], losses[rows], cohorts=cohorts[rows], **more))
        return monitor.e_value

    draws = [evidence(list(rows)) for rows in product([0, 2, 3], [1, 4, 5])]
    assert evidence(slice(None), groups=groups) == pytest.approx(np.mean(draws))


def test_a_grouped_rule_notices_audits_without_groups():
    promise = Promise(alpha=0.1, delta=0.01, control="marginal", risk="gap", grouped=True)
    monitor = Monitor(StoppingRule([0.5] * 4, promise=promise))
    monitor.update(audit([1], [0], groups=[7]))
    with pytest.raises(ValueError, match="traces has no groups"):
        monitor.update(audit([1], [0]))


def test_later_steps_have_the_evidence_of_columns_kept_from_the_start():
    """When a step gets its own column depends on the data, so it must make no difference."""
    rng = np.random.default_rng(0)
    batches = [(rng.integers(1, top + 1, 20), rng.random(20) < 0.3) for top in (1, 2, 1, 3)]
    monitor = Monitor(OPEN_ENDED, alpha=0.2)
    bets = 0.9 / 2 ** np.arange(16)
    by_bet = np.where(bets >= 0.02, 1, 0.1)
    spread = np.outer(by_bet / by_bet.sum(), [1 / 4, 1 / 12, 1 / 6, 1 / 2])  # Steps 1, 2, 3+, all.
    wealth, held = 0.5 * spread, 0.5
    for halts, losses in batches:
        monitor.update(audit(halts, losses))
        for halt, loss in zip(halts, losses, strict=True):
            wealth[:, halt - 1 :] *= 1 + bets[:, None] * (loss - 0.2) / 0.2
        stake = held - 0.5 / (1 + np.log1p(monitor.n_sequences / 1000))
        wealth, held = wealth + stake * spread, held - stake
        assert monitor.e_value == pytest.approx(wealth.sum() + held)


def test_every_step_of_an_open_ended_rule_is_watched(tmp_path):
    monitor, path = Monitor(OPEN_ENDED, alpha=0.1), tmp_path / "monitor.json"
    assert not monitor.update(audit([1] * 5000, [0] * 5000))
    monitor.save(path)
    monitor = Monitor.load(path)
    assert monitor.update(audit([1] * 50 + [2] * 50 + [3] * 900, [0] * 50 + [1] * 50 + [0] * 900))
    monitor.save(path)
    assert Monitor.load(path).alarm_step == 2
    assert "cut short by step 2" in str(monitor)


def test_the_alarm_names_the_claim():
    also = Claim(0.1, cohort="common"), Claim(0.2, cohort="rare")
    promise = Promise(alpha=0.1, delta=0.01, control="conditional", risk="gap", also=also)
    rule, traces = StoppingRule([0] * 10, promise=promise), synthetic.rare_cohort(0.4, size=2000)
    monitor = Monitor(rule)
    assert monitor.e_value == pytest.approx(1)
    assert monitor.update(traces)
    assert monitor.alarm_claim == promise.also[1]
    text = words(monitor)
    assert "RAISED for claim 2: the gap among all sequences in cohort 'rare' exceeds 0.2" in text
    assert "cohort 'rare': 200 audited" in text
    assert not Monitor(rule, also=()).update(traces)
    with pytest.raises(ValueError, match=r"needs cohorts.*also="):
        monitor.update(synthetic.no_slack())
    assert monitor.n_sequences == 2000


@pytest.mark.parametrize("risk", ["gap", "net", "disagreement"])
def test_missing_labels_never_add_evidence(risk):
    def evidence(predictions, labels):
        monitor = Monitor(StoppingRule([0, 0]), alpha=0.2, risk=risk, also=[Claim(0.1, label=1)])
        monitor.update(Traces(np.ones((2, 2)), [[0, 1], predictions], [1, labels]))
        return monitor.e_value

    for predictions in product(range(3), repeat=2):
        least = min(evidence(predictions, label) for label in range(3))
        assert evidence(predictions, None) <= least + 1e-12
    # A row that would lose with one label is at best a member that does not.
    if risk == "gap":
        assert evidence((0, 1), None) == evidence((1, 1), 1)


def test_fractional_gains_offset_losses():
    losses = [0.5, -0.375] * 500
    net, gap = (Monitor(RULE, alpha=0.1, risk=risk) for risk in ("net", "gap"))
    assert gap.update(audit([1] * 1000, losses, "graded"))
    assert not net.update(audit([1] * 1000, losses, "graded"))
    assert net.update(audit([1] * 1000, [0.5] * 1000, "graded"))


def test_a_learned_rule_is_watched_where_it_stops(tmp_path):
    scorer, rng = StoppingRule.load(SAMPLES / "v3" / "rule.json").scorer, np.random.default_rng(0)
    traces = Traces(rng.random((200, 3)), rng.choice(["a", "é"], (200, 3)))
    scored = traces.with_confidence(scorer.scores(traces))
    thresholds = np.median(scored.confidence, axis=0)
    learned, plain = StoppingRule(thresholds, scorer=scorer), StoppingRule(thresholds)
    options = {"alpha": 0.4, "risk": "disagreement"}
    monitors = [Monitor(rule, **options) for rule in (learned, plain, plain)]
    for monitor, batch in zip(monitors, (traces, scored, traces), strict=True):
        monitor.update(batch)
    monitors[0].save(tmp_path / "monitor.json")
    restarted = Monitor.load(tmp_path / "monitor.json")
    assert restarted.e_value == monitors[1].e_value != monitors[2].e_value


def test_misread_classes_show_across_small_batches_and_restarts(fashion, tmp_path):
    monitor, path = Monitor(StoppingRule([1.0] * 28), alpha=0.5), tmp_path / "monitor.json"

    def run(monitor):
        for start in range(0, 600, 10):
            batch = fashion[start : start + 10]
            labels = np.where(batch.labels < 3, 77, batch.labels)
            monitor.update(Traces(batch.confidence, batch.predictions, labels))
            monitor.save(path)
            monitor = Monitor.load(path)

    with pytest.warns(UserWarning, match="Over the batches so far, labels has 77") as caught:
        run(monitor)
    assert len(caught) == 1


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


def test_a_restart_changes_nothing(tmp_path):
    path, rng = tmp_path / "monitor.json", np.random.default_rng(0)
    steady, restarted = Monitor(RULE, alpha=0.1), Monitor(RULE, alpha=0.1)
    for _ in range(20):
        restarted.save(path)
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
        {"version": 5},
        {"format": "etcstat-rule"},
        {"alarm": {"claim": 0, "step": 9}},
        {"earlier": {}},
        {"table": {"audits": {"size": 1, "bytes": "AAAA"}, "groups": {}, "names": []}},
        {"table": {"audits": {"size": 10**12, "bytes": ""}, "groups": {}, "names": []}},
        {"cost_used": {"mean": 1}},
        {"n_skipped": -1},
        {"census": {"rows": 1}},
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


@pytest.mark.parametrize(
    "damage",
    [
        {"accounts": [{"n_members": 0, "n_later": 0, "log_wealth": [0]}]},
        {"accounts": [{"n_members": 0, "n_later": 0, "log_wealth": ["inf"] * 48}]},
        {"seen": {"sizes": [2], "keys": "AAAAAAAAAAA="}},
        {"seen": {"sizes": [], "keys": "?"}},
        {"twin": {}},
        {"n_sequences": -1},
    ],
)
def test_damaged_files_of_version_3(damage, tmp_path):
    path = tmp_path / "monitor.json"
    path.write_text(json.dumps(json.loads((SAMPLES / "v3" / "daily.json").read_text()) | damage))
    with pytest.raises(ValueError, match=r"monitor\.json as a monitor file"):
        Monitor.load(path)


def test_version_2_carries_on():
    monitor = Monitor.load(SAMPLES / "v2" / "monitor.json")
    assert monitor.also == (Claim(0.2, cohort="north", risk="gap"),)
    assert (monitor.n_sequences, monitor.alarm_claim, monitor.alarm_step) == (6, monitor.also[0], 1)
    assert monitor.e_value == pytest.approx(5.524631017312289)
    monitor.update(audit([3, 1], [1, 0], cohorts=["north", "south"]))
    assert monitor.e_value == pytest.approx(19.7503380796435)


@pytest.mark.parametrize(
    "damage",
    [
        lambda document: document["accounts"].pop(),
        lambda document: document["accounts"][0].update(n_later=10**12),
        lambda document: document["accounts"][1].update(n_later=1, log_wealth=[0] * 32),
        lambda document: document.update(alarm={"claim": 1, "step": 1}),
        lambda document: document.update(also=[{"alpha": 2}]),
        lambda document: document.update(accounts=None),
    ],
)
def test_damaged_files_of_version_2(damage, tmp_path):
    damage(document := json.loads((SAMPLES / "v2" / "monitor.json").read_text()))
    (path := tmp_path / "monitor.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"monitor\.json as a monitor file"):
        Monitor.load(path)


def test_a_rule_without_a_promise_needs_alpha():
    with pytest.raises(ValueError, match="Pass alpha="):
        Monitor(RULE)


def test_a_monitor_too_large_to_open_is_not_saved(tmp_path, monkeypatch):
    Monitor(StoppingRule([0.5] * 2), alpha=0.1).save(path := tmp_path / "monitor.json")
    monkeypatch.setattr("etcstat._base.limits.MAX_MONITOR_BYTES", 10_000)
    with pytest.raises(ValueError, match="nothing was written"):
        Monitor(StoppingRule([0.5] * 200), alpha=0.1).save(path)
    assert Monitor.load(path).rule.n_steps == 2


def test_it_shows_the_saving_end_without_an_alarm(tmp_path):
    monitor = Monitor(StoppingRule([0.5] * 4, origin={"time_used": 0.3}), alpha=0.1)
    assert monitor.time_used is None
    monitor.update(audit([1, 1, 1], [0] * 3))
    monitor.save(tmp_path / "monitor.json")
    monitor = Monitor.load(tmp_path / "monitor.json")
    assert not monitor.update(audit([4, 4], [0] * 2, groups=[1, 1]))
    assert monitor.time_used == (3 * 0.25 + 1) / 4
    assert "100% of the input in the last update and 44% in all, against 30%" in words(monitor)


def promising(control="conditional", **fields):
    promise = Promise(alpha=0.1, delta=0.01, control=control, **{"risk": "gap"} | fields)
    return StoppingRule([0.5] * 4, promise=promise)


def test_an_evaluation_names_the_step_and_the_claim_that_it_refutes():
    halts, losses = np.repeat([2, 4], [100, 900]), np.arange(1000) < 40
    result = evaluate(promising(), audit(halts, losses))
    assert result.refuted
    assert "BROKEN. These sequences refute it: the gap among those stopped by step 2" in words(
        result
    )
    assert not evaluate(promising("marginal"), audit(halts, losses)).refuted

    rule = promising("marginal", also=(Claim(0.2, cohort=2, risk="gap"),))
    result = evaluate(rule, audit(halts, losses, cohorts=halts))
    assert "in cohort 2 exceeds 0.2" in words(result)
    assert not evaluate(rule, audit(halts, losses)).refuted  # It has no cohorts.


def test_copies_and_missing_labels_refute_nothing():
    traces = audit([2] * 100, np.arange(100) < 50)
    assert evaluate(promising(), traces).refuted
    assert not evaluate(
        promising(), audit([2] * 100, np.arange(100) < 50, groups=np.arange(100) // 50)
    ).refuted
    partly = Traces(traces.confidence, traces.predictions, [None] * 50 + [False] * 50)
    assert not evaluate(promising(), partly, risk="disagreement").refuted


def test_an_evaluation_seldom_refutes_a_promise_without_slack():
    rng = np.random.default_rng(0)

    def n_refuted(risk):
        samples = (audit(rng.integers(1, 4, 300), rng.random(300) < risk) for _ in range(100))
        return sum(evaluate(promising(), traces).refuted for traces in samples)

    assert n_refuted(0.1) <= 5
    assert n_refuted(0.22) >= 95


@pytest.mark.filterwarnings("ignore:NOT CHECKED")
def test_labelling_only_the_losses_raises_no_false_alarm():
    """The days that lack most labels have the fewest losses, so they must not drop out."""
    rng, monitor = np.random.default_rng(0), Monitor(StoppingRule([0, 0]), alpha=0.1)

    def day():
        lot, final = rng.random(50), rng.integers(3, size=50)
        answers = np.c_[(final + (lot < 0.21)) % 3, final]
        is_harmless = (lot >= 0.1) & (lot < 0.21)
        return Traces(rng.random((50, 2)), answers, np.where(is_harmless, None, final))

    for _ in range(100):
        monitor.update(day())
    assert (monitor.alarm, monitor.n_sequences) == (False, 5000)
    assert not monitor.checked
    assert "has no ids for them" in words(monitor)


def test_updates_from_several_threads_lose_nothing():
    monitor, rng = Monitor(RULE, alpha=0.1), np.random.default_rng(0)
    log = audit(rng.integers(1, 4, 4000), rng.random(4000) < 0.05, ids=range(4000))
    parts = [log[start : start + 20] for start in range(0, 4000, 20)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(monitor.update, parts * 2))
    assert (monitor.n_sequences, monitor.n_skipped) == (4000, 4000)


def test_what_was_seen_can_be_read():
    monitor = Monitor(promising())
    assert monitor.to_dict()["observed_risk"] is None
    traces = audit([1, 2, 2, 3], [1, 0, 0, 0], groups=[0, 0, 1, 2])
    monitor.update(traces)
    assert monitor.observed_risk == evaluate(promising(), traces).gap == pytest.approx(1 / 6)
    summary = json.loads(json.dumps(monitor.to_dict(), allow_nan=False))
    assert (summary["checked"], summary["ids_to_label"], summary["n_sequences"]) == (True, [], 4)
