"""An id names one sequence of its source, and a sequence without one is new."""

from functools import partial

import numpy as np
import pytest

from etcstat import (
    DataWarning,
    Monitor,
    Traces,
    evaluate,
    record,
)
from tests.monitor.audits import COARSE, day, evidence_of, rule_with, saved

pytestmark = pytest.mark.usefixtures("in_a_new_folder")


@pytest.mark.parametrize("n_inputs", [30, 300, 3000])
def test_inputs_that_come_again_by_chance_are_no_such_week(n_inputs):
    rng, monitor, inputs = np.random.default_rng(0), Monitor(rule_with()), day(2 * n_inputs, 0)
    for number in range(60):
        monitor.update(inputs[rng.integers(n_inputs, size=50) + n_inputs * (number >= 40)])
    assert (monitor.n_sequences, monitor.n_skipped) == (3000, 0)


def test_popular_inputs_are_counted_every_day():
    """To skip them would leave only the rare inputs, which may well lose more."""
    rng, monitor = np.random.default_rng(0), Monitor(rule_with())
    for _ in range(5):
        inputs = [*rng.integers(20, size=140), *rng.uniform(20, 300, 60)]
        monitor.update(record(lambda x: [(0.6 + x / 997, 0), (1, 0), (1, 0)], inputs, [0] * 200))
    assert (monitor.n_sequences, monitor.n_skipped) == (1000, 0)


def test_a_group_that_grows_gets_no_second_bet():
    monitor, log = Monitor(rule_with()), day(40, 0.05, ids=range(40), groups=np.arange(40) // 4)
    monitor.update(log[:18])
    monitor.update(log)
    assert (monitor.n_sequences, monitor.n_skipped) == (38, 20)


@pytest.mark.parametrize("values", [None, COARSE, [1.0]])
@pytest.mark.parametrize("ids", ["none", "daily", "running"])
def test_months_of_new_audits_are_counted_whole(values, ids):
    monitor, total = Monitor(rule_with()), 0
    for number, n in enumerate(np.random.default_rng(0).integers(1, 30, 90).tolist()):
        names = None if ids == "none" else np.arange(n) + total * (ids == "running")
        source = f"day {number}" if ids == "daily" else None
        monitor.update(day(n, 0.03, number, values=values, ids=names), source)
        total += n
    assert (monitor.n_sequences, monitor.n_skipped) == (total, 0)


@pytest.mark.parametrize("values", [None, COARSE, [1.0]])
def test_a_known_id_counts_once_whatever_its_scores(values):
    monitor, log = Monitor(rule_with()), day(300, 0.05, values=values, ids=range(300))
    for rows in slice(100), slice(200), [299, 5, 299], slice(None, None, -1):
        monitor.update(log[rows])
    parts = log[:100], log[100:200], log[299:], log[200:299]
    assert (monitor.n_sequences, monitor.n_skipped) == (300, 303)
    assert monitor.e_value == pytest.approx(evidence_of(monitor.rule, *parts))


def test_ids_with_one_checksum_are_two():
    monitor = Monitor(rule_with())
    for seed, name in enumerate(["plumless", "buckeroo"]):
        monitor.update(day(1, 0, seed, ids=[name]))
    assert monitor.n_sequences == 2


@pytest.mark.parametrize("change", ["scores", "answers", "length"])
def test_an_id_for_another_sequence_is_refused_until_it_has_a_source(change):
    monitor, first = Monitor(rule_with(open_ended=True)), day(5, 0, values=[0.9], ids=range(5))
    second = Traces(
        first.confidence - 0.02 * (change == "scores"),
        first.predictions + (change == "answers"),
        lengths=[3 - (change == "length")] * 5,
        ids=range(4, 9),
    )
    monitor.update(first)
    before = str(monitor)
    with pytest.raises(ValueError, match=r"1 of these 5 ids, such as 4, .* source=\."):
        monitor.update(second)
    assert str(monitor) == before
    for _ in range(2):
        monitor.update(second, source="Tuesday")
    assert (monitor.n_sequences, monitor.n_skipped) == (10, 5)


def test_one_update_may_not_give_an_id_to_two_sequences():
    rule, traces = rule_with(), day(4, 0, ids=[7, 8, 9, 7])
    for check in Monitor(rule).update, partial(evaluate, rule):
        with pytest.raises(ValueError, match=r"Rows 0 and 3 .* the id 7.*source="):
            check(traces)


def test_copies_refute_nothing_in_an_evaluation_either():
    rule, traces = rule_with(), day(1, 1, ids=["a"])[[0] * 50]
    assert not evaluate(rule, traces).refuted
    assert not Monitor(rule).update(traces)


def test_an_audit_keeps_the_halt_that_a_rounded_export_would_move():
    monitor = Monitor(rule_with())
    monitor.update(Traces([[0.499, 0.9, 1]], [[0, 1, 2]], ids=[1]))
    monitor.update(Traces([[0.5, 0.9, 1]], [["0", "1.0", "2"]], ["1.0"], ids=["1"]))
    assert (monitor.ids_to_label, monitor.observed_risk, monitor.n_sequences) == ([], 0, 1)


@pytest.mark.parametrize("values", [None, COARSE, [1.0]])
def test_a_growing_log_without_ids_is_refused_and_the_cure_works(values):
    monitor, log = Monitor(rule_with()), day(300, 0.05, values=values)
    monitor.update(log[:150])
    named = Traces(log.confidence, log.predictions, log.labels, ids=range(300))
    for traces in log, named:
        with pytest.raises(ValueError, match="begin the log at the first that was not counted"):
            monitor.update(traces)
    for end in 200, 300:
        monitor.update(named[150:end])
    assert monitor.n_sequences == 300


def test_a_shuffled_copy_without_ids_is_refused():
    monitor, log = Monitor(rule_with()), day(100, 0.05)
    monitor.update(log)
    with pytest.raises(ValueError, match="far beyond chance"):
        monitor.update(log[np.random.default_rng(0).permutation(100)])


@pytest.mark.parametrize("n_inputs", [2, 20, 60])
def test_days_that_are_sorted_by_their_popular_inputs_are_new(n_inputs):
    rng, monitor, inputs = np.random.default_rng(0), Monitor(rule_with()), day(n_inputs, 0)
    for _ in range(100):
        monitor.update(inputs[np.sort(rng.integers(n_inputs, size=50))])
    assert monitor.n_sequences == 5000


def test_the_ids_that_record_makes_are_no_ids():
    def recorded(inputs):
        return record(lambda x: [(0.6 + x / 997, 0), (1.0, 0), (1.0, 0)], inputs, [0] * len(inputs))

    monday, tuesday = recorded(range(100)), recorded(range(90, 190))
    monitor = Monitor(rule_with())
    monitor.update(monday)
    monitor.update(tuesday)
    with pytest.raises(ValueError, match="far beyond chance"):
        monitor.update(monday[:60])
    assert (monitor.n_sequences, monitor.n_skipped) == (200, 0)


def test_a_group_is_known_in_every_source_unless_it_is_the_id():
    monitor = Monitor(rule_with())
    monitor.update(day(4, 0, ids=range(4), groups=list("aabb")), "Monday")
    monitor.update(day(4, 0, 1, ids=range(4), groups=list("bbcc")), "Tuesday")
    with pytest.warns(DataWarning, match="a group has one bet"):
        monitor.update(day(2, 0, 2, groups=list("ac")))
    for source in "Wednesday", "Thursday":
        monitor.update(day(4, 0, 3, ids=range(4), groups=range(4)), source)
    assert (monitor.n_sequences, monitor.n_skipped) == (14, 4)


def test_late_labels_without_their_source_are_refused():
    monitor, log = Monitor(rule_with()), day(20, 0.05, ids=range(20))
    monitor.update(day(20, 0.05, 1, ids=range(20)), "Monday")
    monitor.update(log, "Tuesday")
    monitor.save("state.json")
    with pytest.raises(ValueError, match="counted with source='Tuesday'"):
        saved().update(log[[3]])
    monitor.update(day(20, 0.05, 2, ids=range(20)))
    assert monitor.n_sequences == 60


def test_one_row_that_was_run_again_is_no_reason_for_a_new_source():
    monitor, log = Monitor(rule_with()), day(110, 0.05, ids=range(110))
    monitor.update(log[:100])
    again = log.with_confidence(np.where(np.arange(110)[:, None] == 7, 0.1, log.confidence))
    with pytest.raises(ValueError, match=r"such as 7, .* leave them out\.$"):
        monitor.update(again)
    monitor.update(again[again.ids != 7])
    assert monitor.n_sequences == 110


def test_ids_are_new_if_only_some_of_them_agree_with_a_source():
    monitor, log = Monitor(rule_with()), day(20, 0.05, ids=range(20))
    monitor.update(log, "Monday")
    monitor.update(Traces.concatenate([log[:1], day(19, 0.05, 1, ids=range(1, 20))]))
    assert monitor.n_sequences == 40


def test_a_growing_log_without_ids_is_refused_at_any_length(monkeypatch):
    monkeypatch.setattr("etcstat._monitor.table.RECENT_ROWS", 1)
    monitor, log = Monitor(rule_with()), day(300, 0.05)
    monitor.update(log[:150])
    with pytest.raises(ValueError, match="far beyond chance"):
        monitor.update(log)
