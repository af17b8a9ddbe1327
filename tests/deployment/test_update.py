"""Looks, grades and alarms."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from etcstat import Claim, GuaranteeWarning, Monitor, Traces, evaluate
from etcstat._deployment import update
from etcstat._deployment.reading import Reading
from tests.deployment.requests import (
    FIRST_LOOK,
    ROWS,
    C,
    P,
    Y,
    add_audits,
    audit,
    deployed,
    eager_rule,
    eventually,
    grade,
    steps,
)
from tests.helpers import words


@pytest.fixture
def looks(monkeypatch):
    """The number of rows and the delta of each calibration."""
    seen, calibrate = [], update.calibrate

    def noting(traces, **options):
        seen.append((len(traces), options["delta"]))
        return calibrate(traces, **options)

    monkeypatch.setattr(update, "calibrate", noting)
    return seen


def changing(n, share, seed=0):
    """Scores at which `eager_rule` stops, and answers of which this share change."""
    rng = np.random.default_rng(seed)
    return rng.uniform(0.6, 1, (n, 2)), np.c_[rng.random(n) < share, np.zeros(n)].astype(int)


def test_the_looks_double_and_share_delta_and_the_rule_never_gets_dearer(sqlite, looks):
    live, rules = deployed(sqlite), []
    for _ in range(20):
        audit(live, 100)
        live.update()
        rules.append(live.rule)
    assert looks == [(FIRST_LOOK << k, pytest.approx(0.1 / (k + 1) / (k + 2))) for k in range(5)]
    first = next(rule for rule in rules if rule is not None)
    assert live.rule.halt_times(C).mean() < first.halt_times(C).mean()


def test_a_dearer_rule_is_not_served(sqlite, looks):
    live = deployed(sqlite, rule=eager_rule())
    scores, answers = changing(300, 0.01)
    add_audits(live, scores, answers)
    live.update()
    assert (len(looks), live.rule, live.certificate) == (1, eager_rule(), None)


def test_updates_at_once_spend_one_look_and_judge_no_answer_twice(store, looks):
    lives, asked = [deployed(store, risk="gap") for _ in range(4)], []
    audit(lives[0], 2 * FIRST_LOOK)

    def judge(*question):
        asked.append(question)
        return grade(*question)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda live: live.update(judge), lives))
    assert (len(looks), max(Counter(asked).values())) == (1, 1)
    assert len({live.rule for live in lives} - {None}) == 1
    assert len({request for request, _ in asked}) < FIRST_LOOK


def test_an_update_with_nothing_new_reads_only_the_audits_that_wait(sqlite, monkeypatch):
    live = deployed(sqlite, risk="gap")
    audit(live, 1000)
    live.update(grade)
    read, from_json = [], Reading.from_json
    monkeypatch.setattr(Reading, "from_json", lambda text: read.append(text) or from_json(text))
    deployed(sqlite, risk="gap").update(grade)
    assert read == []


def test_a_look_waits_for_grades_and_takes_some_that_never_come_as_the_worst(store):
    def judge(request, answer):
        return "skip" if request % 50 == 0 else grade(request, answer)

    live = deployed(store, risk="gap")
    audit(live, 8 * FIRST_LOOK)
    for waiting in None, lambda request, answer: None:
        live.update(waiting)
        assert live.rule is None
        assert "For the grades of 1 audit, from update(grade=...), to finish look 4" in words(live)
    live.update(judge)
    assert np.nanmax(evaluate(live.rule, Traces(C, P, Y)).accumulated_risk) <= 0.1
    assert live.traces.ungraded[::50].all()
    assert (live.certificate.test, live.certificate.n_unlabelled > 700) == ("binomial", True)


@pytest.mark.parametrize("risk", ["gap", "net"])
def test_grades_that_nobody_asked_for_change_no_look(tmp_path, risk):
    blank, full = (deployed(tmp_path / name, risk=risk) for name in ("blank.db", "full.db"))
    for live in blank, full:
        audit(live, 4 * FIRST_LOOK)
    update.Grader(full._store, grade, lambda _: True).ask(full._store.finished())
    for live in blank, full:
        live.update(grade)
    assert blank.certificate.to_dict() == full.certificate.to_dict()


def test_the_type_of_the_first_grade_declares_all(tmp_path):
    verdicts, shares = (deployed(tmp_path / name, risk="gap") for name in ("a.db", "b.db"))
    for live in verdicts, shares:
        audit(live, 4 * FIRST_LOOK)
    shares.update(lambda *question: float(grade(*question)))
    assert (shares.certificate.test, "mean shortfall" in words(shares)) == ("mixture", True)
    grades = iter([True, 0.5])
    with pytest.raises(ValueError, match="its first grade was a boolean"):
        verdicts.update(lambda *_: next(grades))
    verdicts.update(grade)
    assert verdicts.certificate.test == "binomial"


async def asynchronous(request, answer):
    return True


@pytest.mark.parametrize(
    ("judge", "cause"),
    [
        (lambda *_: "yes", "'yes' for the request"),
        (lambda *_: 7, "from 0 to 1"),
        (asynchronous, "a plain function"),
        (3, "a function"),
    ],
)
def test_a_bad_grader_spends_nothing(sqlite, judge, cause, looks):
    live = deployed(sqlite, risk="gap")
    audit(live, FIRST_LOOK)
    with pytest.raises((TypeError, ValueError), match=cause):
        live.update(judge)
    live.update(grade)
    assert looks == [(FIRST_LOOK, 0.05)]


def test_the_monitor_gets_the_same_blocks_however_often_it_is_updated(tmp_path):
    scores, answers = changing(95, 0.1)
    expected = Monitor(eager_rule())
    for rows in np.arange(90).reshape(9, 10):
        expected.update(Traces(scores[rows], answers[rows]))
    for size in 7, 95:
        live = deployed(tmp_path / f"{size}.db", rule=eager_rule())
        for start in range(0, 95, size):
            add_audits(live, scores[start : start + size], answers[start : start + size])
            live.update()
        status = live.to_dict()
        assert (status["e_value"], status["alarm_at"]) == (pytest.approx(expected.e_value), 200)


def test_after_an_alarm_only_later_audits_count(store, looks):
    live, idle = (deployed(store, rule=eager_rule()) for _ in range(2))
    add_audits(live, *changing(500, 0.5))
    assert (live.update(), live.update(), live.n_alarms) == (True, False, 1)
    assert (live.rule, live.audit_rate, looks) == (None, 1, [])
    assert "the disagreement among those stopped by step 1 exceeds 0.1" in words(live)
    eventually(lambda: idle.rule is None)
    assert deployed(store, rule=eager_rule()).rule is None

    add_audits(live, *changing(FIRST_LOOK, 0.01, seed=1))
    assert not live.update()
    assert (looks, live.rule.first_step, live.n_audits) == ([(FIRST_LOOK, 0.05)], 1, 616)


def test_a_late_grade_raises_the_alarm_and_only_two_answers_are_judged(sqlite):
    live, asked = deployed(sqlite, rule=eager_rule(3, risk="gap"), risk="gap"), []
    add_audits(live, np.full((40, 3), 0.9), np.tile([[1, 2, 0], [0, 2, 0]], (20, 1)))
    with pytest.warns(GuaranteeWarning, match="NOT CHECKED"):
        assert not live.update(lambda request, answer: None)
    assert "NOT CHECKED" in words(live)
    assert live.update(lambda request, answer: asked.append((request, answer)) or answer == 0)
    assert asked == [(request, answer) for request in range(0, 40, 2) for answer in (1, 0)]


def test_sequences_of_another_length_are_served_and_end_the_era(sqlite):
    live = deployed(sqlite, rule=eager_rule(3), audit=1)
    for length in [2, 3] * 5:
        assert live.run([(0.1, "a")] * length).step == length
    assert live.update()
    assert "no longer fit the rule" in words(live)
    add_audits(live, *changing(FIRST_LOOK, 0.01, seed=1))
    live.update()
    assert live.rule.open_ended


def test_a_look_that_calibration_refuses_is_spent_and_the_next_is_taken(sqlite):
    live = deployed(sqlite, alpha=0.3, also=[Claim(0.3, cohort="north")], method="learned")
    size = live.to_dict()["next_look_at"]
    for request in range(8 * size):
        live.run(steps(request), cohort=None if request < size else "north")
        if request + 1 == size:
            live.update()
            assert "The last look gave no rule: also has a claim with cohort" in words(live)
    live.update()
    assert (live.rule.promise.also[0].cohort, "Refused" in str(live)) == ("north", False)
    served = live.run(steps(0))
    halt = live.rule.halt_times(C[ROWS[:1]], predictions=P[ROWS[:1]])[0]
    assert served.step == (7 if served.audited else halt)


def test_a_cohort_in_another_spelling_raises_no_alarm(sqlite):
    claims = (Claim(0.2, cohort="en"),)
    live = deployed(sqlite, rule=eager_rule(also=claims), also=claims, audit=1)
    for _ in range(10):
        live.run([(0.9, "cat"), (1.0, "cat")], cohort="EN")
    assert (live.update(), live.to_dict()["n_watched"]) == (False, 10)


@pytest.mark.parametrize("rule", [None, eager_rule()])
def test_the_cost_of_audits_includes_every_probe(sqlite, rule):
    live = deployed(sqlite, rule=rule, audit=1)
    for request in range(10 if rule else FIRST_LOOK):
        live.run([lambda: (0.1, "cat", 1), lambda request=request: (0.9, f"{request % 2}", 4)])
    live.update()
    assert live.to_dict()["cost_with_audits"] == pytest.approx(5 / 4)
    assert ("Look 1 found no rule that saves" in repr(live)) == (rule is None)
