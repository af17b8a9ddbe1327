"""A column that names a source, and repeats, is refused until the user says what it is."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from etcstat import Traces, calibrate, synthetic
from tests.helpers import long_table

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

TRACES = synthetic.well_calibrated(size=200)
ROWS = np.arange(200)


def write(kind, **each):
    frame = pd.DataFrame(long_table(TRACES, **each))
    if kind == "npz":
        np.savez("log.npz", confidence=TRACES.confidence, predictions=TRACES.predictions, **each)
    elif kind == "jsonl":  # Only a sequence's last record has what belongs to the whole.
        with open("log.jsonl", "w") as file:
            for row in frame.to_dict("records"):
                kept = [name for name in row if row["step"] == TRACES.n_steps or name not in each]
                print(json.dumps({name: row[name] for name in kept}), file=file)
    else:
        getattr(frame, f"to_{kind}")(f"log.{kind}", index=False)
    return f"log.{kind}"


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "npz"])
@pytest.mark.parametrize("name", ["patient", "UserID", "question"])
def test_both_answers_to_a_source_that_repeats(name, kind):
    path = write(kind, session=ROWS, **{name: ROWS // 4})
    with pytest.raises(ValueError, match=f"200 sequences for 50 values of '{name}'") as caught:
        Traces.load(path)
    by_nature, chosen = re.findall(r"If (.*?)columns=(\{.*?\})", str(caught.value))
    assert "popular values recur" in by_nature[0]
    alone = Traces.load(path, columns=eval(by_nature[1]))
    assert (alone.groups, calibrate(alone, alpha=0.2).rule.promise.grouped) == (None, False)
    assert_array_equal(Traces.load(path, columns=eval(chosen[1])).groups, ROWS // 4)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "npz"])
def test_with_one_sequence_each_nothing_is_said(kind):
    patients = np.where(ROWS < 9, np.nan, ROWS)
    assert Traces.load(write(kind, patient=patients)).groups is None


def test_a_speaker_who_changes_with_each_step_is_no_source():
    table = long_table(TRACES)
    assert Traces.from_table(table | {"speaker": table["step"] % 2}).groups is None


def test_an_archive_takes_no_other_columns():
    with pytest.raises(ValueError, match="can only name the array of groups"):
        Traces.load(write("npz"), columns={"id": "patient"})


@pytest.mark.parametrize("kind", ["csv", "parquet", "npz"])
def test_a_source_that_repeats_only_across_files(kind):
    def joined(shift, **options):
        Traces.load(write(kind, session=ROWS, patient=ROWS), **options)[:100].save("monday.npz")
        tuesday = Traces.load(write(kind, Patient=ROWS + shift), **options)[100:]
        return Traces.concatenate([Traces.load("monday.npz"), tuesday])

    assert len(joined(0)) == 200
    with pytest.raises(ValueError, match="200 sequences for 100 values of 'patient'"):
        joined(-100)
    assert joined(-100, columns={"group": None}).groups is None
