"""A monitor of an earlier version keeps its capital, and counts nothing again."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
import pytest

from etcstat import Monitor, Traces
from etcstat._monitor.accounts import held_back
from tests.helpers import SAMPLES, words
from tests.monitor.audits import COARSE, day, rule_with, saved, table, watch

pytestmark = pytest.mark.usefixtures("in_a_new_folder")


def opened(name):
    """Through a file of today's version."""
    Monitor.load(SAMPLES / "v3" / name).save("state.json")
    return saved()


def test_unique_ids_are_known_and_what_was_refused_counts_when_it_returns():
    monitor = opened("waiting.json")
    assert (monitor.n_sequences, monitor.e_value) == (140, pytest.approx(0.4839135508176002))
    log = Traces.concatenate([day(60, 0.05, ids=range(60)), day(5, 0, 5, ids=range(60, 65))])
    with pytest.raises(ValueError, match=r"earlier release counted .* source=\."):
        monitor.update(day(60, 0.05, 9, ids=range(60)))
    monitor.update(log)
    assert (monitor.n_sequences, monitor.n_skipped, monitor.alarm) == (145, 60, False)
    for _ in range(2):
        assert monitor.update(day(80, 0.6, 1, ids=range(100, 180)))
    assert monitor.n_sequences == 225


def test_days_whose_ids_started_again_are_known_under_their_new_sources():
    monitor = opened("daily.json")
    assert (monitor.n_sequences, monitor.e_value) == (90, pytest.approx(0.6090875968854264))
    for number in [*range(20), 1, 19]:
        monitor.update(day(30, 0.05, number, values=COARSE, ids=range(30)), f"day {number}")
    assert (monitor.n_sequences, monitor.n_skipped) == (600, 150)


@pytest.mark.parametrize("flags", [[], ["--ids-per-file"]])
def test_a_file_that_was_known_only_by_its_digest_is_then_known_by_its_rows(flags):
    rule_with()
    log = day(200, 0.05, 7, ids=range(200))
    table(log[:100]).to_csv("log.csv", index=False)
    digest = hashlib.sha256(Path("log.csv").read_bytes()).hexdigest()[:16]
    document = json.loads((SAMPLES / "v3" / "daily.json").read_text())
    Path("state.json").write_text(json.dumps(document | {"version": 2, "files": [digest]}))
    assert (watch("log.csv", *flags), saved().n_sequences) == (0, 90)
    table(log).to_csv("log.csv", index=False)
    assert (watch("log.csv", *flags), saved().n_sequences) == (0, 190)


def test_a_monitor_that_could_not_look_still_says_so():
    document = json.loads((SAMPLES / "v3" / "daily.json").read_text())
    (accounts,) = document["accounts"]
    twin = {"accounts": [accounts | {"log_wealth": [x + 9 for x in accounts["log_wealth"]]}]}
    Path("old.json").write_text(json.dumps(document | {"twin": twin}))
    Monitor.load("old.json").save("state.json")
    assert (saved().checked, saved().alarm) == (False, False)
    assert "to a new monitor" in words(saved())


@pytest.mark.parametrize(("factor", "checked"), [(0.999, True), (1.001, False)])
def test_it_could_not_look_if_the_worst_case_reaches_one_over_the_level(factor, checked):
    document = json.loads((SAMPLES / "v3" / "daily.json").read_text())
    (accounts,) = document["accounts"]
    staked = factor / document["level"] - held_back(document["n_sequences"])
    size = len(accounts["log_wealth"])
    twin = {"accounts": [accounts | {"log_wealth": [math.log(staked / size)] * size}]}
    Path("old.json").write_text(json.dumps(document | {"twin": twin}))
    assert Monitor.load("old.json").checked == checked


@pytest.mark.parametrize(("n_same", "n_other", "n_skipped"), [(28, 2, 28), (24, 6, 0), (1, 0, 0)])
def test_an_old_log_is_known_only_if_nearly_all_rows_agree_beyond_chance(
    n_same, n_other, n_skipped
):
    old, new = (day(30, 0.05, seed, values=COARSE, ids=range(30)) for seed in (0, 50))
    rows = np.arange(30)[:, None]
    mixed = old.with_confidence(np.where(rows < n_same, old.confidence, new.confidence))
    monitor = opened("daily.json")
    monitor.update(mixed[: n_same + n_other], "today")
    assert monitor.n_skipped == n_skipped


def test_one_new_id_may_have_the_checksum_of_an_old_one():
    monitor = opened("waiting.json")
    monitor.update(day(1, 0, 9, ids=[0]))
    assert monitor.n_sequences == 141
