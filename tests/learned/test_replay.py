"""The compiled replay gives the bits of the NumPy code that serves a rule."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from etcstat import Traces
from etcstat._data.record import replaced
from etcstat._learned import replay
from tests.helpers import fitted
from tests.strategies import generators
from tests.test_streams import CONFIDENCES, random_scorer

# The classes of a rule, and the answers that it meets.
NAMINGS = [
    ([], [3, 1, 7]),
    ([3, 1], [3, 1, 7, -2]),
    ([3, 1], np.array([3, 1, 7], np.uint64)),
    ([1, 0], [True, False]),
    ([2, 1], [2.0, 1.0, 0.5, np.nan]),
    ([0, 1], [0, 1, 5, None]),
    ([3, 1], ["3", " 3", "1.0", "7"]),
    (["b", "é"], ["b", " b", "é", "c", "c ", None]),
    (list(range(300)), [0, 255, 256, 299, 300]),
]


@pytest.mark.filterwarnings("ignore::etcstat._base.checks.DataWarning")  # Odd spellings.
@given(
    generators,
    st.sampled_from(NAMINGS),
    st.sampled_from(["exact", "keyed"]),
    st.sampled_from([np.float16, np.float32, np.float64]),
    st.sampled_from([1, 7, 80]),  # The longest has time to hold an answer past the cap.
    st.booleans(),
)
def test_the_scores_are_those_of_the_live_code(rng, naming, spellings, dtype, n_steps, is_ragged):
    classes, names = naming
    scorer, n = replace(random_scorer(rng, classes), spellings=spellings), 9
    changes = rng.random((n, n_steps)) < rng.choice([0.01, 0.5], (n, 1))
    codes = (changes * rng.integers(len(names), size=changes.shape)).cumsum(axis=1) % len(names)
    lengths = rng.integers(1, n_steps + 1, n) if is_ragged else None
    codes[np.arange(n), lengths - 1 if is_ragged else -1] = 0  # No last answer may be missing.
    confidence = rng.choice([*CONFIDENCES, np.nan], (n, n_steps)).astype(dtype, order="F")
    traces = Traces(rng.random((n, n_steps)), np.array(names)[codes], lengths=lengths)
    traces = replaced(traces, confidence=confidence)
    with patch.object(replay, "CELLS_AT_ONCE", 30):
        assert replay.scores_of(scorer, traces).tobytes() == scorer.scores(traces).tobytes()


def test_a_fitted_scorer_passes_the_checks_of_a_file_and_scores_alike(fashion):
    scorer = fitted(fashion[:500]).scorer
    assert scorer.from_dict(scorer.to_dict()) == scorer
    assert_array_equal(replay.scores_of(scorer, fashion), scorer.scores(fashion))


def test_answers_that_are_named_otherwise_are_refused():
    scorer = random_scorer(np.random.default_rng(0), ["cat", "dog"])
    with pytest.raises(TypeError, match="one is text"):
        replay.scores_of(scorer, Traces([[0.5, 0.5]], [[0, 1]]))
