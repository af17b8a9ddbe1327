"""Audits count in the order of their starts, and a state is saved whole or not at all."""

import time

import pytest

from etcstat._deployment import store as stores
from etcstat._deployment.reading import Reading
from tests.deployment.requests import FIRST_LOOK, audit, deployed

READING = Reading("late", None, [0.5] * 7, [0] * 7, [None] * 7, [False] * 7)


@pytest.fixture
def later(monkeypatch):
    def move_on(seconds, now=time.time):
        monkeypatch.setattr(stores.time, "time", lambda: now() + seconds)

    return move_on


def test_a_look_waits_for_an_audit_that_began_before_it(store):
    live = deployed(store)
    number = live._store.start("slow")
    audit(live, 3 * FIRST_LOOK)
    live.update()
    assert live.rule is None
    live._store.finish(number, READING, 1)
    live.update()
    assert (live.certificate.n_sequences, live.traces.ids[0]) == (2 * FIRST_LOOK, "late")


@pytest.mark.parametrize(("longest", "wait"), [(1, 60), (100, 1000)])
def test_an_open_audit_fails_after_ten_times_the_longest_or_a_minute(store, later, longest, wait):
    kept = deployed(store)._store
    kept.finish(kept.start("first"), READING, longest)
    number = kept.start("slow")
    later(0.6 * wait)
    assert kept.closed_through() == 1
    later(1.01 * wait)
    assert kept.closed_through() == 2
    kept.finish(number, READING, 2 * wait)
    assert (kept.n_audits(), kept.n_audits(stores.FAILED)) == (1, 1)
    kept.start("as slow")
    later(4 * wait)
    assert kept.closed_through() == 2


def test_an_update_that_has_lost_its_lock_saves_nothing(store):
    kept = deployed(store)._store
    first, second = kept.state(), kept.state()
    first.revision = second.revision = 1
    second.look = 5
    kept.save(first, None, None)
    with pytest.raises(ConnectionError, match="overtaken"):
        kept.save(second, None, {})
    assert kept.state() == first
