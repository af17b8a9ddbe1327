"""A rule applied live, step by step: to one sequence, or to a batch that shrinks as rows stop."""

from __future__ import annotations

import math
from bisect import bisect_right
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np

from etcstat._base.arrays import Array, as_array, as_floats, read_only
from etcstat._data.names import as_class
from etcstat._learned.scorer import MOST_HELD, Classes, History, Scorer

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["Batch", "Stream"]

_OMITTED: Any = object()  # None is an answer that is missing, so it cannot be the default.
_NEEDS_PREDICTION = (
    "This learned rule also uses the model's answer: call should_stop(confidence, prediction). "
    "Pass None as the prediction where the model gave no answer."
)


class Stream:
    """One sequence on its way through a rule. Get one from `StoppingRule.stream`.

    Attributes
    ----------
    step : int
        The number of steps that it has been given.
    """

    def __init__(
        self, reachable: tuple[float, ...], open_ended: bool, scorer: Scorer | None
    ) -> None:
        self.step = 0
        self._reachable, self._scorer = reachable, scorer
        self._last_step = math.inf if open_ended else len(reachable)
        self._has_stopped = False
        self._state: tuple[Any, ...] = (0, 0, _OMITTED)

    def should_stop(self, confidence: float, prediction: Any = _OMITTED) -> bool:
        """Take the model's confidence and answer at the next step, and say whether to stop.

        Only a learned rule reads `prediction`, for which None means that there is no answer.
        """
        if self._has_stopped:
            raise ValueError(
                f"This stream stopped at step {self.step}. Call rule.stream() for each sequence."
            )
        score = float(confidence) if isinstance(confidence, _NUMBERS) else _as_float(confidence)
        if self._scorer is not None:
            score = self._score(self._scorer, score, prediction)
        step = self.step = self.step + 1
        threshold = self._reachable[step - 1 if step < len(self._reachable) else -1]
        self._has_stopped = score >= threshold or step == self._last_step
        return self._has_stopped

    def _score(self, scorer: Scorer, confidence: float, answer: Any) -> float:
        """`History.advance` and `Stage.scores` for one sequence, without the overhead of arrays."""
        stage = scorer.stage_at(self.step + 1)
        trend, held, last_answer = self._state
        is_nan = confidence != confidence
        level = 0 if is_nan else bisect_right(stage.edges, confidence)
        trend = trend - trend // 4 + 4 * level if self.step else 16 * level
        predicted = 0
        if scorer.needs_predictions:
            if answer is _OMITTED:
                raise TypeError(_NEEDS_PREDICTION)
            answer = _as_answer(answer, scorer.numbering)
            predicted = scorer.numbering[answer]
            held = held + (held < MOST_HELD) if answer == last_answer else 0
        self._state = trend, held, answer
        by_level, by_trend, by_held, by_class = stage.tables
        score = by_level[level] + by_trend[trend // 16] + by_held[held] + by_class[predicted]
        return math.nan if is_nan else score

    def __repr__(self) -> str:
        return f"<Stream: {'stopped' if self._has_stopped else 'running'} at step {self.step}>"


class Batch:
    """Sequences that start together and leave as they stop. Get one from `StoppingRule.stream`.

    Attributes
    ----------
    step : int
        The number of steps that it has been given.
    running : ndarray
        The numbers, from 0 and in order, of the sequences that have not stopped.
    halt_times : ndarray
        The step at which each sequence stopped, or 0 while it is running.
    """

    def __init__(
        self, reachable: tuple[float, ...], open_ended: bool, scorer: Scorer | None, size: int
    ) -> None:
        self.step = 0
        self.running = read_only(np.arange(size))
        self.halt_times = np.zeros(size, np.int64)
        self._reachable, self._scorer = reachable, scorer
        self._last_step = math.inf if open_ended else len(reachable)
        self._history = None if scorer is None else History(size, scorer.numbering)

    def should_stop(
        self,
        confidence: ArrayLike,
        prediction: ArrayLike | None = None,
        *,
        ended: ArrayLike | None = None,
    ) -> Array:
        """Take the next step of the `running` sequences, and return the mask of those that stop.

        They leave `running`. The mask `ended` marks those whose input ends here, which stop too.
        """
        if len(self.running) == 0:
            raise ValueError("Every sequence has stopped. Call rule.stream(size) for each batch.")
        scores = self._per_row(as_floats(confidence, "confidence"), "confidence").astype(np.float64)
        stop = np.full(len(scores), self.step + 1 == self._last_step)
        if ended is not None:
            mask = self._per_row(as_array(ended, "ended"), "ended")
            if mask.dtype != bool:
                raise TypeError(f"ended must hold booleans, not {mask.dtype}.")
            stop |= mask
        if self._scorer is not None and self._history is not None:
            answers = self._answers(self._scorer, prediction)
            stage = self._scorer.stage_at(self.step + 1)
            scores = stage.scores(self._history.advance(stage.edge_array, scores, answers), scores)
        self.step += 1
        stop |= scores >= self._reachable[min(self.step, len(self._reachable)) - 1]
        self.halt_times[self.running[stop]] = self.step
        self.running = read_only(self.running[~stop])
        if self._history is not None:
            self._history.keep(~stop)
        return stop

    def _answers(self, scorer: Scorer, prediction: ArrayLike | None) -> Array | None:
        if not scorer.needs_predictions:
            return None
        if prediction is None:
            raise TypeError(_NEEDS_PREDICTION)
        given = self._per_row(as_array(prediction, "prediction"), "prediction")
        return as_answers(given, scorer.numbering)

    def _per_row(self, values: Array, name: str) -> Array:
        if values.shape != self.running.shape:
            raise ValueError(
                f"{name} must have shape {self.running.shape}, one for each sequence that is "
                f"still running, not {values.shape}. Pass only the rows in batch.running."
            )
        return values

    def __repr__(self) -> str:
        return f"<Batch: {len(self.running)} of {len(self.halt_times)} running at step {self.step}>"


_NUMBERS = (float, np.floating, int, np.integer)
_INTEGERS = frozenset(
    [int, bool, np.bool_, *(np.dtype(c).type for c in np.typecodes["AllInteger"])]
)


def as_answers(answers: Array, classes: Classes) -> Array:
    """A flat array of live answers, each as traces would hold it or None if it is missing."""
    return np.array([_as_answer(answer, classes) for answer in answers.tolist()], object)


def _as_answer(answer: Any, classes: Classes) -> Any:
    kind = type(answer)  # The usual types are spared the slower, general conversion.
    if kind in _INTEGERS and (number := int(answer)) >= 0:
        return number
    if kind is str or kind is np.str_:
        return str(answer) or None
    plain = as_class(answer)
    if not isinstance(plain, (str, int, float)) and plain is not None:
        raise TypeError(
            f"prediction must be one string, number or boolean, or None for no answer, not "
            f"{kind.__name__}. Pass it as it was recorded."
        )
    if isinstance(answer, Enum) and plain not in classes and answer.name in classes:
        raise TypeError(
            f"prediction is {answer!r}, which stands for its value, but the rule knows it as "
            f"{answer.name!r}. Pass its .name."
        )
    return plain


def _as_float(confidence: Any) -> float:
    if confidence is None:
        raise TypeError("confidence must be a number, not None. Pass NaN if there is none.")
    array = as_floats(confidence, "confidence")
    if array.ndim:
        raise ValueError(
            f"confidence must be one number, not an array of shape {array.shape}. "
            "For a batch, use rule.stream(size)."
        )
    return float(array)
