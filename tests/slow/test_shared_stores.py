"""Processes share a store, and may be killed at any moment."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor

import pytest
import sqlalchemy

from etcstat._deployment import store as stores
from tests.deployment.requests import FIRST_LOOK, audit, deployed, eventually, grade, serve

SPAWN = multiprocessing.get_context("spawn")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and forks")


def work(location, first):
    live, n_audited = deployed(location, seed=None), 0
    for start in range(first, first + 600, 100):
        n_audited += sum(one.audited for one in serve(live, range(start, start + 100)))
        live.update()
    eventually(lambda: live._server.link.is_up)
    return n_audited


def test_processes_that_start_together_share_one_store(store):
    with ProcessPoolExecutor(3, SPAWN) as pool:
        n_audited = sum(pool.map(work, [store] * 3, [0, 600, 1200]))
    live = deployed(store)
    assert (live.n_audits, live.rule is not None) == (n_audited, True)


def dies_in_mid_write(location, words, n_before):
    """After a statement with these words has run, and before it is committed."""
    live, seen = deployed(location, risk="gap"), []

    @sqlalchemy.event.listens_for(live._store.database.engine, "after_cursor_execute")
    def die(connection, cursor, statement, *_):
        seen.extend([statement] * (words in statement))
        if len(seen) > n_before:
            os.kill(os.getpid(), signal.SIGKILL)

    serve(live, range(1000, 1005))
    live.update(grade)


@pytest.mark.parametrize(
    ("words", "n_before", "n_kept"),
    [
        ("INSERT INTO etcstat_audits", 3, 3),
        ("UPDATE etcstat_audits", 3, 3),
        ("INSERT INTO etcstat_grades", 6, 5),
        ("INSERT INTO etcstat_looks", 0, 5),
    ],
)
def test_a_killed_worker_loses_only_what_was_open(
    store, tmp_path, monkeypatch, words, n_before, n_kept
):
    live, twin = (deployed(one, risk="gap") for one in (store, tmp_path / "twin.db"))
    for one in live, twin:
        audit(one, 2 * FIRST_LOOK)
    worker = SPAWN.Process(target=dies_in_mid_write, args=(store, words, n_before))
    worker.start()
    worker.join()
    assert (worker.exitcode, live.n_audits) == (-signal.SIGKILL, 2 * FIRST_LOOK + n_kept)

    monkeypatch.setattr(stores, "SILENT_SECONDS", -1)
    monkeypatch.setattr(stores, "GRACE_SECONDS", 0)
    for one in live, twin:
        one.update(grade)
    assert live.certificate.to_dict() == twin.certificate.to_dict()
    assert live.to_dict()["n_open"] == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_deployment_that_was_made_before_a_fork(store):
    def child(first):
        assert all(one.audited for one in serve(live, range(first, first + 150)))
        eventually(lambda: live.rule is not None)

    live = deployed(store)
    serve(live, range(10))
    children = [
        multiprocessing.get_context("fork").Process(target=child, args=[n]) for n in (10, 160)
    ]
    for one in children:
        one.start()
    eventually(lambda: live.n_audits == 310)
    live.update()
    for one in children:
        one.join()
    assert [one.exitcode for one in children] == [0, 0]
