"""Labels and grades reach the right rows, and what is not known counts as not known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from etcstat import Claim, Traces, calibrate, datasets
from etcstat._base.checks import quietly
from tests.helpers import long_table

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


NAMED = np.append(WORDS[:9], "unknown")
IS_HARD = (P[:, 2:] != P[:, -1:]).any(axis=1)


@pytest.mark.parametrize(("classes", "mark"), [(WORDS, "unknown"), (np.arange(10), -1)])
def test_a_mark_that_the_model_answers_elsewhere_is_missing(classes, mark, tmp_path):
    answers = np.where(np.arange(3000)[:, None] % 200 == 0, mark, classes[P])
    labels = np.where(IS_HARD, mark, classes[Y])
    with pytest.warns(UserWarning, match="counts as missing.*marks=False.*put None"):
        marked = Traces(C, answers, labels)
    blank = Traces(C, answers, np.where(IS_HARD, None, classes[Y]))
    assert_array_equal(marked.losses(), blank.losses())
    assert_array_equal(marked.unlabelled, IS_HARD)

    marked.save(tmp_path / "marked.npz")
    with quietly():  # Such a class does look misread.
        for literal in (
            Traces(C, answers, labels, marks=False),
            Traces.from_table(long_table(blank, label=labels), marks=False),
            Traces.load(tmp_path / "marked.npz", marks=False),
        ):
            assert_array_equal(literal.labels, labels)
            assert literal.unlabelled is None


def test_small_days_join_to_what_all_their_rows_bear_out(tmp_path):
    with quietly():
        days = [Traces(C[r], NAMED[P[r]], NAMED[Y[r]]) for r in np.arange(900).reshape(-1, 3)]
        assert any(day.unlabelled is not None for day in days)
        for index in [i for i, day in enumerate(days) if day.unlabelled is not None]:
            days[index].save(tmp_path / "day.npz")
            days[index] = Traces.load(tmp_path / "day.npz")
    joined = Traces.concatenate(days)
    assert_array_equal(joined.labels, NAMED[Y[:900]])
    calibrate(joined, alpha=0.1, also=[Claim(0.2, label="unknown")])


def test_one_lucky_row_makes_no_class_of_a_mark():
    lucky = Traces([[0.1] * 7], [["unknown"] * 7], ["unknown"])
    assert lucky.unlabelled is None
    others = Traces(C, WORDS[P], np.where(IS_HARD, "unknown", WORDS[Y]))
    with pytest.warns(UserWarning, match="counts as missing"):
        assert Traces.concatenate([lucky, others]).unlabelled[0]


def test_a_saved_part_keeps_its_class(tmp_path):
    whole = Traces(C, NAMED[P], NAMED[Y])
    whole[(Y == 9) & (P[:, -1] != 9)].save(tmp_path / "missed.npz")
    with quietly():
        assert set(Traces.load(tmp_path / "missed.npz").labels) == {"unknown"}


def test_labels_that_are_asked_for_need_not_bear_a_declared_class_out():
    rows = np.flatnonzero((Y == 9) & (P[:, -1] != 9))[:2]
    with pytest.raises(ValueError, match="adds nothing"):
        Traces(C, NAMED[P]).with_labels(rows, ["unknown"] * 2)
    labelled = Traces(C, NAMED[P], marks=False).with_labels(rows, ["unknown"] * 2)
    assert not labelled.unlabelled[rows].any()


def test_a_label_finds_an_answer_that_an_earlier_release_named_otherwise():
    stored = "frozenset({'b', 'a'})"  # Its members were in the order of that process.
    traces = Traces([[0.5, 0.9]], [["frozenset({'c'})", stored]], [None])
    assert traces.with_labels([0], [frozenset("ab")]).losses().tolist() == [[1, 0]]


def test_a_part_without_marks_does_not_make_classes_of_the_marks_of_another():
    with quietly():
        skipping = Traces([[0.5, 0.9]] * 2, [["a", "b"]] * 2, ["b", "skip"])
    literal = Traces([[0.6, 0.8]], [["a", "b"]], ["b"], marks=False)
    with pytest.raises(ValueError, match="Pass marks=False to both, or to neither"):
        Traces.concatenate([skipping, literal])
    assert len(Traces.concatenate([skipping[:1], literal])) == 2
