"""Serving comes first, whatever the store does, and news reaches every process."""

import gc
import os
import shlex
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager

import pytest
import sqlalchemy

from etcstat._deployment import database, link
from tests.deployment.requests import audit, deployed, eager_rule, eventually
from tests.helpers import words

STEPS = [(0.9, "cat"), (1.0, "dog")]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(link, "POLL_SECONDS", 0.05)


@contextmanager
def locked(live):
    name = live._store.database.name
    if not name.startswith("postgresql"):
        with closing(sqlite3.connect(name)) as other:
            other.execute("BEGIN EXCLUSIVE")
            yield
        return
    with live._store.database.transaction() as other:
        other.execute(sqlalchemy.text("LOCK etcstat_audits, etcstat_models IN EXCLUSIVE MODE"))
        yield


def is_auditing(live):
    return live.run(STEPS).audited


def test_a_locked_store_fails_no_request_and_loses_no_finished_audit(store, monkeypatch, caplog):
    def slow():
        yield STEPS[0]
        monkeypatch.setattr(link, "PATIENCE_SECONDS", 0.05)
        lock.__enter__()
        yield STEPS[1]

    monkeypatch.setattr(database, "LOCK_SECONDS", 0.2)
    live = deployed(store, rule=eager_rule(), audit=1)
    lock = locked(live)
    assert live.run(slow(), id="paid for").prediction == "dog"
    assert {live.run(STEPS)[::4] for _ in range(100)} == {("cat", False)}
    assert (live.n_audits, live.to_dict()["n_missed"]) == (0, 100)
    assert caplog.text.count("Audits pause") == 1
    lock.__exit__(None, None, None)
    eventually(lambda: live._server.link.is_up)
    assert live.traces.ids.tolist() == ["paid for"]
    assert "missed while the store was out of reach: 100" in words(deployed(store, audit=1))


def test_a_number_that_comes_too_late_is_given_up(store, monkeypatch):
    live = deployed(store)
    monkeypatch.setattr(link, "PATIENCE_SECONDS", 0.2)
    with locked(live):
        assert live.run(STEPS)[::4] == ("dog", False)
    eventually(lambda: live._server.link.is_up)
    eventually(lambda: live.to_dict()["n_open"] == 0)
    assert live.n_audits == 0


def test_a_new_rule_reaches_an_idle_process(store):
    idle, job = deployed(store), deployed(store)
    audit(job, 300)
    job.update()
    assert job.rule is not None
    eventually(lambda: idle.rule == job.rule)


def test_the_thread_ends_with_its_deployment(sqlite):
    before, live = set(threading.enumerate()), deployed(sqlite)
    (thread,) = set(threading.enumerate()) - before
    del live
    gc.collect()
    eventually(lambda: not thread.is_alive())


@pytest.mark.postgresql
def test_a_restart_of_the_server(postgresql):
    if not (control := shlex.split(os.environ.get("ETCSTAT_TEST_PG_CTL", ""))):
        pytest.skip("needs the server's pg_ctl command in ETCSTAT_TEST_PG_CTL")
    live = deployed(postgresql, rule=eager_rule(), audit=1)

    def outlasts_the_server():
        yield STEPS[0]
        subprocess.run([*control, "stop", "--mode", "immediate"], check=True, cwd="/")
        yield STEPS[1]

    try:
        assert live.run(outlasts_the_server(), id="paid for").prediction == "dog"
        assert live.run(STEPS).prediction == "cat"
        newcomer = deployed(postgresql, audit=1)
        assert newcomer.run(STEPS)[::4] == ("dog", False)  # It cannot know of any alarm.
        assert "out of reach" in str(live)
        with pytest.raises(ConnectionError, match="out of reach"):
            live.update()
    finally:
        subprocess.run([*control, "start"], check=True, cwd="/")
    eventually(lambda: is_auditing(live))
    eventually(lambda: newcomer.rule == live.rule)
    assert (live.update(), live.traces.ids[0]) == (False, "paid for")
