"""Labels and grades reach the right rows, and what is not known counts as not known."""

import numpy as np
import pandas as pd
import pytest

from etcstat import Traces, datasets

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
