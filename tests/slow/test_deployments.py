"""A deployment keeps its promise, and versions that cut a corner do not."""

import numpy as np
import pytest
from scipy import stats

from etcstat import Traces, evaluate
from etcstat._deployment import update
from etcstat._deployment.store import Store
from tests.deployment.requests import C, P, add_audits, deployed, serve

DELTA = 0.2


def is_refuted(broken):
    return stats.binom.sf(sum(broken) - 1, len(broken), DELTA) < 1e-3


def never_safe(rng, n):
    """Every early stop loses a little more than alpha, so any rule at all is false."""
    return np.full((n, 2), 0.9), np.c_[rng.random(n) < 0.3001, np.zeros(n)].astype(int)


def trials(folder, count):
    options = {"alpha": 0.3, "delta": DELTA, "control": "marginal", "method": "single"}
    for seed in range(count):
        yield (
            np.random.default_rng(seed),
            deployed(folder / "audits.db", model=str(seed), **options),
        )


@pytest.mark.parametrize("reuses_delta", [False, True])
def test_all_looks_hold_together(reuses_delta, tmp_path, monkeypatch):
    if reuses_delta:
        monkeypatch.setattr(update, "share_of", lambda number: 1)
    broken = []
    for rng, live in trials(tmp_path, 150):
        for _ in range(6):
            status = live.to_dict()
            add_audits(live, *never_safe(rng, status["next_look_at"] - status["n_audits"]))
            live.update()
            if live.rule is not None:
                break
        broken.append(live.rule is not None)
    assert sum(broken) > 0
    assert is_refuted(broken) == reuses_delta


@pytest.mark.parametrize("by_finishing", [False, True])
def test_slow_audits_count_in_their_turn(by_finishing, tmp_path, monkeypatch):
    """An audit that loses takes as long as thirty more take to start."""
    if by_finishing:
        monkeypatch.setattr(Store, "closed_through", lambda store: store.counts()["n_started"])
    broken = []
    for rng, live in trials(tmp_path, 100):
        n = live.to_dict()["next_look_at"] + 12
        scores, answers = never_safe(rng, n)
        is_slow = (answers[:, 0] == 1) & (np.arange(n) >= n - 30)
        add_audits(live, scores, answers, is_slow)
        live.update()
        broken.append(live.rule is not None)
    assert is_refuted(broken) == by_finishing


def test_it_recovers_from_a_shift_by_itself(tmp_path):
    live, alarms = deployed(tmp_path / "audits.db"), []
    for start in range(0, 40_000, 500):
        served = serve(live, range(start, start + 500), C if start < 3000 else C**0.02)
        alarms.append(live.update())
    assert (any(alarms[:6]), sum(alarms), live.n_alarms) == (False, 1, 1)
    assert np.nanmax(evaluate(live.rule, Traces(C**0.02, P)).accumulated_risk) <= 0.1
    assert np.mean([one.step for one in served]) < 5.5
