"""A rule applied live, step by step: to one sequence, or to a batch that shrinks as rows stop."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from etcstat._base.arrays import Array, as_array, as_floats, read_only
from etcstat._base.checks import GuaranteeWarning, warn
from etcstat._checks.fit import describe_length
from etcstat._data.contents import answer_name
from etcstat._data.steps import NUMBERS, AsyncSteps, Step, Steps, as_float, unpacked
from etcstat._data.votes import as_cells
from etcstat._learned.scorer import MOST_HELD, History, Scorer

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["Batch", "Halt", "Step", "Stream"]

_SLACK = 0.05  # For rounding, and for scores that a sample only happened to keep within bounds.
_OMITTED: Any = object()  # None is an answer that is missing, so it cannot be the default.
_OWN_NAMES = {str, int, float, bool, type(None), np.int64, np.int32, np.str_}
_NEEDS_PREDICTION = (
    "This learned rule also uses the model's answer: call should_stop(confidence, prediction). "
    "Pass None as the prediction where the model gave no answer."
)


class Scale:
    """The values that a rule's confidence can take. It warns once of any other."""

    def __init__(self, score: str | None, seen: Sequence[float] | None, thresholds: Array) -> None:
        """`seen` has the least and the greatest confidence that calibration saw."""
        self.low, self.high, self._warned = -math.inf, math.inf, False
        self.per_step = 0  # What each step adds to `high`.
        if score in ("top_probability", "margin") or (seen and 0 <= seen[0] <= seen[1] <= 1.001):
            self.low, self.high, self._expected = -_SLACK, 1 + _SLACK, "a number from 0 to 1"
        if score == "vote_lead":
            self.low, self.high, self.per_step = 0, 0, 1
            self._expected = "the lead in votes, as in should_stop(lead, leader)"
        elif score == "negative_entropy" or (seen and seen[0] < 0 and seen[1] <= 0):
            self.high, self._expected = _SLACK, "a number that is not above 0"
        finite = thresholds[np.isfinite(thresholds)]
        self._is_share = not self.per_step and (self.low > -1 or all((finite > 0) & (finite < 1)))

    def check(self, scores: Array | float, steps: Array | int) -> None:
        """NaN and the infinities are on no scale: they stand for no score, or for certainty."""
        is_off = (scores < self.low) | (scores > self.high + self.per_step * steps)
        if np.any(is_off := is_off & np.isfinite(scores)):
            value = np.broadcast_to(scores, np.shape(is_off))[is_off].flat[0]
            self._warn(f"confidence is {value:g}, but this rule expects {self._expected}.")

    def check_order(self, confidence: int, prediction: Any) -> None:
        """A whole number before a score is most likely the number of the step."""
        is_share = isinstance(prediction, float | np.floating) and 0 < prediction < 1
        if (is_share and self._is_share) or hasattr(prediction, "leader"):
            self._warn(
                f"confidence is {confidence} and prediction is {prediction:g}, like a step and its "
                "confidence. A stream counts the steps itself: should_stop(confidence, prediction)."
            )

    def _warn(self, finding: str) -> None:
        if not self._warned:
            self._warned = True
            warn(
                f"{finding} The promise holds only for the score that was recorded.",
                GuaranteeWarning,
            )


class Stream:
    """One sequence on its way through a rule. Get one from `StoppingRule.stream`.

    Attributes
    ----------
    step : int
        The number of steps that it has been given.
    """

    def __init__(
        self, reachable: tuple[float, ...], open_ended: bool, scorer: Scorer | None, scale: Scale
    ) -> None:
        self.step = 0
        self._reachable, self._scorer, self._scale = reachable, scorer, scale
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
        score, scale, step = confidence, self._scale, self.step + 1
        if type(score) is not float:
            score = float(score) if isinstance(score, NUMBERS) else as_float(score)
            if type(confidence) is int and confidence in (step, self.step or step):
                scale.check_order(confidence, prediction)
        if score < scale.low or (score > scale.high and score > scale.per_step * step):
            scale.check(score, step)
        if self._scorer is not None:
            score = self._score(self._scorer, score, prediction)
        self.step = step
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
            if type(answer) not in _OWN_NAMES:
                answer = _as_recorded(answer, self.step + 1)
            answer = scorer.numbering.read(answer)
            predicted = scorer.numbering.numbers.get(answer, 0)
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
        self,
        reachable: tuple[float, ...],
        open_ended: bool,
        scorer: Scorer | None,
        scale: Scale,
        size: int,
    ) -> None:
        self.step = 0
        self.running = read_only(np.arange(size))
        self.halt_times = np.zeros(size, np.int64)
        self._reachable, self._scorer, self._scale = reachable, scorer, scale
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

        They leave `running`. With an open-ended rule, the mask `ended` marks those whose input ends
        here, which stop too.
        """
        if len(self.running) == 0:
            raise ValueError("Every sequence has stopped. Call rule.stream(size) for each batch.")
        scores = self._per_row(as_floats(confidence, "confidence"), "confidence").astype(np.float64)
        self._scale.check(scores, self.step + 1)
        stop = np.full(len(scores), self.step + 1 == self._last_step)
        if ended is not None:
            mask = self._per_row(as_array(ended, "ended"), "ended")
            if mask.dtype != bool:
                raise TypeError(f"ended must hold booleans, not {mask.dtype}.")
            if mask.any() and self.step + 1 < self._last_step < math.inf:
                raise ValueError(
                    f"ended marks sequence {self.running[mask][0]} at step {self.step + 1}, but "
                    + describe_length(len(self._reachable))
                )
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
        answers = self._per_row(as_cells(prediction, "prediction"), "prediction")
        if answers.dtype != object or _OWN_NAMES.issuperset(map(type, answers)):
            return answers
        return np.fromiter((_as_recorded(answer, self.step + 1) for answer in answers), object)

    def _per_row(self, values: Array, name: str) -> Array:
        if values.shape != self.running.shape:
            raise ValueError(
                f"{name} must have shape {self.running.shape}, one for each sequence that is "
                f"still running, not {values.shape}. Pass only the rows in batch.running."
            )
        return values

    def __repr__(self) -> str:
        return f"<Batch: {len(self.running)} of {len(self.halt_times)} running at step {self.step}>"


class Halt(NamedTuple):
    """Where `StoppingRule.run` ended: the model's answer and confidence, and the step from 1."""

    prediction: Any
    confidence: float
    step: int


class _Decides(Protocol):
    def should_stop(self, confidence: float, prediction: Any, /) -> bool: ...


async def follow(
    stream: _Decides,
    probed: Sequence[bool],
    steps: AsyncSteps,
    *,
    open_ended: bool,
    is_learned: bool,
    can_await: bool,
) -> Halt:
    """Give a stream its steps. The last entry of `probed` serves for all later steps."""
    number, n_steps, reply = 0, len(probed), None
    async with Steps(steps, can_await) as source:
        async for step in source:
            is_probed = probed[number if number < n_steps else -1]
            number += 1
            if is_probed:
                reply = unpacked(await source.probe(step) if callable(step) else step, number)
                if stream.should_stop(reply[0], reply[1] if is_learned else None):
                    return Halt(reply[1], float(reply[0]), number)
            else:
                reply = None
                stream.should_stop(math.nan, None)
        if number == 0:
            raise ValueError("steps has no step. Has it been used before? Make one for each run.")
        if not open_ended:
            raise ValueError(f"steps ended after step {number}, but {describe_length(n_steps)}")
        reply = reply or unpacked(await source.probe(step) if callable(step) else step, number)
        return Halt(reply[1], float(reply[0]), number)


def _as_recorded(answer: Any, step: int) -> Any:
    """The scorer refuses an array, which is most likely probabilities, and checks an Enum."""
    is_left = getattr(answer, "ndim", 0) or isinstance(answer, Enum)
    return answer if is_left else answer_name(answer, step)
