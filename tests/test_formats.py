"""Files from every released format version still open, whole. Never rewrite the samples."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from etcstat import Deployment, Monitor, Promise, StoppingRule, Traces
from tests.helpers import SAMPLES
from tests.monitor.audits import day

V1 = SAMPLES / "v1"
RULE = StoppingRule(
    [np.inf, 0.7, -np.inf],
    open_ended=True,
    promise=Promise(alpha=0.1, delta=0.01, control="conditional", risk="net", grouped=True),
    score="margin",
    step_names=[3, 6, 9],
)


def test_rule_version_1():
    assert StoppingRule.load(V1 / "rule.json") == RULE


def test_a_rule_still_names_the_test_that_passed_it(tmp_path):
    StoppingRule.load(V1 / "adaptive.json").save(tmp_path / "again.json")
    rule = StoppingRule.load(tmp_path / "again.json")
    assert (rule.origin["test"], rule.promise.risk, rule.first_step) == ("adaptive", "custom", 1)
    assert "mixture" not in str(rule)


def test_traces_version_1():
    traces = Traces.load(V1 / "traces.npz")
    np.testing.assert_array_equal(traces.confidence, [[0.25, 0.75, 1], [0.5, 0.625, np.nan]])
    assert traces.predictions[0].tolist() == ["a", "b", "é"]
    assert (traces.labels.tolist(), traces.groups.tolist()) == (["é", "b"], [7, 8])
    assert (traces.lengths.tolist(), traces.cost.tolist()) == ([3, 2], [1, 2, 4])
    assert (traces.score, traces.step_names) == ("margin", (3, 6, 9))
    own = Traces.load(V1 / "losses.npz")
    assert (own.losses().tolist(), own.binary) == ([[0.5, 0]], False)


def test_monitor_version_1():
    monitor = Monitor.load(V1 / "monitor.json")
    assert (monitor.rule, monitor.level, monitor.risk) == (RULE, 0.5, "net")
    assert (monitor.n_sequences, monitor.alarm_step) == (12, 2)
    assert monitor.e_value == pytest.approx(2.8079291248074942)
    monitor.update(Traces.load(V1 / "traces.npz"))
    assert monitor.e_value == pytest.approx(3.929137358871355)


def test_traces_version_5():
    traces = Traces.load(SAMPLES / "v5" / "traces.npz")
    assert (traces.ids.tolist(), traces.model, traces.n_failed) == (["a", "b", "c"], "net-1", 2)
    assert (traces._asked.tolist(), traces._grades_differ) == ([False, False, True], True)
    assert traces.ungraded.tolist() == [[False, False], [False, False], [True, False]]
    assert traces._first_hashes.shape == (3,)


def test_traces_version_6():
    with pytest.warns(UserWarning, match="'unknown' in 2 of 3 rows"):
        traces = Traces.load(SAMPLES / "v6" / "traces.npz")
    assert (traces.step_names, traces.model) == (("small", "large"), "net-2")
    assert (traces._failures.tolist(), traces.n_failed) == ([2 / 3] * 3, 2)
    assert traces._retried.tolist() == [False, True, False]
    assert (traces._unpadded.all(), traces.lengths) == (True, None)
    assert traces.labels.tolist() == ["b", "", ""]
    literal = Traces.load(SAMPLES / "v6" / "traces.npz", marks=False)
    assert literal.labels.tolist() == ["b", "unknown", "unknown"]


def test_rule_version_5():
    rule = StoppingRule.load(SAMPLES / "v5" / "rule.json")
    assert rule == StoppingRule([0.75, np.inf], step_names=["small", "large"])


def test_monitor_version_3():
    monitor = Monitor.load(SAMPLES / "v3" / "monitor.json")
    assert (monitor.n_sequences, monitor.n_skipped, monitor.cost_used) == (3, 3, 0.25)
    monitor.update(Traces.load(SAMPLES / "v5" / "traces.npz"))
    assert (monitor.n_sequences, monitor.n_skipped) == (3, 6)


def test_monitor_version_4():
    monitor = Monitor.load(SAMPLES / "v4" / "monitor.json")
    assert (monitor.n_sequences, monitor.e_value) == (9, pytest.approx(0.7989097782935826))
    assert monitor.ids_to_label == [("Monday", name) for name in "def"]
    monitor.update(day(6, 0.5, ids=list("abcdef"), groups=[1, 1, 2, 3, 4, 4]), "Monday")
    assert (monitor.n_sequences, monitor.e_value) == (9, pytest.approx(0.9049712502597123))


def test_store_version_1(tmp_path):
    with closing(sqlite3.connect(tmp_path / "audits.db")) as connection:
        connection.executescript((V1 / "store.sql").read_text(encoding="utf-8"))
    live = Deployment(tmp_path / "audits.db", model="net-1", alpha=0.5, delta=0.4, risk="gap")
    status = live.to_dict()
    assert (live.n_audits, live.n_alarms, status["n_failed"], status["n_watched"]) == (54, 1, 1, 10)
    assert live.certificate.rule == live.rule
    assert "at most 50% lose" in str(live.certificate)
    assert (live.traces.ids[0], live.traces.cohorts[0]) == ("request 0", "north")
    assert live.traces.confidence[0].tolist() == [-np.inf, 1]
    assert int((~live.traces.ungraded).sum()) == 44
    for request in range(100):  # The stored monitor goes on, and so does the schedule.
        live.run([(0.9, "cat"), (1.0, "dog")], id=request)
    assert live.update(lambda _, answer: answer == "dog")
