"""Labels and grades reach the right rows, and what is not known counts as not known."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from etcstat import GuaranteeWarning, StoppingRule, Traces, calibrate, datasets, rows_to_label
from etcstat.cli import main
from tests.helpers import on_demand

KNOWN = datasets.fashion_mnist()[:3000]
C, P, Y = KNOWN.confidence[:, 3::4], KNOWN.predictions[:, 3::4], KNOWN.labels
WORDS = np.array(["top", "leg", "pull", "dress", "coat", "sandal", "shirt", "shoe", "bag", "boot"])


def test_a_series_goes_by_its_index():
    traces, rows = Traces(C, P, ids=[f"row {i}" for i in range(3000)]), np.array([40, 7, 19, 3])
    column = pd.Series(Y)
    for labels in (
        column[column.index.isin(rows)],
        column.set_axis(traces.ids).iloc[np.sort(rows)],
        pd.Series(Y[rows]),
    ):
        assert traces.with_labels(rows, labels).labels[rows].tolist() == Y[rows].tolist()
    for rows, labels in ([5, 6], column[[6, 7]]), ([1, 0], column[:2]):
        with pytest.raises(ValueError, match="to_numpy"):
            traces.with_labels(rows, labels)


def test_labels_as_people_type_them():
    labelled = Traces(C, WORDS[P]).with_labels([0, 1, 2], ["Coat ", "not sure", "bag"])
    assert labelled.labels[:3].tolist() == ["coat", "", "bag"]
    assert Traces(C, P).with_labels([0, 1], ["Skip", "3"]).unlabelled[:2].tolist() == [True, False]
    with pytest.raises(ValueError, match="adds nothing"):
        labelled.with_labels([1], ["Skip"])


@pytest.mark.parametrize(("classes", "is_class"), [((-1, 1), True), ((0, 1), False)])
def test_minus_one_as_text_is_missing_only_if_it_is_no_class(classes, is_class):
    traces = Traces(C, np.take(classes, P % 2)).with_labels([0, 1, 2], ["-1", "1", "N/A"])
    assert traces.unlabelled[:3].tolist() == [not is_class, False, True]


def graded(apart, hidden):
    """Every row has one answer, whose first grade is False in the rows that are graded `apart`."""
    grades = np.c_[~apart, np.ones(len(apart), bool)].astype(object)
    grades[hidden, 0] = None
    scores = np.random.default_rng(len(apart)).random((len(apart), 2))
    return Traces.from_quality(scores, grades, predictions=np.zeros((len(apart), 2), int))


def test_equal_answers_share_a_grade_only_while_the_known_ones_agree(tmp_path):
    rows = np.arange(100)
    hidden = rows >= 50
    assert not graded(rows < 1, hidden).losses()[hidden].any()  # A stray slip is allowed.
    shared, differing = graded(rows < 0, hidden), graded(rows < 5, hidden)
    shared.save(tmp_path / "shared.npz")
    differing[hidden].save(tmp_path / "part.npz")
    for traces in (
        differing,
        Traces.load(tmp_path / "part.npz"),
        Traces.load(tmp_path / "shared.npz").with_labels(range(5), [[False, True]] * 5),
        Traces.concatenate([graded(rows[:20] < 5, rows[:20] < 0), shared]),
    ):
        assert traces.losses()[-50:, 0].all()


def test_a_random_test_is_refused_only_while_labels_arrive():
    rng = np.random.default_rng(0)

    def randomised(sums, alpha):
        tail = stats.binom.cdf(sums.loss_sum, sums.n, alpha)
        return tail - rng.random(tail.shape) * stats.binom.pmf(sums.loss_sum, sums.n, alpha) / 2

    assert calibrate(Traces(C, P, Y), alpha=0.1, pvalue=randomised).stops_early
    for call in rows_to_label, calibrate:
        with pytest.raises(ValueError, match="fresh chance"):
            call(Traces(C, P).with_labels([0], Y[:1]), alpha=0.1, pvalue=randomised)


@pytest.mark.parametrize("options", [{"alpha": 0.05}, {"alpha": 0.02, "risk": "net"}])
def test_labels_that_were_asked_for_another_split_are_warned_of(options):
    traces, _ = on_demand(Traces(C, P, Y), **options)
    calibrate(traces, **options)
    more = datasets.fashion_mnist()[3000:3100]
    added = Traces(more.confidence[:, 3::4], more.predictions[:, 3::4]).with_labels([0], [0])
    with pytest.warns(GuaranteeWarning, match="another split"):
        calibrate(traces, **options, seed=1)
    with pytest.warns(GuaranteeWarning, match="another split"):
        rows_to_label(Traces.concatenate([traces, added]), **options)
    calibrate(Traces(C, P).with_labels(range(100), Y[:100]), **options, seed=1)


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
