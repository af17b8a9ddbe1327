"""The command gives files to a monitor, and no day blocks another."""

import gzip
import json
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from etcstat import (
    Monitor,
    Traces,
)
from etcstat.cli import audits, main
from tests.monitor.audits import COARSE, day, evidence_of, rule_with, saved, table, watch

pytestmark = pytest.mark.usefixtures("in_a_new_folder")


def n_counted():
    return saved().n_sequences


@pytest.mark.parametrize("values", [None, COARSE])
def test_a_growing_log_counts_each_sequence_once_in_any_file(values, capsys):
    rule, whole = rule_with(), day(300, 0.05, values=values, ids=range(300))
    table(whole[:100]).to_csv("log.csv", index=False)
    watch("log.csv")
    table(whole).to_csv("log.csv", index=False, float_format="%.8g")
    Path("log.gz").write_bytes(gzip.compress(Path("log.csv").read_bytes()))
    whole[::-1].save("log.npz")
    assert watch("log.csv", "log.gz", "log.npz") == 0
    assert "log.csv: skipped 100 that" in capsys.readouterr().err

    once, saved = Monitor(rule), Monitor.load("state.json")
    once.update(whole[:100])
    once.update(whole[100:])
    assert (saved.n_sequences, saved.n_skipped) == (300, 700)
    assert saved.e_value == pytest.approx(once.e_value)


@pytest.mark.parametrize("n_steps", [3, 40])
@pytest.mark.parametrize("digits", [2, 3, 4, 6])
def test_a_log_that_is_exported_with_fewer_digits_is_known_again(n_steps, digits):
    rule_with(n_steps)
    whole = day(300, 0.05, n_steps=n_steps, ids=range(300))
    whole[:100].save("log.npz")
    table(whole[:200]).to_csv("rounded.csv", index=False, float_format=f"%.{digits}f")
    table(whole).to_csv("log.csv", index=False)
    assert (watch("log.npz", "rounded.csv", "log.csv"), n_counted()) == (0, 300)


@pytest.mark.parametrize("writer", ["to_csv", "to_json", "to_parquet"])
def test_the_ids_of_a_table_may_serve_as_its_groups(writer, capsys):
    rule_with(grouped=True)
    options = {"orient": "records"} if writer == "to_json" else {"index": False}
    getattr(table(day(40, 0.05)), writer)("log", **options)
    assert watch("log") == 1
    assert "group=id" in capsys.readouterr().err
    assert watch("log", "--column", "group=id") == 0
    assert n_counted() == 40


def test_two_jobs_on_one_state_lose_nothing(monkeypatch):
    rule_with()
    day(200, 0.6).save("bad.npz")
    day(300, 0.05, seed=1).save("good.npz")
    both_have_loaded, count = threading.Barrier(2), audits.take_file

    def meet_and_count(*arguments, **options):
        with pytest.raises(threading.BrokenBarrierError):  # The lock keeps the other job out.
            both_have_loaded.wait(0.3)
        count(*arguments, **options)

    monkeypatch.setattr(audits, "take_file", meet_and_count)
    monkeypatch.setattr("warnings.showwarning", None)  # Restored, whichever job ends last.
    jobs = [threading.Thread(target=watch, args=[name]) for name in ("bad.npz", "good.npz")]
    for act in threading.Thread.start, threading.Thread.join:
        list(map(act, jobs))
    assert (n_counted(), Monitor.load("state.json").alarm) == (500, True)


def test_odd_days_block_no_other(capsys):
    rule_with(open_ended=True)
    Path("empty.csv").write_text("id,step,confidence,prediction,label\n")
    Path("broken.csv").write_text("id,step,confidence,prediction,label\n1,1,high,0,0\n")
    quiet = table(day(30, 0, seed=1)).assign(quality=True).drop(columns="label")
    quiet.to_csv("quiet.csv", index=False)
    table(day(2, 0, n_steps=2, seed=2, ids=[30, 31])).to_csv("short.csv", index=False)
    table(day(300, 0.6, seed=3, ids=range(32, 332))).to_csv("bad.csv", index=False)
    assert (watch("empty.csv", "quiet.csv", "short.csv"), n_counted()) == (0, 32)
    assert watch("broken.csv") == 1
    assert (watch("broken.csv", "missing.csv", "bad.csv"), n_counted()) == (3, 332)
    assert capsys.readouterr().err.count("error: ") == 3


def test_ids_that_start_again_are_refused_and_the_flag_counts_no_day_twice(capsys):
    rule, days = rule_with(), [day(50, 0.05, seed, values=COARSE) for seed in range(3)]
    Path("old").mkdir()
    paths = ["monday.csv", "tuesday.csv", "old/monday.csv"]
    for traces, path in zip(days, paths, strict=True):
        table(traces).to_csv(path, index=False)
    assert (watch(*paths), n_counted()) == (1, 50)
    assert "--ids-per-file" in capsys.readouterr().err
    for spelt in paths, [str(Path(path).resolve()) for path in paths]:
        assert watch(*spelt, "--ids-per-file") == 0
    assert saved().e_value == pytest.approx(evidence_of(rule, *days))

    assert main(["calibrate", *paths, "--alpha", "0.2"]) == 1
    assert "--ids-per-file" in capsys.readouterr().err
    assert main(["calibrate", *paths, "--alpha", "0.2", "--ids-per-file"]) == 0
    assert "150 sequences" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        watch(*paths, "--ids-per-file", "--labels", "labels.csv")


def test_a_sheet_that_is_filled_in_later(capsys):
    rule, log = rule_with(), day(400, 0.4, ids=range(400))
    table(log[:200]).drop(columns="label").to_csv("monday.csv", index=False)
    table(log[200:]).drop(columns="label").to_csv("tuesday.csv", index=False)
    Path("labels.csv").write_text("id,label\n")
    command = "monday.csv", "tuesday.csv", "--labels", "labels.csv", "--json"
    assert watch(*command) == 1
    wanted = json.loads(capsys.readouterr().out)["ids_to_label"]
    pd.DataFrame({"id": wanted, "label": log.labels[wanted]}).to_csv("labels.csv", index=False)
    assert (watch(*command), n_counted(), len(wanted) < 200) == (3, 400, True)
    assert saved().e_value == pytest.approx(evidence_of(rule, log[:200], log[200:]))


def test_a_file_without_ids_counts_once_and_takes_its_labels_by_row_number():
    rule_with()
    day(200, 0.4, labelled=0).save("log.npz")
    Path("labels.csv").write_text("id,label\n")
    assert watch("log.npz", "--labels", "labels.csv") == 1
    pd.Series(day(200, 0.4).labels, name="label").to_csv("labels.csv", index_label="id")
    assert (watch("log.npz", "--labels", "labels.csv"), n_counted()) == (3, 200)


def test_a_class_that_looks_like_a_typing_error_counts():
    rule_with()
    table(Traces(np.full((3, 3), 0.9), np.full((3, 3), "normal"))).to_csv("log.csv", index=False)
    Path("labels.csv").write_text("id,label\n0,normal\n1,abnormal\n2,normal\n")
    assert (watch("log.csv", "--labels", "labels.csv"), n_counted()) == (0, 3)
    assert main(["evaluate", "rule.json", "log.csv", "--labels", "labels.csv", "--check"]) == 0


@pytest.mark.filterwarnings("ignore::etcstat.DataWarning")
def test_the_row_numbers_of_a_sheet_label_no_second_file():
    rule_with()
    for seed in range(2):
        day(50, 0.05, seed, labelled=0).save(f"{seed}.npz")
    pd.Series(day(50, 0.05).labels, name="label").to_csv("labels.csv", index_label="id")
    assert (watch("0.npz", "1.npz", "--labels", "labels.csv"), n_counted()) == (1, 50)
