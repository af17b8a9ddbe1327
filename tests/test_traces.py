import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from etcstat import Traces, calibrate, scores
from etcstat._measure.diagnosis import summarise_answers
from tests.helpers import SAMPLES, long_table

CONFIDENCE = [[0.25, 0.5, 1.0], [0.5, 0.75, 0.5], [0.5, 0.5, 0.75]]
PREDICTIONS, LABELS = [[0, 1, 1], [2, 0, 0], [1, 1, 1]], [1, 2, 1]
NAN = np.nan


class Tensor:
    """Like a tensor that requires gradients: it must be detached before it is read."""

    def __init__(self, values):
        self.values = values

    def detach(self):
        return self.values


def test_each_risk():
    traces = Traces(CONFIDENCE, PREDICTIONS, LABELS)
    assert_array_equal(traces.losses(), [[1, 0, 0], [0, 0, 0], [0, 0, 0]])
    assert_array_equal(traces.losses("net"), [[1, 0, 0], [-1, 0, 0], [0, 0, 0]])
    assert_array_equal(traces.losses("disagreement"), [[1, 0, 0], [1, 0, 0], [0, 0, 0]])
    assert_array_equal(Traces(CONFIDENCE, PREDICTIONS).losses(), traces.losses("disagreement"))
    with pytest.raises(ValueError, match="no labels"):
        Traces(CONFIDENCE, PREDICTIONS).losses("gap")


def memory_map(array, path):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


CONTAINERS = {
    "list": lambda array, _: array.tolist(),
    "Fortran": lambda array, _: np.asfortranarray(array),
    "strided": lambda array, _: np.repeat(array, 2, axis=0)[::2],
    "big-endian": lambda array, _: array.astype(array.dtype.newbyteorder(">")),
    "float16": lambda array, _: array.astype(np.float16),
    "object": lambda array, _: array.astype(object),
    "masked": lambda array, _: np.ma.array(array, mask=False),
    "memory map": memory_map,
    "tensor": lambda array, _: Tensor(array),
    "pandas": lambda array, _: pd.DataFrame(array) if array.ndim == 2 else pd.Series(array),
    "Polars": lambda array, _: pl.DataFrame(array) if array.ndim == 2 else pl.Series(array),
    "Polars lists": lambda array, _: pl.Series(array.tolist()),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_containers_give_the_rule_of_clean_arrays(fashion, kind, tmp_path):
    part = fashion[:600]
    arrays = part.confidence.astype(np.float16).astype(np.float32), part.predictions, part.labels
    wrapped = [CONTAINERS[kind](array, tmp_path / f"{i}.npy") for i, array in enumerate(arrays)]
    expected = calibrate(Traces(*arrays), alpha=0.1)
    assert expected.stops_early
    assert calibrate(Traces(*wrapped), alpha=0.1).rule == expected.rule


@pytest.mark.parametrize(
    "names", [["cat", "dog", "émeu"], [-1, 0, 2**40], [b"a", b"b", b"c"], [0.0, 1.0, 2.0]]
)
def test_classes_of_any_kind(names):
    traces = Traces(CONFIDENCE, np.array(names)[PREDICTIONS], pd.Series(names)[LABELS])
    assert_array_equal(traces.losses("net"), Traces(CONFIDENCE, PREDICTIONS, LABELS).losses("net"))


def test_ragged_lists_end_at_their_own_last_step():
    traces = Traces([[0.1, 0.2, 0.3], [0.4, 0.5]], [["a", "b", "b"], ["a", "c"]], ["b", "c"])
    assert_array_equal(traces.lengths, [3, 2])
    assert_array_equal(traces.losses(), [[1, 0, 0], [1, 0, 0]])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"confidence": [0.5, 0.5, 0.5]}, r"confidence must have shape \(n, T\)"),
        ({"confidence": np.ones((0, 3))}, "no rows"),
        ({"confidence": np.ones((3, 3, 2))}, "from_probabilities"),
        ({"confidence": [[1, 1, 1], [1, NAN, 1], [1, 1, 1]]}, "row 1, step 2"),
        ({"confidence": np.ma.masked_array(CONFIDENCE, np.eye(3))}, "row 0, step 1"),
        ({"confidence": np.full((3, 3), "0.5")}, "not text"),
        ({"predictions": np.ones((3, 2))}, "predictions must have the shape"),
        ({"predictions": [[1, 1, 1], [1, 1], [1, 1, 1]]}, "2 steps in row 1"),
        ({"labels": [1, 2]}, "labels must have shape"),
        ({"labels": ["1", "2", "1"]}, "never equal"),
        ({"labels": [1, "2", 1]}, "all strings or all numbers"),
        ({"groups": [1, None, 1]}, "groups is missing at row 1"),
        ({"cohorts": [1, NAN, 1]}, "cohorts is missing at row 1"),
        ({"lengths": 2}, "One number, 3,"),
        ({"model": ""}, "model must be a name"),
        ({"marks": "no"}, "marks must be True or False"),
        ({"lengths": [3, 0, 3]}, "row 1"),
        ({"lengths": [3, 4, 3]}, "from 1 to 3"),
        ({"groups": [1, 2]}, "groups"),
        ({"cost": [1, 2]}, "cost must have shape"),
        ({"cost": [3, 2, 1]}, "cumulative"),
    ],
)
def test_bad_input(changes, cause):
    arguments = {"confidence": CONFIDENCE, "predictions": PREDICTIONS, "labels": LABELS} | changes
    with pytest.raises((ValueError, TypeError), match=cause):
        Traces(**arguments)


def test_misaligned_labels(fashion):
    arrays = fashion.confidence, fashion.predictions
    for labels in (np.roll(fashion.labels, 1), fashion.labels + 1):
        with pytest.warns(UserWarning, match="certificate would be false") as caught:
            Traces(*arrays, labels)
        assert caught[0].filename == __file__


def test_swapped_arguments_are_not_calibrated(fashion):
    with pytest.warns(UserWarning, match="swapped"):
        traces = Traces(fashion.predictions, fashion.confidence, fashion.labels)
    with pytest.raises(ValueError, match="swapped"):
        calibrate(traces, alpha=0.1)


@pytest.mark.parametrize(("given", "kept"), [("net", "net"), ("unnamed", None), (None, None)])
def test_every_way_in_names_the_model(given, kept, tmp_path):
    plain = Traces(CONFIDENCE, PREDICTIONS, LABELS)
    plain.save(tmp_path / "plain.npz")
    for make, *arguments in (
        (Traces, CONFIDENCE, PREDICTIONS),
        (Traces.from_probabilities, np.full((3, 3, 2), 0.5)),
        (Traces.from_votes, PREDICTIONS),
        (Traces.from_quality, CONFIDENCE, CONFIDENCE),
        (Traces.from_losses, CONFIDENCE, plain.losses()),
        (Traces.from_table, long_table(plain)),
        (Traces.load, SAMPLES / "traces.csv"),
        (Traces.load, tmp_path / "plain.npz"),
    ):
        assert make(*arguments, model=given).model == kept


def test_a_saved_model_takes_no_other_name(tmp_path):
    Traces(CONFIDENCE, PREDICTIONS, model="old").save(path := tmp_path / "old.npz")
    with pytest.raises(ValueError, match=r"'old', not 'new'\. Leave model= out"):
        Traces.load(path, model="new")
    assert Traces.load(path).model == Traces.load(path, model="old").model == "old"


def test_own_losses_are_binary_only_when_declared():
    losses = np.array([[1, 0, 0]] * 3)
    assert not Traces.from_losses(CONFIDENCE, losses).binary
    assert Traces.from_losses(CONFIDENCE, losses, binary=True).binary
    assert Traces.from_losses(CONFIDENCE, losses == 1).binary


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [
        ([5, 0, 0], {}, "divide the losses and alpha"),
        ([-0.1, 0, 0], {}, "outside"),
        ([NAN, 0, 0], {}, "NaN"),
        ([0, 0, 0.2], {}, r"max\(0, loss - loss at the last step\)"),
        ([0, 0.2, 0], {"lengths": [3, 2, 3]}, "last step of row 1"),
        ([0.5, 0, 0], {"binary": True}, "only 0 and 1"),
    ],
)
def test_bad_losses(row, options, cause):
    with pytest.raises(ValueError, match=cause):
        Traces.from_losses(CONFIDENCE, [row] * 3, **options)


@pytest.mark.parametrize("name", ["margin", "negative_entropy", "top_probability"])
def test_scores_are_the_same_in_calibration_and_live(name):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(20), (30, 4)).astype(np.float32)
    score, classes = getattr(scores, name), np.array([f"class {i}" for i in range(20)])
    traces = Traces.from_probabilities(
        np.asfortranarray(probabilities), score=score, classes=classes
    )
    assert_array_equal(traces.confidence, [[score(p) for p in row] for row in probabilities])
    assert_array_equal(traces.predictions, classes[probabilities.argmax(axis=2)])
    assert calibrate(traces, alpha=0.1).rule.score == name
    assert traces.with_confidence(traces.confidence**2).score is None
    ordered = np.sort(probabilities)
    definitions = {
        "top_probability": ordered[..., -1],
        "margin": ordered[..., -1] - ordered[..., -2],
        "negative_entropy": -stats.entropy(probabilities, axis=2),
    }
    assert_allclose(traces.confidence, definitions[name], atol=1e-5)


@pytest.mark.parametrize(
    ("probabilities", "options", "cause"),
    [
        (np.full((2, 3), 0.5), {}, r"\(n, T, K\)"),
        (np.full((2, 3, 2), -2.0), {}, "softmax"),
        (np.full((2, 2, 3), 0.5), {}, "last axis"),
        (np.full((2, 3, 2), 0.5), {"labels": [1, 2]}, "classes="),
        (np.full((2, 3, 2), 0.5), {"classes": ["a"]}, "each of the 2 columns"),
        (np.full((2, 3, 2), 0.5), {"score": np.max}, "score must turn"),
    ],
)
def test_bad_probabilities(probabilities, options, cause):
    with pytest.raises(ValueError, match=cause):
        Traces.from_probabilities(probabilities, **options)


def test_split_keeps_groups_whole_and_rows_aligned():
    rows = np.arange(60)
    table = rows[:, None] + np.arange(3)
    traces = Traces(table, table, groups=rows % 12, cost=table, lengths=rows % 3 + 1)
    first, second = traces.split(0.25, seed=1)
    assert (len(first), len(second)) == (15, 45)
    assert not set(first.groups) & set(second.groups)
    assert sorted([*first.confidence[:, 0], *second.confidence[:, 0]]) == rows.tolist()
    assert_array_equal(first.cost, first.predictions)
    assert_array_equal(first.lengths, first.confidence[:, 0] % 3 + 1)
    assert_array_equal(first.groups, traces.split(0.25, seed=1)[0].groups)


def test_indexing():
    traces = Traces(CONFIDENCE, PREDICTIONS, LABELS, cost=[1, 2, 3])
    for rows in (1, [1], slice(1, 2), [False, True, False]):
        assert traces[rows].labels.tolist() == [2]
        assert traces[rows].cost.tolist() == [1, 2, 3]
    with pytest.raises(TypeError, match="rows only"):
        traces[:, :2]
    with pytest.raises(ValueError, match="no rows"):
        traces[[]]


def test_boolean_quality_gives_the_rule_of_predictions_and_labels(fashion):
    part = fashion[:600]
    graded = Traces.from_quality(part.confidence, part.predictions == part.labels[:, None])
    assert graded.binary
    assert_array_equal(graded.losses("net"), part.losses("net"), strict=True)
    assert_array_equal(*(calibrate(t, alpha=0.1).rule.thresholds for t in (graded, part)))


def test_quality_is_binary_only_when_declared():
    quality = np.array([[0, 1, 1]] * 3)
    assert not Traces.from_quality(CONFIDENCE, quality).binary
    assert Traces.from_quality(CONFIDENCE, quality, binary=True).binary
    assert Traces.from_quality([[0, 1], [0]], [[False, True], [True]]).binary
    with pytest.raises(ValueError, match=r"quality is 100 at row 0, step 2.*quality / 100"):
        Traces.from_quality(CONFIDENCE, 100 * quality)


WITH_NULLS = {
    "list": list,
    "NaN": lambda cells: [NAN if cell is None else cell for cell in cells],
    "pandas.NA": lambda cells: [pd.NA if cell is None else cell for cell in cells],
    "masked": lambda cells: np.ma.array([cell or cells[0] for cell in cells], mask=pd.isna(cells)),
    "pandas": pd.Series,
    "pandas nullable": lambda cells: pd.Series(cells).convert_dtypes(),
    "pandas categorical": pd.Categorical,
    "Polars": pl.Series,
    "Arrow": pa.array,
    "Arrow dictionary": lambda cells: pa.chunked_array([pa.array(cells).dictionary_encode()]),
}


@pytest.mark.parametrize("kind", WITH_NULLS)
@pytest.mark.parametrize("names", [["a", "b", "c"], [1, 2, 3], [1.0, 2.0, 3.0]])
def test_missing_labels_and_answers(kind, names):
    a, b, c = names
    wrap = WITH_NULLS[kind]
    predictions = [wrap([a, None, b]), wrap([c, a, a]), wrap([b, None, b])]
    traces = Traces(CONFIDENCE, predictions, wrap([b, None, c]))
    assert traces.unlabelled.tolist() == [False, True, False]
    assert traces.losses("net").tolist() == [[1, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert summarise_answers(traces) == (3, 0.5)
    assert Traces(CONFIDENCE, predictions, wrap([b, a, c])).unlabelled is None


def test_summary_without_labels():
    assert summarise_answers(Traces(CONFIDENCE, PREDICTIONS)) == (2, None)
    assert summarise_answers(Traces(CONFIDENCE, PREDICTIONS, [None] * 3)) == (2, None)
    assert summarise_answers(Traces.from_quality(CONFIDENCE, CONFIDENCE)) == (None, 0.75)
