"""Audits count in the order of their starts, and a state is saved whole or not at all."""

from types import SimpleNamespace

import pytest

from etcstat._deployment import database, link
from etcstat._deployment import store as stores
from etcstat._deployment.reading import Reading
from tests.deployment.requests import FIRST_LOOK, audit, deployed, eventually

READING = Reading("late", None, [0.5] * 7, [0] * 7, [None] * 7, [False] * 7)


def age(kept, seconds):
    kept._run(database.audits.update().values(alive=database.audits.c.alive - seconds))


def test_a_look_waits_for_an_audit_that_began_before_it(store):
    live = deployed(store)
    number = live._store.start("slow")
    audit(live, 3 * FIRST_LOOK)
    live.update()
    assert live.rule is None
    assert f"holds up {3 * FIRST_LOOK} later ones" in " ".join(repr(live).split())
    live._store.finish(number, READING)
    live.update()
    assert (live.certificate.n_sequences, live.traces.ids[0]) == (2 * FIRST_LOOK, "late")


def test_the_audit_of_a_worker_that_is_silent_for_a_minute_fails(store, monkeypatch):
    monkeypatch.setattr(stores, "GRACE_SECONDS", 0)
    kept = deployed(store)._store
    number = kept.start("killed")
    age(kept, 20)
    assert kept.closed_through() == 0
    age(kept, 41)
    assert kept.closed_through() == 1
    kept.finish(number, READING)
    assert (kept.n_audits(), kept.n_audits(stores.FAILED)) == (0, 1)


def test_a_slow_audit_is_waited_for_while_its_worker_lives(store):
    def slow():
        yield 0.1, "cat"
        age(kept, 3600)
        alive = database.sql.select(database.audits.c.alive)
        before = kept._run(alive)
        eventually(lambda: kept._run(alive) > before)
        assert kept.closed_through() == 0
        yield 0.9, "dog"

    live = deployed(store)
    kept = live._store
    assert (live.run(slow()).audited, live.n_audits) == (True, 1)


def test_a_worker_may_speak_again_after_the_store_was_down(store, monkeypatch):
    kept = deployed(store)._store
    number = kept.start("cut off")
    age(kept, 3600)
    monkeypatch.setattr(stores, "time", SimpleNamespace(sleep=lambda _: kept.keep_alive([number])))
    assert (kept.closed_through(), kept.n_audits(stores.OPEN)) == (0, 1)


def test_a_worker_begins_anew_if_a_backup_lacks_its_model(sqlite):
    live = deployed(sqlite)
    audit(live, 2 * FIRST_LOOK)
    live.update()
    with live._store.database.transaction() as connection:
        for table in database.models, database.states, database.audits, database.looks:
            connection.execute(table.delete())
    assert (live.update(), live.rule, live.n_audits) == (False, None, 0)


def test_an_audit_that_hangs_fails(sqlite, monkeypatch):
    monkeypatch.setattr(link, "HUNG_SECONDS", -1)
    live = deployed(sqlite)
    served = live.run([(0.1, "cat"), (0.9, "dog")])
    assert (served.prediction, served.audited, live.to_dict()["n_failed"]) == ("dog", False, 1)


def test_a_worker_follows_a_store_that_is_restored(store):
    live = deployed(store)
    kept = live._store
    (backup,) = kept._run(database.states.select())
    audit(live, 2 * FIRST_LOOK)
    live.update()
    assert live.rule is not None
    kept._run(database.states.update().values(backup._asdict()))
    eventually(lambda: live.rule is None and live.audit_rate == 1)


def test_an_update_that_has_lost_its_lock_saves_nothing(store):
    kept = deployed(store)._store
    first, second = kept.state(), kept.state()
    first.revision = second.revision = 1
    second.look = 5
    kept.save(first, None, None)
    with pytest.raises(ConnectionError, match="overtaken"):
        kept.save(second, None, {})
    assert kept.state() == first
