"""The coin, retries, and requests that are served together."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from etcstat import Traces, calibrate
from tests.deployment.requests import C, P, deployed, eager_rule, eventually, serve
from tests.deployment.test_reading import breaks_after

STEPS = [(0.9, "cat"), (1.0, "dog")]


def test_a_retry_gets_the_same_coin_in_any_process_and_counts_once(store):
    live = deployed(store, rule=eager_rule(), audit=0.5, seed=None)
    live._store.add_counts({"n_started": 16})  # From there on, the rate is the least one.
    live.update()
    audited = [n for n in range(100) if live.run(STEPS, id=n).audited]
    other = deployed(store, audit=0.5, seed=None)
    assert {other.run(STEPS, id=str(n))[::4] for n in range(100)} == {("cat", False)}
    assert 25 < live.n_audits == len(audited) == live.to_dict()["n_retries"] < 75
    assert live.traces.ids.tolist() == audited


def test_the_retry_of_a_failed_audit_counts(store):
    live = deployed(store)
    with pytest.raises(ConnectionError):
        live.run(breaks_after(), id=1)
    assert (live.run(STEPS, id=1).audited, live.n_audits) == (True, 1)


def test_requests_without_ids_get_new_ones_under_one_seed(sqlite):
    served = [deployed(sqlite).run(STEPS) for _ in range(3)]
    assert len({one.id for one in served}) == deployed(sqlite).n_audits == 3


def test_threads_lose_no_audit(store):
    live = deployed(store)
    with ThreadPoolExecutor(8) as pool:
        parts = pool.map(lambda start: serve(live, range(start, start + 20)), range(0, 160, 20))
    n_audited = sum(one.audited for part in parts for one in part)
    eventually(lambda: live.n_audits == n_audited)
    assert n_audited + live.to_dict()["n_missed"] == 160


def test_a_request_that_is_not_audited_leaves_the_store_alone(sqlite, monkeypatch):
    live = deployed(sqlite, rule=eager_rule())
    monkeypatch.setattr(live._server, "link", None)
    monkeypatch.setattr(live._server, "store", None)
    live._server.audit_rate = 0
    assert live.run(STEPS, id=1) == ("cat", 0.9, 1, 1, False)


def test_a_cancelled_audit_holds_up_no_look(sqlite):
    async def steps(started):
        yield 0.1, "cat"
        started.set()
        await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(live.arun(steps(started := asyncio.Event())))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])

    live = deployed(sqlite)
    asyncio.run(main())
    eventually(lambda: live.to_dict()["n_failed"] == 1)


@pytest.mark.parametrize("missing", [float("nan"), ""])
def test_a_missing_id_is_no_id(sqlite, missing):
    live = deployed(sqlite)
    served = [live.run(STEPS, id=missing) for _ in range(2)]
    assert live.traces.ids.tolist() == [one.id for one in served]


def test_a_job_that_leaves_out_the_first_rule_has_the_same_options(sqlite):
    first = deployed(sqlite, rule=eager_rule())
    assert deployed(sqlite)._server.options == first._server.options


def test_an_answer_that_a_given_rule_cannot_read_is_served_and_raises_the_alarm(sqlite):
    rule = calibrate(Traces(C[:3000], P[:3000]), alpha=0.1, delta=0.1, method="learned").rule
    live = deployed(sqlite, rule=rule, audit=1)
    for row in range(10):
        assert live.run(zip(C[row], ["refused"] * 7, strict=True))[::2] == ("refused", 7, True)
    assert live.update()
