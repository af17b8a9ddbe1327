"""Frames and records, and the checks that all long tables share."""

import enum
import re
import subprocess
import sys
import tracemalloc
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from etcstat import StoppingRule, Traces, calibrate, evaluate
from etcstat._files.tables import read_frame
from tests.helpers import long_table, words

CONFIDENCE = np.array([[0.25, 0.5, 0.75], [0.125, 0.625, 1.0]])
PREDICTIONS = [["dog", "cat", "cat"], ["dog", "dog", "cat"]]


def table(**changes):
    columns = {
        "id": [2, 2, 2, 10, 10, 10],
        "step": [1, 2, 3] * 2,
        "confidence": CONFIDENCE.ravel().tolist(),
        "prediction": PREDICTIONS[0] + PREDICTIONS[1],
        "label": ["cat"] * 3 + ["dog"] * 3,
    } | changes
    return {name: column for name, column in columns.items() if column is not None}


def records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def structured(columns):
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


def arrow(columns):
    return pytest.importorskip("pyarrow").table(columns)


def pandas_nullable(columns):
    return pd.DataFrame(columns).convert_dtypes()


def pandas_categorical(columns):
    return pd.DataFrame(columns).astype("category")


def pandas_indexed(columns):
    return pd.DataFrame(columns).set_index(["id", "step"])


def polars_categorical(columns):
    return pl.DataFrame(columns).cast({pl.String: pl.Categorical})


WITH_GAPS = [dict, records, arrow, pd.DataFrame, pandas_nullable, pandas_categorical]
WITH_GAPS += [pl.DataFrame, polars_categorical]


@pytest.mark.parametrize("kind", [*WITH_GAPS, structured, pandas_indexed])
@pytest.mark.parametrize("ids", [(2, 10), ("2", "10"), ("007", "7"), ("a", "b"), (1.1, 1.2)])
def test_every_kind_of_table_gives_the_arrays_in_any_row_order(kind, ids):
    columns = table(id=[ids[0]] * 3 + [ids[1]] * 3, notes=["x"] * 6)
    arrays = read_frame(kind({k: [v[i] for i in (4, 0, 5, 2, 3, 1)] for k, v in columns.items()}))
    assert_array_equal(arrays.pop("confidence"), CONFIDENCE, strict=True)
    assert_array_equal(arrays.pop("predictions"), np.array(PREDICTIONS), strict=True)
    assert_array_equal(arrays.pop("labels"), np.array(["cat", "dog"]), strict=True)
    assert arrays.pop("ids").tolist() == list(ids)
    assert arrays.pop("step_names").tolist() == [1, 2, 3]
    assert (arrays.pop("marks"), arrays.pop("presumed_quality")) == (True, False)
    assert set(arrays.values()) == {None}


@pytest.mark.parametrize("kind", WITH_GAPS)
@pytest.mark.parametrize("role", ["id", "step", "confidence"])
def test_a_missing_cell_is_refused_with_its_row(kind, role):
    columns = table()
    columns[role][4] = None
    with pytest.raises(ValueError, match=rf"row 4 \(id .*\): the {role} is missing"):
        read_frame(kind(columns))


@pytest.mark.parametrize("kind", WITH_GAPS)
def test_a_wholly_empty_label_column_means_no_labels(kind):
    with pytest.warns(UserWarning, match="empty label column"):
        assert read_frame(kind(table(label=[None] * 6)))["labels"] is None


@pytest.mark.parametrize("kind", WITH_GAPS)
@pytest.mark.parametrize(("a", "b"), [("a", "b"), (1, 2)])
def test_missing_labels_and_answers(kind, a, b):
    columns = table(prediction=[None, a, a, b, a, a], label=[None, a, None, None, None, None])
    traces = Traces.from_table(kind(columns | {"group": [None, None, a, b, b, None]}))
    assert (traces.labels[0], traces.groups.tolist()) == (a, [a, b])
    assert traces.unlabelled.tolist() == [False, True]
    assert traces.losses().tolist() == [[1, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize("marker", ["", " ", "NA", "nan", "null"])
def test_text_that_marks_a_missing_label(marker):
    traces = Traces.from_table(table(label=["cat"] * 3 + [marker] * 3))
    assert traces.unlabelled.tolist() == [False, True]


@pytest.mark.parametrize("kind", WITH_GAPS)
@pytest.mark.parametrize("cell", [bool, float])
def test_quality_and_cohorts(kind, cell):
    quality = list(map(cell, [0, 1, 1, 1, 1, 0]))
    for prediction in None, table()["prediction"]:
        columns = table(prediction=prediction, label=None, quality=quality, cohort=list("nnnsss"))
        traces = Traces.from_table(kind(columns))
        assert traces.losses("net").tolist() == [[1, 0, 0], [-1, -1, 0]]
        assert (traces.binary, traces.cohorts.tolist()) == (cell is bool, ["n", "s"])
        assert (traces.predictions is None) == (prediction is None)


def test_columns_that_only_share_the_name_of_quality_or_cohort():
    with pytest.warns(UserWarning, match="quality is not read"):
        assert Traces.from_table(table(quality=[0.5] * 6)).quality is None
    with pytest.warns(UserWarning, match="quality is not read"):
        assert Traces.from_table(table(label=None, quality=["good"] * 6)).quality is None
    with pytest.warns(UserWarning, match="quality is not read"):
        assert Traces.from_table(table(label=None, quality=[1, 2, 3] * 2)).quality is None
    with pytest.warns(UserWarning, match="'label' is not read"):
        assert Traces.from_table(table(quality=[1] * 6), columns={"quality": "quality"}).binary == 0
    Traces.from_table(table(quality=[1] * 6), columns={"quality": "quality", "label": None})
    with pytest.warns(UserWarning, match="row 1 .* the same cohort"):
        assert Traces.from_table(table(cohort=range(6))).cohorts is None
    with pytest.raises(ValueError, match="the same cohort"):
        Traces.from_table(table(site=range(6)), columns={"cohort": "site"})


TIMES = pd.Series(pd.Timestamp("2024-03-31") + pd.to_timedelta([0, 1, 3, 60, 61, 63], "min"))


@pytest.mark.parametrize(
    "times",
    [
        TIMES,
        TIMES.dt.tz_localize("UTC"),
        TIMES.dt.time,
        TIMES.astype(str),
        TIMES - TIMES[0],
        (TIMES - TIMES[0]).astype(str),
    ],
)
def test_times_are_steps(times):
    arrays = read_frame(pd.DataFrame(table(step=times))[::-1])
    assert_array_equal(arrays["confidence"], CONFIDENCE)
    assert arrays["step_names"].tolist() == [0, 60, 180]


def test_irregular_times_give_only_the_order():
    times = TIMES + pd.to_timedelta([0, 1, 2, 3, 5, 8], "s")
    arrays = read_frame(pl.DataFrame(table(step=times.to_numpy("M8[us]")))[::-1])
    assert_array_equal(arrays["confidence"], CONFIDENCE)
    assert arrays["step_names"] is None


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (pd.DataFrame(table(step=[50, 100, 131, 50, 100, 117])), r"table\.assign.*\)"),
        (
            pd.DataFrame(
                {"id": [2, 10], "label": ["cat", "dog"]}
                | {f"confidence_{t + 1}": CONFIDENCE[:, t] for t in range(3)}
                | {f"prediction_{t + 1}": np.array(PREDICTIONS)[:, t] for t in range(3)}
            ),
            r"pandas\.wide_to_long.*\)",
        ),
        (
            pd.DataFrame(np.c_[CONFIDENCE, CONFIDENCE > 0.5]).set_axis(
                [f"{name}{t}" for name in ("confidence", "prediction") for t in range(3)], axis=1
            ),
            r"pandas\.wide_to_long.*\)",
        ),
    ],
    ids=["steps that differ", "wide", "wide without an id"],
)
def test_the_code_in_the_message_converts_the_table(frame, code):
    with pytest.raises(ValueError, match=code) as caught:
        read_frame(frame)
    converted = eval(re.search(code, str(caught.value))[0], {"table": frame, "pandas": pd})
    assert_array_equal(read_frame(converted)["confidence"], CONFIDENCE)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": [1, 2, 3, 1, 2, 1]}, r"row 5 \(id 10\): step 1 repeats row 3"),
        ({"step": [1, 2, 3, 1, 2, 4]}, r"row 5 \(id 10\).* missing step 3, which row 2 \(id 2\)"),
        ({"step": [1, 2, 3, 0, 1, 2]}, r"\(id 2\).* missing step 0"),
        ({"step": [1, 2, np.inf] * 2}, "row 2 .* infinite"),
        ({"step": [1, 2, "2024-01-01"] * 2}, "both times and numbers"),
        ({"label": ["cat"] * 4 + ["dog"] * 2}, r"row 4 \(id 10\): the label is 'dog', but row 3"),
        ({"group": [1, 1, 2, 3, 3, 3]}, r"row 2 \(id 2\): the group is 2, but row 0"),
        ({"group": ["a"] * 3 + ["nan"] * 3}, "row 3 .* 'nan' marks a missing value"),
        ({"prediction": [3, 3, "3", 3, 3, 3]}, "row 2 .* all numbers or all strings"),
        ({"id": [1, 1, 1, "1", "1", "1"]}, "row 3 .* all numbers or all strings"),
        ({"prediction": [1, [1, 2], 1, 1, 1, 1]}, r"row 1 .* is \[1, 2\]"),
        ({"confidence": [True] * 6}, "True is not a number"),
        ({"confidence": [10**400] * 6}, "is not a number"),
        ({"confidence": np.ma.masked_less(CONFIDENCE.ravel(), 0.2)}, "row 3 .* missing"),
        ({"confidence": np.zeros((6, 2))}, "flat columns"),
        ({"confidence": [0.5] * 5}, "one length"),
        ({"confidence": None}, "no column 'confidence' among .*'step'"),
        ({"prediction": None}, "no column 'prediction'"),
        ({"ID": range(6)}, "several columns for id"),
        ({"loss": [0.3] * 6}, "both a prediction and a loss"),
        ({name: [] for name in table()}, "no rows"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ValueError, match=message):
        read_frame(table(**changes))


def test_types_are_kept():
    arrays = read_frame(
        table(confidence=CONFIDENCE.ravel().astype("f4"), prediction=[3] * 6, label=["3"] * 6)
    )
    assert arrays["confidence"].dtype == np.float32
    assert (arrays["predictions"][0, 0], arrays["labels"][0]) == (3, "3")


def test_python_objects_as_cells():
    Pet = enum.Enum("Pet", {"CAT": "cat", "DOG": "dog"}, type=str)
    arrays = read_frame(
        table(
            id=[uuid.UUID(int=1)] * 3 + [uuid.UUID(int=2)] * 3,
            confidence=[np.array(value) for value in CONFIDENCE.ravel()],
            prediction=[Pet(name) for name in table()["prediction"]],
            label=np.array(table()["label"], dtype="S"),
            group=[2**70] * 3 + [2**70 + 1] * 3,
        )
    )
    assert_array_equal(arrays["confidence"], CONFIDENCE)
    assert arrays["predictions"].tolist() == PREDICTIONS
    assert arrays["labels"].tolist() == ["cat", "dog"]
    assert arrays["groups"].tolist() == [2**70, 2**70 + 1]


@pytest.mark.parametrize("steps", [[0, 1, 2], [3, 6, 9], [0.5, 1.0, 1.5]])
def test_named_steps_unequal_lengths_groups_and_cost(steps):
    columns = table(step=steps * 2, group=list("aaabbb"), cost=[1, 3, 9] * 2)
    arrays = read_frame(records(columns)[:5])
    assert_array_equal(arrays["step_names"], np.array(steps), strict=True)
    assert arrays["lengths"].tolist() == [3, 2]
    assert arrays["groups"].tolist() == ["a", "b"]
    assert arrays["cost"][0].tolist() == [1, 3, 9]


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pandas_nullable, pl.DataFrame])
@pytest.mark.parametrize(("cell", "dtype"), [(bool, bool), (int, float), (float, float)])
def test_losses_are_boolean_only_if_the_column_is(kind, cell, dtype):
    arrays = read_frame(kind(table(prediction=None, loss=list(map(cell, [1, 0, 0] * 2)))))
    assert_array_equal(arrays["losses"], np.array([[1, 0, 0]] * 2, dtype), strict=True)
    assert arrays["predictions"] is arrays["labels"] is None


def test_columns_renames_and_ignores():
    columns = table(id=range(6), Patient=table()["id"], loss=[0.5] * 6)
    arrays = read_frame(columns, columns={"id": " patient", "label": None, "loss": None})
    assert arrays["predictions"].tolist() == PREDICTIONS
    assert arrays["labels"] is arrays["losses"] is None
    arrays = read_frame(columns, columns={"id": "Patient", "loss": "loss"})
    assert arrays["losses"].tolist() == [[0.5] * 3] * 2
    assert arrays["predictions"] is None


def test_a_column_given_to_one_role_is_not_taken_for_another():
    arrays = read_frame(table(), columns={"prediction": "label"})
    assert arrays["predictions"][:, 0].tolist() == ["cat", "dog"]
    assert arrays["labels"] is None


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"patient": "id"}, "role comes first: {'id': 'patient'}"),
        ({"time": "t"}, "The roles are"),
        ({"group": "site"}, "no column 'site'"),
        ({"step": None}, "cannot leave out"),
        ({"prediction": "label", "label": "label"}, "the same column"),
        ({"loss": "confidence", "label": "label"}, "replaces"),
    ],
)
def test_bad_columns_option(columns, message):
    with pytest.raises(ValueError, match=message):
        read_frame(table(), columns=columns)


def test_plurals_are_accepted_but_the_singular_wins():
    arrays = read_frame(table(label=None, Labels=table()["label"], steps=[3] * 6))
    assert arrays["labels"].tolist() == ["cat", "dog"]


@pytest.mark.parametrize(
    "name",
    ["true_label", "trueLabel", "lable", "y", "Target", "age_group", "UserAgent", "seq_len"],
)
def test_a_near_miss_warns_at_the_callers_line(name):
    columns = table(label=None, **{name: table()["label"]})
    with pytest.warns(UserWarning, match=f"If '{name}' ") as caught:
        read_frame(columns)
    assert caught[0].filename == __file__
    read_frame(columns, columns={"label": None, "group": None, "length": None})


@pytest.mark.parametrize("label", ["Cat", "cat ", "cat."])
def test_lookalike_classes_stay_apart_with_a_warning(label):
    with pytest.warns(UserWarning, match="Spell each class"):
        assert Traces.from_table(table(label=[label] * 3 + ["cat"] * 3)).labels[0] == label


@pytest.mark.parametrize("name", ["label", "y"])
def test_a_role_that_only_later_records_have_is_not_overlooked(name):
    rows = records(table(label=None))
    rows[2][name], rows[5][name] = "cat", "dog"
    assert read_frame(rows, columns={"label": name})["labels"].tolist() == ["cat", "dog"]
    with pytest.raises(ValueError, match="no column 'truth'"):
        read_frame(rows, columns={"label": "truth"})
    rows[4]["cost"] = 1
    with pytest.raises(ValueError, match="the cost is missing from this record or from row 0"):
        read_frame(rows)


@pytest.mark.parametrize("wrong", ["traces.csv", None, np.zeros((2, 5)), pl.LazyFrame(table())])
def test_other_objects_are_not_tables(wrong):
    with pytest.raises(TypeError, match="must be a data frame"):
        read_frame(wrong)


def long_columns(ids, steps):
    zeros = np.zeros(len(ids))
    return {"id": ids, "step": steps, "confidence": zeros, "prediction": zeros}


def test_a_table_that_looks_cut_off_warns():
    with pytest.warns(UserWarning, match=r"cut off.* row 58 \(id 29\)"):
        read_frame(long_columns(*np.divmod(np.arange(59), 2)))


@pytest.mark.parametrize(
    "columns",
    [
        long_columns(np.arange(20_000), np.arange(20_000)),
        long_columns(np.zeros(100_001), np.arange(100_001)),
    ],
    ids=["padding", "steps"],
)
def test_limits_come_before_the_memory_is_spent(columns):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="above the limit"):
            read_frame(columns)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_one_long_answer_costs_little_memory():
    answers = {"prediction": ["a"] * 3999 + ["b" * 100_000]}
    frame = pl.DataFrame(long_columns(*np.divmod(np.arange(4000), 4)) | answers)
    tracemalloc.start()
    try:
        assert Traces.from_table(frame).losses().sum() == 3
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_no_heavy_library_is_imported():
    heavy = "{'pandas', 'polars', 'numba', 'scipy'}"
    check = f"import sys, etcstat._files.tables; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize("kind", WITH_GAPS)
def test_only_a_last_step_may_lack_its_confidence(kind):
    confidence = [0.25, 0.5, None, 0.125, 0.625, None]
    traces = Traces.from_table(kind(table(confidence=confidence)))
    assert traces.confidence[:, -1].tolist() == [-np.inf, -np.inf]
    with pytest.raises(ValueError, match=r'row 0 .* put "-inf"'):
        Traces.from_table(kind(table(confidence=confidence[::-1])))


@pytest.mark.parametrize("kind", WITH_GAPS)
def test_a_question_that_sequences_share_and_weights(kind):
    ids, steps = np.divmod(np.arange(40), 2)
    columns = {name: column.tolist() for name, column in long_columns(ids, steps).items()}
    with pytest.raises(ValueError, match="20 sequences for 5 values of 'question_id'"):
        read_frame(kind(columns | {"question_id": (ids // 4).tolist()}))
    for fine in {"question_id": ids.tolist()}, {"prompt": ["Why?"] * 40}, {"height": [1] * 40}:
        read_frame(kind(columns | fine))
    with pytest.warns(UserWarning, match="may have weights.*count alike"):
        read_frame(kind(columns | {"sample_weight": [1] * 40}))
    read_frame(kind(columns | {"weight": [1] * 40}), columns={"weight": None})


MODELS = ["small", "medium", "large"]
CALLS = pd.DataFrame(
    {
        "id": [1, 1, 2, 2, 3, 3, 3],
        "step": ["small", "large", "medium", "large", "small", "medium", "large"],
        "confidence": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7],
        "prediction": list("abbbccc"),
        "quality": [False, True, True, True, True, True, True],
        "cost": [1, 9, 3, 9, 1, 4, 9],
        "probe_cost": 2,
    }
)


@pytest.mark.parametrize("kind", ["frame", "csv", "json", "parquet"])
@pytest.mark.parametrize("steps", [MODELS, [3, 6, 9], [900, 500, 0]])
def test_an_absent_row_is_a_step_without_an_answer(steps, kind, tmp_path):
    frame = CALLS.assign(step=CALLS.step.map(dict(zip(MODELS, steps, strict=True))))[::-1]
    if kind == "frame":
        traces = Traces.from_table(frame, steps=steps)
    else:
        options = {"orient": "records"} if kind == "json" else {"index": False}
        getattr(frame, f"to_{kind}")(tmp_path / "log", **options)
        traces = Traces.load(tmp_path / "log", steps=steps)
    assert traces.confidence[:2].tolist() == [[0.1, -np.inf, 0.2], [-np.inf, 0.3, 0.4]]
    assert traces.predictions[:2].tolist() == [["a", "", "b"], ["", "b", "b"]]
    assert traces.losses().tolist() == [[1, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert traces.cost[:2].tolist() == [[1, 1, 9], [0, 3, 9]]
    assert traces.probe_cost[:2].tolist() == [[2, 0, 2], [0, 2, 2]]
    assert (traces.lengths, traces.ungraded) == (None, None)
    assert traces.step_names == ((3, 6, 9) if 3 in steps else tuple(map(str, steps)))


def test_an_absent_step_has_the_worst_loss_and_a_sequence_may_still_end_early():
    frame = CALLS[["id", "step", "confidence"]].assign(loss=False)[:-1]
    traces = Traces.from_table(frame, steps=MODELS, columns={"length": None})
    assert traces.losses().tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert traces.lengths.tolist() == [3, 3, 2]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (None, "'small' is not a number.*steps="),
        (MODELS[1:], "row 0 .*'small' is not among steps="),
        ([*MODELS, "large"], "each step once"),
        (set(MODELS), "in their order"),
    ],
)
def test_steps_that_do_not_fit(steps, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        Traces.from_table(CALLS, steps=steps)


def test_the_steps_in_the_message_keep_each_answer_at_its_step():
    frame = CALLS.assign(step=CALLS.step.map(MODELS.index))
    with pytest.raises(ValueError, match="missing step") as caught:
        Traces.from_table(frame)
    assert "rank" not in str(caught.value)
    steps = eval(re.search(r"steps=(\[.*\])", str(caught.value))[1])
    assert Traces.from_table(frame, steps=steps).confidence[:, 2].tolist() == [0.2, 0.4, 0.7]


def test_the_code_in_the_message_numbers_clock_times_and_leaves_the_cost():
    frame = pd.DataFrame(table(step=17 * 10**17 + np.arange(6) ** 2, cost=[1, 2, 3] * 2))
    with pytest.raises(ValueError, match="If no row is absent") as caught:
        Traces.from_table(frame)
    code = re.search(r"table\.assign.*\)", str(caught.value))[0]
    traces = Traces.from_table(eval(code, {"table": frame}))
    assert_array_equal(traces.confidence, CONFIDENCE)
    assert traces.cost.tolist() == [[1, 2, 3]] * 2


def test_a_gap_among_regular_times_is_filled_with_a_row():
    frame = pd.DataFrame(table(step=TIMES))
    with pytest.raises(ValueError, match=r"Add its row, with a confidence of -inf and no answer"):
        Traces.from_table(frame.drop(index=1))
    frame.loc[1, ["confidence", "prediction"]] = -np.inf, None
    assert Traces.from_table(frame).predictions[0].tolist() == ["dog", "", "cat"]


def test_named_steps_follow_traces_and_rules_everywhere(fashion, tmp_path):
    part = Traces(fashion.confidence[:600, 9::9], fashion.predictions[:600, 9::9])
    columns = long_table(part)
    columns["step"] = np.array(MODELS)[columns["step"] - 1]
    Traces.concatenate(Traces.from_table(columns, steps=MODELS).split(0.5)).save(tmp_path / "t.npz")
    traces = Traces.load(tmp_path / "t.npz")
    reordered = Traces.from_table(columns, steps=["medium", "small", "large"])
    for method in "auto", "learned":
        certificate = calibrate(traces, alpha=0.2, method=method)
        assert "2 = medium" in words(certificate)
        certificate.rule.save(tmp_path / "rule.json")
        rule = StoppingRule.load(tmp_path / "rule.json")
        assert (rule, rule.to_dict()["version"]) == (certificate.rule, 5)
        assert (rule.scorer is None) == (certificate.rule.scorer is None)
        evaluate(rule, traces)
        with pytest.raises(ValueError, match="Step 1 is 'medium' in traces, but 'small'"):
            evaluate(rule, reordered)
    for other in reordered, Traces.from_table(long_table(part)):
        with pytest.raises(ValueError, match="small as step 1"):
            Traces.concatenate({"first": traces, "second": other})
