"""A name means the same in calibration, in a stream, a batch, a port and the monitor."""

import datetime
import enum
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from etcstat import Claim, Monitor, StoppingRule, Traces, calibrate, evaluate, scores
from etcstat.cli import main
from tests.helpers import fitted, words
from tests.strategies import generators
from tests.test_streams import batched, ported, streamed

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
N, T = 60, 6
Pet = enum.Enum("Pet", {"CAT": "cat", "DOG": " dog", "OWL": "3"})

TEXTS = ["cat", " dog", "owl\n", "inde\u0301cis", "é", "ｆｏｘ", "a\xa0b", "\u200bant", "hen, red"]
TEXTS += ["7", " 8", "9.0", "0.50", "−4", "1,5", "1e3", "TRUE", "False", str(2**60), "N/A", "nan"]
TEXTS += ["inf", "2024-01-01T10:00:00.500000Z", "2024-01-02 00:00:00"]
PLAIN = [TEXTS, [0, 1, 7, -1, 2**60 + 1, 2**60 + 2], [0.5, 2.0, 1e-5, -3.25], [True, False]]
PLAIN += [[b"cat", b" dog", b"5"], list(Pet), list(np.arange(3, dtype=np.int8))]
DATES = [datetime.date(2024, 1, day) for day in (1, 2, 3)]
OBJECTS = [DATES, [uuid.UUID(int=k) for k in range(3)], list(map(pd.Timestamp, DATES))]
OBJECTS += [list(np.array(DATES, "M8[ns]")), [datetime.datetime(2024, 1, 1, h) for h in (1, 2)]]
VOTES = [[0.5, "N/A", "x", 3, (1, "x"), frozenset("ab"), True, DATES[0]], ["3", 3, " 3"]]


def drawn(pools, size):
    return st.sampled_from(pools).flatmap(st.permutations).map(lambda names: names[:size])


def cells(names, codes):
    return np.fromiter(names, object)[codes]


def long_table(confidence, answers, cohorts):
    def plain(name):  # As a logger would write it.
        name = name.value if isinstance(name, enum.Enum) else name
        return name.decode() if isinstance(name, bytes) else name

    ids, steps = np.indices(confidence.shape).reshape(2, -1)
    columns = {"id": ids, "step": steps + 1, "confidence": confidence.ravel()}
    columns |= {"prediction": pd.Series(map(plain, answers.ravel()), dtype=object)}
    return pd.DataFrame(columns | {"cohort": list(map(plain, cohorts[ids]))})


def read(source, confidence, answers, cohorts, path):
    if source == "arrays":
        return Traces(confidence, answers, cohorts=cohorts)
    table = long_table(confidence, answers, cohorts)
    if source == "frame":
        return Traces.from_table(table)
    if source == "csv":
        table.to_csv(path, index=False)
    elif source == "jsonl":
        as_text = table.cohort.map(lambda c: c if isinstance(c, str | int | float) else str(c))
        table.assign(cohort=as_text).to_json(path, orient="records", lines=True)
    else:
        is_uuid = isinstance(cohorts[0], uuid.UUID)
        table.astype({"cohort": str} if is_uuid else {}).to_parquet(path)
    return Traces.load(path)


def saved_and_loaded(thing, path):
    thing.save(path)
    return type(thing).load(path)


def halting_by_answers(traces, rng):
    """A learned rule with the classes of a real fit, and tables on which every answer tells."""
    document = StoppingRule([8] * T, scorer=fitted(traces).scorer).to_dict()
    for stage in document["scorer"]["stages"]:
        for name in "level", "trend", "held", "predicted":
            high = 8 if name in ("held", "predicted") else 1
            stage[name] = rng.integers(high, size=len(stage[name])).tolist()
    return StoppingRule.from_dict(document)


SOURCES = st.sampled_from(["arrays", "frame", "csv", "jsonl", "parquet"])
COHORTS = [[name for name in TEXTS if name != "nan"], *PLAIN[1:], *OBJECTS, ["3.1", "3.10", "03"]]


@settings(max_examples=150)
@given(generators, drawn(PLAIN, 4), drawn(COHORTS, 3), SOURCES, SOURCES)
def test_every_use_sees_what_calibration_counted(tmp_path_factory, rng, names, sites, first, later):
    path = tmp_path_factory.mktemp("names") / "file"
    confidence = rng.integers(64, size=(N, T)) / 64
    answers = cells([*names, None], rng.integers(len(names) + 1, size=(N, T)))
    site_numbers = np.arange(N) % len(sites)
    cohorts = cells(sites, site_numbers)
    traces = saved_and_loaded(read(first, confidence, answers, cohorts, path), path)
    traces_to_fit = Traces.from_quality(
        confidence, rng.random((N, T)) < 0.7, predictions=traces.predictions
    )
    rule = saved_and_loaded(halting_by_answers(traces_to_fit, rng), path)

    counted = evaluate(rule, traces).halt_times
    assert [streamed(rule, *row) for row in zip(confidence, answers, strict=True)] == list(counted)
    assert_array_equal(batched(rule, confidence, answers, np.full(N, T)), counted)
    assert_array_equal(rule.halt_times(confidence, predictions=answers), counted)
    if type(names[0]) in (str, int, float, bool):
        assert [ported(rule, *row) for row in zip(confidence, answers, strict=True)] == list(
            counted
        )

    made = calibrate(traces, alpha=0.5, method="paper", also=[Claim(0.5, cohort=sites[0])])
    claims = saved_and_loaded(made.rule, path).promise.also
    # A later day lacks the last site, so that a file may give the others another type.
    day = site_numbers < len(sites) - 1
    audited = read(later, confidence[day], answers[day], cohorts[day], path)
    assert_array_equal(evaluate(rule, audited).halt_times, counted[day])
    monitor = saved_and_loaded(Monitor(rule, alpha=0.5, also=claims), path)
    monitor.update(audited)
    members = evaluate(made.rule, traces).by_claim[1].n_sequences
    assert monitor._table.audits["membership"][:, 1].sum() == members == np.sum(site_numbers == 0)


@given(generators, drawn([*PLAIN, *OBJECTS, *VOTES], 4))
def test_live_votes_halt_as_recorded(rng, names):
    votes = cells([*names, None], rng.integers(len(names) + 1, size=(N, T))).tolist()
    traces = Traces.from_votes(votes)
    graded = rng.random((N, T)) < 0.7
    rule = halting_by_answers(
        Traces.from_quality(traces.confidence, graded, predictions=traces.predictions), rng
    )
    for row, counted in zip(votes, evaluate(rule, traces).halt_times, strict=True):
        leaders, leads = zip(*(scores.vote_lead(row[: t + 1]) for t in range(T)), strict=True)
        assert streamed(rule, leads, leaders) == counted


def test_a_claim_may_be_spelt_as_in_the_file(fashion, tmp_path, capsys):
    rows, path = fashion[:300], tmp_path / "log.csv"
    cohorts = cells(["1.0", "1.5", "2.0"], np.arange(300) % 3)
    long_table(rows.confidence, rows.predictions, cohorts).to_csv(path, index=False)
    claims = ["--claim", "0.3,cohort=1.0", "--claim", "0.3,label=3.0"]
    assert main(["calibrate", str(path), "--alpha", "0.2", *claims]) == 0
    assert "in cohort '1'" in (printed := words(capsys.readouterr().out))
    assert "of class 3," in printed


@pytest.mark.parametrize(
    "column",
    [
        lambda cells: pd.array(cells, "Int64"),
        lambda cells: pd.Series(pd.array(cells, "Int64")),
        lambda cells: pd.Series(cells, dtype=object).astype("category"),
        pl.Series,
        lambda cells: [np.nan if cell is None else cell for cell in cells],
    ],
)
def test_whole_numbers_beside_a_null_stay_whole(column):
    answers = [2**60 + 1, 2**60 + 2, None]
    traces = Traces(np.zeros((3, 1)), [[2**60 + 1]] * 3, column(answers))
    assert traces.labels[:2].tolist() == answers[:2]
    assert traces.unlabelled.tolist() == [False, False, True]


def test_whole_numbers_in_a_frame_with_a_null_stay_whole():
    frame = pl.DataFrame({"t1": [2**60 + 1, None], "t2": [2**60 + 2, 5]})
    assert Traces(np.zeros((2, 2)), frame).losses()[:, 0].all()


@pytest.mark.parametrize(
    ("stored", "claimed"),
    [
        (np.float32(0.1), 0.1),
        (0.1, np.float32(0.1)),
        ("2024-01-01T10:00:00.000Z", pd.Timestamp("2024-01-01 10:00", tz="UTC")),
        ("2024-01-01", datetime.datetime(2024, 1, 1)),
    ],
)
def test_a_claim_finds_its_cohort_in_another_form(stored, claimed):
    traces = Traces(np.zeros((9, 2)), np.eye(9, 2), cohorts=[stored] * 9)
    rule = calibrate(traces, alpha=0.5, also=[Claim(0.5, cohort=claimed)]).rule
    assert evaluate(rule, traces).by_claim[1].n_sequences == 9


@pytest.mark.parametrize(("other", "version"), [("b", 3), (" a", 4), ("N/A", 4)])
def test_a_rule_that_needs_keys_is_refused_by_older_readers(other, version):
    rng = np.random.default_rng(0)
    answers, graded = rng.choice(["a", other], (N, T)), rng.random((N, T)) < 0.7
    scorer = fitted(Traces.from_quality(rng.random((N, T)), graded, predictions=answers)).scorer
    assert StoppingRule([1] * T, scorer=scorer).to_dict()["version"] == version


def test_an_infinite_answer_is_one_more_answer():
    rng = np.random.default_rng(0)
    traces = Traces(rng.random((N, T)), rng.choice([1, 2, np.inf], (N, T)))
    assert fitted(traces).scorer.classes == (1, 2)
