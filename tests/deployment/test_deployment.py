"""From nothing to a rule, and what a deployment says of itself."""

import json

import numpy as np
import pytest

from etcstat import Certificate, Claim, StoppingRule, Traces, calibrate, evaluate
from tests.deployment.requests import FIRST_LOOK, ROWS, C, P, audit, deployed, eager_rule, serve
from tests.helpers import words


def test_from_nothing_to_a_rule_and_through_a_restart(store):
    live = deployed(store)
    assert (live.rule, live.certificate, live.traces, live.audit_rate) == (None, None, None, 1)
    assert f"For {FIRST_LOOK} more of the {FIRST_LOOK} audits of look 1." in words(live)
    first = serve(live, range(250))
    assert {(one.step, one.audited) for one in first} == {(7, True)}
    assert "For update() to take look 1" in words(live)

    assert live.update() is False
    later = serve(live, range(250, 750))
    assert live.audit_rate == pytest.approx(2 / np.sqrt(live.n_audits))
    assert 40 < sum(one.audited for one in later) == live.n_audits - 250 < 90
    halts = live.rule.halt_times(C[ROWS[250:750]])
    assert [one.step for one in later] == np.where(
        [one.audited for one in later], 7, halts
    ).tolist()
    assert all(one.prediction == P[ROWS[one.id], one.step - 1] for one in first + later)
    assert halts.mean() < 6.5

    again, other = deployed(store, seed=None), deployed(store, model="other", alpha=0.3)
    assert (again.rule, again.n_audits) == (live.rule, live.n_audits)
    assert (other.rule, other.n_audits) == (None, 0)
    assert json.loads(json.dumps(again.to_dict(), allow_nan=False)) == live.to_dict()


def test_the_certificate_is_that_of_calibrating_on_the_first_audits(sqlite):
    live = deployed(sqlite)
    audit(live, 4 * FIRST_LOOK + 50)
    live.update()
    stored = deployed(sqlite).certificate
    options = {"alpha": 0.1, "delta": 0.1 / 12, "seed": stored.seed}
    expected = calibrate(live.traces[: 4 * FIRST_LOOK], **options)
    assert isinstance(stored, Certificate)
    assert (stored.rule, stored.delta, stored.test) == (live.rule, expected.delta, "binomial")
    assert (str(stored), stored.to_dict()) == (str(expected), expected.to_dict())


def test_it_says_what_it_saves_with_the_audits_included(sqlite):
    def cascade(request):
        row = ROWS[request]
        return [
            lambda s=step, p=price: (C[row, s], P[row, s], p) for step, price in [(4, 1), (6, 10)]
        ]

    live = deployed(sqlite)
    for request in range(2 * FIRST_LOOK):
        live.run(cascade(request))
    live.update()
    status, cost = live.to_dict(), evaluate(live.rule, live.traces).cost_used
    assert live.traces.probe_cost[0].tolist() == [1, 10]
    assert status["cost_with_audits"] == pytest.approx(cost + live.audit_rate * (1.1 - cost))
    assert f"{status['cost_with_audits']:.0%} of that of never stopping early" in words(live)
    assert "at most 10% get an answer that disagrees" in words(live)


@pytest.mark.parametrize(
    "change",
    [
        {"alpha": 0.2},
        {"risk": "gap"},
        {"audit": 0.5},
        {"also": [Claim(0.2, cohort="a")]},
        {"rule": eager_rule(3)},
    ],
)
def test_other_options_under_one_name_are_refused(sqlite, change):
    deployed(sqlite, rule=eager_rule())
    with pytest.raises(ValueError, match=f"with {next(iter(change))}=.*another name in model="):
        deployed(sqlite, **change)
    assert deployed(sqlite).rule == eager_rule()
    assert deployed(sqlite, model="new", **change).n_audits == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rule": eager_rule(grouped=True)}, "calibrated with groups"),
        ({"rule": StoppingRule([0.5, 0.5])}, "no promise"),
        ({"rule": eager_rule(alpha=0.2)}, "does not promise"),
        ({"rule": eager_rule(risk="gap")}, "does not promise"),
        ({"rule": eager_rule(control="marginal")}, "does not promise"),
        ({"rule": eager_rule(), "also": [Claim(0.1, cohort="a")]}, "does not promise"),
        (
            {"rule": eager_rule(also=[Claim(0.1, label=1)]), "also": [Claim(0.1, label=1)]},
            "not promise",
        ),
        (
            {"rule": StoppingRule([0], promise=eager_rule().promise, origin={"model": "x"})},
            "one model",
        ),
        ({"rule": [0.5, 0.5]}, "rule must be"),
        ({"model": ""}, "model must be a name"),
        ({"risk": "custom"}, "risk must be"),
        ({"method": "single"}, "marginal control only"),
        ({"audit": 0}, "audit must be"),
        ({"level": 0.95}, "not a confidence"),
    ],
)
def test_bad_options_leave_no_store(tmp_path, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        deployed(tmp_path / "audits.db", **options)
    assert list(tmp_path.iterdir()) == []


def test_a_rule_that_promises_more_may_begin_and_sets_the_first_look(sqlite):
    rule = calibrate(Traces(C[:500], P[:500]), alpha=0.08).rule
    live = deployed(sqlite, rule=rule, risk="gap", control="marginal")
    assert (live.rule, live.certificate, live.to_dict()["next_look_at"]) == (rule, None, 1000)
    assert "The rule that it was given, whose own promise holds with probability 99%" in words(live)
