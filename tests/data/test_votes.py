"""Sampled answers: the traces, and the same leader and lead in live code."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from etcstat import Traces
from etcstat.scores import vote_lead
from tests.helpers import SHARED

JOBS = SHARED / "jobs"


def obvious_lead(answers):
    votes = [answer for answer in answers if answer is not None]
    ranked = sorted(set(votes), key=lambda answer: (-votes.count(answer), votes.index(answer)))
    counts = [votes.count(answer) for answer in ranked] + [0, 0]
    return (ranked[0] if ranked else None), counts[0] - counts[1]


@given(st.lists(st.lists(st.sampled_from([*"abcd", None]), min_size=1, max_size=12), min_size=1))
def test_traces_and_live_code_agree_with_the_definition(rows):
    rows = [*rows[:2], ["a"]]
    traces = Traces.from_votes(rows)
    for i, row in enumerate(rows):
        for step in range(len(row)):
            leader, lead = obvious_lead(row[: step + 1])
            assert tuple(vote_lead(row[: step + 1])) == (leader, lead)
            assert (traces.predictions[i, step], traces.confidence[i, step]) == (leader or "", lead)


class Opaque:
    def __repr__(self):
        return "the same for all"


@pytest.mark.parametrize(
    "names",
    [
        (1, 2, 3),
        (0.5, 2, 10**30),
        ((1, 2), (2, 1), (1,)),
        (3, "3.5", frozenset("a")),
        (Fraction(1, 3), Fraction(2, 3), 1),
        (Opaque(), Opaque(), Opaque()),
    ],
)
def test_any_hashable_answers(names):
    a, b, c = names
    traces = Traces.from_votes([[a, b, b, c], [c, a, a], [a, b, b]], [b, c, None])
    assert traces.losses("net").tolist() == [[1, 1, 0, 0], [-1, -1, 0, 0], [1, 1, 0, 0]]
    assert (traces.lengths.tolist(), traces.score) == ([4, 3, 3], "vote_lead")
    lead = vote_lead([a, b, b, b])
    assert lead == 2
    assert lead.leader is b


@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
def test_padded_arrays(container):
    traces = Traces.from_votes(container([[5, np.nan, 7, 7], [7, 5, 9, 9]]), [7, 7], lengths=[4, 2])
    assert traces.confidence[0].tolist() == [1, 1, 0, 1]
    assert traces.losses().tolist() == [[1, 1, 1, 0], [0, 0, 0, 0]]


def test_refusals():
    with pytest.raises(ValueError, match=r"pass \[answers\]"):
        Traces.from_votes(["yes", "no"])
    with pytest.raises(ValueError, match="no samples in row 1"):
        Traces.from_votes([["yes"], []])
    with pytest.raises(TypeError, match="from_votes"):
        vote_lead([["yes"], ["no"]])
    with pytest.raises(TypeError, match="must list"):
        vote_lead("yes")
    for score in (vote_lead, "vote_lead"):
        with pytest.raises(ValueError, match="from_votes"):
            Traces.from_probabilities(np.full((2, 3, 2), 0.5), score=score)


@pytest.mark.skipif(not JOBS.is_dir(), reason="the recorded votes are not part of the project")
@pytest.mark.parametrize("name", ["VotesLetters", "VotesCrop"])
def test_recorded_votes(name):
    with np.load(JOBS / f"{name}.npz") as file:
        traces, untied = Traces.from_votes(file["votes"], file["labels"]), file["confidence"] > 0
        assert_array_equal(traces.confidence, file["confidence"])
        assert_array_equal(traces.predictions[untied], file["predictions"][untied])
