"""Every field of the record follows its rows through selecting, joining, saving and loading."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from etcstat import Monitor, Traces, calibrate, check_coverage, evaluate
from etcstat._checks.unread import as_unread_groups
from etcstat._data.record import FIELDS, replaced, with_failures
from tests.helpers import propose_with, words


def full_examples(fashion):
    """Traces that have every field between them."""
    part, rows = fashion[:60], np.arange(60)
    shared = {
        "lengths": 20 + rows % 9,
        "ids": [f"case {row}" for row in rows],
        "groups": rows // 2,
        "cohorts": np.where(rows % 2, "north", "south"),
        "cost": np.arange(28),
        "probe_cost": part.confidence,
    }
    right = part.predictions == part.labels[:, None]
    some = np.where(np.arange(28) > 20, right, None)
    unlabelled = Traces(part.confidence, part.predictions, **shared)
    examples = (
        unlabelled.with_labels(rows[::2], part.labels[::2]).with_confidence(part.confidence**2),
        Traces.from_quality(part.confidence, some, predictions=part.predictions, **shared),
        Traces.from_quality(
            part.confidence,
            np.where(some == 1, part.confidence, some),
            predictions=part.predictions,
        ),
        Traces.from_losses(part.confidence, part.losses(), lengths=28),
        Traces(part.confidence, part.predictions, np.where(rows % 7, part.labels.astype(int), -1)),
        Traces(part.confidence, part.predictions, part.labels, marks=False),
        replaced(Traces.from_quality(part.confidence, right), _presumed_quality=True),
        replaced(part, _unread_groups=as_unread_groups({"patient": rows.tolist()})),
    )
    known = {"score": "margin", "model": "net", "_table_steps": tuple(range(3, 87, 3))}
    return [with_failures(replaced(one, **known, _retried=rows < 5), 7) for one in examples]


def test_no_field_is_lost(fashion, tmp_path):
    examples = full_examples(fashion)
    assert all(any(getattr(one, name) is not None for one in examples) for name in FIELDS)
    for traces in examples:
        Traces.concatenate([traces[:20], traces[np.arange(20, 60)]]).save(tmp_path / "joined.npz")
        loaded = Traces.load(tmp_path / "joined.npz")
        for name in FIELDS:
            assert_array_equal(getattr(loaded, name), getattr(traces, name), name)


def test_a_tables_ids_are_kept_and_change_no_rule(fashion, monkeypatch):
    part, names = fashion[:500], np.array([f"case {row:03}" for row in range(500)])
    cells = {"confidence": part.confidence.ravel(), "prediction": part.predictions.ravel()}
    table = pd.DataFrame({"id": names.repeat(28), "step": np.tile(np.arange(1, 29), 500), **cells})
    traces = Traces.from_table(table)
    assert_array_equal(traces[::-1].ids, names[::-1])
    plain = Traces(part.confidence, part.predictions)
    assert calibrate(traces, alpha=0.2).rule == calibrate(plain, alpha=0.2).rule

    seen = []
    propose_with(monkeypatch, lambda screening: seen.append(screening.record) or [])
    calibrator = lambda drawn: seen.append(drawn) or calibrate(traces, alpha=0.2)  # noqa: E731
    check_coverage(traces, n=50, alpha=0.2, trials=1, calibrator=calibrator)
    assert [rows.ids for rows in seen] == [None, None]


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [([7], [8], [7, 8]), ([7], ["007"], ["7", "007"]), (["a"], None, ["a", ""])],
)
def test_ids_of_any_kind_join(first, second, joined):
    parts = Traces([[0.1, 0.2]], [[0, 1]], ids=first), Traces([[0.3, 0.4]], [[0, 1]], ids=second)
    assert Traces.concatenate(parts).ids.tolist() == joined


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        ({"model": "net-1"}, {"model": "net-2"}, "one model"),
        (
            {"_table_steps": tuple(range(1, 29))},
            {"_table_steps": tuple(range(3, 87, 3))},
            "same steps",
        ),
    ],
)
def test_two_models_or_two_kinds_of_step_never_meet(ours, theirs, message, fashion):
    first, second = replaced(fashion[:500], **ours), replaced(fashion[500:600], **theirs)
    rule = calibrate(first, alpha=0.2).rule
    for meeting in (
        lambda other: Traces.concatenate([first, other]),
        lambda other: calibrate(first, alpha=0.2, screening=other),
        lambda other: evaluate(rule, other),
        lambda other: Monitor(rule).update(other),
    ):
        meeting(fashion[500:600])
        with pytest.raises(ValueError, match=message):
            meeting(second)


def test_the_certificate_counts_the_inputs_that_failed(fashion):
    parts = with_failures(fashion[:200], 2), with_failures(fashion[200:400], 3), fashion[400:500]
    assert "failed on 5 more inputs" in words(calibrate(Traces.concatenate(parts), alpha=0.2))


def test_failed_inputs_are_counted_once_after_a_split_and_a_join(fashion):
    parts = with_failures(fashion[:190], 10).split(0.03)
    assert [part.n_failed for part in parts] == [1, 10]
    assert Traces.concatenate(parts).n_failed == 10


def test_traces_show_no_plumbing(fashion):
    shown = {name for name in dir(fashion) if not name.startswith("_")}
    assert shown.isdisjoint({"first_hashes", "borrowed", "asked", "grades_differ", "table_steps"})
