"""Labels on demand, and grades that are missing."""

import json
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import etcstat
from etcstat import Claim, Monitor, StoppingRule, Traces, calibrate, evaluate, rows_to_label
from etcstat.calibration import procedure_for
from etcstat.cli import main
from tests.helpers import SAMPLES, on_demand, words
from tests.strategies import generators

KNOWN = etcstat.datasets.fashion_mnist()[:3000]
HELD_OUT = etcstat.datasets.fashion_mnist()[3000:]
C, P, Y = KNOWN.confidence, KNOWN.predictions, KNOWN.labels
RIGHT, ROWS = Y[:, None] == P, np.arange(len(Y))


def cost_on(rule, held_out=HELD_OUT):
    return evaluate(rule, held_out).cost_used


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({}, {}),
        ({}, {"risk": "net"}),
        ({}, {"control": "marginal"}),
        ({}, {"control": "marginal", "risk": "net"}),
        ({}, {"method": "learned"}),
        ({"lengths": 20 + ROWS % 9}, {}),
        ({"groups": ROWS // 2}, {}),
        ({"cost": np.arange(28), "probe_cost": 2}, {}),
        ({"cohorts": ROWS % 2}, {"also": [Claim(0.04, cohort=1)]}),
    ],
    ids=str,
)
def test_a_few_labels_save_as_much_as_all(columns, options):
    full, options = Traces(C, P, Y, **columns), {"alpha": 0.03, "delta": 0.1} | options
    traces, rounds = on_demand(full, **options)
    assert traces.unlabelled.mean() > 0.8
    assert rounds <= 9
    few, every = (calibrate(one, **options) for one in (traces, full))
    assert few.cost_used < 1.06 * every.cost_used
    assert "asks for no more labels" in words(few)


@pytest.mark.parametrize(
    ("method", "control"), [("paper", "conditional"), ("paper", "marginal"), ("single", "marginal")]
)
@pytest.mark.parametrize("risk", ["gap", "net"])
def test_the_fixed_methods_end_with_the_rule_of_all_labels(method, control, risk):
    options = {"alpha": 0.03, "method": method, "control": control, "risk": risk}
    traces, _ = on_demand(KNOWN, **options)
    assert calibrate(traces, **options).rule == calibrate(KNOWN, **options).rule


@pytest.mark.parametrize("control", ["conditional", "marginal"])
def test_the_net_drop_finds_the_gains(control):
    rng = np.random.default_rng(0)
    confidence = rng.random((6000, 6))
    wrong = rng.random(confidence.shape) < 0.4 - 0.3 * confidence
    wrong[:, -1] = rng.random(6000) < 0.2
    full, held_out = Traces(confidence, wrong * 1, np.zeros(6000, int)).split(0.5)
    options = {"alpha": 0.02, "delta": 0.05, "risk": "net", "control": control}
    few = cost_on(calibrate(on_demand(full, **options)[0], **options).rule, held_out)
    assert few < 1.1 * cost_on(calibrate(full, **options).rule, held_out) < 0.7


@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize("seed", range(3))
def test_the_asking_finds_a_model_whose_changed_answers_seldom_lose(control, seed):
    # The first model is right where it is sure. The second often words a right answer otherwise.
    confidence, chances = np.random.default_rng(seed).random((2, 2000, 3))
    chances[:, 0] = confidence[:, 0]
    predictions = (chances < [0.6, 0.5, 0]) * [1, 2, 0]
    is_right = chances >= [0.6, 0.005, 0]
    full = Traces.from_quality(confidence, is_right, predictions=predictions, probe_cost=[1, 5, 10])
    options = {"alpha": 0.03, "delta": 0.05, "control": control}
    traces, _ = on_demand(full, **options)
    few, every = (calibrate(one, **options) for one in (traces, full))
    assert few.cost_used < 1.15 * every.cost_used
    assert few.n_unlabelled > 800  # The answer never changes in only 400.


@pytest.mark.parametrize("method", ["auto", "learned", "paper"])
@pytest.mark.parametrize("control", ["conditional", "marginal"])
@pytest.mark.parametrize(("risk", "probe_cost"), [("gap", None), ("net", None), ("gap", 1)])
def test_test_rows_cannot_change_which_screening_rows_are_asked_for(
    method, control, risk, probe_cost
):
    known = Traces(C, P, Y, probe_cost=probe_cost)
    options = {"alpha": 0.05, "control": control, "risk": risk, "method": method}
    procedure = procedure_for(known, 0.05, 0.01, control, risk, method=method)
    wanted = procedure.labels_wanted(known, np.random.default_rng(0), pytest.fail)
    screens = ~np.isin(ROWS, wanted.test_rows)

    # Other answers and labels, and other confidences wherever the split does not read them.
    tests, rng = np.flatnonzero(~screens), np.random.default_rng(1)
    confidence, predictions, labels = C.copy(), P.copy(), Y.copy()
    confidence[tests, 1:13] = rng.random((len(tests), 12))
    predictions[tests, :20], labels[tests] = 0, P[tests, -1]
    asked = [
        screens & ~on_demand(full, **options)[0].unlabelled
        for full in (known, Traces(confidence, predictions, labels, probe_cost=probe_cost))
    ]
    assert (asked[0] == asked[1]).all()
    assert asked[0].any() == screens.any()


def test_a_claim_about_a_class_asks_for_every_label():
    traces = Traces(C, P).with_labels([0, 1], Y[:2])
    assert rows_to_label(traces, alpha=0.1, also=[Claim(0.2, label=3)]).tolist() == [*ROWS[2:]]


def test_nothing_is_asked_where_no_label_matters():
    assert len(rows_to_label(KNOWN, alpha=0.1)) == 0
    assert len(rows_to_label(Traces(C, P), alpha=0.1, risk="disagreement")) == 0


def test_the_certificate_counts_the_next_round():
    traces, said = Traces(C, P).with_labels([0], Y[:1]), []
    while len(rows := rows_to_label(traces, alpha=0.03)):
        said.append(words(calibrate(traces, alpha=0.03)))
        assert f"Those of {len(rows)} more" in said[-1]
        traces = traces.with_labels(rows, Y[rows])
    assert "is a second look" in said[0]
    assert "spends no delta" in said[-1]


@pytest.mark.parametrize("suffix", [None, "npz", "csv"])
def test_labels_that_were_asked_for_show_no_accuracy(suffix, tmp_path):
    traces, _ = on_demand(KNOWN, alpha=0.05)
    if suffix == "npz":
        traces.save(tmp_path / "log.npz")
    elif suffix == "csv":
        as_table(label=np.where(traces.unlabelled, None, Y).repeat(28)).to_csv(tmp_path / "log.csv")
    traces = Traces.load(tmp_path / f"log.{suffix}") if suffix else traces
    certificate = calibrate(traces, alpha=0.05)
    result = evaluate(certificate.rule, traces)
    assert (certificate.full_accuracy, result.full_accuracy, result.by_class) == (None, None, {})
    assert evaluate(certificate.rule, KNOWN).risk <= result.risk
    evidence = certificate.last_passed
    assert stats.binom.cdf(evidence.losses, evidence.halts, 0.05).max() <= 0.01


def test_a_random_sample_of_labels_still_does():
    traces = Traces(C, P, np.where(ROWS % 3 == 0, Y, None))
    assert calibrate(traces, alpha=0.05).full_accuracy == RIGHT[::3, -1].mean()


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ([0, 0], [1, 2], "twice"),
        ([-1], [1], "from 0 to 2,999"),
        ([0, 1], [1], r"shape \(2,\)"),
        ([0], ["coat"], "can never equal"),
        ([0, 1], [None, np.nan], "stop asking"),
    ],
)
def test_bad_labels_are_refused(rows, labels, message):
    with pytest.raises(ValueError, match=message):
        Traces(C, P).with_labels(rows, labels)


def test_asking_needs_a_fixed_seed():
    with pytest.raises(TypeError, match="same in every round"):
        rows_to_label(Traces(C, P), alpha=0.1, seed=None)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(generators, st.booleans(), st.booleans(), st.booleans())
def test_missing_grades_bracket_every_truth(rng, binary, has_answers, is_ragged):
    answers = rng.integers(3, size=(20, 4))
    truth = np.take_along_axis(rng.integers(5, size=(20, 3)) / 4, answers, axis=1)
    truth = truth > 0.5 if binary else truth
    shared = {"predictions": answers if has_answers else None, "binary": binary}
    shared["lengths"] = rng.integers(1, 5, 20) if is_ragged else None
    confidence, hidden = rng.random((20, 4)), np.where(rng.random((20, 4)) < 0.4, None, truth)
    full, partly = (Traces.from_quality(confidence, one, **shared) for one in (truth, hidden))
    rule = StoppingRule([0.5] * 4, open_ended=is_ragged)
    for risk in "gap", "net":
        assert (partly.losses(risk) >= full.losses(risk)).all()
        if has_answers:
            assert not partly.losses(risk)[partly.losses("disagreement") == 0].any()
        monitors = [Monitor(rule, alpha=0.1, risk=risk, level=1e-30) for _ in range(2)]
        for monitor, traces in zip(monitors, (partly, full), strict=True):
            monitor.update(traces)
        assert monitors[0].e_value <= monitors[1].e_value * (1 + 1e-12)
    filled = partly.with_labels(np.arange(20), truth)
    assert filled.ungraded is None
    assert (filled.losses("net") == full.losses("net")).all()


def test_the_worst_case_is_lowest_early_and_highest_last():
    grades = [[None, 0.5, 0.75], [0.25, 0.5, None], [None, None, None]]
    traces = Traces.from_quality(np.eye(3), grades)
    assert traces.losses().tolist() == [[0.75, 0.25, 0], [0.75, 0.5, 0], [1, 1, 0]]


def as_table(n=3000, **columns):
    ids, steps = np.indices((n, 28)).reshape(2, -1)
    table = {"id": ids, "step": steps, "confidence": C[:n].ravel(), "prediction": P[:n].ravel()}
    return pd.DataFrame(table | columns)


def test_missing_grades_survive_every_source(tmp_path):
    grades = np.where(np.random.default_rng(0).random((200, 28)) < 0.5, None, RIGHT[:200])
    traces = Traces.from_quality(C[:200], grades, predictions=P[:200])
    table = as_table(200, quality=grades.ravel())
    traces.save(tmp_path / "log.npz")
    table.to_csv(tmp_path / "log.csv", sep=";", index=False)
    others = [Traces.load(path) for path in tmp_path.iterdir()]
    others += [Traces.from_table(table), Traces.concatenate([traces[:3], traces[3:]])]
    others.append(
        etcstat.record(
            lambda row: zip(C[row], P[row], strict=True),
            range(200),
            grade=lambda row, answer: next(
                (g for g in grades[row][P[row] == answer] if g is not None), None
            ),
        )
    )
    for other, name in product(others, ["quality", "ungraded", "binary"]):
        assert np.array_equal(getattr(other, name), getattr(traces, name))
    assert np.load(tmp_path / "log.npz")["etcstat_version"] == 6


def test_the_sample_of_version_4_opens():
    traces = Traces.load(SAMPLES / "v4" / "traces.npz")
    assert traces.ungraded.tolist() == [[False, False, True], [False, True, False]]
    assert traces.losses().tolist() == [[1, 0, 0], [1, 1, 0]]
    assert traces._asked is not None


@pytest.mark.parametrize("risk", ["gap", "net"])
def test_grades_are_asked_for_as_labels_are(risk):
    options = {"alpha": 0.03, "risk": risk}
    graded, _ = on_demand(Traces.from_quality(C, RIGHT, predictions=P), **options)
    assert graded.ungraded.any(axis=1).mean() > 0.8
    assert cost_on(calibrate(graded, **options).rule) < 1.06 * cost_on(
        calibrate(KNOWN, **options).rule
    )


def test_the_trinomial_test_refuses_missing_grades():
    traces = Traces.from_quality(C, np.where(ROWS[:, None] == 0, None, RIGHT))
    many = Traces.from_quality(
        np.random.default_rng(0).random((20_001, 2)), [[None, True]] * 20_001
    )
    for one, options in (
        (traces, {"pvalue": "trinomial"}),
        (traces, {"method": "paper"}),
        (many, {}),
    ):
        with pytest.raises(ValueError, match='pvalue="betting"'):
            calibrate(one, alpha=0.1, risk="net", **options)
        assert calibrate(one, alpha=0.1, risk="net", **options | {"pvalue": "betting"}).n_unlabelled


def test_a_spreadsheet_is_filled_in_over_several_days(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = as_table(1000, label=None).assign(id=lambda t: t["id"].map("case {:04}".format))
    while True:
        table.sample(frac=1).to_csv("log.csv", index=False)
        assert main(["label", "log.csv", "--alpha", "0.05"]) == 0
        out, remark = capsys.readouterr()
        if not out:
            break
        assert remark.startswith("Judge these")
        for name in out.splitlines():
            table.loc[28 * int(name[5:]), "label"] = Y[int(name[5:])]
    assert main(["calibrate", "log.csv", "--alpha", "0.05", "--json"]) == 0
    expected, _ = on_demand(KNOWN[:1000], alpha=0.05)
    assert json.loads(capsys.readouterr().out)["n_unlabelled"] == expected.unlabelled.sum()


def test_the_command_names_the_file_and_row_of_an_archive(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Traces(C[:500], P[:500]).save("a.npz")
    Traces(C[500:], P[500:]).save("b.npz")
    main(["label", "a.npz", "b.npz", "--alpha", "0.05", "--json"])
    named = [e["id"] + 500 * (e["file"] == "b.npz") for e in json.loads(capsys.readouterr().out)]
    assert named == rows_to_label(Traces(C, P), alpha=0.05).tolist()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.where(ROWS % 3 == 0, 77, Y), "77 in .* no answer is ever that"),
        ((Y + 5) % 10, "as if they were of other rows"),
        (np.roll(Y, 1), "as if they were of other rows"),
    ],
)
def test_wrong_labels_are_noticed_among_those_asked_for(labels, message):
    rows = np.flatnonzero(~on_demand(KNOWN, alpha=0.05)[0].unlabelled)
    with pytest.warns(UserWarning, match=message):
        partly = Traces(C, P).with_labels(rows, labels[rows])
    with pytest.warns(UserWarning, match=message):
        Traces(C, P, np.where(partly.unlabelled, None, labels))


@dataclass(frozen=True)
class Answer:
    value: int


def test_votes_that_are_objects_take_their_labels():
    votes = Traces.from_votes([[Answer(1), Answer(2), Answer(2)]] * 2)
    assert votes.with_labels([0, 1], [Answer(2), Answer(1)]).losses("net")[:, 0].tolist() == [1, -1]


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_the_asking_ends_where_some_answers_cannot_be_judged(method):
    grades = np.where(ROWS[:, None] % 30 == 0, None, RIGHT)
    grades[P == 0] = None
    traces = Traces.from_quality(C, np.full(C.shape, None), predictions=P)

    def ask():
        nonlocal traces
        for _ in range(30):
            rows = rows_to_label(traces, alpha=0.03, method=method)
            traces = traces.with_labels(rows, grades[rows])

    with pytest.raises(ValueError, match="stop asking"):
        ask()


def test_a_handful_of_labels_in_a_table_shows_no_accuracy():
    assert calibrate(Traces(C, P, np.where(ROWS < 2, Y, None)), alpha=0.1).full_accuracy is None
    graded = Traces.from_quality(C, np.where(ROWS[:, None] % 5 == 0, None, RIGHT))
    assert calibrate(graded, alpha=0.1).full_accuracy is None


def test_another_split_is_warned_of():
    traces, _ = on_demand(KNOWN, alpha=0.05)
    with pytest.warns(UserWarning, match="another split"):
        calibrate(traces, alpha=0.05, seed=None)
    with pytest.warns(UserWarning, match="another split"):
        etcstat.frontier(traces)
