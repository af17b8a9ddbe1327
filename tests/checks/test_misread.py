"""Misread data is refused or warned of, once, and clean data stays quiet.

The suite turns every warning that a test does not expect into an error.
"""

import datetime
import enum
import json
import re
import tracemalloc
import uuid
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from etcstat import DataWarning, Traces, calibrate, datasets
from etcstat._checks.census import ClassCensus
from etcstat._checks.misread import inspect
from tests.helpers import SHARED, long_table

FASHION = datasets.fashion_mnist()[:1000]
C, P, Y = FASHION.confidence, FASHION.predictions.astype(int), FASHION.labels.astype(int)
NAMES = np.array(["cat", "dog", "fox", "owl", "bat", "rat", "hen", "cow", "pig", "ant"])
SOME = np.arange(1000) % 5 == 0
SHORT = np.random.default_rng(0).random((1000, 2))
SHARED_FILES = sorted(SHARED.glob("*/*.npz"))


def warning_of(make, *arguments, **options):
    with pytest.warns(UserWarning, match=".") as caught:
        make(*arguments, **options)
    assert [warning.filename for warning in caught] == [__file__]
    return str(caught[0].message)


def refusal_of(make, *arguments, **options):
    with pytest.raises(ValueError, match=r".") as caught:
        make(*arguments, **options)
    return str(caught.value)


def refusal_in_calibration(*arrays):
    """The way in only warns, since a day of audits must never be refused for its answers."""
    with pytest.warns(DataWarning) as caught:
        traces = Traces(*arrays)
    said = refusal_of(calibrate, traces, alpha=0.1)
    assert said in str(caught[0].message)
    return said


def as_table(confidence, predictions, labels):
    ids, steps = np.indices(confidence.shape).reshape(2, -1)
    columns = {"confidence": confidence.ravel(), "prediction": predictions.ravel()}
    return Traces.from_table({"id": ids, "step": steps, **columns, "label": labels[ids]})


@pytest.mark.parametrize("make", [Traces, as_table])
@pytest.mark.parametrize(("classes", "stray"), [(np.arange(10), 77), (NAMES, "elk")])
def test_a_label_that_is_never_predicted(make, classes, stray):
    said = warning_of(make, C, classes[P], np.where(SOME, stray, classes[Y]))
    assert f"{stray!r} in 200 of 1,000 rows" in said
    assert "None" in said


@pytest.mark.parametrize("make", [Traces, as_table])
@pytest.mark.parametrize(
    ("classes", "mark"),
    [(np.arange(10), mark) for mark in (-1, -100, 255, "Skip")]
    + [(NAMES, mark) for mark in ("?", "tbd", "N/A", "-100", "Skip", "UNSURE", "can't tell")],
)
def test_a_mark_is_a_missing_label(make, classes, mark):
    labels = classes[Y].astype(object)
    marked = make(C, classes[P], np.where(SOME, np.array(mark, object), labels))
    assert_array_equal(marked.unlabelled, SOME)
    assert_array_equal(marked.losses(), Traces(C, P, np.where(SOME, None, Y)).losses())


@pytest.mark.parametrize(("classes", "mark"), [(np.arange(10), -1), (NAMES, "unknown")])
def test_an_early_answer_does_not_make_a_mark_a_class(classes, mark):
    answers = classes[P].astype(object)
    answers[:5, 0] = mark
    marked = Traces(C, answers, np.where(SOME, mark, classes[Y].astype(object)))
    assert_array_equal(marked.unlabelled, SOME)


@pytest.mark.parametrize("classes", [["unknown", "yes"], [-1, 1], [-1, -2], [99, 98]])
def test_a_mark_that_the_model_gives_or_that_fits_the_classes_is_a_class(classes):
    classes = np.array(classes)
    assert Traces(C, classes[P % 2], classes[Y % 2]).unlabelled is None
    never_said = Traces(C[:2, :2], np.full((2, 2), classes[1]), classes)
    assert (never_said.unlabelled is None) == (classes.dtype.kind == "i")


@pytest.mark.parametrize(
    ("usual", "other"),
    [("cat", "Cat"), ("a b", " a  b"), ("29", "29.00"), ("1000", "1,000"), ("0.5", ".5")],
)
@pytest.mark.parametrize("count", [1, 40])
def test_one_class_in_two_spellings(usual, other, count):
    names = np.array([usual, *NAMES[1:]], object)
    labels = names[Y]
    labels[np.flatnonzero((Y == 0) & (P[:, -1] == 0))[:count]] = other
    arrays = C, names[P], labels
    said = warning_of(Traces, *arrays) if count == 1 else refusal_in_calibration(*arrays)
    assert f"{other!r} where predictions has {usual!r}" in said
    assert f"{count} of 1,000" in said


def test_fractions_in_two_precisions():
    classes = np.array([0.1, *range(1, 10)])
    assert "'0.1' where" in refusal_in_calibration(C, classes.astype(np.float32)[P], classes[Y])


def test_spelling_that_changes_between_steps():
    predictions = np.where(np.arange(28) < 20, np.char.upper(NAMES[P]), NAMES[P])
    assert "change of answer" in warning_of(Traces, C, predictions)


def test_letters_of_both_cases_and_open_answers_are_classes():
    letters = np.array(list("aAbBcCdDeE"))
    Traces(C, letters[P], letters[Y])
    answers = P + 10 * np.arange(1000)[:, None] - 1, Y + 10 * np.arange(1000) - 1
    for spell in (lambda a: a, lambda a: a / 4, lambda a: a.astype(str)):
        assert_array_equal(Traces(C, *map(spell, answers)).losses(), FASHION.losses())


@pytest.mark.parametrize("kind", [str, int, None])
def test_enums_are_their_values(kind):
    values = np.arange(10) if kind is int else NAMES
    pairs = zip("ABCDEFGHIJ", values.tolist(), strict=True)
    members = np.array(list(enum.Enum("Animal", dict(pairs), type=kind)), object)
    assert_array_equal(Traces(C, members[P].tolist(), values[Y]).losses(), FASHION.losses())


@pytest.mark.parametrize("exact", [0, 5, 600])
def test_continuous_outputs_are_refused(exact):
    rng = np.random.default_rng(0)
    targets = rng.normal(size=1000)
    estimates = targets[:, None] + rng.normal(size=C.shape)
    estimates[:exact], targets[:exact] = 0, 0
    assert "from_quality" in refusal_in_calibration(C, estimates, targets)


@pytest.mark.parametrize("odd", [2.5, 10**30, None])
def test_an_odd_answer_is_a_wrong_answer(odd):
    answers = [[1, 1, odd], [odd, 2, 2], [3, 3, 3]]
    assert Traces(C[:3, :3], answers, [1, 2, 3]).losses("net")[:, 0].tolist() == [-1, 1, 0]


@pytest.mark.parametrize("container", [list, np.array, pd.DataFrame])
def test_one_long_answer_costs_little_memory(container):
    answers = np.full(C.shape, "yes", object)
    answers[0, 0] = "x" * 20_000
    answers = answers.tolist() if container is list else container(answers)
    tracemalloc.start()
    traces = Traces(C, answers, ["yes"] * 999 + ["x" * 20_000])
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert traces.losses().sum() == 1
    assert peak < 10e6


LENGTHS = np.where(SOME, np.arange(1000) % 7 + 20, 28)
PADDING = np.arange(28) >= LENGTHS[:, None]
LAST = np.minimum(np.arange(28), LENGTHS[:, None] - 1)


@pytest.mark.parametrize(
    ("confidence", "predictions"),
    [
        (np.where(PADDING, 0, C), np.where(PADDING, 0, P)),
        (np.where(PADDING, 1, C), np.where(PADDING, 0, P)),
        (np.where(PADDING, -np.inf, C), P),
        (C, np.where(PADDING, -1, P)),
        (C, np.where(PADDING, np.nan, P)),
        (np.take_along_axis(C, LAST, 1), np.take_along_axis(P, LAST, 1)),
    ],
    ids=["zeros", "ones", "-inf", "-1", "NaN", "last value"],
)
def test_padding_without_lengths(confidence, predictions):
    for make, labels in (Traces, Y), (Traces, None), (as_table, Y):
        assert "pass lengths=" in warning_of(make, confidence, predictions, labels)
    Traces(confidence, predictions, Y, lengths=LENGTHS)


def test_padding_with_a_class_that_is_never_a_label():
    assert "run of 255" in warning_of(Traces, C, np.where(PADDING, 255, P), Y)


@pytest.mark.parametrize("filler", [-1, None])
def test_padded_votes(filler):
    assert "pass lengths=" in warning_of(Traces.from_votes, np.where(PADDING, filler, P), Y)
    Traces.from_votes(np.where(PADDING, filler, P), Y, lengths=LENGTHS)


@pytest.mark.parametrize("filler", [pd.NA, None, "pad", pd.NaT])
def test_with_lengths_any_padding_goes(filler):
    def padded(array):
        array = array.astype(object)
        array[PADDING] = filler
        return array

    traces = Traces(padded(C), padded(P), Y, lengths=LENGTHS, cost=padded(C.cumsum(axis=1)))
    assert_array_equal(traces.losses(), Traces(C, P, Y, lengths=LENGTHS).losses())
    assert Traces.from_quality(C, padded(Y[:, None] == P), lengths=LENGTHS).binary


def test_no_answer_yet_and_stray_failures_are_not_padding():
    waiting = np.arange(28) < np.arange(1000)[:, None] % 40
    Traces(np.where(waiting, -np.inf, C), np.where(waiting, np.nan, P), Y)
    Traces(C, np.where(np.random.default_rng(0).random(C.shape) < 0.1, np.nan, P), Y)


@pytest.mark.parametrize("library", [pd, pl])
def test_columns_out_of_order(library):
    def frame(array, names):
        return library.DataFrame(dict(zip(names, array.T, strict=True)))

    names = [f"t{step}" for step in range(1, 29)]
    assert "confidence[['t1', 't2', " in refusal_of(Traces, frame(C, sorted(names)), P, Y)
    assert "'t1' as the full input" in refusal_of(Traces, C, frame(P, names[::-1]), Y)
    assert "'t2', " in refusal_of(Traces, C, frame(P, [*sorted(names[:-1]), "final"]), Y)
    Traces(frame(C[:, :3], ["m-3.2-1b", "m-3.1-8b", "m-3.1-70b"]), P[:, :3])
    sizes = ["small", "medium", "large"]
    said = refusal_of(Traces, frame(C[:, :3], sizes), frame(P[:, :3], sorted(sizes)))
    assert "predictions[confidence.columns]" in said
    for fine in names, [f"t-{lag}" for lag in range(28, 0, -1)]:
        Traces(frame(C, fine), frame(P, fine), Y)


@pytest.mark.parametrize("name", ["Unnamed: 0", "index", "patient"])
def test_a_leftover_index(name):
    ids = np.arange(1000) * 7 % 1009
    frames = [pd.DataFrame(array, ids).reset_index(names=name) for array in (C, P)]
    assert f"drop(columns={name!r})" in refusal_of(Traces, *frames, Y)


def test_row_indexes_that_disagree():
    confidence, labels = pd.DataFrame(C), pd.Series(Y)
    swapped = labels.iloc[[1, 0, *range(2, 1000)]]
    assert "2 of 1,000 rows" in refusal_of(Traces, confidence, P, swapped)
    assert "groups.loc[confidence.index]" in refusal_of(Traces, confidence, P, groups=swapped)
    Traces(confidence.set_axis([f"row {i}" for i in range(1000)]), P, labels)


def test_later_edits_do_not_reach_the_columns():
    column, cost = np.ones(3, int), np.arange(1.0, 29)
    traces = Traces(C[:3], P[:3], column, lengths=column, groups=column, cohorts=column, cost=cost)
    column[:], cost[:] = 2, 0
    for kept in traces.labels, traces.lengths, traces.groups, traces.cohorts, traces.cost[:1]:
        assert (kept == 1).all()


@pytest.mark.parametrize("confidence", [C, C.round(2), SHORT], ids=["fine", "rounded", "short"])
@pytest.mark.parametrize("rows", [np.arange(1000) % 100, np.arange(1200) % 1000])
def test_repeated_sequences(confidence, rows):
    arrays = confidence[rows], P[rows, -confidence.shape[1] :]
    assert "ids=range(n)" in warning_of(Traces, *arrays)
    Traces(*arrays, ids=range(len(rows)))
    Traces(*arrays, groups=rows)
    assert len(Traces(confidence, P[:, -confidence.shape[1] :])[rows]) == len(rows)


def test_twins_are_noticed_in_a_sample_of_many_rows():
    confidence = np.random.default_rng(0).random((100_000, 2)).repeat(2, axis=0)
    assert "sample" in warning_of(Traces, confidence, np.zeros(confidence.shape, np.int8))


@pytest.mark.parametrize("n_samples", [3, 10, 40])
@pytest.mark.parametrize("n", [100, 3000])
def test_votes_repeat_honestly(n, n_samples):
    rng = np.random.default_rng(0)
    votes = Traces.from_votes(rng.random((n, n_samples)) < rng.beta(4, 0.5, (n, 1)))
    Traces(votes.confidence / np.arange(1, n_samples + 1), votes.predictions)


def test_misnamed_groups():
    arrays = C[:4], P[:4]
    said = warning_of(Traces, *arrays, groups=["p1", "p1", "P1 ", "p2"])
    assert "'p1' in 2 and 'P1 ' in 1" in said
    assert "two cohorts" in warning_of(Traces, *arrays, cohorts=["7", "7.0", "8", "8"])
    assert "'NA' in 2" in warning_of(Traces, *arrays, groups=["a", "NA", "NA", "b"])
    assert "-1 in 2" in warning_of(Traces, *arrays, groups=[0, -1, -1, 1])
    Traces(*arrays, cohorts=["EU", "NA", "NA", "EU"])


@pytest.mark.parametrize(
    "pair",
    [
        [uuid.UUID(int=1), uuid.UUID(int=2)],
        [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)],
        np.array(["2024-01-01", "2024-01-02"], "M8[ns]"),
        pd.date_range("2024", periods=2, tz="UTC"),
    ],
)
def test_dates_and_uuids_are_groups(pair):
    groups = Traces(C[:3], P[:3], groups=pd.Series(pair)[[0, 1, 0]]).groups
    assert groups[0] == groups[2] != groups[1]


def test_steps_first_arrays():
    with pytest.raises(ValueError, match=r"np.swapaxes\(confidence, 0, 1\)"):
        Traces(C.T, P.T, Y)
    with pytest.raises(ValueError, match=r"np.transpose\(predictions\)"):
        Traces(C, P.T)
    with pytest.raises(ValueError, match=r"np.swapaxes\(probabilities, 0, 1\)"):
        Traces.from_probabilities(list(np.full((3, 1000, 10), 0.1)), Y)


def through_a_census(traces):
    census = ClassCensus()
    for start in range(0, len(traces), 2):
        census.update(traces[start : start + 2])
        if start % 100 == 0:
            restored = ClassCensus.from_dict(json.loads(json.dumps(census.to_dict())))
            assert restored == census
            census = restored
    return census


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (np.where(SOME, "77", Y.astype(str)), "'77' in"),
        (np.where(np.arange(1000) < 5, (1.0 * Y).astype(str), Y.astype(str)), "spelling"),
        (np.roll(Y, 1).astype(str), "guessing"),
    ],
)
def test_the_census_sees_across_small_batches(labels, cause):
    with pytest.warns(UserWarning, match=cause):
        traces = Traces(C, P.astype(str), labels)
    assert cause in warning_of(through_a_census, traces)


def test_the_census_stays_small_and_quiet_on_open_answers():
    offsets = 10 * np.arange(1000)
    census = through_a_census(Traces(C, P + offsets[:, None], Y + offsets))
    assert census.rows == 1000
    assert len(census.labels) + len(census.answers) <= 1000


@pytest.mark.skipif(not SHARED_FILES, reason="the recorded traces are not part of the project")
@pytest.mark.parametrize("size", [100, 400])
def test_recorded_traces_and_their_samples_are_quiet(size):
    for path in SHARED_FILES:
        with np.load(path) as file:
            if "confidence" not in file:
                continue
        traces, n_warned = Traces.load(path), 0
        for seed in range(20):
            sample = traces[np.random.default_rng(seed).permutation(len(traces))[:size]]
            with warnings.catch_warnings(record=True, action="always") as caught:
                inspect(sample, {})
            n_warned += bool(caught)
        assert n_warned <= 1, path.name


RIGHT = Y[:, None] == P
ROWS = np.arange(1000)
FOUND = (Y != 6) | (ROWS % 3 == 0)
ALARMS = np.where(np.arange(28) >= np.where(SOME, ROWS % 23 + 2, 99)[:, None], -1, 1)
VERSIONS = np.array(["3.1", "3.10", "3.2", "3.20", *"456789"])
CLEAN = {
    "a last model that is always sure": lambda: Traces(
        np.c_[C[:, [3, 9]].round(2), np.ones(1000)], P[:, [3, 9, 27]], Y
    ),
    "rounded log probabilities": lambda: Traces(np.log(C[:, ::13]).round(1), P[:, ::13], Y),
    "a detector that answers -1": lambda: Traces(C, ALARMS),
    "hexadecimal ids": lambda: Traces(C, P, Y, groups=[f"{row:x}" for row in ROWS]),
    "versions as cohorts": lambda: Traces(C, P, Y, cohorts=VERSIONS[Y]),
    "versions as classes": lambda: Traces(C, VERSIONS[P], VERSIONS[Y]),
    "versions without labels": lambda: Traces(C, VERSIONS[P]),
    "a class never found": lambda: Traces(C[FOUND], np.where(P == 6, 0, P)[FOUND], Y[FOUND]),
    "few classes that are fractions": lambda: Traces(C, P + 0.5),
    "grades beside predictions": lambda: Traces.from_quality(C, RIGHT, predictions=P),
    "no confidence at the last step": lambda: Traces(np.c_[C[:, 1:], [np.nan] * 1000], P, Y),
}


@pytest.mark.parametrize("name", CLEAN)
def test_clean_data_is_quiet(name):
    assert "Warning" not in str(calibrate(CLEAN[name](), alpha=0.1))


def test_a_rare_label_is_noticed_with_another_sign():
    once_said = np.where(ROWS[:, None] == 999, 255, P)
    assert "255 in 30" in warning_of(Traces, C, once_said, np.where(ROWS < 30, 255, Y), marks=False)
    renamed = np.where(FOUND | (Y != 6), Y, 0), np.where(P == 6, 16, P)
    assert "often ends in 16" in warning_of(Traces, C, renamed[1], renamed[0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Traces.from_quality(C, np.zeros(C.shape, bool)),
        lambda: Traces(C, P[:, [-1] * 28], Y),
        lambda: Traces(SHORT[:, [0] * 28], P[:, [-1] * 28]),
        lambda: Traces.from_losses(C, np.zeros(C.shape)),
    ],
)
def test_a_calibration_says_when_nothing_can_lose(make):
    with pytest.warns(UserWarning, match="No sequence loses anything"):
        assert "No sequence loses anything" in str(calibrate(make(), alpha=0.1))


def test_a_quality_has_the_checks_of_labels():
    graded = Traces.from_quality
    assert "lengths=" in warning_of(graded, np.where(PADDING, 1, C), RIGHT & ~PADDING)
    assert "1 - quality" in warning_of(graded, C, ~RIGHT)
    assert "one order" in warning_of(graded, C, np.roll(RIGHT, 1, axis=0), predictions=P)


@pytest.mark.parametrize(("marker", "labels"), [("[invalid]", None), ("oops", NAMES[Y])])
def test_a_marker_that_wins_votes(marker, labels):
    failed = np.random.default_rng(0).random((1000, 15)) < 0.5
    votes = np.where(failed, marker, NAMES[Y, None])
    assert f"{marker!r} as the winner" in warning_of(Traces.from_votes, votes, labels)
    Traces.from_votes(np.where(failed, None, votes), labels)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_the_code_in_the_messages_mends_the_frame(library):
    columns = {f"t{step + 1}": C[:, step].astype(float) for step in range(28)}
    for faulty in dict(sorted(columns.items())), {"index": 1.0 * ROWS} | columns:
        said = refusal_of(Traces.from_quality, frame := library(faulty), np.ones(frame.shape))
        code = re.search(r"[Pp]ass (confidence.*)\. To have", said)[1]
        assert_array_equal(Traces(eval(code, {"confidence": frame}), P).confidence, C)


def test_small_samples_of_letters_in_both_cases_are_not_refused():
    letters, rng = np.array(list("cosuvCOSUV")), np.random.default_rng(0)
    for size in [2, 3, 5, 12, 30, 100] * 10:
        truth = rng.integers(10, size=size)
        answers = (truth[:, None] + 5 * (rng.random((size, 3)) < 0.3)) % 10
        with warnings.catch_warnings(action="ignore"):
            calibrate(Traces(rng.random((size, 3)), letters[answers], letters[truth]), alpha=0.1)


def test_letters_in_the_other_case_are_refused_and_both_cures_work():
    lower, upper = np.array(list("abcdefghij")), np.array(list("ABCDEFGHIJ"))
    labels = np.where(SOME, lower[Y], upper[Y])
    assert "from_quality" in refusal_in_calibration(C, upper[P], labels)
    assert_array_equal(Traces(C, upper[P], np.char.upper(labels)).losses(), FASHION.losses())
    calibrate(Traces.from_quality(C, upper[P] == labels[:, None], predictions=upper[P]), alpha=0.1)


def test_a_model_that_is_never_right_is_graded_by_its_user():
    assert "no class in common" in refusal_in_calibration(C, P, Y + 100)
    with pytest.warns(DataWarning, match="No sequence loses"):
        calibrate(Traces.from_quality(C, (Y + 100)[:, None] == P, predictions=P), alpha=0.1)


def test_fractions_that_are_classes_pass_as_text():
    answers = P + 10 * ROWS[:, None] + 0.5
    assert "as text" in refusal_in_calibration(C, answers, Y)
    traces = Traces(C, answers.astype(str), (Y + 10 * ROWS + 0.5).astype(str))
    assert_array_equal(traces.losses(), FASHION.losses())
    assert calibrate(traces, alpha=0.1).stops_early


@pytest.mark.parametrize("saved_as", [None, "table.npz", "own.npz"])
def test_a_quality_that_never_changes_with_the_answer(saved_as, tmp_path):
    signal = np.broadcast_to(SHORT[:, :1], C.shape)
    table = long_table(Traces.from_quality(C, signal, predictions=P))
    Traces.from_table(table).save(tmp_path / "table.npz")
    np.savez(tmp_path / "own.npz", confidence=C, predictions=P, quality=signal)

    def read(columns=None):
        if saved_as is None:
            return Traces.from_table(table, columns=columns)
        return Traces.load(tmp_path / saved_as, columns=columns)

    assert_array_equal(read().quality, signal)
    joined = Traces.concatenate(read().split(0.5))
    assert "columns={'quality': None}" in refusal_of(calibrate, joined, alpha=0.1)
    unlabelled = calibrate(Traces(C, P), alpha=0.1).rule
    assert calibrate(read({"quality": None}), alpha=0.1).rule == unlabelled
    assert calibrate(read(), alpha=0.1, risk="disagreement").rule == unlabelled
    with pytest.warns(DataWarning, match="No sequence loses"):
        assert calibrate(read({"quality": "quality"}), alpha=0.1).rule.first_step == 1


def test_a_first_step_that_copies_the_last():
    order = [27, *range(28)]
    assert "Leave that step out" in warning_of(Traces, C[:, order], P[:, order], Y)
    assert "Step 1 equals" in warning_of(Traces.from_quality, C[:, order], RIGHT[:, order])
    Traces(C[:, order[1:]], P[:, order[1:]], Y)


def test_a_sigmoid_for_each_class_is_graded_and_not_normalised():
    truth = np.random.default_rng(0).random((1000, 1, 5)) < 0.4
    noise = np.random.default_rng(1).normal(size=(1000, 4, 5))
    sigmoids = 1 / (1 + np.exp(-(2 * truth - 1) * np.arange(1, 5)[:, None] - noise))
    assert "do not normalise them: grade" in refusal_of(Traces.from_probabilities, sigmoids)
    right = ((sigmoids > 0.5) == truth).all(axis=2)
    traces = Traces.from_quality(abs(sigmoids - 0.5).min(axis=2), right)
    assert_array_equal(traces.losses(), right[:, -1:] & ~right)
    assert calibrate(traces, alpha=0.1).stops_early


def test_what_was_saved_opens_again(tmp_path):
    stray = Traces(C, np.where(ROWS[:, None] < 30, P + 10, P), Y)[:30]
    stray.save(tmp_path / "traces.npz")
    assert "no class in common" in warning_of(Traces.load, tmp_path / "traces.npz")
