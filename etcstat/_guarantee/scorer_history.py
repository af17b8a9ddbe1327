"""What a learned score knows of the steps so far. It is fed one step at a time, so no more."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from etcstat._base.arrays import Array
from etcstat._guarantee.scorer_classes import Classes

Value = TypeVar("Value")

N_LEVELS, MOST_HELD = 64, 31


class Features(NamedTuple, Generic[Value]):
    """One value for each feature of a step. A feature is a small integer, from 0 up."""

    level: Value  # How many of the stage's edges the confidence reaches.
    trend: Value  # A moving average of the levels.
    held: Value  # For how many steps the answer has not changed, up to MOST_HELD.
    predicted: Value  # The number of its class, or 0 for any other answer.


def feature_sizes(n_classes: int) -> Features[int]:
    """How many values each feature can take."""
    return Features(N_LEVELS, N_LEVELS, MOST_HELD + 1, n_classes + 1)


class History:
    """The state of some sequences that are all at the same step."""

    def __init__(self, n: int, classes: Classes) -> None:
        self._classes = classes
        self._state = np.zeros((3, n), np.int64)
        self._answers: Array | None = None
        self._is_new = True

    def advance(self, edges: Array, confidence: Array, answers: Array | None) -> Features[Array]:
        """Take in the next step, and return its features."""
        trend, held, predicted = self._state
        level = np.searchsorted(edges, confidence.astype(np.float64), side="right")
        level[np.isnan(confidence)] = 0
        trend = 16 * level if self._is_new else trend - trend // 4 + 4 * level
        if answers is not None:
            changed = np.ones(len(level), bool) if self._is_new else answers != self._answers
            held = np.where(changed, 0, np.minimum(held + 1, MOST_HELD))
            predicted = predicted.copy()
            predicted[changed] = self._classes.numbers(answers[changed])
        self._state = np.array([trend, held, predicted])
        self._answers, self._is_new = answers, False
        return Features(level, trend // 16, held, predicted)

    def keep(self, rows: Array) -> None:
        """Forget all sequences but those of a mask."""
        self._state = self._state[:, rows]
        self._answers = None if self._answers is None else self._answers[rows]
