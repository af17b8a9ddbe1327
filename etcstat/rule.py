"""The stopping rule and its file. Production code needs only this, and so only NumPy."""

from __future__ import annotations

from collections.abc import Coroutine, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from operator import length_hint
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from etcstat._base import files, limits
from etcstat._base.arrays import (
    Array,
    as_floats,
    as_integers,
    read_only,
    row_chunks,
    unreachable_as_nan,
)
from etcstat._base.checks import (
    check_count,
    check_flag,
    check_type,
)
from etcstat._base.limits import check_steps
from etcstat._checks.fit import check_rule_fits, describe_length, thresholds_for
from etcstat._data.record import Record, StepNames, set_fields
from etcstat._data.sequences import as_confidence, as_sequences, as_step_names
from etcstat._data.steps import AsyncSteps, completed, settled
from etcstat._guarantee.promise import Promise
from etcstat._learned.scorer import Scorer, probed_steps
from etcstat._text.layout import rounded
from etcstat.streams import Batch, Halt, Scale, Step, Stream, follow

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["StoppingRule"]

_FORMAT = "etcstat-rule"
# An older reader would drop the further claims, and would apply a scorer's thresholds to the
# confidence, take two spellings for two answers, or take a step's name for damage.
# So each has a version that such a reader refuses.
_PLAIN, _WITH_CLAIMS, _WITH_SCORER, _WITH_MERGED, _WITH_TEXT_STEPS = 1, 2, 3, 4, 5


@dataclass(frozen=True, init=False, repr=False, eq=False)
class StoppingRule:
    """Stop at the first step whose confidence reaches that step's threshold.

    Parameters
    ----------
    thresholds : array_like, shape (T,)
        One for each step. ``inf`` never stops, even at an infinite confidence, and ``-inf``
        always does. A sequence stops at its last step whatever the threshold there.
    open_ended : bool, default False
        Whether sequences may have any length, the last threshold serving for all later steps.
    promise : Promise, optional
        What the rule guarantees. `calibrate` and `certify` set it.
    score : str, optional
        The name of the function in `etcstat.scores` that gives the confidence.
    step_names : sequence of numbers or of str, optional
        What the recorded data called each step, such as layers 3, 6 and 9, or "small" and "large".
    scorer : optional
        The score that ``method="learned"`` fitted. The thresholds then apply to it in place of
        the confidence, and the rule is served by `run` or `stream`.
    origin : dict, optional
        Facts about the calibration, for a reviewer. They play no part in the rule's equality.

    See Also
    --------
    calibrate : Finds a rule with a guarantee.
    certify, least_alpha : Give a guarantee to a rule of your own.
    evaluate, Monitor : Measure a rule once, or watch it in production.

    Examples
    --------
    >>> rule = StoppingRule([float("inf"), 0.9, 0.6, 0.0])
    >>> rule.should_stop(2, 0.95)
    True
    >>> rule.halt_times([[1.0, 0.5, 0.7, 0.8], [0.2, 0.3, 0.4, 0.5]])
    array([3, 4])
    >>> stream = rule.stream()
    >>> [stream.should_stop(confidence) for confidence in (1.0, 0.5, 0.7)]
    [False, False, True]
    """

    thresholds: Array
    open_ended: bool
    promise: Promise | None
    score: str | None
    step_names: StepNames | None
    scorer: Scorer | None
    origin: dict[str, Any] | None
    _reachable: tuple[float, ...] = field(init=False)  # With NaN for a threshold of inf.
    _scale: Scale = field(init=False)

    def __init__(
        self,
        thresholds: ArrayLike,
        *,
        open_ended: bool = False,
        promise: Promise | None = None,
        score: str | None = None,
        step_names: ArrayLike | None = None,
        scorer: Scorer | None = None,
        origin: dict[str, Any] | None = None,
    ) -> None:
        values = as_floats(thresholds, "thresholds").astype(np.float64)
        if values.ndim != 1 or values.size == 0:
            raise ValueError(
                f"thresholds must have shape (T,), one for each step, not {values.shape}."
            )
        check_steps(len(values), "thresholds")
        if np.isnan(values).any():
            step = np.isnan(values).argmax() + 1
            raise ValueError(f"thresholds is NaN at step {step}. Use inf to never stop there.")
        if promise is not None:
            check_type(promise, "promise", Promise)
        if not isinstance(score, str | None):
            raise TypeError(f"score must be the name of a score, or None, not {score!r}.")
        if not isinstance(scorer, Scorer | None):
            raise TypeError(f"scorer must be the .scorer of a learned rule, not {scorer!r}.")
        if not isinstance(origin, dict | None):
            raise TypeError(f"origin must be the .origin of a rule, or None, not {origin!r:.60}.")
        vars(self).update(
            thresholds=read_only(values),
            open_ended=check_flag(open_ended, "open_ended"),
            promise=promise,
            score=score,
            step_names=as_step_names(step_names),
            scorer=scorer,
            origin=origin,
            _reachable=tuple(unreachable_as_nan(values).tolist()),
            _scale=Scale(score, _seen_range(origin), values if scorer is None else np.zeros(1)),
        )

    @property
    def n_steps(self) -> int:
        """The number of thresholds."""
        return len(self.thresholds)

    @property
    def first_step(self) -> int | None:
        """The first step at which a sequence can be cut short, or None if there is none."""
        usable = self.thresholds if self.open_ended else self.thresholds[:-1]
        steps = np.flatnonzero(usable < np.inf)
        return int(steps[0]) + 1 if len(steps) else None

    def probes(self, step: int) -> bool:
        """Whether the rule needs the model's confidence and answer at `step`, counted from 1.

        Where it does not, give a stream NaN and None, and skip any work that later steps do not
        build on: a vote must still be drawn. A sequence that ends there needs its answer too.
        """
        if check_count(step, "step") > self.n_steps and not self.open_ended:
            raise ValueError(f"step is {step}, but {describe_length(self.n_steps)}")
        return self._probed[min(step, self.n_steps) - 1]

    @cached_property
    def _probed(self) -> tuple[bool, ...]:
        *early, last = probed_steps(self.thresholds, self.scorer).tolist()
        return *early, last or not self.open_ended

    def run(self, steps: Iterable[Step]) -> Halt:
        """Follow one sequence to its halt, and close the iterator.

        Parameters
        ----------
        steps : iterable
            For each step, a ``(confidence, prediction)`` pair or a function that returns one, as
            for `record`. Such a function is called only if the rule probes that step, or once
            the iterator has ended there. A cost that comes third is ignored.

        Returns
        -------
        Halt
            With the `prediction`, the `confidence` and the `step`.

        Raises
        ------
        ValueError
            If the steps end before a rule of fixed length has stopped, or are a list of too many.

        Examples
        --------
        >>> rule = StoppingRule([float("inf"), 0.9, 0.0])
        >>> rule.run([lambda: 1 / 0, lambda: (0.95, "cat"), lambda: 1 / 0])
        Halt(prediction='cat', confidence=0.95, step=2)
        """
        return completed(self._follow(steps, can_await=False))

    async def arun(self, steps: AsyncSteps) -> Halt:
        """As `run`, where the iterator and each probe may be asynchronous, as for `arecord`."""
        steps = await settled(steps, True, "The function of the steps")
        return await self._follow(steps, can_await=True)

    def _follow(self, steps: AsyncSteps, *, can_await: bool) -> Coroutine[Any, Any, Halt]:
        # An iterator cannot show that it has too many without running them.
        if not self.open_ended and hasattr(steps, "__len__") and length_hint(steps) > self.n_steps:
            raise ValueError(
                f"steps has {length_hint(steps)} steps, but {describe_length(self.n_steps)} If the "
                "model has gained a step, record it and calibrate again."
            )
        return follow(
            self.stream(),
            self._probed,
            steps,
            open_ended=self.open_ended,
            is_learned=self.scorer is not None,
            can_await=can_await,
        )

    @overload
    def stream(self) -> Stream: ...
    @overload
    def stream(self, size: int) -> Batch: ...
    def stream(self, size: int | None = None) -> Stream | Batch:
        """Start to apply the rule to one new sequence, or to a batch of `size`.

        Call the result's ``should_stop(confidence, prediction)`` once at each step. It counts the
        steps, and remembers what a learned rule needs of them.
        """
        if size is None:
            return Stream(self._reachable, self.open_ended, self.scorer, self._scale)
        size = check_count(size, "size", least=0)
        return Batch(self._reachable, self.open_ended, self.scorer, self._scale, size)

    @overload
    def should_stop(self, step: int, confidence: float) -> bool: ...
    @overload
    def should_stop(self, step: ArrayLike, confidence: ArrayLike) -> Any: ...
    def should_stop(self, step: Any, confidence: Any) -> Any:
        """Whether to stop at `step`, counted from 1, given the model's confidence there.

        Pass an array of confidences, with one step or a step for each, to get an array back.
        A NaN confidence never stops early. A rule of fixed length always stops at its last step;
        with an open-ended rule, the caller stops when the input ends. A learned rule needs
        the earlier steps too, so use `stream` for it.
        """
        if self.scorer is not None:
            raise TypeError(
                "This rule is learned, so it needs more than one step's confidence. Use "
                "stream = rule.stream(), then stream.should_stop(confidence, prediction)."
            )
        reachable, scale = self._reachable, self._scale
        if type(step) is int and step > 0 and isinstance(confidence, _SCALARS):
            score = float(confidence)
            if score < scale.low or (score > scale.high and score > scale.per_step * step):
                scale.check(score, step)
            if step < len(reachable):
                return score >= reachable[step - 1]
            if self.open_ended:
                return score >= reachable[-1]
            if step == len(reachable):
                return True
        return self._should_stop_batch(step, confidence)

    def _should_stop_batch(self, step: ArrayLike, confidence: ArrayLike) -> Any:
        if confidence is None:
            raise TypeError("confidence must be a number, not None. Pass NaN if there is none.")
        steps = as_integers(step, "step")
        scores = as_floats(confidence, "confidence").astype(np.float64)
        if steps.ndim and scores.ndim and steps.shape != scores.shape:
            raise ValueError(
                f"step has shape {steps.shape} and confidence {scores.shape}. "
                "Pass one step, or one for each confidence."
            )
        if (steps < 1).any():
            raise ValueError(f"step counts from 1, but is {steps.min()}. Use enumerate(..., 1).")
        if not self.open_ended and (steps > self.n_steps).any():
            raise ValueError(f"step is {steps.max()}, but {describe_length(self.n_steps)}")
        self._scale.check(scores, steps)
        reachable = unreachable_as_nan(self.thresholds[np.minimum(steps, self.n_steps) - 1])
        stop = (scores >= reachable) | ((steps == self.n_steps) & (not self.open_ended))
        return stop if stop.ndim else bool(stop)

    def halt_times(
        self,
        confidence: ArrayLike,
        *,
        predictions: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
    ) -> Array:
        """The step, from 1, at which each row of an (n, T) array or a ragged list stops.

        Only a learned rule reads `predictions`, which has the shape of `confidence`.
        """
        if isinstance(confidence, Record):
            raise TypeError(
                "confidence must be an array, not traces. For the halt times of traces, use "
                "etcstat.evaluate(rule, traces).halt_times, or pass traces.confidence."
            )
        scores, lengths = as_confidence(confidence, lengths, "confidence")
        reachable = unreachable_as_nan(thresholds_for(self, scores.shape[1], lengths, "confidence"))
        if self.scorer is not None:
            record = Record()
            set_fields(record, confidence=scores, lengths=lengths)
            if self.scorer.needs_predictions and predictions is not None:
                set_fields(record, predictions=_read_predictions(predictions, record))
            scores = self.scorer.scores(record)
        times = np.empty(len(scores), np.int64)
        for rows in row_chunks(scores):
            reached = scores[rows] >= reachable
            reached[:, -1] = True
            times[rows] = reached.argmax(axis=1) + 1
        return times if lengths is None else np.minimum(times, lengths)

    def to_dict(self) -> dict[str, Any]:
        """The content of the rule file, ready for `json.dumps`."""
        has_claims = self.promise is not None and self.promise.also
        document: dict[str, Any] = {
            "format": _FORMAT,
            "version": _WITH_CLAIMS if has_claims else _PLAIN,
            "open_ended": self.open_ended,
            "promise": None if self.promise is None else self.promise.to_dict(),
            "score": self.score,
            "step_names": None if self.step_names is None else list(self.step_names),
            "thresholds": [files.encode_float(value) for value in self.thresholds.tolist()],
        }
        # An older reader refuses a new key in the promise, and loses nothing by skipping this one.
        if self.promise is not None and self.promise.one_of > 1:
            document["one_of"] = document["promise"].pop("one_of")
        if self.scorer is not None:
            version = _WITH_MERGED if self.scorer.spellings == "merged" else _WITH_SCORER
            document |= {"version": version, "scorer": self.scorer.to_dict()}
        if self.step_names and isinstance(self.step_names[0], str):
            document["version"] = _WITH_TEXT_STEPS
        return document if self.origin is None else document | {"origin": self.origin}

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> StoppingRule:
        """The inverse of `to_dict`."""
        files.check_document(document, _FORMAT, _WITH_TEXT_STEPS)
        if "scorer" in document and document["version"] < _WITH_SCORER:
            raise ValueError(f"it has a scorer, so its version must be {_WITH_SCORER}.")
        is_learned = "scorer" in document or document["version"] in (_WITH_SCORER, _WITH_MERGED)
        promise = document["promise"]
        if isinstance(promise, dict) and "one_of" in document:
            promise = promise | {"one_of": document["one_of"]}
        return cls(
            files.decode_floats(document["thresholds"], "thresholds"),
            open_ended=document["open_ended"],
            promise=None if promise is None else Promise.from_dict(promise),
            score=document["score"],
            step_names=document["step_names"],
            scorer=Scorer.from_dict(document["scorer"]) if is_learned else None,
            origin=document.get("origin"),
        )

    def save(self, path: files.FilePath) -> None:
        """Write the rule as JSON, exact to the bit. A failed write leaves the old file whole."""
        is_learned = self.scorer is not None
        files.write_document(path, self.to_dict(), limits.MAX_JSON_BYTES, flat_lists=is_learned)

    @classmethod
    def load(cls, path: files.FilePath) -> StoppingRule:
        """Read a rule that `save` wrote, in this release or an earlier one."""
        with files.reading(path, "rule"):
            return cls.from_dict(files.read_document(path, limits.MAX_JSON_BYTES))

    def __repr__(self) -> str:
        length = "any length" if self.open_ended else f"{self.n_steps} steps"
        parts = [f"StoppingRule for {length}: {_in_brief(self.thresholds)}"]
        if self.scorer is not None or self.score is not None:
            parts.append(f"on {self.score if self.scorer is None else 'a learned score'}")
        if (promise := self.promise) is not None:
            parts.append(f"{promise.control} {promise.risk} at most {rounded(promise.alpha)}")
        return f"<{'; '.join(parts)}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, StoppingRule):
            return False
        return self.to_dict() | {"origin": None} == other.to_dict() | {"origin": None}

    def __hash__(self) -> int:
        return hash((tuple(self.thresholds.tolist()), self.open_ended, self.promise))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_dict, (self.to_dict(),)  # Copies stay read-only this way.


_SCALARS = (float, np.floating)


def as_rule(given: Any, traces: Record, name: str) -> StoppingRule:
    """A rule that fits the traces, from a rule or a vector of thresholds."""
    if not isinstance(given, Iterable) or isinstance(given, str | Record):
        check_type(given, name, StoppingRule)
    try:
        if not isinstance(given, StoppingRule):
            given = StoppingRule(given, open_ended=traces.lengths is not None)
        check_rule_fits(given, traces)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
    return given


def _seen_range(origin: dict[str, Any] | None) -> list[float] | None:
    """The least and the greatest confidence that calibration saw, if the origin has them."""
    seen = (origin or {}).get("confidence_range")
    return seen if isinstance(seen, list) and list(map(type, seen)) == [float, float] else None


def _in_brief(thresholds: Array) -> str:
    runs = [(f"{value:.3g}", len(list(run))) for value, run in groupby(thresholds.tolist())]
    parts = [text if count == 1 else f"{text} (x{count})" for text, count in runs]
    return ", ".join(parts if len(parts) <= 10 else [*parts[:5], "...", *parts[-3:]])


def _read_predictions(predictions: ArrayLike, record: Record) -> Array:
    """An answer for each confidence of the record."""
    answers, found = as_sequences(predictions, "predictions")
    n, n_steps = record.confidence.shape
    lengths = np.full(n, n_steps) if record.lengths is None else record.lengths
    if answers.ndim != 2 or len(answers) != n or answers.shape[1] not in (lengths.max(), n_steps):
        raise ValueError(
            f"predictions must have the shape of confidence, {(n, n_steps)}, not {answers.shape}."
        )
    if found is not None and (found < lengths).any():
        row = (found < lengths).argmax()
        raise ValueError(
            f"predictions has {found[row]} steps in row {row}, but confidence has {lengths[row]}."
        )
    return answers
