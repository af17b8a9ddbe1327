"""The sheet of labels, through the command line."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from etcstat import StoppingRule, Traces, calibrate, datasets
from etcstat.cli import main
from tests.helpers import on_demand

KNOWN = datasets.fashion_mnist()[:3000]


C, P, Y = KNOWN.confidence[:, 3::4], KNOWN.predictions[:, 3::4], KNOWN.labels


WORDS = np.array(["top", "leg", "pull", "dress", "coat", "sandal", "shirt", "shoe", "bag", "boot"])


@pytest.fixture
def log(tmp_path, monkeypatch):
    """The ids of a log without labels. A spreadsheet would change most of them, or obey them."""
    monkeypatch.chdir(tmp_path)
    forms = ["=A{}", "{:06}", "1-{}", "case {}", "\x1b[2J{}", "MAR{}"]
    ids = np.array([forms[row % 6].format(row) for row in range(3000)])
    rows, steps = np.indices(C.shape).reshape(2, -1)
    cells = {"confidence": C.ravel(), "prediction": WORDS[P].ravel()}
    pd.DataFrame({"id": ids[rows], "step": steps + 1, **cells}).to_csv("log.csv", index=False)
    return ids


def test_the_sheet_gives_the_rule_that_python_gives(log, capsys):
    options = ["log.csv", "--alpha", "0.02", "--labels", "labels.csv"]
    truth = dict(zip(log, WORDS[Y], strict=True))
    for turn in range(15):
        assert main(["label", *options]) == 0
        printed = capsys.readouterr()
        if "No more labels" in printed.err:
            break
        assert "\x1b" not in printed.out
        sheet = pd.read_csv("labels.csv", dtype=str, sep=";" if turn else ",")
        assert sheet["id"].str.match("'|case").all()
        sheet["label"] = [truth[name.removeprefix("'")].title() for name in sheet["id"]]
        sheet.assign(note="kept; as it is").to_csv("labels.csv", index=False, sep=";")
    assert main(["calibrate", *options, "--out", "rule.json"]) == 0

    traces = Traces.load("log.csv")
    traces = on_demand(traces.with_labels(range(3000), [truth[i] for i in traces.ids]), alpha=0.02)
    expected = calibrate(traces[0], alpha=0.02).rule
    assert StoppingRule.load("rule.json").thresholds.tolist() == expected.thresholds.tolist()
    assert expected.first_step is not None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,label\ncase 3,top\ncase 3,bag\n", "line 3: .* second label"),
        ("id,label\ncase 4,top\n", "line 2: no sequence has the id"),
        ("id,label\ncase 3,top,bag\n", "line 2: .* more cells"),
        ("id,label\ncase 3,shrit\n", "'shrit', which no answer gives. If it means 'shirt'"),
        ("name,class\n", "lacks the columns id and label"),
    ],
)
def test_a_faulty_sheet_is_refused_and_kept(log, text, cause, capsys):
    Path("labels.csv").write_text(text)
    assert main(["label", "log.csv", "--alpha", "0.02", "--labels", "labels.csv"]) == 1
    assert re.search(cause, capsys.readouterr().err)
    assert Path("labels.csv").read_text() == text


def n_labelled(sheet, capsys, *options):
    Path("labels.csv").write_text(f"id,label\n{sheet}")
    command = ["calibrate", "log.npz", "--alpha", "0.1", "--labels", "labels.csv", "--json"]
    assert main([*command, *options]) == 0
    return len(C) - json.loads(capsys.readouterr().out)["n_unlabelled"]


@pytest.mark.parametrize("name", ["None", "NA", "unknown", -1])
def test_a_sheet_may_name_a_class_that_looks_like_a_mark(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    classes = np.array([name, 1, 2])
    Traces(C, classes[P % 3]).save("log.npz")
    assert n_labelled(f"0,{name}\n1,#N/A\n", capsys) == 1
    Traces(C, classes[1 + P % 2]).save("log.npz")
    assert n_labelled(f"0,{name}\n1,#N/A\n", capsys) == 0


@pytest.mark.parametrize("ids", [None, range(2000, 3000)])
def test_the_sheet_gives_screening_rows_no_labels_of_other_rows(ids, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Traces(C[:2000], P[:2000]).save("log.npz")
    Traces(C[2000:], P[2000:], None if ids else Y[2000:], ids=ids).save("other.npz")
    pd.Series(Y[: 3000 if ids else 2000], name="label").to_csv("labels.csv", index_label="id")
    options = ["--labels", "labels.csv", "--screening", "other.npz", "--out", "rule.json"]
    assert main(["calibrate", "log.npz", "--alpha", "0.05", *options]) == 0
    whole = Traces(C, P, Y)
    expected = calibrate(whole[:2000], alpha=0.05, screening=whole[2000:]).rule
    assert StoppingRule.load("rule.json").thresholds.tolist() == expected.thresholds.tolist()


@pytest.mark.filterwarnings("ignore::etcstat.DataWarning")
def test_a_sheet_whose_labels_could_never_lose_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Traces(C, WORDS[P]).save("log.npz")
    pd.Series(WORDS[Y[:200]], name="label").str[0].to_csv("labels.csv", index_label="id")
    assert main(["calibrate", "log.npz", "--alpha", "0.05", "--labels", "labels.csv"]) == 1
    assert "no class in common" in capsys.readouterr().err
