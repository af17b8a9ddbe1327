"""A rule applied live, step by step: to one sequence, or to a batch that shrinks as rows stop."""

from __future__ import annotations

import math
from bisect import bisect_right
from typing import TYPE_CHECKING, Any

import numpy as np

from etcstat._base.arrays import Array, read_only
from etcstat._data.convert import as_array, as_floats
from etcstat._guarantee.scorer import Scorer
from etcstat._guarantee.scorer_history import History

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

    def __init__(self, bars: tuple[float, ...], open_ended: bool, scorer: Scorer | None) -> None:
        self.step = 0
        self._bars, self._scorer = bars, scorer
        self._last_step = math.inf if open_ended else len(bars)
        self._has_stopped = False
        self._state: tuple[Any, ...] = (0, 0, 0, 0, _OMITTED)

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
        bar = self._bars[step - 1 if step < len(self._bars) else -1]
        self._has_stopped = score >= bar or step == self._last_step
        return self._has_stopped

    def _score(self, scorer: Scorer, confidence: float, answer: Any) -> float:
        """`Stage.advance` for one sequence, without the overhead of arrays."""
        stage = scorer.stage_at(self.step + 1)
        previous, trend, held, churn, last_answer = self._state
        is_nan = confidence != confidence
        level = 0 if is_nan else bisect_right(stage.edges, confidence)
        if self.step == 0:
            previous, trend = level, 16 * level
        trend += 4 * level - trend // 4
        predicted = 0
        if scorer.needs_predictions:
            if answer is _OMITTED:
                raise TypeError(_NEEDS_PREDICTION)
            answer = scorer.numbering.plain(answer)
            predicted = scorer.numbering.number(answer)
            changed = answer != last_answer
            held = 0 if changed else held + 1
            churn = churn * 7 // 8 + 128 * changed
        self._state = level, trend, held, churn, answer
        total = 0
        features = level, previous // 4, trend // 64, held, churn // 64, predicted
        for table, value in zip(stage.tables, features, strict=True):
            total += table[value if value < len(table) else -1]
        return math.nan if is_nan else total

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
        self, bars: tuple[float, ...], open_ended: bool, scorer: Scorer | None, size: int
    ) -> None:
        self.step = 0
        self.running = read_only(np.arange(size))
        self.halt_times = np.zeros(size, np.int64)
        self._bars, self._scorer = bars, scorer
        self._last_step = math.inf if open_ended else len(bars)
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
            scores = self._scorer.stage_at(self.step + 1).advance(self._history, scores, answers)
        self.step += 1
        stop |= scores >= self._bars[min(self.step, len(self._bars)) - 1]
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
        return scorer.numbering.all_plain(given)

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
