"""A label counts whenever it comes, and a check that could not look says so."""

from functools import partial

import numpy as np
import pytest

from etcstat import (
    Claim,
    DataWarning,
    GuaranteeWarning,
    Monitor,
    Traces,
    evaluate,
)
from etcstat.cli import main
from tests.helpers import words
from tests.monitor.audits import day, evidence_of, rule_with, saved, watch

pytestmark = pytest.mark.usefixtures("in_a_new_folder")


@pytest.mark.filterwarnings("default:NOT CHECKED")
def test_a_breach_that_a_few_missing_labels_hide_passes_no_check(capsys):
    rule, traces = rule_with(), day(4000, 0.15, labelled=0.6)
    with pytest.warns(GuaranteeWarning, match="NOT CHECKED"):
        result = evaluate(rule, traces)
    assert (result.refuted, result.checked, "NOT CHECKED" in words(result)) == (False, False, True)
    traces.save("log.npz")
    assert (watch("log.npz"), main(["evaluate", "rule.json", "log.npz", "--check"])) == (1, 1)
    assert "NOT CHECKED" in words(Monitor.load("state.json"))


def test_labels_that_cannot_matter_may_be_missing():
    assert not Monitor(rule_with()).update(day(2000, 0.05, labelled=0.001))


def test_small_days_count_whether_or_not_they_have_labels():
    """At half the promised gap. To drop the days without a loss would raise a false alarm."""
    monitor, log = Monitor(rule_with()), day(900, 0.05, ids=range(900))
    has_changed = log.predictions[:, 0] != log.predictions[:, -1]
    for rows in np.arange(900).reshape(-1, 3):
        part, changed = log[rows], has_changed[rows]
        labels = np.where(changed, part.labels, None) if changed.any() else None
        monitor.update(Traces(part.confidence, part.predictions, labels, ids=part.ids))
    assert (monitor.n_sequences, monitor.alarm, monitor.checked) == (900, False, True)
    assert "Labels" not in str(monitor)


def test_labels_that_come_late_raise_the_alarm_of_their_day():
    monitor, bad = Monitor(rule_with()), partial(day, 300, 0.25, 1, ids=range(300))
    with pytest.warns(GuaranteeWarning, match="Label the 74 audits in ids_to_label"):  # noqa: PT031
        monitor.update(bad(labelled=0), "bad")
        monitor.update(day(3000, 0, 2))
    monitor.save("state.json")
    monitor, rows = saved(), [row for _, row in monitor.ids_to_label]
    assert (monitor.alarm, monitor.checked) == (False, False)
    assert monitor.update(bad()[rows], "bad")
    assert (monitor.alarm_step, monitor.checked, monitor.ids_to_label) == (1, True, [])
    assert monitor.e_value == pytest.approx(evidence_of(monitor.rule, bad(), day(3000, 0, 2)))
    assert monitor.e_value < 1


def test_no_label_is_taken_away_and_no_correction_lowers_an_alarm():
    monitor, bad = Monitor(rule_with()), partial(day, 100, 0.5, ids=range(100))
    assert monitor.update(bad())
    evidence = monitor.e_value
    monitor.update(bad(labelled=0))
    assert monitor.e_value == evidence
    assert monitor.update(bad().with_labels(range(100), bad().predictions[:, 0]))
    assert (monitor.observed_risk, monitor.e_value < 1) == (0, True)
    monitor.save("state.json")
    assert saved().alarm


def test_grades_may_come_one_at_a_time():
    def graded(first, last):
        return Traces.from_quality([[0.9, 0.9, 0.9]], [[first, None, last]], binary=False, ids=[1])

    monitor, risks = Monitor(rule_with(risk="net")), []
    for grades in (None, None), (0.25, None), (None, None), (0.25, 0.75):
        monitor.update(graded(*grades))
        risks.append(monitor.observed_risk)
    assert (risks, monitor.ids_to_label) == ([1, 0.75, 0.75, 0.5], [])


def test_a_claim_about_a_class_needs_the_labels_of_all():
    rule = rule_with(also=(Claim(0.05, label=0, risk="gap"),))
    traces, monitor = day(400, 0, ids=range(400)), Monitor(rule)
    answers = traces.predictions.copy()
    is_changed = (traces.labels == 0) & (np.arange(400) % 25 == 0)
    answers[is_changed, 0] = 1
    some = np.where(is_changed, traces.labels, None)
    with pytest.warns(GuaranteeWarning, match="NOT CHECKED"):
        monitor.update(Traces(traces.confidence, answers, some, ids=traces.ids))
    assert monitor.ids_to_label == np.flatnonzero(~is_changed).tolist()
    whole = Traces(traces.confidence, answers, traces.labels, ids=traces.ids)
    monitor.update(whole)
    assert monitor.e_value == pytest.approx(evidence_of(rule, whole))
    assert f"{np.sum(traces.labels == 0)} audited" in words(monitor)


def test_a_class_under_another_spelling_is_counted_with_a_warning():
    monitor = Monitor(rule_with(also=(Claim(0.05, label="fault", risk="gap"),)))
    with pytest.warns(DataWarning, match="'fault', but traces has 'Fault'"):
        monitor.update(Traces([[0.9] * 3], [["Fault"] * 3], ["Fault"]))
    assert monitor.n_sequences == 1


def test_a_partial_grade_that_contradicts_the_known_ones_changes_nothing():
    monitor = Monitor(rule_with(risk="net"))
    for grades in [0.25, None, 0.75], [0.75, None, None]:
        monitor.update(Traces.from_quality([[0.9] * 3], [grades], binary=False, ids=[1]))
    assert monitor.observed_risk == 0.5


def test_a_copy_with_another_halt_does_not_replace_the_loss_of_the_first():
    monitor = Monitor(rule_with())
    scores = [[0.501, 0.9, 0.9], [0.499, 0.9, 0.9]]
    monitor.update(Traces(scores, [[1, 0, 0]] * 2, [0, 0], ids=[1, 1]))
    assert monitor.observed_risk == 1
