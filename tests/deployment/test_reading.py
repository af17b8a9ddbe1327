"""An audit never costs an answer that the rule could give."""

import asyncio
import enum
from functools import partial

import numpy as np
import pytest

from etcstat import StoppingRule, evaluate
from tests.deployment.requests import deployed, eager_rule


def broken():
    raise ConnectionError


def breaks_after(*steps):
    yield from steps
    broken()


SKIPPING = StoppingRule([np.inf, 0.5, np.inf, 0.5], promise=eager_rule().promise)


@pytest.fixture(params=["run", "arun"])
def run(request, sqlite):
    live = deployed(sqlite, rule=SKIPPING, audit=1)
    run = partial(live.run if request.param == "run" else lambda s: asyncio.run(live.arun(s)))
    run.live = live
    return run


@pytest.mark.parametrize(
    "steps",
    [
        lambda: breaks_after((0, "a"), (0.9, "cat")),
        lambda: [(0, "a"), (0.9, "cat"), (0, "b"), broken],
        lambda: [broken, lambda: (0.9, "cat"), broken, broken],
        lambda: ["no step", (0.9, "cat"), (0, "b"), (0, "c")],
        lambda: [(0, "a"), (0.9, "cat", -1), (0, "b"), (0, "c")],
    ],
)
def test_a_failed_audit_serves_the_rules_answer(run, steps, caplog):
    served = run(steps())
    assert (*served[:3], served.audited) == (*SKIPPING.run(steps()), False)
    assert (run.live.n_audits, run.live.to_dict()["n_failed"]) == (0, 1)
    assert "Audit 1 failed" in caplog.text


@pytest.mark.parametrize("steps", [lambda: breaks_after((0, "a")), lambda: [broken, broken]])
def test_what_would_fail_the_rule_fails_the_request(run, steps):
    with pytest.raises(ConnectionError):
        run(steps())
    assert (run.live.to_dict()["n_open"], run.live.to_dict()["n_failed"]) == (0, 1)


def test_an_audit_serves_the_full_answer_and_closes_its_steps(run):
    closed = []

    def steps():
        try:
            yield from [(0, "a"), (0.9, "cat"), (0, "b"), (0.2, "dog")]
        finally:
            closed.append(True)

    assert (*run(steps())[:3], closed) == ("dog", 0.2, 4, [True])


def test_asynchronous_steps_and_probes(sqlite):
    async def probe(step):
        await asyncio.sleep(0)
        return 0.9, step, 3

    async def steps():
        for step in range(4):
            yield partial(probe, step)

    async def main():
        return await asyncio.gather(*(live.arun(steps(), id=n) for n in range(50)))

    live = deployed(sqlite, rule=SKIPPING, audit=0.5)
    live._store.add_counts({"n_started": 16})  # From there on, the rate is the least one.
    live.update()
    served = asyncio.run(main())
    assert {(one.prediction, one.audited) for one in served} == {(1, False), (3, True)}
    assert live.n_audits == sum(one.audited for one in served)
    with pytest.raises(TypeError, match="asynchronous"):
        live.run(steps())


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_confidence_is_the_lowest_in_audits_and_live(sqlite, missing):
    rule = StoppingRule([0.5, -np.inf, 0.5], promise=eager_rule().promise)
    live = deployed(sqlite, rule=rule)
    steps = [(missing, "a"), (missing, "b"), (0.9, "c")]
    assert live.run(steps).audited
    assert live.traces.confidence.tolist() == [[-np.inf, -np.inf, 0.9]]
    live._server.audit_rate = 0
    assert live.run(steps).step == evaluate(rule, live.traces).halt_times[0] == 2


@pytest.mark.parametrize("answer", [int, lambda number: np.array([number, 1])])
def test_a_learned_rule_serves_answers_of_any_kind(sqlite, answer):
    rng = np.random.default_rng(0)
    live = deployed(sqlite, method="learned")
    for safe in rng.random(1000) < 0.5:  # Only the first answer tells whether to stop.
        live.run([(rng.random(), answer(int(safe))), (rng.random(), answer(1))])
    live.update()
    assert live.rule.scorer.needs_predictions
    for first in ["refused", 7.5] * 10:
        live._server.audit_rate = 1
        assert live.run([(0.5, first), (0.5, first)]).audited
    assert not live.update()
    live._server.audit_rate = 0
    assert [live.run([(0.5, answer(k)), (0.5, answer(1))]).step for k in (0, 1)] == [2, 1]
    assert live.run([(0.5, "refused"), (0.5, "refused")]).prediction == "refused"


class Animal(enum.Enum):
    CAT = "cat"


def test_a_grader_gets_the_very_answer_or_none(sqlite, caplog):
    answers = [
        "é\0",
        2**70,
        0.5,
        True,
        None,
        np.int8(3),
        ("a", 1),
        {"b": [2]},
        Animal.CAT,
        object(),
    ]
    live, judged = deployed(sqlite, risk="gap", alpha=0.9), []
    for request in range(live.to_dict()["next_look_at"]):
        assert live.run([(0.5, one) for one in answers], id=f"r{request}").prediction is answers[-1]
    live.update(lambda request, answer: judged.append((request, answer)) or True)
    assert [answer for request, answer in judged if request == "r0"] == answers[:-2]
    assert live.traces.ungraded[0].tolist() == [False] * 8 + [True] * 2
    assert live.to_dict()["n_unstorable"] == live.n_audits
    assert caplog.text.count("cannot be stored") == 1
